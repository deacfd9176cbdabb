"""`fuse`: one pass over memory for a whole function."""
cimport cython
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_New

from pykernels._call.bind cimport Binder, fill, items_of, make_quick_to_call
from pykernels._call.call cimport Call, Operation, new_call

import inspect
import operator
import sys

import numpy as np

from .._errors import UnsupportedError
from .._ops.comparisons import Comparison
from .._stored import pickled, restores
from .chain import Chain
from .listing import Replay, lines_of, steps_of
from .tracing import Tracer, reached, refuse, trace

cdef type ndarray = np.ndarray


@cython.final
cdef class Kernel:
    """A trace, for one choice of which arguments are Python numbers."""

    cdef Operation chain
    cdef list values     # one for each node, and a last None
    cdef list sources    # the operands' places in it
    cdef list in_python  # (place, operator, places of its operands)

    def __init__(self, traced, numbers):
        nodes, known, self.in_python = traced.nodes, set(), []
        for place in reached(nodes, traced.results):
            kind, what, args, _, name = nodes[place]
            if kind == "number" or kind == "argument" and numbers >> what & 1:
                known.add(place)
            elif name and known.issuperset(args) and not (place in traced.results and isinstance(what, Comparison)):
                known.add(place)
                self.in_python.append((place, getattr(operator, name), args))
        self.chain = Chain(nodes, traced.results, frozenset([place for place, _, _ in self.in_python]))
        self.values = [traced.captured[node.what] if node.kind == "captured" else node.what for node in nodes] + [None]
        self.sources = [len(nodes) if place is None else place for place in self.chain.sources]

    cdef tuple operands(self, PyObject** arguments, Py_ssize_t count):
        # The arguments are the first nodes.
        cdef list values = self.values
        cdef Py_ssize_t i, place
        if self.in_python:
            values = [<object>arguments[i] for i in range(count)] + values[count:]
            for place, function, args in self.in_python:
                value = function(*[values[arg] for arg in args])
                values[place] = int(value) if type(value) is bool else value
        cdef tuple operands = PyTuple_New(len(self.sources))
        for i in range(len(self.sources)):
            place = self.sources[i]
            fill(operands, i, <object>arguments[place] if place < count else values[place])
        return operands


cdef class Fused(Binder):
    """What `fuse` returns. Call it with the function's arguments, and `out=` or `dtype=`."""

    cdef object function, signature
    cdef dict traces, kernels
    cdef Py_ssize_t shown  # the number of arguments of the last call

    def __init__(self, function, signature):
        self.function, self.signature, self.traces, self.kernels = function, signature, {}, {}
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            if not isinstance(function, Replay) and getattr(function, name, None):
                setattr(self, name, getattr(function, name))

    cdef object traced(self, Py_ssize_t count):
        if count not in self.traces:
            self.signature.bind(*range(count))
            self.traces[count] = trace(self.function, count)
        return self.traces[count]

    cdef tuple positional(self, list arguments, dict named):
        bound = self.signature.bind(*arguments, **named)
        if any([self.signature.parameters[name].kind > inspect.Parameter.VAR_POSITIONAL for name in bound.arguments]):
            raise UnsupportedError("a fused function's arguments cannot be keyword-only")
        if bound.kwargs:
            # The defaults of arguments that were skipped fill the gaps; later ones stay the function's own.
            count = max(map(list(self.signature.parameters).index, bound.arguments)) + 1
            bound.apply_defaults()
            return bound.args[:count]
        return bound.args

    cdef object enter(self, PyObject** values, Py_ssize_t count, tuple names):
        # A `Call`, or inside another fused function the result of its steps.
        cdef Py_ssize_t i
        out = dtype = named = None
        for i in range(0 if names is None else len(names)):
            if names[i] == "out":
                out = <object>values[count + i]
            elif names[i] == "dtype":
                dtype = <object>values[count + i]
            else:
                named = {**(named or {}), names[i]: <object>values[count + i]}
        if named:
            arguments = self.positional([<object>values[i] for i in range(count)], named)
            values, count = items_of(arguments), len(arguments)
        numbers = 0
        for i in range(count):
            argument = <object>values[i]
            if type(argument) is ndarray:
                continue
            if PyFloat_CheckExact(argument) or PyLong_CheckExact(argument) or type(argument) is bool:
                numbers |= <object>1 << i
            elif isinstance(argument, Tracer):
                if out is not None or dtype is not None:
                    raise refuse("give another one an out= or a dtype=", "pass it to the outer one, which rounds once")
                return self.function(*[<object>values[i] for i in range(count)])
            elif argument is None:
                raise UnsupportedError("a fused function takes arrays and numbers, not None")
        key = (count, numbers) if numbers else count
        kernel = self.kernels.get(key)
        if kernel is None:
            kernel = self.kernels[key] = Kernel(self.traced(count), numbers)
        self.shown = count
        return new_call((<Kernel>kernel).chain, (<Kernel>kernel).operands(values, count), out, dtype)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        call = self.enter(values, count, names)
        if type(call) is not Call:
            raise refuse("make a plan", "plan the fused function itself")
        return <Call>call

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        call = self.enter(values, count, names)
        return (<Call>call).run() if type(call) is Call else call

    cdef list named(self):
        return [p for p in self.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]

    cdef int required(self) except -1:
        return len([p for p in self.named() if p.default is p.empty])

    @property
    def __signature__(self):
        return self.signature

    @property
    def steps(self):
        """The steps, as lines of Python: of the last call, or else for the arguments that have no default."""
        count = self.shown or self.required()
        names = [p.name for p in self.named()] + [f"args[{i}]" for i in range(count)]
        return lines_of(self.traced(count), names) if count else []

    def __repr__(self):
        try:
            steps = self.steps
        except Exception as error:  # the function's own, too: a repr must not raise
            steps = [f"# {error}"]
        return "\n    ".join([f"fused {getattr(self, '__name__', 'function')}{self.signature}:", *steps])

    def __reduce__(self):
        parameters = self.signature.parameters.values()
        if any([p.kind == p.VAR_POSITIONAL for p in parameters]):
            # No list of traces is complete. A decorated function has lost its name to this object, so that is sent.
            module, name = getattr(self, "__module__", None), getattr(self, "__qualname__", "")
            if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
                return name
            return pickled("Fused", self.function, None, vars(self))
        # The steps stand in for the function, which may be a lambda.
        steps = {self.required(): steps_of(self.traced(self.required()))}
        for count in range(self.required() + 1, len(self.named()) + 1):
            try:
                steps[count] = steps_of(self.traced(count))
            except Exception:  # an argument with a default may be a setting, which no array can stand for
                continue
        bare = [(p.name, int(p.kind), *([] if p.default is p.empty else [p.default])) for p in self.named()]
        return pickled("Fused", Replay(steps), bare, vars(self))


make_quick_to_call(Fused)


@restores("Fused")
def _restore_fused(function, parameters, attributes):
    made = [inspect.Parameter(name, kind, **dict(zip(["default"], rest))) for name, kind, *rest in parameters or ()]
    restored = Fused(function, inspect.signature(function) if parameters is None else inspect.Signature(made))
    vars(restored).update(attributes)
    return restored


def fuse(function):
    """Make one kernel of a function of pykernels calls, the operators + - * / **, unary minus and comparisons.

    The function is traced at its first call. The kernel passes over memory once, works on real values, and rounds
    once, at the end. It may contain `softmax`, `log_softmax` and the norms along the last axis.

    Parameters
    ----------
    function : a Python function of arrays and numbers. `fuse` also serves as its decorator.

    Returns
    -------
    A function of the same arguments, which also takes `out=` and `dtype=`.

    Examples
    --------
    >>> bias_relu = pk.fuse(lambda x, b: pk.relu(x + b))
    >>> bias_relu(np.float32([-2, 1]), 1)
    array([0., 2.], dtype=float32)
    """
    if isinstance(function, Fused):
        return function
    if not callable(function):
        raise UnsupportedError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function, inspect.signature(function))
