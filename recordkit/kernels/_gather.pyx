from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport strlen

import math

import numpy as np

from recordkit.kernels.gather import SparseBuffers

include "places.pxi"

cdef extern from "widen.h" nogil:
    enum:
        RK_SAME, RK_U8, RK_U16, RK_U32, RK_ZEROS, RK_LOOK_AHEAD
    ctypedef struct rk_buffer:
        const char *data
        const char *end
        int64_t entries, row_bytes
        int stored_as
    ctypedef struct rk_span:
        int64_t start, stop
    ctypedef struct rk_copy:
        const rk_buffer *buffers
        const int32_t *chunks
        const rk_span *spans
        int64_t records, known, row_items, item_bytes
        char *out
        char *out_end
    void rk_copy_values(const rk_copy *job)
    void prefetch "__builtin_prefetch"(const void *address)

cdef object empty = np.empty, INT64 = np.dtype(np.int64), UINT8 = np.dtype(np.uint8)

cdef enum Role:
    ROWS, OFFSETS, NULLS, VALUES

# Each array of each field has a slot: first its offsets, then its null codes, then its values.
# A field that is sparse in any chunk has one before those, whose rows lead from records to its own entries.
cdef struct BufferSlot:
    Role role
    Py_ssize_t level      # The slot reads this row of Call.spans. Row 0 holds the records, and all fields share it.
    Py_ssize_t inner      # Offsets lead to this row of Call.spans.
    int64_t row_items, item_bytes
    bint is_used          # This is false for rows, and for null codes that no chunk has. Neither has an output.
    rk_buffer *buffers    # There is one for each chunk.

# This is the working memory of one call to gather().
cdef struct Call:
    Py_ssize_t records, batches
    const int64_t *cuts
    int32_t *chunks       # The index is [record].
    rk_span *spans        # The index is [level][record].
    int64_t *entries      # The index is [level][batch].
    char **outs           # The index is [batch][slot]. Null codes that turn out to be all zero are set to NULL.


cdef class Gatherer:
    cdef list layout, is_sparse, chunks
    cdef Py_ssize_t slot_count, chunk_count, level_count
    cdef BufferSlot *slots
    cdef rk_buffer *buffers
    cdef Py_buffer **views  # The index is [chunk][slot]. A chunk that lists its places needs none.

    def __cinit__(self, layout, chunks):
        cdef Py_ssize_t at = 0, chunk, level
        self.layout = [(depth, null_levels, dtype, tuple(shape)) for depth, null_levels, dtype, shape in layout]
        self.chunks = list(chunks)  # They keep their places valid.
        self.is_sparse = sparse_fields(chunks, len(self.layout))
        self.slot_count = sum([depth + null_levels + 1 for depth, null_levels, _, _ in self.layout] + self.is_sparse)
        self.chunk_count, self.level_count = len(chunks), 1
        self.slots = <BufferSlot *>allocated(self.slot_count, sizeof(BufferSlot), zeroed=True)
        self.buffers = <rk_buffer *>allocated(self.slot_count * self.chunk_count, sizeof(rk_buffer), zeroed=True)
        self.views = <Py_buffer **>allocated(self.chunk_count, sizeof(Py_buffer *), zeroed=True)
        for (depth, null_levels, dtype, shape), is_sparse in zip(self.layout, self.is_sparse):
            first = self.level_count if is_sparse else 0
            if is_sparse:
                self.slots[at] = BufferSlot(ROWS, 0, first, 1, 8, False, NULL)
                at, self.level_count = at + 1, self.level_count + 1
            levels = [first, *range(self.level_count, self.level_count + depth)]
            self.level_count += depth
            for level in range(depth):
                self.slots[at + level] = BufferSlot(OFFSETS, levels[level], levels[level + 1], 1, 8, True, NULL)
            for level in range(null_levels):
                self.slots[at + depth + level] = BufferSlot(NULLS, levels[level], 0, 1, 1, False, NULL)
            at += depth + null_levels + 1
            self.slots[at - 1] = BufferSlot(VALUES, levels[depth], 0, math.prod(shape), dtype.itemsize, True, NULL)
        for at in range(self.slot_count):
            self.slots[at].buffers = &self.buffers[at * self.chunk_count]
        for chunk in range(self.chunk_count):
            if type(chunks[chunk]) is list:
                self.views[chunk] = <Py_buffer *>allocated(self.slot_count, sizeof(Py_buffer), zeroed=True)
                for at, array in enumerate(by_slot(chunks[chunk], self.is_sparse, self.slot_count)):
                    attach(&self.slots[at], chunk, array, &self.views[chunk][at])
            elif chunks[chunk] is not None:
                self.attach_places(chunk, chunks[chunk].places)

    cdef int attach_places(self, Py_ssize_t chunk, bytes places) except -1:
        cdef const Place *place = <const Place *><const char *>places
        cdef const Place *end = place + len(places) // sizeof(Place)
        cdef Py_ssize_t at
        for at in range(self.slot_count):
            slot = &self.slots[at]
            if slot.role != ROWS and (place == end or not place.data and slot.role != NULLS):
                raise ValueError("a chunk does not have the buffers that its layout needs")
            if slot.role == ROWS or not place.data:
                slot.buffers[chunk].entries = INT32_MAX
            else:
                point(slot, chunk, place.data, place.size, place.item_bytes, place.narrow)
            place += slot.role != ROWS
        return 0

    def __dealloc__(self):
        cdef Py_ssize_t chunk, at
        for chunk in range(self.chunk_count if self.views else 0):
            for at in range(self.slot_count if self.views[chunk] else 0):
                PyBuffer_Release(&self.views[chunk][at])
            free(self.views[chunk])
        free(self.views)
        free(self.buffers)
        free(self.slots)

    def gather(self, const int64_t[::1] references, const int64_t[::1] cuts):
        cdef Call call = Call(0, cuts.shape[0] - 1, NULL, NULL, NULL, NULL, NULL)
        cdef Py_ssize_t batch
        cdef bint in_bounds
        if call.batches < 1:
            return []
        for batch in range(call.batches):
            if not 0 <= cuts[batch] <= cuts[batch + 1] <= references.shape[0]:
                raise IndexError("the cuts do not lie in order within the references")
        call.cuts, call.records = &cuts[0], cuts[call.batches] - cuts[0]
        try:
            call.chunks = <int32_t *>allocated(call.records, sizeof(int32_t))
            call.spans = <rk_span *>allocated(self.level_count * call.records, sizeof(rk_span))
            call.entries = <int64_t *>allocated(self.level_count * call.batches, sizeof(int64_t))
            call.outs = <char **>allocated(call.batches * self.slot_count, sizeof(char *), zeroed=True)
            with nogil:
                in_bounds = self.measure(&call, &references[0] + cuts[0])
            if not in_bounds:
                raise IndexError("a record lies outside its chunk")
            arrays = [self.allocate(&call, batch) for batch in range(call.batches)]
            with nogil:
                self.fill(&call)
            return [self.fields(arrays[batch], &call.outs[batch * self.slot_count]) for batch in range(call.batches)]
        finally:
            free(call.chunks)
            free(call.spans)
            free(call.entries)
            free(call.outs)

    cdef bint measure(self, Call *call, const int64_t *references) noexcept nogil:
        """Follow every record down its levels, checking all bounds, and count each batch's entries."""
        cdef Py_ssize_t i, at, batch, level
        cdef int64_t total
        for i in range(call.records):
            if not 0 <= references[i] >> 32 < self.chunk_count:
                return False
            call.chunks[i] = references[i] >> 32
            call.spans[i] = rk_span(references[i] & 0xFFFFFFFFLL, (references[i] & 0xFFFFFFFFLL) + 1)
        for at in range(self.slot_count):
            slot = &self.slots[at]
            spans = &call.spans[slot.level * call.records]
            if slot.role == ROWS:
                look_up(slot.buffers, call.chunks, spans, call.records, &call.spans[slot.inner * call.records])
            elif slot.role == OFFSETS:
                if not descend(slot.buffers, call.chunks, spans, call.records, &call.spans[slot.inner * call.records]):
                    return False
            elif slot.is_used and not fit(slot.buffers, call.chunks, spans, call.records):
                return False
        for level in range(self.level_count):
            spans = &call.spans[level * call.records]
            for batch in range(call.batches):
                total = 0
                for i in range(call.cuts[batch] - call.cuts[0], call.cuts[batch + 1] - call.cuts[0]):
                    total += spans[i].stop - spans[i].start
                call.entries[level * call.batches + batch] = total
        return True

    cdef list allocate(self, Call *call, Py_ssize_t batch):
        cdef list arrays = []
        cdef Py_ssize_t at, field = 0
        cdef Py_buffer view
        cdef int64_t entries
        cdef tuple shape
        for at in range(self.slot_count):
            entries = call.entries[self.slots[at].level * call.batches + batch]
            if not self.slots[at].is_used:
                arrays.append(None)
                continue
            if self.slots[at].role == VALUES:
                _, _, dtype, shape = self.layout[field]
                array = empty((entries,) + shape if shape else entries, dtype)
                field += 1
            else:
                array = empty(entries + 1, INT64) if self.slots[at].role == OFFSETS else empty(entries, UINT8)
            arrays.append(array)
            PyObject_GetBuffer(array, &view, PyBUF_WRITABLE)
            call.outs[batch * self.slot_count + at] = <char *>view.buf
            PyBuffer_Release(&view)
        return arrays

    cdef void fill(self, Call *call) noexcept nogil:
        cdef Py_ssize_t batch, at, first
        cdef char **out
        cdef rk_copy job
        for at in range(self.slot_count):
            slot = &self.slots[at]
            for batch in range(call.batches if slot.is_used else 0):
                out, first = &call.outs[batch * self.slot_count + at], call.cuts[batch] - call.cuts[0]
                job.buffers, job.chunks = slot.buffers, call.chunks + first
                job.spans = &call.spans[slot.level * call.records + first]
                job.records, job.known = call.cuts[batch + 1] - call.cuts[batch], call.records - first
                job.row_items, job.item_bytes, job.out = slot.row_items, slot.item_bytes, out[0]
                if slot.role == VALUES:
                    job.out_end = job.out + call.entries[slot.level * call.batches + batch] * job.row_items * job.item_bytes
                    rk_copy_values(&job)
                elif slot.role == NULLS:
                    if not copy_nulls(&job):
                        out[0] = NULL
                elif slot.level == 0:
                    write_record_offsets(&job, &call.spans[slot.inner * call.records + first])
                else:
                    copy_offsets(&job)

    cdef list fields(self, list arrays, char **outs):
        cdef list fields = [], nulls
        cdef Py_ssize_t at = 0, depth, null_levels, level
        cdef Py_ssize_t field = 0
        for depth, null_levels, _, _ in self.layout:
            at += self.is_sparse[field] is True
            field += 1
            nulls = None
            for level in range(null_levels):
                if outs[at + depth + level]:
                    nulls = nulls or [None] * null_levels
                    nulls[level] = arrays[at + depth + level]
            fields.append((arrays[at + depth + null_levels], arrays[at : at + depth], nulls))
            at += depth + null_levels + 1
        return fields


cdef list sparse_fields(chunks, Py_ssize_t count):
    cdef list is_sparse = [False] * count
    cdef Py_ssize_t number
    for buffers in chunks:
        if buffers is not None:
            if len(buffers) != count:
                raise ValueError("a chunk does not have the buffers that its layout needs")
            for number, field in enumerate(buffers if type(buffers) is list else ()):
                if type(field) is SparseBuffers:
                    is_sparse[number] = True
    return is_sparse


cdef list by_slot(buffers, list is_sparse, Py_ssize_t slot_count):
    cdef list arrays = []
    cdef Py_ssize_t number
    for number, field in enumerate(buffers):
        if is_sparse[number]:
            arrays.append(field.rows if type(field) is SparseBuffers else None)
        arrays += field.offsets
        arrays += field.nulls
        arrays.append(field.values)
    if len(arrays) != slot_count:
        raise ValueError("a chunk does not have the buffers that its layout needs")
    return arrays


cdef int attach(BufferSlot *slot, Py_ssize_t chunk, array, Py_buffer *view) except -1:
    cdef rk_buffer *buffer = &slot.buffers[chunk]
    cdef char letter
    if array is None and (slot.role == NULLS or slot.role == ROWS):
        buffer.entries = INT32_MAX
        return 0
    if slot.role == VALUES and slot.row_items > 1 and array.strides == (0,):
        buffer.entries, buffer.stored_as = len(array) // slot.row_items, RK_ZEROS
        return 0
    PyObject_GetBuffer(array, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef int stored_as = RK_SAME
    letter = view.format[strlen(view.format) - 1]
    if letter in b"bBhHiI":
        stored_as = (RK_U8 if view.itemsize == 1 else RK_U16 if view.itemsize == 2 else RK_U32) + (letter in b"bhi")
    return point(slot, chunk, <const char *>view.buf, view.len, view.itemsize, stored_as)


cdef inline int point(
    BufferSlot *slot, Py_ssize_t chunk, const char *data, int64_t size, int64_t item_bytes, int stored_as
) except -1:
    cdef rk_buffer *buffer = &slot.buffers[chunk]
    if item_bytes != slot.item_bytes and not (stored_as and slot.role == VALUES and item_bytes < slot.item_bytes <= 8):
        raise TypeError(f"a buffer's items of {item_bytes} bytes cannot be widened to {slot.item_bytes}")
    slot.is_used = slot.role != ROWS
    buffer.data, buffer.end, buffer.row_bytes = data, data + size, item_bytes * slot.row_items
    buffer.entries = (size // buffer.row_bytes if buffer.row_bytes else INT32_MAX) - (slot.role == OFFSETS)
    buffer.stored_as = stored_as if item_bytes != slot.item_bytes else RK_SAME
    return 0


cdef void look_up(
    const rk_buffer *buffers, const int32_t *chunks, const rk_span *spans, Py_ssize_t records, rk_span *inner
) noexcept nogil:
    """Find each record among its chunk's rows, or else give it the entry after them. A chunk with none is dense."""
    cdef Py_ssize_t i
    cdef const int64_t *rows
    cdef int64_t row, low, high, count
    for i in range(records):
        rows, count, row = <const int64_t *>buffers[chunks[i]].data, buffers[chunks[i]].entries, spans[i].start
        if count != INT32_MAX:
            low, high = 0, count
            while low < high:
                if rows[(low + high) // 2] < row:
                    low = (low + high) // 2 + 1
                else:
                    high = (low + high) // 2
            row = low if low < count and rows[low] == row else count
        inner[i] = rk_span(row, row + 1)


cdef bint descend(
    const rk_buffer *buffers, const int32_t *chunks, const rk_span *spans, Py_ssize_t records, rk_span *inner
) noexcept nogil:
    cdef Py_ssize_t i
    cdef const int64_t *offsets
    for i in range(records):
        if i + 2 * RK_LOOK_AHEAD < records:
            prefetch(buffers[chunks[i + 2 * RK_LOOK_AHEAD]].data + 8 * spans[i + 2 * RK_LOOK_AHEAD].start)
        if not 0 <= spans[i].start <= spans[i].stop <= buffers[chunks[i]].entries or not buffers[chunks[i]].data:
            return False
        offsets = <const int64_t *>buffers[chunks[i]].data
        inner[i].start, inner[i].stop = offsets[spans[i].start], offsets[spans[i].stop]
    return True


cdef bint fit(const rk_buffer *buffers, const int32_t *chunks, const rk_span *spans, Py_ssize_t records) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(records):
        if not 0 <= spans[i].start <= spans[i].stop <= buffers[chunks[i]].entries:
            return False
    return True


cdef void write_record_offsets(const rk_copy *job, const rk_span *inner) noexcept nogil:
    cdef int64_t *out = <int64_t *>job.out
    cdef int64_t i, total = 0
    out[0] = 0
    for i in range(job.records):
        total += inner[i].stop - inner[i].start
        out[i + 1] = total


cdef void copy_offsets(const rk_copy *job) noexcept nogil:
    cdef int64_t *out = <int64_t *>job.out
    cdef const int64_t *offsets
    cdef int64_t i, entry, shift
    out[0] = 0
    for i in range(job.records):
        offsets = <const int64_t *>job.buffers[job.chunks[i]].data
        shift = out[0] - offsets[job.spans[i].start]
        for entry in range(job.spans[i].start, job.spans[i].stop):
            out += 1
            out[0] = offsets[entry + 1] + shift


cdef bint copy_nulls(const rk_copy *job) noexcept nogil:
    """Copy the null codes, and return whether any entry is null."""
    cdef uint8_t *out = <uint8_t *>job.out
    cdef const uint8_t *codes
    cdef uint8_t seen = 0
    cdef int64_t i, entry
    for i in range(job.records):
        codes = <const uint8_t *>job.buffers[job.chunks[i]].data
        for entry in range(job.spans[i].start, job.spans[i].stop):
            out[0] = codes[entry] if codes else 0
            seen |= out[0]
            out += 1
    return seen != 0


cdef void *allocated(Py_ssize_t count, size_t size, bint zeroed=False) except NULL:
    cdef void *memory = calloc(count + 1, size) if zeroed else malloc((count + 1) * size)
    if not memory:
        raise MemoryError
    return memory
