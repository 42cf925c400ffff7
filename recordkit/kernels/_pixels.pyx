from libc.stdint cimport uint8_t

cdef extern from *:
    """
    /* Whole pixels, constant steps and pointers that do not overlap let the compiler use vectors. */
    static inline void place_row(const uint8_t *restrict row, Py_ssize_t width, int mirrors, Py_ssize_t step,
                                 uint8_t *restrict red, uint8_t *restrict green, uint8_t *restrict blue) {
        for (Py_ssize_t x = 0; x < width; x++) {
            uint32_t pixel;
            memcpy(&pixel, row + 4 * (mirrors ? width - 1 - x : x), 4);
            red[step * x] = pixel, green[step * x] = pixel >> 8, blue[step * x] = pixel >> 16;
        }
    }
    """
    void place_row(const uint8_t *row, Py_ssize_t width, bint mirrors, Py_ssize_t step,
                   uint8_t *red, uint8_t *green, uint8_t *blue)


def place_pixels(bytes rgbx not None, Py_ssize_t width, bint mirrors, bint is_planar, uint8_t[::1] out not None):
    cdef Py_ssize_t y, count = len(rgbx) // 4
    cdef const uint8_t *row = rgbx
    cdef uint8_t *to = &out[0]
    if width < 1 or len(rgbx) % (4 * width) or out.shape[0] != 3 * count:
        raise ValueError("the pixels do not fit")
    for y in range(count // width):
        if is_planar and mirrors:
            place_row(row, width, True, 1, to, to + count, to + 2 * count)
        elif is_planar:
            place_row(row, width, False, 1, to, to + count, to + 2 * count)
        else:
            place_row(row, width, mirrors, 3, to, to + 1, to + 2)
        row, to = row + 4 * width, to + (width if is_planar else 3 * width)
