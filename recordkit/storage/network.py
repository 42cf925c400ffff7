"""Running requests: many at a time, from any thread, and again when they fail for a passing reason."""

from __future__ import annotations

import asyncio
import os
import random
import selectors
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from recordkit.errors import RecordKitError, StorageError
from recordkit.storage import failures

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

_LASTING = (FileNotFoundError, FileExistsError, PermissionError, ValueError, TypeError, NotImplementedError)

_shared: dict[tuple[int, Hashable], Any] = {}
_locks: dict[int, threading.RLock] = {}
_jitter = random.Random()  # leaves the user's own seeded sequence alone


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


def _start_loop() -> asyncio.AbstractEventLoop:
    # Not fsspec's own loop: its epoll set is shared with forked children, which remove our sockets as they exit.
    loop = asyncio.SelectorEventLoop(selectors.PollSelector())
    loop.set_default_executor(ThreadPoolExecutor(32))  # for file systems that block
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
    """The result of `request`, or a StorageError that says why `url` cannot be, say, "read"."""
    attempt, deadline = 1, time.monotonic() + LONGEST_WAIT
    while True:
        try:
            return await request()
        except RecordKitError:
            raise
        except Exception as error:  # every file system has exceptions of its own
            is_last = attempt == (PATIENT_ATTEMPTS if patient else ATTEMPTS) or time.monotonic() > deadline
            if is_last or not _may_pass(error):
                raise _explain(url, action, error, attempt) from error
        await asyncio.sleep(FIRST_PAUSE * 2 ** (attempt - 1) * _jitter.uniform(0.5, 1))
        attempt += 1


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an error of aiohttp's or of s3fs's."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)


def _lacks_access(error: Exception) -> bool:
    return status_of(error) in (401, 403) or isinstance(error, PermissionError) or "Credential" in type(error).__name__


def _may_pass(error: Exception) -> bool:
    if status := status_of(error):
        return status >= 500 or status in (408, 429)
    return not (isinstance(error, _LASTING) or _lacks_access(error) or "Validation" in type(error).__name__)


def _explain(url: str, action: str, error: Exception, attempts: int) -> StorageError:
    if action in ("read", "listed") and (isinstance(error, FileNotFoundError) or status_of(error) in (404, 410)):
        return failures.missing(url, "Check the URL.")
    kind = StorageError
    if _lacks_access(error):
        kind = failures.ForbiddenError
        remedy = "Give credentials in the environment or in storage_options ({'anon': True} for a public bucket)."
    elif attempts > 1:
        remedy = f"It was tried {attempts} times. Check the address and the network."
    else:
        remedy = "Check the URL and storage_options."
    return kind(f"{url}: cannot be {action}: {str(error).rstrip('.') or type(error).__name__}. {remedy}")
