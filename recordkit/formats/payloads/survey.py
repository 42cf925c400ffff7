"""Choosing a payload for a file's records, and learning its schema from all of them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable

from recordkit.errors import RecordKitError, RecordKitWarning, UsageError, suggest
from recordkit.formats.payloads.base import Decoder, RawBytes
from recordkit.formats.payloads.fluid import LoDTensorRecords
from recordkit.formats.payloads.images import Faces, ImageRecords
from recordkit.formats.payloads.sagemaker import SageMakerRecords
from recordkit.formats.payloads.tf_example import TFExamples
from recordkit.kernels.spans import Spans

DECODERS: dict[str, Callable[[], Decoder]] = {
    "bytes": RawBytes,
    "lod_tensors": functools.partial(LoDTensorRecords, splits=True),
    "stored_tensors": functools.partial(LoDTensorRecords, splits=False),
    "irheader": ImageRecords,
    "insightface": Faces,
    "tf_example": functools.partial(TFExamples, with_lists=False),
    "tf_sequence_example": functools.partial(TFExamples, with_lists=True),
    "sagemaker_record": SageMakerRecords,
}


class Survey:
    """Tries one payload on a file's records in turn. A guess that fails gives way to bytes; a choice raises."""

    def __init__(self, path: str, payload: str, is_guess: bool) -> None:
        if payload not in DECODERS:
            raise UsageError(f"There is no payload {payload!r}. {suggest(payload, DECODERS)}")
        self._path, self.is_guess, self._decoder = path, is_guess, DECODERS[payload]()
        self._records, self._has_warned = 0, False

    @property
    def decoder(self) -> Decoder:
        """For the records so far."""
        return self._decoder if self._decoder.is_evident or not self.is_guess else RawBytes()

    def add(self, records: Spans) -> int:
        """Take in the next records, and count their examples in case the decoder `regroups`."""
        try:
            examples = self._decoder.learn(records)
        except ValueError as error:
            self._give_up(*self._first_misfit(records, error))
            examples = len(records)
        self._records += len(records)
        if self._decoder.caveat and not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{self._path}: {self._decoder.caveat}", RecordKitWarning, stacklevel=2)
        return examples

    def pass_over(self, count: int) -> None:
        """Count records that cannot be read."""
        self._records += count

    def _first_misfit(self, records: Spans, error: ValueError) -> tuple[int, ValueError]:
        """Bisect, learning all that comes before it."""
        start, stop = 0, len(records)
        while stop - start > 1:
            middle = (start + stop) // 2
            try:
                self._decoder.learn(records[start:middle])
                start = middle
            except ValueError as earlier:
                stop, error = middle, earlier
        return self._records + start, error

    def _give_up(self, record: int, error: ValueError) -> None:
        problem = f"{self._path}, record {record}: {error}"
        if not self.is_guess:
            remedy = "Choose another payload; 'bytes' always works."
            raise RecordKitError(f"{problem}, so the records cannot be read as {self._decoder.description}. {remedy}")
        if self._decoder.is_evident:
            warnings.warn(
                f"{problem}. So the records are given as bytes, not as {self._decoder.description}. "
                "Ask for that with payload='bytes' or --payload bytes, and this warning goes away.",
                RecordKitWarning,
                stacklevel=2,
            )
        self._decoder = RawBytes()
