"""The lazy arrays that a decorated function runs on. Each passes what is done to it on to a recorder."""
cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.object cimport PyTypeObject
from cpython.tuple cimport PyTuple_New

from pykernels._call.bind cimport fill, keywords_of, make_quick_to_call, tuple_of
from pykernels._fuse.tape cimport leaf

import operator
from types import MethodType

import numpy as np

from .nodes import CAPTURED


cdef extern from "Python.h":
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR

cdef type lazy_array = None


def make_lazy_arrays_of(type kind):
    """The subclass of `Lazy` that has all of an array's methods."""
    global lazy_array
    lazy_array = kind


@cython.final
cdef class Operator(Binder):
    """A method such as `__add__`. `name` is its function's in the module `operator`."""

    def __init__(self, name, ufunc, bint is_reflected=False, bint is_in_place=False):
        self.name, self.function, self.ufunc = name, getattr(operator, name), ufunc
        self.is_reflected, self.is_in_place = is_reflected, is_in_place

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef tuple operands = PyTuple_New(count)
        cdef Py_ssize_t i
        for i in range(count):
            fill(operands, i, <object>values[count - 1 - i if self.is_reflected else i])
        if self.is_in_place:
            return recorder_of(operands).on_update(self, operands[0], operands[1])
        return recorder_of(operands).on_operator(self, operands)


@cython.final
cdef class Forwarding(Binder):
    """A method that hands `function` and its arguments to the recorder."""

    cdef object function

    def __init__(self, function):
        self.function, self.__name__, self.__doc__ = function, function.__name__, function.__doc__

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef tuple arguments = tuple_of(values, count)
        return recorder_of(arguments).on_function(self.function, arguments, keywords_of(values + count, names))


for kind in (Operator, Forwarding):
    make_quick_to_call(kind)
    (<PyTypeObject*>kind).tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR  # Python then makes no bound method for a call


cdef class Recorder:
    """This class records nothing, and hands all to NumPy. It serves the lazy arrays that have outlived their call."""

    cdef Lazy new_lazy(self, array, Value value):
        cdef Lazy lazy = Lazy.__new__(lazy_array)
        lazy._recorder, lazy._array = self, array
        self.alive += 1
        lazy.assign(value)
        return lazy

    def lazy(self, array, Value value=None):
        return self.new_lazy(array, value)

    def view_of(self, Lazy lazy, method):
        cdef Lazy view = self.new_lazy(None, None)
        view._root, view._views = (lazy, (method,)) if lazy._root is None else (lazy._root, (*lazy._views, method))
        return view

    cpdef list pending(self):
        """The lazy arrays that are alive and have not been computed, oldest first."""
        cdef list found = []
        cdef PyObject* each = self.first
        while each:
            found.append(<object>each)
            each = (<Lazy>each).after
        found.reverse()
        return found

    cpdef settle(self):
        """Those whose values have been computed become their arrays."""
        cdef Lazy lazy
        for lazy in self.pending():
            if lazy.value is not None and lazy.value.step is None:
                lazy._array = lazy.value.array
                lazy.assign(None)

    def close(self):
        self.rank = CLOSED

    cpdef object array_of(self, Lazy lazy):
        return lazy.current().array if lazy._array is None else lazy._array

    def shape_of(self, Lazy lazy):
        value = lazy.current()
        return value.shape if value.step is not None else value.array.shape

    def dtype_of(self, Lazy lazy):
        value = lazy.current()
        return value.dtype if value.step is not None else value.array.dtype

    def class_of(self, Lazy lazy):
        # Compiled code may trust the answer, so another library's class is never claimed.
        kind = np.ndarray if lazy._array is None else type(lazy._array)
        return kind if issubclass(kind, (np.ndarray, np.generic, list, tuple)) else type(lazy)

    def iterate(self, Lazy lazy):
        return iter(self.array_of(lazy))

    def text_of(self, Lazy lazy):
        return repr(self.array_of(lazy))

    def expose(self, Lazy lazy, what):
        """Its array, for code that may keep it or write to it. `what` that code does is for a message."""
        return self.array_of(lazy)

    cpdef object unwrapped(self, value, list lazies):
        """`value` with arrays for the lazy ones in it, which are added to `lazies` if they are this recorder's."""
        if isinstance(value, Lazy):
            if (<Lazy>value)._recorder is not self:
                owner = recorder_of((value,))
                return owner.expose(value, "use an array of another call")
            lazies.append(value)
            return self.array_of(<Lazy>value)
        if type(value) is tuple or type(value) is list:
            parts = [self.unwrapped(part, lazies) for part in value]
            return value if all(map(operator.is_, parts, value)) else type(value)(parts)
        return {key: self.unwrapped(part, lazies) for key, part in value.items()} if type(value) is dict else value

    def hand_over(self, function, tuple arguments, dict named, name=None):
        """The call, on arrays."""
        return function(*self.unwrapped(arguments, []), **self.unwrapped(named, []))

    def update(self, Operator op, target, other):
        return self.on_update(op, target, other)

    def function(self, function, tuple arguments, dict named):
        return self.on_function(function, arguments, named)

    def take(self, Call call):
        return self.on_call(call)

    cdef object on_operator(self, Operator op, tuple operands):
        return self.hand_over(op.function, operands, {})

    cdef object on_update(self, Operator op, target, other):
        return self.hand_over(op.function, (target, other), {})

    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named):
        return self.hand_over(ufunc if method == "__call__" else getattr(ufunc, method), inputs, named)

    cdef object on_function(self, function, tuple arguments, dict named):
        return self.hand_over(function, arguments, named)

    cdef object on_getitem(self, Lazy lazy, key):
        return self.hand_over(operator.getitem, (lazy, key), {})

    cdef object on_setitem(self, Lazy lazy, key, value):
        return self.hand_over(operator.setitem, (lazy, key, value), {})

    cdef object on_call(self, Call call):
        """A call of one of pykernels' functions."""
        return self.hand_over_call(call)

    def hand_over_call(self, Call call):
        return self.hand_over(run_with, (call, call.operands, call.out), {}, f"pykernels.{call.operation.name}")


def run_with(Call call, tuple operands, out):
    checked = [
        argument.checked(x) if x is not given and argument.takes in ("number", "bound", "number or array") else x
        for argument, x, given in zip(call.operation.operands, operands, call.operands)
    ]
    return call.replace(operands=checked, out=out).run()


cdef Recorder IDLE = Recorder()


cdef Recorder recorder_of(tuple operands):
    cdef Recorder found = IDLE
    for operand in operands:
        if isinstance(operand, Lazy) and (<Lazy>operand)._recorder.rank > found.rank:
            found = (<Lazy>operand)._recorder
    return found


def recorder_among(operands):
    return recorder_of(tuple(operands))


@cython.no_gc_clear  # its recorder must be there until it has left the list
cdef class Lazy(Deferred):
    def __init__(self, *arguments, **named):
        raise TypeError("only fuse and jit make lazy arrays: call np.array")

    def __dealloc__(self):
        if self._recorder is not None:
            self._recorder.alive -= 1
            self.unlink()

    cdef void unlink(self) noexcept:
        if self.is_pending:
            if self.before:
                (<Lazy>self.before).after = self.after
            else:
                self._recorder.first = self.after
            if self.after:
                (<Lazy>self.after).before = self.before
        self.is_pending = False

    cdef void assign(self, Value value) noexcept:
        self.unlink()
        if value is not None and (value.step is not None or self._array is None):
            self.before, self.after, self.is_pending = NULL, self._recorder.first, True
            self._recorder.first = <PyObject*>self
            if self.after:
                (<Lazy>self.after).before = <PyObject*>self
        self.value = value

    def _assign(self, Value value):
        self.assign(value)

    def _value(self):
        return self.current()

    cdef Value current(self):
        cdef Value base
        if self._root is not None:
            base = self._root.current()
            if base.step is None and self._recorder.rank != FUSING:
                array = base.array
                for method in self._views:
                    array = method.apply(array)
                self._array, self.value, self._root, self._views, self.derived_from = array, None, None, None, None
            elif base is not self.derived_from:
                self.value, self.derived_from = self._recorder.derived(base, self._views), base
        return leaf(self._array, CAPTURED) if self.value is None else self.value

    @property
    def shape(self):
        return (self._recorder if self._recorder.rank else IDLE).shape_of(self)

    @property
    def dtype(self):
        return (self._recorder if self._recorder.rank else IDLE).dtype_of(self)

    @property
    def _is_fusing(self):
        return self._recorder.rank == FUSING

    cdef object take(self, Call call):
        return recorder_of(call.operands).on_call(call)

    def __getitem__(self, key):
        return (self._recorder if self._recorder.rank else IDLE).on_getitem(self, key)

    def __setitem__(self, key, value):
        (self._recorder if self._recorder.rank else recorder_of((value,))).on_setitem(self, key, value)

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __array_ufunc__(self, ufunc, method, *inputs, **named):
        return recorder_of(inputs + named.get("out", ()) if named else inputs).on_ufunc(ufunc, method, inputs, named)

    def __array_function__(self, function, types, arguments, named):
        recorder = self._recorder if self._recorder.rank == FUSING else recorder_of((self, *arguments, *named.values()))
        return recorder.on_function(function, arguments, named)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyObject_GetBuffer(recorder_of((self,)).expose(self, "turn an array into a NumPy array"), buffer, flags)
