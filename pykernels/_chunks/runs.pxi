# The row loop of the scalar kernels, whose inner loops take contiguous runs only, and the table lookups.
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t

from pykernels._chunks.call cimport Call
from pykernels._simd.simd cimport lookup_bytes

include "repeat.pxi"

ctypedef int (*Run)(char* out, const char** source, Py_ssize_t count) noexcept nogil

cdef enum:
    REPEAT_BYTES = 2048


cdef int run_rows(const Call* call, Run run, const char* sizes, int whole) noexcept nogil:
    # `sizes` has a byte for the result's item size and then one for each argument's, and ends in zero.
    # Only the first `whole` arguments are read as runs.
    cdef uint64_t[3][REPEAT_BYTES >> 3] repeated
    cdef const char* source[3]
    cdef const char* item
    cdef Py_ssize_t row, done, block = call.width
    cdef int k, arity = 0, status = 0
    while sizes[arity + 1]:
        if arity < whole and call.arg[arity].step == 0 and block * sizes[arity + 1] > REPEAT_BYTES:
            block = REPEAT_BYTES // sizes[arity + 1]
        arity += 1
    for row in range(call.rows):
        done = 0
        while done < call.width:
            for k in range(arity):
                item = call.arg[k].data + row * call.arg[k].pitch
                source[k] = item + done * sizes[k + 1] * call.arg[k].step
                if k < whole and call.arg[k].step == 0:
                    source[k] = <const char*>repeated[k]
                    if done == 0 and (row == 0 or call.arg[k].pitch):
                        repeat_item(<char*>repeated[k], item, sizes[k + 1], block * sizes[k + 1])
            status |= run(call.out.data + row * call.out.pitch + done * sizes[0], source, min(block, call.width - done))
            done += block
    return status


ctypedef fused index:
    uint8_t
    uint16_t

ctypedef fused entry:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline int look_up(const Call* call, const index* x, entry* out) noexcept nogil:
    # The second argument is the table's address.
    cdef const entry* table = (<const entry**>call.arg[1].data)[0]
    cdef Py_ssize_t row, done, i, width = call.width, step = call.arg[0].step
    cdef entry[8] found
    for row in range(call.rows):
        x = <const index*>(call.arg[0].data + row * call.arg[0].pitch)
        out = <entry*>(call.out.data + row * call.out.pitch)
        done = 0
        if index is uint8_t and entry is uint8_t:
            done = lookup_bytes(out, x, width * step, table)
        while step and done + 8 <= width:
            for i in range(8):
                found[i] = table[x[done + i]]
            for i in range(8):
                out[done + i] = found[i]
            done += 8
        for i in range(done, width):
            out[i] = table[x[i * step]]
    return 0
