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
                stop = _line_end(chars, at, size) if by_line else _value_end(chars, at, size)
                if stop < 0:
                    break
                spans[count, 0], spans[count, 1] = at, stop
                at, count = stop, count + 1
        parts.append(part[:count])
    return np.concatenate(parts), at


cdef inline int64_t _line_end(const char *text, int64_t at, int64_t size) noexcept nogil:
    cdef const char *feed = <const char *>memchr(text + at, c"\n", size - at)
    return feed - text if feed else size


cdef int64_t _value_end(const char *text, int64_t at, int64_t size) noexcept nogil:
    cdef int64_t depth = 0, start = at
    cdef char mark
    while at < size:
        while depth and at < size and not IS_MARK[<unsigned char>text[at]]:
            at += 1
        if at == size:
            break
        mark = text[at]
        if mark == c'"':
            at += 1
            while at < size and text[at] != c'"' and text[at] != c"\n":
                at += 1 + (text[at] == c"\\" and at + 1 < size and text[at + 1] != c"\n")
            if at < size and text[at] == c"\n":
                return at + 1
        elif mark == c"{" and at > start and text[at - 1] == c"\n" and not _expects_value(text, start, at):
            return at
        elif mark in b"[{":
            depth += 1
        elif not depth and mark in b"\n,]":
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
