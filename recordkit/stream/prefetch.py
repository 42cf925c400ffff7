"""A source's windows in memory: the one being read, and the next, which threads load meanwhile."""

from __future__ import annotations

import collections
import threading
import weakref
from collections.abc import Callable

import numpy as np

from recordkit.errors import CorruptionError
from recordkit.kernels.gather import Buffers
from recordkit.stream.line import Passes, Window
from recordkit.threads import ThreadPool

_SLAB_BYTES = 16 << 20  # well above the least for which NumPy asks for huge pages
_HUGE_PAGE = 2 << 20
_ALIGNMENT = 64

_unused_slabs: collections.deque[memoryview] = collections.deque(maxlen=6)  # enough for two default windows


class Arena:
    """The memory of one window, used again for a later one: new pages cost more than decoding into them does."""

    def __init__(self, window_bytes: int) -> None:
        self._slab_bytes = min(window_bytes, _SLAB_BYTES)  # a mix may have hundreds of small sources
        self._lock = threading.Lock()
        self._full: list[np.ndarray] = []
        self._spare: list[np.ndarray] = []
        self._rest = np.empty(0, np.uint8)

    def allocate(self, size: int) -> np.ndarray:
        if size > self._slab_bytes // 4:
            return np.empty(size, np.uint8)
        with self._lock:
            if size > len(self._rest):
                self._rest = self._spare.pop() if self._spare else _slab(self._slab_bytes)
                self._full.append(self._rest)
            block, self._rest = self._rest[:size], self._rest[size + -size % _ALIGNMENT :]
        return block

    def reset(self) -> None:
        """Take back all that was handed out."""
        self._spare += reversed(self._full)
        self._full, self._rest = [], self._rest[:0]


def _slab(size: int) -> np.ndarray:
    """A large one starts on a huge page, and is kept for the next loop once no array refers to it any more."""
    if size < _SLAB_BYTES:
        return np.empty(size, np.uint8)
    try:
        memory = _unused_slabs.pop()
    except IndexError:
        whole = np.empty(size + _HUGE_PAGE, np.uint8)
        memory = whole[-whole.ctypes.data % _HUGE_PAGE :][:size].data
    slab = np.frombuffer(memory, np.uint8)  # through a memoryview, so that its views keep this very array alive
    weakref.finalize(slab, _unused_slabs.append, memory).atexit = False
    return slab


class LoadedWindow:
    """A window whose chunks are being read, checked and decoded."""

    def __init__(self, passes: Passes, position: int, arena: Arena, workers: ThreadPool) -> None:
        self._source = source = passes.source
        self.window: Window = passes.window_at(position)
        self.arena = arena
        self._tasks = [workers.submit(source.load, task, arena.allocate) for task in source.tasks(self.window.chunks)]
        self._start, self._arranged = 0, np.empty(0, np.int64)

    def holds(self, position: int) -> bool:
        return self.window.start <= position < self.window.stop

    def chunks(self) -> list[Buffers | CorruptionError]:
        """Waits for them."""
        return [chunk for task in self._tasks for chunk in task.result()]

    def references(self, start: int, stop: int) -> np.ndarray:
        """To the records at those positions of the source."""
        if stop > self._start + len(self._arranged):
            # All that is left of the pass, since a mix comes back for more each time another source moves on.
            size = self.window.source_size
            end = int(min(self.window.stop, -(-stop // size) * size))
            self._arranged = np.empty(0, np.int64)  # frees the last pass's first
            stored = self._source.references(self.window.chunks)
            self._start, self._arranged = start, self.window.arrange(stored, start, end)
        return self._arranged[start - self._start : stop - self._start]


class Prefetcher:
    """`needed_from(position)` says which position of the source will be read first from there on, if any."""

    def __init__(self, passes: Passes, workers: ThreadPool, needed_from: Callable[[int], int | None]) -> None:
        self._passes, self._workers, self._needed_from = passes, workers, needed_from
        self._current: LoadedWindow | None = None
        self._next: LoadedWindow | None = None

    def window_at(self, position: int) -> LoadedWindow:
        """Positions only ever rise. Moving on overwrites the window that was returned before, so its `chunks` must
        have been waited for, and every gather from them must have ended."""
        if self._current is not None and self._current.holds(position):
            return self._current
        arena = self._current.arena if self._current else Arena(self._passes.mean_window_bytes)
        arena.reset()
        if self._next is None or not self._next.holds(position):
            self._next = LoadedWindow(self._passes, position, Arena(self._passes.mean_window_bytes), self._workers)
        self._current, self._next = self._next, None
        stop = self._current.window.stop
        if isinstance(stop, int) and (later := self._needed_from(stop)) is not None:
            self._next = LoadedWindow(self._passes, later, arena, self._workers)
        return self._current
