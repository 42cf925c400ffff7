"""A model's chat template, and where in its output the assistant speaks.

Few templates mark the assistant's turns, and those that do disagree about the header and the end token. So the turns
are found by experiment: the conversation is rendered again with a marker in the place of what the assistant says. As it
is always rendered whole, this also holds for a template that rewrites earlier turns.
"""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from recordkit.errors import RecordKitError

Message = dict[str, Any]
Span = tuple[int, int]

_MARKER = "7305918264051937"  # Digits are not changed by a template that trims, escapes or recases its text.
_QUESTION = "4628107395520846"
_SPOKEN = ("content", "tool_calls", "function_call", "reasoning_content", "reasoning", "thinking")


class ChatError(RecordKitError):
    """A conversation cannot be rendered or masked. The caller adds its place."""


class ChatTemplate:
    def __init__(self, model: str, tokenizer: Any, end_token: str | None) -> None:
        """Learn from a short conversation how the template frames a turn, or raise if it cannot be known."""
        self._model, self._tokenizer = model, tokenizer
        for as_parts in (False, True):  # Some templates take a content only as a list of parts.
            self._needs_parts, text = as_parts, ""
            probe = [self._saying({"role": "user"}, _QUESTION), self._saying({"role": "assistant"}, _MARKER)]
            try:
                text = self.render(probe, None)
            except ChatError:
                if as_parts:
                    raise
            if parts := re.fullmatch(f"(.*){_QUESTION}(.*){_MARKER}(.*)", text, re.DOTALL):
                break
        if not parts or text.count(_MARKER) > 1:
            raise self._unmaskable("does not show a question and then its answer, once")
        start, self._opening, closing = parts.groups()

        specials = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
        ends = [end_token] if end_token else [*specials, *filter(None, [tokenizer.eos_token])]
        if not (end := _any_of(ends).search(closing)):
            raise self._unmaskable("puts no end token after the assistant's words")
        self._before_end = closing[: end.start()]
        # The token that opens the user's turn must not pass for the end of the turn before.
        openers = set(_any_of(ends).findall(start)[-1:]) - {end[0], tokenizer.eos_token}
        self._ends = _any_of([token for token in ends if token not in openers])

        self._header = ""
        with contextlib.suppress(ChatError):
            plain, prompt = self.render(probe[:1], None), self.render(probe[:1], None, prompts=True)
            self._header = prompt[len(plain) :] if prompt.startswith(plain) else ""

    def render(self, messages: list[Message], tools: Any, prompts: bool = False) -> str:
        try:
            return self._tokenizer.apply_chat_template(
                messages, tools=tools, tokenize=False, add_generation_prompt=prompts
            )
        except Exception as error:  # A template is a program, and may raise anything.
            raise ChatError(
                f"The chat template of {self._model} fails on this conversation ({error!s:.300}). "
                "Mend it, or use a model whose template takes such messages."
            ) from None

    def spans(self, messages: list[Message], tools: Any, text: str) -> list[Span]:
        """Return for each of the assistant's turns where in `text` its words start, and where its end token stops."""
        turns = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
        marker = _MARKER
        while marker in text:
            marker += str(len(marker))

        def around(chosen: list[int]) -> list[str]:
            marked = [self._saying(each, marker) if n in chosen else each for n, each in enumerate(messages)]
            try:
                return self.render(marked, tools).split(marker)
            except ChatError:
                return []

        if not turns:
            return []
        if spans := self._of_plain_turns(text, around(turns), [messages[turn].get("content") for turn in turns]):
            return spans
        for turn in turns:
            span = self._of_turn(text, around([turn])) or self._of_appended_turn(text, messages[: turn + 1], tools)
            if span is None:
                raise self._unmaskable(f"does not set message {turn} apart, with an end token after it")
            spans.append(span)
        return spans

    def _of_plain_turns(self, text: str, frames: list[str], contents: list[Any]) -> list[Span]:
        """One rendering settles all the turns if each is text that the template copies, as most are."""
        if len(frames) != len(contents) + 1 or not all(isinstance(content, str) for content in contents):
            return []
        if text != "".join(frame + content for frame, content in zip(frames, [*contents, ""], strict=True)):
            return []
        spans, start = [], len(frames[0])
        for content, after in zip(contents, frames[1:], strict=True):
            if (end := self._end_in(after)) is None:
                return []
            spans.append((start, start + len(content) + end))
            start += len(content) + len(after)
        return spans

    def _of_turn(self, text: str, frames: list[str]) -> Span | None:
        """Find a turn as that part of `text` which differs from a rendering with a marker for the turn."""
        if len(frames) != 2:
            return None
        before, after = frames
        if (end := self._end_in(after)) is None or not text.endswith(after[end:]):
            return None
        start, stop = len(before), len(text) - len(after) + end
        if not text.startswith(before):
            # Reasoning or a tool call may open otherwise than plain words do, but nothing earlier may differ.
            start = len(os.path.commonprefix([text, before]))  # noqa: RUF071 - These are no paths.
            if not self._opening.endswith(before[start:]):
                return None
            header = text.rfind(self._header, max(len(before) - len(self._opening), 0), start)
            start = header + len(self._header) if header >= 0 else start
        return (start, stop) if start < stop else None

    def _of_appended_turn(self, text: str, messages: list[Message], tools: Any) -> Span | None:
        """Find the last of `messages` as what it adds to its prompt, for when later turns need it as it is."""
        with contextlib.suppress(ChatError):
            prompt, whole = self.render(messages[:-1], tools, prompts=True), self.render(messages, tools)
            if self._header and prompt.endswith(self._header) and whole.startswith(prompt) and text.startswith(whole):
                ends = [end.end() for end in self._ends.finditer(whole, len(prompt))]
                if ends and not whole[ends[-1] :].strip():
                    return len(prompt), ends[-1]
        return None

    def _end_in(self, after: str) -> int | None:
        """Return where the end token stops in the text that follows the assistant's words."""
        end = self._ends.search(after)
        return end.end() if end and after[: end.start()].strip() in ("", self._before_end.strip()) else None

    def _saying(self, message: Message, words: str) -> Message:
        as_parts = self._needs_parts or isinstance(message.get("content"), list)
        kept = {key: value for key, value in message.items() if key not in _SPOKEN}
        return kept | {"content": [{"type": "text", "text": words}] if as_parts else words}

    def _unmaskable(self, cause: str) -> ChatError:
        return ChatError(
            f"The chat template of {self._model} {cause}, so the mask cannot be worked out. If a turn ends with "
            "plain text, name that with --end-token. Or else give a copy of the model's folder with another template."
        )


def _any_of(tokens: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")
