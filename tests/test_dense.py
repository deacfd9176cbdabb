"""Dense layers, against float64 NumPy and exact integers."""

import itertools
import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import reference as ref
from memory import LAYOUTS, OUT_LAYOUTS, Fenced
from samples import FLOATS, HALVES, INTEGERS, pick, random, restore
from scipy import special
from threadpoolctl import threadpool_limits

import pykernels as pk
from pykernels._runtime import targets

OUTPUTS, INPUTS = 37, 83  # whole panels, groups and blocks, and part of one more
ROWS = [1, 2, 3, 5, 7, 13, *pick([200], [])]
BYTES = ["int8", "uint8"]
BYTE_PAIRS = [(x_type, weight_type) for x_type in BYTES for weight_type in BYTES]
QUANTIZED = pk.QuantType(np.uint8, 0.02, 120)


def normal(shape, dtype="float32", seed=0):
    return random(shape, dtype, seed, spread=1)


def per_row(storage, count):
    """A type with other parameters in each row. Its scales are powers of two, so products stay exact."""
    return pk.QuantType(storage, 2.0 ** -(5 + np.arange(count) % 4), random(count, storage, seed=9), axis=0)


def rounded(storage, group=32):
    return lambda shape: pk.pack(normal(shape, seed=1), storage, group=group)


def kept(dtype):
    """float64 weights get values that float32 holds, since `w[ids]` gives that type."""
    return lambda shape: pk.pack(normal(shape, seed=1).astype(dtype) if dtype in FLOATS else random(shape, dtype, 1))


FLOAT_WEIGHTS = {
    **{storage: rounded(storage) for storage in ["float32", *HALVES]},
    **{f"kept {dtype}": kept(dtype) for dtype in FLOATS},
}
INTEGER_WEIGHTS = {
    **{storage: rounded(storage) for storage in ("int8", "int4")},
    **{f"{storage} by {group}": rounded(storage, group) for storage in ("int8", "int4") for group in (64, None)},
    **{f"kept {dtype}": kept(dtype) for dtype in BYTES},
    "per tensor": lambda shape: pk.pack(random(shape, QUANTIZED, 1)),
    "per output": lambda shape: pk.pack(random(shape, per_row("int8", shape[0]), 1)),
}
WEIGHTS = FLOAT_WEIGHTS | INTEGER_WEIGHTS
# (weights, x's type, options): each way to make the products.
PATHS = {
    "float32": ("float32", "float32", {}),
    "float64": ("kept float64", "float64", {}),
    "halves": ("bfloat16", "float16", {}),
    "int4": ("int4", "float32", {}),
    "int4, rounded x": ("int4", "float32", {"quantize_input": True}),
    "int8, rounded x": ("int8", "float32", {"quantize_input": True}),
    "bytes": ("kept int8", "uint8", {}),
    "quantized": ("per output", QUANTIZED, {}),
}
MAIN_PATHS = pick(list(PATHS), ["float32", "int4, rounded x", "bytes"])


def packed(name, outputs=OUTPUTS, inputs=INPUTS):
    return WEIGHTS[name]((outputs, inputs))


def layer(path, rows, outputs=OUTPUTS, inputs=INPUTS):
    """A path's `dense` as a function of x, and an x for it."""
    name, dtype, options = PATHS[path]
    w = packed(name, outputs, inputs)
    return lambda x, **more: pk.dense(x, w, **options, **more), normal((rows, inputs), dtype)


def held(w):
    """The stored weights, in float64."""
    return ref.convert(w[np.arange(w.shape[0])])


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def assert_layer(got, x, w, bias=0.0, formula=None, residual=0.0, computed="float32"):
    """`got` is the layer's value, within the error of its sums and one rounding to its own type."""
    x, weight, bias, residual = ref.real(x), held(w), ref.real(bias), ref.real(residual)
    sums = x @ weight.T + bias
    exact = (formula(sums) if formula else sums) + residual
    if got.dtype.kind in "iu":
        ref.assert_steps(got, exact)
        return
    sizes = np.abs(x).sum(-1, keepdims=True) * np.abs(weight).max(initial=0) + np.abs(bias) + np.abs(residual)
    ref.assert_within(got, exact, 8 * ref.limits(computed)[0] * sizes + ref.ulp(exact, got.dtype) / 2)


def integer_sums(x, weight):
    return x.astype(np.int64) @ weight.astype(np.int64).T


def need_features():
    if not targets.features():
        pytest.skip("this CPU adds no 8-bit instruction (VNNI or sdot) to this target")


@pytest.fixture(params=["with features", "without features"])
def either_way(request, target):
    """Runs a test with the CPU's 8-bit instruction, and without."""
    if request.param == "with features":
        need_features()
    with nullcontext() if request.param == "with features" else targets.without_features():
        yield


both_ways = pytest.mark.usefixtures("either_way")


# Float products


@pytest.mark.parametrize("name", WEIGHTS)
def test_every_storage(name):
    w, bias = packed(name), normal(OUTPUTS, seed=2)
    for rows in ROWS:
        x = normal((rows, INPUTS), seed=rows)
        got = pk.dense(x, w, bias)
        assert got.dtype == np.float32
        assert_layer(got, x, w, bias)


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool", QUANTIZED, pk.QuantType(np.int16, 1e-4, 5)], ids=str)
def test_every_type_of_x(dtype):
    x = normal((7, INPUTS), dtype)
    if isinstance(dtype, str) and dtype in INTEGERS:
        x = random(x.shape, "uint8" if dtype[0] == "u" else "int8").astype(dtype)
    for name in pick(WEIGHTS, ["float32", "int4", "kept int8"]):
        w = packed(name)
        assert_layer(pk.dense(x, w), x, w)


@pytest.mark.parametrize("name", FLOAT_WEIGHTS)
def test_float64_x_is_not_narrowed(name):
    x, w, bias = normal((5, INPUTS), "float64"), packed(name), normal(OUTPUTS, "float64", 2)
    assert_layer(pk.dense(x, w, bias), x, w, bias, computed="float64")


def test_float64_weights_are_not_narrowed():
    w = pk.pack(np.array([[1 + 2.0**-40, -1]]))
    for dtype in ("float32", "float64"):
        ref.assert_equal(pk.dense(np.ones((1, 2), dtype), w), np.array([[2.0**-40]], dtype))


def test_a_float64_result_is_computed_in_float64():
    x, w = normal((5, INPUTS)), packed("float32")
    assert_layer(pk.dense(x, w, dtype=np.float64), x, w, computed="float64")


@both_ways
@pytest.mark.parametrize("name", pick(["float32", "kept float64", "float16", "int8", "int4", "per output"], ["int4"]))
def test_sizes_that_fit_no_tile(name):
    sizes = [(1, 1), (15, 3), (16, 32), (17, 33), (49, 65), *pick([(2, 31), (65, 127), (130, 257), (33, 2051)], [])]
    for outputs, inputs in sizes:
        w = packed(name, outputs, inputs)
        for rows, dtype in (1, "float32"), (13, "float32"), (1, QUANTIZED), (13, QUANTIZED):
            x = normal((rows, inputs), dtype)
            assert_layer(pk.dense(x, w), x, w)


@pytest.mark.big
@pytest.mark.parametrize("name", ["float32", "int4"])
@pytest.mark.parametrize("dtype", ["float32", "float16", QUANTIZED], ids=str)
def test_many_rows(name, dtype):
    x, w = normal((3001, 130), dtype), packed(name, 21, 130)
    assert_layer(pk.dense(x, w), x, w)


@pytest.mark.parametrize("name", ["float32", "int8", "int4", "kept int8"])
@pytest.mark.parametrize("dtype", ["float32", QUANTIZED], ids=str)
def test_empty(name, dtype):
    for rows, outputs, inputs in (0, 5, 7), (3, 0, 7), (3, 5, 0), (0, 0, 0):
        x, w, bias = normal((rows, inputs), dtype), packed(name, outputs, inputs), normal(outputs)
        for quantize_input in (False, True):
            ref.assert_equal(pk.dense(x, w, bias, quantize_input=quantize_input), np.tile(bias, (rows, 1)))


@pytest.mark.parametrize("leading", [(), (1, 1), (2, 3), (2, 1, 3, 2), (2, 0, 3)], ids=str)
def test_any_number_of_axes(leading):
    x, w, bias = normal((*leading, INPUTS)), packed("float32"), normal(OUTPUTS, seed=2)
    residual = normal((*leading, OUTPUTS), seed=3)
    assert_layer(pk.dense(x, w, bias, residual=residual), x, w, bias, residual=residual)


@pytest.mark.parametrize("dtype", [*FLOATS, *BYTES, QUANTIZED], ids=str)
def test_unpacked_weights(dtype):
    x, weight = normal((5, INPUTS)), normal((OUTPUTS, INPUTS), dtype, 1)
    assert_layer(pk.dense(x, weight), x, pk.pack(weight))


def test_lists():
    ref.assert_equal(pk.dense([1.0, 2.0], [[3.0, 4.0], [5.0, 6.0]], [0.5, 1.0]), np.array([11.5, 18.0]))


@pytest.mark.parametrize("name", pick(["float32", *HALVES, "int8", "int4", "per output"], ["float32"]))
@pytest.mark.parametrize(
    "rows, outputs, inputs", pick([(1, 400, 1024), (40, 99, 384), (13, 64, 4096)], [(13, 64, 384)])
)
def test_error_is_at_most_twice_numpys(name, rows, outputs, inputs):
    x, w = normal((rows, inputs)), packed(name, outputs, inputs)
    weight = w[np.arange(outputs)]
    exact = ref.convert(x) @ ref.convert(weight).T
    assert rms(pk.dense(x, w) - exact) <= 2 * rms(x @ weight.T - exact)


@pytest.mark.parametrize("inputs", pick([24, 32, 57, 136, 200, 300, 1000, 4096, 5000, 20_000], [32, 4096]))
@pytest.mark.parametrize(("rows", "outputs"), [(1, 1024), (1024, 1)])
def test_error_where_all_terms_have_one_sign(rows, outputs, inputs):
    x, weight = np.abs(normal((rows, inputs))), np.abs(normal((outputs, inputs), seed=1))
    exact = ref.convert(x) @ ref.convert(weight).T
    assert rms(pk.dense(x, weight) - exact) <= 2 * rms(x @ weight.T - exact)


@pytest.mark.parametrize("name", ["int8", "int4", "int8 by None", "per output"])
@pytest.mark.parametrize(("rows", "outputs"), [(1, OUTPUTS), (13, OUTPUTS), (70, 3)])
def test_a_huge_x_does_not_overflow_before_its_result(name, rows, outputs):
    x, w = normal((rows, INPUTS)), packed(name, outputs)
    x[0] *= 1e37 / np.abs(held(w)).max() / 4
    assert_layer(pk.dense(x, w), x, w)


@pytest.mark.parametrize("name", ["int8", "int4", "int8 by None"])
@pytest.mark.parametrize("power", [-100, -120, -126])
def test_quantize_input_keeps_a_tiny_x(name, power):
    x, w = np.rint(normal((5, INPUTS)) * 64) / 64, packed(name)
    got = ref.convert(pk.dense(x * np.float32(2.0**power), w, quantize_input=True)) * 2.0**-power
    exact = ref.convert(x) @ held(w).T
    assert rms(got - exact) <= 0.02 * rms(exact)


@pytest.mark.parametrize("name", ["float32", "kept float64", "int4"])
@pytest.mark.parametrize(("outputs", "inputs"), [(1, 1), (3, 3), (1, 7), (1, 1300), (5, 17), (8, 700), (64, 4)])
@pytest.mark.parametrize("rows", [128, 135])
def test_many_rows_with_few_weights_have_the_bits_of_lone_rows(name, outputs, inputs, rows):
    x = normal((rows, inputs), "float64" if name == "kept float64" else "float32")
    w = pickle.loads(pickle.dumps(packed(name, outputs, inputs)))
    got = pk.dense(x, w)
    assert_layer(got, x, w, computed=x.dtype.name)
    for other in (np.asfortranarray(x), np.repeat(x, 2, 1)[:, ::2], np.stack([x, x], 1)[:, 0]):
        ref.assert_same_bits(pk.dense(other, w), got)
    ref.assert_same_bits(pk.dense(np.stack([x[:77]] * 3, 1).swapaxes(0, 1), w)[2], got[:77])
    for row in (0, 64, -1) if name != "int4" else ():
        ref.assert_same_bits(got[row], pk.dense(x[row], w))


def test_nan_stays_in_its_row():
    call, x = layer("float32", 7)
    expected = call(x)
    x[2, -1] = expected[2] = np.nan
    ref.assert_equal(call(x), expected)


# Layouts


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_layouts_of_x(path):
    call, x = layer(path, 6)
    x = x.reshape(2, 3, INPUTS)
    expected = call(x)
    for name, layout in LAYOUTS.items():
        ref.assert_equal(call(restore(x, layout)), expected, name)
    broadcast = restore(x, lambda data: np.broadcast_to(data[:, :1], data.shape))
    ref.assert_equal(call(broadcast), expected[:, [0, 0, 0]])


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_layouts_of_out(path):
    call, x = layer(path, 6)
    x = x.reshape(2, 3, INPUTS)
    expected = call(x)
    for name, layout in OUT_LAYOUTS.items():
        out = layout(np.zeros_like(expected))
        assert call(x, out=out) is out
        ref.assert_equal(out, expected, name)


def test_layouts_of_bias_and_residual():
    call, x = layer("float32", 5)
    bias, residual = normal(OUTPUTS, seed=2), normal((5, OUTPUTS), seed=3)
    expected = call(x, bias=bias, residual=residual)
    for name, layout in LAYOUTS.items():
        ref.assert_equal(call(x, bias=layout(bias), residual=layout(residual)), expected, name)


@both_ways
@pytest.mark.parametrize("path", MAIN_PATHS)
def test_next_to_a_protected_page(path):
    of_x, of_bias, of_out = Fenced(), Fenced(), Fenced()
    bias = normal(OUTPUTS, seed=2)
    for rows in (1, 7):
        call, x = layer(path, rows)
        expected = call(x, bias=bias)
        for side in ("start", "end"):
            out = of_out.place(np.zeros_like(expected), side)
            call(restore(x, partial(of_x.place, side=side)), bias=of_bias.place(bias, side), out=out)
            ref.assert_equal(out, expected, side)
            of_out.assert_rest_untouched()


OVERLAPS = {
    "same": lambda whole: (whole[1:], whole[1:]),
    "a row later": lambda whole: (whole[:-1], whole[1:]),
    "a row earlier": lambda whole: (whole[1:], whole[:-1]),
    "reversed": lambda whole: (whole[1:], whole[:0:-1, ::-1]),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("path", ["float32", "int4, rounded x"])
def test_out_overlaps_an_operand(path, overlap):
    for rows in (1, pick(200, 7)):
        call, other = layer(path, rows, 150, 150)
        for roles in ["x"], ["residual"], ["x", "residual"]:
            operand, out = OVERLAPS[overlap](normal((rows + 1, 150), seed=3))
            expected = call(**{"x": other, **dict.fromkeys(roles, operand.copy())})
            call(**{"x": other, **dict.fromkeys(roles, operand)}, out=out)
            ref.assert_equal(out, expected, str(roles))


def test_out_holds_the_bias_and_a_broadcast_residual():
    call, x = layer("float32", 13)
    out = normal((13, OUTPUTS), seed=3)
    expected = call(x, bias=out[0].copy(), residual=out[1].copy())
    ref.assert_equal(call(x, bias=out[0], residual=out[1], out=out), expected)


# The epilogue

GAIN = np.linspace(-1, 1, OUTPUTS, dtype=np.float32)
ACTIVATIONS = {
    "none": (None, None),
    "relu": (pk.relu, lambda y: np.maximum(y, 0)),
    "gelu": (pk.gelu, lambda y: y * special.ndtr(y)),
    "silu": (pk.silu, lambda y: y * special.expit(y)),
    "tanh": (pk.tanh, np.tanh),
    "fused": (pk.fuse(lambda y: pk.leaky_relu(y, 0.25) - 1), lambda y: np.maximum(y, y / 4) - 1),
    "captured": (pk.fuse(lambda y: pk.relu(y) * GAIN), lambda y: np.maximum(y, 0) * GAIN),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("weights, dtype", [("float32", "float32"), ("int4", "float32"), ("per output", QUANTIZED)])
def test_bias_activation_and_residual(name, weights, dtype):
    (activation, formula), w, bias = ACTIVATIONS[name], packed(weights), normal(OUTPUTS, seed=2)
    for rows in (1, pick(200, 7)):
        x, residual = normal((rows, INPUTS), dtype), normal((rows, OUTPUTS), seed=3)
        assert_layer(pk.dense(x, w, bias, activation=activation, residual=residual), x, w, bias, formula, residual)


@pytest.mark.parametrize("shape", [(), (OUTPUTS,), (3, 1), (2, 1, OUTPUTS)], ids=str)
def test_residual_broadcasts(shape):
    x, w = normal((2, 3, INPUTS)), packed("float32")
    for dtype in ("float32", "float16", QUANTIZED):
        residual = normal(shape, dtype, 3)
        assert_layer(pk.dense(x, w, residual=residual), x, w, residual=residual)


STAGES = {
    "plain": (None, lambda h: h),
    "relu": (pk.relu, lambda h: np.maximum(h, 0)),
    "clip": (lambda h: pk.clip(h, -0.5, 2), lambda h: np.clip(h, -0.5, 2)),
    "tanh": (np.tanh, pk.tanh),
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("path", ["float32", "float64", "int4", "int8, rounded x"])
@pytest.mark.parametrize(
    ("rows", "outputs", "inputs"), pick([(1, 70, 9), (5, 64, 64), (20, 96, 600), (31, 115, 35)], [(14, 80, 523)])
)
def test_each_output_stage_has_the_bits_of_its_separate_steps(stage, path, rows, outputs, inputs):
    (dense, x), (activation, formula) = layer(path, rows, outputs, inputs), STAGES[stage]
    x[-1, 0], sums = np.nan, dense(x)
    sums[-1] = np.nan
    shapes = {"bias": [outputs], "addend": [(rows, outputs), (rows, 1)], "residual": [(rows, outputs), outputs]}
    for chosen in itertools.product(*([None, *each] for each in shapes.values())):
        given = {k: normal(shape, x.dtype, i) for i, (k, shape) in enumerate(zip(shapes, chosen, strict=True)) if shape}
        expected = formula(sums + given.get("bias", 0) + given.get("addend", 0)) + given.get("residual", 0)
        ref.assert_equal(dense(x, activation=activation, **given), expected)
        ref.assert_equal(dense(x, activation=activation, **given, out=np.asfortranarray(sums.copy())), expected)
        for own in (each for each in given.values() if each.shape == sums.shape):
            ref.assert_equal(dense(x, activation=activation, **given, out=own), expected)
            break


def test_an_addend_of_any_type():
    x, weight = random((5, INPUTS), "uint8"), random((OUTPUTS, INPUTS), "int8", 1)
    addend = random((5, OUTPUTS), "int16", 2)
    exact = np.maximum(integer_sums(x, weight) + addend, 0)
    ref.assert_equal(pk.dense(x, weight, addend=addend, activation=pk.relu), exact.astype(np.int32))
    x, w, addend = normal((5, INPUTS)), packed("float32"), random((5, 1), QUANTIZED)
    assert_layer(pk.dense(x, w, addend=addend, activation=np.tanh), x, w, addend, np.tanh)
    with pytest.raises(ValueError, match="addend has shape"):
        pk.dense(x, w, addend=np.ones((2, 5, OUTPUTS)))


def test_a_captured_array_is_read_at_each_call():
    x, w, gain = normal((5, INPUTS)), packed("float32"), GAIN.copy()
    activation = pk.fuse(lambda y: y * gain)
    first = pk.dense(x, w, activation=activation)
    gain *= 2
    ref.assert_equal(pk.dense(x, w, activation=activation), 2 * first)


@pytest.mark.parametrize("dtype", HALVES)
def test_rounded_once(dtype):
    x, w = normal((13, INPUTS), dtype), packed(dtype)
    bias, residual = normal(OUTPUTS, dtype, 2), normal((13, OUTPUTS), dtype, 3)
    activation, formula = ACTIVATIONS["silu"]
    call = partial(pk.dense, x, w, bias, activation=activation, residual=residual)
    assert_layer(call(), x, w, bias, formula, residual)
    ref.assert_equal(call(), call(dtype=np.float32).astype(dtype))


@pytest.mark.parametrize(
    "dtype, name, options, expected",
    [
        *((dtype, name, {}, dtype) for dtype in FLOATS for name in ("float16", "kept float64", "int4", "kept int8")),
        ("float16", "int8", {"quantize_input": True}, "float16"),
        ("float16", "float32", {"bias": np.ones(OUTPUTS, np.float32)}, "float16"),
        ("float32", "float32", {"dtype": np.float16}, "float16"),
        (QUANTIZED, "float16", {}, "float32"),
        (QUANTIZED, "kept int8", {}, "float32"),
        ("int8", "per tensor", {}, "float32"),
        ("int8", "float32", {}, "float32"),
        ("int8", "kept uint8", {}, "int32"),
        ("int16", "kept int8", {}, "int32"),
        ("uint8", "kept int8", {"bias": np.ones(OUTPUTS, np.int32)}, "int32"),
        ("uint8", "kept int8", {"bias": np.ones(OUTPUTS, np.float32)}, "float32"),
    ],
)
def test_result_type(dtype, name, options, expected):
    assert pk.dense(normal((2, INPUTS), dtype), packed(name), **options).dtype == np.dtype(expected)


# Integer products


def test_features_can_be_switched_off(capsys):
    need_features()
    before = list(targets.features())
    pk.show_config()
    (line,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("features:"))
    assert all(feature in line for feature in before)
    with targets.without_features():
        assert not targets.features()
    assert list(targets.features()) == before


@both_ways
@pytest.mark.parametrize("x_type, weight_type", BYTE_PAIRS)
def test_sums_of_bytes_are_exact(x_type, weight_type):
    weight, bias = random((OUTPUTS, INPUTS), weight_type, 1), random(OUTPUTS, "int32", 2) // 2
    w = pk.pack(weight)
    for rows in ROWS:
        x = random((rows, INPUTS), x_type, rows)
        ref.assert_equal(pk.dense(x, w, bias), (integer_sums(x, weight) + bias).astype(np.int32))


def range_ends(dtype, length):
    """Rows of the lowest value, of the highest, of both in turns, and of both at random."""
    ends = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    choices = [np.zeros(length, int), np.ones(length, int), np.arange(length) % 2, random(length, "uint8") % 2]
    return ends[np.array(choices)]


@both_ways
@pytest.mark.parametrize("length", [INPUTS, pytest.param(70_000, marks=pytest.mark.big)])
@pytest.mark.parametrize("x_type, weight_type", BYTE_PAIRS)
def test_bytes_at_both_ends_of_their_range(x_type, weight_type, length):
    x, weight = range_ends(x_type, length), range_ends(weight_type, length)
    w, sums = pk.pack(weight), integer_sums(x, weight)
    ref.assert_equal(pk.dense(x, w), ref.saturate(sums, np.int32))
    ref.assert_equal(pk.dense(x[1], w), ref.saturate(sums[1], np.int32))
    for dtype in (np.int64, np.float64):
        ref.assert_equal(pk.dense(x, w, dtype=dtype), sums.astype(dtype))
    bias = ref.saturate(-sums[1], np.int32)  # brings sums that int32 cannot hold back within its range
    ref.assert_equal(pk.dense(x, w, bias), ref.saturate(sums + bias, np.int32))


@both_ways
@pytest.mark.big
@pytest.mark.parametrize("x_type, weight_type", BYTE_PAIRS)
def test_long_sums_with_zero_points_at_the_ends(x_type, weight_type):
    x, weight = (
        pk.QuantizedArray(range_ends(dtype, 70_000), pk.QuantType(dtype, 1, zero_point))
        for dtype, zero_point in ((x_type, np.iinfo(x_type).min), (weight_type, np.iinfo(weight_type).max))
    )
    ref.assert_equal(pk.dense(x, pk.pack(weight), dtype=np.float64), ref.real(x) @ ref.real(weight).T)


@both_ways
@pytest.mark.parametrize("x_type", BYTES)
@pytest.mark.parametrize("inputs", [1, 33, 300])
@pytest.mark.parametrize("excess", [0, 1])
def test_pairs_of_weights_at_the_edge_of_saturation(x_type, inputs, excess):
    """Where no pair has |a| + |b| over 128, a shorter sequence of instructions is used."""
    first = np.arange(-128, 128)[:, None]
    second = np.where(first < 0, -1, 1) * np.minimum(128 - abs(first), 127)
    weight = np.tile(np.hstack([first, second]), inputs)[:, :inputs].astype(np.int8)
    weight[200, -2:] += excess
    ends = np.iinfo(x_type)
    x = np.vstack([np.full((2, inputs), [[ends.min], [ends.max]]), random((7, inputs), x_type)]).astype(x_type)
    ref.assert_equal(pk.dense(x, pickle.loads(pickle.dumps(pk.pack(weight)))), integer_sums(x, weight).astype(np.int32))
    shifted = pk.QuantizedArray(weight, pk.QuantType(np.int8, 1, 5))
    ref.assert_equal(pk.dense(x, shifted, dtype=np.float64), ref.convert(x) @ (weight.T - 5.0))
    rounded = pk.dense(np.full(inputs, 127, np.float32), weight, quantize_input=True)
    ref.assert_equal(rounded, (127 * weight.sum(1)).astype(np.float32))


def test_exact_sums_meet_a_wide_residual_or_bias_unrounded():
    x, total = np.full((1, 1041), 127, np.int8), 1041 * 127 * 127
    assert pk.dense(x, x, residual=np.int32([-total]), dtype=np.int16) == 0
    assert pk.dense(x, x, np.float64([-total])) == 0


@pytest.mark.big
@pytest.mark.parametrize("storage", ["float32", "int4"])
def test_error_of_very_long_rows(storage):
    x, w = normal((8, 300_000)), pk.pack(normal((16, 300_000), seed=1), storage)
    exact = ref.real(x) @ held(w).T
    got = pk.dense(x, w)
    assert rms(got - exact) <= 2 * rms(x @ w[:].T - exact)
    ref.assert_same_bits(pk.dense(x[2], w), got[2])


@pytest.mark.once
def test_a_plan_refuses_weights_with_other_scales():
    x, weight = np.ones((2, 64), np.int8), np.ones((3, 64), np.int8)
    for group in (32, None):
        with pytest.raises(ValueError, match="another plan"):
            pk.plan(pk.dense, x, pk.pack(weight))(x, pk.pack(0.3 * weight, "int8", group=group))


@pytest.mark.once
def test_dask_shares_equal_weights_and_cuts_an_activations_arrays():
    x, w = pytest.importorskip("dask.array").ones((10, INPUTS), chunks=3), packed("int8")
    assert pk.dense(x, w).name == pk.dense(x, w).name
    gains = normal((10, OUTPUTS))
    lazy = pk.dense(x, w, activation=pk.fuse(lambda y: y * gains))
    ref.assert_equal(lazy.compute(), pk.dense(x.compute(), w) * gains)


@both_ways
def test_saturates_once():
    x, weight = np.int8([[100, 100], [-100, -100]]), np.int8([[100, 100], [-100, -100], [1, 0]])
    bias = np.int32([2**31 - 1, -(2**31), 7])
    for dtype in (np.int32, np.int16, np.uint8):
        ref.assert_equal(pk.dense(x, weight, bias, dtype=dtype), ref.saturate(integer_sums(x, weight) + bias, dtype))


@both_ways
@pytest.mark.parametrize("x_type, weight_type", BYTE_PAIRS)
def test_zero_points_scales_and_a_bias_in_steps(x_type, weight_type):
    """Every value here is a power of two times an integer below 2^24, so float32 holds it."""
    rows, bias = pick(200, 7), random(OUTPUTS, "int16", 2).astype(np.int32)
    for of_weight in pk.QuantType(weight_type, 2**-6, 101), per_row(weight_type, OUTPUTS):
        weight = random((OUTPUTS, INPUTS), of_weight, 1)
        w = pk.pack(weight)
        for of_x in pk.QuantType(x_type, 2**-3, 7), per_row(x_type, rows):
            x = random((rows, INPUTS), of_x)
            sums = ref.real(x) @ ref.real(weight).T
            step = ref.quant_parameters(of_x, 2)[0] * ref.quant_parameters(of_weight, 2)[0].T
            ref.assert_equal(pk.dense(x, w), sums.astype(np.float32))
            ref.assert_equal(pk.dense(x, w, bias), (sums + bias * step).astype(np.float32))


@both_ways
@pytest.mark.parametrize("name", INTEGER_WEIGHTS)
def test_quantized_x_with_every_integer_storage(name):
    w, bias = packed(name), normal(OUTPUTS, seed=2)
    for rows in pick(ROWS, [1, 7]):
        x = random((rows, INPUTS), per_row("int8", rows))
        assert_layer(pk.dense(x, w, bias), x, w, bias)


@both_ways
@pytest.mark.parametrize(
    "result",
    [
        pk.QuantType(np.int8, 0.3, -5),
        pk.QuantType(np.uint8, 0.11, 130),
        pk.QuantType(np.int16, 0.01),
        pk.QuantType(np.int8, np.linspace(0.1, 0.5, OUTPUTS), axis=1),
    ],
    ids=["int8", "uint8", "int16", "per output"],
)
def test_quantized_result(result):
    x, weight = random((13, INPUTS), QUANTIZED), random((OUTPUTS, INPUTS), per_row("int8", OUTPUTS), 1)
    w, bias = pk.pack(weight), normal(OUTPUTS, seed=2)
    exact = ref.real(x) @ ref.real(weight).T + bias
    got = pk.dense(x, w, bias, dtype=result)
    assert got.dtype == result
    ref.assert_steps(got, exact)
    assert pk.dense(x, w, bias, activation=pk.relu, out=got) is got
    ref.assert_steps(got, np.maximum(exact, 0))


# quantize_input


@both_ways
@pytest.mark.parametrize("name", INTEGER_WEIGHTS)
def test_quantize_input_is_within_half_a_step(name):
    w = packed(name)
    weight = held(w)
    for rows in pick(ROWS, [1, 7]):
        x = normal((rows, INPUTS)) * np.float32(10.0 ** (np.arange(rows) % 7 * 3 - 9))[:, None]
        largest, exact = ref.convert(np.abs(x).max(1, keepdims=True)), ref.convert(x) @ weight.T
        got = pk.dense(x, w, quantize_input=True)
        ref.assert_within(got, exact, 0.501 * largest / 127 * np.abs(weight).sum(1))
        assert rms((got - exact) / largest) < 0.02 * rms(exact / largest)


@both_ways
@pytest.mark.parametrize("storage", ["int8", "int4"])
def test_an_outlier_spoils_only_its_group(storage):
    x, weight = normal((5, INPUTS)), normal((OUTPUTS, INPUTS), seed=1)
    x[:, 0], weight[:, :32] = 1e4, 0
    w = pk.pack(weight, storage)
    exact = x @ held(w).T
    assert rms(pk.dense(x, w, quantize_input=True) - exact) < 0.02 * rms(exact)


@both_ways
@pytest.mark.parametrize("name", ["int8", "int4", "int8 by None", "per output"])
def test_quantize_input_on_special_rows(name):
    x, w, bias = normal((7, INPUTS)), packed(name), normal(OUTPUTS, seed=2)
    expected = pk.dense(x, w, bias, quantize_input=True)
    x[1, 0], x[3, 40], x[4, -1], x[5] = np.nan, np.inf, -np.inf, 0
    expected[[1, 3, 4]], expected[5] = np.nan, bias
    ref.assert_equal(pk.dense(x, w, bias, quantize_input=True), expected)


@pytest.mark.parametrize("name", FLOAT_WEIGHTS)
def test_quantize_input_changes_nothing_on_float_weights(name):
    x, w = normal((5, INPUTS)), packed(name)
    ref.assert_same_bits(pk.dense(x, w, quantize_input=True), pk.dense(x, w))


# The same bits

# Float x on integer weights has no such promise.
BATCH_PATHS = [path for path in MAIN_PATHS if path != "int4"]


@both_ways
@pytest.mark.parametrize("path", BATCH_PATHS)
def test_a_row_does_not_depend_on_its_batch(path):
    call, x = layer(path, pick(200, 16), pick(70, OUTPUTS), pick(1100, INPUTS))
    whole = call(x)
    for rows in ROWS[:6]:
        ref.assert_same_bits(call(x[3 : 3 + rows]), whole[3 : 3 + rows], f"{rows} rows")
    ref.assert_same_bits(call(x[-1]), whole[-1])


@both_ways
@pytest.mark.parametrize("path", BATCH_PATHS)
@pytest.mark.parametrize("outputs", pick([10, 24, 2100], [10]))
def test_narrow_and_wide_layers_give_a_lone_row_its_bits_in_a_batch(path, outputs):
    call, x = layer(path, 14, outputs)
    ref.assert_same_bits(call(x[3:4]), call(x)[3:4])


@pytest.mark.big
@pytest.mark.parametrize("path", PATHS)
def test_bits_do_not_depend_on_the_thread_count(path):
    layers = [layer(path, *sizes) for sizes in ((1, 1001, 700), (200, 70, 300))]
    results = []
    for threads in (1, 2, 3):
        with threadpool_limits(threads):
            results.append(np.concatenate([call(x).ravel() for call, x in layers]))
    for got in results[1:]:
        ref.assert_same_bits(got, results[0])


# Plans, Dask and fusion


@pytest.mark.parametrize("path", MAIN_PATHS)
def test_plan(path):
    name, dtype, options = PATHS[path]
    x, w, bias = normal((5, INPUTS), dtype), packed(name), normal(OUTPUTS, seed=2)
    expected = pk.dense(x, w, bias, activation=pk.relu, **options)
    plan = pk.plan(pk.dense, pk.Spec(x.shape, x.dtype), w, bias, activation=pk.relu, **options)
    assert (plan.shape, plan.dtype) == (expected.shape, expected.dtype)
    ref.assert_equal(plan(x, w, bias), expected)
    ref.assert_equal(plan(x, w, bias, out=np.zeros_like(expected)), expected)
    with pytest.raises(ValueError):
        plan(x[:4], w, bias)


def test_plan_raises_what_the_call_would():
    with pytest.raises(ValueError, match="transpos"):
        pk.plan(pk.dense, pk.Spec((5, OUTPUTS), np.float32), packed("float32"))


def test_scratch_does_not_grow_with_the_rows():
    w = packed("int4")
    plans = [pk.plan(pk.dense, pk.Spec((n, INPUTS), np.float16), w, quantize_input=True) for n in (10**6, 10**8)]
    assert plans[0].scratch_bytes == plans[1].scratch_bytes


@pytest.mark.once
@pytest.mark.big
@pytest.mark.parametrize("chunks", [(4, 200), (4, 64)], ids=["whole rows", "split rows"])
@pytest.mark.parametrize("prepare", [pk.pack, np.asarray], ids=["packed", "unpacked"])
def test_dask(chunks, prepare):
    da, callbacks, cloudpickle = map(pytest.importorskip, ("dask.array", "dask.callbacks", "cloudpickle"))
    x, w = normal((13, 200)), prepare(normal((300, 200), seed=1))
    options = {"bias": normal(300, seed=2), "activation": pk.relu, "residual": normal((13, 300), seed=3)}
    computed = []
    with callbacks.Callback(start=computed.append):
        lazy = pk.dense(da.from_array(x, chunks), w, **options)
    assert isinstance(lazy, da.Array) and not computed
    assert (lazy.chunks, lazy.dtype) == (((4, 4, 4, 1), (300,)), np.float32)
    assert sum(len(cloudpickle.dumps(task)) > w.nbytes // 2 for task in dict(lazy.__dask_graph__()).values()) == 1
    ref.assert_equal(lazy.compute(scheduler="sync"), pk.dense(x, w, **options))


def test_refused_inside_fuse():
    w = packed("float32")
    with pytest.raises(pk.UnsupportedError, match="activation="):
        pk.fuse(lambda x: pk.relu(pk.dense(x, w)))(normal((5, INPUTS)))


# Refusals

EITHER = ValueError, pk.UnsupportedError
REFUSALS = {
    "short x": ({"x": normal((5, INPUTS - 1))}, ValueError, str(INPUTS - 1)),
    "0-d x": ({"x": np.float32(1)}, ValueError, None),
    "complex x": ({"x": np.ones((5, INPUTS), complex)}, pk.UnsupportedError, "complex"),
    "masked x": ({"x": np.ma.masked_less(normal((5, INPUTS)), 0)}, pk.UnsupportedError, "(?i)mask"),
    "transposed weights": ({"weights": normal((INPUTS, OUTPUTS))}, ValueError, "transpos"),
    "1-D weights": ({"weights": normal(INPUTS)}, ValueError, None),
    "3-D weights": ({"weights": normal((1, OUTPUTS, INPUTS))}, ValueError, None),
    "complex weights": ({"weights": np.ones((OUTPUTS, INPUTS), complex)}, pk.UnsupportedError, "complex"),
    "long bias": ({"bias": normal(OUTPUTS + 1)}, ValueError, "bias"),
    "long residual": ({"residual": normal((6, OUTPUTS))}, ValueError, "residual"),
    "row function": ({"activation": pk.softmax}, EITHER, "activation"),
    "fused row function": ({"activation": pk.fuse(lambda y: pk.rms_norm(y) + 1)}, EITHER, "activation"),
    "no function": ({"activation": "relu"}, EITHER, "activation"),
    "out's shape": ({"out": np.ones((5, OUTPUTS + 1), np.float32)}, ValueError, "out"),
    "integer out": ({"out": np.ones((5, OUTPUTS), np.int32)}, pk.UnsupportedError, "dtype"),
    "read-only out": ({"out": LAYOUTS["read-only"](np.ones((5, OUTPUTS), np.float32))}, ValueError, None),
}


def assert_refused(changes, error, message=None):
    arguments = {"x": normal((5, INPUTS)), "weights": packed("float32"), "out": np.ones((5, OUTPUTS), np.float32)}
    arguments |= changes
    with pytest.raises(error, match=message):
        pk.dense(**arguments)
    assert (arguments["out"] == 1).all()


@pytest.mark.once
@pytest.mark.parametrize("name", REFUSALS)
def test_refusals_write_nothing(name):
    assert_refused(*REFUSALS[name])


@pytest.mark.once
def test_transposed_packed_weights_get_the_hint():
    assert_refused({"weights": packed("int4", INPUTS, OUTPUTS)}, ValueError, "transpos")


@pytest.mark.once
@pytest.mark.big
@pytest.mark.parametrize("library", ["pandas", "xarray"])
def test_labelled_operands_are_refused(library):
    module = pytest.importorskip(library)
    shapes = {"x": (5, INPUTS), "weights": (OUTPUTS, INPUTS), "bias": (OUTPUTS,), "residual": (5, OUTPUTS)}
    for name, shape in shapes.items():
        kind = "DataArray" if library == "xarray" else "Series" if name == "bias" else "DataFrame"
        assert_refused({name: getattr(module, kind)(normal(shape))}, pk.UnsupportedError)


@pytest.mark.slow
@pytest.mark.big
@pytest.mark.once
def test_weights_of_over_two_gigabytes():
    outputs, inputs = 2**16 + OUTPUTS, 2**15
    line, x = random(outputs + inputs - 1, "int8", 1), random(inputs, "int8")
    w = pk.pack(np.lib.stride_tricks.sliding_window_view(line, inputs))  # each row starts one byte later
    assert w.nbytes > 2**31
    sums = np.correlate(ref.convert(line), ref.convert(x))
    ref.assert_equal(pk.dense(x, w), sums.astype(np.int32))
    ref.assert_equal(pk.dense(ref.convert(x), w), sums)


def test_no_inputs_with_quantize_input():
    w = pk.pack(np.zeros((65, 0), "f4"), "int8", group=None)
    for size in (20_000, 50_000, 70_000):
        np.full(size, np.nan, "f4")  # the scratch may get this memory
        assert not pk.dense(np.zeros((33, 0), "f4"), w, quantize_input=True).any()
