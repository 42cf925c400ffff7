"""A walk as the records that can be kept and the damage between them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from recordkit.formats.base import BYTES_SCHEMA, Damage
from recordkit.formats.containers.content import FileContent
from recordkit.formats.payloads.base import blob_tensor
from recordkit.formats.scanned.walk import Loss, Walk
from recordkit.tensor.batch import Batch, assemble_batch

_DEFLATE_REACH = 32 << 10
_FRAME_BEFORE, _FRAME_AFTER = 12, 4  # around a TFRecord's data, which alone is ever compressed as a whole


def salvaged(content: FileContent, ranges: Walk) -> Iterator[Batch | Damage]:
    """The sound records as bytes, and the damage, joined where it touches."""
    number: int | None = 0
    damage: Damage | None = None
    for offset, found in _without_echoes(ranges) if content.codec else ranges:
        if isinstance(found, Loss):
            start, stop = content.extent(offset, offset + found.size)
            damage = damage or Damage(content.file.name, start, 0, found.error.cause, number, 0)
            damage = damage._replace(size=stop - damage.offset, records=_sum(damage.records, found.records))
            number = _sum(number, found.records)
        elif len(found.records):
            if damage:
                yield damage
            damage, number = None, _sum(number, len(found.records))
            yield assemble_batch(BYTES_SCHEMA, [blob_tensor(found.records)], len(found.records))
    if damage:
        yield damage


def _without_echoes(ranges: Walk) -> Walk:
    """Damaged deflate data copies the wrong earlier bytes, and a record among them brings its checksums along.

    So within deflate's reach of any damage, a record that has just come is not believed again, nor is any count.
    """
    recent, doubted_until = b"", 0
    for offset, found in ranges:
        if isinstance(found, Loss):
            doubted_until = offset + found.size + _DEFLATE_REACH
            yield offset, found._replace(records=None)
            continue
        records, before = found.records, len(recent)
        recent += records.data[: found.size].tobytes()
        is_new = np.ones(len(records), bool)
        for row in range(records.starts.searchsorted(doubted_until - offset)):
            start, stop = before + records.starts[row] - _FRAME_BEFORE, before + records.stops[row] + _FRAME_AFTER
            is_new[row] = recent.find(recent[start:stop], 0, start) < 0
        recent = recent[-_DEFLATE_REACH:]
        yield offset, found._replace(records=records[is_new])


def _sum(count: int | None, other: int | None) -> int | None:
    return None if count is None or other is None else count + other
