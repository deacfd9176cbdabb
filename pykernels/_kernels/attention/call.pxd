# What the driver of attention hands to the kernels: a tile of queries that share their keys and values.
from pykernels._kernels.input cimport Input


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


cdef struct Queries:
    # A tile: `heads` heads of one group, at each of `rows` rows.
    const Attention* call
    const Py_ssize_t* leading  # its index along the leading axes
    Py_ssize_t kv_head, first_head, first_row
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
