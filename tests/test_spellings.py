"""Calls that take a shorter way for a scalar operand, and the warning about integer masks."""

import warnings

import numpy as np
import pytest
import reference as ref
from samples import pick, random

import pykernels as pk

EXPONENTS = [n / 2 for n in range(-13, 18)] + [-8, 12, 16, 17]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@ref.quiet
def test_whole_and_half_exponents(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1, -1, -2], dtype)
    for exponent in pick(EXPONENTS, [-1.5, 0.5, 3, 7]):
        # Up to where the result overflows or vanishes, and a little further.
        reach = min((info.maxexp + 30) / max(abs(exponent), 1), info.maxexp + 20)
        x = (2 ** rng.uniform(-reach, reach, pick(20_000, 100)).astype(np.longdouble)).astype(dtype)
        x[::7] *= -1
        ref.assert_ulp(pk.power(x, exponent), np.power(x.astype(np.longdouble), np.full(len(x), exponent)), 4)
        got, expected = pk.power(special[:7], exponent), np.power(special[:7], np.full(7, exponent, dtype))
        ref.assert_equal(got, expected, str(exponent))
        assert (np.signbit(got) == np.signbit(expected))[~np.isnan(expected)].all(), exponent
        for spelled in (pk.power(x, x.dtype.type(exponent)), pk.fuse(lambda x, p=exponent: x**p)(x)):
            ref.assert_equal(spelled, pk.power(x, exponent))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
def test_integers_by_one_number(dtype):
    info, bits = np.iinfo(dtype), np.iinfo(dtype).bits
    near = {sign * 2**k + step for k in pick(range(bits + 1), [2, bits - 1]) for step in (-1, 0, 1) for sign in (1, -1)}
    edges = sorted(n for n in near | {0, 7, -7, 10, 100} if info.min <= n <= info.max)
    x = np.concatenate([np.array(edges, dtype), random(pick(700, 20), dtype)])
    for b in (n for n in edges if n):
        floors = [a // b for a in x.tolist()]
        truncated = [abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) for a in x.tolist()]
        for rounding, exact in (("floor", floors), ("trunc", truncated)):
            assert pk.divide(x, b, rounding).tolist() == [q if q <= info.max else info.min for q in exact], b
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        assert not pk.divide(x, 0, "floor").any()
    for exponent in range(pick(18, 4)):
        ref.assert_equal(pk.power(x, exponent), x ** np.full(len(x), exponent, dtype))


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("n", [3, 83, pytest.param(300_000, marks=pytest.mark.big)])
def test_an_integer_mask_meant_to_be_added_warns(name, n):
    function, x = getattr(pk, name), random((2, n))
    for dtype in ("int8", "int32", ">i8"):
        mask = np.zeros(n, dtype)
        mask[0], mask[-1] = 5, -1
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            expected = function(x, mask=mask)
        mask[-1] = -100
        with pytest.warns(RuntimeWarning, match="float mask"):
            ref.assert_equal(function(x, mask=mask), expected)
    with pytest.warns(RuntimeWarning, match="float mask"):
        pk.fuse(lambda x, keep: pk.softmax(x, mask=(1 - keep) * -10000))(x, np.int64(mask > 0))
