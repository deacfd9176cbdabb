from collections.abc import Sequence
from typing import final

from .._arrays.types import Type

@final
class Decoder:
    def __init__(
        self, stored: Type, to: str, listing: tuple[object, ...], parts: Sequence[tuple[str, str]]
    ) -> None: ...
