include "span_view.pxi"


def interleave(parts):
    cdef list views = [SpanView(part) for part in parts]
    cdef SpanView view = views[0]
    cdef Py_ssize_t i, count = view.count
    cdef int64_t size, total = 0
    offsets = np.zeros(count + 1, np.int64)
    cdef int64_t[::1] ends = offsets[1:]
    for view in views:
        if view.count != count:
            raise ValueError("the parts differ in length")
        for i in range(count):
            ends[i] += view.stops[i] - view.starts[i]
    for i in range(count):  # each string's end starts out at its start, and moves on as it is filled
        ends[i], total = total, total + ends[i]
    data = np.empty(total, np.uint8)
    cdef uint8_t[::1] out = data
    for view in views:
        with nogil:
            for i in range(count if view.total_bytes else 0):
                size = view.stops[i] - view.starts[i]
                memcpy(&out[ends[i]], view.data + view.starts[i], size)
                ends[i] += size
    return new_spans(data, offsets[:count], offsets[1:])
