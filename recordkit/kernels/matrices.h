/* Products of small float32 matrices, and the functions between them. A recurrent step or an attention head is too
   small for BLAS, which rearranges its right factor on every call. Here that is done once, into panels. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define RK_WIDEST_PANEL 32

/* A matrix of `depth` rows, cut into strips two registers wide, each of them contiguous and padded with zeros. */
typedef struct {
    float *data;
    ptrdiff_t depth;
} rk_panels;

typedef struct {
    int lanes;
    void (*sigmoid)(float *x, ptrdiff_t count);
    void (*tanh)(float *out, const float *x, ptrdiff_t count);
    float (*largest)(const float *x, ptrdiff_t count);
    /* x = exp(x - shift). Returns the sum. */
    float (*exponentiate)(float *x, ptrdiff_t count, float shift);
    /* out = left @ right[:depth, :columns], or with `adds` out += that. */
    void (*multiply)(
        float *out, ptrdiff_t out_stride, const float *left, ptrdiff_t row_stride, ptrdiff_t column_stride,
        const rk_panels *right, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, int adds);
} rk_loops;

static __attribute__((noinline)) void rk_store_edge(
    float *out, ptrdiff_t out_stride, const float *sums, int sums_stride, int rows, ptrdiff_t columns, int adds) {
    for (; rows > 0; rows--, out += out_stride, sums += sums_stride)
        for (ptrdiff_t j = 0; j < columns; j++) out[j] = adds ? out[j] + sums[j] : sums[j];
}

#define RK_LANES 4
#define RK_TARGET
#define RK(name) rk_##name##_portably
#include "lanes.h"

#ifdef __x86_64__
#include <xmmintrin.h>

#define RK_LANES 8
#define RK_TARGET __attribute__((target("avx2,fma")))
#define RK(name) rk_##name##_avx2
#include "lanes.h"

#define RK_LANES 16
#define RK_TARGET __attribute__((target("avx512f")))
#define RK(name) rk_##name##_avx512
#include "lanes.h"

static const rk_loops *rk_widest_loops(int most_lanes) {
    if (most_lanes >= 16 && __builtin_cpu_supports("avx512f")) return &rk_loops_avx512;
    if (most_lanes >= 8 && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &rk_loops_avx2;
    return &rk_loops_portably;
}

/* A gradient that fades along a sequence passes through the subnormal numbers, on which x86 can be 100 times slower. */
static inline unsigned rk_flush_subnormals(void) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | _MM_FLUSH_ZERO_ON);
    return mode;
}
#define rk_restore_subnormals(mode) _mm_setcsr(mode)
#else
#define rk_widest_loops(most_lanes) (&rk_loops_portably)
#define rk_flush_subnormals() 0u
#define rk_restore_subnormals(mode) ((void)(mode))
#endif

/* Fills the panels with `scale` times a matrix. Swapping its strides transposes it. */
static __attribute__((noinline)) void rk_pack(
    const rk_loops *loops, rk_panels *panels, const float *matrix, ptrdiff_t row_stride, ptrdiff_t column_stride,
    ptrdiff_t rows, ptrdiff_t columns, float scale) {
    ptrdiff_t width = 2 * loops->lanes;
    float *into = panels->data;
    panels->depth = rows;
    for (; columns > 0; columns -= width, matrix += width * column_stride) {
        ptrdiff_t filled = columns < width ? columns : width;
        if (filled < width) memset(into, 0, rows * width * sizeof(float));
        for (ptrdiff_t i = 0; i < rows; i++, into += width)
            for (ptrdiff_t j = 0; j < filled; j++) into[j] = scale * matrix[i * row_stride + j * column_stride];
    }
}

/* The rest are loops over one row, which the compiler vectorises. One copy of each keeps the build short. */
#define RK_ROW_LOOP(name, statement, ...)                                                     \
    static __attribute__((noinline)) void name(float *out, __VA_ARGS__, ptrdiff_t count) {    \
        for (ptrdiff_t j = 0; j < count; j++) statement;                                      \
    }

RK_ROW_LOOP(rk_add, out[j] += a[j], const float *a)
RK_ROW_LOOP(rk_add_product, out[j] += a[j] * b[j], const float *a, const float *b)
RK_ROW_LOOP(rk_add_three, out[j] = a[j] + b[j] + c[j], const float *a, const float *b, const float *c)
/* The gradient a * b, taken back through a function whose result was y. */
RK_ROW_LOOP(rk_through_sigmoid, out[j] = a[j] * b[j] * y[j] * (1 - y[j]), const float *a, const float *b, const float *y)
RK_ROW_LOOP(rk_through_tanh, out[j] = a[j] * b[j] * (1 - y[j] * y[j]), const float *a, const float *b, const float *y)
