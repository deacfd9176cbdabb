"""`group_norm`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._arrays.types import Type, compute_type
from .._call.arguments import Argument, Shape
from .._call.shapes import axes_of
from .._drivers.group_norm import GroupNormDriver
from .._drivers.layer import Driver
from .._runtime.targets import kernel_module
from .declared import Types
from .layer import Layer, decoders
from .norms import BIAS, EPS, WEIGHT, Norm
from .registry import function


@function("group_norm")
class GroupNorm(Layer):
    """`layer_norm` of each run of channels, together with all other axes but the first, which is the batch.

    >>> pk.group_norm(np.float32([[1, 3, 10, 30]]), 2, eps=0)
    array([[-1.,  1., -1.,  1.]], dtype=float32)
    """

    arguments: tuple[Argument, ...] = (
        Argument("x", "an array, plain or quantized", fits="own", typed=True, is_like_result=True),
        Argument("groups", "into how many runs the channels are cut", takes="integer"),
        replace(WEIGHT, doc="the factors, one a channel"),
        replace(BIAS, doc="what is then added, likewise"),
    )
    keywords = Argument("axis", "that of the channels", -1, "integer"), EPS
    returns = Norm.returns
    groups: int
    axis: int

    def __init__(self, **settings: Any) -> None:
        self.arguments = (*self.arguments[:2], *(replace(each, axis=settings["axis"]) for each in self.arguments[2:]))
        super().__init__(**settings)

    def result_shape(self, x: Shape, weight: Shape | None, bias: Shape | None, eps: Shape) -> Shape:
        if len(x) < 2 or axes_of((self.axis,), len(x)) == (0,):
            raise ValueError(
                f"x has shape {x} and axis is {self.axis}, but axis 0 is the batch, and the channels need another: "
                "for one image, pass x[None]"
            )
        hint = " If x has its channels first, as in NCHW, pass axis=1." * (self.axis % len(x) != 1)
        if x[1] != x[self.axis] and (x[1],) in (weight, bias):
            raise ValueError(f"weight and bias need a value for each entry along axis {self.axis} of {x}.{hint}")
        if not 0 < self.groups < 2**63 or x[self.axis] % self.groups:
            raise ValueError(
                f"groups is {self.groups}, but must divide the {x[self.axis]} channels along axis {self.axis} of x, "
                f"which has shape {x}.{hint}"
            )
        return x

    def uncut_axes(self, x: Shape, *others: object) -> Shape:
        return tuple(range(1 - len(x), 0))

    def driver(self, types: Types, results: Sequence[Type]) -> Driver:
        real = compute_type(self.typed(types), results[0], sensitive=True)
        inputs = [*decoders(types[:3], real), *decoders([types[3]], "float64")]
        kernels = kernel_module("moments_float64").KERNEL, kernel_module(f"normalize_{real}").KERNEL
        return GroupNormDriver(inputs, real, kernels, self.groups, self.axis)
