/* What the row kernels need and Cython cannot say. */
#include <math.h>
#include <stddef.h>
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

/* Compilers do not vectorise sqrtf, because it may set errno. */
static inline void rk_square_roots(float *out, const float *values, ptrdiff_t count) {
    ptrdiff_t i = 0;
#ifdef __SSE2__
    for (; i + 4 <= count; i += 4) _mm_storeu_ps(out + i, _mm_sqrt_ps(_mm_loadu_ps(values + i)));
#endif
    for (; i < count; i++) out[i] = sqrtf(values[i]);
}
