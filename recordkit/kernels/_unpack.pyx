from cpython.buffer cimport (
    PyBUF_READ, PyBUF_SIMPLE, PyBUF_WRITABLE, PyBUF_WRITE, PyBuffer_Release, PyObject_GetBuffer
)
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memset

import math

import numpy as np

from recordkit.kernels.gather import FieldBuffers
from recordkit.limits import MAX_CHUNK_BYTES

include "places.pxi"

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

cdef extern from "lz4_block.h" nogil:
    bint rk_lz4_decode(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t out_size, size_t wanted)

cdef extern from "lzi.h" nogil:
    size_t rk_lzi_body_size(const rk_lzi_header *header)
    bint rk_lzi_is_valid(const rk_lzi_header *header, size_t count, size_t width)
    bint rk_lzi_decode(
        const rk_lzi_header *header, const uint8_t *body, size_t count, size_t wanted, size_t width,
        rk_lzi_decoder *decoder
    )

rk_crc32c_init()

cdef enum:
    LZ4_BEST_RATIO = 255, ALIGNMENT = 64

cdef object ndarray = np.ndarray, new_tuple = tuple.__new__, INT64 = np.dtype(np.int64), UINT8 = np.dtype(np.uint8)
cdef list NARROW_TYPES = [None, *map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"])]

cdef packed struct FrameHeader:
    uint8_t start[40]
    uint32_t head_checksum, body_size, checksum


cdef class Unpacker:
    def __cinit__(self, layout, columns, Py_ssize_t known, bint lengths_only, decompress):
        self.field_count, self.column_count = len(layout), max(columns, default=-1) + 1
        self.known, self.lengths_only, self.decompress, self.dtypes = known, lengths_only, decompress, []
        self.most_bytes = MAX_CHUNK_BYTES
        self.fields = <FieldSlots *>calloc(self.field_count + 1, sizeof(FieldSlots))
        self.field_of_column = <Py_ssize_t *>calloc(self.column_count + 1, sizeof(Py_ssize_t))
        if not self.fields or not self.field_of_column:
            raise MemoryError
        for number, (depth, null_levels, dtype, shape) in enumerate(layout):
            self.field_of_column[<uint32_t>columns[number]] = number + 1
            first, nulls, values = len(self.dtypes), len(self.dtypes) + depth, len(self.dtypes) + depth + null_levels
            self.fields[number] = FieldSlots(first, nulls, values, dtype.itemsize, math.prod(shape), ord(dtype.kind))
            self.dtypes += [INT64] * depth + [UINT8] * null_levels + [dtype]
        self.slot_count = len(self.dtypes)

    def __dealloc__(self):
        free(self.fields)
        free(self.field_of_column)

    def unpack(self, chunks, read_ranges, allocate, bint in_place):
        cdef Py_ssize_t chunk, slot, size = 0, count = len(chunks), slots = self.slot_count
        cdef const uint8_t *start
        cdef Piece *pieces = <Piece *>calloc(count * slots + 1, sizeof(Piece))
        cdef int *faults = <int *>calloc(count + 1, sizeof(int))
        cdef rk_lzi_decoder *decoder = <rk_lzi_decoder *>malloc(sizeof(rk_lzi_decoder))
        try:
            if not pieces or not faults or not decoder:
                raise MemoryError
            for chunk in range(count):
                head, checksum, _, _, body_size, records, data_size = chunks[chunk]
                start = bytes_of(head, &size, PyBUF_SIMPLE)
                faults[chunk] = self.plan(start, size, checksum, body_size, records, data_size, &pieces[chunk * slots])
            stored = self.fetch(chunks, read_ranges, pieces, faults)
            results = [
                None if faults[chunk] else self.place(stored[chunk], &pieces[chunk * slots], allocate, in_place)
                for chunk in range(count)
            ]
            with nogil:
                for chunk in range(count):
                    for slot in range(slots):
                        faults[chunk] = faults[chunk] or self.decode(&pieces[chunk * slots + slot], decoder)
            for chunk in range(count):
                faults[chunk] = faults[chunk] or self.check_counts(&pieces[chunk * slots], chunks[chunk][5])
            return [<object>faults[chunk] or results[chunk] for chunk in range(count)]
        finally:
            free(pieces)
            free(faults)
            free(decoder)

    cdef int plan(
        self, const uint8_t *head, int64_t head_size, uint32_t checksum, int64_t body_size, int64_t records,
        int64_t data_size, Piece *pieces
    ) noexcept nogil:
        """Check a chunk's frame header and table, and say in its pieces where each slot's pages are."""
        cdef const FrameHeader *frame = <const FrameHeader *>head
        cdef const Entry *table = <const Entry *>(frame + 1)
        cdef Py_ssize_t at, slot, listed = 0, size = head_size - sizeof(FrameHeader)
        cdef int64_t start = 0, total = 0, data = 0, codes = 0, wide, width, items
        if size < 0 or not frame.checksum == checksum == rk_crc32c(0, head, sizeof(FrameHeader) - 4):
            return BAD_HEADER
        if rk_crc32c(0, table, size) != frame.head_checksum or size % sizeof(Entry):
            return BAD_TABLE
        memset(pieces, 0, self.slot_count * sizeof(Piece))
        for at in range(size // sizeof(Entry)):
            page = &table[at]
            start += page.stored_size
            if page.column >= self.known:
                return UNKNOWN_COLUMN
            if page.column >= self.column_count or not self.field_of_column[page.column]:
                continue
            field = &self.fields[self.field_of_column[page.column] - 1]
            listed += not pieces[field.lengths].is_listed
            pieces[field.lengths].is_listed = True
            if self.lengths_only and page.role != LENGTHS:
                continue
            slot = slot_of(field, page)
            wide = 8 if page.role == LENGTHS else 1 if page.role == NULLS else field.item_bytes
            width = 1 << (page.narrow - 1) // 2 if page.narrow else wide
            if slot < 0 or page.narrow and width >= wide or not has_possible_size(page, width):
                return BAD_TABLE
            piece = &pieces[slot]
            if not piece.pages:
                piece.pages, piece.start, piece.item_bytes, piece.is_raw = page, start - page.stored_size, width, True
            elif piece.pages + piece.page_count != page or piece.pages.narrow != page.narrow:
                return BAD_TABLE
            items = page.size // <uint32_t>width
            piece.page_count += 1
            piece.is_raw &= page.codec == RAW
            piece.stored_size += page.stored_size
            piece.items += items
            total += items * wide
            if page.role != NULLS:
                data += items * wide
            elif field.row_items:
                codes += items
        if start != body_size:
            return BAD_TABLE
        if listed < self.field_count:
            return LACKS_COLUMN
        if max(total, records) > self.most_bytes:
            return TOO_LARGE
        return UNDERSTATED if max(data, codes) > data_size else 0

    cdef list fetch(self, chunks, read_ranges, Piece *pieces, const int *faults):
        """Return, for each chunk and slot, the array that holds its stored bytes from `piece.start` on."""
        cdef Py_ssize_t chunk, slot
        cdef list stored = [[packed[2]] * self.slot_count for packed in chunks], ranges = [], wanted = []
        for chunk in range(len(chunks)):
            for slot in range(self.slot_count if chunks[chunk][2] is None and not faults[chunk] else 0):
                piece = &pieces[chunk * self.slot_count + slot]
                if piece.pages:
                    ranges.append((chunks[chunk][3] + piece.start, piece.stored_size))
                    wanted.append((chunk, slot))
                    piece.start = 0
        if ranges:
            for (chunk, slot), array in zip(wanted, read_ranges(ranges), strict=True):
                stored[chunk][slot] = array
        return stored

    cdef object place(self, list stored, Piece *pieces, allocate, bint in_place):
        """Find room for each slot of a chunk. `decode` checks and fills it later."""
        cdef Py_ssize_t slot, size = 0, at = 0
        cdef const uint8_t *source = NULL
        cdef Unpacked chunk = Unpacked.__new__(Unpacked)
        for slot in range(self.slot_count):
            at += room_for(&pieces[slot], in_place)
        chunk.unpacker, chunk.block, chunk.stored = self, allocate(at), stored if in_place else None
        chunk.places = PyBytes_FromStringAndSize(NULL, self.slot_count * sizeof(Place))
        cdef Place *places = <Place *><char *>chunk.places
        cdef uint8_t *memory = bytes_of(chunk.block, &size, PyBUF_WRITABLE)
        if size < at:
            raise ValueError("the block is smaller than was asked for")
        last = None
        for slot in range(self.slot_count):
            piece, place = &pieces[slot], &places[slot]
            place.data = NULL
            if not piece.pages:
                continue
            if stored[slot] is not last:  # A chunk that was read whole has one array for all its slots.
                last = stored[slot]
                source = bytes_of(last, &size, PyBUF_SIMPLE)
            if piece.start + piece.stored_size > size:
                raise ValueError("fewer bytes were read than the chunk has")
            piece.stored = source + piece.start
            place.is_in_place = not room_for(piece, in_place)
            if not place.is_in_place:
                piece.out, memory = memory, memory + room_for(piece, in_place)
            place.data = <const char *>(piece.stored if place.is_in_place else piece.out)
            place.size = decoded_size(piece)
            place.item_bytes = 8 if piece.pages.role == LENGTHS else piece.item_bytes
            place.narrow = piece.pages.narrow if piece.pages.role == VALUES else 0
        return chunk

    cdef int decode(self, Piece *piece, rk_lzi_decoder *decoder) except -1 nogil:
        """Check all the pages of a buffer and decode them into `piece.out`, or return the fault."""
        cdef const uint8_t *stored = piece.stored
        cdef const uint8_t *plain = NULL
        cdef Py_ssize_t number
        if not piece.pages:
            return 0
        # Lengths are decoded into the end of their offsets' array, so that they can be summed in place from the front.
        cdef int64_t first = decoded_size(piece) - piece.items * piece.item_bytes
        cdef int64_t at = first
        for number in range(piece.page_count):
            page = &piece.pages[number]
            room = piece.out + at if piece.out else NULL
            fault = self.decode_page(page, piece.item_bytes, page.size, stored, room, decoder, &plain)
            if fault:
                return fault
            if room and plain != room:
                memcpy(room, plain, page.size)
            stored += page.stored_size
            at += page.size
        if piece.pages.role != LENGTHS:
            pass
        elif piece.item_bytes == 1:  # A constant width lets the compiler specialize each loop.
            accumulate(piece.out + first, 1, piece.items, piece.out)
        elif piece.item_bytes == 2:
            accumulate(piece.out + first, 2, piece.items, piece.out)
        else:
            accumulate(piece.out + first, 4, piece.items, piece.out)
        return 0

    cdef int decode_page(
        self, const Entry *page, int64_t item_bytes, int64_t wanted, const uint8_t *stored, uint8_t *room,
        rk_lzi_decoder *decoder, const uint8_t **plain
    ) except -1 nogil:
        """Check a whole page and decode its first `wanted` bytes, or return the fault.

        `plain` then points to them: in `stored`, in the decoder, or in `room`, which must hold the whole page.
        """
        cdef const rk_lzi_header *header = <const rk_lzi_header *>stored
        cdef int codec = page.codec & ~LZI
        cdef int64_t stored_size = page.stored_size, size = page.size
        if rk_crc32c(0, stored, stored_size) != page.checksum:
            return BAD_CHECKSUM
        if page.codec & LZI:
            if not rk_lzi_is_valid(header, page.size // item_bytes, item_bytes):
                return BAD_COMPRESSION
            stored, stored_size = stored + sizeof(rk_lzi_header), stored_size - sizeof(rk_lzi_header)
            room, size = decoder.body, rk_lzi_body_size(header)
        if codec == RAW:
            plain[0] = stored
            if size != stored_size:
                return BAD_COMPRESSION
        else:
            plain[0] = room
            if not self.inflate(codec, stored, stored_size, room, size, size if page.codec & LZI else wanted):
                return BAD_COMPRESSION
        if page.codec & LZI:
            if not rk_lzi_decode(header, plain[0], page.size // item_bytes, wanted // item_bytes, item_bytes, decoder):
                return BAD_COMPRESSION
            plain[0] = <const uint8_t *>decoder.items
        return 0

    cdef int inflate(
        self, int codec, const uint8_t *stored, int64_t stored_size, uint8_t *out, int64_t size, int64_t wanted
    ) except -1 nogil:
        if codec == LZ4:
            return rk_lz4_decode(stored, stored_size, out, size, wanted)
        return self.inflate_in_python(codec, stored, stored_size, out, size)

    # A nogil function that has Python variables takes the GIL on every call, so what needs any is a function apart.
    cdef int inflate_in_python(
        self, int codec, const uint8_t *stored, int64_t stored_size, uint8_t *out, int64_t size
    ) except -1 with gil:
        compressed = PyMemoryView_FromMemory(<char *>stored, stored_size, PyBUF_READ)
        plain = PyMemoryView_FromMemory(<char *>out, size, PyBUF_WRITE)
        try:
            self.decompress(codec, compressed, plain)
        except ValueError:
            return False
        finally:  # A traceback may outlive the memory that they point to.
            compressed.release()
            plain.release()
        return True

    cdef int check_counts(self, const Piece *pieces, int64_t records) noexcept nogil:
        """Check that each level has as many entries as the level above it says."""
        cdef Py_ssize_t number, level
        cdef int64_t count
        for number in range(self.field_count):
            field = &self.fields[number]
            lengths, nulls, values = &pieces[field.lengths], &pieces[field.nulls], &pieces[field.values]
            count = records
            for level in range(nulls - lengths + 1):
                if nulls + level < values and nulls[level].pages and nulls[level].items != count:
                    return BAD_COUNTS
                if lengths + level < nulls:
                    if not lengths[level].pages or lengths[level].items != count:
                        return BAD_COUNTS
                    memcpy(&count, lengths[level].out + 8 * count, 8)
                    if count > self.most_bytes:
                        return BAD_COUNTS
            if not self.lengths_only and (not values.pages or values.items != count * field.row_items):
                return BAD_COUNTS
        return 0


cdef class Unpacked:
    """A chunk's FieldBuffers, each made when it is asked for. Making all would cost more than decoding a wide chunk."""

    cdef Unpacker unpacker
    cdef object block
    cdef list stored
    cdef readonly bytes places

    def __init__(self):
        raise TypeError("only an Unpacker makes these")

    def __len__(self):
        return self.unpacker.field_count

    def __getitem__(self, Py_ssize_t number):
        if not 0 <= number < self.unpacker.field_count:
            raise IndexError(number)
        cdef FieldSlots field = self.unpacker.fields[number]
        offsets = [self.array(slot) for slot in range(field.lengths, field.nulls)]
        nulls = [self.array(slot) for slot in range(field.nulls, field.values)]
        # This skips the constructor of FieldBuffers, which runs in Python.
        return new_tuple(FieldBuffers, (offsets, nulls, self.array(field.values)))

    cdef object array(self, Py_ssize_t slot):
        cdef Place place = (<Place *><char *>self.places)[slot]
        if not place.data:
            return None
        dtype = NARROW_TYPES[place.narrow] if place.narrow else self.unpacker.dtypes[slot]
        owner = self.stored[slot] if place.is_in_place else self.block
        return part_of(owner, place.data, place.size // place.item_bytes, dtype)


cdef object part_of(array, const char *start, Py_ssize_t items, dtype):
    cdef Py_ssize_t size
    return ndarray(items, dtype, array, start - <const char *>bytes_of(array, &size, PyBUF_SIMPLE))


cdef uint8_t *bytes_of(array, Py_ssize_t *size, int flags) except? NULL:
    """Return the address of an array's bytes, which is valid for as long as the caller keeps the array."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, flags)
    cdef uint8_t *start = <uint8_t *>view.buf
    size[0] = view.len
    PyBuffer_Release(&view)
    return start


cdef Py_ssize_t slot_of(const FieldSlots *field, const Entry *entry) noexcept nogil:
    """Return the entry's slot, or -1 if the field cannot have such a buffer. Odd narrow types are unsigned."""
    if entry.role == LENGTHS and field.lengths + entry.level < field.nulls and entry.narrow in (1, 3, 5):
        return field.lengths + entry.level
    if entry.role == NULLS and field.nulls + entry.level < field.values and not entry.narrow:
        return field.nulls + entry.level
    if entry.role == VALUES and not entry.level and entry.narrow <= 6:
        if not entry.narrow or field.kind == b"i" or field.kind == b"u" and entry.narrow % 2:
            return field.values
    return -1


cdef bint has_possible_size(const Entry *page, uint32_t width) noexcept nogil:
    if page.size % width:
        return False
    if page.codec & LZI:
        return width in (2, 4) and page.size // width <= RK_LZI_MOST and page.stored_size >= sizeof(rk_lzi_header)
    return page.codec > LZ4 or page.size <= page.stored_size * <int64_t>(LZ4_BEST_RATIO if page.codec else 1)


cdef int64_t room_for(const Piece *piece, bint in_place) noexcept:
    if not piece.pages or in_place and piece.is_raw and piece.pages.role != LENGTHS:
        return 0
    return (decoded_size(piece) // ALIGNMENT + 1) * ALIGNMENT


cdef inline void accumulate(const uint8_t *lengths, int width, Py_ssize_t count, uint8_t *offsets) noexcept nogil:
    cdef int64_t total = 0
    cdef uint32_t length
    cdef Py_ssize_t i
    memcpy(offsets, &total, 8)
    for i in range(count):
        length = 0
        memcpy(&length, lengths + i * width, width)
        total += length
        memcpy(offsets + 8 * (i + 1), &total, 8)
