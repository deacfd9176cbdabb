"""The norms. Each tries the cheapest sums first, and a check sends the tiles where those fail to the next tier."""

from __future__ import annotations

from typing import Any

import numpy as np

from .conversions import convert
from .graph import Graph, Value
from .recipe import Recipe


def _share(graph: Graph, x: Value) -> Value:
    return convert(graph, graph.apply("divide", 1, graph.length), x.dtype)


def _near_one(graph: Graph, x: Value, floor: Value) -> tuple[Value, Value]:
    """x times the power of two that brings its largest entry, or `floor`, near 1; and that power."""
    (largest,) = graph.reduce("max", "identity", graph.apply("absolute", x))
    factor = graph.apply("inverse_binade", graph.apply("maximum", largest, floor))
    return graph.apply("multiply", x, factor), factor


def _rescaled(graph: Graph, x: Value, eps: Value) -> tuple[Value, Value]:
    """x and eps on a scale at which squares neither overflow nor vanish. A positive eps stays positive."""
    x, factor = _near_one(graph, x, graph.apply("root", eps))
    scaled = graph.apply("multiply", graph.apply("multiply", eps, factor), factor)
    return x, graph.apply("where", eps, graph.apply("maximum", scaled, float(np.finfo(x.dtype).tiny)), 0)


class Norm(Recipe):
    """The operands are x, weight, bias and eps."""

    along_axis, arity = True, 3


class LayerNorm(Norm):
    name = "layer_norm"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, weight, bias, eps = graph.tile(values[0]), *values[1:]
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
        spread = graph.apply("spread", mean, squares, share, eps)
        if graph.tier < 2:
            graph.check("is_unreliable", mean, spread)
        return graph.apply("standardize_affine", x, weight or 1, bias or 0, mean, graph.apply("inverse_root", spread))


class RmsNorm(Norm):
    name = "rms_norm"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, weight, eps = graph.tile(values[0]), values[1], values[3]
        share = _share(graph, x)
        if graph.tier:
            x, eps = _rescaled(graph, x, eps)
        spread = graph.apply("spread", 0, *graph.reduce("sum", "square", x), share, eps)
        if not graph.tier:
            graph.check("is_unreliable", 0, spread)
        factor = graph.apply("inverse_root", spread)
        return graph.apply("rescale", x, weight, factor) if weight else graph.apply("multiply", x, factor)


class L2Normalize(Norm):
    name = "l2_normalize"

    def real(self, graph: Graph, *values: Any) -> Value:
        x, eps = graph.tile(values[0]), values[3]
        if graph.tier:
            x, factor = _near_one(graph, x, eps)
            eps = graph.apply("multiply", eps, factor)
        spread = graph.apply("maximum", *graph.reduce("sum", "square", x), graph.apply("square", eps))
        if not graph.tier:
            graph.check("is_unreliable", 0, spread)
        return graph.apply("multiply", x, graph.apply("inverse_root", spread))


RECIPES: dict[str, Recipe] = {recipe.name: recipe for recipe in (LayerNorm(), RmsNorm(), L2Normalize())}
