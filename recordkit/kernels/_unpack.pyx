from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

import math

import numpy as np

from recordkit.kernels.gather import FieldBuffers
from recordkit.limits import MAX_CHUNK_BYTES

include "places.pxi"

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

cdef extern from "lz4_block.h" nogil:
    bint rk_lz4_decode(const uint8_t *stored, size_t stored_size, uint8_t *out, size_t out_size)

rk_crc32c_init()

cdef enum:
    LENGTHS = 0, NULLS = 1, VALUES = 2
    RAW = 0, LZ4 = 1, LZ4_BEST_RATIO = 255
    BAD_TABLE = 1, LACKS_COLUMN = 2, TOO_LARGE = 3, BAD_CHECKSUM = 4, BAD_COMPRESSION = 5, BAD_COUNTS = 6
    UNKNOWN_COLUMN = 7, UNDERSTATED = 8
    ALIGNMENT = 64

cdef int64_t MOST_BYTES = MAX_CHUNK_BYTES
cdef object ndarray = np.ndarray, new_tuple = tuple.__new__, INT64 = np.dtype(np.int64), UINT8 = np.dtype(np.uint8)
cdef list NARROW_TYPES = [None, *map(np.dtype, ["<u1", "<i1", "<u2", "<i2", "<u4", "<i4"])]

cdef packed struct Entry:
    uint32_t column
    uint8_t role, level, narrow, codec
    uint32_t size, stored_size, checksum

# Each array of each field has a slot. A field's lengths, null codes and values start at these three slots.
cdef struct FieldSlots:
    Py_ssize_t lengths, nulls, values
    int64_t item_bytes, row_items
    char kind  # This is NumPy's letter for the kind of dtype.

# A piece says where the bytes for one slot of one chunk come from, and where they go.
cdef struct Piece:
    bint is_listed   # A field's first piece notes that the table has its column, even if no buffer of it is needed.
    bint is_needed
    Entry entry
    int64_t start, items, item_bytes
    const uint8_t *stored
    uint8_t *out     # This is NULL if the stored bytes are used in place.


cdef class Unpacker:
    cdef FieldSlots *fields
    cdef Py_ssize_t *field_of_column  # Fields count from 1 here, and 0 marks a column that is not wanted.
    cdef Py_ssize_t field_count, column_count, known, slot_count
    cdef bint lengths_only
    cdef list dtypes  # There is one for each slot.
    cdef object decompress

    def __cinit__(self, layout, columns, Py_ssize_t known, bint lengths_only, decompress):
        self.field_count, self.column_count = len(layout), max(columns, default=-1) + 1
        self.known, self.lengths_only, self.decompress, self.dtypes = known, lengths_only, decompress, []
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
        cdef Py_ssize_t chunk, count = len(chunks), slots = self.slot_count
        cdef Piece *pieces = <Piece *>calloc(count * slots + 1, sizeof(Piece))
        cdef int *faults = <int *>calloc(count + 1, sizeof(int))
        try:
            if not pieces or not faults:
                raise MemoryError
            for chunk in range(count):
                table, table_checksum, _, _, body_size, records, data_size = chunks[chunk]
                faults[chunk] = self.plan(table, table_checksum, body_size, records, data_size, &pieces[chunk * slots])
            stored = self.fetch(chunks, read_ranges, pieces, faults)
            results = [
                None if faults[chunk] else self.place(stored[chunk], &pieces[chunk * slots], allocate, in_place)
                for chunk in range(count)
            ]
            with nogil:
                for chunk in range(count):
                    faults[chunk] = faults[chunk] or decode(&pieces[chunk * slots], slots)
            for chunk in range(count):
                faults[chunk] = (
                    faults[chunk]
                    or self.decode_other_codecs(stored[chunk], &pieces[chunk * slots], results[chunk])
                    or self.check_counts(&pieces[chunk * slots], chunks[chunk][5])
                )
            return [<object>faults[chunk] or results[chunk] for chunk in range(count)]
        finally:
            free(pieces)
            free(faults)

    cdef int plan(
        self, table, uint32_t checksum, int64_t body_size, int64_t records, int64_t data_size, Piece *pieces
    ) except -1:
        cdef Py_ssize_t at, slot, size = 0, listed = 0
        cdef const uint8_t *entries = bytes_of(table, &size, PyBUF_SIMPLE)
        cdef int64_t start = 0, total = 0, data = 0, codes = 0, wide
        cdef Entry entry
        if rk_crc32c(0, entries, size) != checksum or size % sizeof(Entry):
            return BAD_TABLE
        for at in range(size // sizeof(Entry)):
            memcpy(&entry, entries + at * sizeof(Entry), sizeof(Entry))
            start += entry.stored_size
            if entry.column >= self.known:
                return UNKNOWN_COLUMN
            if entry.column >= self.column_count or not self.field_of_column[entry.column]:
                continue
            field = &self.fields[self.field_of_column[entry.column] - 1]
            listed += not pieces[field.lengths].is_listed
            pieces[field.lengths].is_listed = True
            if self.lengths_only and entry.role != LENGTHS:
                continue
            slot = slot_of(field, &entry)
            if slot < 0 or pieces[slot].is_needed:
                return BAD_TABLE
            wide = 8 if entry.role == LENGTHS else 1 if entry.role == NULLS else field.item_bytes
            piece = &pieces[slot]
            piece.is_needed, piece.entry, piece.start = True, entry, start - entry.stored_size
            piece.item_bytes = 1 << (entry.narrow - 1) // 2 if entry.narrow else wide
            piece.items = entry.size // piece.item_bytes
            if entry.size % piece.item_bytes or entry.narrow and piece.item_bytes >= wide:
                return BAD_TABLE
            if entry.codec <= LZ4 and entry.size > entry.stored_size * <int64_t>(LZ4_BEST_RATIO if entry.codec else 1):
                return BAD_TABLE
            total += piece.items * wide
            if entry.role != NULLS:
                data += piece.items * wide
            elif field.row_items:
                codes += piece.items
        if start != body_size:
            return BAD_TABLE
        if listed < self.field_count:
            return LACKS_COLUMN
        return TOO_LARGE if max(total, records) > MOST_BYTES else UNDERSTATED if max(data, codes) > data_size else 0

    cdef list fetch(self, chunks, read_ranges, Piece *pieces, const int *faults):
        """Return, for each chunk and slot, the array that holds its stored bytes from `piece.start` on."""
        cdef Py_ssize_t chunk, slot
        cdef list stored = [[packed[2]] * self.slot_count for packed in chunks], ranges = [], wanted = []
        for chunk in range(len(chunks)):
            for slot in range(self.slot_count if chunks[chunk][2] is None and not faults[chunk] else 0):
                piece = &pieces[chunk * self.slot_count + slot]
                if piece.is_needed:
                    ranges.append((chunks[chunk][3] + piece.start, piece.entry.stored_size))
                    wanted.append((chunk, slot))
                    piece.start = 0
        if ranges:
            for (chunk, slot), array in zip(wanted, read_ranges(ranges), strict=True):
                stored[chunk][slot] = array
        return stored

    cdef Unpacked place(self, list stored, Piece *pieces, allocate, bint in_place):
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
            if not piece.is_needed:
                continue
            if stored[slot] is not last:  # A chunk that was read whole has one array for all its slots.
                last = stored[slot]
                source = bytes_of(last, &size, PyBUF_SIMPLE)
            if piece.start + piece.entry.stored_size > size:
                raise ValueError("fewer bytes were read than the chunk has")
            piece.stored = source + piece.start
            place.is_in_place = not room_for(piece, in_place)
            if not place.is_in_place:
                piece.out, memory = memory, memory + room_for(piece, in_place)
            place.data = <const char *>(piece.stored if place.is_in_place else piece.out)
            place.size = plain_at(piece) + piece.entry.size
            place.item_bytes = 8 if piece.entry.role == LENGTHS else piece.item_bytes
            place.narrow = piece.entry.narrow if piece.entry.role == VALUES else 0
        return chunk

    cdef int decode_other_codecs(self, list stored, Piece *pieces, Unpacked chunk) except -1:
        cdef Py_ssize_t slot
        for slot in range(self.slot_count):
            piece = &pieces[slot]
            if piece.is_needed and piece.entry.codec > LZ4:
                compressed = ndarray(piece.entry.stored_size, UINT8, stored[slot], piece.start)
                plain = part_of(chunk.block, <char *>piece.out + plain_at(piece), piece.entry.size, UINT8)
                try:
                    self.decompress(piece.entry.codec, compressed, plain)
                except ValueError:
                    return BAD_COMPRESSION
                make_offsets(piece)
        return 0

    cdef int check_counts(self, const Piece *pieces, int64_t records) noexcept:
        """Check that each level has as many entries as the level above it says."""
        cdef Py_ssize_t level
        cdef int64_t count
        for field in self.fields[: self.field_count]:
            lengths, nulls, values = &pieces[field.lengths], &pieces[field.nulls], &pieces[field.values]
            count = records
            for level in range(nulls - lengths + 1):
                if nulls + level < values and nulls[level].is_needed and nulls[level].items != count:
                    return BAD_COUNTS
                if lengths + level < nulls:
                    if not lengths[level].is_needed or lengths[level].items != count:
                        return BAD_COUNTS
                    memcpy(&count, lengths[level].out + 8 * count, 8)
                    if count > MOST_BYTES:
                        return BAD_COUNTS
            if not self.lengths_only and (not values.is_needed or values.items != count * field.row_items):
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


cdef Py_ssize_t slot_of(const FieldSlots *field, const Entry *entry) noexcept:
    """Return the entry's slot, or -1 if the field cannot have such a buffer. Odd narrow types are unsigned."""
    if entry.role == LENGTHS and field.lengths + entry.level < field.nulls and entry.narrow in (1, 3, 5):
        return field.lengths + entry.level
    if entry.role == NULLS and field.nulls + entry.level < field.values and not entry.narrow:
        return field.nulls + entry.level
    if entry.role == VALUES and not entry.level and entry.narrow <= 6:
        if not entry.narrow or field.kind == b"i" or field.kind == b"u" and entry.narrow % 2:
            return field.values
    return -1


cdef int64_t room_for(const Piece *piece, bint in_place) noexcept:
    if not piece.is_needed or in_place and piece.entry.codec == RAW and piece.entry.role != LENGTHS:
        return 0
    return ((plain_at(piece) + piece.entry.size) // ALIGNMENT + 1) * ALIGNMENT


cdef inline int64_t plain_at(const Piece *piece) noexcept nogil:
    """Lengths are decoded into the end of their offsets' array, so that they can be summed in place from the front."""
    return 8 * (piece.items + 1) - piece.entry.size if piece.entry.role == LENGTHS else 0


cdef int decode(Piece *pieces, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t slot
    for slot in range(count):
        piece = &pieces[slot]
        if not piece.is_needed:
            continue
        if rk_crc32c(0, piece.stored, piece.entry.stored_size) != piece.entry.checksum:
            return BAD_CHECKSUM
        if piece.entry.codec == RAW:
            if piece.entry.size != piece.entry.stored_size:
                return BAD_COMPRESSION
            if piece.out:
                memcpy(piece.out + plain_at(piece), piece.stored, piece.entry.size)
        elif piece.entry.codec != LZ4:
            continue
        elif not rk_lz4_decode(piece.stored, piece.entry.stored_size, piece.out + plain_at(piece), piece.entry.size):
            return BAD_COMPRESSION
        make_offsets(piece)
    return 0


cdef void make_offsets(Piece *piece) noexcept nogil:
    if piece.entry.role != LENGTHS:
        return
    if piece.item_bytes == 1:  # A constant width lets the compiler specialize each loop.
        accumulate(piece.out + plain_at(piece), 1, piece.items, piece.out)
    elif piece.item_bytes == 2:
        accumulate(piece.out + plain_at(piece), 2, piece.items, piece.out)
    else:
        accumulate(piece.out + plain_at(piece), 4, piece.items, piece.out)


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
