/* What the row kernels need and Cython cannot say. */
#include <math.h>
#include <stddef.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* The rows of a large table are far apart, so each costs a cache miss unless it is asked for early. */
static inline void rk_prefetch_row(const void *row, ptrdiff_t bytes) {
#ifdef __GNUC__
    for (ptrdiff_t at = 0; at < bytes && at < 512; at += 64) __builtin_prefetch((const char *)row + at);
#endif
}

/* Compilers do not vectorise sqrtf, because it may set errno. */
static inline void rk_square_roots(float *out, const float *values, ptrdiff_t count) {
    ptrdiff_t i = 0;
#ifdef __SSE2__
    for (; i + 4 <= count; i += 4) _mm_storeu_ps(out + i, _mm_sqrt_ps(_mm_loadu_ps(values + i)));
#endif
    for (; i < count; i++) out[i] = sqrtf(values[i]);
}
