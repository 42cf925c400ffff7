"""A view's windows in memory: the one being gathered from, and the next, which threads load meanwhile."""

from __future__ import annotations

import threading
from concurrent.futures import Future, wait
from typing import NamedTuple

import numpy as np

from recordkit.formats.picking import Loaded
from recordkit.stream.order import Window
from recordkit.threads import ThreadPool
from recordkit.views.base import View
from recordkit.views.reading import load_or_rescue, tasks_of

_SLAB_BYTES = 16 << 20  # This is well above the least for which NumPy asks for huge pages.
_HUGE_PAGE = 2 << 20
_ALIGNMENT = 64


class Arena:
    """The memory of one window. A later window uses it again, since new pages cost more than decoding into them."""

    def __init__(self, window_bytes: int) -> None:
        self._has_slabs = window_bytes >= _SLAB_BYTES  # A mix may have hundreds of small views.
        self._lock = threading.Lock()
        self._full: list[np.ndarray] = []
        self._spare: list[np.ndarray] = []
        self._rest = np.empty(0, np.uint8)

    def allocate(self, size: int) -> np.ndarray:
        if not self._has_slabs or size > _SLAB_BYTES // 4:
            return np.empty(size, np.uint8)
        with self._lock:
            if size > len(self._rest):
                self._rest = self._spare.pop() if self._spare else _slab()
                self._full.append(self._rest)
            block, self._rest = self._rest[:size], self._rest[size + -size % _ALIGNMENT :]
        return block

    def reset(self) -> Arena:
        """Take back all that was handed out."""
        self._spare += reversed(self._full)
        self._full, self._rest = [], self._rest[:0]
        return self


class _Loading(NamedTuple):
    """A window whose chunks are being read, checked and decoded into an arena."""

    window: Window
    arena: Arena
    tasks: list[Future[list[Loaded]]]


class WindowLoader:
    def __init__(self, view: View, window_bytes: int, pool: ThreadPool) -> None:
        self._view, self._window_bytes, self._pool = view, window_bytes, pool
        self._current: _Loading | None = None
        self._next: _Loading | None = None

    def move_to(self, window: Window, following: Window | None) -> None:
        """Start loading `window`, unless that has begun, and then `following`.

        Moving on overwrites the chunks that were returned before, so every gather from them must have ended.
        """
        if self._current is None or self._current.window.start != window.start:
            wait(self._current.tasks if self._current else [])  # A window that was passed over may still be loading.
            free = self._current and self._current.arena.reset()
            is_foreseen = self._next and self._next.window.start == window.start
            self._current = self._next if self._next and is_foreseen else self._start(window, None)
            self._next = following and self._start(following, free)

    def chunks(self) -> list[Loaded]:
        """Return the chunks of the current window, once they are there, or none if it is not held."""
        assert self._current
        return [chunk for task in self._current.tasks for chunk in task.result()]

    def _start(self, window: Window, arena: Arena | None) -> _Loading:
        view, arena = self._view, arena or Arena(self._window_bytes)
        tasks = tasks_of(view, window.chunks) if window.is_held else []
        return _Loading(
            window, arena, [self._pool.submit(load_or_rescue, view, task, arena.allocate) for task in tasks]
        )


def _slab() -> np.ndarray:
    """Return new memory that starts on a huge page, so that all of it can be mapped by huge pages."""
    whole = np.empty(_SLAB_BYTES + _HUGE_PAGE, np.uint8)
    return whole[-whole.ctypes.data % _HUGE_PAGE :][:_SLAB_BYTES]
