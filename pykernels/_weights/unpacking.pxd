# The real values of one output's weights.
from libc.stdint cimport uint32_t

from pykernels._arrays.codes cimport F32, F64
from pykernels._drivers.copy cimport copy_items
from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.panels cimport GROUP_MULTIPLE, INPUT_MULTIPLE, PANEL, Panels, Storage, group_scale, padded
from pykernels._kernels.simd.shuffle cimport zip_high, zip_low
from pykernels._kernels.simd.simd cimport LANES, store, transpose4, vec
from pykernels._kernels.storages cimport STORAGES, storage_at
from pykernels._weights.panels cimport group_scale_at, lane_at

ctypedef fused floating:
    float
    double

cdef enum:
    BLOCK_INPUTS = 256  # inputs that are packed or unpacked at a time


cdef inline void load_input(int k, const char* lanes, vec* to, Storage storage) noexcept nogil:
    to[k] = storage.load(lanes, k)


cdef inline void load_lanes(const char* lanes, float* to, Storage storage) noexcept nogil:
    # A vector's lanes, each with its inputs in order. A baseline vector has four.
    cdef vec[INPUT_MULTIPLE] inputs
    cdef int k
    for_each(storage.inputs_a_lane, load_input, lanes, &inputs[0], storage)
    if storage.inputs_a_lane == 1:
        store(to, inputs[0])
    elif storage.inputs_a_lane == 2:
        store(to, zip_low(inputs[0], inputs[1]))
        store(to + LANES, zip_high(inputs[0], inputs[1]))
    else:
        for k in range(0, storage.inputs_a_lane, 4):
            transpose4(<char*>(to + k), 4 * storage.inputs_a_lane, <const char*>&inputs[k], sizeof(vec))


cdef inline void load_if_stored_as(int index, int code, const char* lane, Py_ssize_t count, float* to) noexcept nogil:
    # The output's lanes are gathered from the panel's rows, so that the storage can load them as if they were a row.
    cdef Storage storage = storage_at(index)
    cdef uint32_t[BLOCK_INPUTS] lanes
    cdef Py_ssize_t first, rows = padded(count) // storage.inputs_a_lane
    if storage.code != code or storage.code in (F32, F64):
        return
    copy_items(<char*>lanes, lane, PANEL * storage.lane_bytes, rows, storage.lane_bytes)
    for first from 0 <= first < rows by LANES:
        load_lanes(<char*>lanes + first * storage.lane_bytes, to + first * storage.inputs_a_lane, storage)


cdef inline void unpack_block(
    const Panels* panels, Py_ssize_t output, Py_ssize_t first, Py_ssize_t count, floating* out
) noexcept nogil:
    cdef const char* lane = lane_at(panels, output, first)
    cdef float[BLOCK_INPUTS] values
    cdef Py_ssize_t start, i
    cdef floating scale = 1
    cdef float zero = 0
    if panels.storage.code == F32:
        for i in range(count):
            out[i] = (<const float*>lane)[i * PANEL]
        return
    if panels.storage.code == F64:
        for i in range(count):
            out[i] = <floating>(<const double*>lane)[i * PANEL]
        return
    for_each(STORAGES, load_if_stored_as, panels.storage.code, lane, count, &values[0])
    if panels.storage.zero:
        scale, zero = panels.scale[output], panels.zero[output] - panels.storage.zero
    for start from 0 <= start < count by GROUP_MULTIPLE:
        if panels.group:
            scale = group_scale(panels.storage.scale_code, group_scale_at(panels, output, first + start), 0)
        for i in range(start, min(start + GROUP_MULTIPLE, count)):
            out[i] = (values[i] - zero) * scale
