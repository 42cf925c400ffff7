"""`--resize` and `--check-media`: each image and sound is decoded, so that a broken one is a bad row."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import threading
from collections.abc import Iterable, Iterator

from recordkit.conversion.blobs import BadFileError, with_blobs
from recordkit.conversion.loading import SUFFIX
from recordkit.conversion.sources.base import Doubts, Reject, Rows, warn
from recordkit.formats.media import IMAGE_EXTENSIONS, SOUND_EXTENSIONS, BrokenMediaError, media_held, media_type
from recordkit.tensor.batch import Batch

_REMEDY = "Mend the file, or go on past such rows with --bad-rows FILE."


@dataclasses.dataclass(frozen=True)
class Recoding:
    resize: int | None
    checks: bool

    def __post_init__(self) -> None:
        importlib.import_module("recordkit.formats.media.images")  # This tells of a missing extra before any work.

    def applied(
        self, read: Iterable[Rows], found: dict[str, str], threads: int, reject: Reject, doubts: Doubts
    ) -> Iterator[Rows]:
        """Yield the rows whose files are whole. `found` gains each field of files, with "image" or "audio"."""
        lock = threading.Lock()

        def recoded(name: str, content: bytes) -> bytes:
            try:
                content, has_lost = self._recoded(content, media_type(content).partition("/")[0] or found[name])
            except BrokenMediaError as error:
                raise BadFileError(f"{error}. {_REMEDY}") from None
            with lock:
                doubts[f"images in {name!r}", "had transparency or several frames, which JPEG drops"] += has_lost
            return content

        def parts_of(rows: Rows, names: list[str]) -> Iterator[Rows]:
            field, make = rows.batch.schema.field(names[0]), functools.partial(recoded, names[0])
            for part in with_blobs(rows, field.name, field, make, threads, reject):
                yield from parts_of(part, names[1:]) if names[1:] else [part]

        for rows in read:
            names = [name for name, type in rows.batch.schema.items() if type.element == "bytes"]
            found |= {name: kind for name in names if name not in found and (kind := _kind_of(rows.batch, name))}
            names = [name for name in names if name in found and (self.checks or found[name] == "image")]
            yield from parts_of(rows, names) if names else [rows]

    def warn_of_slips(self, found: dict[str, str]) -> None:
        images = [name for name, kind in found.items() if kind == "image"]
        hint = "Leave it out or, if a field has the paths of files, give --load FIELD too."
        if self.resize and not images:
            warn(f"--resize is ignored, as no field of bytes holds images. {hint}")
        elif self.checks and not found:
            warn(f"--check-media is ignored, as no field of bytes holds images or sounds. {hint}")
        elif self.resize and images[1:]:
            warn(
                f"--resize has made JPEGs of {' and '.join(map(repr, images))}. If one of those is a mask or a depth "
                "map, its values are blurred: convert it by itself, and join the two."
            )

    def _recoded(self, content: bytes, kind: str) -> tuple[bytes, bool]:
        """Return what to store, and whether that lacks more than detail."""
        from recordkit.formats.media.images import Picture

        if kind == "image" and self.resize:
            picture = Picture(content)
            return picture.as_jpeg(self.resize), picture.is_lost_in_jpeg
        if kind == "image":
            Picture(content).check()
        elif self.checks:
            from recordkit.formats.media.sounds import Sound

            Sound(content).check()
        return content, False


def _kind_of(batch: Batch, name: str) -> str | None:
    """Tell what a field holds by its content or, since that may be broken, by its name or the names of its files."""
    if held := media_held(batch[name]):
        return held
    names = ["." + name.rpartition(".")[2]]
    if batch.schema.get(paths := name.removesuffix(SUFFIX)) == "string":
        names += [path for path in batch[paths][:100].tolist() if path]
    for kind, extensions in ("image", IMAGE_EXTENSIONS), ("audio", SOUND_EXTENSIONS):
        if any(each.lower().endswith((f".{kind}", *extensions)) for each in names):
            return kind
    return None
