"""Arrays whose first axis counts the records: NumPy's `.npy` and `.npz`, and IDX, which MNIST comes in."""

from __future__ import annotations

import contextlib
import io
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from recordkit.conversion.sources.base import BATCH_BYTES, Reading, Rows, Source, warn
from recordkit.conversion.sources.concatenation import another_file
from recordkit.conversion.spool import temporary_copy
from recordkit.dataset.shards import is_data
from recordkit.errors import RecordKitError
from recordkit.limits import MAX_RECORD_BYTES
from recordkit.tensor.batch import Batch

FIELD = "data"
"""An array that has no name gets this one."""
_MAX_HEADER_BYTES = 1 << 20  # NumPy's own 10,000 hold only a few hundred members. Parsing this much takes 200 MB.
_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class _Array(NamedTuple):
    name: str
    """Messages call the array by this name."""
    stream: BinaryIO
    """The stream stands at the first value."""
    dtype: np.dtype
    shape: tuple[int, ...]
    is_fortran: bool = False

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])


def read(source: Source, reading: Reading) -> Iterator[Rows]:
    if source.kind == "npz":
        yield from _npz(source, reading)
        return
    with source.open(reading.advance) as stream:
        array = (_npy if source.kind == "npy" else _idx)(source.name, stream)
        if not array.shape:
            raise RecordKitError(f"{source.name} holds a single value. Save an array with a row for each record.")
        yield from _rows(source, {FIELD: array})


def columns_of_array(array: np.ndarray) -> Any:
    """Return an array as `Batch` takes it, with a structured one's members as fields."""
    return {name: columns_of_array(array[name]) for name in array.dtype.names} if array.dtype.names else array


def _npz(source: Source, reading: Reading) -> Iterator[Rows]:
    try:
        with (
            source.open_seekable(reading.advance) as stream,
            zipfile.ZipFile(stream) as archive,
            contextlib.ExitStack() as stack,
        ):
            members = _members(source, archive)
            arrays = {}
            for key in filter(source.options.wants, members) if source.options.finds_columns(members) else members:
                member: Any = stack.enter_context(archive.open(members[key]))
                array = _npy(f"{source.name}, array {key!r}", member)
                if array.shape:
                    arrays[key] = array
                else:
                    block = next(_blocks(array._replace(shape=(1,)), 1))
                    # A time in nanoseconds would come out of `tolist` as a bare count.
                    (value,) = block.tolist()
                    value = str(block[0]) if block.dtype.kind in "mM" and isinstance(value, int) else value
                    value = value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
                    reading.metadata[key] = value if isinstance(value, int | float | str) else str(value)
            if len({array.shape[0] for array in arrays.values()}) != 1:
                lengths = (
                    ", ".join(f"{key} has {array.shape[0]:,}" for key, array in arrays.items()) or "there are none"
                )
                raise RecordKitError(
                    f"{source.name}: its arrays must have one row for each record, but {lengths}. "
                    "Choose equally long ones with --columns."
                )
            for rows in _rows(source, arrays):
                reading.advance((source.size or 0) * len(rows.batch) // max(next(iter(arrays.values())).shape[0], 1))
                yield rows
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
        raise RecordKitError(f"{source.name} is not an intact .npz file ({error}). Copy it again.") from None


def _members(source: Source, archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the file of each array. Any zip that starts with an array is read so, and may hold other files too."""
    # Of several archives end to end, zipfile sees only the last.
    if offset := min((member.header_offset for member in archive.infolist()), default=0):
        raise another_file(source.name, offset)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if {"format.npy", "indices.npy", "indptr.npy"} <= set(names) and source.options.columns is None:
        raise RecordKitError(
            f"{source.name} is a sparse matrix of SciPy, whose arrays do not have a row for each record. "
            "Give rk.convert scipy.sparse.load_npz(path).toarray()."
        )
    if others := [name for name in names if not name.endswith(".npy") and is_data(name.rpartition("/")[2])]:
        warn(
            f"{source.name} is read as a NumPy archive, so files that are no arrays are left out, {len(others):,} in "
            f"all, such as {others[0]!r}. To convert one, unpack it."
        )
    return {name.removesuffix(".npy"): name for name in names if name.endswith(".npy")}


def _rows(source: Source, arrays: Mapping[str, _Array]) -> Iterator[Rows]:
    step = max(1, BATCH_BYTES // max(1, sum(array.row_bytes for array in arrays.values())))
    for number, blocks in enumerate(zip(*(_blocks(array, step) for array in arrays.values()), strict=True)):
        columns = {key: columns_of_array(block) for key, block in zip(arrays, blocks, strict=True)}
        with source.blamed(number * step):
            batch = Batch(columns[FIELD] if source.kind == "npy" and blocks[0].dtype.names else columns)
        yield Rows(batch, source.records_from(number * step))


def _blocks(array: _Array, step: int) -> Iterator[np.ndarray]:
    """Yield `step` rows at a time. An empty array yields one empty block."""
    count, *row = array.shape
    if min(array.shape) < 0 or not 0 < array.row_bytes <= MAX_RECORD_BYTES:
        raise RecordKitError(
            f"{array.name}: a row of shape {tuple(row)} must hold something, and at most the limit of "
            f"{MAX_RECORD_BYTES >> 20} MiB. Save it with the records along its first axis."
        )
    if array.is_fortran and row and count:  # A record's values lie all over the file.
        with temporary_copy(array.stream, array.name) as copy:
            _check_size(array, copy.seek(0, 2))
            for start in range(0, count, step):  # Map it anew each time, so that its pages do not stay resident.
                yield np.array(np.memmap(copy, array.dtype, "r", 0, array.shape, "F")[start : start + step], order="C")
        return
    for start in range(0, max(count, 1), step):
        rows = min(step, count - start)
        data = array.stream.read(rows * array.row_bytes)
        if len(data) < rows * array.row_bytes or start + rows == count:
            _check_size(array, start * array.row_bytes + len(data) + len(array.stream.read(1)))
        yield np.frombuffer(data, array.dtype).reshape(rows, *row)


def _check_size(array: _Array, size: int) -> None:
    count = array.shape[0]
    if size < count * array.row_bytes:
        raise RecordKitError(
            f"{array.name} is cut short: it ends in record {size // array.row_bytes:,} of {count:,}. Copy it again."
        )
    if size > count * array.row_bytes:
        raise RecordKitError(
            f"{array.name} goes on after the {count:,} records that its header states. Save one array to a file."
        )


def _npy(name: str, stream: BinaryIO) -> _Array:
    try:
        major, _ = np.lib.format.read_magic(stream)
        (size,) = struct.unpack(*(("<H", stream.read(2)) if major == 1 else ("<I", stream.read(4))))
        if size > _MAX_HEADER_BYTES:
            raise RecordKitError(
                f"{name} states a header of {size:,} bytes, beyond the limit of {_MAX_HEADER_BYTES:,}. Copy it again "
                "if it is damaged, or else save it with fewer members: many of one type make one with a shape."
            )
        # NumPy's public readers take only Latin-1, while version 3 has UTF-8. An escape means the same in both.
        header = stream.read(size).decode("utf-8" if major > 2 else "latin-1").encode("latin-1", "backslashreplace")
        framed = io.BytesIO(struct.pack("<I", len(header)) + header)
        shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(framed, max_header_size=len(header))
    except (
        ValueError,
        SyntaxError,
        TypeError,
        RecursionError,
        MemoryError,
        struct.error,
        tokenize.TokenError,
    ) as error:
        raise RecordKitError(f"{name} is not a NumPy array ({error!s:.100}). Save it again with np.save.") from None
    if dtype.hasobject:
        raise RecordKitError(
            f"{name} holds pickled objects, and loading those can run any code. If you trust the file, load it "
            "with np.load(path, allow_pickle=True) and give rk.convert "
            + ("the array, or a dict of them." if shape else "the result's item(), if that is a dict of columns.")
        )
    if unknown := _unknown_type(dtype):
        raise RecordKitError(
            f"{name} holds values of the type {unknown}, which has no counterpart here. Save it again as float32 or "
            "float64 if they are numbers, such as bfloat16, or else keep their bytes with view(np.uint8)."
        )
    return _Array(name, stream, dtype, shape, is_fortran)


def _unknown_type(dtype: np.dtype) -> str | None:
    """Name the first type within `dtype` that no field can have: raw bytes, or a long double."""
    if dtype.base.names is not None:
        return next(filter(None, (_unknown_type(dtype.base[name]) for name in dtype.base.names)), None)
    return str(dtype.base) if dtype.base.char in "VgG" and dtype.base not in (np.float64, np.complex128) else None


def _idx(name: str, stream: BinaryIO) -> _Array:
    try:
        zeros, code, rank = struct.unpack(">HBB", stream.read(4))
        shape = struct.unpack(f">{rank}I", stream.read(4 * rank))
        if not zeros and rank <= 32:
            return _Array(name, stream, np.dtype(_IDX_DTYPES[code]), shape)
    except (struct.error, KeyError):
        pass
    raise RecordKitError(f"{name} does not start as an IDX file does. Copy it again, or check --input-format.")
