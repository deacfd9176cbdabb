from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._arrays.panels import Packed
from .._arrays.scales import Scales

def fill(packed: Packed, weight: np.ndarray | Packed, quant: Scales | None, rounds: bool) -> bool: ...
def refill(packed: Packed, parts: Sequence[np.ndarray]) -> None: ...
def read_rows(packed: Packed, ids: int | np.ndarray) -> NDArray[np.float32]: ...
