"""Names of fields in which `*` stands for any text, as `C*` does for `C1` to `C26`.

A name is such a pattern only if no field has it as it stands.
"""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

Value = TypeVar("Value")


def matches(pattern: str, name: str) -> bool:
    return pattern == name or ("*" in pattern and bool(_compiled(pattern).match(name)))


def may_match_within(pattern: str, name: str) -> bool:
    """Tell whether a pattern may match this dotted name, a field inside it, or an object around it.

    >>> [may_match_within("meta.*_id", name) for name in ("meta", "meta.user", "meta.user_id", "id")]
    [True, True, True, False]
    """
    start = pattern.partition("*")[0]
    return "*" in pattern and (name.startswith(start) or start.startswith(f"{name}."))


def expanded(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """Put in each pattern's place the names that it matches, in their order. One that matches none stays as it is.

    >>> expanded(["label", "C*", "a*", "x*"], ["C1", "C2", "a*", "ab", "label"])
    ['label', 'C1', 'C2', 'a*', 'x*']
    """
    return [name for pattern in patterns for name in _matched(pattern, names) or [pattern]]


def expanded_keys(values: Mapping[str, Value], names: Collection[str]) -> Mapping[str, Value]:
    """Work like `expanded` on the keys. Where several fit, a name beats a pattern, and a longer pattern a shorter.

    >>> expanded_keys({"C1": "int8", "C*": "string", "*": "float32"}, ["I1", "C1", "C2"])
    {'I1': 'float32', 'C1': 'int8', 'C2': 'string'}
    """
    if not (patterns := sorted((key for key in values if "*" in key), key=lambda key: len(key) - key.count("*"))):
        return values
    found = {pattern: matched for pattern in patterns if (matched := _matched(pattern, names))}
    by_name = {name: values[pattern] for pattern, matched in found.items() for name in matched}
    return by_name | {key: value for key, value in values.items() if key not in found}


def _matched(pattern: str, names: Collection[str]) -> list[str]:
    return [] if "*" not in pattern or pattern in names else list(filter(_compiled(pattern).match, names))


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(fnmatch.translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)))  # Only the star is special.
