"""Attention, against float64 NumPy."""

import tracemalloc

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS, OUT_LAYOUTS, Fenced
from samples import FLOATS, HALVES, pick, random
from threadpoolctl import threadpool_limits

import pykernels as pk

# (heads, shared, rows, columns, size, width). Few queries and many are laid out differently.
FEW, MANY = (4, 2, 1, 150, 32, 16), (4, 2, 21, 70, 20, 13)
both_layouts = pytest.mark.parametrize("sizes", [FEW, MANY], ids=["few", "many"])


def normal(shape, dtype="float32", seed=0):
    return random(shape, dtype, seed, spread=1)


def operands(sizes, dtypes=("float32",) * 3, leading=()):
    heads, shared, rows, columns, size, width = sizes
    shapes = (heads, rows, size), (shared, columns, size), (shared, columns, width)
    return [normal((*leading, *shape), dtype, i) for i, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))]


@ref.quiet
def formula(q, k, v, scale=None, mask=None, causal=False, dtype=np.float64):
    q, k, v = (ref.real(x).astype(dtype) for x in (q, k, v))
    if q.ndim > 2 and k.ndim > 2:
        k, v = (np.repeat(x, q.shape[-3] // k.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * np.asarray(q.shape[-1] ** -0.5 if scale is None else scale, dtype)
    rows, columns = scores.shape[-2:]
    kept = np.tri(rows, columns, columns - rows if causal else columns, bool)
    if mask is not None and mask.dtype.kind in "biu":
        kept = kept & (mask != 0)
    elif mask is not None:
        kept, scores = kept & (mask != -np.inf), scores + mask.astype(dtype)
    scores = np.where(kept, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return np.where(kept.any(-1, keepdims=True), weights / weights.sum(-1, keepdims=True) @ v, 0)


def check(q, k, v, computed="float32", **options):
    got, exact = pk.attention(q, k, v, **options), formula(q, k, v, **options)
    bound = 32 * ref.limits(computed)[0] * np.abs(ref.real(v)).max(initial=0) + ref.ulp(exact, got.dtype) / 2
    ref.assert_within(got, exact, bound)
    return got


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        (1, 1, 1, 1, 1, 1), (2, 1, 1, 5, 3, 2), (3, 1, 1, 300, 64, 80), (5, 1, 1, 65, 16, 17), (1, 1, 7, 129, 48, 16),
        (3, 3, 9, 9, 8, 5), (6, 2, 23, 67, 70, 9), (1, 1, 70, 40, 5, 33), (67, 1, 2, 11, 4, 4),
        *pick([(2, 2, 130, 1100, 32, 32), (8, 2, 1, 9000, 128, 128), (2, 1, 17, 40, 256, 256)], []),
    ],
)  # fmt: skip
def test_sizes(sizes, causal):
    check(*operands(sizes), causal=causal)


@pytest.mark.parametrize("empty", range(6))
def test_empty(empty):
    sizes = [0 if i == empty or i < empty == 1 else n for i, n in enumerate(MANY)]
    q, k, v = operands(sizes)
    expected = formula(q, k, v, scale=1) if empty > 1 else np.zeros((0, 21, 13))
    ref.assert_within(pk.attention(q, k, v), expected, 1e-6)


def test_leading_axes_broadcast_and_heads_may_be_missing():
    q, k, v = operands(MANY)
    check(normal((2, 1, *q.shape)), normal((3, *k.shape), seed=1), v)
    check(q[0], k[0], v[0])
    check(q, k[0], v[0])
    assert pk.attention([[1.0]], [[2.0]], [[3.0]]).tolist() == [[3.0]]


@both_layouts
@pytest.mark.parametrize("q_type", FLOATS)
@pytest.mark.parametrize("cache_type", FLOATS)
def test_float_types(sizes, q_type, cache_type):
    computed = "float64" if "float64" in (q_type, cache_type) else "float32"
    assert check(*operands(sizes, (q_type, cache_type, cache_type)), computed).dtype.name == q_type


@both_layouts
@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_quantized_operands(sizes, axis):
    quantized = [pk.quantize(x, pk.calibrate(x, np.uint8, axis=axis)) for x in operands(sizes)]
    assert check(*quantized).dtype == np.float32


def test_result_types():
    q, k, v = operands(MANY)
    exact = formula(q, k, v)
    ref.assert_within(pk.attention(q, k, v, dtype=np.float64), exact, 1e-14)
    ref.assert_steps(pk.attention(q, k, v, dtype=pk.QuantType(np.int8, 0.01, 3)), exact)
    assert check(q.astype(np.int8), k.astype(np.int16), v.astype(np.uint8), "float16").dtype == np.float32


@both_layouts
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64"])
def test_masks(sizes, dtype, causal):
    heads, _, rows, columns, *_ = sizes
    for shape in [(columns,), (rows, 1), (heads, 1, columns), (2, heads, rows, columns), ()]:
        values = normal(shape, seed=5)
        mask = np.where(values > -0.3, values, -np.inf) if dtype in FLOATS else values > -0.3
        check(*operands(sizes, leading=(2,)), mask=np.asarray(mask).astype(dtype), causal=causal)


@both_layouts
def test_padding_and_windows(sizes):
    keys = np.arange(sizes[3])
    for mask in (keys < 5, keys < 64, keys > 66, keys < 0, np.abs(keys - 3 * np.arange(sizes[2])[:, None]) < 3):
        check(*operands(sizes), mask=mask)


@both_layouts
def test_an_integer_mask_meant_to_be_added_warns(sizes):
    with pytest.warns(RuntimeWarning, match="float mask"):
        pk.attention(*operands(sizes), mask=np.arange(sizes[3]) % 2 * -10000)


@both_layouts
def test_scales(sizes):
    q, k, v = operands(sizes)
    rows = 0.2 * normal((*q.shape[:2], 1), seed=7)
    for scale in (0.1, -0.3, 0, 1e-60, np.float32(0.25), rows, rows[:1].astype(np.float64)):
        check(q, k, v, scale=scale)
        check(q, k, v, scale=scale, mask=normal(sizes[3]))
    ref.assert_same_bits(pk.attention(q, k, v, scale=rows[..., 0]), pk.attention(q, k, v, scale=rows))
    check(q, k, v, scale=1e60)


@both_layouts
@pytest.mark.parametrize("spoiler", [np.nan, np.inf, -3e38])
def test_dropped_keys_and_values_do_not_reach_the_result(sizes, spoiler):
    q, k, v = operands(sizes)
    kept = normal(sizes[3], seed=4) > 0
    bad_k, bad_v = (np.where(kept[:, None], x, np.float32(spoiler)) for x in (k, v))
    for mask in (kept, np.where(kept, 0.5, -np.inf), np.broadcast_to(kept, (*q.shape[:2], len(kept))).copy()):
        ref.assert_same_bits(pk.attention(q, bad_k, bad_v, mask=mask), pk.attention(q, k, v, mask=mask))


@pytest.mark.parametrize("rows", [3, 40])
def test_a_special_value_reaches_only_the_rows_that_keep_it(rows):
    q, k, v = operands((1, 1, rows, 70, 16, 16))
    expected = pk.attention(q, k, v, causal=True)
    v[0, -2, :3] = expected[0, -2:, :3] = np.nan, np.inf, -np.inf
    ref.assert_equal(pk.attention(q, k, v, causal=True), expected)
    k[0, -1, 0] = expected[0, -1] = np.nan
    ref.assert_equal(pk.attention(q, k, v, causal=True), expected)


@pytest.mark.parametrize("rows", [1, 20])
def test_infinite_scores_follow_softmax(rows):
    q, v = np.ones((rows, 1), np.float32), np.float32([[1], [2]])
    for scores, expected in [([np.inf, 0], np.nan), ([-np.inf, 0], 2), ([-np.inf] * 2, np.nan), ([3e38, -3e38], 1)]:
        ref.assert_equal(pk.attention(q, np.float32(scores)[:, None], v), np.full_like(q, expected))


@both_layouts
def test_sums_of_huge_values_do_not_overflow(sizes):
    q, k, v = operands(sizes)
    check(q, k, 1e38 * (2 + np.tanh(v)))


@pytest.mark.parametrize("rows", [1, 20])
def test_columns_of_huge_tiny_and_infinite_values_stay_apart(rows):
    q, k = np.ones((rows, 1), np.float32), np.zeros((256, 1), np.float32)
    v = np.tile(np.float32([2.0**127, 2.0**-125, 1]), (256, 1))
    v[7, 2] = np.inf
    ref.assert_equal(pk.attention(q, k, v), np.tile(v[7], (rows, 1)))
    assert np.isnan(pk.attention(q, k - np.inf, v)).all()


@pytest.mark.parametrize("rows", [2, 20])
def test_care_for_one_row_changes_no_other(rows):
    q, k, v = np.ones((rows, 1), np.float32), np.zeros((300, 1), np.float32), np.full((300, 2), 1e-36, np.float32)
    mask = np.ones((rows, 300), bool)
    mask[0, 5:8] = False
    expected = pk.attention(q, k, v, mask=mask)[0]
    for q[1], v[5:8] in [(np.nan, 1), (1, np.nan), (1, 3e38)]:  # noqa: B020
        ref.assert_same_bits(pk.attention(q, k, v, mask=mask)[0], expected)


@pytest.mark.big
def test_error_of_one_query_on_values_with_a_large_mean():
    q, k, v = operands((512, 512, 1, 64, 64, 64))
    q, v = q / 10, v + 100
    exact = formula(q, k, v)
    assert np.linalg.norm(pk.attention(q, k, v) - exact) <= 2 * np.linalg.norm(formula(q, k, v, dtype="f4") - exact)


@both_layouts
@pytest.mark.parametrize("lengths", [(1, 1), (2, 1), (1, 3)])
def test_keys_that_are_broadcast_over_leading_axes(sizes, lengths):
    (q, *_), (_, k, v) = operands(sizes, leading=(2, 3)), operands(sizes, leading=lengths)
    mask, scale = normal((2, 3, 1, 1, sizes[3])), np.abs(normal((3, sizes[0], 1, 1))) / 4
    for options in ({}, {"causal": True}, {"mask": mask > 0}, {"mask": mask, "scale": scale}):
        check(q, k, v, **options)


@both_layouts
def test_a_float64_mask_beyond_float32_keeps_its_largest_entry(sizes):
    q, k, v = operands(sizes)
    for rest, largest in [(np.finfo("f8").min, -1e300), (0, 1e300)]:
        mask = np.full(sizes[3], rest, np.float64)
        mask[17] = largest
        check(q, k, v, mask=mask)


def test_scores_that_keep_rising():
    k = np.linspace(-3000, 3000, 1500, dtype=np.float32)[:, None]
    for rows in (2, 20):
        check(np.float32([[1], [-1]] * (rows // 2)), k, normal((1500, 4)))


@pytest.mark.big
@pytest.mark.parametrize("scale", [None, 1.0])
@pytest.mark.parametrize("sizes", [(16, 16, 1, 500, 64, 64), (2, 2, 100, 300, 128, 64), (1, 1, 20, 60000, 32, 32)])
def test_error_is_at_most_twice_numpys(sizes, scale):
    q, k, v = operands(sizes)
    exact = formula(q, k, v, scale)
    ours, numpys = (got - exact for got in (pk.attention(q, k, v, scale=scale), formula(q, k, v, scale, dtype="f4")))
    assert np.linalg.norm(ours) <= 2 * np.linalg.norm(numpys)


@both_layouts
def test_layouts(sizes):
    q, k, v = operands(sizes)
    mask = normal((*q.shape[:2], sizes[3]), seed=3)
    expected = pk.attention(q, k, v, mask=mask)
    for name, place in LAYOUTS.items():
        ref.assert_equal(pk.attention(place(q), place(k), place(v), mask=place(mask)), expected, name)
    for name, place in OUT_LAYOUTS.items():
        out = place(np.zeros_like(expected))
        assert pk.attention(q, k, v, mask=mask, out=out) is out
        ref.assert_equal(out.astype(np.float32), expected, name)


@pytest.mark.parametrize("dtype", ["float32", "float16", pk.QuantType(np.int8, [0.01, 0.02, 0.04], axis=1)], ids=str)
def test_views_of_a_projection_under_many_queries(dtype):
    q, k, v = (normal((pick(300, 260), 3, 20), each, i) for i, each in enumerate(("float32", dtype, dtype)))
    q, k, v = (x.transpose(1, 0, 2) for x in (q, k, v))
    late = np.arange(q.shape[1]) >= 130
    for options in pick([{}, {"causal": True}], []) + [{"mask": late[:, None] != late}]:
        check(q, k, v, **options)


def test_the_result_has_the_order_of_q():
    q, k, v = normal((2, 9, 3, 4, 8)).transpose(2, 0, 3, 1, 4)
    assert check(q, k, v).swapaxes(1, 2).flags.c_contiguous


@pytest.mark.parametrize("side", ["start", "end"])
@pytest.mark.parametrize("dtype", ["float32", "float64", *HALVES])
@pytest.mark.parametrize("sizes", [FEW, MANY, (1, 1, 2, 19, 5, 3)])
def test_next_to_a_protected_page(sizes, dtype, side):
    arrays = [*operands(sizes, [dtype] * 3), normal(sizes[2:4]) > 0]
    expected, fences = pk.attention(*arrays[:3], mask=arrays[3]), [Fenced(1 << 17) for _ in range(5)]
    q, k, v, mask, out = (fence.place(x, side) for fence, x in zip(fences, [*arrays, 0 * expected], strict=True))
    ref.assert_equal(pk.attention(q, k, v, mask=mask, out=out), expected)
    fences[-1].assert_rest_untouched()


@pytest.mark.parametrize("which", range(4))
def test_out_overlaps_an_operand(which):
    whole = normal((4, 2, 70, 70))
    expected = pk.attention(*whole[:3], mask=whole[3])
    for out in (slice(None), slice(None, None, -1)):
        q, k, v, mask = arrays = whole.copy()
        ref.assert_equal(pk.attention(q, k, v, mask=mask, out=arrays[which, :, out]), expected)


@pytest.mark.big
@pytest.mark.parametrize("sizes", [(1, 1, 1, 20000, 64, 64), (9, 3, 1, 3000, 64, 64), (3, 1, 50, 2500, 32, 32)])
def test_bits_do_not_depend_on_the_thread_count(sizes):
    q, k, v = operands(sizes)
    results = []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(pk.attention(q, k, v, causal=True))
            assert pk.plan(pk.attention, q, k, v).threads == pk.get_num_threads()
    ref.assert_same_bits(results[1], results[0])
    ref.assert_same_bits(results[2], results[0])


@pytest.mark.once
@pytest.mark.big
@pytest.mark.parametrize("rows", [1, 200])
def test_memory_is_bounded_at_many_keys(rows):
    q, k, v = operands((2, 1, rows, 100_000, 32, 32), ("float32", "float16", "float16"))
    pk.attention(q[:, :1], k[:, :1], v[:, :1])
    tracemalloc.start()
    pk.attention(q, k, v, causal=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6 * pk.get_num_threads()


@pytest.mark.once
def test_out_between_the_rows_of_an_operand_makes_no_copy():
    cache = np.zeros((4, 2000, 64), np.float32)
    tracemalloc.start()
    pk.attention(normal((4, 1, 64)), cache[:, :-1], cache[:, :-1], out=cache[:, -1:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < cache.nbytes / 2


def test_plan():
    q, k, v = operands(MANY, ("float16", "float32", "float32"))
    mask = normal(70) > 0
    specs = [pk.Spec(x.shape, x.dtype) for x in (q, k, v, mask)]
    plan = pk.plan(pk.attention, *specs[:3], mask=specs[3], causal=True)
    assert (plan.shape, plan.dtype) == ((4, 21, 13), np.float16) and plan.scratch_bytes
    ref.assert_same_bits(plan(q, k, v, mask=mask), pk.attention(q, k, v, mask=mask, causal=True))
    with pytest.raises(ValueError, match="another plan"):
        plan(q, k[:, 1:], v[:, 1:], mask=mask)
    with pytest.raises(pk.UnsupportedError, match="no values"):
        pk.attention(q, k, v, mask=specs[3])


@pytest.mark.once
@pytest.mark.parametrize("shared, rows", [(2, 21), (4, 1)])
def test_dask(shared, rows):
    da = pytest.importorskip("dask.array")
    q, k, v = operands((4, shared, rows, *MANY[3:]), leading=(6,))
    options = {"mask": normal((6, 1, 1, 70)) > 0, "scale": normal((6, 4, rows)), "causal": True}
    lazy = pk.attention(da.from_array(q, (2, 2, 9, 9)), da.from_array(k, (3, 2, 30, 20)), v[0], **options)
    assert lazy.numblocks[0] > 1 and (lazy.shape, lazy.dtype) == ((6, 4, rows, 13), np.float32)
    ref.assert_same_bits(lazy.compute(), pk.attention(q, k, v[0], **options))


Q, K, V = np.ones((4, 3, 8), np.float32), np.ones((2, 5, 8), np.float32), np.ones((2, 5, 6), np.float32)
REFUSALS = {
    "two axes at least": ((Q[0, 0], K, V), {}, ValueError),
    "head_dim, is 8 in q but 7 in k": ((Q, K[..., :7], V), {}, ValueError),
    "kv_len, is 5 in k but 4 in v": ((Q, K, V[:, :4]), {}, ValueError),
    "is 2 in k but 1 in v": ((Q, K, V[:1]), {}, ValueError),
    "3 heads are no multiple of the 2": ((Q[:3], K, V), {}, ValueError),
    r"leading axes, \(2,\), \(3,\) and \(\), do not": ((np.stack([Q] * 2), np.stack([K] * 3), V), {}, ValueError),
    "limited to 65536": ((Q, K, np.broadcast_to(V[..., :1], (2, 5, 65537))), {}, ValueError),
    "mask has shape": ((Q, K, V), {"mask": np.ones((2, 3, 5), bool)}, ValueError),
    "one value a row": ((Q, K, V), {"scale": np.ones(5)}, ValueError),
    "finite": ((Q, K, V), {"scale": np.inf}, ValueError),
    "out has shape": ((Q, K, V[..., :5]), {}, ValueError),
    "complex": ((Q, K + 0j, V), {}, pk.UnsupportedError),
    "mask": ((np.ma.masked_array(Q), K, V), {}, pk.UnsupportedError),
}


@pytest.mark.once
@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_write_nothing(message):
    arrays, options, error = REFUSALS[message]
    out = np.zeros((4, 3, 6), np.float32)
    for call in (pk.attention, lambda *given, **named: pk.plan(pk.attention, *given, **named)):
        with pytest.raises(error, match=message):
            call(*arrays, **options, out=out)
    assert not out.any()


@pytest.mark.once
@pytest.mark.parametrize("name", ["attention", "rope", "top_k"])
def test_refused_inside_fuse(name):
    with pytest.raises(pk.UnsupportedError, match=f"contain {name}"):
        pk.fuse(lambda x: getattr(pk, name)(x, *((1,) if name == "top_k" else (x, x))))(Q)
