"""Reading a file from front to back in large blocks, as it is stored or through gzip or zlib."""

from __future__ import annotations

import bisect
import zlib
from collections.abc import Generator, Iterator

import numpy as np

from recordkit.storage.files import InputFile

GZIP_MAGIC = b"\x1f\x8b\x08"

_BLOCK_BYTES = 4 << 20
_REMOTE_BLOCK_BYTES = 32 << 20
_DEFLATED_BYTES = 64 << 10
_INFLATED_BYTES = 1 << 20
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class FileContent:
    """A file's bytes are read through windows, which are cheap while their offsets ascend."""

    codec: str | None = None
    """What compresses the whole file."""
    failure: str | None = None
    """Why the content ends before the file does, once a window has reached that point."""

    def __init__(self, file: InputFile) -> None:
        self.file, self._start, self._block = file, 0, np.empty(0, np.uint8)
        self._ahead = _REMOTE_BLOCK_BYTES if file.is_remote else _BLOCK_BYTES

    def limit_read_ahead(self, size: int) -> None:
        """From now on, keep at most about that many bytes beyond a window."""
        self._ahead = min(self._ahead, size)

    def window(self, offset: int, size: int) -> np.ndarray:
        """That many bytes of the content, or as many as it has left."""
        size = max(min(size, self.file.size - offset), 0)
        if size and not self._start <= offset <= self._start + len(self._block) - size:
            # The blocks start small, for the sake of a reader that wants only the first records.
            block_bytes = size + min(2 * offset, self._ahead)
            (self._block,) = self.file.read_ranges([(offset, min(block_bytes, self.file.size - offset))])
            self._start = offset
        return self._block[offset - self._start :][:size]

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        """Return the range of the stored file that holds a range of the content."""
        return start, stop

    def forget(self) -> None:
        """Drop what has been read, and from now on read past any cache."""
        self.file, self._start, self._block = self.file.afresh(), 0, np.empty(0, np.uint8)

    def pass_failure(self) -> None:
        """Let the content go on after `failure`, if any more of it can be found."""


class InflatedContent(FileContent):
    """The content of one or more gzip members or zlib streams. Going back starts again from the first."""

    def __init__(self, file: InputFile, codec: str) -> None:
        super().__init__(file)
        self.codec, self._stored, self._ahead = codec, FileContent(file), _BLOCK_BYTES
        self._restart()

    def limit_read_ahead(self, size: int) -> None:
        super().limit_read_ahead(size // 2)
        self._stored.limit_read_ahead(size // 2)

    def _restart(self) -> None:
        self._start, self._block, self._is_at_end, self.failure = 0, np.empty(0, np.uint8), False, None
        self._ends, self._positions = [0], [0]  # of each piece, in the content and in the file
        self._member, self._pieces = 0, self._inflate(0)

    def window(self, offset: int, size: int) -> np.ndarray:
        if offset < self._start:
            self._restart()
        end = self._start + len(self._block)
        if end < offset + size and not self._is_at_end:
            parts = [self._block[offset - self._start :].data]
            for position, piece in self._pieces:
                parts.append(memoryview(piece)[max(offset - end, 0) :])
                end += len(piece)
                self._ends.append(end)
                self._positions.append(position)
                if end <= offset:
                    parts.clear()
                if end >= offset + size + self._ahead:
                    break
            else:
                self._is_at_end = True
            self._start, self._block = min(offset, end), np.frombuffer(b"".join(parts), np.uint8)
        return self._block[offset - self._start :][:size]

    def extent(self, start: int, stop: int) -> tuple[int, int]:
        first, last = bisect.bisect_right(self._ends, start) - 1, bisect.bisect_left(self._ends, stop)
        is_to_the_end = self._is_at_end and stop >= self._ends[-1]
        begin = min(self._positions[first], self.file.size - 1)
        return begin, self.file.size if is_to_the_end else self._positions[min(last, len(self._ends) - 1)]

    def forget(self) -> None:
        self._stored.forget()
        self._restart()

    def pass_failure(self) -> None:
        members = (at for at in self._gzip_magics(self._member + 1) if self._is_whole_member(at))
        if (member := next(members, None)) is not None:
            self._ends.append(self._ends[-1])
            self._positions.append(member)
            self._pieces, self._is_at_end = self._inflate(member), False
        self.failure = None

    def give_up(self) -> int:
        """End the content with what has been inflated so far, and return its size."""
        self._is_at_end = True
        return self._ends[-1]

    def _inflate(self, position: int) -> Iterator[tuple[int, bytes]]:
        try:
            while position < self.file.size:
                self._member = position
                position = yield from self._inflate_member(position)
        except zlib.error as error:
            self.failure = f"the {self.codec} data is damaged ({str(error).rpartition(': ')[2]})"
        except EOFError:
            self.failure = f"the {self.codec} data is cut off"

    def _inflate_member(self, position: int) -> Generator[tuple[int, bytes], None, int]:
        """Each piece with the position reached, and at last the member's end."""
        inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        while not inflater.eof:
            stored, before = self._stored.window(position, _DEFLATED_BYTES), inflater.copy()
            try:
                piece = inflater.decompress(stored.data, _INFLATED_BYTES)
            except zlib.error:
                yield position + len(stored), _inflated_before_error(before, stored)
                raise
            if not (piece or len(stored) or inflater.eof):
                raise EOFError
            position += len(stored) - len(inflater.unused_data if inflater.eof else inflater.unconsumed_tail)
            yield position, piece
        return position

    def _gzip_magics(self, position: int) -> Iterator[int]:
        for start in range(position, self.file.size, _BLOCK_BYTES):
            block, at = self._stored.window(start, _BLOCK_BYTES + 2).tobytes(), -1
            while (at := block.find(GZIP_MAGIC, at + 1)) >= 0:
                yield start + at

    def _is_whole_member(self, position: int) -> bool:
        """A gzip file inside a record shows through too, but neither a member nor the end comes after it."""
        try:
            for end, _ in self._inflate_member(position):
                position = end
        except (zlib.error, EOFError):
            return False
        return GZIP_MAGIC.startswith(self._stored.window(position, len(GZIP_MAGIC)).tobytes())


def _inflated_before_error(inflater: zlib._Decompress, stored: np.ndarray) -> bytes:
    """zlib drops all the output of a call that fails, so this goes over the same input a byte at a time."""
    pieces = []
    try:
        for at in range(len(stored)):
            pieces.append(inflater.decompress(stored.data[at : at + 1]))
    except zlib.error:
        pass
    return b"".join(pieces)
