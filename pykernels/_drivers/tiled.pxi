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


cdef int run_whole_tiles(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil:
    cdef Worker w
    cdef int status = 0
    start_worker(&w, <const TileJob*>job, scratch)
    seek(&w, w.layout.reduced, 0)
    seek(&w, w.layout.kept, first)
    for _ in range(stop - first):
        fetch_tile(&w)
        status |= run_stages(&w)
        advance(&w, w.layout.kept)
    stop_worker(&w)
    return status
