# The float GEMM's microkernel: a few rows of x by a few vectors of outputs, over one block of inputs.
from pykernels._kernels.chunks.access cimport for_each, real_code
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.gemm.call cimport MOST_ROWS, STRIP, OutputStage
from pykernels._kernels.gemm.output cimport add_plane, finish, prefetch_rows, store_row
from pykernels._kernels.gemm.strips cimport PANELS, Ahead, fetch_in_step, fetch_until, point_at
from pykernels._kernels.outer cimport add_row, clear_row
from pykernels._kernels.panels cimport INPUT_MULTIPLE, Storage, bytes_of
from pykernels._kernels.simd.dot cimport REGISTERS
from pykernels._kernels.simd.simd cimport LANES, fma, load, real, vec


cdef enum:
    MOST_VECTORS = 8


cdef enum Reading:  # of x
    PLAIN, JOINED_PIECES, LISTED_ROWS


cdef struct Block:
    # Inputs for all the rows of a tile. Each run of them is added up in registers, and then to the row's sums.
    const char* panel[PANELS]
    Ahead ahead
    int inputs, outputs, run_length
    bint is_first                 # the sums hold nothing yet
    const real* scales            # [run][output] for integer weights, whose sums start as zeros; else NULL
    const char** sources          # a pointer for each row
    Py_ssize_t first              # the block's first input in those
    Py_ssize_t piece              # for JOINED_PIECES, their inputs and their offsets
    const Py_ssize_t* offsets
    const short* listed           # for LISTED_ROWS
    real* sums
    const OutputStage* stage      # NULL, unless the block is the last and tiles of MOST_ROWS write their results
    const real* totals            # of the earlier long sums, or NULL


cdef inline vec weights_at(const char* lanes, int k, Storage storage) noexcept nogil:
    # Those of input k, counted on from the row of `lanes`.
    return storage.load(lanes + bytes_of(storage, k & -storage.inputs_a_lane), k & storage.inputs_a_lane - 1)


cdef inline void take_weights(int v, vec* w, const char** at, Py_ssize_t offset, int k, Storage storage) noexcept nogil:
    w[v] = weights_at(at[v] + offset, k, storage)


cdef inline void add_row_at(
    int r, vec* sums, const vec* w, const real** x, Py_ssize_t input, int vectors
) noexcept nogil:
    add_row(0, sums + r * vectors, w, x[r] + input, 0, vectors)


cdef inline void add_input(
    int k, vec* sums, const char** at, Py_ssize_t offset, const real** x, Py_ssize_t input, int rows, int vectors,
    Storage storage,
) noexcept nogil:
    cdef vec[MOST_VECTORS] w
    for_each(vectors, take_weights, &w[0], at, offset, k, storage)
    for_each(rows, add_row_at, sums, &w[0], x, input + k, vectors)


cdef inline void take_row(int r, const real** x, const char** sources, Py_ssize_t first) noexcept nogil:
    x[r] = <const real*>sources[r] + first


cdef inline void take_listed_row(int r, const real** x, const Block* block, Py_ssize_t row) noexcept nogil:
    x[r] = <const real*>block.sources[block.listed[row + r]] + block.first


cdef inline void add_to_listed_row(
    int r, vec* sums, const Block* block, Py_ssize_t row, int first, int vectors
) noexcept nogil:
    cdef Plane to = Plane(<char*>(block.sums + block.listed[row + r] * STRIP + first), 0, 1)
    add_plane(r, sums, to, vectors, LANES)
    store_row(r, sums, to, vectors, LANES)


cdef inline void scale_vector(int v, vec* sums, const real* before, const real* scales) noexcept nogil:
    sums[v] = fma(sums[v], load(scales + v * LANES), load(before + v * LANES))


cdef inline void scale_row(int r, vec* sums, const real* before, const real* scales, int vectors) noexcept nogil:
    for_each(vectors, scale_vector, sums + r * vectors, before + r * STRIP, scales)


cdef inline int vectors_at_once(int rows, int outputs) noexcept nogil:
    return min(8 if rows == 1 else 4 if REGISTERS == 32 or rows == 2 else 2, outputs // LANES)


cdef inline void microkernel(
    Block* block, Py_ssize_t row, Py_ssize_t stop, int first_output, int stop_output, int rows, Storage storage,
    int outputs, Reading reading,
) noexcept nogil:
    # All from `rows` on are constants. `outputs` are the most at a time.
    cdef int first, vectors = min(vectors_at_once(rows, outputs), 4 if storage.zero and REGISTERS == 16 else 8)
    cdef bint is_native = storage.code == real_code(), has_pieces = reading == JOINED_PIECES
    cdef vec[MOST_ROWS * 4] sums
    cdef const char* at[MOST_VECTORS]
    cdef const real* x[MOST_ROWS]
    cdef const real* scales
    cdef Py_ssize_t k, start, end, offset, until, piece_end, stop_at, skew, fetched = block.ahead.fetched
    cdef const Py_ssize_t* piece
    cdef Plane to
    while row < stop:
        if reading == LISTED_ROWS:
            for_each(rows, take_listed_row, &x[0], block, row)
        else:
            for_each(rows, take_row, &x[0], block.sources + row, block.first)
        first = first_output
        while first < stop_output:
            for_each(vectors, point_at, at, block.panel, first, storage.lane_bytes)
            to = Plane(<char*>(block.sums + row * STRIP + first), STRIP * sizeof(real), 1)
            k, offset, until, scales = 0, 0, fetched, block.scales + first
            if rows == MOST_ROWS and block.stage:
                prefetch_rows(block.stage, row + rows, first, rows, vectors)
            piece, piece_end, skew = block.offsets, block.piece, 0
            while True:
                for_each(rows, clear_row, &sums[0], vectors)
                start, end = k, min(k + block.run_length, <Py_ssize_t>block.inputs)
                while k < end:
                    if has_pieces and k == piece_end:
                        piece, piece_end = piece + 1, piece_end + block.piece
                        skew = (piece[0] - block.offsets[0]) // <int>sizeof(real) - k
                    stop_at = min(end, piece_end) if has_pieces else end
                    while k + INPUT_MULTIPLE <= stop_at:
                        if rows == 1 and vectors * LANES == STRIP:
                            fetch_in_step(&block.ahead, offset, bytes_of(storage, INPUT_MULTIPLE))
                        elif vectors > 2 or fetched < block.ahead.to_fetch:
                            until += block.ahead.pace
                            fetched = fetch_until(&block.ahead, fetched, until)
                        for_each(
                            INPUT_MULTIPLE, add_input, &sums[0], at, offset, &x[0], k + skew, rows, vectors, storage
                        )
                        k, offset = k + INPUT_MULTIPLE, offset + bytes_of(storage, INPUT_MULTIPLE)
                    while is_native and k < stop_at:  # other storages get an x that is padded with zeros
                        add_input(0, sums, at, offset, x, k + skew, rows, vectors, storage)
                        k, offset = k + 1, offset + bytes_of(storage, 1)
                    if not has_pieces:
                        break
                if reading == LISTED_ROWS:
                    for_each(rows, add_to_listed_row, &sums[0], block, row, first, vectors)
                    if k == block.inputs:
                        break
                    continue
                if (is_native or storage.zero != 0) and block.scales != NULL:
                    for_each(rows, scale_row, &sums[0], <const real*>to.data, scales, vectors)
                    scales += STRIP
                elif start or not block.is_first:
                    for_each(rows, add_plane, &sums[0], to, vectors, LANES)
                if rows == MOST_ROWS and k == block.inputs and block.stage != NULL:
                    if block.totals:
                        to.data = <char*>(block.totals + row * STRIP + first)
                        for_each(rows, add_plane, &sums[0], to, vectors, LANES)
                    finish(sums, block.stage, row, first, rows, vectors, LANES)
                    break
                for_each(rows, store_row, &sums[0], to, vectors, LANES)
                if k == block.inputs:
                    break
            first += vectors * LANES
        row += rows
    block.ahead.fetched = fetched


cdef inline void multiply_few(Block* block, Py_ssize_t row, int rows, Storage storage) noexcept nogil:
    if rows == 1:
        microkernel(block, row, row + 1, 0, block.outputs, 1, storage, STRIP, PLAIN)
    elif rows == 2:
        microkernel(block, row, row + 1, 0, block.outputs, 2, storage, STRIP, PLAIN)
    elif rows == 3:
        microkernel(block, row, row + 1, 0, block.outputs, 3, storage, STRIP, PLAIN)
    elif rows == 4 or storage.code != real_code():
        microkernel(block, row, row + 1, 0, block.outputs, 4, storage, STRIP, PLAIN)
    else:
        microkernel(block, row, row + 1, 0, block.outputs, 5, storage, STRIP, PLAIN)
