"""The signatures and the docstrings of the layers."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from .._call.arguments import DTYPE, OUT, Argument
from .._call.call import Operation
from .._ops.softmax import CAUSAL, MASK


class Declaration(NamedTuple):
    name: str
    text: str
    returns: str
    positional: tuple[Argument, ...]
    keywords: tuple[Argument, ...]
    outside_fuse: str = "call it outside"


class Declared(Operation):
    """It only carries the bound arguments to the layer's function. A layer has one flag."""

    def __init__(self, declaration: Declaration, **settings: bool) -> None:
        super().__init__([each for each in declaration.positional + declaration.keywords if each.is_operand])
        self.name, self.settings, (self.flag,) = declaration.name, settings, settings.values()


DENSE = Declaration(
    "dense",
    """activation(x @ weights.T + bias) + residual, over x's last axis, rounded once.

    8-bit x with integer weights gives exact sums, and then a plain integer bias counts in steps of both scales.

    >>> weights = pk.pack(np.float32([[1, 2], [3, -4]]))
    >>> pk.dense(np.float32([1, 1]), weights, np.float32([0.5, 0.5]), activation=pk.relu)
    array([3.5, 0. ], dtype=float32)
    """,
    "An array of x's shape with one entry an output along the last axis. It has x's float type; float32 for a\n"
    "quantized x; and saturated int32 where all is plain integers.",
    (
        Argument("x", "an array, plain or quantized, with the inputs along its last axis"),
        Argument("weights", "`PackedWeights`, or an (outputs, inputs) array, which is then packed at each call"),
        Argument("bias", "one value an output", None),
    ),
    (
        Argument("activation", "an elementwise pykernels function, or a fused function of one array", None),
        Argument("residual", "an array that broadcasts to the result", None),
        Argument(
            "quantize_input", "round a float x to 8 bits, so that integer weights get integer products", False, "flag"
        ),
        OUT,
        DTYPE,
    ),
    "call it outside, and pass the steps that follow it as activation=",
)

ATTENTION = Declaration(
    "attention",
    """softmax(q @ k.mT, scale=scale, mask=mask, causal=causal) @ v, without the matrix of scores.

    Each run of heads // shared heads shares one head of k and v. Leading axes broadcast, and the heads axis may be
    missing. A row with nothing kept gives zeros, and what a dropped key or value holds does not reach the result.

    >>> pk.attention(np.float32([[1], [1]]), np.float32([[2], [2]]), np.float32([[10], [20]]), causal=True)
    array([[10.],
           [15.]], dtype=float32)
    """,
    "An array of shape (..., heads, rows, width), with q's float type and q's order in memory.",
    (
        Argument("q", "the queries, of shape (..., heads, rows, size)"),
        Argument("k", "the keys, of shape (..., shared, columns, size)"),
        Argument("v", "the values, of shape (..., shared, columns, width)"),
    ),
    (
        Argument(
            "scale", "a number, or an array with one value a row; by default 1 / sqrt(size)", None, "number or array"
        ),
        replace(MASK, doc=f"it broadcasts to (..., heads, rows, columns). {MASK.doc.capitalize()}"),
        CAUSAL,
        OUT,
        DTYPE,
    ),
)

ROPE = Declaration(
    "rope",
    """Rotary position embedding: it turns n = cos.shape[-1] pairs of x's last axis. Entries from 2 n on pass.

    A pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin).

    >>> pk.rope(np.float32([1, 2, 3]), np.float32([0]), np.float32([1]))
    array([-2.,  1.,  3.], dtype=float32)
    """,
    "An array of x's shape, in the operands' promoted float type.",
    (
        Argument("x", "an array, plain or quantized"),
        Argument("cos", "the cosine of each pair's angle. It broadcasts over x's other axes"),
        Argument("sin", "the sine, likewise"),
    ),
    (Argument("interleaved", "the pairs are (2 i, 2 i + 1), and not (i, i + n)", False, "flag"), OUT, DTYPE),
)
