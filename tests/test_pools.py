"""`max_pool` and `avg_pool`, against their definitions."""

import itertools
from functools import partial

import numpy as np
import pytest
import reference as ref
import windows
from memory import OUT_LAYOUTS, Fenced
from samples import FLOATS, INTEGERS, STORAGES, pick, random

import pykernels as pk

once = pytest.mark.once
every_pool = pytest.mark.parametrize("name", ["max_pool", "avg_pool"])


def draw_pool(seed, name):
    """Its windows all hold something."""
    rng = np.random.default_rng(seed)
    while True:
        sizes, window, options = windows.draw_geometry(rng)
        options |= {"window": window, "ceil_mode": rng.random() < 0.4}
        if np.isfinite(windows.avg_pool(np.ones((*sizes, 1)), **options)).all():
            break
    if name == "avg_pool":
        options["count_padding"] = rng.random() < 0.5
    return rng, (*windows.draw_batch(rng), *sizes, int(rng.choice([1, 3, 16, 37, 80]))), options


def assert_pool(name, got, x, options):
    if name == "max_pool" and isinstance(x, np.ndarray):
        ref.assert_equal(got, windows.max_pool(x if x.dtype.kind in "iub" else ref.real(x), **options).astype(x.dtype))
        return
    exact = getattr(windows, name)(ref.real(x), **options)
    if isinstance(got, pk.QuantizedArray):
        ref.assert_steps(got, exact, str(options))
        return
    error = 8 * ref.limits(ref.compute_type(got.dtype))[0] * windows.avg_pool(np.abs(ref.real(x)), **options)
    ref.assert_within(got, exact, error + ref.ulp(exact, got.dtype) / 2, str(options))


@every_pool
@pytest.mark.parametrize("seed", range(pick(300, 40)))
def test_random_geometries(name, seed):
    rng, shape, options = draw_pool(seed, name)
    x = random(shape, str(rng.choice([*FLOATS, *INTEGERS, "bool"])) if seed % 2 else "float32")
    axis, place = windows.draw_placement(rng, len(options["window"]))
    assert_pool(name, np.moveaxis(getattr(pk, name)(place(x), axis=axis, **options), axis, -1), x, options)


@every_pool
@pytest.mark.parametrize("storage", STORAGES)
def test_a_quantized_x_keeps_its_type(name, storage):
    options = {"window": (3, 2), "stride": 2, "padding": 1}
    for scale, axis in [(0.02, None), (1e36, None), (1e-36, None), ([1, 2, 3, 4, 5], -1), ([0.5, 3], 0)]:
        x = random((2, 7, 19, 5), pk.QuantType(storage, scale, 5, axis))
        got = getattr(pk, name)(x, **options)
        assert got.dtype == x.dtype
        assert_pool(name, got, x, options)
    x = random((2, 4, 4, 5), pk.QuantType(storage, [1, 2, 3, 4], axis=1))
    with pytest.raises(pk.UnsupportedError, match="pass dtype="):
        getattr(pk, name)(x, **options)
    assert_pool(name, getattr(pk, name)(x, **options, dtype=pk.QuantType(storage, 4)), x, options)


@every_pool
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_special_values(name, odd):
    for window, stride in itertools.product([(3, 3), (2, 5), (9, 9)], (1, 2, 3)):
        x, options = random((12, 30, 19)), {"window": window, "stride": stride, "padding": 1}
        x[random(x.shape, seed=1) > 6], x[:4, :9, 0] = odd, odd
        assert_pool(name, getattr(pk, name)(x, **options), x, options)


def test_a_maximum_of_64_bit_integers_saturates():
    ref.assert_equal(pk.max_pool(np.int64([[-7, 3], [-5, 2]]), (2,), dtype=np.uint64), np.uint64([[0, 3]]))
    ref.assert_equal(pk.max_pool(np.uint64([[2**63 + 1], [5]]), (2,), dtype=np.int64), np.int64([[2**63 - 1]]))


def test_a_long_mean_of_one_sign():
    x = np.abs(random((pick(600, 100), 500, 3))) + 100
    ref.assert_ulp(pk.avg_pool(x, x.shape[:2]), ref.real(x).mean((0, 1), keepdims=True), 8)


@every_pool
@pytest.mark.parametrize("channels", [1, 19, 32])
def test_next_to_a_protected_page(name, channels):
    for side, stride, width in itertools.product(("start", "end"), (1, 2, 3), (3, 8, 17, 18)):
        x, options = random((4, width, channels)), {"window": (2, 3), "stride": stride, "padding": 1, "ceil_mode": True}
        fence = Fenced()
        out = fence.place(getattr(pk, name)(x, **options) * 0, side)
        assert_pool(name, getattr(pk, name)(Fenced().place(x, side), out=out, **options), x, options)
        fence.assert_rest_untouched()


@every_pool
def test_out_may_have_any_layout_or_be_x(name):
    x, pool = random((2, 30, 40, 33)), partial(getattr(pk, name), window=(3, 3), stride=1, padding=1)
    expected = pool(x)
    for layout in OUT_LAYOUTS.values():
        ref.assert_equal(pool(layout(x), out=layout(x)).astype(np.float32), expected)
    assert pool(np.ascontiguousarray(np.moveaxis(x, -1, 1)), axis=1).flags.c_contiguous
    ref.assert_equal(pool(x, out=x), expected)


@once
@every_pool
@pytest.mark.parametrize(
    "options, message",
    [
        ({"window": 2}, "must be a tuple"),
        ({"window": ()}, "must be a tuple"),
        ({"window": (2, 0)}, "window must be from 1"),
        ({"window": (4, 4)}, "NCHW, pass axis=1"),
        ({"window": (2, 2), "padding": 2}, "nothing but padding"),
        ({"window": (2, 2), "padding": (2, 0), "dilation": (4, 1), "stride": 1}, "nothing but padding"),
        ({"window": (2**11, 2**11 + 1), "padding": 2**10}, r"2\*\*22"),
    ],
)
def test_bad_input(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(pk, name)(np.ones((1, 3, 8, 8)), **options)


@once
@pytest.mark.big
@every_pool
@pytest.mark.parametrize("seed", range(pick(45, 15)))
def test_dask_chunks_may_cut_the_image(name, seed):
    da = pytest.importorskip("dask.array")
    _, shape, options = draw_pool(seed, name)
    x = random(shape)
    assert_pool(name, getattr(pk, name)(da.from_array(x, [n // 3 + 1 for n in shape]), **options).compute(), x, options)


@once
@pytest.mark.big
def test_pytorch_agrees_on_ceil_mode():
    torch = pytest.importorskip("torch")
    for size, window, stride, padding in itertools.product(range(2, 9), (2, 3), (1, 2, 3), (0, 1)):
        if size + 2 * padding + stride <= window:
            continue
        x, options = torch.from_numpy(random((1, 2, size))), {"stride": stride, "padding": padding, "ceil_mode": True}
        ref.assert_equal(
            pk.max_pool(x.numpy(), (window,), axis=1, **options), torch.max_pool1d(x, window, **options).numpy()
        )
        for counts in (False, True):
            expected = torch.avg_pool1d(x, window, count_include_pad=counts, **options).numpy()
            ref.assert_within(
                pk.avg_pool(x.numpy(), (window,), axis=1, count_padding=counts, **options), expected, 1e-6
            )
