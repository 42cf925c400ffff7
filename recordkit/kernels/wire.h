/* Protobuf's wire format. Nothing here reads at or past `stop`. */
#ifndef RK_WIRE_H
#define RK_WIRE_H

#include <stdint.h>

enum { RK_VARINT = 0, RK_FIXED64 = 1, RK_DELIMITED = 2, RK_FIXED32 = 5 };

typedef struct {
    uint32_t number, wire;
    const uint8_t *start, *stop; /* of its value */
} rk_field;

/* Returns the position after the varint, or NULL if there is none. */
static inline const uint8_t *rk_varint(const uint8_t *at, const uint8_t *stop, uint64_t *value) {
    if (at < stop && *at < 0x80) {
        *value = *at;
        return at + 1;
    }
    *value = 0;
    for (int shift = 0; at < stop && shift < 70; shift += 7) {
        *value |= (uint64_t)(*at & 0x7f) << shift;
        if (*at++ < 0x80) return at;
    }
    return 0;
}

/* Returns whether a whole field lies at `at`. The next one lies at `field->stop`. */
static inline int rk_read_field(const uint8_t *at, const uint8_t *stop, rk_field *field) {
    uint64_t tag, size;
    if (!(at = rk_varint(at, stop, &tag)) || tag < 8 || tag >> 32) return 0;
    field->number = (uint32_t)(tag >> 3);
    field->wire = tag & 7;
    if (field->wire == RK_DELIMITED) {
        if (!(at = rk_varint(at, stop, &size))) return 0;
    } else if (field->wire == RK_VARINT) {
        field->start = at;
        return (field->stop = rk_varint(at, stop, &size)) != 0;
    } else if (field->wire == RK_FIXED64 || field->wire == RK_FIXED32) {
        size = field->wire == RK_FIXED64 ? 8 : 4;
    } else {
        return 0;
    }
    if (size > (uint64_t)(stop - at)) return 0;
    field->start = at;
    field->stop = at + size;
    return 1;
}

#endif
