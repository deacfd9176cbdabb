cimport cython
from cpython.object cimport PyObject

from pykernels._call.call cimport Call, Deferred
from pykernels._fuse.tape cimport Step, Traced


cdef enum Rank:  # of a recorder; the highest among a call's operands takes the call
    CLOSED, JITTING, FUSING


@cython.final
cdef class Operator:
    cdef readonly object name, function, ufunc
    cdef Step real_step  # under `fuse`, once it is known


cdef class Recorder:
    cdef Rank rank
    cdef PyObject* first             # of the lazy arrays that are pending
    cdef readonly Py_ssize_t alive   # lazy arrays
    cdef readonly Py_ssize_t runs    # under `jit`, how often it has computed values
    cdef long thread                 # under `jit`, the only one that has used it; 0 once there is a second

    cdef LazyArray new_lazy(self, array, Traced value)
    cpdef list pending(self)
    cpdef settle(self)
    cdef int share(self) except -1
    cpdef object array_of(self, LazyArray lazy)
    cpdef object unwrapped(self, value)
    # What is done to a lazy array.
    cdef object on_operator(self, Operator op, PyObject** operands, int count)
    cdef object on_update(self, Operator op, target, other)
    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named)
    cdef object on_function(self, function, tuple arguments, dict named)
    cdef object on_getitem(self, LazyArray lazy, key)
    cdef object on_setitem(self, LazyArray lazy, key, value)
    cdef object on_call(self, Call call)


@cython.final
@cython.no_gc  # a recorder lets go of its lazy arrays when its call ends
cdef class LazyArray(Deferred):
    cdef object __weakref__
    cdef readonly Recorder _recorder
    cdef public object _array   # its memory, if it has any; under `fuse`, the argument that it stands for
    cdef Traced value            # None if it is its array
    # A view has no value of its own. It is derived from its root's whenever that has changed, and after each run, which
    # may have freed the root from memory that the view's old value still reads.
    cdef readonly LazyArray _root
    cdef readonly tuple _views
    cdef Traced derived_from
    cdef Py_ssize_t derived_at  # the recorder's `runs`
    # Views that are made late must not see a new shape, type or flag of their root's array, so they start from this.
    cdef object as_computed
    cdef bint has_views
    cdef public bint _is_stale  # under `fuse`, it shares memory with an argument that was updated
    cdef PyObject* before
    cdef PyObject* after
    cdef bint is_pending

    cdef Traced current(self)
    cdef void assign(self, Traced value) noexcept
    cdef void unlink(self) noexcept


cdef Recorder recorder_of(tuple operands)
