"""Rewrites of a path's instructions that change no bit of its results."""

from collections.abc import Iterator

from .._arrays.types import HALVES
from . import kernels
from .graph import SCALAR, TILE, Instruction, Value

COMMUTING = ("add", "multiply")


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


def _joins(inst: Instruction, inners: list[Instruction | None]) -> Iterator[Instruction]:
    """`inst` together with those of the `inners`, which make its arguments, in each way that may have a kernel."""
    first, second, *_ = *inners, None
    if first and second and inst.name == "add" and first.name == second.name == "multiply":
        yield inst._replace(name="add_products", args=(*_scalar_last(first), *_scalar_last(second)))
    if first and inst.name == "where" and first.name.startswith("is_") and first.args[-1].constant.strip(b"\0"):
        yield inst._replace(name=f"where_{first.name}", args=(*first.args[:2], *inst.args[1:]))
    for k, inner in enumerate((first, second)):
        if inner:
            name = f"{inner.name}{'<' if k and inst.name not in COMMUTING else '>'}{inst.name}"
            yield inst._replace(name=name, args=(*_scalar_last(inner), *inst.args[:k], *inst.args[k + 1 :]))


def _scalar_last(inst: Instruction) -> tuple[Value, ...]:
    return inst.args[::-1] if inst.name in COMMUTING and inst.args[0].level == SCALAR else inst.args


def _join_neighbours(instructions: list[Instruction], results: list[Value]) -> list[Instruction]:
    """Let a cheap instruction share the kernel of the one instruction that reads it, where the table has one."""
    reads = dict.fromkeys((result.memory for result in results), 1)
    for value in (value for inst in instructions for value in inst.reads):
        reads[value] = reads.get(value, 0) + 1
    joinable: dict[Value, Instruction] = {}
    joined = []
    for inst in instructions:
        if inst.level == TILE and not inst.reduces:
            inners = [
                inner if (inner := joinable.get(arg)) and inner.flush == inst.flush else None for arg in inst.args
            ]
            inst = next(filter(kernels.general, _joins(inst, inners)), inst)
        if inst.out and inst.level == TILE and reads.get(inst.out) == 1 and not inst.reduces:
            joinable[inst.out] = inst
        joined.append(inst)
    return joined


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
    instructions = _needed(_join_neighbours(instructions, results), results)
    return _sink(instructions) if may_reorder else instructions
