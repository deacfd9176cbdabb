"""Element types, by name: the rule for promotion, and the rule for the type to compute in."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from .._errors import UnsupportedError
from .._runtime.imports import import_late

# A type's code is its index here. "wide" is a 128-bit integer that only temporaries and Python integers have.
NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "bfloat16",
)  # fmt: skip
TYPE_NAMES = {np.dtype(name): name for name in NAMES[:-1]}  # of NumPy's own; `dtype.name` takes microseconds
SIZES = dict(zip(NAMES, (1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2), strict=True), wide=16)
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
RANGES = {
    f"{sign}int{bits}": (0, 2**bits - 1) if sign else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for bits in (8, 16, 32, 64)
    for sign in ("", "u")
} | {"wide": (-(2**127), 2**127 - 1)}
FLOAT32_REACH = 3.39e38  # a Python number below this is finite as a float32 and as a bfloat16


class Quantization(NamedTuple):
    """All that a program depends on in a `QuantType`. The scales and zero points themselves are operands."""

    owner: int  # the index in the call of the first array of this type; results follow the operands
    scale_owner: int  # and of the first with these scales
    per_channel: bool = False
    one_channel: bool = False
    scale_varies: bool = False
    zero_varies: bool = False
    has_zero_point: bool = True
    is_moderate: bool = True  # products and ratios of such scales are normal float32 numbers
    along_sums: bool = False  # its scales run along an axis that a layer with weights adds up
    # Rounding its real values to float32 could move an integer result by too much of a step. A result of fewer bytes
    # than this is therefore computed in float64. The first is for a result of this same type, the second for any other.
    float64_below_own: int = 0
    float64_below_other: int = 0
    fixed: tuple[float, int] | None = None  # the scale and zero point, where an operation sets them


@dataclass(frozen=True)
class Type:
    """All that a program depends on in an operand or a result."""

    dtype: str
    scalar: bool = False
    swapped: bool = False
    weak: tuple[float, float] | None = None  # a Python number: bounds on an integer, or on a float's size
    quant: Quantization | None = None
    between: tuple[float, float] | None = None  # the special values around a scalar; twice the one that it equals
    of_flags: bool = False  # a fused sum or product of bools, which NumPy would keep as bool

    @property
    def is_integer(self) -> bool:
        """A plain integer or bool."""
        return isinstance(self.weak[0], int) if self.weak else self.dtype not in FLOATS and not self.quant

    @property
    def known(self) -> float | None:
        """A scalar's value, if it is a special one."""
        return self.between[0] if self.between and self.between[0] == self.between[1] else None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.weak or bounds_of(self.dtype)


def bounds_of(dtype: str) -> tuple[int, int]:
    return (0, 1) if dtype == "bool" else RANGES[dtype]


def holding(*bounds: tuple[float, float]) -> str:
    """The smallest integer type that holds all these intervals, as far as any does."""
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    return next((name for name, (least, most) in RANGES.items() if least <= low and high <= most), "wide")


def unsigned(dtype: str) -> str:
    """The type that holds the same bits."""
    return "wide" if dtype == "wide" else f"uint{8 * SIZES[dtype]}"


@cache
def promote_pair(a: str, b: str) -> str:
    """NumPy's rule; bfloat16 promotes as float16 does, and the two together give float32."""
    if "bfloat16" not in (a, b):
        return TYPE_NAMES[np.promote_types(a, b)]
    other = b if a == "bfloat16" else a
    if other == "bfloat16" or SIZES[other] == 1:
        return "bfloat16"
    return np.promote_types("float32", other).name


def promote(operands: Sequence[Type]) -> str:
    """The common type, with Python numbers weak. Beside a quantized operand it is float32, unless one is float64."""
    strong = [operand.dtype for operand in operands if not operand.weak]
    if any(operand.quant for operand in operands):
        return "float64" if "float64" in strong else "float32"
    common = "bool"
    for dtype in strong:
        common = promote_pair(common, dtype)
    if common not in FLOATS and any(operand.weak and not operand.is_integer for operand in operands):
        return "float64"
    return "int64" if common == "bool" and len(strong) < len(operands) else common


def fractional(dtype: str) -> str:
    """The result type for `dtype` of a function whose result can have a fraction."""
    return dtype if dtype in FLOATS else "float32" if SIZES[dtype] <= 2 else "float64"


def reach(operands: Sequence[Type | None]) -> float:
    """A bound on the size of the finite Python numbers among these."""
    return max((max(map(abs, operand.weak)) for operand in operands if operand and operand.weak), default=0)


def compute_type(operands: Sequence[Type], result: Type, sensitive: bool = False) -> str:
    """float32, unless that could cost more than the bounds allow. A `sensitive` function magnifies rounding."""
    strong = [operand for operand in operands if not operand.weak]
    wide = "float64" in (result.dtype, fractional(promote(operands)), *(fractional(each.dtype) for each in strong))
    if result.dtype not in FLOATS and SIZES[result.dtype] > 2:
        wide |= bool(result.quant) or not all(operand.dtype in FLOATS for operand in strong)
    for quant in (operand.quant for operand in operands if operand.quant):
        is_own = result.quant and result.quant.owner == quant.owner
        limit = quant.float64_below_own if is_own else quant.float64_below_other
        wide |= sensitive or not quant.is_moderate or result.dtype not in FLOATS and SIZES[result.dtype] < limit
    return "float64" if wide else "float32"


def accumulator_type(arrays: Sequence[Type]) -> str:
    """What a layer adds up in, for these operands and results: float32, unless that cannot hold one of their types."""
    return "float64" if any(fractional(each.dtype) == "float64" for each in arrays) else "float32"


def fused_compute_type(operands: Sequence[Type], results: Sequence[Type]) -> str:
    """What a fused function or an epilogue computes in. A plain integer result has no say, since it is rounded."""
    arrays = [each for each in operands if not each.weak]
    return accumulator_type([*arrays, *(each for each in results if not each.is_integer)]) if arrays else "float64"


def numpy_dtype(name: str, swapped: bool = False) -> np.dtype:
    if swapped:
        return numpy_dtype(name).newbyteorder()
    if name == "bfloat16":
        return np.dtype(import_late("ml_dtypes").bfloat16)
    return np.dtype(name)


def refuse_dtype(dtype: np.dtype) -> UnsupportedError:
    kinds = {"c": "complex ", "U": "string ", "S": "string ", "T": "string "}
    of_objects = " (NumPy makes one of what is not a number, such as None or a dict, and of integers beyond 64 bits)"
    cause = of_objects if dtype.kind == "O" else ""
    return UnsupportedError(
        f"pykernels does not take {kinds.get(dtype.kind, '')}arrays of type {dtype}{cause}. Convert with astype to "
        "float32, float64, float16, bfloat16, an integer type or bool."
    )
