# What an integer panel needs once its weights and scales are in place.
from libc.stdint cimport int32_t, uint8_t, uint32_t
from libc.stdlib cimport abs
from libc.string cimport memset

from pykernels._arrays.codes cimport INT8
from pykernels._kernels.panels cimport GROUP_MULTIPLE, PANEL, Panels, bit_offset, padded
from pykernels._kernels.simd.simd cimport LANES, bits, from_bits, isplat, ivec, load, store
from pykernels._weights.panels cimport lane_at


cdef inline void clear_padding(const Panels* panels, Py_ssize_t top) noexcept nogil:
    cdef uint32_t ones = 2 * panels.storage.zero - 1
    cdef Py_ssize_t input, lane
    for input in range(panels.inputs, padded(panels.inputs)):
        lanes = <uint32_t*>lane_at(panels, top, input)
        for lane in range(PANEL):
            lanes[lane] &= ~(ones << bit_offset(input % panels.storage.inputs_a_lane))


cdef inline ivec block_sum(const char* lanes, Py_ssize_t rows, int inputs_a_lane) noexcept nogil:
    # Each lane's sum of stored numbers. Within GROUP_MULTIPLE inputs, 16 bits hold it.
    cdef ivec word, sums = isplat(0)
    cdef Py_ssize_t row
    for row in range(rows):
        word = bits(load(lanes + row * 4 * PANEL))
        if inputs_a_lane == 8:
            word = (word & 0x0f0f0f0f) + (word >> 4 & 0x0f0f0f0f)
        sums += (word & 0x00ff00ff) + (word >> 8 & 0x00ff00ff)
    return (sums & 0xffff) + (sums >> 16)


cdef inline void add_totals(const Panels* panels, Py_ssize_t top) noexcept nogil:
    cdef double* total = <double*>panels.total + top
    cdef int32_t[PANEL] sums
    cdef const char* lanes
    cdef Py_ssize_t start, count
    cdef int lane, rows, inputs_a_lane = panels.storage.inputs_a_lane
    clear_padding(panels, top)
    if panels.group:
        return
    memset(total, 0, PANEL * sizeof(double))
    for start from 0 <= start < panels.inputs by GROUP_MULTIPLE:
        count, lanes = min(<Py_ssize_t>GROUP_MULTIPLE, panels.inputs - start), lane_at(panels, top, start)
        rows = <int>padded(count) // inputs_a_lane
        for lane from 0 <= lane < PANEL by LANES:
            store(&sums[lane], from_bits(block_sum(lanes + 4 * lane, rows, inputs_a_lane)))
        for lane in range(PANEL):
            total[lane] += sums[lane] - count * panels.zero[top + lane]


cdef inline bint has_zero_points(const Panels* panels) noexcept nogil:
    cdef Py_ssize_t output
    if panels.storage.zero:
        for output in range(panels.outputs):
            if panels.zero[output] != panels.storage.zero:
                return True
    return False


cdef inline bint has_one_scale(const Panels* panels) noexcept nogil:
    cdef Py_ssize_t output
    if not panels.storage.zero or panels.group:
        return False
    for output in range(1, panels.outputs):
        if panels.scale[output] != panels.scale[0] or panels.zero[output] != panels.zero[0]:
            return False
    return True


cdef inline bint has_small_pairs(const Panels* panels) noexcept nogil:
    # Weights that use their whole range fail within the first few inputs.
    cdef Py_ssize_t top, input, lane
    cdef const uint8_t* stored
    cdef int size, largest = 0
    if panels.storage.code != INT8 or panels.group:
        return False
    for top from 0 <= top < panels.outputs by PANEL:
        for input from 0 <= input < panels.inputs - 1 by 2:
            stored = <const uint8_t*>lane_at(panels, top, input) + input % 4
            for lane in range(min(panels.outputs - top, <Py_ssize_t>PANEL)):
                size = abs(stored[4 * lane] - 128) + abs(stored[4 * lane + 1] - 128)
                largest = max(largest, size)
            if largest > 128:
                return False
    return True


cdef inline void set_flags(Panels* panels) noexcept nogil:
    panels.has_zero_points, panels.has_small_pairs = has_zero_points(panels), has_small_pairs(panels)
    panels.has_one_scale = has_one_scale(panels)
