# The kernel that looks each element up in a table.
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t

from pykernels._kernels.chunks.call cimport KernelCall
from pykernels._kernels.simd.simd cimport lookup_bytes

ctypedef fused index:
    uint8_t
    uint16_t

ctypedef fused entry:
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline int look_up(const KernelCall* call, const index* x, entry* out) noexcept nogil:
    # The second argument is the table's address.
    cdef const entry* table = (<const entry**>call.arg[1].data)[0]
    cdef Py_ssize_t row, done, i, width = call.width, stride = call.arg[0].stride
    cdef entry[8] found
    for row in range(call.rows):
        x = <const index*>(call.arg[0].data + row * call.arg[0].pitch)
        out = <entry*>(call.out.data + row * call.out.pitch)
        done = 0
        if index is uint8_t and entry is uint8_t:
            done = -<uintptr_t>out & 63 if width * stride > 4096 else 0  # so that no store spans two cache lines
            for i in range(done):
                out[i] = table[x[i]]
            done += lookup_bytes(out + done, x + done, width * stride - done, table)
        while stride and done + 8 <= width:
            for i in range(8):
                found[i] = table[x[done + i]]
            for i in range(8):
                out[done + i] = found[i]
            done += 8
        for i in range(done, width):
            out[i] = table[x[i * stride]]
    return 0
