"""A tar's members in one pass, with no damage taken for the end."""

from __future__ import annotations

import tarfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from recordkit.limits import MAX_RECORD_BYTES


def files_in_tar(stream: BinaryIO) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    """Yield each member that is not a folder. Damage raises `tarfile.TarError`."""
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictTarInfo, ignore_zeros=True, encoding="utf-8") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # The list would grow with the archive.
            if not member.isdir():
                yield tar, member
            _pass_content(tar)


def content_of(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """Open the member that was yielded last."""
    if not member.isfile():
        raise tarfile.ReadError(
            f"{member.name!r} is a link or a device; tar -h --hard-dereference stores what links name"
        )
    return tar.extractfile(member)  # type: ignore[return-value]


def bytes_in(tar: Any, member: tarfile.TarInfo) -> bytes:
    """Read the member that was yielded last. For a small one, opening it would take longer than this does."""
    is_plain = member.isfile() and not member.issparse()
    return tar.fileobj.read(member.size) if is_plain else content_of(tar, member).read()


def _pass_content(tar: Any) -> None:
    """Read on to the next header. tarfile would not notice the end, and spin through any size that a header claims."""
    while (left := tar.offset - tar.fileobj.tell()) > 0:
        if not tar.fileobj.read(min(left, 1 << 20)):
            raise tarfile.ReadError("it is cut short")


class _StrictTarInfo(tarfile.TarInfo):
    """tarfile takes a damaged or cut-off header for the archive's end, unless it is told otherwise."""

    @classmethod
    def fromtarfile(cls, tar: Any) -> _StrictTarInfo:
        try:
            header = super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            tar.is_at_end_mark = True
            raise
        except tarfile.HeaderError as error:
            is_end = isinstance(error, tarfile.EmptyHeaderError)  # type: ignore[attr-defined]
            if is_end and getattr(tar, "is_at_end_mark", False):
                raise
            raise tarfile.ReadError("it is cut short" if is_end else str(error)) from None
        except ValueError as error:  # An extended header holds text where a number belongs.
            raise tarfile.ReadError(f"invalid header ({error!s:.100})") from None
        tar.is_at_end_mark = False
        return header

    def _proc_member(self, tar: Any) -> Any:
        # A long name or other extended header is about to be read whole.
        if self.size < 0 or (self.size > MAX_RECORD_BYTES and not self.isfile()):
            raise tarfile.ReadError(f"the header of {self.name!r} is beyond the limit of {MAX_RECORD_BYTES >> 20} MiB")
        return super()._proc_member(tar)  # type: ignore[misc]
