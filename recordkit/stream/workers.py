"""The background threads."""

from __future__ import annotations

import collections
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from recordkit.stream.source import Source

_MOST_THREADS = 8  # by default: a machine's cores are often shared by as many ranks as it has GPUs
REMOTE_THREADS = 64  # these mostly wait, and a window may have its chunks in as many shards

Item = TypeVar("Item")
Result = TypeVar("Result")

forks: list[None] = []
"""Grows in each forked child. A loop looks after every batch, and asking for the process's id is a system call."""
os.register_at_fork(after_in_child=lambda: forks.append(None))


class Workers(ThreadPoolExecutor):
    """A pool whose `with` block ends its threads at once, dropping the work that has not begun."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), _MOST_THREADS)
        super().__init__(self.threads, thread_name_prefix="recordkit")
        self._forks = len(forks)

    @staticmethod
    def for_sources(sources: Sequence[Source], threads: int | None = None) -> Workers:
        if not all(source.is_seekable for source in sources):
            return Workers(1)  # which reads the chunks in the order that they are asked for
        return Workers(threads or (REMOTE_THREADS if any(source.is_remote for source in sources) else None))

    def ordered(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Like `map`, but `items` is drawn on the caller's thread, and only a little ahead of the results.

        An error in drawing an item comes after the results before it, so the first fault is the one reported.
        """
        running: collections.deque[Future[Result]] = collections.deque()
        remaining = iter(items)
        while True:
            try:
                for item in itertools.islice(remaining, self.threads + 1 - len(running)):
                    running.append(self.submit(function, item))
            except Exception as error:
                running.append(Future())
                running[-1].set_exception(error)
                remaining = iter(())
            if not running:
                return
            yield running.popleft().result()

    def __exit__(self, *exception: object) -> None:
        # A forked child has none of the threads, and may have a copy of a lock that one of them held.
        if len(forks) == self._forks:
            # The garbage collector may run this on one of the threads, under a lock that the others are waiting for.
            self.shutdown(wait=threading.current_thread() not in self._threads, cancel_futures=True)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
