"""The form of every pickle: a call of `pykernels._restore` with the format's version, a kind, and plain parts."""

from collections.abc import Callable
from typing import Any, TypeVar

VERSION = 2
Maker = TypeVar("Maker", bound=Callable[..., object])

_makers: dict[str, Callable[..., object]] = {}


def restores(kind: str) -> Callable[[Maker], Maker]:
    """Marks what makes an object of this kind from its parts."""

    def register(maker: Maker) -> Maker:
        _makers[kind] = maker
        return maker

    return register


def _restore(version: int, kind: str, *parts: object) -> object:
    if version != VERSION or kind not in _makers:
        raise ValueError(
            f"this pickle holds a {kind} in format {version}, but pykernels reads up to format {VERSION}: upgrade it"
        )
    return _makers[kind](*parts)


_restore.__module__ = "pykernels"


def pickled(kind: str, *parts: object) -> tuple[Any, ...]:
    """What `__reduce__` returns."""
    return _restore, (VERSION, kind, *parts)
