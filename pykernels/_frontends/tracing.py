"""Runs a function on tracers, to learn which calls it makes of which operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from .._arrays.foreign import as_array, is_instance
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Placeholder
from .._call.call import Call
from .._errors import UnsupportedError
from .._ops.registry import FUNCTIONS

# Python's operators, and the functions that they stand for.
OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative",
    "abs": "abs", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal",
}  # fmt: skip
AMONG_NUMBERS = {"floordiv": "//", "mod": "%"}  # no kernel has these


class Node(NamedTuple):
    kind: Literal["argument", "captured", "number", "step", "copy"]
    what: Any  # its place among the arguments or the captured arrays, the number, or the `Formula`
    args: tuple[int | None, ...] = ()  # a step's operands, as places in the list of nodes
    axis: int = -1
    operator: str = ""  # the Python operator that made the step; among Python numbers it keeps its own meaning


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

    def __init__(self, reachable: Sequence[object], scalars: int) -> None:
        self.nodes: list[Node] = []
        self.captured: list[Any] = []
        self.results: tuple[int, ...] = ()
        self.targets: dict[int, int] = {}  # the arguments and captured arrays that are updated, and the first such step
        self.updates: dict[int, int] = {}  # the steps that update them, and which
        self.returned: int | None = None  # the target that is returned itself
        self.spelled: dict[int, Node] = {}  # each step as it was written: unresolved, and with "iadd" for +=
        self.spelled_result: int | None = None
        self.has_derived = False  # some captured value is neither a reachable array nor a view of one
        self.depends_on_scalars = False
        self._reachable, self._scalars = reachable, scalars
        self._origins: dict[int, int] = {}  # the node that made the array which an update returns
        self._latest: dict[int, int] = {}  # by origin
        self._locals: list[tuple[object, Tracer]] = []  # arrays that the function has made, and then updated

    @property
    def outputs(self) -> tuple[int, ...]:
        return (*self.results, *map(self.resolved, self.targets))

    def record(self, function: Callable[..., object], count: int) -> None:
        result = function(*(self.add(Node("argument", i)) for i in range(count)))
        if isinstance(result, Tracer) or any(
            result is self.array_of(Tracer(self, p)) is not None for p in self.targets
        ):
            self.spelled_result = place = self.place_of(result)
            self.results, origin = (self.resolved(place),), self._origins.get(place, place)
            self.returned = origin if origin in self.targets else None
        elif result is not None or not self.targets:
            raise refuse(
                f"return a {type(result).__name__}",
                "it returns one array, computed from its arguments, or None after updating an array in place",
            )
        self._reachable, self._locals = (), []

    def add(self, node: Node) -> Tracer:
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
            return value._place
        if type(value) in (int, float):
            return self.add(Node("number", value))._place
        if not any(known is value for known in self.captured):
            if not self._is_reachable(value) and type(value) is not bool:
                self.has_derived = True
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
        return all(
            self._scalars >> what & 1 if kind == "argument" else kind != "captured" or not np.ndim(self.captured[what])
            for kind, what, *_ in (self.nodes[each] for each in reached(self.nodes, [place]))
        )

    def update(self, target: object, name: str, result: Tracer) -> Tracer:
        """`result`, the last step, is the new value of `target`, which was its first operand."""
        if not (isinstance(target, Tracer) or self._is_reachable(target)):
            self._locals.insert(0, (target, result))
            return result
        place, step = self.place_of(target), result._place
        origin = self._origins.get(place, place)
        self.depends_on_scalars = True
        self.spelled[step] = self.spelled[step]._replace(operator=f"i{name}")
        if self.nodes[origin].kind == "captured" or not self._is_scalar(self.resolved(place)) or origin in self.targets:
            self._origins[step], self._latest[origin] = origin, step
            if self.nodes[origin].kind in ("argument", "captured"):
                self.targets.setdefault(origin, step)
                self.updates[step] = origin
        return result


def refuse(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"a fused function cannot {what}: {remedy}")


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Tracer:
        # Python works out // and %, so there the division is never run.
        function = FUNCTIONS["divide" if name in AMONG_NUMBERS else OPERATORS[name]]
        result = function(*operands[:: -1 if reflected else 1])
        result._trace.name_operator(result._place, name)
        return result

    return method


def _in_place(name: str) -> Callable[..., Any]:
    def method(self: Tracer, other: object) -> Tracer:
        return self._trace.update(self, name, _operator(name)(self, other))

    return method


def _unsupported(what: str, remedy: str = "use pykernels functions, or do it outside") -> Callable[..., NoReturn]:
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
    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = map(_in_place, ("add", "sub", "mul", "truediv", "pow"))
    __lt__, __le__, __gt__, __ge__, __neg__, __abs__ = map(_operator, ("lt", "le", "gt", "ge", "neg", "abs"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __pos__(self) -> Tracer:
        return self._trace.copy(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **kwargs: Any) -> Tracer:
        # NumPy's operators arrive here when a captured array is on their left.
        name = next((name for name, function in OPERATORS.items() if function == ufunc.__name__), "")
        target = kwargs.pop("out", [None])[0]
        is_update = target is inputs[0] and hasattr(operator, f"i{name}")
        if method != "__call__" or kwargs or ufunc.nin != 2 or not name or target is not None and not is_update:
            raise refuse(f"call numpy.{ufunc.__name__}", "use the pykernels function, or do it outside")
        result = FUNCTIONS[ufunc.__name__](*inputs)
        return self._trace.update(target, name, result) if is_update else result

    @classmethod
    def __torch_function__(cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: object = None) -> Any:
        # Without this, `tensor += symbol` would fall back on `+`, and the write would be lost.
        name = {"idiv": "truediv", "div": "truediv", "ipow": "pow"}.get(stem := function.__name__.strip("_"), stem)
        is_update = function.__name__ in ("add_", "sub_", "mul_", "div_", "pow_", "__idiv__", "__ipow__")
        if not is_update or kwargs or len(args) != 2 or isinstance(args[0], Tracer):
            return NotImplemented
        return args[1]._trace.update(args[0], name, _operator(name)(*args))

    __bool__ = _unsupported("branch on an array", "use where")
    __float__ = __int__ = __index__ = __complex__ = __round__ = _unsupported("turn an array into a number")
    __array__ = __array_function__ = _unsupported("call NumPy on an array")
    __getitem__ = __setitem__ = __iter__ = __len__ = __contains__ = _unsupported("index or measure an array")
    __matmul__ = __rmatmul__ = _unsupported("use @")
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = _unsupported(
        "use &, |, ^ or ~", "comparisons give 0 and 1, so use *, maximum, != or 1 -"
    )
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _unsupported("shift bits")

    def __getattr__(self, name: str) -> NoReturn:
        if name == "_indexed_same":  # pandas asks this of the result of +=
            raise refuse("update a pandas object in place", "write a = a + b for a += b")
        if name.startswith("_"):
            raise AttributeError(name)
        raise refuse(f"use .{name} of an array", "use pykernels functions, or do it outside")


def takes(kind: type) -> bool:
    return issubclass(kind, Tracer)


def run(call: Call) -> Tracer:
    """Records the call as a step."""
    trace = next(operand for operand in call.operands if isinstance(operand, Tracer))._trace
    operation, axis = call.operation, call.axis
    if call.out is not None or call.dtype is not None:
        raise refuse(f"give {operation.name} an out= or a dtype=", "pass it to the fused function, which rounds once")
    if not getattr(operation, "fusable", False):
        raise refuse(f"contain {operation.name}", "call it outside")
    if operation.reduces and axis not in (-1, (-1,)):
        raise refuse(f"run {operation.name} along axis {axis}", "only the last axis, as axis=-1, can be fused")
    args = tuple(None if operand is None else trace.place_of(operand) for operand in call.operands)
    return trace.add(Node("step", operation, args, -1 if operation.reduces else operator.index(axis)))


def describe(call: Call) -> NoReturn:
    raise refuse("make a plan", "plan the fused function itself")


def reached(nodes: Sequence[Node], places: Sequence[int], stops: frozenset[int] = frozenset()) -> list[int]:
    """These places and the operands of their steps, all the way down or to the `stops`, in order."""
    found = set(places)
    for place in range(max(places), -1, -1):
        if place in found and place not in stops:
            found.update(arg for arg in nodes[place].args if arg is not None)
    return sorted(found)
