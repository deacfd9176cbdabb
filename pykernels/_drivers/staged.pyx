"""The layers' drivers. A kernel makes each tile of a `Computed` operand, and the call's program then runs on it."""
from pykernels._drivers cimport parallel
from pykernels._drivers.engine cimport run_prologue
from pykernels._drivers.parallel cimport Parallel, Tasks
from pykernels._runtime cimport team

include "tiled.pxi"

cdef double NANOSECONDS_A_PRODUCT = 0.015, NANOSECONDS_A_BYTE = 0.05


cdef struct StagedJob:
    # What each driver's job starts with. `free_layout` must follow `open_job`.
    TileJob tiles
    Layout layout
    Scalar scalars[MAX_SLOTS]
    Stage* stage
    int flags  # of the prologue
    Py_ssize_t tasks
    double nanoseconds


cdef Py_ssize_t* open_job(StagedJob* job, Stage* stage) except NULL:
    # Returns each array's strides in the call's own order of axes.
    job.stage, job.tiles = stage, TileJob(stage.code, &job.layout, &job.scalars[0])
    job.flags = 0 if stage.is_planned else run_prologue(stage.code, stage.work, job.scalars)
    job.layout.ndim, job.layout.columns, job.layout.split = 0, False, False
    return open_layout(&job.layout, stage.code, stage.work)


cdef void place_tiles(StagedJob* job, Py_ssize_t pitch) noexcept:
    # The layout has its axes and its box. The kernel's rows will lie `pitch` bytes apart.
    cdef Layout* layout = &job.layout
    cdef int k
    layout.cut, layout.kept, layout.reduced = layout.ndim - 1, Span(0, layout.ndim), Span(0, 0)
    find_planes(layout, job.stage.code, job.stage.work)
    for k in range(min(job.stage.code.operands, 64)):
        if job.stage.places >> k & 1:
            layout.direct[k], layout.plane[k] = True, Plane(NULL, pitch, 1)
    place_scratch(layout, job.stage.code, False)
    job.tasks = count_tasks(layout)


cdef int finish_tile(Worker* w, const StagedJob* job, char* made) noexcept nogil:
    cdef int k
    for k in range(min(w.code.operands, 64)):
        if job.stage.places >> k & 1:
            w.plane[k].data = made
    return run_stages(w)


cdef int run_job(StagedJob* job, Tasks tasks, Py_ssize_t scratch_bytes) except -1:
    if not job.stage.is_planned:
        return job.flags | parallel.run_tasks(tasks, job, job.tasks, job.nanoseconds, scratch_bytes)
    job.stage.threads = team.size_for(job.nanoseconds) if job.tasks > 1 else 1
    job.stage.scratch_bytes = job.stage.threads * scratch_bytes
    return 0


include "matmul.pxi"
include "attention.pxi"
include "rope.pxi"
