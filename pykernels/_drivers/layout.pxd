from pykernels._arrays.axes cimport MAX_DIMS, divide_up
from pykernels._drivers.code cimport MAX_SLOTS, Code
from pykernels._drivers.parallel cimport Parallel
from pykernels._drivers.work cimport MAX_ARRAYS, Work
from pykernels._kernels.chunks.call cimport Plane


cdef enum:
    SHORT_ROW_ITEMS = 72       # below this, a partial vector in each row costs more than transposing
    WHOLE_ROW_ITEMS = 1 << 18  # lines that fit a tile are reduced in one visit; longer ones take a pass a reduction


cdef struct Span:
    int first
    int stop


cdef struct Layout:
    int ndim
    int cut
    Span kept
    Span reduced
    bint columns  # lines are the columns of a tile
    bint split    # a line spans several tiles
    bint empty    # lines have no elements; `shape` has 1 for their axes
    bint stream
    bint is_large
    bint spreads  # its prefetching
    Py_ssize_t shape[MAX_DIMS]
    Py_ssize_t box[MAX_DIMS]
    char* data[MAX_ARRAYS]
    Py_ssize_t* strides[MAX_ARRAYS]  # on the heap: room for the most arrays and axes would strain a small stack
    bint direct[MAX_ARRAYS]  # kernels reach it in place, as `plane`; the others are copied to scratch and back
    Plane plane[MAX_ARRAYS]
    Py_ssize_t offset[MAX_SLOTS]  # in a thread's scratch
    Py_ssize_t scratch_bytes


cdef int lay_out(Layout* layout, const Code* code, const Work* work, Parallel* owner) except -1
cdef void allot_scratch(Layout* layout, const Code* code, bint stream) noexcept nogil

# The parts of `lay_out`, for drivers that choose their own tiles.
cdef Py_ssize_t* open_layout(Layout* layout, const Code* code, const Work* work, Parallel* owner) except NULL
cdef Span append_axes(
    Layout* layout, const Code* code, const Work* work, const Py_ssize_t* strides, const int* axes, int ndim,
    bint reduced,
) noexcept nogil
cdef Py_ssize_t fill_box(Layout* layout, int first, int stop, Py_ssize_t budget) noexcept nogil
cdef bint find_planes(Layout* layout, const Code* code, const Work* work) noexcept nogil


cdef inline Py_ssize_t count_tiles(const Layout* layout, Span axes) noexcept nogil:
    cdef Py_ssize_t count = 1
    cdef int d
    for d in range(axes.first, axes.stop):
        if layout.box[d] < layout.shape[d]:
            count *= divide_up(layout.shape[d], layout.box[d])
    return count


cdef inline Py_ssize_t count_tasks(const Layout* layout) noexcept nogil:
    return count_tiles(layout, Span(0, layout.ndim))


cdef inline bint is_beyond_cache(const Code* code, const Work* work) noexcept nogil:
    # Less is probably in the L2 cache, and needs no prefetching.
    return work.size * 4 * code.moving_count > 1 << 20


cdef inline bint early_is_result(const Layout* layout) noexcept nogil:
    return not layout.stream and not layout.split


cdef inline bint is_transposed(const Code* code, const Work* work, Py_ssize_t length) noexcept nogil:
    # Short rows are, so that a vector spans lines and no lane is idle.
    cdef bint is_short = length < 4 * code.lanes or length < SHORT_ROW_ITEMS and length % code.lanes != 0
    return is_short and work.size >= 8 * length
