"""The norms. Each tries the cheapest sums first, and a check sends the tiles where those fail to the next tier."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays.types import Given
from .._errors import UnsupportedError
from .conversions import convert, load
from .graph import SCALAR, Graph, Value
from .recipe import Recipe


def _share(graph: Graph, x: Value) -> Value:
    return convert(graph, graph.apply("divide", 1, graph.length), x.dtype)


def _epsilon(graph: Graph, eps: Value) -> Value:
    """eps stays in float64 until it is on x's scale, since float32 may not hold it before."""
    if eps.level != SCALAR:
        raise UnsupportedError("eps must be one number, not an array")
    return convert(graph, eps, "float64")


def _rescaled(graph: Graph, x: Value, eps: Value, power: int = 2) -> tuple[Value, Value]:
    """x and eps on a scale at which squares neither overflow nor vanish. eps is comparable with x ** power.

    The factor is the power of two that brings the largest entry, or eps, near 1. A positive eps stays positive.
    """
    floor = convert(graph, graph.apply("root", eps) if power == 2 else eps, x.dtype)
    (largest,) = graph.reduce("max", "identity", graph.apply("absolute", x))
    factor = graph.apply("inverse_binade", graph.apply("maximum", largest, floor))
    scaled, wide_factor = eps, convert(graph, factor, "float64")
    for _ in range(power):
        scaled = graph.apply("multiply", scaled, wide_factor)
    least = float(np.finfo(x.dtype).tiny) ** (power / 2)
    scaled = graph.apply("where", eps, graph.apply("maximum", scaled, least), 0)
    return graph.apply("multiply", x, factor), scaled


class Norm(Recipe):
    """The operands are x, weight, bias and eps."""

    along_axis, arity, raw_operands = True, 3, (3,)

    def load(self, graph: Graph, compute: str, result: Given) -> list[Value | None]:
        return [*(given and load(graph, i, compute) for i, given in enumerate(graph.givens[:3])), graph.operand(3)]


class LayerNorm(Norm):
    name = "layer_norm"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, weight, bias, eps = graph.tile(values[0]), values[1], values[2], _epsilon(graph, values[3])
        share = _share(graph, x)
        if graph.tier == 2:
            x, eps = _rescaled(graph, x, eps)
        if graph.tier == 0:
            total, squares = graph.reduce("sums", "moments", x)
        else:
            centre = graph.apply("multiply", *graph.reduce("sum", "identity", x), share)
            if graph.tier == 2:  # the float nearest to the mean, about which the variance cannot cancel
                miss = graph.reduce("sums", "moments_about", x, centre, store=True)[0]
                centre = graph.apply("add", centre, graph.apply("multiply", miss, share))
            total, squares, x = graph.reduce("sums", "moments_about", x, centre, store=True)
        mean = graph.apply("multiply", total, share)
        padded_variance = graph.apply("padded_variance", mean, squares, share, convert(graph, eps, x.dtype))
        if graph.tier < 2:
            graph.check("is_unreliable", mean, padded_variance)
        return graph.apply("standardize_affine", x, weight or 1, bias or 0, mean, graph.apply("inverse_root", padded_variance))


class RmsNorm(Norm):
    name = "rms_norm"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, weight, eps = graph.tile(values[0]), values[1], _epsilon(graph, values[3])
        share = _share(graph, x)
        if graph.tier:
            x, eps = _rescaled(graph, x, eps)
        padded_variance = graph.apply("padded_variance", 0, *graph.reduce("sum", "square", x), share, convert(graph, eps, x.dtype))
        if not graph.tier:
            graph.check("is_unreliable", 0, padded_variance)
        factor = graph.apply("inverse_root", padded_variance)
        return graph.apply("rescale", x, weight, factor) if weight else graph.apply("multiply", x, factor)


class L2Normalize(Norm):
    name = "l2_normalize"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, eps = graph.tile(values[0]), _epsilon(graph, values[3])
        if graph.tier:
            x, eps = _rescaled(graph, x, eps, power=1)
        least = graph.apply("square", convert(graph, eps, x.dtype))
        padded_variance = graph.apply("maximum", *graph.reduce("sum", "square", x), least)
        if not graph.tier:
            graph.check("is_unreliable", 0, padded_variance)
        return graph.apply("multiply", x, graph.apply("inverse_root", padded_variance))


RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (LayerNorm(), RmsNorm(), L2Normalize())}
