"""bias_add: floats, saturating integers, fixed point, and the output stage of an integer convolution."""

import numpy as np
import pytest
import reference as ref
from samples import FLOATS, INTEGERS, extremes, pick, random, repeated

import pykernels as pk
from pykernels import QuantizedArray, QuantType

SHAPES = pick(
    [((2, 5, 7, 13), 1), ((2, 7, 5, 83), -1), ((4, 19, 19, 3), 3), ((3, 4500), 0), ((83,), 0), ((0, 3), 1)],
    [((2, 3, 37), 1), ((2, 83), -1), ((19, 3), 1)],
)


def operands(x_type, bias_type):
    """(x, bias, axis, the index that lines the bias up with x) for each shape."""
    for shape, axis in SHAPES:
        index = (slice(None), *[None] * (len(shape) - 1 - axis % len(shape)))
        yield random(shape, x_type), random(shape[axis], bias_type, seed=1), axis, index


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats(dtype):
    for x, bias, axis, index in operands(dtype, dtype):
        expected = ref.binary("add", x, bias[index])
        ref.assert_equal(pk.bias_add(x, bias, axis), expected)
        ref.assert_equal(pk.bias_add(np.asfortranarray(x), bias, axis), expected)
        ref.assert_equal(pk.bias_add(x, bias.astype(np.float64), axis), expected, "the result has x's type")
        assert pk.bias_add(x, bias, axis=axis, out=x) is x
        ref.assert_equal(x, expected)


def test_bias_may_be_a_row_of_out():
    x = random((pick(300, 5), 83))
    expected = x + x[0]
    ref.assert_equal(pk.bias_add(x, x[0], out=x), expected)


@pytest.mark.parametrize(
    ("x_type", "bias_type", "result"),
    [
        *((dtype, dtype, None) for dtype in INTEGERS),
        ("int16", "int8", None),
        ("int16", "int8", "int8"),
        ("int32", "int16", "int16"),
        ("int8", "int32", None),
        ("uint8", "int8", None),
        ("int8", "int8", "int16"),
    ],
)
def test_integers_saturate_once(x_type, bias_type, result):
    edges = extremes(bias_type)
    grid = np.repeat(extremes(x_type)[:, None], edges.size, 1)
    for x, bias, axis, index in [*operands(x_type, bias_type), (grid, edges, -1, ...)]:
        expected = ref.saturate(x.astype(object) + bias.astype(object)[index], result or x_type)
        ref.assert_equal(pk.bias_add(x, bias, axis, dtype=result), expected)
        if result is None:
            ref.assert_equal(pk.bias_add(x, bias, axis, out=x), expected)


def test_narrowing_comes_after_the_sum():
    got = pk.bias_add(repeated([2000, 130, -2000], "int16"), repeated([-5, -5, 5], "int8"), dtype=np.int8)
    ref.assert_equal(got, repeated([127, 125, -128], "int8"))


@pytest.mark.parametrize(
    "storages", ["int8 int8 int8", "int16 int8 int16", "int16 int8 int8", "int32 int16 int32", "int32 int16 int16"]
)
def test_fixed_point(storages):
    x_type, bias_type, result = (QuantType.fixed_point(storage, 5) for storage in storages.split())
    for x, bias, axis, index in operands(x_type, bias_type):
        expected = QuantizedArray(ref.saturate(x.data.astype(np.int64) + bias.data[index], result.storage), result)
        for steps in (bias, bias.data):
            ref.assert_equal(pk.bias_add(x, steps, axis, dtype=None if result == x_type else result), expected)
        if result == x_type:
            ref.assert_equal(pk.bias_add(x, bias, axis, out=x), expected)


def test_zero_points_differ():
    x_type = QuantType(np.uint8, 0.1, 120)
    for x, bias, axis, index in operands(x_type, QuantType(np.int8, 0.1, -7)):
        expected = ref.saturate(x.data.astype(int) + bias.data[index] + 7, np.uint8)
        ref.assert_equal(pk.bias_add(x, bias, axis), QuantizedArray(expected, x_type))


@pytest.mark.parametrize(
    "result", [QuantType(np.int8, 0.05, -3), QuantType(np.uint8, 0.04, 128)], ids=["int8", "uint8"]
)
def test_output_stage_with_a_scale_for_each_channel(result):
    for sums, bias, axis, index in operands("int32", "int32"):
        scales = np.float32(1e-4 + np.arange(bias.size) % 13 * 1e-5)
        for offset in (0, 2**30):  # a large sum and bias that cancel show any rounding before the addition
            x = QuantizedArray((sums >> 15) + offset, QuantType(np.int32, scales, axis=axis))
            steps = (bias >> 18) - offset
            exact = (ref.real(x.data) + steps[index]) * scales[index]
            for operand in (steps, QuantizedArray(steps, QuantType(np.int32, scales, axis=0))):
                got = pk.bias_add(x, operand, axis, dtype=result)
                assert got.dtype == result
                ref.assert_steps(got, exact)
