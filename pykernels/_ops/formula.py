"""The base of the operations that are made of chunk kernels: the way from stored operands to a stored result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._arrays.types import FLOAT32_REACH, FLOATS, SIZES, Quantization, Type, compute_type, fractional, promote, reach
from .._call.operands import type_of_number
from .._programs.conversions import load, store
from .._programs.graph import SCALAR, Graph, Operand, Value, constant
from .declared import Declared, Types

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


class Formula(Declared):
    """An operation on real values. A subclass declares its arguments, and writes `formula`."""

    returns = "An array of x's shape and float type. Integers give a float type, and quantized values float32."
    ranges: Ranges = {}  # by storage, the quantization that a quantized x gives
    sensitive = True  # it can magnify the rounding of a dequantized operand, which must then be held in float64
    gives_flags, flag_type = False, "bool"  # as the last step of a fused function, it keeps that type
    keeps_flags = False  # NumPy gives bool where all its operands are
    numpy_cost = 24  # about as many additions take NumPy as long; `jit` weighs fusing and storing a value by it
    is_true_division = False  # a fused function builds a divisor in, if that is a power of two
    checks_integers = False  # it may refuse integer operands for their values
    is_plain_reduction = False  # one cheap reduction, with no check
    sums_across = False  # it adds the lines up entry by entry, and not each along itself
    merges_by = ""  # "sum", "max" or a function's name: what gives a line's result from those of its parts
    first_argument: Sequence[int] = (0,)  # the operands that a layer's values go to, if this is its activation

    def natural_type(self, types: Types) -> Type:
        x, *_ = typed = self.typed(types)
        if x.quant and x.dtype in self.ranges:
            return Type(x.dtype, quant=Quantization(-1, -1, fixed=self.ranges[x.dtype]))
        return Type(fractional(promote(typed)))

    def unfused_type(self, types: Types) -> Type:
        """What later steps of a fused function take its result for."""
        of_flags = self.keeps_flags and all(e.dtype == "bool" or e.of_flags for e in self.typed(types))
        return replace(self.natural_type(types), of_flags=True) if of_flags else self.natural_type(types)

    def compute_type(self, types: Types, result: Type) -> str:
        parameters = [each for argument, each in zip(self.operands, types, strict=True) if argument.takes == "number"]
        if self.sensitive and not self.reduces and reach(parameters) > FLOAT32_REACH:  # a parameter must stay finite
            return "float64"
        return compute_type(self.typed(types), result, self.sensitive)

    def formula(self, graph: Graph, *values: Any, **named: Any) -> Value:
        """The result, from each operand by its name: a float32 or float64 `Value`, an `Operand` if raw, or None."""
        raise NotImplementedError

    def evaluate(self, graph: Graph, operands: Operands, compute: str, weak_as: str = "") -> Value:
        """The result before it is rounded."""
        named: dict[str, Operand | Value | None] = {}
        for argument, operand in zip(self.operands, operands, strict=True):
            value = load(graph, operand, compute, weak_as * argument.typed) if operand and not argument.raw else None
            named[argument.name] = value or operand
        return self.formula(graph, **named)

    def as_step(self, graph: Graph, operands: Operands, real: Type) -> Operand:
        """As a step of a fused function or an epilogue: on real values, and never more narrowly than `real`."""
        types = [real if each and (each.is_real or each.is_integer and not each.weak) else each for each in operands]
        value = self.evaluate(graph, operands, self.compute_type(types, real))
        unfused = replace(self.unfused_type(operands), scalar=value.level == SCALAR)
        return Operand(**vars(unfused), stored=value, is_real=True)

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
