# cython: c_api_binop_methods=True
"""The lazy arrays that a decorated function runs on. Each passes what is done to it on to a recorder."""
cimport cython
from cpython.buffer cimport PyObject_GetBuffer
from cpython.object cimport PyTypeObject
from cpython.pythread cimport PyThread_get_thread_ident

from pykernels._call.bind cimport Binder, keywords_of, make_quick_to_call, tuple_of
from pykernels._fuse.tape cimport leaf

import builtins
import operator
from types import MethodType

import numpy as np

from .nodes import CAPTURED


cdef extern from "Python.h":
    """
    #define pk_dict_of(kind) (((PyTypeObject*)(kind))->tp_dict)
    """
    PyObject* dict_of "pk_dict_of"(type kind)
    void PyType_Modified(PyTypeObject* kind)
    unsigned long Py_TPFLAGS_METHOD_DESCRIPTOR


@cython.final
cdef class Operator:
    """`name` is its function's in the module `operator`."""

    def __init__(self, name, ufunc):
        self.name, self.function, self.ufunc = name, getattr(operator, name), ufunc


cdef Operator ADD = Operator("add", np.add), SUBTRACT = Operator("sub", np.subtract)
cdef Operator MULTIPLY = Operator("mul", np.multiply), DIVIDE = Operator("truediv", np.divide)
cdef Operator POWER = Operator("pow", np.power), MATMUL = Operator("matmul", np.matmul)
cdef Operator FLOOR_DIVIDE = Operator("floordiv", np.floor_divide), REMAINDER = Operator("mod", np.remainder)
cdef Operator AND = Operator("and_", np.bitwise_and), OR = Operator("or_", np.bitwise_or)
cdef Operator XOR = Operator("xor", np.bitwise_xor), INVERT = Operator("invert", np.invert)
cdef Operator LEFT_SHIFT = Operator("lshift", np.left_shift), RIGHT_SHIFT = Operator("rshift", np.right_shift)
cdef Operator NEGATIVE = Operator("neg", np.negative), POSITIVE = Operator("pos", np.positive)
cdef Operator ABSOLUTE = Operator("abs", np.absolute)
cdef tuple COMPARISONS = (  # in the order of Python's codes
    Operator("lt", np.less), Operator("le", np.less_equal), Operator("eq", np.equal), Operator("ne", np.not_equal),
    Operator("gt", np.greater), Operator("ge", np.greater_equal),
)
UPDATES = {  # += and its kin, by their ufuncs
    op.ufunc: Operator(f"i{op.name.rstrip('_')}", op.ufunc)
    for op in (
        ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, MATMUL, FLOOR_DIVIDE, REMAINDER, AND, OR, XOR, LEFT_SHIFT, RIGHT_SHIFT
    )
}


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


make_quick_to_call(Forwarding)
(<PyTypeObject*>Forwarding).tp_flags |= Py_TPFLAGS_METHOD_DESCRIPTOR  # Python then makes no bound method for a call


cdef class Recorder:
    """This class records nothing, and hands all to NumPy. It serves the lazy arrays that have outlived their call."""

    cdef LazyArray new_lazy(self, array, Traced value):
        cdef LazyArray lazy = LazyArray.__new__(LazyArray)
        lazy._recorder, lazy._array = self, array
        self.alive += 1
        lazy.assign(value)
        return lazy

    def lazy(self, array, Traced value=None):
        return self.new_lazy(array, value)

    def view_of(self, LazyArray lazy, method):
        cdef LazyArray view = self.new_lazy(None, None)
        view._root, view._views = (lazy, (method,)) if lazy._root is None else (lazy._root, (*lazy._views, method))
        view._root.has_views = True
        return view

    cpdef list pending(self):
        """The lazy arrays that are alive and have not been computed, oldest first."""
        cdef list found = []
        cdef PyObject* each = self.first
        while each:
            found.append(<object>each)
            each = (<LazyArray>each).after
        found.reverse()
        return found

    cpdef settle(self):
        """Those whose values have been computed become their arrays."""
        cdef LazyArray lazy
        for lazy in self.pending():
            if lazy.value is not None and lazy.value.step is None:
                lazy._array = lazy.value.array
                lazy.as_computed = lazy._array[...] if lazy.has_views and self.rank == JITTING else None
                lazy.assign(None)

    cdef int share(self) except -1:
        """A second thread is about to use its lazy arrays."""
        return 0

    def close(self):
        self.rank = CLOSED

    cpdef object array_of(self, LazyArray lazy):
        return lazy.current().array if lazy._array is None else lazy._array

    def shape_of(self, LazyArray lazy):
        value = lazy.current()
        return value.shape if value.step is not None else value.array.shape

    def dtype_of(self, LazyArray lazy):
        value = lazy.current()
        return value.dtype if value.step is not None else value.array.dtype

    def class_of(self, LazyArray lazy):
        # Compiled code may trust the answer, so another library's class is never claimed.
        kind = np.ndarray if lazy._array is None else type(lazy._array)
        return kind if issubclass(kind, (np.ndarray, np.generic, list, tuple)) else type(lazy)

    def iterate(self, LazyArray lazy):
        return iter(self.array_of(lazy))

    def text_of(self, LazyArray lazy):
        return repr(self.array_of(lazy))

    def expose(self, LazyArray lazy, what):
        """Its array, for code that may keep it or write to it. `what` that code does is for a message."""
        return self.array_of(lazy)

    cpdef object unwrapped(self, value):
        """`value` with arrays for the lazy ones in it."""
        if isinstance(value, LazyArray):
            if (<LazyArray>value)._recorder is not self:
                return higher(IDLE, value).expose(value, "use an array of another call")
            return self.array_of(<LazyArray>value)
        if type(value) is tuple or type(value) is list:
            parts = [self.unwrapped(part) for part in value]
            return value if all(map(operator.is_, parts, value)) else type(value)(parts)
        return {key: self.unwrapped(part) for key, part in value.items()} if type(value) is dict else value

    def hand_over(self, function, tuple arguments, dict named, name=None):
        """The call, on arrays."""
        return function(*self.unwrapped(arguments), **self.unwrapped(named))

    def update(self, Operator op, target, other):
        return self.on_update(op, target, other)

    def function(self, function, tuple arguments, dict named):
        return self.on_function(function, arguments, named)

    def take(self, Call call):
        return self.on_call(call)

    cdef object on_operator(self, Operator op, PyObject** operands, int count):
        return self.hand_over(op.function, tuple_of(operands, count), {})

    cdef object on_update(self, Operator op, target, other):
        return self.hand_over(op.function, (target, other), {})

    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named):
        return self.hand_over(ufunc if method == "__call__" else getattr(ufunc, method), inputs, named)

    cdef object on_function(self, function, tuple arguments, dict named):
        return self.hand_over(function, arguments, named)

    cdef object on_getitem(self, LazyArray lazy, key):
        return self.hand_over(operator.getitem, (lazy, key), {})

    cdef object on_setitem(self, LazyArray lazy, key, value):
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
        found = higher(found, operand)
    return found


def recorder_among(operands):
    return recorder_of(tuple(operands))


cdef inline Recorder higher(Recorder found, operand):
    if type(operand) is not LazyArray or (<LazyArray>operand)._recorder.rank <= found.rank:
        return found
    found = (<LazyArray>operand)._recorder
    if found.thread and found.thread != PyThread_get_thread_ident():
        found.share()
    return found


cdef bint holds(parts, LazyArray lazy) except -1:
    # Whether `unwrapped` finds it among these.
    for part in parts:
        if part is lazy or (type(part) is tuple or type(part) is list) and holds(part, lazy):
            return True
    return False


cdef object binary(Operator op, a, b):
    cdef PyObject* operands[2]
    operands[0], operands[1] = <PyObject*>a, <PyObject*>b
    return higher(higher(IDLE, a), b).on_operator(op, operands, 2)


cdef object unary(Operator op, x):
    cdef PyObject* operand = <PyObject*>x
    return higher(IDLE, x).on_operator(op, &operand, 1)


cdef object in_place(Operator op, a, b):
    return higher(higher(IDLE, a), b).on_update(UPDATES[op.ufunc], a, b)


cdef object built_in(function, tuple operands):
    return recorder_of(operands).on_function(function, operands, {})


def add_members(dict members):
    """To the class of lazy arrays. As a subclass in Python, it would double the cost of a step."""
    (<dict>dict_of(LazyArray)).update(members)
    PyType_Modified(<PyTypeObject*>LazyArray)


@cython.final
@cython.no_gc
cdef class LazyArray(Deferred):
    """Stands for an array while a function under `fuse` or `jit` runs. `members.py` adds an array's methods."""

    def __init__(self, *arguments, **named):
        raise TypeError("only fuse and jit make lazy arrays: call np.array")

    def __dealloc__(self):
        if self._recorder is not None:
            self._recorder.alive -= 1
            self.unlink()

    cdef void unlink(self) noexcept:
        if self.is_pending:
            if self.before:
                (<LazyArray>self.before).after = self.after
            else:
                self._recorder.first = self.after
            if self.after:
                (<LazyArray>self.after).before = self.before
        self.is_pending = False

    cdef void assign(self, Traced value) noexcept:
        self.unlink()
        if value is not None and (value.step is not None or self._array is None):
            self.before, self.after, self.is_pending = NULL, self._recorder.first, True
            self._recorder.first = <PyObject*>self
            if self.after:
                (<LazyArray>self.after).before = <PyObject*>self
        self.value = value

    def _assign(self, Traced value):
        self.assign(value)

    def _value(self):
        return self.current()

    cdef Traced current(self):
        cdef Traced base
        if self._root is not None:
            base = self._root.current()
            if base.step is None and self._recorder.rank != FUSING:
                array = base.array if self._root.as_computed is None else self._root.as_computed
                for method in self._views:
                    array = method.apply(array)
                self._array, self.value, self._root, self._views, self.derived_from = array, None, None, None, None
            elif base is not self.derived_from or self.derived_at != self._recorder.runs:
                self.value, self.derived_from = self._recorder.derived(base, self._views), base
                self.derived_at = self._recorder.runs
        return leaf(self._array, CAPTURED) if self.value is None else self.value

    @property
    def shape(self):
        return higher(IDLE, self).shape_of(self)

    @shape.setter
    def shape(self, shape):
        higher(IDLE, self).expose(self, "set .shape of an array").shape = shape

    @property
    def dtype(self):
        return higher(IDLE, self).dtype_of(self)

    @dtype.setter
    def dtype(self, dtype):
        higher(IDLE, self).expose(self, "set .dtype of an array").dtype = dtype

    @property
    def _is_fusing(self):
        return self._recorder.rank == FUSING

    cdef object take(self, Call call):
        return recorder_of(call.operands).on_call(call)

    def __getitem__(self, key):
        return higher(IDLE, self).on_getitem(self, key)

    def __setitem__(self, key, value):
        higher(IDLE, self if self._recorder.rank else value).on_setitem(self, key, value)

    def __delitem__(self, key):
        raise ValueError("cannot delete array elements")

    def __array_ufunc__(self, ufunc, method, *inputs, **named):
        return recorder_of(inputs + named.get("out", ()) if named else inputs).on_ufunc(ufunc, method, inputs, named)

    def __array_function__(self, function, types, arguments, named):
        if not (holds(arguments, self) or holds(named.values(), self)):
            # It lies in another container, such as a deque. Without its dispatch, NumPy turns each into an array.
            return getattr(function, "_implementation", function)(*arguments, **named)
        recorder = self._recorder if self._recorder.rank == FUSING else recorder_of((self, *arguments, *named.values()))
        return recorder.on_function(function, arguments, named)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyObject_GetBuffer(higher(IDLE, self).expose(self, "turn an array into a NumPy array"), buffer, flags)

    def __getattr__(self, name):
        return self._missing(name)

    def __len__(self):
        if not (shape := self.shape):
            raise TypeError("len() of unsized object")
        return shape[0]

    def __iter__(self):
        return higher(IDLE, self).iterate(self)

    def __repr__(self):
        return higher(IDLE, self).text_of(self)

    def __contains__(self, value):
        return built_in(operator.contains, (self, value))

    def __richcmp__(self, other, int code):
        return binary(COMPARISONS[code], self, other)

    def __bool__(self):
        return built_in(builtins.bool, (self,))

    def __int__(self):
        return built_in(builtins.int, (self,))

    def __float__(self):
        return built_in(builtins.float, (self,))

    def __index__(self):
        return built_in(operator.index, (self,))

    def __str__(self):
        return built_in(builtins.str, (self,))

    def __hash__(self):
        return built_in(builtins.hash, (self,))

    def __neg__(self):
        return unary(NEGATIVE, self)

    def __pos__(self):
        return unary(POSITIVE, self)

    def __abs__(self):
        return unary(ABSOLUTE, self)

    def __invert__(self):
        return unary(INVERT, self)

    # Either operand of these may be the lazy one.

    def __divmod__(a, b):
        return built_in(builtins.divmod, (a, b))

    def __pow__(a, b, modulus):
        return binary(POWER, a, b) if modulus is None else NotImplemented

    def __add__(a, b):
        return binary(ADD, a, b)

    def __sub__(a, b):
        return binary(SUBTRACT, a, b)

    def __mul__(a, b):
        return binary(MULTIPLY, a, b)

    def __truediv__(a, b):
        return binary(DIVIDE, a, b)

    def __floordiv__(a, b):
        return binary(FLOOR_DIVIDE, a, b)

    def __mod__(a, b):
        return binary(REMAINDER, a, b)

    def __matmul__(a, b):
        return binary(MATMUL, a, b)

    def __xor__(a, b):
        return binary(XOR, a, b)

    def __lshift__(a, b):
        return binary(LEFT_SHIFT, a, b)

    def __rshift__(a, b):
        return binary(RIGHT_SHIFT, a, b)

    def __and__(a, b):
        return binary(AND, a, b)

    def __or__(a, b):
        return binary(OR, a, b)

    def __iadd__(self, other):
        return in_place(ADD, self, other)

    def __isub__(self, other):
        return in_place(SUBTRACT, self, other)

    def __imul__(self, other):
        return in_place(MULTIPLY, self, other)

    def __itruediv__(self, other):
        return in_place(DIVIDE, self, other)

    def __ifloordiv__(self, other):
        return in_place(FLOOR_DIVIDE, self, other)

    def __imod__(self, other):
        return in_place(REMAINDER, self, other)

    def __imatmul__(self, other):
        return in_place(MATMUL, self, other)

    def __ixor__(self, other):
        return in_place(XOR, self, other)

    def __ilshift__(self, other):
        return in_place(LEFT_SHIFT, self, other)

    def __irshift__(self, other):
        return in_place(RIGHT_SHIFT, self, other)

    def __iand__(self, other):
        return in_place(AND, self, other)

    def __ior__(self, other):
        return in_place(OR, self, other)

    def __ipow__(self, other):
        return in_place(POWER, self, other)
