from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, final

from .._weights.packed_weights import PackedWeights
from .decode import Decoder
from .gemm import GemmDriver

class ConvKernels(NamedTuple):
    channelwise: int
    scale_exact_sums: int
    winograd: int
    multiply: int

@final
class Pass:
    def __init__(
        self, form: Literal["direct", "channelwise", "winograd"], slides: Sequence[tuple[int, ...]],
        weights: PackedWeights, groups: int, laid_out: PackedWeights, side: int = 0,
    ) -> None: ...  # fmt: skip

@final
class ConvDriver(GemmDriver):
    def __init__(
        self, name: str, decoders: Sequence[Decoder | None], accumulator_type: str, kernel: int, widen: int,
        is_int8: bool, kernels: ConvKernels, passes_for: Callable[[tuple[int, ...], PackedWeights], Sequence[Pass]],
        axis: int,
    ) -> None: ...  # fmt: skip
