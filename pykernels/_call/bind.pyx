"""Stage one of a call: from Python's arguments to a `Call`, with its parameters checked and its settings chosen."""
cimport cython
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyTypeObject
from cpython.tuple cimport PyTuple_New
from libc.math cimport isfinite
from libc.string cimport memcpy

from pykernels._call.cache cimport keep
from pykernels._call.call cimport Deferred, Operation, new_call

import inspect
import operator
import sys
import types
from typing import get_args

from .._errors import UnsupportedError
from .._stored import pickled
from .arguments import Takes


cdef extern from *:
    """
    static void pk_allow_vectorcall(PyTypeObject* kind, Py_ssize_t offset) {
        kind->tp_vectorcall_offset = offset;
        kind->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
    """
    void allow_vectorcall "pk_allow_vectorcall"(PyTypeObject* kind, Py_ssize_t offset)
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    object PyVectorcall_Call(function, arguments, named)


cdef class Binder:
    """Anything that is called as a kernel is: a function, a fused one, or a plan."""

    def __cinit__(self):
        self.vectorcall = <void*>enter

    def __call__(self, *arguments, **named):
        return PyVectorcall_Call(self, arguments, named)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        raise NotImplementedError

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        return self.bind(values, count, names).run()

    cdef Call as_activation(self, Call layer):
        """Its call on the values of this layer. The operands that stand for those are never read."""
        raise refuse_activation(self)


cdef object refuse_activation(activation):
    return UnsupportedError(f"activation must be an elementwise function, not {activation!r}")


cdef object as_binder = None


def make_activations_with(function):
    """What makes a `Binder` of any other callable."""
    global as_binder
    as_binder = function


cdef object enter(Binder binder, PyObject** values, size_t count, PyObject* names):
    return binder.call(values, PyVectorcall_NARGS(count), <tuple>names if names else None)


cdef int make_quick_to_call(type kind) except -1:
    # Python then hands over the arguments where they lie. A tuple and a dict would double the cost of a small call.
    cdef Binder sample = Binder()
    allow_vectorcall(<PyTypeObject*>kind, <char*>&sample.vectorcall - <char*><PyObject*>sample)
    return 0


def quick_to_call(kind):
    """A decorator for a subclass of `Binder` in Python, which does not inherit that."""
    make_quick_to_call(kind)
    return kind


cdef object nested_integers(value, int depth):
    if depth and isinstance(value, (tuple, list)):
        return tuple([nested_integers(part, depth - 1) for part in value])
    return operator.index(value)


cdef enum Kind:  # in the order of arguments.Takes
    ARRAY, WEIGHTS, NUMBER, BOUND, NUMBER_OR_ARRAY, FLAG, CHOICE, INTEGER, INTEGERS, SIZES
    ACTIVATION, AXIS, KEEPDIMS, DTYPE, OUT

cdef enum:
    MAX_PARAMETERS = 20
    MAX_OPERATIONS = 256  # that a function keeps


@cython.final
cdef class Function(Binder):
    """A public function. `make(**settings)` gives its operation. If it `binds`, a class makes it a method."""

    cdef readonly tuple arguments
    cdef tuple names, defaults
    cdef Py_ssize_t count, positional
    cdef unsigned required               # parameters, as bits
    cdef Kind[MAX_PARAMETERS] kinds
    cdef int[MAX_PARAMETERS] operand_at  # the parameter of each operand
    cdef int[MAX_PARAMETERS] setting_at
    cdef int operand_count, setting_count
    # The parameter of each kind from ACTIVATION on. Where the function has none, this points past its own parameters,
    # at one of the three defaults that follow them.
    cdef int[<int>OUT + 1] index_of
    cdef double[MAX_PARAMETERS] quick_above  # a finite Python float above this needs no further check
    cdef bint binds
    cdef object make
    cdef dict operations                 # by their settings, or by an operation and its activation
    cdef tuple last_settings
    cdef Operation last_operation

    def __init__(self, str name, str doc, tuple positional, tuple keywords, make, bint binds=True):
        self.arguments, self.positional = positional + keywords, len(positional)
        self.count, self.make, self.binds, self.operations = len(self.arguments), make, binds, {}
        if self.count + 3 > MAX_PARAMETERS:
            raise ValueError(f"{name} has over {MAX_PARAMETERS - 3} parameters")
        self.index_of[<int>ACTIVATION] = self.index_of[<int>DTYPE] = self.index_of[<int>OUT] = self.count
        self.index_of[<int>AXIS], self.index_of[<int>KEEPDIMS] = self.count + 1, self.count + 2
        self.names = tuple([sys.intern(argument.name) for argument in self.arguments])
        parameters, defaults = [], []
        for i, argument in enumerate(self.arguments):
            self.kinds[i] = get_args(Takes).index(argument.takes)
            self.index_of[<int>self.kinds[i]] = i
            self.operand_at[self.operand_count] = self.setting_at[self.setting_count] = i
            self.operand_count += argument.is_operand
            self.setting_count += argument.is_setting
            self.required |= (argument.default is NO_DEFAULT) << i
            self.quick_above[i] = 0 if argument.nonzero else argument.least
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if i < self.positional else inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(argument.name, kind, default=argument.default))
            is_parameter = NUMBER <= self.kinds[i] <= NUMBER_OR_ARRAY and argument.default is not NO_DEFAULT
            is_parameter = is_parameter and (argument.default is not None or self.kinds[i] == BOUND)
            defaults.append(argument.checked(argument.default) if is_parameter else argument.default)
        self.defaults = (*defaults, None, -1, True)
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__, self.__signature__ = "pykernels", doc, inspect.Signature(parameters)

    def __get__(self, instance, owner):
        return types.MethodType(self, instance) if self.binds and instance is not None else self

    def __reduce__(self):
        return pickled("function", self.__name__)

    def __repr__(self):
        return f"<function pykernels.{self.__name__}>"

    cdef inline int match(self, PyObject** values, Py_ssize_t count, tuple names, PyObject** matched) except -1:
        cdef Py_ssize_t i, index
        if count > self.positional:
            raise TypeError(f"{self.__name__}() takes at most {self.positional} positional arguments ({count} given)")
        cdef unsigned passed = (1 << count) - 1
        memcpy(matched, items_of(self.defaults), (self.count + 3) * sizeof(PyObject*))
        for i in range(count):
            matched[i] = values[i]
        for i in range(count_of(names)):
            index = find_name(self.names, names[i])
            if index < count:
                problem = "an unexpected keyword argument" if index < 0 else "multiple values for argument"
                raise TypeError(f"{self.__name__}() got {problem} {names[i]!r}")
            matched[index], passed = values[count + i], passed | 1 << index
        if self.required & ~passed:
            missing = [self.names[i] for i in range(self.count) if (self.required & ~passed) >> i & 1]
            raise TypeError(f"{self.__name__}() is missing its argument {missing[0]!r}")
        return 0

    cdef object setting(self, Py_ssize_t i, value):
        # In a form that hashes, and that equal settings share.
        cdef tuple choices
        if self.kinds[i] == FLAG:
            return bool(value)
        if self.kinds[i] == CHOICE:
            choices = self.arguments[i].choices
            if find_name(choices, value) < 0:
                listed = f"{', '.join(map(repr, choices[: len(choices) - 1]))} or {choices[len(choices) - 1]!r}"
                raise ValueError(f"{self.names[i]} must be {listed}, not {value!r}")
            return choices[find_name(choices, value)]
        try:
            if self.kinds[i] == INTEGER:
                return operator.index(value)
            if self.kinds[i] == SIZES:
                return value if value is None or isinstance(value, str) else nested_integers(value, 2)
            return tuple(map(operator.index, value if isinstance(value, (tuple, list)) else (value,)))
        except TypeError:
            wanted = "one whole number" if self.kinds[i] == INTEGER else "a whole number or a tuple of those"
            raise UnsupportedError(f"{self.names[i]} must be {wanted}, not {value!r}") from None

    cdef Operation choose_anew(self, PyObject** matched):
        cdef int k
        cdef tuple settings = PyTuple_New(self.setting_count)
        for k in range(self.setting_count):
            fill(settings, k, self.setting(self.setting_at[k], <object>matched[self.setting_at[k]]))
        operation = self.operations.get(settings)
        if operation is None:
            named = {self.names[self.setting_at[k]]: settings[k] for k in range(self.setting_count)}
            operation = keep(self.operations, settings, self.make(**named), MAX_OPERATIONS)
        self.last_settings, self.last_operation = settings, operation
        return <Operation>operation

    cdef inline Operation choose(self, PyObject** matched):
        cdef int k
        if self.last_operation is None:
            return self.choose_anew(matched)
        for k in range(self.setting_count):
            if matched[self.setting_at[k]] != items_of(self.last_settings)[k]:
                return self.choose_anew(matched)
        return self.last_operation

    cdef object parameter(self, Py_ssize_t i, value):
        if self.kinds[i] <= WEIGHTS:
            raise UnsupportedError(f"{self.__name__} takes arrays and numbers, not None")
        if isinstance(value, Deferred):
            return value
        if PyLong_CheckExact(value):
            if self.kinds[i] == BOUND:
                return value
            value = float(value) if value.bit_length() < 1024 else value
        if isinstance(value, float) and isfinite(<double>value) and <double>value > self.quick_above[i]:
            return value if PyFloat_CheckExact(value) else <double>value
        return self.arguments[i].checked(value)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef PyObject* matched[MAX_PARAMETERS]
        self.match(values, count, names, matched)
        cdef Operation operation = self.choose(matched)
        cdef Call call = new_call(
            operation, PyTuple_New(operation.count), <object>matched[self.index_of[<int>OUT]],
            <object>matched[self.index_of[<int>DTYPE]],
        )
        cdef Py_ssize_t i, k
        call.axis = <object>matched[self.index_of[<int>AXIS]]
        call.keepdims = <object>matched[self.index_of[<int>KEEPDIMS]]
        for k in range(self.operand_count):
            i = self.operand_at[k]
            if matched[i] == items_of(self.defaults)[i] or self.kinds[i] <= WEIGHTS and <object>matched[i] is not None:
                fill(call.operands, k, <object>matched[i])
            else:
                fill(call.operands, k, self.parameter(i, <object>matched[i]))
        for i in range(self.operand_count, operation.count):  # those that no caller passes
            fill(call.operands, i, None)
        if <object>matched[self.index_of[<int>ACTIVATION]] is not None:
            self.add_activation(call, <object>matched[self.index_of[<int>ACTIVATION]])
        return call

    cdef int add_activation(self, Call layer, activation) except -1:
        # Its operation becomes one more setting of the layer, and its operands follow the layer's own.
        if not callable(activation):
            raise refuse_activation(activation)
        cdef Binder binder = activation if isinstance(activation, Binder) else as_binder(activation)
        cdef Call inner = binder.as_activation(layer)
        key = layer.operation, inner.operation
        operation = self.operations.get(key)
        if operation is None:
            operation = self.make(**layer.operation.settings, activation=inner.operation)
            keep(self.operations, key, operation, MAX_OPERATIONS)
        layer.operation, layer.operands = operation, layer.operands + inner.operands
        return 0

    cdef Call as_activation(self, Call layer):
        if not self.make.fusable:
            raise UnsupportedError(f"{self.__name__} cannot be an activation: call it on the layer's result")
        return self.bind(items_of(STAND_IN), 1, None)


cdef object NO_DEFAULT = inspect.Parameter.empty
cdef tuple STAND_IN = (0.0,)
make_quick_to_call(Binder)
make_quick_to_call(Function)
