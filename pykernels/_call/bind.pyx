"""Step one of a call: from Python's arguments to a `Call`, with its parameters checked and its settings chosen."""
cimport cython
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyTypeObject
from cpython.tuple cimport PyTuple_New
from libc.math cimport isfinite
from libc.string cimport memcpy

from pykernels._call.call cimport Operation, new_call

import inspect
import itertools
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


cdef object enter(Binder binder, PyObject** values, size_t count, PyObject* names):
    return binder.call(values, PyVectorcall_NARGS(count), <tuple>names if names else None)


cdef int make_quick_to_call(type kind) except -1:
    # Python then hands over the arguments where they lie. A tuple and a dict would double the cost of a small call.
    cdef Binder sample = Binder()
    allow_vectorcall(<PyTypeObject*>kind, <char*>&sample.vectorcall - <char*><PyObject*>sample)
    return 0


cdef enum Kind:  # in the order of arguments.Takes
    ARRAY, NUMBER, BOUND, NUMBER_OR_ARRAY, FLAG, CHOICE, AXIS, KEEPDIMS, DTYPE, OUT

cdef enum:
    MAX_PARAMETERS = 16


@cython.final
cdef class Function(Binder):
    """A public function. `make(**settings)` gives its operation for each choice of its flags and choices."""

    cdef readonly tuple arguments
    cdef tuple names, defaults, variants
    cdef Py_ssize_t count, positional
    cdef unsigned required               # parameters, as bits
    cdef Kind[MAX_PARAMETERS] kinds
    cdef int[MAX_PARAMETERS] operand_at  # the parameter of each operand
    cdef int operand_count
    cdef unsigned choosing               # the flags and choices, as bits
    cdef Operation usual                 # for their defaults
    cdef int[<int>OUT + 1] place_of      # of the other settings; a missing one has a place after the last
    cdef double[MAX_PARAMETERS] quick_above  # a finite Python float above this needs no further check

    def __init__(self, str name, str doc, tuple positional, tuple keywords, make):
        self.arguments, self.positional = positional + keywords, len(positional)
        self.count = len(self.arguments)
        if self.count + 2 > MAX_PARAMETERS:
            raise ValueError(f"{name} has over {MAX_PARAMETERS - 2} parameters")
        self.place_of[<int>AXIS], self.place_of[<int>KEEPDIMS] = self.count, self.count + 1
        self.names = tuple([sys.intern(argument.name) for argument in self.arguments])
        parameters, defaults = [], []
        for i, argument in enumerate(self.arguments):
            self.kinds[i] = get_args(Takes).index(argument.takes)
            self.place_of[<int>self.kinds[i]], self.operand_at[self.operand_count] = i, i
            self.operand_count += argument.is_operand
            self.choosing |= (argument.takes in ("flag", "choice")) << i
            self.required |= (argument.default is NO_DEFAULT) << i
            self.quick_above[i] = 0 if argument.nonzero else argument.least
            kind = inspect.Parameter.POSITIONAL_OR_KEYWORD if i < self.positional else inspect.Parameter.KEYWORD_ONLY
            parameters.append(inspect.Parameter(argument.name, kind, default=argument.default))
            is_parameter = NUMBER <= self.kinds[i] <= NUMBER_OR_ARRAY and argument.default is not NO_DEFAULT
            is_parameter = is_parameter and (argument.default is not None or self.kinds[i] == BOUND)
            defaults.append(argument.checked(argument.default) if is_parameter else argument.default)
        self.defaults = (*defaults, -1, True)
        choices = {each.name: each.choices for each in self.arguments if each.takes in ("flag", "choice")}
        self.variants = tuple([make(**dict(zip(choices, chosen))) for chosen in itertools.product(*choices.values())])
        self.usual = self.choose(items_of(self.defaults))
        self.__name__ = self.__qualname__ = name
        self.__module__, self.__doc__, self.__signature__ = "pykernels", doc, inspect.Signature(parameters)

    def __get__(self, instance, owner):
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self):
        return pickled("function", self.__name__)

    def __repr__(self):
        return f"<function pykernels.{self.__name__}>"

    cdef inline unsigned match(self, PyObject** values, Py_ssize_t count, tuple names, PyObject** matched) except 0:
        # Returns the parameters that were passed, as bits.
        cdef Py_ssize_t i, place
        if count > self.positional:
            raise TypeError(f"{self.__name__}() takes at most {self.positional} positional arguments ({count} given)")
        cdef unsigned passed = (1 << count) - 1
        memcpy(matched, items_of(self.defaults), (self.count + 2) * sizeof(PyObject*))
        for i in range(count):
            matched[i] = values[i]
        for i in range(0 if names is None else len(names)):
            place = find_name(self.names, names[i])
            if place < count:
                problem = "an unexpected keyword argument" if place < 0 else "multiple values for argument"
                raise TypeError(f"{self.__name__}() got {problem} {names[i]!r}")
            matched[place], passed = values[count + i], passed | 1 << place
        for i in range(self.count if self.required & ~passed else 0):
            if (self.required & ~passed) >> i & 1:
                raise TypeError(f"{self.__name__}() is missing its argument {self.names[i]!r}")
        return passed

    cdef Operation choose(self, PyObject** matched):
        cdef Py_ssize_t i, variant = 0
        for i in range(self.count):
            if self.kinds[i] == FLAG:
                variant = 2 * variant + <bint><object>matched[i]
            elif self.kinds[i] == CHOICE:
                choices = <tuple>self.arguments[i].choices
                if find_name(choices, <object>matched[i]) < 0:
                    listed = f"{', '.join(map(repr, choices[: len(choices) - 1]))} or {choices[len(choices) - 1]!r}"
                    raise ValueError(f"{self.names[i]} must be {listed}, not {<object>matched[i]!r}")
                variant = len(choices) * variant + find_name(choices, <object>matched[i])
        return <Operation>self.variants[variant]

    cdef object parameter(self, Py_ssize_t i, value):
        if self.kinds[i] == ARRAY:
            raise UnsupportedError(f"{self.__name__} takes arrays and numbers, not None")
        if PyLong_CheckExact(value):
            if self.kinds[i] == BOUND:
                return value
            value = float(value) if value.bit_length() < 1024 else value
        if PyFloat_CheckExact(value) and isfinite(<double>value) and <double>value > self.quick_above[i]:
            return value
        return self.arguments[i].checked(value)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef PyObject* matched[MAX_PARAMETERS]
        cdef unsigned passed = self.match(values, count, names, matched)
        cdef Operation operation = self.choose(matched) if passed & self.choosing else self.usual
        cdef Call call = new_call(
            operation, PyTuple_New(operation.count), <object>matched[self.place_of[<int>OUT]],
            <object>matched[self.place_of[<int>DTYPE]],
        )
        cdef Py_ssize_t i, k
        call.axis = <object>matched[self.place_of[<int>AXIS]]
        call.keepdims = <object>matched[self.place_of[<int>KEEPDIMS]]
        for k in range(self.operand_count):
            i = self.operand_at[k]
            if matched[i] == items_of(self.defaults)[i] or self.kinds[i] == ARRAY and <object>matched[i] is not None:
                fill(call.operands, k, <object>matched[i])
            else:
                fill(call.operands, k, self.parameter(i, <object>matched[i]))
        for i in range(self.operand_count, operation.count):  # those that resolving makes
            fill(call.operands, i, None)
        return call


cdef object NO_DEFAULT = inspect.Parameter.empty
make_quick_to_call(Binder)
make_quick_to_call(Function)
