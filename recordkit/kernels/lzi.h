/* LZI, the coding of a page of integers: LZ77 on whole items, with literals of 16 to 24 bits. See lzi.py. */
#ifndef RK_LZI_H
#define RK_LZI_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define RK_LZI_MOST 16384 /* items in a page */
#define RK_LZI_STEP 16    /* No run is this long, so one copy of this many items does for any, without a branch. */
#define RK_LZI_HASH_BITS 13
#define RK_LZI_INLINE static inline __attribute__((always_inline))

typedef struct __attribute__((packed)) {
    uint32_t base;
    uint16_t sequences, literals;
    uint8_t high_bits;
} rk_lzi_header;

typedef uint16_t __attribute__((aligned(1), may_alias)) rk_u16;
typedef uint32_t __attribute__((aligned(1), may_alias)) rk_u32;

static inline size_t rk_lzi_high_size(size_t literals, int high_bits) { return (literals * high_bits + 7) / 8; }

static inline size_t rk_lzi_body_size(const rk_lzi_header *header) {
    return 3 * (size_t)header->sequences + 2 * (size_t)header->literals +
           rk_lzi_high_size(header->literals, header->high_bits);
}

/* ---- Decoding ---- */

typedef struct {
    uint32_t items[RK_LZI_MOST + 2 * RK_LZI_STEP], literals[RK_LZI_MOST + 2 * RK_LZI_STEP];
    uint8_t body[6 * RK_LZI_MOST]; /* for a caller that must decompress the body first */
} rk_lzi_decoder;

/* Returns whether a header can belong to `count` items. Then its body fits in a decoder's. */
static inline int rk_lzi_is_valid(const rk_lzi_header *header, size_t count, size_t width) {
    const int bits = header->high_bits;
    return count <= RK_LZI_MOST && header->sequences <= count && header->literals <= count && bits <= 8 &&
           !(bits & (bits - 1)) && (width == 4 || (width == 2 && !bits && !header->base));
}

RK_LZI_INLINE void rk_lzi_copy_step(char *out, const char *in, size_t width) {
    typedef char block __attribute__((vector_size(2 * RK_LZI_STEP), aligned(1), may_alias));
    const block first = ((const block *)in)[0];
    if (width == 4) ((block *)out)[1] = ((const block *)in)[1];
    ((block *)out)[0] = first;
}

RK_LZI_INLINE void rk_lzi_literals(const rk_lzi_header *header, const uint8_t *low, size_t count,
                                   uint32_t *restrict out) {
    const size_t bits = header->high_bits, lane = rk_lzi_high_size(header->literals, bits);
    const uint32_t base = header->base, mask = (1u << bits) - 1;
    const uint8_t *high = low + 2 * header->literals;
    if (!bits)
        for (size_t i = 0; i < count; i++) out[i] = base + ((const rk_u16 *)low)[i];
    for (size_t first = 0, shift = 0; bits && first < count; first += lane, shift += bits) {
        const size_t items = count - first < lane ? count - first : lane;
        for (size_t i = 0; i < items; i++)
            out[first + i] = base + (((const rk_u16 *)low)[first + i] | ((uint32_t)high[i] >> shift & mask) << 16);
    }
}

RK_LZI_INLINE int rk_lzi_expand(const rk_lzi_header *header, const uint8_t *body, size_t count, size_t wanted,
                                rk_lzi_decoder *decoder, size_t width) {
    const size_t sequences = header->sequences, literal_count = header->literals;
    const rk_u16 *distances = (const rk_u16 *)(body + sequences);
    uint32_t in_runs = 0, in_matches = 0;
    uint16_t overlaps = 0;
    for (size_t i = 0; i < sequences; i++)
        in_runs += body[i] >> 4, in_matches += body[i] & 15, overlaps |= distances[i] < (body[i] & 15);
    if (overlaps || in_runs > literal_count || literal_count + in_matches != count) return 0;

    char *const items = (char *)decoder->items;
    const char *literals = (const char *)decoder->literals;
    const size_t needed = wanted < literal_count ? wanted : literal_count;
    if (width == 4)
        rk_lzi_literals(header, body + 3 * sequences, needed, decoder->literals);
    else
        memcpy(decoder->literals, body + 3 * sequences, 2 * needed);
    size_t done = 0;
    for (size_t i = 0; i < sequences && done < wanted; i++) {
        const size_t run = body[i] >> 4, match = body[i] & 15, distance = distances[i];
        rk_lzi_copy_step(items + done * width, literals, width);
        done += run, literals += run * width;
        if (__builtin_expect(distance > done, 0)) return 0;
        rk_lzi_copy_step(items + done * width, items + (done - distance) * width, width);
        done += match;
    }
    if (done < wanted) memcpy(items + done * width, literals, (wanted - done) * width);
    return 1;
}

#define RK_LZI_EXPAND_EITHER                                                                                   \
    (const rk_lzi_header *header, const uint8_t *body, size_t count, size_t wanted, size_t width,              \
     rk_lzi_decoder *decoder) {                                                                                \
        return width == 2 ? rk_lzi_expand(header, body, count, wanted, decoder, 2)                             \
                          : rk_lzi_expand(header, body, count, wanted, decoder, 4);                            \
    }
static int rk_lzi_expand_portably RK_LZI_EXPAND_EITHER
#if defined(__x86_64__) && defined(__GNUC__)
__attribute__((target("avx2"))) static int rk_lzi_expand_with_avx2 RK_LZI_EXPAND_EITHER
#endif

/* Leaves the first `wanted` of a page's `count` items at the start of the decoder, and returns whether the page is
 * well formed that far. The header must be valid, and the body as long as it says. */
static inline int rk_lzi_decode(const rk_lzi_header *header, const uint8_t *body, size_t count, size_t wanted,
                                size_t width, rk_lzi_decoder *decoder) {
#if defined(__x86_64__) && defined(__GNUC__)
    if (__builtin_cpu_supports("avx2")) return rk_lzi_expand_with_avx2(header, body, count, wanted, width, decoder);
#endif
    return rk_lzi_expand_portably(header, body, count, wanted, width, decoder);
}

/* ---- Encoding ---- */

typedef struct {
    uint32_t items[RK_LZI_MOST + RK_LZI_STEP], literals[RK_LZI_MOST];
    uint16_t hashes[2][RK_LZI_MOST];  /* of the two items from each place on, and of the three */
    uint16_t latest[2][1 << RK_LZI_HASH_BITS], earlier[RK_LZI_MOST][2], distances[RK_LZI_MOST];
    uint8_t runs[RK_LZI_MOST];
} rk_lzi_encoder;

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* Returns how many items agree, up to `most`, which is less than a step. */
RK_LZI_INLINE size_t rk_lzi_common(const uint32_t *first, const uint32_t *second, size_t most) {
#ifdef __SSE2__
#define RK_EQUAL(n) _mm_cmpeq_epi32(_mm_loadu_si128((const __m128i *)first + n), _mm_loadu_si128((const __m128i *)second + n))
    const __m128i equal = _mm_packs_epi16(_mm_packs_epi32(RK_EQUAL(0), RK_EQUAL(1)), _mm_packs_epi32(RK_EQUAL(2), RK_EQUAL(3)));
    return __builtin_ctz(~_mm_movemask_epi8(equal) | 1u << most);
#else
    size_t length = 0;
    while (length < most && first[length] == second[length]) length++;
    return length;
#endif
}

/* Finds for each place the latest two, a step or more before it, whose two and three items have the same hash. */
static inline void rk_lzi_find_earlier(rk_lzi_encoder *e, size_t places) {
    memset(e->latest, 0, sizeof e->latest);
    for (size_t i = 0; i < places; i++) {
        const uint32_t two = (e->items[i] * 0x9E3779B1u + e->items[i + 1]) * 0x85EBCA6Bu;
        e->hashes[0][i] = two >> (32 - RK_LZI_HASH_BITS);
        e->hashes[1][i] = (two + e->items[i + 2]) * 0xC2B2AE35u >> (32 - RK_LZI_HASH_BITS);
    }
    for (size_t i = RK_LZI_STEP; i < places; i++)
        for (int kind = 0; kind < 2; kind++) {
            e->latest[kind][e->hashes[kind][i - RK_LZI_STEP]] = i - RK_LZI_STEP;
            e->earlier[i][kind] = e->latest[kind][e->hashes[kind][i]];
        }
}

/* Writes a header and its body, in at most 9 + 4 * count bytes, and returns their size, or 0 if the items lie too far
 * apart. There are from 1 to RK_LZI_MOST of them. */
static inline size_t rk_lzi_encode(const void *plain, size_t count, size_t width, int is_signed, int finds_matches,
                                   uint8_t *out, rk_lzi_encoder *restrict e) {
    rk_lzi_header header = {0, 0, 0, 0};
    if (width == 2) {
        for (size_t i = 0; i < count; i++) e->items[i] = ((const rk_u16 *)plain)[i];
    } else {
        const uint32_t bias = is_signed ? 0 : 1u << 31; /* Signed comparisons are the quicker ones. */
        int32_t lowest = INT32_MAX, highest = INT32_MIN;
        for (size_t i = 0; i < count; i++) {
            const int32_t item = (int32_t)(((const rk_u32 *)plain)[i] ^ bias);
            lowest = item < lowest ? item : lowest, highest = item > highest ? item : highest;
        }
        const uint32_t high = ((uint32_t)highest - (uint32_t)lowest) >> 16;
        if (high > 255) return 0;
        header.base = (uint32_t)lowest ^ bias, header.high_bits = high > 15 ? 8 : high > 3 ? 4 : high > 1 ? 2 : high;
        for (size_t i = 0; i < count; i++) e->items[i] = ((const rk_u32 *)plain)[i] - header.base;
    }

    size_t at = 0, sequences = 0, literals = 0, run = 0;
    if (finds_matches && count > RK_LZI_STEP + 2) {
        rk_lzi_find_earlier(e, count - 2);
        memcpy(e->literals, e->items, 4 * RK_LZI_STEP);
        e->runs[0] = 15 << 4, e->distances[0] = 0, sequences = run = 1;
        for (at = literals = RK_LZI_STEP; at < count - 2;) { /* Whether a place matches cannot be foreseen: no branches. */
            const size_t most = count - at < 15 ? count - at : 15, two = e->earlier[at][0], three = e->earlier[at][1];
            const size_t by_two = rk_lzi_common(e->items + two, e->items + at, most);
            const size_t by_three = rk_lzi_common(e->items + three, e->items + at, most);
            const size_t length = by_three > by_two ? by_three : by_two, from = by_three > by_two ? three : two;
            const size_t is_match = length >= 2, if_match = -is_match, ends_run = is_match | (run == 15);
            e->runs[sequences] = run << 4 | (length & if_match), e->distances[sequences] = (at - from) & if_match;
            e->literals[literals] = e->items[at];
            sequences += ends_run, literals += !is_match, run = (run & (ends_run - 1)) + !is_match;
            at += (length & if_match) + !is_match;
        }
        if (24 * sequences >= (at - literals) * (16 + header.high_bits)) at = sequences = literals = 0; /* No gain. */
    }
    memcpy(e->literals + literals, e->items + at, 4 * (count - at));
    header.sequences = sequences, header.literals = literals += count - at;

    uint8_t *body = out + sizeof header, *low = body + 3 * sequences, *high = low + 2 * literals;
    const size_t bits = header.high_bits, lane = rk_lzi_high_size(literals, bits);
    memcpy(out, &header, sizeof header), memcpy(body, e->runs, sequences);
    memcpy(body + sequences, e->distances, 2 * sequences), memset(high, 0, lane);
    for (size_t i = 0; i < literals; i++) ((rk_u16 *)low)[i] = (uint16_t)e->literals[i];
    for (size_t first = 0, shift = 0; bits && first < literals; first += lane, shift += bits) {
        const size_t items = literals - first < lane ? literals - first : lane;
        for (size_t i = 0; i < items; i++) high[i] |= e->literals[first + i] >> 16 << shift;
    }
    return sizeof header + rk_lzi_body_size(&header);
}

#endif
