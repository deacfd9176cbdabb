"""Runs a function on symbols, to learn which operations it makes of which operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from .._errors import UnsupportedError
from .._ops import activations, binary
from .._ops.operation import as_operand, operation
from .._ops.protocols import Symbol


class Derived(NamedTuple):
    """An operand made at each call: `function(shape, *arrays)`, where `shape` is that of node `like`."""

    function: Callable[..., Any]
    like: int
    arrays: tuple[int, ...]


class Node(NamedTuple):
    kind: str  # "argument", "captured", "number", "derived", or "step"
    what: Any  # its position, the array, the number, a `Derived`, or the operation's key
    args: tuple[int | None, ...] = ()  # a step's operands, as places in the list of nodes


def _refuse(what: str, remedy: str) -> UnsupportedError:
    return UnsupportedError(f"a fused function cannot {what}: {remedy}")


def _operator(function: Callable[..., Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    return (lambda self, other: function(other, self)) if reflected else (lambda self, other: function(self, other))


def _unsupported(what: str, remedy: str = "use pykernels functions, or do it outside") -> Callable[..., NoReturn]:
    def method(*args: Any, **kwargs: Any) -> NoReturn:
        raise _refuse(what, remedy)

    return method


class Tracer(Symbol):
    """Stands for an array while a function is traced."""

    def __init__(self, nodes: list[Node], node: Node) -> None:
        self._nodes, self._place = nodes, len(nodes)
        self.is_operand = node.kind != "step"
        nodes.append(node)

    def place_of(self, value: Any) -> int:
        if isinstance(value, Tracer):
            if value._nodes is not self._nodes:
                raise _refuse("use a symbol of another trace", "pass the array as an argument")
            return value._place
        value = as_operand(value)
        if type(value) in (int, float):
            return Tracer(self._nodes, Node("number", value))._place
        known = (i for i, node in enumerate(self._nodes) if node.kind == "captured" and node.what is value)
        return next(known, None) or Tracer(self._nodes, Node("captured", value))._place

    def record(self, operation: Any, operands: Sequence[Any], out: Any, dtype: Any, axis: Any) -> Tracer:
        name = operation.recipe.name
        if out is not None or dtype is not None:
            raise _refuse(f"give {name} an out= or a dtype=", "pass it to the fused function, which rounds once")
        if name == "logsumexp" or name.endswith("_backward"):
            raise _refuse(f"contain {name}", "call it outside")
        if operation.recipe.along_axis and axis not in (-1, (-1,)):
            raise _refuse(f"run {name} along axis {axis}", "only the last axis, as axis=-1, can be fused")
        if not operation.recipe.along_axis and any(operand is None for operand in operands):
            raise _refuse(f"give None to {name}", "pass an array or a number")
        args = tuple(None if operand is None else self.place_of(operand) for operand in operands)
        return Tracer(self._nodes, Node("step", operation.key, args))

    def derive(self, function: Callable[..., Any], x: Any, *arrays: Any) -> Tracer:
        if any(isinstance(array, Tracer) and not array.is_operand for array in arrays):
            raise _refuse("compute a bias or a scale that it must reshape", "pass it as an argument, or use + or *")
        derived = Derived(function, self.place_of(x), tuple(map(self.place_of, arrays)))
        return Tracer(self._nodes, Node("derived", derived))

    def replay(self, nodes: Sequence[Node], last: int, arguments: Sequence[Any]) -> Any:
        """The result of another trace on `arguments`, as steps of this one."""
        made: dict[int | None, Any] = {None: None}
        for place, (kind, what, args) in enumerate(nodes):
            if kind == "step":
                made[place] = self.record(operation(what), [made[arg] for arg in args], None, None, -1)
            elif kind == "derived":
                made[place] = self.derive(what.function, made[what.like], *(made[array] for array in what.arrays))
            else:
                made[place] = arguments[what] if kind == "argument" else what
        return made[last]

    __add__, __radd__ = _operator(binary.add), _operator(binary.add, True)
    __sub__, __rsub__ = _operator(binary.subtract), _operator(binary.subtract, True)
    __mul__, __rmul__ = _operator(binary.multiply), _operator(binary.multiply, True)
    __truediv__, __rtruediv__ = _operator(binary.divide), _operator(binary.divide, True)
    __pow__, __rpow__ = _operator(binary.power), _operator(binary.power, True)
    __lt__, __le__ = _operator(binary.less), _operator(binary.less_equal)
    __gt__, __ge__ = _operator(binary.greater), _operator(binary.greater_equal)
    __eq__, __ne__ = _operator(binary.equal), _operator(binary.not_equal)  # type: ignore[assignment]

    def __neg__(self) -> Any:
        return operation("negative")((self,))

    def __pos__(self) -> Tracer:
        return self

    def __abs__(self) -> Any:
        return activations.abs(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # NumPy's operators arrive here when a captured array is on their left.
        operators = "add subtract multiply divide power less less_equal greater greater_equal equal not_equal".split()
        if method != "__call__" or kwargs or ufunc.__name__ not in operators:
            raise _refuse(f"call numpy.{ufunc.__name__}", "use the pykernels function, or do it outside")
        return getattr(binary, ufunc.__name__)(*inputs)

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
        raise _refuse(f"use .{name} of an array", "use pykernels functions, or do it outside")


def trace(function: Callable[..., Any], count: int) -> tuple[list[Node], int]:
    """The nodes that `function` makes of `count` arguments, and the place of its result."""
    nodes: list[Node] = []
    arguments = [Tracer(nodes, Node("argument", i)) for i in range(count)]
    result = function(*arguments)
    if not isinstance(result, Tracer):
        raise _refuse(f"return a {type(result).__name__}", "it returns one array, computed from its arguments")
    return nodes, arguments[0].place_of(result)
