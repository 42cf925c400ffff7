"""Numbers and users' text as people read them, the same in the terminal and on a page."""

from __future__ import annotations

import re
from typing import Any

# Control characters, those that reorder or break a line, and the halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    r"""The text with every character that would act, rather than show, spelt out.

    >>> print(visible("\x1b[31mZoë\n"))
    \x1b[31mZoë\n
    """
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def size_text(size: float) -> str:
    """
    >>> size_text(999), size_text(52_340_000), size_text(999_999)
    ('999 B', '52.3 MB', '1.0 MB')
    """
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.95 or unit == "TB":
            break
        size /= 1000
    return f"{size:,.{0 if unit == 'B' else 1}f} {unit}"


def number_text(value: Any) -> str:
    """
    >>> number_text(1234567), number_text(0.123456), number_text(12345.678)
    ('1,234,567', '0.1235', '12,346')
    """
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
