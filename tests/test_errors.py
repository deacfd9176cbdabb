"""Bad calls raise the documented error, say what was given, and write nothing. Good calls never warn."""

import warnings

import numpy as np
import pytest
import reference as ref
from calls import OPERATIONS, Q8, QU8
from numpy.exceptions import AxisError
from samples import FLOATS, extremes, pairs, random

import pykernels as pk
from pykernels import QuantType, UnsupportedError

X, ROW = random((3, 5)), random(5)
# label: (error, what the message names, function, operands, options); each would otherwise give shape (3, 5)
BAD_CALLS = {
    "no broadcast": (ValueError, r"\(3, ?5\)", pk.add, [X, ROW[:4]], {}),
    "condition shape": (ValueError, "4", pk.where, [ROW[:4] > 0, X, X], {}),
    "axis too high": (AxisError, "2", pk.softmax, [X], {"axis": 2}),
    "axis too low": (AxisError, "-3", pk.log_softmax, [X], {"axis": (0, -3)}),
    "repeated axis": (ValueError, "ax[ie]s", pk.softmax, [X], {"axis": (1, -1)}),
    "mask shape": (ValueError, "mask", pk.softmax, [X], {"mask": np.ones(4, bool)}),
    "mask larger than x": (ValueError, "mask", pk.softmax, [X], {"mask": np.ones((2, 3, 5), bool)}),
    "scale varies along the row": (ValueError, "scale", pk.softmax, [X], {"scale": X}),
    "backward shapes": (ValueError, "4", pk.softmax_backward, [X, X[:, :4]], {}),
    "approximate": (ValueError, "rough", pk.gelu, [X], {"approximate": "rough"}),
    "rounding": (ValueError, "ceil", pk.divide, [X, X], {"rounding": "ceil"}),
    "bias length": (ValueError, "4", pk.bias_add, [X, ROW[:4]], {}),
    "bias of two dimensions": (ValueError, "bias", pk.bias_add, [X, X], {}),
    "bias axis": (AxisError, "2", pk.bias_add, [X, ROW], {"axis": 2}),
    "bias scale": (ValueError, "scale", pk.bias_add, [random((3, 5), Q8), random(5, QU8)], {}),
    "complex": (UnsupportedError, "complex", pk.exp, [X.astype(np.complex64)], {}),
    "complex scalar": (UnsupportedError, "complex", pk.add, [X, 1j], {}),
    "object": (UnsupportedError, "object", pk.add, [X, X.astype(object)], {}),
    "string": (UnsupportedError, "(?i)str|<U", pk.softmax, [X.astype(str)], {}),
    "datetime": (UnsupportedError, "datetime", pk.relu, [np.zeros((3, 5), "datetime64[s]")], {}),
    "masked": (UnsupportedError, "(?i)masked", pk.relu, [np.ma.masked_less(X, 0)], {}),
}


@pytest.mark.once
@pytest.mark.parametrize("label", BAD_CALLS)
def test_bad_call_and_its_plan_raise_alike(label):
    error, named, function, operands, options = BAD_CALLS[label]
    dtype = Q8 if isinstance(operands[0], pk.QuantizedArray) else "float32"
    out = random((3, 5), dtype)
    with pytest.raises(error, match=named):
        function(*operands, **options, out=out)
    ref.assert_equal(out, random((3, 5), dtype))
    with pytest.raises(error, match=named) as direct:
        function(*operands, **options)
    with pytest.raises(error) as planned:
        pk.plan(function, *operands, **options)
    assert str(planned.value) == str(direct.value)


@pytest.mark.once
@pytest.mark.parametrize("function", [pk.exp, pk.softmax, lambda x, **options: pk.add(x, 1, **options)])
def test_bad_result(function):
    for error, named, out, dtype in [
        (ValueError, r"\(5, ?3\)", np.ones((5, 3), np.float32), None),
        (ValueError, r"\(5,\)", np.ones(5, np.float32), None),
        (ValueError, "read-only|writ", np.broadcast_to(np.float32(1), (3, 5)), None),
        (UnsupportedError, "dtype", np.ones((3, 5), np.int32), None),
        (UnsupportedError, "complex", np.ones((3, 5), np.complex64), None),
        (UnsupportedError, "(?i)masked", np.ma.ones((3, 5), np.float32), None),
        ((UnsupportedError, ValueError), "float64", np.ones((3, 5), np.float32), np.float64),
        (TypeError, "list", [[1] * 5] * 3, None),
    ]:
        with pytest.raises(error, match=named):
            function(X, out=out, dtype=dtype)
        assert (np.asarray(out) == 1).all()
    with pytest.raises(UnsupportedError, match="complex"):
        function(X, dtype=np.complex64)


@pytest.mark.once
@pytest.mark.parametrize(
    ("error", "function", "arguments"),
    [
        *((ValueError, QuantType, (np.int8, scale)) for scale in (0, -1, np.inf, np.nan, 1e-60, 1e60, [1, 2])),
        (ValueError, QuantType, (np.int8, 1, 128)),
        (ValueError, QuantType, (np.uint8, 1, -1)),
        (ValueError, QuantType, (np.int32, 1, np.float32(2**31))),
        (ValueError, QuantType, (np.int16, 1, np.float16(2**15))),
        (UnsupportedError, pk.calibrate, (X, Q8)),
        ((ValueError, TypeError), QuantType, (np.int8, 1, 0.5)),
        (ValueError, QuantType, (np.int8, [1, 0], 0, 0)),
        (ValueError, QuantType, (np.int8, [1, 2], [0, 0, 0], 0)),
        *((UnsupportedError, QuantType, (storage, 1)) for storage in (np.float32, np.uint32, np.int64, bool)),
        (UnsupportedError, pk.QuantizedArray, (np.zeros(3, np.uint8), Q8)),
        (ValueError, pk.QuantizedArray, (np.zeros(3, np.int8), QuantType(np.int8, [1, 2], axis=0))),
        (AxisError, pk.QuantizedArray, (np.zeros(2, np.int8), QuantType(np.int8, [1, 2], axis=1))),
        (ValueError, pk.quantize, (X, QuantType(np.int8, [1, 2], axis=0))),
        (UnsupportedError, pk.quantize, (X, np.int8)),
        (AxisError, pk.calibrate, (X, np.int8, False, 2)),
        (ValueError, lambda x: pk.softmax(x, causal=True), (ROW,)),
        (ValueError, pk.to_blocked, (X, 5)),
        (AxisError, pk.to_blocked, (X, 4, 2)),
        (ValueError, pk.BlockedArray, (np.zeros((1, 2, 3, 8), np.float32), 17)),
        (ValueError, pk.BlockedArray, (np.zeros((1, 2, 3, 8), np.float32), 8)),
        (ValueError, pk.BlockedArray, (np.zeros((1, 2, 3, 5), np.float32), 9)),
        (AxisError, pk.softmax, (pk.BlockedArray(np.zeros((1, 2, 3, 8), np.float32), 9), 3)),
        (TypeError, pk.relu, (X, X.copy())),  # out is keyword-only
        (TypeError, pk.add, (X, X, X.copy())),
    ],
)
def test_bad_arguments(error, function, arguments):
    with pytest.raises(error):
        function(*arguments)


@pytest.mark.once
def test_conversion_errors_name_their_cause():
    with pytest.raises(ValueError, match="spans"):
        pk.calibrate([1e300], np.int8)
    with pytest.raises(UnsupportedError, match="out must be"):
        pk.cast(ROW, out=[0] * 5)
    x, result = random((3, 2), QuantType(np.int8, [1, 2], axis=1)), QuantType(np.int8, [1, 2, 3], axis=1)
    with pytest.raises(ValueError, match="3 channels"):
        pk.bias_add(x, [1, 2], dtype=result)


@pytest.mark.once
def test_unsupported_error_is_a_type_error():
    assert issubclass(UnsupportedError, TypeError)


def test_negative_integer_exponent_raises_before_anything_is_written():
    base, exponent = np.full((2, 10_000), 2, np.int32)
    exponent[-1] = -1
    with pytest.raises(ValueError, match="(?i)negative"):
        pk.power(base, exponent, out=base)
    assert (base == 2).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_no_floating_point_warnings(dtype):
    a, b = pairs(extremes(dtype), extremes(dtype))
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        for name, activation in ref.ACTIVATIONS.items():
            activation(a, **ref.upcast(name, dtype))
        for name in [*ref.BINARY, "power", *ref.BACKWARD]:
            getattr(pk, name)(a, b)
        for name in ref.FORWARD:
            getattr(pk, name)(a, mask=b)
        for result in ("float16", "int8", "uint64"):
            pk.cast(a, result)
        pk.quantize(a, Q8)
        pk.multiply(a, 1e300)


@pytest.mark.parametrize(("given", "cause"), [(None, "None"), ("text", "string"), ({1: 2}, "not a number")])
@pytest.mark.parametrize("call", [call for call in OPERATIONS if call.name != "lookup"], ids=str)
def test_what_is_no_array_is_refused_as_that(call, given, cause):
    operands = call.operands((4, 8))
    for i in range(2 if call.name == "dense" and given is None else len(operands)):  # a bias may be None
        with pytest.raises(UnsupportedError, match=cause):
            call(*operands[:i], given, *operands[i + 1 :])
