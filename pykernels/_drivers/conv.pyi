from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, final

from .decode import Decoder
from .gemm import GemmDriver

class ConvKernels(NamedTuple):
    channelwise: int
    scale_exact_sums: int
    winograd: int
    multiply: int

@final
class Phase:
    def __init__(
        self, form: str, slides: Sequence[tuple[int, ...]],
        weights: Any, groups: int, laid_out: Any,
    ) -> None: ...  # fmt: skip

@final
class ConvDriver(GemmDriver):
    def __init__(
        self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str, kernel: int, widen: int,
        is_int8: bool, kernels: ConvKernels, phases_for: Callable[[tuple[int, ...], Any], Iterable[Phase]],
        axis: int,
    ) -> None: ...  # fmt: skip
