"""Each element of a per-channel array keeps its scale, however it is indexed."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pykernels as pk

pytestmark = pytest.mark.once

PARTS = [
    -1, np.int8(1), slice(None), slice(None, None, -2), slice(0), None, ..., [2, 0, 2], np.array([1]),
    np.array([True, False, True]), np.zeros(3, bool),
]  # fmt: skip


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
def test_indexing_commutes_with_dequantize(axis):
    data = np.arange(27, dtype=np.int8).reshape(3, 3, 3)
    q = pk.QuantizedArray(data, pk.QuantType(np.int8, [1, 2, 4], [0, 1, -1], axis))
    real = pk.dequantize(q)
    for key in [*PARTS, *itertools.product(PARTS, repeat=2), *itertools.product(PARTS[:8], repeat=3)]:
        try:
            expected = real[key]
        except IndexError:
            continue
        assert_array_equal(pk.dequantize(q[key]), expected, str(key), strict=True)
