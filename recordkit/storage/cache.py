"""Blocks of remote files, kept on local disk.

A block is the file `KEY-NUMBER.block`: its bytes, then a CRC32C of its name and bytes. So one that is damaged,
half-written or of another version of the cache is simply fetched again. The file `recordkit-cache.used` counts
the bytes, and its lock lets processes share the folder.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import warnings
from collections.abc import Iterator, Mapping

from recordkit.errors import RecordKitWarning, UsageError
from recordkit.kernels.checksum import crc32c
from recordkit.storage.paths import AnyPath, is_url, path_text

CacheOption = AnyPath | tuple[AnyPath, int] | None
"""A folder, or a folder and the most bytes that it may hold."""

BLOCK_BYTES = 256 << 10
DEFAULT_LIMIT = 10 << 30

_LEDGER = "recordkit-cache.used"
_BLOCK = re.compile(r"[0-9a-f]{32}-\d+\.block")


class DiskCache:
    """Drops the blocks that were used longest ago, and touches no other file in its folder."""

    def __init__(self, option: CacheOption) -> None:
        folder, limit = option if isinstance(option, tuple | list) and len(option) == 2 else (option, DEFAULT_LIMIT)
        if not isinstance(folder, str | os.PathLike) or is_url(folder) or not isinstance(limit, int) or limit <= 0:
            raise UsageError(f"cache={option!r} is not a local folder, or a pair such as ('/scratch/cache', 50 << 30).")
        self.folder, self.limit = os.path.abspath(path_text(folder)), limit
        self._has_warned = False

    def get(self, key: str, number: int) -> memoryview | None:
        name = f"{key}-{number}.block"
        try:
            with open(os.path.join(self.folder, name), "rb") as file:
                content = memoryview(file.read(BLOCK_BYTES + 4))
                with contextlib.suppress(OSError):  # the folder may be read-only
                    os.utime(file.fileno())
        except OSError:
            return None
        return content[:-4] if content[-4:] == _seal(name, content[:-4]) else None

    def put(self, key: str, blocks: Mapping[int, memoryview]) -> None:
        """Keep those blocks if that can be done. Reading works without them."""
        try:
            with self._locked_ledger() as ledger:
                for number, block in blocks.items():
                    if self._reserve(ledger, len(block) + 4):
                        name = f"{key}-{number}.block"
                        with open(os.path.join(self.folder, name), "wb") as file:
                            file.writelines([block, _seal(name, block)])
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                message = f"The cache {self.folder} cannot be written: {error.strerror}. Reading goes on without it."
                warnings.warn(message, RecordKitWarning, stacklevel=2)

    @contextlib.contextmanager
    def _locked_ledger(self) -> Iterator[int]:
        os.makedirs(self.folder, exist_ok=True)
        ledger = os.open(os.path.join(self.folder, _LEDGER), os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            yield ledger
        finally:
            fcntl.flock(ledger, fcntl.LOCK_UN)  # closing would not do, if a child was forked meanwhile
            os.close(ledger)

    def _reserve(self, ledger: int, size: int) -> bool:
        """Count `size` more bytes before they are written, so that a crash can only leave the count too high."""
        room = self.limit - size - 20
        if room < 0:
            return False
        count = os.pread(ledger, 20, 0)
        used = int(count) if len(count) == 20 and count.isdigit() else None
        if used is None or used > room:
            used = self._shrink_to(room * 9 // 10)  # by a tenth, so that the folder is seldom listed
        os.pwrite(ledger, b"%020d" % (used + size), 0)
        return True

    def _shrink_to(self, size: int) -> int:
        with os.scandir(self.folder) as entries:
            blocks = [(entry.stat(), entry.path) for entry in entries if _BLOCK.fullmatch(entry.name)]
        used = sum(status.st_size for status, _ in blocks)
        for status, path in sorted(blocks, key=lambda block: block[0].st_mtime_ns):
            if used <= size:
                break
            os.unlink(path)
            used -= status.st_size
        return used


def _seal(name: str, block: memoryview) -> bytes:
    return (crc32c(name.encode()) ^ crc32c(block)).to_bytes(4, "little")
