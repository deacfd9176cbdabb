"""Winograd's convolutions F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3): two transforms around a GEMM for each point.

Along one axis this is the transpose of multiplying polynomials by their values at the POINTS and at infinity. An input
transform's row has the coefficients of the polynomial that is zero at the other finite points, and an output
transform's column has the powers of its point.
"""
from libc.stdint cimport uintptr_t

from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.gemm.call cimport STRIP, Tile
from pykernels._kernels.gemm.output cimport finish
from pykernels._kernels.math.axis cimport is_not_finite
from pykernels._kernels.outer cimport add_row, clear_row
from pykernels._kernels.panels cimport PANEL
from pykernels._kernels.simd.simd cimport LANES, any_lane, fma, load, real, splat, store, vec
from pykernels._kernels.windows.call cimport (
    HEIGHT, IMAGE, WIDTH, Box, Winograd, count_squares, point_pitch, square_bytes,
)


cdef extern from *:
    """
    #define PK_NEAR 0.625
    #define PK_FAR 1.5
    """
    # Points whose product is near 1 lose about half as much as the usual 1 and 2. Their powers are exact.
    const double A "PK_NEAR"
    const double B "PK_FAR"


cdef inline void transform_inputs(vec* x, int step, int side) noexcept nogil:
    # In place, on side + 2 vectors that lie `step` apart.
    cdef vec d0 = x[0], d1 = x[step], d2 = x[2 * step], d3 = x[3 * step], d4, d5, even, odd
    if side == 2:
        x[0], x[step], x[2 * step], x[3 * step] = d2 - d0, d2 + d1, d2 - d1, d3 - d1
        return
    d4, d5 = x[4 * step], x[5 * step]
    x[0] = fma(d0, splat(A * A * B * B), fma(d2, splat(-A * A - B * B), d4))
    even, odd = fma(d2, splat(-B * B), d4), fma(d1, splat(-B * B), d3)
    x[step], x[2 * step] = fma(odd, splat(A), even), fma(odd, splat(-A), even)
    even, odd = fma(d2, splat(-A * A), d4), fma(d1, splat(-A * A), d3)
    x[3 * step], x[4 * step] = fma(odd, splat(B), even), fma(odd, splat(-B), even)
    x[5 * step] = fma(d1, splat(A * A * B * B), fma(d3, splat(-A * A - B * B), d5))


cdef inline void transform_sums(vec* x, int step, int side) noexcept nogil:
    # Likewise. The first `side` vectors become outputs.
    cdef vec near_even = x[step] + x[2 * step], near_odd = x[step] - x[2 * step], far_even, far_odd
    if side == 2:
        x[0], x[step] = x[0] + near_even, near_odd + x[3 * step]
        return
    far_even, far_odd = x[3 * step] + x[4 * step], x[3 * step] - x[4 * step]
    x[0] = x[0] + near_even + far_even
    x[step] = fma(near_odd, splat(A), far_odd * splat(B))
    x[2 * step] = fma(near_even, splat(A * A), far_even * splat(B * B))
    x[3 * step] = fma(near_odd, splat(A * A * A), fma(far_odd, splat(B * B * B), x[5 * step]))


cdef inline void load_point(int j, vec* row, const char* source, Py_ssize_t pitch) noexcept nogil:
    row[j] = load(source + j * pitch)


cdef inline void store_point(int i, const vec* column, int step, char* to, Py_ssize_t pitch) noexcept nogil:
    store(to + i * pitch, column[i * step])


cdef inline void take_input_row(int i, vec* x, const char* source, const Box* box, int side) noexcept nogil:
    for_each(side + 2, load_point, x + i * (side + 2), source + i * box.tap_step[HEIGHT], box.tap_step[WIDTH])
    transform_inputs(x + i * (side + 2), 1, side)


cdef inline void put_input_column(int j, vec* x, char* to, Py_ssize_t pitch, int side) noexcept nogil:
    transform_inputs(x + j, side + 2, side)
    for_each(side + 2, store_point, x + j, side + 2, to + j * pitch, (side + 2) * pitch)


cdef inline void transform_square(const Winograd* call, const char* source, char* to, int side) noexcept nogil:
    # The patch has room for a vector after its end, and the lanes past the last channel are never multiplied.
    cdef Box box = call.box
    cdef Py_ssize_t i, channels = call.weights.shape[1], pitch = point_pitch(call.tile.rows, channels)
    cdef vec[36] x
    for i from 0 <= i < channels by LANES:
        for_each(side + 2, take_input_row, &x[0], source + i * sizeof(real), &box, side)
        for_each(side + 2, put_input_column, &x[0], to + i * sizeof(real), pitch, side)


cdef inline void take_sum_row(int i, vec* x, const char* sums, Py_ssize_t pitch, int side) noexcept nogil:
    for_each(side + 2, load_point, x + i * (side + 2), sums + i * (side + 2) * pitch, pitch)
    transform_sums(x + i * (side + 2), 1, side)


cdef inline void add_to_probe(int i, const vec* column, vec* probe, int side) noexcept nogil:
    probe[0] = probe[0] + column[i * (side + 2)]


cdef inline void make_column(int j, vec* x, vec* probe, int side) noexcept nogil:
    transform_sums(x + j, side + 2, side)
    for_each(side, add_to_probe, x + j, probe, side)


cdef struct Square:
    const char* x
    Py_ssize_t row     # of its first pixel, in the stage's planes
    int height, width  # within the box


cdef inline void finish_line(int i, vec* x, const Winograd* call, Py_ssize_t row, int first, int side) noexcept nogil:
    finish(x + i * (side + 2), &call.stage, row + i * call.box.extent[WIDTH], first, side, 1, LANES)


cdef void finish_part(const Winograd* call, const Square* square, vec* x, int first) noexcept nogil:
    cdef int i, j, count = min(call.tile.outputs - first, <int>LANES)
    for i in range(square.height):
        for j in range(square.width):
            row = square.row + i * call.box.extent[WIDTH] + j
            finish(x + i * (call.side + 2) + j, &call.stage, row, first, 1, 1, count)


cdef void make_directly(const Winograd* call, const Square* square, vec* outputs, int first) noexcept nogil:
    # The transforms spread NaN and inf over a square, and can overflow where the result does not.
    cdef Py_ssize_t k, output = call.first_output + first, channels = call.weights.shape[1]
    cdef const real* weights = <const real*>(call.weights.data + output // PANEL * call.weights.panel_bytes)
    cdef const real* x
    cdef vec[2] sums
    cdef vec w
    cdef int i, j, line
    for i in range(square.height):
        for j from 0 <= j < square.width by 2:
            for_each(2, clear_row, outputs + i * (call.side + 2) + j, 1)
            for line in range(9):
                x = <const real*>(square.x + (i + line // 3) * call.box.tap_step[HEIGHT]) + (j + line % 3) * channels
                for_each(2, clear_row, &sums[0], 1)
                for k in range(channels):
                    w = load(weights + (line * channels + k) * PANEL + output % PANEL)
                    for_each(2, add_row, &sums[0], &w, x + k, channels, 1)
                for k in range(2):
                    outputs[i * (call.side + 2) + j + k] = outputs[i * (call.side + 2) + j + k] + sums[k]


cdef inline void copy_output(int j, vec* to, const vec* x) noexcept nogil:
    to[j] = x[j]


cdef inline void copy_line(int i, vec* to, const vec* x, int side) noexcept nogil:
    for_each(side, copy_output, to + i * (side + 2), x + i * (side + 2))


cdef inline void finish_square(const Winograd* call, const Square* square, const char* sums, int side) noexcept nogil:
    cdef Py_ssize_t pitch = point_pitch(call.tile.rows, STRIP)
    cdef vec[36] x
    cdef vec[24] in_memory  # so that `x` can stay in registers
    cdef vec probe
    cdef int first
    for first from 0 <= first < call.tile.outputs by LANES:
        probe = splat(0)
        for_each(side + 2, take_sum_row, &x[0], sums + first * sizeof(real), pitch, side)
        for_each(side, make_column, &x[0], &probe, side)
        if any_lane(is_not_finite(probe)):
            make_directly(call, square, in_memory, first)
        elif square.height == square.width == side and first + LANES <= call.tile.outputs:
            for_each(side, finish_line, &x[0], call, square.row, first, side)
            continue
        else:
            for_each(side, copy_line, &in_memory[0], &x[0], side)
        finish_part(call, square, in_memory, first)


cdef inline void visit_squares(const Winograd* call, bint finishes, int side) noexcept nogil:
    cdef const Box* box = &call.box
    cdef Py_ssize_t n, h, w, number = 0, input_bytes = square_bytes(call.weights.shape[1])
    cdef Square square
    for n in range(box.extent[IMAGE]):
        for h from 0 <= h < box.extent[HEIGHT] by side:
            for w from 0 <= w < box.extent[WIDTH] by side:
                square = Square(
                    box.patch + n * box.output_step[IMAGE] + h * box.tap_step[HEIGHT] + w * box.tap_step[WIDTH],
                    (n * box.extent[HEIGHT] + h) * box.extent[WIDTH] + w,
                    min(box.extent[HEIGHT] - h, <Py_ssize_t>side), min(box.extent[WIDTH] - w, <Py_ssize_t>side),
                )
                if finishes:
                    finish_square(call, &square, call.sums + number * STRIP * sizeof(real), side)
                else:
                    transform_square(call, square.x, call.inputs + number * input_bytes, side)
                number += 1


cdef void multiply_points(const Winograd* call) noexcept nogil:
    cdef Tile* tile = call.tile
    cdef Py_ssize_t r, channels = call.weights.shape[1]
    cdef int point, points = (call.side + 2) * (call.side + 2)
    for point in range(points):
        for r in range(tile.rows):
            tile.sources[r] = call.inputs + point * point_pitch(tile.rows, channels)
            tile.sources[r] += r * square_bytes(channels)
        tile.first_output = call.first_output * points + point * STRIP
        tile.sums, tile.next_long_sum = call.sums + point * point_pitch(tile.rows, STRIP), channels
        call.multiply(tile, 0, channels, False)


cdef inline void convolve_as(const Winograd* call, int side) noexcept nogil:
    call.tile.rows = count_squares(call.box.extent, side)
    if not call.has_inputs:
        visit_squares(call, False, side)
    multiply_points(call)
    visit_squares(call, True, side)


cdef void convolve(const Winograd* call) noexcept nogil:
    if call.side == 2:
        convolve_as(call, 2)
    else:
        convolve_as(call, 4)


KERNEL = <uintptr_t>convolve
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, A, -A, B, -B)}  # by a square's side
