"""Warnings that may hold for each of a thousand parts, and are given twice at most."""

from __future__ import annotations

import warnings

from recordkit.dataset.display import counted
from recordkit.errors import RecordKitWarning


class Repeats:
    """It warns at once of the first file of which something is true, and sums up the others in `report`."""

    def __init__(self) -> None:
        self._files: dict[str, list[tuple[str, int]]] = {}

    def warn(self, name: str, finding: str, message: str, count: int = 0) -> None:
        """`finding` is a clause that is true of the file `name`, `count` times if it can be counted."""
        files = self._files.setdefault(finding, [])
        if not files:
            warnings.warn(message, RecordKitWarning, stacklevel=2)
        files.append((name, count))

    def report(self) -> None:
        for finding, ((first, _), *others) in self._files.items():
            if others:
                total = sum(count for _, count in others)
                warnings.warn(
                    f"As in {first}, {finding}{f' ({total:,} more)' * bool(total)} in "
                    f"{counted(len(others), 'other file')}, starting with {others[0][0]}. The same advice holds.",
                    RecordKitWarning,
                    stacklevel=2,
                )
