"""`recordkit convert`."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import recordkit as rk
from recordkit.dataset.display import counted, size_text

from . import options
from .progress import ProgressBar
from .terminal import table, tell

if TYPE_CHECKING:
    from recordkit.conversion.pipeline import Summary

_FIELDS_SHOWN = 40
_SECTIONS = {
    "Output": "output format codec overwrite metadata",
    "Input": "input_format encoding payload bad_rows storage_options",
    "Fields": "types columns classes",
    "CSV": "names header delimiter decimal null quotes escape verbatim",
    "JSON documents": "records orient",
    "Text and chats": "tokenize eos chat end_token",
    "Images and sounds": "load root resize check_media",
    "Large datasets": "shard_size append shuffle jobs ray",
}


class _SectionedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records = {param.name: record for param in self.get_params(ctx) if (record := param.get_help_record(ctx))}
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([records.pop(name) for name in names.split()])
        with formatter.section("Other"):
            formatter.write_dl(list(records.values()))


def _models(_: click.Context, flag: click.Parameter, texts: Sequence[str]) -> dict[str, str] | None:
    example = "messages=HuggingFaceTB/SmolLM2-135M-Instruct" if flag.name == "chat" else "text=openai-community/gpt2"
    return options.pairs(texts, lambda text: text.partition("="), example) or None


def _token(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.isdecimal() else text


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("tab", r"\t") else text


@click.command(cls=_SectionedCommand, short_help="Convert a dataset to RecordIO, or out of it.")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="PATH", required=True, help="The file to write, or the folder of shards.")
@options.types
@options.columns
@click.option(
    "--format",
    metavar="NAME",
    help=f"What to write, if the extension does not tell: jsonl, json, csv, tsv, parquet, files, {options.DIALECTS}.",
)
@click.option(
    "--codec", metavar="NAME", help="The compression. For native files: lz4 (the default), zstd, snappy, gzip or none."
)
@options.overwrite
@click.option(
    "--metadata",
    metavar="KEY=VALUE",
    multiple=True,
    callback=options.json_values,
    help="Store this with the data. The value is JSON or text. Repeat for more.",
)
@click.option(
    "--tokenize",
    metavar="FIELD=MODEL",
    multiple=True,
    callback=_models,
    help="Add the token ids of a text field. MODEL is a Hugging Face name or a tokenizer.json.",
)
@click.option("--bad-rows", metavar="FILE", help="Go on past rows that cannot be read, and list them in this file.")
@click.option(
    "--shard-size",
    metavar="SIZE",
    help="Write a folder of shards of about this size, such as 256MB. If stopped, the same command resumes.",
)
@click.option("--shuffle", metavar="SEED", type=int, help="Shuffle all the records, in bounded memory.")
@click.option(
    "-j", "--jobs", metavar="N", type=click.IntRange(1), help="Threads to use. By default one a core, up to 16."
)
@click.option("--ray", metavar="ADDRESS", help="Convert on this Ray cluster, such as auto.")
@click.option(
    "--input-format",
    metavar="NAME",
    help="What the inputs are, if neither name nor content tells: jsonl, json, csv, tsv, text, libsvm, parquet, "
    "arrow, npy, npz, idx, megatron, tokens, webdataset, images, audio or recordio.",
)
@options.payload
@click.option("--encoding", metavar="NAME", help="The encoding of text input, such as cp1252. By default, UTF-8.")
@click.option("--delimiter", metavar="CHAR", callback=_delimiter, help="What separates cells, such as ';' or tab.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark. The other may group thousands.")
@click.option(
    "--header",
    metavar="LINE",
    type=click.IntRange(0),
    help="The number of the line that names the columns, or 0 for none.",
)
@click.option("--null", metavar="TEXT", multiple=True, help="A cell that means null, such as NA. Repeat for more.")
@click.option(
    "--no-quotes",
    "quotes",
    is_flag=True,
    callback=lambda _, __, given: not given,
    help="A double quote is plain text.",
)
@click.option("--escape", metavar="CHAR", help="What comes before a quote within quotes, such as a backslash.")
@click.option("--names", metavar="A,B", multiple=True, callback=options.name_list, help="Name the columns.")
@click.option("--verbatim", is_flag=True, help="Keep the spaces around cells, and all empty rows, also of plain text.")
@click.option("--records", metavar="PATH", help="The dotted key under which a document holds its records.")
@click.option(
    "--orient",
    type=click.Choice(["columns", "index", "split"]),
    help="The layout in which pandas wrote a table.",
)
@click.option("--append", is_flag=True, help="Add shards to the folder, which is made if need be. The old ones stay.")
@click.option("--eos", is_flag=True, help="End each text of --tokenize with the end token, if the tokenizer adds none.")
@click.option(
    "--chat",
    metavar="FIELD=MODEL",
    multiple=True,
    callback=_models,
    help="Add the token ids of a field of messages, by the model's chat template, and a mask of the assistant's turns.",
)
@click.option(
    "--end-token",
    metavar="TOKEN",
    callback=_token,
    help="The end token's id or text: where to cut a flat file of tokens, or in place of the model's own.",
)
@click.option("--load", metavar="FIELD", multiple=True, help="Add FIELD_bytes, the file whose path the field holds.")
@click.option(
    "--root", metavar="DIR", help="Where the paths of --load start. None may leave it. By default the input's folder."
)
@click.option(
    "--resize", metavar="N", type=click.IntRange(1), help="Shrink images to this shorter side, and store them as JPEG."
)
@click.option("--check-media", is_flag=True, help="Decode each image and sound, so that a broken one is a bad row.")
@click.option(
    "--classes",
    metavar="FIELD[=DATASET]",
    multiple=True,
    help="Turn a field's names into class numbers: by the sorted names found, or by those of another dataset.",
)
@options.storage
def convert(inputs: tuple[str, ...], output: str, **settings: Any) -> None:
    """Convert JSON Lines, CSV, Parquet, Arrow, NumPy, IDX, text, LibSVM, token files, folders of images or audio,
    WebDataset or any RecordIO dialect. The output's extension chooses its format, and it appears whole or not at all.

    An INPUT is a file, folder, zip, tar, glob or URL, or - for standard input. Several follow one another, and
    inputs written NAME=PATH are joined side by side.

    \b
      recordkit convert reviews.jsonl -o train.rio --type 'tokens:int32[*]'
      recordkit convert chats.jsonl -o chats.rio --chat messages=MODEL
      recordkit convert photos/train -o train.rio --resize 256
      recordkit convert manifest.jsonl -o speech.rio --load audio_filepath
      recordkit convert image=images.npy label=labels.npy -o train.rio
      recordkit convert 'logs/*.csv.gz' -o clicks --shard-size 256MB
      recordkit convert today.csv -o clicks --append
      recordkit convert train.rio -o train.parquet
    """
    with ProgressBar("Converting") as bar:
        summary = rk.convert(list(inputs), output, progress=bar.update, **settings)
    if settings["load"]:  # The size of the tables alone would mislead.
        summary = dataclasses.replace(summary, input_bytes=None)
    tell(*_describe(summary, settings["bad_rows"], settings["append"]))


def _describe(summary: Summary, bad_rows: str | None, is_append: bool) -> list[str]:
    facts = [summary.format, size_text(summary.output_bytes)]
    if summary.input_bytes:
        facts[-1] += f" from {size_text(summary.input_bytes)}"
    if len(summary.files) > 1:
        facts.append(counted(len(summary.files), "file"))
    written = f"{counted(summary.records, 'record')} to {summary.output} ({', '.join(facts)})"
    lines = [f"Added {written}, which now has {summary.total_records:,}." if is_append else f"Wrote {written}."]
    lines += table(list(summary.schema.items())[:_FIELDS_SHOWN])
    if len(summary.schema) > _FIELDS_SHOWN:
        lines.append(f"  and {counted(len(summary.schema) - _FIELDS_SHOWN, 'more field')}")
    if summary.kept_shards:
        lines.append(f"Kept {counted(summary.kept_shards, 'shard')} from an earlier run.")
    if summary.bad_rows:
        lines.append(f"Left out {counted(summary.bad_rows, 'bad row')}: see {bad_rows}.")
    return lines
