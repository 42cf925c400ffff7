"""The readers that a scope has read from. Each has a stream there, whose cursor holds its position."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.errors import EndOfData, RecordKitError
from recordkit.stream.state import POSITION_KEYS
from recordkit.stream.stream import Stream, cursor_of
from recordkit.tensor.batch import Batch


class OpenReader:
    """A stream's loops, taken one batch at a time."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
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
    """A scope's open readers, and the loaded states that no reader has taken up yet.

    Readers have no names. A state says which data and order it belongs to, and that is how it finds its reader.
    """

    def __init__(self) -> None:
        self.by_key: dict[object, OpenReader] = {}
        self._loaded: list[dict[str, Any]] = []

    def open(self, key: object, reader: object, stream: Stream) -> OpenReader:
        opened, settings = OpenReader(stream), _settings(stream.state_dict())
        for other_key, other in list(self.by_key.items()):
            if other.is_abandoned and _settings(other.state_dict()) == settings:
                del self.by_key[other_key]
        self.by_key[key] = opened
        weakref.finalize(reader, _abandon, weakref.ref(opened)).atexit = False
        # A state with the same settings comes first. Failing that, the batch size or the world size may have changed.
        for state in sorted(self._loaded, key=lambda state: _settings(state) != settings):
            try:
                opened.load_state_dict(state)
            except RecordKitError:
                continue  # It is of other data, or in another order.
            self._loaded.remove(state)
            break
        return opened

    def states(self) -> list[dict[str, Any]]:
        return [*(opened.state_dict() for opened in self.by_key.values()), *self._loaded]

    def load_states(self, states: list[dict[str, Any]]) -> None:
        """Make every reader start afresh, from the state that fits it if there is one."""
        self.by_key, self._loaded = {}, list(states)


def _settings(state: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name not in (*POSITION_KEYS, "at_end")}


def _abandon(reference: weakref.ref[OpenReader]) -> None:
    if opened := reference():
        opened.abandon()
