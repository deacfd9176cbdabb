# Reading the weights that are to be packed: BLOCK_INPUTS at a time, for one output in each lane of a vector.
from libc.string cimport memset

from pykernels._kernels.input cimport Input, Row, decode_row, first_row, moved
from pykernels._kernels.panels cimport Panels, padded
from pykernels._kernels.simd.simd cimport (
    LANES, any_lane, bits, from_bits, isplat, ivec, load, not_equal, splat, store, transpose4,
)
from pykernels._runtime.watch cimport Watch, is_interrupted
from pykernels._weights.unpacking cimport BLOCK_INPUTS, unpack_block


cdef struct Scratch:
    float lanes[BLOCK_INPUTS * LANES]  # [input][lane]
    float rows[LANES * BLOCK_INPUTS]   # [lane][input]
    double wide[BLOCK_INPUTS]


cdef struct Packing:
    const Panels* panels   # to fill
    Input weights          # (outputs, inputs)
    const Panels* repacks  # if not NULL, the weights are these, and `weights` only decodes what they unpack to
    Watch* watch
    bint rounds            # to integers, with scales that it chooses
    # `read_lanes`, of which one copy serves all callers.
    bint (*read)(const Packing*, Py_ssize_t output, Py_ssize_t first, Scratch*, char* to, int pitch) noexcept nogil


cdef inline bint stops_at(const Packing* job, Py_ssize_t first) noexcept nogil:
    # Whether Ctrl-C ends a loop along very long rows at this input.
    return first and first % (64 * BLOCK_INPUTS) == 0 and is_interrupted(job.watch)


cdef inline void decode_rows(
    const Packing* job, Py_ssize_t output, Py_ssize_t first, Py_ssize_t count, Scratch* scratch
) noexcept nogil:
    # Into `scratch.rows`, padded with zeros.
    cdef const Input* x = &job.weights
    cdef Py_ssize_t lane, rows = max(min(job.panels.outputs - output, <Py_ssize_t>LANES), 0)
    if rows < LANES or count < padded(count):
        memset(scratch.rows, 0, sizeof(scratch.rows))
    if not job.repacks:
        x.decode(x, moved(x, first_row(x), 0, output), 0, rows, first, count, scratch.rows, 4 * BLOCK_INPUTS)
        return
    for lane in range(rows):
        unpack_block(job.repacks, output + lane, first, count, &scratch.wide[0])
        decode_row(x, Row(<const char*>scratch.wide, 0), 0, count, scratch.rows + lane * BLOCK_INPUTS)


cdef inline ivec fault(const char* floats) noexcept nogil:
    # Zero where they are finite, and NaN's bits elsewhere.
    return bits(load(floats) - load(floats))


cdef inline bint read_lanes(
    const Packing* job, Py_ssize_t output, Py_ssize_t first, Scratch* scratch, char* to, int pitch
) noexcept nogil:
    # Writes a vector for each input, `pitch` bytes apart. Returns whether some weight is NaN or infinite.
    cdef Py_ssize_t i, count = min(<Py_ssize_t>BLOCK_INPUTS, job.panels.inputs - first), whole = padded(count)
    cdef Py_ssize_t row_stride = job.weights.strides[0], column_stride = job.weights.strides[1]
    cdef const char* corner = job.weights.data + output * row_stride + first * column_stride
    cdef const char* item
    cdef ivec faults = isplat(0)
    cdef bint is_whole = count == whole and output + LANES <= job.panels.outputs
    if not (job.weights.is_copied and is_whole and (column_stride == 4 or row_stride == 4)):
        decode_rows(job, output, first, count, scratch)
        corner, row_stride, column_stride = <const char*>scratch.rows, 4 * BLOCK_INPUTS, 4
    if column_stride == 4:
        for i from 0 <= i < whole by LANES:
            item = corner + 4 * i
            faults |= fault(item) | fault(item + row_stride)
            faults |= fault(item + 2 * row_stride) | fault(item + 3 * row_stride)
            transpose4(to + i * pitch, pitch, item, row_stride)
    else:
        for i in range(whole):
            item = corner + i * column_stride
            faults |= fault(item)
            store(to + i * pitch, load(item))
    return any_lane(not_equal(from_bits(faults), splat(0)))
