"""Token ids for a text field, through Hugging Face `tokenizers`."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
from typing import Any

import numpy as np

from recordkit.errors import BadValueError, RecordKitError, UsageError
from recordkit.storage import Storage, is_url, join
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of, record_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field
from recordkit.tensor.to_python import leaf_values
from recordkit.tensor.types import FieldType

SUFFIX = "_tokens"
_TEXTS_AT_ONCE = 1024  # an encoding takes many times the memory of its text
_PROBE = " The café's  2,048 TOKENS\n中文 aren't unbelievable!"  # Stored digests depend on this text.


class Tokenizer:
    """Adds the model's special tokens, and never pads or truncates. It pickles with its vocabulary."""

    def __init__(self, model: str, storage: Storage) -> None:
        """`model` is a `tokenizer.json`, a folder that holds one, or a name on the hub."""
        try:
            import tokenizers
        except ModuleNotFoundError:
            raise UsageError("--tokenize needs the tokenizers package: pip install tokenizers") from None
        try:
            if is_url(model) or os.path.exists(model) or model.endswith(".json"):
                file = storage.open(join(model, "tokenizer.json") if storage.is_folder(model) else model)
                loaded = tokenizers.Tokenizer.from_str(file.read(0, file.size).decode())
            else:
                loaded = tokenizers.Tokenizer.from_pretrained(model)
            self._encoder = _without_padding(loaded)
        except RecordKitError:
            raise
        except Exception as error:  # which is all that the library's own errors derive from
            raise RecordKitError(
                f"The tokenizer {model!r} cannot be loaded: {' '.join(str(error).split())[:300]} "
                "Give a tokenizer.json, or a name on the hub such as openai-community/gpt2."
            ) from None
        description = loaded.to_str()
        self.model, self.fingerprint = model, hashlib.sha256(description.encode()).hexdigest()
        self.digest = self._digest_of(json.loads(description))

    def tokens(self, field: Field, texts: LoDTensor) -> Column:
        """The field that goes beside a string field, with a sequence of ids in the place of each text."""
        if field.type.element != "string":
            raise UsageError(f"The field {field.name!r} is {field.type}, and --tokenize needs text. Name another.")
        values = leaf_values(texts.data, texts.lod[-1:], FieldType("string"), nulls_of(texts)[-1:])
        present = [entry for entry, text in enumerate(values) if text is not None]
        lengths, pieces = np.zeros(len(values), np.int64), [np.empty(0, np.int32)]
        for start in range(0, len(present), _TEXTS_AT_ONCE):
            entries = present[start : start + _TEXTS_AT_ONCE]
            try:
                ids = self._ids([values[entry] for entry in entries])
            except Exception:
                self._blame(field, texts, {entry: values[entry] for entry in entries})
                raise
            lengths[entries] = list(map(len, ids))
            pieces.append(np.fromiter(itertools.chain.from_iterable(ids), np.int32))
        type = FieldType.of("int32", field.type.levels + 1)
        lod = [*texts.lod[:-1], offsets_from_lengths(lengths)]
        tensor = assemble(np.concatenate(pieces), lod, type, [*nulls_of(texts), None])
        return Field((*field.path[:-1], field.path[-1] + SUFFIX), type, field.lists), tensor

    def _digest_of(self, description: dict[str, Any]) -> str:
        """Digest what the ids mean, and how one text is cut. Unlike `fingerprint`, no library's version changes it."""
        vocabulary = description["model"].get("vocab", {})
        if isinstance(vocabulary, list):  # A Unigram model lists its tokens in order, each with a score.
            vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
        added = {token["content"]: token["id"] for token in description.get("added_tokens", [])}
        probed = None
        with contextlib.suppress(Exception):  # A model with no token for the unknown may refuse the text.
            probed = self._ids([_PROBE])
        return hashlib.sha256(json.dumps([vocabulary | added, probed], sort_keys=True).encode()).hexdigest()[:32]

    def _ids(self, texts: list[str]) -> list[list[int]]:
        "".join(texts).encode()  # raises on half a surrogate pair, which some versions would replace without a word
        return [encoding.ids for encoding in self._encoder.encode_batch(texts)]

    def _blame(self, field: Field, texts: LoDTensor, values: dict[int, str]) -> None:
        for entry, text in values.items():
            try:
                self._ids([text])
            except Exception as error:
                problem = f"{self.model} cannot tokenize this text ({error}). Mend it, or use another tokenizer."
                raise BadValueError(field.name, record_of(texts, field.type.levels, entry), problem) from None


def _without_padding(tokenizer: Any) -> Any:
    if hasattr(tokenizer, "compile"):  # since tokenizers 1.0
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
