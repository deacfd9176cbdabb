"""Each activation's exact value, and the bound on its error: for the tests and for `python -m bench accuracy`.

A formula takes float64 (to judge float32) or long double (to judge float64), and is written so that no tail
cancels. bench/exhaustive.py relies on this: outside its CORE, each one with a bound above 0 is monotone, and
convex or concave, within a binade. As bench imports this module, it imports neither pytest nor its neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
from scipy import special

mp.mp.prec = 100


# Bounds


class Bound(NamedTuple):
    limit: float
    unit_name: str
    unit: Callable[[np.ndarray, np.ndarray, np.finfo], np.ndarray]  # of the input, the exact value and the type

    def largest_error(self, x: np.ndarray, exact: np.ndarray, kind: np.finfo) -> np.ndarray:
        return self.limit * self.unit(x, exact, kind)


def ulp(exact: np.ndarray, kind: np.finfo) -> np.ndarray:
    """The spacing of the type at the exact values."""
    size, eps = np.clip(np.abs(exact), float(kind.tiny), float(kind.max)), float(kind.eps)
    if size.dtype == np.float64:  # masking the mantissa off is far quicker than frexp
        return (size.view(np.int64) & (0x7FF << 52)).view(np.float64) * eps
    return np.ldexp(np.longdouble(eps), np.frexp(size)[1] - 1)


def affine(alpha: float, beta: float) -> Bound:
    return Bound(
        2, "eps of terms", lambda x, exact, kind: kind.eps * (np.abs(x, dtype=exact.dtype) * abs(alpha) + abs(beta))
    )


def _eps_of_input(x: np.ndarray, exact: np.ndarray, kind: np.finfo) -> np.ndarray:
    """0 at the infinities, whose limits are exact."""
    return kind.eps * np.where(np.isinf(x), 0, np.abs(x, dtype=exact.dtype))


SAME_AS_NUMPY = Bound(0, "ULP of NumPy", lambda x, exact, kind: ulp(exact, kind))
FOUR_ULP = Bound(4, "ULP", lambda x, exact, kind: ulp(exact, kind))
RELATIVE = Bound(256, "eps, x < 0", lambda x, exact, kind: kind.eps * np.maximum(np.abs(exact), kind.tiny))
ABSOLUTE = Bound(4, "eps of |x|", _eps_of_input)


# Formulas on arrays


def _by_mpmath(function: Callable[[float], Any], x: np.ndarray) -> np.ndarray:
    """SciPy has no long double erf. Past 50 these two functions are flat to float64."""
    values = [function(v) if v == v else v for v in np.clip(x, -50, 50).astype(float).tolist()]
    return np.array([np.longdouble(str(value)) for value in values])


def _erf(x: np.ndarray) -> np.ndarray:
    return _by_mpmath(mp.erf, x) if x.itemsize > 8 else special.erf(x)


def _gated(x: np.ndarray, gate: np.ndarray) -> np.ndarray:
    """x·gate, whose limit at -inf is 0."""
    return np.where(gate == 0, 0, x * gate)


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _softplus(x: np.ndarray, beta: float = 1) -> np.ndarray:
    return (np.maximum(beta * x, 0) + np.log1p(np.exp(-np.abs(beta * x)))) / beta


def _swish(x: np.ndarray, beta: float = 1) -> np.ndarray:
    return _gated(x, _sigmoid(beta * x))


def _gelu(x: np.ndarray) -> np.ndarray:
    return _gated(x, np.where(x < -50, 0, _by_mpmath(mp.ncdf, x)) if x.itemsize > 8 else special.ndtr(x))


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    one = np.result_type(x, np.float64).type(1)  # the constants need x's precision too
    return _gated(x, _sigmoid(np.sqrt(2 / np.arctan(one)) * (x + one * 44715 / 10**6 * x * x * x)))


# Formulas on one mpmath number


def _mp_limit(x: mp.mpf, size: int = 2000) -> mp.mpf:
    """Past `size` the float64 result no longer changes, and mpmath only gets slow."""
    return max(-size, min(x, size))


def _mp_sigmoid(x: mp.mpf) -> mp.mpf:
    return 1 / (1 + mp.exp(-_mp_limit(x)))


def _mp_softplus(x: mp.mpf) -> mp.mpf:
    return max(x, 0) + mp.log1p(mp.exp(-abs(_mp_limit(x))))


def _mp_gelu(x: mp.mpf) -> mp.mpf:
    return x * mp.ncdf(_mp_limit(x, 60))


def _mp_gelu_tanh(x: mp.mpf) -> mp.mpf:
    return x * _mp_sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


@dataclass(frozen=True)
class Definition:
    name: str  # of pykernels' function
    formula: Callable[..., np.ndarray]
    precise: Callable[[mp.mpf], mp.mpf] | None = None  # without it, results equal the formula's in NumPy
    bound: Bound = FOUR_ULP
    negative_bound: Bound | None = None  # where negative inputs have their own
    options: dict[str, Any] = field(default_factory=dict)

    def bound_for(self, negative: bool) -> Bound:
        if self.precise is None:
            return SAME_AS_NUMPY
        return self.negative_bound if negative and self.negative_bound else self.bound


DEFINITIONS = [
    Definition("identity", lambda x: x),
    Definition("abs", np.abs),
    Definition("square", lambda x: x * x),
    Definition("sqrt", np.sqrt),
    Definition("round", np.rint),
    Definition("relu", lambda x: np.maximum(x, 0)),
    Definition("bounded_relu", lambda x, upper=6: np.minimum(np.maximum(x, 0), upper)),
    Definition("clip", lambda x, lower=-np.inf, upper=np.inf: np.minimum(np.maximum(x, lower), upper)),
    Definition("leaky_relu", lambda x, alpha=0.01: np.where(x > 0, x, alpha * x)),
    Definition("linear", lambda x, alpha=1, beta=0: alpha * x + beta, lambda x: x, affine(1, 0)),
    Definition(
        "hardsigmoid",
        lambda x, alpha=1 / 6, beta=0.5: np.clip(alpha * x + beta, 0, 1),
        lambda x: min(max(x / 6 + 0.5, 0), 1),
        affine(1 / 6, 0.5),
    ),
    Definition("hardswish", lambda x: _gated(x, np.clip(x + 3, 0, 6) / 6), lambda x: x * min(max(x + 3, 0), 6) / 6),
    Definition(
        "elu",
        lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x)),
        lambda x: x if x > 0 else mp.expm1(_mp_limit(x)),
    ),
    Definition("sigmoid", _sigmoid, _mp_sigmoid),
    Definition("tanh", lambda x, alpha=1, beta=1: alpha * np.tanh(beta * x), lambda x: mp.tanh(_mp_limit(x))),
    Definition("softplus", _softplus, _mp_softplus),
    Definition("swish", _swish, lambda x: x * _mp_sigmoid(x)),
    Definition("silu", _swish, lambda x: x * _mp_sigmoid(x)),
    Definition("gelu", _gelu, _mp_gelu),
    Definition("gelu", _gelu_tanh, _mp_gelu_tanh, negative_bound=RELATIVE, options={"approximate": "tanh"}),
    Definition("gelu", _gelu, _mp_gelu, ABSOLUTE, options={"approximate": "fast"}),
    Definition("mish", lambda x: _gated(x, np.tanh(_softplus(x))), lambda x: x * mp.tanh(_mp_limit(_mp_softplus(x)))),
    Definition("exp", np.exp, lambda x: mp.exp(_mp_limit(x))),
    Definition("log", np.log, mp.log),
    Definition("erf", _erf, lambda x: mp.erf(_mp_limit(x, 60))),
]


# NumPy's and SciPy's functions of one operand that only `fuse` offers


def _logit(p: np.ndarray) -> np.ndarray:
    return np.where(np.abs(p - 0.5) < 0.25, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _erfc(x: np.ndarray) -> np.ndarray:
    return _by_mpmath(mp.erfc, x) if x.itemsize > 8 else special.erfc(x)


def _ndtr(x: np.ndarray) -> np.ndarray:
    return _by_mpmath(mp.ncdf, x) if x.itemsize > 8 else special.ndtr(x)


PERIODIC = ("sin", "cos", "tan")
WHOLE = ("floor", "ceil", "trunc", "sign")  # these equal NumPy's, and the others are within 4 ULP
IN_NUMPY = "arcsin arccos arctan sinh cosh degrees radians exp2 expm1 log2 log10 log1p".split()
NUMPY_MATH: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{name: getattr(np, name) for name in (*PERIODIC, *IN_NUMPY, *WHOLE)},
    "log_expit": lambda x: -_softplus(-x),
    "logit": _logit,
    "erfc": _erfc,
    "ndtr": _ndtr,
}
