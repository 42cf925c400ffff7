# An unpacked chunk lists a place for each of its slots, so that a gatherer needs no Python object for any of them.
cdef struct Place:
    const char *data     # This is NULL if the chunk has no such buffer.
    uint32_t size
    uint8_t item_bytes
    uint8_t narrow       # Narrow types have the same numbers in a file and in widen.h.
    uint8_t is_in_place  # The bytes lie where they were read, and not in the chunk's block.
