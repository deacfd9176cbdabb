from typing import NamedTuple

import numpy as np
from typing_extensions import disjoint_base

class StorageInfo(NamedTuple):
    position: int
    zero: int
    scale_bytes: int
    largest: float

TABLE: dict[str, StorageInfo]
PANEL_OUTPUTS: int
LARGEST_GROUP: int

def part_sizes(storage: str, outputs: int, inputs: int, group: int) -> tuple[int, int, int, int, int]: ...

@disjoint_base
class Packed:
    def __init__(self, storage: str, outputs: int, inputs: int, group: int, is_plain_integer: bool) -> None: ...
    @property
    def is_plain_integer(self) -> bool: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def group(self) -> int | None: ...
    @property
    def nbytes(self) -> int: ...
    def _keep_lone_row(self, row: np.ndarray) -> None: ...
    def _parts(self) -> list[np.ndarray]: ...
