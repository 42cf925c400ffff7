/* Decimal numbers to doubles and back, exactly as Python has them, with no GIL and whatever the locale. */
#ifndef RK_DECIMALS_H
#define RK_DECIMALS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { RK_LEAST_POWER = -342, RK_GREATEST_POWER = 308 };

/* The top 128 bits of each power of five, high word first. Filled in at import. */
static uint64_t rk_powers_of_five[RK_GREATEST_POWER - RK_LEAST_POWER + 1][2];

static inline uint64_t rk_multiply(uint64_t a, uint64_t b, uint64_t *high) {
    uint64_t a0 = (uint32_t)a, a1 = a >> 32, b0 = (uint32_t)b, b1 = b >> 32;
    uint64_t middle = a1 * b0 + (a0 * b0 >> 32), other = a0 * b1 + (uint32_t)middle;
    *high = a1 * b1 + (middle >> 32) + (other >> 32);
    return a * b;
}

/* The double nearest to digits * 10^power, by Eisel and Lemire's method; or false if that is not a normal one. */
static inline bool rk_to_double(uint64_t digits, int64_t power, double *value) {
    static const double tens[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                  1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (!digits) power = 0;
    if (digits <= 1ull << 53 && power >= -22 && power <= 22) { /* both are exact, so this rounds once */
        *value = power < 0 ? (double)digits / tens[-power] : (double)digits * tens[power];
        return true;
    }
    if (power < RK_LEAST_POWER || power > RK_GREATEST_POWER) return false;
    const uint64_t *five = rk_powers_of_five[power - RK_LEAST_POWER];
    int zeros = __builtin_clzll(digits);
    uint64_t high, carry, low = rk_multiply(digits << zeros, five[0], &high);
    if ((high & 511) == 511) { /* the rest of the power may carry into the bits that are kept */
        rk_multiply(digits << zeros, five[1], &carry);
        high += (low += carry) < carry;
    }
    int top = high >> 63, shift = top + 9;
    uint64_t mantissa = high >> shift;
    int64_t exponent = (217706 * power >> 16) + 1086 + top - zeros; /* 217706 / 2^16 is log2(10) */
    if (exponent <= 0) return false;
    bool is_halfway = low <= 1 && power >= -4 && power <= 23 && mantissa << shift == high;
    if (is_halfway && (mantissa & 3) == 1) mantissa--; /* to even */
    uint64_t bits = ((uint64_t)(exponent - 1) << 52) + ((mantissa + 1) >> 1);
    memcpy(value, &bits, sizeof bits);
    return bits >> 52 < 2047;
}

/* Replace digits and power by the fewest digits that still give `value`, which is positive and normal. */
static bool rk_shortest(double value, uint64_t *digits, int64_t *power) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    for (int count = 15; count <= 17; count++) {
        char text[48], *at = text;
        double again;
        snprintf(text, sizeof text, "%.*e", count - 1, value);
        for (*digits = 0; *at != 'e'; at++)
            if (*at >= '0' && *at <= '9') *digits = *digits * 10 + (*at - '0');
        *power = atoi(at + 1) - (count - 1);
        if (rk_to_double(*digits, *power, &again) && again == value) return true;
        if (!(bits << 12)) break; /* at a power of two, the shortest digits need not be the nearest */
    }
    return false;
}

/* Write digits * 10^power as `repr` does, in at most 32 bytes, and return how many. */
static size_t rk_spell(uint64_t digits, int64_t power, char *out) {
    char text[24], *at = out;
    if (!digits) power = 0;
    for (; digits && digits % 10 == 0; digits /= 10) power++;
    int count = snprintf(text, sizeof text, "%llu", (unsigned long long)digits), point = count + (int)power;
    if (point > 16 || point < -3)
        return snprintf(out, 32, "%c%s%.16se%+03d", text[0], count > 1 ? "." : "", text + 1, point - 1);
    for (int i = point > 0 ? 0 : point - 1; i < count || i <= point; i++) {
        if (i == point) *at++ = '.';
        *at++ = i >= 0 && i < count ? text[i] : '0';
    }
    return at - out;
}

#endif
