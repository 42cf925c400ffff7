# What _pick.pyx shares with _unpack.pyx: reading a chunk's table, and decoding its pages.
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

cdef extern from "lzi.h" nogil:
    enum: RK_LZI_MOST
    ctypedef struct rk_lzi_header:
        pass
    ctypedef struct rk_lzi_decoder:
        uint32_t *items
        uint8_t *body

cdef enum:
    LENGTHS = 0, NULLS = 1, VALUES = 2
    RAW = 0, LZ4 = 1, LZI = 128
    BAD_TABLE = 1, LACKS_COLUMN = 2, TOO_LARGE = 3, BAD_CHECKSUM = 4, BAD_COMPRESSION = 5, BAD_COUNTS = 6
    UNKNOWN_COLUMN = 7, UNDERSTATED = 8, BAD_HEADER = 9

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
    const Entry *pages  # These lie in the chunk's table. They are NULL if the slot needs no buffer.
    uint32_t page_count
    uint8_t is_listed   # A field's first piece notes that the table has its column, even if no buffer of it is needed.
    uint8_t is_raw, item_bytes
    int64_t start, stored_size, items
    const uint8_t *stored
    uint8_t *out        # This is NULL if the stored bytes are used in place.


cdef class Unpacker:
    cdef FieldSlots *fields
    cdef Py_ssize_t *field_of_column  # Fields count from 1 here, and 0 marks a column that is not wanted.
    cdef Py_ssize_t field_count, column_count, known, slot_count
    cdef int64_t most_bytes
    cdef bint lengths_only
    cdef list dtypes  # There is one for each slot.
    cdef object decompress

    cdef int plan(
        self, const uint8_t *head, int64_t head_size, uint32_t checksum, int64_t body_size, int64_t records,
        int64_t data_size, Piece *pieces
    ) noexcept nogil
    cdef list fetch(self, chunks, read_ranges, Piece *pieces, const int *faults)
    cdef object place(self, list stored, Piece *pieces, allocate, bint in_place)
    cdef int decode(self, Piece *piece, rk_lzi_decoder *decoder) except -1 nogil
    cdef int decode_page(
        self, const Entry *page, int64_t item_bytes, int64_t wanted, const uint8_t *stored, uint8_t *room,
        rk_lzi_decoder *decoder, const uint8_t **plain
    ) except -1 nogil
    cdef int inflate(
        self, int codec, const uint8_t *stored, int64_t stored_size, uint8_t *out, int64_t size, int64_t wanted
    ) except -1 nogil
    cdef int inflate_in_python(
        self, int codec, const uint8_t *stored, int64_t stored_size, uint8_t *out, int64_t size
    ) except -1 with gil
    cdef int check_counts(self, const Piece *pieces, int64_t records) noexcept nogil


cdef uint8_t *bytes_of(array, Py_ssize_t *size, int flags) except? NULL


cdef inline int64_t decoded_size(const Piece *piece) noexcept nogil:
    """Lengths become offsets, and everything else keeps its stored type."""
    return 8 * (piece.items + 1) if piece.pages.role == LENGTHS else piece.items * piece.item_bytes
