from pykernels._drivers.code cimport Code
from pykernels._drivers.layout cimport Layout
from pykernels._drivers.parallel cimport Parallel
from pykernels._drivers.tile cimport TileJob


cdef struct Partial:
    # A line's total over some of its tiles.
    double value  # for a reduction of integers, the bits of an int64
    double lost  # what rounding took from a sum


cdef struct Passes:
    const TileJob* job
    Py_ssize_t tiles       # along a line
    Py_ssize_t parts
    Py_ssize_t lines       # in a group
    Py_ssize_t batch       # groups that are in progress together
    int reductions         # the most in a path
    Partial* partial         # [batch, parts at once, reductions, 2, lines]
    Partial* totals          # [batch, reductions, 2, lines]
    # The pass in progress.
    Py_ssize_t first_group
    Py_ssize_t groups
    Py_ssize_t first_part
    Py_ssize_t parts_now
    int first_instruction
    int stop_instruction   # the instructions before this one are run
    int known              # reductions among them whose totals earlier passes found
    int reducing           # the rest, whose totals this pass is for
    bint writing
    bint on_tiles          # else the instructions with one value a line are enough, once for each group


cdef Py_ssize_t plan_passes(Passes* p, const Code* code, const Layout* layout, int threads) noexcept nogil
cdef int run_passes(Passes* p, const TileJob* job, Parallel* threads, double nanoseconds) except -1 nogil
