"""MXNet's image records: an IRHeader, perhaps more labels, and a picture. InsightFace adds bookkeeping records."""

from __future__ import annotations

import numpy as np

from recordkit.formats.payloads.base import Decoder, Encoder, blob_tensor, exactly, refusal, refuse_nulls
from recordkit.kernels.spans import Spans, joined
from recordkit.tensor.batch import Batch, columns_of
from recordkit.tensor.lod import LoDTensor, assemble
from recordkit.tensor.schema import Schema

HEADER = np.dtype([("flag", "<u4"), ("label", "<f4"), ("id", "<u8"), ("id2", "<u8")])
RANGE_BYTES = HEADER.itemsize + 8
"""The size of an InsightFace bookkeeping record: two labels, and no picture."""
EXACT_LABELS = 1 << 24
"""Labels are float32, which holds every whole number only up to this one."""

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"BM", b"II*\0", b"MM\0*")
_TARGET = "an MXNet image record"


class ImageRecords(Decoder):
    description = "MXNet image records"

    def __init__(self) -> None:
        self._has_vectors = False

    @property
    def schema(self) -> Schema:
        return _schema("float32[*]" if self._has_vectors else "float32")

    def learn(self, records: Spans) -> int:
        headers, labels, images = _split(records)
        self._has_vectors |= bool(headers["flag"].any())
        self.is_evident = self.is_evident or _look_like_pictures(headers, images)
        if self.is_evident:
            self._note_rounding(joined(labels).data.view(np.float32), "")
        return len(records)

    def _note_rounding(self, labels: np.ndarray, consequence: str) -> None:
        sizes = labels[_are_whole(labels)]
        if sizes.max(initial=0) >= EXACT_LABELS:
            self.caveat = (
                f"labels reach {sizes.max():,.0f}, but they are stored as float32, so those over "
                f"2**24 ({EXACT_LABELS:,}) may be rounded{consequence}."
            )

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        headers, labels, images = _split(records)

        def tensor(name: str) -> LoDTensor:
            if name == "label":
                return self._label_tensor(labels)
            return blob_tensor(images) if name == "image" else assemble(headers[name].copy(), [])

        return [tensor(name) for name in fields]

    def _label_tensor(self, labels: Spans) -> LoDTensor:
        copied = joined(labels)
        return assemble(copied.data.view(np.float32), [copied.offsets // 4] * self._has_vectors)


class Faces(ImageRecords):
    description = "InsightFace records"
    is_evident = regroups = True

    @property
    def schema(self) -> Schema:
        return _schema("int64")

    def learn(self, records: Spans) -> int:
        classes = classes_of(_pictures(records))
        if not (is_whole := _are_whole(classes)).all():
            raise ValueError(f"its label {classes[is_whole.argmin()]} is not a class, so try payload='irheader'")
        self._note_rounding(np.abs(classes), ", and different people may share a class")
        return len(classes)

    def count(self, records: Spans) -> int:
        return len(_pictures(records))

    def decode(self, records: Spans, fields: Schema) -> list[LoDTensor]:
        return super().decode(_pictures(records), fields)

    def _label_tensor(self, labels: Spans) -> LoDTensor:
        return assemble(_first_labels(labels).astype(np.int64), [])


def headers_of(records: Spans) -> np.ndarray:
    """The IRHeader of each record."""
    if (records.sizes < HEADER.itemsize).any():
        raise ValueError("it is shorter than an IRHeader")
    return joined(Spans(records.data, records.starts, records.starts + HEADER.itemsize)).data.view(HEADER)


def are_ranges(records: Spans) -> np.ndarray:
    """Which records have the form of InsightFace's bookkeeping."""
    found = records.sizes == RANGE_BYTES
    found[found] = headers_of(records[found])["flag"] == 2
    return found


def are_key_ranges(records: Spans) -> np.ndarray:
    """Which records are bookkeeping in their labels too: a first key and an end, as key 0's are."""
    found = are_ranges(records)
    first, end = ranges_of(records[found]).T
    found[found] = (first >= 1) & (first <= end) & _are_whole(first) & _are_whole(end)
    return found


def ranges_of(records: Spans) -> np.ndarray:
    """Return the two labels of each bookkeeping record."""
    return joined(_split(records)[1]).data.view(np.float32).reshape(-1, 2)


def classes_of(pictures: Spans) -> np.ndarray:
    """Return the first label of each picture."""
    return _first_labels(_split(pictures)[1])


def _are_whole(labels: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return (np.abs(labels) < 2.0**63) & (labels == np.rint(labels))


def _schema(label: str) -> Schema:
    return Schema({"label": label, "id": "uint64", "id2": "uint64", "image": "bytes"})


def _pictures(records: Spans) -> Spans:
    return records[~are_ranges(records)]


def _split(records: Spans) -> tuple[np.ndarray, Spans, Spans]:
    """The headers, the labels and the pictures."""
    headers = headers_of(records)
    flags, bodies = headers["flag"].astype(np.int64), records.starts + HEADER.itemsize
    if ((images := bodies + 4 * flags) > records.stops).any():
        raise ValueError("its IRHeader counts more labels than it holds")
    labels = np.where(flags, bodies, records.starts + 4)
    return (
        headers,
        Spans(records.data, labels, labels + 4 * np.maximum(flags, 1)),
        Spans(records.data, images, records.stops),
    )


def _first_labels(labels: Spans) -> np.ndarray:
    return joined(Spans(labels.data, labels.starts, labels.starts + 4)).data.view(np.float32)


def _look_like_pictures(headers: np.ndarray, images: Spans) -> bool:
    """Nothing marks an IRHeader, and zeros fit one. So this wants a picture's signature, or only likely numbers."""
    heads = Spans(images.data, images.starts[:8], np.minimum(images.starts[:8] + 4, images.stops[:8]))
    if any(head.startswith(_SIGNATURES) for head in heads.tolist()):
        return True
    labels = np.abs(headers["label"])
    are_likely = ((labels == 0) | (labels > 1e-30) & (labels < 1e30)) & ((headers["id"] | headers["id2"]) < 1 << 40)
    return bool(are_likely.all() and headers.view(np.uint8).any())


def _encode(batch: Batch, first_record: int) -> Spans:
    headers = np.zeros(len(batch), HEADER)
    headers["id"] = np.arange(first_record, first_record + len(batch))
    labels = images = Spans.repeated(b"", len(batch))
    for field, tensor in columns_of(batch):
        type = field.type
        rank, is_real = type.levels + len(type.shape), type.is_number and type.dtype.kind in "biuf"
        if field.name == "image" and type == "bytes":
            images = Spans.of_rows(tensor.data, tensor.lod[0])
        elif field.name in ("id", "id2") and is_real and not rank:
            headers[field.name] = exactly(field, tensor, "uint64", _TARGET)
        elif field.name == "label" and is_real and not rank:
            headers["label"] = exactly(field, tensor, "float32", _TARGET, instead="float32")
        elif field.name == "label" and is_real and rank == 1:
            labels = Spans.of_rows(exactly(field, tensor, "float32", _TARGET, instead="float32"), *tensor.lod)
            headers["flag"] = labels.sizes // 4
        else:
            holds = "'image' as bytes, 'label' as a number or a list of them, and the numbers 'id' and 'id2'"
            raise refusal(field, 0, f"{_TARGET} holds only {holds}, and this is {type}")
        refuse_nulls(field, tensor, _TARGET)
        if field.name == "label" and rank and not headers["flag"].all():
            raise refusal(field, int(headers["flag"].argmin()), f"{_TARGET} cannot hold an empty list of labels")
    return joined(Spans.of_rows(headers), labels, images)


IMAGE_ENCODER = Encoder(_encode, holds_nulls=False)
