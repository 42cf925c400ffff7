"""Choosing an Arrow table's columns, and refusing those that no field can hold, by their types alone.

This comes before anything touches the data, because some of Arrow's own functions crash on a union.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyarrow as pa
from pyarrow import types

from recordkit.errors import BadValueError
from recordkit.tensor.arrow.nesting import types_in

Wants = Callable[[str], bool]
"""This tells by its dotted name whether a field or an object is to be read."""


def refusal(name: str, problem: str) -> BadValueError:
    return BadValueError(name, 0, f"{problem} Change it, or leave it out with --columns.")


def check_types(schema: pa.Schema) -> None:
    """Refuse the first field whose type has no counterpart."""
    for field in schema:
        for name, type in types_in(field.name, field.type):
            if _has_no_counterpart(type):
                raise refusal(name, f"the Arrow type {type} has no counterpart here.")


def without_obstacles(field: pa.Field, name: str, wants: Wants) -> pa.Field | None:
    """Return the field without the members that would be refused and are not wanted, or None if nothing is left."""
    type = field.type
    if not any(_has_no_counterpart(inner) for _, inner in types_in(name, type)):
        return field
    if not wants(name):
        return None
    if types.is_struct(type):
        members = (without_obstacles(member, f"{name}.{member.name}", wants) for member in type)
        return field.with_type(pa.struct([member for member in members if member is not None]))
    if types.is_list(type) or types.is_large_list(type) or types.is_fixed_size_list(type):
        return field.with_type(pa.large_list(without_obstacles(type.value_field, name, wants)))
    return field


def _has_no_counterpart(type: Any) -> bool:
    return types.is_union(type) or str(type) in ("month_interval", "day_time_interval", "month_day_nano_interval")
