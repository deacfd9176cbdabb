"""NumPy's and SciPy's elementwise functions that only `fuse` offers: their bounds, special values and careful paths."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
import reference as ref
from definitions import NUMPY_MATH, PERIODIC, WHOLE
from samples import bit_patterns, extremes, hard_floats, pairs, pick, random, repeated
from scipy import special

import pykernels as pk
from pykernels._ops.registry import FUNCTIONS

OF_TWO = {
    "arctan2": np.arctan2,
    "hypot": np.hypot,
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "logaddexp": np.logaddexp,
    "remainder": np.remainder,
}
EXACT_AT = {
    "sin": {0: 0, np.pi / 2: 1, -np.pi / 2: -1},
    "cos": {0: 1, 1e-20: 1, np.pi: -1, 2 * np.pi: 1},
    "arcsin": {0: 0, 1: np.pi / 2, -1: -np.pi / 2},
    "arccos": {1: 0, 0: np.pi / 2, -1: np.pi},
    "arctan": {0: 0, np.inf: np.pi / 2},
    "cosh": {0: 1},
    "degrees": {np.pi: 180},
    "radians": {180: np.pi},
    "exp2": {n: 2.0**n for n in (-126, -1, 0, 10, 127)},
    "expm1": {0: 0, -np.inf: -1},
    "log2": {2.0**n: n for n in (-149, -1, 0, 10, 127)},
    "log10": {10.0**n: n for n in range(-10, 23)},
    "logit": {0.5: 0},
    "erfc": {0: 1, -np.inf: 2, np.inf: 0},
    "ndtr": {0: 0.5, -np.inf: 0, np.inf: 1},
}
both_types = pytest.mark.parametrize("dtype", ["float32", "float64"])


def with_neighbours(x, dtype, reach=2):
    integer = f"int{np.finfo(dtype).bits}"
    near = np.asarray(x).astype(dtype).view(integer)[:, None] + np.arange(-reach, reach + 1, dtype=integer)
    return near.view(dtype).ravel()


@cache
@ref.quiet
def case(name, dtype):
    """Inputs, and the exact values at them."""
    by_mpmath = dtype == "float64" and name in ("erfc", "ndtr")
    count, rng, info = pick(400 if by_mpmath else 8000, 32), np.random.default_rng(0), np.finfo(dtype)
    overflow = np.log(float(info.max)) + np.log(2)
    edges = [0.25, 0.5, 1, 2.0**-100, 2.0**120, 2.0**info.nmant, info.maxexp, info.minexp, overflow, 9.19, 26.54]
    sizes = [with_neighbours(edges, dtype), rng.random(count), 1 - 2 ** rng.uniform(-info.nmant, 0, count // 8)]
    if name in PERIODIC:
        turns = np.rint(2 ** rng.uniform(0, 45, count // 2))
        # The last two come nearer to a multiple of pi/2 than any other number of their type.
        hard = [2.0**17, 2.0**40, 16367173 * 2.0**72, 6381956970095103 * 2.0**797]
        sizes += [with_neighbours([*turns * np.pi / 2, *hard], dtype, 1), 2 ** rng.uniform(0, 45, count)]
    x = np.concatenate(sizes).astype(dtype)
    x = np.concatenate([x, -x, hard_floats(dtype, count)])
    return x, NUMPY_MATH[name](x if name in WHOLE else ref.widen(x))


@cache
@ref.quiet
def operands(dtype):
    """Special values, any two numbers, and numbers whose ratio is ordinary, huge or nearly whole."""
    count, rng = pick(8000, 32), np.random.default_rng(0)
    anything, ordinary = bit_patterns(dtype, count), random(count, dtype)
    whole = np.rint(2 ** rng.uniform(0, np.finfo(dtype).nmant + 4, count))
    parts = [pairs(extremes(dtype), extremes(dtype)), (anything, rng.permutation(anything))]
    for b in (anything, ordinary):
        parts += [(b * factor, b) for factor in (random(count, dtype, 1), whole, -whole)]
    tiny = 2 ** rng.uniform(np.finfo(dtype).minexp, 0, count)
    parts.append((tiny, np.log(tiny) + 4 * ordinary))  # both terms of logaddexp count
    return tuple(np.concatenate(side).astype(dtype) for side in zip(*parts, strict=True))


@both_types
@pytest.mark.parametrize("name", NUMPY_MATH)
def test_one_operand(name, dtype):
    x, exact = case(name, dtype)
    if name in WHOLE:
        ref.assert_same_bits(FUNCTIONS[name](x), exact, x)
    else:
        ref.assert_ulp(FUNCTIONS[name](x), exact, 4, x)


@pytest.mark.parametrize("name", PERIODIC)
def test_huge_angles_without_the_c_library(name):
    """The kernel and NumPy's long double may share its reduction."""
    x = np.append(2 ** np.linspace(39, 1023.9, pick(200, 8)), 6381956970095103 * 2.0**797)
    ref.assert_ulp(FUNCTIONS[name](x), np.array([float(getattr(mp, name)(angle)) for angle in x]), 3.5, x)


@both_types
@pytest.mark.parametrize("name", ["arctan2", "hypot", "xlogy"])
def test_two_operands(name, dtype):
    a, b = operands(dtype)
    ref.assert_ulp(FUNCTIONS[name](a, b), ref.quiet(OF_TWO[name])(ref.widen(a), ref.widen(b)), 4, np.c_[a, b])


@both_types
@ref.quiet
def test_logaddexp(dtype):
    """Where its two terms cancel, the ULP is that of the logarithm."""
    a, b = operands(dtype)
    x, y = ref.widen(a), ref.widen(b)
    high, low = np.maximum(x, y), np.minimum(x, y)
    gap = low - high
    lost = np.nan_to_num(np.where(gap > -1000, (low - gap) - high, 0))
    term = np.log1p(np.exp(np.where(x == y, 0, gap)) * (1 + lost))
    bound = 4 * ref.ulp(np.maximum(np.abs(high + term), term), dtype)
    ref.assert_within(FUNCTIONS["logaddexp"](a, b), high + term, bound, np.c_[a, b])


@both_types
@ref.quiet
def test_remainder_and_floor_division_equal_numpys(dtype):
    a, b = operands(dtype)
    ref.assert_same_bits(FUNCTIONS["remainder"](a, b), a % b, np.c_[a, b])
    ref.assert_same_bits(pk.divide(a, b, "floor"), a // b, np.c_[a, b])


@both_types
@ref.quiet
def test_special_values(dtype):
    """NumPy's and SciPy's own results, where those are zero, infinite or NaN; and the values that people rely on."""
    x = np.array([0, -0.0, 1, -1, 2, -2, np.inf, -np.inf, np.nan], dtype)
    for name in (*NUMPY_MATH, *OF_TWO):
        arguments = pairs(x, x) if name in OF_TWO else (repeated(x, dtype),)
        expected = (getattr(np, name, None) or getattr(special, name))(*arguments)
        counts = (expected == 0) | ~np.isfinite(expected)
        signed = name not in ("log_expit", "xlogy")
        ref.assert_equal(FUNCTIONS[name](*arguments)[counts], expected[counts], name, signed_zero=signed)
    for name, values in EXACT_AT.items():
        ref.assert_equal(FUNCTIONS[name](repeated([*values], dtype)), repeated([*values.values()], dtype), name)


@both_types
def test_sine_and_cosine_stay_within_one(dtype):
    x = (np.pi / 2 * np.arange(4)[:, None] + np.sqrt(np.finfo(dtype).eps) * random(pick(8000, 32))).astype(dtype)
    assert np.abs(FUNCTIONS["sin"](x)).max() <= 1 and np.abs(FUNCTIONS["cos"](x)).max() <= 1


@both_types
def test_bits_do_not_depend_on_neighbours(dtype):
    """One extreme element sends its neighbours down the careful path."""
    functions = {name: FUNCTIONS[name] for name in (*NUMPY_MATH, *OF_TWO)}
    functions["//"] = lambda a, b: pk.divide(a, b, "floor")
    size = pick(2048, 160)
    for name, function in functions.items():
        a, b = random(size, dtype), random(size, dtype, 1)
        a = {"logit": np.abs(a) % 1, "log1p": np.abs(a) - 0.9, "log2": np.abs(a), "log10": np.abs(a)}.get(name, a)
        arguments = [a] if name in NUMPY_MATH else [a, np.abs(b) if name == "xlogy" else b]
        expected, kept = function(*arguments), np.arange(size) % 7 > 0
        arguments[-1][~kept] = np.inf
        ref.assert_same_bits(function(*arguments)[kept], expected[kept], name)


def test_inside_a_fused_function():
    a, b = random(83), random(83, seed=1)
    for name in (*NUMPY_MATH, *OF_TWO):
        function, count = FUNCTIONS[name], 1 + (name in OF_TWO)
        fused = pk.fuse(lambda x, y, function=function, count=count: function(*(x * 0.5, y)[:count]))
        ref.assert_same_bits(fused(a, b), function(*(a * 0.5, b)[:count]), name)
