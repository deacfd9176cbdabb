"""Runs a function on tracers, to learn which calls it makes of which operands."""

from __future__ import annotations

import linecache
import math
import operator
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from .._arrays.foreign import as_array, is_instance, shape_of
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Placeholder
from .._arrays.types import Type
from .._call.call import Call
from .._errors import UnsupportedError
from .._ops.declared import Declared
from .expressions import Expressions, Shape
from .nodes import Method, Node, held_key, needs_shapes, reached, refuse
from .numpy_calls import ARRAY_FUNCTIONS, REDUCTIONS, UFUNCS, axis_of, clip, reduction

Shapes = tuple[Shape | None, ...]
# Python's operators, and the ufuncs that they stand for.
OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative",
    "floordiv": "floor_divide", "mod": "remainder", "and_": "bitwise_and", "or_": "bitwise_or", "xor": "bitwise_xor",
    "invert": "invert", "abs": "absolute", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "eq": "equal", "ne": "not_equal",
}  # fmt: skip
VIEWS = ("getitem", "transpose")
WHOLE = (None, None, None)  # the slice `:`, as `held_key` has it


class NeedsShapes(UnsupportedError):
    """The function read a shape, and was traced without any."""


def _with_users_line(error: UnsupportedError) -> None:
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("pykernels", "numpy", "scipy"):
            file = frame.f_code.co_filename
            error.args = (f"{error}\n  {Path(file).name}, line {number}: {linecache.getline(file, number).strip()}",)
            return


def is_array(value: object) -> bool:
    kind = type(value)
    is_like = hasattr(kind, "__array__") or hasattr(kind, "__dlpack__") or issubclass(kind, QuantizedArray)
    return is_like and not issubclass(kind, Placeholder)


def _keeps_its_class(value: object) -> bool:
    """Whether it has labels, scales or laziness, which its NumPy array would lack."""
    return (
        isinstance(value, QuantizedArray)
        or is_instance(value, "pandas", "Series", "DataFrame")
        or is_instance(value, "xarray", "DataArray", "Dataset", "Variable")
        or is_instance(value, "dask.array", "Array")
    )


class Trace:
    """A node is a value, and never changes. An update in place makes a new node, which the old one then resolves to."""

    def __init__(self, reachable: Sequence[object], scalars: int, shapes: Shapes | None) -> None:
        self.nodes: list[Node] = []
        self.captured: list[Any] = []
        self.results: tuple[int, ...] = ()
        self.targets: dict[int, int] = {}  # the arguments and captured arrays that are updated, and the first such step
        self.updates: dict[int, int] = {}  # the steps that update them, and which
        self.is_tuple = False
        self.returned: tuple[int | None, ...] = ()  # for each result, the target that it is, if any
        self.spelled: dict[int, Node] = {}  # each step as it was written: unresolved, and with "iadd" for +=
        self.spelled_results: tuple[int, ...] = ()
        self.has_derived = False  # some captured value is neither a reachable array nor a view of one
        self.depends_on_scalars = False
        self.shapes_read: Shapes | None = None  # those of the arguments, if it depends on them
        self._reachable, self._scalars, self._shapes = reachable, scalars, shapes
        self._measured = Expressions(self.nodes, self._describe)
        self._origins: dict[int, int] = {}  # the node that made the array which an update returns
        self._latest: dict[int, int] = {}  # by origin
        self._is_over = False
        self._as_used: dict[int, np.ndarray] = {}  # copies of the captured arrays that the function itself has made
        self._locals: list[tuple[object, Tracer]] = []  # arrays that the function has made, and then updated

    @property
    def outputs(self) -> tuple[int, ...]:
        return (*self.results, *map(self.resolved, self.targets))

    def needs_schedule(self) -> bool:
        return self.is_tuple or any(needs_shapes(self.nodes[place]) for place in reached(self.nodes, self.outputs))

    def _is_computed(self, result: object) -> bool:
        return isinstance(result, Tracer) or any(
            result is self.array_of(Tracer(self, place)) is not None for place in self.targets
        )

    def record(self, function: Callable[..., object], count: int) -> None:
        try:
            returned = function(*(self.add(Node("argument", i)) for i in range(count)))
        except UnsupportedError as error:
            _with_users_line(error)
            raise
        self.is_tuple = type(returned) is tuple and len(returned) > 0
        results: Any = returned if self.is_tuple else () if returned is None and self.targets else (returned,)
        for result in (result for result in results if not self._is_computed(result)):
            raise refuse(
                f"return a {type(result).__name__}",
                "it returns an array that is computed from its arguments, a tuple of those, or None after updating "
                "an array in place",
            )
        self.spelled_results = places = tuple(map(self.place_of, results))
        self.results, origins = tuple(map(self.resolved, places)), (self._origins.get(p, p) for p in places)
        self.returned = tuple(origin if origin in self.targets else None for origin in origins)
        self._settle()
        self._reachable, self._locals, self._as_used, self._is_over = (), [], {}, True

    def _describe(self, place: int) -> tuple[Shape, Type] | None:
        kind, what, *_ = self.nodes[place]
        if kind not in ("argument", "captured"):
            return None
        if self._shapes is None:
            raise NeedsShapes("this function reads a shape, so its steps are known only once it has been called")
        shape = self._shapes[what] if kind == "argument" else shape_of(self.captured[what])
        if shape is None:
            raise refuse("read the shape of an xarray Dataset", "pass the array inside each variable")
        return shape, Type("bool")  # every step takes bools, and only the shapes count here

    def shape_of(self, place: int) -> Shape:
        self.shapes_read = self._shapes
        return self._measured.build([self.resolved(place)])[0].shape

    def base_of(self, place: int) -> int:
        """The node that this one is a view of, or itself."""
        while (node := self.nodes[place]).kind == "method" and node.what.name in VIEWS:
            place = node.args[0] or 0
        return place

    def _is_stale(self, place: int) -> bool:
        """Whether it is a view of an array that has been updated since."""
        while (node := self.nodes[place]).kind == "method" and node.what.name in VIEWS:
            if self.resolved(place := self.spelled[place].args[0] or 0) != node.args[0]:
                return True
        return False

    def _settle(self) -> None:
        """Where the function has changed an array of its own since a step used it, that step keeps the old values."""
        for index, before in list(self._as_used.items()):
            if self.captured[index].tobytes() != before.tobytes():
                self.captured[index] = self._as_used.pop(index)

    def add(self, node: Node) -> Tracer:
        if self._is_over:
            raise refuse("keep a computed array for use outside", "return it as a further result")
        if node.args:
            self.spelled[len(self.nodes)] = node
        self.nodes.append(node._replace(args=tuple(None if arg is None else self.resolved(arg) for arg in node.args)))
        return Tracer(self, len(self.nodes) - 1)

    def resolved(self, place: int) -> int:
        return self._latest.get(self._origins.get(place, place), place)

    def array_of(self, symbol: Tracer) -> object:
        """The captured array that it is, if any."""
        node = self.nodes[self._origins.get(symbol._place, symbol._place)]
        return self.captured[node.what] if node.kind == "captured" else None

    def _is_reachable(self, value: object) -> bool:
        return any(value is known for known in self._reachable) or (
            isinstance(value, np.ndarray)
            and any(isinstance(known, np.ndarray) and np.may_share_memory(value, known) for known in self._reachable)
        )

    def place_of(self, value: object) -> int:
        value = next((symbol for array, symbol in self._locals if array is value), value)
        if isinstance(value, Tracer):
            if value._trace is not self:
                raise refuse("use a symbol of another trace", "pass the array as an argument")
            if self._is_stale(value._place):
                raise refuse("use a view after its array was updated in place", "take the view after the update")
            return value._place
        if type(value) in (int, float):
            return self.add(Node("number", value))._place
        if type(value) is np.ndarray and not self._is_reachable(value):
            self._settle()
            if any(type(array) is np.ndarray and np.shares_memory(array, value) for array, _ in self._locals):
                raise refuse("use a view after its array was updated in place", "take the view after the update")
        if not any(known is value for known in self.captured):
            if not self._is_reachable(value) and type(value) is not bool:
                self.has_derived = True
                if type(value) is np.ndarray:
                    self._as_used[len(self.captured)] = value.copy("K")
                if any(self.nodes[place].kind == "captured" for place in self.targets):
                    raise refuse(
                        "use a value from NumPy after updating a captured array, as it may come from the old elements",
                        "pass the updated array as an argument",
                    )
            array = value if _keeps_its_class(value) else as_array(value)
            # An array is converted at each call, as an argument is, since that may copy it.
            value = value if is_array(value) and not isinstance(value, np.generic) else array
            self.captured.append(value)
        node = Node("captured", next(i for i, known in enumerate(self.captured) if known is value))
        return self.nodes.index(node) if node in self.nodes else self.add(node)._place

    def copy(self, symbol: Tracer) -> Tracer:
        made = self.add(Node("copy", None, (symbol._place,), operator="pos"))
        self._latest[made._place] = self.resolved(symbol._place)
        return made

    def name_operator(self, place: int, name: str) -> None:
        self.nodes[place] = self.nodes[place]._replace(operator=name)
        self.spelled[place] = self.spelled[place]._replace(operator=name)

    def _is_scalar(self, place: int) -> bool:
        over_all = {("axis", None), ("keepdims", False)}
        totals = frozenset(p for p, n in enumerate(self.nodes) if n.kind == "method" and over_all <= {*n.what.options})
        if any(self.nodes[p].kind == "method" and p not in totals for p in reached(self.nodes, [place], totals)):
            return not self.shape_of(place)
        return all(
            self._scalars >> what & 1 if kind == "argument" else kind != "captured" or not np.ndim(self.captured[what])
            for kind, what, *_ in (self.nodes[each] for each in reached(self.nodes, [place], totals))
        )

    def update(self, target: object, name: str, result: Tracer) -> Tracer:
        """`result`, the last step, is the new value of `target`, which was its first operand."""
        if not (isinstance(target, Tracer) or self._is_reachable(target)):
            self._locals.insert(0, (target, result))
            return result
        place, step = self.place_of(target), result._place
        origin = self._origins.get(place, place)
        if self.base_of(place) != place:
            raise refuse("update a view in place", "pass the view as an argument, or write a = a + b for a += b")
        self.depends_on_scalars = True
        self.spelled[step] = self.spelled[step]._replace(operator=f"i{name.rstrip('_')}")
        if self.nodes[origin].kind == "captured" or origin in self.targets or not self._is_scalar(self.resolved(place)):
            self._origins[step], self._latest[origin] = origin, step
            if self.nodes[origin].kind in ("argument", "captured"):
                self.targets.setdefault(origin, step)
                self.updates[step] = origin
        return result


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Tracer:
        result = UFUNCS[OPERATORS[name]](*operands[:: -1 if reflected else 1])
        result._trace.name_operator(result._place, name)
        return result

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Tracer, other: object) -> Tracer:
        return self._trace.update(self, name, _operator(name)(self, other))

    return method


def _unsupported(what: str, remedy: str = "do it outside") -> Callable[..., NoReturn]:
    def method(*args: object, **kwargs: object) -> NoReturn:
        raise refuse(what, remedy)

    return method


class Tracer(Placeholder):
    """Stands for an array or a number while a function is traced."""

    __pandas_priority__ = 5000  # above a DataFrame's, so pandas leaves its operators to this class

    def __init__(self, trace: Trace, place: int) -> None:
        self._trace, self._place = trace, place

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __and__, __rand__ = _operator("and_"), _operator("and_", True)
    __or__, __ror__ = _operator("or_"), _operator("or_", True)
    __xor__, __rxor__, __invert__ = _operator("xor"), _operator("xor", True), _operator("invert")
    __ifloordiv__, __imod__, __iand__, __ior__, __ixor__ = map(_in_place, ("floordiv", "mod", "and_", "or_", "xor"))
    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = map(_in_place, ("add", "sub", "mul", "truediv", "pow"))
    __lt__, __le__, __gt__, __ge__, __neg__, __abs__ = map(_operator, ("lt", "le", "gt", "ge", "neg", "abs"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __pos__(self) -> Tracer:
        return self._trace.copy(self)

    sum, mean, max, min, var, std, any, all = map(reduction, REDUCTIONS)
    clip, copy = clip, __pos__

    def _method(self, name: str, **options: object) -> Tracer:
        return self._trace.add(Node("method", Method(name, tuple(options.items())), (self._trace.place_of(self),)))

    @property
    def shape(self) -> Shape:
        return self._trace.shape_of(self._place)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Tracer:
        return self._method("transpose")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __getitem__(self, key: object) -> Tracer:
        parts = held_key(key)
        numbers = [n for part in parts for n in (part if type(part) is tuple else [part]) if n is not None]
        if not all(n is ... or type(n) is int or isinstance(n, np.integer) for n in numbers):
            raise refuse("index with an array, a list or a bool", "use np.where, or index outside and pass that in")
        if parts in ((...,), (WHOLE,)):
            return self
        base = self._trace.nodes[self._trace.base_of(self._trace.resolved(self._place))]
        if base.kind not in ("argument", "captured") and any(part not in (None, ..., WHOLE) for part in parts):
            raise refuse("slice or index a computed array", "slice the arguments first; only :, None and ... work here")
        return self._method("getitem", key=parts)

    def __setitem__(self, key: object, value: object) -> None:
        # Python ends `x[...] += y` with this, when the update is already made.
        trace, is_whole = self._trace, key is ... or isinstance(key, slice) and key == slice(None)
        if not (is_whole and isinstance(value, Tracer) and trace.resolved(self._place) == trace.place_of(value)):
            raise refuse("assign to an index", "use np.where, or update a whole argument with += and its kin")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **kwargs: Any) -> Tracer:
        # NumPy's operators arrive here too, when a captured array is on their left.
        name = next((name for name, function in OPERATORS.items() if function == ufunc.__name__), "")
        called = f"{'numpy' if hasattr(np, ufunc.__name__) else 'scipy.special'}.{ufunc.__name__}"
        if method != "__call__" or ufunc.__name__ not in UFUNCS:
            raise refuse(
                f"call {called}{f'.{method}' * (method != '__call__')}", "do it outside, and pass its result in"
            )
        target = kwargs.pop("out", [None])[0]
        is_update = target is inputs[0] and hasattr(operator, f"i{name.rstrip('_')}")
        if kwargs or target is not None and not is_update:
            key = next(iter(kwargs), "out")
            remedy = "use np.where" if key == "where" else "pass it to the fused function, which rounds once"
            raise refuse(f"give {called} {key}=", remedy)
        result = UFUNCS[ufunc.__name__](*inputs)
        return self._trace.update(target, name, result) if is_update else result

    def __array_function__(self, function: Any, types: object, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if function not in ARRAY_FUNCTIONS:
            raise refuse(f"call {function.__module__}.{function.__name__}", "do it outside, and pass its result in")
        return ARRAY_FUNCTIONS[function](*args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: object = None) -> Any:
        # Without this, `tensor += symbol` would fall back on `+`, and the write would be lost.
        name = {"idiv": "truediv", "div": "truediv", "ipow": "pow"}.get(stem := function.__name__.strip("_"), stem)
        is_update = function.__name__ in ("add_", "sub_", "mul_", "div_", "pow_", "__idiv__", "__ipow__")
        if not is_update or kwargs or len(args) != 2 or isinstance(args[0], Tracer):
            return NotImplemented
        return args[1]._trace.update(args[0], name, _operator(name)(*args))

    __bool__ = _unsupported("branch on an array", "use np.where")
    __float__ = __int__ = __index__ = __complex__ = __round__ = _unsupported("turn an array into a number")
    __array__ = _unsupported("turn an array into a NumPy array", "use the functions that docs/fusion.md lists")
    __iter__ = __contains__ = _unsupported("iterate over an array", "use a reduction, or index it")
    __matmul__ = __rmatmul__ = _unsupported("use @", "call it outside, or write (a * b).sum(axis)")
    __divmod__ = __rdivmod__ = _unsupported("call divmod", "use // and %")
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _unsupported("shift bits")

    def __getattr__(self, name: str) -> NoReturn:
        if name == "_indexed_same":  # pandas asks this of the result of +=
            raise refuse("update a pandas object in place", "write a = a + b for a += b")
        if name.startswith("_"):
            raise AttributeError(name)
        raise refuse(f"use .{name} of an array", "do it outside, and pass its result in")


def takes(kind: type) -> bool:
    return issubclass(kind, Tracer)


def run(call: Call) -> Tracer:
    """Records the call as a step."""
    trace = next(operand for operand in call.operands if isinstance(operand, Tracer))._trace
    operation, axis = call.operation, axis_of(call.axis)
    if operation.accumulator < 0 and (call.out is not None or call.dtype is not None):
        raise refuse(f"give {operation.name} an out= or a dtype=", "pass it to the fused function, which rounds once")
    if not (isinstance(operation, Declared) and operation.fusable):
        raise refuse(f"contain {operation.name}", getattr(operation, "outside_fuse", Declared.outside_fuse))
    args = tuple(None if operand is None else trace.place_of(operand) for operand in call.operands)
    step = trace.add(Node("step", operation, args, -1 if axis == (-1,) else axis))
    return step if call.keepdims else step._method("squeeze", axis=axis)


def describe(call: Call) -> NoReturn:
    raise refuse("make a plan", "plan the fused function itself")
