"""See pack.py."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

import numpy as np

from recordkit.kernels.pack import LEAST_COMPRESSIBLE
from recordkit.kernels.unpack import NULLS, RAW

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

rk_crc32c_init()

cdef enum:
    LONG_BYTES = 1 << 16  # Less work than this is sooner done than the GIL is won back.

cdef packed struct Entry:
    uint32_t column
    uint8_t role, level, narrow_type, codec
    uint32_t plain_size, stored_size, checksum

ctypedef fused wide:
    uint16_t
    uint32_t
    uint64_t


def pack_chunk(strands, Py_ssize_t chunk, int codec, compress):
    cdef bytes table = PyBytes_FromStringAndSize(NULL, len(strands) * sizeof(Entry))
    cdef Entry *entry = <Entry *>PyBytes_AS_STRING(table)
    cdef Py_ssize_t start, stop, least = LEAST_COMPRESSIBLE
    cdef list buffers = []
    for column, role, level, array, bounds in strands:
        start, stop = bounds[chunk], bounds[chunk + 1]
        entry.column, entry.role, entry.level, entry.codec = column, role, level, RAW
        stored = plain = narrowed(array, start, stop, entry)
        entry.plain_size = len(plain)
        if role == NULLS and is_all_zero(plain):
            continue
        if entry.plain_size >= least and len(smaller := compress(plain)) < entry.plain_size:
            stored, entry.codec = smaller, codec
        measure(stored, entry)
        buffers.append(stored)
        entry += 1
    return table[: len(buffers) * sizeof(Entry)], buffers


cdef object narrowed(array, Py_ssize_t start, Py_ssize_t stop, Entry *entry):
    """Return the bytes of `array[start:stop]` in the narrowest type that holds them, and note which that is."""
    cdef Py_buffer view
    cdef Py_ssize_t count = stop - start, size
    cdef const char *data
    cdef char *out
    cdef int kind = ord(array.dtype.kind), number = 0
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    try:
        if not 0 <= start <= stop <= view.len // view.itemsize:
            raise IndexError("a chunk lies outside its array")
        data, size = <const char *>view.buf + start * view.itemsize, view.itemsize
        if size > 1 and (kind == c"i" or kind == c"u"):
            if count * size < LONG_BYTES:
                number = narrow_type(data, count, size, kind == c"i")
            else:
                with nogil:
                    number = narrow_type(data, count, size, kind == c"i")
        entry.narrow_type = number
        if not number:
            if count * size < 1024:  # A short copy costs less than a view does.
                return PyBytes_FromStringAndSize(data, count * size)
            return array[start:stop].view(np.uint8)
        plain = PyBytes_FromStringAndSize(NULL, count << (number - 1) // 2)
        out = PyBytes_AS_STRING(plain)
        if count * size < LONG_BYTES:
            narrow(data, count, size, number, out)
        else:
            with nogil:
                narrow(data, count, size, number, out)
        return plain
    finally:
        PyBuffer_Release(&view)


cdef int narrow_type(const char *data, Py_ssize_t count, Py_ssize_t size, bint is_signed) noexcept nogil:
    if size == 8:
        return narrow_type_of(<const uint64_t *>data, count, is_signed)
    if size == 4:
        return narrow_type_of(<const uint32_t *>data, count, is_signed)
    return narrow_type_of(<const uint16_t *>data, count, is_signed)


cdef int narrow_type_of(const wide *values, Py_ssize_t count, bint is_signed) noexcept nogil:
    # A value fits a signed type if its higher bits all equal that type's sign bit, so that no two neighbours differ.
    cdef wide bits = 0, changes = 0
    cdef Py_ssize_t i
    cdef size_t size = 1
    cdef int number = 1
    for i in range(count):
        bits |= values[i]
        changes |= values[i] ^ <wide>(values[i] << 1)
    while size < sizeof(wide):
        if not bits >> 8 * size:
            return number
        if is_signed and not changes >> 8 * size:
            return number + 1
        size, number = 2 * size, number + 2
    return 0


cdef void narrow(const char *data, Py_ssize_t count, Py_ssize_t size, int number, char *out) noexcept nogil:
    if size == 8:
        narrow_from(<const uint64_t *>data, count, number, out)
    elif size == 4:
        narrow_from(<const uint32_t *>data, count, number, out)
    else:
        narrow_from(<const uint16_t *>data, count, number, out)


cdef void narrow_from(const wide *values, Py_ssize_t count, int number, char *out) noexcept nogil:
    cdef Py_ssize_t i
    if number <= 2:
        for i in range(count):
            (<uint8_t *>out)[i] = <uint8_t>values[i]
    elif number <= 4:
        for i in range(count):
            (<uint16_t *>out)[i] = <uint16_t>values[i]
    else:
        for i in range(count):
            (<uint32_t *>out)[i] = <uint32_t>values[i]


cdef bint is_all_zero(data) except -1:
    cdef Py_buffer view
    cdef Py_ssize_t i
    cdef uint8_t bits = 0
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    for i in range(view.len):
        bits |= (<const uint8_t *>view.buf)[i]
    PyBuffer_Release(&view)
    return not bits


cdef measure(stored, Entry *entry):
    cdef Py_buffer view
    PyObject_GetBuffer(stored, &view, PyBUF_SIMPLE)
    entry.stored_size = view.len
    if view.len < LONG_BYTES:
        entry.checksum = rk_crc32c(0, view.buf, view.len)
    else:
        with nogil:
            entry.checksum = rk_crc32c(0, view.buf, view.len)
    PyBuffer_Release(&view)
