from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from pykernels._call.call cimport Call


cdef extern from *:
    """
    #define pk_items_of(items) (((PyTupleObject*)(items))->ob_item)
    """
    PyObject** items_of "pk_items_of"(tuple items)


cdef class Binder:
    cdef void* vectorcall
    cdef dict __dict__
    cdef object __weakref__

    # `values` has `count` positional arguments, and then one for each of `names`, which may be None.
    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names)
    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names)
    cdef Call as_activation(self, Call layer)


cdef int make_quick_to_call(type kind) except -1


cdef inline Py_ssize_t count_of(tuple names) noexcept:
    return 0 if names is None else len(names)


cdef inline Py_ssize_t find_name(tuple names, name) except -2:
    cdef Py_ssize_t i
    for i in range(len(names) - 1, -1, -1):  # `out` is near the end
        if names[i] is name:
            return i
    return names.index(name) if name in names else -1


cdef inline void fill(tuple items, Py_ssize_t index, value) noexcept:
    # An empty slot of a new tuple.
    Py_INCREF(value)
    PyTuple_SET_ITEM(items, index, value)


cdef inline tuple tuple_of(PyObject** values, Py_ssize_t count):
    cdef tuple items = PyTuple_New(count)
    cdef Py_ssize_t i
    for i in range(count):
        fill(items, i, <object>values[i])
    return items


cdef inline dict keywords_of(PyObject** values, tuple names):
    cdef Py_ssize_t i
    return {names[i]: <object>values[i] for i in range(count_of(names))}
