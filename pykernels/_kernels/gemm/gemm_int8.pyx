"""The GEMM of 8-bit inputs and integer weights. Its sums are exact; scales and zero points come in afterwards."""
from libc.stdint cimport int32_t, uintptr_t
from libc.string cimport memcpy, memset

from pykernels._arrays.codes cimport INT4, UINT8
from pykernels._kernels.gemm.call cimport INT8_BLOCK, STRIP, Tile
from pykernels._kernels.gemm.microkernel_int8 cimport Block, dot_few, microkernel
from pykernels._kernels.gemm.pack_int8 cimport find_row_scales, pack_lhs, run_length_of
from pykernels._kernels.gemm.strips cimport (
    Strip, aim_ahead, find_rows, is_narrow, next_block, open_strip, take_run, tile_rows,
)
from pykernels._kernels.input cimport Input, decode_row, first_row
from pykernels._kernels.panels cimport INPUT_MULTIPLE, PANEL, Panels, padded
from pykernels._kernels.simd.dot cimport HAS_DOT, input_bytes


cdef inline int most_rows(bint int4) noexcept nogil:
    return 6 if HAS_DOT and not int4 else 4


cdef void dot_rows(const Block* block, int rows, bint int4) noexcept nogil:
    if rows == most_rows(False) and not int4 and is_narrow(block.outputs):
        microkernel(block, most_rows(False), False, PANEL)
    elif HAS_DOT and rows == 6:
        microkernel(block, 6, False, STRIP)
    elif int4:
        dot_few(block, rows, True)
    else:
        dot_few(block, rows, False)


cdef inline int divide_up(unsigned count, unsigned length) noexcept nogil:
    return (count + length - 1) // length


cdef void dot_segment(Tile* tile, Py_ssize_t first, Py_ssize_t stop, char* sums) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef bint int4 = weights.storage.code == INT4
    cdef int rows, run, runs, most = most_rows(int4)
    cdef Py_ssize_t row, done = 0, runs_done = 0, tiles = divide_up(tile.rows, most)
    cdef Strip strip
    cdef Block block
    open_strip(&strip, weights, tile.first_output, first, INT8_BLOCK)
    block.strip, block.pitch, block.outputs = &strip, tile.rows, tile.outputs
    block.run_length, block.has_groups = run_length_of(weights), weights.group
    block.ahead_stride = divide_up(64 if int4 else 128, tiles)  # the tiles share the prefetching
    runs = INT8_BLOCK // block.run_length
    while first + done < stop:
        block.inputs, block.ahead, row = padded(min(stop - first - done, <Py_ssize_t>INT8_BLOCK)), 0, 0
        aim_ahead(&block.next, &strip, weights, first + done)
        if weights.group:
            for run in range(divide_up(block.inputs, block.run_length)):
                block.group[run] = take_run(&strip, weights, block.run_length)
        while row < tile.rows:
            rows = tile_rows(tile.rows - row, most)
            block.x = tile.lhs + (done * tile.rows + row * INT8_BLOCK) * input_bytes(int4)
            block.x_scales = tile.x_scales + runs_done * tile.rows + row
            block.x_totals = tile.x_totals + runs_done * tile.rows + row
            block.sums = sums + row * STRIP * 4
            dot_rows(&block, rows, int4)
            row, block.ahead = row + rows, block.ahead + block.ahead_stride * (INT8_BLOCK // INPUT_MULTIPLE)
        next_block(&strip)
        done, runs_done = done + INT8_BLOCK, runs_done + runs


cdef inline void finish_panel(Tile* tile, int first, const double* bias, bint has_totals, bint wide) noexcept nogil:
    # With zero points a and b, sum((x - a)(w - b)) = sum(x (w - usual)) - (b - usual) sum(x) - a sum(w - b).
    # Every term is exact in float64.
    cdef const Input* x = &tile.gemm.x
    cdef const Panels* weights = tile.gemm.weights
    cdef double[PANEL] zero, total, scale, values
    cdef double row_zero, row_scale, row_total, value
    cdef Py_ssize_t r, index, output = tile.first_output + first
    cdef int i
    for i in range(PANEL):
        zero[i] = weights.zero[output + i] - weights.storage.zero
        total[i], scale[i] = weights.total[output + i], weights.scale[output + i]
    for r in range(tile.rows):
        row_zero, row_scale, row_total = -128 if x.code == UINT8 else 0, 1, tile.row_totals[r]
        if tile.gemm.quantizes:
            row_scale = tile.row_scales[r]
        elif x.scales:
            row_zero, row_scale = row_zero + x.zeros[tile.row[r].channel], x.scales[tile.row[r].channel]
        index = r * STRIP + first
        for i in range(PANEL):
            value = tile.totals[index + i] if has_totals else (<const int32_t*>tile.partial)[index + i]
            values[i] = (value - zero[i] * row_total - row_zero * total[i] + bias[i]) * (scale[i] * row_scale)
        if wide:
            memcpy(<double*>tile.sums + index, values, sizeof(values))
        else:
            narrow_panel(values, <float*>tile.sums + index)


cdef inline void narrow_panel(const double* values, float* to) noexcept nogil:
    cdef int i
    for i in range(PANEL):
        to[i] = values[i]


cdef void finish_sums(Tile* tile, bint has_totals) noexcept nogil:
    cdef const Input* given = &tile.gemm.bias
    cdef double[STRIP] bias
    cdef int first
    memset(bias, 0, sizeof(bias))
    if given.ndim:
        decode_row(given, first_row(given), tile.first_output, tile.outputs, bias)
    for first from 0 <= first < tile.outputs by PANEL:
        if has_totals or tile.gemm.sum_bytes == 8:
            finish_panel(tile, first, bias + first, has_totals, tile.gemm.sum_bytes == 8)
        else:
            finish_panel(tile, first, bias + first, False, False)


cdef void gemm(Tile* tile) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef char* sums = tile.sums if weights.group else tile.partial
    cdef Py_ssize_t i, first = 0, stop, count = tile.rows * STRIP
    cdef bint is_long = weights.inputs > tile.segment and not weights.group  # 32 bits hold a segment's sums
    memset(sums, 0, count * 4)
    tile.stage = NULL
    if tile.packed_row != tile.first_row:
        find_rows(tile, 0, tile.rows)
        if tile.gemm.quantizes and not weights.group:
            find_row_scales(tile)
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
                (<int32_t*>sums)[i] = 0
        first = stop
    if not weights.group:
        finish_sums(tile, is_long)


KERNEL = <uintptr_t>gemm
