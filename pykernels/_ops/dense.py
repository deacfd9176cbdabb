"""`dense`."""

from collections.abc import Sequence

from .._arrays.types import FLOATS, Type
from .._call.arguments import Argument, Shape
from .._drivers.gemm import GemmDriver
from .._drivers.layer import Driver
from .declared import Types
from .registry import function
from .weighted import BIAS, EPILOGUE, RESULT_TYPE, Weighted


@function("dense", binds=False)
class Dense(Weighted):
    """activation(x @ weights.T + bias + addend) + residual, over x's last axis, rounded once.

    8-bit x with integer weights gives exact sums, and then a plain integer bias counts in steps of both scales.

    >>> weights = pk.pack(np.float32([[1, 2], [3, -4]]))
    >>> pk.dense(np.float32([1, 1]), weights, np.float32([0.5, 0.5]), activation=pk.relu)
    array([3.5, 0. ], dtype=float32)
    """

    arguments = (
        Argument("x", "an array, plain or quantized, with the inputs along its last axis", fits="own", typed=True),
        Argument(
            "weights", "`PackedWeights`, or an (outputs, inputs) array, which is then packed at each call",
            takes="weights", fits="own",
        ),
        BIAS,
    )  # fmt: skip
    keywords = (
        *EPILOGUE,
        Argument(
            "quantize_input", "round a float x to 8 bits, so that integer weights get integer products", False, "flag"
        ),
    )
    returns = f"An array of x's shape with one entry an output along the last axis.\n{RESULT_TYPE}"
    quantize_input: bool

    def result_shape(self, x: Shape, weights: Shape, bias: Shape | None, *broadcasting: Shape | None) -> Shape:
        outputs, inputs, *window = weights
        if window:
            raise ValueError(f"the weights have shape {weights}, but must be (outputs, inputs): call conv")
        if x[-1:] != (inputs,):
            hint = ", and look transposed: pass weight.T" if x[-1:] == (outputs,) else ""
            raise ValueError(
                f"x has shape {x}, but the weights, of shape {weights}, take {inputs} inputs along its last axis. "
                f"They are (outputs, inputs){hint}."
            )
        if bias and bias != (outputs,):
            raise ValueError(f"bias has shape {bias}, but must have one value an output: ({outputs},)")
        return (*x[:-1], outputs)

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        x, weights, *_ = types
        assert x and weights
        quantizes = self.quantize_input and x.dtype in FLOATS and weights.dtype not in FLOATS
        return GemmDriver(*self.products("matmul", types, results, quantizes), quantizes)
