"""Each operation in NumPy and SciPy, as their users write it: the speed to beat, not a reference."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .timing import Call

UFUNCS = "tanh exp log sqrt add multiply maximum divide power greater".split()


def numpy_call(op: str, inputs: Sequence[np.ndarray], out: np.ndarray | None = None, axis: int = -1) -> Call:
    """The call to time. It uses `out` where the usual formula can."""
    from scipy import special

    if op in UFUNCS or op == "sigmoid":
        return partial(special.expit if op == "sigmoid" else getattr(np, op), *inputs, out=out)

    def gelu(x: np.ndarray) -> np.ndarray:
        return 0.5 * x * (1 + special.erf(x * 0.7071067811865476))

    def layer_norm(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias

    formulas: dict[str, Callable[..., object]] = {
        "relu": lambda x: np.maximum(x, 0, out=out),
        "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
        "erf": lambda x: special.erf(x, out=out),
        "gelu": gelu,
        "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))),
        "silu": lambda x: x / (1 + np.exp(-x)),
        "softplus": lambda x: np.log1p(np.exp(x)),
        "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
        "softmax": lambda x: special.softmax(x, axis),
        "log_softmax": lambda x: special.log_softmax(x, axis),
        "softmax_backward": lambda g, y: y * (g - (g * y).sum(axis, keepdims=True)),
        "squared_difference": lambda a, b: np.square(np.subtract(a, b, out=out), out=out),
        "prelu": lambda x, slope: np.where(x > 0, x, x * slope),
        "bias_gelu": lambda x, bias: gelu(x + bias),
        "swiglu": lambda gate, up: gate / (1 + np.exp(-gate)) * up,
        "layer_norm": layer_norm,
        "rms_norm": lambda x, w: x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w,
    }
    return partial(formulas[op], *inputs)
