"""The Reader: the settings of one Stream, as the reader ops collect them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from recordkit.errors import RecordKitError
from recordkit.formats.fluid_tensors import unstack
from recordkit.runtime.open_readers import OpenReader
from recordkit.runtime.saved_positions import Identity, identity_of
from recordkit.runtime.scope import Scope, global_scope
from recordkit.stream.stream import Stream
from recordkit.stream.streamable import Streamable, mixture_of
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once

_Group: TypeAlias = "weakref.WeakKeyDictionary[Reader, Identity]"
_groups: weakref.WeakKeyDictionary[Reader, _Group] = weakref.WeakKeyDictionary()
_ungrouped: weakref.WeakKeyDictionary[Reader, None] = weakref.WeakKeyDictionary()
"""These readers were built since one was last read for the first time, and no reader op has been applied to them."""


class Reader:
    """What the reader ops take and return. It never changes; its position is in each scope that reads from it."""

    def __init__(
        self, examples: Streamable, stored_tensors: Callable[[], Streamable] | None, settings: Mapping[str, Any]
    ) -> None:
        self._examples, self._stored_tensors, self._settings = examples, stored_tensors, dict(settings)
        self._key = object()  # This stands for the reader in a scope, which must not keep it alive.
        _ungrouped[self] = None

    @computed_once
    def schema(self) -> Schema:
        """The fields that `read` gives."""
        schema = self._stream().schema
        if self._stored_tensors is None or is_batched(self):
            return schema
        return Schema({name: type.with_levels(max(type.levels - 1, 0)) for name, type in schema.items()})

    def state_dict(self, scope: Scope | None = None) -> dict[str, Any]:
        """The position in that scope, by default the global one, as a stream's state. `rt.save` includes it."""
        return opened_in(scope, self).state_dict()

    def load_state_dict(self, state: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Go on from a reader's or a stream's state, as `Stream.load_state_dict` does."""
        opened_in(scope, self).load_state_dict(state)

    def reset(self, scope: Scope | None = None) -> None:
        """Start the current epoch again. After EndOfData that changes nothing."""
        opened, stream = opened_in(scope, self), self._stream()
        stream.set_epoch(opened.stream.epoch)
        opened.load_state_dict(stream.state_dict() | {"version": opened.state_dict()["version"]})  # The order stays.

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._settings.items())
        return f"Reader({self._examples!r}{settings})"

    def _stream(self) -> Stream:
        if self._stored_tensors is None or is_batched(self):
            return self._examples.stream(**{"batch_size": 1, **self._settings})
        return self._stored_tensors().stream(batch_size=1, **self._settings).map(unstack)


def is_batched(reader: Reader) -> bool:
    return "batch_size" in reader._settings


def passes_of(reader: Reader) -> int:
    return reader._settings.get("epochs", 1)


def record_bytes_of(reader: Reader) -> float:
    return max(view.record_bytes for view in mixture_of(reader._examples).views)


def with_settings(reader: Reader, **settings: Any) -> Reader:
    """Return a reader with more settings, which are checked now so that a mistake is reported where it was made."""
    settings = reader._settings | settings
    reader._examples.stream(**{"batch_size": 1, **settings})
    _ungrouped.pop(reader, None)
    return Reader(reader._examples, reader._stored_tensors, settings)


def opened_in(scope: Scope | None, reader: Reader) -> OpenReader:
    """Return the reader as it stands in that scope, by default the global one."""
    readers = (scope or global_scope())._readers
    if opened := readers.by_key.get(reader._key):
        return opened
    if reader not in _groups:
        _form_group(reader)
    unread = {other: identity for other, identity in _groups[reader].items() if other._key not in readers.by_key}
    return readers.open(reader._key, reader, reader._stream(), unread)


def _form_group(first_read: Reader) -> None:
    """Number the readers that were built since another was first read. A later run numbers its own the same way."""
    group: _Group = weakref.WeakKeyDictionary()
    built = [reference() for reference in _ungrouped.keyrefs()]
    for reader in dict.fromkeys(filter(None, [*built, first_read])):
        _ungrouped.pop(reader, None)
        try:
            identity = identity_of(reader._stream().state_dict())
        except RecordKitError:
            if reader is first_read:
                raise
            continue  # That reader will report this itself, if it is ever read.
        group[reader] = identity._replace(number=sum(map(identity.has_order_of, group.values())))
    _groups.update(dict.fromkeys(group, group))
