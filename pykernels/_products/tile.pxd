# What the driver of a dense layer hands to a product kernel: some rows of x, and a strip of the outputs.
from libc.stdint cimport int32_t

from pykernels._arrays.panels cimport PANEL, Panels
from pykernels._products.source cimport Row, Source


cdef enum:
    STRIP = 64          # outputs in a tile: four panels
    MOST_ROWS = 192
    REAL_BLOCK = 64     # inputs whose weights stay in the L1 cache while all the rows pass
    BYTE_BLOCK = 256
    LONG_SUM = 4096     # inputs whose real sums are made apart, so that the error of longer rows stays small
    SHORTEST_RUN = 32   # inputs that share a scale


ctypedef void (*Widen)(const Panels* weights, Py_ssize_t panel, Py_ssize_t first, int count, float* to) noexcept nogil


cdef struct Layer:
    const Panels* weights
    Source x
    bint rounds               # a float x, to bytes
    int input_bytes           # that an input takes in the scratch, at most: 2 for products of bytes
    int sum_bytes             # 4 or 8
    const double* step_bias   # NULL, or an integer bias in steps of both scales
    Widen widen


cdef struct Tile:
    const Layer* layer
    Py_ssize_t first_row
    Py_ssize_t rows
    Py_ssize_t first_output
    int outputs               # the sums of the strip's others are not needed
    Py_ssize_t segment        # inputs of x that the scratch has room for
    Py_ssize_t ready_row      # what it holds now
    Py_ssize_t ready_input
    # Scratch.
    Row* row
    char* x                   # [block][row][input]
    float* row_scales         # of a float x that is rounded a row at a time
    double* row_totals        # of each row's bytes
    float* x_scales           # [run][row]
    int32_t* x_totals
    char* widened
    char* partial             # [row][output], as are the next two
    double* totals
    char* sums                # the result

ctypedef void (*Product)(Tile* tile) noexcept nogil


cdef inline Py_ssize_t strip_panel(const Panels* weights, Py_ssize_t first_output, int place) noexcept nogil:
    # Past the last panel it is done again, and those sums are not used.
    return min(<size_t>first_output // PANEL + place, <size_t>(weights.outputs - 1) // PANEL)
