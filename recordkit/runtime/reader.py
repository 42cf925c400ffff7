"""The Reader: the settings of one Stream, as the reader ops collect them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from recordkit.formats.fluid_tensors import unstack
from recordkit.runtime.open_readers import OpenReader
from recordkit.runtime.scope import Scope, global_scope
from recordkit.stream.stream import Stream, Streamable, mixture_of
from recordkit.tensor.schema import Schema
from recordkit.threads import computed_once


class Reader:
    """What the reader ops take and return. It never changes; its position is in each scope that reads from it."""

    def __init__(
        self, examples: Streamable, stored_tensors: Callable[[], Streamable] | None, settings: Mapping[str, Any]
    ) -> None:
        self._examples, self._stored_tensors, self._settings = examples, stored_tensors, dict(settings)
        self._key = object()  # This stands for the reader in a scope, which must not keep it alive.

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
        opened.load_state_dict(stream.state_dict())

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
    return Reader(reader._examples, reader._stored_tensors, settings)


def opened_in(scope: Scope | None, reader: Reader) -> OpenReader:
    """Return the reader as it stands in that scope, by default the global one."""
    readers = (scope or global_scope())._readers
    return readers.by_key.get(reader._key) or readers.open(reader._key, reader, reader._stream())
