"""Token ids and a mask for a field of conversations, by a model's own chat template."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from recordkit.conversion.bad_rows import reject_row
from recordkit.conversion.chat_template import ChatError, ChatTemplate, Span
from recordkit.conversion.sources.base import Doubts, Reject, Rows, batch_from_columns
from recordkit.conversion.tokens import MASK_SUFFIX, SUFFIX, TEXTS_AT_ONCE, Tokenizer
from recordkit.errors import RecordKitError, UsageError
from recordkit.storage import Storage, is_url
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import NULL, assemble
from recordkit.tensor.nesting import Column, nested_records
from recordkit.tensor.offsets import offsets_from_lengths
from recordkit.tensor.schema import Field

_SILENT = "have no turn with the role 'assistant', so their masks are all 0 and they teach nothing"
_ABSENT = "are null, and so are their tokens and masks"
_TOOLS_UNUSED = "have tools or tool calls, which the template never looks at. Use a model whose template does"


class _Rendering(NamedTuple):
    text: str
    spans: list[Span]


class Chat:
    """It adds `FIELD_tokens` and `FIELD_mask` to rows. It pickles with its tokenizer and template."""

    def __init__(self, name: str, model: str, storage: Storage, end_token: int | str | None) -> None:
        self.name, self.model, self._subject = name, model, f"conversations in {name!r}"
        self.tools = ".".join([*name.split(".")[:-1], "tools"])
        self.made = (name + SUFFIX, name + MASK_SUFFIX)
        self._tokenizer = _loaded(model)
        plain = Tokenizer(model, storage)  # Its digest is the one that --tokenize stores and --decode checks.
        end_text = plain.decode([plain.id_of(end_token)]) if isinstance(end_token, int) else end_token
        try:
            self._template = ChatTemplate(model, self._tokenizer, end_text)
        except ChatError as error:
            raise UsageError(str(error)) from None
        self._source = str(self._tokenizer.chat_template)
        settings = [plain.fingerprint, self._source, self._tokenizer.special_tokens_map, end_text]
        self.digest, self.fingerprint = plain.digest, hashlib.sha256(ascii(settings).encode()).hexdigest()

    def with_tokens(self, read: Iterable[Rows], reject: Reject, doubts: Doubts, replaces: bool) -> Iterator[Rows]:
        """Yield the rows that are not rejected.

        Unless this `replaces` them, an input must not have the fields that are made.
        """
        for part in _in_parts(read):
            if not replaces and (taken := [name for name in self.made if name in part.batch]):
                raise UsageError(f"The input already has a field {taken[0]!r}. To replace it, give --columns.")
            good: dict[int, _Rendering | None] = {}
            pairs = zip(_values(part.batch, self.name), _values(part.batch, self.tools), strict=True)
            for row, (messages, tools) in enumerate(pairs):
                try:
                    good[row] = self._rendered(messages, tools, doubts)
                except ChatError as error:
                    reject_row(part, row, self.name, str(error), reject)
            kept = part.only(list(good))
            columns = [column for column in columns_of(kept.batch) if column[0].name not in self.made]
            columns += self._columns(list(good.values()))
            yield kept._replace(batch=batch_from_columns(columns, len(good)))

    def _rendered(self, messages: Any, tools: Any, doubts: Doubts) -> _Rendering | None:
        if messages is None:
            doubts[self._subject, _ABSENT] += 1
            return None
        messages, tools = _checked(_parsed(messages, "The conversation")), _parsed(tools or None, "The field 'tools'")
        text = self._template.render(messages, tools)
        try:
            text.encode()
        except UnicodeError:
            raise ChatError("The conversation holds half a surrogate pair, which is no text. Mend it.") from None
        if getattr(self._tokenizer, "sanitize_control_tokens", False):
            ids = self._tokenizer.apply_chat_template(messages, tools=tools, return_dict=False)
            if ids != self._encoded([text])[0].ids:
                raise ChatError(f"A message spells a control token, which {self.model} would escape. Take it out.")
        self._require_lists_shown(messages, tools)
        spans = self._template.spans(messages, tools, text)
        doubts[self._subject, _SILENT] += not spans
        has_calls = any(message.get("tool_calls") for message in messages)
        is_unused = (tools and "tools" not in self._source) or (has_calls and "tool_calls" not in self._source)
        doubts[self._subject, _TOOLS_UNUSED] += bool(is_unused)
        return _Rendering(text, spans)

    def _require_lists_shown(self, messages: list[dict[str, Any]], tools: Any) -> None:
        """Some templates show only a content that is text, and pass over a list of parts without a word."""
        markers = {at: f"Part{at}Marker" for at, message in enumerate(messages) if _has_text_parts(message)}
        marked = [
            message | {"content": [{"type": "text", "text": markers[at]}]} if at in markers else message
            for at, message in enumerate(messages)
        ]
        text = self._template.render(marked, tools) if markers else ""
        for at in (at for at, marker in markers.items() if marker not in text):
            raise ChatError(
                f"The content of message {at} is a list, which the template leaves out. Make it plain text."
            )

    def _encoded(self, texts: list[str]) -> list[Any]:
        """Encode as `apply_chat_template` does, but keep each token's place in its text."""
        options = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self._tokenizer(texts, **options).encodings if texts else []

    def _columns(self, renderings: list[_Rendering | None]) -> list[Column]:
        present = {row: each for row, each in enumerate(renderings) if each}
        encodings = dict(zip(present, self._encoded([each.text for each in present.values()]), strict=True))
        offsets = offsets_from_lengths([len(encodings.get(row, ())) for row in range(len(renderings))])
        ids, mask = np.empty(offsets[-1], np.int32), np.zeros(offsets[-1], np.uint8)
        for row, encoding in encodings.items():
            ids[offsets[row] : offsets[row + 1]] = encoding.ids
            starts, stops = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
            for start, stop in present[row].spans:  # A token that lies partly in a turn belongs to it.
                mask[offsets[row] : offsets[row + 1]] |= (stops > start) & (starts < stop)
        codes = np.array([0 if each else NULL for each in renderings], np.uint8)
        tensors = [assemble(data, [offsets], nulls=[codes, None] if codes.any() else None) for data in (ids, mask)]
        return [(Field((name,), tensor.type), tensor) for name, tensor in zip(self.made, tensors, strict=True)]


def _loaded(model: str) -> Any:
    if is_url(model):
        raise UsageError(f"--chat takes a name on the hub or a folder on this machine. Download {model} first.")
    logger = logging.getLogger("transformers")
    logger.addFilter(_is_not_about_torch)
    try:
        import jinja2  # noqa: F401 - Without it, transformers fails only once it renders.
        import transformers
    except ModuleNotFoundError:
        raise UsageError("--chat needs transformers and jinja2: pip install transformers jinja2") from None
    finally:
        logger.removeFilter(_is_not_about_torch)
    folder = (os.path.dirname(model) or ".") if os.path.isfile(model) else model
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # The library has no class of its own for these.
        raise RecordKitError(
            f"The tokenizer {model!r} cannot be loaded: {' '.join(str(error).split())[:300]} "
            "Give a model's folder, or a name on the hub such as HuggingFaceTB/SmolLM2-135M-Instruct."
        ) from None
    if not tokenizer.chat_template:
        raise UsageError(
            f"{model} has no chat template. Name the model's instruction-tuned version, or a folder with its "
            "tokenizer and a chat_template.jinja."
        )
    return tokenizer


def _is_not_about_torch(record: logging.LogRecord) -> bool:
    """The library says on import that PyTorch is missing, which would make users think that they need it."""
    return "PyTorch" not in record.getMessage()


def _in_parts(read: Iterable[Rows]) -> Iterator[Rows]:
    for rows in read:
        for start in range(0, max(len(rows.batch), 1), TEXTS_AT_ONCE):
            yield rows.part(start, min(start + TEXTS_AT_ONCE, len(rows.batch)))


def _values(batch: Batch, name: str) -> list[Any]:
    """Return each record's value of a field or object: as it was written if it is json, and otherwise without nulls.

    Typed columns, as in Parquet, spell a key that is absent as a null, which a template would print.
    """
    columns = [(field, tensor) for field, tensor in columns_of(batch) if _keys_to(name, field)]
    if not columns:
        return [None] * len(batch)
    field, values = columns[0][0], list[Any](nested_records(columns, len(batch)))
    keys = _keys_to(name, field)
    if any(field.lists[: keys - 1]):
        raise UsageError(f"{name!r} lies within a list, and --chat needs one conversation for each record.")
    for key in field.path[:keys]:
        values = [value and value[key] for value in values]
    typed = {field.path[keys:] for field, _ in columns}
    return [_without_nulls(value, typed) for value in values]


def _keys_to(name: str, field: Field) -> int:
    """Return how many keys of the field's path spell `name`, or 0 if it is neither that field nor within it."""
    return next((keys for keys in range(1, len(field.path) + 1) if ".".join(field.path[:keys]) == name), 0)


def _without_nulls(value: Any, paths: set[tuple[str, ...]], path: tuple[str, ...] = ()) -> Any:
    """Drop the null keys on the way to the fields at `paths`. Within a json field, a null was written as one."""
    if path in paths:
        return value
    if isinstance(value, dict):
        return {key: _without_nulls(each, paths, (*path, key)) for key, each in value.items() if each is not None}
    return [_without_nulls(each, paths, path) for each in value] if isinstance(value, list) else value


def _parsed(value: Any, title: str) -> Any:
    """Tables often keep a conversation or its tools as JSON in a column of text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise ChatError(f"{title} is plain text, {value!r:.60}, and not a list. For text, use --tokenize.") from None


def _checked(messages: Any) -> list[dict[str, Any]]:
    if not (isinstance(messages, list) and messages):
        raise ChatError(f"A conversation is a list of one or more messages, not {messages!r:.60}. Mend it.")
    for number, message in enumerate(messages):
        match message:
            case {"role": str()}:
                continue
            case {"from": _, "value": _}:
                raise ChatError(
                    f"Message {number} has ShareGPT's keys, which chat templates do not read. Rename 'from' to 'role' "
                    "and 'value' to 'content', and the roles 'human' and 'gpt' to 'user' and 'assistant'."
                )
        raise ChatError(f"Message {number} is {message!r:.60}. Make it an object with a 'role' and a 'content'.")
    return messages


def _has_text_parts(message: dict[str, Any]) -> bool:
    parts = message.get("content")
    return isinstance(parts, list) and any(isinstance(part, dict) and part.get("text") for part in parts)
