"""The Reader: the settings of one Stream, as the reader ops collect them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

from recordkit.formats.fluid_tensors import unstack
from recordkit.runtime.positions import Cursor
from recordkit.runtime.scope import Scope, global_scope
from recordkit.stream.stream import Stream, Streamable
from recordkit.tensor.schema import Schema


class Reader:
    """What the reader ops take and return. It never changes; its position is in each scope that reads from it."""

    def __init__(
        self, examples: Streamable, stored_tensors: Callable[[], Streamable] | None, settings: Mapping[str, Any]
    ) -> None:
        self._examples, self._stored_tensors, self._settings = examples, stored_tensors, dict(settings)
        self._key = object()  # stands for this reader in a scope, which must not keep it alive

    @functools.cached_property
    def schema(self) -> Schema:
        """The fields that `read` gives."""
        schema = self._stream().schema
        if self._stored_tensors is None or self._is_batched:
            return schema
        return Schema({name: type.with_levels(max(type.levels - 1, 0)) for name, type in schema.items()})

    def state_dict(self, scope: Scope | None = None) -> dict[str, Any]:
        """The position in that scope, by default the global one, as a stream's state. `rt.save` includes it."""
        return self._cursor(scope or global_scope()).state_dict()

    def load_state_dict(self, state: Mapping[str, Any], scope: Scope | None = None) -> None:
        """Go on from a reader's or a stream's state, as `Stream.load_state_dict` does."""
        self._cursor(scope or global_scope()).load_state_dict(state)

    def reset(self, scope: Scope | None = None) -> None:
        """Start the current epoch again. After EndOfData that changes nothing."""
        cursor, stream = self._cursor(scope or global_scope()), self._stream()
        stream.set_epoch(cursor.stream.epoch)
        cursor.load_state_dict(stream.state_dict())

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self._settings.items())
        return f"Reader({self._examples!r}{settings})"

    @property
    def _is_batched(self) -> bool:
        return "batch_size" in self._settings

    def _with(self, **settings: Any) -> Reader:
        """A reader with more settings, which are checked now so that a mistake is reported where it was made."""
        reader = Reader(self._examples, self._stored_tensors, {**self._settings, **settings})
        self._examples.stream(**{"batch_size": 1, **reader._settings})
        return reader

    def _stream(self) -> Stream:
        if self._stored_tensors is None or self._is_batched:
            return self._examples.stream(**{"batch_size": 1, **self._settings})
        return self._stored_tensors().stream(batch_size=1, **self._settings).map(unstack)

    def _cursor(self, scope: Scope) -> Cursor:
        return scope._positions.cursors.get(self._key) or scope._positions.open(self._key, self, self._stream())
