include "span_view.pxi"
include "wire.pxi"

cdef uint64_t MAX_ELEMENTS = 1ULL << 48

cdef struct Slot:
    uint64_t code, item_bytes, levels, rank


def locate_tensors(records, slots):
    cdef SpanView view = SpanView(records)
    cdef const uint64_t[:, ::1] layout = np.array(slots, np.uint64).reshape(len(slots), 4)
    cdef Py_ssize_t row = 0, columns = sum([slot.columns for slot in slots])
    # A sound record has more bytes than its row has columns, which bounds the table by the data.
    table = np.empty((min(view.count, view.total_bytes // max(columns, 1)), columns), np.int64)
    cdef int64_t[:, ::1] out = table
    with nogil:
        while row < out.shape[0] and locate(
            view.data, view.starts[row], view.stops[row], <const Slot *>&layout[0, 0], layout.shape[0], &out[row, 0]
        ):
            row += 1
    return table[:row]


cdef bint locate(
    const uint8_t *data, int64_t at, int64_t stop, const Slot *slots, Py_ssize_t count, int64_t *row
) noexcept nogil:
    cdef Py_ssize_t i
    if stop - at < 4 or u32_at(data + at) != count:
        return False
    at += 4
    for i in range(count):
        at = locate_tensor(data, at, stop, &slots[i], row)
        if at < 0:
            return False
        row += 2 * slots[i].levels + slots[i].rank + 2
    return at == stop


cdef int64_t locate_tensor(const uint8_t *data, int64_t at, int64_t stop, const Slot *slot, int64_t *row) noexcept nogil:
    """Returns the tensor's end, or -1."""
    cdef uint64_t i, size
    cdef int64_t *shape = row + 2 * slot.levels
    if stop - at < 12 or u32_at(data + at) != 0 or u64_at(data + at + 4) != slot.levels:
        return -1
    at += 12
    for i in range(slot.levels):
        if stop - at < 8 or u64_at(data + at) > <uint64_t>(stop - at - 8):
            return -1
        row[2 * i] = at + 8
        at = row[2 * i + 1] = at + 8 + u64_at(data + at)
    if stop - at < 8 or u32_at(data + at) != 0 or u32_at(data + at + 4) > stop - at - 8:
        return -1
    size = u32_at(data + at + 4)
    if not read_description(data + at + 8, data + at + 8 + size, slot, shape):
        return -1
    at += 8 + size
    size = slot.item_bytes
    for i in range(slot.rank):
        size *= shape[i]
    if size > <uint64_t>(stop - at) or not levels_are_sound(data, row, slot.levels, shape[0] if slot.rank else 0):
        return -1
    shape[slot.rank], shape[slot.rank + 1] = at, at + size
    return at + size


cdef bint read_description(const uint8_t *at, const uint8_t *stop, const Slot *slot, int64_t *shape) noexcept nogil:
    cdef rk_field field
    cdef uint64_t size, code = 0, rank = 0, elements = 1
    while at < stop:
        if not rk_read_field(at, stop, &field):
            return False
        if field.number == 1 and field.wire == RK_VARINT:
            rk_varint(field.start, field.stop, &code)
        elif field.number == 2 and (field.wire == RK_VARINT or field.wire == RK_DELIMITED):
            while field.start < field.stop:
                field.start = rk_varint(field.start, field.stop, &size)
                if not field.start or rank == slot.rank or size > (MAX_ELEMENTS - 1) // elements:
                    return False
                shape[rank] = size
                elements *= size if size else 1
                rank += 1
        at = field.stop
    return code == slot.code and rank == slot.rank


cdef bint levels_are_sound(const uint8_t *data, const int64_t *bounds, int64_t levels, uint64_t entries) noexcept nogil:
    cdef int64_t level, start, stop, i
    for level in range(levels - 1, -1, -1):
        start, stop = bounds[2 * level], bounds[2 * level + 1]
        if start == stop or (stop - start) % 8 or u64_at(data + start) != 0 or u64_at(data + stop - 8) != entries:
            return False
        entries = (stop - start) // 8 - 1
        for i in range(<int64_t>entries):
            if u64_at(data + start + 8 * i) > u64_at(data + start + 8 * i + 8):
                return False
    return True
