/* A decoder for the LZ4 block format that checks every bound. Having it here lets one call check and decode
 * several chunks without once taking the GIL. */
#ifndef RK_LZ4_BLOCK_H
#define RK_LZ4_BLOCK_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define RK_LIKELY(condition) __builtin_expect(!!(condition), 1)

/* Far from the ends of both buffers, short runs are copied in fixed sizes and the excess is overwritten later. */
#define RK_LZ4_MARGIN 64

typedef struct {
    const uint8_t *in, *in_end;
    uint8_t *out, *out_start, *out_end;
} rk_lz4;

/* A length of 15 in a token goes on in further bytes, for as long as they are 255. */
static inline int rk_lz4_extend(rk_lz4 *s, size_t *length) {
    uint8_t more;
    do {
        if (s->in == s->in_end) return 0;
        *length += more = *s->in++;
    } while (more == 255);
    return 1;
}

static inline int rk_lz4_literals(rk_lz4 *s, size_t length) {
    if (length == 15 && !rk_lz4_extend(s, &length)) return 0;
    size_t in_left = s->in_end - s->in, out_left = s->out_end - s->out;
    if (RK_LIKELY(length + 32 <= in_left && length + 32 <= out_left)) {
        for (size_t i = 0; i < length; i += 32) memcpy(s->out + i, s->in + i, 32);
    } else {
        if (length > in_left || length > out_left) return 0;
        memcpy(s->out, s->in, length);
    }
    s->in += length, s->out += length;
    return 1;
}

/* A match may overlap its own output, and then repeats its first `distance` bytes. */
static inline int rk_lz4_match(rk_lz4 *s, size_t distance, size_t length) {
    if (length == 15 && !rk_lz4_extend(s, &length)) return 0;
    length += 4;
    uint8_t *out = s->out;
    size_t out_left = s->out_end - out, i = 0;
    if (distance - 1 >= (size_t)(out - s->out_start) || length > out_left) return 0;
    const uint8_t *from = out - distance;
    const size_t roomy = length + 32 <= out_left ? length : out_left > 32 ? out_left - 32 : 0; /* may be overrun */
    if (distance >= 16) {
        for (; i < roomy; i += 32) memcpy(out + i, from + i, 16), memcpy(out + i + 16, from + i + 16, 16);
    } else if (distance == 1) {
        for (uint8_t byte = *from; i < roomy; i += 32) memset(out + i, byte, 32);
    } else if (roomy) {
        static const uint8_t period[16] = {0, 8, 8, 9, 8, 10, 12, 14, 8, 9, 10, 11, 12, 13, 14, 15}; /* a multiple >= 8 */
        for (; i < 8; i++) out[i] = from[i];
        for (; i < roomy; i += 8) memcpy(out + i, out + i - period[distance], 8);
    }
    for (; i < length; i++) out[i] = from[i];
    s->out += length;
    return 1;
}

/* Returns whether `in` is a well-formed block of exactly `out_size` bytes, as far as the first `wanted` show. */
static int rk_lz4_decode(const uint8_t *in, size_t in_size, uint8_t *out, size_t out_size, size_t wanted) {
    rk_lz4 s = {in, in + in_size, out, out, out + out_size};
    const uintptr_t enough = wanted < out_size ? (uintptr_t)(out + wanted) : UINTPTR_MAX;
    while (s.in < s.in_end) {
        if ((uintptr_t)s.out >= enough) return 1;
        size_t token = *s.in++, literals = token >> 4, match = token & 15;
        int roomy = s.in_end - s.in >= RK_LZ4_MARGIN && s.out_end - s.out >= RK_LZ4_MARGIN;
        if (RK_LIKELY(roomy && literals < 15)) {
            memcpy(s.out, s.in, 16);
            s.in += literals, s.out += literals;
        } else {
            if (!rk_lz4_literals(&s, literals)) return 0;
            if (s.in_end - s.in < 2) return s.in == s.in_end && s.out == s.out_end; /* the last has no match */
            roomy = s.out_end - s.out >= RK_LZ4_MARGIN;
        }
        size_t distance = s.in[0] | (size_t)s.in[1] << 8;
        s.in += 2;
        if (RK_LIKELY(roomy && match < 15 && distance >= match + 4 && distance <= (size_t)(s.out - s.out_start))) {
            memmove(s.out, s.out - distance, 16);
            memmove(s.out + 16, s.out - distance + 16, 2);
            s.out += match + 4;
        } else if (!rk_lz4_match(&s, distance, match)) {
            return 0;
        }
    }
    return 0;
}

#endif
