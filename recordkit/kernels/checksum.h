/* CRC32C, with the processor's instruction where it has one. Call rk_crc32c_init() once, first. */
#ifndef RK_CHECKSUM_H
#define RK_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#if __GNUC__ >= 9 || __clang_major__ >= 9
#define RK_FOLD_TARGET __attribute__((target("sse4.2,pclmul,avx2,vpclmulqdq")))
#endif
#define RK_CRC_TARGET __attribute__((target("sse4.2")))
#define RK_CRC_SUPPORTED __builtin_cpu_supports("sse4.2")
#define RK_CRC_WORD(crc, word) _mm_crc32_u64(crc, word)
#elif defined(__ARM_FEATURE_CRC32)
#include <arm_acle.h>
#define RK_CRC_TARGET
#define RK_CRC_SUPPORTED 1
#define RK_CRC_WORD(crc, word) __crc32cd((uint32_t)(crc), word)
#elif defined(__aarch64__) && defined(__linux__) && defined(__GNUC__) && !defined(__clang__)
#include <sys/auxv.h>
#define RK_CRC_TARGET __attribute__((target("+crc")))
#define RK_CRC_SUPPORTED (getauxval(AT_HWCAP) & HWCAP_CRC32)
#define RK_CRC_WORD(crc, word) __builtin_aarch64_crc32cx((uint32_t)(crc), word)
#endif

/* The instruction takes three cycles but can start every cycle, so three lanes of this size run abreast. */
#define RK_CRC_LANE 1024

static uint32_t rk_crc_of_byte[256];
static uint32_t rk_crc_past_lane[4][256]; /* what each byte of a CRC becomes after a lane of zeros */
static uint32_t rk_crc_fold_by[2][2];     /* what moves the halves of 16 bytes on by 128 bytes, and by 16 */
static int rk_crc_in_hardware, rk_crc_can_fold;

static inline uint32_t rk_crc_byte(uint32_t crc, uint8_t byte) { return crc >> 8 ^ rk_crc_of_byte[(crc ^ byte) & 255]; }

static inline uint32_t rk_crc_past_zeros(uint32_t crc, int bits) {
    while (bits--) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
    return crc;
}

static void rk_crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) rk_crc_of_byte[byte] = rk_crc_past_zeros(byte, 8);
    for (int near = 0; near < 2; near++)
        for (int half = 0; half < 2; half++)
            rk_crc_fold_by[near][half] = rk_crc_past_zeros(1u << 31, (near ? 128 : 1024) + 31 - 64 * half);
    for (int bit = 0; bit < 32; bit++) { /* a CRC is linear, so single bits determine the whole table */
        uint32_t crc = 1u << bit, *table = rk_crc_past_lane[bit / 8];
        for (int i = 0; i < RK_CRC_LANE; i++) crc = rk_crc_byte(crc, 0);
        for (int lower = 0; lower < 1 << bit % 8; lower++) table[1 << bit % 8 | lower] = crc ^ table[lower];
    }
#ifdef RK_CRC_WORD
    rk_crc_in_hardware = RK_CRC_SUPPORTED != 0;
#endif
#ifdef RK_FOLD_TARGET
    rk_crc_can_fold = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
#endif
}

#ifdef RK_CRC_WORD
static inline uint64_t rk_crc_load(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, 8);
    return word;
}

static inline uint64_t rk_crc_skip_lane(uint64_t crc) {
    return rk_crc_past_lane[0][crc & 255] ^ rk_crc_past_lane[1][crc >> 8 & 255] ^
           rk_crc_past_lane[2][crc >> 16 & 255] ^ rk_crc_past_lane[3][crc >> 24 & 255];
}

RK_CRC_TARGET static uint32_t rk_crc_words(uint64_t crc, const uint8_t *at, size_t size) {
    for (; size >= 3 * RK_CRC_LANE; at += 3 * RK_CRC_LANE, size -= 3 * RK_CRC_LANE) {
        uint64_t second = 0, third = 0;
        for (int i = 0; i < RK_CRC_LANE; i += 8) {
            __builtin_prefetch(at + 3 * (RK_CRC_LANE + i)); /* the lanes confuse the processor's own guess */
            crc = RK_CRC_WORD(crc, rk_crc_load(at + i));
            second = RK_CRC_WORD(second, rk_crc_load(at + RK_CRC_LANE + i));
            third = RK_CRC_WORD(third, rk_crc_load(at + 2 * RK_CRC_LANE + i));
        }
        crc = rk_crc_skip_lane(rk_crc_skip_lane(crc) ^ second) ^ third;
    }
    for (; size; at += 8, size -= 8) crc = RK_CRC_WORD(crc, rk_crc_load(at));
    return (uint32_t)crc;
}
#endif

#ifdef RK_FOLD_TARGET
/* Carry-less multiplication folds a multiple of 128 bytes into 16. It leaves the CRC instruction idle, so after
 * exactly four lanes' worth of bytes, `with_lanes` takes three more lanes in the same time. */
RK_FOLD_TARGET static inline __attribute__((always_inline)) uint64_t rk_crc_fold(uint64_t crc, const uint8_t *at,
                                                                                 size_t size, int with_lanes) {
    const __m256i far = _mm256_broadcastsi128_si256(_mm_set_epi64x(rk_crc_fold_by[0][1], rk_crc_fold_by[0][0]));
    const __m128i near = _mm_set_epi64x(rk_crc_fold_by[1][1], rk_crc_fold_by[1][0]);
    __m256i sums[4];
    uint64_t lanes[3] = {0, 0, 0};
    for (int n = 0; n < 4; n++) sums[n] = _mm256_loadu_si256((const __m256i *)at + n);
    sums[0] ^= _mm256_set_epi64x(0, 0, 0, crc);
    for (size_t i = 0; i < size; i += 128) {
        for (int n = 0; n < 4 && i; n++)
            sums[n] = _mm256_clmulepi64_epi128(sums[n], far, 0) ^ _mm256_clmulepi64_epi128(sums[n], far, 17) ^
                      _mm256_loadu_si256((const __m256i *)(at + i) + n);
        for (int line = 0; line < 4 && with_lanes; line++) __builtin_prefetch(at + 7 * (RK_CRC_LANE + i / 4) + 64 * line);
        for (int word = 0; word < 32 && with_lanes; word += 8)
            for (int n = 0; n < 3; n++)
                lanes[n] = RK_CRC_WORD(lanes[n], rk_crc_load(at + size + n * RK_CRC_LANE + i / 4 + word));
    }
    __m128i parts[8], sum = _mm_setzero_si128();
    for (int n = 0; n < 4; n++) _mm256_storeu_si256((__m256i *)parts + n, sums[n]);
    for (int n = 0; n < 8; n++) sum = _mm_clmulepi64_si128(sum, near, 0) ^ _mm_clmulepi64_si128(sum, near, 17) ^ parts[n];
    crc = RK_CRC_WORD(RK_CRC_WORD(0, _mm_extract_epi64(sum, 0)), _mm_extract_epi64(sum, 1));
    for (int n = 0; n < 3 && with_lanes; n++) crc = rk_crc_skip_lane(crc) ^ lanes[n];
    return crc;
}

RK_FOLD_TARGET static uint32_t rk_crc_words_by_folding(uint64_t crc, const uint8_t *at, size_t size) {
    for (; size >= 7 * RK_CRC_LANE; at += 7 * RK_CRC_LANE, size -= 7 * RK_CRC_LANE)
        crc = rk_crc_fold(crc, at, 4 * RK_CRC_LANE, 1);
    const size_t folded = size < 256 ? 0 : size & ~(size_t)127;
    return rk_crc_words(folded ? rk_crc_fold(crc, at, folded, 0) : crc, at + folded, size - folded);
}
#endif

/* Continues `crc`, which is 0 at the start of the data. */
static inline uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size) {
    const uint8_t *bytes = (const uint8_t *)data;
    size_t done = 0;
    crc = ~crc;
#ifdef RK_FOLD_TARGET
    if (rk_crc_can_fold) crc = rk_crc_words_by_folding(crc, bytes, done = size & ~(size_t)7);
#endif
#ifdef RK_CRC_WORD
    if (rk_crc_in_hardware && !rk_crc_can_fold) crc = rk_crc_words(crc, bytes, done = size & ~(size_t)7);
#endif
    for (; done < size; done++) crc = rk_crc_byte(crc, bytes[done]);
    return ~crc;
}

#endif
