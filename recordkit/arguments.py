"""Checks on what users pass."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from recordkit.errors import UsageError, suggest


class Unset(int):
    """The default of an option, as distinct from the same number when a user has given it."""


def whole_number(name: str, value: Any, least: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or (least is not None and int(value) < least):
        bound = "" if least is None else f" of at least {least}"
        raise UsageError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)


def count_or_none(name: str, value: Any) -> int | None:
    return None if value is None else whole_number(name, value, least=1)


def one_of(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r}. {suggest(value, choices)}")
    return value


def proportions(name: str, values: Any) -> list[float]:
    """Numbers that are not negative and not all zero."""
    try:
        shares = [float(value) for value in values]
    except (TypeError, ValueError):
        shares = []
    if not all(0 <= share < float("inf") for share in shares) or not any(shares):
        raise UsageError(f"{name} must be a list of numbers, none negative and not all zero, not {values!r}.")
    return shares
