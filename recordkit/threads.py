"""The thread pool on which all background work runs, and what makes threads safe beside `fork`."""

from __future__ import annotations

import atexit
import collections
import contextlib
import functools
import importlib
import itertools
import math
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

REMOTE_THREADS = 64
"""How many threads read from URLs. They mostly wait, and a window may have its chunks in as many shards."""
_MOST_THREADS = 8  # A machine's cores are often shared by as many ranks as it has GPUs.

Item = TypeVar("Item")
Result = TypeVar("Result")

_fork_count = 0
_open_pools: set[ThreadPool] = set()


def fork_count() -> int:
    """Return a number that is higher in a forked child than in its parent.

    A stream asks before every batch, which is why this is not the process's id: that takes a system call.
    """
    return _fork_count


def _count_fork() -> None:
    global _fork_count
    _fork_count += 1


def _import_standard_pool() -> None:
    """Import `concurrent.futures.thread`, as fsspec, aiohttp and pyarrow will, even if the main thread has returned.

    Python then refuses the module's exit hook, and so the import. The time for that hook has come, so it is run.
    """
    try:
        importlib.import_module("concurrent.futures.thread")
    except RuntimeError:
        register = vars(threading)["_register_atexit"]
        vars(threading)["_register_atexit"] = lambda hook, *arguments: hook(*arguments)
        try:
            importlib.import_module("concurrent.futures.thread")
        finally:
            vars(threading)["_register_atexit"] = register


os.register_at_fork(after_in_child=_count_fork)
_import_standard_pool()


class computed_once(Generic[Result]):
    """Works like `functools.cached_property`, which until Python 3.12 has a lock that a forked child can hang on."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__
        self._locks: dict[tuple[int, int], threading.Lock] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Result:
        if instance is None:
            return cast(Result, self)
        name, known, key = self._compute.__name__, vars(instance), (id(instance), fork_count())
        try:
            with self._locks.setdefault(key, threading.Lock()):
                return known[name] if name in known else known.setdefault(name, self._compute(instance))
        finally:
            self._locks.pop(key, None)


def usable_cores() -> int:
    """Return how many cores this process may run on, or fewer if its container has a smaller share of their time."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, _cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup")))


@functools.cache
def _cpu_quota(membership: str, mount: str) -> float:
    """Return the tightest limit, in cores, on this process's control groups and on those above them."""
    limits, groups = [math.inf], []
    with contextlib.suppress(OSError), open(membership) as file:
        groups = [line.rstrip("\n").split(":", 2) for line in file]
    for _, controllers, path in groups:
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if "cpu" in controllers.split(",") else ("cpu.max",)
        # A container often has its own group at the top of the mount, so a group that is not there is passed over.
        for group in (Path(path), *Path(path).parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is written "max" in version 2, and -1 in 1.
                texts = [Path(mount, controllers, *group.parts[1:], name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                limits.append(quota / period if quota > 0 else math.inf)
    return min(limits)


class ThreadPool(Executor):
    """A pool whose `with` block ends its threads at once, dropping the work that has not begun.

    The standard pool refuses work once the main thread has returned, though other threads may train for hours more.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), _MOST_THREADS)
        self._tasks: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()
        self._workers: list[threading.Thread] = []
        self._idle, self._is_open, self._forks = threading.Semaphore(0), True, fork_count()

    def submit(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        if not self._is_open:
            raise RuntimeError("This pool has been shut down.")
        future: Future[Result] = Future()
        self._tasks.put((future, functools.partial(function, *args, **kwargs)))
        if len(self._workers) < self.threads and not self._idle.acquire(blocking=False):
            _open_pools.add(self)
            worker = threading.Thread(target=self._work, name=f"recordkit_{len(self._workers)}", daemon=True)
            worker.start()
            self._workers.append(worker)
        return future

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

    def share(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Work like `map`, but do the first item on the caller's thread, which saves starting one for short work."""
        others = [self.submit(function, item) for item in items[1:]]
        return [*map(function, items[:1]), *(future.result() for future in others)]

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        # A forked child has none of the threads, and may have a copy of a lock that one of them held.
        if fork_count() != self._forks:
            return
        self._is_open = False
        self._tasks.put(None)
        # The garbage collector may run this on one of the threads, under a lock that the others are waiting for.
        if wait and threading.current_thread() not in self._workers:
            for worker in self._workers:
                worker.join()
        _open_pools.discard(self)

    def _work(self) -> None:
        while task := self._tasks.get():
            if self._is_open:
                _run(*task)
            else:
                task[0].cancel()
                task[0].set_running_or_notify_cancel()  # This wakes whoever waits for it.
            del task  # An idle thread must not keep a window or a batch alive.
            self._idle.release()
        self._tasks.put(None)  # This ends the next thread.


def _run(future: Future[Result], call: Callable[[], Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


@atexit.register
def _shut_down_pools() -> None:
    """End the threads of unfinished loops, as one that is inside a library when Python exits can abort the process."""
    for pool in list(_open_pools):
        pool.shutdown()


def ordered_map(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int | None
) -> Generator[Result, None, None]:
    """Work like `map`, on threads that end with the generator."""
    with ThreadPool(threads) as pool:
        yield from pool.ordered(function, items)
