"""Sizes as people type them."""

from __future__ import annotations

import re
from fractions import Fraction

from recordkit.errors import UsageError


def parse_size(size: int | str) -> int:
    """A positive number of bytes.

    >>> parse_size("256MB"), parse_size("1.5 GiB"), parse_size("64k"), parse_size(1000)
    (256000000, 1610612736, 64000, 1000)
    """
    if match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower()):
        number, prefix, binary = match.groups()
        if count := int(Fraction(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " ")):
            return count
    raise UsageError(f"{size!r} is not a size. Give a number of bytes above 0, or text such as 256MB or 1GiB.")
