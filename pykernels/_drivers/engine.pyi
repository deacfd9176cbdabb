from typing import NamedTuple

from typing_extensions import disjoint_base

class _StretchLimits(NamedTuple):
    uops: int
    arrays: int
    temporaries: int
    totals: int
    operands: int

LIMITS: dict[str, int]
STRETCH_LIMITS: _StretchLimits

@disjoint_base
class Routine:
    @property
    def nbytes(self) -> int: ...
    def __new__(cls, listing: tuple[object, ...]) -> Routine: ...
