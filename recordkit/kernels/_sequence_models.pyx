# Arrays are taken by address, since typed memoryviews would double the time that this file takes to compile.
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport sqrtf
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

import numpy as np

cdef extern from "matrices.h" nogil:
    enum: RK_WIDEST_PANEL
    ctypedef struct rk_panels:
        float *data
    ctypedef struct rk_loops:
        int lanes
        void sigmoid(float *x, Py_ssize_t count) noexcept nogil
        void tanh(float *out, const float *x, Py_ssize_t count) noexcept nogil
        float largest(const float *x, Py_ssize_t count) noexcept nogil
        float exponentiate(float *x, Py_ssize_t count, float shift) noexcept nogil
        void multiply(
            float *out, Py_ssize_t out_stride, const float *left, Py_ssize_t row_stride, Py_ssize_t column_stride,
            const rk_panels *right, Py_ssize_t rows, Py_ssize_t columns, Py_ssize_t depth, bint adds
        ) noexcept nogil
    const rk_loops *rk_widest_loops(int most_lanes)
    void rk_pack(
        const rk_loops *loops, rk_panels *panels, const float *matrix, Py_ssize_t row_stride, Py_ssize_t column_stride,
        Py_ssize_t rows, Py_ssize_t columns, float scale
    )
    void rk_add(float *out, const float *a, Py_ssize_t count)
    void rk_add_product(float *out, const float *a, const float *b, Py_ssize_t count)
    void rk_add_three(float *out, const float *a, const float *b, const float *c, Py_ssize_t count)
    void rk_through_sigmoid(float *out, const float *a, const float *b, const float *y, Py_ssize_t count)
    void rk_through_tanh(float *out, const float *a, const float *b, const float *y, Py_ssize_t count)
    const float ONE "1.0f"  # Cython writes 1 as a double, which would widen a whole loop.
    unsigned rk_flush_subnormals()
    void rk_restore_subnormals(unsigned mode)

cdef enum:
    BLOCK = 48  # The queries whose scores are held at once. They stay in the cache, and a long sequence takes no more.

cdef const rk_loops *loops = rk_widest_loops(16)


def limit_lanes(int most):
    """Use registers of at most that many floats, so that tests reach the loops for older processors."""
    global loops
    loops = rk_widest_loops(most)


def lstm_forward(input, weight, bias, h0, c0, rows, starts):
    cdef Py_ssize_t count = len(rows), batch = len(h0), size = len(weight), step, active, i, j
    cdef Memory memory = Memory()
    cdef Steps steps = checked_steps(rows, starts, batch)
    hidden, cell, gates = new_floats(count, size), new_floats(count, size), new_floats(count, 4 * size)
    cdef const float *inputs = floats(input, count, 4 * size)
    cdef const float *biases = floats(bias, 7, size)
    cdef const float *peepholes = biases + 4 * size
    cdef float *hiddens = floats(hidden, count, size)
    cdef float *cells = floats(cell, count, size)
    cdef float *all_gates = floats(gates, count, 4 * size)
    cdef float *h_now = memory.copy(h0, batch, size)
    cdef float *c_now = memory.copy(c0, batch, size)
    cdef float *products = memory.take(batch * 4 * size)
    cdef rk_panels weights = memory.packed(weight, size, 4 * size, False)
    cdef float *g
    cdef float *h
    cdef float *c
    cdef int64_t row
    with nogil:
        for step in range(steps.count):
            active = steps.starts[step + 1] - steps.starts[step]
            loops.multiply(products, 4 * size, h_now, size, 1, &weights, active, 4 * size, size, False)
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g, h, c = all_gates + row * 4 * size, h_now + i * size, c_now + i * size
                rk_add_three(g, inputs + row * 4 * size, biases, products + i * 4 * size, 4 * size)
                rk_add_product(g + size, c, peepholes, size)
                rk_add_product(g + 2 * size, c, peepholes + size, size)
                loops.tanh(g, g, size)
                loops.sigmoid(g + size, 2 * size)
                for j in range(size):
                    c[j] = g[j] * g[size + j] + c[j] * g[2 * size + j]
                rk_add_product(g + 3 * size, c, peepholes + 2 * size, size)
                loops.sigmoid(g + 3 * size, size)
                loops.tanh(h, c, size)
                for j in range(size):
                    h[j] *= g[3 * size + j]
                copy(hiddens + row * size, h, size)
                copy(cells + row * size, c, size)
    return hidden, cell, gates


def lstm_backward(dhidden, dcell, gates, cell, previous_cell, weight, bias, rows, starts, Py_ssize_t batch):
    cdef Py_ssize_t count = len(rows), size = len(weight), step, active, i, j
    cdef Memory memory = Memory()
    cdef Steps steps = checked_steps(rows, starts, batch)
    dinput = new_floats(count, 4 * size)
    dh0, dc0 = np.zeros((2, batch, size), np.float32)
    cdef const float *dhiddens = floats(dhidden, count, size)
    cdef const float *dcells = NULL if dcell is None else floats(dcell, count, size)
    cdef const float *all_gates = floats(gates, count, 4 * size)
    cdef const float *cells = floats(cell, count, size)
    cdef const float *previous = floats(previous_cell, count, size)
    cdef const float *peepholes = floats(bias, 7, size) + 4 * size
    cdef float *dinputs = floats(dinput, count, 4 * size)
    cdef float *dh_now = floats(dh0, batch, size)
    cdef float *dc_now = floats(dc0, batch, size)
    cdef float *dgates = memory.take(batch * 4 * size)
    cdef float *squashed = memory.take(size)
    cdef rk_panels weights = memory.packed(weight, size, 4 * size, True)
    cdef const float *g
    cdef float *dg
    cdef float *dh
    cdef float *dc
    cdef int64_t row
    cdef unsigned mode
    with nogil:
        mode = rk_flush_subnormals()
        for step in range(steps.count - 1, -1, -1):
            active = steps.starts[step + 1] - steps.starts[step]
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g, dg, dh, dc = all_gates + row * 4 * size, dgates + i * 4 * size, dh_now + i * size, dc_now + i * size
                rk_add(dh, dhiddens + row * size, size)
                if dcells:
                    rk_add(dc, dcells + row * size, size)
                loops.tanh(squashed, cells + row * size, size)
                rk_through_sigmoid(dg + 3 * size, dh, squashed, g + 3 * size, size)
                rk_through_tanh(dh, dh, g + 3 * size, squashed, size)
                rk_add(dc, dh, size)
                rk_add_product(dc, dg + 3 * size, peepholes + 2 * size, size)
                rk_through_tanh(dg, dc, g + size, g, size)
                rk_through_sigmoid(dg + size, dc, g, g + size, size)
                rk_through_sigmoid(dg + 2 * size, dc, previous + row * size, g + 2 * size, size)
                for j in range(size):
                    dc[j] *= g[2 * size + j]
                rk_add_product(dc, dg + size, peepholes, size)
                rk_add_product(dc, dg + 2 * size, peepholes + size, size)
                copy(dinputs + row * 4 * size, dg, 4 * size)
            loops.multiply(dh_now, size, dgates, 4 * size, 1, &weights, active, size, 4 * size, False)
        rk_restore_subnormals(mode)
    return dinput, dh0, dc0


def gru_forward(input, gate_weight, candidate_weight, bias, h0, rows, starts, bint origin_mode):
    cdef Py_ssize_t count = len(rows), batch = len(h0), size = len(candidate_weight), step, active, i, j
    cdef Memory memory = Memory()
    cdef Steps steps = checked_steps(rows, starts, batch)
    hidden, gates = new_floats(count, size), new_floats(count, 3 * size)
    cdef const float *inputs = floats(input, count, 3 * size)
    cdef const float *biases = floats(bias, 3, size)
    cdef float *hiddens = floats(hidden, count, size)
    cdef float *all_gates = floats(gates, count, 3 * size)
    cdef float *h_now = memory.copy(h0, batch, size)
    cdef float *reset = memory.take(batch * size)
    cdef float *products = memory.take(batch * 2 * size)
    cdef rk_panels gate_weights = memory.packed(gate_weight, size, 2 * size, False)
    cdef rk_panels candidate_weights = memory.packed(candidate_weight, size, size, False)
    cdef float *g
    cdef float *h
    cdef float *candidate
    cdef float share
    cdef int64_t row
    with nogil:
        for step in range(steps.count):
            active = steps.starts[step + 1] - steps.starts[step]
            loops.multiply(products, 2 * size, h_now, size, 1, &gate_weights, active, 2 * size, size, False)
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g = all_gates + row * 3 * size
                rk_add_three(g, inputs + row * 3 * size, biases, products + i * 2 * size, 2 * size)
                loops.sigmoid(g, 2 * size)
                for j in range(size):
                    reset[i * size + j] = g[size + j] * h_now[i * size + j]
            loops.multiply(products, size, reset, size, 1, &candidate_weights, active, size, size, False)
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g, h = all_gates + row * 3 * size, h_now + i * size
                candidate = g + 2 * size
                rk_add_three(candidate, inputs + (row * 3 + 2) * size, biases + 2 * size, products + i * size, size)
                loops.tanh(candidate, candidate, size)
                for j in range(size):
                    share = ONE - g[j] if origin_mode else g[j]
                    h[j] += share * (candidate[j] - h[j])
                copy(hiddens + row * size, h, size)
    return hidden, gates


def gru_backward(
    dhidden, gates, previous_hidden, gate_weight, candidate_weight, rows, starts, Py_ssize_t batch, bint origin_mode
):
    cdef Py_ssize_t count = len(rows), size = len(candidate_weight), step, active, i, j
    cdef Memory memory = Memory()
    cdef Steps steps = checked_steps(rows, starts, batch)
    dinput, dh0 = new_floats(count, 3 * size), np.zeros((batch, size), np.float32)
    cdef const float *dhiddens = floats(dhidden, count, size)
    cdef const float *all_gates = floats(gates, count, 3 * size)
    cdef const float *previous = floats(previous_hidden, count, size)
    cdef float *dinputs = floats(dinput, count, 3 * size)
    cdef float *dh_now = floats(dh0, batch, size)
    cdef float *dgates = memory.take(batch * 3 * size)
    cdef float *dreset = memory.take(batch * size)
    cdef float *factor = memory.take(size)
    cdef rk_panels gate_weights = memory.packed(gate_weight, size, 2 * size, True)
    cdef rk_panels candidate_weights = memory.packed(candidate_weight, size, size, True)
    cdef const float *g
    cdef float *dg
    cdef float *dh
    cdef float sign = -1 if origin_mode else 1
    cdef int64_t row
    cdef unsigned mode
    with nogil:
        mode = rk_flush_subnormals()
        for step in range(steps.count - 1, -1, -1):
            active = steps.starts[step + 1] - steps.starts[step]
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g, dg, dh = all_gates + row * 3 * size, dgates + i * 3 * size, dh_now + i * size
                rk_add(dh, dhiddens + row * size, size)
                for j in range(size):
                    factor[j] = sign * (g[2 * size + j] - previous[row * size + j])
                rk_through_sigmoid(dg, dh, factor, g, size)
                for j in range(size):
                    factor[j] = ONE - g[j] if origin_mode else g[j]
                rk_through_tanh(dg + 2 * size, dh, factor, g + 2 * size, size)
                for j in range(size):
                    dh[j] *= ONE - factor[j]
            loops.multiply(dreset, size, dgates + 2 * size, 3 * size, 1, &candidate_weights, active, size, size, False)
            for i in range(active):
                row = steps.rows[steps.starts[step] + i]
                g, dg = all_gates + row * 3 * size, dgates + i * 3 * size
                rk_through_sigmoid(dg + size, dreset + i * size, previous + row * size, g + size, size)
                rk_add_product(dh_now + i * size, dreset + i * size, g + size, size)
                copy(dinputs + row * 3 * size, dg, 3 * size)
            loops.multiply(dh_now, size, dgates, 3 * size, 1, &gate_weights, active, size, 2 * size, True)
        rk_restore_subnormals(mode)
    return dinput, dh0


cdef struct Head:
    # One head of one sequence. The matrices start at its first element, and keep the strides of the whole batch.
    const float *q
    const float *k
    const float *v
    Py_ssize_t length, key_size, key_stride, value_size, value_stride
    float scale
    bint causal


def attention_forward(q, k, v, offsets, Py_ssize_t heads, bint causal):
    cdef Py_ssize_t count = len(q), sequences = len(offsets) - 1, sequence, number, first, block, seen, i, j
    cdef Memory memory = Memory()
    cdef Head whole = checked_heads(q, k, v, heads, causal), head
    cdef Py_ssize_t longest = longest_range(offsets, count)
    cdef const int64_t *starts = integers(offsets)
    out = new_floats(count, whole.value_stride)
    cdef float *outs = floats(out, count, whole.value_stride)
    cdef float *weights = memory.take(BLOCK * longest)
    cdef rk_panels keys = memory.panels(whole.key_size, longest), values = memory.panels(longest, whole.value_size)
    cdef float shares[BLOCK]
    cdef float *into
    cdef unsigned mode
    with nogil:
        mode = rk_flush_subnormals()
        for sequence in range(sequences):
            for number in range(heads if starts[sequence] < starts[sequence + 1] else 0):
                head = one_head(whole, starts + sequence, number)
                rk_pack(loops, &keys, head.k, 1, head.key_stride, head.key_size, head.length, head.scale)
                rk_pack(loops, &values, head.v, head.value_stride, 1, head.length, head.value_size, 1)
                for first from 0 <= first < head.length by BLOCK:
                    block = min(<Py_ssize_t>BLOCK, head.length - first)
                    seen = weigh(weights, shares, &head, &keys, first, block)
                    into = outs + (head.v - whole.v) + first * head.value_stride
                    loops.multiply(
                        into, head.value_stride, weights, seen, 1, &values, block, head.value_size, seen, False
                    )
                    for i in range(block):
                        for j in range(head.value_size):
                            into[i * head.value_stride + j] *= shares[i]
        rk_restore_subnormals(mode)
    return out


def attention_backward(dout, out, q, k, v, offsets, Py_ssize_t heads, bint causal):
    cdef Py_ssize_t count = len(q), sequences = len(offsets) - 1, sequence, number, first, block, seen, at, i, j
    cdef Memory memory = Memory()
    cdef Head whole = checked_heads(q, k, v, heads, causal), head
    cdef Py_ssize_t longest = longest_range(offsets, count)
    cdef Py_ssize_t key_size = whole.key_size, key_stride = whole.key_stride
    cdef Py_ssize_t value_size = whole.value_size, value_stride = whole.value_stride
    cdef const int64_t *starts = integers(offsets)
    dq, dk, dv = new_floats(count, key_stride), np.zeros(k.shape, np.float32), np.zeros(v.shape, np.float32)
    cdef const float *douts = floats(dout, count, value_stride)
    cdef const float *outs = floats(out, count, value_stride)
    cdef float *dqs = floats(dq, count, key_stride)
    cdef float *dks = floats(dk, count, key_stride)
    cdef float *dvs = floats(dv, count, value_stride)
    cdef float *weights = memory.take(BLOCK * longest)
    cdef float *dscores = memory.take(BLOCK * longest)
    cdef rk_panels turned_keys = memory.panels(key_size, longest), keys = memory.panels(longest, key_size)
    cdef rk_panels turned_values = memory.panels(value_size, longest)
    cdef rk_panels of_block = memory.panels(BLOCK, max(key_size, value_size))
    cdef float shares[BLOCK]
    cdef float mean, share
    cdef unsigned mode
    with nogil:
        mode = rk_flush_subnormals()
        for sequence in range(sequences):
            for number in range(heads if starts[sequence] < starts[sequence + 1] else 0):
                head = one_head(whole, starts + sequence, number)
                rk_pack(loops, &turned_keys, head.k, 1, key_stride, key_size, head.length, head.scale)
                rk_pack(loops, &keys, head.k, key_stride, 1, head.length, key_size, head.scale)
                rk_pack(loops, &turned_values, head.v, 1, value_stride, value_size, head.length, 1)
                for first from 0 <= first < head.length by BLOCK:
                    block = min(<Py_ssize_t>BLOCK, head.length - first)
                    seen = weigh(weights, shares, &head, &turned_keys, first, block)
                    at = (head.v - whole.v) + first * value_stride
                    loops.multiply(
                        dscores, seen, douts + at, value_stride, 1, &turned_values, block, seen, value_size, False
                    )
                    for i in range(block):
                        mean, share = 0, shares[i]
                        for j in range(at + i * value_stride, at + i * value_stride + value_size):
                            mean += douts[j] * outs[j]
                        for j in range(i * seen, (i + 1) * seen):
                            weights[j] *= share
                            dscores[j] = weights[j] * (dscores[j] - mean)
                    rk_pack(loops, &of_block, douts + at, value_stride, 1, block, value_size, 1)
                    loops.multiply(
                        dvs + (head.v - whole.v), value_stride, weights, 1, seen, &of_block, seen, value_size, block, True
                    )
                    at = (head.q - whole.q) + first * key_stride
                    loops.multiply(dqs + at, key_stride, dscores, seen, 1, &keys, block, key_size, seen, False)
                    rk_pack(loops, &of_block, whole.q + at, key_stride, 1, block, key_size, head.scale)
                    loops.multiply(
                        dks + (head.k - whole.k), key_stride, dscores, 1, seen, &of_block, seen, key_size, block, True
                    )
        rk_restore_subnormals(mode)
    return dq, dk, dv


cdef Py_ssize_t weigh(
    float *weights, float *shares, const Head *head, const rk_panels *keys, Py_ssize_t first, Py_ssize_t block
) noexcept nogil:
    """The softmax of a block of queries, as weights and a factor for each row. Returns the number of keys in a row."""
    cdef Py_ssize_t seen = first + block if head.causal else head.length, visible, i
    cdef float *row
    loops.multiply(
        weights, seen, head.q + first * head.key_stride, head.key_stride, 1, keys, block, seen, head.key_size, False
    )
    for i in range(block):
        row, visible = weights + i * seen, first + i + 1 if head.causal else seen
        shares[i] = ONE / loops.exponentiate(row, visible, loops.largest(row, visible))
        memset(row + visible, 0, (seen - visible) * sizeof(float))
    return seen


cdef Head checked_heads(q, k, v, Py_ssize_t heads, bint causal) except *:
    cdef Py_ssize_t count = len(q), keys = q.shape[1], values = v.shape[1]
    if heads < 1 or keys % heads or values % heads:
        raise ValueError("the heads do not divide the columns")
    return Head(
        floats(q, count, keys), floats(k, count, keys), floats(v, count, values),
        count, keys // heads, keys, values // heads, values, ONE / sqrtf(keys // heads), causal,
    )


cdef inline Head one_head(Head head, const int64_t *bounds, Py_ssize_t number) noexcept nogil:
    head.q += bounds[0] * head.key_stride + number * head.key_size
    head.k += bounds[0] * head.key_stride + number * head.key_size
    head.v += bounds[0] * head.value_stride + number * head.value_size
    head.length = bounds[1] - bounds[0]
    return head


cdef inline void copy(float *into, const float *source, Py_ssize_t count) noexcept nogil:
    memcpy(into, source, count * sizeof(float))


cdef struct Steps:
    const int64_t *rows
    const int64_t *starts
    Py_ssize_t count


cdef Steps checked_steps(rows, starts, Py_ssize_t batch) except *:
    cdef Steps steps = Steps(integers(rows), integers(starts), len(starts) - 1)
    cdef Py_ssize_t count = len(rows), i
    if longest_range(starts, count) > batch:
        raise IndexError(f"a step has more rows than the {batch} sequences")
    for i in range(count):
        if not 0 <= steps.rows[i] < count:
            raise IndexError(f"an index lies outside the {count} rows")
    return steps


cdef Py_ssize_t longest_range(offsets, Py_ssize_t count) except -1:
    """The longest distance between offsets, which must rise from 0 to `count`."""
    cdef const int64_t *bounds = integers(offsets)
    cdef Py_ssize_t last = len(offsets) - 1, longest = 0, i
    cdef bint rises = last >= 0 and bounds[0] == 0 and bounds[last] == count
    for i in range(last):
        rises = rises and bounds[i] <= bounds[i + 1]
        longest = max(longest, bounds[i + 1] - bounds[i]) if rises else 0
    if not rises:
        raise IndexError(f"the offsets do not rise from 0 to the {count} rows")
    return longest


cdef class Memory:
    """Working space that lasts as long as one call."""
    cdef list arrays

    def __cinit__(self):
        self.arrays = []

    cdef float *take(self, Py_ssize_t count) except NULL:
        """On a cache line, so that no load of a register straddles two."""
        array = new_floats(1, count + 16)
        self.arrays.append(array)
        return <float *>((<size_t>floats(array, 1, count + 16) + 63) & ~<size_t>63)

    cdef float *copy(self, array, Py_ssize_t rows, Py_ssize_t columns) except NULL:
        cdef const float *source = floats(array, rows, columns)
        cdef float *data = self.take(rows * columns)
        copy(data, source, rows * columns)
        return data

    cdef rk_panels panels(self, Py_ssize_t rows, Py_ssize_t columns) except *:
        cdef rk_panels panels
        panels.data = self.take(rows * (columns + RK_WIDEST_PANEL))
        return panels

    cdef rk_panels packed(self, array, Py_ssize_t rows, Py_ssize_t columns, bint transposed) except *:
        cdef const float *matrix = floats(array, rows, columns)
        cdef rk_panels panels = self.panels(columns, rows) if transposed else self.panels(rows, columns)
        if transposed:
            rk_pack(loops, &panels, matrix, 1, columns, columns, rows, 1)
        else:
            rk_pack(loops, &panels, matrix, columns, 1, rows, columns, 1)
        return panels


cdef new_floats(Py_ssize_t rows, Py_ssize_t columns):
    return np.empty((rows, columns), np.float32)


cdef float *floats(array, Py_ssize_t rows, Py_ssize_t columns) except? NULL:
    return <float *>address(array, np.float32, (rows, columns))


cdef const int64_t *integers(array) except? NULL:
    return <const int64_t *>address(array, np.int64, (len(array),))


cdef void *address(array, dtype, tuple shape) except? NULL:
    """Where the elements of a contiguous array start. The caller keeps the array alive."""
    cdef Py_buffer buffer
    if not isinstance(array, np.ndarray) or array.dtype != dtype or array.shape != shape:
        raise ValueError(f"an array is not {dtype.__name__} of the shape {shape}")
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS)
    cdef void *start = buffer.buf
    PyBuffer_Release(&buffer)
    return start
