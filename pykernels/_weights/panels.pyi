from typing import Any, NamedTuple

import numpy as np
from typing_extensions import disjoint_base

class StorageInfo(NamedTuple):
    position: int
    zero: int
    lane_bytes: int
    scale_bytes: int
    largest: float

TABLE: dict[str, StorageInfo]
PANEL_OUTPUTS: int
LARGEST_GROUP: int
RANKS: range

def part_sizes(storage: str, outputs: int, inputs: int, group: int) -> tuple[int, int, int, int, int]: ...

@disjoint_base
class Packed:
    def __init__(self, storage: str, shape: tuple[int, ...], group: int, is_plain_integer: bool) -> None: ...
    @property
    def _layouts(self) -> dict[object, Any]: ...
    @property
    def _has_one_scale(self) -> bool: ...
    @property
    def is_plain_integer(self) -> bool: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def group(self) -> int | None: ...
    @property
    def nbytes(self) -> int: ...
    def _keep_lone_row(self, row: np.ndarray) -> None: ...
    def _parts(self) -> list[np.ndarray]: ...
