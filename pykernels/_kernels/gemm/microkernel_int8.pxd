# The int8 GEMM's microkernel: a few rows of x by a few vectors of outputs, over one block of inputs.
from libc.stdint cimport int32_t

from pykernels._arrays.codes cimport BF16
from pykernels._kernels.chunks.access cimport for_each, load_as
from pykernels._kernels.gemm.call cimport INT8_BLOCK, STRIP
from pykernels._kernels.gemm.strips cimport Ahead, Strip, offset_ahead, point_at, prefetch_panel
from pykernels._kernels.panels cimport INPUT_MULTIPLE, PANEL
from pykernels._kernels.simd.dot cimport REGISTERS, Quads, dot, input_bytes, pin, quad_inputs, quad_weights, settle
from pykernels._kernels.simd.simd cimport (
    LANES, bits, fma, from_bits, isplat, ivec, load, real, splat, store, to_real, vec,
)


cdef struct Block:
    const Strip* strip
    const char* x
    const float* x_scales
    const int32_t* x_totals
    Py_ssize_t pitch          # of those two, from run to run
    char* sums
    int inputs
    int outputs
    int run_length
    bint has_groups           # then the sums are scaled floats, else 32-bit integers
    Ahead next
    Py_ssize_t ahead          # how far into that the prefetching has come
    Py_ssize_t ahead_stride
    Py_ssize_t group[8]       # of each run


cdef inline void clear_total(int v, ivec* totals) noexcept nogil:
    totals[v] = isplat(0)


cdef inline void clear_totals(int r, ivec* totals, int vectors) noexcept nogil:
    for_each(vectors, clear_total, totals + r * vectors)


cdef inline void take_quads(int v, Quads* w, const char** at, Py_ssize_t offset, int half, bint int4) noexcept nogil:
    cdef ivec word = bits(load(at[v] + offset + (0 if int4 else 64 * half)))
    w[v] = quad_weights((word >> 4 * half) & isplat(0x0f0f0f0f) if int4 else word, int4)


cdef inline void add_quad(int v, ivec* totals, const Quads* w, Quads x, bint int4) noexcept nogil:
    cdef ivec total = dot(totals[v], w[v], x, int4)
    pin(total)
    totals[v] = total


cdef inline void add_quads(
    int r, ivec* totals, const Quads* w, const char* x, int vectors, bint int4
) noexcept nogil:
    cdef Quads inputs = quad_inputs(x + r * INT8_BLOCK * input_bytes(int4), int4)
    for_each(vectors, add_quad, totals + r * vectors, w, inputs, int4)


cdef inline void add_four_inputs(
    int half, ivec* totals, const char** at, Py_ssize_t offset, const char* x, int rows, int vectors, bint int4
) noexcept nogil:
    cdef Quads[4] w
    for_each(vectors, take_quads, &w[0], at, offset, half, int4)
    for_each(rows, add_quads, totals, &w[0], x + 4 * half * input_bytes(int4), vectors, int4)


cdef inline void put_total(
    int v, const ivec* totals, real* to, ivec offset, const vec* scales, vec x_scale, bint scaled, bint int4
) noexcept nogil:
    cdef ivec total = settle(totals[v], int4) + offset
    cdef vec before = load(to + v * LANES)
    store(
        to + v * LANES, fma(to_real(total), scales[v] * x_scale, before) if scaled else from_bits(bits(before) + total)
    )


cdef inline void put_totals(
    int r, const ivec* totals, real* to, const float* x_scales, const int32_t* x_totals, const vec* scales, int vectors,
    bint scaled, bint int4,
) noexcept nogil:
    cdef vec x_scale = splat(x_scales[r] if scaled else 0)
    for_each(
        vectors, put_total, totals + r * vectors, to + r * STRIP, isplat(x_totals[r]), scales, x_scale, scaled, int4
    )


cdef inline void take_scales(int v, vec* scales, const char** at, Py_ssize_t group, bint int4) noexcept nogil:
    scales[v] = load_as(BF16, at[v] + group * PANEL * 2) if int4 else load(at[v] + group * PANEL * 4)


cdef inline void microkernel(const Block* block, int rows, bint int4, int outputs) noexcept nogil:
    # `rows`, `int4` and `outputs`, the most at a time, are constants.
    cdef int first = 0, done, stop, run, vectors = min(4 if REGISTERS == 32 or rows == 1 else 2, outputs // LANES)
    cdef ivec[6 * 4] totals
    cdef vec[4] scales
    cdef const char* at[4]
    cdef const char* ahead[4]
    cdef const char* scales_at[4]
    cdef Py_ssize_t ahead_offset, index
    cdef real* sums
    while first < block.outputs:
        for_each(vectors, point_at, at, block.strip.panel, first, 4)
        for_each(vectors, point_at, ahead, block.next.panel, first, 0)
        done, run, ahead_offset, sums = 0, 0, block.ahead, <real*>block.sums + first
        while done < block.inputs:
            for_each(rows, clear_totals, &totals[0], vectors)
            stop = min(done + block.run_length, block.inputs)
            while done < stop:
                for_each(vectors, prefetch_panel, ahead, offset_ahead(&block.next, ahead_offset), 1 if int4 else 2)
                for_each(
                    2, add_four_inputs, &totals[0], at, <Py_ssize_t>done * (8 if int4 else 16),
                    block.x + done * input_bytes(int4), rows, vectors, int4,
                )
                done, ahead_offset = done + INPUT_MULTIPLE, ahead_offset + block.ahead_stride
            index = run * block.pitch
            if block.has_groups:
                for_each(vectors, point_at, scales_at, block.strip.scales, first, 2 if int4 else 4)
                for_each(vectors, take_scales, &scales[0], scales_at, block.group[run], int4)
                for_each(
                    rows, put_totals, &totals[0], sums, block.x_scales + index, block.x_totals + index,
                    &scales[0], vectors, True, int4,
                )
            else:
                for_each(
                    rows, put_totals, &totals[0], sums, block.x_scales, block.x_totals + index,
                    &scales[0], vectors, False, int4,
                )
            run += 1
        first += vectors * LANES


cdef inline void dot_few(const Block* block, int rows, bint int4) noexcept nogil:
    if rows == 1:
        microkernel(block, 1, int4, STRIP)
    elif rows == 2:
        microkernel(block, 2, int4, STRIP)
    elif rows == 3:
        microkernel(block, 3, int4, STRIP)
    else:
        microkernel(block, 4, int4, STRIP)
