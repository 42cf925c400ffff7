"""Datasets to and from Ray Data, and conversion on a Ray cluster."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordkit.conversion.ownership import Ownership
from recordkit.conversion.shard_folder import ShardFolder, ShardTarget
from recordkit.conversion.shard_writer import ShardWriter
from recordkit.conversion.sizes import parse_size
from recordkit.conversion.sources.base import Rows
from recordkit.conversion.targets import choose_format
from recordkit.dataset import opening
from recordkit.dataset.dataset import Dataset, view_of
from recordkit.dataset.shards import Shard
from recordkit.dataset.writer import checked_metadata
from recordkit.errors import BadValueError, RecordKitError, UsageError, suggest
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath, path_text
from recordkit.tensor.arrow.from_batch import arrow_from_batch
from recordkit.tensor.arrow.to_batch import arrow_notes, batch_from_arrow
from recordkit.tensor.batch import Batch
from recordkit.tensor.lod import LoDTensor
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import NOTES_KEY
from recordkit.tensor.values.growth import GrowingSchema
from recordkit.views.base import View
from recordkit.views.reading import read_chunks

try:
    import ray
    import ray.data
except ModuleNotFoundError:
    raise ModuleNotFoundError("Ray is not installed. Run: pip install 'ray[data]'", name="ray") from None

__all__ = ["read", "write"]

_CHUNKS_PER_BLOCK = 64


def read(source: Dataset | opening.Paths, **options: Any) -> ray.data.Dataset:
    """A Dataset, or what `rk.open(source, **options)` gives, as Arrow blocks that tasks read chunk by chunk."""
    if isinstance(source, Dataset) and options:
        raise UsageError(f"This dataset is open already. Give {', '.join(options)} to rk.open() instead.")
    dataset = source if isinstance(source, Dataset) else opening.open(source, **options)
    return ray.data.read_datasource(_RecordKitDatasource(dataset))


def write(
    data: ray.data.Dataset,
    folder: AnyPath,
    *,
    types: Mapping[str, Any] | None = None,
    codec: str | None = None,
    format: str | None = None,
    shard_size: int | str = "256MB",
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Write a Ray Dataset as a folder of shards, which opens only once every task has finished."""
    folder, metadata, schema = path_text(folder), checked_metadata(metadata), GrowingSchema(types)
    chosen, size = choose_format(folder, format, codec, is_sharded=True), parse_size(shard_size)
    with Ownership(Storage(storage_options), folder) as ownership, ShardFolder(ownership, overwrite) as shard_folder:
        target = ShardTarget(shard_folder, chosen, size)
        sink = _RecordKitDatasink(target.writer(metadata), types)
        with _own_errors():
            data.write_datasink(sink)
        for done in sorted(sink.done, key=lambda done: done.task):
            schema.merge(done.schema)
            target.shards += done.shards
            if done.notes:
                metadata[NOTES_KEY] = metadata.get(NOTES_KEY, {}) | done.notes
        for name in schema.never_seen() if target.shards else ():
            others = [other for other in schema.schema if other != name]
            raise UsageError(f"A type is declared for {name!r}, but there is no such field. {suggest(name, others)}")
        target.finish(schema.schema, metadata)
        target.commit()


class _RecordKitDatasource(ray.data.Datasource):
    def __init__(self, dataset: Dataset) -> None:
        super().__init__()
        self._view, self._notes = view_of(dataset), dataset.metadata.get(NOTES_KEY)

    def estimate_inmemory_data_size(self) -> int:
        return int(len(self._view) * self._view.record_bytes)

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ray.data.ReadTask]:
        view = self._view
        shared = ray.put(view)  # once, since the index of many shards is large
        tasks = []
        for first, stop in pairwise(self._cuts(parallelism)):
            records = int(view.starts[stop] - view.starts[first])
            size = int(records * view.record_bytes)
            facts = ray.data.block.BlockMetadata(num_rows=records, size_bytes=size, input_files=None, exec_stats=None)
            tasks.append(ray.data.ReadTask(_block_reader(shared, first, stop, self._notes), facts))
        return tasks

    def _cuts(self, parallelism: int) -> list[int]:
        """The chunks at which tasks begin, and the end, so that each task has about as many records."""
        view = self._view
        if view.is_seekable:
            inner = view.starts.searchsorted(np.linspace(0, len(view), parallelism + 1)[1:-1])
        else:
            inner = offsets_from_lengths([len(file.records) for file in view.files])
        is_useful = (view.starts[inner] > 0) & (view.starts[inner] < len(view))
        return [0, *np.unique(inner[is_useful]).tolist(), len(view.counts)]


def _block_reader(shared: Any, first: int, stop: int, notes: Any) -> Callable[[], Iterator[pa.Table]]:
    def read_blocks() -> Iterator[pa.Table]:
        view: View = ray.get(shared)
        for start in range(first, max(stop, first + 1), _CHUNKS_PER_BLOCK):  # an empty dataset has a schema too
            batch = read_chunks(view, start, min(start + _CHUNKS_PER_BLOCK, stop))
            yield pa.Table.from_batches([arrow_from_batch(batch, notes)])

    return read_blocks


class _WriteResult(NamedTuple):
    task: int
    shards: list[Shard]
    schema: GrowingSchema
    notes: dict[str, str]


class _RecordKitDatasink(ray.data.Datasink):
    def __init__(self, writer: ShardWriter, types: Mapping[str, Any] | None) -> None:
        self._writer, self._types = writer, types
        self.done: list[_WriteResult] = []

    def write(self, blocks: Iterable[Any], ctx: Any) -> _WriteResult:
        """The shards are named after the task, so one that Ray runs again replaces its own."""
        schema, notes = GrowingSchema(self._types), {}

        def rows() -> Iterator[Rows]:
            for number, block in enumerate(blocks):
                table = ray.data.block.BlockAccessor.for_block(block).to_arrow()
                notes.update(arrow_notes(table.schema))
                place = f"task {ctx.task_idx}, block {number}, row {{}}".format
                try:
                    yield Rows(schema.admit(_batch_from_block(table), place), place)
                except BadValueError as error:
                    raise error.at(place) from None

        return _WriteResult(ctx.task_idx, self._writer.write(rows(), ctx.task_idx), schema, notes)

    def on_write_complete(self, write_result: Any) -> None:
        self.done = write_result.write_returns


def _batch_from_block(table: pa.Table) -> Batch:
    """Ray keeps arrays and Python objects in Arrow types of its own, whose storage is not their value."""
    for number, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if getattr(column.type, "extension_name", "").startswith("ray."):
            values = [np.asarray(value) if hasattr(value, "ndim") else value for value in column.to_pylist()]
            # A ragged column's rows can all be of one length in some block, so rows of one dimension stay lists.
            is_fixed = len(shape := getattr(column.type, "shape", ())) > 1 and None not in shape
            field = LoDTensor(np.stack(values)) if is_fixed and values else LoDTensor.from_list(values)
            table = table.set_column(number, name, arrow_from_batch(Batch({name: field})).column(0))
    return batch_from_arrow(table)


@contextlib.contextmanager
def _own_errors() -> Iterator[None]:
    """Raise a task's RecordKitError as itself, without the worker's traceback in its message."""
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        cause: BaseException = error
        while isinstance(cause, ray.exceptions.RayTaskError):
            cause = cause.cause
        if isinstance(cause, RecordKitError):
            raise cause from None
        raise


class _Task(NamedTuple):
    result: Callable[[], Any]


class _RayTasks:
    """A queue of tasks that start only as the cluster has room for them.

    After an error the rest then need no `ray.cancel`, which kills the caller if its task finishes at that moment.
    """

    def __init__(self) -> None:
        self._remote = ray.remote(_with_warnings)
        self._calls: list[tuple[Any, ...]] = []
        self._started: list[Any] = []
        self._running: list[Any] = []

    def submit(self, function: Callable[..., Any], *arguments: Any) -> _Task:
        self._calls.append((function, *arguments))
        return _Task(functools.partial(self._result, len(self._calls) - 1))

    def wait(self) -> None:
        while self._running:
            _, self._running = ray.wait(self._running, fetch_local=False)

    def _result(self, number: int) -> Any:
        while number >= len(self._started) or self._started[number] in self._running:
            # Start more tasks than there are cores, so that none idles and an autoscaler sees demand.
            room = int(1.5 * ray.cluster_resources().get("CPU", 0)) + 1 - len(self._running)
            for call in self._calls[len(self._started) :][: max(room, 0)]:
                self._started.append(self._remote.remote(*call))
                self._running.append(self._started[-1])
            _, self._running = ray.wait(self._running, fetch_local=False)
        with _own_errors():
            value, messages = ray.get(self._started[number])
        for message in messages:
            warnings.warn(message, stacklevel=2)
        return value


def _with_warnings(function: Callable[..., Any], *arguments: Any) -> tuple[Any, list[Any]]:
    with warnings.catch_warnings(record=True) as caught:
        return function(*arguments), [warning.message for warning in caught]


@contextlib.contextmanager
def cluster_executor(address: str | None) -> Iterator[_RayTasks]:
    """Connect to the cluster, and yield what runs the tasks of `convert(ray=address)`."""
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                ray.init(address=address, logging_level="ERROR", log_to_driver=False)
            except (ConnectionError, ValueError) as error:
                raise RecordKitError(
                    f"There is no Ray cluster at {address!r}: {str(error).rstrip('.')}. "
                    "Start one with `ray start --head`, or convert without --ray."
                ) from None
            stack.callback(ray.shutdown)
        executor = _RayTasks()
        try:
            yield executor
        except Exception:
            executor.wait()  # Otherwise a task could write a shard after the folder has been tidied.
            raise
