# What the driver of attention hands to the kernels: a tile of queries that share their keys and values.
from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._kernels.input cimport Input, Row
from pykernels._runtime.watch cimport Watch


cdef enum:
    QUERIES = 64  # in a tile, at most
    KEYS = 64     # in a block


cdef struct Attention:
    Input q, k, v, mask, scale  # each has the axes (..., heads, rows, last)
    double common_scale         # where `scale` is missing
    bint causal
    bint mask_is_added
    Py_ssize_t q_len, kv_len, head_dim, v_dim
    Py_ssize_t group            # heads of q that share a head of k and v
    # The driver chooses these, from the shapes alone.
    int queries                 # in a full tile
    Py_ssize_t part_keys        # the keys are cut into parts, whose sums are made apart and then merged in order
    # Tiles have axes of their own. Those before `row_axis` choose the keys. Then come the rows of q, the leading axes
    # along which k and v are broadcast, and last, as `head_axis`, the heads of a group.
    int row_axis, head_axis
    int operand_axis[MAX_DIMS]  # for each of those
    Watch* watch


cdef struct Copied:
    # How much of one head's keys or values a thread has copied, for its next tiles. It starts as zeros.
    Row first
    Py_ssize_t rows


cdef struct Queries:
    # A tile: a box of queries, along the axes from `row_axis` to `head_axis`.
    const Attention* call
    const Py_ssize_t* index  # of its first query
    const Py_ssize_t* extent
    char* scratch
    Copied* copied           # two: of the keys, and of the values


cdef struct Needs:
    Py_ssize_t scratch_bytes
    Py_ssize_t part_bytes
    Py_ssize_t pitch  # of the result's rows, which start the scratch


cdef struct AttentionKernels:
    Needs (*needs)(const Attention* call) noexcept nogil
    # These return flags. `parts` is NULL, or holds every part's sums, one after the other.
    int (*sum_part)(const Queries* queries, Py_ssize_t part, char* sums) noexcept nogil
    int (*attend)(const Queries* queries, char* parts) noexcept nogil
