/* Decoding varints of up to four bytes, as nearly all token ids and labels are, with no branch on their lengths. */
#ifndef RK_SHORT_VARINTS_H
#define RK_SHORT_VARINTS_H

#include <stdint.h>

#define RK_VARINT_SLACK 8 /* how many entries past its last a decoder may write */

/* Each decoder takes a run whose last byte ends a varint, and may read on as far as `data_end`.
   It returns the position after its output, or NULL if a varint is longer than four bytes. */
typedef uint32_t *(*rk_varint_decoder)(const uint8_t *at, const uint8_t *stop, const uint8_t *data_end, uint32_t *out);

static uint32_t *rk_varints_by_byte(const uint8_t *at, const uint8_t *stop, const uint8_t *data_end, uint32_t *out) {
    uint32_t value = 0, shift = 0;
    for (; at < stop; at++) {
        uint32_t goes_on = -(uint32_t)(*at >> 7);
        *out = value |= (uint32_t)(*at & 0x7f) << shift;
        out += !goes_on;
        value &= goes_on;
        if ((shift = (shift + 7) & goes_on) == 28) return 0;
    }
    return out;
}

static rk_varint_decoder rk_short_varints = rk_varints_by_byte;

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

static uint8_t rk_lanes_of_mask[256][8];

/* Decodes the varint that would start at each of eight bytes, and keeps those that do start there. */
__attribute__((target("avx2,popcnt"))) static uint32_t *rk_varints_by_eight(
    const uint8_t *at, const uint8_t *stop, const uint8_t *data_end, uint32_t *out) {
    if (stop - at < 4 || data_end - stop < 16) return rk_varints_by_byte(at, stop, data_end, out);
    const __m256i windows = _mm256_setr_epi8(
        0, 1, 2, 3, 1, 2, 3, 4, 2, 3, 4, 5, 3, 4, 5, 6, 4, 5, 6, 7, 5, 6, 7, 8, 6, 7, 8, 9, 7, 8, 9, 10);
    const __m256i high_bits = _mm256_set1_epi8(-128), byte_weights = _mm256_set1_epi16((short)(128 << 8 | 1));
    const __m256i pair_weights = _mm256_set1_epi32(16384 << 16 | 1), one = _mm256_set1_epi32(1);
    uint32_t starts_here = 1, too_long = 0;
    for (; at < stop; at += 8) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)at);
        uint32_t goes_on = (uint32_t)_mm_movemask_epi8(bytes);
        uint32_t starts = (~goes_on << 1 | starts_here) & (stop - at >= 8 ? 255u : (1u << (stop - at)) - 1);
        starts_here = ~goes_on >> 7 & 1;
        too_long |= starts & goes_on & goes_on >> 1 & goes_on >> 2 & goes_on >> 3;
        __m256i words = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytes), windows);
        __m256i ends = _mm256_andnot_si256(words, high_bits);
        __m256i own_bytes = _mm256_xor_si256(ends, _mm256_sub_epi32(ends, one));
        __m256i digits = _mm256_andnot_si256(high_bits, _mm256_and_si256(words, own_bytes));
        __m256i values = _mm256_madd_epi16(_mm256_maddubs_epi16(byte_weights, digits), pair_weights);
        __m256i lanes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)rk_lanes_of_mask[starts]));
        _mm256_storeu_si256((__m256i *)out, _mm256_permutevar8x32_epi32(values, lanes));
        out += __builtin_popcount(starts);
    }
    return too_long ? 0 : out;
}

static void rk_short_varints_init(void) {
    for (int mask = 0; mask < 256; mask++)
        for (int lane = 0, kept = 0; lane < 8; lane++)
            if (mask >> lane & 1) rk_lanes_of_mask[mask][kept++] = (uint8_t)lane;
    if (__builtin_cpu_supports("avx2")) rk_short_varints = rk_varints_by_eight;
}
#else
static void rk_short_varints_init(void) {}
#endif

#endif
