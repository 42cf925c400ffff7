from libc.stdint cimport int64_t

import numpy as np


def fill_rows(const int64_t[::1] lengths, int64_t capacity):
    cdef Py_ssize_t count = lengths.shape[0], done = 0, rows = 0, at
    cdef int64_t room
    for at in range(count):
        if not 0 <= lengths[at] <= (lengths[at - 1] if at else capacity):
            raise ValueError("the lengths do not descend from the capacity to 0")
    order, offsets = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    # A place that is taken points to a later one, so that following the pointers finds the next that is free.
    cdef int64_t[::1] places = order, ends = offsets, onward = np.arange(count + 1, dtype=np.int64)
    with nogil:
        while done < count:
            room, at = capacity, 0
            while True:
                at = first_fitting(&lengths[0], at, count, room)
                while onward[at] != at:
                    onward[at] = onward[onward[at]]
                    at = onward[at]
                if at == count:
                    break
                places[done], onward[at] = at, at + 1
                done, room = done + 1, room - lengths[at]
            rows += 1
            ends[rows] = done
    return order, offsets[: rows + 1]


cdef inline Py_ssize_t first_fitting(const int64_t *lengths, Py_ssize_t low, Py_ssize_t high, int64_t room) noexcept nogil:
    if lengths[low] <= room:
        return low
    while low < high:
        if lengths[(low + high) // 2] > room:
            low = (low + high) // 2 + 1
        else:
            high = (low + high) // 2
    return low
