"""Which fields a conversion reads and writes: `types`, `columns` and all that adds to them or changes them."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from recordkit.conversion import loading
from recordkit.conversion.chats import Chat
from recordkit.conversion.classes import Classes
from recordkit.conversion.descriptions import is_described
from recordkit.conversion.recoding import Recoding
from recordkit.conversion.sources.base import Rows, Source, batch_from_columns, parts_below
from recordkit.conversion.sources.kinds import MEDIA_FIELDS
from recordkit.conversion.tokens import SUFFIX, Tokenizer
from recordkit.dataset.metadata import DIGESTS, TOKENIZERS, class_names_of
from recordkit.errors import BadValueError, UnknownFieldError, UsageError, suggest
from recordkit.tensor.batch import Batch, columns_of, empty_batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import cast
from recordkit.tensor.values.conform import conform, selected_so_far
from recordkit.tensor.wildcards import expanded, expanded_keys


@dataclasses.dataclass
class Fields:
    """Chats, files and classes may reject rows, so they are done while the input is read, and count as read."""

    types: Mapping[str, FieldType] = dataclasses.field(default_factory=dict)
    columns: Sequence[str] | None = None
    tokenizers: Mapping[str, Tokenizer] = dataclasses.field(default_factory=dict)
    chats: Sequence[Chat] = ()
    loads: Sequence[str] = ()
    """These fields name files."""
    classes: Sequence[Classes] = ()
    recoding: Recoding | None = None

    def __post_init__(self) -> None:
        if self.columns is not None and not self.columns:
            raise UsageError("No columns are selected. Name at least one, or leave the option out to get all.")
        if both := [chat.name for chat in self.chats if chat.name in self.tokenizers]:
            raise UsageError(f"--chat and --tokenize would both make {both[0] + SUFFIX!r}. Give one of the two.")
        self.chat_types = {name: FieldType("json") for chat in self.chats for name in (chat.name, chat.tools)}
        self.class_fields = [each.field for each in self.classes]
        self.open_classes = [each for each in self.classes if not each.giver]
        """Their numbers are known only once all the input is read."""
        self.made = {name + SUFFIX for name in self.tokenizers}
        self._needed = (*(name for name in self.columns or () if name not in self.made), *self.tokenizers)
        self.read_columns = (
            None if self.columns is None else (*self._needed, *self.chat_types, *self.loads, *self.class_fields)
        )
        self.read_types = {name: type for name, type in self.types.items() if name not in self.made}
        """The inputs are parsed in these."""
        self.admitted_types = dict(self.read_types)
        """The rows are cast to these. Declared for classes, text is the names' type, and any other the numbers'."""
        for name, type in expanded_keys(self.types, self.class_fields).items():
            if name in self.class_fields and type.is_blob:
                self.admitted_types[name] = FieldType.of("int64", type.levels)
            elif name in self.class_fields:
                self.read_types.pop(name, None)
        loaded = [name + loading.SUFFIX for name in self.loads]
        for name, type in expanded_keys(self.types, loaded).items():
            if name in loaded and name not in self.types:  # A pattern for the paths is not meant for their files.
                self.admitted_types[name] = FieldType.of("bytes", type.levels)

    def types_to_parse(self, kind: str) -> dict[str, FieldType]:
        """Return the types that a source of this kind must be told, as values would else lose their spelling."""
        names = [each.field for each in self.classes if each.giver and kind in ("csv", "tsv")]
        return self.chat_types | dict.fromkeys(names, FieldType("string"))

    def following(self, schema: Schema, metadata: Mapping[str, Any]) -> Fields:
        """Return these fields as they go on from a dataset: with its classes and, unless declared, its token types."""
        for name in (each.field for each in self.open_classes):
            if name in schema and schema[name].is_number and class_names_of(metadata, name) is None:
                raise UsageError(
                    f"The folder has numbers in {name!r} but no class names, so one number could mean two classes. "
                    "Leave --classes out, or give all the names in --metadata."
                )
        types = {name: type for name, type in schema.items() if name in self.made and type.is_number}
        classes = [
            each if each.giver else Classes(each.field, tuple(map(str, class_names_of(metadata, each.field) or ())))
            for each in self.classes
        ]
        return dataclasses.replace(self, types=types | dict(self.types), classes=classes)

    def without_classes_of_folders(self, sources: Sequence[Source]) -> Fields:
        """Folders of classes are numbered by their sorted names already, so their files need not wait for that."""
        is_done = all(each.kind in MEDIA_FIELDS and not (each.side or is_described(each)) for each in sources)
        if not (is_done and any(parts_below(each.path, path)[1:] for each in sources for path in each.files)):
            return self
        return dataclasses.replace(self, classes=[each for each in self.classes if each != Classes("label")])

    def before_and_after_sorting_classes(self) -> tuple[Fields, Fields]:
        """Return what a cluster can do, where no task sees all the classes, and what is left for a second pass."""
        names = [each.field for each in self.open_classes]
        types = {name: type for name, type in self.types.items() if name in names and type.is_number}
        others = {name: type for name, type in self.types.items() if name not in types}
        first = dataclasses.replace(self, types=others, classes=[each for each in self.classes if each.giver])
        return first, Fields(types, classes=self.open_classes)

    def description(self) -> tuple[Any, ...]:
        """Return a value that is equal for conversions that would write the same fields."""
        vocabularies = [(name, tokenizer.fingerprint) for name, tokenizer in self.tokenizers.items()]
        vocabularies += [(chat.name, chat.fingerprint) for chat in self.chats]
        return sorted(self.types.items()), self.columns, vocabularies, *self.classes, *filter(None, [self.recoding])

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return the name and the digest of the tokenizer of each field that is made."""
        made: dict[str, Tokenizer | Chat] = {name + SUFFIX: each for name, each in self.tokenizers.items()}
        made |= {chat.name + SUFFIX: chat for chat in self.chats}
        names = {name: tokenizer.model for name, tokenizer in made.items()}
        return {TOKENIZERS: names, DIGESTS: {name: made[name].digest for name in made}} if made else {}

    def check_names(self, wanted: Iterable[str], found: Collection[str]) -> None:
        """Refuse a declared, selected or tokenized name that is not among the `found` fields and objects."""
        names = (*(chat.name for chat in self.chats), *self.loads, *self.class_fields)
        for name in (*names, *expanded([*wanted, *self._needed], {*found, *self.made})):
            if name not in found and name not in self.made:
                own = [each for each in found if not any(each in chat.made for chat in self.chats)]
                raise UnknownFieldError(f"The input has no field {name!r}. {suggest(name, own)}")

    def finish(self, rows: Rows) -> Rows:
        """Add the tokens to rows as they were read, and keep the selected columns in the order given."""
        try:
            return Rows(selected(self._with_tokens(rows.batch), self.columns), rows.place)
        except BadValueError as error:
            raise error.at(rows.place) from None

    def schema(self, read: Schema) -> Schema:
        return selected(self._with_tokens(empty_batch(read)), self.columns).schema

    def _with_tokens(self, batch: Batch) -> Batch:
        columns = columns_of(batch)
        for name, tokenizer in self.tokenizers.items():
            if name + SUFFIX in batch:
                raise UsageError(f"The input already has a field {name + SUFFIX!r}. Leave it out with --columns.")
            if name in batch and batch.schema[name].element != "null":
                field, tensor = tokenizer.tokens(batch.schema.field(name), batch[name])
                tensor = cast(tensor, expanded_keys(self.types, self.made).get(field.name, field.type), field.name)
                columns.append((field._replace(type=tensor.type), tensor))
        return batch_from_columns(columns, len(batch)) if self.tokenizers else batch


def selected(batch: Batch, columns: Sequence[str] | None) -> Batch:
    """Keep those of the columns that the input has shown so far."""
    return batch if columns is None else conform(batch, selected_so_far(batch.schema, columns))
