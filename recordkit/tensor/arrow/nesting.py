"""What lies inside Arrow's nested types and arrays."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import types


def types_in(name: str, type: Any) -> Iterator[tuple[str, Any]]:
    """Yield the type and every type within it, each with the dotted name of the field that it belongs to.

    >>> [(name, str(type)) for name, type in types_in("chat", pa.list_(pa.struct({"id": pa.int8()})))][1:]
    [('chat', 'struct<id: int8>'), ('chat.id', 'int8')]
    """
    yield name, type
    if isinstance(type, pa.BaseExtensionType):
        yield from types_in(name, type.storage_type)
    elif types.is_map(type):
        yield from types_in(f"{name}.key", type.key_type)
        yield from types_in(f"{name}.value", type.item_type)
    elif types.is_struct(type):
        for member in type:
            yield from types_in(f"{name}.{member.name}", member.type)
    elif hasattr(type, "value_type"):
        yield from types_in(name, type.value_type)


def is_encoded(type: Any) -> bool:
    """Tell whether a type stores a value once, however often it occurs."""
    return types.is_dictionary(type) or types.is_run_end_encoded(type)


def is_view(type: Any) -> bool:
    return types.is_string_view(type) or types.is_binary_view(type)


def leaves_of(array: pa.Array) -> Iterator[pa.Array]:
    """Yield the arrays at the bottom of any lists and structs. Those of a slice may have more than its own values."""
    if isinstance(array, pa.ExtensionArray):
        yield from leaves_of(array.storage)
    elif types.is_struct(array.type):
        for member in array.flatten():
            yield from leaves_of(member)
    elif array.type.num_fields and not is_encoded(array.type):
        yield from leaves_of(array.values)
    else:
        yield array
