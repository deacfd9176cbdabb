from collections.abc import Sequence
from typing import final

from .decode import Decoder
from .layer import Driver

@final
class RowDriver(Driver):
    def __init__(
        self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str, kernel: int,
        settings: Sequence[int],
    ) -> None: ...  # fmt: skip
