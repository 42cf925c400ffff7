"""All the inputs of a conversion as one run of rows, in one growing schema."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from recordkit.conversion import descriptions
from recordkit.conversion.bad_rows import BadRows, admit_good_rows
from recordkit.conversion.base_dataset import BaseDataset
from recordkit.conversion.classes import InputClasses, Numbering
from recordkit.conversion.descriptions import is_described
from recordkit.conversion.fields import Fields, selected
from recordkit.conversion.inputs import Sides
from recordkit.conversion.joining import named, side_by_side
from recordkit.conversion.loading import with_files
from recordkit.conversion.options import Options
from recordkit.conversion.partitions import with_constants
from recordkit.conversion.repeats import Repeats
from recordkit.conversion.sources.base import Doubts, Reading, Rows, Source, stop_at, warn
from recordkit.conversion.sources.kinds import KINDS, module_of
from recordkit.dataset.metadata import BY_FIELD, CommonMetadata, by_field, class_names_key
from recordkit.errors import BadValueError, RecordKitError
from recordkit.formats.base import Progress
from recordkit.tensor.schema import NOTES_KEY, Schema, names_in
from recordkit.tensor.values.conform import types_for
from recordkit.tensor.values.growth import GrowingSchema
from recordkit.tensor.values.tree import json_remedy

Surveys = dict[tuple[str, str], Any]
"""The result of each `survey` is kept under the NAME of the inputs that it saw and the name of its module."""


class Findings:
    """What the inputs have shown so far. It pickles, so that the findings of several workers can be merged."""

    def __init__(self, fields: Fields, options: Options, given_metadata: Mapping[str, Any], base: BaseDataset) -> None:
        self.fields, self.options, self.given_metadata, self.base = fields, options, given_metadata, base
        types = {**options.types, **fields.admitted_types}
        self._types = {name: type for name, type in types.items() if "*" in name or options.wants(name)}
        self.growing = base.growing(self._types, set(filter(options.wants, base.schema)) - fields.made)
        self.names: dict[str, None] = {}
        self._common = CommonMetadata()
        self._notes: dict[str, str] = {}
        self.records = 0
        self.doubts = Doubts()
        self.numberings = [Numbering(classes) for classes in fields.classes]
        self.media: dict[str, str] = {}
        """Each field that has been recoded holds an "image" or "audio"."""

    def add_metadata(self, metadata: Mapping[str, Any], name: str) -> None:
        """What inputs disagree about is left out, but class numbers must mean the same throughout."""
        metadata = dict(metadata)
        self.base.check_metadata(metadata, name)
        if isinstance(metadata.get(NOTES_KEY), dict):  # These only say which Arrow type to export a field in.
            self._notes = metadata.pop(NOTES_KEY) | self._notes
        for dispute in self._common.add(name, metadata):
            if dispute.is_of_classes:
                first, value = dispute.values
                raise RecordKitError(
                    f"{name} has other classes than an earlier input, {value!r:.100} and not {first!r:.100}, "
                    "so their labels cannot be mixed. Convert them separately."
                )
            if dispute.key in self.given_metadata:
                continue
            if dispute.key in BY_FIELD:
                dispute.warn_if_confusing()
            else:
                warn(f"{dispute}, so that metadata is left out. To keep one value, give it in metadata=.")

    def merge(self, later: Findings, name: str) -> None:
        self.growing.merge(later.growing)
        self.names |= later.names
        self.records += later.records
        self.doubts += later.doubts
        self.media |= later.media
        self.add_metadata(later._input_metadata(), name)

    def check_names(self) -> None:
        if self.names:
            self.fields.check_names(filter(self.options.wants, self._types), self.names)

    def output_schema(self) -> Schema:
        """Return the output's schema. Call this once every input is read."""
        self.check_names()
        unmatched = {name for name in self.growing.never_seen() if "*" in name}
        read = Schema(field for field in self.growing.schema.fields if field.name not in unmatched)
        return self.base.grown(self.fields.schema(read), self._types)

    def warn_of_differences(self, schema: Schema) -> None:
        """Warn of where the inputs differ from the folder that they are appended to."""
        for dispute in self.base.check_metadata(self._input_metadata(), "the input"):
            if dispute.key not in self.given_metadata:
                warn(f"{dispute}, so the folder's is kept. To change it, give it in metadata=.")
        if self.records:
            found = {*filter(self.options.wants, self.names), *self.fields.made}
            self.base.warn_of_slips(found, schema, types_for(schema, self._types))

    def warn_of_doubts(self) -> None:
        for (subject, doubt), count in self.doubts.items():
            if count:
                warn(f"Some {subject}, {count:,} in all, {doubt}.")
        if self.fields.recoding and self.records:
            self.fields.recoding.warn_of_slips(self.media)

    def output_metadata(self) -> dict[str, Any]:
        """Return the inputs' metadata, the names of tokenizers and classes, and the user's. The later wins.

        In an append the folder's metadata is kept, unless the user's replaces it.
        """
        metadata = self._input_metadata()
        for key, values in self.fields.metadata().items():
            metadata[key] = by_field(metadata, key) | values
        metadata |= {class_names_key(each.classes.field): each.names for each in self.numberings}
        return self.base.merged_metadata(metadata, self.given_metadata)

    def _input_metadata(self) -> dict[str, Any]:
        return self._common.agreed() | ({NOTES_KEY: self._notes} if self._notes else {})


def survey_inputs(sides: Sides, bad_rows: BadRows | None, base: BaseDataset) -> Surveys:
    """Let each module that has a `survey` see all of its inputs. Bad rows are logged later, when they are read."""
    reading = Reading(metadata=dict(base.manifest.metadata), reject=(lambda error, text: None) if bad_rows else stop_at)
    surveys = {
        (name, module.__name__): module.survey([each for each in side if module_of(each.kind) is module], reading)
        for name, side in sides.items()
        for module in dict.fromkeys(module_of(source.kind) for source in side)
        if hasattr(module, "survey")
    }
    reading.repeats.report()
    return surveys


def read_inputs(
    sides: Sides, surveys: Surveys, findings: Findings, bad_rows: BadRows | None, advance: Progress, is_all: bool = True
) -> Generator[Rows, None, None]:
    """Yield the inputs' rows in a schema that only ever grows, and note in `findings` what they show.

    `is_all` says that the conversion has no other inputs, so that a misspelt name can often be refused at once.
    """
    # A row that was dropped from one side would shift it against the others, so those are rejected only once joined.
    reject = bad_rows.reject if bad_rows and len(sides) == 1 else stop_at
    repeats, fields, sources_now = Repeats(), findings.fields, dict[str, Source]()

    def end_to_end(name: str, sources: list[Source]) -> Iterator[Rows]:
        schema_so_far = Schema if name else lambda: findings.growing.schema  # A named input's fields are renamed later.
        for source in sources:
            module, progress = module_of(source.kind), _capped(advance, source.size)
            survey = surveys.get((name, module.__name__))
            reading = Reading(survey, dict(source.metadata), reject, progress, schema_so_far, repeats)
            read, sources_now[name] = descriptions.read if is_described(source) else module.read, source
            for number, rows in enumerate(_advising_by_full_names(read(source, reading), source)):
                if not number:
                    classes = InputClasses(source, reading.metadata, findings.numberings, findings.given_metadata)
                    findings.add_metadata(
                        _as_written(classes.other_metadata, rows, source, findings.options), source.name
                    )
                yield classes.numbered(with_constants(rows, source.partition), reject)
            progress(source.size or 0)

    streams = {}
    for name, sources in sides.items():
        side = end_to_end(name, sources)
        first = sources[0]
        streams[f"{name}={first.name}" if name else first.name] = named(side, first) if name else side
    is_settled = is_all and all(
        len(side) == 1 and not (KINDS[side[0].kind].grows or is_described(side[0])) for side in sides.values()
    )
    joined = side_by_side(streams) if len(streams) > 1 else next(iter(streams.values()))
    reject_joined = bad_rows.reject if bad_rows else stop_at
    for chat in fields.chats:  # They come before the schema grows, which may change how values are spelt.
        joined = chat.with_tokens(joined, reject_joined, findings.doubts, replaces=fields.columns is not None)
    for name in fields.loads:
        owner = name.partition(".")[0] if name.partition(".")[0] in sides else "" if "" in sides else next(iter(sides))
        joined = with_files(
            joined, name, functools.partial(sources_now.__getitem__, owner), reject_joined, findings.doubts
        )
    wanted = _wanted(joined, findings, is_settled)
    if fields.recoding:
        wanted = fields.recoding.applied(wanted, findings.media, findings.options.jobs, reject_joined, findings.doubts)
    for rows in wanted:
        for start, stop in pairwise(findings.growing.cuts(rows.batch)):
            for admitted in _admitted(rows.part(start, stop), findings.growing, bad_rows):
                findings.records += len(admitted.batch)
                yield admitted
    repeats.report()


def _wanted(read: Iterable[Rows], findings: Findings, is_settled: bool) -> Iterator[Rows]:
    """Note the names of all the fields, and keep those that are needed."""
    schema = None
    for rows in read:
        if rows.batch.schema != schema:
            schema = rows.batch.schema
            findings.names |= names_in(schema)
            if is_settled:
                findings.check_names()
        yield rows._replace(batch=selected(rows.batch, findings.options.columns))


def _advising_by_full_names(read: Iterable[Rows], source: Source) -> Iterator[Rows]:
    """The code that infers types knows nothing of an input's NAME, which `--type` needs."""
    try:
        yield from read
    except BadValueError as error:
        if not (source.side and error.field):
            raise
        problem = error.problem.replace(json_remedy(error.field), json_remedy(source.field_name(error.field)))
        raise BadValueError(error.field, error.row, problem, error.place) from None


def _as_written(metadata: Mapping[str, Any], rows: Rows, source: Source, options: Options) -> Mapping[str, Any]:
    """Return an input's metadata with tokenizers only for the fields that are kept, under the names that they get."""
    if not (keys := [key for key in BY_FIELD if by_field(metadata, key)]):
        return metadata
    renamed = next(named([rows], source)) if source.side else rows
    new_names = dict(zip(rows.batch.schema, renamed.batch.schema, strict=True))
    written = dict(metadata)
    for key in keys:
        values = {new_names.get(field, field): value for field, value in metadata[key].items()}
        written[key] = {field: value for field, value in values.items() if options.wants(field)}
        if not written[key]:
            del written[key]
    return written


def _admitted(rows: Rows, schema: GrowingSchema, bad_rows: BadRows | None) -> Iterable[Rows]:
    if bad_rows:
        return admit_good_rows(rows, schema, bad_rows.reject)
    try:
        return [Rows(schema.admit(rows.batch, rows.place), rows.place)]
    except BadValueError as error:
        raise error.at(rows.place) from None


def _capped(advance: Progress, left: int | None) -> Progress:
    """Pass on at most `left` bytes of progress, since a module may read its input more than once."""

    def capped(size: int) -> None:
        nonlocal left
        if left is not None:
            size = min(size, left)
            left -= size
        advance(size)

    return capped
