"""The choice of instruction set."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from types import ModuleType

from . import cpu
from .imports import import_late

# Called when the target changes, to forget what was built for the last one.
on_change: list[Callable[[], None]] = []

_available = [name for name in cpu.supported() if find_spec(f"pykernels._kernels.{name}_float32")]
# For a target, the instruction for 8-bit products that this CPU adds to it.
_features = {
    {"avx_vnni": "avx2", "avx512_vnni": "avx512", "asimddp": "neon"}[name]: name
    for name in cpu.extensions()
    if find_spec(f"pykernels._kernels.{name}_gemm_int8")
}


def _checked(name: str) -> str:
    if name not in _available:
        raise ImportError(
            f"PYKERNELS_TARGET is {name!r}, which this CPU or this build of pykernels lacks. "
            f"Unset it, or choose one of: {', '.join(_available)}."
        )
    return name


_current = _checked(os.environ.get("PYKERNELS_TARGET") or _available[-1])


def target() -> str:
    """The instruction set in use.

    Returns
    -------
    Its name: "generic", "avx2", "avx512", "neon", "sve256" or "sve512".

    Examples
    --------
    >>> pk.target() in pk.available_targets()
    True
    """
    return _current


def available_targets() -> list[str]:
    """The instruction sets that this CPU runs. `PYKERNELS_TARGET` picks one at import.

    Returns
    -------
    Their names, slowest first.

    Examples
    --------
    >>> pk.available_targets()[0]
    'generic'
    """
    return list(_available)


def kernel_module(name: str, built_for: str = "") -> ModuleType:
    """The compiled kernels of this name, as built for the current target, or for another target or a feature."""
    return import_late(f"pykernels._kernels.{built_for or _current}_{name}")


def _switch(name: str) -> None:
    global _current
    _current = name
    for forget in on_change:
        forget()


@contextmanager
def use(name: str) -> Iterator[None]:
    """Run on another target for a while, in every thread. For tests and benchmarks."""
    before = _current
    _switch(_checked(name))
    try:
        yield
    finally:
        _switch(before)


def features() -> list[str]:
    """The CPU's instructions for 8-bit products that are in use."""
    return [_features[_current]] if _current in _features else []


@contextmanager
def without_features() -> Iterator[None]:
    """Do without those for a while, in every thread. For tests and benchmarks."""
    before = dict(_features)
    _features.clear()
    _switch(_current)
    try:
        yield
    finally:
        _features.update(before)
        _switch(_current)
