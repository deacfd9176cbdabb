"""`group_norm`, against float64 NumPy and exact fractions."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS, OUT_LAYOUTS, Fenced
from samples import FLOATS, pick, random
from threadpoolctl import threadpool_limits

import pykernels as pk

once = pytest.mark.once


def group_norm(x, groups, axis=-1, eps=1e-5):
    first = np.moveaxis(ref.real(x), axis, 1).copy()  # NumPy adds contiguous lines pairwise
    lines = first.reshape(len(first), groups, -1)
    with np.errstate(all="ignore"):
        lines = lines - lines.mean(-1, keepdims=True)
        lines = lines - lines.mean(-1, keepdims=True)
        return np.moveaxis((lines / np.sqrt(np.mean(lines**2, -1, keepdims=True) + eps)).reshape(first.shape), 1, axis)


def assert_norm(got, exact, note=""):
    error = 8 * ref.limits(ref.compute_type(got.dtype))[0] * (1 + np.abs(exact))
    ref.assert_within(got, exact, error + ref.ulp(exact, got.dtype) / 2, note)


@pytest.mark.parametrize("seed", range(pick(400, 60)))
def test_random_shapes_and_layouts(seed):
    rng = np.random.default_rng(seed)
    groups, count = int(rng.choice([1, 2, 5, 32])), int(rng.integers(4))
    shape = [int(rng.integers(1, 4)), *rng.integers(1, [2, 3000, 40, 9][count], count)]
    axis, each = int(rng.integers(1, count + 2)), int(rng.choice([1, 2, 3, 10, *[300] * (groups < 5)]))
    shape.insert(axis, groups * each)
    x = LAYOUTS[rng.choice(list(LAYOUTS))](random(shape, str(rng.choice([*FLOATS, "float32", "int16"]))))
    got = pk.group_norm(x, groups, axis=axis)
    assert_norm(got, group_norm(x, groups, axis), f"{shape} {groups} {axis}")
    if got.dtype == np.float32:
        weight, bias = random((2, groups * each), seed=1)
        out, along = OUT_LAYOUTS[rng.choice(list(OUT_LAYOUTS))](got * 0), (-1, *[1] * (x.ndim - 1 - axis))
        pk.group_norm(x, groups, weight, bias, axis=axis, out=out)
        ref.assert_within(out.astype(np.float32), got * weight.reshape(along) + bias.reshape(along), 2e-5)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_scale_and_a_mean_that_dwarfs_the_spread(dtype, axis):
    info, steps = np.finfo(dtype), np.float64(random((1, 6, 40, 6), "int8") // 16)
    expected = group_norm(steps, 3, axis, eps=0)
    for power, mean in itertools.product((info.minexp - info.nmant, -70, 0, 70, info.maxexp - info.nmant - 2), (0, 1)):
        x = np.ldexp(steps + mean * 2.0**info.nmant, power).astype(dtype)
        assert_norm(pk.group_norm(x, 3, axis=axis, eps=0), expected, f"{power} {mean}")
    assert_norm(pk.group_norm(np.ldexp(steps, info.maxexp - 4).astype(dtype), 3, axis=axis), expected)
    for value in (0, 0.1, info.max, info.tiny):
        assert not pk.group_norm(np.full(steps.shape, value, dtype), 3, axis=axis, eps=1e-300).any()


def test_long_float64_sums():
    x = random((1, pick(100_000, 3000), 2), "float64") + 1
    values = [Fraction(value) for value in x.ravel()]
    mean = sum(values) / len(values)
    spread = float(sum(value * value for value in values) / len(values) - mean * mean) ** 0.5
    assert_norm(pk.group_norm(x, 1, eps=0), (x - float(mean)) / spread)


@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_group_does_not_depend_on_the_others(dtype, axis):
    x = random((2, 12, 9, 12), dtype)
    expected, others = pk.group_norm(x, 4, axis=axis), (slice(None), slice(3, None), slice(None), slice(3, None))
    for odd in (1e30, np.inf, np.nan):
        x[0, 0, 0, 0] = odd
        got = pk.group_norm(x, 4, axis=axis)
        ref.assert_same_bits(got[others], expected[others])
        assert_norm(got, group_norm(x, 4, axis))


@pytest.mark.big
@pytest.mark.parametrize("axis", [1, -1])
def test_bits_do_not_depend_on_threads(axis):
    x, results = random((1, 66, 71, 66), "float64"), []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(pk.group_norm(x, 11, axis=axis))
    ref.assert_same_bits(results[0], results[1])
    ref.assert_same_bits(results[0], results[2])
    ref.assert_same_bits(pk.group_norm(x, 11, axis=axis, out=x), results[0])


@pytest.mark.parametrize("axis", [1, -1])
def test_quantized_operands_and_results(axis):
    for scales in (None, 0, 1, 2, 3):
        x = random((6, 6, 6, 6), pk.QuantType(np.int16, 0.1 if scales is None else np.arange(1, 7), 9, scales))
        assert_norm(pk.group_norm(x, 2, axis=axis), group_norm(x, 2, axis))
        ref.assert_steps(pk.group_norm(x, 2, axis=axis, dtype=pk.QuantType(np.int8, 0.02)), group_norm(x, 2, axis))


def test_next_to_a_protected_page():
    for side, axis, length in itertools.product(("start", "end"), (1, -1), (1, 5, 11, 33)):
        x, fence = random((1, 6, length, 6)), Fenced()
        out = pk.group_norm(Fenced().place(x, side), 3, axis=axis, out=fence.place(x, side))
        assert_norm(out, group_norm(x, 3, axis))
        fence.assert_rest_untouched()


@once
def test_bad_input_and_empty_input():
    x = np.ones((2, 6, 5, 5))
    for arguments, options, message in [
        ((x, 3), {}, "NCHW, pass axis=1"),
        ((x, 1, np.ones(6)), {}, "NCHW, pass axis=1"),
        ((x, 0), {"axis": 1}, "groups is 0"),
        ((x, 2), {"axis": 0}, "axis 0 is the batch"),
        ((x[0, 0, 0], 1), {}, "axis 0 is the batch"),
        ((x, 3, np.ones(3)), {"axis": 1}, r"weight has shape \(3,\)"),
        ((x, 3), {"axis": 1, "eps": -1}, "eps must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            pk.group_norm(*arguments, **options)
    assert pk.group_norm(x[:, :, :0], 3, axis=1).shape == (2, 6, 0, 5)


@once
@pytest.mark.big
def test_dask():
    da = pytest.importorskip("dask.array")
    x, weight = random((4, 6, 5, 5)), random(6, seed=1)
    lazy = pk.group_norm(da.from_array(x, 2), 3, weight, axis=1)
    assert lazy.numblocks == (2, 1, 1, 1)
    ref.assert_equal(lazy.compute(), pk.group_norm(x, 3, weight, axis=1))
