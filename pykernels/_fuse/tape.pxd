cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF


cdef enum:
    MOST_ARGUMENTS = 8


@cython.final
cdef class Step:
    cdef readonly object what, axis, dtype
    cdef readonly tuple types
    cdef readonly int cost
    cdef int serial
    cdef unsigned shaping  # the operands, as bits, that broadcast to the result's shape
    cdef bint divides, reorders
    cdef object axes_rule  # a `Method` that gives the result's axes, or None
    cdef dict places       # what that gave, by the number of axes


@cython.final
@cython.no_gc
cdef class Traced:
    cdef readonly Step step    # None for a leaf
    cdef int arity
    cdef PyObject* arg[MOST_ARGUMENTS]  # it owns these; NULL for an operand that is left away
    cdef public object array   # of a leaf
    cdef readonly object label
    cdef readonly tuple shape  # None where only running the call can tell
    cdef readonly object dtype
    cdef readonly Py_ssize_t size
    cdef readonly int cost     # of computing it again, in cheap steps and arrays read
    cdef readonly bint is_ordered  # NumPy would give it C order
    cdef public bint is_given  # it depends on an array argument
    cdef bint is_volatile      # it reads memory that may change unseen
    cdef public object origin  # under `fuse`, how a view of an argument was taken; under `jit`, where it last ran
    cdef Traced target
    # For a walk.
    cdef Py_ssize_t stamp, place, cursor
    cdef PyObject* link  # the step that waits for it; once a leaf is on the tape, the leaf before

    cdef int set_array(self, array, label) except -1
    cdef void drop_arguments(self) noexcept
    cdef int complete(self) except -1


@cython.final
cdef class Tape:
    cdef readonly list values
    cdef readonly tuple outputs
    cdef list known_arrays
    cdef PyObject* last_leaf
    cdef Py_ssize_t length  # of its key

    cdef int walk(self, list roots) except -1
    cdef int add(self, Traced value) except -1
    cdef list operands(self)
    cdef object trace(self, make)
    cpdef list reading(self, array)


cdef inline Traced start_step(Step step):
    # `add_argument` follows for each operand, and then `complete`.
    cdef Traced value = Traced.__new__(Traced)
    value.step = step
    return value


cdef inline void add_argument(Traced value, Traced arg) noexcept:
    if arg is not None:
        Py_INCREF(arg)
    value.arg[value.arity] = NULL if arg is None else <PyObject*>arg
    value.arity += 1


cdef Tape tape_of(list roots)
cpdef Traced leaf(array, label, tuple shape=*)
cpdef Traced applied(Step step, args)
cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept
