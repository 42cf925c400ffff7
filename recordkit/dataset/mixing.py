"""Several datasets as one stream, interleaved by weight."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from recordkit.arguments import count_or_none, proportions
from recordkit.dataset.dataset import Dataset, stored_metadata_of, view_of
from recordkit.dataset.metadata import merged_metadata
from recordkit.errors import UsageError
from recordkit.stream.streamable import Mixture, Streamable, mixture_of
from recordkit.tensor.schema import Schema

_MOST_WEIGHT = 1 << 38  # The order multiplies the weights' sum by up to 2**22 places, within int64.


class Mix(Streamable):
    """What `mix` returns."""

    @property
    def schema(self) -> Schema:
        return mixture_of(self).views[0].schema

    def __len__(self) -> int:
        """Return the number of records in an epoch."""
        return mixture_of(self).epoch_size

    def __repr__(self) -> str:
        return f"Mix({len(mixture_of(self).views)} datasets, {len(self):,} records an epoch, {dict(self.schema)})"


def mix(datasets: Sequence[Dataset], weights: Sequence[float] | None = None, epoch_size: int | None = None) -> Mix:
    """Interleave datasets that have the same fields, in fixed proportion from the first batch on.

    Each carries on from epoch to epoch, so none repeats a record before it has given all its others.

    Args:
        weights: Each dataset's share of the records. By default that of its size.
        epoch_size: The records in an epoch. By default the sum of the datasets that have any weight.
    """
    if not isinstance(datasets, Sequence) or not datasets or not all(isinstance(item, Dataset) for item in datasets):
        raise UsageError("mix() takes a list of one or more datasets, as rk.open() returns them.")
    shares = proportions("weights", [len(dataset) for dataset in datasets] if weights is None else weights)
    if len(shares) != len(datasets):
        raise UsageError(f"There are {len(datasets)} datasets but {len(shares)} weights. Give each dataset one.")
    views = []
    for number, (dataset, share) in enumerate(zip(datasets, shares, strict=True)):
        _require_same_fields(datasets[0].schema, dataset.schema, number)
        if share and not len(dataset):
            raise UsageError(f"Dataset {number} has no records to give. Leave it out, or give it the weight 0.")
        if share:
            views.append(view_of(dataset).with_schema(datasets[0].schema))
    stored = {name for view in views for file in view.files for name in file.schema}
    used = [(f"dataset {at}", stored_metadata_of(datasets[at])) for at, share in enumerate(shares) if share]
    merged_metadata(used, left_out=stored - set(datasets[0].schema))  # A mix has no metadata, but this warns.
    size = count_or_none("epoch_size", epoch_size) or sum(map(len, views))
    return Mix(Mixture(views, _whole_weights([share for share in shares if share]), size))


def _require_same_fields(first: Schema, other: Schema, number: int) -> None:
    if differing := set(first.fields) ^ set(other.fields):
        name = min(field.name for field in differing)
        raise UsageError(
            f"The field {name!r} is {first.get(name, 'missing')} in dataset 0, but {other.get(name, 'missing')} in "
            f"dataset {number}. Make them agree with the columns= and types= of rk.open(). Fields are matched by name."
        )


def _whole_weights(shares: Sequence[float]) -> tuple[int, ...]:
    """Return the shares in lowest terms and as written, so that 0.7 and 0.3 are exactly 7 and 3.

    >>> _whole_weights([0.7, 0.3]), _whole_weights([70, 30]), _whole_weights([1 / 3, 2 / 3])
    ((7, 3), (7, 3), (1, 2))
    """
    total = sum(map(Fraction, shares))
    ratios = [(Fraction(share) / total).limit_denominator(_MOST_WEIGHT) for share in shares]
    scale = min(math.lcm(*(ratio.denominator for ratio in ratios)), _MOST_WEIGHT)
    return tuple(max(round(ratio * scale), 1) for ratio in ratios)
