"""A sound file as mono samples. libsndfile decodes, and libsoxr resamples."""

from __future__ import annotations

import functools
import io
import re

import numpy as np

from recordkit.formats.media import BrokenMediaError, media_type, missing_extra, unknown_content
from recordkit.limits import MAX_SOUND_SAMPLES

try:
    import soundfile
    import soxr
except ModuleNotFoundError as error:
    raise missing_extra(error) from None

# libsndfile reads whatever is left of a file that was cut short, and only its log tells.
_STATED_SIZE = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)")
_LACKS_ITS_END = "lacks an end-of-stream bit"
_UNKNOWN_SIZE = 0x7F000000  # A WAV that was written to a pipe states at least this.
_HEADER_BYTES = 64  # Some writers count the header as data.
_MP3_LENGTH = re.compile(rb"\xff.{10,40}?(?:Xing|Info|VBRI)", re.DOTALL)
_MORE_MP3 = re.compile(rb"\xff[\xe0-\xff]|(?:TAG.{125})?ID3", re.DOTALL)
_MP3_PADDING_BYTES = 3000  # The last two frames may hold nothing but the encoder's padding.
_OGG_START, _OGG_PAGE = b"OggS\0\2", b"OggS\0\0"
_SPHERE_LENGTH = re.compile(rb"NIST_1A.{0,1000}?sample_count -i (\d{1,18})", re.DOTALL)


class Sound:
    """A sound of which only the header has been read."""

    def __init__(self, content: bytes) -> None:
        self._content, self._stream, self.type = content, io.BytesIO(content), media_type(content)
        if not self.type.startswith("audio/"):
            raise unknown_content(content, "WAV, FLAC, Ogg, MP3 or other sound that can be decoded")
        try:
            self._file = soundfile.SoundFile(self._stream)
        except soundfile.LibsndfileError as error:
            raise _broken(error.error_string) from None
        self.rate: int = self._file.samplerate
        self.channels: int = self._file.channels
        self._frames: int = self._file.frames
        # The library guesses the length of an MP3 that does not state it from the first frame, and stops there.
        self._is_guessed = self._file.format == "MP3" and not _MP3_LENGTH.search(content, 0, self._stream.tell() + 2048)
        if self._frames == (1 << 63) - 1:
            raise BrokenMediaError("the sound does not state its length, as after a cut or writing to a pipe")

    def seconds(self) -> float:
        """Return its length, by the header if that states it."""
        return (len(self.samples()) if self._is_guessed else self._frames) / self.rate

    def samples(self, rate: int | None = None) -> np.ndarray:
        """Return the mean of the channels as float32, with so many samples a second, or else as it was recorded."""
        count = max(self._frames * self.channels, self._frames * (rate or 0) // self.rate)
        if count > MAX_SOUND_SAMPLES:
            raise BrokenMediaError(f"the sound would take {count:,} samples, and the limit is {MAX_SOUND_SAMPLES:,}")
        try:
            with self._file as file:
                frames = file.read(self._frames, "float32", always_2d=True)
                self._require_all_read(file.format)
                self._require_whole(len(frames), file.extra_info)
        except soundfile.LibsndfileError as error:
            raise _broken(error.error_string) from None
        mono = functools.reduce(np.add, frames.T) / np.float32(self.channels)  # mean() is slow along a short axis.
        return mono if rate in (None, self.rate) else soxr.resample(mono, self.rate, rate)

    def check(self) -> None:
        """Raise unless all of it can be decoded."""
        self.samples()

    def _require_all_read(self, format: str) -> None:
        content, left = self._content, len(self._content) - self._stream.tell()
        has_more = format == "MP3" and _MORE_MP3.match(content, len(content) - left)
        if has_more and self._is_guessed and left > len(content) / 100:
            raise BrokenMediaError("the MP3 has a variable bit rate and does not state its length")
        is_chained = format == "OGG" and 0 < content.find(_OGG_PAGE) < content.rfind(_OGG_START)
        if is_chained or (has_more and not self._is_guessed and left > _MP3_PADDING_BYTES):
            raise BrokenMediaError("several sounds were joined end to end, and only the first can be read")

    def _require_whole(self, frames: int, log: str) -> None:
        stated, found = map(int, sizes.groups()) if (sizes := _STATED_SIZE.search(log)) else (0, 0)
        if found + _HEADER_BYTES < stated < _UNKNOWN_SIZE or _LACKS_ITS_END in log:
            raise _broken("it is cut short")
        expected = int(match[1]) if (match := _SPHERE_LENGTH.match(self._content)) else self._frames
        if frames < expected and not self._is_guessed:
            raise _broken(f"only {frames:,} of its {expected:,} samples can be read")
        if not frames and "Unknown chunk marker" in log:
            raise _broken("its header was never finished")


def _broken(cause: str) -> BrokenMediaError:
    return BrokenMediaError(f"the sound is broken ({cause.removeprefix('Error : ').rstrip('.')})")
