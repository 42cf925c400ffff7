from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy

import numpy as np

from recordkit.kernels.pick import LOCATION, Fault
from recordkit.kernels.unpack import FRAME_END

from recordkit.kernels._unpack cimport (
    RAW, VALUES, Entry, FieldSlots, Piece, Unpacker, bytes_of, decoded_size, rk_lzi_decoder
)

include "local_reads.pxi"

cdef extern from "widen.h" nogil:
    void rk_widen(const char *stored, int stored_as, char *out, int64_t items, int64_t item_bytes)

cdef enum:
    GAP_BYTES = 4096         # Reading this much more costs about as much as another system call.
    READ_BYTES = 256 << 10   # A read is checked while it is still in the cache.
    LEAD_BYTES = 16 << 10    # At most this much of a chunk's body is read along with its table.
    WAITING = -2

cdef int64_t FRAME_SIZE = FRAME_END.size
cdef object empty = np.empty, as_contiguous = np.ascontiguousarray, INT64 = np.dtype(np.int64), UINT8 = np.dtype(np.uint8)

cdef struct Location:
    int64_t first, file, offset, head_size, body_size, records, checksum, data_size

cdef struct File:
    const char *path  # This is NULL if only a fetcher can read the file.
    uint64_t inode
    int64_t size

# The records are taken in ascending order, and a visit is to those from `first` up to `stop`, which share a chunk.
cdef struct Visit:
    const Location *chunk
    Py_ssize_t first, stop
    bint is_done

# A span is what one record has in one slot. Values count items of the chunk's buffer, in `rows`, and go to `out`.
# Lengths and null codes count entries, which are kept from byte `start` on. It is -1 if all those codes are 0.
cdef struct Span:
    int64_t start, count, rows
    char *out

# A page of values is read for the records from `first` up to `stop`.
cdef struct PageRead:
    Entry entry
    const Location *chunk
    int64_t offset, first_item, item_bytes, wide_bytes
    int64_t kept  # If the page came with the table, its bytes are kept from here on. Otherwise this is -1.
    Span *spans
    Py_ssize_t first, stop
    bint is_done

cdef struct Memory:
    uint8_t *data
    int64_t size, capacity


cdef class Picker:
    cdef Unpacker unpacker
    cdef list layout
    cdef object owners  # These keep `chunks` and the paths valid.
    cdef const Location *chunks
    cdef Py_ssize_t chunk_count
    cdef File *files
    cdef int64_t lead  # The short buffers of the latest chunk took about this much, so those of the next one may too.

    def __cinit__(self, Unpacker unpacker not None, layout, chunks, files):
        cdef Py_ssize_t at, size = 0
        self.unpacker, self.layout = unpacker, [(dtype, tuple(shape)) for _, _, dtype, shape in layout]
        self.owners = chunks, files = as_contiguous(chunks, LOCATION), tuple(files)
        self.chunks, self.chunk_count = <const Location *>bytes_of(chunks, &size, PyBUF_SIMPLE), len(chunks)
        self.files = <File *>allocated(len(files), sizeof(File))
        for at, file in enumerate(files):
            if file is not None:
                path, inode, file_size = <tuple?>file
                self.files[at] = File(<bytes?>path, inode, file_size)
        numbers = chunks.view(INT64).reshape(-1, len(LOCATION))
        if numbers.min(initial=0) < 0 or (chunks["file"] >= len(files)).any():
            raise ValueError("a chunk lies in no file")
        if len(layout) != unpacker.field_count or unpacker.lengths_only:
            raise ValueError("the layout is not that of the unpacker")
        for at, (dtype, shape) in enumerate(self.layout):
            if dtype.itemsize != unpacker.fields[at].item_bytes or np.prod(shape) != unpacker.fields[at].row_items:
                raise ValueError("the layout is not that of the unpacker")

    def __dealloc__(self):
        free(self.files)

    def lengths(self, numbers, fetcher):
        cdef Py_ssize_t size = 0
        if self.unpacker.field_count != 1:
            raise ValueError("only one field can be measured")
        cdef Picking picking = Picking(self, as_contiguous(numbers, INT64), fetcher, None)
        ascending = empty(picking.count + 1, INT64)
        picking.lengths = <int64_t *>bytes_of(ascending, &size, PyBUF_WRITABLE)
        while picking.measure():
            fetcher.fetch()
        self.lead = picking.next_lead_size
        return None if picking.faults else ascending[: picking.count]

    def pick(self, numbers, cuts, fetcher, trim=None):
        cdef Picking picking = Picking(self, as_contiguous(numbers, INT64), fetcher, trim)
        cdef Py_ssize_t at
        cdef list bounds = cuts.tolist()
        if bounds[0] != 0 or bounds[len(bounds) - 1] != picking.count or bounds != sorted(bounds):
            raise IndexError("the cuts do not lie in order from the first number to the last")
        while picking.measure():
            fetcher.fetch()
        self.lead = picking.next_lead_size
        if picking.faults:
            return [], picking.faults
        batches = [picking.allocate(bounds[at], bounds[at + 1]) for at in range(len(bounds) - 1)]
        while picking.fill():
            fetcher.fetch()
        return ([], picking.faults) if picking.faults else (batches, [])


cdef class Picking:
    """The working memory of one call to pick()."""

    cdef Picker picker
    cdef Unpacker unpacker
    cdef object fetcher
    cdef list faults
    cdef Py_ssize_t count, visit_count
    cdef int64_t *numbers  # These ascend.
    cdef Py_ssize_t *ranks # Each chosen record's place in `numbers`.
    cdef Visit *visits
    cdef Span *spans       # The index is [slot][place in `numbers`].
    cdef Piece *pieces
    cdef Memory head, stored, plain, kept, reads, decoder
    cdef int64_t file      # The descriptor is of this file, or negative if it could not be opened.
    cdef int descriptor
    cdef const uint8_t *lead  # These are the first bytes of the body of the chunk that is being visited.
    cdef int64_t lead_size, next_lead_size
    cdef int64_t *lengths     # If this is set, the first pass notes each record's rows here, and nothing else.
    cdef bytes is_cut         # By field, whether only a piece of each record is wanted.
    cdef const char *cut_fields
    cdef const int64_t[::1] starts, stops  # These bound the pieces, by place in `numbers`.

    def __cinit__(self, Picker picker, numbers, fetcher, trim):
        cdef Py_ssize_t at, size = 0
        self.file = self.descriptor = -1
        self.picker, self.unpacker, self.fetcher, self.faults = picker, picker.unpacker, fetcher, []
        self.count, self.next_lead_size = len(numbers), picker.lead
        self.numbers = <int64_t *>allocated(self.count, sizeof(int64_t))
        self.ranks = <Py_ssize_t *>allocated(self.count, sizeof(Py_ssize_t))
        self.visits = <Visit *>allocated(min(self.count, picker.chunk_count), sizeof(Visit))
        self.spans = <Span *>allocated(self.count * self.unpacker.slot_count, sizeof(Span))
        self.pieces = <Piece *>allocated(self.unpacker.slot_count, sizeof(Piece))
        reserve(&self.decoder, sizeof(rk_lzi_decoder))
        order = numbers.argsort() if trim is None else self.adopt(numbers, *trim)
        cdef const int64_t *given = <const int64_t *>bytes_of(numbers, &size, PyBUF_SIMPLE)
        cdef const Py_ssize_t *places = <const Py_ssize_t *>bytes_of(order, &size, PyBUF_SIMPLE)
        cdef Visit *visit = NULL
        for at in range(self.count):
            self.numbers[at], self.ranks[places[at]] = given[places[at]], at
            if not visit or self.numbers[at] >= visit.chunk.first + visit.chunk.records:
                chunk = owner(picker.chunks, picker.chunk_count, self.numbers[at])
                if not chunk:
                    raise IndexError("a record lies outside the chunks")
                visit, self.visit_count = &self.visits[self.visit_count], self.visit_count + 1
                visit.chunk, visit.first = chunk, at
            elif self.numbers[at] < self.numbers[at - 1]:
                raise ValueError("the numbers changed while they were read")
            visit.stop = at + 1

    def adopt(self, numbers, is_cut, starts, stops):
        """Note the pieces, and return the order in which they lie in the files."""
        self.cut_fields = self.is_cut = bytes(is_cut)
        if len(self.is_cut) != self.unpacker.field_count or not len(numbers) == len(starts) == len(stops):
            raise ValueError("the pieces do not match the fields or the records")
        for number in range(self.unpacker.field_count):
            if self.cut_fields[number] and self.unpacker.fields[number].nulls != self.unpacker.fields[number].lengths + 1:
                raise ValueError("only a field of one level can be cut")
        order = np.lexsort((stops, starts, numbers))
        self.starts, self.stops = as_contiguous(starts[order], INT64), as_contiguous(stops[order], INT64)
        cdef const int64_t[::1] ascending = numbers[order]
        cdef Py_ssize_t at
        for at in range(self.count):
            if not 0 <= self.starts[at] <= self.stops[at]:
                raise ValueError("a piece ends before it starts")
            if at and ascending[at] == ascending[at - 1] and self.stops[at] < self.stops[at - 1]:
                raise ValueError("a piece lies within another")
        return order

    def __dealloc__(self):
        if self.descriptor >= 0:
            close(self.descriptor)
        free(self.numbers)
        free(self.ranks)
        free(self.visits)
        free(self.spans)
        free(self.pieces)
        free(self.head.data)
        free(self.stored.data)
        free(self.plain.data)
        free(self.kept.data)
        free(self.reads.data)
        free(self.decoder.data)

    cdef bint open(self, const Location *chunk) noexcept nogil:
        """Return whether the descriptor can be used to read a chunk."""
        cdef const File *file = &self.picker.files[chunk.file]
        if file.path and self.file != chunk.file:
            if self.descriptor >= 0:
                close(self.descriptor)
            self.file, self.descriptor = chunk.file, open_same(file.path, file.inode, file.size)
        return file.path and self.descriptor >= 0

    cdef const uint8_t *read(self, const Location *chunk, int64_t offset, int64_t size, uint8_t *out) except? NULL nogil:
        """Return some bytes of a chunk's file, in `out` or elsewhere, or NULL if they must be fetched first.

        What fails here is left to the fetcher too, which can explain it or get round it.
        """
        if not size or self.open(chunk) and not read_exactly(self.descriptor, offset, size, out):
            return out
        return self.fetched(chunk, offset, size)

    # A nogil function that has Python variables takes the GIL on every call, so what needs any is a function apart.
    cdef const uint8_t *fetched(self, const Location *chunk, int64_t offset, int64_t size) except? NULL with gil:
        cdef Py_ssize_t found_size = 0
        found = self.fetcher.get(chunk - self.picker.chunks, offset, size)
        if found is None:
            return NULL
        start = bytes_of(found, &found_size, PyBUF_SIMPLE)
        if found_size != size:
            raise ValueError("the fetcher gave another range than was asked for")
        return start

    cdef int note_chunk_fault(self, int fault, const Location *chunk, const uint8_t *head) except -1 with gil:
        table = PyBytes_FromStringAndSize(<const char *>head + FRAME_SIZE, chunk.head_size)
        number, last = chunk - self.picker.chunks, chunk.first + chunk.records - 1
        size = FRAME_SIZE + chunk.head_size + chunk.body_size
        self.faults.append(Fault(fault, number, chunk.first, last, chunk.offset, size, table))
        return 0

    cdef int note_page_fault(self, int fault, const PageRead *read) except -1 with gil:
        number, numbers = read.chunk - self.picker.chunks, (self.numbers[read.first], self.numbers[read.stop - 1])
        self.faults.append(Fault(fault, number, *numbers, read.offset, read.entry.stored_size))
        return 0

    # The first pass.

    cdef int measure(self) except -1:
        """Find every record's spans and pages, and return whether any must wait for the fetcher."""
        cdef Py_ssize_t at
        cdef bint must_wait = False
        with nogil:
            for at in range(self.visit_count):
                if not self.visits[at].is_done:
                    self.visits[at].is_done = self.visit(&self.visits[at]) != WAITING
                    must_wait |= not self.visits[at].is_done
        return must_wait

    cdef int visit(self, const Visit *visit) except -1 nogil:
        cdef const Location *chunk = visit.chunk
        cdef int64_t size = FRAME_SIZE + chunk.head_size
        cdef Py_ssize_t number
        self.lead_size = min(self.next_lead_size, chunk.body_size)
        cdef uint8_t *room = reserve(&self.head, size + self.lead_size)
        cdef const uint8_t *head = room
        if not self.open(chunk) or read_exactly(self.descriptor, chunk.offset, size + self.lead_size, room):
            head, self.lead_size = self.fetched(chunk, chunk.offset, size), 0  # A fetcher reads ahead by itself.
        if not head:
            return WAITING
        self.lead = head + size
        cdef int fault = (
            self.unpacker.plan(head, size, chunk.checksum, chunk.body_size, chunk.records, chunk.data_size, self.pieces)
            or self.decode_structure(chunk)
            or self.unpacker.check_counts(self.pieces, chunk.records)
        )
        if fault == WAITING:
            return WAITING
        if fault:
            return self.note_chunk_fault(fault, chunk, head)
        self.next_lead_size = short_bytes(self.pieces, self.unpacker.slot_count) * 9 // 8
        if self.lengths:
            return self.find_lengths(visit, &self.unpacker.fields[0])
        for number in range(self.unpacker.field_count):
            self.find_spans(visit, &self.unpacker.fields[number], self.cut_fields and self.cut_fields[number])
            self.find_pages(visit, &self.unpacker.fields[number])
        return 0

    cdef int decode_structure(self, const Location *chunk) except -1 nogil:
        """Read, check and decode a chunk's lengths and null codes. Those that lie close together take one read."""
        cdef int64_t body = chunk.offset + FRAME_SIZE + chunk.head_size
        cdef int64_t first = chunk.body_size, last = 0, needed = 0, decoded = 0, count = 0
        cdef Py_ssize_t slot
        cdef int fault = 0
        cdef const uint8_t *together = NULL
        for slot in range(self.unpacker.slot_count):
            piece = &self.pieces[slot]
            if piece.pages and piece.pages.role != VALUES:
                first, last = min(first, piece.start), max(last, piece.start + piece.stored_size)
                needed, decoded, count = needed + piece.stored_size, decoded + aligned(decoded_size(piece)), count + 1
        if count and last <= self.lead_size:
            together = self.lead + first
        elif count and last - first <= needed + (count - 1) * GAP_BYTES:
            together = self.read(chunk, body + first, last - first, reserve(&self.stored, last - first))
            if not together:
                return WAITING
        cdef uint8_t *out = reserve(&self.plain, decoded)
        for slot in range(self.unpacker.slot_count):
            piece = &self.pieces[slot]
            if not piece.pages or piece.pages.role == VALUES:
                continue
            piece.out, out = out, out + aligned(decoded_size(piece))
            if together:
                piece.stored = together + (piece.start - first)
            else:
                room = reserve(&self.stored, piece.stored_size)
                piece.stored = self.read(chunk, body + piece.start, piece.stored_size, room)
            if not piece.stored:
                fault = fault or WAITING  # The loop goes on, so that one fetch gets all of them.
            fault = fault or self.unpacker.decode(piece, <rk_lzi_decoder *>self.decoder.data)
        return fault

    cdef int find_lengths(self, const Visit *visit, const FieldSlots *field) noexcept nogil:
        cdef Py_ssize_t record, slot
        cdef int64_t start, stop
        for record in range(visit.first, visit.stop):
            start = self.numbers[record] - visit.chunk.first
            stop = start + 1
            for slot in range(field.lengths, field.nulls):
                offsets = <const int64_t *>self.pieces[slot].out
                start, stop = offsets[start], offsets[stop]
            self.lengths[record] = stop - start
        return 0

    cdef int find_spans(self, const Visit *visit, const FieldSlots *field, bint is_cut) except -1 nogil:
        """Follow each record down a field's levels, and keep its part of the offsets and the null codes."""
        cdef Py_ssize_t record, level, depth = field.nulls - field.lengths
        cdef int64_t start, stop, size
        cdef const int64_t *offsets
        cdef const uint8_t *codes
        for record in range(visit.first, visit.stop):
            start = self.numbers[record] - visit.chunk.first
            stop = start + 1
            for level in range(depth + 1):
                if field.nulls + level < field.values:
                    span, codes = self.span(field.nulls + level, record), self.pieces[field.nulls + level].out
                    span.start, span.count = -1, stop - start
                    if codes and has_null(codes + start, span.count):
                        span.start = keep(&self.kept, codes + start, span.count)
                if level < depth:
                    span = self.span(field.lengths + level, record)
                    offsets = <const int64_t *>self.pieces[field.lengths + level].out
                    span.start, span.count = keep(&self.kept, offsets + start, 8 * (stop - start + 1)), stop - start
                    start, stop = offsets[start], offsets[stop]
                    if is_cut:
                        size = stop - start
                        start, stop = start + min(self.starts[record], size), start + min(self.stops[record], size)
                        kept = <int64_t *>(self.kept.data + span.start)
                        kept[0], kept[1] = start, stop
            span = self.span(field.values, record)
            span.start, span.count, span.rows = start * field.row_items, (stop - start) * field.row_items, stop - start
        return 0

    cdef int find_pages(self, const Visit *visit, const FieldSlots *field) except -1 nogil:
        cdef const Piece *piece = &self.pieces[field.values]
        cdef Span *spans = self.span(field.values, 0)
        cdef PageRead read
        cdef Py_ssize_t number
        cdef int64_t end
        cdef int64_t body = visit.chunk.offset + FRAME_SIZE + visit.chunk.head_size
        read.chunk, read.offset = visit.chunk, body + piece.start
        read.item_bytes, read.wide_bytes, read.spans, read.is_done = piece.item_bytes, field.item_bytes, spans, False
        read.first_item, read.first, read.stop = 0, visit.first, visit.first
        for number in range(piece.page_count):
            read.entry = piece.pages[number]
            end = read.first_item + read.entry.size // <uint32_t>piece.item_bytes
            # A record with no values counts as lying in a page, so that damage costs consecutive records.
            while read.stop < visit.stop and (spans[read.stop].start < end or number == piece.page_count - 1):
                read.stop += 1
            if read.first < read.stop:
                read.kept = -1
                if read.offset - body + read.entry.stored_size <= self.lead_size:
                    read.kept = keep(&self.kept, self.lead + (read.offset - body), read.entry.stored_size)
                keep(&self.reads, &read, sizeof(PageRead))
            while read.first < read.stop and spans[read.first].start + spans[read.first].count <= end:
                read.first += 1
            if read.first == visit.stop:
                break
            read.offset, read.first_item = read.offset + read.entry.stored_size, end
        return 0

    cdef inline Span *span(self, Py_ssize_t slot, Py_ssize_t record) noexcept nogil:
        return &self.spans[slot * self.count + record]

    # Between the passes.

    cdef list allocate(self, Py_ssize_t first, Py_ssize_t stop):
        """Return the fields of one batch, whose values are still to be filled in."""
        cdef list fields = [], nulls
        cdef Py_ssize_t number, slot
        for number in range(self.unpacker.field_count):
            field = &self.unpacker.fields[number]
            lod = [self.offsets(self.span(slot, 0), first, stop) for slot in range(field.lengths, field.nulls)]
            nulls = None
            for slot in range(field.nulls, field.values):
                if (codes := self.null_codes(self.span(slot, 0), first, stop)) is not None:
                    nulls = nulls or [None] * (field.values - field.nulls)
                    nulls[slot - field.nulls] = codes
            fields.append((self.values(number, first, stop), lod, nulls))
        return fields

    cdef object offsets(self, const Span *spans, Py_ssize_t first, Py_ssize_t stop):
        cdef Py_ssize_t at, size = 0
        cdef int64_t entry, count = 0
        for at in range(first, stop):
            count += spans[self.ranks[at]].count
        array = empty(count + 1, INT64)
        cdef int64_t *out = <int64_t *>bytes_of(array, &size, PyBUF_WRITABLE)
        out[0] = 0
        for at in range(first, stop):
            span = &spans[self.ranks[at]]
            kept = <const int64_t *>(self.kept.data + span.start)
            for entry in range(span.count):
                out[entry + 1] = out[0] + kept[entry + 1] - kept[0]
            out += span.count
        return array

    cdef object null_codes(self, const Span *spans, Py_ssize_t first, Py_ssize_t stop):
        cdef Py_ssize_t at, size = 0
        cdef int64_t count = 0
        cdef bint has_any = False
        for at in range(first, stop):
            count += spans[self.ranks[at]].count
            has_any |= spans[self.ranks[at]].start >= 0
        if not has_any:
            return None
        array = np.zeros(count, UINT8)
        cdef uint8_t *out = bytes_of(array, &size, PyBUF_WRITABLE)
        for at in range(first, stop):
            span = &spans[self.ranks[at]]
            if span.start >= 0:
                memcpy(out, self.kept.data + span.start, span.count)
            out += span.count
        return array

    cdef object values(self, Py_ssize_t number, Py_ssize_t first, Py_ssize_t stop):
        cdef const FieldSlots *field = &self.unpacker.fields[number]
        cdef Span *spans = self.span(field.values, 0)
        cdef Py_ssize_t at, size = 0
        cdef int64_t rows = 0
        for at in range(first, stop):
            rows += spans[self.ranks[at]].rows
        dtype, shape = self.picker.layout[number]
        array = empty((rows,) + shape if shape else rows, dtype)
        cdef char *out = <char *>bytes_of(array, &size, PyBUF_WRITABLE)
        for at in range(first, stop):
            spans[self.ranks[at]].out = out
            out += spans[self.ranks[at]].count * field.item_bytes
        return array

    # The second pass.

    cdef int fill(self) except -1:
        """Decode every page into its records' places, and return whether any must wait for the fetcher."""
        cdef PageRead *read = <PageRead *>self.reads.data
        cdef PageRead *end = read + self.reads.size // sizeof(PageRead)
        cdef PageRead *stop
        cdef bint must_wait = False
        with nogil:
            while read < end:
                stop = read + 1
                while stop < end and can_share_read(read, stop):
                    stop += 1
                if not read.is_done:
                    read.is_done = self.fill_from(read, stop) != WAITING
                    must_wait |= not read.is_done
                read = stop
        return must_wait

    cdef int fill_from(self, const PageRead *first, const PageRead *stop) except -1 nogil:
        """Read neighbouring pages at once. Raw ones that lie within one record go straight into its place."""
        if first.kept >= 0:
            return self.fill_page(first, self.kept.data + first.kept)
        cdef int64_t size = end_of(stop - 1) - first.offset
        cdef uint8_t *home = own_place(first)
        cdef const uint8_t *stored = self.read(first.chunk, first.offset, size, home or reserve(&self.stored, size))
        cdef const PageRead *read = first
        if not stored:
            return WAITING
        while read < stop:
            self.fill_page(read, stored + (read.offset - first.offset))
            read += 1
        return 0

    cdef int fill_page(self, const PageRead *read, const uint8_t *stored) except -1 nogil:
        cdef const Span *last = &read.spans[read.stop - 1]
        cdef int64_t end = min(last.start + last.count, read.first_item + read.entry.size // read.item_bytes)
        cdef int64_t start, stop, wanted = (end - read.first_item) * read.item_bytes
        cdef const uint8_t *plain = NULL
        cdef Py_ssize_t record
        cdef int fault = self.unpacker.decode_page(
            &read.entry, read.item_bytes, wanted, stored, reserve(&self.plain, read.entry.size),
            <rk_lzi_decoder *>self.decoder.data, &plain
        )
        if fault:
            return self.note_page_fault(fault, read)
        for record in range(read.first, read.stop):
            span = &read.spans[record]
            start, stop = max(span.start, read.first_item), min(span.start + span.count, end)
            source = <const char *>plain + (start - read.first_item) * read.item_bytes
            out = span.out + (start - span.start) * read.wide_bytes
            if start < stop and source != out:
                rk_widen(source, read.entry.narrow, out, stop - start, read.wide_bytes)
        return 0


cdef int64_t short_bytes(const Piece *pieces, Py_ssize_t count) noexcept nogil:
    """Return how much to read from the start of a chunk's body, to get the short buffers there that are needed."""
    cdef int64_t end, last = 0, needed = 0
    cdef Py_ssize_t slot
    for slot in range(count):
        end = pieces[slot].start + pieces[slot].stored_size
        if pieces[slot].page_count == 1 and end <= LEAD_BYTES:
            last, needed = max(last, end), needed + pieces[slot].stored_size + GAP_BYTES
    return last if last <= needed else 0


cdef inline int64_t end_of(const PageRead *read) noexcept nogil:
    return read.offset + read.entry.stored_size


cdef uint8_t *own_place(const PageRead *read) noexcept nogil:
    """Return where a page belongs in a batch, if it can be read straight there."""
    cdef const Span *span = &read.spans[read.first]
    cdef int64_t before = (read.first_item - span.start) * read.wide_bytes
    if read.entry.codec != RAW or read.entry.narrow or read.entry.size != read.entry.stored_size or before < 0:
        return NULL
    return <uint8_t *>span.out + before if before + read.entry.size <= span.count * read.wide_bytes else NULL


cdef bint can_share_read(const PageRead *first, const PageRead *later) noexcept nogil:
    cdef int64_t gap = later.offset - end_of(later - 1)
    cdef uint8_t *home = own_place(first)
    if later.chunk != first.chunk or max(first.kept, later.kept) >= 0 or end_of(later) - first.offset > READ_BYTES:
        return False
    if home:
        return not gap and own_place(later) == home + (later.offset - first.offset)
    return 0 <= gap <= GAP_BYTES and not (later.entry.size > GAP_BYTES and own_place(later))


cdef const Location *owner(const Location *chunks, Py_ssize_t count, int64_t number) noexcept:
    cdef Py_ssize_t low = 0, high = count
    while high - low > 1:
        if chunks[(low + high) // 2].first <= number:
            low = (low + high) // 2
        else:
            high = (low + high) // 2
    return &chunks[low] if count and 0 <= number - chunks[low].first < chunks[low].records else NULL


cdef inline bint has_null(const uint8_t *codes, int64_t count) noexcept nogil:
    cdef uint8_t seen = 0
    cdef int64_t at
    for at in range(count):
        seen |= codes[at]
    return seen != 0


cdef inline int64_t aligned(int64_t size) noexcept nogil:
    return (size + 7) // 8 * 8


cdef uint8_t *reserve(Memory *memory, int64_t size) except NULL nogil:
    """Return the start of the memory, which then has room for that many bytes and keeps what it holds."""
    cdef void *grown
    if size >= memory.capacity:
        grown = realloc(memory.data, size + size // 2 + 64)
        if not grown:
            with gil:
                raise MemoryError
        memory.data, memory.capacity = <uint8_t *>grown, size + size // 2 + 64
    return memory.data


cdef int64_t keep(Memory *memory, const void *data, int64_t size) except -1 nogil:
    """Append some bytes, and return where they start."""
    cdef int64_t start = memory.size
    memcpy(reserve(memory, start + aligned(size)) + start, data, size)
    memory.size += aligned(size)
    return start


cdef void *allocated(Py_ssize_t count, size_t size) except NULL:
    cdef void *memory = calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory
