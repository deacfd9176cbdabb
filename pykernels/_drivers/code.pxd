# A program in the form that the drivers read.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._chunks.call cimport MAX_ARGUMENTS, Call, Kernel
from pykernels._drivers.reductions cimport Reduction
from pykernels._drivers.work cimport MAX_ARRAYS
from pykernels._runtime.machine cimport want_mode


cdef enum:
    MAX_SLOTS = 256
    MAX_STAGES = 8

cdef enum Level:
    SCALAR  # one value a call
    LINE    # one value for each line that is reduced
    TILE    # one value an element

ctypedef uint64_t[2] Scalar


cdef struct Step:
    Kernel kernel
    Kernel row_kernel   # faster, if the arguments in `uniform` have one value a row
    unsigned uniform
    Level level
    const Reduction* reduction  # NULL in an elementwise step
    int arity
    int arg[MAX_ARGUMENTS]  # slots; -1 stands for none
    int out
    int totals[2]
    int limits
    bint flush
    bint may_shrink     # where every argument is broadcast, the result may stay broadcast too
    float share         # of a tile's time, if the program spreads its prefetching; else 0
    bint shares_pass    # a reduction that need not wait for the one before


cdef struct Slot:
    Level level
    int size


cdef struct Code:
    # Slots are the operands, the results, and then constants and temporaries. Steps are the prologue, which works on
    # scalars, and then the stages: a tile that raises the alarm in one stage is run again by the next.
    Step* steps
    Slot* slots
    Scalar* constants
    int operands
    int arrays          # operands and results
    int moving_count    # those that are no scalars
    uint8_t moving[MAX_ARRAYS]
    int slot_count
    int stage_count
    int stage_start[MAX_STAGES + 1]
    int split_stage     # the first of those for lines in parts
    int early           # a temporary that may live in the first result's memory
    int length          # the scalar that receives a line's length
    int tile_items
    bint along_axis
    bint writes_tiles   # some result has one value an element
    bint rows_only      # a step has limits, or sums across the lines
    bint needs_one_pass  # it gives only totals, and none waits for another
    int line_parts      # 0, or the runs of lines that each have their own sums across
    bint single         # one step, so nothing needs to stay in the cache
    bint single_line    # one step, which makes the result of each whole line
    bint spreads
    bint bound_by_memory
    int lanes
    double nanoseconds  # an element, roughly


cdef inline int run_kernel(const Step* step, const Call* call, uint64_t* mode) noexcept nogil:
    cdef unsigned varying = 0
    cdef int k
    for k in range(step.arity):
        varying |= call.arg[k].step << k
    want_mode(mode, step.flush)
    return (step.kernel if varying & step.uniform else step.row_kernel)(call)
