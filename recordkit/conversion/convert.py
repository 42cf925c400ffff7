"""`convert`, and the checking of its arguments."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from recordkit.arguments import whole_number
from recordkit.dataset.writer import checked_metadata
from recordkit.errors import UsageError
from recordkit.storage import Storage
from recordkit.storage.paths import AnyPath, path_text
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.conform import checked_types
from recordkit.threads import usable_cores

_MOST_JOBS = 16  # by default: each holds a few batches, and more would only wait for the writer


@dataclasses.dataclass(frozen=True)
class Summary:
    """What a conversion has written."""

    output: str
    format: str
    schema: Schema
    metadata: dict[str, Any]
    records: int
    input_bytes: int | None
    """As stored. None for an input that is a Python object."""
    output_bytes: int
    files: list[str]
    bad_rows: int
    kept_shards: int
    """Those that an earlier run had finished."""


def convert(
    inputs: Any,
    output: AnyPath,
    *,
    types: Mapping[str, Any] | None = None,
    columns: str | Sequence[str] | None = None,
    codec: str | None = None,
    format: str | None = None,
    overwrite: bool = False,
    metadata: Mapping[str, Any] | None = None,
    input_format: str | None = None,
    payload: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    null: str | Sequence[str] = (),
    quotes: bool = True,
    tokenize: Mapping[str, AnyPath] | str | Sequence[str] | None = None,
    bad_rows: AnyPath | None = None,
    shard_size: int | str | None = None,
    shuffle: int | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    progress: Callable[[int, int | None], None] | None = None,
) -> Summary:
    """Convert a dataset from one format to another, in bounded memory. The output appears whole or not at all.

    Args:
        inputs: A file, folder, glob or URL, "-" for standard input, or a list of those. Or an iterable of dicts, an
            Arrow table, a pandas frame or a Dataset. A dict from names to inputs joins them side by side.
        output: A file whose extension chooses the format or, with `shard_size`, a folder.
        types: The types of some or all fields, such as `{"tokens": "int32[*]"}`.
        columns: The fields to keep.
        codec: The output's compression. None is its format's default.
        format: The output's format: a RecordIO dialect, "jsonl", "json", "csv", "tsv", "parquet" or "files".
        overwrite: Whether to replace an output that is there. It is untouched until the new one is whole.
        metadata: JSON to keep with the records, besides what the inputs bring.
        input_format: The inputs' format, where their names and content should not decide.
        payload: What the records of a RecordIO input hold, where the guess is wrong.
        encoding: That of text input, if not UTF-8.
        delimiter, decimal, header, null, quotes: For CSV: its separator, its decimal mark, the number of the line
            that names the columns (0 for none), the cells that mean null, and whether quotes enclose cells.
        tokenize: A tokenizer, as a file or a name on the hub, for each text field. `text` gets `text_tokens`.
        bad_rows: A file for the rows that cannot be read. Without it, the first stops the conversion.
        shard_size: The bytes in each shard, as a number or as text such as "256MB". A stopped run can then resume.
        shuffle: A seed, by which to shuffle all the records.
        jobs: How many threads read, and how many compress; by default one a core. The output is the same for any.
        ray: The address of a Ray cluster to spread the input files over.
        storage_options: For the fsspec file system of a URL.
        progress: Told the input's bytes done so far, and their total if that is known.
    """
    # Loaded here, so that a program that only streams does not wait for them.
    from recordkit.conversion.fields import Fields
    from recordkit.conversion.options import Options
    from recordkit.conversion.pipeline import run
    from recordkit.conversion.plan import Plan
    from recordkit.conversion.sizes import parse_size
    from recordkit.conversion.targets import choose_format
    from recordkit.conversion.tokens import Tokenizer

    storage, output = Storage(storage_options), path_text(output)
    chosen = choose_format(output, format, codec, is_sharded=shard_size is not None)
    tokenizers = {name: Tokenizer(model, storage) for name, model in _models(tokenize).items()}
    fields = Fields(checked_types(types), None if columns is None else _texts("columns", columns), tokenizers)
    options = Options(
        types=fields.read_types,
        columns=fields.read_columns,
        jobs=min(usable_cores(), _MOST_JOBS) if jobs is None else whole_number("jobs", jobs, 1),
        payload=payload,
        encoding=_checked_encoding(encoding),
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        null=_texts("null", null),
        quotes=quotes,
    )
    if isinstance(shuffle, bool):
        raise UsageError("shuffle takes a seed, such as shuffle=0. Leave it out to keep the order.")
    plan = Plan(
        storage=storage,
        output=output,
        format=chosen,
        overwrite=overwrite,
        fields=fields,
        options=options,
        metadata=checked_metadata(metadata),
        input_format=input_format,
        bad_rows=None if bad_rows is None else path_text(bad_rows),
        shard_size=None if shard_size is None else parse_size(shard_size),
        shuffle=None if shuffle is None else whole_number("shuffle", shuffle),
        ray=ray,
    )
    return run(plan, inputs, progress)


def _texts(option: str, given: str | Sequence[str]) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{option} takes a list of texts, not {given!r:.80}.")
    return texts


def _models(tokenize: Mapping[str, AnyPath] | str | Sequence[str] | None) -> dict[str, str]:
    if isinstance(tokenize, Mapping):
        return {name: path_text(model) for name, model in tokenize.items()}
    pairs = [text.partition("=")[::2] for text in _texts("tokenize", tokenize or ())]
    if not all(name and model for name, model in pairs):
        raise UsageError(f"tokenize takes FIELD=MODEL, as in text=openai-community/gpt2, not {tokenize!r:.80}.")
    return _models(dict(pairs))


def _checked_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"There is no encoding {encoding!r}. Give --encoding a name like cp1252 or utf-16.") from None
    return encoding or None
