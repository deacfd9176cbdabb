"""Rewrites of a stage's steps that change no bit of its results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from .._arrays.types import HALVES
from . import kernels
from .graph import SCALAR, TILE, Instruction, Value

COMMUTING = ("add", "multiply")


def _needed(steps: list[Instruction], results: list[Value]) -> list[Instruction]:
    """Without the steps that neither a result nor a check depends on."""
    live, kept = {result.memory for result in results}, []
    for step in reversed(steps):
        if step.is_check or live.intersection(step.writes):
            live.update(step.reads)
            kept.append(step)
    return kept[::-1]


def _absorb_conversions(steps: list[Instruction]) -> list[Instruction]:
    """Let a kernel read or write a half type itself, where the table has such a kernel."""
    producers: dict[Value, Instruction] = {}

    def unconverted(value: Value) -> Value:
        step = producers.get(value)
        return (
            step.args[0] if step and step.name == "identity" and step.args[0].dtype in HALVES and value.level else value
        )

    merged = []
    for step in steps:
        inner = producers.get(step.args[0])
        if inner and not inner.reduces and step.name == "identity" and step.out and step.out.dtype in HALVES:
            options = (
                inner._replace(args=args, out=step.out) for args in (tuple(map(unconverted, inner.args)), inner.args)
            )
            step = next((option for option in options if kernels.general(option)), step)
        if step.out:
            producers[step.out] = step
        merged.append(step)
    return merged


def _joins(step: Instruction, inners: list[Instruction | None]) -> Iterator[Instruction]:
    """`step` together with those of the `inners`, which make its arguments, in each way that may have a kernel."""
    first, second, *_ = *inners, None
    if first and second and step.name == "add" and first.name == second.name == "multiply":
        yield step._replace(name="add_products", args=(*_scalar_last(first), *_scalar_last(second)))
    if first and step.name == "where" and first.name.startswith("is_") and first.args[-1].constant.strip(b"\0"):
        yield step._replace(name=f"where_{first.name}", args=(*first.args[:2], *step.args[1:]))
    for k, inner in enumerate((first, second)):
        if inner:
            name = f"{inner.name}{'<' if k and step.name not in COMMUTING else '>'}{step.name}"
            yield step._replace(name=name, args=(*_scalar_last(inner), *step.args[:k], *step.args[k + 1 :]))


def _scalar_last(step: Instruction) -> tuple[Value, ...]:
    return step.args[::-1] if step.name in COMMUTING and step.args[0].level == SCALAR else step.args


def _join_neighbours(steps: list[Instruction], results: list[Value]) -> list[Instruction]:
    """Let a cheap step share the kernel of the one step that reads it, where the table has one."""
    reads = Counter([*(value for step in steps for value in step.reads), *(result.memory for result in results)])
    joinable: dict[Value, Instruction] = {}
    joined = []
    for step in steps:
        if step.level == TILE and not step.reduces:
            inners = [
                inner if (inner := joinable.get(arg)) and inner.flush == step.flush else None for arg in step.args
            ]
            step = next(filter(kernels.general, _joins(step, inners)), step)
        if step.out and step.level == TILE and reads[step.out] == 1 and not step.reduces:
            joinable[step.out] = step
        joined.append(step)
    return joined


def _sink(steps: list[Instruction]) -> list[Instruction]:
    """Let a step on tiles wait for its first reader, so that a long line's earlier passes do not run it."""
    waiting: dict[Value, Instruction] = {}
    ordered: list[Instruction] = []

    def put(step: Instruction) -> None:
        for value in step.reads:
            if value in waiting:
                put(waiting.pop(value))
        ordered.append(step)

    for step in steps:
        if step.out and step.level == TILE and not step.reduces:
            waiting[step.out] = step
        else:
            put(step)
    while waiting:
        put(waiting.pop(next(iter(waiting))))
    return ordered


def simplified(steps: list[Instruction], results: list[Value], may_reorder: bool) -> list[Instruction]:
    steps = _needed(_absorb_conversions(steps), results)
    steps = _needed(_join_neighbours(steps, results), results)
    return _sink(steps) if may_reorder else steps
