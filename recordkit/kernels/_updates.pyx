from cython cimport floating
from libc.math cimport sqrt
from libc.stdint cimport int64_t

cdef extern from "rows.h" nogil:
    Py_ssize_t rk_adam(
        float *param, float *means, float *squares, const float *grad, Py_ssize_t width,
        float keep1, float take1, float keep2, float take2, float rate, float epsilon
    )
    void rk_prefetch_row(const void *row, Py_ssize_t bytes)
    void rk_square_roots(float *out, const float *values, Py_ssize_t count)

cdef enum:
    AHEAD = 6    # how many rows early a row is prefetched
    BLOCK = 256  # a long row is done in pieces that stay in the first-level cache between loops


def momentum_step(
    floating[:, ::1] param, const int64_t[::1] rows not None, const floating[:, ::1] grad, floating[:, ::1] velocity,
    double rate, double mu, bint nesterov
):
    cdef Py_ssize_t i, j
    cdef floating step = rate, keep = mu
    cdef floating *p
    cdef floating *v
    cdef const floating *g
    check(param, rows, grad, velocity)
    with nogil:
        for i in range(rows.shape[0]):
            p, v, g = &param[rows[i], 0], &velocity[rows[i], 0], &grad[i, 0]
            for j in range(param.shape[1]):
                v[j] = keep * v[j] + g[j]
                p[j] -= step * (g[j] + keep * v[j] if nesterov else v[j])


def adagrad_step(
    floating[:, ::1] param, const int64_t[::1] rows not None, const floating[:, ::1] grad, floating[:, ::1] squares,
    double rate, double epsilon
):
    cdef Py_ssize_t width = param.shape[1], i, j
    cdef floating *v
    cdef const floating *g
    check(param, rows, grad, squares)
    with nogil:
        for i in range(rows.shape[0]):
            if i + AHEAD < rows.shape[0]:
                rk_prefetch_row(&param[rows[i + AHEAD], 0], width * sizeof(floating))
                rk_prefetch_row(&squares[rows[i + AHEAD], 0], width * sizeof(floating))
            v, g = &squares[rows[i], 0], &grad[i, 0]
            for j in range(width):
                v[j] += g[j] * g[j]
            descend(&param[rows[i], 0], g, v, width, rate, epsilon)


def adam_step(
    floating[:, ::1] param, const int64_t[::1] rows not None, const floating[:, ::1] grad, floating[:, ::1] means,
    floating[:, ::1] squares, double rate, double beta1, double beta2, double epsilon
):
    cdef Py_ssize_t width = param.shape[1], i, j, block, start, count, done = 0
    cdef floating keep1 = beta1, take1 = 1 - beta1, keep2 = beta2, take2 = 1 - beta2
    cdef floating *m
    cdef floating *v
    cdef const floating *g
    check(param, rows, grad, means)
    check(param, rows, grad, squares)
    with nogil:
        for i in range(rows.shape[0]):
            if i + AHEAD < rows.shape[0]:
                rk_prefetch_row(&param[rows[i + AHEAD], 0], width * sizeof(floating))
                rk_prefetch_row(&means[rows[i + AHEAD], 0], width * sizeof(floating))
                rk_prefetch_row(&squares[rows[i + AHEAD], 0], width * sizeof(floating))
            if floating is float:
                done = rk_adam(
                    &param[rows[i], 0], &means[rows[i], 0], &squares[rows[i], 0], &grad[i, 0], width,
                    keep1, take1, keep2, take2, rate, epsilon
                )
            for block in range((width - done + BLOCK - 1) // BLOCK):
                start = done + block * BLOCK
                m, v, g = &means[rows[i], start], &squares[rows[i], start], &grad[i, start]
                count = min(BLOCK, width - start)
                for j in range(count):
                    m[j] = keep1 * m[j] + take1 * g[j]
                    v[j] = keep2 * v[j] + take2 * g[j] * g[j]
                descend(&param[rows[i], start], m, v, count, rate, epsilon)


cdef inline void descend(
    floating *param, const floating *direction, const floating *squares, Py_ssize_t width, double rate, double epsilon
) noexcept nogil:
    """param -= rate * direction / (sqrt(squares) + epsilon)"""
    cdef floating roots[BLOCK]
    cdef floating step = rate, floor = epsilon
    cdef Py_ssize_t block, start, count, j
    for block in range((width + BLOCK - 1) // BLOCK):
        start = block * BLOCK
        count = min(BLOCK, width - start)
        if floating is float:
            rk_square_roots(roots, squares + start, count)
        else:
            for j in range(count):
                roots[j] = sqrt(squares[start + j])
        for j in range(count):
            param[start + j] -= step * direction[start + j] / (roots[j] + floor)


cdef int check(
    floating[:, ::1] param, const int64_t[::1] rows, const floating[:, ::1] grad, floating[:, ::1] state
) except -1:
    cdef Py_ssize_t height = param.shape[0], width = param.shape[1], i
    if state.shape[0] != height or state.shape[1] != width or grad.shape[0] != rows.shape[0] or grad.shape[1] != width:
        raise ValueError("the parameter, its gradient and its state differ in shape")
    for i in range(rows.shape[0]):
        if not 0 <= rows[i] < height:
            raise IndexError(f"row {rows[i]} lies outside the {height} rows")
    return 0
