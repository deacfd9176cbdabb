"""`python -m pykernels`: the configuration, and a few kernels beside plain NumPy."""

import math
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pykernels as pk

Formula = Callable[..., Any]


def _softmax(x: np.ndarray) -> np.ndarray:
    terms = np.exp(x - x.max(-1, keepdims=True))
    return terms / terms.sum(-1, keepdims=True)


def _gelu_tanh(x: np.ndarray) -> np.ndarray:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _layer_norm(x: np.ndarray) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def _silu(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.exp(-x))


# name, type, the operands' shapes, the kernel, and the NumPy formula
CASES: list[tuple[str, str, list[tuple[int, ...]], Formula, Formula]] = [
    ("sigmoid", "float32", [(128, 3072)], pk.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ("tanh", "float32", [(128, 3072)], pk.tanh, np.tanh),
    ("gelu, tanh form", "float32", [(128, 3072)], partial(pk.gelu, approximate="tanh"), _gelu_tanh),
    ("silu", "float16", [(128, 3072)], pk.silu, _silu),
    ("softmax", "float32", [(12, 128, 128)], pk.softmax, _softmax),
    ("softmax", "float32", [(4, 50257)], pk.softmax, _softmax),
    ("softmax", "float32", [(16384, 10)], pk.softmax, _softmax),
    ("layer_norm", "float32", [(512, 768)], pk.layer_norm, _layer_norm),
    ("multiply", "float32", [(224, 224, 3), (3,)], pk.multiply, np.multiply),
    (
        "fused silu(a) * b",
        "float32",
        [(128, 3072)] * 2,
        pk.fuse(lambda a, b: pk.silu(a) * b),
        lambda a, b: _silu(a) * b,
    ),
]


def _seconds(function: Formula, operands: list[np.ndarray]) -> float:
    return min(timeit.repeat(partial(function, *operands), number=1, repeat=10))


def main() -> None:
    pk.show_config()
    print(f"\n{'kernel':20}{'type':9}{'shape':16}{'error':>8}{'NumPy':>11}{'pykernels':>11}{'speed-up':>10}")
    random = np.random.default_rng(0)
    for name, dtype, shapes, kernel, formula in CASES:
        operands = [(2 * random.standard_normal(shape)).astype(dtype) for shape in shapes]
        with np.errstate(over="ignore"):
            exact = formula(*(operand.astype(np.float64) for operand in operands))
            theirs, ours = _seconds(formula, operands), _seconds(kernel, operands)
        error = np.abs(kernel(*operands) - exact).max() / np.abs(exact).max()
        shape = "x".join(map(str, shapes[0]))
        print(
            f"{name:20}{dtype:9}{shape:16}{error:8.0e}{theirs * 1e6:8.0f} us{ours * 1e6:8.0f} us{theirs / ours:9.1f}x"
        )
    print("\nerror: the largest difference from float64 NumPy, over the largest result")


if __name__ == "__main__":
    main()
