# The driver for any layout: each thread takes a run of tiles, and works through its own row of scratch.

cdef struct Job:
    const Code* code
    const Layout* layout
    Scalar* scalars
    void* extra

ctypedef int (*Share)(Worker* w, void* extra, Py_ssize_t first, Py_ssize_t stop) noexcept nogil


cdef int work_share(const Job* job, Share share, Py_ssize_t first, Py_ssize_t stop, uint8_t* scratch) noexcept nogil:
    cdef Worker w
    start_worker(&w, job.code, job.layout, job.scalars, <char*>scratch)
    cdef uint64_t before = w.mode
    cdef int status = share(&w, job.extra, first, stop)
    restore_mode(before)
    if job.layout.stream:
        fence()
    return status


cdef int spread(const Job* job, Share share, Py_ssize_t count, uint8_t[:, ::1] scratch, Shift* shift) noexcept nogil:
    cdef int thread, status = 0, threads = shift.threads
    cdef Py_ssize_t first, stop
    if threads == 1:
        return work_share(job, share, 0, count, &scratch[0, 0])
    for thread in prange(threads, num_threads=threads, schedule="static"):
        first, stop = (count * thread + threads - 1) // threads, (count * (thread + 1) + threads - 1) // threads
        team.clock_in(shift, thread)
        status |= work_share(job, share, first, stop, &scratch[thread, 0])
        team.clock_out(shift, thread)
    return status


cdef int run_whole_tiles(Worker* w, void* extra, Py_ssize_t first, Py_ssize_t stop) noexcept nogil:
    cdef int status = 0
    seek(w, w.layout.reduced, 0)
    seek(w, w.layout.kept, first)
    for _ in range(stop - first):
        status |= run_tile(w)
        advance(w, w.layout.kept)
    return status
