# Filling the panel from output `top` on, where no scale has to be chosen. Some return whether a weight was unfit.
from libc.float cimport DBL_MAX
from libc.math cimport fabs
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memset

from pykernels._arrays.codes cimport F32, F64, INT8
from pykernels._drivers.copy cimport copy_items
from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.input cimport Input, Row, decode_padded, first_row, moved
from pykernels._kernels.panels cimport INPUT_MULTIPLE, PANEL, Panels, Storage, bytes_of, padded
from pykernels._kernels.simd.simd cimport (
    LANES, absolute, bits, from_bits, isplat, ivec, larger, load, max_lanes, splat, store, transpose4, vec,
)
from pykernels._kernels.storages cimport STORAGES, storage_at
from pykernels._weights.panels cimport lane_at
from pykernels._weights.reading cimport Packing, Scratch, stops_at
from pykernels._weights.unpacking cimport BLOCK_INPUTS


cdef inline void narrow_if_stored_as(
    int index, int code, const vec* weights, Py_ssize_t count, char* to, bint* unfit
) noexcept nogil:
    # If any weight rounds to infinity, the largest does.
    cdef Storage storage = storage_at(index)
    cdef vec[INPUT_MULTIPLE] largest
    cdef vec most = splat(0)
    cdef Py_ssize_t i, k
    if storage.code != code or storage.zero or storage.code in (F32, F64):
        return
    for i from 0 <= i < count by storage.inputs_a_lane:
        storage.store(to + bytes_of(storage, i), weights + i)
        for k in range(storage.inputs_a_lane):
            most = larger(most, absolute(weights[i + k]))
    for k in range(storage.inputs_a_lane):
        largest[k] = most
    storage.store(<char*>&most, largest)
    unfit[0] |= max_lanes(storage.load(<char*>&most, 0)) > storage.largest


cdef inline bint copy_floats(const Packing* job, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    cdef const Panels* panels = job.panels
    cdef Py_ssize_t first, count, output
    cdef bint unfit = False
    for first from 0 <= first < panels.inputs by BLOCK_INPUTS:
        if stops_at(job, first):
            break
        count = padded(min(<Py_ssize_t>BLOCK_INPUTS, panels.inputs - first))
        for output from top <= output < top + PANEL by LANES:
            if panels.storage.code == F32:
                unfit |= job.read(job, output, first, scratch, lane_at(panels, output, first), 4 * PANEL)
            else:
                unfit |= job.read(job, output, first, scratch, <char*>scratch.lanes, sizeof(vec))
                for_each(
                    STORAGES, narrow_if_stored_as, panels.storage.code, <const vec*>scratch.lanes, count,
                    lane_at(panels, output, first), &unfit,
                )
    return unfit


cdef inline bint copy_doubles(const Packing* job, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    cdef const Input* x = &job.weights
    cdef Py_ssize_t first, count, output, i
    cdef double* to
    cdef bint unfit = False
    for first from 0 <= first < job.panels.inputs by BLOCK_INPUTS:
        if stops_at(job, first):
            break
        count = min(<Py_ssize_t>BLOCK_INPUTS, job.panels.inputs - first)
        for output in range(top, top + PANEL):
            decode_padded(
                x, moved(x, first_row(x), 0, output), first, count if output < job.panels.outputs else 0, scratch.wide,
                padded(count), 8,
            )
            to = <double*>lane_at(job.panels, output, first)
            for i in range(padded(count)):
                to[i * PANEL] = scratch.wide[i]
                unfit |= not fabs(scratch.wide[i]) <= DBL_MAX
    return unfit


cdef inline void copy_bytes(const Packing* job, Py_ssize_t top, Scratch* scratch) noexcept nogil:
    # 8-bit weights keep their bits, their scales and their zero points. Four of them move as one 32-bit lane.
    cdef const Panels* panels = job.panels
    cdef const Input* x = &job.weights
    cdef uint32_t offset = 128 if x.code == INT8 else 0  # adding it flips the top bit
    cdef ivec flip = isplat(offset * 0x01010101)
    cdef char* rows = <char*>scratch.rows
    cdef Py_ssize_t first, count, output, i
    cdef Row row
    cdef char* to
    for first from 0 <= first < panels.inputs by BLOCK_INPUTS:
        if stops_at(job, first):
            break
        count = min(<Py_ssize_t>BLOCK_INPUTS, panels.inputs - first)
        for output from top <= output < top + PANEL by LANES:
            for i in range(LANES):
                if output + i < panels.outputs:
                    row = moved(x, first_row(x), 0, output + i)
                    copy_items(rows + i * BLOCK_INPUTS, row.data + first * x.strides[1], x.strides[1], count, 1)
                else:
                    memset(rows + i * BLOCK_INPUTS, 128 - offset, BLOCK_INPUTS)
            for i from 0 <= i < count by 4 * LANES:
                transpose4(<char*>(scratch.lanes + i), sizeof(vec), rows + i, BLOCK_INPUTS)
            to = lane_at(panels, output, first)
            for i in range(padded(count) // 4):
                store(to + i * 4 * PANEL, from_bits(bits(load(scratch.lanes + i * LANES)) ^ flip))
    for output in range(top, top + PANEL):
        (<float*>panels.scale)[output], (<uint8_t*>panels.zero)[output] = 1, offset if output < panels.outputs else 128
        if x.scales and output < panels.outputs:
            row = moved(x, first_row(x), 0, output)
            (<float*>panels.scale)[output] = x.scales[row.channel]
            (<uint8_t*>panels.zero)[output] = <uint8_t>(x.zeros[row.channel] + offset)
