"""Activations in float32, and what holds for all float types."""

from functools import cache

import numpy as np
import pytest
import reference as ref
from definitions import affine
from reference import ACTIVATIONS
from samples import FLOATS, extremes, hard_floats, pick, random, repeated

import pykernels as pk

inf, nan = np.inf, np.nan
every_activation = pytest.mark.parametrize("name", ACTIVATIONS)


@cache
def inputs():
    return hard_floats("float32", pick(2**18, 2**8))


@every_activation
def test_accuracy(name):
    got = ACTIVATIONS[name](inputs())
    assert got.dtype == np.float32
    ACTIVATIONS[name].check(got, inputs())


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_goes_through_and_infinities_give_the_limit(dtype):
    x = repeated([nan, inf, -inf], dtype)
    for name, activation in ACTIVATIONS.items():
        ref.assert_equal(activation(x, **ref.upcast(name, dtype)), activation.exact(x).astype(dtype), name)


@every_activation
def test_bits_do_not_depend_on_position_or_neighbours(name):
    """A vector of ordinary values may take a shorter path than one with a special value in it."""
    activation = ACTIVATIONS[name]
    for dtype in ("float32", "float64"):
        x = np.concatenate([np.sort(random(pick(3000, 200), dtype, spread=8)), hard_floats(dtype, pick(1024, 16))])
        expected, order = activation(x), np.random.default_rng(0).permutation(x.size)
        ref.assert_same_bits(activation(x[order]), expected[order], x[order])
        for i in order[: pick(20, 1)]:
            ref.assert_same_bits(activation(np.full(37, x[i])), np.full(37, expected[i]), f"{dtype} {x[i]}")


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("sigmoid", [-110.563, -18], [0, 1.52299795e-8]),
        ("gelu", [-5.5, -10, inf, -inf], [-1.04442594e-7, -7.61985302e-23, inf, 0]),
        ("gelu-tanh", [10.6], [10.6]),
        ("softplus", [100, -75], [100, 2.678637e-33]),
        ("relu", [nan], [nan]),
        ("round", [0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609], [0, 2, 2, -2, 0, 8388609]),
    ],
)
def test_known_values(name, x, expected):
    got = ACTIVATIONS[name](repeated(x))
    ref.assert_ulp(got, repeated(expected, "float64"), 4)
    assert name != "sigmoid" or got.min() >= 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_relu_family_parameters(dtype):
    x = np.concatenate([random(200, dtype), extremes(dtype)])
    for name, parameters in [
        ("bounded_relu", {"upper": 1.3}),
        ("clip", {"lower": -1.1}),
        ("clip", {"upper": 0.7}),
        ("clip", {"lower": -1, "upper": 2}),
        ("leaky_relu", {"alpha": 0.3}),
        ("leaky_relu", {"alpha": 2.5}),
        ("leaky_relu", {"alpha": -0.5}),
    ]:
        exact = ref.quiet(ACTIVATIONS[name].formula)(x.astype(ref.compute_type(x.dtype)), **parameters)
        for kind in (float, np.float64):  # parameters never change a type
            got = getattr(pk, name)(x, **{key: kind(value) for key, value in parameters.items()})
            ref.assert_equal(got, ref.convert(exact, dtype), f"{name} {parameters}")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_affine_parameters(dtype):
    x = random(300, dtype)
    for name in ("linear", "hardsigmoid"):
        for alpha, beta in np.array([(0.2, 0.5), (-1.7, 0.1), (0, 0.3)], dtype).tolist():
            exact = ACTIVATIONS[name].formula(ref.widen(x), alpha, beta)
            bound = affine(alpha, beta).largest_error(x, exact, np.finfo(dtype))
            ref.assert_within(getattr(pk, name)(x, alpha, beta), exact, bound, name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scaling_parameters(dtype):
    """Powers of two scale exactly, so the bound of the default parameters carries over."""
    x = random(300, dtype)
    for name, parameters in [
        ("elu", {"alpha": 0.5}),
        ("elu", {"alpha": -2}),
        ("tanh", {"alpha": 2, "beta": 0.25}),
        ("tanh", {"alpha": -0.5, "beta": -4}),
        ("softplus", {"beta": 4}),
        ("softplus", {"beta": 0.125}),
        ("swish", {"beta": 2}),
        ("swish", {"beta": -0.5}),
        ("swish", {"beta": 0}),
    ]:
        exact = ACTIVATIONS[name].formula(ref.widen(x), **parameters)
        ref.assert_ulp(getattr(pk, name)(x, *parameters.values()), exact, 4, f"{name} {parameters}")


def test_wider_result_is_also_the_type_computed_in():
    for name, activation in ACTIVATIONS.items():
        for narrow, wide in [("float32", "float64"), ("float16", "float32")]:
            x = random(83, narrow)
            expected = activation(x.astype(wide))
            ref.assert_same_bits(activation(x, dtype=wide), expected, name)
            ref.assert_same_bits(activation(x, out=np.empty(83, wide)), expected, name)


def test_float64_is_not_narrowed_before_a_narrow_result():
    x = repeated([1 + 2.0**-40, 1e300], "float64")
    ref.assert_ulp(pk.log(x, dtype=np.float32), np.log(x), 4)


def test_integer_result_rounds_ties_to_even_and_saturates():
    x = repeated([0.25, 0.75, 1.25, -1.25, 1e9, -1e9, inf, -inf, nan])
    expected = repeated([0, 2, 2, -2, 127, -128, 127, -128, 0], "int8")
    ref.assert_equal(pk.linear(x, 2, dtype=np.int8), expected)
    ref.assert_equal(pk.add(x, x, dtype=np.int8, out=np.empty_like(expected)), expected)


def test_parameters_beyond_float32():
    x = repeated([0, 2.0**-100, -(2.0**-100)])
    ref.assert_equal(pk.linear(x, 2.0**200), repeated([0, 2.0**100, -(2.0**100)]))
    ref.assert_equal(pk.leaky_relu(x, 2.0**200), repeated([0, 2.0**-100, -(2.0**100)]))
    ref.assert_equal(pk.tanh(x, 1, 1e300), repeated([0, 1, -1]))
    for function in (pk.swish, pk.softplus):
        ref.assert_equal(function(x, 1e300), pk.relu(x))


@pytest.mark.parametrize(("name", "x"), [("mish", -5.939840793609619), ("gelu", -3.244203805923462)])
def test_hardest_inputs_without_fma(name, x):
    x = repeated(np.float32([x]))
    ACTIVATIONS[name].check(ACTIVATIONS[name](x), x)


def test_values_that_are_exact():
    ref.assert_equal(pk.sigmoid(repeated([0, -0.0, 20, -90])), repeated([0.5, 0.5, 1, 0]))
    ref.assert_equal(pk.silu(repeated([2.0**-125, 20, 3e38])), repeated([2.0**-126, 20, 3e38]))
    ref.assert_equal(pk.log(repeated([1, 0, -0.0, -1e-45, -inf])), repeated([0, -inf, -inf, nan, nan]))


@pytest.mark.parametrize(
    ("name", "middle"), [("sigmoid", -87.33654), ("silu", -91.85678), ("log", 1), ("log", 2**-126)]
)
def test_neighbours_of_an_edge(name, middle):
    """Where the result becomes subnormal, or the logarithm's exponent changes."""
    x = (np.float32(middle).view(np.int32) + np.arange(-200, 200, dtype=np.int32)).view(np.float32)
    ACTIVATIONS[name].check(ACTIVATIONS[name](x), x)
