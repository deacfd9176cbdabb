# A program in the form that the drivers read.
from libc.stdint cimport uint8_t, uint64_t

from pykernels._drivers.work cimport MAX_ARRAYS
from pykernels._kernels.chunks.call cimport Kernel, KernelCall
from pykernels._kernels.stretches.call cimport MOST_OPERANDS, Stretch
from pykernels._runtime.machine cimport want_mode


cdef enum:
    MAX_SLOTS = 256
    MAX_PATHS = 8

cdef enum Level:
    SCALAR  # one value a call
    LINE    # one value for each line that is reduced
    TILE    # one value an element

cdef enum Reduction:  # in the order of engine.REDUCTIONS
    ELEMENTWISE, SUM, MAXIMUM, PRODUCT, INTEGER_SUM, INTEGER_MAXIMUM, INTEGER_PRODUCT

ctypedef uint64_t[2] Scalar


cdef struct Instruction:
    Kernel kernel
    Kernel row_kernel   # faster, if the arguments in `uniform` have one value a row
    unsigned uniform
    Level level
    Reduction reduction
    int arity
    uint8_t arg[MOST_OPERANDS]  # slots, as are the next three, in which -1 stands for none
    int out
    int totals[2]
    int limits
    bint flush
    bint may_shrink     # where every argument is broadcast, the result may stay broadcast too
    float share         # of a tile's time, if the program spreads its prefetching; else 0
    bint shares_pass    # a reduction that need not wait for the one before
    bint in_stretch     # a reduction that the stretch before it has made, unless lines are columns
    Stretch* stretch    # or NULL; `arg` then has its outputs too


cdef struct Slot:
    Level level
    int size


cdef struct StageSlots:
    # An epilogue that is clamp(accumulator + before[0] + before[1]) + after. The missing ones are -1.
    int before[2]
    bint clamps
    int low, high  # if missing, 0 and infinity
    int after


cdef struct Code:
    # The slots are the operands, the results, and then constants and temporaries. The instructions are the prologue,
    # which works on scalars, and then the paths: the fast one, and its fallbacks. A tile that fails a check on one path
    # is run again on the next.
    Instruction* instructions
    Slot* slots
    Scalar* constants
    int operands
    int arrays          # operands and results
    int moving_count    # those that are no scalars
    uint8_t moving[MAX_ARRAYS]
    int slot_count
    int path_count
    int path_start[MAX_PATHS + 1]
    int split_path     # the first of the paths for lines that span several tiles
    int early           # a temporary that may live in the first result's memory
    int length          # the scalar that receives a line's length
    int tile_items
    int most_items  # to which a tile of few lines may grow
    bint along_axis
    bint writes_tiles   # some result has one value an element
    bint rows_only      # an instruction has limits, or sums across the lines
    bint needs_one_pass  # it gives only totals, and none waits for another
    int line_parts      # 0, or the runs of lines that each have their own sums across
    bint single         # one instruction, so nothing needs to stay in the cache
    bint single_line    # one instruction, which makes the result of each whole line
    bint has_stage
    StageSlots stage
    bint spreads
    bint bound_by_memory
    int lanes
    double nanoseconds  # an element, roughly


cdef inline int run_kernel(const Instruction* instruction, KernelCall* call, uint64_t* mode) noexcept nogil:
    cdef unsigned varying = 0
    cdef int k
    call.stretch = instruction.stretch
    if instruction.uniform:
        for k in range(instruction.arity):
            varying |= call.arg[k].stride << k
    want_mode(mode, instruction.flush)
    return (instruction.kernel if varying & instruction.uniform else instruction.row_kernel)(call)
