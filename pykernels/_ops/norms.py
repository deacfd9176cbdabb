"""The norms. Each tries the cheapest sums first, and a check sends the tiles where those fail to a fallback.

A fallback changes only the lines that failed, so a line's bits do not depend on its neighbours.
"""

from dataclasses import replace

import numpy as np

from .._call.arguments import AXIS, Argument, X
from .._errors import UnsupportedError
from .._programs.conversions import convert, load
from .._programs.graph import SCALAR, Graph, Operand, Value
from .formula import Formula
from .registry import function

WEIGHT = replace(X, name="weight", doc="the factors, in the shape of the axes", default=None, fits="along")
BIAS = replace(WEIGHT, name="bias", doc="what is then added, in the same shape")
EPS = Argument("eps", "a number, zero or more, that keeps the divisor from zero", 1e-5, "number", raw=True, least=0)


def _share(graph: Graph, x: Value) -> Value:
    return convert(graph, graph.apply("divide", 1, graph.length), x.dtype)


def _epsilon(graph: Graph, eps: Operand) -> Value:
    """eps stays in float64 until it is on x's scale, since float32 may not hold it before."""
    if eps.stored.level != SCALAR:
        raise UnsupportedError("eps must be one number, not an array")
    return load(graph, eps, "float64")


def _rescaled(graph: Graph, failed: Value, x: Value, eps: Value, power: int = 2) -> tuple[Value, Value]:
    """x and eps on a scale at which squares neither overflow nor vanish. eps is comparable with x ** power.

    The factor is the power of two that brings the largest entry, or eps, near 1. A positive eps stays positive.
    """
    floor = convert(graph, graph.apply("root", eps) if power == 2 else eps, x.dtype)
    (largest,) = graph.reduce("max", "identity", graph.apply("absolute", x))
    factor = graph.apply("where", failed, graph.apply("inverse_binade", graph.apply("maximum", largest, floor)), 1)
    scaled, wide_factor = eps, convert(graph, factor, "float64")
    for _ in range(power):
        scaled = graph.apply("multiply", scaled, wide_factor)
    least = float(np.finfo(x.dtype).tiny) ** (power / 2)
    scaled = graph.apply("where", eps, graph.apply("maximum", scaled, least), 0)
    return graph.apply("multiply", x, factor), scaled


class Norm(Formula):
    along_axis = True
    keywords: tuple[Argument, ...] = AXIS, EPS
    returns = "An array of x's shape, in the operands' promoted float type."


@function("layer_norm")
class LayerNorm(Norm):
    """(x - mean) / sqrt(variance + eps) * weight + bias, with the biased variance along the axis.

    >>> pk.layer_norm(np.float32([[1, 2, 3]]))
    array([[-1.2247356,  0.       ,  1.2247356]], dtype=float32)
    """

    arguments = X, WEIGHT, BIAS

    def formula(self, graph: Graph, x: Value, weight: Value | None, bias: Value | None, eps: Operand) -> Value:
        x, share, wide_eps = graph.tile(x), _share(graph, x), _epsilon(graph, eps)

        def moments(total: Value, squares: Value, eps: Value) -> tuple[Value, Value]:
            mean = graph.apply("multiply", total, share)
            return mean, graph.apply("padded_variance", mean, squares, share, convert(graph, eps, x.dtype))

        def about(x: Value, centre: Value, eps: Value) -> tuple[Value, Value, Value]:
            total, squares, centred = graph.reduce("sums", "moments_about", x, centre, store=True)
            return centred, *moments(total, squares, eps)

        total, squares = graph.reduce("sums", "moments", x)
        centred, (mean, variance) = x, moments(total, squares, wide_eps)
        if graph.fallback:
            centre = graph.apply("where", graph.apply("is_unreliable", mean, variance), mean, 0)
            centred, mean, variance = about(x, centre, wide_eps)
        if graph.fallback < 2:
            graph.check("is_unreliable", mean, variance)
        else:
            failed = graph.apply("is_unreliable", mean, variance)
            x, wide_eps = _rescaled(graph, failed, x, wide_eps)
            guess = graph.apply("multiply", *graph.reduce("sum", "identity", x), share)
            # The float nearest to the mean, about which the variance cannot cancel.
            nearest = graph.apply("add", guess, about(x, guess, wide_eps)[1])
            centred, mean, variance = about(x, graph.apply("where", failed, nearest, centre), wide_eps)
        return graph.apply(
            "standardize_affine", centred, weight or 1, bias or 0, mean, graph.apply("inverse_root", variance)
        )


class BySquares(Norm):
    """x over the root of `divisor_squared`, in which eps is comparable with x ** power."""

    power: int

    def divisor_squared(self, graph: Graph, squares: Value, eps: Value) -> Value:
        raise NotImplementedError

    def formula(self, graph: Graph, x: Value, eps: Operand, weight: Value | None = None) -> Value:
        def divisor_squared(x: Value, eps: Value) -> Value:
            return self.divisor_squared(graph, graph.reduce("sum", "square", x)[0], convert(graph, eps, x.dtype))

        x, wide_eps = graph.tile(x), _epsilon(graph, eps)
        square = divisor_squared(x, wide_eps)
        if graph.fallback:
            x, wide_eps = _rescaled(graph, graph.apply("is_unreliable", 0, square), x, wide_eps, self.power)
            square = divisor_squared(x, wide_eps)
        else:
            graph.check("is_unreliable", 0, square)
        factor = graph.apply("inverse_root", square)
        return graph.apply("rescale", x, weight, factor) if weight else graph.apply("multiply", x, factor)


@function("rms_norm")
class RmsNorm(BySquares):
    """x / sqrt(mean(x * x) + eps) * weight, along the axis.

    >>> pk.rms_norm(np.float32([[1, 2, 3]]))
    array([[0.46290955, 0.9258191 , 1.3887286 ]], dtype=float32)
    """

    arguments, power = (X, WEIGHT), 2

    def divisor_squared(self, graph: Graph, squares: Value, eps: Value) -> Value:
        return graph.apply("padded_variance", 0, squares, _share(graph, squares), eps)


@function("l2_normalize")
class L2Normalize(BySquares):
    """x / max(norm(x), eps), along the axis.

    >>> pk.l2_normalize(np.float32([3, 4]))
    array([0.6, 0.8], dtype=float32)
    """

    arguments, keywords, power = (X, AXIS), (replace(EPS, default=1e-12),), 1

    def divisor_squared(self, graph: Graph, squares: Value, eps: Value) -> Value:
        return graph.apply("maximum", squares, graph.apply("square", eps))
