"""See pack.py."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc

import numpy as np

from recordkit.kernels import pack

from recordkit.kernels._unpack cimport LENGTHS, LZ4, LZI, NULLS, RAW, RK_LZI_MOST, VALUES, Entry, rk_lzi_header

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

cdef extern from "lzi.h" nogil:
    ctypedef struct rk_lzi_encoder:
        pass
    size_t rk_lzi_encode(
        const void *plain, size_t count, size_t width, bint is_signed, bint finds_matches, uint8_t *out,
        rk_lzi_encoder *encoder
    )

rk_crc32c_init()

cdef enum:
    LONG_BYTES = 1 << 16  # Less work than this is sooner done than the GIL is won back.
    LZI_SLACK = 16        # LZI takes at most this many bytes beyond four for each item.

cdef Py_ssize_t LEAST_COMPRESSIBLE = pack.LEAST_COMPRESSIBLE, LEAST_SAVING = pack.LEAST_SAVING
cdef Py_ssize_t LEAST_MATCHED = pack.LEAST_MATCHED, SHORT_BYTES = pack.SHORT_BYTES, SNAPPY = pack.SNAPPY

ctypedef fused wide:
    uint16_t
    uint32_t
    uint64_t

# A page holds some items of a buffer. If LZI has made them smaller, its bytes lie at `coded`.
cdef struct Page:
    Py_ssize_t first, count, coded_size
    uint8_t *coded
    bint finds_matches


def pack_chunk(strands, Py_ssize_t chunk, int codec, compress, Py_ssize_t page_bytes):
    cdef Py_ssize_t start, stop, width, aim
    cdef list short_entries = [], short_pages = [], long_entries = [], long_pages = [], entries, pages
    cdef Entry entry
    cdef int kind
    cdef bint is_lzi, is_short
    cdef rk_lzi_encoder *encoder = <rk_lzi_encoder *>malloc(sizeof(rk_lzi_encoder))
    if not encoder:
        raise MemoryError
    try:
        for column, role, level, array, bounds, record_bounds in strands:
            start, stop, kind = bounds[chunk], bounds[chunk + 1], ord(array.dtype.kind)
            entry.column, entry.role, entry.level = column, role, level
            plain = narrowed(array, start, stop, kind, &entry, &width)
            if entry.role == NULLS and is_all_zero(plain):
                continue
            is_lzi = entry.role == VALUES and (kind == c"i" or kind == c"u") and (width == 2 or width == 4)
            aim = max(page_bytes // (min(width, 3) if is_lzi else width), 1)
            ends = page_ends(start, stop, aim, record_bounds) if entry.role == VALUES else [stop - start]
            is_signed = entry.narrow % 2 == 0 if entry.narrow else kind == c"i"
            entries, pages = stored(plain, ends, width, is_signed, encoder if is_lzi else NULL, codec, compress, entry)
            is_short = sum(map(len, pages)) <= SHORT_BYTES if len(pages) > 1 else len(pages[0]) <= SHORT_BYTES
            (short_entries if is_short else long_entries).extend(entries)
            (short_pages if is_short else long_pages).extend(pages)
    finally:
        free(encoder)
    return b"".join(short_entries + long_entries), short_pages + long_pages


cdef list page_ends(int64_t start, int64_t stop, int64_t aim, record_bounds):
    """Return where each page ends, counted from `start`."""
    cdef list ends = []
    cdef int64_t first = start, mark, before, after
    while 2 * (stop - start) > 3 * aim:
        mark = start + aim
        bounds_around(mark, record_bounds, &before, &after)
        if not before <= mark < after <= stop:
            raise ValueError("the records' bounds do not fit the chunk")
        if before > start and mark - before <= after - mark:
            start = before
        else:
            start += (after - start) // ((after - start - 1) // (2 * aim) + 1)
        if start < stop:
            ends.append(start - first)
    ends.append(stop - first)
    return ends


cdef bounds_around(int64_t mark, record_bounds, int64_t *before, int64_t *after):
    cdef Py_buffer view
    cdef Py_ssize_t low = 0, high
    if type(record_bounds) is int:
        before[0] = mark - <object>mark % record_bounds
        after[0] = before[0] + record_bounds
        return
    PyObject_GetBuffer(record_bounds, &view, PyBUF_C_CONTIGUOUS)
    cdef const int64_t *bounds = <const int64_t *>view.buf
    high = view.len // 8 - 1
    while high - low > 1:
        if bounds[(low + high) // 2] <= mark:
            low = (low + high) // 2
        else:
            high = (low + high) // 2
    before[0] = bounds[low] if high > 0 else mark
    after[0] = bounds[high] if high > 0 else mark
    PyBuffer_Release(&view)


cdef tuple stored(
    plain, list ends, Py_ssize_t width, bint is_signed, rk_lzi_encoder *encoder, int codec, compress, Entry entry
):
    """Return the entries and the stored bytes of a buffer's pages. Without an encoder, LZI is not tried."""
    cdef Py_ssize_t number, count = len(ends), items = ends[count - 1], first = 0
    cdef Py_buffer view
    cdef list entries = [], results = []
    cdef Page *pages = <Page *>malloc(count * sizeof(Page) + (4 * items + count * LZI_SLACK if encoder else 0))
    if not pages:
        raise MemoryError
    try:
        for number in range(count):
            room = <uint8_t *>(pages + count) + 4 * first + number * LZI_SLACK
            pages[number], first = Page(first, ends[number] - first, 0, room, False), ends[number]
        if encoder:
            PyObject_GetBuffer(plain, &view, PyBUF_SIMPLE)
            if items < LEAST_MATCHED:
                try_lzi(pages, count, <const char *>view.buf, width, is_signed, codec, encoder)
            else:
                with nogil:
                    try_lzi(pages, count, <const char *>view.buf, width, is_signed, codec, encoder)
            PyBuffer_Release(&view)
        whole = plain if count == 1 else memoryview(plain)
        for number in range(count):
            page = &pages[number]
            entry.size, entry.codec, header = page.count * width, LZI if page.coded_size else RAW, None
            if page.coded_size:
                result = PyBytes_FromStringAndSize(<char *>page.coded, page.coded_size)
            else:
                result = whole if count == 1 else whole[page.first * width : (page.first + page.count) * width]
            result = compressed(result, page, codec, compress, &entry)
            measure(result, &entry)
            entries.append(PyBytes_FromStringAndSize(<char *>&entry, sizeof(Entry)))
            results.append(result)
    finally:
        free(pages)
    return entries, results


cdef void try_lzi(
    Page *pages, Py_ssize_t count, const char *plain, Py_ssize_t width, bint is_signed, int codec,
    rk_lzi_encoder *encoder
) noexcept nogil:
    cdef Py_ssize_t number, size
    for number in range(count):
        page = &pages[number]
        page.finds_matches = (codec == LZ4 or codec == SNAPPY) and page.count >= LEAST_MATCHED
        if 0 < page.count <= RK_LZI_MOST and (page.finds_matches or width == 4):
            start = plain + page.first * width
            size = rk_lzi_encode(start, page.count, width, is_signed, page.finds_matches, page.coded, encoder)
            page.coded_size = size if saves(size, page.count * width) else 0


cdef object compressed(data, const Page *page, int codec, compress, Entry *entry):
    """Return a page's bytes after the codec, if that makes them smaller, and note so in its entry."""
    cdef Py_ssize_t header = sizeof(rk_lzi_header) if page.coded_size else 0
    cdef Py_ssize_t size = len(data) - header
    if codec == RAW or size < LEAST_COMPRESSIBLE or header and page.finds_matches and 2 * size >= page.count:
        return data
    smaller = compress(data[header:] if header else data)
    if not saves(len(smaller), size) or entry.role == LENGTHS and codec == LZ4 and 2 * len(smaller) > size:
        return data
    entry.codec += codec
    return b"".join((data[:header], smaller)) if header else smaller


cdef inline bint saves(Py_ssize_t size, Py_ssize_t before) noexcept nogil:
    return size < before - before // LEAST_SAVING


cdef object narrowed(array, Py_ssize_t start, Py_ssize_t stop, int kind, Entry *entry, Py_ssize_t *width):
    """Return the bytes of `array[start:stop]` in the narrowest type that holds them, and note which that is."""
    cdef Py_buffer view
    cdef Py_ssize_t count = stop - start, size
    cdef const char *data
    cdef char *out
    cdef int number = 0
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
        entry.narrow, width[0] = number, 1 << (number - 1) // 2 if number else size
        if not number:
            if count * size < 1024:  # A short copy costs less than a view does.
                return PyBytes_FromStringAndSize(data, count * size)
            return array[start:stop].view(np.uint8)
        plain = PyBytes_FromStringAndSize(NULL, count * width[0])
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
