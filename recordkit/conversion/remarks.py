"""What the user must hear about the search for inputs: the files that were left out, and any other doubts."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from recordkit.conversion.sources.base import Source, parts_below, warn
from recordkit.conversion.sources.kinds import TABLE_KINDS, kind_by_name

_HOLDS_NO_RECORDS = re.compile(
    r"\._.*|_(?:success|(?:common_)?metadata|(?:committed|started)_.*|delta_log)|.*\.(?:crc|md5|sha256)|property"
    r"|(?:readme|licen[cs]e|changelog)(?:\.md|\.txt|\.rst)?|thumbs\.db|desktop\.ini|__MACOSX"
    r"|dataset_(?:infos?|dict)\.json|cache-\w+\.arrow|recordkit-(?:manifest|unfinished)\.json",
    re.IGNORECASE,
)
_INDEXES = (".idx", ".index", ".lst")


class Remarks:
    """They wait until all inputs are found, so that files in archives can be given the names that users know."""

    def __init__(self) -> None:
        self.left_out: list[str] = []
        self.doubts: list[str] = []

    def note_left_out(self, folder: str, paths: Sequence[str], read: Sequence[str]) -> None:
        """Note the files below a folder that are not read, unless they are known to hold no records."""
        if unread := set(paths).difference(read):
            indexed = {*read, *(os.path.splitext(path)[0] for path in read)}
            self.left_out += [path for path in paths if path in unread and _may_hold_records(folder, path, indexed)]

    def add_renamed(self, other: Remarks, old: str, new: str) -> None:
        self.left_out += [path.replace(old, new) for path in other.left_out]
        self.doubts += [doubt.replace(old, new) for doubt in other.doubts]

    def report(self, sources: Sequence[Source]) -> None:
        """Warn of it all. A file that is among the sources, because it was also given by name, is not left out."""
        named = {source.name for source in sources}
        if paths := [path for path in dict.fromkeys(self.left_out) if path not in named]:
            shown = sorted(paths, key=lambda path: kind_by_name(path) not in TABLE_KINDS)[:3]
            warn(
                f"Files that are hidden, or unlike the rest of their folder, are left out, {len(paths):,} in all: "
                f"{', '.join(shown)}{' and others' if paths[3:] else ''}. To convert one, give its own path."
            )
        for doubt in self.doubts:
            warn(doubt)


def _may_hold_records(folder: str, path: str, indexed: set[str]) -> bool:
    *folders, name = parts_below(folder, path)
    if _HOLDS_NO_RECORDS.fullmatch(name) or {".git", ".cache", "__MACOSX"}.intersection(folders):
        return False
    if any(part.startswith(".") for part in (*folders, name)):
        return kind_by_name(name) is not None
    stem, extension = os.path.splitext(path)
    return not (extension in _INDEXES and stem in indexed)
