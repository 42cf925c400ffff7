from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

cdef extern from "lz4_block.h" nogil:
    bint rk_lz4_decode(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t out_size)

rk_crc32c_init()

cdef enum:
    INTACT, BAD_CHECKSUM, MALFORMED

cdef struct Job:
    Py_buffer stored, out
    uint32_t checksum
    bint is_lz4
    int width, status


def unpack(jobs):
    cdef Py_ssize_t i, count = len(jobs)
    cdef Job *work = <Job *>calloc(count + 1, sizeof(Job))
    if not work:
        raise MemoryError
    try:
        for i in range(count):
            stored, work[i].checksum, work[i].is_lz4, out, work[i].width = jobs[i]
            PyObject_GetBuffer(stored, &work[i].stored, PyBUF_SIMPLE)
            if out is not None:
                PyObject_GetBuffer(out, &work[i].out, PyBUF_WRITABLE)
                if work[i].width not in (0, 1, 2, 4) or work[i].width and (work[i].out.len < 8 or work[i].out.len % 8):
                    raise ValueError("lengths have 1, 2 or 4 bytes, and their offsets 8")
        with nogil:
            for i in range(count):
                work[i].status = run(&work[i])
        return [work[i].status for i in range(count)]
    finally:
        for i in range(count):
            PyBuffer_Release(&work[i].stored)
            PyBuffer_Release(&work[i].out)
        free(work)


cdef int run(Job *job) noexcept nogil:
    cdef Py_ssize_t lengths = job.out.len // 8 - 1
    cdef Py_ssize_t size = lengths * job.width if job.width else job.out.len
    # Lengths are decoded into the end of their offsets, which then overtake them from the front.
    cdef uint8_t *plain = <uint8_t *>job.out.buf + job.out.len - size
    if rk_crc32c(0, job.stored.buf, job.stored.len) != job.checksum:
        return BAD_CHECKSUM
    if not job.out.buf:
        return INTACT
    if job.is_lz4:
        if not rk_lz4_decode(<const uint8_t *>job.stored.buf, job.stored.len, plain, size):
            return MALFORMED
    elif job.stored.len == size:
        memcpy(plain, job.stored.buf, size)
    else:
        return MALFORMED
    if job.width == 1:
        accumulate(plain, 1, lengths, <uint8_t *>job.out.buf)
    elif job.width == 2:
        accumulate(plain, 2, lengths, <uint8_t *>job.out.buf)
    elif job.width == 4:
        accumulate(plain, 4, lengths, <uint8_t *>job.out.buf)
    return INTACT


cdef inline void accumulate(const uint8_t *lengths, int width, Py_ssize_t count, uint8_t *offsets) noexcept nogil:
    cdef int64_t total = 0
    cdef uint32_t length = 0
    cdef Py_ssize_t i
    memcpy(offsets, &total, 8)
    for i in range(count):
        memcpy(&length, lengths + i * width, width)
        total += length
        memcpy(offsets + 8 * (i + 1), &total, 8)
