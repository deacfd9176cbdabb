"""The work that pykernels and its peers are timed on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Shape = tuple[int, ...]

# (scale, zero point) of 8-bit operands and results.
Q_IN, Q_OTHER, Q_OUT, Q_PROB = (0.05, 128), (0.03, 120), (0.07, 125), (1 / 256, 0)
TOLERANCES = {"quint8": (0, 1), "float16": (2e-2, 5e-3)}


@dataclass(frozen=True)
class Case:
    group: str
    op: str
    shapes: tuple[Shape, ...]
    dtype: str = "float32"  # "quint8" is uint8 with a scale and a zero point
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        shapes = " ".join("x".join(map(str, shape)) for shape in self.shapes)
        options = "".join(f" {key}={value}" for key, value in self.options.items())
        return f"{self.op} {self.dtype} {shapes}{options}"

    @property
    def judge(self) -> str:
        """The library whose result the others must match."""
        return "onnxruntime" if self.dtype == "quint8" else "numpy"

    def tolerance(self) -> tuple[float, float]:
        """How far a result may lie from the judge's: relative, absolute."""
        return TOLERANCES.get(self.dtype, (1e-3, 1e-5))

    def work(self) -> dict[str, float]:
        """What one call does, by the heading of the column that shows pykernels' rate in 10^9 a second."""
        return {}

    def inputs(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if self.dtype == "quint8":
            return [rng.integers(0, 256, shape, dtype=np.uint8) for shape in self.shapes]
        arrays = [3 * rng.standard_normal(shape, dtype=np.float32) for shape in self.shapes]
        if self.op in ("log", "sqrt", "power"):
            arrays[0] = np.abs(arrays[0]) + np.float32(0.01)
        return [array.astype(self.dtype) for array in arrays]

    def output(self) -> np.ndarray:
        storage = "bool" if self.op == "greater" else self.dtype.lstrip("q")
        shape = self.shapes[0] if self.op == "bias_add" else np.broadcast_shapes(*self.shapes)
        return np.ones(shape, storage)


def build(
    cache: Shape = (128, 768),
    medium: Shape = (384, 3072),
    large: Shape = (8192, 4096),
    image: Shape = (4, 64, 56, 56),
    rows: tuple[Shape, ...] = ((12, 128, 128), (12, 577, 577), (4, 50257), (16384, 10), (8192, 4096)),
) -> list[Case]:
    """Every case; the arguments are the shapes that fit L2, L3 and only DRAM, and softmax's."""
    channel, row = (1, image[1], 1, 1), medium[-1:]
    smooth = "sigmoid tanh gelu gelu_fast gelu_tanh silu softplus elu mish exp log".split()
    cases = [Case("activation", op, (cache,)) for op in ["relu", "hardswish", *smooth]]
    cases += [Case("activation", op, (shape,)) for op in ("relu", "sigmoid", "gelu_fast") for shape in (medium, large)]
    cases += [Case("softmax", "softmax", (shape,)) for shape in rows]
    cases += [
        Case("softmax", "softmax", (image,), options={"axis": 1}),
        Case("softmax", "log_softmax", (rows[2],)),
        Case("softmax", "softmax_backward", (rows[0], rows[0])),
    ]
    cases += [
        Case("binary", op, (cache, cache)) for op in "add maximum divide power squared_difference greater".split()
    ]
    cases += [
        Case("binary", "add", (medium, row)),
        Case("binary", "add", (large, large)),
        Case("binary", "multiply", ((512, 512, 3), (3,))),
        Case("binary", "prelu", (image, channel)),
        Case("binary", "bias_add", (image, image[1:2]), options={"axis": 1}),
    ]
    cases += [Case("narrow", op, (medium,), "float16") for op in ("relu", "silu", "gelu", "softmax")]
    cases += [Case("narrow", "add", (medium, medium), "float16")]
    cases += [Case("narrow", op, (medium,), "quint8") for op in ("sigmoid", "softmax")]
    cases += [Case("narrow", "add", (medium, medium), "quint8")]
    cases += [Case("double", op, (cache,), "float64") for op in ("sigmoid", "tanh", "gelu", "softmax")]
    cases += [
        Case("fused", "bias_gelu", (medium, row)),
        Case("fused", "swiglu", (medium, medium)),
        Case("fused", "swiglu", (large, large)),
        Case("fused", "layer_norm", (cache, cache[-1:], cache[-1:])),
        Case("fused", "rms_norm", (medium, row)),
    ]
    cases += [Case("latency", op, ((1, 64),)) for op in ("relu", "tanh", "softmax")]
    cases += [Case("latency", "add", ((1, 64), (1, 64)))]
    return cases
