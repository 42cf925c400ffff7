"""Running requests: many at a time, from any thread, and again when they fail for a passing reason."""

from __future__ import annotations

import asyncio
import os
import random
import selectors
import threading
import time
import warnings
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import Future
from typing import Any, TypeVar

from recordkit.errors import RecordKitError, RecordKitWarning
from recordkit.storage import refusals
from recordkit.threads import ThreadPool

T = TypeVar("T")

CONNECTIONS = 96
"""Enough to ask for all the chunks of a default window at once."""
FIRST_PAUSE = 0.1
ATTEMPTS = 5
"""With pauses that double, about a second: a wrong address should soon be reported."""
PATIENT_ATTEMPTS = 9
"""About twenty seconds, for a server that has answered before, when giving up would stop a long job."""
LONGEST_WAIT = 120
"""Seconds, for a server that does not refuse but lets each attempt time out."""
LONGEST_ASKED_WAIT = 600.0
"""A server may ask for this many more seconds with `Retry-After`. Rate limits are often counted over five minutes."""
_NOTICEABLE_PAUSE = 30

_shared: dict[tuple[int, Hashable], Any] = {}
_locks: dict[int, threading.RLock] = {}
_has_answered: set[tuple[str, ...]] = set()
_jitter = random.SystemRandom()  # It leaves the user's seeded sequence alone, and differs between forked workers.


def per_process(key: Hashable, make: Callable[[], T]) -> T:
    """What `make` gave on this process's first call with that key.

    A forked child makes its own, and keeps its parent's untouched: closing them would close the parent's sockets.
    """
    pid = os.getpid()
    with _locks.setdefault(pid, threading.RLock()):
        if (pid, key) not in _shared:
            _shared[pid, key] = make()
        return _shared[pid, key]


def event_loop() -> asyncio.AbstractEventLoop:
    return per_process("loop", _start_loop)


class _LastingPool(ThreadPool):
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """It stays open while Python exits, since the threads that are awaited then may be in mid-request."""


class _Loop(asyncio.SelectorEventLoop):
    """fsspec's own loop will not do: forked children share its epoll set, and remove our sockets as they exit."""

    def __init__(self) -> None:
        super().__init__(selectors.PollSelector())
        self._pool = _LastingPool(32)

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        """Name lookups and blocking file systems run here. asyncio's pool would end with the main thread."""
        return super().run_in_executor(executor or self._pool, func, *args)


def _start_loop() -> asyncio.AbstractEventLoop:
    loop = _Loop()
    threading.Thread(target=loop.run_forever, name="recordkit-network", daemon=True).start()
    return loop


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, event_loop())


def run(work: Coroutine[Any, Any, T]) -> T:
    future = start(work)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


async def all_of(requests: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The results, in order. The first failure cancels the rest."""
    tasks = [asyncio.ensure_future(request) for request in requests]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


async def retried(url: str, action: str, request: Callable[[], Awaitable[T]], *, patient: bool = False) -> T:
    """Return the result of `request`, or raise a StorageError that says why `url` cannot be, say, "read".

    `patient` says that the server is known to exist, even if it has not yet answered this process.
    """
    server = tuple(url.split("/", 3)[:3])
    attempt, deadline, may_be_asked = 1, time.monotonic() + LONGEST_WAIT, LONGEST_ASKED_WAIT
    while True:
        try:
            result = await request()
            _has_answered.add(server)
            return result
        except RecordKitError:
            raise
        except Exception as error:  # Every file system has exceptions of its own.
            if refusals.status_of(error):
                _has_answered.add(server)
            asked = refusals.pause_asked(error)
            is_last = attempt >= _attempts_after(error, patient or server in _has_answered)
            if is_last or time.monotonic() > deadline or asked > may_be_asked or not refusals.may_pass(error):
                raise refusals.explain(url, action, error, attempt) from error
        if asked > _NOTICEABLE_PAUSE:
            warnings.warn(f"{'/'.join(server)} is busy, and has asked for a long pause.", RecordKitWarning, 1)
        await asyncio.sleep(asked + FIRST_PAUSE * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1))
        attempt, deadline, may_be_asked = attempt + 1, deadline + asked, may_be_asked - asked


def _attempts_after(error: Exception, is_server_known: bool) -> int:
    """Patience is for a server that is unwell. One that sends another version of a file is most likely right."""
    is_other_version = isinstance(error, refusals.StrayReplyError) and error.is_other_version
    return PATIENT_ATTEMPTS if is_server_known and not is_other_version else ATTEMPTS
