# A *stretch* is a run of cheap instructions, which the register machine does as one kernel. Its micro-operations,
# or *uops*, work on a *block* of 8 or 16 vector registers. All run for one block of elements, and then for the next.
from libc.stdint cimport uint8_t, uint16_t


cdef enum:
    UOP_OPERANDS = 4
    MOST_UOPS = 96
    MOST_ARRAYS = 12    # with the next two, these bound the machine's share of the L1 cache
    MOST_TEMPORARIES = 5
    MOST_TOTALS = 4
    MOST_OPERANDS = 32  # a kernel's arguments; the temporaries are numbered after these


cdef enum:
    END, PREFETCH  # the first two codes of every machine


cdef struct Uop:
    uint16_t code  # its index in the machine's list of uops
    uint8_t arity
    uint8_t operand[UOP_OPERANDS]


cdef struct Stretch:
    # The kernel's arguments are the inputs, the outputs, each total's terms, the totals, and then the scalars.
    # Where lines are rows, the machine makes the totals. Where they are columns it stores the terms instead;
    # or, if it `only_reduces`, it is not run, and the reducing kernels read its inputs.
    int inputs, outputs, totals, operands
    bint only_reduces
    int lanes                   # of a vector
    uint8_t size[MOST_ARRAYS]   # of each input's, output's and term's items
    uint8_t is_max[MOST_TOTALS]
    Uop uops[MOST_UOPS + MOST_ARRAYS]  # the machine leaves the prefetches out where the arrays are in the cache
