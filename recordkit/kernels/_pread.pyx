import os

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.stdint cimport INT64_MAX, int64_t, uint8_t, uint64_t

include "local_reads.pxi"

cdef enum:
    ALIGNMENT = 64

# A read copies `size` bytes from `offset` in the file to `start` in the block.
cdef struct Read:
    int64_t offset, size, start


def pread_ranges(bytes path, uint64_t inode, int64_t file_size, ranges, allocate):
    cdef Py_ssize_t i, count = len(ranges)
    cdef const char *name = path
    cdef uint8_t[::1] memory
    cdef int64_t total
    cdef int failure
    cdef Read *reads = <Read *>PyMem_Malloc(count * sizeof(Read))
    if reads == NULL:
        raise MemoryError()
    try:
        total = lay_out(ranges, file_size, reads, count)
        block = allocate(total)
        memory = block
        if memory.shape[0] < total:
            raise ValueError("the block is smaller than was asked for")
        with nogil:
            failure = read_file(name, inode, file_size, reads, count, &memory[0])
        if failure:
            raise OSError(failure, os.strerror(failure))
        return [block[reads[i].start : reads[i].start + reads[i].size] for i in range(count)]
    finally:
        PyMem_Free(reads)


cdef int64_t lay_out(ranges, int64_t file_size, Read *reads, Py_ssize_t count) except -1:
    cdef int64_t offset, size, total = 0
    cdef Py_ssize_t i
    for i in range(count):
        try:
            offset, size = ranges[i]
        except OverflowError:
            offset = size = -1
        if offset < 0 or size < 0 or size > file_size - offset:
            raise IndexError("a range lies outside the file")
        if size > INT64_MAX - ALIGNMENT - total:
            raise MemoryError()
        reads[i] = Read(offset, size, total)
        total += (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
    return total


cdef int read_file(
    const char *path, uint64_t inode, int64_t file_size, const Read *reads, Py_ssize_t count, uint8_t *block
) noexcept nogil:
    """Return an errno, or 0 on success."""
    cdef Py_ssize_t i = 0
    cdef int failure = 0, file = open_same(path, inode, file_size)
    if file < 0:
        return -file
    while i < count and not failure:
        failure = read_exactly(file, reads[i].offset, reads[i].size, block + reads[i].start)
        i += 1
    close(file)
    return failure
