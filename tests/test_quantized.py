"""Quantized types and arrays, and every function on them."""

import copy

import numpy as np
import pytest
import reference as ref
from calls import OPERATIONS, Q8, Q16, QU8
from reference import ACTIVATIONS, BINARY, COMPARISONS
from samples import FLOATS, STORAGES, bit_patterns, extremes, hard_floats, pairs, pick, random, repeated

import pykernels as pk
from pykernels import QuantizedArray, QuantType

QU16 = QuantType(np.uint16, 0.0004, 30000)
Q32 = QuantType(np.int32, 1e-8, 1000)
TYPES = dict(zip(STORAGES, [Q8, QU8, Q16, QU16, Q32], strict=True))
CHANNELS = QuantType(np.int8, [0.5, 0.25, 0.1], [0, -3, 7], axis=1)
KEEP_TYPE = {"identity", "relu", "bounded_relu", "clip"}
PROBABILITY = {"uint8": (1 / 256, 0), "int8": (1 / 256, -128), "int16": (1 / 32768, 0)}
DEFAULTS = {
    "sigmoid": PROBABILITY,
    "softmax": PROBABILITY,
    "tanh": {"uint8": (1 / 128, 128), "int8": (1 / 128, 0), "int16": (1 / 32768, 0)},
    "log_softmax": {"uint8": (1 / 16, 255), "int8": (1 / 16, 127), "int16": (1 / 2048, 32767)},
}
every_storage = pytest.mark.parametrize("storage", STORAGES)


def default_type(name, storage):
    if storage in DEFAULTS.get(name, ()):
        return QuantType(storage, *DEFAULTS[name][storage])
    return TYPES[storage] if name in KEEP_TYPE else np.dtype(np.float32)


def every_step(storage):
    return QuantizedArray(bit_patterns(storage), TYPES[storage])


@ref.quiet
def quantize_linear(x, dtype):
    """ONNX's QuantizeLinear, with the zero point for NaN."""
    scale, zero_point = ref.quant_parameters(dtype, x.ndim)
    compute, info = ref.compute_type(x.dtype), np.iinfo(dtype.storage)
    steps = np.nan_to_num(ref.real(np.rint(x.astype(compute) / scale.astype(compute))))
    return QuantizedArray(np.clip(steps + zero_point, info.min, info.max).astype(dtype.storage), dtype)


@pytest.mark.once
class TestQuantType:
    def test_attributes(self):
        assert (Q8.storage, float(Q8.scale), Q8.zero_point, Q8.axis) == (np.int8, float(np.float32(0.05)), -3, None)
        assert QuantType("uint8", 2).zero_point == 0
        assert ref.real(CHANNELS.scale).tolist() == np.float32([0.5, 0.25, 0.1]).tolist()
        assert (list(CHANNELS.zero_point), CHANNELS.axis) == ([0, -3, 7], 1)

    def test_fixed_point(self):
        for storage, bits in [("int8", 0), ("int8", 5), ("int16", 15), ("int32", 20)]:
            assert QuantType.fixed_point(storage, bits) == QuantType(storage, 2.0**-bits, 0)

    def test_compares_and_hashes_by_value(self):
        same = [QuantType("int8", np.float32(0.05), np.int64(-3)), QuantType("int8", (0.5, 0.25, 0.1), (0, -3, 7), 1)]
        assert same == [Q8, CHANNELS] and len({*same, Q8, CHANNELS}) == 2
        others = [QuantType("int16", 0.05, -3), QuantType("int8", 0.06, -3), QuantType("int8", 0.05), CHANNELS, None]
        assert all(Q8 != other for other in others)
        assert CHANNELS != QuantType("int8", [0.5, 0.25, 0.1], [0, -3, 7], axis=0)

    def test_cannot_be_changed(self):
        dtype = QuantType(np.int8, 2**70)
        with pytest.raises(AttributeError):
            dtype.scale = 1
        with pytest.raises(AttributeError):
            del dtype.scale

    def test_does_not_follow_the_array_it_was_made_from(self):
        scales = np.float32([1, 2])
        dtype = QuantType(np.int8, scales, axis=0)
        scales[0] = 5
        assert list(dtype.scale) == [1, 2]


@pytest.mark.once
class TestQuantizedArray:
    def test_wraps_without_copying(self):
        data = random((2, 3, 4), "int8")
        q = QuantizedArray(data, Q8)
        assert np.shares_memory(q.data, data) and np.shares_memory(q[1].data, data)
        assert (q.dtype, q.shape, q.ndim, q.size, len(q)) == (Q8, (2, 3, 4), 3, 24, 2)

    @pytest.mark.parametrize("dtype", [Q8, CHANNELS], ids=["per tensor", "per channel"])
    def test_views_keep_the_real_values(self, dtype):
        q = random((2, 3, 4), dtype)
        keys = np.s_[1, :, ::-1], np.s_[:, 1:], np.s_[:, 2], np.s_[..., 1], np.s_[None, :, ::-2], np.s_[:, [2, 0]]
        for view in [
            *(lambda a, key=key: a[key] for key in [*keys, 0, (1, 2, 3)]),
            lambda a: a.T,
            lambda a: a.transpose(1, 2, 0),
            lambda a: a.transpose((2, 0, -2)),
            lambda a: a.reshape(2, 3, 2, 2),
            lambda a: a.reshape((1, 2, 3, -1)),
        ]:
            ref.assert_equal(pk.dequantize(view(q), np.float64), view(ref.real(q)))

    @pytest.mark.parametrize("axis", [1, -2])
    def test_views_that_leave_the_channels_keep_the_type(self, axis):
        q = random((2, 3, 4), QuantType(np.int8, [0.5, 0.25, 0.1], [0, -3, 7], axis))
        for key in np.s_[..., ::-1, :0, [], np.zeros(2, bool)] + (np.s_[[], :], np.s_[..., :0], np.s_[:0, :, 1:]):
            assert q[key].dtype == q.dtype, key
        assert q.reshape(2, 3, 4).dtype == q.transpose(2, 1, 0).dtype == q.dtype
        assert q[:0, 2:0:-1].dtype == QuantType(np.int8, [0.1, 0.25], [7, -3], axis)

    def test_copies_and_iterates_as_numpy_does(self):
        q = random((2, 3), CHANNELS)
        ref.assert_equal(copy.copy(q), q)
        assert not np.shares_memory(copy.copy(q).data, q.data) and [row.shape for row in q] == [(3,), (3,)]
        with pytest.raises(TypeError):
            list(q[0, 0])

    def test_splitting_the_channel_axis_raises(self):
        with pytest.raises(ValueError):
            random((2, 4), QuantType(np.int8, [1, 2, 3, 4], axis=1)).reshape(2, 2, 2)

    def test_asarray_names_both_ways_out(self):
        with pytest.raises(TypeError, match="dequantize") as error:
            np.asarray(random(3, Q8))
        assert ".data" in str(error.value)


@every_storage
def test_quantize_is_quantize_linear(storage):
    dtype = TYPES[storage]
    steps = ref.real(bit_patterns(storage, pick(2**16, 2**6))) - dtype.zero_point
    for source in FLOATS:
        with np.errstate(all="ignore"):
            ties = ((steps + 0.5) * float(dtype.scale)).astype(source)
        near = [(ties.view(f"int{8 * ties.itemsize}") + step).view(source) for step in (-1, 0, 1)]
        x = np.concatenate([*near, extremes(source), hard_floats(source, 16) if ties.itemsize > 2 else ties])
        ref.assert_equal(pk.quantize(x, dtype), quantize_linear(x, dtype), x)


def test_quantize_known_values():
    for x, zero_point, expected in [
        ([2**32, np.inf], 0, [255, 255]),
        ([0.25, 0.75, 1.25], 0, [0, 2, 2]),
        ([0.25, 0.75, 1.25, np.nan, -np.inf], 3, [3, 5, 5, 3, 0]),  # rounded before the zero point is added
    ]:
        ref.assert_equal(pk.quantize(repeated(x), QuantType(np.uint8, 0.5, zero_point)).data, repeated(expected, "u1"))


@every_storage
def test_dequantize(storage):
    q = every_step(storage)
    ref.assert_equal(pk.dequantize(q), ref.real(q).astype(np.float32))
    ref.assert_equal(pk.dequantize(q, np.float64), ref.real(q))
    for half in ("float16", "bfloat16"):
        ref.assert_ulp(pk.dequantize(q, half), ref.real(q), 1)


@every_storage
def test_requantize(storage):
    q = every_step(storage)
    for dtype in TYPES.values():
        got = pk.quantize(q, dtype)
        assert got.dtype == dtype
        ref.assert_steps(got, ref.real(q), str(dtype))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_per_channel(axis):
    for shape in pick([(3, 5, 83), (19, 37, 3), (2, 3, 4500)], [(2, 3, 19)]):
        channels = np.arange(shape[axis])
        dtype = QuantType(np.int8, 0.02 + channels % 7 / 100, channels % 11 - 5, axis)
        x = random(shape)
        q = quantize_linear(x, dtype)
        ref.assert_equal(pk.quantize(x, dtype).data, q.data)
        ref.assert_equal(pk.quantize(np.asfortranarray(x), dtype).data, q.data)
        ref.assert_equal(pk.dequantize(q), ref.real(q).astype(np.float32))
        ref.assert_steps(pk.relu(q), np.maximum(ref.real(q), 0))
        ref.assert_steps(pk.tanh(q), np.tanh(ref.real(q)))
        ref.assert_steps(pk.add(x, q, dtype=dtype), x + ref.real(q))
        ref.assert_steps(pk.add(q, x[None], dtype=Q8), ref.real(q) + x[None])
        ref.assert_steps(pk.softmax(q), ref.softmax_family(q)["softmax"][0])


@pytest.mark.parametrize("storage", STORAGES[:4])
def test_calibrate_covers_the_range_and_zero(storage):
    info, base = np.iinfo(storage), random((3, 83))
    for x in (base, np.abs(base) + 5, -np.abs(base) - 5):
        for axis, others in [(None, None), (0, 1), (1, 0)]:
            low, high = np.minimum(x.min(others), 0), np.maximum(x.max(others), 0)
            for symmetric in (False, True) if info.min else (False,):
                dtype = pk.calibrate(x, storage, symmetric=symmetric, axis=axis)
                assert (dtype.storage, dtype.axis) == (storage, axis)
                span = 2 * np.maximum(-low, high) if symmetric else high - low
                np.testing.assert_allclose(dtype.scale, span / (info.max - info.min), rtol=0.01)
                assert not (symmetric and np.any(dtype.zero_point))
                error = np.abs(ref.real(quantize_linear(x, dtype)) - x)
                assert (error <= 0.55 * ref.quant_parameters(dtype, 2)[0]).all()


def test_calibrate_zeros_and_special_values():
    assert pk.calibrate(np.zeros(83, np.float32), np.int8).scale == 1
    assert pk.calibrate(np.float32([[0, 0], [1, 2]]), np.uint8, axis=0).scale[0] == 1
    for bad in (np.nan, np.inf, -np.inf):
        for position in (0, 40, 82):
            x = random(83)
            x[position] = bad
            with pytest.raises(ValueError):
                pk.calibrate(x, np.int8)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_of_every_step(name):
    activation = ACTIVATIONS[name]
    for storage in pick(STORAGES, STORAGES[:3]):
        q = every_step(storage)
        if name == "round":  # next to a tie, the last bit of the real value decides
            q = q[np.abs(ref.real(q) % 1 - 0.5) > 1e-5]
        exact, got = activation.exact(q), activation(q)
        assert got.dtype == default_type(name, storage)
        if isinstance(got, QuantizedArray):
            ref.assert_steps(got, exact, q.data)
        elif storage != "int32":  # the real value may or may not be rounded to float32 first
            try:
                activation.check(got, ref.real(q).astype(np.float32))
            except AssertionError:
                ref.assert_ulp(got, exact, 4, q.data)
        for dtype in pick([Q8, QU8, Q16], [QU8]):
            got = activation(q, dtype=dtype)
            assert got.dtype == dtype
            ref.assert_steps(got, exact, q.data)


@pytest.mark.parametrize("storage", pick(STORAGES[:4], STORAGES[:2]))
def test_long_input_has_the_bits_of_a_short_one(storage):
    """Long inputs go through a table, which must follow the parameters and both types."""
    data = bit_patterns(storage)
    for source in (TYPES[storage], QuantType(storage, 0.01, 1)):
        short, long = QuantizedArray(data, source), QuantizedArray(np.tile(data, 17)[3:], source)
        for options in [{}, {"beta": 2}, {"dtype": QU8}, {"dtype": Q16}, {"dtype": "float32"}]:
            got, expected = pk.tanh(long, **options), pk.tanh(short, **options)
            assert got.dtype == expected.dtype
            ref.assert_same_bits(ref.real(got), np.tile(ref.real(expected), 17)[3:], str(options))


def test_activation_parameters_are_real_values():
    q = every_step("int8")
    for name, parameters in [
        ("bounded_relu", {"upper": 1.33}),
        ("clip", {"lower": -1.01, "upper": 2.49}),
        ("linear", {"alpha": -0.7, "beta": 0.3}),
        ("leaky_relu", {"alpha": 0.2}),
        ("elu", {"alpha": 1.67}),
        ("tanh", {"alpha": 1.7, "beta": 0.67}),
        ("softplus", {"beta": 1.3}),
        ("swish", {"beta": 1.702}),
    ]:
        out = random(q.shape, QU8)
        assert ACTIVATIONS[name](q, **parameters, out=out) is out
        ref.assert_steps(out, ACTIVATIONS[name].exact(q, **parameters), name)


@pytest.mark.parametrize("name", [*(name for name in BINARY if name not in COMPARISONS), "power"])
def test_arithmetic_with_a_type_for_each_operand(name):
    formula, count = ref.quiet(BINARY.get(name, np.power)), pick(256, 16)
    for first, second, result in [(Q8, QU8, Q8), (QU8, QU8, QU8), (Q8, Q8, Q16), (Q16, Q8, QU8), (Q16, QU16, Q16)]:
        data = pairs(bit_patterns(first.storage, count), bit_patterns(second.storage, count))
        a, b = QuantizedArray(data[0], first), QuantizedArray(data[1], second)
        if name == "power":  # whether an exponent is whole must not hang on its last bit
            b = QuantizedArray(data[1], QuantType(second.storage, 2.0 ** (3 - 8 * data[1].itemsize)))
        got = getattr(pk, name)(a, b, dtype=result)
        assert got.dtype == result
        ref.assert_steps(got, formula(ref.real(a), ref.real(b)), f"{first} and {second}")
        assert getattr(pk, name)(a, b).dtype == (first if name in ref.SELECTIONS and first == second else np.float32)


def test_plain_operands_are_real_values():
    q = random((3, 83), Q8)
    for other in (1.5, 2, random(83), random((3, 1), "int8"), random(83, "float16")):
        ref.assert_steps(pk.subtract(other, q, dtype=QU8), ref.real(other) - ref.real(q))
    ref.assert_equal(pk.multiply(q, 2), (2 * ref.real(q)).astype(np.float32))
    keep, other = random(83, "bool"), random((3, 83), QU8, seed=1)
    ref.assert_equal(pk.where(keep, q, other), np.where(keep, ref.real(q), ref.real(other)).astype(np.float32))


@pytest.mark.parametrize("name", COMPARISONS)
def test_comparisons_are_of_real_values(name):
    function, formula = getattr(pk, name), COMPARISONS[name]
    first, second = pairs(bit_patterns("int8"), bit_patterns("uint8", pick(256, 4)))
    a, b = QuantizedArray(first, QuantType(np.int8, 0.75, -3)), QuantizedArray(second, QuantType(np.uint8, 0.5, 100))
    ref.assert_equal(function(a, b), formula(ref.real(a), ref.real(b)))
    ref.assert_equal(function(a, b, as_mask=True), formula(ref.real(a), ref.real(b)) * np.uint8(255))
    for scalar in (1.5, 1.6, 1000, -1000, np.nan):
        ref.assert_equal(function(a, scalar), formula(ref.real(a), scalar), str(scalar))


@pytest.mark.parametrize("source", ["float32", "float16", *STORAGES])
def test_softmax_from_any_type_to_any(source):
    shapes = [((37, 5), -1), ((9, 83), -1), ((2, 5000), -1), ((7, 83), 0), ((900, 5), 0)]
    for shape, axis in pick(shapes, [((19, 5), -1), ((2, 83), -1), ((3, 19), 0)]):
        x = random(shape, TYPES.get(source, source))
        for options in pick([{}, {"scale": 0.3, "mask": random(shape, "bool", seed=1)}], [{}]):
            expected = ref.softmax_family(x, axis, **options)
            for name in ("softmax", "log_softmax"):
                for dtype in [default_type(name, storage) for storage in PROBABILITY] + [np.float32]:
                    got = getattr(pk, name)(x, axis, dtype=dtype, **options)
                    assert got.dtype == dtype
                    ref.assert_row_result(name, got, *expected[name], f"{shape} to {dtype}")
            ref.assert_row_result("logsumexp", pk.logsumexp(x, axis, **options), *expected["logsumexp"])


@pytest.mark.once
@every_storage
def test_softmax_default_types(storage):
    for name in ref.FORWARD:
        assert getattr(pk, name)(random((2, 5), TYPES[storage])).dtype == default_type(name, storage)


@pytest.mark.big
def test_softmax_of_a_very_long_row():
    q = random(300_007, Q8)
    for name in ("softmax", "log_softmax"):
        dtype = QuantType(np.uint8, 2e-7) if name == "softmax" else None
        ref.assert_steps(getattr(pk, name)(q, dtype=dtype), ref.softmax_family(q)[name][0], name)


def test_probability_one_saturates_and_nan_is_the_zero_point():
    for length in (3, 83):
        data = np.tile(np.int8([127] + [-128] * (length - 1)), (19, 1))
        ref.assert_equal(pk.softmax(QuantizedArray(data, QuantType(np.int8, 0.1))).data, data)
        assert (pk.softmax(np.full((2, length), np.nan, np.float32), dtype=QU8).data == QU8.zero_point).all()


def test_backward_passes():
    grad = random((5, 83), Q8, seed=1)
    for name, forward in ref.BACKWARD.items():
        y = getattr(pk, forward)(random((5, 83), QU8))
        got = getattr(pk, name)(grad, y)
        assert got.dtype == np.float32
        ref.assert_row_result(name, got, *ref.backward(name, grad, y))
        ref.assert_steps(getattr(pk, name)(grad, y, dtype=QU8), ref.backward(name, grad, y)[0])


def test_channel_axis_counts_in_each_array_when_broadcasting():
    dtype = QuantType(np.int8, [1, 2, 4], axis=0)
    q = QuantizedArray(np.int8([8, 8, 8]), dtype)
    for function in (pk.identity, pk.quantize):
        ref.assert_equal(function(q, out=random((3, 3), dtype)).data, np.int8([[8, 16, 32], [4, 8, 16], [2, 4, 8]]))
    ref.assert_equal(pk.dequantize(pk.clip(q[:1], [0, 9, 10])), np.float32([8, 9, 10]))


def test_int32_compares_exactly_with_a_python_number():
    q = QuantizedArray(np.int32([2**24, 2**24 + 1, 2**24 + 2]), QuantType(np.int32, 1))
    for name, formula in COMPARISONS.items():
        for number in (2**24 + 1, 2.0**24 + 1):
            ref.assert_equal(getattr(pk, name)(q, number), formula(q.data, number), name)


def _with_one_channel(array, axis):
    """Its scale is a power of two, so that the real values are exact in every float type."""
    stored = random(array.shape, "int8", seed=axis) // 8
    return QuantizedArray(stored, QuantType(np.int8, [0.125], [-3], axis=axis))


def _real_results(call, operands):
    options = {"dtype": np.float32} if call.takes_out and call.name not in (*COMPARISONS, "quantize") else {}
    if "quantize_input" in call.options:  # it would round only the real values
        options["quantize_input"] = False
    results = call.function(*operands, **call.options | options)
    results = results if type(results) is tuple else [results[:] if call.name == "pack" else results]
    return [pk.dequantize(each) if isinstance(each, QuantizedArray) else each for each in results]


@pytest.mark.parametrize("shape", [(1, 8), (6, 1), (6, 2), (1, 1)])
@pytest.mark.parametrize("call", [call for call in OPERATIONS if call.name != "lookup"], ids=str)
def test_every_operation_keeps_the_scale_of_a_single_channel(call, shape):
    operands = call.operands(shape)
    if call.name == "top_k":
        call = call._replace(options={"k": 1})
    if call.name == "dense":  # an integer bias would count in x's steps
        operands[2:] = [bias.astype(np.float32) for bias in operands[2:]]
    for i, operand in enumerate(operands):
        for axis in [d for d, length in enumerate(operand.shape) if length == 1]:
            if call.name in ("dense", "conv", "conv_transpose") and i == 1 and axis:  # weights have no such scales
                continue
            quantized = _with_one_channel(operand, axis)
            got = _real_results(call, [*operands[:i], quantized, *operands[i + 1 :]])
            real = quantized if call.name == "dequantize" else pk.dequantize(quantized)
            expected = _real_results(call, [*operands[:i], real, *operands[i + 1 :]])
            for pair in zip(got, expected, strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4, err_msg=f"operand {i}, axis {axis}")
