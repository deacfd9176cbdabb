from collections.abc import Sequence
from typing import final

from .decode import Decoder
from .layer import Driver

@final
class GroupNormDriver(Driver):
    def __init__(
        self,
        decoders: Sequence[Decoder | None],
        accumulator_type: str,
        kernels: tuple[int, int],
        groups: int,
        axis: int,
    ) -> None: ...
