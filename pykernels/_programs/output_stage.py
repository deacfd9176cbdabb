"""Finds the epilogues that a GEMM kernel can apply itself: clamp(accumulator + bias + addend) + residual."""

from collections.abc import Callable
from typing import NamedTuple

from .._arrays.types import FLOATS
from .graph import SCALAR, TILE, Graph, Instruction, Value

MISSING = -1


class StageSlots(NamedTuple):
    """_drivers/code.pxd describes it."""

    before: list[int]
    clamps: bool
    low: int
    high: int
    after: int


def output_stage(graph: Graph, result: Value, slot_of: Callable[[Value | None], int]) -> StageSlots | None:
    """None unless the graph's instructions on tiles are of that form."""
    held = graph.accumulator
    if held and held.dtype not in FLOATS:
        return None
    arrays = [each for each in graph.inputs if each and each.level == TILE and each is not held]
    before: list[int] = []
    clamp: Instruction | None = None
    after: list[int] = []
    for inst in (inst for inst in graph.instructions if inst.level != SCALAR):
        if not (held and inst.out and inst.args[0] is held and inst.out.dtype == held.dtype and not inst.flush):
            return None
        if inst.name == "add" and inst.args[1] in arrays:
            (after if clamp or len(before) == 2 else before).append(slot_of(inst.args[1]))
        elif inst.name in ("relu", "clamp") and not (clamp or after):
            clamp = inst
        elif inst.name != "identity":
            return None
        held = inst.out
    if held is not result or len(after) > 1:
        return None
    low, high = map(slot_of, clamp.args[1:]) if clamp and clamp.name == "clamp" else (MISSING, MISSING)
    return StageSlots(before + [MISSING] * (2 - len(before)), bool(clamp), low, high, after[0] if after else MISSING)
