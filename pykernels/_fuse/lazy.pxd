cimport cython
from cpython.object cimport PyObject

from pykernels._call.bind cimport Binder
from pykernels._call.call cimport Call, Deferred
from pykernels._fuse.tape cimport Value


cdef enum Rank:  # of a recorder; the highest among a call's operands takes the call
    CLOSED, JITTING, FUSING


@cython.final
cdef class Operator(Binder):
    cdef readonly object name, function, ufunc
    cdef bint is_reflected, is_in_place


cdef class Recorder:
    cdef Rank rank
    cdef PyObject* first             # of the lazy arrays that are pending
    cdef readonly Py_ssize_t alive   # lazy arrays

    cdef Lazy new_lazy(self, array, Value value)
    cpdef list pending(self)
    cpdef settle(self)
    cpdef object array_of(self, Lazy lazy)
    cpdef object unwrapped(self, value, list lazies)
    # What is done to a lazy array.
    cdef object on_operator(self, Operator op, tuple operands)
    cdef object on_update(self, Operator op, target, other)
    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named)
    cdef object on_function(self, function, tuple arguments, dict named)
    cdef object on_getitem(self, Lazy lazy, key)
    cdef object on_setitem(self, Lazy lazy, key, value)
    cdef object on_call(self, Call call)


cdef class Lazy(Deferred):
    cdef readonly Recorder _recorder
    cdef public object _array   # its memory, if it has any; under `fuse`, the argument that it stands for
    cdef Value value            # None if it is its array
    # A view has no value of its own. It is derived from its root's whenever that has changed.
    cdef readonly Lazy _root
    cdef readonly tuple _views
    cdef Value derived_from
    cdef public bint _is_stale  # under `fuse`, it shares memory with an argument that was updated
    cdef PyObject* before
    cdef PyObject* after
    cdef bint is_pending

    cdef Value current(self)
    cdef void assign(self, Value value) noexcept
    cdef void unlink(self) noexcept


cdef Recorder recorder_of(tuple operands)
