"""The chunk kernels of a target, by name and types."""

from functools import cache
from typing import NamedTuple

from .._arrays.types import SIZES
from .._errors import UnsupportedError
from .._kernels.chunks.table import MODULES, Row
from .._runtime.targets import kernel_module, target
from .graph import SCALAR, Instruction


class Kernel(NamedTuple):
    address: int
    uniform: int  # a bit for each argument that must have one value a row
    cost: float  # vector operations an element
    flush: bool
    module: str
    is_cheap: bool = False


Signature = tuple[str, tuple[str, ...], str, str]


def vector_bytes() -> int:
    return kernel_module("float32").VECTOR_BYTES


def is_tuned_natively() -> bool:
    """A kernel whose gain rests on measurements is used only on the targets where they were made."""
    return target() in ("avx2", "avx512")


@cache
def _rows_by_name() -> dict[str, list[tuple[str, int, Row]]]:
    found: dict[str, list[tuple[str, int, Row]]] = {}
    for module, rows in MODULES.items():
        for index, row in enumerate(rows):
            found.setdefault(row.then or row.name, []).append((module, index, row))
    return found


@cache
def _variants(target_name: str, signature: Signature) -> list[Kernel]:
    found = []
    for module, index, row in _rows_by_name().get(signature[0], ()):
        stored = {"v": module, "u": module, "flag": module, "check": ""}
        result = stored.get(row.result, row.result)
        if (result, row.reduces) == signature[2:] and tuple(stored.get(k, k) for k in row.arguments) == signature[1]:
            address = kernel_module(module, target_name).ADDRESSES[index]
            uniform = 0 if row.reduces else sum(1 << k for k, kind in enumerate(row.arguments) if kind == "u")
            size = SIZES.get(module) or max(SIZES[signature[1][0]], SIZES.get(result, 0))
            found.append(Kernel(address, uniform, row.cost * size / vector_bytes(), row.flush, module, row.is_cheap))
    return found


def variants(inst: Instruction) -> list[Kernel]:
    if stretch := inst.stretch:
        return [Kernel(kernel_module(f"machine_{stretch.module}").KERNEL, 0, stretch.cost, False, stretch.module)]
    signature = (inst.name, tuple([arg.dtype for arg in inst.args]), inst.out.dtype if inst.out else "", inst.reduces)
    return _variants(target(), signature)


def general(inst: Instruction) -> Kernel | None:
    """The kernel that runs `instruction` on any layout."""
    varying = sum(1 << k for k, arg in enumerate(inst.args) if arg.level != SCALAR)
    return next((kernel for kernel in variants(inst) if not kernel.uniform & varying), None)


def choose(inst: Instruction) -> tuple[Kernel, Kernel]:
    """The general kernel, and the one that holds most arguments in registers."""
    kernel = general(inst)
    if not kernel:
        raise UnsupportedError(f"the parameters of {inst.name} must be scalars, not arrays")
    return kernel, max(variants(inst), key=lambda variant: (not kernel.uniform & ~variant.uniform, variant.uniform))
