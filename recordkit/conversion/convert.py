"""`convert`, and the checks of its arguments. `pipeline.py` does the work."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from recordkit.arguments import count_or_none, one_of, whole_number
from recordkit.conversion.appending import SHARD_BYTES
from recordkit.conversion.chats import Chat
from recordkit.conversion.classes import checked_classes
from recordkit.conversion.fields import Fields
from recordkit.conversion.options import Options
from recordkit.conversion.pipeline import Append, Conversion, Summary
from recordkit.conversion.recoding import Recoding
from recordkit.conversion.sizes import parse_size
from recordkit.conversion.sources.base import warn
from recordkit.conversion.sources.flat_tokens import as_sequences
from recordkit.conversion.targets import choose_format
from recordkit.conversion.tokens import Tokenizer
from recordkit.dataset.writer import checked_metadata
from recordkit.errors import UsageError
from recordkit.storage import Storage, is_url
from recordkit.storage.paths import AnyPath, path_text
from recordkit.tensor.values.conform import checked_types
from recordkit.threads import usable_cores

_EXAMPLES = {"tokenize": "text=openai-community/gpt2", "chat": "messages=HuggingFaceTB/SmolLM2-135M-Instruct"}
_MOST_JOBS = 16  # This caps the default, as each thread holds a few batches and more would only wait for the writer.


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
    records: str | None = None,
    orient: str | None = None,
    names: Sequence[str] | None = None,
    verbatim: bool = False,
    escape: str | None = None,
    append: bool = False,
    eos: bool = False,
    chat: Mapping[str, AnyPath] | str | Sequence[str] | None = None,
    end_token: int | str | None = None,
    load: str | Sequence[str] | None = None,
    root: AnyPath | None = None,
    resize: int | None = None,
    check_media: bool = False,
    classes: Mapping[str, Any] | str | Sequence[str] | None = None,
) -> Summary:
    """Convert a dataset from one format to another, in bounded memory. The output appears whole or not at all.

    Args:
        inputs: A file, folder, glob or URL, "-" for standard input, or a list of those. Or an iterable of dicts, an
            Arrow table, a pandas frame or a Dataset. A dict from names to inputs joins them side by side.
        output: A file whose extension chooses the format or, with `shard_size` or `append`, a folder.
        types: The types of some or all fields, such as `{"tokens": "int32[*]"}`. In a name, `*` is any text.
        columns: The fields to keep, also with `*`.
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
        records: For a JSON document: the dotted key under which its records lie.
        orient: For a JSON document that pandas wrote: its layout, "columns", "index" or "split".
        names, verbatim, escape: For CSV: the names of its columns, whether to keep its spaces and empty rows, and the
            character that comes before a quote within quotes, if quotes are not doubled.
        append: Whether to add shards to the folder `output`, which is made if need be. Its old shards are not touched.
        eos: Whether to end each text of `tokenize` with the tokenizer's end token, if it has not added one.
        chat: A model, as a folder or a name on the hub, for each field of conversations. By its chat template,
            `messages` gets `messages_tokens` and `messages_mask`, which is 1 on what the assistant says.
        end_token: The id or the text of the end token, in place of the model's. A flat file of tokens is cut after it.
        load: Fields that name files. `path` gets `path_bytes`.
        root: The folder from which those paths start, and which none may leave. By default that of the input.
        resize: The shorter side to which images shrink. They are stored as JPEG.
        check_media: Whether to decode each image and sound, so that a broken one is a bad row.
        classes: Fields whose names become class numbers, by the sorted names found. A dict has for each the dataset,
            its path or the list of names to go by instead.
    """
    storage, output = Storage(storage_options), path_text(output)
    if append and overwrite:
        raise UsageError(f"--append keeps what is in {output}, and --overwrite replaces it. Give only one of the two.")
    if append and shard_size is None:
        shard_size = SHARD_BYTES
    # The codec of an append can be checked only once the folder's dialect is known.
    chosen = choose_format(output, format, None if append else codec, shard_size is not None, append)
    _check_endings(eos, end_token, bool(tokenize), bool(chat) or input_format == "tokens")
    tokenizers = {
        name: Tokenizer(model, storage, eos, end_token) for name, model in _models("tokenize", tokenize).items()
    }
    chats = [Chat(name, model, storage, end_token) for name, model in _models("chat", chat).items()]
    declared = as_sequences(checked_types(types)) if input_format == "tokens" else checked_types(types)
    metadata, resize = checked_metadata(metadata), count_or_none("resize", resize)
    fields = Fields(
        types=declared,
        columns=None if columns is None else _texts("columns", columns),
        tokenizers=tokenizers,
        chats=chats,
        loads=tuple(dict.fromkeys(_texts("load", load or ()))),
        classes=checked_classes(_class_sources(classes), metadata, storage),
        recoding=Recoding(resize, bool(check_media)) if resize or check_media else None,
    )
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
        records=records,
        orient=None if orient is None else one_of("orient", orient, ("columns", "index", "split")),
        names=None if names is None else _texts("names", names),
        verbatim=bool(verbatim),
        escape=escape,
        end_token=end_token if input_format == "tokens" else None,
        root=None if root is None else _checked_root(path_text(root)),
    )
    if isinstance(shuffle, bool):
        raise UsageError("shuffle takes a seed, such as shuffle=0. Leave it out to keep the order.")
    return Conversion(
        storage=storage,
        output=output,
        format=chosen,
        overwrite=overwrite,
        fields=fields,
        options=options,
        metadata=metadata,
        input_format=input_format,
        bad_rows=None if bad_rows is None else path_text(bad_rows),
        shard_size=None if shard_size is None else parse_size(shard_size),
        shuffle=None if shuffle is None else whole_number("shuffle", shuffle),
        ray=ray,
        progress=progress,
        append=Append(format, codec) if append else None,
    ).run(inputs)


def _texts(option: str, given: str | Sequence[str]) -> tuple[str, ...]:
    texts = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{option} takes a list of texts, not {given!r:.80}.")
    return texts


def _models(option: str, given: Mapping[str, AnyPath] | str | Sequence[str] | None) -> dict[str, str]:
    if isinstance(given, Mapping):
        return {name: path_text(model) for name, model in given.items()}
    pairs = [text.partition("=")[::2] for text in _texts(option, given or ())]
    if not all(name and model for name, model in pairs):
        raise UsageError(f"{option} takes FIELD=MODEL, as in {_EXAMPLES[option]}, not {given!r:.80}.")
    return _models(option, dict(pairs))


def _class_sources(given: Mapping[str, Any] | str | Sequence[str] | None) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    sources: dict[str, str | None] = {}
    for name, mark, dataset in (text.partition("=") for text in _texts("classes", given or ())):
        if not name or (mark and not dataset) or name in sources:
            raise UsageError(f"classes takes each field once, as in label or label=train.rio, not {given!r:.80}.")
        sources[name] = dataset or None
    return sources


def _checked_root(root: str) -> str:
    if not (is_url(root) or os.path.isdir(root)):
        raise UsageError(f"--root {root} is no folder. Give the one from which the paths start.")
    return root if is_url(root) else os.path.abspath(root)  # Ray's workers have other working directories.


def _check_endings(eos: object, end_token: object, tokenizes: bool, uses_end_token: bool) -> None:
    if not isinstance(eos, bool):
        raise UsageError(f"eos takes True or False. To name the token, give end_token={eos!r:.80} too.")
    if isinstance(end_token, bool) or not isinstance(end_token, int | str | None) or end_token == "":
        raise UsageError(f"end_token takes a token's id or its text, not {end_token!r:.80}.")
    if eos and not tokenizes:
        warn("--eos is ignored, as it ends only the texts of --tokenize. Leave it out, or give that too.")
    if end_token is not None and not (uses_end_token or (eos and tokenizes)):
        warn(
            "--end-token is ignored without --eos, --chat or --input-format tokens. Leave it out, or give one of them."
        )


def _checked_encoding(encoding: str | None) -> str | None:
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise UsageError(f"There is no encoding {encoding!r}. Give --encoding a name like cp1252 or utf-16.") from None
    return encoding or None
