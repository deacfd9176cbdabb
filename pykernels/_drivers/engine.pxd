# Runs a program of chunk kernels over arrays.
from libc.stdint cimport uint64_t

from pykernels._chunks.call cimport MAX_ARGUMENTS, Kernel


cdef enum:
    MAX_DIMS = 66       # NumPy's limit, and a stand-in each for the kept and the reduced axes
    MAX_OPERANDS = 48   # the result included
    MAX_SLOTS = 256
    MAX_STAGES = 3

cdef enum Level:
    SCALAR  # one value a call
    LINE    # one value for each line that is reduced
    TILE    # one value an element

cdef enum Reduction:
    NO_REDUCTION
    MAXIMUM
    SUM

ctypedef uint64_t[2] Scalar


cdef struct View:
    char* data
    int ndim
    const Py_ssize_t* shape
    const Py_ssize_t* strides
    bint aligned
    bint dense  # C-contiguous


cdef struct Work:
    # The operands of one call, then its result.
    View view[MAX_OPERANDS]
    int ndim
    Py_ssize_t shape[MAX_DIMS]  # broadcast
    Py_ssize_t size
    uint64_t reduced            # a bit for each axis
    bint squeezed               # the result lacks the reduced axes
    bint may_stream             # the result's memory is not in the caches already


cdef struct Step:
    Kernel kernel
    Kernel row_kernel   # faster, if the arguments in `uniform` have one value a row
    unsigned uniform
    Level level
    Reduction reduction
    int arity
    int arg[MAX_ARGUMENTS]  # slots; -1 stands for none
    int out
    int totals[2]
    int limits
    bint flush
    bint may_shrink     # where every argument is broadcast, the result may stay broadcast too


cdef struct Slot:
    Level level
    int size


cdef struct Code:
    # Slots are the operands, the result, and then constants and temporaries. Steps are the prologue, which works on
    # scalars, and then the stages: a tile that raises the alarm in one stage is run again by the next.
    Step* steps
    Slot* slots
    Scalar* constants
    int result
    int slot_count
    int stage_count
    int stage_start[MAX_STAGES + 1]
    int early           # a temporary that may live in the result's memory
    int length          # the scalar that receives a line's length
    int tile_items
    bint along_axis
    bint rows_only      # a step has limits
    bint single         # one step, so nothing needs to stay in the cache
    bint bound_by_memory
    int lanes
    double nanoseconds  # an element, roughly


cdef class Routine:
    cdef Code code
    cdef int run(self, const Work* work) except -1
    cdef tuple describe(self, const Work* work)

cdef void order_axes(const Py_ssize_t* strides, int count, int* axes, int ndim) noexcept nogil
cdef void broadcast_strides(const View* view, const Work* work, bint squeezed, Py_ssize_t* strides) noexcept nogil
