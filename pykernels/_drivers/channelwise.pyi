from collections.abc import Callable, Sequence
from typing import final

from .decode import Decoder
from .layer import Driver

REDUCTIONS: tuple[str, ...]

@final
class PoolDriver(Driver):
    def __init__(
        self, reduction: str, decoder: Decoder, accumulator_type: str, kernel: int,
        slides_for: Callable[[tuple[int, ...]], Sequence[tuple[int, ...]]], axis: int, keeps_scales: bool,
    ) -> None: ...  # fmt: skip
