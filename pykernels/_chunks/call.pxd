# What a driver hands to a chunk kernel.

cdef enum:
    MAX_ARGUMENTS = 8
    STREAMS = 4

# What a kernel returns.
cdef enum:
    ALARM = 1            # a check failed: run the tile again on the next, more careful, steps
    DIVIDED_BY_ZERO = 2
    SUSPECT_MASK = 4     # an integer mask has an entry below -1


cdef struct Plane:
    # Item (row, i) is at data + row * pitch + i * step * itemsize.
    char* data
    Py_ssize_t pitch
    Py_ssize_t step  # 1, or 0 for one value a row


cdef struct Call:
    Py_ssize_t rows
    Py_ssize_t width
    Plane out
    Plane arg[MAX_ARGUMENTS]
    Plane ahead[2]        # memory that is needed next: costly kernels prefetch it as they go
    # If the step is not 0, kernels prefetch these instead, and move on by that many bytes for each four vectors.
    const char* next[STREAMS]
    Py_ssize_t next_step
    bint stream           # write `out` past the caches
    # Reductions only.
    bint columns          # lines are the plane's columns, not its rows
    char* totals[2]       # one value a line
    const float* limits   # NULL, or how many items of each row take part
    Py_ssize_t part       # of the lines, where a program has sums across them

ctypedef int (*Kernel)(const Call* call) noexcept nogil
