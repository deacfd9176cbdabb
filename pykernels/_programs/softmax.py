"""The softmax family."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays.types import Given
from .._errors import UnsupportedError
from .conversions import convert, load, load_steps, nonzero, store
from .graph import TILE, Graph, Value, constant
from .recipe import LOG_UNIT, UNIT, Recipe

# The operands; those after the last that is given may be left off. SCALE is positive, and ANY_SCALE may be anything.
# KEEPS are masks that keep where they are not zero, LIMITS is the number of entries that each row keeps, and VALID is
# zero in padding lanes. A float MASK is moved to ADDEND.
X, SCALE, ANY_SCALE, MASK, CAUSAL, LIMITS, IN_BLOCK, VALID, ADDEND = range(9)
KEEPS = (MASK, CAUSAL, IN_BLOCK)
TINY_SCALE, HUGE_SCALE = 2.0**-60, 2.0**63


def _where(graph: Graph, condition: Value, a: Value | float, b: Value | float) -> Value:
    return graph.apply("where", condition, a, b)


def _clear_padding(graph: Graph, value: Value, valid: Value | None) -> Value:
    return _where(graph, convert(graph, valid, value.dtype), value, 0) if valid else value


def _narrow(graph: Graph, scale: Value, compute: str, positive: bool = True) -> Value:
    """A float64 scale as `compute`, kept from inf and, if `positive`, from 0: their product would be NaN."""
    info = np.finfo(compute)
    low = float(info.tiny if positive else -info.max)
    return convert(graph, graph.apply("clamp", scale, low, float(info.max)), compute)


def _two_words(graph: Graph, scale: Value, compute: str) -> tuple[Value, Value]:
    """Two positive numbers whose sum is `scale`, to twice the precision."""
    high = _narrow(graph, graph.apply("multiply", scale, 1 - 2.0**-12), compute)
    return high, _narrow(graph, graph.apply("subtract", scale, convert(graph, high, "float64")), compute)


def _split_scale(graph: Graph, scale: Value) -> tuple[Value, Value]:
    """Any scale as a factor for x, which is exact or, if the scale is not finite, NaN; and a positive rest.

    The factor has the sign. It also shrinks x where the scale would, so that x - max cannot overflow.
    """
    size = graph.apply("absolute", scale)
    rest = graph.apply("multiply", size, graph.apply("inverse_binade", graph.apply("clamp", size, TINY_SCALE, 1)))
    factor = graph.apply("divide", scale, rest)
    return _where(graph, scale, factor, 0), _where(graph, scale, rest, 1)


class Softmax(Recipe):
    along_axis, sensitive, line_operands = True, False, (ANY_SCALE, LIMITS)
    raw_operands = range(SCALE, ADDEND)

    def __init__(self, name: str) -> None:
        self.name, self.ranges = name, {"softmax": UNIT, "log_softmax": LOG_UNIT}.get(name, {})

    def arrange(self, values: Sequence[Any], givens: Sequence[Given | None]) -> list[Any]:
        arranged = [*values, *[None] * (ADDEND + 1 - len(values))]
        if arranged[MASK] and (mask := givens[MASK]) and not mask.is_integer:
            arranged[MASK], arranged[ADDEND] = None, arranged[MASK]
        return arranged

    def build(self, graph: Graph, result: Given) -> Value:
        x = self.data(graph.givens)[0]
        # Stored integers are exact as floats, so one scale for all of them is better applied to their differences.
        givens = self.arrange(graph.givens, graph.givens)
        in_steps = x.quant and x.quant.axis is None and not givens[ADDEND]
        huge = any(given and given.weak and given.weak[0] >= HUGE_SCALE for given in givens[SCALE:MASK])
        compute = "float64" if huge or x.quant and not in_steps else self.compute_type([x._replace(quant=None)], result)
        values = self.arrange([given and graph.operand(i) for i, given in enumerate(graph.givens)], graph.givens)
        values[X] = (load_steps if in_steps else load)(graph, X, compute)
        values[ADDEND] = values[ADDEND] and load(graph, MASK, compute)
        if in_steps:
            assert x.quant
            which = ANY_SCALE if values[ANY_SCALE] else SCALE
            step = constant(x.quant.scale, "float64")
            values[which] = (
                graph.apply("multiply", convert(graph, values[which], "float64"), step) if values[which] else step
            )
        return store(graph, self.real(graph, *values), result)

    def _logits(self, graph: Graph, values: Any) -> tuple[Value, Value | None, list[Value]]:
        """x with what is dropped at -inf, the positive float64 scale that is still to apply, and the keep masks."""
        x, scale = graph.tile(values[X]), values[SCALE] or values[ANY_SCALE]
        scale = scale and convert(graph, scale, "float64")
        if scale and scale.level == TILE:
            raise UnsupportedError("in a fused function, scale must be a scalar, an argument or a captured array")
        if values[ADDEND]:
            factor = _narrow(graph, scale, x.dtype, positive=False) if scale else 1
            x, scale = graph.apply("add_mask", x, convert(graph, values[ADDEND], x.dtype), factor), None
        elif values[ANY_SCALE]:
            factor, scale = _split_scale(graph, scale)
            x = graph.apply("multiply", x, convert(graph, factor, x.dtype))
        keeps = [nonzero(graph, values[i]) for i in KEEPS if values[i]]
        for keep in keeps:
            x = graph.apply("drop_unless", x, keep if x.dtype == "float32" else convert(graph, keep, x.dtype))
        return x, scale, keeps

    def _keeps_any(self, graph: Graph, values: Any, keeps: list[Value], compute: str) -> Value | None:
        """For each line, whether a mask leaves anything of it."""
        kept = values[ADDEND] and graph.apply("is_not_equal", convert(graph, values[ADDEND], compute), -np.inf, 1)
        for keep in keeps:
            kept = _where(graph, convert(graph, keep, compute), kept or 1, 0)
        return kept and graph.reduce("max", "identity", graph.tile(kept), limits=values[LIMITS])[0]

    def real(self, graph: Graph, *values: Any) -> Value:
        x, scale, keeps = self._logits(graph, values)
        compute, limits = x.dtype, values[LIMITS]
        words = _two_words(graph, scale, compute) if scale else ()
        factor = _narrow(graph, scale, compute, positive=self.name != "logsumexp") if scale else 1
        graph.flush = True
        top, *trimmed = graph.reduce(
            "max", "identity", x, limits=limits, store=bool(limits) and self.name == "log_softmax"
        )
        # Lines with nothing kept, and infinite ones, are rare: the first tier only looks out for them.
        alive = None
        if graph.tier == 0 and (keeps or values[ADDEND] or self.name == "logsumexp"):
            graph.check("is_not_finite", top)
        elif self.name != "logsumexp" and (alive := self._keeps_any(graph, values, keeps, compute)):
            top = _where(graph, alive, top, 0)

        if self.name == "softmax":
            kernel = "exp_scaled_gap" if scale else "exp_gap"
            total, terms = graph.reduce("sum", kernel, x, top, *words, store=True, limits=limits)
            result = graph.apply(
                "multiply", terms, graph.apply("divide", 1, _where(graph, alive, total, 1) if alive else total)
            )
        else:
            kernel = "exp_scaled_others" if scale else "exp_others"
            total = graph.apply("log_total", *graph.reduce("sums", kernel, x, top, *words, limits=limits))
            if self.name == "log_softmax":
                result = graph.apply(
                    "log_share", *(trimmed or [x]), top, factor, _where(graph, alive, total, 0) if alive else total
                )
            else:
                result = graph.apply("add", graph.apply("multiply", top, factor), total)
                if graph.tier:
                    (has_nan,) = graph.reduce("max", "identity", graph.apply("is_not_equal", x, x, 1), limits=limits)
                    infinite = graph.apply("is_equal", graph.apply("absolute", top), np.inf, 1)
                    result = _where(graph, has_nan, np.nan, _where(graph, infinite, top, result))
        graph.flush = False
        return _clear_padding(graph, result, values[VALID])


class Backward(Recipe):
    """The operands are the gradient, the forward result, and a mask that is zero in padding lanes."""

    along_axis, arity = True, 2

    def __init__(self, name: str) -> None:
        self.name = name

    def real(self, graph: Graph, *values: Any) -> Value:
        grad, y = (_clear_padding(graph, graph.tile(value), values[2]) for value in values[:2])
        if self.name == "softmax_backward" and graph.tier == 0:
            graph.needs_whole_lines = True
            result = graph.reduce("sum", "softmax_gradient", grad, y, store=True)[1]
        elif self.name == "softmax_backward":
            result = graph.apply("softmax_gradient", grad, y, *graph.reduce("sum", "multiply", grad, y))
        else:
            result = graph.apply("log_softmax_gradient", grad, y, *graph.reduce("sum", "identity", grad))
        return _clear_padding(graph, result, values[2])


RECIPES: dict[str, Recipe] = {name: Softmax(name) for name in ("softmax", "log_softmax", "logsumexp")}
RECIPES |= {name: Backward(name) for name in ("softmax_backward", "log_softmax_backward")}
