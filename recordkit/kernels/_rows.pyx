from libc.math cimport isnan
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "rows.h" nogil:
    void rk_prefetch_row(const void *row, Py_ssize_t bytes)
    void rk_add_floats(float *into, const float *row, float factor, Py_ssize_t width)
    Py_ssize_t rk_sum_picked(
        float *out, const float *source, const int64_t *picks, Py_ssize_t count, Py_ssize_t known, Py_ssize_t width
    )

ctypedef fused number:
    float
    double
    int64_t

cdef enum:
    AHEAD = 12  # how many rows early a row is prefetched


def gather_rows(const uint8_t[:, ::1] source, const int64_t[::1] index not None):
    cdef Py_ssize_t count = index.shape[0], width = source.shape[1], i
    cdef const int64_t *picks = checked(index, source.shape[0])
    gathered = np.empty((count, width), np.uint8)
    cdef uint8_t[:, ::1] out = gathered
    with nogil:
        for i in range(count):
            if i + AHEAD < count and picks[i + AHEAD] >= 0:
                rk_prefetch_row(&source[picks[i + AHEAD], 0], width)
            if picks[i] < 0:
                memset(&out[i, 0], 0, width)
            else:
                memcpy(&out[i, 0], &source[picks[i], 0], width)
    return gathered


def add_rows(
    number[:, ::1] target, const int64_t[::1] rows not None, const number[:, ::1] source, const int64_t[::1] index,
    double scale
):
    cdef Py_ssize_t count = rows.shape[0], width = target.shape[1], i
    cdef const int64_t *places = checked(rows, target.shape[0])
    cdef const int64_t *picks = checked(index, source.shape[0])
    cdef number factor = <number>scale
    if source.shape[1] != width or count != (source.shape[0] if index is None else index.shape[0]):
        raise ValueError("the source does not have one row of the target's width for each of the rows")
    with nogil:
        for i in range(count):
            if i + AHEAD < count and places[i + AHEAD] >= 0:
                rk_prefetch_row(&target[places[i + AHEAD], 0], width * sizeof(number))
            if places[i] >= 0 and (not picks or picks[i] >= 0):
                add_row(&target[places[i], 0], &source[picks[i] if picks else i, 0], factor, width)


def sum_segments(const number[:, ::1] source, const int64_t[::1] index, const int64_t[::1] offsets not None):
    cdef Py_ssize_t count = source.shape[0] if index is None else index.shape[0], width = source.shape[1], segment, i
    cdef const int64_t *picks = checked(index, source.shape[0])
    cdef Py_ssize_t first, stop, done = 0
    check_offsets(offsets, count)
    sums = np.zeros((offsets.shape[0] - 1, width), source.base.dtype)
    cdef number[:, ::1] out = sums
    with nogil:
        for segment in range(out.shape[0]):
            first, stop = offsets[segment], offsets[segment + 1]
            if number is float:
                if picks:
                    done = rk_sum_picked(&out[segment, 0], &source[0, 0], picks + first, stop - first, count - first, width)
            for i in range(first, stop if done < width else first):
                if picks and i + AHEAD < count and picks[i + AHEAD] >= 0:
                    rk_prefetch_row(&source[picks[i + AHEAD], 0], width * sizeof(number))
                if not picks or picks[i] >= 0:
                    add_row(&out[segment, done], &source[picks[i] if picks else i, done], <number>1, width - done)
    return sums


def max_segments(const number[:, ::1] source, const int64_t[::1] offsets not None):
    cdef Py_ssize_t width = source.shape[1], segment, first, i, j
    cdef number value, best
    check_offsets(offsets, source.shape[0])
    largest = np.zeros((offsets.shape[0] - 1, width), source.base.dtype)
    rows = np.full(largest.shape, -1, np.int64)
    cdef number[:, ::1] out = largest
    cdef int64_t[:, ::1] where = rows
    with nogil:
        for segment in range(out.shape[0]):
            first = offsets[segment]
            for i in range(first, offsets[segment + 1]):
                for j in range(width):
                    value, best = source[i, j], out[segment, j]
                    if i == first or not (value <= best or isnan(<double>best)):  # a NaN wins, and then stays
                        out[segment, j], where[segment, j] = value, i
    return largest, rows


def unique_rows(const int64_t[::1] rows not None):
    """Numbers the rows through a hash table, so that only the distinct ones are sorted."""
    cdef Py_ssize_t count = rows.shape[0], found = 0, i
    cdef int bits = (2 * len(rows) + 1).bit_length()
    cdef uint64_t slot, last = (<uint64_t>1 << bits) - 1
    distinct, positions = np.empty(count, np.int64), np.empty(count, np.int64)
    cdef int64_t[::1] seen = distinct, numbers = positions, table = np.full(last + 1, -1, np.int64)
    with nogil:
        for i in range(count):
            slot = (<uint64_t>rows[i] * 0x9E3779B97F4A7C15ULL) >> (64 - bits)
            while table[slot] >= 0 and seen[table[slot]] != rows[i]:
                slot = (slot + 1) & last
            if table[slot] < 0:
                table[slot], seen[found] = found, rows[i]
                found += 1
            numbers[i] = table[slot]
    order = distinct[:found].argsort()
    ranks = np.empty(found, np.int64)
    ranks[order] = np.arange(found)
    return distinct[order], ranks[positions]


cdef inline void add_row(number *into, const number *row, number factor, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t j
    if number is float:
        rk_add_floats(into, row, factor, width)
    else:
        for j in range(width):
            into[j] += factor * row[j]


cdef const int64_t *checked(const int64_t[::1] index, Py_ssize_t height) except? NULL:
    """The indices, or NULL for None."""
    cdef Py_ssize_t i
    cdef uint64_t signs = 0  # of the distances to both ends, since a loop with no comparison is vectorised
    if index is None:
        return NULL
    for i in range(index.shape[0]):
        signs |= (<uint64_t>index[i] + 1) | (<uint64_t>height - 1 - <uint64_t>index[i])
    if signs >> 63:
        raise IndexError(f"an index lies outside the {height} rows")
    return &index[0]


cdef int check_offsets(const int64_t[::1] offsets, Py_ssize_t count) except -1:
    cdef Py_ssize_t i
    for i in range(offsets.shape[0]):
        if not (offsets[i - 1] if i else 0) <= offsets[i] <= count:
            raise IndexError(f"the offsets do not rise within the {count} rows")
    return 0
