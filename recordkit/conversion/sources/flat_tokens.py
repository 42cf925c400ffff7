"""A file of nothing but token ids, little-endian, as nanoGPT writes. Its records, end to end, are the file again."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source, warn
from recordkit.errors import RecordKitError, UsageError
from recordkit.formats.foreign import MEGATRON_MAGIC
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import assemble
from recordkit.tensor.types import FieldType

FIELD = "tokens"
_RECORD_TOKENS = 4096
_MOST_DOCUMENT_TOKENS = 1 << 22  # This bounds the memory if the end token is rare, or is the wrong one.
_HEADERS = {
    b"\x93NUMPY": "of a NumPy array. Leave out --input-format",
    MEGATRON_MAGIC: "of a Megatron index. Leave out --input-format",
    struct.pack("<ii", 20240520, 1): "that llm.c writes. Cut it off with tail -c +1025",
}


def as_sequences(types: Mapping[str, FieldType]) -> dict[str, FieldType]:
    """Let `uint16`, the type of the file's numbers, stand for `uint16[*]`, that of its records."""
    name = _field_in(types)
    return {**types, name: types[name].with_levels(1)} if name in types and not types[name].levels else dict(types)


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    name, end_token = _field_in(source.options.types), source.options.end_token
    dtype = _checked_dtype(source, source.side_type or source.options.types.get(name))
    most = _RECORD_TOKENS if end_token is None else _MOST_DOCUMENT_TOKENS
    rest, size, done, ended, forced = np.empty(0, dtype), 0, 0, 0, 0
    with source.open(reading.advance) as stream:
        while True:
            data = stream.read(BATCH_BYTES)
            if not size and (header := next(filter(data.startswith, _HEADERS), None)):
                raise RecordKitError(
                    f"{source.name} holds not only tokens, but starts with the header {_HEADERS[header]}."
                )
            size, is_last = size + len(data), len(data) < BATCH_BYTES
            if size % dtype.itemsize:
                raise RecordKitError(
                    f"{source.name} has {size:,} bytes, which is no multiple of the {dtype.itemsize} of a {dtype}. "
                    "Check --type, or copy the file again if it is cut short."
                )
            tokens = np.concatenate([rest, np.frombuffer(data, dtype)])
            ends = np.empty(0, np.int64) if end_token is None else np.flatnonzero(tokens == end_token) + 1
            cuts = _cuts_within(np.r_[0, ends, len(tokens)], most)
            offsets = np.unique(np.r_[0, ends, cuts, len(tokens) * is_last])
            batch = Batch({name: assemble(tokens[: offsets[-1]], [offsets])})
            yield Rows(batch, source.records_from(done))
            rest, done, ended, forced = tokens[offsets[-1] :], done + len(batch), ended + len(ends), forced + len(cuts)
            if is_last:
                break
    if end_token is not None and size and not ended:
        warn(f"{source.name} never has the end token {end_token}. Check --end-token and --type.")
    elif end_token is not None and forced:
        warn(
            f"{source.name}: documents of over {most:,} tokens are cut into several records, by {forced:,} cuts in all."
        )


def _cuts_within(bounds: np.ndarray, most: int) -> np.ndarray:
    """Return where to cut, so that no run between two bounds is longer than `most`.

    >>> _cuts_within(np.array([0, 2, 9, 12]), 3).tolist()
    [5, 8]
    """
    cuts = [np.arange(bounds[run] + most, bounds[run + 1], most) for run in np.flatnonzero(np.diff(bounds) > most)]
    return np.concatenate([np.empty(0, np.int64), *cuts])


def _field_in(types: Mapping[str, FieldType]) -> str:
    """The file has no name for its field, so a lone declaration may give it any."""
    return next(iter(types)) if len(types) == 1 else FIELD


def _checked_dtype(source: Source, type: FieldType | None) -> np.dtype:
    if type is None or not type.is_number or type.dtype.kind not in "iu" or type.shape or type.levels > 1:
        raise UsageError(
            f"{source.name} does not say how wide its token ids are. Give their type, as in "
            f"--type {source.side or FIELD}:uint16, which is what nanoGPT writes."
        )
    token, limits = source.options.end_token, np.iinfo(type.dtype)
    if token is not None and not (isinstance(token, int) and limits.min <= token <= limits.max):
        raise UsageError(f"{source.name} holds ids of {type.dtype}, and {token!r} is none. Give --end-token an id.")
    return type.dtype
