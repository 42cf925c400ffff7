include "span_view.pxi"
include "wire.pxi"

from libc.stdlib cimport free, realloc
from libc.string cimport memcmp

from recordkit import limits
from recordkit.kernels import wire as wire_format
from recordkit.kernels.wire import TOO_MANY_NAMES, TOO_MANY_VALUES

cdef extern from "short_varints.h" nogil:
    enum:
        RK_VARINT_SLACK
    void rk_short_varints_init()
    uint32_t *rk_short_varints(const uint8_t *at, const uint8_t *stop, const uint8_t *data_end, uint32_t *out)

rk_short_varints_init()

cdef Py_ssize_t MAX_FOUND = wire_format.MAX_FOUND, MAX_FIELDS = limits.MAX_FIELDS
cdef Py_ssize_t MAX_VALUES = limits.MAX_CHUNK_BYTES // 8

cdef enum:
    MAX_PATH = 4
    MAX_SHORT_BYTES = 16 << 20  # the short decoder needs four bytes of room for each that it reads

cdef enum Outcome:
    OK, IS_MALFORMED, HAS_TOO_MANY_NAMES, HAS_TOO_MANY_VALUES, NO_MEMORY

cdef struct Found:
    const uint8_t *start
    const uint8_t *stop
    uint32_t row, column

cdef struct KeyColumn:
    const uint8_t *key
    Py_ssize_t key_size, entries, latest, follower, next_in_bucket


@cython.final
cdef class Finder:
    """Collects the values of the field at one path."""

    cdef uint32_t path[MAX_PATH]
    cdef uint32_t depth, wire
    cdef Found *found
    cdef Py_ssize_t count, room

    def __cinit__(self, path, uint32_t wire):
        if not 0 < len(path) <= MAX_PATH:
            raise IndexError("the path is empty or too long")
        self.depth, self.wire = len(path), wire
        for level, number in enumerate(path):
            self.path[level] = number

    def __dealloc__(self):
        free(self.found)

    cdef int search(self, SpanView messages) except -1:
        cdef Outcome outcome = OK
        cdef Py_ssize_t row
        with nogil:
            for row in range(messages.count):
                outcome = self.collect(messages.data + messages.starts[row], messages.data + messages.stops[row], 0, row)
                if outcome != OK:
                    break
        return check(outcome)

    cdef Outcome collect(self, const uint8_t *at, const uint8_t *stop, uint32_t level, uint32_t row) noexcept nogil:
        cdef rk_field field
        cdef Outcome outcome
        while at < stop:
            if not rk_read_field(at, stop, &field):
                return IS_MALFORMED
            at = field.stop
            if field.number != self.path[level]:
                continue
            if level + 1 >= min(self.depth, MAX_PATH):
                outcome = self.keep(&field, row)
            elif field.wire == RK_DELIMITED:
                outcome = self.collect(field.start, field.stop, level + 1, row)
            else:
                outcome = IS_MALFORMED
            if outcome != OK:
                return outcome
        return OK

    cdef inline Outcome keep(self, const rk_field *field, uint32_t row) noexcept nogil:
        cdef Py_ssize_t size = field.stop - field.start
        cdef void *grown
        if field.wire != RK_DELIMITED and field.wire != self.wire:
            return IS_MALFORMED
        if self.wire == RK_VARINT and not are_varints(field.start, size):
            return IS_MALFORMED
        if (self.wire == RK_FIXED32 and size & 3) or (self.wire == RK_FIXED64 and size & 7):
            return IS_MALFORMED
        if self.count == self.room:
            if self.count == MAX_FOUND:
                return HAS_TOO_MANY_VALUES
            self.room = min(4 * self.room + 4096, MAX_FOUND)
            grown = realloc(self.found, self.room * sizeof(Found))
            if not grown:
                return NO_MEMORY
            self.found = <Found *>grown
        self.found[self.count] = Found(field.start, field.stop, row, 0)
        self.count += 1
        return OK


cdef inline bint are_varints(const uint8_t *run, Py_ssize_t size) noexcept nogil:
    """Whether the run ends where a varint does, and has none longer than ten bytes."""
    cdef Py_ssize_t i, at = 0, length = 0
    # Ten bytes that all go on would cover one of these words, so most runs need no closer look.
    while at + 4 <= size and ~u32_at(run + at) & 0x80808080U:
        at += 7
    for i in range(size if at + 4 <= size else 0):
        length = length + 1 if run[i] >= 0x80 else 0
        if length == 10:
            return False
    return not size or run[size - 1] < 0x80


def find_fields(messages, path, wire):
    cdef SpanView view = SpanView(messages)
    cdef Finder finder = Finder(path, wire)
    cdef Py_ssize_t row, i = 0
    finder.search(view)
    offsets, bounds = np.empty(view.count + 1, np.int64), np.empty((2, finder.count), np.int64)
    cdef int64_t[::1] groups = offsets
    cdef int64_t[:, ::1] out = bounds
    with nogil:
        for row in range(view.count + 1):
            groups[row] = i
            while i < finder.count and finder.found[i].row == row:
                out[0, i], out[1, i] = finder.found[i].start - view.data, finder.found[i].stop - view.data
                i += 1
    return offsets, new_spans(messages.data, bounds[0], bounds[1])


def map_entries(messages, path):
    cdef SpanView view = SpanView(messages)
    cdef Finder finder = Finder(path, RK_DELIMITED)
    cdef Py_ssize_t i, at, count, total = 0
    cdef Outcome outcome
    finder.search(view)
    if not finder.count:
        return {}
    cdef uint8_t[::1] memory = np.empty((min(finder.count, MAX_FIELDS) + 1) * sizeof(KeyColumn), np.uint8)
    cdef KeyColumn *columns = <KeyColumn *>&memory[0]
    cdef uint32_t[::1] buckets = np.zeros(min(finder.count, MAX_FIELDS), np.uint32)
    table = np.empty((3, finder.count), np.int64)
    cdef int64_t[:, ::1] out = table
    with nogil:
        outcome = assign_columns(finder.found, finder.count, columns, &count, &buckets[0], buckets.shape[0])
        if outcome == OK:
            for i in range(1, count + 1):  # from here on, `latest` is where a column's next entry goes
                columns[i].latest, total = total, total + columns[i].entries
            for i in range(finder.count):
                if finder.found[i].column:
                    at = columns[finder.found[i].column].latest
                    columns[finder.found[i].column].latest += 1
                    out[0, at] = finder.found[i].row
                    out[1, at], out[2, at] = finder.found[i].start - view.data, finder.found[i].stop - view.data
    check(outcome)
    entries = {}
    for i in range(1, count + 1):
        rows, starts, stops = table[:, columns[i].latest - columns[i].entries : columns[i].latest]
        entries[columns[i].key[: columns[i].key_size]] = rows, new_spans(messages.data, starts, stops)
    return entries


cdef Outcome assign_columns(
    Found *found, Py_ssize_t entries, KeyColumn *columns, Py_ssize_t *count, uint32_t *buckets, Py_ssize_t bucket_count
) noexcept nogil:
    """Narrow each entry to its value, and number its key from 1. An entry that a later one replaces gets 0."""
    cdef Py_ssize_t i, previous = 0, column
    cdef rk_field key
    cdef uint32_t *bucket
    count[0] = columns[0].follower = 0
    for i in range(entries):
        if not split_entry(&found[i], &key):
            return IS_MALFORMED
        column = columns[previous].follower  # most writers keep their keys in one order
        if not column or not has_key(&columns[column], &key):
            bucket = &buckets[hash_of(&key) % <uint32_t>bucket_count]
            column = bucket[0]
            while column and not has_key(&columns[column], &key):
                column = columns[column].next_in_bucket
            if not column:
                if count[0] == MAX_FIELDS:
                    return HAS_TOO_MANY_NAMES
                column = count[0] = count[0] + 1
                columns[column] = KeyColumn(key.start, key.stop - key.start, 0, -1, 0, bucket[0])
                bucket[0] = column
            columns[previous].follower = column
        if columns[column].entries and found[columns[column].latest].row == found[i].row:
            found[columns[column].latest].column = 0
        else:
            columns[column].entries += 1
        columns[column].latest = i
        found[i].column = previous = column
    return OK


cdef inline bint split_entry(Found *entry, rk_field *key) noexcept nogil:
    cdef const uint8_t *at = entry.start
    cdef const uint8_t *stop = entry.stop
    cdef rk_field field
    cdef bint has_value = False
    key.start = key.stop = entry.stop = at
    while at < stop:
        if not rk_read_field(at, stop, &field) or (field.number <= 2 and field.wire != RK_DELIMITED):
            return False
        if field.number == 1:
            key[0] = field
        elif field.number == 2:
            if has_value:
                return False
            entry.start, entry.stop, has_value = field.start, field.stop, True
        at = field.stop
    return True


cdef inline bint has_key(const KeyColumn *column, const rk_field *key) noexcept nogil:
    return column.key_size == key.stop - key.start and memcmp(column.key, key.start, column.key_size) == 0


cdef inline uint32_t hash_of(const rk_field *key) noexcept nogil:
    cdef uint32_t value = 2166136261U  # FNV-1a
    cdef Py_ssize_t i
    for i in range(key.stop - key.start):
        value = (value ^ key.start[i]) * 16777619U
    return value


def numbers_used(messages):
    cdef SpanView view = SpanView(messages)
    cdef Py_ssize_t row
    cdef const uint8_t *at
    cdef rk_field field
    cdef uint64_t used = 0
    with nogil:
        for row in range(view.count):
            at = view.data + view.starts[row]
            while at < view.data + view.stops[row]:
                if not rk_read_field(at, view.data + view.stops[row], &field):
                    with gil:
                        raise ValueError(MALFORMED)
                if field.number < 64:
                    used |= 1ULL << field.number
                at = field.stop
    return {row for row in range(64) if used >> row & 1}


def from_varints(runs):
    cdef SpanView view = SpanView(runs)
    offsets = np.zeros(view.count + 1, np.int64)
    numbers = short_varints(view, offsets) if view.total_bytes <= MAX_SHORT_BYTES else None
    return offsets, long_varints(view, offsets) if numbers is None else numbers


cdef object short_varints(SpanView runs, int64_t[::1] offsets):
    """The numbers as uint16 or uint32, or None unless every run is of whole varints of up to four bytes."""
    numbers = np.empty(runs.total_bytes + RK_VARINT_SLACK, np.uint32)
    cdef uint32_t[::1] decoded = numbers
    cdef uint32_t *out = &decoded[0]
    cdef const uint8_t *stop
    cdef Py_ssize_t i
    cdef uint32_t bits = 0
    with nogil:
        for i in range(runs.count):
            stop = runs.data + runs.stops[i]
            if runs.starts[i] < runs.stops[i] and runs.data[runs.stops[i] - 1] >= 0x80:
                out = NULL
            else:
                out = rk_short_varints(runs.data + runs.starts[i], stop, runs.data + runs.buffer.shape[0], out)
            if not out:
                break
            offsets[i + 1] = out - &decoded[0]
        for i in range(offsets[runs.count] if out else 0):
            bits |= (&decoded[0])[i]
    return numbers[: offsets[runs.count]].astype(np.uint32 if bits >> 16 else np.uint16) if out else None


cdef object long_varints(SpanView runs, int64_t[::1] offsets):
    cdef Py_ssize_t i, byte, count = 0
    cdef const uint8_t *at
    with nogil:
        for i in range(runs.count):
            for byte in range(runs.starts[i], runs.stops[i]):
                count += runs.data[byte] < 0x80
            offsets[i + 1] = count
    if count > MAX_VALUES:
        raise ValueError(TOO_MANY_VALUES)
    numbers = np.empty(count + 1, np.uint64)  # one more for a last varint that has no end
    cdef uint64_t[::1] out = numbers
    with nogil:
        for i in range(runs.count):
            at, count = runs.data + runs.starts[i], offsets[i]
            while at < runs.data + runs.stops[i]:
                at = rk_varint(at, runs.data + runs.stops[i], &out[count])
                if not at:
                    with gil:
                        raise ValueError(MALFORMED)
                count += 1
    return numbers[: offsets[runs.count]].view(np.int64)


def to_varints(const int64_t[::1] numbers, offsets):
    cdef Py_ssize_t i, at = 0
    cdef uint64_t number
    data, bounds = np.empty(10 * numbers.shape[0], np.uint8), np.zeros(numbers.shape[0] + 1, np.int64)
    cdef uint8_t[::1] out = data
    cdef int64_t[::1] ends = bounds[1:]
    with nogil:
        for i in range(numbers.shape[0]):
            number = numbers[i]
            while number >= 0x80:
                out[at] = number & 0x7F | 0x80
                number >>= 7
                at += 1
            out[at] = number
            at = ends[i] = at + 1
    bounds = bounds[offsets]
    return new_spans(data[:at], bounds[: len(bounds) - 1], bounds[1:])


cdef int check(Outcome outcome) except -1:
    if outcome == NO_MEMORY:
        raise MemoryError
    if outcome == HAS_TOO_MANY_NAMES:
        raise ValueError(TOO_MANY_NAMES)
    if outcome == HAS_TOO_MANY_VALUES:
        raise ValueError(TOO_MANY_VALUES)
    if outcome == IS_MALFORMED:
        raise ValueError(MALFORMED)
    return 0
