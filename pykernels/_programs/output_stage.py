"""Finds the epilogues that a GEMM kernel can apply itself: clamp(accumulator + bias + addend) + residual."""

from collections.abc import Callable
from typing import NamedTuple

from .graph import SCALAR, TILE, Graph, Value


class StageSlots(NamedTuple):
    """_drivers/code.pxd describes it."""

    before: list[int]
    clamps: bool
    low: int
    high: int
    after: int


def output_stage(graph: Graph, result: Value, slot_of: Callable[[Value | None], int]) -> StageSlots | None:
    """None unless the graph's instructions on tiles are of that form."""
    held, added, bounds = graph.accumulator, list[list[Value | None]]([[], []]), None
    arrays = [each for each in graph.inputs if each and each.level == TILE and each is not held]
    for inst in (inst for inst in graph.instructions if inst.level != SCALAR):
        first, *others = inst.args
        if not (held and inst.out and first is held and inst.out.dtype == held.dtype and not inst.flush):
            return None
        if inst.name == "add" and others[0] in arrays:
            added[bounds is not None].append(others[0])
        elif inst.name in ("relu", "clamp") and bounds is None:
            bounds = [*others, None, None][:2]
        elif inst.name != "identity":
            return None
        held = inst.out
    before, after = added if bounds else (added[0][:2], added[0][2:])
    if held is not result or len(before) > 2 or len(after) > 1:
        return None
    low, high = map(slot_of, bounds or (None, None))
    return StageSlots([*map(slot_of, before), -1, -1][:2], bool(bounds), low, high, [*map(slot_of, after), -1][0])
