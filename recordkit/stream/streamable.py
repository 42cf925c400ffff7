"""What can be streamed, and how the options of `stream()` become a Stream."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from recordkit.arguments import Unset, count_or_none, one_of, whole_number
from recordkit.errors import UsageError
from recordkit.stream.sizing import DEFAULT_WINDOW, warn_of_unpaged
from recordkit.views.base import View

if TYPE_CHECKING:
    from recordkit.stream.stream import Stream

_NO_RANK, _NO_WORLD_SIZE = Unset(0), Unset(1)


class Mixture(NamedTuple):
    """Views, each one's whole-numbered share of the records, and how many records make an epoch."""

    views: Sequence[View]
    weights: tuple[int, ...]
    epoch_size: int


class Streamable:
    """A dataset, or a mix of them."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture

    def stream(
        self,
        *,
        batch_size: int | None = None,
        max_tokens: float | None = None,
        length_of: str | Sequence[str] | None = None,
        too_long: str = "raise",
        drop_last: bool = False,
        shuffle: bool = False,
        seed: int = 0,
        window: int | None = DEFAULT_WINDOW,
        epochs: int | None = 1,
        rank: int = _NO_RANK,
        world_size: int = _NO_WORLD_SIZE,
        on_damage: str = "raise",
        threads: int | None = None,
        by_length: bool = False,
    ) -> Stream:
        """Return batches in which, over all ranks, every record comes once an epoch.

        Args:
            batch_size: The most records in a batch. This, `max_tokens` or both must be given.
            max_tokens: The most rows that a batch has in the field `length_of`. Records stay whole.
            length_of: A field of sequences, a number such as a duration, or a list of those, of which each is held
                to the budget. It may be left out if only one numeric field is ragged.
            too_long: For a record over `max_tokens`: "raise" before the first batch, "skip" or "truncate".
            drop_last: Drop what does not make a full batch for every rank.
            shuffle: Whether each epoch has a new order, which follows from `seed`.
            window: How many bytes of data are shuffled together. Two windows are in memory at a time, and the
                datasets of a large mix get smaller ones. None shuffles all the records together, and reads each one
                from its own pages.
            epochs: How many epochs one loop is. None is endless.
            rank: Which of `world_size` processes this is. All take the same number of steps.
            on_damage: "raise", or "skip" the damaged records, so that batches shrink and the steps stay.
            threads: How many read and decode. By default one for each core, up to eight, and more for URLs.
            by_length: Whether records of like length share a batch. `max_tokens` then counts its padded size.
        """
        # The stages load only now, so that what merely opens a file, as `recordkit info` does, need not wait for them.
        from recordkit.stream.budget import checked_budget
        from recordkit.stream.cursor import Cursor
        from recordkit.stream.order import EpochOrder, Ordering
        from recordkit.stream.plan import Batching
        from recordkit.stream.planner import Planner
        from recordkit.stream.state import TOO_LONG
        from recordkit.stream.stream import Stream

        views, weights, epoch_size = self._mixture
        if batch_size is None and max_tokens is None:
            raise UsageError("A stream needs the size of its batches. Give batch_size=, max_tokens= or both.")
        if max_tokens is None and (too_long != "raise" or (length_of is not None and not by_length)):
            raise UsageError(
                "length_of and too_long belong to a token budget. Give max_tokens= too, or leave them out."
            )
        is_measured = max_tokens is not None or by_length
        budget, names = checked_budget(views[0].schema, max_tokens, length_of, too_long) if is_measured else (None, ())
        is_ranked = not (isinstance(rank, Unset) and isinstance(world_size, Unset))
        batching = Batching(
            count_or_none("batch_size", batch_size),
            budget,
            names,
            one_of("too_long", too_long, TOO_LONG),
            bool(drop_last),
            whole_number("world_size", world_size, least=1),
            bool(by_length),
        )
        if (rank := whole_number("rank", rank, least=0)) >= world_size:
            raise UsageError(f"rank={rank} is not among world_size={world_size} ranks, which count from 0.")
        if shuffle:
            for view in views:
                view.require_seekable("shuffling")
        seed, window = whole_number("seed", seed), count_or_none("window", window)
        if shuffle and window is None:
            warn_of_unpaged(views)
        order = EpochOrder(views, Ordering(bool(shuffle), seed, window, weights, epoch_size))
        skips_damage = one_of("on_damage", on_damage, ("raise", "skip")) == "skip"
        planner = Planner(order, skips_damage, count_or_none("threads", threads))
        return Stream(Cursor(planner, batching, count_or_none("epochs", epochs)), rank if is_ranked else _NO_RANK)


def mixture_of(data: Streamable) -> Mixture:
    return data._mixture
