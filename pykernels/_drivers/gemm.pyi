from collections.abc import Sequence
from typing import final

from .decode import Decoder
from .layer import Driver

@final
class GemmDriver(Driver):
    def __init__(
        self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str, kernel: int, widen: int,
        is_int8: bool, quantizes: bool,
    ) -> None: ...  # fmt: skip
