from typing_extensions import disjoint_base

LIMITS: dict[str, int]

@disjoint_base
class Routine:
    @property
    def nbytes(self) -> int: ...
    def __new__(cls, listing: tuple[object, ...]) -> Routine: ...
