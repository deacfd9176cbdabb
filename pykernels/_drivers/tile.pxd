from libc.stdint cimport uint8_t, uint64_t

from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._drivers.code cimport MAX_SLOTS, Code, Instruction, Scalar
from pykernels._drivers.layout cimport Layout, Span
from pykernels._drivers.prefetch cimport Prefetcher
from pykernels._drivers.work cimport MAX_ARRAYS
from pykernels._kernels.chunks.call cimport KernelCall, Plane
from pykernels._runtime.watch cimport Watch


cdef struct TileJob:
    const Code* code
    const Layout* layout
    Scalar* scalars
    Watch* watch


cdef struct Fetched:
    # Where the contents of a scratch tile came from, so that a broadcast operand is copied once.
    char* source
    Py_ssize_t rows
    Py_ssize_t width


cdef struct Worker:
    const Code* code
    const Layout* layout
    Plane plane[MAX_SLOTS]
    Fetched fetched[MAX_ARRAYS]
    Py_ssize_t index[MAX_DIMS]   # the tile's first element
    Py_ssize_t extent[MAX_DIMS]
    Py_ssize_t line_extent[MAX_DIMS]
    Py_ssize_t rows
    Py_ssize_t width
    Py_ssize_t lines
    KernelCall call
    Prefetcher prefetcher
    bint writes                  # the tiles that it runs are put
    uint64_t mode


cdef void start_worker(Worker* w, const TileJob* job, uint8_t[::1] memory) noexcept nogil
cdef void seek(Worker* w, Span axes, Py_ssize_t ordinal) noexcept nogil
cdef void fetch_tile(Worker* w) noexcept nogil
cdef void put_tile(Worker* w, bint with_lines) noexcept nogil
cdef int run_instruction(Worker* w, const Instruction* instruction) noexcept nogil
cdef int run_paths(Worker* w) noexcept nogil
cdef int run_tiles(void* job, Py_ssize_t first, Py_ssize_t stop, uint8_t[::1] scratch) noexcept nogil


cdef inline void advance(Worker* w, Span axes) noexcept nogil:
    cdef int d
    for d in range(axes.stop - 1, axes.first - 1, -1):
        w.index[d] += w.layout.box[d]
        if w.index[d] < w.layout.shape[d]:
            return
        w.index[d] = 0
