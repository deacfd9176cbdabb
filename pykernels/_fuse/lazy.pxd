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
    cpdef object operate(self, Operator op, tuple operands)
    cpdef object update(self, Operator op, target, other)
    cpdef object ufunc(self, ufunc, str method, tuple inputs, dict named)
    cpdef object function(self, function, tuple arguments, dict named)
    cpdef object getitem(self, Lazy lazy, key)
    cpdef object setitem(self, Lazy lazy, key, value)
    cpdef object take(self, Call call)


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

    cpdef Value _value(self)
    cpdef _assign(self, Value value)
    cdef void unlink(self) noexcept


cdef Recorder recorder_of(operands)
