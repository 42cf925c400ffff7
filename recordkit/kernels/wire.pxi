cdef extern from "wire.h" nogil:
    enum:
        RK_VARINT, RK_FIXED64, RK_DELIMITED, RK_FIXED32
    ctypedef struct rk_field:
        uint32_t number, wire
        const uint8_t *start
        const uint8_t *stop
    const uint8_t *rk_varint(const uint8_t *at, const uint8_t *stop, uint64_t *value)
    bint rk_read_field(const uint8_t *at, const uint8_t *stop, rk_field *field)

from recordkit.kernels.wire import MALFORMED
