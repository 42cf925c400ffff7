"""What the user is told when the operating system or a server says no."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Iterator, Sequence

from recordkit.errors import StorageError


class MissingFileError(StorageError, FileNotFoundError):
    """There is nothing at a path."""


class ForbiddenError(StorageError, PermissionError):
    """A server refuses access, which some also say of a file that is not there."""


class ExistingFileError(StorageError, FileExistsError):
    """An output is there already, and may not be replaced."""


_REMEDIES = {
    errno.ENOENT: "Check the path.",
    errno.ENOTDIR: "A part of the path is a file, not a folder. Check the path.",
    errno.EISDIR: "Give the name of a file.",
    errno.ENAMETOOLONG: "Use a shorter name.",
    errno.EACCES: "Check the permissions of the file and its folder.",
    errno.EPERM: "Check the permissions of the file and its folder.",
    errno.EROFS: "Write to another disk.",
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EFBIG: "Write shards (--shard-size), or to another disk.",
    errno.EMFILE: "Close some files, or raise the limit with ulimit -n.",
}


def failure(name: str, action: str, error: OSError) -> StorageError:
    """The error for an `action`, such as "read", that the operating system refused."""
    remedy = _REMEDIES.get(error.errno or 0, "Check the disk, then try again.")
    kind = MissingFileError if isinstance(error, FileNotFoundError) else StorageError
    return kind(f"{name}: cannot be {action}: {error.strerror or error}. {remedy}")


@contextlib.contextmanager
def explained(name: str, action: str) -> Iterator[None]:
    """Turn an OSError in the block into its `failure`."""
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        raise failure(name, action, error) from None


def missing(name: str, remedy: str = "Check the path.") -> MissingFileError:
    return MissingFileError(f"{name}: there is no such file or folder. {remedy}")


def existing(name: str) -> ExistingFileError:
    return ExistingFileError(f"{name} already exists. Choose another name, or pass overwrite=True (--overwrite).")


def not_a_file(name: str) -> StorageError:
    return StorageError(f"{name} is a folder. Give the name of a file.")


def changed(name: str) -> StorageError:
    return StorageError(
        f"{name} has changed since it was opened: it was replaced, cut or removed. "
        "Open it again, and leave it alone while it is being read."
    )


def outside(name: str, file_size: int, ranges: Sequence[tuple[int, int]]) -> StorageError:
    offset, size = next((at, n) for at, n in ranges if not 0 <= int(at) <= int(at) + int(n) <= file_size)
    return StorageError(
        f"{name}, byte {offset}: {size:,} bytes are needed, but the file ends at byte {file_size}. Copy it again."
    )
