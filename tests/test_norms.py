"""layer_norm, rms_norm and l2_normalize: any type, any axes, and the rows on which simple formulas fail."""

import numpy as np
import pytest
import reference as ref
from calls import Q8, Q16
from memory import LAYOUTS
from samples import FLOATS, pick, random

import pykernels as pk

NORMS = {"layer_norm": 1e-5, "rms_norm": 1e-5, "l2_normalize": 1e-12}  # with the default eps
every_norm = pytest.mark.parametrize("name", NORMS)
wide_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


@ref.quiet
def exact(name, x, axis=-1, eps=None):
    x = ref.real(x) if isinstance(x, pk.QuantizedArray) else ref.widen(x)
    eps = x.dtype.type(NORMS[name] if eps is None else eps)
    if name == "l2_normalize":
        return x / np.maximum(np.sqrt((x * x).sum(axis, keepdims=True)), eps)
    if name == "layer_norm":
        for _ in range(2):  # the second takes out the rounding of the first
            x = x - x.mean(axis, keepdims=True)
    return x / np.sqrt((x * x).mean(axis, keepdims=True) + eps)


@ref.quiet
def assert_norm(got, expected, note="", weight=1, bias=0):
    eps = ref.limits(ref.compute_type(got.dtype))[0]
    result = expected * weight + bias
    bound = 8 * eps * (1 + np.abs(expected)) * np.abs(weight)
    if np.ndim(weight) or np.ndim(bias):
        bound = bound + eps * np.abs(result)
    ref.assert_within(got, result, bound + (ref.ulp(result, got.dtype) if got.itemsize == 2 else 0), note)


def check(name, x, **options):
    got = getattr(pk, name)(x, **options)
    assert got.dtype.name == x.dtype.name
    assert_norm(got, exact(name, x.astype(x.dtype.type), **options), f"{name} {options}")


def check_both_ways(name, x, **options):
    """Along contiguous rows, and down the columns of a copy."""
    check(name, x, **options)
    check(name, np.ascontiguousarray(x.T), axis=0, **options)


@every_norm
@pytest.mark.parametrize("dtype", FLOATS)
def test_every_row_length(name, dtype):
    for n in pick([*range(1, 70), 83, 127, 128, 384, 1000, 4099], [1, 3, 83]):
        for rows in (1, 19):
            check(name, random((rows, n), dtype, seed=n))


@every_norm
@pytest.mark.parametrize("axis", [0, 1, 2, -2, (0, 1), (1, 2), (2, 0), (0, 1, 2), None], ids=str)
def test_any_axes_in_any_layout(name, axis):
    x = random(pick((5, 19, 37), (2, 3, 19))) + np.float32(1)
    for layout in pick(LAYOUTS, ["contiguous", "fortran"]):
        check(name, LAYOUTS[layout](x), axis=axis)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [-1, 0, 1, (1, 2), (2, 0)], ids=str)
def test_weight_and_bias(axis, dtype):
    x = random(pick((5, 19, 37), (2, 3, 19)), dtype)
    axes = [int(d) % 3 for d in np.atleast_1d(axis)]
    weight, bias = (random([x.shape[d] for d in axes], dtype, seed) for seed in (1, 2))
    w, b = (np.moveaxis(ref.convert(v)[(..., *[None] * (3 - v.ndim))], range(v.ndim), axes) for v in (weight, bias))
    standard = exact("layer_norm", x, axis)
    assert_norm(pk.layer_norm(x, weight, bias, axis=axis), standard, "both", w, b)
    assert_norm(pk.layer_norm(x, weight, axis=axis), standard, "weight", w)
    assert_norm(pk.layer_norm(x, bias=bias, axis=axis), standard, "bias", bias=b)
    assert_norm(pk.rms_norm(x, weight, axis=axis), exact("rms_norm", x, axis), "rms", w)


def test_large_mean_of_four():
    got = pk.layer_norm(np.float32([40000, 40001, 40002, 40003]))
    assert_norm(got, np.array([-1.5, -0.5, 0.5, 1.5]) / np.sqrt(1.25 + 1e-5))


@wide_floats
@pytest.mark.parametrize("eps", [1e-5, 0])
def test_mean_that_dwarfs_the_spread(dtype, eps):
    top = 1 / np.finfo(dtype).eps
    for n in pick([2, 7, 83, 384, 5000], [7, 83]):
        for mean in pick([0.4, 1.4, 2, 10, 1e3, top / 100, -top / 3, top, 5 * top], [2, top]):
            check_both_ways("layer_norm", random((pick(17, 2), n), dtype) + np.array(mean, dtype), eps=eps)


@wide_floats
def test_rows_that_differ_by_one_bit(dtype):
    for n in pick([2, 83, 3001], [83]):
        x = np.repeat(random((17, 1), dtype, spread=1e4), n, 1)
        x[:, 0] = np.nextafter(x[:, 0], np.inf)
        check_both_ways("layer_norm", x, eps=0)


@every_norm
@wide_floats
def test_constant_rows(name, dtype):
    info = np.finfo(dtype)
    for n in pick([1, 3, 83, 1001], [3, 83]):
        for value in (0, 0.1, -7, 1e10 / 3, info.max, info.tiny):
            for eps in (None, 0, 1e-60):
                check_both_ways(name, np.full((2, n), value, dtype), **({} if eps is None else {"eps": eps}))


@every_norm
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("eps", [0, 1e-70, 1e-42, 1e-12, 1e-5, 1e30, 1e60])
def test_squares_that_overflow_or_vanish(name, dtype, eps):
    info = np.finfo(ref.compute_type(dtype))
    powers = np.linspace(info.minexp - info.nmant + 2, info.maxexp - 3, pick(61, 7)).astype(int)
    for n in pick([5, 83], [19]):
        x = np.ldexp(random((len(powers), n), "float64", spread=1), powers[:, None]).astype(dtype)
        check_both_ways(name, x, eps=eps)
        for row in x if n > 5 else ():  # alone, no neighbour sends a row to the careful formula
            check(name, row, eps=eps)


@every_norm
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_stay_in_their_row(name, dtype):
    for n in pick([3, 83, 2000], [19]):
        x = random((21, n), dtype)
        x[2, 0], x[7, -1], x[8, n // 2], x[20, :2] = np.nan, np.inf, -np.inf, [np.inf, -np.inf]
        check_both_ways(name, x)
        assert np.isfinite(ref.convert(getattr(pk, name)(x))).all(1).sum() == 17


@every_norm
def test_in_place_when_a_tile_is_done_again(name):
    for n in pick([5, 83, 3000], [83]):
        x = random((40, n))
        x[11] += 1e5
        x[30] *= 1e30
        expected = exact(name, x)
        assert_norm(getattr(pk, name)(x, out=x), expected)


@pytest.mark.big
@every_norm
@pytest.mark.parametrize("shape", [(2, 262_144), (2, 300_011), (1025, 300), (100_003, 3), (30_001, 17)], ids=str)
def test_long_rows_and_columns(name, shape):
    x, axis = random(shape), int(np.argmax(shape))
    for mean in (0, 1e5):
        check(name, x + np.float32(mean), axis=axis)
    x[1, 1] = np.nan
    check(name, x * np.float32(1e30), axis=axis)


@every_norm
def test_other_types(name):
    function = getattr(pk, name)
    for dtype in ("int8", "uint16", "int32", Q8, Q16):
        x, result = random((5, 83), dtype), "float64" if dtype == "int32" else "float32"
        got = function(x)
        assert got.dtype == result
        assert_norm(got, exact(name, x.astype(result) if isinstance(dtype, str) else x))
    x = random((5, 83))
    assert_norm(function(x, dtype=np.float64), exact(name, x.astype(np.float64)))
    ref.assert_steps(function(x, dtype=Q8), exact(name, x))


@pytest.mark.once
@every_norm
def test_empty_and_refused(name):
    function = getattr(pk, name)
    for shape in [(0, 5), (5, 0)]:
        assert function(np.ones(shape, np.float32)).shape == shape
    for eps in (-1e-5, np.nan, np.inf, [1, 2]):
        with pytest.raises(ValueError, match="eps"):
            function(np.ones(3), eps=eps)
    with pytest.raises(np.exceptions.AxisError):
        function(np.ones(3), axis=1)


@pytest.mark.once
def test_weight_and_bias_must_have_the_shape_of_the_axes():
    x = random((4, 6))
    for shape in [(4,), (1,), (1, 6), (4, 6)]:
        with pytest.raises(ValueError, match=r"weight.*\(6,\)"):
            pk.rms_norm(x, random(shape))
        with pytest.raises(ValueError, match=r"bias.*\(6,\)"):
            pk.layer_norm(x, bias=random(shape))
