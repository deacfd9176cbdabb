"""Random functions from all that `fuse` takes, on random shapes, layouts and types, against NumPy in float64."""

import operator

import numpy as np
import reference as ref
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import LAYOUTS
from samples import pick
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


def random_step(rng, values):
    """A function of the values so far. It favours the latest ones."""
    i, j = (int(len(values) * rng.random() ** 0.4) for _ in range(2))
    if (
        np.size(values[i]) * np.size(values[j]) > 1e6
        and np.shape(values[i]) != np.shape(values[j])[-np.ndim(values[i]) :]
    ):
        j = i  # they could broadcast to something huge
    kind, ndim = rng.random(), np.ndim(values[i])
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
        return lambda v: (pk.softmax if ndim % 2 else pk.layer_norm)(v[i], axis=axes)
    view = [lambda x: x.T, lambda x: x[None], lambda x: x[..., None]][rng.integers(3)]
    return lambda v: view(v[i])


def run(steps, values, after=lambda value: value):
    values = list(values)
    for step in steps:
        values.append(after(step(values)))
    return values


@settings(max_examples=pick(60, 8))
@given(seed=st.integers(0, 2**32), dtype=st.sampled_from(["float32", "float64", "float16"]))
@ref.quiet
def test_random_functions(seed, dtype):
    rng = np.random.default_rng(seed)
    whole = rng.choice([1, 2, 5, 17, 40], rng.integers(1, 4)).tolist()
    whole[rng.integers(len(whole))] *= int(rng.choice([1, 1, 60]))
    shapes = [whole, [n if rng.random() < 0.6 else 1 for n in whole], whole[rng.integers(len(whole) + 1) :]]
    arrays = [LAYOUTS[rng.choice(list(LAYOUTS))](np.asarray(rng.normal(0.3, 1, shape), dtype)) for shape in shapes]
    values, steps = [ref.real(x) for x in arrays], []
    while len(steps) < 9:
        step = random_step(rng, values)
        try:
            value = step(values)
        except ValueError:  # the shapes do not broadcast
            continue
        if np.size(value) <= 200_000 and np.ndim(value) < 5:
            values.append(value)
            steps.append(step)
    chosen = sorted({len(values) - 1, *rng.integers(5, len(values), 2).tolist()})
    results = pk.fuse(lambda *given: tuple(run(steps, given)[place] for place in chosen))(*arrays)

    # The bound is how far the result moves when each step is a little wrong.
    eps = np.finfo(np.float64 if dtype == "float64" else np.float32).eps

    def shaken(value):
        return value + 8 * eps * rng.choice([-1, 1], np.shape(value)) * (np.abs(value) + 0.1)

    trials = [run(steps, map(shaken, values[:3]), shaken) for _ in range(6)]
    is_tame = all(np.all(~(np.abs(x) > 1e18) | np.isinf(x)) for x in values)
    for got, place in zip(results, chosen, strict=True):
        exact = values[place]
        assert got.shape == np.shape(exact) and got.dtype == dtype
        moves = [
            np.where((t[place] == exact) | np.isnan(exact + t[place]) & np.isnan(exact), 0, t[place] - exact)
            for t in trials
        ]
        bound = 8 * np.nan_to_num(np.abs(moves), nan=np.inf).max(0) + ref.ulp(exact, dtype)
        close = (
            (np.abs(got - exact) <= bound) | (got == np.asarray(exact).astype(dtype)) | np.isnan(got) & np.isnan(exact)
        )
        assert not is_tame or np.mean(close | np.isinf(bound)) > 0.98, (place, got, exact)
