"""What a stream's `map` returns: a batch in another form, or a record about each batch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit.conversion.sources.arrays import FIELD
from recordkit.conversion.sources.base import Source, warn
from recordkit.errors import BadValueError, UsageError
from recordkit.stream.stream import Stream, batch_sizes_of, cursor_of
from recordkit.tensor.batch import Batch, batch_with_types

_REMEDY = "Give every field one entry for each record, with a LoDTensor for a ragged one."


def as_batches(source: Source, stream: Stream) -> Iterator[Any]:
    """Yield the stream's results, as Batches if the first is an array or a dict of equally long columns."""
    is_singly = cursor_of(stream).batching.batch_size == 1

    def is_batch(result: Any) -> bool:
        if isinstance(result, Batch | list | tuple):
            return isinstance(result, Batch)
        lengths = _lengths(result)
        # Of a batch of one, `map` may well make one record, whose sequences are all equally long.
        return len(lengths) == 1 and None not in lengths and (not is_singly or lengths <= {0, 1})

    results = iter(stream)
    first = list(itertools.islice(results, 1))
    results = itertools.chain(first, results)
    if first and not is_batch(first[0]):
        if isinstance(first[0], Mapping) and _lengths(first[0]) - {None} and not is_singly:
            warn(f"{source.name}: each batch becomes one record, as map() does not return equal columns. {_REMEDY}")
        yield from results
        return
    done, given, made = 0, batch_sizes_of(stream), set()
    for number, result in enumerate(results):
        if not is_batch(result):
            raise UsageError(f"{source.name}: map() returned columns at first, but not for batch {number}. {_REMEDY}")
        try:
            columns = result if isinstance(result, Mapping) else {FIELD: result}
            batch = result if isinstance(result, Batch) else batch_with_types(columns, source.options.types)
        except BadValueError as error:
            raise error.at(source.records_from(done)) from None
        done += len(batch)
        made.add(0 if isinstance(result, Batch) else len(batch))
        yield batch
    if len(made) == 1 and number and _is_summary(length := made.pop(), given):
        warn(
            f"{source.name}: map() made arrays of length {length} from batches of another size, and each entry became "
            "a record. If each result is one record, give its arrays a first axis with [None]. If not, return a Batch."
        )


def _is_summary(length: int, batch_sizes: set[int]) -> bool:
    """Tell whether neither dropping nor repeating records explains that all these batches gave arrays of one length."""
    least = max(min(batch_sizes, default=length), 1)
    return length > least and (len(batch_sizes) > 1 or length % least > 0)


def _lengths(value: Any) -> set[int | None]:
    """Return the length of each column in a value, and None for each part that is no column."""
    if isinstance(value, Mapping):
        return {length for part in value.values() for length in _lengths(part)}
    if hasattr(value, "columns"):
        return {None}  # Frames and tables are read as such.
    is_column = isinstance(value, Batch | list | tuple) or len(getattr(value, "shape", ())) > 0
    return {len(value) if is_column else None}
