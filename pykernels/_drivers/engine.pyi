from typing import Any

SLOT_LIMIT: int
OPERAND_LIMIT: int

class Routine:
    def __init__(self, listing: Any) -> None: ...
