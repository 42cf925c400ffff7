"""The metadata of several datasets that are taken as one."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitWarning

TOKENIZERS = "tokenizers"
"""Under this key, each field of token ids has the name of its tokenizer."""

_Entry = tuple[str, str | None]
"""An entry is a key and, for a tokenizer, its field."""


class Dispute(NamedTuple):
    key: str
    field: str | None
    names: tuple[str, str]
    values: tuple[Any, Any]

    @property
    def is_of_classes(self) -> bool:
        return self.key.endswith("class_names")

    def __str__(self) -> str:
        what = self.key if self.field is None else f"tokenizers for {self.field!r}"
        return "{} and {} have different {}, {!r:.100} and {!r:.100}".format(*self.names, what, *self.values)

    def warn_if_confusing(self) -> None:
        """Warn if the same number means different things in the two datasets."""
        if self.is_of_classes:
            problem = "so one label may mean two classes. Convert their inputs together, in one run."
        elif self.key == TOKENIZERS:
            problem = "so one id may mean two tokens. Convert their texts again, with one tokenizer."
        else:
            return
        warnings.warn(f"{self}, {problem}", RecordKitWarning, stacklevel=2)


class CommonMetadata:
    """What no two datasets disagree about. Tokenizers are compared field by field.

    >>> common = CommonMetadata()
    >>> common.add("a", {"by": "me", "tokenizers": {"en": "gpt2", "de": "bert"}})
    []
    >>> print(*common.add("b", {"tokenizers": {"en": "gpt2", "de": "t5"}}))
    a and b have different tokenizers for 'de', 'bert' and 't5'
    >>> common.agreed()
    {'by': 'me', 'tokenizers': {'en': 'gpt2'}}
    """

    def __init__(self) -> None:
        self._first: dict[_Entry, tuple[str, Any]] = {}
        self._disputed: set[_Entry] = set()

    def add(self, name: str, metadata: Mapping[str, Any]) -> list[Dispute]:
        """Take in a dataset's metadata, and return the disputes that it is the first to raise."""
        disputes = []
        for entry, value in _entries(metadata).items():
            first_name, first = self._first.setdefault(entry, (name, value))
            # They are compared as text too, since NaN does not equal itself.
            if entry not in self._disputed and first != value and repr(first) != repr(value):
                self._disputed.add(entry)
                disputes.append(Dispute(*entry, (first_name, name), (first, value)))
        return disputes

    def agreed(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        for (key, field), (_, value) in self._first.items():
            if (key, field) in self._disputed:
                continue
            if field is None:
                metadata.setdefault(key, value)
            else:
                metadata[key] = tokenizers_in(metadata) | {field: value}
        return metadata


def merged_metadata(datasets: Iterable[tuple[str, Mapping[str, Any]]], left_out: Collection[str]) -> dict[str, Any]:
    """Return what the named datasets agree on. Warn of classes that differ, and of tokenizers for fields in use."""
    common = CommonMetadata()
    for name, metadata in datasets:
        for dispute in common.add(name, metadata):
            if dispute.field not in left_out:
                dispute.warn_if_confusing()
    return common.agreed()


def tokenizers_in(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Users may put anything under that key, and what is not a dict names no field."""
    models = metadata.get(TOKENIZERS)
    return models if isinstance(models, dict) else {}


def _entries(metadata: Mapping[str, Any]) -> dict[_Entry, Any]:
    entries: dict[_Entry, Any] = {}
    for key, value in metadata.items():
        if key == TOKENIZERS and tokenizers_in(metadata):
            entries |= {(key, field): model for field, model in value.items()}
        else:
            entries[key, None] = value
    return entries
