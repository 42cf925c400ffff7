"""Where each reader has got to in a scope."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.errors import EndOfData, RecordKitError
from recordkit.stream.state import Position
from recordkit.stream.stream import Stream
from recordkit.tensor.batch import Batch

State = dict[str, Any]
"""A stream's state, and under "at_end" whether EndOfData is still due for the loop before."""


class Cursor:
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

    def state_dict(self) -> State:
        state = self.stream.state_dict()
        return {**state, "at_end": self._batches is not None and not state["step"] and not state["epochs_done"]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.stream.load_state_dict(state)
        self._batches = iter(()) if state.get("at_end") else None

    def abandon(self) -> None:
        """Keep the position, but let go of the threads and windows."""
        self.is_abandoned = True
        self.load_state_dict(self.state_dict())


class Positions:
    """A cursor for each reader, and the loaded states that no reader has taken up yet.

    Readers have no names. A state says which data and order it belongs to, and that is how it finds its reader.
    """

    def __init__(self) -> None:
        self.cursors: dict[object, Cursor] = {}
        self._loaded: list[State] = []

    def open(self, key: object, reader: object, stream: Stream) -> Cursor:
        cursor = Cursor(stream)
        settings = _settings(cursor.state_dict())
        for other_key, other in list(self.cursors.items()):
            if other.is_abandoned and _settings(other.state_dict()) == settings:
                del self.cursors[other_key]
        self.cursors[key] = cursor
        weakref.finalize(reader, _abandon, weakref.ref(cursor)).atexit = False
        self._take_up_state(cursor)
        return cursor

    def states(self) -> list[State]:
        return [*(cursor.state_dict() for cursor in self.cursors.values()), *self._loaded]

    def load_states(self, states: list[State]) -> None:
        """Every reader starts afresh, from the state that fits it if there is one."""
        self.cursors, self._loaded = {}, list(states)

    def _take_up_state(self, cursor: Cursor) -> None:
        settings = _settings(cursor.state_dict())
        # One with the same settings comes first. Failing that, the batch size or the world size may have changed.
        for state in sorted(self._loaded, key=lambda state: _settings(state) != settings):
            try:
                cursor.load_state_dict(state)
            except RecordKitError:
                continue  # it is of other data, or in another order
            self._loaded.remove(state)
            return


def _settings(state: State) -> State:
    return {name: value for name, value in state.items() if name not in (*Position._fields, "plan_checksum", "at_end")}


def _abandon(reference: weakref.ref[Cursor]) -> None:
    if cursor := reference():
        cursor.abandon()
