"""`rope`."""

from collections.abc import Sequence

from .._arrays.types import Type
from .._call.arguments import Argument, Shape
from .._drivers.layer import Driver
from .declared import Types
from .layer import MOST_ENTRIES, Layer
from .registry import function


@function("rope", binds=False)
class Rope(Layer):
    """Rotary position embedding: it rotates n = cos.shape[-1] pairs of x's last axis. Entries from 2 n on pass.

    A pair (a, b) becomes (a * cos - b * sin, b * cos + a * sin).

    >>> pk.rope(np.float32([1, 2, 3]), np.float32([0]), np.float32([1]))
    array([-2.,  1.,  3.], dtype=float32)
    """

    arguments = (
        Argument("x", "an array, plain or quantized", fits="rows", typed=True, is_like_result=True),
        Argument("cos", "the cosine of each pair's angle. It broadcasts over x's other axes", fits="rows", typed=True),
        Argument("sin", "the sine, likewise", fits="rows", typed=True),
    )
    keywords = (Argument("interleaved", "the pairs are (2 i, 2 i + 1), and not (i, i + n)", False, "flag"),)
    returns = "An array of x's shape, in the operands' promoted float type."
    interleaved: bool

    def result_shape(self, x: Shape, cos: Shape, sin: Shape) -> Shape:
        if not (x and cos and sin):
            raise ValueError(f"each of x, cos and sin needs an axis, but they have {(x, cos, sin)}")
        if cos[-1] != sin[-1]:
            raise ValueError(f"cos has shape {cos} and sin {sin}, but their last axes must be equal")
        if 2 * cos[-1] > x[-1]:
            raise ValueError(
                f"cos has {cos[-1]} values along its last axis, one for each pair, but x of shape {x} has only "
                f"{x[-1] // 2} pairs. If its halves repeat each other, pass the first."
            )
        if x[-1] > MOST_ENTRIES:
            raise ValueError(f"x has shape {x}, but its last axis is limited to {MOST_ENTRIES}")
        return x

    def natural_type(self, types: Types) -> Type:
        return super().natural_type([Type("float32") if each and each.quant else each for each in types])

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        return self.row_driver("rope", types, results, self.interleaved)
