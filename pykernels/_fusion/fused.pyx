"""`fuse`: one pass over memory for a whole function of pykernels calls."""
cimport cython

from pykernels._ops.operation cimport Operation

import inspect

import numpy as np

from .._errors import UnsupportedError
from .._ops.arguments import shaped
from .._ops.protocols import Symbol
from .chain import Chain, reached
from .tracing import trace


@cython.final
cdef class Traced:
    """A function's trace for one number of arguments."""

    cdef Operation operation
    cdef object chain
    cdef list sources  # for each operand: an argument's position, or its node
    cdef bint as_given

    def __init__(self, chain, int count):
        self.chain, self.operation = chain, Operation(chain, "", chain.spans)
        nodes = [chain.nodes[place] for place in chain.operands]
        self.sources = [node.what if node.kind == "argument" else node for node in nodes]
        self.as_given = [source for source in self.sources if type(source) is int] == list(range(count))
        self.as_given &= len(self.sources) == count

    cdef object operand(self, node, tuple arguments):
        if node.kind == "argument":
            return arguments[node.what]
        if node.kind != "derived":
            return node.what
        nodes, (function, like, arrays) = self.chain.nodes, node.what
        leaves = [self.operand(nodes[place], arguments) for place in reached(nodes, like) if nodes[place].kind != "step"]
        shape = np.broadcast_shapes(*[shaped(leaf).shape for leaf in leaves if leaf is not None])
        return function(shape, *[self.operand(nodes[place], arguments) for place in arrays])

    cdef object call(self, tuple arguments, out, dtype):
        for argument in arguments:
            if argument is None:
                raise UnsupportedError("a fused function takes arrays and numbers, not None")
        if not self.as_given:
            arguments = tuple([
                arguments[source] if type(source) is int else self.operand(source, arguments) for source in self.sources
            ])
        return self.operation.call(arguments, out, dtype)


cdef class Fused:
    """What `fuse` returns. Call it with the function's arguments, and `out=` or `dtype=`."""

    cdef object function, signature
    cdef dict traces
    cdef dict __dict__

    def __init__(self, function, signature, chains=()):
        self.function, self.signature = function, signature
        self.traces = {count: Traced(chain, count) for count, chain in chains}
        for name in ("__name__", "__qualname__", "__doc__"):
            if getattr(function, name, None):
                setattr(self, name, getattr(function, name))

    cdef Traced traced(self, Py_ssize_t count):
        found = self.traces.get(count)
        if found is None:
            self.signature.bind(*range(count))
            found = self.traces[count] = Traced(Chain(*trace(self.function, count)), count)
        return <Traced>found

    cdef tuple positional(self, tuple arguments, dict named):
        bound = self.signature.bind(*arguments, **named)
        if any([self.signature.parameters[name].kind > inspect.Parameter.VAR_POSITIONAL for name in bound.arguments]):
            raise UnsupportedError("a fused function's arguments cannot be keyword-only")
        if bound.kwargs:
            bound.apply_defaults()
        return bound.args

    def __call__(self, *arguments, out=None, dtype=None, **named):
        if named:
            arguments = self.positional(arguments, named)
        for argument in arguments:
            if type(argument) is not ndarray and isinstance(argument, Symbol):
                return self.inline(arguments, out, dtype)
        return self.traced(len(arguments)).call(arguments, out, dtype)

    cdef object inline(self, tuple arguments, out, dtype):
        if out is not None or dtype is not None or self.function is None:
            raise UnsupportedError("inside another fused function, this one takes no out= or dtype=, nor can it be unpickled")
        return self.function(*arguments)

    cdef list required(self):
        return [p for p in self.signature.parameters.values() if p.default is p.empty and p.kind < p.VAR_POSITIONAL]

    @property
    def steps(self):
        """The steps, as lines of Python: of the last trace, or else for the arguments that have no default."""
        count = next(reversed(self.traces), None) or len(self.required())
        names = [p.name for p in self.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]
        return self.traced(count).chain.describe(names + [f"args[{i}]" for i in range(count)]) if count else []

    def __repr__(self):
        try:
            steps = self.steps
        except UnsupportedError as error:
            steps = [f"# {error}"]
        return "\n    ".join([f"fused {getattr(self, '__name__', 'function')}{self.signature}:", *steps])

    def __reduce__(self):
        # Where there can be only one trace, it stands in for the function, which may be a lambda.
        fixed = len(self.required()) == len(self.signature.parameters)
        if not fixed:
            return Fused, (self.function, self.signature), vars(self)
        count = len(self.signature.parameters)
        bare = [p.replace(annotation=p.empty) for p in self.signature.parameters.values()]
        return Fused, (None, inspect.Signature(bare), [(count, self.traced(count).chain)]), vars(self)


cdef type ndarray = np.ndarray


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
