from collections.abc import Sequence
from typing import final

from .decode import Decoder
from .layer import Driver

@final
class AttentionDriver(Driver):
    def __init__(
        self, decoders: Sequence[Decoder | None], accumulator_type: str, kernels: int, causal: bool,
        mask_is_added: bool,
    ) -> None: ...  # fmt: skip
