"""Work on several threads that still gives its results in order."""

from __future__ import annotations

import collections
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], jobs: int) -> Generator[Result, None, None]:
    """Like `map`, on `jobs` threads. `items` is drawn on the caller's thread, at most `jobs` ahead of the results.

    An error in drawing an item comes after the results before it, so the first fault is the one reported.
    """
    pending: collections.deque[Future[Result]] = collections.deque()
    pool, failure, remaining = ThreadPoolExecutor(jobs, "recordkit-convert"), None, iter(items)
    try:
        while True:
            try:
                item = next(remaining)
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            pending.append(pool.submit(function, item))
            if len(pending) > jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        if failure is not None:
            raise failure
    finally:
        pool.shutdown(cancel_futures=True)
