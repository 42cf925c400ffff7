from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint32_t

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

rk_crc32c_init()


def crc32c(data):
    cdef Py_buffer view
    cdef uint32_t crc
    PyObject_GetBuffer(data, &view, PyBUF_SIMPLE)
    if view.len < 1 << 16:  # sooner done than the GIL is won back
        crc = rk_crc32c(0, view.buf, view.len)
    else:
        with nogil:
            crc = rk_crc32c(0, view.buf, view.len)
    PyBuffer_Release(&view)
    return crc
