"""Pickles made today, and those that earlier releases made, open with the same meaning."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import reference as ref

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


def test_pickles_hold_constructor_arguments_only():
    for sample in samples().values():
        constructor, _, *state = sample.__reduce_ex__(4)
        assert constructor is type(sample) and not any(state)
