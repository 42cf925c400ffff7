"""See columns.py. This file walks Python objects; the columns and the JSON parser are in the headers."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_AsUnsignedLongLong
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memset

from datetime import date, datetime

import numpy as np

from recordkit.kernels.columns import NUMBER_SOURCES, Encoded
from recordkit.limits import MAX_NESTING, MAX_RECORD_BYTES


cdef extern from "json_columns.h" nogil:
    enum: RK_OBJECT, RK_LIST, RK_NUMBER, RK_STRING, RK_BYTES, RK_JSON, RK_NULL, RK_SKIPPED
    enum: RK_BOOL, RK_I64, RK_U64, RK_F64, RK_OTHER, RK_LEAST_POWER, RK_GREATEST_POWER

    ctypedef struct rk_buffer:
        char *bytes
        size_t size, capacity

    ctypedef struct rk_column:
        int kind, type, dimensions
        uint8_t code
        bint is_declared
        unsigned sources
        int64_t low, tick
        uint64_t high
        size_t *shape
        size_t item_bytes, row_bytes, key_size, child_count, count
        const char *key
        rk_column *children
        void *as_json
        rk_buffer data, offsets, codes

    ctypedef struct rk_builder:
        size_t nbytes, limit
        bint is_out_of_memory
        rk_buffer scratch, keys

    ctypedef struct rk_number:
        int type
        int64_t whole
        double real

    uint64_t rk_powers_of_five[][2]
    bint rk_put(rk_builder *, rk_buffer *, const void *, size_t)
    char *rk_extend(rk_builder *, rk_column *, size_t)
    bint rk_has_offsets(rk_column *)
    bint rk_end_sequence(rk_builder *, rk_column *)
    bint rk_fill_codes(rk_builder *, rk_column *)
    bint rk_add_null(rk_builder *, rk_column *, uint8_t)
    bint rk_end_object(rk_builder *, rk_column *, size_t)
    void rk_truncate(rk_column *, size_t)
    void rk_free(rk_column *)
    bint rk_index_members(rk_column *)
    rk_column *rk_member(rk_column *, size_t, const char *, size_t)
    bint rk_store(rk_column *, rk_number, char *)
    bint rk_store_time(rk_column *, const char *, size_t, char *)
    bint rk_store_all(rk_column *, const char *, int, size_t, size_t, char *)
    bint rk_parse_record(rk_builder *, rk_column *, const unsigned char *, const unsigned char *, int)


cdef tuple KINDS = ("object", "list", "number", "string", "bytes", "json", "null", "skipped")
cdef dict TYPES = {np.dtype(name): number for number, name in enumerate(NUMBER_SOURCES)}
cdef object ndarray = np.ndarray
cdef object numpy_scalar = np.generic
cdef object encoded = Encoded


def _fill_powers_of_five():
    # Cut to 128 bits. A reciprocal gets one more in its last place first, as Lemire's proof has it.
    five = 1
    for power in range(1 - RK_LEAST_POWER):
        bits = five.bit_length()
        if power <= RK_GREATEST_POWER:
            _set_power(power, five << 128)
        if power:
            _set_power(-power, (<object>1 << (bits + 127 if power <= 27 else 2 * bits + 128)) // five + 1)
        five *= <object>5


cdef _set_power(int power, value):
    value >>= value.bit_length() - 128
    rk_powers_of_five[power - RK_LEAST_POWER][0] = value >> 64
    rk_powers_of_five[power - RK_LEAST_POWER][1] = value & 0xFFFFFFFFFFFFFFFF


_fill_powers_of_five()


@cython.final
cdef class _Memory:
    """Owns what was a column's buffer, so that an array can use it without a copy."""

    cdef rk_buffer buffer

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.buffer.bytes, self.buffer.size, 0, flags)

    def __dealloc__(self):
        free(self.buffer.bytes)


cdef object _handed_over(rk_buffer *buffer, dtype):
    if not buffer.size:
        return np.empty(0, dtype)
    cdef _Memory memory = _Memory.__new__(_Memory)
    memory.buffer = buffer[0]
    memset(buffer, 0, sizeof(rk_buffer))
    return np.frombuffer(memory, dtype)


cdef void *_zeroed(size_t count, size_t size) except NULL:
    cdef void *memory = calloc(count + 1, size)
    if not memory:
        raise MemoryError
    return memory


@cython.final
cdef class ColumnBuilder:
    cdef readonly object plan
    cdef list keys  # the columns point into these
    cdef rk_builder builder
    cdef rk_column root
    cdef bint is_busy

    def __cinit__(self, plan):
        self.plan, self.keys = plan, []
        self._lay_out(&self.root, plan)

    def __dealloc__(self):
        rk_free(&self.root)
        free(self.builder.scratch.bytes)
        free(self.builder.keys.bytes)

    @property
    def nbytes(self):
        return self.builder.nbytes

    def __len__(self):
        return self.root.count

    def append(self, record, size_t limit):
        cdef size_t count = self.root.count, nbytes = self.builder.nbytes
        cdef bint fits = False
        self._enter()
        self.builder.limit = nbytes + limit
        try:
            fits = type(record) is dict and self._add_object(&self.root, <dict>record)
        except Exception:  # the general path will meet it too, and word it
            pass
        finally:
            self._leave(fits, count, nbytes)
        return fits

    def parse(self, bytes text not None, const int64_t[:, ::1] spans not None, size_t first, size_t enough):
        cdef const unsigned char *start = text
        cdef int64_t size = len(text)
        cdef size_t index = first, count = 0, nbytes = 0, limit = MAX_RECORD_BYTES
        cdef int room = MAX_NESTING
        cdef bint fits = True
        if spans.shape[1] != 2:
            raise ValueError("a span is a start and a stop")
        self._enter()
        with nogil:
            while fits and index < <size_t>spans.shape[0] and self.builder.nbytes < enough:
                count, nbytes = self.root.count, self.builder.nbytes
                self.builder.limit = nbytes + limit
                fits = 0 <= spans[index, 0] <= spans[index, 1] <= size and rk_parse_record(
                    &self.builder, &self.root, start + spans[index, 0], start + spans[index, 1], room
                )
                index += fits
        self._leave(fits, count, nbytes)
        return index

    def take(self):
        cdef list fields = []
        self._enter()
        if self.root.child_count:
            self._hand_over(&self.root, self.plan, [], [], fields)
        self._leave(False, 0, 0)
        return fields

    cdef _enter(self):
        if self.is_busy:
            raise RuntimeError("Records are being added on two threads at once. Use a lock, or a writer for each.")
        self.is_busy = True

    cdef _leave(self, bint keeps, size_t count, size_t nbytes):
        if not keeps:
            rk_truncate(&self.root, count)
            self.builder.nbytes = nbytes
        self.is_busy = False
        if self.builder.is_out_of_memory:
            self.builder.is_out_of_memory = False
            raise MemoryError

    cdef _lay_out(self, rk_column *column, rule):
        cdef bytes key
        cdef size_t index
        column.kind, column.code, column.is_declared = KINDS.index(rule.kind), rule.code, rule.is_declared
        column.type, column.low, column.high = TYPES.get(rule.dtype, RK_OTHER), rule.low, rule.high
        column.tick, column.as_json = rule.tick, <void *>rule.as_json
        column.sources = sum([1 << NUMBER_SOURCES.index(source) for source in rule.sources])
        column.row_bytes = column.item_bytes = rule.dtype.itemsize
        column.shape, column.dimensions = <size_t *>_zeroed(len(rule.shape), sizeof(size_t)), len(rule.shape)
        for index in range(len(rule.shape)):
            column.shape[index] = rule.shape[index]
            column.row_bytes *= column.shape[index]
        children = [("", rule.item)] if rule.item else list(rule.members.items())
        column.children, column.child_count = <rk_column *>_zeroed(len(children), sizeof(rk_column)), len(children)
        for index in range(column.child_count):
            key = children[index][0].encode("utf-8", "surrogatepass")
            self.keys.append(key)
            column.children[index].key, column.children[index].key_size = key, len(key)
            self._lay_out(column.children + index, children[index][1])
        if column.kind == RK_OBJECT and not rk_index_members(column):
            raise MemoryError
        self._start_offsets(column)

    cdef _start_offsets(self, rk_column *column):
        cdef int64_t zero = 0
        if rk_has_offsets(column) and not rk_put(&self.builder, &column.offsets, &zero, sizeof(zero)):
            raise MemoryError

    cdef _hand_over(self, rk_column *column, rule, list lod, list nulls, list fields):
        cdef size_t index
        if rule.members:
            for index, member in enumerate(rule.members.values()):
                self._hand_over(column.children + index, member, lod, nulls, fields)
            return
        codes = None
        if column.codes.size:
            if not rk_fill_codes(&self.builder, column):
                raise MemoryError
            codes = _handed_over(&column.codes, np.uint8)
        nulls = [*nulls, codes if codes is not None and codes.any() else None]
        lod = [*lod, _handed_over(&column.offsets, np.int64)] if rk_has_offsets(column) else list(lod)
        self._start_offsets(column)
        if rule.item:
            return self._hand_over(column.children, rule.item, lod, nulls, fields)
        if rk_has_offsets(column):
            data = _handed_over(&column.data, np.uint8)
        else:
            data = _handed_over(&column.data, rule.dtype).reshape(column.count, *rule.shape)
        fields.append((data, lod, nulls if any([each is not None for each in nulls]) else None))

    cdef bint _add_object(self, rk_column *column, dict members) except -1:
        cdef size_t given = 0, guess = 0
        cdef Py_ssize_t size
        cdef const char *text
        cdef rk_column *member
        for key, value in members.items():
            if type(key) is not str:
                return False
            owner = _utf8(key, &text, &size)
            member = rk_member(column, guess, text, size)
            if not member or not self._add(member, value):
                return False
            given, guess = given + 1, member - column.children + 1
        return rk_end_object(&self.builder, column, given)

    cdef bint _add(self, rk_column *column, value) except -1:
        cdef char *out
        if value is None or column.kind == RK_SKIPPED:
            return rk_add_null(&self.builder, column, column.code)
        if column.kind == RK_OBJECT:
            return type(value) is dict and self._add_object(column, <dict>value)
        if column.kind == RK_LIST:
            return self._add_items(column.children, value) and rk_end_sequence(&self.builder, column)
        if column.kind != RK_NUMBER:
            return column.kind != RK_NULL and self._add_blob(column, value)
        column.count += 1
        if type(value) is encoded:
            return <size_t>len(value) == column.row_bytes and self._copy(column, <bytes>value, column.row_bytes)
        if column.dimensions and not column.is_declared:
            return False
        out = rk_extend(&self.builder, column, column.row_bytes)
        return out != NULL and _store_row(column, 0, value, &out)

    cdef bint _add_items(self, rk_column *item, values) except -1:
        cdef char *out
        cdef size_t rows
        if type(values) is list:
            for value in <list>values:
                if not self._add(item, value):
                    return False
            return True
        if item.kind == RK_NUMBER and item.row_bytes and type(values) is encoded:
            item.count += <size_t>len(values) // item.row_bytes
            return <size_t>len(values) % item.row_bytes == 0 and self._copy(item, <bytes>values, len(values))
        if item.kind == RK_NUMBER and item.row_bytes and type(values) is ndarray:
            rows = len(values)
            if rows > self.builder.limit // item.row_bytes:
                return False
            item.count += rows
            out = rk_extend(&self.builder, item, rows * item.row_bytes)
            return out != NULL and _store_array(item, 0, values, &out, rows)
        if type(values) is tuple or (type(values) is ndarray and item.kind == RK_LIST and values.size):
            return self._add_items(item, list(values))
        return False

    cdef bint _add_blob(self, rk_column *column, value) except -1:
        cdef const char *text
        cdef Py_ssize_t size
        if column.kind == RK_STRING and type(value) is str:
            owner = _utf8(value, &text, &size)
        elif type(value) is encoded or (column.kind == RK_BYTES and type(value) is bytes):
            text, size = <bytes>value, len(value)
        elif column.kind == RK_JSON:
            owner = (<object>column.as_json)(value)
            text, size = <bytes?>owner, len(owner)
        else:
            return False
        return self._copy(column, text, size) and rk_end_sequence(&self.builder, column)

    cdef bint _copy(self, rk_column *column, const char *data, size_t size) noexcept:
        cdef char *out = rk_extend(&self.builder, column, size)
        if out:
            memcpy(out, data, size)
        return out != NULL


cdef object _utf8(text, const char **start, Py_ssize_t *size):
    """Point at the UTF-8 of `text`, which lasts as long as the result. Leaves no cached copy in the caller's string."""
    if (<str>text).isascii():
        start[0] = PyUnicode_AsUTF8AndSize(text, size)
        return text
    cdef bytes data = (<str>text).encode("utf-8", "surrogatepass")
    start[0], size[0] = data, len(data)
    return data


cdef bint _store_row(rk_column *column, int dimension, value, char **out) except -1:
    """Write the part of a row from that dimension on, and move `out` past it."""
    cdef rk_number number = rk_number(RK_I64, 0, 0)
    cdef int overflow = 0
    if dimension < column.dimensions:
        if type(value) is not list and type(value) is not tuple:
            return type(value) is ndarray and _store_array(column, dimension, value, out, -1)
        items = tuple(value)
        if <size_t>len(items) != column.shape[dimension]:
            return False
        for item in items:
            if not _store_row(column, dimension + 1, item, out):
                return False
        return True
    if type(value) is int:
        number.whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            number.type, number.whole = RK_U64, <int64_t>PyLong_AsUnsignedLongLong(value)
    elif type(value) is float:
        number.type, number.real = RK_F64, PyFloat_AS_DOUBLE(value)
    elif value is True or value is False:
        number.type, number.whole = RK_BOOL, value is True
    elif column.tick:
        out[0] += column.item_bytes
        return _store_time(column, value, out[0] - column.item_bytes)
    else:
        is_numpy = type(value) is ndarray or isinstance(value, numpy_scalar)
        return is_numpy and _store_array(column, dimension, value, out, -1)
    out[0] += column.item_bytes
    return rk_store(column, number, out[0] - column.item_bytes)


cdef bint _store_time(rk_column *column, value, char *out) except -1:
    if type(value) is date or (type(value) is datetime and value.tzinfo is None and column.tick <= 1000):
        value = value.isoformat()
    elif not column.is_declared or type(value) not in (str, datetime):
        return False
    cdef bytes text = str(value).encode()
    return rk_store_time(column, text, len(text), out)


cdef bint _store_array(rk_column *column, int dimension, array, char **out, Py_ssize_t rows) except -1:
    """The same for a NumPy array or scalar, which holds that many `rows` of such parts, or just one if -1."""
    cdef int type_ = TYPES.get(array.dtype, RK_OTHER), axis, first = rows >= 0
    cdef Py_buffer view
    cdef size_t count
    if type_ == RK_OTHER:
        return False
    if type(array) is ndarray and not array.flags.c_contiguous:
        array = array.copy() if array.size <= MAX_RECORD_BYTES >> 3 else None
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    try:
        if view.ndim - first != column.dimensions - dimension or (first and view.shape[0] != rows):
            return False
        for axis in range(first, view.ndim):
            if <size_t>view.shape[axis] != column.shape[dimension + axis - first]:
                return False
        count = view.len // view.itemsize
        out[0] += count * column.item_bytes
        return rk_store_all(column, <char *>view.buf, type_, view.itemsize, count, out[0] - count * column.item_bytes)
    finally:
        PyBuffer_Release(&view)
