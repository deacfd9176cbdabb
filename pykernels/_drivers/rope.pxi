# The driver of `rope`. A task is a tile of whole rows, taken in x's order in memory.
from libc.stdint cimport uint8_t

from pykernels._drivers.work cimport MAX_DIMS, order_axes
from pykernels._products.rope cimport Run
from pykernels._products.source cimport first_row, moved
from pykernels._runtime.machine cimport want_mode


cdef enum:
    ROPE_TILE_BYTES = 16 << 10


cdef struct RopeJob:
    StagedJob staged
    const Rope* rope
    Turn turn
    int axes[MAX_DIMS]  # the call's, for each of the layout's; -1 for a stand-in
    Py_ssize_t pitch


cdef Py_ssize_t plan_rope(RopeJob* job, const Py_ssize_t* strides, int size) noexcept:
    # Returns the rows in a tile.
    cdef const Code* code = job.staged.stage.code
    cdef const Work* work = job.staged.stage.work
    cdef Layout* layout = &job.staged.layout
    cdef int m, d, k, count = 0, last = work.ndim - 1
    for d in range(last):
        job.axes[count], count = d, count + (work.shape[d] > 1)
    order_axes(job.rope.arrays[0].strides, 1, 0, job.axes, count)
    if not count:
        job.axes[0], count = -1, 1
    job.axes[count], layout.ndim = last, count + 1
    for d in range(layout.ndim):
        layout.shape[d] = layout.box[d] = work.shape[job.axes[d]] if job.axes[d] >= 0 else 1
        for m in range(code.moving_count):
            k = code.moving[m]
            layout.strides[k][d] = strides[k * work.ndim + job.axes[d]] if job.axes[d] >= 0 else 0
    job.pitch, job.staged.nanoseconds = work.shape[last] * size, work.size * size * NANOSECONDS_A_BYTE
    cdef Py_ssize_t rows = fill_box(layout, 0, count, ROPE_TILE_BYTES // job.pitch)
    place_tiles(&job.staged, job.pitch)
    return rows


cdef void turn_tile(const RopeJob* job, const Worker* w, char* out, Py_ssize_t pitch) noexcept nogil:
    cdef int d, k, inner = w.layout.cut - 1
    cdef Py_ssize_t[MAX_DIMS] place
    cdef Run run
    run.axis, run.first, run.count = job.axes[inner], w.index[inner], w.extent[inner]
    run.out, run.pitch = out, pitch
    for d in range(inner):
        place[d] = 0
    while True:
        for k in range(3):
            run.start[k] = first_row(&job.rope.arrays[k])
            for d in range(inner):
                run.start[k] = moved(&job.rope.arrays[k], run.start[k], job.axes[d], w.index[d] + place[d])
        job.turn(job.rope, &run)
        run.out += run.count * pitch
        for d in range(inner - 1, -1, -1):
            place[d] = 0 if place[d] + 1 == w.extent[d] else place[d] + 1
            if place[d]:
                break
        else:
            return


cdef int run_rope(void* given, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef const RopeJob* job = <const RopeJob*>given
    cdef const Layout* layout = &job.staged.layout
    cdef char* turned = <char*>&scratch[0] + layout.scratch_bytes
    cdef int status = 0, result = job.staged.tiles.code.operands
    cdef Worker w
    start_worker(&w, &job.staged.tiles, scratch)
    seek(&w, layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        want_mode(&w.mode, False)
        if job.staged.stage.only_copies:
            turn_tile(job, &w, w.plane[result].data, w.plane[result].pitch)
            put_tile(&w, True)
        else:
            turn_tile(job, &w, turned, job.pitch)
            status |= finish_tile(&w, &job.staged, turned)
        advance(&w, layout.kept)
    stop_worker(&w)
    return status


cdef int drive_rope(const Rope* rope, Turn turn, int size, Stage* stage) except -1:
    cdef RopeJob job
    job.rope, job.turn = rope, turn
    cdef const Py_ssize_t* strides = open_job(&job.staged, stage)
    cdef Py_ssize_t rows = plan_rope(&job, strides, size)
    cdef Py_ssize_t tile_bytes = 0 if stage.only_copies else rows * job.pitch + 63 & -64
    try:
        return run_job(&job.staged, run_rope, job.staged.layout.scratch_bytes + tile_bytes)
    finally:
        free_layout(&job.staged.layout)
