"""The base of every operation: its rule for the result's type, and the way from stored operands to a stored result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from .._arrays.types import FLOAT32_REACH, FLOATS, SIZES, Quantization, Type, compute_type, fractional, promote, reach
from .._call.arguments import Argument, X
from .._call.call import Call
from .._call.execute import TileOperation
from .._call.resolve import type_of_number
from .._errors import UnsupportedError
from .._programs.conversions import load, store
from .._programs.graph import Graph, Operand, Value, constant
from .._stored import pickled

AnyType = TypeVar("AnyType", bound=Type)
Operands = Sequence[Operand | None]
Ranges = dict[str, tuple[float, int]]

# (scale, zero point) of a result whose range is known, by storage.
UNIT: Ranges = {"uint8": (1 / 256, 0), "int8": (1 / 256, -128), "int16": (1 / 32768, 0)}
SIGNED_UNIT: Ranges = {"uint8": (1 / 128, 128), "int8": (1 / 128, 0), "int16": (1 / 32768, 0)}
LOG_UNIT: Ranges = {"uint8": (1 / 16, 255), "int8": (1 / 16, 127), "int16": (1 / 2048, 32767)}
IN_RANGE = "An array of x's shape and float type. Quantized int8, uint8 and int16 keep their storage, at a fixed scale."


def number_operand(number: float, special: tuple[float, ...] = ()) -> Operand:
    """A Python number that is built into the program."""
    kind = type_of_number(number, special)
    return Operand(**vars(kind), stored=constant(number, kind.dtype))


def allowed_type(name: str, natural: Type, asked: Type | None, explicit: bool) -> Type:
    """A result's type. `explicit` says that it was asked for by `dtype=`, and not only by `out=`."""
    if asked is None:
        return natural
    if asked.dtype == "bool" != natural.dtype:
        raise UnsupportedError(f"{name} gives numbers, not bool: ask for a number type, or compare the result")
    if asked.is_integer and not natural.is_integer and not explicit:
        raise UnsupportedError(
            f"{name} gives {'quantized ' * bool(natural.quant)}{natural.dtype} here, but out is {asked.dtype}. "
            f"To round and saturate the result, pass dtype=np.{asked.dtype} too."
        )
    return asked


class Formula(TileOperation):
    """An operation on real values. A subclass declares its arguments, and writes `formula`.

    There is one instance for each choice of its flags and choices, and it has those as attributes.
    """

    name: str
    arguments: tuple[Argument, ...] = (X,)
    keywords: tuple[Argument, ...] = ()  # keyword-only; `out` and `dtype` follow
    returns = "An array of x's shape and float type. Integers give a float type, and quantized values float32."
    along_axis = False  # it reduces, along the axes of its `AXIS` argument
    gives_one_value_a_line = False
    ranges: Ranges = {}  # by storage, the quantization that a quantized x gives
    sensitive = True  # it can magnify the rounding of a dequantized operand, which must then be held in float64
    fusable = True
    gives_flags, flag_type = False, "bool"  # as the last step of a fused function, it keeps that type
    is_plain_total = False  # one cheap reduction, with no check
    merges_by = ""  # "sum", "max" or a function's name: what gives a line's result from those of its parts

    def __init__(self, **settings: object) -> None:
        self.settings = settings
        vars(self).update(settings)
        declared = [argument for argument in (*self.arguments, *self.keywords) if argument.is_operand]
        super().__init__([*declared, *self.further_operands()], [self.gives_one_value_a_line], self.along_axis)
        self.precedence = sorted(range(len(self.operands)), key=lambda i: not self.operands[i].typed)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("operation", self.name, self.settings)

    def further_operands(self) -> Sequence[Argument]:
        """Those that no caller passes."""
        return ()

    def typed(self, operands: Sequence[AnyType | None]) -> list[AnyType]:
        return [
            operand for argument, operand in zip(self.operands, operands, strict=True) if argument.typed and operand
        ]

    def natural_type(self, types: Sequence[Type | None]) -> Type:
        """The result's type when none is asked for."""
        x, *_ = typed = self.typed(types)
        if x.quant and x.dtype in self.ranges:
            return Type(x.dtype, quant=Quantization(-1, -1, fixed=self.ranges[x.dtype]))
        return Type(fractional(promote(typed)))

    def unfused_type(self, types: Sequence[Type | None]) -> Type:
        """What later steps of a fused function take its result for."""
        of_flags = self.name in ("add", "multiply") and all(e.dtype == "bool" or e.of_flags for e in self.typed(types))
        return replace(self.natural_type(types), of_flags=True) if of_flags else self.natural_type(types)

    def result_types(
        self, call: Call, types: Sequence[Type | None], asked: Sequence[Type | None], explicit: Sequence[bool]
    ) -> list[Type]:
        """Override it to refuse some types. `call` is there for the message."""
        return [allowed_type(self.name, self.natural_type(types), asked[0], explicit[0])]

    def compute_type(self, types: Sequence[Type | None], result: Type) -> str:
        parameters = [each for argument, each in zip(self.operands, types, strict=True) if argument.takes == "number"]
        if self.sensitive and not self.reduces and reach(parameters) > FLOAT32_REACH:  # a parameter must stay finite
            return "float64"
        return compute_type(self.typed(types), result, self.sensitive)

    def formula(self, graph: Graph, *values: Any, **named: Any) -> Value:
        """The result, from each operand by its name: a float32 or float64 `Value`, an `Operand` if raw, or None."""
        raise NotImplementedError

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        """The result before it is rounded. A fused step ends here."""
        named: dict[str, Operand | Value | None] = {}
        for argument, operand in zip(self.operands, operands, strict=True):
            value = load(graph, operand, compute, weak_as * argument.typed) if operand and not argument.raw else None
            named[argument.name] = value or operand
        return self.formula(graph, **named)

    def stored_result(self, graph: Graph, operands: Operands, result: Type) -> Value:
        """Override it for the types that have a shorter way than through real values."""
        typed = self.typed(operands)
        common = promote(typed)
        # As in NumPy, a Python number is rounded to the arrays' type, unless the result is wider.
        rounds = common in FLOATS and (result.dtype not in FLOATS or SIZES[result.dtype] <= SIZES[common])
        weak_as = common if rounds and not any(operand.quant for operand in typed) else ""
        return store(graph, self.evaluate(graph, operands, self.compute_type(operands, result), weak_as), result)

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        return [self.stored_result(graph, graph.operands()[: len(self.operands)], results[0])]
