"""The thread pool on which all background work runs."""

from __future__ import annotations

import collections
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

REMOTE_THREADS = 64
"""How many threads read from URLs. They mostly wait, and a window may have its chunks in as many shards."""
_MOST_THREADS = 8  # A machine's cores are often shared by as many ranks as it has GPUs.

Item = TypeVar("Item")
Result = TypeVar("Result")

_fork_count = 0


def fork_count() -> int:
    """Return a number that is higher in a forked child than in its parent.

    A stream asks before every batch, which is why this is not the process's id: that takes a system call.
    """
    return _fork_count


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


os.register_at_fork(after_in_child=_count_fork)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThreadPool(ThreadPoolExecutor):
    """A pool whose `with` block ends its threads at once, dropping the work that has not begun."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), _MOST_THREADS)
        super().__init__(self.threads, thread_name_prefix="recordkit")
        self._forks = fork_count()

    def ordered(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Work like `map`, but draw `items` on the caller's thread, and only a little ahead of the results.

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
        if fork_count() == self._forks:
            # The garbage collector may run this on one of the threads, under a lock that the others are waiting for.
            self.shutdown(wait=threading.current_thread() not in self._threads, cancel_futures=True)


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None
) -> Generator[Result, None, None]:
    """Work like `map`, on threads that end with the generator."""
    with ThreadPool(threads) as pool:
        yield from pool.ordered(function, items)
