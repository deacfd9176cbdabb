"""`fuse`: one pass over memory for a whole function."""
cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_New
from libc.math cimport isfinite

from pykernels._call.bind cimport Binder, fill, items_of, make_quick_to_call
from pykernels._call.cache cimport keep
from pykernels._call.call cimport Call, Operation, new_call

import inspect
import operator
import sys
from types import MethodType

import numpy as np

from .._arrays.foreign import shape_of
from .._arrays.spec import Placeholder
from .._errors import UnsupportedError
from .._stored import pickled, restores
from .captures import trace
from .chain import chain_of
from .listing import Replay, lines_of, passes_of, steps_of
from .methods import Instances, is_method
from .nodes import reached, refuse
from .passes import HOIST_FROM, may_hoist
from .scheduled import Scheduled
from .tracing import NeedsShapes, Tracer, is_array
from .updates import Updates

cnp.import_array()

cdef type ndarray = np.ndarray, numpy_scalar = np.generic
cdef Py_ssize_t MAX_KEPT = 64  # traces, and kernels, of one function
cdef double hoist_from = HOIST_FROM


cdef bint holds(guard, function) except -1:
    # Whether the function would still find the captured arrays as they were when it was traced.
    cdef tuple fields = <tuple>guard, each
    if fields[4]:
        return False
    cdef list objects = (<list>fields[1])[:]
    cdef Py_ssize_t held
    objects[0] = function
    try:
        for link in <list>fields[0]:
            each = <tuple>link
            held, value = each[3], each[1](objects[<Py_ssize_t>each[0]], each[2])
            if objects[held] is None:
                objects[held] = value
            elif objects[held] is not value:
                return False
        for each in <list>fields[2]:
            if len(objects[<Py_ssize_t>each[0]]) != each[1]:
                return False
    except (AttributeError, LookupError, TypeError, ValueError):  # the path is gone
        return False
    for each in <list>fields[3]:
        if each[0].tobytes() != each[1]:
            return False
    return True


cdef bint is_large_and_uneven(tuple operands, out) except -1:
    # Whether they are plain arrays and numbers, of which some broadcast to what may be a large result.
    cdef double bound = 1
    first = None
    cdef bint is_uneven = False
    for operand in operands:
        if type(operand) is ndarray and cnp.PyArray_SIZE(operand) > 1:
            first = operand if first is None else first
            is_uneven |= not cnp.PyArray_SAMESHAPE(<cnp.ndarray>operand, <cnp.ndarray>first)
            bound *= cnp.PyArray_SIZE(operand)
        elif not (operand is None or type(operand) in (ndarray, int, float) or isinstance(operand, numpy_scalar)):
            return False
    if not is_uneven or bound < hoist_from or out is not None and type(out) is not ndarray:
        return False
    return size_together(operands) >= hoist_from


cdef object size_together(tuple operands):
    try:
        return np.broadcast(*[operand for operand in operands if operand is not None]).size
    except ValueError:
        return 0  # a scale for each row, or a fault that resolving names


cdef tuple shapes_of(PyObject** values, Py_ssize_t count):
    return tuple([shape_of(<object>values[i]) for i in range(count)])


class LayerValues(Placeholder):
    """The argument of a layer's activation. Few functions read its shape, so that is found only then."""

    def __init__(self, layer):
        self.layer = layer

    @property
    def shape(self):
        operation = self.layer.operation
        shapes = [None if each is None else shape_of(each) for each in self.layer.operands[: operation.accumulator]]
        try:
            return operation.result_shape(*shapes)
        except ValueError:  # resolving knows more of what is wrong
            return self.layer.describe().shapes[0]


@cython.final
cdef class Kernel:
    """A trace, for one choice of which arguments are Python numbers."""

    cdef object trace, guard  # the guard may be None
    cdef Operation chain      # for a call in one pass; None if every call needs the runner
    cdef object runner        # `Updates`, `Scheduled` or None
    cdef list values      # one for each node, and a last None
    cdef list sources     # the operands' places in it
    cdef list in_python   # (place, operator, places of its operands)
    cdef list parameters  # (place, its `Argument`, the value above which it needs no check)

    def __init__(self, traced, guard, numbers, bint is_activation):
        nodes, known, self.in_python, self.parameters, self.guard = traced.nodes, set(), [], [], guard
        self.trace = traced
        for place in reached(nodes, traced.outputs):
            kind, what, args, _, name = nodes[place]
            if kind == "number" or kind == "argument" and numbers >> what & 1:
                known.add(place)
            elif name and known.issuperset(args) and not (place in traced.results and what.gives_flags):
                known.add(place)
                self.in_python.append((place, getattr(operator, name), args))
            elif kind == "step":
                for argument, arg in zip(what.operands, args):
                    if argument.takes != "array" and arg in known and nodes[arg].kind != "number":
                        self.parameters.append((arg, argument, 0 if argument.nonzero else argument.least))
        in_python = frozenset([place for place, _, _ in self.in_python])
        if is_activation and (set(traced.targets) - {0} or not traced.results):
            raise UnsupportedError("an activation must return its result, and can update only its argument in place")
        if is_activation and traced.needs_schedule():
            raise UnsupportedError("activation must be elementwise, with one result: call it on the layer's result")
        if traced.needs_schedule():
            self.runner = Scheduled(traced, in_python)
        elif traced.targets and not is_activation:
            self.runner = Updates(traced, in_python, Scheduled(traced, in_python))
        else:
            self.chain = chain_of(traced, traced.results, in_python)
            self.sources = [len(nodes) if place is None else place for place in self.chain.sources]
            self.runner = Scheduled(traced, in_python) if may_hoist(nodes, traced.results[0], known) else None
        self.values = [traced.captured[node.what] if node.kind == "captured" else node.what for node in nodes] + [None]

    cdef object bound(self, PyObject** arguments, Py_ssize_t count, out, dtype, bint hoists):
        # A `Call`, or the runner and the arguments of its `run`. The arguments are the first nodes.
        cdef list values = self.values
        cdef Py_ssize_t i, place
        cdef double least
        if self.in_python or self.chain is None:
            values = [<object>arguments[i] for i in range(count)] + values[count:]
            for place, function, args in self.in_python:
                value = function(*[values[arg] for arg in args])
                values[place] = int(value) if type(value) is bool else value
        for place, argument, least in self.parameters:
            value = <object>arguments[place] if place < count else values[place]
            if PyLong_CheckExact(value) and value.bit_length() < 1024:
                value = float(value)
            if not (PyFloat_CheckExact(value) and isfinite(<double>value) and <double>value > least):
                argument.checked(value)
        if self.chain is None:
            return self.runner, values, out, dtype
        cdef tuple operands = PyTuple_New(len(self.sources))
        for i in range(len(self.sources)):
            place = self.sources[i]
            fill(operands, i, <object>arguments[place] if place < count else values[place])
        if hoists and self.runner is not None and is_large_and_uneven(operands, out):
            values = [<object>arguments[i] for i in range(count)] + values[count:]
            if self.runner.saves_work(values, out, dtype):
                return self.runner, values, out, dtype
        return new_call(self.chain, operands, out, dtype)


cdef class Fused(Binder):
    """What `fuse` returns. Call it with the function's arguments, and `out=` or `dtype=`."""

    cdef object function, signature
    cdef dict traces, kernels
    cdef Py_ssize_t shown  # the number of arguments of the last call
    cdef Kernel last       # and its kernel
    cdef object instances, bound_signature  # None, unless this is a method that is not bound yet

    def __init__(self, function, signature):
        self.function, self.signature, self.traces, self.kernels = function, signature, {}, {}
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            if not isinstance(function, Replay) and getattr(function, name, None):
                setattr(self, name, getattr(function, name))
        if not isinstance(function, Replay) and is_method(function, signature):
            self.instances = Instances()
            self.bound_signature = signature.replace(parameters=list(signature.parameters.values())[1:])

    def __get__(self, instance, owner):
        return self if instance is None or self.instances is None else self.bound_to(instance)

    cdef Fused bound_to(self, instance):
        cdef Fused bound = Fused.__new__(Fused)
        cdef tuple caches = self.instances.get(id(instance)) or self.instances.caches_of(instance)
        bound.function, bound.signature = MethodType(self.function, instance), self.bound_signature
        bound.traces, bound.kernels = caches[0], caches[1]
        vars(bound).update(vars(self))
        return bound

    @property
    def _function(self):
        return self.function

    cdef tuple guarded(self, Py_ssize_t count, scalars, shapes):
        # The trace and its guard. Only one that has += or its kin depends on which arguments are scalars.
        cdef tuple keys = (count, (count, scalars), (count, scalars, shapes))
        cdef tuple found = self.traces.get(keys[0]) or self.traces.get(keys[1]) or self.traces.get(keys[2])
        if found is None:
            self.signature.bind(*range(count))
        if found is None or found[1] is not None and not holds(found[1], self.function):
            found = trace(self.function, count, scalars, shapes, found is None)
            self.traces.pop(count, None)
            key = keys[2 if found[0].shapes_read is not None else found[0].depends_on_scalars]
            keep(self.traces, key, found, MAX_KEPT)
        return found

    cdef object traced(self, Py_ssize_t count):
        return self.guarded(count, 0, None)[0]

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

    cdef object enter(self, PyObject** values, Py_ssize_t count, tuple names, bint is_activation):
        # What `Kernel.bound` gives, or inside another fused function a list of the result of its steps.
        cdef Py_ssize_t i
        cdef tuple found
        if self.instances is not None and count:
            argument = <object>values[0]
            if not (is_array(argument) or isinstance(argument, (int, float, Placeholder))):  # Layer.forward(layer, x)
                return self.bound_to(argument).enter(values + 1, count - 1, names, is_activation)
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
        numbers = scalars = 0
        for i in range(count):
            argument = <object>values[i]
            if type(argument) is ndarray:
                continue
            if PyFloat_CheckExact(argument) or PyLong_CheckExact(argument) or type(argument) is bool:
                numbers |= <object>1 << i
            elif isinstance(argument, numpy_scalar):
                scalars |= <object>1 << i
            elif isinstance(argument, Tracer):
                if out is not None or dtype is not None:
                    raise refuse("give another one an out= or a dtype=", "pass it to the outer one, which rounds once")
                return [self.function(*[<object>values[i] for i in range(count)])]
            elif argument is None:
                raise UnsupportedError("a fused function takes arrays and numbers, not None")
        key = "activation" if is_activation else (count, numbers, scalars) if numbers or scalars else count
        cdef Kernel kernel = <Kernel>self.kernels.get(key)
        if kernel is None:  # it may be one that reads shapes
            kernel = <Kernel>self.kernels.get((key, shapes_of(values, count)))
        if kernel is None or kernel.guard is not None and not holds(kernel.guard, self.function):
            found = self.guarded(count, numbers | scalars, shapes_of(values, count))
            kernel = Kernel(found[0], found[1], numbers, is_activation)
            keep(self.kernels, key if found[0].shapes_read is None else (key, found[0].shapes_read), kernel, MAX_KEPT)
        self.shown, self.last = count, kernel
        return kernel.bound(values, count, out, dtype, not is_activation)

    cdef Call as_activation(self, Call layer):
        cdef tuple arguments = (LayerValues(layer),)
        cdef Call call = self.enter(items_of(arguments), 1, None, True)
        call.operands = tuple([None if each is arguments[0] else each for each in call.operands])
        return call

    def _describe(self, tuple values, Py_ssize_t count, tuple names):
        call = self.enter(items_of(values), count, names, False)
        if type(call) is list:
            raise refuse("make a plan", "plan the fused function itself")
        return call.describe() if type(call) is Call else call[0].describe(*call[1:])

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        call = self.enter(values, count, names, False)
        if type(call) is Call:
            return (<Call>call).run()
        return call[0] if type(call) is list else call[0].run(*call[1:])

    cdef list named(self):
        return [p for p in self.signature.parameters.values() if p.kind < p.VAR_POSITIONAL]

    cdef int required(self) except -1:
        return len([p for p in self.named() if p.default is p.empty])

    @property
    def __signature__(self):
        return self.signature

    cdef tuple last_trace(self):
        # That of the last call, or else for the arguments that have no default; and the arguments' names.
        count = self.shown or self.required()
        names = [p.name for p in self.named()] + [f"args[{i}]" for i in range(count)]
        return self.last.trace if self.last is not None else self.traced(count) if count else None, names

    @property
    def steps(self):
        """The steps, as lines of Python: of the last call, or else for the arguments that have no default."""
        traced, names = self.last_trace()
        return lines_of(traced, names) if traced else []

    def __repr__(self):
        try:
            traced, names = self.last_trace()
            schedule = None if self.last is None else getattr(self.last.runner, "last", None)
            lines = lines_of(traced, names) + passes_of(traced, names, schedule) if traced else []
        except Exception as error:  # the function's own, too: a repr must not raise
            lines = [f"# {error}".partition("\n")[0]]
        return "\n    ".join([f"fused {getattr(self, '__name__', 'function')}{self.signature}:", *lines])

    cdef object found_by_name(self):
        found = sys.modules.get(getattr(self, "__module__", None))
        for part in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        return found

    cdef dict stored_steps(self):
        # For each number of arguments; or, if it reads shapes, for each set of those that it has met.
        try:
            steps = {self.required(): steps_of(self.traced(self.required()))}
        except NeedsShapes:
            traces = [found[0] for found in self.traces.values() if found[0].shapes_read is not None]
            if isinstance(self.function, Replay):
                return self.function.steps
            if not traces:
                raise UnsupportedError(
                    "this function reads shapes, and has no name to be pickled by: define it at the top level of a "
                    "module, or first call it with the shapes that it will meet"
                ) from None
            return {traced.shapes_read: steps_of(traced) for traced in traces}
        for count in range(self.required() + 1, len(self.named()) + 1):
            try:
                steps[count] = steps_of(self.traced(count))
            except Exception:  # an argument with a default may be a setting, which no array can stand for
                continue
        return steps

    cdef bint reads_shapes(self) except -1:
        try:
            self.traced(self.required())
        except NeedsShapes:
            return True
        return False

    def __reduce__(self):
        found, module = self.found_by_name(), getattr(self, "__module__", None)
        is_variadic = any([p.kind == p.VAR_POSITIONAL for p in self.signature.parameters.values()])
        if self.instances is not None or is_variadic or found is not None and self.reads_shapes():
            # No list of traces is complete. A decorated function has lost its name to this object, so that is sent.
            if found is self and not (module == "__main__" and is_variadic and self.instances is None):
                return self.__qualname__
            if isinstance(found, Fused) and found._function is getattr(self.function, "__func__", None):
                return getattr, (self.function.__self__, self.__name__)
            return pickled("Fused", self.function, None, vars(self))
        # The steps stand in for the function, which may be a lambda.
        bare = [(p.name, int(p.kind), *([] if p.default is p.empty else [p.default])) for p in self.named()]
        return pickled("Fused", Replay(self.stored_steps()), bare, vars(self))


make_quick_to_call(Fused)


@restores("Fused")
def _restore_fused(function, parameters, attributes):
    made = [inspect.Parameter(name, kind, **dict(zip(["default"], rest))) for name, kind, *rest in parameters or ()]
    restored = Fused(function, inspect.signature(function) if parameters is None else inspect.Signature(made))
    vars(restored).update(attributes)
    return restored


def fuse(function):
    """Make one kernel of a function of ordinary NumPy code and pykernels calls, with no compiler.

    The function is traced at its first call. It may hold operators, NumPy's and SciPy's common ufuncs, `np.where`,
    reductions along any axes, updates in place, and several results. The kernel passes over memory as few times as its
    reductions allow, works on real values, and rounds once, at the end.

    Parameters
    ----------
    function : a Python function of arrays and numbers. `fuse` also serves as a decorator, of methods too.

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
    if isinstance(function, (classmethod, staticmethod)):
        return type(function)(fuse(function.__func__))
    if not callable(function):
        raise UnsupportedError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function, inspect.signature(function))
