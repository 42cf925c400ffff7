from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

import numpy as np

cimport cython


@cython.final
cdef class SpanView:
    """A Spans that has been checked to lie within its buffer, for use without the GIL."""

    cdef const uint8_t[::1] buffer
    cdef const int64_t[:] starts, stops
    cdef const uint8_t *data
    cdef Py_ssize_t count
    cdef int64_t total_bytes

    def __cinit__(self, spans):
        cdef Py_ssize_t i
        self.buffer, self.starts, self.stops = spans.data, spans.starts, spans.stops
        self.data, self.count = &self.buffer[0], self.starts.shape[0]
        if self.stops.shape[0] != self.count:
            raise IndexError("the starts and the stops differ in number")
        for i in range(self.count):
            if not 0 <= self.starts[i] <= self.stops[i] <= self.buffer.shape[0]:
                raise IndexError("a span lies outside its buffer")
            self.total_bytes += self.stops[i] - self.starts[i]


cdef inline uint32_t u32_at(const uint8_t *at) noexcept nogil:
    cdef uint32_t value
    memcpy(&value, at, 4)
    return value


cdef inline uint64_t u64_at(const uint8_t *at) noexcept nogil:
    cdef uint64_t value
    memcpy(&value, at, 8)
    return value


cdef inline object new_spans(data, starts, stops):
    from recordkit.kernels.spans import Spans  # which is still loading when it imports its own kernel

    return Spans(data, starts, stops)
