"""softmax, log_softmax, logsumexp and the backward passes, in the float types."""

import itertools

import numpy as np
import pytest
import reference as ref
from reference import BACKWARD, check_forward
from samples import FLOATS, pick, random
from scipy import special

import pykernels as pk

pytestmark = pytest.mark.filterwarnings("ignore:this integer mask")  # random masks have any entries

inf, nan = np.inf, np.nan
every_float = pytest.mark.parametrize("dtype", FLOATS)
# (shape, axis) for each algorithm: transposed short rows, plain rows, and a short and a long strided axis
PATHS = pick([((37, 5), 1), ((19, 32), 1), ((9, 83), 1), ((9, 4500), 1), ((7, 83), 0), ((900, 19), 0)],
             [((19, 5), 1), ((9, 83), 1), ((7, 19), 0)])  # fmt: skip
LONG_PATHS = [((2, 300_007), 1), ((300_007, 2), 0), ((3, 5000, 21), 1), ((700, 3, 401), (0, 2))]
every_path = pytest.mark.parametrize(("shape", "axis"), PATHS, ids=str)


def check_backward(x, axis):
    grad = random(x.shape, x.dtype, seed=1)
    for name, forward in BACKWARD.items():
        y = getattr(pk, forward)(x, axis)
        got = getattr(pk, name)(grad, y, axis)
        assert got.dtype == x.dtype
        ref.assert_row_result(name, got, *ref.backward(name, grad, y, axis))


@every_float
@pytest.mark.parametrize("axis", [-1, 0])
def test_every_length(dtype, axis):
    for n in pick([*range(1, 131), 255, 256, 257, 511, 513, 1023, 1025, 4097], [1, 2, 7, 32, 83]):
        x = random((19, n) if axis else (n, 19), dtype, seed=n)
        check_forward(x, axis=axis)
        check_backward(x, axis)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@every_path
def test_any_spread_and_offset(dtype, shape, axis):
    for spread, offset in pick([(1e-3, 0), (30, 0), (300, 0), (1, 1e4), (1, -1e4), (1e30, 0)], [(30, -1e4)]):
        check_forward(random(shape, dtype, spread=spread) + offset, axis=axis)


@pytest.mark.big
@pytest.mark.parametrize(("shape", "axis"), LONG_PATHS, ids=str)
def test_long_axes(shape, axis):
    x = random(shape)
    check_forward(x, axis=axis)
    check_forward(np.sort(x, None).reshape(shape), axis=axis, scale=0.3, mask=random(shape, "bool"))
    check_backward(x, axis)
    check_forward(x.astype("float16"), axis=axis)


@pytest.mark.big
def test_long_rows_of_equal_terms():
    """Rounding errors of equal terms add up instead of cancelling."""
    for dtype in ("float32", "float64"):
        for length in (5000, 262_144, 262_145):
            x = np.full(length, -0.1, dtype)
            x[length // 3] = 0
            check_forward(x)


@pytest.mark.big
def test_sum_does_not_stall_along_a_long_first_axis():
    x = np.ones((20_000_000, 2), np.float32)
    pk.softmax(x, axis=0, out=x)
    ref.assert_within(np.array([x.min(), x.max()]), [5e-8, 5e-8], 8 * np.finfo(np.float32).eps * 5e-8)


@pytest.mark.parametrize("axis", [0, 1, -2, 3, (0, 1), (2, 3), (3, 0), (1, -1), (0, 1, 2, 3), None], ids=str)
def test_axes(axis):
    x = random((3, 4, 5, 7))
    check_forward(x, axis=axis)
    check_backward(x, axis)
    kept = pk.logsumexp(x, axis, keepdims=True)
    ref.assert_equal(kept, np.reshape(pk.logsumexp(x, axis), x.sum(axis, keepdims=True).shape))


@every_path
def test_scale(shape, axis):
    x = random(shape) + 100
    per_row = random(x.sum(axis, keepdims=True).shape, "float64", seed=1)
    for scale in (0.125, 0.3, 7, -0.7, 0, np.float64(1.1), per_row):
        check_forward(x, axis=axis, scale=scale)


@every_float
@every_path
def test_masks(dtype, shape, axis):
    x, keep = random(shape, dtype), random(shape, "bool", seed=1)
    added = np.where(keep, random(shape, seed=2), -inf).astype(dtype)
    integers = [keep * np.uint8(255), keep * np.int32(-256), keep * np.int64(2**40)]
    for mask in pick([keep, keep[0], keep[:, :1], *integers, added, added[0], added[:, :1]], [keep[0], added]):
        check_forward(x, axis=axis, scale=0.5, mask=mask)


@every_path
def test_dropped_entries_take_no_part(shape, axis):
    keep = random(shape, "bool")
    for mask in (keep, np.where(keep, 0, -inf).astype("float32")):
        for poison in pick([nan, inf, 1e30], [nan]):
            check_forward(np.where(keep, random(shape), np.float32(poison)), axis=axis, mask=mask)
        check_forward(random(shape), axis=axis, mask=mask, scale=-2)


@every_float
def test_causal(dtype):
    for shape in pick([(1, 1), (5, 5), (2, 3, 19, 19), (1, 83), (7, 83), (40, 6), (2, 130, 130)], [(2, 7, 37), (9, 4)]):
        x = random(shape, dtype)
        check_forward(x, causal=True)
        x[..., ~np.tri(*shape[-2:], shape[-1] - shape[-2], bool)] = nan
        check_forward(np.asfortranarray(x), causal=True, scale=0.3, mask=random(shape[-1], "bool"))


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize(("shape", "axis"), PATHS + pick([((8, 270_000), 1)], []), ids=str)
def test_special_rows_spoil_only_themselves(dtype, shape, axis):
    x = random(shape, dtype)
    rows = np.moveaxis(x, axis, -1)
    rows[0, 0] = rows[1, -1] = nan
    rows[2, 0] = rows[3, -1] = inf
    rows[4] = rows[5, :-1] = rows[6, 1] = -inf
    check_forward(x, axis=axis)


@every_path
def test_nothing_kept_differs_from_all_minus_infinity(shape, axis):
    x, mask = np.full(shape, -inf, np.float32), np.zeros(shape, bool)
    ref.assert_equal(pk.softmax(x, axis, mask=mask), np.zeros_like(x))
    ref.assert_equal(pk.log_softmax(x, axis, mask=mask), x)
    ref.assert_equal(pk.logsumexp(x, axis, mask=mask), x.max(axis))
    for function in (pk.softmax, pk.log_softmax):
        assert np.isnan(function(x, axis)).all() and np.isnan(function(x, axis, mask=~mask)).all()


def test_logsumexp_has_scipys_special_values():
    x = np.float32([[inf, 1], [inf, inf], [inf, -inf], [-inf, -inf], [-inf, 2], [nan, 1], [nan, inf], [nan, -inf]])
    for padding in (0, 81):
        padded = np.pad(x, [(0, 0), (padding, 0)], constant_values=-inf)
        ref.assert_equal(pk.logsumexp(padded), ref.quiet(special.logsumexp)(x, axis=-1))


@pytest.mark.parametrize(
    ("name", "x", "options", "expected"),
    [
        ("softmax", [-inf] * 4096 + [1, 2], {}, [0] * 4096 + [0.26894142, 0.73105858]),
        ("softmax", [1, 1, 100], {"mask": [True, True, False]}, [0.5, 0.5, 0]),
        ("softmax", [3e38, -3e38, 3e38], {}, [0.5, 0, 0.5]),
        ("log_softmax", [17, 0], {}, [-4.1399376e-8, -17]),
        ("log_softmax", [17, 0] + [-inf] * 81, {}, [-4.1399376e-8, -17] + [-inf] * 81),
    ],
)
def test_known_values(name, x, options, expected):
    for rows in (1, pick(19, 2)):
        got = getattr(pk, name)(np.tile(np.float32(x), (rows, 1)), **options)
        exact = np.tile(expected, (rows, 1))
        ref.assert_within(got, exact, 8 * np.finfo(np.float32).eps * np.abs(exact))


def test_empty():
    for shape in [(10, 0), (0, 10), (0,)]:
        x = np.empty(shape, np.float32)
        for got in (pk.softmax(x), pk.log_softmax(x), pk.softmax_backward(x, x), pk.log_softmax_backward(x, x)):
            ref.assert_equal(got, x)
        ref.assert_equal(pk.logsumexp(x), np.full(shape[:-1], -inf, np.float32))


@pytest.mark.parametrize(
    ("source", "result"),
    [("int8", None), ("uint16", None), ("int32", None), ("float16", "float32"), ("float32", "float64")],
)
def test_result_types(source, result):
    x = np.abs(random((5, 83))).astype(source)
    dtype = result or ("float64" if source == "int32" else "float32")
    for name, expected in ref.softmax_family(x.astype(dtype)).items():
        got = getattr(pk, name)(x, dtype=result)
        assert got.dtype == dtype
        ref.assert_row_result(name, got, *expected)


@pytest.mark.parametrize("name", BACKWARD)
@pytest.mark.parametrize("axis", [0, 1, None])
def test_backward_is_the_numerical_derivative(name, axis):
    forward, step = getattr(special, BACKWARD[name]), 1e-5
    x, grad = (random(pick((3, 37), (2, 3)), "float64", seed) for seed in (0, 1))
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [np.sum(grad * (forward(x + d, axis) - forward(x - d, axis))) / (2 * step) for d in nudges]
    got = getattr(pk, name)(grad, getattr(pk, BACKWARD[name])(x, axis), axis)
    np.testing.assert_allclose(got.ravel(), slopes, atol=1e-7, rtol=1e-7)


@pytest.mark.parametrize(
    ("x", "scale"),
    [
        ([1, 2, 3], 1e300),
        ([0, -1e-40, -2e-40], 1e40),
        ([0, 1e-40, 2e-40], -1e40),
        ([1, 2, 3], 1e-50),
        ([3e38, -3e38, 0], np.array([1e-38])),
        ([3e38, -3e38, 0], -0.125),
    ],
    ids=str,
)
def test_extreme_scales(x, scale):
    x, mask = np.float32([*x, 0]), np.array([True, True, True, False])
    for name, (exact, bound) in ref.softmax_family(x.astype("float64"), scale=scale, mask=mask).items():
        got = getattr(pk, name)(x, scale=scale, mask=mask)
        ref.assert_row_result(name, got, np.where(np.abs(exact) > 1e39, np.copysign(inf, exact), exact), bound)


@pytest.mark.once
def test_row_scales():
    x, scale = random((4, 1, 5)), np.float32([[1], [2], [inf], [nan]])
    got = pk.softmax(x, scale=scale)  # x's shape without the axis, though it ends in 1
    ref.assert_equal(got[:2], pk.softmax(x[:2], scale=scale[:2, None]))
    assert np.isnan(got[2:]).all()
    with pytest.raises(ValueError, match="one value a row"):
        pk.softmax(x, scale=np.ones((3, 1, 1)))


@pytest.mark.once
def test_options_of_empty_lines_are_checked():
    for options in ({"mask": np.ones(7, bool)}, {"causal": True}):
        with pytest.raises(ValueError, match=next(iter(options))):
            pk.logsumexp(np.zeros(0), **options)


def test_tiny_scale():
    check_forward(np.float32([1e37, 0]), scale=1e-37)


def test_masks_have_no_say_in_the_memory_order():
    x = random((40, 50)).T
    assert pk.softmax(x, causal=True).flags.f_contiguous
    assert pk.softmax(x, mask=random(x.shape, "bool")).flags.f_contiguous


def test_few_long_columns_take_little_scratch():
    assert pk.plan(pk.softmax, pk.Spec((125_000, 2), np.float32), axis=0).scratch_bytes < 100_000 * pk.get_num_threads()


@pytest.mark.parametrize(
    ("options", "error"),
    [({"axis": 1.0}, TypeError), ({"axis": 2**70}, np.exceptions.AxisError), ({"scale": 10**400}, ValueError)],
)
def test_odd_axes_and_scales(options, error):
    with pytest.raises(error, match="integer|axis|scale"):
        pk.softmax(random((3, 4)), **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_far_from_their_first_entry(dtype, axis):
    """The shift is guessed from it, and a wrong guess must change no bit of any row."""
    usual = random((20, 83), dtype)
    for first, offset, scale in [
        (-200, 0, 1),
        (-inf, 900, 1),
        (-1e9, -100, 0.3),
        (0, 1e5, 1),
        (0, -1e30, 7),
        (2, 4e4, 1),
    ]:
        x = usual.copy()
        x[7] += offset
        x[7, 0] = first
        x, plain = (np.ascontiguousarray(each.T) if axis == 0 else each for each in (x, usual))
        got = pk.softmax(x, axis, scale=scale)
        ref.assert_row_result("softmax", got, *ref.softmax_family(x, axis=axis, scale=scale)["softmax"])
        ref.assert_same_bits(np.delete(got, 7, 1 - axis), np.delete(pk.softmax(plain, axis, scale=scale), 7, 1 - axis))
        ref.assert_same_bits(pk.softmax(x, axis, scale=scale, out=x), got)


@every_path
@pytest.mark.parametrize("function", [pk.softmax, pk.fuse(lambda x, axis, mask: pk.softmax(x + 0, axis, mask=mask))])
def test_a_float64_mask_beyond_float32_empties_no_row(shape, axis, function):
    x, mask = random(shape), np.full(shape, np.finfo("f8").min)
    np.testing.assert_allclose(function(x, axis, mask=mask).sum(axis), 1, 1e-5)
    np.moveaxis(mask, axis, 0)[2] = -1e300
    np.testing.assert_array_equal(function(x, axis, mask=mask), mask == -1e300)
    assert not pk.log_softmax(x, axis, mask=mask)[mask == -1e300].any()


def test_a_float64_mask_beyond_float32_drops_no_nan():
    for first, odd in itertools.product((0, -1e300), (np.nan, inf)):
        assert np.isnan(pk.softmax(np.float32([1, odd, 2]), mask=[first, -1e305, first])).all()
        ref.assert_equal(pk.logsumexp(np.float32([1, odd, 2]), mask=[0, -1e305, 0]), np.float32(odd))
        ref.assert_equal(pk.softmax(np.float32([1, odd, 1]), mask=[first, -inf, first]), np.float32([0.5, 0, 0.5]))


def test_a_float64_mask_beyond_float32_beside_minus_infinity():
    least = np.finfo("f8").min
    for first in (0, -1e300):
        ref.assert_equal(pk.softmax(np.float32([-inf, 1, 2]), mask=[first, least, least]), np.float32([0, 0.5, 0.5]))
