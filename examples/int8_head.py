"""An int8 classifier head: an integer matmul, `bias_add` as its output stage, and a quantized softmax."""

import numpy as np

import pykernels as pk


class Head:
    def __init__(self, weight: np.ndarray, bias: np.ndarray, samples: np.ndarray) -> None:
        """`weight` has a column for each class. `samples` are typical features, which set the ranges."""
        self.features_type = pk.calibrate(samples, np.int8)
        self.logits_type = pk.calibrate(samples @ weight + bias, np.int8)
        quantized = pk.quantize(weight, pk.calibrate(weight, np.int8, symmetric=True, axis=1))
        self.weight = quantized.data.astype(np.int32)
        # A product of stored integers counts in steps of the product of their scales, here one for each class.
        self.sums_type = pk.QuantType(np.int32, self.features_type.scale * quantized.dtype.scale, axis=1)
        # The features' zero point adds the same to each sum of a class, so the bias can take it out.
        offset = self.features_type.zero_point * self.weight.sum(0)
        self.bias = pk.cast(bias / self.sums_type.scale - offset, np.int32)

    def __call__(self, features: np.ndarray) -> pk.QuantizedArray:
        """The probabilities, as int8 in steps of 1/256."""
        stored = pk.quantize(features, self.features_type).data
        sums = pk.QuantizedArray(stored @ self.weight, self.sums_type)
        return pk.softmax(pk.bias_add(sums, self.bias, dtype=self.logits_type))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    weight, bias = rng.normal(0, 0.2, (256, 10)), rng.normal(0, 1, 10)
    samples, features = rng.random((2, 1000, 256), np.float32)
    got, expected = pk.dequantize(Head(weight, bias, samples)(features)), pk.softmax(features @ weight + bias)
    print(f"same class as in floats: {np.mean(got.argmax(1) == expected.argmax(1)):.1%}")
    print(f"largest error of a probability: {np.abs(got - expected).max():.3f}")
