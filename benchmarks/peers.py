"""The other loaders, each used as its documentation recommends for batches.

A peer writes a workload in its own format, and reads a shuffled epoch as dicts of NumPy arrays, with a ragged field
as (values, offsets). Blobs come that way too, or as a sequence of `bytes` where that saves the peer a copy. All but
tf.data, which has a buffer, shuffle the whole dataset. Only tf.data and ArrayRecord verify checksums.
"""

from __future__ import annotations

import itertools
import math
import pickle
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import recordkit as rk
from benchmarks.fresh import Contender
from benchmarks.harness import cached, is_installed
from benchmarks.workloads import Workload

Batches = Iterator[dict[str, Any]]
Take = Callable[[np.ndarray], Any]
"""It returns the records with those numbers as an Arrow table."""

TF_SHUFFLE_BUFFER, TF_SHUFFLE_BUFFER_OF_BLOBS = 10_000, 1000
LONG_RECORD = 100
"""The mean number of values from which a slice for each record is quicker than an index for each value."""


class Peer(NamedTuple):
    imports: list[str]
    """What reading needs, including what the peer would otherwise import on first use, while it is timed."""
    file_name: str
    write: Callable[[rk.Batch, Path], object] | None
    read: Callable[..., Batches]

    @property
    def is_installed(self) -> bool:
        return all(is_installed(re.split("[.:]", name)[0]) for name in self.imports)

    def path(self, work: Workload) -> Path:
        return cached(work.folder / self.file_name, lambda path: self.write(work.load(), path))

    def contender(self, work: Workload, **options: Any) -> Contender:
        path = self.path(work)
        read = partial(_with_memory_kept, self.read, path, work, **options)
        imports = ["numpy.random", *self.imports]
        return Contender(read, path, work.count, imports, is_slow=self.read is not read_memmap)


def _with_memory_kept(read: Callable[..., Batches], *arguments: Any, **options: Any) -> Batches:
    # Once glibc has freed a large block, it reuses memory for smaller ones, and does not map and fault each anew.
    # A block of 32 MiB or more would not have that effect.
    np.empty(31 << 20, np.uint8)
    return read(*arguments, **options)


def shuffled_indices(count: int, batch_size: int) -> Iterator[np.ndarray]:
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + batch_size] for start in range(0, count, batch_size))


def read_memmap(path: Path, work: Workload) -> Batches:
    columns = work.mapped_columns()
    for rows in shuffled_indices(work.count, work.batch_size):
        yield {name: gather(values, offsets, rows) for name, (values, offsets) in columns.items()}


def gather(values: np.ndarray, offsets: np.ndarray | None, rows: np.ndarray) -> Any:
    if offsets is None:
        return values.take(rows, axis=0)
    starts, stops = offsets.take(rows), offsets.take(rows + 1)
    lengths = stops - starts
    gathered = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(lengths, out=gathered[1:])
    if len(values) > LONG_RECORD * len(offsets):
        bounds = zip(starts.tolist(), stops.tolist(), strict=True)  # Python's integers slice faster than NumPy's.
        return np.concatenate([values[start:stop] for start, stop in bounds]), gathered
    positions = np.repeat(starts - gathered[:-1], lengths)
    positions += np.arange(len(positions))
    return values.take(positions), gathered


def arrow_table(batch: rk.Batch) -> Any:
    import pyarrow as pa

    def column(tensor: rk.LoDTensor) -> Any:
        values = pa.array(tensor.data.reshape(-1))
        if tensor.lod:
            offsets = pa.array(
                tensor.lod[0], pa.int32()
            )  # This raises past 2**31 values, which is twice the most here.
            if tensor.type.is_blob:
                return pa.Array.from_buffers(
                    pa.binary(), len(tensor), [None, offsets.buffers()[1], values.buffers()[1]]
                )
            return pa.ListArray.from_arrays(offsets, values)
        return pa.FixedSizeListArray.from_arrays(values, math.prod(tensor.shape[1:])) if tensor.shape[1:] else values

    return pa.table({name: column(tensor) for name, tensor in batch.items()})


def numpy_columns(table: Any, schema: rk.Schema) -> dict[str, Any]:
    columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        array, type = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks(), schema[name]
        if type.is_blob:
            _, offsets, values = array.buffers()
            bounds = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
            columns[name] = np.frombuffer(values, np.uint8), bounds
        elif type.levels:
            columns[name] = array.values.to_numpy(), array.offsets.to_numpy()
        else:
            columns[name] = array.values.to_numpy().reshape(-1, *type.shape) if type.shape else array.to_numpy()
    return columns


def take_batches(take: Take, work: Workload) -> Batches:
    schema = rk.Schema(work.types)
    return (numpy_columns(take(rows), schema) for rows in shuffled_indices(work.count, work.batch_size))


def write_arrow(batch: rk.Batch, path: Path) -> None:
    import pyarrow as pa

    table = arrow_table(batch)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def read_arrow(path: Path, work: Workload) -> Batches:
    import pyarrow as pa

    yield from take_batches(pa.ipc.open_file(pa.memory_map(str(path))).read_all().take, work)


def write_parquet(batch: rk.Batch, path: Path) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(arrow_table(batch), path)


def read_parquet(path: Path, work: Workload) -> Batches:
    """Parquet has no random access, so the whole table is decoded into memory."""
    import pyarrow.parquet

    yield from take_batches(pyarrow.parquet.read_table(path).combine_chunks().take, work)


def write_lance(batch: rk.Batch, path: Path) -> None:
    import lance

    lance.write_dataset(arrow_table(batch), path)


def lance_take(path: Path) -> Take:
    import lance

    return lance.dataset(path).take


def read_lance(path: Path, work: Workload) -> Batches:
    yield from take_batches(lance_take(path), work)


def write_vortex(batch: rk.Batch, path: Path) -> None:
    import vortex

    vortex.io.write(arrow_table(batch), str(path))


def vortex_take(path: Path) -> Take:
    """It scans the sorted rows and has Arrow put them in order, which is quicker than its own dataset's `take`."""
    import pyarrow as pa
    import vortex

    file = vortex.open(str(path))

    def take(rows: np.ndarray) -> Any:
        ascending, places = np.unique(rows.astype(np.uint64), return_inverse=True)
        table = file.scan(indices=vortex.array(pa.array(ascending))).read_all().to_arrow_table()
        # Blobs come as views, which Arrow cannot take from.
        plain = [each.cast(pa.binary()) if pa.types.is_binary_view(each.type) else each for each in table.columns]
        return pa.table(plain, table.column_names).take(places)

    return take


def read_vortex(path: Path, work: Workload) -> Batches:
    yield from take_batches(vortex_take(path), work)


def write_hugging_face(batch: rk.Batch, path: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset(arrow_table(batch), fingerprint="benchmark").save_to_disk(path)


def read_hugging_face(path: Path, work: Workload) -> Batches:
    """In its Arrow format, the quickest, since the NumPy one makes an array for each record."""
    import datasets

    schema = rk.Schema(work.types)
    shuffled = datasets.load_from_disk(path).shuffle(seed=0, keep_in_memory=True)
    for table in shuffled.with_format("arrow").iter(work.batch_size):
        yield numpy_columns(table, schema)


def write_array_record(batch: rk.Batch, path: Path) -> None:
    """A record is a pickled tuple of each field's raw bytes, which is far quicker to decode than a tf.Example."""
    from array_record.python.array_record_module import ArrayRecordWriter

    def parts(tensor: rk.LoDTensor) -> Iterator[bytes]:
        bounds = tensor.lod[0].tolist() if tensor.lod else range(len(tensor) + 1)
        data = tensor.data
        return (data[start:stop].tobytes() for start, stop in itertools.pairwise(bounds))

    # Grain asks for groups of one for random access, and compressing single records would only slow it down.
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
    for record in zip(*map(parts, batch.values()), strict=True):
        writer.write(pickle.dumps(record))
    writer.close()


def read_grain(path: Path, work: Workload) -> Batches:
    import grain

    schema = rk.Schema(work.types)

    def column(type: Any, parts: tuple[bytes, ...]) -> Any:
        if type.is_blob:
            return list(parts)
        values = np.frombuffer(b"".join(parts), type.dtype).reshape(-1, *type.shape)
        return (values, np.cumsum([0, *map(len, parts)]) // type.row_bytes) if type.levels else values

    def collate(records: list[bytes]) -> dict[str, Any]:
        fields = zip(*map(pickle.loads, records), strict=True)
        return dict(zip(schema, map(column, schema.values(), fields), strict=True))

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path))).shuffle(seed=0)
    # With the data in memory, Grain's guide advises against its threads, which only contend for the GIL.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    yield from records.batch(work.batch_size, batch_fn=collate).to_iter_dataset(options)


def write_tfrecord(batch: rk.Batch, path: Path) -> None:
    """An image goes in as one string of bytes, as is usual, and not as 784 integers."""
    fields = {
        name: [row.tobytes() for row in tensor.data] if tensor.type.element == "uint8" else tensor
        for name, tensor in batch.items()
    }
    with rk.Writer(path) as writer:
        writer.write_batch(fields)


def read_tf_data(path: Path, work: Workload, shuffle: bool = True) -> Batches:
    import tensorflow as tf

    schema = rk.Schema(work.types)

    def feature(type: Any) -> Any:
        if type.dtype == np.uint8:
            return tf.io.FixedLenFeature([], tf.string)
        dtype = tf.float32 if type.dtype.kind == "f" else tf.int64
        if type.levels:
            return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        return tf.io.FixedLenFeature(type.shape, dtype)

    def parse(records: Any) -> dict[str, Any]:
        columns = tf.io.parse_example(records, {name: feature(type) for name, type in schema.items()})
        for name, type in schema.items():
            if type.levels:
                columns[name] = columns[name].values, columns[name].row_splits
            elif type.element == "uint8":
                columns[name] = tf.reshape(tf.io.decode_raw(columns[name], tf.uint8), [-1, *type.shape])
        return columns

    records = tf.data.TFRecordDataset(str(path))
    if shuffle:
        has_blobs = any(type.is_blob for type in schema.values())
        records = records.shuffle(TF_SHUFFLE_BUFFER_OF_BLOBS if has_blobs else TF_SHUFFLE_BUFFER, seed=0)
    batches = records.batch(work.batch_size).map(
        # There is no Python control flow to convert, and AutoGraph would spend timed moments on looking for it.
        tf.autograph.experimental.do_not_convert(parse),
        num_parallel_calls=tf.data.AUTOTUNE,
    )
    yield from batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


MEMMAP = "memmap + NumPy"
_ARROW = ["pyarrow.compute", "pandas"]  # pyarrow imports pandas when it first meets a NumPy array.
PEERS = {
    MEMMAP: Peer([], "arrays", None, read_memmap),
    "Arrow, memory-mapped": Peer(_ARROW, "data.arrow", write_arrow, read_arrow),
    "Parquet": Peer([*_ARROW, "pyarrow.parquet", "pyarrow.dataset"], "data.parquet", write_parquet, read_parquet),
    "tf.data": Peer(["tensorflow"], "data.tfrecord", write_tfrecord, read_tf_data),
    "Hugging Face datasets": Peer(["datasets"], "hugging-face", write_hugging_face, read_hugging_face),
    "Lance": Peer([*_ARROW, "lance"], "data.lance", write_lance, read_lance),
    "Vortex": Peer([*_ARROW, "vortex"], "data.vortex", write_vortex, read_vortex),
    "Grain + ArrayRecord": Peer(["grain"], "data.array_record", write_array_record, read_grain),
}
