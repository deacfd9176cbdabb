"""A call's work as a list of chunk kernels, before any memory is assigned."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._arrays.types import Given, unsigned

SCALAR, LINE, TILE = range(3)  # one value a call, a reduced line, or an element


class Value:
    """An operand, a constant or a kernel's result. A view has another type on the same `memory`."""

    def __init__(self, dtype: str, level: int, memory: Value | None = None, constant: bytes = b"") -> None:
        self.dtype, self.level, self.constant = dtype, level, constant
        self.memory: Value = memory or self

    def view(self, dtype: str) -> Value:
        return self if dtype == self.dtype else Value(dtype, self.level, self.memory)


class Instruction(NamedTuple):
    name: str
    args: tuple[Value, ...]
    out: Value | None
    flush: bool = False
    reduces: str = ""
    totals: tuple[Value, ...] = ()
    limits: Value | None = None

    @property
    def level(self) -> int:
        return TILE if self.reduces else self.out.level if self.out else LINE

    @property
    def is_check(self) -> bool:
        return not self.out and not self.reduces

    @property
    def reads(self) -> list[Value]:
        return [value.memory for value in (*self.args, self.limits) if value]

    @property
    def writes(self) -> list[Value]:
        return [value.memory for value in (self.out, *self.totals) if value]


def constant(number: Any, dtype: str) -> Value:
    if dtype == "wide":
        return Value(dtype, SCALAR, constant=int(number).to_bytes(16, "little", signed=True))
    with np.errstate(all="ignore"):
        return Value(dtype, SCALAR, constant=np.array(number, dtype).tobytes())


class Graph:
    """Collects the instructions of one stage at a time. `tier` counts the stages, each more careful than the last."""

    def __init__(self, givens: Sequence[Given | None], line_operands: Sequence[int] = ()) -> None:
        self.givens = givens
        self.operands = [
            Value(given.dtype, SCALAR if given.scalar else LINE if i in line_operands else TILE) if given else None
            for i, given in enumerate(givens)
        ]
        self.captured: list[tuple[np.ndarray, Value]] = []
        self.length = Value("float64", SCALAR)  # of a line; the driver fills it in
        self.instructions: list[Instruction] = []
        self.tier = 0
        self.needs_whole_lines = False  # then this tier has a next one, for lines that are split
        self.flush = False  # whether new instructions run with subnormals as zero
        self.precheck: Callable[[Sequence[Any]], None] | None = None  # of the operands' values, before any write

    def operand(self, index: int) -> Value:
        """Operand `index` as it is stored, in this machine's byte order."""
        value, given = self.operands[index], self.givens[index]
        assert value and given
        return self.on_bits("swap_bytes", value) if given.swapped else value

    def capture(self, values: np.ndarray, dtype: str) -> Value:
        """A scalar or an array that is fixed for the program, such as per-channel scales."""
        if values.size and (values == values.flat[0]).all():
            return constant(values.flat[0], dtype)
        array = values.astype(dtype)
        for known, value in self.captured:
            if known.dtype == array.dtype and np.array_equal(known, array):
                return value
        self.captured.append((array, Value(dtype, TILE)))
        return self.captured[-1][1]

    def _values(self, args: Sequence[Value | float]) -> tuple[Value, ...]:
        dtype = next(arg.dtype for arg in args if isinstance(arg, Value))
        return tuple(arg if isinstance(arg, Value) else constant(arg, dtype) for arg in args)

    def apply(self, name: str, *args: Value | float, result: str = "", level: int = SCALAR) -> Value:
        """An elementwise kernel. Numbers take the first value's type, and by default so does the result."""
        values = self._values(args)
        out = Value(result or values[0].dtype, max(level, *(value.level for value in values)))
        self.instructions.append(Instruction(name, values, out, self.flush))
        return out

    def on_bits(self, name: str, *args: Value, result: str = "") -> Value:
        """A kernel that does not care what its arguments' bits mean."""
        result = result or args[0].dtype
        return self.apply(name, *(arg.view(unsigned(arg.dtype)) for arg in args), result=unsigned(result)).view(result)

    def spread(self, value: Value, level: int = TILE) -> Value:
        """A fresh copy of `value`, broadcast to `level`."""
        bits = value if value.dtype in ("float32", "float64") else value.view(unsigned(value.dtype))
        return self.apply("identity", bits, level=level).view(value.dtype)

    def tile(self, value: Value) -> Value:
        return value if value.level == TILE else self.spread(value)

    def reduce(
        self, reduces: str, name: str, *args: Value, store: bool = False, limits: Value | None = None
    ) -> list[Value]:
        """The totals of the terms `name(*args)` along each line, and then, if `store`, the terms."""
        totals = tuple(Value(args[0].dtype, LINE) for _ in range(2 if reduces == "sums" else 1))
        out = Value(args[0].dtype, TILE) if store else None
        self.instructions.append(Instruction(name, args, out, self.flush, reduces, totals, limits))
        return [*totals, out] if out else list(totals)

    def check(self, name: str, *args: Value | float) -> None:
        """Where `name(*args)` holds for a line, its tile is done again by the next tier."""
        self.instructions.append(Instruction(name, self._values(args), None, self.flush))

    def producer(self, value: Value) -> Instruction | None:
        return next((step for step in reversed(self.instructions) if step.out is value.memory), None)
