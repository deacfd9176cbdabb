from collections.abc import Sequence

from typing_extensions import disjoint_base

from .decode import Decoder
from .layer import Driver

STRIP_OUTPUTS: int

@disjoint_base
class GemmDriver(Driver):
    def __init__(
        self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str, kernel: int, widen: int,
        is_int8: bool, quantizes: bool,
    ) -> None: ...  # fmt: skip
