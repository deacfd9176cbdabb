"""A call's work as a list of chunk kernels, before any memory is assigned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .._arrays.types import Quantization, Type, unsigned

SCALAR, LINE, TILE = range(3)  # one value a call, a reduced line, or an element


class Value:
    """An operand, a constant or a kernel's result. A view has another type on the same `memory`."""

    def __init__(self, dtype: str, level: int, memory: Value | None = None, constant: bytes = b"") -> None:
        self.dtype, self.level, self.constant = dtype, level, constant
        self.memory: Value = memory or self
        self.known: float | None = None  # a loaded scalar's value, if the program is built for that value alone

    def view(self, dtype: str) -> Value:
        return self if dtype == self.dtype else Value(dtype, self.level, self.memory)


@dataclass(frozen=True)
class Operand(Type):
    """An operand as a formula gets it: its type, and its `stored` value in this machine's byte order.

    The result of an earlier fused step `is_real`: it is held as a real value, and has the type that it would unfused.
    """

    stored: Value = field(kw_only=True)
    is_real: bool = False

    def as_held(self) -> Operand:
        """With the type of its `stored` value."""
        return Operand(self.stored.dtype, self.scalar, stored=self.stored) if self.is_real else self


class Stretch(NamedTuple):
    """Instructions that the register machine runs as one. `_kernels/stretches/call.pxd` says how."""

    module: str
    lanes: int  # of a vector
    uops: list[tuple[int, ...]]  # each a code and its operands
    inputs: int  # the instruction's first arguments; its others are scalars
    outs: tuple[Value, ...]  # the outputs, and then each reduction's terms
    reductions: tuple[str, ...]
    only_reduces: bool  # each of its instructions is a reduction
    cost: float


class Instruction(NamedTuple):
    name: str
    args: tuple[Value, ...]
    out: Value | None
    flush: bool = False
    reduces: str = ""
    totals: tuple[Value, ...] = ()
    limits: Value | None = None
    stretch: Stretch | None = None
    in_stretch: bool = False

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
        outs = self.stretch.outs if self.stretch else (self.out,)
        return [value.memory for value in (*outs, *self.totals) if value]


def constant(number: float | np.ndarray, dtype: str) -> Value:
    if dtype == "wide":
        return Value(dtype, SCALAR, constant=int(number).to_bytes(16, "little", signed=True))
    with np.errstate(all="ignore"):
        return Value(dtype, SCALAR, constant=np.array(number, dtype).tobytes())


class Graph:
    """Collects the instructions of one path at a time: the fast path, and then each fallback, which is more careful."""

    def __init__(self, types: Sequence[Type | None], per_line: Sequence[bool]) -> None:
        self.types = types
        self.inputs = [
            Value(each.dtype, SCALAR if each.scalar else LINE if is_line else TILE) if each else None
            for each, is_line in zip(types, per_line, strict=True)
        ]
        self.parts: dict[tuple[int, str, str], Value] = {}  # further inputs, as `part` was asked for them
        self.length = Value("float64", SCALAR)  # of a line; the driver fills it in
        self.exponents: set[int] = set()  # the inputs in which a negative integer is refused, before any write
        self.has_whole_lines = True  # false while the paths for lines that are split are built
        self.used_whole_lines = False
        self.spreads = False  # whether all the instructions share the prefetching, and not only the costly ones do it
        self.accumulator: Value | None = None  # the input that a layer's driver computes
        self.joins = True  # whether cheap instructions may become stretches
        self.has_new_results = False  # then none is an operand's memory
        self.line_parts = 0  # if not 0, the lines are cut into as many runs, which each have their own sums across
        self.start_path(0)

    def start_path(self, fallback: int) -> None:
        """`fallback` is 0 for the fast path."""
        self.fallback = fallback
        self.instructions: list[Instruction] = []
        self.given_totals: list[Value] = []  # of whole lines, where the operands hold only a part of each
        self.flush = False  # whether new instructions run with subnormals as zero
        self._applied: dict[object, Value] = {}

    def operands(self) -> list[Operand | None]:
        return [
            Operand(**vars(each), stored=self.on_bits("swap_bytes", value) if each.swapped else value)
            if each and value else None
            for each, value in zip(self.types, self.inputs, strict=True)
        ]  # fmt: skip

    def part(self, quant: Quantization, name: str, dtype: str) -> Value:
        """A quantized type's "scale", the "inverse" of that, or its "zero" point, as float32 or float64."""
        if quant.fixed:
            return constant(
                {"scale": quant.fixed[0], "inverse": 1 / quant.fixed[0], "zero": quant.fixed[1]}[name], dtype
            )
        if name == "zero" and not quant.has_zero_point:
            return constant(0, dtype)
        varies = quant.zero_varies if name == "zero" else quant.scale_varies
        return self.parts.setdefault((quant.owner, name, dtype), Value(dtype, TILE if varies else SCALAR))

    def _values(self, args: Sequence[Value | float]) -> tuple[Value, ...]:
        dtype = next(arg.dtype for arg in args if isinstance(arg, Value))
        return tuple(arg if isinstance(arg, Value) else constant(arg, dtype) for arg in args)

    def apply(self, name: str, *args: Value | float, result: str = "") -> Value:
        """An elementwise kernel. Numbers take the first value's type, and by default so does the result."""
        values = self._values(args)
        key = (name, result, self.flush, *((value.memory.constant or value.memory, value.dtype) for value in values))
        if key not in self._applied:
            self._applied[key] = Value(result or values[0].dtype, max(value.level for value in values))
            self.instructions.append(Instruction(name, values, self._applied[key], self.flush))
        return self._applied[key]

    def on_bits(self, name: str, *args: Value, result: str = "") -> Value:
        """A kernel that does not care what its arguments' bits mean."""
        result = result or args[0].dtype
        return self.apply(name, *(arg.view(unsigned(arg.dtype)) for arg in args), result=unsigned(result)).view(result)

    def copy(self, value: Value, level: int) -> Value:
        """A fresh copy of `value`, broadcast to `level`."""
        bits = value if value.dtype in ("float32", "float64") else value.view(unsigned(value.dtype))
        out = Value(bits.dtype, level)
        self.instructions.append(Instruction("identity", (bits,), out))
        return out.view(value.dtype)

    def tile(self, value: Value) -> Value:
        return value if value.level == TILE else self.copy(value, TILE)

    def reduce(
        self, reduces: str, name: str, *args: Value, store: bool = False, limits: Value | None = None
    ) -> list[Value]:
        """The totals of the terms `name(*args)` along each line, and then, if `store`, the terms.

        `reduces` is "max", "sum" or "product"; one of those after "integer_", on int64; "sums" for two at once; or
        "across", whose total means nothing.
        `limits` says how many entries of each line take part.
        """
        totals = tuple(Value(args[0].dtype, LINE) for _ in range(2 if reduces == "sums" else 1))
        out = Value(args[0].dtype, TILE) if store else None
        self.instructions.append(Instruction(name, args, out, self.flush, reduces, totals, limits))
        if self.given_totals:
            given = [self.given_totals.pop(0) for _ in totals]
            totals = tuple(self.apply("identity", total, result=args[0].dtype) for total in given)
        return [*totals, out] if out else list(totals)

    def may_use_whole_lines(self) -> bool:
        """Whether a kernel may count on a line's being in one tile. If so, the formula is built again without."""
        self.used_whole_lines |= self.has_whole_lines
        return self.has_whole_lines

    def check(self, name: str, *args: Value | float) -> None:
        """Where `name(*args)` holds for a line, its tile is done again by the next fallback."""
        self.instructions.append(Instruction(name, self._values(args), None, self.flush))

    def producer(self, value: Value) -> Instruction | None:
        return next((inst for inst in reversed(self.instructions) if inst.out is value.memory), None)
