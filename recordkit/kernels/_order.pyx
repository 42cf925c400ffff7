from libc.stdint cimport int32_t, int64_t, uint64_t

import numpy as np

include "scramble.pxi"

cdef enum:
    ROUNDS = 8, LEAST_BITS = 8


def shuffle(int64_t[::1] values, uint64_t key):
    with nogil:
        shuffle_in_place(&values[0], values.shape[0], key)


cdef void shuffle_in_place(int64_t *values, uint64_t count, uint64_t key) noexcept nogil:
    cdef uint64_t index, partner
    for index in range(count):
        key += GOLDEN
        partner = (scramble(key) >> 32) * (index + 1) >> 32
        values[index], values[partner] = values[partner], values[index]


def permuted(uint64_t count, uint64_t key, uint64_t start, uint64_t stop):
    if not count or stop < start:
        raise ValueError("there are no such places")
    cdef int bits = max((<object>count - 1).bit_length(), LEAST_BITS)
    cdef int64_t[::1] numbers
    cdef uint64_t at, number, turn_key
    numbers = result = np.empty(stop - start, np.int64)
    with nogil:
        for at in range(stop - start):
            turn_key = scramble((start + at) // count * GOLDEN + key)
            number = feistel((start + at) % count, bits, turn_key)
            while number >= count:
                number = feistel(number, bits, turn_key)
            numbers[at] = number
    return result


cdef inline uint64_t feistel(uint64_t number, int bits, uint64_t key) noexcept nogil:
    cdef uint64_t step, left = number >> bits // 2, right = number & (1ULL << bits // 2) - 1
    for step in range(1, ROUNDS + 1):
        left, right = right, (left + scramble(key + step * GOLDEN + right)) & (1ULL << (bits + step % 2) // 2) - 1
    return left << bits // 2 | right


def sampled(const int64_t[:, ::1] samples, const int64_t[::1] owners, const int64_t[::1] places):
    cdef Py_ssize_t at, most = np.max(samples[:, 1], initial=0)
    cdef int64_t[::1] members, order = np.empty(most, np.int64), chosen = np.empty(most + 1, np.int64)
    cdef int64_t owner = -1, size = 0
    if samples.shape[1] != 4 or owners.shape[0] != places.shape[0]:
        raise ValueError("a sample is four numbers, and each place needs an owner")
    members = result = np.empty(places.shape[0], np.int64)
    with nogil:
        for at in range(places.shape[0]):
            if owners[at] != owner and 0 <= owners[at] < samples.shape[0]:
                owner = owners[at]
                size = sample(&samples[owner, 0], &order[0], &chosen[0])
            if owners[at] != owner or not 0 <= places[at] < size:
                with gil:
                    raise IndexError("a place lies outside its sample")
            members[at] = chosen[places[at]]
    return result


cdef int64_t sample(const int64_t *described, int64_t *order, int64_t *chosen) noexcept nogil:
    """Put a sample's members in `chosen`, and return how many there are."""
    cdef int64_t at, is_member, size = 0, count = described[1], first = max(described[2], 0)
    for at in range(count):
        order[at], chosen[at] = at, False
    shuffle_in_place(order, max(count, 0), described[0])
    for at in range(first, min(first + described[3], count)):
        chosen[order[at]] = True
    for at in range(count):
        is_member = chosen[at]
        chosen[size] = at
        size += is_member
    return size


def cut_by_budget(const int32_t[:, ::1] lengths, const int64_t[::1] budgets, int64_t most, bint is_padded=False):
    cdef Py_ssize_t count = lengths.shape[1], start = 0, stop, at, field, batches = 0
    cdef int64_t size
    if lengths.shape[0] != budgets.shape[0]:
        raise ValueError("there is not one budget for each row of lengths")
    cuts = np.empty(count + 1, np.int64)  # Only the pages that are written take memory.
    cdef int64_t[::1] out = cuts
    with nogil:
        out[0] = 0
        while start < count:
            stop = start + min(count - start, most)
            for field in range(lengths.shape[0]):
                size = 0
                for at in range(start, stop):
                    size = max(size, lengths[field, at]) if is_padded else size + lengths[field, at]
                    if size * (at + 1 - start if is_padded else 1) > budgets[field]:
                        stop = at
                        break
            start, batches = max(stop, start + 1), batches + 1
            out[batches] = start
    return cuts[: batches + 1].copy()
