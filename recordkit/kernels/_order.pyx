from libc.stdint cimport int32_t, int64_t, uint64_t

import numpy as np


def shuffle(int64_t[::1] values, uint64_t key):
    cdef uint64_t index, partner, word
    with nogil:
        for index in range(<uint64_t>values.shape[0]):
            key += 0x9E3779B97F4A7C15ULL
            word = (key ^ key >> 30) * 0xBF58476D1CE4E5B9ULL
            word = (word ^ word >> 27) * 0x94D049BB133111EBULL
            partner = ((word ^ word >> 31) >> 32) * (index + 1) >> 32
            values[index], values[partner] = values[partner], values[index]


def cut_by_budget(const int32_t[::1] lengths, int64_t budget, int64_t most):
    cdef int64_t[::1] cuts
    cdef Py_ssize_t count
    with nogil:
        count = cut(lengths, budget, most, NULL)
    cuts = result = np.zeros(count + 1, np.int64)
    with nogil:
        cut(lengths, budget, most, &cuts[0])
    return result


cdef Py_ssize_t cut(const int32_t[::1] lengths, int64_t budget, int64_t most, int64_t *cuts) noexcept nogil:
    cdef Py_ssize_t count = 0, at = 0, stop
    cdef int64_t used
    while at < lengths.shape[0]:
        used, stop = lengths[at], at + min(most, lengths.shape[0] - at)
        at += 1
        while at < stop and used + lengths[at] <= budget:
            used += lengths[at]
            at += 1
        count += 1
        if cuts:
            cuts[count] = at
    return count
