"""The JSON that users save a position as. Its keys never change."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from recordkit.errors import RecordKitError, UsageError
from recordkit.stream.order import VERSION, Ordering, Range
from recordkit.stream.plan import Batching

TOO_LONG = ("raise", "skip", "truncate")
POSITION_KEYS = ("version", "epoch", "stretches", "step", "epochs_done", "plan_checksum")
"""The keys that change as a stream moves. All the others are its settings."""
_BATCHING_KEYS = ("batch_size", "max_tokens", "length_of", "too_long", "drop_last", "world_size")
_MOST_APPENDS_NAMED = 3


class Position(NamedTuple):
    """A point between two steps. It is the same on every rank."""

    version: int
    """The version of the order. A stream that resumes keeps it, as a mix's views run on from epoch to epoch."""
    epoch: int
    ranges: tuple[Range, ...]
    """The parts of the epoch that are assigned to the ranks: all of it, unless the batching changed in mid-epoch."""
    step: int = 0
    epochs_done: int = 0
    """How many epochs the loop that got here had finished, so that a resumed loop ends where that one would have."""

    @property
    def is_between_loops(self) -> bool:
        return not self.step and not self.epochs_done


class State(NamedTuple):
    """A position, with all that gives it its meaning."""

    position: Position
    ordering: Ordering
    batching: Batching
    epochs: int | None
    fingerprint: str
    plan_checksum: int

    def to_json(self) -> dict[str, Any]:
        names = self.batching.length_of
        return {
            "version": self.position.version,
            "epoch": self.position.epoch,
            "stretches": [list(each) for each in self.position.ranges],
            "step": self.position.step,
            "epochs_done": self.position.epochs_done,
            **dataclasses.asdict(self.ordering),
            "weights": list(self.ordering.weights),
            **{name: getattr(self.batching, name) for name in _BATCHING_KEYS},
            "length_of": list(names) if len(names) > 1 else next(iter(names), None),
            **({"by_length": True} if self.batching.by_length else {}),
            "epochs": self.epochs,
            "fingerprint": self.fingerprint,
            "plan_checksum": self.plan_checksum,
        }

    def require_order(self, ordering: Ordering, fingerprint: str, appends: Sequence[Sequence[str]]) -> None:
        """Refuse a state whose position would mean other records in a stream with this ordering and data."""
        if self.fingerprint != fingerprint:
            earlier = " or ".join(f"rk.open({list(paths)!r})" for paths in appends[::-1][:_MOST_APPENDS_NAMED])
            raise RecordKitError(
                "This state was saved from other data: the files, their order or the view of them differ. "
                "Open the same data, or start a new epoch with set_epoch()."
                + (earlier and f" If it is from before an append to a folder, use {earlier} in that folder's place.")
            )
        for name, saved in dataclasses.asdict(self.ordering).items():
            if saved != getattr(ordering, name):
                values = "other weights" if name == "weights" else f"{name}={saved}, not {getattr(ordering, name)}"
                raise UsageError(
                    f"This state was saved with {values}, so the records came in another order. "
                    f"Use the same {name}, or start a new epoch with set_epoch()."
                )


def state_from_json(saved: Mapping[str, Any]) -> State:
    try:
        if saved["version"] > VERSION:
            raise RecordKitError(
                f"This stream state is of version {saved['version']}, and this recordkit reads up to version "
                f"{VERSION}. Upgrade recordkit."
            )
        names = (saved["length_of"],) if isinstance(saved["length_of"], str) else tuple(saved["length_of"] or ())
        saved = {**saved, "weights": tuple(saved["weights"]), "length_of": names}
        ranges = tuple(map(tuple, saved["stretches"]))
        state = State(
            Position(saved["version"], saved["epoch"], ranges, saved["step"], saved["epochs_done"]),
            Ordering(*(saved[field.name] for field in dataclasses.fields(Ordering))),
            Batching(**{name: saved[name] for name in _BATCHING_KEYS}, by_length=bool(saved.get("by_length"))),
            *(saved[name] for name in ("epochs", "fingerprint", "plan_checksum")),
        )
        _check(state)
    except (KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
        raise UsageError(
            f"This is not a stream state ({error!r}). Pass what state_dict() returned, unchanged."
        ) from None
    return state


def _check(state: State) -> None:
    (version, epoch, ranges, step, epochs_done), batching = state.position, state.batching
    bounds = [0, *(bound for start, stop in ranges for bound in (start, stop)), state.ordering.epoch_size]
    budget = math.ceil(batching.max_tokens) if isinstance(batching.max_tokens, float) else batching.max_tokens
    sizes = [size for size in (batching.batch_size, budget) if size is not None]
    counts = [version - 1, epoch, step, epochs_done, *bounds, *(size - 1 for size in [*sizes, batching.world_size])]
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError("a count is negative, or not a whole number")
    if bounds != sorted(bounds):
        raise ValueError("its ranges overlap, or leave the epoch")
    if not sizes or batching.too_long not in TOO_LONG or bool(budget or batching.by_length) != bool(batching.length_of):
        raise ValueError("its batch settings are not valid")
