from collections.abc import Callable
from typing import Any

from typing_extensions import disjoint_base

from .bind import Binder

@disjoint_base
class Plan(Binder):
    shape: tuple[Any, ...]  # with several results, these two have an entry for each
    dtype: Any
    implementation: str
    threads: int
    scratch_bytes: int
    def __init__(self, function: Callable[..., Any], *operands: object, **options: object) -> None: ...

def plan(function: Callable[..., Any], *operands: object, **options: object) -> Plan: ...
