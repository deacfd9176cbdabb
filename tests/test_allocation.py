"""The memory of large results."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pykernels as pk
from pykernels._arrays.allocation import kept_bytes

pytestmark = pytest.mark.once
SIZE = 9_000_000  # float32 numbers, whose memory is reused on every system


def ramp(size=SIZE):
    return np.arange(size, dtype=np.float32)


def test_a_freed_result_is_used_again_and_a_live_one_never():
    x = ramp()
    first = pk.relu(x)
    address, view = first.ctypes.data, first[5:]
    del first
    second = pk.add(x, 1)
    assert second.ctypes.data != address
    assert_array_equal(view, x[5:])
    del view
    assert pk.square(x).ctypes.data == address
    assert_array_equal(second, x + 1)


def test_it_is_an_ordinary_array_that_can_be_resized():
    result = pk.relu(ramp())
    assert result.flags.owndata and result.base is None
    for size in (SIZE + 5_000_000, 10):
        result.resize(size, refcheck=False)
        assert_array_equal(result, np.where(np.arange(size) < SIZE, ramp(size), 0))
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_tracemalloc_sees_it():
    x = ramp()
    tracemalloc.start()
    try:
        result = pk.relu(x)
        assert tracemalloc.get_traced_memory()[0] >= result.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.big
def test_what_is_kept_is_bounded():
    one = np.float32(1)
    for megabytes in ([40] * 12, [200, 240, 280], [600]):
        results = [pk.relu(np.broadcast_to(one, count << 18)) for count in megabytes]
        del results
        assert 0 < kept_bytes() <= 512 << 20
