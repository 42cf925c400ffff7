"""See json_spans.py."""

from libc.stdint cimport int64_t
from libc.string cimport memchr

import numpy as np

cdef enum:
    RUN_LENGTH = 8192  # spans found between visits to Python


def line_spans(bytes text not None):
    return _spans(text, 0, True)[0]


def value_spans(bytes text not None, size_t start):
    return _spans(text, start, False)


def member_spans(bytes text not None, size_t start, int64_t most):
    cdef const char *chars = text
    cdef int64_t size = len(text), at = start, room = 8, count
    cdef int64_t[:, ::1] spans
    cdef list parts = []
    while True:
        room = max(0, min(4 * room, RUN_LENGTH, most))
        spans = part = np.empty((room + 1, 4), np.int64)
        count = 0
        with nogil:
            while True:
                while at < size and chars[at] in b" \t\r\n,":
                    at += 1
                if count == room or not _find_member(chars, at, size, &spans[count, 0]):
                    break
                at, count = spans[count, 3], count + 1
        parts.append(part[:count])
        most -= count
        if count < room or most <= 0:
            return np.concatenate(parts), at


def value_end(bytes text not None, size_t start):
    return _value_end(text, start, len(text), True)


cdef bint _find_member(const char *text, int64_t at, int64_t size, int64_t *span) noexcept nogil:
    if at >= size or text[at] != c'"':
        return False
    span[0], at = at, _string_end(text, at, size)
    if at == size or text[at] != c'"':
        return False
    span[1], at = at + 1, _past_space(text, at + 1, size)
    if at == size or text[at] != c":":
        return False
    span[2] = _past_space(text, at + 1, size)
    span[3] = _value_end(text, span[2], size, True)
    return span[3] >= 0


cdef inline int64_t _past_space(const char *text, int64_t at, int64_t size) noexcept nogil:
    while at < size and text[at] in b" \t\r\n":
        at += 1
    return at


cdef inline int64_t _string_end(const char *text, int64_t at, int64_t size) noexcept nogil:
    """Find the closing quote of the string at `at`, or else the end of its line or of the text."""
    at += 1
    while at < size and text[at] != c'"' and text[at] != c"\n":
        at += 1 + (text[at] == c"\\" and at + 1 < size and text[at + 1] != c"\n")
    return at


cdef tuple _spans(bytes text, int64_t at, bint by_line):
    cdef const char *chars = text
    cdef int64_t size = len(text), stop, count = RUN_LENGTH
    cdef int64_t[:, ::1] spans
    cdef list parts = []
    while count == RUN_LENGTH:
        spans = part = np.empty((RUN_LENGTH, 2), np.int64)
        count = 0
        with nogil:
            while count < RUN_LENGTH:
                while at < size and (chars[at] in b" \t\r\n" or (chars[at] == c"," and not by_line)):
                    at += 1
                if at >= size or (chars[at] == c"]" and not by_line):
                    break
                stop = _line_end(chars, at, size) if by_line else _value_end(chars, at, size, False)
                if stop < 0:
                    break
                spans[count, 0], spans[count, 1] = at, stop
                at, count = stop, count + 1
        parts.append(part[:count])
    return np.concatenate(parts), at


cdef inline int64_t _line_end(const char *text, int64_t at, int64_t size) noexcept nogil:
    cdef const char *feed = <const char *>memchr(text + at, c"\n", size - at)
    return feed - text if feed else size


cdef int64_t _value_end(const char *text, int64_t at, int64_t size, bint is_member) noexcept nogil:
    cdef int64_t depth = 0, start = at
    cdef char mark
    while at < size:
        while depth and at < size and not IS_MARK[<unsigned char>text[at]]:
            at += 1
        if at == size:
            break
        mark = text[at]
        if mark == c'"':
            at = _string_end(text, at, size)
            if at < size and text[at] == c"\n":
                return at + 1
        elif mark == c"{" and at > start and text[at - 1] == c"\n" and not _expects_value(text, start, at):
            return at
        elif mark in b"[{":
            depth += 1
        elif not depth and (mark in b"\n,]" or (is_member and mark == c"}")):
            return at
        elif mark in b"]}":
            depth -= 1
            if depth <= 0:
                return at + 1
        at += 1
    return -1


cdef inline bint _expects_value(const char *text, int64_t start, int64_t at) noexcept nogil:
    at -= 1
    while at > start and text[at] in b" \t\r\n":
        at -= 1
    return text[at] in b"[,:"


cdef char IS_MARK[256]
for mark in '"[]{}':
    IS_MARK[ord(mark)] = True
