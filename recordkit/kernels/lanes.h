/* The float32 loops of matrices.h for one instruction set. That file includes this one once for each, having defined
   RK_LANES (the floats in a register), RK_TARGET (the functions' attribute) and RK(name), which gives names a suffix. */
typedef float RK(floats) __attribute__((vector_size(4 * RK_LANES), aligned(4), may_alias));
typedef int32_t RK(ints) __attribute__((vector_size(4 * RK_LANES)));
#define FLOATS RK(floats)
#define INTS RK(ints)
#define INLINE RK_TARGET static inline __attribute__((always_inline))
#define ALL(value) ((FLOATS){0} + (value))
#define WHERE(mask, yes, no) ((FLOATS)(((mask) & (INTS)(yes)) | (~(mask) & (INTS)(no))))

/* Up to a register of floats, with `fill` in the lanes beyond `count`. */
INLINE FLOATS RK(load)(const float *from, ptrdiff_t count, float fill) {
    if (count >= RK_LANES) return *(const FLOATS *)from;
    FLOATS part = ALL(fill);
    memcpy(&part, from, count * sizeof(float));
    return part;
}

INLINE void RK(store)(float *into, ptrdiff_t count, FLOATS values) {
    if (count >= RK_LANES) *(FLOATS *)into = values;
    else memcpy(into, &values, count * sizeof(float));
}

/* exp(x) - less, where `less` is 0 or 1. With x = n ln 2 + r that is 2^n (e^r - 1) + (2^n - less), which stays exact
   near 0. It saturates at x = 87, takes exp(x) below -87 for 0, and passes NaN on. */
INLINE FLOATS RK(exp_less)(FLOATS x, float less) {
    INTS vanishes = x < -87.0f;
    x = WHERE(x > 87.0f, ALL(87.0f), x);
    FLOATS shifted = x * 1.44269504f + 12582912.0f; /* Adding 1.5 * 2^23 leaves n in the lowest bits. */
    FLOATS n = shifted - 12582912.0f, r = x - n * 0.693359375f + n * 2.12194440e-4f;
    FLOATS power = (FLOATS)((((INTS)shifted + 127) & 255) << 23);
    FLOATS series = ((((r * (1.0f / 5040) + 1.0f / 720) * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f;
    return WHERE(vanishes, ALL(-less), power * (series * r * r + r) + (power - less));
}

RK_TARGET static void RK(sigmoid)(float *x, ptrdiff_t count) {
    for (; count > 0; count -= RK_LANES, x += RK_LANES)
        RK(store)(x, count, 1.0f / (1.0f + RK(exp_less)(-RK(load)(x, count, 0), 0)));
}

RK_TARGET static void RK(tanh)(float *out, const float *x, ptrdiff_t count) {
    for (; count > 0; count -= RK_LANES, x += RK_LANES, out += RK_LANES) {
        FLOATS growth = RK(exp_less)(2.0f * RK(load)(x, count, 0), 1);
        RK(store)(out, count, growth / (growth + 2.0f));
    }
}

RK_TARGET static float RK(largest)(const float *x, ptrdiff_t count) {
    FLOATS most = ALL(-INFINITY);
    for (; count > 0; count -= RK_LANES, x += RK_LANES) {
        FLOATS next = RK(load)(x, count, -INFINITY);
        most = WHERE(next > most, next, most);
    }
    float result = most[0];
    for (int lane = 1; lane < RK_LANES; lane++) result = most[lane] > result ? most[lane] : result;
    return result;
}

RK_TARGET static float RK(exponentiate)(float *x, ptrdiff_t count, float shift) {
    FLOATS sums = {0};
    for (; count > 0; count -= RK_LANES, x += RK_LANES) {
        FLOATS powers = RK(exp_less)(RK(load)(x, count, -INFINITY) - shift, 0);
        RK(store)(x, count, powers);
        sums += powers;
    }
    float sum = 0;
    for (int lane = 0; lane < RK_LANES; lane++) sum += sums[lane];
    return sum;
}

/* Up to 6 rows of the product with one panel. `rows` is a constant, so that the sums stay in registers. */
INLINE void RK(tile)(
    int rows, float *out, ptrdiff_t out_stride, const float *left, ptrdiff_t row_stride, ptrdiff_t column_stride,
    const float *panel, ptrdiff_t columns, ptrdiff_t depth, int adds) {
    FLOATS first[6] = {{0}}, second[6] = {{0}};
    for (; depth > 0; depth--, left += column_stride, panel += 2 * RK_LANES)
        for (int i = 0; i < rows; i++) {
            first[i] += left[i * row_stride] * ((const FLOATS *)panel)[0];
            second[i] += left[i * row_stride] * ((const FLOATS *)panel)[1];
        }
    if (columns < 2 * RK_LANES) {
        FLOATS sums[6][2];
        for (int i = 0; i < rows; i++) sums[i][0] = first[i], sums[i][1] = second[i];
        rk_store_edge(out, out_stride, (const float *)sums, 2 * RK_LANES, rows, columns, adds);
        return;
    }
    for (int i = 0; i < rows; i++) {
        FLOATS *row = (FLOATS *)(out + i * out_stride);
        if (adds) first[i] += row[0], second[i] += row[1];
        row[0] = first[i], row[1] = second[i];
    }
}

RK_TARGET static void RK(multiply)(
    float *out, ptrdiff_t out_stride, const float *left, ptrdiff_t row_stride, ptrdiff_t column_stride,
    const rk_panels *right, ptrdiff_t rows, ptrdiff_t columns, ptrdiff_t depth, int adds) {
#define TILE(count)                                                                                      \
    RK(tile)(count, out + row * out_stride + column, out_stride, left + row * row_stride, row_stride,    \
             column_stride, right->data + column * right->depth, columns - column, depth, adds), row += count
    for (ptrdiff_t column = 0; column < columns; column += 2 * RK_LANES) {
        ptrdiff_t row = 0;
        while (rows - row >= 6) TILE(6);
        if (rows - row >= 4) TILE(4);
        if (rows - row >= 2) TILE(2);
        if (rows - row >= 1) TILE(1);
    }
#undef TILE
}

static const rk_loops RK(loops) = {RK_LANES, RK(sigmoid), RK(tanh), RK(largest), RK(exponentiate), RK(multiply)};

#undef FLOATS
#undef INTS
#undef INLINE
#undef ALL
#undef WHERE
#undef RK_LANES
#undef RK_TARGET
#undef RK
