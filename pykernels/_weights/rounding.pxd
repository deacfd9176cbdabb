# Rounding the weights of LANES outputs to int8 or int4, a group at a time.
from libc.float cimport FLT_MAX, FLT_MIN
from libc.math cimport ldexp
from libc.stdint cimport uint8_t
from libc.string cimport memset

from pykernels._arrays.codes cimport BF16, INT4
from pykernels._kernels.chunks.access cimport REAL, bfloat16_bits, store_as
from pykernels._kernels.math.constants cimport rounder
from pykernels._kernels.panels cimport GROUP_MULTIPLE, INPUT_MULTIPLE, PANEL, Panels, padded
from pykernels._kernels.simd.simd cimport (
    LANES, absolute, bits, equal, from_bits, larger, less, load, select, smaller, splat, store, vec,
)
from pykernels._weights.panels cimport group_scale_at, lane_at
from pykernels._weights.reading cimport Packing, Scratch, stops_at
from pykernels._weights.unpacking cimport BLOCK_INPUTS


cdef enum:
    TRIALS = 10
    SHORT_TRIALS = 7  # the rest seldom win in the shortest groups


cdef struct Reader:
    # A group is read several times, so one of any length needs only one block of scratch.
    const Packing* job
    Scratch* scratch
    Py_ssize_t output
    Py_ssize_t first  # the input at which the block in scratch starts
    bint unfit


cdef inline const float* block_at(Reader* reader, Py_ssize_t start) noexcept nogil:
    cdef char* lanes = <char*>reader.scratch.lanes
    if not reader.first <= start < reader.first + BLOCK_INPUTS:
        reader.first = start
        reader.unfit |= reader.job.read(reader.job, reader.output, start, reader.scratch, lanes, sizeof(vec))
    return reader.scratch.lanes + (start - reader.first) * LANES


cdef inline vec one_for_zero(vec x) noexcept nogil:
    return select(equal(x, splat(0)), splat(1), x)


cdef inline vec extreme_of(Reader* reader, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    # The weight furthest from zero, with its sign.
    cdef vec x, least = splat(0), most = splat(0)
    cdef const float* block
    cdef Py_ssize_t start, i
    for start from first <= start < stop by GROUP_MULTIPLE:
        if stops_at(reader.job, start):
            break
        block = block_at(reader, start)
        for i in range(min(<Py_ssize_t>GROUP_MULTIPLE, stop - start)):
            x = load(block + i * LANES)
            least, most = smaller(least, x), larger(most, x)
    return select(less(most, -least), least, most)


cdef inline vec int8_scale(vec size) noexcept nogil:
    cdef vec scale = size / splat(127), reach = scale * splat(127)
    # A subnormal scale can fall short by many steps, and 127 of the largest would overflow.
    cdef vec raised = select(less(reach, size), from_bits(bits(scale) + 1), scale)
    scale = select(less(scale, splat(FLT_MIN)), raised, scale)
    return select(less(splat(FLT_MAX), reach), from_bits(bits(scale) - 1), scale)


cdef inline vec int4_steps(vec x) noexcept nogil:
    return smaller(larger(x, splat(-8)), splat(7)) + rounder(0) - rounder(0)


cdef inline vec int4_scale(Reader* reader, Py_ssize_t first, Py_ssize_t stop, vec unit, bint is_bf16) noexcept nogil:
    # Rounds at each reach, refits the scale by least squares, and keeps the one that loses least as it is stored.
    # A reach is how many steps from zero the extreme weight is put. Over 8 it is clipped, and the rest get finer steps.
    # The sums count in `unit`, the size of that weight, so that they neither overflow nor underflow.
    cdef const float* reaches = [8, 7, 7.35, 7.7, 8.3, 8.65, 9.1, 6.5, 10, 11.5]
    cdef vec[TRIALS] products, squares
    cdef vec[GROUP_MULTIPLE] values
    cdef vec reach, early, late, product, square, scale, gain, fitted
    cdef vec best = splat(0), best_gain = splat(0)
    cdef vec limit = splat(ldexp(255, 117))  # a bfloat16, and eight steps of it are finite
    cdef const float* block
    cdef Py_ssize_t start, count, trial, i, trials = TRIALS if stop - first > GROUP_MULTIPLE else SHORT_TRIALS
    for trial in range(trials):
        products[trial] = squares[trial] = splat(0)
    for start from first <= start < stop by GROUP_MULTIPLE:
        if stops_at(reader.job, start):
            break
        block, count = block_at(reader, start), min(<Py_ssize_t>GROUP_MULTIPLE, stop - start)
        for i in range(count):
            values[i] = load(block + i * LANES) / unit
        for trial in range(trials):
            reach, product, square = splat(reaches[trial]), splat(0), splat(0)
            for i in range(0, count, 2):  # in pairs, which halves the chain of additions
                early, late = int4_steps(values[i] * reach), int4_steps(values[i + 1] * reach)
                product += early * values[i] + late * values[i + 1]
                square += early * early + late * late
            products[trial] += product
            squares[trial] += square
    for trial in range(trials):
        scale = smaller(limit, larger(-limit, products[trial] / one_for_zero(squares[trial]) * unit))
        if is_bf16:
            scale = from_bits(bfloat16_bits(scale) << 16)
        fitted = scale / unit
        gain = fitted * (products[trial] + products[trial] - fitted * squares[trial])  # how far the squared error falls
        best, best_gain = select(less(best_gain, gain), scale, best), larger(gain, best_gain)
    return best


cdef inline void write_group(Reader* reader, Py_ssize_t first, Py_ssize_t stop, vec scale, vec least) noexcept nogil:
    cdef const Panels* panels = reader.job.panels
    cdef vec most = splat(panels.storage.zero - 1), offset = rounder(panels.storage.zero), steps
    cdef vec[INPUT_MULTIPLE] stored
    cdef char* to = lane_at(panels, reader.output, first)
    cdef const float* block
    cdef Py_ssize_t start, k
    for start from first <= start < stop by INPUT_MULTIPLE:
        if stops_at(reader.job, start):
            break
        block = block_at(reader, start)
        for k in range(INPUT_MULTIPLE):
            steps = smaller(larger(load(block + k * LANES) / scale, least), most)
            stored[k] = from_bits(bits(steps + offset) & 255)
        for k from 0 <= k < INPUT_MULTIPLE by panels.storage.inputs_a_lane:
            panels.storage.store(to, stored + k)
            to += PANEL * panels.storage.lane_bytes


cdef inline bint round_lanes(const Packing* job, Py_ssize_t output, Scratch* scratch) noexcept nogil:
    # Returns whether some weight is not finite.
    cdef const Panels* panels = job.panels
    cdef Reader reader = Reader(job, scratch, output, -BLOCK_INPUTS, False)
    cdef Py_ssize_t stop, first = 0, inputs = padded(panels.inputs)
    cdef float* output_scales = <float*>panels.scale + output
    cdef vec extreme, scale, least
    store(output_scales, splat(1))
    memset(<uint8_t*>panels.zero + output, panels.storage.zero, LANES)
    while first < inputs and not stops_at(job, first):
        stop = min(first + panels.group, inputs) if panels.group else inputs
        extreme = extreme_of(&reader, first, stop)
        if panels.storage.code == INT4:
            # A group scale's sign puts the extreme on the side that has eight steps. An output's scale is positive.
            extreme = one_for_zero(-extreme if panels.group else absolute(extreme))
            scale, least = int4_scale(&reader, first, stop, extreme, panels.group != 0), splat(-8)
        else:
            scale, least = int8_scale(absolute(extreme)), splat(-127)
        write_group(&reader, first, stop, one_for_zero(scale), least)
        if not panels.group:
            store(output_scales, one_for_zero(scale))
        else:
            store_as(BF16 if panels.storage.scale_code == BF16 else REAL, group_scale_at(panels, output, first), scale)
        first = stop
    return reader.unfit
