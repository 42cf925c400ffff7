"""INT96 timestamps, as Spark, Hive and Impala write them: a Julian day and the nanoseconds since its midnight.

No unit of 64 bits holds them all, and Arrow takes one on trust. In nanoseconds it turns the year 9999 into 1816, and
in microseconds it drops digits. Its readings in milliseconds and in nanoseconds together give the exact time.
"""

from __future__ import annotations

import collections
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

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
        self._late_leaves: set[int] = set()

    def survey(self, groups: list[RowGroup]) -> None:
        """Read all the times, to choose units that hold them."""
        counts = {leaf: collections.Counter[str]() for leaf in self.leaves}
        for group in groups if self.leaves else ():
            for batches in zip(*self._readings(group, self.leaves, _ROWS_AT_ONCE), strict=True):
                for leaf, coarse, fine in zip(self.leaves, *map(_leaves_in, batches), strict=True):
                    counts[leaf].update(_Times(coarse, fine).counts())
        columns = collections.defaultdict[str, collections.Counter[str]](collections.Counter)
        writer = re.match(r"parquet-cpp(?:-arrow)? version (\d+)", self._fine.metadata.created_by or "")
        for leaf, found in counts.items():
            # Older versions of Arrow write a negative time of day before 1970, and all read it 2**64 nanoseconds late.
            # What they write had one unit, so it cannot truly be both far and fine.
            if writer and int(writer[1]) < 27 and found["far"] and found["fine"]:
                if found["fine"] == found["late by remainder"]:
                    self._late_leaves.add(leaf)
                    found.update(fine=-found["fine"], misread=1)
                elif found["far"] == found["late by year"]:
                    found["far"] = 0
            columns[self._names[leaf]] += found
        if any(found["fine"] for found in columns.values()) and not any(found["far"] for found in columns.values()):
            self.unit = "ns"
            return
        for name, found in columns.items():
            if found["fine"] and found["far"]:
                self._check_declared(name, found["fine"])
            if found["misread"] or (found["fine"] and not found["far"]):
                self._exceptions[name] = "us" if found["far"] else "ns"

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
                batch = self._with_times(batch, leaves, *map(next, readings))
            yield batch

    def _with_times(self, batch: Any, leaves: list[int], coarse: Any, fine: Any) -> pa.RecordBatch:
        parts = (batch.select(fine.schema.names), coarse, fine)
        for leaf, array, *readings in zip(leaves, *map(_leaves_in, parts), strict=True):
            if leaf in self.leaves and len(array):
                stored = np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)
                stored[:] = _Times(*readings).microseconds(leaf in self._late_leaves)
        for name in (name for name, unit in self._exceptions.items() if unit == "ns"):
            batch = batch.set_column(batch.schema.get_field_index(name), fine.field(name), fine[name])
        return batch

    def _readings(self, group: RowGroup, leaves: list[int], rows: int) -> list[Iterator[pa.RecordBatch]]:
        return [file.reader.iter_batches(rows, [group.number], leaves, False) for file in (self._coarse, self._fine)]

    def _check_declared(self, name: str, count: int) -> None:
        """Let a column lose its nanoseconds only if the user has asked for a coarser unit."""
        source, leaves = self._source, [leaf for leaf in self.leaves if self._names[leaf] == name]
        schema = batch_from_arrow(self._coarse.reader.read_row_groups([], leaves, False)).schema
        fields = dict(schema.items())
        declared = [type.element for field, type in source.options.among(fields).types.items() if field in fields]
        if not any(element.startswith("datetime64") and element != "datetime64[ns]" for element in declared):
            types = {source.field_name(field): str(type).replace("[ms]", "[us]") for field, type in fields.items()}
            flags = " ".join(f"--type '{field}:{type}'" for field, type in types.items())
            raise RecordKitError(
                f"{source.name}: the times in {name!r} have nanoseconds, and also years outside 1678 to 2261, and no "
                f"unit holds both. Drop the nanoseconds with {flags}, or leave the column out with --columns."
            )
        warn(
            f"{source.name}: the nanoseconds of {count:,} of the times in {name!r} were dropped, as --type has "
            "declared a coarser unit. No finer one holds the column's years outside 1678 to 2261."
        )


class _Times:
    """Arrow's two readings of the same times. All sums here are modulo 2**64, as Arrow's and Spark's are.

    Arrow takes the day and the time of day as unsigned, which adds 2**32 days or 2**64 nanoseconds to a negative one.
    Spark writes both so before 4713 BC, and after the year 287,500, where its own sum overflows.
    """

    def __init__(self, coarse: pa.Array, fine: pa.Array) -> None:
        self._milliseconds, self._wrapped = (each.view(pa.int64()).fill_null(0).to_numpy() for each in (coarse, fine))
        self._microseconds, self._remainders = np.divmod(self._wrapped - self._milliseconds * 10**6, 1000)
        self._have_negative_day = self._milliseconds >= (2**31 - _JULIAN_DAY_OF_1970) * _DAY_MILLISECONDS
        self._have_late_remainder = self._remainders == 2**64 % 1000

    def counts(self) -> dict[str, int]:
        """Count the times that have nanoseconds, that lie outside the range of those, and that Arrow may misread."""
        overflow = self._milliseconds - self._wrapped // 10**6
        masks = {
            "fine": (self._remainders > 0) & ~(self._have_negative_day & self._have_late_remainder),
            "far": overflow != 0,
            "misread": self._have_negative_day,
            "late by remainder": self._have_late_remainder,
            "late by year": (self._wrapped < 0) & (np.abs(overflow - 2**64 // 10**6) <= 1),
        }
        return {name: int(mask.sum()) for name, mask in masks.items()}

    def microseconds(self, may_be_late: bool) -> np.ndarray:
        """Return the true times. `may_be_late` says that a time of day may be negative where its day is not."""
        are_late = self._have_late_remainder & (self._have_negative_day | may_be_late)
        milliseconds = self._milliseconds - self._have_negative_day * np.int64(2**32 * _DAY_MILLISECONDS)
        return milliseconds * 1000 + self._microseconds - are_late * np.int64(2**64 // 1000)


def _leaves_in(batch: pa.RecordBatch) -> list[pa.Array]:
    return [leaf for column in batch.columns for leaf in leaves_of(column)]
