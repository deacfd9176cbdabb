# What the driver of attention hands to the kernels: a tile of queries that share their keys and values.
from pykernels._products.source cimport Row, Source


cdef enum:
    QUERIES = 64  # in a tile, at most
    KEYS = 64     # in a block


cdef struct Attention:
    # Every source has the axes (..., heads, rows, last), and a stride of zero where it is broadcast.
    Source q, k, v, mask, scales  # the last two have no axes if they are missing
    double scale
    bint causal
    bint mask_is_added
    Py_ssize_t rows, columns, size, width
    Py_ssize_t group  # heads that share keys
    # The driver chooses these, from the shapes alone.
    int queries       # in a full tile
    Py_ssize_t part   # keys whose sums are made apart, and then merged in order


cdef struct Queries:
    const Attention* call
    # The tile. Its queries are `heads` heads at each of `rows` rows.
    const Py_ssize_t* leading  # its place along the leading axes
    Py_ssize_t shared, first_head, first_row
    int heads, rows
    char* scratch


cdef struct Needs:
    Py_ssize_t scratch_bytes
    Py_ssize_t part_bytes
    Py_ssize_t pitch  # of the result's rows, which start the scratch


cdef struct AttentionKernels:
    Needs (*needs)(const Attention* call) noexcept nogil
    # These return flags. `parts` is NULL, or holds every part's sums, one after the other.
    int (*sum_part)(const Queries* queries, Py_ssize_t part, char* sums) noexcept nogil
    int (*attend)(const Queries* queries, char* parts) noexcept nogil
