"""A progress bar, on standard error and only if that is a terminal."""

from __future__ import annotations

import sys
import threading
from typing import Any

from recordkit.dataset.display import size_text

_DELAY = 0.3  # Quicker work gets no bar, and does not wait for rich to load.


class ProgressBar:
    """Shown for as long as its `with` block runs. It may be told of progress from any thread."""

    def __init__(self, doing: str) -> None:
        self._doing, self._done = doing, 0
        self._total: int | None = None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True) if sys.stderr.isatty() else None

    def update(self, done: int, total: int | None) -> None:
        """Without a total, `done` is in bytes."""
        self._done, self._total = done, total

    def advance(self, size: int) -> None:
        self._done += size

    def __enter__(self) -> ProgressBar:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._finished.set()
        if self._thread:
            self._thread.join()

    def _draw(self) -> None:
        if self._finished.wait(_DELAY):
            return
        from rich import console, progress

        columns = ("{task.description}", progress.BarColumn(), "{task.fields[done]}", "{task.fields[left]}")
        # Messages are printed above the bar, as they are.
        screen = console.Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        with progress.Progress(
            *columns, console=screen, auto_refresh=False, transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task(self._doing, total=None, done="", left="")
            while not self._finished.wait(0.1):
                done, total, seconds = self._done, self._total, bar.tasks[0].time_remaining
                bar.update(
                    task,
                    completed=done,
                    total=total,
                    done=f"{min(done / total, 1):.0%}" if total else size_text(done) if done else "",
                    left=f"about {seconds:,.0f} s left" if seconds else "",
                    refresh=True,
                )
