"""Which instruction sets this CPU runs."""
from pykernels._runtime.machine cimport has_avx2, has_avx512, sve_bits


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
