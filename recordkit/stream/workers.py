"""The background threads."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recordkit.stream.source import Source

_MOST_THREADS = 8  # by default: a machine's cores are often shared by as many ranks as it has GPUs
REMOTE_THREADS = 64  # these mostly wait, and a window may have its chunks in as many shards


class Workers(ThreadPoolExecutor):
    """A pool whose `with` block ends its threads at once, dropping the work that has not begun."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or min(usable_cores(), _MOST_THREADS)
        super().__init__(self.threads, thread_name_prefix="recordkit")
        self._process = os.getpid()

    @staticmethod
    def for_sources(sources: Sequence[Source], threads: int | None = None) -> Workers:
        if not all(source.is_seekable for source in sources):
            return Workers(1)  # which reads the chunks in the order that they are asked for
        return Workers(threads or (REMOTE_THREADS if any(source.is_remote for source in sources) else None))

    def __exit__(self, *exception: object) -> None:
        # A forked child has none of the threads, and may have a copy of a lock that one of them held.
        if os.getpid() == self._process:
            with contextlib.suppress(RuntimeError):  # the garbage collector ran this on one of the threads
                self.shutdown(cancel_futures=True)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
