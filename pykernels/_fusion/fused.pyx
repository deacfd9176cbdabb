"""`fuse`: one pass over memory for a whole function of pykernels calls."""
cimport cython

from pykernels._ops.operation cimport Operation

import inspect
import sys

import numpy as np

from .._errors import UnsupportedError
from .._ops.arguments import shaped
from .._ops.containers import common_shape
from .._ops.protocols import Symbol
from .chain import Chain, reached
from .tracing import trace

cdef type ndarray = np.ndarray


@cython.final
cdef class Traced:
    """A function's trace for one number of arguments."""

    cdef Operation operation
    cdef object chain
    cdef list sources  # of each operand, as `source_of` gives them
    cdef bint as_given

    def __init__(self, chain, int count):
        self.chain, self.operation = chain, Operation(chain, "", chain.spans)
        self.sources = [self.source_of(place) for place in chain.operands]
        self.as_given = self.sources == list(range(count))

    cdef object source_of(self, int place):
        # An argument's position, (value,), or (function, sources of its shape, sources of its arrays).
        nodes = self.chain.nodes
        kind, what, _ = nodes[place]
        if kind != "derived":
            return what if kind == "argument" else (what,)
        leaves = [leaf for leaf in reached(nodes, what.like) if nodes[leaf].kind in ("argument", "captured")]
        return what.function, [self.source_of(leaf) for leaf in leaves], [self.source_of(one) for one in what.arrays]

    cdef object operand(self, source, tuple arguments):
        if type(source) is int:
            return arguments[source]
        if len(<tuple>source) == 1:
            return (<tuple>source)[0]
        function, leaves, arrays = <tuple>source
        shape = common_shape([shaped(self.operand(leaf, arguments)) for leaf in leaves])
        return function(shape, *[self.operand(array, arguments) for array in arrays])

    cdef object call(self, tuple arguments, out, dtype):
        for argument in arguments:
            if argument is None:
                raise UnsupportedError("a fused function takes arrays and numbers, not None")
        if not self.as_given:
            arguments = tuple([self.operand(source, arguments) for source in self.sources])
        return self.operation.call(arguments, out, dtype)


cdef class Fused:
    """What `fuse` returns. Call it with the function's arguments, and `out=` or `dtype=`."""

    cdef object function, signature
    cdef dict traces
    cdef Py_ssize_t shown  # the number of arguments of the last call
    cdef dict __dict__

    def __init__(self, function, signature, chains=()):
        self.function, self.signature = function, signature
        self.traces = {count: Traced(chain, count) for count, chain in chains}
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            if getattr(function, name, None):
                setattr(self, name, getattr(function, name))

    cdef Traced traced(self, Py_ssize_t count):
        found = self.traces.get(count)
        if found is None:
            self.signature.bind(*range(count))
            if self.function is None:
                raise UnsupportedError(f"this function was unpickled, and could not be fused for {count} arguments")
            found = self.traces[count] = Traced(Chain(*trace(self.function, count)), count)
        return <Traced>found

    cdef tuple positional(self, tuple arguments, dict named):
        bound = self.signature.bind(*arguments, **named)
        if any([self.signature.parameters[name].kind > inspect.Parameter.VAR_POSITIONAL for name in bound.arguments]):
            raise UnsupportedError("a fused function's arguments cannot be keyword-only")
        if bound.kwargs:
            # The defaults of arguments that were skipped fill the gaps; later ones stay the function's own.
            count = max(map(list(self.signature.parameters).index, bound.arguments)) + 1
            bound.apply_defaults()
            return bound.args[:count]
        return bound.args

    def __call__(self, *arguments, out=None, dtype=None, **named):
        if named:
            arguments = self.positional(arguments, named)
        for argument in arguments:
            if type(argument) is not ndarray and isinstance(argument, Symbol):
                return self.inline(argument, arguments, out, dtype)
        traced = self.traced(len(arguments))
        self.shown = len(arguments)
        return traced.call(arguments, out, dtype)

    cdef object inline(self, symbol, tuple arguments, out, dtype):
        if out is not None or dtype is not None:
            raise UnsupportedError("inside another fused function, this one takes no out= or dtype=: give them to that")
        if self.function is not None:
            return self.function(*arguments)
        chain = self.traced(len(arguments)).chain
        return symbol.replay(chain.nodes, chain.last, arguments)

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
        names = [p.name for p in self.named()]
        return self.traced(count).chain.describe(names + [f"args[{i}]" for i in range(count)]) if count else []

    def __repr__(self):
        try:
            steps = self.steps
        except Exception as error:  # the function's own, too: a repr must not raise
            steps = [f"# {error}"]
        return "\n    ".join([f"fused {getattr(self, '__name__', 'function')}{self.signature}:", *steps])

    def __reduce__(self):
        parameters = list(self.signature.parameters.values())
        if any([p.kind == p.VAR_POSITIONAL for p in parameters]):
            # No list of traces is complete. A decorated function has lost its name to this object, so that is sent.
            module, name = getattr(self, "__module__", None), getattr(self, "__qualname__", "")
            if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
                return name
            return Fused, (self.function, self.signature), vars(self)
        # The traces stand in for the function, which may be a lambda.
        chains = [(self.required(), self.traced(self.required()).chain)]
        for count in range(self.required() + 1, len(self.named()) + 1):
            try:
                chains.append((count, self.traced(count).chain))
            except Exception:  # an argument with a default may be a setting, which no array can stand for
                continue
        bare = [p.replace(annotation=p.empty) for p in self.named()]
        return Fused, (None, inspect.Signature(bare), chains), vars(self)


def fuse(function):
    """Make one kernel of a function of pykernels calls, the operators + - * / **, unary minus and comparisons.

    The function is traced at its first call. The kernel passes over memory once, works on real values, and rounds
    once, at the end. It may contain `softmax`, `log_softmax` and the norms along the last axis.
    """
    if isinstance(function, Fused):
        return function
    if not callable(function):
        raise UnsupportedError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function, inspect.signature(function))
