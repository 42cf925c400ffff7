"""A stream's position, and the JSON that users save it as."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitError, UsageError
from recordkit.stream.line import Order, Stretch
from recordkit.stream.plan import Batching

VERSION = 1
"""Of this layout, and of the arithmetic in `line` and `plan`."""

TOO_LONG = ("raise", "skip", "truncate")


class Position(NamedTuple):
    epoch: int
    stretches: tuple[Stretch, ...]
    """What is dealt to the ranks, counted from the epoch's start: all of it, until the settings change."""
    step: int = 0
    epochs_done: int = 0
    """By the loop that got here, so that a resumed loop ends where that one would have."""


class State(NamedTuple):
    position: Position
    order: Order
    batching: Batching
    epochs: int | None
    fingerprint: str
    plan_checksum: int

    def to_json(self) -> dict[str, Any]:
        return {
            "version": VERSION,
            **self.position._asdict(),
            "stretches": [list(stretch) for stretch in self.position.stretches],
            **dataclasses.asdict(self.order),
            "weights": list(self.order.weights),
            **dataclasses.asdict(self.batching),
            "epochs": self.epochs,
            "fingerprint": self.fingerprint,
            "plan_checksum": self.plan_checksum,
        }

    def require_line(self, order: Order, fingerprint: str) -> None:
        """Refuse a state whose positions would mean other records in a stream with this order and data."""
        if self.fingerprint != fingerprint:
            raise RecordKitError(
                "This state was saved from other data: the files, their order or the slice differ. "
                "Open the same data, or start a new epoch with set_epoch()."
            )
        for name, saved in dataclasses.asdict(self.order).items():
            if saved != getattr(order, name):
                values = "other weights" if name == "weights" else f"{name}={saved}, not {getattr(order, name)}"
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
        saved = {**saved, "weights": tuple(saved["weights"]), "stretches": tuple(map(tuple, saved["stretches"]))}
        state = State(
            Position(*(saved[name] for name in Position._fields)),
            Order(*(saved[field.name] for field in dataclasses.fields(Order))),
            Batching(*(saved[field.name] for field in dataclasses.fields(Batching))),
            *(saved[name] for name in ("epochs", "fingerprint", "plan_checksum")),
        )
        _check(state)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise UsageError(
            f"This is not a stream state ({error!r}). Pass what state_dict() returned, unchanged."
        ) from None
    return state


def _check(state: State) -> None:
    (epoch, stretches, step, epochs_done), batching = state.position, state.batching
    bounds = [0, *(bound for start, stop in stretches for bound in (start, stop)), state.order.epoch_size]
    sizes = [size for size in (batching.batch_size, batching.max_tokens) if size is not None]
    counts = [epoch, step, epochs_done, *bounds, *(size - 1 for size in [*sizes, batching.world_size])]
    if not all(type(count) is int and count >= 0 for count in counts):
        raise ValueError("a count is negative, or not a whole number")
    if bounds != sorted(bounds):
        raise ValueError("its stretches overlap, or leave the epoch")
    if not sizes or batching.too_long not in TOO_LONG:
        raise ValueError("its batch settings are not valid")
