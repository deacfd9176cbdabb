from collections.abc import Callable
from inspect import Signature
from typing import Any, TypeVar, final

from typing_extensions import disjoint_base

from .arguments import Argument
from .call import Operation

_Kind = TypeVar("_Kind", bound=type[Binder])

@disjoint_base
class Binder:
    def __call__(self, *arguments: Any, **named: Any) -> Any: ...

@final
class Function(Binder):
    __name__: str
    __signature__: Signature
    @property
    def arguments(self) -> tuple[Argument, ...]: ...
    def __init__(
        self, name: str, doc: str, positional: tuple[Argument, ...], keywords: tuple[Argument, ...],
        make: Callable[..., Operation], binds: bool = True,
    ) -> None: ...  # fmt: skip

def make_activations_with(function: Callable[[Callable[..., Any]], Binder]) -> None: ...
def quick_to_call(kind: _Kind) -> _Kind: ...
