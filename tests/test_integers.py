"""Plain integers against Python's integers."""

import operator

import numpy as np
import pytest
import reference as ref
from reference import ACTIVATIONS, ARITHMETIC, COMPARISONS, KEEP_INTEGERS, SELECTIONS
from samples import INTEGERS, bit_patterns, extremes, pairs, pick, random, repeated

import pykernels as pk

every_integer = pytest.mark.parametrize("dtype", INTEGERS)
DIVISIONS = {"floor": operator.floordiv, "trunc": lambda a, b: abs(a) // abs(b) * np.where((a < 0) == (b < 0), 1, -1)}


def operands(first, second=None):
    """All pairs of extremes, then random numbers of every size."""
    types, count = (first, second or first), pick(1000, 16)
    sized = [
        random(count, t, i) >> (random(count, "uint8", i + 2) % np.iinfo(t).bits).astype(t) for i, t in enumerate(types)
    ]
    return [np.concatenate(parts) for parts in zip(pairs(*map(extremes, types)), sized, strict=True)]


def exactly(formula, *arrays):
    return formula(*(array.astype(object) for array in arrays))


@every_integer
def test_arithmetic_wraps_or_saturates(dtype):
    a, b = operands(dtype)
    for name, formula in ARITHMETIC.items():
        exact = exactly(formula, a, b)
        ref.assert_equal(getattr(pk, name)(a, b), ref.wrap(exact, dtype), name)
        ref.assert_equal(getattr(pk, name)(a, b, saturate=True), ref.saturate(exact, dtype), f"saturating {name}")


@pytest.mark.parametrize(
    ("first", "second", "result"),
    [
        ("int8", "int8", "int16"),
        ("uint8", "uint8", "int8"),
        ("uint8", "int8", "uint8"),
        ("int16", "int16", "int8"),
        ("uint16", "uint16", "int32"),
        ("int32", "int32", "int64"),
        ("uint32", "uint32", "int64"),
        ("int32", "uint32", "int16"),
        ("int64", "int64", "uint64"),
        ("uint64", "uint64", "int32"),
    ],
)
def test_integer_dtype_takes_the_exact_value(first, second, result):
    a, b = operands(first, second)
    for name, formula in ARITHMETIC.items():
        exact = exactly(formula, a, b)
        ref.assert_equal(getattr(pk, name)(a, b, dtype=result), ref.wrap(exact, result), name)
        ref.assert_equal(getattr(pk, name)(a, b, dtype=result, saturate=True), ref.saturate(exact, result), name)


@every_integer
def test_selections_and_comparisons(dtype):
    a, b = operands(dtype)
    for name, formula in {**SELECTIONS, **COMPARISONS}.items():
        expected = exactly(formula, a, b).astype(dtype if name in SELECTIONS else bool)
        ref.assert_equal(getattr(pk, name)(a, b), expected, name)


@every_integer
def test_scalars_outside_the_range_are_exact(dtype):
    x, info = np.tile(extremes(dtype), 7), np.iinfo(dtype)
    for scalar in pick([info.min - 1, info.max + 1, -1, info.max, 2**70, -(2**70)], [info.min - 1, info.max + 1]):
        for name, formula in COMPARISONS.items():
            ref.assert_equal(getattr(pk, name)(x, scalar), formula(x.astype(object), scalar), f"{name} {scalar}")
            ref.assert_equal(getattr(pk, name)(scalar, x), formula(scalar, x.astype(object)), f"{scalar} {name}")
        for name in ("add", "subtract", "multiply"):
            expected = ref.saturate(ARITHMETIC[name](x.astype(object), scalar), dtype)
            ref.assert_equal(getattr(pk, name)(x, scalar, saturate=True), expected, f"{name} {scalar}")
    ref.assert_equal(pk.less(x, 0.5), x <= 0)
    ref.assert_equal(pk.clip(x, info.min - 5, info.max + 5), x)
    ref.assert_equal(pk.clip(x, 3, info.max - 1), np.clip(x, 3, info.max - 1))
    with pytest.raises(OverflowError):
        pk.add(x, info.max + 1)


@every_integer
@pytest.mark.parametrize("rounding", DIVISIONS)
def test_rounded_division_is_exact(dtype, rounding):
    a, b = operands(dtype)
    zero, divisor = b == 0, np.where(b == 0, 1, b)
    expected = ref.wrap(exactly(DIVISIONS[rounding], a, divisor), dtype)
    ref.assert_equal(pk.divide(a, divisor, rounding=rounding), expected)
    with pytest.warns(RuntimeWarning):
        ref.assert_equal(pk.divide(a, b, rounding=rounding), np.where(zero, 0, expected))
    for scalar in set(extremes(dtype).tolist()[:: pick(1, 4)]) - {0}:
        expected = ref.wrap(DIVISIONS[rounding](a.astype(object), scalar), dtype)
        ref.assert_equal(pk.divide(a, scalar, rounding=rounding), expected, f"by {scalar}")


@every_integer
def test_floor_division_by_a_number_is_exact_around_each_multiple(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    near_powers = {2**bits + step for bits in range(high.bit_length()) for step in (-1, 0, 1)}
    for divisor in sorted(near_powers - {0} | {7, 10, 100, high // 3, high - 1, high}):
        multiples = [0, divisor, -divisor, high // divisor * divisor, low // divisor * divisor + divisor, low, high]
        numbers = [n + step for n in multiples for step in (-1, 0, 1) if low <= n + step <= high] * 8
        expected = np.array([n // divisor for n in numbers], dtype)
        ref.assert_equal(pk.divide(np.array(numbers, dtype), divisor, "floor"), expected, f"by {divisor}")


def test_division_does_not_trap():
    with pytest.warns(RuntimeWarning):
        got = pk.divide(repeated([7, -(2**31)], "int32"), repeated([0, -1], "int32"), rounding="floor")
    ref.assert_equal(got, repeated([0, -(2**31)], "int32"))
    with pytest.warns(RuntimeWarning):
        ref.assert_equal(pk.divide(repeated(7, "int32"), 0, rounding="trunc"), repeated(0, "int32"))


@every_integer
def test_true_division(dtype):
    a, b = operands(dtype)
    result = "float32" if a.itemsize <= 2 else "float64"
    ref.assert_equal(pk.divide(a, b), ref.binary("divide", a.astype(result), b.astype(result)))


@every_integer
def test_power_wraps(dtype):
    a, b = operands(dtype)
    b = np.maximum(b, 0)
    exact = exactly(np.frompyfunc(lambda base, exponent: pow(base, exponent, 2**64), 2, 1), a, b)
    ref.assert_equal(pk.power(a, b), ref.wrap(exact, dtype))


@every_integer
def test_activations_that_keep_the_type_saturate(dtype):
    x = bit_patterns(dtype) if np.dtype(dtype).itemsize == 1 else np.concatenate(operands(dtype))
    for name in sorted(KEEP_INTEGERS):
        exact = x.astype(object) if name == "round" else exactly(ACTIVATIONS[name].formula, x)
        ref.assert_equal(getattr(pk, name)(x), ref.saturate(exact, dtype), name)


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name not in KEEP_INTEGERS])
def test_other_activations_give_floats_or_the_integers_asked_for(name):
    activation = ACTIVATIONS[name]
    for dtype in pick(INTEGERS, ["int8", "uint16", "int64"]):
        narrow = np.dtype(dtype).itemsize <= 2
        x = bit_patterns(dtype, 256 if dtype.endswith("8") else pick(4096, 64))
        got = activation(x)
        ref.assert_same_bits(got, activation(x.astype("float32" if narrow else "float64")), dtype)
        if narrow:
            activation.check(got, x)
        if x.itemsize == 1:
            ref.assert_steps(activation(x, dtype=dtype), activation.exact(x), x)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_long_input_has_the_bits_of_a_short_one(dtype):
    """Long 8-bit inputs go through a table."""
    x = bit_patterns(dtype)
    for name, activation in ACTIVATIONS.items():
        for result in pick([None, "int8", "float16", "float64"], [None]):
            expected = np.tile(activation(x, dtype=result), 17)[3:]
            ref.assert_same_bits(activation(np.tile(x, 17)[3:], dtype=result), expected, f"{name} to {result}")


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_no_bit_of_32_is_lost(dtype):
    x = np.concatenate(operands(dtype))
    ref.assert_equal(pk.linear(x, 1, -1, dtype=dtype), ref.saturate(x.astype(object) - 1, dtype))
    ref.assert_equal(pk.leaky_relu(x, 0.5, dtype=dtype), ref.round_to_integers(np.where(x > 0, x, x / 2), dtype))
    ref.assert_equal(pk.square(x, dtype="uint64"), exactly(lambda v: v * v, x).astype("uint64"))


def test_bools_count_as_zero_and_one():
    a, b = random(83, "bool"), random(83, "bool", seed=1)
    for name in ("add", "subtract", "multiply"):
        ref.assert_equal(getattr(pk, name)(a, b), ARITHMETIC[name](a.astype("int8"), b.astype("int8")), name)
    ACTIVATIONS["exp"].check(pk.exp(a, dtype="float32"), a)
    untidy = (a * np.uint8(254)).view(bool)  # NumPy takes any byte but zero as True
    ref.assert_equal(pk.add(untidy, np.float32(1)), a + np.float32(1))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_clip_with_array_bounds(dtype):
    x, top = repeated([1, 9, 20], dtype), np.iinfo(dtype).max
    halves = pk.QuantizedArray(repeated([9, 9, 9], "int8"), pk.QuantType(np.int8, 0.5, 1))
    ref.assert_equal(pk.clip(x, halves), repeated([4, 9, 20], dtype))
    ref.assert_equal(pk.clip(x, None, halves), repeated([1, 4, 4], dtype))
    for bound in ("float16", "float64"):
        ref.assert_equal(pk.clip(x, repeated([2.5, np.nan, np.inf], bound)), repeated([2, 0, top], dtype))


def test_two_python_integers_compare_exactly():
    assert pk.less(2**63, 2**63 + 1) and pk.not_equal(2**53, 2**53 + 1) and pk.less(2**200, 2**201)
