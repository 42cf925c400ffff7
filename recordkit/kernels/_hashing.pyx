from cpython.pystate cimport PyThreadState
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

import numpy as np

include "scramble.pxi"

cdef extern from "Python.h":
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *state)

cdef extern from *:
    """
    #define high_product(a, b) ((uint64_t)((unsigned __int128)(a) * (b) >> 64))
    """
    uint64_t high_product(uint64_t a, uint64_t b) nogil

cdef enum:
    WHOLE = 1
    # One column of one batch is hashed sooner than the GIL could be handed to another thread and back.
    LEAST_WITHOUT_GIL = 1 << 16

cdef object empty = np.empty, INT64 = np.dtype(np.int64)


def derive_blob_keys(const uint8_t[::1] data, const int64_t[::1] offsets):
    return hashed_blobs(data, offsets, None, 0).view(np.uint64)


def blob_buckets(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[::1] nulls, uint64_t buckets):
    return hashed_blobs(data, offsets, nulls, buckets)


cdef hashed_blobs(const uint8_t[::1] data, const int64_t[::1] offsets, const uint8_t[::1] nulls, uint64_t buckets):
    """With no `buckets`, the hashes stay whole."""
    cdef Py_ssize_t blob = 0, size = data.shape[0], count = offsets.shape[0] - 1
    cdef const uint8_t *codes = codes_of(nulls, count)
    cdef const uint8_t *content = &data[0]
    cdef const int64_t *bounds = &offsets[0]
    cdef int64_t[::1] keys
    keys = result = empty(count, INT64)
    cdef int64_t *out = &keys[0]
    cdef int64_t at, stop
    cdef uint64_t key, word
    cdef uint64_t by_size[17]
    for at in range(17):
        by_size[at] = scramble(GOLDEN ^ scramble(at))
    cdef PyThreadState *state = PyEval_SaveThread() if size + count >= LEAST_WITHOUT_GIL else NULL
    while blob < count and 0 <= bounds[blob] <= bounds[blob + 1] <= size:
        at, stop = bounds[blob], bounds[blob + 1]
        key = by_size[stop - at] if stop - at <= 16 else scramble(GOLDEN ^ scramble(stop - at))
        while stop - at >= 8:
            memcpy(&word, content + at, 8)
            key, at = scramble((key + GOLDEN) ^ scramble(word)), at + 8
        if at < stop:
            key = scramble((key + GOLDEN) ^ scramble(last_word(content + at, stop - at, size - at)))
        out[blob] = 0 if codes and codes[blob] else high_product(key, buckets) if buckets else key
        blob += 1
    if state:
        PyEval_RestoreThread(state)
    if blob < count:
        raise IndexError("a blob lies outside the data")
    return result


cdef inline uint64_t last_word(const uint8_t *content, int64_t size, int64_t readable) noexcept nogil:
    """Return fewer than 8 bytes as a word. Reading a whole one and masking it is quicker than a short copy."""
    cdef uint64_t word = 0
    if readable < 8:
        memcpy(&word, content, size)
        return word
    memcpy(&word, content, 8)
    return word & (1ULL << 8 * size) - 1


def number_buckets(const int64_t[::1] numbers, const uint8_t[::1] nulls, uint64_t buckets):
    cdef Py_ssize_t at, count = numbers.shape[0]
    cdef const uint8_t *codes = codes_of(nulls, count)
    cdef uint64_t key = scramble(GOLDEN ^ scramble(WHOLE)) + GOLDEN
    cdef int64_t[::1] out
    out = result = empty(count, INT64)
    cdef PyThreadState *state = PyEval_SaveThread() if 8 * count >= LEAST_WITHOUT_GIL else NULL
    for at in range(count):
        out[at] = 0 if codes and codes[at] else high_product(scramble(key ^ scramble(numbers[at])), buckets)
    if state:
        PyEval_RestoreThread(state)
    return result


cdef const uint8_t *codes_of(const uint8_t[::1] nulls, Py_ssize_t count) except? NULL:
    if nulls is None:
        return NULL
    if nulls.shape[0] != count:
        raise ValueError("there is not one null code for each value")
    return &nulls[0]
