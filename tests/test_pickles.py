"""Pickles made today, and those that earlier releases made, open with the same meaning."""

import copy
import functools
import inspect
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import stored_samples as stored
from scipy import special
from stored_samples import BIAS, CUBE, KEEP, PER_CHANNEL, ROWS, STEPS, WEIGHT, WIDE, Q, X, Y

import pykernels as pk

pytestmark = pytest.mark.once

# name: (storage, scale, zero point, axis)
TYPES = {
    "per tensor": ("int8", 0.05000000074505806, -3, None),
    "per channel": ("uint8", [0.5, 0.25, 2.0], [0, 128, 255], 1),
    "fixed point": ("int16", 0.00390625, 0, None),
}
# name: (type, stored values, real values)
ARRAYS = {
    "fixed point array": ("fixed point", [-32768, 1, 384], [-128, 0.00390625, 1.5]),
    "per channel array": ("per channel", [[0, 1, 2], [253, 254, 255]], [[0, -31.75, -506], [126.5, 31.5, 0]]),
}


def samples():
    """What a stored pickle holds. A release adds one with `pickle.dumps(samples(), protocol=4)`; none is remade."""
    channels = pk.QuantType(np.uint8, [0.5, 0.25, 2.0], [0, 128, 255], axis=1)
    fixed = pk.QuantType.fixed_point(np.int16, 8)
    return {
        "per tensor": pk.QuantType(np.int8, 0.05, -3),
        "per channel": channels,
        "fixed point": fixed,
        "fixed point array": pk.QuantizedArray(np.int16([-32768, 1, 384]), fixed),
        "per channel array": pk.QuantizedArray(np.uint8([[0, 1, 2], [253, 254, 255]]), channels),
    }


def check(opened):
    assert opened.keys() == TYPES.keys() | ARRAYS.keys()
    for name, expected in TYPES.items():
        dtype = opened[name]
        scale, zero_point = np.asarray(dtype.scale).tolist(), np.asarray(dtype.zero_point).tolist()
        assert (np.dtype(dtype.storage).name, scale, zero_point, dtype.axis) == expected
        assert dtype == samples()[name] and hash(dtype) == hash(samples()[name])
    for name, (dtype, data, values) in ARRAYS.items():
        assert opened[name].dtype == opened[dtype]
        ref.assert_equal(opened[name].data, np.array(data, TYPES[dtype][0]))
        ref.assert_equal(pk.dequantize(opened[name]), np.float32(values))


@pytest.mark.parametrize("release", ["0.1"])
def test_stored_pickles_open(release):
    check(pickle.loads((Path(__file__).parent / "stored" / f"release-{release}.pickle").read_bytes()))


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_round_trip(protocol):
    check(pickle.loads(pickle.dumps(samples(), protocol)))


def test_deep_copy():
    check(copy.deepcopy(samples()))


class Recorder(pickle.Unpickler):
    def find_class(self, module, name):
        self.named.add((module, name))
        return super().find_class(module, name)


@pytest.mark.parametrize("kind", ["arrays", "fused", "functions"])
def test_pickles_name_only_the_package_and_carry_a_version(kind):
    for name, sample in stored.KINDS[kind]().items():
        recorder = Recorder(io.BytesIO(pickle.dumps(sample)))
        recorder.named = set()
        recorder.load()
        ours = {pair for pair in recorder.named if pair[0].startswith("pykernels")}
        assert ours <= {("pykernels", "_restore"), ("pykernels", name)}, name


def test_a_later_format_is_refused():
    restore, (version, *parts) = stored.Q8.__reduce__()
    assert version == FORMATS[-1]
    with pytest.raises(ValueError, match="upgrade"):
        restore(version + 1, *parts)


# The numbered formats: what stored_samples.py made, against formulas in float64

FORMATS = sorted({int(file.name.split("-")[1]) for file in stored.STORED.glob("format-*.pickle")})
every_format = pytest.mark.parametrize("number", FORMATS, ids="format {}".format)


@functools.cache
def load(number, kind):
    return pickle.loads(stored.path(number, kind).read_bytes())


def log_softmax(x, scale=1.0, mask=None, causal=False):
    z = x * np.reshape(scale, (-1, 1))
    if mask is not None:
        z = np.where(mask, z, -np.inf) if mask.dtype == bool else z + mask
    if causal:
        z = np.where(np.tri(*z.shape, z.shape[1] - z.shape[0], bool), z, -np.inf)
    return special.log_softmax(z, axis=-1)


def softmax(x, scale=1.0, mask=None, causal=False):
    return np.exp(log_softmax(x, scale, mask, causal))


def rms_norm(x, weight=1, eps=1e-5):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps) * weight


def layer_norm(x, weight=1, bias=0, eps=1e-5):
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps) + bias


def gelu(x, approximate="none"):
    return ref.ACTIVATIONS["gelu" if approximate == "none" else "gelu-tanh"].formula(x)


FORMULAS = {
    **{name: activation.formula for name, activation in ref.ACTIVATIONS.items()},
    **ref.BINARY,
    **{formula.__name__: formula for formula in (gelu, softmax, log_softmax, rms_norm, layer_norm)},
    "l2_normalize": lambda x, eps=1e-12: x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), eps),
}


def case(formula, *operands, dtype=np.float32):
    """(operands, the formula's value on their real values, the result's type)."""
    reals = [x if isinstance(x, np.ndarray) and x.dtype == bool else ref.real(x) for x in operands]
    return operands, formula(*reals), dtype


def with_parameters(function, options):
    return case(functools.partial(FORMULAS[function], **{k: v for k, v in options.items() if k != "upcast"}), X)


def binary_case(name):
    return case(FORMULAS[name], X, Y, dtype=bool if name in stored.COMPARISONS else np.float32)


def assert_close(got, exact, dtype=np.float32):
    assert (got.shape, got.dtype) == (exact.shape, dtype)
    tolerance = 1e-3 if dtype == np.float16 else 1e-5
    np.testing.assert_allclose(ref.real(got), ref.real(exact), rtol=tolerance, atol=tolerance / 10, equal_nan=False)


SHARED = {name: case(FORMULAS[name], X) for name in stored.UNARY} | {name: binary_case(name) for name in stored.BINARY}
FUNCTIONS = SHARED | {
    "sqrt": case(np.sqrt, abs(X)),
    "log": case(np.log, abs(X)),
    "power": case(np.power, abs(X), Y),
    "where": case(np.where, KEEP, X, Y),
    "bias_add": case(np.add, X, BIAS),
    "logsumexp": case(lambda x: special.logsumexp(x, axis=-1), X),
    "softmax_backward": case(lambda g, y: y * (g - (g * y).sum(-1, keepdims=True)), X, Y),
    "log_softmax_backward": case(lambda g, y: g - np.exp(y) * g.sum(-1, keepdims=True), X, -abs(Y)),
    "dequantize": ((Q,), Y, np.float32),
    "quantize": ((X, stored.Q8), X, stored.Q8),
    "cast": ((X, np.int8), np.rint(X), np.int8),
}
FUSED = {
    **SHARED,
    **{f"{name}, upcast": case(FORMULAS[name], np.float16(X), dtype=np.float16) for name in stored.UPCAST},
    **{name: with_parameters(*call) for name, call in stored.PARAMETERS.items()},
    **{f"{name}, saturate": binary_case(name) for name in stored.SATURATING},
    **{f"{name}, as_mask": ((X, Y), 255 * FORMULAS[name](X, Y), np.uint8) for name in stored.COMPARISONS},
    "divide, floor": case(np.floor_divide, X, Y),
    "divide, trunc": case(lambda x, y: np.trunc(x / y), X, Y),
    "sqrt and log": case(lambda x: np.sqrt(abs(x)) + np.log(x * x), X),
    "operators": case(lambda x, y: (2 - x) * y / 4 - 3 / y - 1.5**x, X, Y),
    "comparing operators": case(lambda x, y: (x < y) + 2 * (x <= y) + 4 * (x > 1) + 8 * (x >= 1) + 16 * (x == y), X, Y),
    "power": case(lambda x, y: abs(x) ** y, X, Y),
    "power 2": case(lambda x: x**2 + (x + 1) ** 2, X),
    "power 3": case(lambda x: x**3, X),
    "where": case(lambda x, y: np.where(x > y, x * 2, y), X, Y),
    "where, captured": case(lambda x: np.where(KEEP, x, -1), X),
    "clip, arrays": case(lambda x, y: np.minimum(np.maximum(x, y), abs(WEIGHT)), X, Y),
    "parameters as arguments": case(
        lambda x, a, b: a * np.tanh(b * x) + np.where(x > 0, x, a * x) + np.clip(x, -a, b), X, 0.5, 1.5
    ),
    "bias_add": case(np.add, X, BIAS),
    "bias_add, axis 0": case(lambda x, b: x * 2 + b[:, None], X, ROWS),
    "bias_add, axis 1": case(lambda x: np.maximum(x + ROWS[:, None], 0), CUBE),
    "bias_add, in steps": case(lambda q: q + STEPS / 8, Q),
    "dequantize": case(lambda q: q + 1, PER_CHANNEL),
    "softmax, arguments": case(softmax, X, ROWS, KEEP),
    "softmax, computed": case(lambda x, y, s: softmax(x, s * 2, y > 0), X, Y, 0.25),
    "softmax, tiny scale": case(softmax, X),
    "softmax, long causal rows": case(lambda x: softmax(x, causal=True), WIDE),
    "norm, arguments": case(lambda x, y, w, b, eps: layer_norm(x + y, w, b, eps), X, Y, WEIGHT, BIAS, 0.25),
    "two row operations": case(lambda x: softmax(rms_norm(x) * 2) + x, X),
    "captured arrays": case(lambda x: WEIGHT * x + WEIGHT - 1.5, X),
    "captured float64": case(lambda x: x + BIAS, X, dtype=np.float64),
    "captured quantized": case(lambda x: x * Y + ref.real(PER_CHANNEL), X),
    "no step": case(lambda x: x, X),
    "unused argument": case(lambda x, y: -y, X, Y),
    "nested": case(lambda x: gelu(x * 2 + BIAS) - x, X),
    "defaults": case(lambda x: x * 2 + BIAS, X),
    "setting as a default": case(lambda x: gelu(x, "tanh"), X),
    "keyword-only default": case(lambda x: x * 3, X),
    "*args, decorated": case(lambda x, y, b: np.maximum(x + y + b, 0), X, Y, BIAS),
    "*args": case(lambda x, y, w: x * y * w, X, Y, WEIGHT),
}
PLANS = {
    "plan": case(gelu, X),
    "plan with a parameter": case(lambda x: np.where(x > 0, x, x / 4), X),
    "plan with a setting": case(lambda x: gelu(x, "tanh"), X, dtype=np.float64),
    "plan with out": case(np.add, X, Y, dtype=np.float64),
    "plan with a weight": case(lambda x: rms_norm(x.T, ROWS).T, X),
    "quantized plan": case(np.add, Q, X, dtype=pk.QuantType(np.int16, 0.0625, 5)),
    "fused plan": case(lambda x: softmax(x + BIAS, 0.5, causal=True), X),
}


def check_call(function, operands, exact, dtype):
    assert_close(function(*operands), exact, dtype)


@every_format
def test_stored_files_hold_every_sample(number):
    assert load(number, "functions").keys() == set(stored.FUNCTIONS)
    assert load(number, "arrays").keys() == stored.arrays().keys()
    assert load(number, "fused").keys() == FUSED.keys()


@every_format
def test_stored_functions(number):
    opened = load(number, "functions")
    for name, function in opened.items():
        assert function is getattr(pk, name)
    for name, call in FUNCTIONS.items():
        check_call(opened[name], *call)


@every_format
def test_stored_types_and_arrays(number):
    opened = load(number, "arrays")
    for name, expected in {
        "per tensor type": ("int8", 0.125, -3, None),
        "per channel type": ("uint8", [0.5, 0.25, 2.0, 0.125], [0, 128, 255, 7], 0),
        "negative axis type": ("int32", [0.5, 4.0], [0, 0], -1),
        "fixed point type": ("int16", 2**-8, 0, None),
    }.items():
        dtype = opened[name]
        scale, zero_point = np.asarray(dtype.scale).tolist(), np.asarray(dtype.zero_point).tolist()
        assert (np.dtype(dtype.storage).name, scale, zero_point, dtype.axis) == expected
        assert dtype == pk.QuantType(*expected) and hash(dtype) == hash(pk.QuantType(*expected))
    channels = (Y * 8 + 100 - [[0], [128], [255], [7]]) * [[0.5], [0.25], [2.0], [0.125]]
    for name, exact in {"per tensor array": Y, "per channel array": channels, "transposed array": channels.T}.items():
        ref.assert_equal(pk.dequantize(opened[name]), np.float32(exact), name)
    assert opened["spec"] == pk.Spec((4, 6), np.float32)
    assert (opened["quantized spec"].shape, opened["quantized spec"].dtype) == ((4, 6), stored.CHANNELS)


@every_format
def test_stored_blocked_arrays(number):
    opened = load(number, "arrays")
    blocked = opened["blocked"]
    assert (blocked.shape, blocked.channels, blocked.block, blocked.axis) == (CUBE.shape, 6, 4, 2)
    ref.assert_equal(blocked.data, np.pad(CUBE, [(0, 0), (0, 0), (0, 2)]).reshape(2, 4, 2, 4))
    assert_close(pk.from_blocked(pk.softmax(blocked, axis=2)), special.softmax(ref.real(CUBE), axis=2))
    assert_close(pk.from_blocked(opened["blocked and quantized"]), Y, stored.Q8)


@every_format
def test_stored_plans(number):
    opened = load(number, "arrays")
    for name, (operands, exact, dtype) in PLANS.items():
        assert (opened[name].shape, opened[name].dtype) == (X.shape, dtype)
        check_call(opened[name], operands, exact, dtype)
    x, out = ref.real(X), np.empty_like(X)
    assert opened["plan with a mask"](X, mask=KEEP, out=out) is out
    assert_close(out, softmax(x, 0.5, KEEP))
    assert_close(opened["plan with a mask"](X, mask=KEEP, scale=2.0), softmax(x, 2, KEEP))
    assert_close(opened["fused plan"](X, 2.0), softmax(x + BIAS, 2, causal=True))
    assert_close(pk.from_blocked(opened["blocked plan"](pk.to_blocked(X, 4))), softmax(x))
    with pytest.raises(ValueError, match="shape"):
        opened["plan"](X[:2])
    with pytest.raises(pk.UnsupportedError, match="float64"):
        opened["plan"](x)
    with pytest.raises(ValueError, match="mask"):
        opened["plan with a mask"](X)


@every_format
@pytest.mark.parametrize("name", FUSED)
def test_stored_fused_functions(number, name):
    fused, (operands, exact, dtype) = load(number, "fused")[name], FUSED[name]
    check_call(fused, operands, exact, dtype)
    check_call(pickle.loads(pickle.dumps(fused)), operands, exact, dtype)
    check_call(pk.fuse(lambda *operands: fused(*operands)), operands, exact, dtype)
    check_call(pk.plan(fused, *operands), operands, exact, dtype)


@every_format
def test_stored_fused_functions_keep_their_arguments(number):
    opened, x = load(number, "fused"), ref.real(X)
    affine = opened["defaults"]
    assert (affine.__name__, affine.__doc__) == ("affine", "x times gain, plus shift.")
    assert list(inspect.signature(affine).parameters)[:3] == ["x", "gain", "shift"]
    assert repr(affine).startswith("fused affine(x, ")
    assert_close(affine(X, 3), x * 3 + BIAS)
    assert_close(affine(X, Y, 1), x * Y + 1)
    assert_close(affine(gain=Y, x=X), x * Y + BIAS)
    assert_close(affine(X, shift=Y), x * 2 + Y)
    assert_close(affine(X, dtype=np.float64), x * 2 + BIAS, np.float64)
    out = X.copy()
    assert affine(out, out=out) is out
    assert_close(out, x * 2 + BIAS)
    assert_close(opened["*args"](X, Y), x * Y)
    assert_close(opened["*args, decorated"](X, 1), np.maximum(x + 1, 0))


def check_format(number):
    test_stored_functions(number)
    test_stored_types_and_arrays(number)
    test_stored_blocked_arrays(number)
    test_stored_plans(number)
    for name, call in FUSED.items():
        check_call(load(number, "fused")[name], *call)


@every_format
@pytest.mark.parametrize("kind", stored.KINDS)
def test_stored_files_open_in_a_fresh_interpreter(number, kind):
    """The pickle itself has to import what it needs."""
    code = (
        "import pickle, sys; pickle.load(open(sys.argv[1], 'rb'));"
        f"import test_pickles; test_pickles.check_format({number})"
    )
    paths = os.pathsep.join(map(str, [Path(pk.__file__).parents[1], Path(__file__).parent]))
    command = [sys.executable, "-P", "-c", code, stored.path(number, kind)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
