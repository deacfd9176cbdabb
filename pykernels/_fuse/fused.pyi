from collections.abc import Callable
from inspect import Signature
from typing import Any

from typing_extensions import disjoint_base

from .._call.bind import Binder

@disjoint_base
class Fused(Binder):
    def __init__(self, function: Callable[..., Any], signature: Signature) -> None: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Fused: ...
    @property
    def steps(self) -> list[str]: ...

def fuse(function: Callable[..., Any]) -> Fused: ...
