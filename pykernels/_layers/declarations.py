"""The signatures and the docstrings of the layers."""

from __future__ import annotations

from typing import NamedTuple

from .._call.arguments import DTYPE, OUT, Argument
from .._call.call import Operation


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
