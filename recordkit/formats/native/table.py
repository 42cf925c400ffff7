"""The head of a chunk: a table with an entry for each buffer in its body."""

from __future__ import annotations

import struct

import numpy as np

ENTRY = struct.Struct("<IBBBBIII")
"""Column, role, level, number of the narrow type, number of the codec, plain size, stored size, CRC32C."""

LENGTHS, NULLS, VALUES = range(3)

NARROW_TYPES = dict(enumerate(map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"]), start=1))
"""What integers may be stored as. Number 0 is the column's own type."""


def columns_in(table: np.ndarray) -> np.ndarray:
    """The column of each entry."""
    return table.view("<u4")[:: ENTRY.size // 4]


def stored_sizes_in(table: np.ndarray) -> np.ndarray:
    return table.view("<u4")[3 :: ENTRY.size // 4]
