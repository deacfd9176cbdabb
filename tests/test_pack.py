"""`pack` and `PackedWeights`, against NumPy."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import reference as ref
import threadpoolctl
from memory import LAYOUTS
from ml_dtypes import bfloat16
from samples import random
from stored_samples import STORED, values

import pykernels as pk

pytestmark = pytest.mark.once
STORAGES = ["float32", "float16", "bfloat16", "int8", "int4"]
SHAPES = [(1, 1), (3, 7), (16, 32), (17, 45), (35, 300), (20, 1032), (0, 5), (5, 0), (0, 0)]


def in_groups(function, weight, group):
    size = group or max(weight.shape[1], 1)
    return np.hstack([weight[:, :0], *(function(weight[:, i : i + size]) for i in range(0, weight.shape[1], size))])


def q8(group):
    scale = np.abs(group).max(1, keepdims=True) / np.float32(127)
    return np.rint(group / scale) * scale


def q4_0(group):
    """The extreme weight is -8 steps of a float16 scale; the weights are rounded before the scale is."""
    scale = np.take_along_axis(group, np.abs(group).argmax(1)[:, None], 1) / -8
    inverse = np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
    return (np.minimum(np.floor(group * inverse + 8.5), 15) - 8) * np.float32(np.float16(scale))


def rms(error):
    return np.sqrt(np.mean(np.float64(error) ** 2))


def same_bytes(a, b):
    return all(np.array_equal(*pair) for pair in zip(a._parts(), b._parts(), strict=True))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8", "uint8"])
def test_no_storage_keeps_the_type(dtype, shape):
    weight = random(shape, dtype)
    w = pk.pack(weight)
    assert (w.shape, len(w), w.storage, w.group, w.is_plain_integer) == (shape, shape[0], dtype, None, "int" in dtype)
    ref.assert_equal(w[:], weight.astype(np.float32))
    assert pk.pack(w) is w and same_bytes(pk.PackedWeights(w), w)


@pytest.mark.parametrize("storage", ["int8", "uint8"])
def test_quantized_weights_are_kept(storage):
    scales, zeros = np.linspace(0.01, 3, 19), random(19, storage)
    for dtype in pk.QuantType(storage, 0.3, 7), *(pk.QuantType(storage, scales, zeros, axis) for axis in (0, -2)):
        weight = random((19, 301), dtype)
        w = pk.pack(weight)
        assert (w.storage, w.group, w.is_plain_integer) == (storage, None, False)
        ref.assert_equal(w[:], np.float32(ref.real(weight)))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16])
def test_float_storages(dtype, shape):
    weight = random(shape) * np.float32(2) ** (random(shape, "uint8") % 36 - 28.0).astype(np.float32)
    ref.assert_equal(pk.pack(weight, dtype)[:], weight.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("storage, digits", [("float32", 24), ("float16", 11), ("bfloat16", 8)])
def test_floats_are_rounded_once(storage, digits):
    half = 2.0**-digits
    weight = np.array([[1 + half, 1 + half + 2.0**-50, 1 + 3 * half, 1 + 3 * half - 2.0**-50]]) * [[1], [-1]]
    expected = np.float32([[1, 1 + 2 * half, 1 + 4 * half, 1 + 2 * half]]) * np.float32([[1], [-1]])
    ref.assert_equal(pk.pack(weight, storage)[:], expected)
    ref.assert_equal(pk.pack(pk.pack(weight), storage)[:], expected)
    if storage != "float16":
        large = np.int64([[1], [-1]]) * (2**62 + 2 ** (62 - digits) + 1)
        ref.assert_equal(pk.pack(large, storage)[:], expected[:, 1:2] * np.float32(2**62))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("group", [32, 96, 512, None])
def test_integer_storages(shape, group):
    weight = random(shape)
    w8, w4 = pk.pack(weight, "int8", group=group), pk.pack(weight, "int4", group=group)
    assert (w8.group, w4.group, w8.storage, w4.storage, w8.is_plain_integer) == (group, group, "int8", "int4", False)
    ref.assert_equal(w8[:], in_groups(q8, weight, group))
    if weight.size > 100:
        assert rms(w4[:] - weight) < rms(in_groups(q4_0, weight, group) - weight)


DISTRIBUTIONS = {
    "normal": lambda rng, shape: rng.normal(0, 0.02, shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "positive": lambda rng, shape: rng.uniform(0, 1, shape),
    "shifted": lambda rng, shape: rng.normal(1, 0.05, shape),
    "laplace": lambda rng, shape: rng.laplace(0, 1, shape),
    "student": lambda rng, shape: rng.standard_t(3, shape),
    "lognormal": lambda rng, shape: rng.lognormal(0, 1, shape),
    "sparse": lambda rng, shape: rng.normal(0, 1, shape) * (rng.random(shape) < 0.1),
    "outliers": lambda rng, shape: rng.normal(0, 1, shape) * np.where(rng.random(shape) < 0.01, 50, 1),
    "ternary": lambda rng, shape: rng.integers(-1, 2, shape) * 0.037,
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_int4_loses_less_than_q4_0(name):
    weight = np.float32(DISTRIBUTIONS[name](np.random.default_rng(0), (128, 512)))
    w = pk.pack(weight, "int4")
    assert rms(w[:] - weight) < rms(in_groups(q4_0, weight, 32) - weight)
    assert 8 * w.nbytes <= 5 * weight.size
    assert 8 * pk.pack(weight[:, :96], "int4").nbytes <= 5 * weight[:, :96].size


@pytest.mark.parametrize("storage, bound", [("int8", 0.004), ("int4", 0.2)])
@pytest.mark.parametrize("group", [32, None])
def test_zero_tiny_and_huge_groups(storage, bound, group):
    sizes = np.array([0, 1e-45, 1e-42, 1e-38, 1e-30, 1e30, 3e38, np.finfo(np.float32).max])[:, None]
    weight = np.float32(sizes * np.linspace(-1, 1, 32))
    error = np.abs(pk.pack(weight, storage, group=group)[:] - np.float64(weight))
    assert (error <= bound * sizes + 1e-40 * (sizes > 0)).all()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16", "int8"])
def test_any_layout(layout, dtype):
    weight = random((21, 269), dtype)
    for storage in None, *STORAGES:
        assert same_bytes(pk.pack(LAYOUTS[layout](weight), storage), pk.pack(weight, storage))


def test_a_storage_takes_any_real_weights():
    types = ["bool", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))]
    types += [pk.QuantType(np.int16, 0.3, -9), pk.QuantType(np.uint8, np.arange(1, 301), np.arange(300) // 2, axis=1)]
    for dtype in types:
        weight = random((5, 300), dtype)
        real = np.float32(ref.real(weight))
        ref.assert_equal(pk.pack(weight, "float32")[:], real)
        assert same_bytes(pk.pack(weight, "int4"), pk.pack(real, "int4"))
    for storage in STORAGES:
        w = pk.pack(random((5, 300)), storage, group=96)
        assert same_bytes(pk.pack(w, "int8"), pk.pack(w[:], "int8"))


@pytest.mark.parametrize("storage", ["int8", "int4", None])
@pytest.mark.parametrize("group", [64, None])
def test_totals_and_padding(storage, group):
    w = pk.pack(random((19, 77), "int8"), storage, group=group)
    data, _, scale, zero, total = w._parts()
    if w.group:
        assert not total.size
    else:
        assert np.allclose((total.view(np.float64) * scale.view(np.float32))[:19], np.float64(w[:]).sum(1), atol=1e-3)
    lanes = data.reshape(2, -1, 16, 4)
    lanes = np.concatenate([lanes & 15, lanes >> 4], 3) if storage == "int4" else lanes
    stored = lanes.swapaxes(1, 2).reshape(32, 80)
    assert not stored[:, 77:].any() and (stored[19:, :77] == zero[19:, None]).all()


def test_threads_change_nothing():
    weight = random((200, 1000))
    for storage in STORAGES:
        with threadpoolctl.threadpool_limits(1):
            alone = pk.pack(weight, storage)
        assert same_bytes(pk.pack(weight, storage), alone)


@pytest.mark.big
def test_a_memory_map_needs_only_the_result(tmp_path):
    np.save(tmp_path / "weight.npy", random((32, 100_000), "float16"))
    weight = np.load(tmp_path / "weight.npy", mmap_mode="r")
    tracemalloc.start()
    try:
        nbytes = pk.pack(weight, "int4", group=None).nbytes
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 20_000 and peak < nbytes + 20_000 * (1 + pk.get_num_threads())


@pytest.mark.slow
def test_over_two_gigabytes():
    row = random(2**16 + 3, "int8")
    w = pk.pack(np.broadcast_to(row, (2**15 + 17, row.size)))
    assert w.nbytes > 2**31
    ref.assert_equal(w[[0, -1]], np.float32([row, row]))


@pytest.mark.parametrize("storage", [None, *STORAGES])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_and_inf_are_refused(storage, dtype):
    for bad, place in zip([np.nan, np.inf, -np.inf], [(0, 0), (18, 298), (7, 100)], strict=True):
        weight = random((19, 299), dtype)
        weight[place] = bad
        with pytest.raises(ValueError, match="NaN, inf"):
            pk.pack(weight, storage)


def test_what_a_storage_cannot_hold_is_refused():
    assert pk.pack([[-65519.999]], "float16")[0] == -65504
    for storage, value in {"float16": 65520, "bfloat16": 3.4e38, "float32": 1e39, "int8": 1e39, "int4": 1e39}.items():
        with pytest.raises(ValueError, match=f"beyond.*{storage}"):
            pk.pack([[1, -value]], storage)


def test_bad_arguments():
    weight = random((4, 4))
    for arguments, options, error, message in [
        ([weight[0]], {}, ValueError, "outputs, inputs"),
        ([weight, "int2"], {}, pk.UnsupportedError, "int4"),
        ([weight, np.float64], {}, pk.UnsupportedError, "None"),
        ([weight * 1j, "int8"], {}, pk.UnsupportedError, "complex"),
        ([np.int32(weight)], {}, pk.UnsupportedError, "name a storage"),
        ([random((4, 4), pk.QuantType(np.int8, [1, 2, 3, 4], axis=1))], {}, pk.UnsupportedError, "name a storage"),
        ([weight, "int4"], {"group": 32.0}, pk.UnsupportedError, "group"),
        *(([weight, "int4"], {"group": group}, ValueError, "multiple of 32") for group in (0, -32, 48, 2**70)),
    ]:
        with pytest.raises(error, match=message):
            pk.pack(*arguments, **options)


def test_rows():
    weight = random((21, 9))
    w = pk.pack(weight)
    keys = [0, -21, np.int8(-1), np.array(3), [], [4, 4, -2], range(3), ..., slice(None, None, -3), slice(30, 40)]
    for key in *keys, np.uint64([[1, 20], [0, 5]]).T, np.array([1, 2], ">i2"), weight[:, 0] > 0:
        ref.assert_equal(w[key], weight[key])
    for key in 21, -22, 2**70, [0, 21], np.uint64([2**64 - 1]), 1.0, [1.5], None, True, [True], (0, 1), "a":
        with pytest.raises(IndexError):
            w[key]
    ref.assert_equal(np.array(list(w)), weight)


def test_weights_cannot_change():
    weight = random((3, 5))
    w, before = pk.pack(weight), weight.copy()
    weight[:] = w[0][:] = 0
    for change in lambda: w.__init__(weight), lambda: setattr(w, "storage", "int8"), lambda: delattr(w, "_storage"):
        with pytest.raises(AttributeError, match="cannot be changed"):
            change()
    with pytest.raises(pk.UnsupportedError, match=r"w\[:\]"):
        np.asarray(w)
    ref.assert_equal(copy.deepcopy(w)[:], before)


def test_weights_that_were_never_packed():
    w = pk.PackedWeights.__new__(pk.PackedWeights)
    for use in len, repr, pickle.dumps, lambda w: w[0], lambda w: w.nbytes, lambda w: pk.pack(w, "int8"):
        with pytest.raises(ValueError, match="hold nothing"):
            use(w)


def test_bfloat16_needs_no_other_package():
    code = "import sys; sys.modules['ml_dtypes'] = None; import pykernels as pk; pk.pack([[1.0]], 'bfloat16')[0]"
    subprocess.run([sys.executable, "-c", code], cwd=Path(pk.__file__).parents[1], check=True, timeout=300)


def samples():
    """name: (weights, their real values). stored/packed-weights-2.pickle holds the weights, and is never remade."""
    real = values(18, 75)
    steps = np.int8(real * 8)
    channels = pk.QuantizedArray(np.uint8(steps + 100), pk.QuantType(np.uint8, np.arange(1, 19), np.arange(18), axis=0))
    found = {name: (pk.pack(real.astype(name)), real) for name in ("float16", "bfloat16", "float32", "float64")}
    found["plain int8"] = pk.pack(steps), steps
    found["plain uint8"] = pk.pack(channels.data), channels.data
    found["quantized"] = pk.pack(channels), ref.real(channels)
    for storage, least in ("int8", -127), ("int4", -8):
        # Each group starts with the least step, so that rounding loses nothing.
        exact = np.where(np.arange(75) % 32, steps // 4, least) * 2.0 ** np.arange(-9, 9)[:, None]
        found[f"{storage} by output"] = pk.pack(exact, storage, group=None), exact
        exact = exact * 2.0 ** (np.arange(75) // 32)
        found[f"{storage} in groups"] = pk.pack(exact, storage), exact
    return found


def test_stored_weights_open():
    opened = pickle.loads((STORED / "packed-weights-2.pickle").read_bytes())
    assert opened.keys() == samples().keys()
    for name, (w, real) in samples().items():
        assert (repr(opened[name]), opened[name].is_plain_integer) == (repr(w), w.is_plain_integer)
        ref.assert_equal(opened[name][:], np.float32(real), name)


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_round_trip(protocol):
    empty = [pk.pack(np.ones(shape), storage) for shape in [(0, 3), (3, 0)] for storage in STORAGES]
    for w in *(w for w, _ in samples().values()), *empty:
        pickled = pickle.dumps(w, protocol)
        opened = pickle.loads(pickled)
        assert repr(opened) == repr(w) and same_bytes(opened, w) and b"pykernels._" not in pickled


def test_damaged_pickles_are_refused():
    restore, (version, kind, *parts) = pk.pack(random((18, 75)), "int4").__reduce__()
    changes = [(0, "int8"), (0, "int3"), (2, None), (2, 64), (2, 33), (2, -32), (3, True), (4, b"")]
    changes += [(1, shape) for shape in [(33, 75), (18, 81), (-18, 75), (2**50, 2**50), (2**70, 1), (18,), None]]
    changes += [(i, parts[i][:-1]) for i in range(4, 8)] + [(i, np.full_like(parts[i], 255)) for i in range(5, 8)]
    for place, value in changes:
        with pytest.raises(ValueError):
            restore(version, kind, *parts[:place], value, *parts[place + 1 :])
    with pytest.raises(ValueError, match="damaged"):
        restore(version, kind, *parts[:-1])
