"""Runs a program of chunk kernels over arrays: picks the driver, the threads and the scratch."""
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.stdint cimport uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from pykernels._arrays.axes cimport divide_up, has_axis, product
from pykernels._drivers cimport parallel
from pykernels._drivers.code cimport LINE, MAX_PATHS, MAX_SLOTS, SCALAR, TILE, Instruction, Slot, run_kernel
from pykernels._drivers.contiguous cimport TASK_ITEMS, ContiguousJob, contiguous_width, run_contiguous
from pykernels._drivers.layout cimport Layout, allot_scratch, count_tasks, lay_out
from pykernels._drivers.parallel cimport Parallel, run_releasing
from pykernels._drivers.split cimport Passes, plan_passes, run_passes
from pykernels._drivers.tile cimport TileJob, run_tiles
from pykernels._drivers.work cimport MAX_ARRAYS, MAX_OPERANDS
from pykernels._kernels.chunks.call cimport MAX_ARGUMENTS, Kernel, KernelCall, Plane
from pykernels._kernels.stretches.call cimport (
    MOST_ARRAYS, MOST_OPERANDS, MOST_TEMPORARIES, MOST_TOTALS, MOST_UOPS, PREFETCH, Stretch, Uop,
)
from pykernels._runtime.machine cimport get_mode, restore_mode

from collections import namedtuple

from .._runtime.caches import last_cache_size

# What the arrays in the drivers' structures have room for. Lowering checks a program against these.
LIMITS = {
    "arrays": MAX_OPERANDS, "arrays and scales": MAX_ARRAYS, "constants and temporaries": MAX_SLOTS,
    "paths": MAX_PATHS, "arguments of a kernel": MAX_ARGUMENTS,
}
STRETCH_LIMITS = namedtuple("StretchLimits", "uops arrays temporaries totals operands")(
    MOST_UOPS, MOST_ARRAYS, MOST_TEMPORARIES, MOST_TOTALS, MOST_OPERANDS
)
REDUCTIONS = ("", "sum", "max", "product", "integer_sum", "integer_max", "integer_product")

cdef Py_ssize_t last_cache_bytes = last_cache_size()


cdef int fill_uops(Stretch* stretch, list given) except -1:
    # A prefetch for each array is spread among them, since a burst would stall. The CPU follows one or two arrays by
    # itself, unless several totals leave long gaps between the loads.
    cdef Uop* uop = stretch.uops
    cdef int i, k, prefetched = 0, arrays = stretch.inputs + stretch.outputs
    for i, (code, *operands) in enumerate(given):
        uop.code, uop.arity = code, len(operands)
        for k in range(uop.arity):
            uop.operand[k] = operands[k]
        uop += 1
        while arrays + (stretch.totals > 1) > 2 and prefetched * len(given) < (i + 1) * arrays:
            uop.code, uop.arity, uop.operand[0] = PREFETCH, 1, prefetched
            uop, prefetched = uop + 1, prefetched + 1
    return 0


cdef Stretch* new_stretch(given, const Instruction* instruction, const Slot* slots) except NULL:
    cdef Stretch stretch
    cdef int k
    memset(&stretch, 0, sizeof(Stretch))  # the uop after the last has the code that ends a block
    stretch.inputs, stretch.totals, stretch.operands = given.inputs, len(given.reductions), instruction.arity
    stretch.outputs, stretch.lanes = len(given.outs) - stretch.totals, given.lanes
    stretch.only_reduces = given.only_reduces
    for k in range(stretch.inputs + stretch.outputs + stretch.totals):
        stretch.size[k] = slots[instruction.arg[k]].size
    for k in range(stretch.totals):
        stretch.is_max[k] = given.reductions[k] == "max"
    fill_uops(&stretch, given.uops)
    cdef Stretch* kept = <Stretch*>PyMem_Malloc(sizeof(Stretch))
    if not kept:
        raise MemoryError
    kept[0] = stretch
    return kept


cdef class Routine:
    """A `Listing` from `lower`, in the form that the drivers read."""

    def __cinit__(self, listing):
        cdef Code* code = &self.code
        cdef Instruction* instruction
        cdef int i, k
        self.nbytes = len(listing.instructions) * sizeof(Instruction)
        self.nbytes += len(listing.slots) * (sizeof(Slot) + sizeof(Scalar))
        code.instructions = <Instruction*>PyMem_Calloc(len(listing.instructions), sizeof(Instruction))
        code.slots = <Slot*>PyMem_Calloc(len(listing.slots), sizeof(Slot))
        code.constants = <Scalar*>PyMem_Calloc(len(listing.slots), sizeof(Scalar))
        if not (code.instructions and code.slots and code.constants):
            raise MemoryError
        self.count = len(listing.instructions)
        code.operands, code.arrays = listing.operands, listing.operands + listing.results
        for i, (level, size, constant) in enumerate(listing.slots):
            code.slots[i] = Slot(level, size)
            memcpy(code.constants[i], <const char*>constant, len(constant))
            code.writes_tiles |= code.operands <= i < code.arrays and code.slots[i].level == TILE
            code.along_axis |= code.slots[i].level == LINE
            if i < code.arrays and code.slots[i].level != SCALAR:
                code.moving[code.moving_count] = i
                code.moving_count += 1
        for i, listed in enumerate(listing.instructions):
            instruction = &code.instructions[i]
            instruction.kernel = <Kernel><uintptr_t>listed.kernel
            instruction.row_kernel = <Kernel><uintptr_t>listed.row_kernel
            instruction.uniform, instruction.level = listed.uniform, listed.level
            instruction.reduction = REDUCTIONS.index("sum" if listed.reduction == "across" else listed.reduction)
            instruction.arity, instruction.out = len(listed.args), listed.out
            instruction.totals, instruction.limits = listed.totals, listed.limits
            instruction.flush, instruction.may_shrink = listed.flush, listed.may_shrink
            instruction.shares_pass = listed.shares_pass
            for k in range(instruction.arity):
                instruction.arg[k] = listed.args[k]
            instruction.in_stretch = listed.in_stretch
            if listed.stretch:
                instruction.stretch = new_stretch(listed.stretch, instruction, code.slots)
                self.nbytes += sizeof(Stretch)
            instruction.share, code.spreads = listed.share, code.spreads or listed.share > 0
            code.rows_only |= instruction.limits >= 0
        for i, start in enumerate(listing.path_starts):
            code.path_start[i] = start
        code.slot_count, code.path_count = len(listing.slots), len(listing.path_starts) - 1
        code.split_path, code.early, code.length = listing.split_path, listing.early, listing.length
        code.tile_items, code.lanes, code.nanoseconds = listing.tile_items, listing.lanes, listing.nanoseconds
        code.most_items = listing.most_items
        code.line_parts, code.rows_only = listing.line_parts, code.rows_only or listing.line_parts
        passes = sum([bool(listed.reduction) and not listed.shares_pass for listed in listing.instructions])
        code.needs_one_pass = passes == 1 and not (code.writes_tiles or code.rows_only)
        if listing.stage:
            code.stage, code.has_stage = listing.stage._asdict(), True
        code.bound_by_memory = listing.bound_by_memory
        code.single = len(listing.instructions) == code.path_start[0] + 1 and not code.along_axis
        code.single_line = code.split_path == 1 and code.path_start[1] == code.path_start[0] + 1

    def __dealloc__(self):
        for i in range(self.count):
            PyMem_Free(self.code.instructions[i].stretch)
        PyMem_Free(self.code.instructions)
        PyMem_Free(self.code.slots)
        PyMem_Free(self.code.constants)

    cdef int run(self, const Work* work, Cost* planned) except -1:
        """Returns the kernels' flags. Whatever can fail, but for a signal, does so before anything is written."""
        cdef Scalar[MAX_SLOTS] scalars
        cdef Parallel threads
        if not writes_anything(&self.code, work):
            return 0
        cdef int status = 0 if planned else run_prologue(&self.code, work, scalars)
        cdef Py_ssize_t width = contiguous_width(&self.code, work)
        parallel.start(&threads, planned)
        try:
            if width:
                return status | drive_contiguous(&self.code, work, scalars, width, &threads)
            return status | drive_tiles(&self.code, work, scalars, &threads)
        finally:
            parallel.end(&threads)


cdef inline bint writes_anything(const Code* code, const Work* work) noexcept:
    # An empty line still has a total.
    cdef int k
    if work.size:
        return True
    for k in range(code.operands, code.arrays):
        if product(work.view[k].shape, 0, work.view[k].ndim):
            return True
    return False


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
    cdef KernelCall call
    cdef const Instruction* instruction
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
    if code.path_start[0]:
        mode = before = get_mode()
        call.rows, call.width, call.stream, call.next_stride = 1, 1, False, 0
        for i in range(code.path_start[0]):
            instruction = &code.instructions[i]
            for k in range(instruction.arity):
                call.arg[k] = Plane(<char*>scalars[instruction.arg[k]], 0, 1)
            call.ahead[0] = call.ahead[1] = call.out = Plane(<char*>scalars[instruction.out], 0, 1)
            status |= run_kernel(instruction, &call, &mode)
        restore_mode(before)
    return status


cdef inline int drive_contiguous(
    const Code* code, const Work* work, Scalar* scalars, Py_ssize_t width, Parallel* threads
) except -1:
    cdef double nanoseconds = work.size * code.nanoseconds
    cdef Py_ssize_t tasks = work.size // width if code.along_axis else divide_up(work.size, TASK_ITEMS)
    cdef ContiguousJob job = ContiguousJob(code, work, scalars, width, False)
    if parallel.is_short(nanoseconds) and not threads.planned:  # choosing threads would be a tenth of such a call
        return parallel.run_without_scratch(run_contiguous, &job, 0, tasks)
    if threads.planned and code.along_axis:
        threads.planned.driver = "rows"
    parallel.begin(threads, nanoseconds, tasks)
    job.stream = not code.along_axis and should_stream(code, work, threads.team.threads)
    if threads.team.threads > 1:
        parallel.reserve(threads, 0, 0)
    return run_releasing(threads, run_contiguous, &job, tasks, nanoseconds)


cdef int drive_tiles(const Code* code, const Work* work, Scalar* scalars, Parallel* threads) except -1:
    cdef Layout layout
    cdef Passes passes
    cdef TileJob job = TileJob(code, &layout, scalars, &threads.watch)
    cdef double nanoseconds = work.size * code.nanoseconds
    lay_out(&layout, code, work, threads)
    cdef Py_ssize_t tasks = code.line_parts or count_tasks(&layout)
    parallel.begin(threads, nanoseconds, tasks)
    allot_scratch(&layout, code, should_stream(code, work, threads.team.threads))
    cdef Py_ssize_t shared_bytes = plan_passes(&passes, code, &layout, threads.team.threads) if layout.split else 0
    parallel.reserve(threads, layout.scratch_bytes, shared_bytes)
    if threads.planned:
        threads.planned.driver = (
            "split" if layout.split else "columns" if layout.columns else "rows" if code.along_axis else "tiles"
        )
        return 0
    if layout.split:
        with nogil:
            return run_passes(&passes, &job, threads, nanoseconds)
    return run_releasing(threads, run_tiles, &job, tasks, nanoseconds)
