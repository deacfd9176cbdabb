"""From a graph to the listing that the drivers run: choose kernels, and share out scratch."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._arrays.types import SIZES
from .._drivers.engine import LIMITS
from .._errors import UnsupportedError
from . import kernels
from .graph import LINE, SCALAR, TILE, Graph, Instruction, Value
from .simplify import simplified

# Of all a tile's operands and temporaries. A cheap program wants them in the L1 cache, until the calls of its
# steps cost more than the misses; a costly one hides the misses.
TILE_BYTES, CHEAP_TILE_BYTES, BYTES_A_STEP = 64 << 10, 8 << 10, 8 << 10
STREAM_BELOW = 0.11  # vector operations for each byte moved; streaming stores slow costlier programs down
NANOSECONDS_AN_OPERATION, NANOSECONDS_A_BYTE = 0.2, 0.015


class Step(NamedTuple):
    """_drivers/code.pxd describes the fields of these two."""

    name: str
    kernel: int
    row_kernel: int
    uniform: int
    level: int
    reduction: str
    args: list[int]
    out: int
    totals: list[int]
    limits: int
    flush: bool
    may_shrink: bool
    shares_pass: bool
    share: float


class Listing(NamedTuple):
    steps: list[Step]
    slots: list[tuple[int, int, bytes]]  # level, item size, constant
    stage_starts: list[int]
    operands: int
    results: int
    split_stage: int
    early: int
    length: int
    tile_items: int
    line_parts: int
    lanes: int
    nanoseconds: float
    bound_by_memory: bool
    cost: float  # vector operations an element


class Stage(NamedTuple):
    steps: list[Instruction]
    results: list[Value]


def require_room(what: str, count: int) -> None:
    """Refuse a program that the drivers have no room for."""
    if count > LIMITS[what]:
        raise UnsupportedError(f"this function has over {LIMITS[what]} {what}; fuse it in parts")


def _stage(graph: Graph, values: list[Value]) -> Stage:
    """A result may be an operand's memory, so it is written only after the last read of one, and the last check."""
    inputs, writable = {value for value in graph.inputs if value and value.level}, set()
    if len(values) > 1:
        values = [graph.copy(value, value.level) if value.memory in inputs else value for value in values]
    has_totals = any(step.reduces for step in graph.instructions)
    graph.instructions = simplified(graph.instructions, values, graph.spreads and has_totals)
    for step in reversed(graph.instructions):
        writable.add(step.out)
        may_overwrite = inputs.intersection(step.reads) and not graph.has_new_results
        if step.is_check or may_overwrite or step.reduces:  # a split line reruns what precedes it
            break
    results: list[Value] = []
    for value in values:
        if value.memory not in writable or value.level == SCALAR or value.memory in results:
            value = graph.copy(value, value.level or TILE)
        results.append(value.memory)
    return Stage(graph.instructions, results)


def _stages(graph: Graph, build: Callable[[Graph], list[Value]]) -> list[Stage]:
    """Up to the first that can run any tile."""
    stages: list[Stage] = []
    while not stages or any(step.is_check for step in stages[-1].steps):
        require_room("stages", len(stages) + 1)
        graph.start_stage(len(stages))
        stages.append(_stage(graph, build(graph)))
    return stages


def _early(steps: list[Instruction], operands: set[Value]) -> Value | None:
    """Stored terms that may go straight to the result's memory, since nothing after them reads an operand."""
    last = steps[-1]
    for step in reversed(steps):
        if step.reduces and step.out in last.reads:
            assert step.out and last.out
            return step.out if SIZES[step.out.dtype] == SIZES[last.out.dtype] and last.level == TILE else None
        if step.is_check or any(value.level == TILE and value in operands for value in step.reads):
            break
    return None


class _Slots:
    """Gives each value a slot. A temporary's slot is used again once nothing reads it."""

    def __init__(self) -> None:
        self.table: list[tuple[int, int, bytes]] = []
        self.of: dict[Value | None, int] = {None: -1}
        self.temporaries: set[int] = set()
        self.free: list[int] = []

    def add(self, value: Value | None) -> int:
        self.table.append((value.level, SIZES[value.dtype], value.constant) if value else (SCALAR, 0, b""))
        if value:
            self.of[value] = len(self.table) - 1
        return len(self.table) - 1

    def find(self, value: Value | None) -> int:
        value = value and value.memory
        if value is None or value in self.of:
            return self.of[value]
        entry = (value.level, SIZES[value.dtype], value.constant)
        if value.level == SCALAR:
            return self.table.index(entry) if value.constant and entry in self.table else self.add(value)
        reusable = next((slot for slot in reversed(self.free) if self.table[slot] == entry), None)
        if reusable is None:
            self.temporaries.add(self.add(value))
        else:
            self.free.remove(reusable)
            self.of[value] = reusable
        return self.of[value]

    def release(self, values: list[Value]) -> None:
        self.free += sorted({self.of[value] for value in values if self.of.get(value) in self.temporaries})


def _sharing_a_pass(steps: list[Instruction]) -> set[int]:
    """The reductions that need not wait for the one before, nor for any other of its pass."""
    sharing, waiting = set(), set[Value]()
    for i, step in enumerate(steps):
        waits = not waiting.isdisjoint(step.reads)
        if step.is_check or step.reduces and waits:
            waiting = set()
        sharing.update([i] if step.reduces and waiting else [])
        waiting.update(step.totals if step.reduces else step.writes if waits else ())
    return sharing


def _assign(stage: Stage, slots: _Slots, broadcastable: set[Value], spreads: bool) -> list[Step]:
    """`broadcastable` holds the tiles that may have a pitch or a step of zero; it grows."""
    steps, slots.free = stage.steps, sorted(slots.temporaries)
    last_read = {value: i for i, step in enumerate(steps) for value in step.reads}
    listed, sharing = [], _sharing_a_pass(steps)
    for i, step in enumerate(steps):
        require_room("arguments in a step", len(step.args))
        if not kernels.variants(step):
            signature = f"{step.name}({', '.join(arg.dtype for arg in step.args)}) -> {step.out and step.out.dtype}"
            raise LookupError(f"_chunks/table.py has no row for {signature} with reduces={step.reduces!r}")
        kernel, row_kernel = kernels.choose(step)
        args, limits = [slots.find(arg) for arg in step.args], slots.find(step.limits)
        varying = {value for value in step.reads if value.level}
        may_shrink = (
            step.level == TILE and not step.reduces and step.out not in stage.results and varying <= broadcastable
        )
        may_shrink = may_shrink and bool(varying)
        # A broadcast tile is read again for each row, so the step that reads it cannot write over it.
        done = [value for value in varying if last_read[value] == i]
        late = [value for value in done if step.reduces and value.level != TILE or value in broadcastable]
        late = [] if may_shrink and len(varying) == 1 else late
        slots.release([value for value in done if value not in late])
        out, totals = slots.find(step.out), [slots.find(total) for total in step.totals]
        slots.release(late + [value for value in step.writes if value not in last_read])
        if may_shrink:
            broadcastable.update(step.writes)
        listed.append(Step(
            step.name, kernel.address, row_kernel.address, row_kernel.uniform, step.level,
            step.reduces.removesuffix("s"), args, out, [*totals, -1, -1][:2], limits,
            kernel.flush or step.flush, may_shrink, i in sharing,
            kernel.cost * (spreads and step.level == TILE and step.reduces != "across"),
        ))  # fmt: skip
    whole = sum(step.share for step in listed) if sum(step.level == TILE for step in listed) > 1 else 0
    return [step._replace(share=whole and step.share / whole) for step in listed]


def lower(graph: Graph, build: Callable[[Graph], list[Value]]) -> Listing:
    """`build` is called once for each stage, and returns the results' stored values."""
    stages, split_stage = _stages(graph, build), 0
    if graph.used_whole_lines:
        graph.has_whole_lines, split_stage = False, len(stages)
        stages += _stages(graph, build)
        require_room("stages", len(stages))
    read = {value for stage in stages for step in stage.steps for value in step.reads}
    graph.parts = {key: value for key, value in graph.parts.items() if value in read}
    operands = [*graph.inputs, *graph.parts.values()]
    along_axis = any(value and value.level == LINE for value in operands) or any(
        step.reduces for step in stages[0].steps
    )
    slots = _Slots()
    for operand in operands:
        slots.add(operand)
    results, early = [slots.add(result) for result in stages[0].results], -1
    require_room("arrays and scales", len(slots.table))
    tiles = {value for value in operands if value and value.level == TILE}
    prologue, staged = [], []
    for stage in stages:
        slots.of.update(zip(stage.results, results, strict=True))
        if len(results) == 1 and (stored := _early(stage.steps, tiles)):
            slots.of[stored] = early = slots.add(stored) if early < 0 else early
        listed = _assign(stage, slots, tiles - {operands[0]} if along_axis else set(tiles), graph.spreads)
        prologue += [step for step in listed if step.level == SCALAR]
        staged.append([step for step in listed if step.level != SCALAR])
    require_room("constants and temporaries", len(slots.table))

    starts = [len(prologue) + sum(map(len, staged[:k])) for k in range(len(staged) + 1)]
    used = {slot for step in staged[0] for slot in (*step.args, step.out) if slot >= 0 and slot != early}
    sizes = {slot: slots.table[slot][1] for slot in used if slots.table[slot][0] == TILE}
    on_tiles = [step for step in stages[0].steps if step.level == TILE]
    cost = sum(kernels.choose(step)[0].cost / (2 if step.limits else 1) for step in on_tiles)
    moved = sum(size for slot, size in sizes.items() if slot <= results[-1])
    cheap = cost < STREAM_BELOW * moved
    tile_bytes = min(CHEAP_TILE_BYTES + BYTES_A_STEP * max(len(staged[0]), 2), TILE_BYTES) if cheap else TILE_BYTES
    if along_axis and len(staged[0]) == 1:  # nothing passes from step to step
        tile_bytes = TILE_BYTES
    elif along_axis and graph.spreads:  # more lines in a tile share the cost of the steps on totals
        tile_bytes = min(max(BYTES_A_STEP * len(staged[0]), tile_bytes), 4 * TILE_BYTES)
    return Listing(
        steps=prologue + [step for steps in staged for step in steps],
        slots=slots.table,
        stage_starts=starts,
        operands=len(operands),
        results=len(results),
        split_stage=split_stage,
        early=early,
        length=-1 if graph.length.constant else slots.of.get(graph.length, -1),
        tile_items=max(tile_bytes // sum(sizes.values()) // 512 * 512, 512),
        line_parts=graph.line_parts,
        lanes=kernels.vector_bytes() // max(4, *sizes.values()),
        nanoseconds=NANOSECONDS_AN_OPERATION * cost + NANOSECONDS_A_BYTE * moved,
        bound_by_memory=cheap,
        cost=cost,
    )
