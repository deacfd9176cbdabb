"""An int8 classifier head: an integer `dense` layer with its epilogue, and a quantized softmax."""

from collections.abc import Callable
from functools import partial
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_limits

import pykernels as pk


def int8_layer(weight: np.ndarray, bias: np.ndarray, samples: np.ndarray) -> Callable[..., pk.QuantizedArray]:
    """From int8 features to int8 logits. `weight` has a row for each class; typical `samples` set the logits' range."""
    packed = pk.pack(weight, "int8", group=None)
    return partial(pk.dense, weights=packed, bias=bias, dtype=pk.calibrate(samples @ weight.T + bias, np.int8))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weight, bias = 0.2 * rng.standard_normal((10, 256), np.float32), rng.standard_normal(10, np.float32)
    samples, features = rng.random((2, 1000, 256), np.float32)
    layer, quantized = int8_layer(weight, bias, samples), pk.quantize(features, pk.calibrate(samples, np.int8))
    got, expected = pk.dequantize(pk.softmax(layer(quantized))), pk.softmax(features @ weight.T + bias)
    print(f"same class as in floats: {np.mean(got.argmax(1) == expected.argmax(1)):.1%}")
    print(f"largest error of a probability: {np.abs(got - expected).max():.3f}")
    calls = {"int8": lambda: layer(quantized), "float32 NumPy": lambda: features @ weight.T + bias}
    with threadpool_limits(1):
        best = np.min([[timeit(call, number=5) / 5 for call in calls.values()] for _ in range(20)], axis=0)
    for name, seconds in zip(calls, best, strict=True):
        print(f"the layer in {name}: {seconds * 1e6:.0f} µs on one thread")
