"""LZI, the coding of a page of integers, for the twins of `pack` and `unpack`. docs/format.md has the layout.

LZ4 matches bytes, so on token ids it finds little within a page, and it cannot leave out the bits that no id uses.
LZI matches whole items, and its runs are so short that `lzi.h` decodes them without a branch.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

MOST_ITEMS = 16384
HEADER = struct.Struct("<IHHB")
_STEP, _LONGEST_RUN, _HASH_BITS = 16, 15, 13


class PageHeader(NamedTuple):
    base: int
    sequences: int
    literals: int
    high_bits: int

    @property
    def high_size(self) -> int:
        return (self.literals * self.high_bits + 7) // 8

    @property
    def body_size(self) -> int:
        return 3 * self.sequences + 2 * self.literals + self.high_size

    def is_valid(self, count: int, width: int) -> bool:
        fits_width = self.high_bits in (0, 1, 2, 4, 8) if width == 4 else not (self.high_bits or self.base)
        return fits_width and max(self.sequences, self.literals) <= count


def encode(items: np.ndarray, finds_matches: bool) -> bytes | None:
    """Return the header and body of some integers of two or four bytes, or None if they lie too far apart."""
    base = int(items.min()) if items.itemsize == 4 else 0
    items = items.astype(np.int64) - base if items.itemsize == 4 else items.view(np.uint16).astype(np.int64)
    if (high := int(items.max()) >> 16) > 255:
        return None
    high_bits = min(n for n in (0, 1, 2, 4, 8) if high < 1 << n)
    runs, distances, is_literal = _matches(items) if finds_matches and len(items) > _STEP + 2 else ([], [], items >= 0)
    literals = items[is_literal]
    if 24 * len(runs) >= (len(items) - len(literals)) * (16 + high_bits):  # The matches cost more than they save.
        runs, distances, literals = [], [], items
    header = PageHeader(base % (1 << 32), len(runs), len(literals), high_bits)
    highs = np.zeros(header.high_size, np.uint8)
    if header.high_bits:
        lane, place = np.divmod(np.arange(len(literals)), header.high_size)
        np.bitwise_or.at(highs, place, (literals >> 16 << lane * header.high_bits).astype(np.uint8))
    parts = np.array(runs, np.uint8), np.array(distances, "<u2"), literals.astype("<u2"), highs
    return HEADER.pack(*header) + b"".join(part.tobytes() for part in parts)


def decode(header: PageHeader, body: np.ndarray, count: int) -> np.ndarray:
    """Return `count` items as uint32, or raise ValueError. The header must be valid."""
    runs, distances, lows, highs = np.split(
        body, np.cumsum([header.sequences, 2 * header.sequences, 2 * header.literals])
    )
    literals = lows.view("<u2").astype(np.int64) + header.base
    if header.high_size:
        lane, place = np.divmod(np.arange(header.literals), header.high_size)
        literals += (highs[place] >> lane * header.high_bits) % (1 << header.high_bits) << 16
    runs, matches, distances = runs >> 4, runs & 15, distances.view("<u2")
    if (distances < matches).any() or runs.sum() > len(literals) or len(literals) + matches.sum() != count:
        raise ValueError("its runs do not add up")
    items, rest, used = [], literals.tolist(), 0
    for run, match, distance in zip(runs.tolist(), matches.tolist(), distances.tolist(), strict=True):
        items += rest[used : (used := used + run)]
        if distance > len(items):
            raise ValueError("a match starts before the page")
        items += items[len(items) - distance : len(items) - distance + match]
    return np.array(items + rest[used:], np.int64).astype(np.uint32)


def _matches(items: np.ndarray) -> tuple[list[int], list[int], np.ndarray]:
    """Take at each place the longer of two matches: the latest with the same hash of two items, and that of three."""
    words = items.astype(np.uint32)
    two = (words[:-2] * np.uint32(0x9E3779B1) + words[1:-1]) * np.uint32(0x85EBCA6B)
    three = (two + words[2:]) * np.uint32(0xC2B2AE35)
    earlier = [_earlier((hashes >> np.uint32(32 - _HASH_BITS)).tolist()) for hashes in (two, three)]
    values, is_literal = items.tolist(), np.ones(len(items), bool)
    runs, distances, run, at = [_LONGEST_RUN << 4], [0], 1, _STEP
    while at < len(items) - 2:
        length = start = 0
        for places in earlier:
            common, most = 0, min(_LONGEST_RUN, len(values) - at)
            while common < most and values[places[at] + common] == values[at + common]:
                common += 1
            if common > max(length, 1):
                length, start = common, places[at]
        if length or run == _LONGEST_RUN:
            runs.append(run << 4 | length)
            distances.append(length and at - start)
            is_literal[at : at + length], run = False, 0
        run, at = run + (not length), at + (length or 1)
    return runs, distances, is_literal


def _earlier(hashes: list[int]) -> list[int]:
    """Return for each place the latest one with its hash that lies a step or more back, so that no match overlaps."""
    latest, earlier = [0] * (1 << _HASH_BITS), [0] * _STEP
    for place, (old, new) in enumerate(zip(hashes, hashes[_STEP:], strict=False)):
        latest[old] = place
        earlier.append(latest[new])
    return earlier
