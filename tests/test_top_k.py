"""`top_k`, against Python's stable sort."""

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS
from samples import FLOATS, INTEGERS, extremes, random

import pykernels as pk

pytestmark = pytest.mark.once


def order_of(line):
    values = (line if line.dtype.kind in "biu" else ref.convert(line)).tolist()
    return sorted(range(len(values)), key=lambda i: (0, 0) if values[i] != values[i] else (1, -values[i]))


def check(x, k, axis=-1):
    values, indices = pk.top_k(x, k, axis)
    expected = np.apply_along_axis(order_of, axis, x).take(range(k), axis)
    assert indices.dtype == np.intp and values.dtype.name == x.dtype.name and values.dtype.isnative
    assert np.array_equal(indices, expected)
    ref.assert_same_bits(values, np.take_along_axis(x, expected, axis).astype(values.dtype))


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_types_ties_and_special_values(dtype):
    x = random(60, "int8") > 0 if dtype == "bool" else np.concatenate([extremes(dtype), random(40, dtype)])
    x = np.random.default_rng(0).choice(x, (3, 200))
    for k in (0, 1, 7, 150, 200):
        check(x, k)


def test_signed_zeros_and_nans_tie():
    check(np.float32([-1] * 20 + [-0.0, 0.0] * 20), 3)
    check(np.float32([1] * 20 + [-np.nan, np.nan, np.inf] * 20), 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_and_layouts(layout):
    for axis in (0, 1, -1):
        check(LAYOUTS[layout](random((5, 6, 40))), 4, axis)


@pytest.mark.big
@pytest.mark.parametrize("shape, k", [((2, 600_000), 50), ((1, 300_000), 290_000), ((400, 3000), 5)])
def test_long_and_many_lines(shape, k):
    x = random(shape).round(2)
    assert np.array_equal(pk.top_k(x, k)[1], np.argsort(-x, kind="stable")[:, :k])


def test_empty_and_lists():
    assert pk.top_k(np.zeros((0, 4)), 2)[1].shape == (0, 2)
    assert pk.top_k([1, 3, 2], 2)[0].tolist() == [3, 2]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_quantized(axis):
    x = random((4, 30))
    q = pk.quantize(x, pk.calibrate(x, np.uint8, axis=axis))
    for got, expected in zip(pk.top_k(q, 3), pk.top_k(pk.dequantize(q), 3), strict=True):
        ref.assert_same_bits(got, expected)


def test_dask():
    x = random((30, 8))
    lazy = pk.top_k(pytest.importorskip("dask.array").from_array(x, 4), 3, axis=0)
    for got, expected in zip(lazy, pk.top_k(x, 3, axis=0), strict=True):
        assert got.shape == expected.shape and got.dtype == expected.dtype
        ref.assert_same_bits(got.compute(), expected)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ((np.ones(3), 4), ValueError, "from 0 to 3"),
        ((np.ones(3), -1), ValueError, "from 0 to 3"),
        ((np.ones(3), 1.5), pk.UnsupportedError, "whole number"),
        ((np.ones(3), 1, 1), np.exceptions.AxisError, "axis 1"),
        ((1.0, 1), np.exceptions.AxisError, "dimension 0"),
        ((np.ones(3, complex), 1), pk.UnsupportedError, "complex"),
        ((np.ma.ones(3), 1), pk.UnsupportedError, "mask"),
    ],
)
def test_refusals(arguments, error, message):
    with pytest.raises(error, match=message):
        pk.top_k(*arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "uint64", "float16"])
@pytest.mark.parametrize("k", [1, 3, 40, 700, 2500])
def test_lines_in_any_order(dtype, k):
    rising, rng = np.arange(2500), np.random.default_rng(k)
    crowded = np.where(rng.random(2500) < 0.01, 60000, rng.integers(0, 1 << 14, 2500) >> rng.integers(0, 14, 2500))
    lines = [rising, rising[::-1], 1300 - abs(rising - 1250), rising % 300, rising // 100, 0 * rising, crowded]
    x = np.array(lines).astype(dtype)
    x[-2, 1000:] = np.nan if dtype.startswith("float") else np.iinfo(dtype).max
    check(x, k)


@pytest.mark.parametrize("k", [32, 300, 5000])
def test_a_line_whose_sample_misleads(k):
    for period in range(31, 200, 1 if k == 32 else 13):
        x = np.random.default_rng(period).random(6400, np.float32)
        x[::-period][: k - 1] += 1
        check(x, k)
