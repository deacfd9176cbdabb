"""Runs a function on tracers, to learn which calls it makes of which operands."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, NoReturn

from .._arrays.foreign import as_array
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


class Node(NamedTuple):
    kind: Literal["argument", "captured", "number", "step"]
    what: Any  # its place among the arguments or the captured arrays, the number, or the `Formula`
    args: tuple[int | None, ...] = ()  # a step's operands, as places in the list of nodes
    axis: int = -1
    operator: str = ""  # the Python operator that made the step; among Python numbers it keeps its own meaning


class Trace:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.captured: list[object] = []
        self.results: tuple[int, ...] = ()

    def add(self, node: Node) -> Tracer:
        self.nodes.append(node)
        return Tracer(self, len(self.nodes) - 1)

    def place_of(self, value: object) -> int:
        if isinstance(value, Tracer):
            if value._trace is not self:
                raise refuse("use a symbol of another trace", "pass the array as an argument")
            return value._place
        if type(value) in (int, float):
            return self.add(Node("number", value))._place
        value = value if isinstance(value, QuantizedArray) else as_array(value)
        if not any(known is value for known in self.captured):
            self.captured.append(value)
        node = Node("captured", next(i for i, known in enumerate(self.captured) if known is value))
        return self.nodes.index(node) if node in self.nodes else self.add(node)._place


def refuse(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"a fused function cannot {what}: {remedy}")


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: object) -> Tracer:
        result = FUNCTIONS[OPERATORS[name]](*operands[:: -1 if reflected else 1])
        result._trace.nodes[-1] = result._trace.nodes[-1]._replace(operator=name)
        return result

    return method


def _unsupported(what: str, remedy: str = "use pykernels functions, or do it outside") -> Callable[..., NoReturn]:
    def method(*args: object, **kwargs: object) -> NoReturn:
        raise refuse(what, remedy)

    return method


class Tracer(Placeholder):
    """Stands for an array or a number while a function is traced."""

    def __init__(self, trace: Trace, place: int) -> None:
        self._trace, self._place = trace, place

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __lt__, __le__, __gt__, __ge__, __neg__, __abs__ = map(_operator, ("lt", "le", "gt", "ge", "neg", "abs"))
    __eq__, __ne__ = _operator("eq"), _operator("ne")

    def __pos__(self) -> Tracer:
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **kwargs: object) -> Tracer:
        # NumPy's operators arrive here when a captured array is on their left.
        if method != "__call__" or kwargs or ufunc.nin != 2 or ufunc.__name__ not in OPERATORS.values():
            raise refuse(f"call numpy.{ufunc.__name__}", "use the pykernels function, or do it outside")
        return FUNCTIONS[ufunc.__name__](*inputs)

    __bool__ = _unsupported("branch on an array", "use where")
    __float__ = __int__ = __index__ = __complex__ = __round__ = _unsupported("turn an array into a number")
    __array__ = __array_function__ = _unsupported("call NumPy on an array")
    __getitem__ = __setitem__ = __iter__ = __len__ = __contains__ = _unsupported("index or measure an array")
    __matmul__ = __rmatmul__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unsupported("use @, // or %")
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = _unsupported(
        "use &, |, ^ or ~", "comparisons give 0 and 1, so use *, maximum, != or 1 -"
    )
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _unsupported("shift bits")

    def __getattr__(self, name: str) -> NoReturn:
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


def trace(function: Callable[..., object], count: int) -> Trace:
    """What `function` does with `count` arguments."""
    made = Trace()
    result = function(*(made.add(Node("argument", i)) for i in range(count)))
    if not isinstance(result, Tracer):
        raise refuse(f"return a {type(result).__name__}", "it returns one array, computed from its arguments")
    made.results = (made.place_of(result),)
    return made


def reached(nodes: Sequence[Node], places: Sequence[int], stops: frozenset[int] = frozenset()) -> list[int]:
    """These places and the operands of their steps, all the way down or to the `stops`, in order."""
    found = set(places)
    for place in range(max(places), -1, -1):
        if place in found and place not in stops:
            found.update(arg for arg in nodes[place].args if arg is not None)
    return sorted(found)
