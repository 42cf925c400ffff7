"""MXNet's .idx file, which has a line with a key and an offset for each record."""

from __future__ import annotations

import io
import itertools
import re
import warnings

import numpy as np

from recordkit.errors import RecordKitWarning
from recordkit.storage.files import InputFile, OutputFile

EXTENSION, INDEX_EXTENSION = ".rec", ".idx"
_LISTING_LINE = re.compile(r"^[^\S\n]*[^\s#].*", re.MULTILINE)
_MALFORMED_LINE = re.compile(r"^[^\S\n]*(?!\S+[^\S\n]+[+-]?[0-9]{1,18}(?![^\s#]))[^\s#].*", re.MULTILINE)


def takes_index(file: InputFile | OutputFile) -> bool:
    """Under other names, such as `train.0` and `train.1`, several files would claim one index."""
    return file.name.lower().endswith(EXTENSION)


def index_of(file: InputFile) -> InputFile | None:
    return file.sibling(INDEX_EXTENSION) if takes_index(file) else None


def check_index(file: InputFile, index: InputFile, offsets: np.ndarray) -> int:
    """Warn unless the index lists just these offsets. If it goes on from the file's end, count the records cut off."""
    try:
        text = _text(index, len(offsets))
        listed = _column(text, 1)
    except ValueError as error:
        warn_of_index(file, f"{index.name} {error}")
        return 0
    ascending = np.sort(listed)
    if np.array_equal(ascending, offsets):
        return 0
    is_cut = np.array_equal(ascending[: len(offsets) + 1], np.append(offsets, file.size))
    problem = "is wrong"
    if len(listed) != len(offsets):
        cut = ", so that may be cut off" * is_cut
        problem = f"lists {len(listed):,} records, but {file.name} has {len(offsets):,}{cut}"
    warn_of_index(file, f"{index.name} {problem}: {_first_faults(text, listed, offsets)}")
    return len(listed) - len(offsets) if is_cut else 0


def keys_of(index: InputFile, offsets: np.ndarray) -> np.ndarray | None:
    """Return the key of the record at each offset, or None unless the index gives each a whole number."""
    try:
        text = _text(index, len(offsets))
        keys, listed = _column(text, 0), _column(text, 1)
    except ValueError:
        return None
    order = listed.argsort()
    return keys[order] if np.array_equal(listed[order], offsets) else None


def warn_of_index(file: InputFile, problem: str) -> None:
    warnings.warn(
        f"{problem}. The records were found by a scan instead. "
        f"For a copy with a correct index, run: recordkit repair {file.name} -o FIXED.rec",
        RecordKitWarning,
        stacklevel=2,
    )


def _text(index: InputFile, records: int) -> str:
    if index.size > 64 * records + (1 << 20):
        raise ValueError(f"is far too large to be the index of {records:,} records")
    return index.read(0, index.size).decode("utf-8-sig", "replace")


def _column(text: str, column: int) -> np.ndarray:
    if not _LISTING_LINE.search(text):
        return np.empty(0, np.int64)
    try:
        return np.loadtxt(io.StringIO(text), np.int64, usecols=column, ndmin=1)
    except ValueError:
        line = _MALFORMED_LINE.search(text)
        raise ValueError("is not lines of a key and an offset" + (f": see {_named(line)}" if line else "")) from None


def _first_faults(text: str, listed: np.ndarray, offsets: np.ndarray) -> str:
    """Describe the first line that lists no further record, and the first record that no line lists."""
    faults, is_repeat = [], np.ones(len(listed), bool)
    is_repeat[np.unique(listed, return_index=True)[1]] = False
    if len(wrong := np.flatnonzero(is_repeat | ~np.isin(listed, offsets))):
        line = next(itertools.islice(_LISTING_LINE.finditer(text), wrong[0], None))
        fault = "repeats an offset" if is_repeat[wrong[0]] else "gives an offset at which no record starts"
        faults.append(f"{_named(line)}, {fault}" + f" (the first of {len(wrong):,} bad lines)" * (len(wrong) > 1))
    if len(absent := np.flatnonzero(~np.isin(offsets, listed))):
        faults.append(f"it does not list record {absent[0]} at byte {offsets[absent[0]]}")
    return ", and ".join(faults)


def _named(line: re.Match[str]) -> str:
    number = line.string.count("\n", 0, line.start()) + 1
    return f"line {number}, {' '.join(line[0][:60].split())!r}"
