"""Weights into panels and back, on the team's threads. All is baseline code, so every target packs the same bytes."""
cimport numpy as cnp
from libc.float cimport DBL_MAX, FLT_MAX, FLT_MIN
from libc.math cimport fabs
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from pykernels._arrays.codes cimport (
    BFLOAT16_CODE, BOOL_CODE, FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, INT16_CODE, INT32_CODE, INT64_CODE,
    INT8_CODE, UINT16_CODE, UINT32_CODE, UINT8_CODE,
)
from pykernels._arrays.panels cimport (
    BRAIN, BYTES, DOUBLE, INPUT_MULTIPLE, NIBBLES, PANEL, SINGLE, Packed, Panels, Storage, inputs_a_step, lane_bytes,
)
from pykernels._arrays.scales cimport Scales
from pykernels._drivers.parallel cimport Tasks, run_tasks
from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode
from pykernels._simd.simd cimport (
    absolute, any_lane, bits, equal, from_bits, isplat, ivec, larger, less, load, load_half, max_lanes, narrow16,
    not_equal, select, smaller, splat, store, store_half, transpose4, vec, widen_u16,
)

from functools import lru_cache

import numpy as np

from pykernels._arrays.types import NAMES

cnp.import_array()

# Loops with a named step are written `for ... from`, since `range` is a C loop only with a literal one.
include "places.pxi"
include "unpacking.pxi"
include "sources.pxi"
include "copying.pxi"
include "rounding.pxi"
include "totals.pxi"

# Rough times for one weight.
cdef double COPY_NS = 0.5, BYTE_NS = 1.5, NIBBLE_NS = 5, READ_NS = 1.5


cdef struct Packing:
    const Panels* panels
    Source source
    bint rounds


cdef struct Reading:
    const Panels* panels
    const Py_ssize_t* rows
    float* out


cdef int pack_panels(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] memory) noexcept nogil:
    cdef const Packing* packing = <const Packing*>job
    cdef const Panels* panels = packing.panels
    cdef Scratch* scratch = <Scratch*>&memory[0]
    cdef uint64_t mode = get_mode(), before = mode
    cdef Py_ssize_t top, row
    cdef bint unfit = False
    want_mode(&mode, False)
    for top from first * PANEL <= top < stop * PANEL by PANEL:
        if panels.storage == DOUBLE:
            unfit |= copy_doubles(panels, &packing.source, top, scratch)
        elif not is_integer(panels):
            unfit |= copy_floats(panels, &packing.source, top, scratch)
        elif packing.rounds:
            for row from top <= row < top + PANEL by STRIP:
                unfit |= round_strip(panels, &packing.source, row, scratch)
        else:
            copy_bytes(panels, &packing.source, top, scratch)
        if is_integer(panels):
            add_totals(panels, top)
    restore_mode(before)
    return unfit


cdef int total_panels(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] _memory) noexcept nogil:
    cdef uint64_t mode = get_mode(), before = mode
    cdef Py_ssize_t panel
    want_mode(&mode, False)
    for panel in range(first, stop):
        add_totals(<const Panels*>job, panel * PANEL)
    restore_mode(before)
    return 0


cdef int unpack_rows(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] _memory) noexcept nogil:
    cdef const Reading* reading = <const Reading*>job
    cdef Py_ssize_t i, inputs = reading.panels.inputs
    cdef uint64_t mode = get_mode(), before = mode
    want_mode(&mode, False)
    for i in range(first, stop):
        unpack(reading.panels, reading.rows[i], 0, inputs, reading.out + i * inputs)
    restore_mode(before)
    return 0


cdef int run_on_panels(Tasks tasks, void* job, const Panels* panels, double each, Py_ssize_t scratch_bytes) except -1:
    cdef Py_ssize_t count = (panels.outputs + PANEL - 1) // PANEL if panels.inputs or is_integer(panels) else 0
    return run_tasks(tasks, job, count, each * count * PANEL * (panels.inputs + 1), scratch_bytes)


@lru_cache(maxsize=64)
def element_name(dtype):
    """`dtype.name`, which takes NumPy longer than a small weight takes to pack."""
    return dtype.name


cdef int describe(Source* source, cnp.ndarray array, Scales quant) except -1:
    cdef int axis
    if array.ndim != 2:
        raise ValueError("weights have two axes")
    source.element, source.swapped = NAMES.index(element_name(array.dtype)), not array.dtype.isnative
    source.data, source.size = <const char*>cnp.PyArray_DATA(array), cnp.PyArray_ITEMSIZE(array)
    source.outputs, source.inputs = array.shape[0], array.shape[1]
    source.row_stride, source.column_stride = array.strides[0], array.strides[1]
    if quant is not None:
        axis = quant.channel_axis(<const Py_ssize_t*>array.shape, 2)
        source.scale, source.zero = <const float*><const char*>quant.scales, <const int64_t*><const char*>quant.zeros
        source.by_row, source.by_column = axis == 0, axis == 1
    return 0


def fill(Packed packed not None, weight, Scales quant, bint rounds):
    """Fills new panels from an array or other panels, and returns whether every weight fitted.

    Unless it `rounds`, an integer storage keeps the bytes of `weight`, and the scales and zero points of `quant`.
    """
    cdef Panels* panels = &packed.panels
    cdef Source* source
    cdef Packing job
    memset(&job, 0, sizeof(job))
    job.panels, job.rounds, source = panels, rounds, &job.source
    if isinstance(weight, Packed):
        source.packed = &(<Packed>weight).panels
        source.outputs, source.inputs = source.packed.outputs, source.packed.inputs
    else:
        describe(source, weight, quant)
    if (
        not panels.data or panels.outputs != source.outputs or panels.inputs != source.inputs
        or panels.storage == DOUBLE and source.element != FLOAT64_CODE
        or is_integer(panels) and not rounds and (panels.storage != BYTES or panels.group or source.size != 1)
    ):
        raise ValueError("these panels were made for other weights")
    cdef double each = NIBBLE_NS if panels.storage == NIBBLES else BYTE_NS if rounds else COPY_NS
    cdef bint unfit = run_on_panels(pack_panels, &job, panels, each, sizeof(Scratch))
    panels.has_zero_points = has_zero_points(panels)
    return not unfit


def refill(Packed packed not None, parts):
    """Fills new panels from the bytes of every part but `total`, which is worked out again."""
    cdef const uint8_t[::1] part
    cdef cnp.ndarray place
    for place, part in zip(packed._parts()[:4], parts, strict=True):
        if part.shape[0] != place.shape[0]:
            raise ValueError("these panels were made for other weights")
        if part.shape[0]:
            memcpy(cnp.PyArray_DATA(place), &part[0], part.shape[0])
    if is_integer(&packed.panels):
        run_on_panels(total_panels, &packed.panels, &packed.panels, COPY_NS, 0)
    packed.panels.has_zero_points = has_zero_points(&packed.panels)


def read_rows(Packed packed not None, ids):
    """These rows' real values as float32. `ids` are integers; negative ones count from the end."""
    cdef cnp.ndarray own = np.array(ids, np.intp, order="C")  # a copy, which no other thread can change
    cdef Py_ssize_t* rows = <Py_ssize_t*>cnp.PyArray_DATA(own)
    cdef Py_ssize_t i, outputs, inputs, count = cnp.PyArray_SIZE(own)
    outputs, inputs = packed.panels.outputs, packed.panels.inputs
    for i in range(count):
        if not -outputs <= rows[i] < outputs:
            raise IndexError(f"row {rows[i]} is out of range for weights with {outputs} rows")
        if rows[i] < 0:
            rows[i] += outputs
    cdef cnp.ndarray out = np.empty((<object>own).shape + (inputs,), np.float32)
    cdef Reading job = Reading(&packed.panels, rows, <float*>cnp.PyArray_DATA(out))
    run_tasks(unpack_rows, &job, count, READ_NS * count * (inputs + 1), 0)
    return out
