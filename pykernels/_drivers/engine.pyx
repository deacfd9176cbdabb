"""Runs a program of chunk kernels over arrays: picks the driver, the threads and the scratch."""
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcpy

from pykernels._chunks.call cimport MAX_ARGUMENTS, Call, Kernel, Plane
from pykernels._drivers cimport parallel, reductions
from pykernels._drivers.code cimport LINE, MAX_SLOTS, MAX_STAGES, SCALAR, TILE, Scalar, Slot, Step, run_kernel
from pykernels._drivers.parallel cimport Parallel, run_releasing
from pykernels._drivers.reductions cimport Reduction
from pykernels._drivers.work cimport MAX_ARRAYS, MAX_OPERANDS, has_axis, product
from pykernels._runtime cimport team
from pykernels._runtime.machine cimport get_mode, restore_mode

from .._runtime.caches import last_cache_size

# Each driver includes the one that it is a special case of, or builds on.
include "contiguous.pxi"

# What the arrays in the drivers' structures have room for. Lowering checks a program against these.
LIMITS = {
    "arrays": MAX_OPERANDS, "arrays and scales": MAX_ARRAYS, "constants and temporaries": MAX_SLOTS,
    "stages": MAX_STAGES, "arguments in a step": MAX_ARGUMENTS,
}

cdef Reduction MAXIMUM = Reduction(reductions.start_max, reductions.merge_max, reductions.finish_max)
cdef Reduction SUM = Reduction(reductions.start_sum, reductions.merge_sum, reductions.finish_sum)
cdef Py_ssize_t last_cache_bytes = last_cache_size()


cdef class Routine:
    """A `Listing` from the lowering step, in the form that the drivers read."""

    def __cinit__(self, listing):
        cdef Code* code = &self.code
        cdef Step* step
        cdef int i, k
        self.nbytes = len(listing.steps) * sizeof(Step) + len(listing.slots) * (sizeof(Slot) + sizeof(Scalar))
        code.steps = <Step*>PyMem_Calloc(len(listing.steps), sizeof(Step))
        code.slots = <Slot*>PyMem_Calloc(len(listing.slots), sizeof(Slot))
        code.constants = <Scalar*>PyMem_Calloc(len(listing.slots), sizeof(Scalar))
        if not (code.steps and code.slots and code.constants):
            raise MemoryError
        code.operands, code.arrays = listing.operands, listing.operands + listing.results
        for i, (level, size, constant) in enumerate(listing.slots):
            code.slots[i] = Slot(level, size)
            memcpy(code.constants[i], <const char*>constant, len(constant))
            code.writes_tiles |= code.operands <= i < code.arrays and code.slots[i].level == TILE
            code.along_axis |= code.slots[i].level == LINE
            if i < code.arrays and code.slots[i].level != SCALAR:
                code.moving[code.moving_count] = i
                code.moving_count += 1
        for i, listed in enumerate(listing.steps):
            step = &code.steps[i]
            step.kernel, step.row_kernel = <Kernel><uintptr_t>listed.kernel, <Kernel><uintptr_t>listed.row_kernel
            step.uniform, step.level = listed.uniform, listed.level
            if listed.reduction:
                step.reduction = &MAXIMUM if listed.reduction == "max" else &SUM
            step.arity, step.out, step.totals, step.limits = len(listed.args), listed.out, listed.totals, listed.limits
            step.flush, step.may_shrink, step.shares_pass = listed.flush, listed.may_shrink, listed.shares_pass
            for k in range(step.arity):
                step.arg[k] = listed.args[k]
            step.share, code.spreads = listed.share, code.spreads or listed.share > 0
            code.rows_only |= step.limits >= 0
        for i, start in enumerate(listing.stage_starts):
            code.stage_start[i] = start
        code.slot_count, code.stage_count = len(listing.slots), len(listing.stage_starts) - 1
        code.split_stage, code.early, code.length = listing.split_stage, listing.early, listing.length
        code.tile_items, code.lanes, code.nanoseconds = listing.tile_items, listing.lanes, listing.nanoseconds
        code.line_parts, code.rows_only = listing.line_parts, code.rows_only or listing.line_parts
        passes = sum([bool(listed.reduction) and not listed.shares_pass for listed in listing.steps])
        code.needs_one_pass = passes == 1 and not (code.writes_tiles or code.rows_only)
        code.bound_by_memory = listing.bound_by_memory
        code.single = len(listing.steps) == code.stage_start[0] + 1 and not code.along_axis
        code.single_line = code.split_stage == 1 and code.stage_start[1] == code.stage_start[0] + 1

    def __dealloc__(self):
        PyMem_Free(self.code.steps)
        PyMem_Free(self.code.slots)
        PyMem_Free(self.code.constants)

    cdef int run(self, const Work* work) except -1:
        """Returns the kernels' flags. Whatever can fail, but for a signal, does so before anything is written."""
        cdef Scalar[MAX_SLOTS] scalars
        if not writes_anything(&self.code, work):
            return 0
        cdef int status = run_prologue(&self.code, work, scalars)
        cdef Py_ssize_t width = contiguous_width(&self.code, work)
        if width:
            return status | drive_contiguous(&self.code, work, scalars, width)
        return status | drive_tiles(&self.code, work, scalars)

    cdef tuple describe(self, const Work* work):
        """The driver's name, the threads and the scratch bytes that `run` would use."""
        cdef Layout layout
        cdef Passes passes
        cdef int threads = team.size_for(work.size * self.code.nanoseconds)
        cdef Py_ssize_t width = contiguous_width(&self.code, work)
        if width and self.code.along_axis:
            return "rows", threads if width < work.size else 1, 0
        if width or not writes_anything(&self.code, work):
            return "dense", threads, 0  # the name that plans have always shown
        lay_out(&layout, &self.code, work)
        threads = threads if count_tasks(&layout) > 1 else 1
        place_scratch(&layout, &self.code, should_stream(&self.code, work, threads))
        cdef Py_ssize_t shared_bytes = plan_passes(&passes, &self.code, &layout, threads) if layout.split else 0
        free_layout(&layout)
        driver = "columns" if layout.columns else "rows" if self.code.along_axis else "tiles"
        return "split" if layout.split else driver, threads, threads * layout.scratch_bytes + shared_bytes


cdef inline bint writes_anything(const Code* code, const Work* work) noexcept:
    # An empty line still has a total.
    cdef int k
    for k in range(code.operands, 0 if work.size else code.arrays):
        if product(work.view[k].shape, 0, work.view[k].ndim):
            return True
    return work.size > 0


cdef inline bint should_stream(const Code* code, const Work* work, int threads) noexcept:
    # The result would not stay cached anyway, so its memory need not be read before it is written. A team's threads
    # may have more than one last cache between them.
    cdef Py_ssize_t traffic = 0
    cdef int k
    if work.size < 4096 or not (work.may_stream and code.bound_by_memory and code.arrays == code.operands + 1):
        return False
    for k in range(code.arrays):
        traffic += product(work.view[k].shape, 0, work.view[k].ndim) * code.slots[k].size
    return traffic > last_cache_bytes * min(threads, 2)


cdef int run_prologue(const Code* code, const Work* work, Scalar* scalars) noexcept nogil:
    cdef Call call
    cdef const Step* step
    cdef uint64_t mode, before
    cdef double length = 1
    cdef int i, k, status = 0
    memcpy(scalars, code.constants, code.slot_count * sizeof(Scalar))
    for k in range(code.operands):
        if code.slots[k].level == SCALAR and code.slots[k].size:
            memcpy(scalars[k], work.view[k].data, code.slots[k].size)
    if code.length >= 0:
        for k in range(work.ndim):
            length *= work.shape[k] if has_axis(work.reduced, k, work.ndim) else 1
        memcpy(scalars[code.length], &length, 8)
    if code.stage_start[0]:
        mode = before = get_mode()
        call.rows, call.width, call.stream, call.next_step = 1, 1, False, 0
        for i in range(code.stage_start[0]):
            step = &code.steps[i]
            for k in range(step.arity):
                call.arg[k] = Plane(<char*>scalars[step.arg[k]], 0, 1)
            call.ahead[0] = call.ahead[1] = call.out = Plane(<char*>scalars[step.out], 0, 1)
            status |= run_kernel(step, &call, &mode)
        restore_mode(before)
    return status


cdef int drive_contiguous(const Code* code, const Work* work, Scalar* scalars, Py_ssize_t width) except -1:
    cdef Parallel threads
    cdef double nanoseconds = work.size * code.nanoseconds
    cdef Py_ssize_t tasks = work.size // width if code.along_axis else (work.size + TASK_ITEMS - 1) // TASK_ITEMS
    parallel.begin(&threads, nanoseconds, tasks)
    cdef bint stream = not code.along_axis and should_stream(code, work, threads.team.threads)
    cdef ContiguousJob job = ContiguousJob(code, work, scalars, width, stream)
    try:
        if threads.team.threads > 1:
            parallel.reserve(&threads, 0, 0)
        return run_releasing(&threads, run_contiguous, &job, tasks, nanoseconds)
    finally:
        parallel.end(&threads)


cdef int drive_tiles(const Code* code, const Work* work, Scalar* scalars) except -1:
    cdef Layout layout
    cdef Passes passes
    cdef Parallel threads
    cdef TileJob job = TileJob(code, &layout, scalars)
    cdef double nanoseconds = work.size * code.nanoseconds
    lay_out(&layout, code, work)
    cdef Py_ssize_t tasks = code.line_parts or count_tasks(&layout)
    parallel.begin(&threads, nanoseconds, tasks)
    place_scratch(&layout, code, should_stream(code, work, threads.team.threads))
    try:
        if layout.split:
            parallel.reserve(&threads, layout.scratch_bytes, plan_passes(&passes, code, &layout, threads.team.threads))
            with nogil:
                return run_passes(&passes, &job, &threads, nanoseconds)
        parallel.reserve(&threads, layout.scratch_bytes, 0)
        if code.line_parts:
            return run_releasing(&threads, run_line_parts, &job, tasks, nanoseconds)
        return run_releasing(&threads, run_whole_tiles, &job, tasks, nanoseconds)
    finally:
        parallel.end(&threads)
        free_layout(&layout)
