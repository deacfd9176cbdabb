"""Element types, by name, and how they promote."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._errors import UnsupportedError

if TYPE_CHECKING:
    from .quantized import QuantType

# A type's code is its place here. "wide" is a 128-bit integer that only temporaries and Python integers have.
NAMES = (
    "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "bfloat16",
)  # fmt: skip
SIZES = dict(zip(NAMES, (1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 2), strict=True), wide=16)
HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
RANGES = {
    f"{sign}int{bits}": (0, 2**bits - 1) if sign else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for bits in (8, 16, 32, 64)
    for sign in ("", "u")
} | {"wide": (-(2**127), 2**127 - 1)}


class Given(NamedTuple):
    """All that a program depends on in an operand or a result."""

    dtype: str
    scalar: bool = False
    swapped: bool = False
    weak: tuple[float, float] | None = None  # a Python number, and bounds on it: integers for an integer
    quant: QuantType | None = None
    ndim: int = 0

    @property
    def is_integer(self) -> bool:
        """A plain integer or bool."""
        return isinstance(self.weak[0], int) if self.weak else self.dtype not in FLOATS and not self.quant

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


def promote_pair(a: str, b: str) -> str:
    """NumPy's rule; bfloat16 promotes as float16 does, and the two together give float32."""
    if "bfloat16" not in (a, b):
        return np.promote_types(a, b).name
    other = b if a == "bfloat16" else a
    if other == "bfloat16" or SIZES[other] == 1:
        return "bfloat16"
    return np.promote_types("float32", other).name


def promote(operands: Iterable[Given]) -> str:
    """The common type, with Python numbers weak. Beside a quantized operand it is float32, unless one is float64."""
    operands = list(operands)
    strong = [given.dtype for given in operands if not given.weak]
    if any(given.quant for given in operands):
        return "float64" if "float64" in strong else "float32"
    common = "bool"
    for dtype in strong:
        common = promote_pair(common, dtype)
    if common not in FLOATS and any(given.weak and not given.is_integer for given in operands):
        return "float64"
    return "int64" if common == "bool" and len(strong) < len(operands) else common


def fractional(dtype: str) -> str:
    """The result type for `dtype` of a function whose result can have a fraction."""
    return dtype if dtype in FLOATS else "float32" if SIZES[dtype] <= 2 else "float64"


def numpy_dtype(name: str) -> np.dtype:
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(name)


def refuse_dtype(dtype: np.dtype) -> UnsupportedError:
    kinds = {"c": "complex ", "U": "string ", "S": "string ", "T": "string "}
    cause = " (NumPy makes one of what is not a number, and of integers beyond 64 bits)" if dtype.kind == "O" else ""
    return UnsupportedError(
        f"pykernels does not take {kinds.get(dtype.kind, '')}arrays of type {dtype}{cause}. Convert with astype to "
        "float32, float64, float16, bfloat16, an integer type or bool."
    )
