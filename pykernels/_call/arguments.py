"""What an operation says of each of its arguments. Binding, resolving, plans, tracing and `help` all read this."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Literal, get_args

import numpy as np

from .._arrays.foreign import borrow, refuse_units_and_masks
from .._arrays.quantized import QuantizedArray
from .._arrays.spec import Placeholder, Spec

Shape = tuple[int, ...]
# What a caller may pass: operands of the call, settings that choose its operation, and the rest.
Operands = Literal["array", "weights", "number", "bound", "number or array"]
# "integers" is a tuple, and one integer counts as a tuple of one. "sizes" keeps the form that it was given in: None, a
# word, an integer, or a tuple of integers and tuples. The operation checks that form.
Settings = Literal["flag", "choice", "integer", "integers", "sizes"]
Takes = Literal[Operands, Settings, "activation", "axis", "keepdims", "dtype", "out"]
# How an operand's shape must relate to that of its anchor, which in a plain call is the first operand.
Fits = Literal[
    "broadcast",  # as in NumPy
    "within",  # it broadcasts to the anchor's shape
    "same",
    "along",  # it has the shape of the anchor's axes that `axis` names
    "per line",  # it has one value for each line along those axes
    "own",  # a layer's `result_shape` checks it, and its driver reads it
    "rows",  # likewise, and all its axes but the last must broadcast to the result's
    "computed",  # no caller passes it: a layer's driver computes it, in the result's shape
    "made",  # no caller passes it: `maker` makes it from the anchor's shape and those axes, if it has several rows
    "made per line",
]


@dataclass(frozen=True)
class Argument:
    name: str
    doc: str
    default: object = Parameter.empty
    takes: Takes = "array"
    fits: Fits = "broadcast"
    typed: bool = False  # it has a say in the result's type, and in the type to compute in
    raw: bool = False  # the formula gets it as an `Operand`, not as a real `Value`
    special: tuple[float, ...] = ()  # ascending; a scalar gets its own program at each of these, and between them
    choices: tuple[object, ...] = (False, True)
    least: float = -math.inf
    nonzero: bool = False
    open: float = math.inf  # what a bound of None means
    maker: Callable[[Shape, Shape], np.ndarray | None] | None = None
    anchor: int = 1  # the operands, as bits, whose broadcast shape this one must fit
    axis: int | None = None  # in place of the call's
    selects: bool = False  # it chooses among the other operands' values, so NaN cannot stand in for a missing one
    # For an operand that a driver reads: a new result gets its order in memory, and `out` may be this very array.
    is_like_result: bool = False
    is_read_again: bool = False  # by later tiles, so that it is copied even where `out` is this very array

    def __hash__(self) -> int:
        return hash((self.name, self.fits, self.anchor))  # of all fields, it would slow the building of a long chain

    @property
    def is_operand(self) -> bool:
        return self.takes in get_args(Operands)

    @property
    def is_setting(self) -> bool:
        return self.takes in get_args(Settings)

    @property
    def has_one_value_a_line(self) -> bool:
        return self.fits in ("per line", "made per line")

    def checked(self, value: Any) -> object:
        """A parameter as a Python number, unless it may be an array and is one."""
        if value is None and self.takes == "bound":
            return self.open
        if isinstance(value, Placeholder) and not (type(value) is Spec and value.shape and self.takes == "number"):
            return value
        refuse_units_and_masks(value)
        if self.takes != "number" and (isinstance(value, QuantizedArray) or np.ndim(value)):
            return value
        array = None if isinstance(value, Spec) else borrow(value)
        if array is None or array.ndim or array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            raise ValueError(f"{self.name} must be one real number, not {value!r}")
        number, is_bound = float(array), self.takes == "bound"
        if math.isnan(number) or math.isinf(number) and not is_bound:
            raise ValueError(f"{self.name} must be {'a' if is_bound else 'a finite'} number, not {number}")
        if number < self.least:
            raise ValueError(f"{self.name} must be {self.least or 'zero'} or more, not {number}")
        if self.nonzero and not number:
            raise ValueError(f"{self.name} must not be 0, since it is a divisor")
        return int(array) if is_bound and array.dtype.kind in "iu" else number  # integer bounds stay exact


X = Argument("x", "an array, plain or quantized, or a number", typed=True)
OUT = Argument("out", "where to write the result. It may be an operand", None, "out")
DTYPE = Argument("dtype", "the result's type: a NumPy dtype or a QuantType", None, "dtype")
AXIS = Argument("axis", "the axis of the lines: a number, a tuple of numbers, or None for all", -1, "axis")
KEEPDIMS = Argument("keepdims", "keep the axes, with length 1", False, "keepdims")
