# The float GEMM's microkernel: a few rows of x by a few vectors of outputs, over one run of inputs.
from pykernels._kernels.chunks.access cimport for_each
from pykernels._kernels.gemm.call cimport FLOAT_BLOCK, STRIP
from pykernels._kernels.gemm.strips cimport PANELS, Ahead, offset_ahead, point_at
from pykernels._kernels.outer cimport add_row, clear_row
from pykernels._kernels.panels cimport INPUT_MULTIPLE, Storage, bytes_of
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.simd cimport LANES, fma, load, prefetch, real, store, vec


cdef enum:
    MOST_ROWS = 6
    MOST_VECTORS = 8


cdef inline vec weights_at(const char* lanes, int k, Storage storage) noexcept nogil:
    # Those of input k, counted on from the row of `lanes`.
    return storage.load(lanes + bytes_of(storage, k & -storage.inputs_a_lane), k & storage.inputs_a_lane - 1)


cdef inline void take_weights(int v, vec* w, const char** at, Py_ssize_t offset, int k, Storage storage) noexcept nogil:
    w[v] = weights_at(at[v] + offset, k, storage)


cdef inline void add_input(
    int k, vec* sums, const char** at, Py_ssize_t offset, const real* x, int rows, int vectors, Storage storage
) noexcept nogil:
    cdef vec[MOST_VECTORS] w
    for_each(vectors, take_weights, &w[0], at, offset, k, storage)
    for_each(rows, add_row, sums, &w[0], x + k, FLOAT_BLOCK, vectors)


cdef enum Update:
    # What becomes of a run's sums.
    STORED, ADDED, SCALED_AND_ADDED


cdef inline void put_sum(int v, const vec* sums, real* to, const real* scales, Update update) noexcept nogil:
    to += v * LANES
    if update == SCALED_AND_ADDED:
        store(to, fma(sums[v], load(scales + v * LANES), load(to)))
    else:
        store(to, sums[v] + load(to) if update == ADDED else sums[v])


cdef inline void put_row(
    int r, const vec* sums, real* to, const real* scales, int vectors, Update update
) noexcept nogil:
    for_each(vectors, put_sum, sums + r * vectors, to + r * STRIP, scales, update)


cdef struct Run:
    # Inputs that are added up in registers, for all the rows of a tile.
    const char* panel[PANELS]
    Ahead ahead
    # The passes over a block share the prefetching of the next, as evenly as they can: a burst would stall.
    Py_ssize_t fetched, to_fetch  # bytes of each panel
    int fetch_bytes               # with each INPUT_MULTIPLE inputs
    int inputs, outputs
    Update update
    const real* scales
    const real* x
    real* sums


cdef inline void prefetch_panels(const Run* run, Py_ssize_t offset) noexcept nogil:
    cdef int p
    for p in range(PANELS):
        prefetch(run.ahead.panel[p] + offset)


cdef inline int vectors_at_once(int rows, int outputs) noexcept nogil:
    return min(8 if rows == 1 else 4 if REGISTERS == 32 or rows == 2 else 2, outputs // LANES)


cdef inline void microkernel(
    Run* run, Py_ssize_t row, Py_ssize_t stop, int rows, Storage storage, int outputs
) noexcept nogil:
    # `rows`, `storage` and `outputs`, the most at a time, are constants.
    cdef int first, vectors = vectors_at_once(rows, outputs)
    cdef vec[MOST_ROWS * 4] sums
    cdef const char* at[MOST_VECTORS]
    cdef Py_ssize_t offset, until, fetched = run.fetched
    cdef const real* x
    cdef const real* x_stop
    cdef real* to
    while row < stop:
        first = 0
        while first < run.outputs:
            for_each(vectors, point_at, at, run.panel, first, storage.lane_bytes)
            for_each(rows, clear_row, &sums[0], vectors)
            x, offset, until = run.x + row * FLOAT_BLOCK, 0, fetched
            x_stop = x + run.inputs
            while True:
                until = min(until + run.fetch_bytes, run.to_fetch)
                while fetched < until:
                    prefetch_panels(run, offset_ahead(&run.ahead, fetched))
                    fetched += 64
                for_each(INPUT_MULTIPLE, add_input, &sums[0], at, offset, x, rows, vectors, storage)
                x += INPUT_MULTIPLE
                offset += bytes_of(storage, INPUT_MULTIPLE)
                if x == x_stop:
                    break
            to = run.sums + row * STRIP + first
            if rows == MOST_ROWS and run.update == ADDED:
                for_each(rows, put_row, &sums[0], to, run.scales, vectors, ADDED)
            elif run.update == STORED:
                for_each(rows, put_row, &sums[0], to, run.scales, vectors, STORED)
            else:
                for_each(rows, put_row, &sums[0], to, run.scales + first, vectors, SCALED_AND_ADDED)
            first += vectors * LANES
        row += rows
    run.fetched = fetched


cdef inline void multiply_few(Run* run, Py_ssize_t row, int rows, Storage storage) noexcept nogil:
    if rows == 1:
        microkernel(run, row, row + 1, 1, storage, STRIP)
    elif rows == 2:
        microkernel(run, row, row + 1, 2, storage, STRIP)
    elif rows == 3:
        microkernel(run, row, row + 1, 3, storage, STRIP)
    else:
        microkernel(run, row, row + 1, 4, storage, STRIP)
