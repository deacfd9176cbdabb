from collections.abc import Sequence

from typing_extensions import disjoint_base

from .decode import Decoder

@disjoint_base
class Driver:
    def __init__(self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def accumulator_type(self) -> str: ...
    @property
    def decoders(self) -> tuple[Decoder | None, ...]: ...
