"""Fused functions: their values, types and refusals."""

import operator
import pickle
import tracemalloc

import numpy as np
import pytest
import reference as ref
from calls import Q8, Q16, QU8
from hypothesis import given, settings
from hypothesis import strategies as st
from memory import LAYOUTS
from samples import pick, random
from test_norms import NORMS, assert_norm, exact

import pykernels as pk

once = pytest.mark.once
bias_gelu = pk.fuse(lambda x, b: pk.gelu(x + b))


@pk.fuse
def scaled(x, factor=2.0, shift=0.5):
    """Has defaults."""
    return x * factor + shift


@pk.fuse
def total(*terms):
    return sum(terms[1:], terms[0])


# Random expressions. A tree is an argument's position, a float, or (name, *trees).

ACTIVATIONS = ["abs", "relu", "bounded_relu", "leaky_relu", "sigmoid", "tanh", "softplus", "silu", "gelu", "elu", "erf"]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ROWS = ["softmax", "log_softmax", *NORMS]
SHAPES = [(1, 1), (7, 3), (40, 5), (3, 83), (70, 130), (2, 5000)]
TYPES = ["float32"] * 4 + ["float64", "float16", "bfloat16", "int8", "bool", Q8, QU8, Q16]


def trees(names):
    def grow(inner):
        other = inner | st.sampled_from([0.5, -1.25, 3.0])
        return st.one_of(
            st.tuples(st.sampled_from(names), inner),
            st.tuples(st.sampled_from([*OPERATORS, "maximum", "minimum", "ratio"]), inner, other),
            st.tuples(st.sampled_from(list(OPERATORS)), other, inner),
            st.tuples(st.just("where"), inner, other),
            st.tuples(st.just("reuse"), inner),
        )

    return st.recursive(st.integers(0, 2), grow, max_leaves=8)


def build(tree, arguments):
    if not isinstance(tree, tuple):
        return arguments[tree] if isinstance(tree, int) else tree
    name, *parts = tree
    a, b = (*(build(part, arguments) for part in parts), None)[:2]
    if name in OPERATORS:
        return OPERATORS[name](a, b)
    if name in ROWS:  # the first argument fills the last axis
        return getattr(pk, name)(a + arguments[0], **({"eps": 1.0} if name in NORMS else {}))
    if name == "ratio":
        return a / (1 + abs(b))
    if name == "where":
        return pk.where(arguments[1] > 0.125, a, b)
    if name == "reuse":
        return -a * pk.sigmoid(a) + a
    return getattr(pk, name)(*(a, b)[: len(parts)])


def evaluate(tree, arguments, eps):
    """The value in float64, and a bound on the error that grows by each step's own and its slope."""
    if not isinstance(tree, tuple):
        value = arguments[tree] if isinstance(tree, int) else np.float64(tree)
        return value, eps * np.abs(value)
    name, *parts = tree
    if name == "reuse":
        return evaluate(("+", ("*", ("-", 0.0, *parts), ("sigmoid", *parts)), *parts), arguments, eps)
    if name in ROWS:
        x, error = evaluate(("+", *parts, 0), arguments, eps)
        error = error.max(-1, keepdims=True)
        if name in NORMS:
            value = exact(name, x, eps=1.0).astype(np.float64)
            error = error * np.sqrt(x.shape[-1] if name == "l2_normalize" else 1)
            return value, (2 * error + 8 * eps) * (1 + abs(value))
        value, bound = (part.astype(np.float64) for part in ref.softmax_family(x)[name])
        carried = 2 * error if name == "log_softmax" else np.fmin(value * np.expm1(2 * error), 1)
        return value, np.nan_to_num(bound) * eps + carried + 1e-37
    (a, a_error), (b, b_error) = (*(evaluate(part, arguments, eps) for part in parts), (0, 0))[:2]
    if name in ACTIVATIONS:
        value = ref.ACTIVATIONS[name].exact(a)
        return value, 1.2 * a_error + 4 * eps * np.abs(value) + 1e-37
    if name == "ratio":
        value = a / (1 + abs(b))
        return value, a_error + abs(value) * (b_error + 2 * eps)
    value = np.where(arguments[1] > 0.125, a, b) if name == "where" else {**OPERATORS, **ref.SELECTIONS}[name](a, b)
    error = abs(a) * b_error + abs(b) * a_error + a_error * b_error if name == "*" else a_error + b_error
    return value, error + eps * abs(value)


@pytest.mark.parametrize("names", [ACTIVATIONS, ROWS + ACTIVATIONS[:2]], ids=["elementwise", "rows"])
@settings(max_examples=pick(100, 4))
@given(data=st.data())
@ref.quiet
def test_random_expressions(names, data):
    tree = ("+", data.draw(trees(names)), ("*", 0.0, ("+", 0, ("+", 1, 2))))  # brings in every argument's type
    tree = data.draw(st.sampled_from([tree, tree[1]]))
    rows, n = data.draw(st.sampled_from(pick(SHAPES, SHAPES[:4])))
    shapes = [(rows, n), *(data.draw(st.sampled_from([(rows, n), (n,), (rows, 1), ()])) for _ in range(2))]
    arguments = [random(shape, data.draw(st.sampled_from(TYPES)), seed) for seed, shape in enumerate(shapes)]
    if not isinstance(arguments[0], pk.QuantizedArray):
        arguments[0] = LAYOUTS[data.draw(st.sampled_from(list(LAYOUTS)))](arguments[0])
    fused = pk.fuse(lambda *symbols: build(tree, symbols))

    got = np.asarray(fused(*arguments))
    value, bound = evaluate(tree, [ref.real(x) for x in arguments], ref.limits(ref.compute_type(got.dtype))[0])
    bound = bound + (ref.ulp(value, got.dtype) if got.itemsize == 2 else 0)
    ref.assert_within(got, value, bound, str(tree))
    for i, x in enumerate(arguments):
        if isinstance(x, np.ndarray) and (x.shape, x.dtype) == (got.shape, got.dtype):
            copy = x.copy()
            assert fused(*arguments[:i], copy, *arguments[i + 1 :], out=copy) is copy
            ref.assert_within(copy, value, bound, f"{tree} into argument {i}")


# Elementwise


@pytest.mark.parametrize("name", ref.ACTIVATIONS)
def test_each_activation_gives_the_bits_of_its_own_function(name):
    activation, x = ref.ACTIVATIONS[name], np.append(random(83), np.float32([np.nan, np.inf, -np.inf, 0]))
    ref.assert_equal(pk.fuse(lambda x: activation(-x))(x), activation(-x))


@pytest.mark.parametrize("name", [*ref.BINARY, "power"])
def test_each_binary_function_gives_the_bits_of_its_own(name):
    function, a, b = getattr(pk, name), random((3, 83)), random(83, seed=1).round()
    a[0] = b
    ref.assert_equal(pk.fuse(lambda a, b: function(a, b))(a, b), function(a, b))
    ref.assert_equal(pk.fuse(lambda a: function(2, a))(a), function(2, a))


def test_operators_on_either_side():
    x, row = np.abs(random((3, 83))), random(83, seed=1)
    for name in "add sub mul truediv lt le gt ge eq ne".split():
        function = getattr(operator, name)
        for other in (1.5, 2, np.float32(3), row):
            ref.assert_equal(pk.fuse(lambda x, f=function, y=other: f(x, y))(x), function(x, other), name)
            ref.assert_equal(pk.fuse(lambda x, f=function, y=other: f(y, x))(x), function(other, x), name)
    ref.assert_equal(pk.fuse(lambda x: +(x**2) - 2**x + x**1.5)(x), x * x - pk.power(2, x) + pk.power(x, 1.5))


def test_broadcasting():
    fused = pk.fuse(lambda a, b, c: pk.relu(a * 2) * (b - 1) + (b * c))
    for n in pick([3, 83, 3000], [19]):
        shapes = [(4, 5, n), (n,), (5, 1), (4, 1, 1), (4, 1, n), (), (0, 1, 1, 1)]
        for a, b, c in np.random.default_rng(0).choice(len(shapes), (pick(60, 5), 3)):
            a, b, c = (random(shapes[k], seed=seed) for seed, k in enumerate((a, b, c)))
            ref.assert_equal(fused(a, b, c), np.maximum(a * 2, 0) * (b - 1) + b * c)
    with pytest.raises(ValueError, match="broadcast"):
        fused(random(3), random(4), 1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "int32", Q8, Q16], ids=str)
def test_bytes_in_and_any_type_out_round_once(dtype):
    image, mean = random((7, 31, 3), "uint8"), np.float32([123.5, 116.25, 103])
    got = pk.fuse(lambda x: (x - mean) / 64)(image, dtype=dtype)
    expected = (image - mean.astype(np.float64)) / 64
    if isinstance(dtype, pk.QuantType) or dtype.startswith("int"):
        ref.assert_steps(got, expected)
    else:
        ref.assert_equal(got, expected.astype(dtype))


def test_quantized_operands_act_as_real_values():
    channels = pk.QuantType(np.int8, [0.5, 0.25, 0.125], [1, -2, 3], axis=0)
    a, b, c = random((3, 83), channels), random(83, QU8), random((3, 1), pk.QuantType(np.int32, 2.0**-28))
    expected = np.maximum(ref.real(a) + ref.real(b), ref.real(c))
    fused = pk.fuse(lambda a, b: pk.maximum(a + pk.dequantize(b), c))
    ref.assert_ulp(fused(a, b), expected, 1)
    out = random((3, 83), channels, seed=1)
    assert fused(a, b, out=out) is out
    ref.assert_steps(out, expected)


def test_integers_neither_wrap_nor_lose_bits():
    small, large = random(83, "int8"), random(83, "int32")
    ref.assert_equal(total(small, small), 2 * small.astype(np.float32))
    ref.assert_equal(total(large, 1, -large // 2, dtype=np.int32), large + 1 + -large // 2)


@pytest.mark.parametrize("dtype", ["int8", "int64", ">i4"])
def test_an_integer_update_refuses_only_negative_exponents(dtype):
    @pk.fuse
    def add_power(a, base, exponent, less=None):
        a += base ** (exponent if less is None else exponent - less)

    a, base, exponent = np.zeros(3, np.int64), np.array([-2, 3, 5], dtype), np.array([3, 2, 1], dtype)
    add_power(a, base, exponent)
    add_power(a, base, exponent, 1)
    ref.assert_equal(a, np.int64([-8 + 4, 9 + 3, 5 + 1]))
    with pytest.raises(ValueError, match="negative integer powers"):
        add_power(a, exponent, base)
    ref.assert_equal(a, np.int64([-4, 12, 6]))
    with pytest.raises(ValueError, match="negative integer powers"):
        add_power(a, abs(base), exponent, 2)


def test_float16_list_does_not_apply():
    x = random(83, "float16")
    ref.assert_ulp(pk.fuse(lambda x: pk.tanh(x))(x), np.tanh(ref.real(x)), 1)
    ref.assert_equal(pk.fuse(lambda x: x * 60000 * 60000 / 60000 / 60000)(x), x)


def test_bias_add():
    x, bias = random((2, 5, 83)), random(5, seed=1)
    ref.assert_equal(pk.fuse(lambda x, b: pk.relu(pk.bias_add(x, b, 1)))(x, bias), pk.relu(x + bias[:, None]))
    ref.assert_equal(pk.fuse(lambda x: pk.bias_add(-x, bias, axis=-2))(x), bias[:, None] - x)
    with pytest.raises(ValueError, match="bias has shape"):
        pk.fuse(lambda x, b: pk.bias_add(x, b, 0))(x, bias)
    for dtype in (pk.QuantType(np.int16, 0.25, 3), pk.QuantType(np.int16, [0.5, 0.25, 2], axis=0)):
        q, steps = random((3, 83), dtype), random(83, "int8")
        ref.assert_equal(pk.fuse(lambda x, b: pk.bias_add(x, b))(q, steps), pk.bias_add(q, steps, dtype=np.float32))


@once
def test_captured_arrays_are_read_at_each_call():
    x, row = random((3, 83)), random(83, seed=1)
    fused = pk.fuse(lambda x: x * row + row)
    for _ in range(2):
        ref.assert_equal(fused(x), x * row + row)
        row += 1


@once
def test_runs_at_each_call():
    seen = []
    fused = pk.fuse(lambda x: seen.append(x) or x + 1)
    assert [fused(np.ones(n, dtype)).sum() for n, dtype in [(2, "f4"), (3, "f8"), (4, "i1")]] == [4, 6, 8]
    assert len(seen) == 3


def test_scalars_as_parameters():
    x = random((3, 83))
    for function in [
        lambda x, a: pk.leaky_relu(x, a),
        lambda x, a: pk.linear(x, a, a),
        lambda x, a: pk.elu(x, a),
        lambda x, a: pk.tanh(x, a, 2),
        lambda x, a: pk.swish(x, a),
        lambda x, a: pk.softplus(x, a),
        lambda x, a: pk.clip(x, None, a),
        lambda x, a: pk.layer_norm(x, eps=a),
        lambda x, a: pk.l2_normalize(x, eps=a),
        lambda x, a: pk.softmax(x, scale=a),
    ]:
        fused = pk.fuse(function)
        for a in (0.25, 3, np.float64(0.5), np.int64(2), np.float16(1.5)):
            ref.assert_equal(fused(x, a), function(x, a), f"{fused} of {a!r}")


@once
@pytest.mark.parametrize(
    "a, b, expected",
    [
        ("float16", "float16", "float16"), ("float16", "float32", "float32"), ("float16", "bfloat16", "float32"),
        ("bfloat16", "int8", "bfloat16"), ("float32", "float64", "float64"), ("float32", "int64", "float32"),
        ("uint8", "int16", "float32"), ("int8", "int32", "float64"), ("bool", "bool", "float32"),
        (Q8, Q8, "float32"), (Q8, "float16", "float16"), ("float16", 2.5, "float16"), ("uint8", 1000, "float32"),
        (1.5, 2, "float64"),
    ],
    ids=str,
)  # fmt: skip
def test_result_type(a, b, expected):
    a, b = (v if isinstance(v, int | float) else random(5, v) for v in (a, b))
    assert total(a, b).dtype == expected
    assert pk.fuse(lambda a, b: a + 1 < b)(a, b).dtype == bool
    assert pk.fuse(lambda a, b: (a < b) * 1)(a, b).dtype == expected
    assert pk.fuse(lambda a, b: pk.less(a, b, as_mask=True))(a, b).dtype == np.uint8


@once
def test_a_wider_result_is_computed_wider():
    x = random(83)
    ref.assert_equal(pk.fuse(lambda x: x / 3 + 0.1)(x, dtype=np.float64), x.astype(np.float64) / 3 + 0.1)


@once
def test_an_argument_as_the_result_is_copied():
    x = random(83)
    got = pk.fuse(lambda x, unused: x)(x, random(4))
    ref.assert_equal(got, x)
    assert not np.shares_memory(got, x)


@once
def test_defaults_and_keywords():
    x = random(83)
    ref.assert_equal(scaled(x), x * 2 + 0.5)
    ref.assert_equal(scaled(x, 3), x * 3 + 0.5)
    ref.assert_equal(scaled(shift=x, x=x), x * 2 + x)
    ref.assert_equal(pk.fuse(lambda x, a=1, b=2, form="tanh": pk.gelu(x * a * b, form))(x, b=4), pk.gelu(x * 4, "tanh"))
    with pytest.raises(TypeError):
        bias_gelu(x)


# Row operations inside

ROW_SHAPES = pick([(1, 1), (50, 3), (50, 20), (9, 83), (40, 384), (2, 9000)], [(9, 3), (3, 83)])


def exactly_summed(shape, seed=0):
    """Sums of a few of these are exact, so a row operation on one is held to its own bound."""
    return (random(shape, seed=seed) * 64).round() / 64


@pytest.mark.parametrize("shape", [*ROW_SHAPES, pytest.param((2, 300_001), marks=pytest.mark.big)], ids=str)
def test_residual_bias_and_norm(shape):
    x, residual = exactly_summed(shape), exactly_summed(shape, 1)
    bias, weight, shift = (exactly_summed(shape[-1], seed) for seed in (2, 3, 4))
    x[-1] += 2**15
    summed = x + residual + bias
    assert_norm(pk.fuse(lambda b, x, r: pk.rms_norm(b + x + r))(bias, x, residual), exact("rms_norm", summed))
    fused = pk.fuse(lambda x, r, b: pk.layer_norm(x + b + r, weight, shift))
    assert_norm(fused(x, residual, bias, out=residual), exact("layer_norm", summed), "in place", weight, shift)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("shape", [*ROW_SHAPES, pytest.param((2, 262_147), marks=pytest.mark.big)], ids=str)
def test_softmax_options(name, shape):
    function, x, bias = getattr(pk, name), exactly_summed(shape), exactly_summed(shape[-1], 1)
    keep, scales = random(shape, "bool"), random((shape[0], 1), seed=2, spread=1)
    keep[0] = False
    added = np.where(keep, random(shape, seed=3), -np.inf)
    for options in [
        {"scale": 0.125},
        {"scale": scales, "mask": keep[-1]},
        {"mask": keep.astype(np.int64)},
        {"mask": added, "scale": 0.5},
        {"causal": True},
        {"causal": True, "mask": keep, "scale": -2.0},
    ][:: 1 if x.size < 10**5 else 2]:
        expected = ref.softmax_family(x + bias, **options)[name]
        causal, names = options.get("causal", False), [key for key in options if key != "causal"]

        def passed(x, b, *values, causal=causal, names=names):
            return function(b + x, causal=causal, **dict(zip(names, values, strict=True)))

        captured = pk.fuse(lambda x, b, options=options: function(x + b, **options))
        for got in (captured(x, bias), pk.fuse(passed)(x, bias, *map(options.get, names))):
            assert got.dtype == np.float32
            ref.assert_row_result(name, got, *expected, str(list(options)))


def test_computed_masks_and_scales():
    x, keep = random((5, 83)), random(83, "bool")
    for fused, options in [
        (lambda x, keep, d: pk.softmax(x, mask=x > 0), {"mask": x > 0}),
        (lambda x, keep, d: pk.softmax(x, mask=(x > 0) * keep), {"mask": (x > 0) & keep}),
        (lambda x, keep, d: pk.softmax(x, mask=(1 - keep) * -8.0), {"mask": ~keep * np.float32(-8)}),
        (lambda x, keep, d: pk.softmax(x, scale=1 / pk.sqrt(d)), {"scale": 0.125}),
    ]:
        ref.assert_row_result("softmax", pk.fuse(fused)(x, keep, 64), *ref.softmax_family(x, **options)["softmax"])


@pytest.mark.parametrize("shape", [*ROW_SHAPES, pytest.param((2, 262_147), marks=pytest.mark.big)], ids=str)
def test_several_row_operations(shape):
    x, y = random(shape), random(shape[-1], seed=1)
    x[0] += 1000
    tree = ("+", ("softmax", ("layer_norm", 0)), ("*", ("l2_normalize", 1), ("log_softmax", ("rms_norm", 1))))
    value, bound = evaluate(tree, [ref.real(x), ref.real(y)], ref.limits("float32")[0])
    fused = pk.fuse(lambda *symbols: build(tree, symbols))
    ref.assert_within(fused(x, y), value, bound)
    ref.assert_within(fused(x, y, out=x), value, bound)


def test_row_operation_on_a_row_that_is_then_broadcast():
    for rows, n in ROW_SHAPES:
        x, row = random((rows, n)), random(n, seed=1)
        p, bound = ref.softmax_family(row)["softmax"]
        got = pk.fuse(lambda row, x: pk.softmax(row) * x)(row, x)
        ref.assert_row_result("softmax", got, p * x, (bound + p) * np.abs(x))


def test_quantized_softmax_result():
    q, dtype = random((5, 83), Q8), pk.QuantType(np.uint8, 1 / 256)
    got = pk.fuse(lambda x: pk.softmax(x * 2))(q, dtype=dtype)
    ref.assert_steps(got, ref.softmax_family(q, scale=2)["softmax"][0])


# The object


@once
def test_nested():
    x, b = random((3, 83)), random(83, seed=1)
    for inner in (bias_gelu, pickle.loads(pickle.dumps(bias_gelu))):
        outer = pk.fuse(lambda x, y, inner=inner: inner(inner(x, b) * 2, y) + inner(1.0, b=y))
        ref.assert_equal(outer(x, b), pk.gelu(pk.gelu(x + b) * 2 + b) + pk.gelu(1 + b))
    assert pk.fuse(bias_gelu) is bias_gelu


@once
def test_repr_shows_the_steps():
    weight = random(4)

    @pk.fuse
    def block(x, keep):
        pk.exp(x)  # unused
        return pk.softmax(pk.rms_norm(pk.where(keep, x, 0) * 2, weight), scale=0.5, mask=keep, causal=True)

    assert repr(block).splitlines() == [
        "fused block(x, keep):",
        "    t0 = where(keep, x, 0)",
        "    t1 = multiply(t0, 2)",
        "    t2 = rms_norm(t1, weight=<float32 (4,)>, eps=1e-05)",
        "    t3 = softmax(t2, scale=0.5, mask=keep, causal=True)",
        "    return t3",
        "    # one pass",
    ]
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Has defaults.")
    assert "cannot branch" in repr(pk.fuse(lambda x: x if x else 0))


@once
def test_pickling():
    x, q = random((40, 83)), random(83, Q8)
    attention = pk.fuse(lambda x, s: pk.softmax(x + q, scale=s, causal=True))
    with_setting = pk.fuse(lambda x, form="tanh": pk.gelu(x, form))
    for fused, arguments in [
        (attention, (x, 0.5)), (scaled, (x,)), (scaled, (x, 3, x)), (total, (x, x, x)), (with_setting, (x,)),
    ]:  # fmt: skip
        copy = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(fused))))
        ref.assert_same_bits(copy(*arguments), fused(*arguments))
        assert copy.__name__ == fused.__name__
    copy = pickle.loads(pickle.dumps(attention))
    ref.assert_equal(pk.fuse(lambda x: -copy(x, 0.5))(x), -attention(x, 0.5))


@once
def test_plans():
    x, b = random((40, 83)), random(83, seed=1)
    fused = pk.fuse(lambda x, b, s: pk.softmax(x + b, scale=s, causal=True))
    plan = pk.plan(fused, pk.Spec(x.shape, x.dtype), b, 0.5, dtype=np.float16)
    assert (plan.shape, plan.dtype) == (x.shape, np.float16)
    for scale in (0.5, 2.0):
        ref.assert_equal(plan(x, b, scale), fused(x, b, scale, dtype=np.float16))
    with pytest.raises(ValueError, match="shape"):
        plan(x[1:], b, 0.5)
    ref.assert_equal(pk.plan(total, x, 2)(x, 3), x + 3)
    with pytest.raises(pk.UnsupportedError, match="branch"):
        pk.plan(pk.fuse(lambda x: x if x > 0 else -x), x)


REFUSED = {
    "if": (lambda x: x if x > 0 else -x, "branch"),
    "max": (lambda x: max(x, 0), "branch"),
    "float": (lambda x: x * float(x), "number"),
    "dtype": (lambda x: pk.exp(x, dtype=np.float16), "dtype"),
    "out": (lambda x: pk.exp(x, out=x), "out="),
    "cast": (lambda x: pk.cast(x, np.int8), "dtype"),
    "quantize": (lambda x: pk.quantize(x, Q8), "dtype"),
    "calibrate": (lambda x: pk.calibrate(x, np.int8), "NumPy"),
    "to_blocked": (lambda x: pk.to_blocked(x), "fused"),
    "nested dtype": (lambda x: bias_gelu(x, x, dtype=np.float16), "dtype"),
    "ufunc": (lambda x: np.cbrt(x), "numpy.cbrt"),
    "ufunc method": (lambda x: np.add.accumulate(x), "numpy.add.accumulate"),
    "ufunc option": (lambda x: np.exp(x, where=x > 0), "where="),
    "numpy function": (lambda x: np.cumsum(x), "numpy.cumsum"),
    "asarray": (lambda x: np.asarray(x), "NumPy"),
    "method": (lambda x: x.astype(int), "astype"),
    "dtype of a sum": (lambda x: x.sum(dtype=np.float64), "dtype="),
    "mask as an index": (lambda x: x[x > 0], "index with an array"),
    "slice of a step": (lambda x: (x * 2)[1:], "computed array"),
    "assignment": (lambda x: x.__setitem__(0, 1), "assign"),
    "matmul": (lambda x: x @ x, "@"),
    "and": (lambda x: x & x, "&"),
    "shift": (lambda x: x << 1, "shift"),
    "backward": (lambda x: pk.softmax_backward(x, x), "softmax_backward"),
    "a list": (lambda x: [x, x], "list"),
    "no result": (lambda x: None, "returns None"),
    "None": (lambda x: pk.add(x, None), "None"),
    "computed scale": (lambda x: pk.softmax(x, scale=x * 2), "scale"),
    "array eps": (lambda x: pk.rms_norm(x, eps=x), "eps"),
    "complex": (lambda x: x * 1j, "complex"),
    "another call": (lambda x: pk.fuse(lambda y: y + x)(1.0), "another call"),
}


@once
@pytest.mark.parametrize("case", REFUSED)
def test_refused_functions(case):
    function, message = REFUSED[case]
    out = np.ones((4, 4), np.float32)
    with pytest.raises(pk.UnsupportedError, match=message):
        pk.fuse(function)(random((4, 4)), out=out)
    assert (out == 1).all()


@once
def test_refused_calls():
    x = random((4, 5))
    for call, message in [
        (lambda: pk.fuse(3), "function"),
        (lambda: bias_gelu(x, None), "None"),
        (lambda: bias_gelu(x, np.ma.array(x)), "masked"),
        (lambda: bias_gelu(x, x, out=np.ones(x.shape, np.int8)), "dtype=np.int8"),
        (lambda: bias_gelu(x, x, dtype=bool), "bool"),
    ]:
        with pytest.raises(pk.UnsupportedError, match=message):
            call()
    with pytest.raises(ValueError, match="last axis"):
        pk.fuse(lambda a, b: pk.softmax(a) + b)(x[:, :1], x)
    with pytest.raises(ValueError, match="one value a row"):
        pk.fuse(lambda x, s: pk.softmax(x, scale=s))(x, x)


@once
@pytest.mark.big
def test_allocates_only_its_result():
    x, row = random((1024, 2048)), random(2048, "float16")
    for fused in (
        pk.fuse(lambda x, b: pk.tanh(pk.relu(x * 2 + b) - x) / 3),
        pk.fuse(lambda x, b: pk.softmax(pk.layer_norm(x + b, b) * x, causal=True)),
    ):
        out = fused(x, row)
        for options, expected in [({}, x.nbytes), ({"out": out}, 0)]:
            tracemalloc.start()
            try:
                fused(x, row, **options)
                peak = tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()
            assert expected <= peak < expected + 2**17 * pk.get_num_threads()


@pytest.mark.parametrize("inner", OPERATORS)
@pytest.mark.parametrize("outer", OPERATORS)
def test_cheap_neighbours_share_a_kernel_and_keep_their_bits(inner, outer):
    f, g, operands = OPERATORS[inner], OPERATORS[outer], [random((3, 83), seed=seed) for seed in range(3)]
    for function in (lambda a, b, c: g(f(a, b), c), lambda a, b, c: g(c, f(a, b))):
        ref.assert_equal(pk.fuse(function)(*operands), function(*operands))
        assert "+" not in pk.plan(pk.fuse(function), *operands).implementation
