"""The readers that a scope has read from. Each has a stream there, whose cursor holds its position."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.errors import EndOfData
from recordkit.runtime.saved_positions import NUMBER_KEY, Identity, SavedPositions, SavedState
from recordkit.stream.stream import Stream, cursor_of
from recordkit.tensor.batch import Batch


class OpenReader:
    """A stream's loops, taken one batch at a time."""

    def __init__(self, stream: Stream, identity: Identity) -> None:
        self.stream, self.identity = stream, identity
        self.is_abandoned = False
        self._batches: Iterator[Batch] | None = None

    def next(self, repeat: bool) -> Batch:
        while True:
            is_new = self._batches is None
            if self._batches is None:
                self._batches = iter(self.stream)
            try:
                return next(self._batches)
            except StopIteration:
                self._batches = None
            except BaseException:
                # The loop is dead, which must not pass for its end. The next one tries the same batch again.
                self.load_state_dict(self.stream.state_dict())
                raise
            if is_new:
                raise EndOfData("The reader has no batches. Use more data, smaller batches or drop_last=False.")
            if not repeat:
                raise EndOfData("The reader has given its last batch. Read again to start the next epoch.")

    def state_dict(self) -> dict[str, Any]:
        """Return the stream's state, and under "at_end" whether EndOfData is still due for the loop before."""
        is_at_end = self._batches is not None and cursor_of(self.stream).position.is_between_loops
        return {**self.stream.state_dict(), "at_end": is_at_end}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stream.load_state_dict(state)
        self._batches = iter(()) if state.get("at_end") else None

    def abandon(self) -> None:
        """Keep the position, but let go of the threads and windows."""
        self.is_abandoned = True
        self.load_state_dict(self.state_dict())


class OpenReaders:
    """A scope's open readers, and the loaded positions that wait for theirs."""

    def __init__(self) -> None:
        self.by_key: dict[object, OpenReader] = {}
        self._saved: SavedPositions | None = None

    def open(self, key: object, reader: object, stream: Stream, unread: Mapping[Any, Identity]) -> OpenReader:
        """`unread` has this reader, and those built along with it that are not open here yet."""
        opened = OpenReader(stream, unread[reader])
        for other_key, other in list(self.by_key.items()):
            if other.is_abandoned and other.identity.settings == opened.identity.settings:
                del self.by_key[other_key]
        self.by_key[key] = opened
        weakref.finalize(reader, _abandon, weakref.ref(opened)).atexit = False
        if self._saved is not None:
            self._saved.restore(reader, unread, opened.load_state_dict)
        return opened

    def states(self) -> list[SavedState]:
        states = [
            opened.state_dict() | ({NUMBER_KEY: opened.identity.number} if opened.identity.number else {})
            for opened in self.by_key.values()
        ]
        return states + ([] if self._saved is None else self._saved.untaken_states())

    def load_states(self, file: str, states: list[SavedState]) -> None:
        """Make every reader start afresh, from its own state if there is one."""
        self.by_key, self._saved = {}, SavedPositions(file, states)


def _abandon(reference: weakref.ref[OpenReader]) -> None:
    if opened := reference():
        opened.abandon()
