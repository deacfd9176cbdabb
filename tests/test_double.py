"""float64 against mpmath."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
import reference as ref
from reference import ACTIVATIONS
from samples import hard_floats, pick, random

import pykernels as pk


@cache
def expected(name):
    activation = ACTIVATIONS[name]
    x = hard_floats("float64", pick(1024, 16))
    return x, activation.precise and ref.precisely(activation.precise, activation.exact(x), x)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_accuracy(name):
    x, precise = expected(name)
    got = ACTIVATIONS[name](x)
    assert got.dtype == np.float64
    ACTIVATIONS[name].check(got, x, precise)


def test_power():
    """Bases of every size and next to 1, with exponents that spread the results over the whole range."""
    rng, count = np.random.default_rng(0), pick(500, 20)
    a = np.concatenate([np.exp(rng.uniform(-740, 709, count)), rng.uniform(0.5, 2, count), rng.normal(1, 1e-9, count)])
    b = rng.uniform(-750, 712, a.size) / np.log(a)
    exact, residual = ref.precisely(mp.power, ref.quiet(np.power)(a, b), a, b)
    ref.assert_ulp(pk.power(a, b), exact, 4, a, residual)


@pytest.mark.parametrize("length", [3, 37])
def test_softmax(length):
    x = random(length, "float64", spread=100)
    total = mp.fsum(map(mp.exp, x))
    exact, residual = ref.precisely(lambda v: mp.exp(v) / total, x, x)
    ref.assert_within(pk.softmax(x), exact, (8 + 2 * (x.max() - x)) * np.finfo(float).eps * exact, x, residual)
