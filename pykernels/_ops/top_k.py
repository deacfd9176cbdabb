"""`top_k`."""

from collections.abc import Sequence

from .._arrays.types import Type, accumulator_type
from .._call.arguments import Argument, Shape
from .._call.call import Call
from .._call.shapes import axes_of
from .._drivers.layer import Driver
from .._drivers.top_k import TopKDriver
from .._programs.decoders import decoder
from .declared import Types
from .layer import Layer
from .registry import function


def _key_type(x: Type) -> str:
    """One of the four that the driver compares, which keeps all of x's values apart."""
    if x.quant:
        return "float64"
    if x.dtype in ("int64", "uint64"):
        return x.dtype
    return accumulator_type([x])


@function("top_k")
class TopK(Layer):
    """The k largest entries along an axis, largest first. Ties go to the lower index, and NaN counts as largest.

    >>> pk.top_k(np.float32([1, 5, 3, 5]), 3)
    (array([5., 5., 3.], dtype=float32), array([1, 3, 2]))
    """

    arguments = (
        Argument("x", "an array, plain or quantized", fits="own", typed=True, is_like_result=True),
        Argument("k", "how many, from 0 to the length of the axis", takes="integer"),
        Argument("axis", "the axis of the lines", -1, "integer"),
    )
    outputs, result_count = (), 2
    returns = (
        "`(values, indices)`, of x's shape with k entries along the axis. The values have x's type, or float32 for a\n"
        "quantized x."
    )
    k: int
    axis: int

    def result_shape(self, x: Shape) -> Shape:
        (axis,) = axes_of((self.axis,), len(x))
        if not 0 <= self.k <= x[axis]:
            raise ValueError(f"k is {self.k}, but must be from 0 to {x[axis]}, the length of axis {axis} of {x}")
        return (*x[:axis], self.k, *x[axis + 1 :])

    def uncut_axes(self, x: Shape) -> Shape:
        return (self.axis % len(x) - len(x),)

    def result_types(self, call: Call, types: Types, asked: Types, explicit: Sequence[bool]) -> list[Type]:
        (x,) = self.typed(types)
        return [Type("float32" if x.quant else x.dtype), Type("int64")]

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        (x,) = self.typed(types)
        return TopKDriver(decoder(x, _key_type(x)), decoder(x, results[0].dtype), self.axis)
