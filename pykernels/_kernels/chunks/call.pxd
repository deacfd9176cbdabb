# What a driver hands to a chunk kernel.
from pykernels._kernels.stretches.call cimport MOST_OPERANDS, Stretch


cdef enum:
    MAX_ARGUMENTS = 8  # but for a stretch
    STREAMS = 4

# The flags that a kernel returns.
cdef enum:
    CHECK_FAILED = 1     # the tile must be run again, by the program's next fallback
    DIVIDED_BY_ZERO = 2
    SUSPECT_MASK = 4     # an integer mask has an entry below -1
    NEGATIVE_EXPONENT = 8


cdef struct Plane:
    # Item (row, i) is at data + row * pitch + i * stride * itemsize.
    char* data
    Py_ssize_t pitch
    Py_ssize_t stride  # 1, or 0 for one value a row


cdef struct KernelCall:
    Py_ssize_t rows
    Py_ssize_t width
    Plane out
    Plane ahead[2]        # memory that is needed next: costly kernels prefetch it as they go
    # If `next_stride` is not 0, kernels prefetch these instead, and move on by that many bytes for each four vectors.
    const char* next[STREAMS]
    Py_ssize_t next_stride
    bint stream           # write `out` past the caches
    # Reductions only.
    bint columns          # lines are the plane's columns, not its rows
    char* totals[2]       # one value a line
    const float* limits   # NULL, or how many items of each row take part
    Py_ssize_t part       # of the lines, where a program has sums across them
    # Stretches only.
    const Stretch* stretch
    bint is_uncached      # its arrays are large, and no other kernel prefetches them
    Plane arg[MOST_OPERANDS]

ctypedef int (*Kernel)(const KernelCall* call) noexcept nogil
