"""The other loaders, each used as its documentation recommends for batches.

A peer writes a workload in its own format, and reads a shuffled epoch as dicts of NumPy arrays, with a ragged field
as (values, offsets). All but tf.data, which has a buffer, shuffle the whole dataset. Only tf.data and ArrayRecord
verify checksums.
"""

from __future__ import annotations

import math
import pickle
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import recordkit as rk
from benchmarks.harness import cached
from benchmarks.workloads import Workload, mapped_columns

Batches = Iterator[dict[str, Any]]

TF_SHUFFLE_BUFFER = 10_000


class Peer(NamedTuple):
    module: str
    """What must be installed."""
    file_name: str
    write: Callable[[rk.Batch, Path], object] | None
    read: Callable[[Path, Workload], Batches]

    def path(self, work: Workload) -> Path:
        write = self.write
        return cached(work.folder / self.file_name, lambda path: write(work.batch, path)) if write else work.arrays

    def epoch(self, work: Workload) -> Batches:
        return self.read(self.path(work), work)


def shuffled_indices(count: int, batch_size: int) -> Iterator[np.ndarray]:
    order = np.random.default_rng(0).permutation(count)
    return (order[start : start + batch_size] for start in range(0, count, batch_size))


def read_memmap(path: Path, work: Workload) -> Batches:
    columns = mapped_columns(path)
    for rows in shuffled_indices(len(work.batch), work.batch_size):
        yield {name: gather(values, offsets, rows) for name, (values, offsets) in columns.items()}


def gather(values: np.ndarray, offsets: np.ndarray | None, rows: np.ndarray) -> Any:
    if offsets is None:
        return values.take(rows, axis=0)
    starts, stops = offsets.take(rows), offsets.take(rows + 1)
    lengths = stops - starts
    gathered = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(lengths, out=gathered[1:])
    if gathered[-1] > 1000 * len(rows):  # a slice per record then beats an index per value
        return np.concatenate([values[start:stop] for start, stop in zip(starts, stops, strict=True)]), gathered
    positions = np.repeat(starts - gathered[:-1], lengths)
    positions += np.arange(len(positions))
    return values.take(positions), gathered


def arrow_table(batch: rk.Batch) -> Any:
    import pyarrow as pa

    def column(tensor: rk.LoDTensor) -> Any:
        values = pa.array(tensor.data.reshape(-1))
        if tensor.lod:
            return pa.ListArray.from_arrays(tensor.offsets.astype(np.int32), values)
        return pa.FixedSizeListArray.from_arrays(values, math.prod(tensor.shape[1:])) if tensor.shape[1:] else values

    return pa.table({name: column(tensor) for name, tensor in batch.items()})


def numpy_columns(table: Any, work: Workload) -> dict[str, Any]:
    columns = {}
    for name, chunks in zip(table.column_names, table.columns, strict=True):
        array, type = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks(), work.batch.schema[name]
        if type.levels:
            columns[name] = array.values.to_numpy(), array.offsets.to_numpy()
        else:
            columns[name] = array.values.to_numpy().reshape(-1, *type.shape) if type.shape else array.to_numpy()
    return columns


def take_batches(table: Any, work: Workload) -> Batches:
    return (numpy_columns(table.take(rows), work) for rows in shuffled_indices(len(work.batch), work.batch_size))


def write_arrow(batch: rk.Batch, path: Path) -> None:
    import pyarrow as pa

    table = arrow_table(batch)
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)


def read_arrow(path: Path, work: Workload) -> Batches:
    import pyarrow as pa

    yield from take_batches(pa.ipc.open_file(pa.memory_map(str(path))).read_all(), work)


def write_parquet(batch: rk.Batch, path: Path) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(arrow_table(batch), path)


def read_parquet(path: Path, work: Workload) -> Batches:
    """Parquet has no random access, so the whole table is decoded into memory."""
    import pyarrow.parquet

    yield from take_batches(pyarrow.parquet.read_table(path).combine_chunks(), work)


def write_lance(batch: rk.Batch, path: Path) -> None:
    import lance

    lance.write_dataset(arrow_table(batch), path)


def read_lance(path: Path, work: Workload) -> Batches:
    import lance

    yield from take_batches(lance.dataset(path), work)


def write_hugging_face(batch: rk.Batch, path: Path) -> None:
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset(arrow_table(batch), fingerprint="benchmark").save_to_disk(path)


def read_hugging_face(path: Path, work: Workload) -> Batches:
    """In its Arrow format, the quickest, since the NumPy one makes an array for each record."""
    import datasets

    shuffled = datasets.load_from_disk(path).shuffle(seed=0, keep_in_memory=True)
    for table in shuffled.with_format("arrow").iter(work.batch_size):
        yield numpy_columns(table, work)


def write_array_record(batch: rk.Batch, path: Path) -> None:
    """A record is a pickled tuple of each field's raw bytes, which is far quicker to decode than a tf.Example."""
    from array_record.python.array_record_module import ArrayRecordWriter

    writer = ArrayRecordWriter(str(path), "group_size:1")  # as Grain asks for random access
    bounds = [(tensor.data, tensor.offsets if tensor.lod else range(len(batch) + 1)) for tensor in batch.values()]
    for row in range(len(batch)):
        writer.write(pickle.dumps(tuple(data[at[row] : at[row + 1]].tobytes() for data, at in bounds)))
    writer.close()


def read_grain(path: Path, work: Workload) -> Batches:
    import grain

    def collate(records: list[bytes]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for (name, type), parts in zip(
            work.batch.schema.items(), zip(*map(pickle.loads, records), strict=True), strict=True
        ):
            values = np.frombuffer(b"".join(parts), type.dtype).reshape(-1, *type.shape)
            columns[name] = (values, np.cumsum([0, *map(len, parts)]) // type.row_bytes) if type.levels else values
        return columns

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path))).shuffle(seed=0)
    # With the data in memory, Grain's guide advises against its threads, which only contend for the GIL.
    options = grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    yield from records.batch(work.batch_size, batch_fn=collate).to_iter_dataset(options)


def write_tfrecord(batch: rk.Batch, path: Path) -> None:
    """An image goes in as one string of bytes, as is usual, and not as 784 integers."""
    fields = {
        name: [row.tobytes() for row in tensor.data] if tensor.dtype == np.uint8 else tensor
        for name, tensor in batch.items()
    }
    with rk.Writer(path) as writer:
        writer.write_batch(fields)


def read_tf_data(path: Path, work: Workload, shuffle: bool = True) -> Batches:
    import tensorflow as tf

    def feature(type: Any) -> Any:
        if type.dtype == np.uint8:
            return tf.io.FixedLenFeature([], tf.string)
        dtype = tf.float32 if type.dtype.kind == "f" else tf.int64
        if type.levels:
            return tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        return tf.io.FixedLenFeature(type.shape, dtype)

    def parse(records: Any) -> dict[str, Any]:
        columns = tf.io.parse_example(records, {name: feature(type) for name, type in work.batch.schema.items()})
        for name, type in work.batch.schema.items():
            if type.levels:
                columns[name] = columns[name].values, columns[name].row_splits
            elif type.dtype == np.uint8:
                columns[name] = tf.reshape(tf.io.decode_raw(columns[name], tf.uint8), [-1, *type.shape])
        return columns

    records = tf.data.TFRecordDataset(str(path))
    if shuffle:
        records = records.shuffle(TF_SHUFFLE_BUFFER, seed=0)
    batches = records.batch(work.batch_size).map(parse, num_parallel_calls=tf.data.AUTOTUNE)
    yield from batches.prefetch(tf.data.AUTOTUNE).as_numpy_iterator()


MEMMAP = "memmap + NumPy"
PEERS = {
    MEMMAP: Peer("numpy", "npy", None, read_memmap),
    "Arrow, memory-mapped": Peer("pyarrow", "data.arrow", write_arrow, read_arrow),
    "Parquet": Peer("pyarrow", "data.parquet", write_parquet, read_parquet),
    "tf.data": Peer("tensorflow", "data.tfrecord", write_tfrecord, read_tf_data),
    "Hugging Face datasets": Peer("datasets", "hugging-face", write_hugging_face, read_hugging_face),
    "Lance": Peer("lance", "data.lance", write_lance, read_lance),
    "Grain + ArrayRecord": Peer("grain", "data.array_record", write_array_record, read_grain),
}


def drain_peer(batches: Batches) -> int:
    return sum(batch["label"].shape[0] for batch in batches)
