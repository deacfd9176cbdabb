# distutils: extra_compile_args = -O3
"""Weights into panels and back, on the team's threads. Every target packs the same bytes."""
cimport numpy as cnp
from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport F32, F64, INT4
from pykernels._arrays.scales cimport Scales
from pykernels._drivers cimport parallel
from pykernels._drivers.decode cimport Decoder
from pykernels._drivers.parallel cimport Parallel, Tasks
from pykernels._drivers.views cimport view_array
from pykernels._drivers.work cimport View
from pykernels._kernels.panels cimport PANEL, Panels
from pykernels._kernels.simd.simd cimport LANES
from pykernels._runtime.watch cimport is_interrupted
from pykernels._weights.copying cimport copy_bytes, copy_doubles, copy_floats
from pykernels._weights.panels cimport Packed
from pykernels._weights.reading cimport Packing, Scratch, read_lanes
from pykernels._weights.rounding cimport round_lanes
from pykernels._weights.totals cimport add_totals, set_flags
from pykernels._weights.unpacking cimport BLOCK_INPUTS, unpack_block

from functools import lru_cache

import numpy as np

from .._arrays.types import Quantization, Type
from .._programs.decoders import decoder
from .._runtime.targets import on_change

cnp.import_array()

# Rough times for one weight.
cdef double COPY_NS = 0.5, INT8_NS = 1.5, INT4_NS = 5, READ_NS = 1.5


cdef struct Reading:
    const Panels* panels
    const Py_ssize_t* rows
    void* out
    bint is_wide  # float64


cdef int pack_panels(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] memory) noexcept nogil:
    cdef const Packing* job = <const Packing*>given
    cdef Scratch* scratch = <Scratch*>&memory[0]
    cdef Py_ssize_t top, output
    cdef bint unfit = False
    for top from first * PANEL <= top < stop * PANEL by PANEL:
        if job.panels.storage.code == F64:
            unfit |= copy_doubles(job, top, scratch)
        elif not job.panels.storage.zero:
            unfit |= copy_floats(job, top, scratch)
        elif job.rounds:
            for output from top <= output < top + PANEL by LANES:
                unfit |= round_lanes(job, output, scratch)
        else:
            copy_bytes(job, top, scratch)
        if job.panels.storage.zero and not is_interrupted(job.watch):
            add_totals(job.panels, top)
    return unfit


cdef int total_panels(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] _memory) noexcept nogil:
    cdef Py_ssize_t panel
    for panel in range(first, stop):
        add_totals(<const Panels*>job, panel * PANEL)
    return 0


cdef int unpack_rows(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] _memory) noexcept nogil:
    cdef const Reading* reading = <const Reading*>job
    cdef Py_ssize_t i, done, inputs = reading.panels.inputs
    for i in range(first, stop):
        for done from 0 <= done < inputs by BLOCK_INPUTS:
            count = min(inputs - done, <Py_ssize_t>BLOCK_INPUTS)
            if reading.is_wide:
                unpack_block(reading.panels, reading.rows[i], done, count, <double*>reading.out + i * inputs + done)
            else:
                unpack_block(reading.panels, reading.rows[i], done, count, <float*>reading.out + i * inputs + done)
    return 0


cdef int run_tasks(Parallel* threads, Tasks tasks, void* job, Py_ssize_t count, double nanoseconds) except -1:
    parallel.start(threads, NULL)
    try:
        return parallel.run_tasks(threads, tasks, job, count, nanoseconds, sizeof(Scratch)) if count else 0
    finally:
        parallel.end(threads)


cdef int run_on_panels(Parallel* threads, Tasks tasks, void* job, const Panels* panels, double each) except -1:
    cdef Py_ssize_t count = (panels.outputs + PANEL - 1) // PANEL if panels.inputs or panels.storage.zero else 0
    return run_tasks(threads, tasks, job, count, each * count * PANEL * (panels.inputs + 1))


@lru_cache(maxsize=64)
def element_name(dtype):
    """`dtype.name`, which takes NumPy longer than a small weight takes to pack."""
    return dtype.name


@lru_cache(maxsize=256)
def _decoder_of(dtype, bint is_quantized, bint is_per_channel, int storage_code, bint is_half):
    quant = Quantization(0, 0, is_per_channel) if is_quantized else None
    stored = Type(dtype.name, swapped=not dtype.isnative, quant=quant)
    return decoder(stored, "float64" if storage_code == F64 else "float32", "to odd" if is_half else "nearest")


on_change.append(_decoder_of.cache_clear)


cdef Decoder open_weights(Packing* job, cnp.ndarray array, Scales quant):
    cdef View view
    view_array(&view, array)
    cdef int axis = -1 if quant is None else quant.channel_axis(view.shape, view.ndim), code = job.panels.storage.code
    cdef bint is_half = not job.panels.storage.zero and code != F32 and code != F64
    cdef Decoder chosen = _decoder_of(array.dtype, quant is not None, axis >= 0, code, is_half)
    chosen.open(&job.weights, &view, 2, quant, 1 - axis)
    return chosen


def fill(Packed packed not None, weight, Scales quant, bint rounds):
    """Fills new panels from a matrix or other panels, and returns whether every weight fitted.

    Unless it `rounds`, an integer storage keeps the bytes of `weight`, and the scales and zero points of `quant`.
    """
    cdef Panels* panels = &packed.panels
    cdef Packing job
    cdef Parallel threads
    job.panels, job.rounds, job.repacks, job.read, job.watch = panels, rounds, NULL, read_lanes, &threads.watch
    if weight.shape != (packed.shape if isinstance(weight, Packed) else (panels.outputs, panels.inputs)):
        raise ValueError("these panels were made for other weights")
    if isinstance(weight, Packed):
        job.repacks = &(<Packed>weight).panels
    # The decoder must outlive the job.
    _decoder = open_weights(&job, np.empty((1, BLOCK_INPUTS)) if job.repacks else weight, quant)
    cdef double each = INT4_NS if panels.storage.code == INT4 else INT8_NS if rounds else COPY_NS
    cdef bint unfit = run_on_panels(&threads, pack_panels, &job, panels, each)
    set_flags(panels)
    return not unfit


def refill(Packed packed not None, parts):
    """Fills new panels from the bytes of every part but `total`, which is worked out again."""
    cdef const uint8_t[::1] part
    cdef cnp.ndarray target
    cdef Parallel threads
    for target, part in zip(packed._parts()[:4], parts, strict=True):
        if part.shape[0] != target.shape[0]:
            raise ValueError("these panels were made for other weights")
        if part.shape[0]:
            memcpy(cnp.PyArray_DATA(target), &part[0], part.shape[0])
    if packed.panels.storage.zero:
        run_on_panels(&threads, total_panels, &packed.panels, &packed.panels, COPY_NS)
    set_flags(&packed.panels)


def read_rows(Packed packed not None, ids, bint is_wide=False):
    """These rows' real values, as float32 or exactly as float64. Negative `ids` count from the end."""
    cdef cnp.ndarray own = np.array(ids, np.intp, order="C")  # a copy, which no other thread can change
    cdef Py_ssize_t* rows = <Py_ssize_t*>cnp.PyArray_DATA(own)
    cdef Py_ssize_t i, outputs, inputs, count = cnp.PyArray_SIZE(own)
    outputs, inputs = packed.panels.outputs, packed.panels.inputs
    for i in range(count):
        if not -outputs <= rows[i] < outputs:
            raise IndexError(f"row {rows[i]} is out of range for weights with {outputs} rows")
        if rows[i] < 0:
            rows[i] += outputs
    cdef cnp.ndarray out = np.empty((<object>own).shape + (inputs,), np.float64 if is_wide else np.float32)
    cdef Reading job = Reading(&packed.panels, rows, cnp.PyArray_DATA(out), is_wide)
    cdef Parallel threads
    run_tasks(&threads, unpack_rows, &job, count, READ_NS * count * (inputs + 1))
    return out
