"""Random functions from all that `fuse` takes, on random shapes, layouts, types and sizes of values.

Every element of every result must lie in the interval that the steps' documented bounds leave for it.
"""

import operator
from typing import NamedTuple

import intervals
import numpy as np
import pytest
import reference as ref
from intervals import Interval
from memory import LAYOUTS, OUT_LAYOUTS
from samples import extremes, pick
from scipy import special

import pykernels as pk

UNARY = [
    *(getattr(np, name) for name in """negative sqrt square reciprocal abs sign floor ceil trunc rint exp exp2 expm1 log
    log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh degrees radians""".split()),
    *(getattr(special, name) for name in "expit log_expit logit erf erfc ndtr".split()),
    lambda x: x**3, lambda x: np.clip(x, -0.5, 0.75), lambda x: x / max(x.size, 1),
]  # fmt: skip
BINARY = [
    *[operator.add, operator.sub, operator.mul] * 4, operator.truediv, operator.pow, operator.mod, operator.floordiv,
    np.minimum, np.maximum, np.logaddexp, np.arctan2, np.hypot, special.xlogy,
]  # fmt: skip
TESTS = [
    operator.lt, operator.ge, operator.eq, np.logical_and, np.logical_xor, lambda a, b: ~(a > 0) | (b < 0),
    lambda a, b: np.isnan(a) ^ np.isfinite(b) & ~np.isinf(a), lambda a, b: (a > b).any(-1, keepdims=True),
    lambda a, b: np.all(a > b - 2),
]  # fmt: skip
REDUCTIONS = [np.sum, np.mean, np.max, np.min, np.var, np.std]
UPDATES = {operator.iadd: operator.add, operator.isub: operator.sub, operator.imul: operator.mul}
TYPES = ["float32", "float64", "float16"]
SEEDS = range(pick(60, 6))
STEPS, LARGEST = 9, pick(200_000, 20_000)


def ordinary(rng, shape, dtype):
    return rng.normal(0.3, 1, shape)


def any_size(rng, shape, dtype):
    info = np.finfo(dtype)
    return np.ldexp(rng.uniform(-1, 1, shape), rng.integers(info.minexp - info.nmant, info.maxexp + 1, shape))


def large(rng, shape, dtype):
    return np.ldexp(rng.normal(0.3, 1, shape), rng.integers(4, np.finfo(dtype).maxexp - 2))


def far_from_zero(rng, shape, dtype):
    return rng.normal(2.0 ** (np.finfo(dtype).nmant // 2), 1, shape)


def with_special_values(rng, shape, dtype):
    return np.where(rng.random(shape) < 0.03, rng.choice(extremes(dtype), shape), ordinary(rng, shape, dtype))


# The seeds take these in turns, for the first operand and for about half of the others.
VALUES = [ordinary, large, any_size, ordinary, far_from_zero, with_special_values]


def row_operation(name, x, axis):
    return getattr(intervals if isinstance(x, Interval) else pk, name)(x, axis=axis)


def random_step(rng, values):
    """A function of the values so far. It favours the latest ones."""
    i, j = (int(len(values) * rng.random() ** 0.4) for _ in range(2))
    if np.prod(np.broadcast_shapes(values[i].shape, values[j].shape)) > LARGEST:
        j = i
    kind, ndim = rng.random(), values[i].ndim
    unary, binary, test, reduce = (each[rng.integers(len(each))] for each in (UNARY, BINARY, TESTS, REDUCTIONS))
    axes = tuple(int(d) for d in rng.permutation(ndim)[: rng.integers(1, 3)])
    options = {"axis": None if rng.random() < 0.2 else axes, "keepdims": rng.random() < 0.6}
    if kind < 0.2:
        return lambda v: unary(v[i])
    if kind < 0.55:
        return lambda v: binary(v[i], v[j])
    if kind < 0.65:
        return lambda v: np.where(test(v[i], v[j]), v[j], 0.5)
    if kind < 0.88:
        return lambda v: reduce(v[i], **options)
    if kind < 0.93:
        return lambda v: row_operation("softmax" if ndim % 2 else "layer_norm", v[i], axes)
    view = [lambda x: x.T, lambda x: x[None], lambda x: x[..., None]][rng.integers(3)]
    return lambda v: view(v[i])


class Case(NamedTuple):
    arrays: list
    steps: list
    values: list  # the intervals of the arrays, and then of the steps

    def run(self, operands):
        values = list(operands)
        for step in self.steps:
            values.append(step(values))
        return values


@ref.quiet
def random_case(seed, dtype):
    rng = np.random.default_rng([seed, TYPES.index(dtype)])
    whole = rng.choice([1, 2, 5, 17, 40], rng.integers(1, 4)).tolist()
    whole[rng.integers(len(whole))] *= int(rng.choice([1, 1, 60]))
    while np.prod(whole) > LARGEST:
        whole.pop(int(np.argmin(whole)))
    shapes = [whole, [n if rng.random() < 0.6 else 1 for n in whole], whole[rng.integers(len(whole) + 1) :]]
    kinds = [VALUES[seed % len(VALUES)] if first or rng.random() < 0.5 else ordinary for first in (True, False, False)]
    arrays = [np.asarray(kind(rng, shape, dtype)).astype(dtype) for kind, shape in zip(kinds, shapes, strict=True)]
    values, steps = [Interval.exactly(x, ref.compute_type(x.dtype)) for x in arrays], []
    while len(steps) < STEPS:
        try:
            step = random_step(rng, values)
            value = step(values)
        except (ValueError, intervals.TooSlow):  # the first means that the shapes do not broadcast
            continue
        # A step that amplifies errors, or gives mostly NaN, would hide the faults of all those around it.
        is_telling = np.mean(value.is_narrow(1000)) >= 0.8 and (np.mean(value.nan) < 0.7 or rng.random() < 0.1)
        if is_telling and value.ndim < 5:
            values.append(value)
            steps.append(step)
    return Case(arrays, steps, values)


def laid_out(rng, x, layouts=LAYOUTS):
    return layouts[rng.choice(list(layouts))](x)


@ref.quiet
def assert_inside(got, interval, dtype, note):
    got = np.asarray(got)
    assert (got.shape, got.dtype.name) == (interval.shape, dtype), note
    is_inside = interval.holds(got)
    at = tuple(map(int, np.unravel_index(np.argmin(is_inside), got.shape)))
    allowed = f"{interval.low[at]!r} to {interval.high[at]!r}{' or NaN' * bool(interval.nan[at])}"
    assert is_inside.all(), f"at {at} got {got[at]!r}, expected {allowed}, from {note}"


def check_tuple(rng, case, operands, dtype):
    places = sorted({len(case.values) - 1, *rng.integers(5, len(case.values), 2).tolist()})
    fused = pk.fuse(lambda *given: tuple(value for i, value in enumerate(case.run(given)) if i in places))
    for got, place in zip(fused(*operands), places, strict=True):
        assert_inside(got, case.values[place], dtype, fused)
    outs = tuple(laid_out(rng, np.full(case.values[place].shape, 77, dtype), OUT_LAYOUTS) for place in places)
    for got, out, place in zip(fused(*operands, out=outs), outs, places, strict=True):
        assert got is out
        assert_inside(out, case.values[place], dtype, fused)


def check_single(rng, case, operands, dtype, place):
    fused, expected = pk.fuse(lambda *given: case.run(given)[place]), case.values[place]
    assert_inside(fused(*operands), expected, dtype, fused)
    out = laid_out(rng, np.full(expected.shape, 77, dtype), OUT_LAYOUTS)
    assert fused(*operands, out=out) is out
    assert_inside(out, expected, dtype, fused)
    for i in (i for i, x in enumerate(operands) if x.shape == expected.shape):
        out = laid_out(rng, case.arrays[i], OUT_LAYOUTS)
        assert fused(*operands[:i], out, *operands[i + 1 :], out=out) is out
        assert_inside(out, expected, dtype, fused)


def check_update(rng, case, operands, dtype):
    """An operand that the steps read is updated with the last value that fits it, and a further array with the last."""
    update = list(UPDATES)[rng.integers(len(UPDATES))]
    first, last = case.values[0], case.values[-1]
    place = max(i for i, value in enumerate(case.values) if fits(value.shape, first.shape))
    start = np.asarray(rng.normal(0, 1, last.shape), dtype)

    @pk.fuse
    def fused(total, *given):
        values = case.run(given)
        update(total, values[-1])
        update(given[0], values[place])

    total, x = laid_out(rng, start, OUT_LAYOUTS), laid_out(rng, case.arrays[0], OUT_LAYOUTS)
    assert fused(total, x, *operands[1:]) is None
    with np.errstate(all="ignore"):
        assert_inside(total, UPDATES[update](Interval.exactly(start, last.dtype), last), dtype, fused)
        assert_inside(x, UPDATES[update](first, case.values[place]), dtype, fused)


def fits(shape, whole):
    return len(shape) <= len(whole) and all(n in (1, m) for n, m in zip(shape[::-1], whole[::-1], strict=False))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_functions(seed, dtype):
    case, rng = random_case(seed, dtype), np.random.default_rng(seed)
    operands = [laid_out(rng, x) for x in case.arrays]
    check_tuple(rng, case, operands, dtype)
    for place in range(len(operands), len(case.values)):
        check_single(rng, case, operands, dtype, place)
    check_update(rng, case, operands, dtype)
    for operand, original in zip(operands, case.arrays, strict=True):
        ref.assert_same_bits(operand, original)


@pytest.mark.once
@pytest.mark.parametrize("dtype", TYPES[:2])
@ref.quiet
def test_the_intervals_are_narrow_and_reach_large_values(dtype):
    values = [value for seed in SEEDS[:6] for value in random_case(seed, dtype).values[3:]]
    assert np.mean([np.mean(value.is_narrow(32) & np.isfinite(value.low)) for value in values]) > 0.6
    assert any(np.any(value.is_narrow(32) & np.isfinite(value.low) & (value.low > 1e18)) for value in values)


@pytest.mark.once
@pytest.mark.parametrize("values", [[1e30, 3e30, 7e30], [3e38, 2e38, 1e38], [-3e38] * 2 + [1]])
def test_variance_of_huge_values_overflows_as_numpys_does(values):
    assert pk.fuse(lambda x: (x.var(), x.std()))(np.float32(values)) == (np.inf, np.inf)
