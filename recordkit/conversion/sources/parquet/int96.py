"""INT96 timestamps, as Spark, Hive and Impala write them: a Julian day and the nanoseconds since its midnight.

No unit of 64 bits holds them all, and Arrow takes one on trust. In nanoseconds it turns the year 9999 into 1816, and
in microseconds it drops digits. Its readings in milliseconds and in nanoseconds together give the exact time.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordkit.conversion.sources.base import Source, warn
from recordkit.conversion.sources.parquet.groups import RowGroup
from recordkit.errors import RecordKitError
from recordkit.tensor.arrow import batch_from_arrow
from recordkit.tensor.arrow.nesting import leaves_of

_DAY_MILLISECONDS = 86_400_000
_JULIAN_DAY_OF_1970 = 2_440_588
_ROWS_AT_ONCE = 1 << 16


class Int96Times:
    """The INT96 times among the selected `leaves` of a file, each of which is given with the name of its column."""

    def __init__(self, source: Source, open_file: Callable[..., Any], leaves: dict[int, str]) -> None:
        self._source, self._names = source, leaves
        self._coarse, self._fine = (open_file(coerce_int96_timestamp_unit=unit) for unit in ("ms", "ns"))
        schema = self._fine.schema
        self.leaves = [leaf for leaf in leaves if schema.column(leaf).physical_type == "INT96"]
        self.unit = "us"
        """The file is to be read in this unit."""
        self._exceptions: dict[str, str] = {}
        """That reading is wrong for these columns, which need these units."""

    def survey(self, groups: list[RowGroup]) -> None:
        """Read all the times, to choose units that hold them."""
        fine, far, negative = (collections.Counter[str]() for _ in range(3))
        for group in groups if self.leaves else ():
            for batches in zip(*self._readings(group, self.leaves, _ROWS_AT_ONCE), strict=True):
                for name, *columns in zip(batches[0].schema.names, *(each.columns for each in batches), strict=True):
                    for times in map(_exact, *map(leaves_of, columns)):
                        fine[name] += int(np.count_nonzero(times.nanoseconds))
                        far[name] += int(times.are_far.sum())
                        negative[name] += int(times.are_negative.sum())
        if +fine and not +far:
            self.unit = "ns"
            return
        self._exceptions = dict.fromkeys(+negative, "us") | {name: "ns" for name in +fine if not far[name]}
        for name in fine & far:
            self._check_declared(name, fine[name])

    def fields(self, schema: pa.Schema) -> list[pa.Field]:
        """Return the fields of a schema that was read in `unit`, as `corrected` gives them."""
        fine = self._fine.reader.read_row_groups([], list(self._names), False).schema
        return [fine.field(each.name) if self._exceptions.get(each.name) == "ns" else each for each in schema]

    def corrected(self, group: RowGroup, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Pass on the batches of a group that is being read in `unit`, with the right times."""
        leaves, readings = [leaf for leaf, name in self._names.items() if name in self._exceptions], None
        for batch in batches:
            if leaves:
                readings = readings or self._readings(group, leaves, len(batch))
                for file in (self._coarse, self._fine):
                    file.reader.set_batch_size(len(batch))
                batch = self._with_times(batch, *map(next, readings))
            yield batch

    def _with_times(self, batch: pa.RecordBatch, coarse: pa.RecordBatch, fine: pa.RecordBatch) -> pa.RecordBatch:
        for name, unit in self._exceptions.items():
            if unit == "ns":
                batch = batch.set_column(batch.schema.get_field_index(name), fine.field(name), fine[name])
                continue
            for leaf, *readings in zip(*(leaves_of(each[name]) for each in (batch, coarse, fine)), strict=True):
                if len(leaf) and readings[0].type != readings[1].type:
                    stored = np.frombuffer(leaf.buffers()[1], np.int64, len(leaf), 8 * leaf.offset)
                    stored[:] = _exact(*readings).microseconds
        return batch

    def _readings(self, group: RowGroup, leaves: list[int], rows: int) -> list[Iterator[pa.RecordBatch]]:
        return [file.reader.iter_batches(rows, [group.number], leaves, False) for file in (self._coarse, self._fine)]

    def _check_declared(self, name: str, count: int) -> None:
        """Let a column lose its nanoseconds only if the user has asked for a coarser unit."""
        source, leaves = self._source, [leaf for leaf in self.leaves if self._names[leaf] == name]
        schema = batch_from_arrow(self._coarse.reader.read_row_groups([], leaves, False)).schema
        fields = dict(schema.items())
        declared = [source.options.types[field].element for field in fields if field in source.options.types]
        if not any(element.startswith("datetime64") and element != "datetime64[ns]" for element in declared):
            flags = " ".join(f"--type '{field}:{str(type).replace('[ms]', '[us]')}'" for field, type in fields.items())
            raise RecordKitError(
                f"{source.name}: the times in {name!r} have nanoseconds, and also years outside 1678 to 2261, and no "
                f"unit holds both. Drop the nanoseconds with {flags}, or leave the column out with --columns."
            )
        warn(
            f"{source.name}: the nanoseconds of {count:,} of the times in {name!r} were dropped, as --type has "
            "declared a coarser unit. No finer one holds the column's years outside 1678 to 2261."
        )


class _Times(NamedTuple):
    microseconds: np.ndarray
    nanoseconds: np.ndarray
    """Each time has this many more, below 1000."""
    are_far: np.ndarray
    """A count of nanoseconds since 1970 cannot hold these."""
    are_negative: np.ndarray
    """These have a negative Julian day, and Arrow gets them wrong in every unit."""


def _exact(coarse: pa.Array, fine: pa.Array) -> _Times:
    """Combine Arrow's readings of the same times. All sums here are modulo 2**64, as Arrow's and Spark's are."""
    milliseconds, wrapped = (array.view(pa.int64()).fill_null(0).to_numpy() for array in (coarse, fine))
    below, nanoseconds = np.divmod(wrapped - milliseconds * 10**6, 1000)
    microseconds = milliseconds * 1000 + below
    are_far = wrapped // 10**6 != milliseconds
    # Spark writes a negative day and time of day before 4713 BC, and where its own sum overflows, after the year
    # 287,500. Arrow reads both numbers as unsigned, which adds 2**32 days and 2**64 nanoseconds.
    are_negative = milliseconds >= (2**31 - _JULIAN_DAY_OF_1970) * _DAY_MILLISECONDS
    has_negative_time = are_negative & (nanoseconds == 2**64 % 1000)
    microseconds -= are_negative * np.int64(2**32 * _DAY_MILLISECONDS) * 1000 + has_negative_time * (2**64 // 1000)
    return _Times(microseconds, np.where(has_negative_time, 0, nanoseconds), are_far, are_negative)
