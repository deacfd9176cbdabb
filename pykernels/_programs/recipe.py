"""What every operation decides: its result's type, and the type that it computes in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.quantized import QuantType
from .._arrays.types import FLOATS, RANGES, SIZES, Given, fractional, promote
from .._errors import UnsupportedError
from .conversions import load, store
from .graph import Graph, Value

# (scale, zero point) of a result whose range is known, by storage.
UNIT = {"uint8": (1 / 256, 0), "int8": (1 / 256, -128), "int16": (1 / 32768, 0)}
SIGNED_UNIT = {"uint8": (1 / 128, 128), "int8": (1 / 128, 0), "int16": (1 / 32768, 0)}
LOG_UNIT = {"uint8": (1 / 16, 255), "int8": (1 / 16, 127), "int16": (1 / 2048, 32767)}


class Recipe:
    """An operation on real values. Its first `arity` operands decide the types; the rest are parameters."""

    name: str
    arity = 1
    along_axis = False
    line_operands: Sequence[int] = ()  # operands with one value for each reduced line
    raw_operands: Sequence[int] = ()  # operands that `real` takes in any plain type
    ranges: dict[str, tuple[float, int]] = {}
    # Whether it can magnify the rounding of a dequantized operand, which must then be held in float64.
    sensitive = True

    def real(self, graph: Graph, *values: Value | None) -> Value:
        """The formula, on float32 or float64 values."""
        raise NotImplementedError

    def arrange(self, values: Sequence[Any], givens: Sequence[Given | None]) -> list[Any]:
        """The operands in the order that `real` takes them."""
        return list(values)

    def data(self, givens: Sequence[Given | None]) -> list[Given]:
        return [given for given in givens[: self.arity] if given]

    def natural(self, data: list[Given]) -> Given:
        """The result's type when none is asked for."""
        if data[0].quant and data[0].dtype in self.ranges:
            return Given(data[0].dtype, quant=QuantType(data[0].dtype, *self.ranges[data[0].dtype]))
        return Given(fractional(promote(data)))

    def result(self, givens: Sequence[Given | None], asked: Given | None, explicit: bool) -> Given:
        """`explicit` says that the type was asked for by `dtype=`, and not only by `out=`."""
        natural = self.natural(self.data(givens))
        if asked is None:
            return natural
        if asked.dtype == "bool" != natural.dtype:
            raise UnsupportedError(f"{self.name} gives numbers, not bool: ask for a number type, or compare the result")
        if asked.is_integer and not natural.is_integer and not explicit:
            raise UnsupportedError(
                f"{self.name} gives {natural.quant or natural.dtype} here, but out is {asked.dtype}. "
                f"To round and saturate the result, pass dtype=np.{asked.dtype} too."
            )
        return asked

    def compute_type(self, data: list[Given], result: Given) -> str:
        strong = [given for given in data if not given.weak]
        wide = any(fractional(given.dtype) == "float64" for given in strong) or fractional(promote(data)) == "float64"
        wide |= result.dtype == "float64"
        if result.dtype not in FLOATS and SIZES[result.dtype] > 2:
            wide |= bool(result.quant) or not all(given.dtype in FLOATS for given in strong)
        wide |= any(self._float32_blurs(given, result) for given in data)
        return "float64" if wide else "float32"

    def _float32_blurs(self, given: Given, result: Given) -> bool:
        """Whether rounding this operand's real values to float32 could cost more than the bounds allow."""
        if not given.quant:
            return False
        scale, (low, high) = np.asarray(given.quant.scale, np.float64), RANGES[given.dtype]
        if self.sensitive or not np.all((1e-15 < scale) & (scale < 1e15)):
            return True
        if result.dtype in FLOATS:
            return False
        step = float(np.min(result.quant.scale, initial=np.inf)) if result.quant else 1
        tolerance = 0.002 if SIZES[result.dtype] == 1 else 0.05
        return bool(np.max(scale, initial=0) * (high - low) / step * 2.0**-22 > tolerance)

    def load(self, graph: Graph, compute: str, result: Given) -> list[Value | None]:
        """Every operand as a real value."""
        common = promote(self.data(graph.givens))
        rounding = (
            common if common in FLOATS and (result.dtype not in FLOATS or SIZES[result.dtype] <= SIZES[common]) else ""
        )
        if any(given.quant for given in self.data(graph.givens)) and result.dtype != "bool":
            rounding = ""
        return [
            given and load(graph, i, compute, rounding if i < self.arity else "")
            for i, given in enumerate(graph.givens)
        ]

    def build(self, graph: Graph, result: Given) -> Value:
        """The result's stored value."""
        compute = self.compute_type(self.data(graph.givens), result)
        return store(graph, self.real(graph, *self.load(graph, compute, result)), result)
