"""Runs a program of chunk kernels over arrays: picks the driver, the threads and the scratch."""
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_RawFree, PyMem_RawMalloc
from cython.parallel cimport prange
from libc.math cimport INFINITY
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from pykernels._chunks.call cimport ALARM, Call, Plane
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport MODE_CONTROL, MODE_DEFAULT, MODE_FLUSH, get_mode, set_mode
from pykernels._runtime.team cimport Shift
from pykernels._simd.simd cimport fence, transpose4

from .._runtime.caches import last_cache_size

include "axes.pxi"
include "layout.pxi"
include "copy.pxi"
include "tile.pxi"
include "dense.pxi"
include "tiled.pxi"
include "split.pxi"

SLOT_LIMIT, OPERAND_LIMIT = MAX_SLOTS, MAX_OPERANDS - 1

cdef enum:
    RELEASE_GIL_FROM_NS = 3000  # below this, handing the GIL over and back could cost more than the call


cdef class Routine:
    """A `Listing` from the lowering step, in the form that the drivers read."""

    def __cinit__(self, listing):
        cdef Code* code = &self.code
        cdef Step* step
        cdef int i, k
        code.steps = <Step*>PyMem_Calloc(len(listing.steps), sizeof(Step))
        code.slots = <Slot*>PyMem_Calloc(len(listing.slots), sizeof(Slot))
        code.constants = <Scalar*>PyMem_Calloc(len(listing.slots), sizeof(Scalar))
        if not (code.steps and code.slots and code.constants):
            raise MemoryError
        for i, (level, size, constant) in enumerate(listing.slots):
            code.slots[i] = Slot(level, size)
            memcpy(code.constants[i], <const char*>constant, len(constant))
        for i, given in enumerate(listing.steps):
            step = &code.steps[i]
            step.kernel, step.row_kernel = <Kernel><uintptr_t>given.kernel, <Kernel><uintptr_t>given.row_kernel
            step.uniform, step.level, step.reduction = given.uniform, given.level, given.reduction
            step.arity, step.out, step.totals, step.limits = len(given.args), given.out, given.totals, given.limits
            step.flush, step.may_shrink = given.flush, given.may_shrink
            for k in range(step.arity):
                step.arg[k] = given.args[k]
            code.along_axis |= step.reduction != NO_REDUCTION
            code.rows_only |= step.limits >= 0
        for i, start in enumerate(listing.stage_starts):
            code.stage_start[i] = start
        code.slot_count, code.stage_count = len(listing.slots), len(listing.stage_starts) - 1
        code.result, code.early, code.length = listing.result, listing.early, listing.length
        code.tile_items, code.lanes, code.nanoseconds = listing.tile_items, listing.lanes, listing.nanoseconds
        code.bound_by_memory = listing.bound_by_memory
        code.single = len(listing.steps) == code.stage_start[0] + 1

    def __dealloc__(self):
        PyMem_Free(self.code.steps)
        PyMem_Free(self.code.slots)
        PyMem_Free(self.code.constants)

    cdef int run(self, const Work* work) except -1:
        """Returns the kernels' flags. Whatever can fail does so before anything is written."""
        cdef Scalar[MAX_SLOTS] scalars
        cdef Shift shift
        cdef double nanoseconds = work.size * self.code.nanoseconds
        if work.size == 0:
            return 0
        cdef int status = run_prologue(&self.code, work, scalars)
        if is_dense(&self.code, work):
            status |= drive_dense(&self.code, work, scalars, &shift, nanoseconds)
        else:
            status |= drive_tiles(&self.code, work, scalars, &shift, nanoseconds)
        team.end(&shift)
        return status

    cdef tuple describe(self, const Work* work):
        """The driver's name, the threads and the scratch bytes that `run` would use."""
        cdef Layout layout
        cdef Passes passes
        cdef int threads = team.size_for(work.size * self.code.nanoseconds)
        if work.size == 0 or is_dense(&self.code, work):
            return "dense", threads, 0
        lay_out(&layout, &self.code, work)
        threads = threads if count_tiles(&layout, Span(0, layout.ndim)) > 1 else 1
        place_scratch(&layout, &self.code, work, threads)
        if layout.split:
            return "split", threads, threads * layout.scratch_bytes + plan_passes(&passes, &self.code, &layout, threads)
        driver = "columns" if layout.columns else "rows" if self.code.along_axis else "tiles"
        return driver, threads, threads * layout.scratch_bytes


# The views below borrow memory that the caller keeps alive: acquiring a buffer would cost as much as a small call.

cdef int drive_dense(const Code* code, const Work* work, Scalar* scalars, Shift* shift, double nanoseconds) except -1:
    cdef uint8_t[:, ::1] out = None
    out._data, out.shape[0], out.strides[1] = work.view[code.result].data, work.size, 1
    out.shape[1] = out.strides[0] = code.slots[code.result].size
    team.begin(shift, nanoseconds, work.size)
    if nanoseconds < RELEASE_GIL_FROM_NS:
        return run_dense(code, work, scalars, out, shift)
    with nogil:
        return run_dense(code, work, scalars, out, shift)


cdef int drive_tiles(const Code* code, const Work* work, Scalar* scalars, Shift* shift, double nanoseconds) except -1:
    cdef Layout layout
    cdef Passes passes
    cdef Job job = Job(code, &layout, scalars, NULL)
    cdef uint8_t[:, ::1] scratch = None
    cdef int status
    lay_out(&layout, code, work)
    cdef Py_ssize_t tiles = count_tiles(&layout, layout.kept)
    team.begin(shift, nanoseconds, tiles + layout.split)
    place_scratch(&layout, code, work, shift.threads)
    cdef Py_ssize_t nbytes = shift.threads * layout.scratch_bytes
    cdef char* memory = <char*>PyMem_RawMalloc(
        64 + nbytes + (plan_passes(&passes, code, &layout, shift.threads) if layout.split else 0)
    )
    if not memory:
        raise MemoryError(f"could not allocate {nbytes} bytes of scratch; fewer threads need less")
    scratch._data, scratch.shape[0], scratch.strides[1] = memory + (-<uintptr_t>memory & 63), shift.threads, 1
    scratch.shape[1] = scratch.strides[0] = layout.scratch_bytes
    if layout.split:
        passes.partial = <Total*>(scratch._data + nbytes)
        with nogil:
            status = run_passes(&job, &passes, scratch, shift)
    elif nanoseconds >= RELEASE_GIL_FROM_NS:
        with nogil:
            status = spread(&job, run_whole_tiles, tiles, scratch, shift)
    else:
        status = spread(&job, run_whole_tiles, tiles, scratch, shift)
    PyMem_RawFree(memory)
    return status
