# The driver for any layout whose lines fit a tile: a task is one tile.
from libc.stdint cimport uint8_t

from pykernels._chunks.call cimport ALARM
from pykernels._drivers.code cimport Code

include "tile.pxi"


cdef int run_stages(Worker* w) noexcept nogil:
    cdef const Code* code = w.code
    cdef int stage, i, status = 0
    for stage in range(code.stage_count):
        status = 0
        for i in range(code.stage_start[stage], code.stage_start[stage + 1]):
            status |= run_step(w, &code.steps[i])
            if status & ALARM:
                break
        else:
            break
    put_tile(w, True)
    return status


cdef int run_tiles(Worker* w, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef int status = 0
    seek(w, w.layout.reduced, 0)
    seek(w, w.layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(w)
        status |= run_stages(w)
        advance(w, w.layout.kept)
    return status


cdef int run_whole_tiles(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef Worker w
    start_worker(&w, <const TileJob*>job, scratch)
    cdef int status = run_tiles(&w, first, stop)
    stop_worker(&w)
    return status


cdef int run_line_parts(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    # Here a task is a run of tiles that add to the same sums across, in their order.
    cdef Worker w
    start_worker(&w, <const TileJob*>job, scratch)
    cdef Py_ssize_t part, tiles = count_tasks(w.layout), parts = w.code.line_parts
    cdef int status = 0
    for part in range(first, stop):
        w.call.part = part
        status |= run_tiles(&w, tiles * part // parts, tiles * (part + 1) // parts)
    stop_worker(&w)
    return status
