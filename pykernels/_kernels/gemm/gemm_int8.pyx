"""The GEMM of 8-bit inputs and integer weights. Its sums are exact; scales and zero points come in afterwards."""
from libc.stdint cimport int32_t, uintptr_t
from libc.string cimport memset

from pykernels._arrays.codes cimport UINT8
from pykernels._kernels.gemm.call cimport INT8_BLOCK, STRIP, Tile
from pykernels._kernels.gemm.microkernel_int8 cimport Block, dot_few, microkernel, vectors_at_once
from pykernels._kernels.gemm.output cimport finish_rows
from pykernels._kernels.gemm.pack_int8 cimport pack_lhs, products_for, run_length_of
from pykernels._kernels.gemm.strips cimport (
    Strip, aim_ahead, find_rows, is_narrow, next_block, open_strip, set_pace, take_run, tile_rows,
)
from pykernels._kernels.input cimport Input, decode_row, first_row
from pykernels._kernels.panels cimport PANEL, Panels, padded
from pykernels._kernels.simd.dot cimport (
    GAINS_BY_SMALL_PAIRS, HAS_DOT, OF_INT4, OF_INT8, OF_SMALL_PAIRS, Products, input_bytes,
)
from pykernels._kernels.simd.simd cimport LANES, real


cdef inline int most_rows() noexcept nogil:
    return 6 if HAS_DOT else 4


cdef inline void dot_rows_as(Block* block, int rows, Products kind) noexcept nogil:
    if rows == most_rows() and kind != OF_INT4 and is_narrow(block.outputs):
        microkernel(block, most_rows(), kind, PANEL)
    elif HAS_DOT and rows == 6:
        microkernel(block, 6, kind, STRIP)
    else:
        dot_few(block, rows, kind)


cdef void dot_rows(Block* block, int rows, Products kind) noexcept nogil:
    if kind == OF_INT4:
        dot_rows_as(block, rows, OF_INT4)
    elif GAINS_BY_SMALL_PAIRS and kind == OF_SMALL_PAIRS:
        dot_rows_as(block, rows, OF_SMALL_PAIRS)
    else:
        dot_rows_as(block, rows, OF_INT8)


cdef inline int divide_up(unsigned count, unsigned length) noexcept nogil:
    return (count + length - 1) // length


cdef void dot_segment(Tile* tile, Py_ssize_t first, Py_ssize_t stop, char* sums) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef Products kind = products_for(weights)
    cdef int rows, run, runs, most = most_rows()
    cdef Py_ssize_t row, done = 0, runs_done = 0
    cdef Strip strip
    cdef Block block
    open_strip(&strip, weights, tile.first_output, first, INT8_BLOCK)
    block.strip, block.pitch, block.outputs = &strip, tile.rows, tile.outputs
    block.run_length, block.has_groups = run_length_of(weights), weights.group
    set_pace(&block.ahead, weights, divide_up(tile.rows, most) * STRIP // (LANES * vectors_at_once(tile.rows, STRIP)))
    runs = INT8_BLOCK // block.run_length
    while first + done < stop:
        block.inputs, block.is_first, row = padded(min(stop - first - done, <Py_ssize_t>INT8_BLOCK)), not done, 0
        aim_ahead(&block.ahead, &strip, tile, first + done, block.inputs)
        if weights.group:
            for run in range(divide_up(block.inputs, block.run_length)):
                block.group[run] = take_run(&strip, weights, block.run_length)
        while row < tile.rows:
            rows = tile_rows(tile.rows - row, most)
            block.x = tile.lhs + (done * tile.rows + row * INT8_BLOCK) * input_bytes(kind)
            block.x_scales = tile.x_scales + runs_done * tile.rows + row
            block.x_totals = tile.x_totals + runs_done * tile.rows + row
            block.sums = sums + row * STRIP * 4
            dot_rows(&block, rows, kind)
            row += rows
        next_block(&strip)
        done, runs_done = done + INT8_BLOCK, runs_done + runs


cdef struct Columns:
    # What the sums of a strip still need. With zero points a and b,
    # sum((x - a)(w - b)) = sum(x (w - usual)) - (b - usual) sum(x) - a sum(w - b). Every term is exact in float64.
    double zero[STRIP]
    double offset[STRIP]  # the bias, less the last term
    double scale[STRIP]   # the product of both scales


cdef inline void finish_row(
    const Tile* tile, const Columns* columns, Py_ssize_t r, int outputs, bint has_totals, bint has_zeros, bint wide
) noexcept nogil:
    # The flags are constants, so that the loop is vectorized.
    cdef const double* totals = tile.totals + r * STRIP
    cdef const int32_t* partial = <const int32_t*>tile.partial + r * STRIP
    cdef double* doubles = <double*>tile.sums + r * STRIP
    cdef float* floats = <float*>tile.sums + r * STRIP
    cdef double value, row_total = tile.row_totals[r]
    cdef double row_scale = tile.row_scales[r] if tile.gemm.quantizes and tile.gemm.weights.inputs else 1
    cdef int i
    for i in range(outputs):
        value = totals[i] if has_totals else partial[i]
        value = (value - columns.zero[i] * row_total if has_zeros else value) + columns.offset[i]
        if wide:
            doubles[i] = value * (columns.scale[i] * row_scale)
        else:
            floats[i] = value * (columns.scale[i] * row_scale)


cdef void finish_sums(Tile* tile, bint has_totals) noexcept nogil:
    cdef const Input* x = &tile.gemm.x
    cdef const Panels* weights = tile.gemm.weights
    cdef double[STRIP] bias
    cdef Columns columns
    # What packing added to x: it makes unsigned bytes signed, and for small pairs it makes signed ones unsigned.
    cdef double usual_zero = (128 if products_for(weights) == OF_SMALL_PAIRS else 0) - (128 if x.code == UINT8 else 0)
    cdef double row_zero, row_scale
    cdef Py_ssize_t r, channel = -1, first = tile.first_output
    cdef int i, outputs = tile.outputs + PANEL - 1 & -PANEL
    cdef bint has_scales = x.scales != NULL and not tile.gemm.quantizes, wide = tile.gemm.sum_bytes == 8
    memset(bias, 0, sizeof(bias))
    if tile.gemm.bias.ndim:
        decode_row(&tile.gemm.bias, first_row(&tile.gemm.bias), tile.first_bias, tile.outputs, bias)
    if has_totals or wide or weights.has_zero_points or outputs < STRIP:
        for i in range(outputs):
            columns.zero[i] = weights.zero[first + i] - weights.storage.zero
    for r in range(tile.rows):
        if tile.row[r].channel != channel:
            channel = tile.row[r].channel
            row_zero = usual_zero + (x.zeros[channel] if has_scales else 0)
            row_scale = x.scales[channel] if has_scales else 1
            for i in range(outputs):
                columns.offset[i] = bias[i] - row_zero * weights.total[first + i]
                columns.scale[i] = weights.scale[first + i] * row_scale
        if has_totals or wide:
            finish_row(tile, &columns, r, outputs, has_totals, True, wide)
        elif weights.has_zero_points or outputs < STRIP:
            finish_row(tile, &columns, r, outputs, False, True, False)
        else:
            finish_row(tile, &columns, r, STRIP, False, False, False)


cdef void gemm(Tile* tile) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef char* sums = tile.sums if weights.group else tile.partial
    cdef Py_ssize_t i, first = 0, stop, count = tile.rows * STRIP
    cdef bint is_long = weights.inputs > tile.segment and not weights.group  # 32 bits hold a segment's sums
    if weights.group or not weights.inputs or tile.outputs < STRIP:
        memset(sums, 0, count * 4)
    if tile.packed_row != tile.first_row:
        find_rows(tile, 0, tile.rows)
    if is_long or tile.packed_row != tile.first_row:
        memset(tile.row_totals, 0, tile.rows * sizeof(double))
    while first < weights.inputs:
        stop = min(first + tile.segment, weights.inputs)
        if tile.packed_row != tile.first_row or tile.packed_input != first:
            pack_lhs(tile, first, stop)
            tile.packed_row, tile.packed_input = tile.first_row, first
        dot_segment(tile, first, stop, sums)
        if is_long:
            for i in range(count):
                tile.totals[i] = (tile.totals[i] if first else 0) + (<int32_t*>sums)[i]
        first = stop
    if not weights.group:
        finish_sums(tile, is_long)
    if tile.gemm.sum_bytes != sizeof(real):
        tile.stage = NULL
    elif tile.stage:
        finish_rows(<real*>tile.sums, tile.stage, 0, tile.rows, tile.outputs)


KERNEL = <uintptr_t>gemm
