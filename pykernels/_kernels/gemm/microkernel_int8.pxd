# The int8 GEMM's microkernel: a few rows of x by a few vectors of outputs, over one block of inputs.
from libc.stdint cimport int32_t

from pykernels._arrays.codes cimport BF16
from pykernels._kernels.chunks.access cimport for_each, load_as
from pykernels._kernels.gemm.call cimport INT8_BLOCK, MOST_RUNS, STRIP
from pykernels._kernels.gemm.strips cimport Ahead, Strip, fetch_in_step, fetch_until, point_at
from pykernels._kernels.panels cimport INPUT_MULTIPLE, PANEL
from pykernels._kernels.simd.dot cimport (
    HAS_DOT, OF_INT4, REGISTERS, Products, Quads, dot, input_bytes, pin, quad_inputs, quad_weights, settle,
)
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
    bint is_first             # the integer sums hold nothing yet
    Ahead ahead
    Py_ssize_t group[MOST_RUNS]       # of each run


cdef inline void start_total(int v, ivec* totals, ivec offset) noexcept nogil:
    totals[v] = offset


cdef inline void start_totals(int r, ivec* totals, const int32_t* x_totals, int vectors) noexcept nogil:
    # Without HAS_DOT, a sum may be in 16 bits until it is settled.
    for_each(vectors, start_total, totals + r * vectors, isplat(x_totals[r] if HAS_DOT else 0))


cdef inline void take_quads(
    int v, Quads* w, const char** at, Py_ssize_t offset, int half, Products kind
) noexcept nogil:
    cdef ivec word = bits(load(at[v] + offset + (0 if kind == OF_INT4 else 64 * half)))
    w[v] = quad_weights((word >> 4 * half) & isplat(0x0f0f0f0f) if kind == OF_INT4 else word, kind)


cdef inline void add_quad(int v, ivec* totals, const Quads* w, Quads x, Products kind) noexcept nogil:
    cdef ivec total = dot(totals[v], w[v], x, kind)
    pin(total)
    totals[v] = total


cdef inline void add_quads(
    int r, ivec* totals, const Quads* w, const char* x, int vectors, Products kind
) noexcept nogil:
    cdef Quads inputs = quad_inputs(x + r * INT8_BLOCK * input_bytes(kind), kind)
    for_each(vectors, add_quad, totals + r * vectors, w, inputs, kind)


cdef inline void take_and_add_quad(
    int v, ivec* totals, const char** at, Py_ssize_t offset, int half, Quads x, Products kind
) noexcept nogil:
    cdef Quads w
    take_quads(0, &w, at + v, offset, half, kind)
    add_quad(0, totals + v, &w, x, kind)


cdef inline void add_four_inputs(
    int half, ivec* totals, const char** at, Py_ssize_t offset, const char* x, int rows, int vectors, Products kind
) noexcept nogil:
    cdef Quads[4] w
    x += 4 * half * input_bytes(kind)
    if rows == 1:  # no weight is used twice, so none needs to keep a register
        for_each(vectors, take_and_add_quad, totals, at, offset, half, quad_inputs(x, kind), kind)
        return
    for_each(vectors, take_quads, &w[0], at, offset, half, kind)
    for_each(rows, add_quads, totals, &w[0], x, vectors, kind)


cdef enum Update:  # what becomes of a run's sums
    STORED, ADDED, SCALED_AND_ADDED


cdef inline void put_total(
    int v, const ivec* totals, real* to, ivec offset, const vec* scales, vec x_scale, Update update, Products kind
) noexcept nogil:
    cdef ivec total = settle(totals[v], kind) + offset
    to += v * LANES
    if update == SCALED_AND_ADDED:
        store(to, fma(to_real(total), scales[v] * x_scale, load(to)))
    else:
        store(to, from_bits(total + bits(load(to)) if update == ADDED else total))


cdef inline void put_totals(
    int r, const ivec* totals, real* to, const float* x_scales, const int32_t* x_totals, const vec* scales, int vectors,
    Update update, Products kind,
) noexcept nogil:
    cdef vec x_scale = splat(x_scales[r] if update == SCALED_AND_ADDED else 0)
    cdef ivec offset = isplat(0 if HAS_DOT else x_totals[r])
    for_each(vectors, put_total, totals + r * vectors, to + r * STRIP, offset, scales, x_scale, update, kind)


cdef inline void take_scales(int v, vec* scales, const char** at, Py_ssize_t group, Products kind) noexcept nogil:
    scales[v] = load_as(BF16, at[v] + group * PANEL * 2) if kind == OF_INT4 else load(at[v] + group * PANEL * 4)


cdef inline int vectors_at_once(int rows, int outputs) noexcept nogil:
    return min(8 if rows == 1 else 4 if REGISTERS == 32 else 2, outputs // LANES)


cdef inline void microkernel(Block* block, int rows, Products kind, int outputs) noexcept nogil:
    # `rows`, `kind` and `outputs`, the most at a time, are constants.
    cdef int first = 0, run, vectors = vectors_at_once(rows, outputs)
    cdef ivec[6 * 4] totals
    cdef vec[8] scales
    cdef const char* at[8]
    cdef const char* scales_at[8]
    cdef const int32_t* x_totals
    cdef const float* x_scales
    cdef Py_ssize_t done, stop, fetched = block.ahead.fetched, until = fetched
    cdef Ahead ahead = block.ahead
    cdef real* sums
    while first < block.outputs:
        for_each(vectors, point_at, at, block.strip.panel, first, 4)
        done, run, sums = 0, 0, <real*>block.sums + first
        while done < block.inputs:
            x_totals, x_scales = block.x_totals + run * block.pitch, block.x_scales + run * block.pitch
            for_each(rows, start_totals, &totals[0], x_totals, vectors)
            stop = min(done + block.run_length, <Py_ssize_t>block.inputs)
            while done < stop:
                if rows == 1 and vectors * LANES == STRIP:
                    fetch_in_step(&ahead, done * (8 if kind == OF_INT4 else 16), 64 if kind == OF_INT4 else 128)
                else:
                    until += block.ahead.pace
                    fetched = fetch_until(&block.ahead, fetched, until)
                for_each(
                    2, add_four_inputs, &totals[0], at, done * (8 if kind == OF_INT4 else 16),
                    block.x + done * input_bytes(kind), rows, vectors, kind,
                )
                done += INPUT_MULTIPLE
            if block.has_groups:
                for_each(vectors, point_at, scales_at, block.strip.scales, first, 2 if kind == OF_INT4 else 4)
                for_each(vectors, take_scales, &scales[0], scales_at, block.group[run], kind)
                for_each(
                    rows, put_totals, &totals[0], sums, x_scales, x_totals, scales, vectors, SCALED_AND_ADDED, kind
                )
            elif block.is_first and not run:
                for_each(rows, put_totals, &totals[0], sums, x_scales, x_totals, scales, vectors, STORED, kind)
            else:
                for_each(rows, put_totals, &totals[0], sums, x_scales, x_totals, scales, vectors, ADDED, kind)
            run += 1
        first += vectors * LANES
    block.ahead.fetched = fetched


cdef inline void dot_few(Block* block, int rows, Products kind) noexcept nogil:
    if rows == 1:
        microkernel(block, 1, kind, STRIP)
    elif rows == 2:
        microkernel(block, 2, kind, STRIP)
    elif rows == 3:
        microkernel(block, 3, kind, STRIP)
    else:
        microkernel(block, 4, kind, STRIP)
