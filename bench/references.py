"""Each activation's exact value, and the bound on its error.

A reference takes float64 (to judge float32) or long double (to judge float64), and is written so
that no tail cancels. `exhaustive` relies on this: outside its CORE, each one with a bound above 0
is monotone, and convex or concave, within a binade.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from .errors import SAME_AS_NUMPY, Bound, ulp

Formula = Callable[[np.ndarray], np.ndarray]

FOUR_ULP = Bound(4, "ULP", ulp)


@dataclass(frozen=True)
class Activation:
    reference: Formula
    bound: Bound = FOUR_ULP
    negative_bound: Bound | None = None  # where negative inputs have their own
    options: dict[str, Any] = field(default_factory=dict)
    function: str = ""  # pykernels' name, where it is not the row's

    def bound_for(self, negative: bool) -> Bound:
        return self.negative_bound if negative and self.negative_bound else self.bound

    def exact(self, x: np.ndarray) -> np.ndarray:
        wide = np.float64 if x.dtype == np.float32 else np.longdouble
        return self.reference(x if self.bound is SAME_AS_NUMPY else x.astype(wide))


def by_mpmath(name: str, x: np.ndarray) -> np.ndarray:
    """SciPy has no long double erf. Past 50 these two functions are flat to float64."""
    import mpmath

    with mpmath.workprec(80):
        values = [getattr(mpmath, name)(v) if v == v else v for v in np.clip(x, -50, 50).astype(float).tolist()]
        return np.array([np.longdouble(str(value)) for value in values])


def erf(x: np.ndarray) -> np.ndarray:
    return special.erf(x) if x.dtype == np.float64 else by_mpmath("erf", x)


def normal_cdf(x: np.ndarray) -> np.ndarray:
    return special.ndtr(x) if x.dtype == np.float64 else by_mpmath("ncdf", x)


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def softplus(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def tanh_gate(x: np.ndarray) -> np.ndarray:
    one = x.dtype.type(1)  # the constants need x's precision too
    return sigmoid(np.sqrt(2 / np.arctan(one)) * x * (1 + one * 44715 / 10**6 * x * x))


def mish_gate(x: np.ndarray) -> np.ndarray:
    """tanh(softplus(x)), from one exponential."""
    e = np.exp(np.minimum(x, 100))
    n = e * (e + 2)
    return n / (n + 2)


def gated(gate: Formula) -> Formula:
    """x·gate(x), whose limit at -inf is 0."""
    return lambda x: np.maximum(x, -1e4) * gate(x)


def affine(alpha: float, beta: float) -> Bound:
    return Bound(2, "eps of terms", lambda x, exact, kind: kind.eps * (np.abs(x, dtype=exact.dtype) * alpha + beta))


RELATIVE = Bound(256, "eps, x < 0", lambda x, exact, kind: kind.eps * np.maximum(np.abs(exact), kind.tiny))

# `linear` and `clip` get parameters, since their defaults do nothing.
ACTIVATIONS = {
    "identity": Activation(np.positive, SAME_AS_NUMPY),
    "abs": Activation(np.abs, SAME_AS_NUMPY),
    "square": Activation(np.square, SAME_AS_NUMPY),
    "sqrt": Activation(np.sqrt, SAME_AS_NUMPY),
    "round": Activation(np.rint, SAME_AS_NUMPY),
    "relu": Activation(lambda x: np.clip(x, 0, np.inf), SAME_AS_NUMPY),
    "bounded_relu": Activation(lambda x: np.clip(x, 0, 6), SAME_AS_NUMPY),
    "clip": Activation(lambda x: np.clip(x, -1.5, 2.5), SAME_AS_NUMPY, options={"lower": -1.5, "upper": 2.5}),
    "leaky_relu": Activation(lambda x: np.maximum(x, 0.01 * x), SAME_AS_NUMPY),
    "linear": Activation(lambda x: 0.7 * x + 0.3, affine(0.7, 0.3), options={"alpha": 0.7, "beta": 0.3}),
    "hardsigmoid": Activation(lambda x: np.clip(x / 6 + 0.5, 0, 1), affine(1 / 6, 0.5)),
    "hardswish": Activation(gated(lambda x: np.clip(x + 3, 0, 6) / 6)),
    "elu": Activation(lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0)))),
    "sigmoid": Activation(sigmoid),
    "tanh": Activation(np.tanh),
    "softplus": Activation(softplus),
    "silu": Activation(gated(sigmoid)),
    "swish": Activation(gated(sigmoid)),
    "gelu": Activation(gated(normal_cdf)),
    "gelu_tanh": Activation(gated(tanh_gate), FOUR_ULP, RELATIVE, {"approximate": "tanh"}, "gelu"),
    "mish": Activation(gated(mish_gate)),
    "exp": Activation(np.exp),
    "log": Activation(np.log),
    "erf": Activation(erf),
}
