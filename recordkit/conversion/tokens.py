"""Token ids for a text field, through Hugging Face `tokenizers`."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import json
from typing import Any

import numpy as np

from recordkit.conversion.end_token import is_on_hub, stated_end_token
from recordkit.errors import BadValueError, RecordKitError, UsageError
from recordkit.storage import Storage, join
from recordkit.tensor.lod import LoDTensor, assemble, nulls_of, record_of
from recordkit.tensor.nesting import Column
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field
from recordkit.tensor.to_python import leaf_values
from recordkit.tensor.types import FieldType
from recordkit.threads import ordered_map

SUFFIX = "_tokens"
MASK_SUFFIX = "_mask"
TEXTS_AT_ONCE = 1024  # An encoding takes many times the memory of its text.
_PROBE = " The café's  2,048 TOKENS\n中文 aren't unbelievable!"  # Stored digests depend on this text.


class Tokenizer:
    """Adds the model's special tokens, and never pads or truncates. It pickles with its vocabulary."""

    def __init__(self, model: str, storage: Storage, eos: bool = False, end_token: int | str | None = None) -> None:
        """`model` is a `tokenizer.json`, a folder that holds one, or a name on the hub.

        With `eos`, each text ends with `end_token`, which by default is the one that the model's files state.
        """
        try:
            import tokenizers
        except ModuleNotFoundError:
            raise UsageError("Tokenizing and decoding need the tokenizers package: pip install tokenizers") from None
        try:
            if not is_on_hub(model):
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
        self._ids_by_token = _vocabulary_of(json.loads(description), self._encoder)
        self.digest, self._end_id = self._digest(), None
        if eos:
            if (token := stated_end_token(model, storage) if end_token is None else end_token) is None:
                raise UsageError(
                    f"--eos needs the end token of {model}, but no tokenizer_config.json or config.json with it names "
                    "one. Give its text or its id, as in --end-token '</s>'."
                )
            self._end_id = self.id_of(token)
            self.fingerprint += f" ending with {self._end_id}"

    def id_of(self, end_token: int | str) -> int:
        number = self._ids_by_token.get(end_token) if isinstance(end_token, str) else end_token
        if number is None or number not in self._known_ids:
            raise UsageError(f"{self.model} has no token {end_token!r}. Give --end-token the text or the id of one.")
        return number

    def decode(self, ids: list[int]) -> str:
        """Return the text with its special tokens. An id that is no token, which the library drops, is spelt out."""
        return "".join(
            self._encoder.decode(list(run), skip_special_tokens=False)
            if is_known
            else "".join(map("<id {}>".format, run))
            for is_known, run in itertools.groupby(ids, self._known_ids.__contains__)
        )

    @functools.cached_property
    def _known_ids(self) -> frozenset[int]:
        return frozenset(self._ids_by_token.values())

    def tokens(self, field: Field, texts: LoDTensor) -> Column:
        """The field that goes beside a string field, with a sequence of ids in the place of each text."""
        if field.type.element != "string":
            raise UsageError(f"The field {field.name!r} is {field.type}, and --tokenize needs text. Name another.")
        values = leaf_values(texts.data, texts.lod[-1:], FieldType("string"), nulls_of(texts)[-1:])
        present = [entry for entry, text in enumerate(values) if text is not None]
        lengths = np.zeros(len(values), np.int64)

        def encode(start: int) -> np.ndarray:
            entries = present[start : start + TEXTS_AT_ONCE]
            try:
                ids = self._ids([values[entry] for entry in entries])
            except Exception:
                self._blame(field, texts, {entry: values[entry] for entry in entries})
                raise
            if self._end_id is not None:
                for each in ids:
                    if not each or each[-1] != self._end_id:
                        each.append(self._end_id)
            lengths[entries] = counts = list(map(len, ids))
            return np.fromiter(itertools.chain.from_iterable(ids), np.int32, sum(counts))

        # With two calls under way, the library's threads have work while Python collects the ids of one.
        pieces = [np.empty(0, np.int32), *ordered_map(encode, range(0, len(present), TEXTS_AT_ONCE), 2)]
        type = FieldType.of("int32", field.type.levels + 1)
        lod = [*texts.lod[:-1], offsets_from_lengths(lengths)]
        tensor = assemble(np.concatenate(pieces), lod, type, [*nulls_of(texts), None])
        return Field((*field.path[:-1], field.path[-1] + SUFFIX), type, field.lists), tensor

    def _digest(self) -> str:
        """Digest what the ids mean, and how one text is cut. Unlike `fingerprint`, no library's version changes it."""
        probed = None
        with contextlib.suppress(Exception):  # A model with no token for the unknown may refuse the text.
            probed = self._ids([_PROBE])
        return hashlib.sha256(json.dumps([self._ids_by_token, probed], sort_keys=True).encode()).hexdigest()[:32]

    def _ids(self, texts: list[str]) -> list[list[int]]:
        "".join(texts).encode()  # raises on half a surrogate pair, which some versions would replace without a word
        # The fast form does not work out where each token lies in its text. Not every version has it.
        encode = getattr(self._encoder, "encode_batch_fast", None) or self._encoder.encode_batch
        return [encoding.ids for encoding in encode(texts)]

    def _blame(self, field: Field, texts: LoDTensor, values: dict[int, str]) -> None:
        for entry, text in values.items():
            try:
                self._ids([text])
            except Exception as error:
                problem = f"{self.model} cannot tokenize this text ({error}). Mend it, or use another tokenizer."
                raise BadValueError(field.name, record_of(texts, field.type.levels, entry), problem) from None


def _vocabulary_of(description: dict[str, Any], encoder: Any) -> dict[str, int]:
    vocabulary = description["model"].get("vocab", {})
    if isinstance(vocabulary, list):  # A Unigram model lists its tokens in order, each with a score.
        vocabulary = {token: number for number, (token, _) in enumerate(vocabulary)}
    # The description's ids for added tokens may be placeholders.
    added = (token["content"] for token in description.get("added_tokens", []))
    return vocabulary | {text: encoder.token_to_id(text) for text in added}


def _without_padding(tokenizer: Any) -> Any:
    if hasattr(tokenizer, "compile"):  # since tokenizers 1.0
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
