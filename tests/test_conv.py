"""Convolutions, against float64 NumPy and exact integers."""

import itertools
import pickle
from functools import partial

import numpy as np
import pytest
import reference as ref
import windows
from memory import OUT_LAYOUTS, Fenced
from samples import pick, random
from stored_samples import STORED, values
from test_dense import WEIGHTS, held, normal, per_row, rms
from threadpoolctl import threadpool_limits

import pykernels as pk

once = pytest.mark.once
SEEDS = range(pick(300, 30))
# (groups, channels of a group, outputs of a group)
CHANNELS = [
    (1, 3, 20), (1, 16, 64), (1, 64, 70), (1, 37, 5), (1, 1, 1), (2, 32, 16), (3, 9, 21), (35, 1, 1), (80, 1, 1),
    (5, 1, 3), (2, 1, 40), (8, 4, 4), (7, 6, 6), (9, 8, 1), (5, 3, 7), (1, 128, 64),
]  # fmt: skip
# (x, weights, options): each form, and each way in which it reads x.
FORMS = {
    "in place": ((2, 9, 11, 32), (70, 32, 3, 2), {}),
    "padded": ((2, 9, 11, 32), (70, 32, 3, 3), {"padding": 1}),
    "much padding": ((2, 4, 5, 128), (64, 128, 3, 3), {"padding": 1}),
    "pointwise": ((2, 9, 11, 20), (33, 20, 1, 1), {"stride": 2}),
    "three channels": ((1, 15, 17, 3), (24, 3, 3, 3), {"stride": 2}),
    "groups": ((2, 9, 11, 36), (42, 12, 3, 3), {"groups": 3, "dilation": 2}),
    "depthwise": ((2, 9, 27, 35), (35, 1, 3, 3), {"groups": 35, "padding": 1}),
    "small groups": ((2, 9, 27, 36), (36, 4, 3, 3), {"groups": 9, "padding": 1}),
    "winograd 4x4": ((2, 19, 22, 40), (70, 40, 3, 3), {"padding": 1, "winograd": True}),
    "winograd 2x2": ((5, 6, 6, 56), (70, 56, 3, 3), {"padding": 1, "winograd": True}),
}
every_form = pytest.mark.parametrize("form", FORMS)


def layer(form, dtype="float32", storage="float32"):
    x, weights, options = FORMS[form]
    return normal(x, dtype), WEIGHTS[storage](weights), options


def geometry_of(options):
    return {name: value for name, value in options.items() if name != "winograd"}


def assert_sums(got, formula, x, weight, bias=0.0, note="", computed="float32"):
    """Within the error of the sums, and one rounding to the result's type."""
    exact = formula(x, weight) + bias
    sizes = formula(np.abs(x), np.full_like(weight, np.abs(weight).max(initial=0))) + np.abs(bias)
    assert got.shape == exact.shape, note
    ref.assert_within(got, exact, 8 * ref.limits(computed)[0] * sizes + ref.ulp(exact, got.dtype) / 2, note)


def draw_layer(seed, transposes):
    rng = np.random.default_rng([seed, transposes])
    sizes, window, options = windows.draw_geometry(rng)
    options["groups"], channels, outputs = CHANNELS[seed % len(CHANNELS)]
    shape = options["groups"] * outputs, channels
    if transposes:
        sizes, shape = tuple(size % 7 + 1 for size in sizes), (options["groups"] * channels, outputs)
        steps = list(zip(sizes, window, options["stride"], options["dilation"], strict=True))
        options["padding"] = tuple(
            tuple(rng.integers(0, ((n - 1) * s + (w - 1) * d) // 2 + 1, 2)) for n, w, s, d in steps
        )
        options["output_padding"] = tuple(int(rng.integers(max(s, d))) for _, _, s, d in steps)
    return rng, (*windows.draw_batch(rng), *sizes, options["groups"] * channels), (*shape, *window), options


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("seed", SEEDS)
def test_random_geometries(name, seed):
    rng, x_shape, shape, options = draw_layer(seed, name == "conv_transpose")
    storage = rng.choice(list(WEIGHTS)) if seed % 2 else "float32"
    dtype = rng.choice(["float32", "float32", "float32", "float64", "float16", "bfloat16", "int16"])
    x, w, (axis, place) = (
        normal(x_shape, str(dtype)),
        WEIGHTS[storage](shape),
        windows.draw_placement(rng, len(shape) - 2),
    )
    bias = normal(shape[1] * options["groups"] if name == "conv_transpose" else shape[0], seed=2)
    got = np.moveaxis(getattr(pk, name)(place(x), w, bias, axis=axis, **options), axis, -1)
    assert got.flags.c_contiguous
    formula = partial(getattr(windows, name), **options)
    assert_sums(got, formula, ref.real(x), held(w), bias, f"{x_shape} {w} {options} {dtype} {axis}")


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("seed", SEEDS)
def test_8_bit_sums_are_exact(name, seed):
    rng, x_shape, shape, options = draw_layer(seed + 1000, name == "conv_transpose")
    x, weight = random(x_shape, rng.choice(["int8", "uint8"])), random(shape, rng.choice(["int8", "uint8"]), 1)
    axis, place = windows.draw_placement(rng, len(shape) - 2)
    formula, call = partial(getattr(windows, name), **options), partial(getattr(pk, name), axis=axis, **options)
    exact = formula(np.int64(x), np.int64(weight))
    bias = random(exact.shape[-1], "int16", 2)
    ref.assert_equal(
        np.moveaxis(call(place(x), weight, bias), axis, -1), np.int32(exact + bias), f"{x_shape} {options}"
    )
    # The scales are powers of two, so that float64 holds every result.
    has_batch = len(x_shape) >= len(shape)
    x_type = per_row(x.dtype, len(x)) if has_batch else pk.QuantType(x.dtype, 0.25, 7)
    w_type = per_row(weight.dtype, len(weight)) if name == "conv" else pk.QuantType(weight.dtype, 0.5, 100)
    got = call(pk.QuantizedArray(place(x), x_type), pk.QuantizedArray(weight, w_type), dtype=np.float64)
    exact = formula(ref.real(pk.QuantizedArray(x, x_type)), ref.real(pk.QuantizedArray(weight, w_type)))
    ref.assert_equal(np.moveaxis(got, axis, -1), exact, f"{x_shape} {options}")


@pytest.mark.parametrize("window", [256, 257, 3000])
def test_long_depthwise_sums_of_bytes_are_exact(window):
    x, weight = np.full((window + 9, 3), 255, np.uint8), np.full((3, 1, window), 255, np.uint8)
    ref.assert_equal(pk.conv(x, weight, 1, groups=3), np.full((10, 3), window * 255 * 255 + 1, np.int32))


@every_form
def test_an_integer_layer_with_its_output_stage(form):
    x, w, options = layer(form, pk.QuantType(np.uint8, 2.0**-6, 99), "per output")
    bias, scales = random(len(w), "int16", 2), 2.0**-6 * np.float64(per_row("int8", len(w)).scale)
    got = pk.conv(x, w, bias, activation=pk.relu, dtype=pk.QuantType(np.int8, 0.3, -100), **options)
    ref.assert_steps(got, np.maximum(windows.conv(ref.real(x), held(w), **geometry_of(options)) + bias * scales, 0))


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_scales_that_vary_within_a_window(axis):
    x = random((2, 6, 7, 5), pk.QuantType(np.int8, 0.01 * np.arange(1, [6, 7, 5][axis - 1] + 1), 3, axis=axis))
    w = WEIGHTS["per tensor"]((4, 5, 3, 3))
    for options in {"padding": 1}, {"stride": 4, "padding": 2}:
        assert_sums(pk.conv(x, w, **options), partial(windows.conv, **options), ref.real(x), held(w))
    with pytest.raises(pk.UnsupportedError, match="float bias"):
        pk.conv(x, w, np.zeros(4, np.int32))


@every_form
@pytest.mark.parametrize("activation", [None, pk.relu, pk.bounded_relu, pk.gelu, lambda y: y * y])
def test_the_output_stage_has_the_bits_of_its_steps(form, activation):
    x, w, options = layer(form)
    sums = pk.conv(x, w, **options)
    bias, addend, residual = normal(len(w), seed=2), normal(sums.shape, seed=3), normal(sums.shape[-2:], seed=4)
    expected = (activation or pk.identity)(sums + bias + addend) + residual
    ref.assert_equal(pk.conv(x, w, bias, addend=addend, activation=activation, residual=residual, **options), expected)
    pk.conv(x, w, bias, addend=addend, activation=activation, residual=residual, out=addend, **options)
    ref.assert_equal(addend, expected)


@every_form
def test_bits_do_not_depend_on_layouts_or_the_batch(form):
    x, w, options = layer(form)
    expected = pk.conv(x, w, 0.5, **options)
    for layout in OUT_LAYOUTS.values():
        out = layout(np.zeros_like(expected))
        assert pk.conv(layout(x), w, 0.5, out=out, **options) is out
        ref.assert_equal(out.astype(np.float32), expected)
    first = np.ascontiguousarray(np.moveaxis(x, -1, 1))
    ref.assert_equal(np.moveaxis(pk.conv(first, w, 0.5, axis=1, **options), 1, -1), expected)
    if "winograd" not in options:
        ref.assert_equal(pk.conv(x[-1], w, 0.5, **options), expected[-1])


@every_form
@pytest.mark.big
def test_bits_do_not_depend_on_threads(form):
    x, w, options = layer(form)
    x, results = np.tile(x[:1], (1, 7, 5, 1)), []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(pk.conv(x, w, **options))
    ref.assert_same_bits(results[0], results[1])
    ref.assert_same_bits(results[0], results[2])


@every_form
@pytest.mark.parametrize("types", [("float32", "float32"), ("float32", "int4"), ("uint8", "kept int8")], ids=str)
def test_next_to_a_protected_page(form, types):
    x, w, options = layer(form, *types)
    if types[1] == "int4":
        x[0, 0] = 3e38  # integer weights then take another path
    expected, bias = pk.conv(x, w, **options), np.zeros(len(w), np.int32 if x.dtype == np.uint8 else np.float32)
    for side in ("start", "end"):
        fences = [Fenced(array.nbytes) for array in (x, bias, expected)]
        placed = [
            fence.place(array, side) for fence, array in zip(fences, (x, bias, np.zeros_like(expected)), strict=True)
        ]
        ref.assert_equal(pk.conv(placed[0], w, placed[1], out=placed[2], **options), expected)
        fences[2].assert_rest_untouched()


@every_form
@pytest.mark.parametrize("odd", [np.nan, np.inf, 3e38])
def test_an_odd_value_reaches_only_its_own_windows(form, odd):
    x, w, options = layer(form)
    w = pk.pack(w[:] / 16)
    x[0, 0, 0, 0] = x[-1, -1, 3, 2] = odd
    exact, got = windows.conv(ref.real(x), held(w), **geometry_of(options)), pk.conv(x, w, **options)
    is_finite = np.isfinite(exact)
    ref.assert_equal(got[~is_finite], np.float32(exact[~is_finite]))
    ref.assert_within(got[is_finite], exact[is_finite], 1e-5 * (odd if np.isfinite(odd) else 1))


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("groups", [1, 8])
def test_float64_sums_do_not_narrow_integer_weights(name, groups):
    x, dtype = normal((9, 8), "float64"), pk.QuantType(np.int8, np.linspace(0.01, 0.02, 8), axis=0)
    weight = random((8, 8 // groups, 3), dtype)
    formula = partial(getattr(windows, name), groups=groups)
    assert_sums(getattr(pk, name)(x, weight, groups=groups), formula, x, ref.real(weight), computed="float64")


def test_out_may_be_x():
    x, w = normal((1, 20, 20, 16)), WEIGHTS["float32"]((16, 16, 3, 3))
    expected = pk.conv(x, w, padding=1, residual=x)
    ref.assert_equal(pk.conv(x, w, padding=1, residual=x, out=x), expected)


@pytest.mark.big
@pytest.mark.parametrize(
    "x_shape, shape, groups",
    [((20, 20, 3), (32, 3, 7, 7), 1), ((12, 12, 512), (32, 512, 3, 3), 1), ((50, 50, 32), (32, 1, 31, 31), 32)],
)
def test_errors_are_within_twice_numpys(x_shape, shape, groups):
    x, weight = normal(x_shape), normal(shape, seed=1)
    exact = windows.conv(ref.real(x), ref.real(weight), groups)
    unfolded = np.lib.stride_tricks.sliding_window_view(x, shape[2:], (0, 1))
    theirs = (
        np.tensordot(unfolded, weight, ((2, 3, 4), (1, 2, 3))) if groups == 1 else (unfolded * weight[:, 0]).sum((3, 4))
    )
    assert rms(pk.conv(x, weight, groups=groups) - exact) <= 2 * rms(theirs - exact)


@pytest.mark.big
@pytest.mark.parametrize("channels", [16, 64, 515, 2048])
def test_winograds_errors(channels):
    x, w = normal((1, 24, 24, channels)), pk.pack(normal((32, channels, 3, 3), seed=1))
    assert "winograd" in pk.plan(pk.conv, x, w, padding=1, winograd=True).implementation
    exact = windows.conv(ref.real(x), held(w), padding=1)
    assert rms(pk.conv(x, w, padding=1, winograd=True) - exact) <= 32 * ref.limits("float32")[0] * rms(exact)


@pytest.mark.parametrize("seed", SEEDS)
def test_winograd_on_random_geometries(seed):
    rng = np.random.default_rng(seed)
    sizes, (channels, outputs) = rng.integers(3, pick(45, 20), 2), rng.integers(24, pick(140, 70), 2)
    padding = tuple(map(tuple, rng.integers(0, 4, (2, 2))))
    x = normal((*windows.draw_batch(rng), *sizes, channels), rng.choice(["float32", "float32", "float16"]))
    w, (axis, place) = WEIGHTS[rng.choice(list(WEIGHTS))]((outputs, channels, 3, 3)), windows.draw_placement(rng, 2)
    got = pk.conv(place(x), w, padding=padding, axis=axis, winograd=True, dtype=np.float32)
    exact = windows.conv(ref.real(x), held(w), padding=padding)
    ref.assert_within(np.moveaxis(got, axis, -1), exact, 400 * ref.limits("float32")[0] * np.abs(exact).max())


@once
def test_plans_name_the_form():
    forms = {"depthwise": "channelwise", "small groups": "channelwise"}
    for form in FORMS:
        x, w, options = layer(form)
        plan = pickle.loads(pickle.dumps(pk.plan(pk.conv, pk.Spec(x.shape, x.dtype), w, **options)))
        assert f"/{forms.get(form, form if 'winograd' in form else 'direct')}:" in plan.implementation
        ref.assert_equal(plan(x, w), pk.conv(x, w, **options))
    x, w, options = layer("winograd 4x4")
    for unpacked in (w[:], pk.Spec(w.shape, np.float32)):  # the transform would not be repaid
        assert "direct" in pk.plan(pk.conv, x, unpacked, **options).implementation


@once
@every_form
def test_scratch_does_not_grow_with_the_image(form):
    (*_, channels), shape, options = FORMS[form]
    for dtype, side in itertools.product((np.float32, np.float16), (100, 10_000, 1_000_000)):
        plan = pk.plan(pk.conv, pk.Spec((side, side, channels), dtype), pk.pack(np.ones(shape, np.float32)), **options)
        assert plan.scratch_bytes < plan.threads * 3 << 20


def test_far_taps_need_no_large_patch():
    x, weight = normal((3000, 3000, 1)), normal((2, 1, 3, 3), seed=1)
    for options in {"dilation": 1499, "padding": 1}, {"stride": 1000, "padding": 1}:
        assert pk.plan(pk.conv, x, weight, **options).scratch_bytes < 1 << 20
        assert_sums(pk.conv(x, weight, **options), partial(windows.conv, **options), ref.real(x), ref.real(weight))
    far = 2**31 - 1
    got = pk.conv(x[:1, :1], weight, dilation=far, padding=far)
    ref.assert_equal(got, x[:1, :1] * weight[:, 0, 1, 1])


def test_empty_operands():
    bias = np.float32([1, 2])
    assert pk.conv(np.ones((0, 5, 3)), np.ones((2, 3, 3))).shape == (0, 3, 2)
    assert pk.conv(np.ones((5, 3)), np.ones((0, 3, 3))).shape == (3, 0)
    for dtype, groups in itertools.product(("float32", "int8"), (1, 2)):
        x, weight = np.ones((5, 0), dtype), np.ones((2, 0, 3), dtype)
        ref.assert_equal(pk.conv(x, weight, bias, groups=groups), np.tile(bias, (3, 1)))
        x, weight = np.ones((0, 2), dtype), np.ones((2, 2 // groups, 3), dtype)
        ref.assert_equal(pk.conv(x, weight, bias, groups=groups, padding=2), np.tile(bias, (2, 1)))


@once
@pytest.mark.parametrize("storage", WEIGHTS)
def test_weights_with_a_window_keep_their_values_and_pickle(storage):
    w, x = WEIGHTS[storage]((5, 7, 2, 3)), normal((6, 6, 7))
    opened = pickle.loads(pickle.dumps(w))
    assert opened.shape == (5, 7, 2, 3) and opened[1].shape == (7, 2, 3)
    ref.assert_same_bits(pk.conv(x, opened), pk.conv(x, w))
    ref.assert_equal(pk.pack(w, "float32")[:], w[:])
    if storage == "float32":
        ref.assert_equal(w[:], normal((5, 7, 2, 3), seed=1))


def stored_windows():
    """name: (weights, their real values). stored/packed-windows-2.pickle holds the weights, and is never remade."""
    real = values(3, 5, 2, 4)
    steps = pk.QuantizedArray(np.int8(real * 8), pk.QuantType(np.int8, [1, 2, 4], [0, 3, -5], axis=0))
    return {
        "1-D": (pk.pack(real[..., 0], "bfloat16"), real[..., 0]),
        "2-D": (pk.pack(steps), ref.real(steps)),
        "3-D": (pk.pack(real.reshape(3, 5, 2, 2, 2)), real.reshape(3, 5, 2, 2, 2)),
    }


@once
def test_stored_weights_with_a_window_open():
    opened = pickle.loads((STORED / "packed-windows-2.pickle").read_bytes())
    for name, (w, real) in stored_windows().items():
        assert repr(opened[name]) == repr(w)
        ref.assert_equal(opened[name][:], np.float32(real), name)


X, WEIGHT = np.ones((1, 8, 9, 3), np.float32), np.ones((4, 3, 3, 3), np.float32)


@once
@pytest.mark.parametrize(
    "call, message",
    [
        (partial(pk.conv, X.transpose(0, 3, 1, 2), WEIGHT), r"\(1, 3, 8, 9\).*NCHW, pass axis=1"),
        (partial(pk.conv, X, WEIGHT, axis=1), "NHWC"),
        (partial(pk.conv, X, WEIGHT[:3, :1]), "pass groups="),
        (partial(pk.conv, X, WEIGHT, axis=2), "axis=-1"),
        (partial(pk.conv, X, WEIGHT, axis=4), "out of bounds"),
        (partial(pk.conv, X[0, 0], WEIGHT), "2 spatial axes"),
        (partial(pk.conv, X, WEIGHT[:, :, 0, 0]), "call dense"),
        (partial(pk.conv, X, WEIGHT[:, :, :0]), "not empty"),
        (partial(pk.dense, X, WEIGHT), "call conv"),
        (partial(pk.conv, X, WEIGHT, np.ones(3)), r"bias has shape \(3,\)"),
        (partial(pk.conv, X, WEIGHT, addend=np.ones((8, 9, 4))), "addend"),
        (partial(pk.conv, X, WEIGHT, groups=3), "groups is 3"),
        (partial(pk.conv, X, WEIGHT, groups=0), "groups is 0"),
        (partial(pk.conv, X, WEIGHT, stride=0), "stride must be from 1"),
        (partial(pk.conv, X, WEIGHT, stride=2**64), "stride must be from 1"),
        (partial(pk.conv, X, WEIGHT, stride=(1, 1, 1)), "one for each axis"),
        (partial(pk.conv, X, WEIGHT, padding=-1), "padding must be from 0"),
        (partial(pk.conv, X, WEIGHT, padding=((1, 2, 3), 1)), r"\(before, after\)"),
        (partial(pk.conv, X, WEIGHT, padding="full"), '"valid" or "same"'),
        (partial(pk.conv, X, WEIGHT, padding=2**31 - 1), r"2\*\*59"),
        (partial(pk.conv, X, WEIGHT, dilation=4), r"\(9, 9\) entries.*\(8, 9\)"),
        (partial(pk.plan, pk.conv, pk.Spec((2**22 + 1, 1), "f2"), pk.Spec((1, 1, 2**22 + 1), "f2")), r"2\*\*22"),
        (partial(pk.conv_transpose, X, WEIGHT), r"\(channels, outputs / groups"),
        (partial(pk.conv_transpose, X, WEIGHT[:3], padding="same"), "as numbers"),
        (partial(pk.conv_transpose, X, WEIGHT[:3], padding=5), "less padding"),
        (partial(pk.conv_transpose, X, WEIGHT[:3], output_padding=1), "less than the stride"),
        (partial(pk.conv_transpose, X, WEIGHT[:3], stride=257), r"2\*\*16"),
    ],
)
def test_bad_input_is_refused_with_nothing_written(call, message):
    out = np.full((1, 6, 7, 4), 7, np.float32)
    with pytest.raises(ValueError, match=message):
        call(out=out)
    assert (out == 7).all()


@once
def test_settings_of_the_wrong_type():
    for options in {"stride": 1.5}, {"stride": None}, {"dilation": "same"}, {"stride": ((1, 1), 1)}, {"padding": None}:
        with pytest.raises(pk.UnsupportedError, match="whole number"):
            pk.conv(X, WEIGHT, **options)


@once
@pytest.mark.big
@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("seed", range(pick(45, 15)))
def test_dask_chunks_may_cut_the_image(name, seed):
    da = pytest.importorskip("dask.array")
    rng, x_shape, shape, options = draw_layer(seed, name == "conv_transpose")
    axis, place = windows.draw_placement(rng, len(shape) - 2)
    x, call = place(normal(x_shape)), partial(getattr(pk, name), weights=normal(shape, seed=1), axis=axis, **options)
    residual = call(x)
    bias = normal(residual.shape[axis], pk.QuantType(np.int8, 0.01) if seed % 2 else "float32", seed=2)
    lazy = call(da.from_array(x, [n // 3 + 1 for n in x.shape]), bias=bias, residual=da.from_array(residual, "auto"))
    assert isinstance(lazy, da.Array) and lazy.shape == residual.shape
    ref.assert_within(lazy.compute(), call(x, bias=bias, residual=residual), 1e-5 * np.abs(residual).max())


@once
@pytest.mark.big
def test_pytorch_agrees_and_its_tensors_are_taken():
    torch = pytest.importorskip("torch")
    x, weight, bias = (torch.from_numpy(normal(shape, "float64")) for shape in ((2, 6, 9, 10), (6, 3, 3, 4), 6))
    options = {"stride": (2, 3), "padding": (1, 2), "dilation": (2, 1), "groups": 2}
    for name, more in (("conv", {}), ("conv_transpose", {"output_padding": (1, 2)})):
        expected = getattr(torch.nn.functional, f"{name}2d")(x, weight, bias, **options, **more)
        ref.assert_within(
            np.asarray(getattr(pk, name)(x, weight, bias, axis=1, **options, **more)), expected.numpy(), 1e-13
        )
