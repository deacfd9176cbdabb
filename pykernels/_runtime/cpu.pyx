"""Which instruction sets this CPU runs, and its floating-point mode."""
from libc.stdint cimport uint64_t

from pykernels._runtime.machine cimport (
    get_mode, has_avx2, has_avx512, has_avx512_vnni, has_avx_vnni, has_dotprod, restore_mode, sve_bits, want_mode,
)


cdef extern from *:
    """
    #ifdef __aarch64__
    #define PK_NEON 1
    #else
    #define PK_NEON 0
    #endif
    """
    bint PK_NEON
    const char* COMPILER_VERSION "__VERSION__"

COMPILER = COMPILER_VERSION.decode()


def supported():
    """The targets that this CPU runs, slowest first."""
    found = {
        "generic": True, "avx2": has_avx2(), "avx512": has_avx512(),
        "neon": PK_NEON, "sve256": sve_bits() == 256, "sve512": sve_bits() == 512,
    }
    return [name for name, runs in found.items() if runs]


def extensions():
    """What this CPU has beyond its targets, by the names in /proc/cpuinfo."""
    found = {"avx_vnni": has_avx_vnni(), "avx512_vnni": has_avx512_vnni(), "asimddp": has_dotprod()}
    return [name for name, present in found.items() if present]


cdef class DefaultMode:
    """Within `with DefaultMode():` this thread rounds to nearest and keeps subnormals, whatever its caller has set."""

    cdef uint64_t before

    def __enter__(self):
        cdef uint64_t mode = get_mode()
        self.before = mode
        want_mode(&mode, False)

    def __exit__(self, *error):
        restore_mode(self.before)
