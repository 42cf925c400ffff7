/* CRC32C, with the processor's instruction where it has one. Call rk_crc32c_init() once, first. */
#ifndef RK_CHECKSUM_H
#define RK_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <nmmintrin.h>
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
static int rk_crc_in_hardware;

static inline uint32_t rk_crc_byte(uint32_t crc, uint8_t byte) { return crc >> 8 ^ rk_crc_of_byte[(crc ^ byte) & 255]; }

static void rk_crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78u : 0);
        rk_crc_of_byte[byte] = crc;
    }
    for (int bit = 0; bit < 32; bit++) { /* a CRC is linear, so single bits determine the whole table */
        uint32_t crc = 1u << bit, *table = rk_crc_past_lane[bit / 8];
        for (int i = 0; i < RK_CRC_LANE; i++) crc = rk_crc_byte(crc, 0);
        for (int lower = 0; lower < 1 << bit % 8; lower++) table[1 << bit % 8 | lower] = crc ^ table[lower];
    }
#ifdef RK_CRC_WORD
    rk_crc_in_hardware = RK_CRC_SUPPORTED != 0;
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

/* Continues `crc`, which is 0 at the start of the data. */
static inline uint32_t rk_crc32c(uint32_t crc, const void *data, size_t size) {
    const uint8_t *bytes = (const uint8_t *)data;
    size_t done = 0;
    crc = ~crc;
#ifdef RK_CRC_WORD
    if (rk_crc_in_hardware) crc = rk_crc_words(crc, bytes, done = size & ~(size_t)7);
#endif
    for (; done < size; done++) crc = rk_crc_byte(crc, bytes[done]);
    return ~crc;
}

#endif
