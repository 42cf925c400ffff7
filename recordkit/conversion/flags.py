"""Which kinds of input each flag is for, so that none is ignored in silence."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from recordkit.conversion.options import Options
from recordkit.conversion.sources.base import Source, warn
from recordkit.conversion.sources.kinds import MEDIA_FIELDS, is_metadata_table, kind_by_name


class _FlagUse(NamedTuple):
    title: str
    kinds: tuple[str, ...]


_CSV, _JSON = _FlagUse("CSV", ("csv", "tsv")), _FlagUse("JSON", ("json",))
_USES = {
    **dict.fromkeys(("delimiter", "decimal", "header", "null", "quotes", "escape", "names"), _CSV),
    "verbatim": _FlagUse("CSV", (*_CSV.kinds, "libsvm", "text")),
    **dict.fromkeys(("records", "orient"), _JSON),
    "encoding": _FlagUse("text", ("text", "csv", "tsv", "json", "libsvm")),
    "payload": _FlagUse("RecordIO", ("recordio",)),
}


def input_flags(options: Options, output_format: str) -> list[str]:
    """Return the options that are given, and that can only be meant for an input."""
    given = [name for name in _USES if getattr(options, name) != getattr(Options(), name)]
    return [name for name in given if (name, output_format) != ("delimiter", "csv")]


def kind_asked_for(flags: Sequence[str]) -> str | None:
    """Return the kind that these flags imply. `--verbatim` alone does not make a table of plain text."""
    return next((_USES[name].kinds[0] for name in flags if _USES[name] in (_CSV, _JSON)), None)


def warn_of_unused(flags: Sequence[str], named_kind: str | None, sources: Sequence[Source]) -> None:
    tables = (path for source in sources if source.kind in MEDIA_FIELDS for path in source.files)
    kinds = {source.kind for source in sources}
    kinds |= {str(kind_by_name(path)) for path in filter(is_metadata_table, tables)}
    if named_kind and named_kind not in kinds:
        warn(f"--input-format is ignored, as {sources[0].name} can only be read as {sources[0].kind}. Leave it out.")
    unused = [name for name in flags if kinds.isdisjoint(_USES[name].kinds)]
    for use in dict.fromkeys(_USES[name] for name in unused):
        names = ["--no-quotes" if name == "quotes" else f"--{name}" for name in unused if _USES[name] == use]
        verb, them = ("is", "it") if len(names) == 1 else ("are", "them")
        warn(
            f"{', '.join(names)} {verb} ignored, as no input is {use.title}: {sources[0].name} is read as "
            f"{sources[0].kind}. Leave {them} out, or give --input-format {use.kinds[0]} if that is what it holds."
        )
