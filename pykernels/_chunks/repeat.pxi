# Included, as are the loops that call it: a .pxd holds only inline functions, and all kernels share one copy of this.
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef void repeat_item(char* to, const char* item, Py_ssize_t size, Py_ssize_t nbytes) noexcept nogil:
    # Fills whole pieces of 16 bytes.
    cdef uint64_t[2] pattern
    cdef Py_ssize_t i
    if size == 16:
        memcpy(pattern, item, 16)
    else:
        pattern[0] = pattern[1] = (
            (<const uint8_t*>item)[0] * 0x0101010101010101ULL if size == 1
            else (<const uint16_t*>item)[0] * 0x0001000100010001ULL if size == 2
            else (<const uint32_t*>item)[0] * 0x0000000100000001ULL if size == 4
            else (<const uint64_t*>item)[0]
        )
    for i in range((nbytes + 15) // 16):
        (<uint64_t*>to)[2 * i], (<uint64_t*>to)[2 * i + 1] = pattern[0], pattern[1]
