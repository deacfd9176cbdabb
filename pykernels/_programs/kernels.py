"""The chunk kernels of a target, by name and types."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from .._arrays.types import SIZES
from .._chunks.table import MODULES
from .._errors import UnsupportedError
from .._runtime.imports import import_late
from .._runtime.targets import target
from .graph import SCALAR, Instruction


class Kernel(NamedTuple):
    address: int
    uniform: int  # a bit for each argument that must have one value a row
    cost: float  # vector operations an element
    flush: bool


Signature = tuple[str, tuple[str, ...], str, str]


def vector_bytes() -> int:
    return import_late(f"pykernels._targets.{target()}_float32").VECTOR_BYTES


def is_tuned_natively() -> bool:
    """A kernel whose gain rests on measurements is used only on the targets where they were made."""
    return target() in ("avx2", "avx512")


@cache
def _index(name: str) -> dict[Signature, list[Kernel]]:
    found: dict[Signature, list[Kernel]] = {}
    width = vector_bytes()
    for module, rows in MODULES.items():
        stored = {"v": module, "u": module, "flag": module, "check": ""}
        for row, address in zip(rows, import_late(f"pykernels._targets.{name}_{module}").ADDRESSES, strict=True):
            arguments = tuple(stored.get(kind, kind) for kind in row.arguments)
            result = stored.get(row.result, row.result)
            uniform = 0 if row.reduces else sum(1 << k for k, kind in enumerate(row.arguments) if kind == "u")
            size = SIZES.get(module) or max(SIZES[arguments[0]], SIZES[result])
            kernel = Kernel(address, uniform, row.cost * size / width, row.flush)
            found.setdefault((row.then or row.name, arguments, result, row.reduces), []).append(kernel)
    return found


def variants(step: Instruction) -> list[Kernel]:
    signature = (step.name, tuple(arg.dtype for arg in step.args), step.out.dtype if step.out else "", step.reduces)
    return _index(target()).get(signature, [])


def general(step: Instruction) -> Kernel | None:
    """The kernel that runs `step` on any layout."""
    varying = sum(1 << k for k, arg in enumerate(step.args) if arg.level != SCALAR)
    return next((kernel for kernel in variants(step) if not kernel.uniform & varying), None)


def choose(step: Instruction) -> tuple[Kernel, Kernel]:
    """The general kernel, and the one that holds most arguments in registers."""
    kernel = general(step)
    if not kernel:
        raise UnsupportedError(f"the parameters of {step.name} must be scalars, not arrays")
    return kernel, max(variants(step), key=lambda variant: variant.uniform)
