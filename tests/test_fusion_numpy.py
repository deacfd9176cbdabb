"""Ordinary NumPy code under `fuse`, against the same code on float64 arrays."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS, peak_bytes
from samples import pick, random
from scipy import special
from threadpoolctl import threadpool_limits

import pykernels as pk

once = pytest.mark.once
EPS = np.finfo(np.float32).eps


def normal(shape, dtype="float32", seed=0):
    return random(shape, dtype, seed, spread=1)


def each_of(results):
    return results if type(results) is tuple else (results,)


@ref.quiet
def check(function, *arguments, fused=None, bound=2e-5):
    got = (fused or pk.fuse(function))(*arguments)
    wide = [x if x.dtype == bool else ref.real(x) for x in arguments]
    for one, exact in zip(each_of(got), each_of(function(*wide)), strict=True):
        assert one.shape == np.shape(exact)
        if one.dtype.kind in "bi":
            assert one.dtype == exact.dtype and np.array_equal(one, exact)
        else:
            ref.assert_within(one, exact, bound * (1 + np.abs(exact)) + ref.ulp(exact, one.dtype))
    return got


def passes(fused):
    return str(fused).count("# pass ")


def layer_norm_backward(grad, x, weight):
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse = 1 / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)
    unit, g = centred * inverse, grad * weight
    dx = inverse * (g - g.mean(axis=-1, keepdims=True) - unit * (g * unit).mean(axis=-1, keepdims=True))
    return dx, (grad * unit).sum(axis=0), grad.sum(axis=0)


@pk.fuse
def by_shape(x):
    return x.sum(0) / len(x) + x.size * x.ndim + math.sqrt((x * 2).shape[-1])


# Elementwise

ELEMENTWISE = {
    "logic": lambda a, b: ((a > 0) & (b < 1) | ~(a > b)) ^ np.isfinite(1 / np.rint(a)),
    "logical functions": lambda a, b: np.logical_or(
        np.logical_and(np.rint(a), b), np.logical_xor(a, np.logical_not(b))
    ),
    "arithmetic on flags": lambda a, b: np.where(~((a > 0) * (b > 0)), a, b) + ~((a > 1) + (b < 0)),
    "classes": lambda a, b: np.where(np.isnan(np.log(a)), 1.0, 2.0) + np.isinf(b / np.trunc(a)),
    "clip": lambda a, b: np.clip(a, -0.5, b) + a.clip(max=0.1) + np.clip(b, 0, None),
    "division": lambda a, b: a // b + a % b + 3 % (2 + a * a) + np.reciprocal(3 + b * b),
    "scipy": lambda a, b: special.expit(a) + special.xlogy(a, abs(b)) + special.ndtr(b) * special.erf(a),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise(name):
    check(ELEMENTWISE[name], normal((5, 37)), normal(37, seed=1))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint32"])
def test_bitwise_operators_on_integers(dtype):
    a, b = random(50, dtype), random(50, dtype, 1)
    for function in (lambda a, b: a & 5 | b, lambda a, b: ~a ^ b, lambda a, b: (a % 7 & 1) == 1):
        assert np.array_equal(pk.fuse(function)(a, b), function(a, b))


def test_updates_of_integers_are_exact():
    def update(a, b):
        a %= b
        a ^= b // 3

    a, b = random(50, "int64"), random(50, "int64", 1) >> 5
    b[0], expected = -1, a.copy()
    update(expected, b)
    pk.fuse(update)(a, b)
    assert np.array_equal(a, expected)


@once
def test_result_types():
    x, flags = normal((3, 4), "float16"), normal((3, 4)) > 0
    function = pk.fuse(lambda x, f: (x.sum(), (x > 0).sum(0), f.mean(), f.max(), (x > 0).any(1), ~f, (x > 0)[None]))
    assert [each.dtype.name for each in function(x, flags)] == ["float16", "int64", "float16", *["bool"] * 4]
    assert type(function(x, flags)[0]) is np.float16
    assert pk.fuse(lambda x: x.mean())(np.int32([1, 2])).dtype == np.float64


# Reductions

NAMES = ["sum", "mean", "max", "min", "var", "std", "any", "all"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2), (2, 1), ()], ids=str)
def test_reductions(name, axis):
    for shape in [(5, 3, 40), (1, 7, 1), *pick([(1100, 2, 17)], [])]:
        x = normal(shape).round() if name in ("any", "all") else normal(shape)
        check(lambda x: (getattr(np, name)(x, axis), x - getattr(x, name)(axis=axis, keepdims=True)), x, bound=1e-4)


@pytest.mark.parametrize("shape", [(6, 50), *pick([(6, 20000)], [])])
def test_special_values_in_reductions(shape):
    x = normal(shape)
    x[0, 0], x[1, -1], x[2, 3], x[3, 5:7], x[4] = np.nan, np.nan, np.inf, (np.inf, -np.inf), -np.inf
    for axis in (0, 1):
        check(lambda x: tuple(getattr(x, name)(axis) for name in NAMES), x, bound=1e-4)  # noqa: B023


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_axes_and_ddof():
    check(lambda x: (x.sum(0), x.mean(0), x.any(0), x.all(0), x.max(1), x.var(0), x - x.sum(0)), normal((0, 3)))
    check(lambda x: (x.var(0, ddof=1), np.std(x, ddof=2), x.var(0, ddof=5)), normal((4, 3)))
    with pytest.raises(ValueError, match="empty axis"):
        pk.fuse(lambda x: x.max(0))(normal((0, 3)))
    with pytest.raises(np.exceptions.AxisError):
        pk.fuse(lambda x: x.sum(2))(normal((2, 3)))


@pytest.mark.big
@pytest.mark.parametrize("shape, axis", [((3_000_000,), 0), ((300_000, 5), 0), ((40_000, 32), 0), ((9, 70_000), 1)])
def test_long_sums_keep_their_accuracy_and_their_bits(shape, axis):
    x = np.float32(0.1) + np.abs(normal(shape)) / 100
    fused = pk.fuse(lambda x: (x.sum(axis), (x * x).sum(axis), x.sum(-1), (x > 0).sum(axis)))
    results = []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(fused(x))
    exact = ref.real(x).sum(axis), (ref.real(x) ** 2).sum(axis), ref.real(x).sum(-1), shape[axis]
    for first, second, third, expected in zip(*results, exact, strict=True):
        assert np.all(np.abs(first - expected) <= 4 * EPS * expected)
        assert np.array_equal(first, second) and np.array_equal(first, third)


def test_counts_along_axes_of_length_one():
    check(lambda x: ((x > 0).sum(0), (x > 0).sum(()), x / (x > 0).sum(0), (x > 0).sum(1).sum()), normal((1, 5)))


@once
@pytest.mark.big
def test_a_count_is_exact():
    assert pk.fuse(lambda x: (x > 0).sum())(np.broadcast_to(np.float32(1), 2**24 + 1)) == 2**24 + 1


@pytest.mark.parametrize("mean", [1e4, 1e7])
def test_variance_when_the_mean_dwarfs_the_spread(mean):
    x = np.float32(mean) + normal((3, 1001))
    x[0] = x[0, 0]
    check(lambda x: (x.var(1), x.std(1), x.var(0)), x, bound=8 * EPS)


ROW_OPERATIONS = {
    "softmax": lambda x, w: pk.softmax(x * 2, 0, mask=x > -1) + 1,
    "scale": lambda x, w: pk.log_softmax(x, (0, 2), scale=w * w).sum(1),
    "causal": lambda x, w: pk.softmax(x, causal=True).sum(),
    "logsumexp": lambda x, w: (pk.logsumexp(x, 1), x - pk.logsumexp(x + 1, None, keepdims=True)),
    "norms": lambda x, w: pk.layer_norm(x, w, w + 1, axis=1) + pk.rms_norm(x, axis=0) + pk.l2_normalize(x),
    "sums across a norm": lambda x, w: (pk.layer_norm(x + 1e3).sum((0, 1)), pk.rms_norm(x).sum((0, 1))),
    "bias": lambda x, w: pk.bias_add(x, w * 2, axis=1).max(0),
}


@pytest.mark.parametrize("name", ROW_OPERATIONS)
def test_row_operations_along_any_axis(name):
    check(ROW_OPERATIONS[name], normal((4, 5, 20)), normal(5, seed=1), bound=1e-3 if "across" in name else 2e-5)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sums_along_and_across_lines(layout):
    rows = pick(300, 20)
    grad, x = (LAYOUTS[layout](normal((rows, 37), seed=seed)) for seed in (0, 1))
    check(layer_norm_backward, grad, x, normal(37, seed=2))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", pick([3, 35, 36, 70, 1100], [35]))
def test_a_columns_sum_does_not_depend_on_its_place(rows, dtype):
    column, summed = random((rows, 1), dtype), pk.fuse(lambda x: x.sum(0))
    for width in pick([17, 256, 531, 1024], [531]):
        totals = summed(column.repeat(width, axis=1))
        ref.assert_same_bits(totals, np.full_like(totals, totals[0]))
        assert abs(totals[0] - math.fsum(column[:, 0])) <= 4 * np.finfo(dtype).eps * abs(column).sum()


@pytest.mark.parametrize("width", pick([5000, 17_000, 40_000], [17_000]))
def test_a_rows_sum_does_not_depend_on_its_batch(width):
    x, summed = random((9, width)), pk.fuse(lambda x: x.sum(-1))
    ref.assert_same_bits(summed(x), np.concatenate([summed(row[None]) for row in x]))


# Shapes

VIEWS = {
    "outer": lambda a, b: np.exp(a[:, None, 0]) * (b * 2)[None, :],
    "differences": lambda a, b: (a[1:] - a[:-1])[..., None] + b[::-2].sum() + a[-1, 2],
    "transposes": lambda a, b: (a.T * 2).T + a.T.mean(0)[:, None] * b,
    "distances": lambda a, b: ((a[:, None, :] - a[None]) ** 2).sum(-1).min(0, keepdims=True) + b[0],
    "an argument itself": lambda a, b: (a, b[None], a.T),
}


@pytest.mark.parametrize("name", VIEWS)
def test_views(name):
    a, b = normal((9, 7)), normal(7, seed=1)
    assert not any(np.shares_memory(each, a) for each in each_of(check(VIEWS[name], a, b)))
    check(VIEWS[name], pk.quantize(a, pk.calibrate(a, np.int8, axis=1)), b)


def test_a_row_operation_on_a_scalar_with_a_new_axis():
    fused, out = pk.fuse(lambda x: pk.softmax((x * 2)[None])), np.zeros(1)
    assert fused(np.array(3.0)).tolist() == fused(np.array(3.0), out=out).tolist() == [1]


@once
def test_a_function_that_reads_shapes():
    fused = pk.fuse(lambda x: x * x.shape[0])
    for length in (2, 3, 2, *range(4, 100), 2):
        assert (fused(np.ones(length)) == length).all()
    check(by_shape._function, normal((3, 4)), fused=by_shape)


@once
def test_a_reduction_of_a_large_captured_array_is_read_at_each_call():
    large = np.ones(100_000, np.float32)
    inside = pk.fuse(lambda x: (x * large).sum())
    outside = pk.fuse(lambda x: x * large.sum())
    for value in (1, 2):
        large[:] = value
        assert inside(np.float32(1)) == outside(np.float32(1)) == value * 100_000


# Results and updates


def test_outs_and_types_of_several_results():
    x, fused = normal((20, 30)), pk.fuse(lambda x: (x - x.mean(0), x.sum(1), x.max()))
    expected, outs = fused(x), (np.empty((20, 30), np.float32), None, np.empty((), np.float32))
    got = fused(x, out=outs)
    assert got[0] is outs[0] and got[2] is outs[2] and all(map(np.array_equal, got, expected))
    assert [each.dtype for each in fused(x, dtype=(np.float16, np.int8, None))] == [np.float16, np.int8, np.float32]
    assert all(map(np.array_equal, fused(x, out=(x, None, None)), expected))


@once
def test_a_refused_call_writes_no_result():
    x, fused = normal((4, 4)), pk.fuse(lambda x: (x * 2, x.sum(0)))
    first, frozen = np.zeros((4, 4), np.float32), np.broadcast_to(np.float32(0), 4)
    for second, error in [
        (frozen, ValueError),
        (first[0], ValueError),
        (np.zeros(5), ValueError),
        (np.zeros(4, int), TypeError),
    ]:
        with pytest.raises(error):
            fused(x, out=(first, second))
        assert not first.any()
    with pytest.raises(ValueError, match="tuple"):
        fused(x, out=first)


def test_updates_beside_reductions():
    def step(weight, bias, steps, grad):
        norm = np.sqrt((grad**2).sum() + (weight**2).sum())
        bias -= (grad * weight).mean(0) / norm
        weight -= grad / norm + bias
        steps += (grad > 0).sum(0)
        return weight, norm, weight.max(1)

    arrays = [normal((40, 20)), normal(20, seed=1), np.arange(20), normal((40, 20), seed=2)]
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x.copy() for x in arrays]
    got, expected = pk.fuse(step)(*arrays), step(*wide)
    assert got[0] is arrays[0]
    for one, exact in zip((*got, *arrays), (*expected, *wide), strict=True):
        np.testing.assert_allclose(one, exact, 1e-5, 1e-6)


@once
def test_views_of_an_updated_array():
    def shift(x):
        x[...] += x[::-1]

    def stale(x):
        view = x[1:]
        x += 1
        return view * 2

    def part(x):
        view = x[1:]
        view += 1

    x = np.arange(100_000.0)
    pk.fuse(shift)(x)
    assert (x == 99_999).all()
    for function, message in [(stale, "view after"), (part, "update a view")]:
        with pytest.raises(pk.UnsupportedError, match=message):
            pk.fuse(function)(x)


def changes_its_own_array(x):
    weight, total = np.ones(3), 0
    for _ in range(3):
        total = total + x * weight
        weight *= 0.5
    return total


def updates_a_scalar(x):
    mean = old = x.mean(axis=0)
    mean *= 0.9
    return mean - old


def views_a_copy(x):
    copy = x.copy()
    x += 1
    return copy.T * x


@once
@pytest.mark.parametrize("function", [changes_its_own_array, updates_a_scalar, views_a_copy])
def test_aliases_behave_as_in_numpy(function):
    np.testing.assert_allclose(pk.fuse(function)(np.array([1.0, 2, 4])), function(np.array([1.0, 2, 4])))


@once
def test_updates_wrap_and_may_be_empty():
    def count(x, y):
        x += (y > 0).sum()

    x = np.int8([100])
    pk.fuse(count)(x, np.ones(100))
    pk.fuse(count)(np.zeros((0, 3)), np.ones(100))
    assert x == -56


@once
@pytest.mark.big
def test_updates_of_several_shapes_need_no_copy():
    def step(weight, bias, steps, gradient):
        steps += 1
        weight -= gradient / steps
        bias -= 0.5

    arrays, fused = [normal((1000, 500)), normal(500), np.zeros((), np.float32), normal((1000, 500))], pk.fuse(step)
    assert peak_bytes(lambda: fused(*arrays)) < arrays[0].nbytes / 4
    ref.assert_within(arrays[0], -0.5 * ref.real(arrays[3]), 1e-6)


@once
def test_an_array_that_outlives_the_call_has_its_values():
    kept, x = [], np.float32([1, 2])
    pk.fuse(lambda x: kept.extend([x * 2, x.sum(), x]) or x)(x)
    assert kept[0].tolist() == (kept[2] * 2).tolist() == [2, 4] and float(kept[1]) == 3
    pk.plan(pk.fuse(lambda x: kept.append(x * 2) or x), pk.Spec(2, np.float32))
    with pytest.raises(pk.UnsupportedError, match="no values"):
        np.asarray(kept[3])


# The optimiser


@once
def test_print_shows_each_step_once_and_the_passes():
    fused = pk.fuse(lambda x: (np.exp(x) + 0 * np.log(x), np.exp(x) / np.exp(x).sum(1)[:, None])[1])
    fused(normal((3, 4)))
    assert fused.steps == [
        "t0 = exp(x)",
        "t1 = sum(t0, axis=1)",
        "t2 = t1[:, None]",
        "t3 = divide(t0, t2)",
        "return t3",
    ]
    assert str(fused).endswith("# pass 1, over (3, 4) along axes (1,): t3")


@once
@pytest.mark.big
def test_one_pass_over_the_large_operands_and_no_large_temporary():
    x, weight = normal((2000, 500)), normal(500)
    for function, arguments, results in [
        (layer_norm_backward, (x, x, weight), 1),
        (lambda x: (x.sum(), x.max(), x.var()), (x,), 0),
        (lambda x, w: (pk.log_softmax(x) * w).sum(), (x, weight), 0),
    ]:
        fused = pk.fuse(function)
        assert peak_bytes(lambda: fused(*arguments)) < (results + 0.3) * x.nbytes  # noqa: B023
        assert str(fused).count("over (2000, 500)") == 1


@pytest.mark.big
def test_steps_on_smaller_operands_are_hoisted_and_keep_their_bits():
    x, w, fused = normal((300, 400)), normal(400, seed=1), pk.fuse(lambda x, w: x * np.exp(np.tanh(w) + 1))
    got = fused(x, w)
    assert "over (400,)" in str(fused) and passes(fused) == 2
    ref.assert_same_bits(got[:3], fused(x[:3], w))


@once
def test_a_refusal_points_at_the_line():
    def function(x):
        return np.sort(x)

    with pytest.raises(pk.UnsupportedError, match=r"numpy.sort.*\n.*test_fusion_numpy.py, line \d+: return np.sort"):
        pk.fuse(function)(normal(3))


# Plans, pickles and other arrays

EVERYTHING = {
    "backward": layer_norm_backward,
    "statistics": lambda a, b, w: (a.std(0, ddof=1), (a > b).sum(), a.min(1), (b > 0).all(1)),
    "views": lambda a, b, w: pk.logsumexp(np.sin(a[1:].T) * w[:, None], 0) + pk.softmax(b, 0)[None].max(),
}


@once
@pytest.mark.parametrize("name", EVERYTHING)
def test_plans_and_pickles(name):
    arguments, fused = (normal((20, 16)), normal((20, 16), seed=1), normal(16, seed=2)), pk.fuse(EVERYTHING[name])
    copy, plan = pickle.loads(pickle.dumps(fused)), pk.plan(fused, *(pk.Spec(x.shape, x.dtype) for x in arguments))
    expected = check(EVERYTHING[name], *arguments, fused=fused)
    described = zip(plan.shape, plan.dtype, strict=True) if type(expected) is tuple else [(plan.shape, plan.dtype)]
    assert list(described) == [(each.shape, each.dtype) for each in each_of(expected)]
    for call in (copy, plan, pickle.loads(pickle.dumps(plan))):
        assert all(map(np.array_equal, each_of(call(*arguments)), each_of(expected)))


@once
def test_stored_pickles_open():
    """The file was written once, from these very functions, and is never remade."""
    stored = pickle.loads((Path(__file__).parent / "stored" / "fused-numpy-2.pickle").read_bytes())
    a, b, w = normal((20, 16)), normal((20, 16), seed=1), normal(16, seed=2)
    for name, function in EVERYTHING.items():
        check(function, a, b, w, fused=stored[name])
    for name in ELEMENTWISE.keys() & stored.keys():
        check(ELEMENTWISE[name], a, w, fused=stored[name])
    check(lambda x: x / len(x), a, fused=stored["shapes"])
    ref.assert_same_bits(stored["attention plan"](a, b, b), pk.attention(a, b, b, causal=True))


@once
def test_pickles_of_functions_that_read_shapes():
    assert pickle.loads(pickle.dumps(by_shape)) is by_shape
    fused = pk.fuse(lambda x: x / len(x))
    with pytest.raises(pk.UnsupportedError, match="top level"):
        pickle.dumps(fused)
    fused(np.ones(4))
    copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fused))))
    assert (copy(np.ones(4)) == 0.25).all()
    with pytest.raises(pk.UnsupportedError, match="before it had met"):
        copy(np.ones(5))


@once
@pytest.mark.parametrize("name", EVERYTHING)
def test_dask_stays_lazy(name):
    da = pytest.importorskip("dask.array")
    a, b, w = normal((20, 16)), normal((20, 16), seed=1), normal(16, seed=2)
    fused = pk.fuse(EVERYTHING[name])
    for lazy, eager in zip(
        each_of(fused(da.from_array(a, 7), da.from_array(b, 9), w)), each_of(fused(a, b, w)), strict=True
    ):
        assert isinstance(lazy, da.Array) and (lazy.shape, lazy.dtype) == (eager.shape, eager.dtype)
        np.testing.assert_allclose(lazy.compute(), eager, 1e-5, 1e-5)


@once
def test_other_types_are_refused():
    for x in (np.ones(3, complex), np.ma.ones(3), np.array(["a"])):
        with pytest.raises(pk.UnsupportedError):
            pk.fuse(lambda x: x.sum())(x)


@once
def test_labels_are_kept_or_refused():
    series = pytest.importorskip("pandas").Series([1.0, 4.0], ["a", "b"])
    assert pk.fuse(lambda x: np.sqrt(x))(series).to_dict() == {"a": 1, "b": 2}
    with pytest.raises(pk.UnsupportedError, match="to_numpy"):
        pk.fuse(lambda x: x / x.sum())(series)
