"""Two operands in the float types, broadcasting, and the promotion of mixed types."""

import numpy as np
import pytest
import reference as ref
from reference import BINARY, COMPARISONS
from samples import FLOATS, INTEGERS, bit_patterns, extremes, pairs, pick, random, repeated

import pykernels as pk

inf, nan = np.inf, np.nan
every_float = pytest.mark.parametrize("dtype", FLOATS)
BROADCASTS = pick(
    [((5, 83), ()), ((5, 83), (83,)), ((5, 83), (5, 1)), ((19, 1), (1, 37)), ((2, 19, 7, 7), (19, 1, 1)),
     ((3, 4500), (4500,)), ((3, 4500), (3, 1)), ((2, 1, 5, 1, 3), (4, 1, 6, 1)), ((0, 3), (1, 3)), ((1,), (1, 1)),
     *(((1500, n), other) for n in (2, 3, 4, 5, 8, 17) for other in [(n,), (1500, 1)])],
    [((3, 83), ()), ((3, 83), (83,)), ((3, 83), (3, 1)), ((37, 3), (3,)), ((37, 3), (37, 1))],
)  # fmt: skip


def check(name, a, b):
    signed_zero = name in ("add", "subtract", "multiply", "divide")
    ref.assert_equal(getattr(pk, name)(a, b), ref.binary(name, a, b), f"{name} {a.dtype} {b.dtype}", signed_zero)


@pytest.mark.parametrize("name", BINARY)
def test_values(name):
    for dtype in FLOATS:
        patterns = bit_patterns(dtype, pick(2**14, 2**6))
        check(name, *pairs(extremes(dtype), extremes(dtype)))
        check(name, patterns, patterns[np.random.default_rng(0).permutation(patterns.size)])
        check(name, random(pick(5000, 83), dtype), random(pick(5000, 83), dtype, seed=1))


@pytest.mark.parametrize("name", BINARY)
def test_scalar_operand_on_either_side(name):
    function = getattr(pk, name)
    for dtype in pick(FLOATS, ["float32"]):
        x = np.tile(np.append(extremes(dtype), np.array(0.1, dtype)), 4)
        for scalar in pick([nan, inf, -inf, 0.0, -0.0, 0.1, 3], [nan, 0.1]):
            rounded = np.array(scalar, dtype)
            for operand in (scalar, rounded[None]):
                ref.assert_equal(function(x, operand), ref.binary(name, x, rounded), f"{dtype} with {scalar}")
                ref.assert_equal(function(operand, x), ref.binary(name, rounded, x), f"{scalar} with {dtype}")


def test_minimum_keeps_nan_against_one_element():
    ref.assert_equal(pk.minimum(repeated([nan, 1, 20]), np.float32([10])), repeated([nan, 1, 10]))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "int32"])
def test_broadcasting_either_way(dtype):
    for shapes in BROADCASTS:
        a, b = (random(shape, dtype, seed) for seed, shape in enumerate(shapes))
        for name in ("subtract", "less"):
            ref.assert_equal(getattr(pk, name)(a, b), getattr(np, name)(a, b), f"{name} {shapes}")
            ref.assert_equal(getattr(pk, name)(b, a), getattr(np, name)(b, a), f"{name} {shapes} swapped")


@pytest.mark.parametrize("first", ["bool", *FLOATS[:3], *INTEGERS])
def test_mixed_types_promote_as_in_numpy(first):
    for second in pick([*FLOATS[:3], *INTEGERS], ["float16", "uint8", "int64"]):
        a, b = pairs(extremes(first), extremes(second))
        for name in pick(["add", "multiply", "maximum", "less", "equal"], ["add", "less"]):
            ref.assert_equal(getattr(pk, name)(a, b), ref.quiet(getattr(np, name))(a, b), f"{name} with {second}")


@pytest.mark.once
@pytest.mark.parametrize(
    ("dtype", "other", "result"),
    [
        ("float16", 2.0, "float16"),
        ("bfloat16", 2, "bfloat16"),
        ("float32", np.float64(2), "float64"),
        ("float32", np.array(2.0), "float64"),
        ("float32", [2], "float64"),
        ("bfloat16", np.float32(2), "float32"),
        ("uint8", 2, "uint8"),
        ("int8", np.int32(2), "int32"),
        ("int8", 2.0, "float64"),
    ],
)
def test_only_python_scalars_are_weak(dtype, other, result):
    ref.assert_equal(pk.multiply(np.array([1, 3], dtype), other), np.array([2, 6], result))


def test_wider_result_is_also_the_type_computed_in():
    for narrow, wide in [("float32", "float64"), ("float16", "float32"), ("bfloat16", "float64")]:
        a, b = random(83, narrow), random(83, narrow, seed=1)
        for name in [*ref.ARITHMETIC, "divide"]:
            ref.assert_equal(
                getattr(pk, name)(a, b, dtype=wide), ref.binary(name, a.astype(wide), b.astype(wide)), name
            )


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparison_as_mask(name):
    for dtype in ("float32", "float64", "float16", "int8", "uint32"):
        a, b = pairs(extremes(dtype), extremes(dtype))
        expected = COMPARISONS[name](a, b)
        ref.assert_equal(getattr(pk, name)(a, b, as_mask=True), expected * np.uint8(255), dtype)
        ref.assert_equal(getattr(pk, name)(a, b).view(np.uint8), expected.view(np.uint8), dtype)


@every_float
def test_divide_with_rounding(dtype):
    a, b = repeated([7, -7, 7, -7, 6, 0.5, nan], dtype), repeated([2, 2, -2, -2, 3, 4, 1], dtype)
    ref.assert_equal(pk.divide(a, b, rounding="floor"), repeated([3, -4, -4, 3, 2, 0, nan], dtype))
    ref.assert_equal(pk.divide(a, b, rounding="trunc"), repeated([3, -3, -3, 3, 2, 0, nan], dtype))


@every_float
@ref.quiet
def test_power_special_values(dtype):
    ulps, values = 1 if np.dtype(dtype).itemsize == 2 else 4, extremes(dtype)
    a, b = pairs(values, values)
    exact = ref.quiet(np.power)(ref.widen(a), ref.widen(b))
    got = pk.power(a, b)
    assert got.dtype == dtype
    ref.assert_ulp(got, exact, ulps, a)
    for i, exponent in enumerate(values):  # a scalar exponent may take a shortcut, such as sqrt
        by_number, by_array = pk.power(values, float(exponent)), got[i :: len(values)]
        # Whole and half exponents become products and roots, which round differently but have the same special values.
        special = ~np.isfinite(by_array) | (exact[i :: len(values)] == 0) | (2 * exponent % 1 != 0)
        ref.assert_same_bits(by_number[special], by_array[special], f"exponent {exponent}")
        ref.assert_ulp(by_number, np.power(values.astype(np.longdouble), np.full(len(values), exponent)), 4)
    got = pk.power(repeated([-2, -1.5, -2], dtype), repeated([3, 2, 0.5], dtype))
    ref.assert_ulp(got, repeated([-8, 2.25, nan], "float64"), ulps)


def test_power_accuracy():
    rng, count = np.random.default_rng(0), pick(2**16, 2**7)
    a = np.concatenate([np.abs(bit_patterns("float32", count)), rng.normal(1, 0.01, count).astype("float32")])
    b = ref.convert(ref.quiet(lambda: rng.uniform(-105, 90, a.size) / np.log(a))(), "float32")
    for base, exponent in [(a, b), (-a, ref.quiet(np.rint)(b))]:
        ref.assert_ulp(pk.power(base, exponent), ref.quiet(np.power)(ref.real(base), ref.real(exponent)), 4, base)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_where(dtype):
    a, b = pairs(extremes(dtype), extremes(dtype))
    keep = random(a.size, "bool")
    conditions = [keep, keep * np.uint8(255), keep * np.int64(2**40), np.where(keep, nan, -0.0), keep * 1e-300, True]
    for condition in pick(conditions, conditions[:2]):
        ref.assert_equal(pk.where(condition, a, b), np.where(condition, a, b))
    ref.assert_equal(pk.where(keep[:5, None], a, 1), np.where(keep[:5, None], a, np.ones((), dtype)))


def test_where_promotes_its_values_only():
    condition, a, b = random(83, "int64"), random(83, "int8"), random(83, "float16")
    ref.assert_equal(pk.where(condition, a, b), np.where(condition, a, b))
    ref.assert_equal(pk.where(a > 0, a, a.view(np.uint8)), np.where(a > 0, a, a.view(np.uint8)))


@pytest.mark.parametrize(
    ("dtype", "inside", "outside"), [("float32", 3.4028235e38, 3.41e38), ("float16", 40001, 65535)]
)
def test_comparison_rounds_a_python_number_only_inside_the_range(dtype, inside, outside):
    x = repeated([inside, inf], dtype)
    ref.assert_equal(pk.equal(x, inside), repeated([True, False], bool))
    ref.assert_equal(pk.less(outside, x), repeated([False, True], bool))
