"""The reader ops. All but `read` only collect the settings of one Stream."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from recordkit.arguments import whole_number
from recordkit.dataset.dataset import view_of
from recordkit.dataset.opening import Paths, open
from recordkit.errors import UsageError, suggest
from recordkit.formats.base import BYTES_SCHEMA
from recordkit.runtime import Program, Reader, global_scope
from recordkit.runtime.op import current_graph
from recordkit.runtime.program import add_read
from recordkit.runtime.reader import is_batched, opened_in, passes_of, record_bytes_of, with_settings
from recordkit.runtime.spec import shapes_agree
from recordkit.stream.streamable import Streamable
from recordkit.tensor.schema import Schema

_OPEN_OPTIONS = list(inspect.signature(open).parameters)[1:]
_RANK_SETTINGS = ["rank", "world_size", "on_damage", "threads"]
_BATCH_SETTINGS = ["max_tokens", "length_of", "too_long", "drop_last", "by_length", *_RANK_SETTINGS]


def create_recordio_file_reader(
    filename: Paths | Streamable,
    shape_concat: Sequence[int] | None = None,
    ranks: Sequence[int] | None = None,
    lod_levels: Sequence[int] | None = None,
    **options: Any,
) -> Reader:
    """A reader of anything that `rk.open` opens, or of a Dataset or a mix.

    The three lists describe the fields as in Fluid, and are only checked against the file: all their shapes joined,
    with -1 for the batch; each one's rank; and each one's LoD depth. `options` are those of `rk.open`, and a
    stream's `rank`, `world_size`, `on_damage` and `threads`.
    """
    _require_known(options, _RANK_SETTINGS if isinstance(filename, Streamable) else _OPEN_OPTIONS + _RANK_SETTINGS)
    settings = {name: options.pop(name) for name in _RANK_SETTINGS if name in options}
    if isinstance(filename, Streamable):
        reader = Reader(filename, None, {})
    else:
        dataset = open(filename, **options)
        is_fluid = {file.format for file in view_of(dataset).files} == {"fluid"}
        holds_tensors = is_fluid and dataset.schema != BYTES_SCHEMA and not options.get("payload")
        stored = functools.partial(_open_as_stored, filename, dataset.schema, options)
        reader = Reader(dataset, functools.cache(stored) if holds_tensors else None, {})
    if any(given is not None for given in (shape_concat, ranks, lod_levels)):
        _check_fields(reader, str(filename), shape_concat, ranks, lod_levels)
    return with_settings(reader, **settings)


def open_files(
    filenames: Paths | Streamable,
    shape_concat: Sequence[int] | None = None,
    ranks: Sequence[int] | None = None,
    lod_levels: Sequence[int] | None = None,
    **options: Any,
) -> Reader:
    """A reader of several files as one dataset. It is Fluid's other name for `create_recordio_file_reader`."""
    return create_recordio_file_reader(filenames, shape_concat, ranks, lod_levels, **options)


def shuffle(reader: Reader, buffer_size: int | None = None, *, seed: int = 0, window: int | None = 32 << 20) -> Reader:
    """The records in a new order each epoch, as with a stream's `shuffle`, `seed` and `window`.

    Fluid's `buffer_size` counts records, and widens the window if that many would not fit in it.
    """
    if is_batched(_checked(reader)):
        raise UsageError("shuffle must come before batch, since it shuffles records. Use batch(shuffle(reader), ...).")
    if buffer_size is not None:
        least = int(whole_number("buffer_size", buffer_size, least=1) * record_bytes_of(reader))
        window = None if window is None else max(window, least)
    return with_settings(reader, shuffle=True, seed=seed, window=window)


def batch(reader: Reader, batch_size: int | None = None, **settings: Any) -> Reader:
    """Batches of examples. Without it, `read` gives one stored record, in a Fluid file usually a whole mini-batch.

    `settings` are a stream's: `max_tokens`, `length_of`, `too_long`, `drop_last`, `by_length`, `rank`, `world_size`,
    `on_damage` and `threads`.
    """
    _require_known(settings, _BATCH_SETTINGS)
    if is_batched(_checked(reader)):
        raise UsageError("This reader is batched already. Call batch once, with the size that you want.")
    return with_settings(reader, batch_size=batch_size, **settings)


def double_buffer(reader: Reader) -> Reader:
    """The same reader, since a stream always reads ahead on threads."""
    return _checked(reader)


def multi_pass(reader: Reader, pass_num: int) -> Reader:
    """A reader whose data ends only after `pass_num` epochs."""
    epochs = passes_of(_checked(reader))
    return with_settings(reader, epochs=epochs * whole_number("pass_num", pass_num, least=1))


def read(reader: Reader, repeat: bool = False) -> Any:
    """The next batch: eagerly a Batch, and in a Program a dict of its fields' symbols, which take feed indices.

    After the last batch it raises `rk.EndOfData` once, and then starts the next epoch. With `repeat` it goes
    straight on. The position is kept in the Executor's scope, or eagerly in the global one.
    """
    program = current_graph.get()
    if isinstance(program, Program):
        return add_read(program, _checked(reader), repeat)
    return opened_in(global_scope(), _checked(reader)).next(repeat)


def _open_as_stored(filename: Paths, examples: Schema, options: dict[str, Any]) -> Streamable:
    """A Fluid file by stored records. Declared types are those of one example, and a record may hold several."""
    reopen = functools.partial(open, filename, **options)
    stored = reopen(payload="stored_tensors", types=None)
    if not options.get("types"):
        return stored
    types = {name: examples[name].with_levels(type.levels) for name, type in stored.schema.items()}
    return reopen(payload="stored_tensors", types=types)


def _checked(reader: Any) -> Reader:
    if not isinstance(reader, Reader):
        raise UsageError(f"This op takes a reader, not {reader!r:.80}. Make one with create_recordio_file_reader().")
    return reader


def _require_known(options: dict[str, Any], known: Sequence[str]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise UsageError(f"This reader op has no option {unknown[0]!r}. {suggest(unknown[0], known)}")


def _check_fields(
    reader: Reader,
    place: str,
    shape_concat: Sequence[int] | None,
    ranks: Sequence[int] | None,
    lod_levels: Sequence[int] | None,
) -> None:
    schema = reader.schema
    shapes = [(-1, *type.shape) for type in schema.values()]
    for name, given, found in (
        ("ranks", ranks, [len(shape) for shape in shapes]),
        ("lod_levels", lod_levels, [type.depth for type in schema.values()]),
        ("shape_concat", shape_concat, [size for shape in shapes for size in shape]),
    ):
        if given is not None and not (shapes_agree(given, found) if name == "shape_concat" else list(given) == found):
            raise UsageError(
                f"{place}: {name} is {list(given)}, but the fields {dict(schema)} have {found}. "
                "Correct it, or leave it out."
            )
