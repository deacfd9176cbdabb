"""Dask arrays whose lines lie in many chunks."""

import numpy as np
import pytest
from samples import random

import pykernels as pk

da = pytest.importorskip("dask.array")
pytestmark = [pytest.mark.once, pytest.mark.big, pytest.mark.filterwarnings("error::RuntimeWarning")]

WEIGHT, KEEP = random(300, seed=1), random((6, 300), "bool")
KEEP[0] = False
CALLS = {
    "softmax": lambda x: pk.softmax(x, scale=np.float32([1, 2, -1, 0.5, 1, 3]), mask=KEEP),
    "softmax, all axes": lambda x: pk.softmax(x[4:], axis=None, dtype=np.float16),
    "log_softmax": lambda x: pk.log_softmax(x, scale=0.5),
    "logsumexp": lambda x: pk.logsumexp(x, mask=KEEP),
    "logsumexp, all axes": lambda x: pk.logsumexp(x[4:], axis=None, keepdims=True, dtype=np.float64),
    "softmax_backward": lambda x: pk.softmax_backward(x[4:], x[4:] / 300),
    "log_softmax_backward": lambda x: pk.log_softmax_backward(x[4:], -abs(x[4:])),
    "layer_norm": lambda x: pk.layer_norm(x, WEIGHT, WEIGHT),
    "rms_norm, axis 0": lambda x: pk.rms_norm(x.T, WEIGHT, axis=0),
    "l2_normalize": pk.l2_normalize,
    "fused": pk.fuse(lambda x: pk.softmax(pk.rms_norm(x) * WEIGHT)),
}


@pytest.mark.parametrize("name", CALLS)
def test_no_task_sees_a_whole_line(name):
    x = random((6, 300))
    x[1] += 10_000
    x[2] *= 1e30
    x[3, 100] = np.nan
    largest = []
    with pytest.importorskip("dask.callbacks").Callback(posttask=lambda key, value, *_: largest.append(np.size(value))):
        lazy = CALLS[name](da.from_array(x, (2, 16)))
        got, expected = lazy.compute(scheduler="sync"), CALLS[name](x)
    assert (lazy.shape, lazy.dtype) == (got.shape, got.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(got, expected, rtol=1e-3 if got.dtype == np.float16 else 1e-5, atol=1e-6)
    assert max(lazy.chunksize) <= 16 and np.median(largest) <= 32


def test_logsumexp_of_unknown_and_empty_chunks():
    x = da.from_array(WEIGHT, 7)
    np.testing.assert_allclose(pk.logsumexp(x[x > 4]).compute(), pk.logsumexp(WEIGHT[WEIGHT > 4]), rtol=1e-6)
    assert pk.logsumexp(da.ones((2, 0))).compute().tolist() == [-np.inf] * 2


def test_what_needs_the_shape_refuses_unknown_sizes():
    x = da.from_array(random((3, 3)))
    x = x[x[:, 0] > -100]
    for call in (lambda: pk.softmax(x, causal=True), lambda: pk.rms_norm(x.T, WEIGHT[:3]), lambda: pk.plan(pk.relu, x)):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            call()
