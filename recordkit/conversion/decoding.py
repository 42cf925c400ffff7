"""Token ids back as text, by the tokenizers that a dataset's metadata names."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from recordkit.conversion.sources.base import batch_from_columns
from recordkit.conversion.tokens import Tokenizer
from recordkit.dataset.metadata import DIGESTS, TOKENIZERS, by_field
from recordkit.errors import RecordKitError, UsageError
from recordkit.storage import Storage
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field, Schema
from recordkit.tensor.to_python import group
from recordkit.tensor.types import FieldType
from recordkit.tensor.values.cast import cast


class TokenDecoder:
    def __init__(self, name: str, schema: Schema, metadata: Mapping[str, Any], storage: Storage) -> None:
        """Load the tokenizer of each field of ids. `metadata` is as stored, with its digests."""
        models = {field: str(model) for field, model in by_field(metadata, TOKENIZERS).items() if field in schema}
        if not models:
            raise UsageError(
                f"{name}: the metadata names no tokenizer for any of these fields, so there is nothing to decode. "
                """Select a field of tokens, or convert with --metadata 'tokenizers={"FIELD": "MODEL"}'."""
            )
        load = functools.cache(lambda model: Tokenizer(model, storage))
        self._tokenizers = {field: load(model) for field, model in models.items()}
        for field, tokenizer in self._tokenizers.items():
            type, lists = schema[field], sum(schema.field(field).lists)
            if not (type.is_number and type.dtype.kind in "iuf" and type.levels + len(type.shape) > lists):
                raise UsageError(f"{name}: {field!r} is {type}, and not sequences of ids. Leave it out with --columns.")
            if by_field(metadata, DIGESTS).get(field, tokenizer.digest) != tokenizer.digest:
                raise RecordKitError(
                    f"{name}: {tokenizer.model} is no longer the tokenizer that made {field!r}, so the text would be "
                    "wrong. Put the earlier one back, or leave out --decode."
                )

    def decoded(self, batch: Batch) -> Batch:
        """Return the batch with a text in the place of each innermost sequence of ids."""
        columns = [self._texts(*each) if each[0].name in self._tokenizers else each for each in columns_of(batch)]
        return batch_from_columns(columns, len(batch))

    def _texts(self, field: Field, ids: LoDTensor) -> Column:
        levels, tokenizer = field.type.levels + len(field.type.shape), self._tokenizers[field.name]
        ids = cast(ids, FieldType.of("int64", levels), field.name)
        texts = [tokenizer.decode(each).encode() for each in group(ids.data.tolist(), ids.lod[-1])]
        type, lod = FieldType.of("string", levels - 1), [*ids.lod[:-1], offsets_from_lengths(list(map(len, texts)))]
        return field._replace(type=type), assemble(
            np.frombuffer(b"".join(texts), np.uint8), lod, type, nulls_of(ids)[:-1]
        )
