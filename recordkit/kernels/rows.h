/* What the row kernels need and Cython cannot say. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The rows of a large table are far apart, so each costs a cache miss unless it is asked for early. */
static inline void rk_prefetch_row(const void *row, ptrdiff_t bytes) {
#ifdef __GNUC__
    const char *start = (const char *)row;
    __builtin_prefetch(start);
    if (bytes > 64) __builtin_prefetch(start + 64);
    if (bytes > 128) { /* beyond these, the processor notices the run by itself */
        __builtin_prefetch(start + 128);
        __builtin_prefetch(start + 192);
    }
#endif
}

/* into += factor * row, which is most of a sparse step. There is no fused multiply-add, so both versions agree. */
#define RK_ADD_FLOATS(name)                                                                                       \
    static inline void name(float *__restrict into, const float *__restrict row, float factor, ptrdiff_t width) { \
        for (; width >= 16; width -= 16, into += 16, row += 16)                                                   \
            for (int i = 0; i < 16; i++) into[i] += factor * row[i];                                              \
        for (ptrdiff_t i = 0; i < width; i++) into[i] += factor * row[i];                                         \
    }

RK_ADD_FLOATS(rk_add_floats_portably)
#if defined(__GNUC__) && defined(__x86_64__)
__attribute__((target("avx2"))) RK_ADD_FLOATS(rk_add_floats_avx2)
#define rk_add_floats (__builtin_cpu_supports("avx2") ? rk_add_floats_avx2 : rk_add_floats_portably)
#else
#define rk_add_floats rk_add_floats_portably
#endif

/* The two loops below do what they can with AVX2, and say how far they got. Cython does the rest, to the same bits. */
#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>

/* Sums picked rows 64 columns at a time, which stay in registers. `known` picks may be looked ahead to. */
__attribute__((target("avx2"))) static inline ptrdiff_t rk_sum_picked_avx2(
    float *out, const float *source, const int64_t *picks, ptrdiff_t count, ptrdiff_t known, ptrdiff_t width) {
    ptrdiff_t column = 0;
    for (; column + 64 <= width; column += 64) {
        __m256 sums[8] = {0};
        for (ptrdiff_t i = 0; i < count; i++) {
            if (i + 24 < known && picks[i + 24] >= 0)
                for (int j = 0; j < 64; j += 16) __builtin_prefetch(source + picks[i + 24] * width + column + j);
            if (picks[i] >= 0)
                for (int j = 0; j < 8; j++) sums[j] += _mm256_loadu_ps(source + picks[i] * width + column + 8 * j);
        }
        for (int j = 0; j < 8; j++) _mm256_storeu_ps(out + column + 8 * j, sums[j]);
    }
    return column;
}

__attribute__((target("avx2"))) static inline ptrdiff_t rk_adam_avx2(
    float *param, float *means, float *squares, const float *grad, ptrdiff_t width, float keep1, float take1,
    float keep2, float take2, float rate, float epsilon) {
    ptrdiff_t i = 0;
    for (; i + 8 <= width; i += 8) {
        __m256 g = _mm256_loadu_ps(grad + i);
        __m256 m = keep1 * _mm256_loadu_ps(means + i) + take1 * g;
        __m256 v = keep2 * _mm256_loadu_ps(squares + i) + take2 * g * g;
        _mm256_storeu_ps(means + i, m);
        _mm256_storeu_ps(squares + i, v);
        _mm256_storeu_ps(param + i, _mm256_loadu_ps(param + i) - rate * m / (_mm256_sqrt_ps(v) + epsilon));
    }
    return i;
}

#define rk_sum_picked(...) (__builtin_cpu_supports("avx2") ? rk_sum_picked_avx2(__VA_ARGS__) : 0)
#define rk_adam(...) (__builtin_cpu_supports("avx2") ? rk_adam_avx2(__VA_ARGS__) : 0)
#else
#define rk_sum_picked(...) 0
#define rk_adam(...) 0
#endif

/* Compilers do not vectorise sqrtf, because it may set errno. */
static inline void rk_square_roots(float *out, const float *values, ptrdiff_t count) {
    ptrdiff_t i = 0;
#ifdef __SSE2__
    for (; i + 4 <= count; i += 4) _mm_storeu_ps(out + i, _mm_sqrt_ps(_mm_loadu_ps(values + i)));
#endif
    for (; i < count; i++) out[i] = sqrtf(values[i]);
}
