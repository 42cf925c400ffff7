include "span_view.pxi"
include "wire.pxi"

cdef extern from "checksum.h" nogil:
    void rk_crc32c_init()
    uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size)

rk_crc32c_init()

cdef enum:
    WHOLE, FIRST, MIDDLE, LAST
    FLAG_SHIFT = 29

cdef uint32_t PART_MAGIC = 0xCED7230AU


def masked_crcs(strings):
    cdef SpanView view = SpanView(strings)
    cdef Py_ssize_t i
    crcs = np.empty(view.count, np.uint32)
    cdef uint32_t[::1] out = crcs
    with nogil:
        for i in range(view.count):
            out[i] = masked_crc(view.data + view.starts[i], view.stops[i] - view.starts[i])
    return crcs


def walk_tfrecords(data, Py_ssize_t limit):
    cdef const uint8_t[::1] view = data
    cdef Py_ssize_t at = 0, count = 0, size = view.shape[0]
    cdef uint64_t length
    bounds = np.empty((2, max(min(limit, size), 0) // 16 + 1), np.int64)
    cdef int64_t[:, ::1] out = bounds
    with nogil:
        while at < limit and at + 16 <= size and is_tfrecord_header(&view[at]):
            length = u64_at(&view[at])
            if length > <uint64_t>(size - at - 16):
                break
            if masked_crc(&view[at + 12], length) != u32_at(&view[at + 12] + length):
                break
            out[0, count], out[1, count] = at + 12, at + 12 + length
            at += 16 + length
            count += 1
    return new_spans(data, bounds[0, :count], bounds[1, :count])


def find_tfrecords(const uint8_t[::1] data):
    cdef Py_ssize_t at
    is_header = np.zeros(data.shape[0], np.uint8)
    cdef uint8_t[::1] out = is_header
    with nogil:
        for at in range(data.shape[0] - 11):
            if u32_at(&data[at + 4]) == 0 and is_tfrecord_header(&data[at]):
                out[at] = True
    return np.flatnonzero(is_header.view(bool))


def walk_parts(data, Py_ssize_t limit):
    cdef const uint8_t[::1] view = data
    cdef Py_ssize_t i, count, halt, at = 0
    with nogil:
        count = count_parts(&view[0], view.shape[0], limit, &halt)
    bounds = np.empty((2, count), np.int64)
    cdef int64_t[:, ::1] out = bounds
    with nogil:
        for i in range(count):
            out[0, i], out[1, i] = at + 8, at + 8 + u32_at(&view[at + 4]) % (1 << FLAG_SHIFT)
            at = padded(out[1, i])
    return new_spans(data, bounds[0], bounds[1]), halt


def walk_prefixed(data, Py_ssize_t count):
    cdef const uint8_t[::1] view = data
    cdef Py_ssize_t at = 0, found = 0, size = view.shape[0]
    bounds = np.empty((2, min(count, size // 4)), np.int64)
    cdef int64_t[:, ::1] out = bounds
    with nogil:
        while found < count and at + 4 <= size and u32_at(&view[at]) <= size - at - 4:
            out[0, found] = at + 4
            at = out[1, found] = at + 4 + u32_at(&view[at])
            found += 1
    return new_spans(data, bounds[0, :found], bounds[1, :found])


def snappy_frames_size(const uint8_t[::1] data):
    cdef Py_ssize_t start, at = 0
    cdef uint32_t header
    cdef uint64_t claimed, total = 0
    while at < data.shape[0]:
        header = u32_at(&data[at]) if at + 4 <= data.shape[0] else 0
        start, at = at + 8, at + 4 + (header >> 8)
        if at > data.shape[0] or (header & 255 < 2 and start > at):
            raise ValueError("a snappy frame is cut off")
        if header & 255 == 1:
            total += at - start
        elif header & 255 == 0:
            if not rk_varint(&data[0] + start, &data[0] + at, &claimed):
                raise ValueError(MALFORMED)
            total += min(claimed, 1ULL << 32)
    return total


cdef Py_ssize_t count_parts(const uint8_t *data, Py_ssize_t size, Py_ssize_t limit, Py_ssize_t *halt) noexcept nogil:
    cdef Py_ssize_t stop, flag, at = 0, found = 0, whole = 0
    while (whole < found or at < limit) and at + 8 <= size and u32_at(data + at) == PART_MAGIC:
        flag, stop = u32_at(data + at + 4) >> FLAG_SHIFT, at + 8 + u32_at(data + at + 4) % (1 << FLAG_SHIFT)
        if flag > LAST or (flag >= MIDDLE) != (whole < found) or padded(stop) > size:
            break
        if stop % 4 and u32_at(data + padded(stop) - 4) >> 8 * (stop % 4):  # the padding is not zeros
            break
        found += 1
        if flag == WHOLE or flag == LAST:
            whole = found
        at = padded(stop)
    halt[0] = at
    return whole


cdef inline Py_ssize_t padded(Py_ssize_t size) noexcept nogil:
    return (size + 3) & ~3


cdef inline bint is_tfrecord_header(const uint8_t *at) noexcept nogil:
    return masked_crc(at, 8) == u32_at(at + 8)


cdef inline uint32_t masked_crc(const uint8_t *data, size_t size) noexcept nogil:
    cdef uint32_t crc = rk_crc32c(0, data, size)
    return (crc >> 15 | crc << 17) + 0xA282EAD8U
