"""All the inputs of a conversion as one run of rows, in one growing schema."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from recordkit.conversion.bad_rows import BadRows, admit_good_rows
from recordkit.conversion.fields import Fields, names_in, selected
from recordkit.conversion.inputs import Sides
from recordkit.conversion.joining import named, side_by_side
from recordkit.conversion.options import Options
from recordkit.conversion.partitions import with_constants
from recordkit.conversion.sources.base import Rows, Source, class_names_key, stop_at
from recordkit.conversion.sources.kinds import KINDS, reader_of
from recordkit.errors import BadValueError, RecordKitError
from recordkit.formats.base import Progress
from recordkit.tensor.schema import Schema
from recordkit.tensor.values.growth import GrowingSchema


class Findings:
    """What the inputs have shown so far. It pickles, so that those of several workers can be merged."""

    def __init__(self, fields: Fields, options: Options) -> None:
        self._fields = fields
        self._types = {name: type for name, type in options.types.items() if options.wants(name)}
        self.growing = GrowingSchema(self._types)
        self.names: dict[str, None] = {}
        self.metadata: dict[str, Any] = {}
        self.records = 0

    def add_metadata(self, metadata: Mapping[str, Any], name: str) -> None:
        """Where inputs differ the first holds, but class numbers must mean the same throughout."""
        for key, value in metadata.items():
            if self.metadata.setdefault(key, value) != value and key.endswith(class_names_key("label")):
                raise RecordKitError(
                    f"{name} has other classes than an earlier input, {value!r:.100} and not "
                    f"{self.metadata[key]!r:.100}, so their labels cannot be mixed. Convert them separately."
                )

    def merge(self, later: Findings, name: str) -> None:
        self.growing.merge(later.growing)
        self.names |= later.names
        self.records += later.records
        self.add_metadata(later.metadata, name)

    def check_names(self) -> None:
        if self.names:
            self._fields.check_names(self._types, self.names)

    def final_schema(self) -> Schema:
        """Of the output, once every input is read."""
        self.check_names()
        return self._fields.schema(self.growing.schema)


def surveyed(sides: Sides, skips_bad_rows: bool) -> Sides:
    """The same inputs, once each kind that needs to has seen all of its own."""
    result = {}
    for name, sources in sides.items():
        surveys = {}
        for reader in dict.fromkeys(reader_of(source.kind) for source in sources):
            if hasattr(reader, "survey"):
                reject = (lambda error, text: None) if skips_bad_rows else stop_at
                own = [source for source in sources if reader_of(source.kind) is reader]
                surveys[reader] = reader.survey(
                    [dataclasses.replace(source, reject=reject, skips_bad_rows=skips_bad_rows) for source in own]
                )
        result[name] = [dataclasses.replace(source, survey=surveys.get(reader_of(source.kind))) for source in sources]
    return result


class Reader:
    def __init__(self, findings: Findings, options: Options, bad_rows: BadRows | None, advance: Progress) -> None:
        self._findings, self._options, self._bad_rows, self._advance = findings, options, bad_rows, advance

    def rows(self, sides: Sides, is_whole: bool = True) -> Generator[Rows, None, None]:
        """With `is_whole`, there are no other inputs, so a misspelt name can often be refused at once."""
        is_settled = is_whole and all(len(side) == 1 and not KINDS[side[0].kind].grows for side in sides.values())
        schema = None
        for rows in self._joined(sides):
            if rows.batch.schema != schema:
                schema = rows.batch.schema
                self._findings.names |= names_in(schema)
                if is_settled:
                    self._findings.check_names()
            for admitted in self._admitted(rows._replace(batch=selected(rows.batch, self._options.columns))):
                self._findings.records += len(admitted.batch)
                yield admitted

    def _admitted(self, rows: Rows) -> Iterable[Rows]:
        if self._bad_rows:
            return admit_good_rows(rows, self._findings.growing, self._bad_rows.reject)
        try:
            return [Rows(self._findings.growing.admit(rows.batch, rows.place), rows.place)]
        except BadValueError as error:
            raise error.at(rows.place) from None

    def _joined(self, sides: Sides) -> Iterable[Rows]:
        streams = {}
        for name, sources in sides.items():
            hooks: dict[str, Any] = {} if name else {"schema_so_far": lambda: self._findings.growing.schema}
            if self._bad_rows and len(sides) == 1:  # a row dropped from one side would shift it against the others
                hooks |= {"reject": self._bad_rows.reject, "skips_bad_rows": True}
            side = self._end_to_end(sources, hooks)
            streams[f"{name}={sources[0].name}" if name else sources[0].name] = named(side, name) if name else side
        return side_by_side(streams) if len(streams) > 1 else next(iter(streams.values()))

    def _end_to_end(self, sources: Sequence[Source], hooks: Mapping[str, Any]) -> Iterator[Rows]:
        for source in sources:
            share = _Share(source.size, self._advance)
            source = dataclasses.replace(source, metadata=dict(source.metadata), advance=share.advance, **hooks)
            for number, rows in enumerate(reader_of(source.kind).read(source)):
                if not number:
                    self._findings.add_metadata(source.metadata, source.name)
                yield with_constants(rows, source.partition)
            share.advance(source.size or 0)


class _Share:
    """Keeps an input's progress within its size, however often it is read."""

    def __init__(self, size: int | None, advance: Progress) -> None:
        self._left, self._advance = size, advance

    def advance(self, size: int) -> None:
        if self._left is not None:
            size = min(size, self._left)
            self._left -= size
        self._advance(size)
