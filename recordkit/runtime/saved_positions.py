"""Which of the positions in a loaded file belongs to which reader.

Readers have no names, and the first to be read need not be the one that was saved: a job often evaluates before it
trains. So a position goes to the reader that is most like its own, among all that are known to be waiting.
"""

from __future__ import annotations

import dataclasses
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitError, RecordKitWarning
from recordkit.stream.order import Ordering
from recordkit.stream.state import POSITION_KEYS

NUMBER_KEY = "reader_number"
_ORDER_KEYS = ("fingerprint", *(field.name for field in dataclasses.fields(Ordering)))

SavedState = dict[str, Any]


class Identity(NamedTuple):
    """All that tells a reader from others in a later run of the same program."""

    settings: dict[str, Any]
    number: int = 0
    """This many readers of the same data in the same order were built before it, with no first read in between."""

    def has_order_of(self, other: Identity) -> bool:
        return all(self.settings.get(key) == other.settings.get(key) for key in _ORDER_KEYS)

    def differences(self, other: Identity) -> int:
        return sum(value != other.settings.get(key) for key, value in self.settings.items())


def identity_of(state: Mapping[str, Any]) -> Identity:
    settings = {key: value for key, value in state.items() if key not in (*POSITION_KEYS, "at_end", NUMBER_KEY)}
    return Identity(settings, state.get(NUMBER_KEY, 0))


@dataclasses.dataclass(eq=False)
class _LoadedState:
    state: SavedState
    identity: Identity
    taker: Identity | None = None
    """A reader has gone on from here. If its batches differ, the rightful reader may still come."""
    reader: weakref.ref[object] | None = None
    """This is that reader, for as long as the program keeps it."""
    is_withheld: bool = False
    """A reader that could have taken it has left it to one that had yet to be read."""
    is_reported: bool = False

    def suits(self, reader: Identity) -> bool:
        is_closer = self.taker is None or self.identity.differences(reader) < self.identity.differences(self.taker)
        return is_closer and self.identity.has_order_of(reader)

    @property
    def is_at_start(self) -> bool:
        return not (self.state.get("epoch") or self.state.get("step"))


class SavedPositions:
    def __init__(self, file: str, states: list[SavedState]) -> None:
        self._file = file
        self._positions = [_LoadedState(state, identity_of(state)) for state in states]
        self._waiting: weakref.WeakKeyDictionary[object, Identity] = weakref.WeakKeyDictionary()

    def restore(self, reader: object, unread: Mapping[Any, Identity], load: Callable[[SavedState], None]) -> None:
        """Pass a reader's position to `load`, if it has one. `unread` has it and the readers built along with it."""
        self._waiting.update(unread)
        owners, identity = self._owners(), self._waiting.pop(reader)
        if own := next((position for position, owner in owners.items() if owner is reader), None):
            self._report_twins(own)
            self._take(own, reader, identity, load)
            return
        for position in self._untaken():
            if position in owners:
                position.is_withheld |= position.suits(identity)
            elif not position.is_at_start:
                self._try(position, load)  # The stream knows best why the position does not fit.

    def untaken_states(self) -> list[SavedState]:
        """Return the positions that must be saved again, as their readers may still come."""
        for position in self._untaken():
            if position.is_withheld and not position.is_at_start:
                self._report(
                    position,
                    "It was kept for a reader that is more like the one saved, and that has been built but not read. "
                    "If that one is not needed, do not build it.",
                )
        return [position.state for position in self._untaken()]

    def _untaken(self) -> list[_LoadedState]:
        return [position for position in self._positions if position.taker is None]

    def _owners(self) -> dict[_LoadedState, object]:
        """Pair positions with readers, the most alike first. Of equally good readers, the one built first wins."""
        pairs = [
            ((position.identity.differences(identity), position.identity.number != identity.number), position, reader)
            for reader, identity in self._waiting.items()
            for position in self._positions
            if position.suits(identity)
        ]
        owners: dict[_LoadedState, object] = {}
        for _, position, reader in sorted(pairs, key=lambda pair: pair[0]):
            if position not in owners and reader not in owners.values():
                owners[position] = reader
        return owners

    def _report_twins(self, position: _LoadedState) -> None:
        """Warn if a passing reader, as an evaluation's is, took a position that cannot be told from this one."""
        for twin in self._positions:
            is_dropped = twin.reader is not None and twin.reader() is None
            if twin is not position and twin.identity == position.identity and is_dropped and twin.state.get("step"):
                _warn(
                    f"{self._file}: an earlier reader with the very same settings took a position in mid-epoch, which "
                    "may be this one's. Give them other batch sizes or seeds, or build both before reading either."
                )

    def _take(
        self, position: _LoadedState, reader: object, identity: Identity, load: Callable[[SavedState], None]
    ) -> None:
        if not self._try(position, load):
            return
        if position.taker is not None and not position.is_at_start:
            _warn(
                f"{self._file}: this reader goes on from its saved position, but so did an earlier reader of the same "
                "data with other batch settings, which may thus have missed records. Build both before reading either."
            )
        position.taker, position.reader = identity, weakref.ref(reader)

    def _try(self, position: _LoadedState, load: Callable[[SavedState], None]) -> bool:
        try:
            load(position.state)
        except RecordKitError as error:
            cause = str(error).partition(". ")[0]
            self._report(position, f"{cause}. To go on from there, build the reader as it was, before reading any.")
            return False
        return True

    def _report(self, position: _LoadedState, why: str) -> None:
        if not position.is_reported:
            position.is_reported = True
            where = f"epoch {position.state.get('epoch')}, step {position.state.get('step')}"
            _warn(f"{self._file}: a reader has started afresh, and not from the position saved at {where}. {why}")


def _warn(message: str) -> None:
    warnings.warn(message, RecordKitWarning, stacklevel=2)
