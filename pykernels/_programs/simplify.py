"""Rewrites of a path's instructions that change no bit of its results."""

from .._arrays.types import HALVES
from . import kernels
from .graph import TILE, Instruction, Value


def _needed(instructions: list[Instruction], results: list[Value]) -> list[Instruction]:
    """Without the instructions that neither a result nor a check depends on."""
    live, kept = {result.memory for result in results}, []
    for inst in reversed(instructions):
        if inst.is_check or live.intersection(inst.writes):
            live.update(inst.reads)
            kept.append(inst)
    return kept[::-1]


def _absorb_conversions(instructions: list[Instruction]) -> list[Instruction]:
    """Let a kernel read or write a half type itself, where the table has such a kernel."""
    producers: dict[Value, Instruction] = {}

    def unconverted(value: Value) -> Value:
        inst = producers.get(value)
        return (
            inst.args[0] if inst and inst.name == "identity" and inst.args[0].dtype in HALVES and value.level else value
        )

    merged = []
    for inst in instructions:
        inner = producers.get(inst.args[0])
        if inner and not inner.reduces and inst.name == "identity" and inst.out and inst.out.dtype in HALVES:
            options = (
                inner._replace(args=args, out=inst.out) for args in (tuple(map(unconverted, inner.args)), inner.args)
            )
            inst = next((option for option in options if kernels.general(option)), inst)
        if inst.out:
            producers[inst.out] = inst
        merged.append(inst)
    return merged


def _sink(instructions: list[Instruction]) -> list[Instruction]:
    """Let an instruction on tiles wait for its first reader, so that a long line's earlier passes do not run it."""
    waiting: dict[Value, Instruction] = {}
    ordered: list[Instruction] = []

    def put(inst: Instruction) -> None:
        for value in inst.reads:
            if value in waiting:
                put(waiting.pop(value))
        ordered.append(inst)

    for inst in instructions:
        if inst.out and inst.level == TILE and not inst.reduces:
            waiting[inst.out] = inst
        else:
            put(inst)
    while waiting:
        put(waiting.pop(next(iter(waiting))))
    return ordered


def simplified(instructions: list[Instruction], results: list[Value], may_reorder: bool) -> list[Instruction]:
    instructions = _needed(_absorb_conversions(instructions), results)
    return _sink(instructions) if may_reorder else instructions
