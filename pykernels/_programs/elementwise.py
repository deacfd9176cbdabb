"""The kinds of elementwise operation: for each, its formula, its integer form and its rule for types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.quantized import QuantType, per_channel
from .._arrays.types import FLOATS, HALVES, RANGES, SIZES, Given, fractional, holding, numpy_dtype, promote, unsigned
from .._errors import UnsupportedError
from . import integers
from .conversions import convert, flag, load, load_steps, nonzero, result_scale, store, store_steps
from .graph import SCALAR, Graph, Value, constant
from .recipe import Recipe

FLOAT32_REACH = 3.39e38  # a Python number below this is finite as a float32 and as a bfloat16


def _reach(givens: Sequence[Given | None]) -> float:
    """A bound on the size of the finite Python numbers among these."""
    return max((max(map(abs, given.weak)) for given in givens if given and given.weak), default=0)


class Elementwise(Recipe):
    """One kernel. With `integer`, plain integers keep their type; with `keeps`, so do quantized operands."""

    def __init__(
        self, name: str, kernel: str = "", *, arity: int = 1, integer: integers.Builder | None = None,
        keeps: bool = False, sensitive: bool = True, ranges: dict[str, tuple[float, int]] | None = None,
        refuses_half: bool = False, keeps_bool: bool = False,
    ) -> None:  # fmt: skip
        self.name, self.kernel, self.arity, self.integer = name, kernel or name, arity, integer
        self.keeps, self.sensitive, self.ranges = keeps, sensitive and not keeps, ranges or {}
        self.refuses_half, self.keeps_bool = refuses_half, keeps_bool or keeps or arity == 1

    def real(self, graph: Graph, *values: Any) -> Value:
        return graph.apply(self.kernel, *values)

    def natural(self, data: list[Given]) -> Given:
        if self.keeps and data[0].quant and all(given.quant == data[0].quant for given in data):
            if data[0].quant.axis is None or data[0].quant.axis < 0 or len({given.ndim for given in data}) == 1:
                return Given(data[0].dtype, quant=data[0].quant)
        common = promote(data)
        if self.integer and common not in FLOATS:
            return Given("int8" if common == "bool" and not self.keeps_bool else common)
        return super().natural(data)

    def result(self, givens: Sequence[Given | None], asked: Given | None, explicit: bool) -> Given:
        result = super().result(givens, asked, explicit)
        if self.refuses_half and self.data(givens)[0].dtype == "float16" and result.dtype not in ("float32", "float64"):
            raise UnsupportedError(
                f"{self.name} does not take float16 directly. Pass upcast=True to compute in float32 and round once "
                "to float16, or ask for a float32 result with dtype=np.float32."
            )
        return result

    def build(self, graph: Graph, result: Given) -> Value:
        data = self.data(graph.givens)
        if self.integer and result.is_integer and all(given.is_integer for given in data):
            return self.integer(graph, data, result.dtype)
        if self.sensitive and _reach(graph.givens[self.arity :]) > FLOAT32_REACH:  # a parameter must stay finite
            return store(graph, self.real(graph, *self.load(graph, "float64", result)), result)
        return super().build(graph, result)


class Identity(Elementwise):
    """Also `cast` and `dequantize`."""

    def real(self, graph: Graph, *values: Any) -> Value:
        return values[0]

    def build(self, graph: Graph, result: Given) -> Value:
        x = self.data(graph.givens)[0]
        # Broadcasting to `out` adds axes in front, so the same channel axis can then be another one.
        if x.quant == result.quant and (not x.quant or x.quant.axis is None or x.ndim == result.ndim):
            return convert(graph, graph.operand(0), result.dtype)
        return super().build(graph, result)


class Cast(Identity):
    def result(self, givens: Sequence[Given | None], asked: Given | None, explicit: bool) -> Given:
        return asked if asked and explicit else super().result(givens, asked, explicit)


class Dequantize(Identity):
    def natural(self, data: list[Given]) -> Given:
        return Given("float32")


class Quantize(Identity):
    """ONNX's QuantizeLinear: a true division, in float32 unless that would lose bits of `x`."""

    def build(self, graph: Graph, result: Given) -> Value:
        x = self.data(graph.givens)[0]
        if x.quant:
            return super().build(graph, result)
        compute = "float64" if fractional(x.dtype) == "float64" else "float32"
        steps = graph.apply("divide", load(graph, 0, compute), graph.capture(result_scale(result), compute))
        return store_steps(graph, graph.apply("rint", steps) if compute == "float64" else steps, np.array(1), result)


class Relu(Elementwise):
    def build(self, graph: Graph, result: Given) -> Value:
        if result.dtype not in HALVES or result.dtype != self.data(graph.givens)[0].dtype:
            return super().build(graph, result)
        # Read as signed integers, the halves above -inf are those that are positive or NaN.
        minus_infinity = int(np.array(-np.inf, numpy_dtype(result.dtype)).view(np.int16))
        return graph.apply("keep_above", graph.operand(0).view("int16"), minus_infinity).view(result.dtype)


class Clip(Elementwise):
    def result(self, givens: Sequence[Given | None], asked: Given | None, explicit: bool) -> Given:
        result = super().result(givens, asked, explicit)
        quant, spreads = result.quant, any(given and not given.scalar for given in givens[1:])
        if quant and not asked and spreads and np.shape(quant.scale) == (1,):  # a bound may broadcast the one channel
            return result._replace(quant=QuantType(quant.storage, quant.scale[0], quant.zero_point[0]))
        return result

    def real(self, graph: Graph, *values: Any) -> Value:
        x, lower, upper = values
        if lower.level == upper.level == SCALAR:
            return graph.apply("clamp", x, lower, upper)
        return graph.apply("minimum", graph.apply("maximum", x, lower), upper)


class Square(Elementwise):
    """`power(x, 2)`. The exponent is there for its type."""

    def real(self, graph: Graph, *values: Any) -> Value:
        return graph.apply("square", values[0])


class Sum(Elementwise):
    """`add` and `subtract`, which take one kernel from 8 bits to 8 bits."""

    def build(self, graph: Graph, result: Given) -> Value:
        a, b = data = self.data(graph.givens)
        if not (
            a.quant and b.quant and result.quant and a.dtype == b.dtype == result.dtype and SIZES[a.dtype] == 1
            and all(quant.axis is None for quant in (a.quant, b.quant, result.quant))
            and self.compute_type(data, result) == "float32"
        ):  # fmt: skip
            return super().build(graph, result)
        step, zero = float(result.quant.scale), result.quant.zero_point
        first, second = float(a.quant.scale) / step, float(b.quant.scale) / step * (1 if self.kernel == "add" else -1)
        offset = -first * a.quant.zero_point - second * b.quant.zero_point
        numbers = (constant(number, "float32") for number in (first, second, offset, zero))
        return graph.apply("pack_sum", graph.operand(0), graph.operand(1), *numbers)


class Where(Elementwise):
    """The operands are a, b and then the condition."""

    def real(self, graph: Graph, *values: Any) -> Value:
        return graph.apply("where", values[2], *values[:2])

    def load(self, graph: Graph, compute: str, result: Given) -> list[Value | None]:
        return [*super().load(graph, compute, result)[:2], convert(graph, self._condition(graph), compute)]

    def _condition(self, graph: Graph) -> Value:
        given = graph.givens[2]
        return nonzero(graph, load_steps(graph, 2, "float64") if given and given.quant else graph.operand(2))

    def build(self, graph: Graph, result: Given) -> Value:
        data = self.data(graph.givens)
        if result.quant or any(given.quant for given in data):
            return Recipe.build(self, graph, result)
        integers.require_fit(data, result.dtype)
        a, b = (convert(graph, graph.operand(i), result.dtype) for i in range(2))
        return graph.on_bits("choose", a, b, self._condition(graph))


class Comparison(Recipe):
    arity, sensitive = 2, False

    def __init__(self, name: str, kernel: str, swapped: bool, as_mask: bool) -> None:
        self.name, self.kernel, self.order = name, kernel, slice(None, None, -1 if swapped else 1)
        self.yes = 255 if as_mask else 1

    def real(self, graph: Graph, *values: Any) -> Value:
        return graph.apply(self.kernel, *values[self.order], self.yes)

    def natural(self, data: list[Given]) -> Given:
        return Given("bool" if self.yes == 1 else "uint8")

    def flags(self, graph: Graph, *values: Any) -> Value:
        a, b = values[self.order]
        return flag(graph, self.kernel, a, b, self.yes).view(self.natural([]).dtype)

    def _exact_operands(self, graph: Graph) -> Sequence[Value | None]:
        data = self.data(graph.givens)
        # A Python float beyond 2^63 is a whole number, and float64 would round a 64-bit integer beside it.
        if all(given.is_integer or given.weak and given.weak[0] >= 2**63 for given in data):
            dtype = holding(*(given.bounds if given.is_integer else RANGES["wide"] for given in data))
            if not all(given.weak for given in data) or not any(given.dtype in FLOATS for given in data):
                return [integers.exactly(graph, i, dtype) for i in range(2)]
        common, compute = promote(data), self.compute_type(data, Given("float32"))
        far = _reach(data) > {"float16": 65520.0, "float64": np.inf}.get(common, FLOAT32_REACH)
        quantized = [bool(given.quant) for given in data]
        if all(quantized) or any(quantized) and (far or compute == "float64"):
            return [load(graph, i, "float64") for i in range(2)]
        if far:
            return [self._rounded_if_finite(graph, i, common) for i in range(2)]
        return self.load(graph, compute, Given("bool"))

    def _rounded_if_finite(self, graph: Graph, index: int, common: str) -> Value:
        """An operand in float64. A Python number rounds to the array's type only if it is within that type's range."""
        exact, given = load(graph, index, "float64"), graph.givens[index]
        if not (given and given.weak and common in FLOATS):
            return exact
        rounded = load(graph, index, "float64", common)
        return graph.apply("where", graph.apply("is_less", graph.apply("absolute", rounded), np.inf, 1), rounded, exact)

    def build(self, graph: Graph, result: Given) -> Value:
        flags = self.flags(graph, *self._exact_operands(graph))
        if result.quant:
            return store_steps(graph, convert(graph, flags, "float32"), 1 / result_scale(result), result)
        return convert(graph, flags, result.dtype)


class BiasAdd(Sum):
    """The bias comes shaped to broadcast."""

    def natural(self, data: list[Given]) -> Given:
        return Given("int8" if data[0].dtype == "bool" else data[0].dtype, quant=data[0].quant)

    def build(self, graph: Graph, result: Given) -> Value:
        x, bias = self.data(graph.givens)
        if not x.quant or bias.dtype in FLOATS:
            return Elementwise.build(self, graph, result)
        scale = per_channel(x.quant.scale, x.quant, x.ndim).astype(np.float64)
        if bias.quant and np.any(scale != per_channel(bias.quant.scale, bias.quant, bias.ndim)):
            raise ValueError(
                f"bias_add needs x and bias to share a scale, but they have {x.quant.scale!s} and "
                f"{bias.quant.scale!s}. Requantize the bias with quantize, or use add."
            )
        target = result_scale(result) if result.quant else scale
        if scale.ndim == target.ndim and scale.size not in (1, target.size) and target.size != 1:
            raise ValueError(f"the result's type has {target.size} channels, but on that axis x has {scale.size}")
        quants = [given.quant for given in (x, bias, result) if given.quant]
        if result.quant and np.all(scale == target) and not any(np.any(q.zero_point) for q in quants):
            return integers.saturating_sum("add")(graph, [x, bias], result.dtype)
        compute = "float32" if max(SIZES[x.dtype], SIZES[bias.dtype]) <= 2 else "float64"  # either way the sum is exact
        steps = graph.apply(
            "add", load_steps(graph, 0, compute), (load_steps if bias.quant else load)(graph, 1, compute)
        )
        if result.quant:
            return store_steps(graph, steps, scale / target, result)
        if SIZES[result.dtype] > 2 and result.dtype != "float32":
            steps = convert(graph, steps, "float64")
        return convert(graph, graph.apply("multiply", steps, graph.capture(scale, steps.dtype)), result.dtype)


class LookUp(Recipe):
    """Any function of one 8-bit or 16-bit operand, from its table. The second operand is the table's address."""

    name = "look_up"

    def build(self, graph: Graph, result: Given) -> Value:
        x, table = graph.operand(0), graph.operand(1)
        return graph.apply("look_up", x.view(unsigned(x.dtype)), table.view("uint64"), result=unsigned(result.dtype))
