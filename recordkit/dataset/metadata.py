"""The metadata of several datasets that are taken as one."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from recordkit.errors import RecordKitWarning

TOKENIZERS = "tokenizers"
"""Under this key, each field of token ids has the name of its tokenizer."""
DIGESTS = "recordkit.tokenizer_digests"
"""Names tell little, as most files are called tokenizer.json. This key is stored too, but users are not shown it."""
BY_FIELD = (TOKENIZERS, DIGESTS)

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
        if self.key == DIGESTS:
            return "{} and {} have different {}, although of the same name".format(*self.names, what)
        return "{} and {} have different {}, {!r:.100} and {!r:.100}".format(*self.names, what, *self.values)

    def warn_if_confusing(self) -> None:
        """Warn if the same number means different things in the two datasets."""
        if self.is_of_classes:
            problem = "so one label may mean two classes. Convert their inputs together, in one run."
        elif self.key in BY_FIELD:
            problem = "so one id may mean two tokens. Convert their texts again, with one tokenizer."
        else:
            return
        warnings.warn(f"{self}, {problem}", RecordKitWarning, stacklevel=2)


class CommonMetadata:
    """What no two datasets disagree about. Tokenizers are compared field by field, by digest or else by name.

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
        disputes, digests = [], by_field(metadata, DIGESTS)
        known = {field for field, digest in digests.items() if self._first.get((DIGESTS, field), ("", ""))[1] == digest}
        for (key, field), value in _entries(metadata).items():
            first_name, first = self._first.setdefault((key, field), (name, value))
            # They are compared as text too, since NaN does not equal itself.
            if (key, field) in self._disputed or field in known or first == value or repr(first) == repr(value):
                continue
            self._disputed |= {(key, None)} if field is None else {(each, field) for each in BY_FIELD}
            disputes.append(Dispute(key, field, (first_name, name), (first, value)))
        return disputes

    def agreed(self) -> dict[str, Any]:
        metadata: dict[str, Any] = {}
        for (key, field), (_, value) in self._first.items():
            if (key, field) in self._disputed:
                continue
            if field is None:
                metadata.setdefault(key, value)
            else:
                metadata[key] = by_field(metadata, key) | {field: value}
        return metadata


def merged_metadata(datasets: Iterable[tuple[str, Mapping[str, Any]]], left_out: Collection[str]) -> dict[str, Any]:
    """Return what the named datasets agree on. Warn of classes that differ, and of tokenizers for fields in use."""
    common = CommonMetadata()
    for name, metadata in datasets:
        for dispute in common.add(name, metadata):
            if dispute.field not in left_out:
                dispute.warn_if_confusing()
    return common.agreed()


def joined_metadata(left: Mapping[str, Any], right: Mapping[str, Any]) -> dict[str, Any]:
    """Return the metadata of both sides of a join. Dicts are merged, and where the two differ the left one holds."""
    metadata = {**left, **right}
    for key, ours in left.items():
        if isinstance(ours, dict) and isinstance(theirs := metadata[key], dict):
            metadata[key] = theirs | ours
            is_lossy = repr(ours | theirs) != repr(ours | theirs | ours)
        else:
            metadata[key], is_lossy = ours, repr(ours) != repr(metadata[key])
        if is_lossy and key != DIGESTS:
            message = (
                f"Both sides of the join have {key!r} in their metadata. The other's, {right[key]!r:.100}, yields."
            )
            warnings.warn(message, RecordKitWarning, stacklevel=3)
    return metadata


def shown(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored metadata as users see it."""
    return {key: value for key, value in metadata.items() if key != DIGESTS}


def by_field(metadata: Mapping[str, Any], key: str) -> dict[str, Any]:
    """Return each field's value under a key of `BY_FIELD`. Users may put anything there, but only a dict has fields."""
    values = metadata.get(key)
    return values if isinstance(values, dict) else {}


def class_names_key(field: str) -> str:
    """Return the key in a dataset's metadata for the names of the classes that `field` numbers."""
    return "class_names" if field == "label" else f"{field}_class_names"


def class_names_of(metadata: Mapping[str, Any], field: str) -> list[Any] | None:
    names = metadata.get(class_names_key(field))
    return names if isinstance(names, list) else None


def fields_with_classes(metadata: Mapping[str, Any]) -> list[str]:
    fields = ("label" if key == "class_names" else key.removesuffix("_class_names") for key in metadata)
    return [field for field in dict.fromkeys(fields) if class_names_of(metadata, field) is not None]


def _entries(metadata: Mapping[str, Any]) -> dict[_Entry, Any]:
    entries: dict[_Entry, Any] = {}
    for key, value in metadata.items():
        if key in BY_FIELD and by_field(metadata, key):
            entries |= {(key, field): model for field, model in value.items()}
        else:
            entries[key, None] = value
    return entries
