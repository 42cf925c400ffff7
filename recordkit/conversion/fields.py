"""Which fields a conversion reads and which it writes: `types`, `columns`, `tokenize` and `chat` taken together."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from recordkit.conversion.chats import Chat
from recordkit.conversion.sources.base import Rows, batch_from_columns
from recordkit.conversion.tokens import SUFFIX, Tokenizer
from recordkit.dataset.metadata import DIGESTS, TOKENIZERS
from recordkit.errors import BadValueError, UnknownFieldError, UsageError, suggest
from recordkit.tensor.batch import Batch, columns_of, empty_batch
from recordkit.tensor.schema import Schema
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import cast
from recordkit.tensor.values.conform import conform, selected_so_far


class Fields:
    def __init__(
        self,
        types: Mapping[str, FieldType],
        columns: Sequence[str] | None,
        tokenizers: Mapping[str, Tokenizer],
        chats: Sequence[Chat] = (),
    ) -> None:
        """Chats add their fields while the input is read, as they may reject rows, so those count as read."""
        if columns is not None and not columns:
            raise UsageError("No columns are selected. Name at least one, or leave the option out to get all.")
        self._types, self._columns, self.tokenizers = types, columns, tokenizers
        if both := [chat.name for chat in chats if chat.name in tokenizers]:
            raise UsageError(f"--chat and --tokenize would both make {both[0] + SUFFIX!r}. Give one of the two.")
        self.chats = chats
        self.chat_types = {name: FieldType("json") for chat in chats for name in (chat.name, chat.tools)}
        self.made = {name + SUFFIX for name in tokenizers}
        self.read_types = {name: type for name, type in types.items() if name not in self.made}
        self._needed = (*(name for name in columns or () if name not in self.made), *tokenizers)
        self.read_columns = None if columns is None else (*self._needed, *self.chat_types)

    def following(self, schema: Schema) -> Fields:
        """Return these fields with tokens of the types that they have in `schema`, unless others are declared."""
        types = {name: type for name, type in schema.items() if name in self.made and type.is_number}
        return Fields(types | dict(self._types), self._columns, self.tokenizers, self.chats)

    def description(self) -> tuple[Any, ...]:
        """Return a value that is equal for conversions that would write the same fields."""
        vocabularies = [(name, tokenizer.fingerprint) for name, tokenizer in self.tokenizers.items()]
        vocabularies += [(chat.name, chat.fingerprint) for chat in self.chats]
        return sorted(self._types.items()), self._columns, vocabularies

    def metadata(self) -> dict[str, dict[str, str]]:
        """Return the name and the digest of the tokenizer of each field that is made."""
        made: dict[str, Tokenizer | Chat] = {name + SUFFIX: each for name, each in self.tokenizers.items()}
        made |= {chat.name + SUFFIX: chat for chat in self.chats}
        names = {name: tokenizer.model for name, tokenizer in made.items()}
        return {TOKENIZERS: names, DIGESTS: {name: made[name].digest for name in made}} if made else {}

    def check_names(self, wanted: Iterable[str], found: Collection[str]) -> None:
        """Refuse a declared, selected or tokenized name that is not among the `found` fields and objects."""
        for name in (*(chat.name for chat in self.chats), *wanted, *self._needed):
            if name not in found:
                own = [each for each in found if not any(each in chat.made for chat in self.chats)]
                raise UnknownFieldError(f"The input has no field {name!r}. {suggest(name, own)}")

    def finish(self, rows: Rows) -> Rows:
        """Add the tokens to rows as they were read, and keep the selected columns in the order given."""
        try:
            return Rows(selected(self._with_tokens(rows.batch), self._columns), rows.place)
        except BadValueError as error:
            raise error.at(rows.place) from None

    def schema(self, read: Schema) -> Schema:
        return selected(self._with_tokens(empty_batch(read)), self._columns).schema

    def _with_tokens(self, batch: Batch) -> Batch:
        columns = columns_of(batch)
        for name, tokenizer in self.tokenizers.items():
            if name + SUFFIX in batch:
                raise UsageError(f"The input already has a field {name + SUFFIX!r}. Leave it out with --columns.")
            if name in batch and batch.schema[name].element != "null":
                field, tensor = tokenizer.tokens(batch.schema.field(name), batch[name])
                tensor = cast(tensor, self._types.get(field.name, field.type), field.name)
                columns.append((field._replace(type=tensor.type), tensor))
        return batch_from_columns(columns, len(batch)) if self.tokenizers else batch


def selected(batch: Batch, columns: Sequence[str] | None) -> Batch:
    """Keep those of the columns that the input has shown so far."""
    return batch if columns is None else conform(batch, selected_so_far(batch.schema, columns))


def names_in(schema: Schema) -> dict[str, None]:
    """Return the dotted names of all fields and of the objects around them, in order."""
    return {".".join(field.path[: keys + 1]): None for field in schema.fields for keys in range(len(field.path))}
