"""From a graph to the listing that the drivers run: choose kernels, and share out scratch."""

from collections.abc import Callable
from typing import NamedTuple

from .._arrays.types import SIZES
from .._drivers.engine import LIMITS
from .._errors import UnsupportedError
from . import kernels
from .graph import LINE, SCALAR, TILE, Graph, Instruction, Stretch, Value
from .output_stage import StageSlots, output_stage
from .simplify import simplified
from .stretches import with_stretches

# Of all a tile's operands and temporaries. A cheap program wants them in the L1 cache, until the calls of its
# instructions cost more than the misses; a costly one hides the misses.
TILE_BYTES, CHEAP_TILE_BYTES, BYTES_A_KERNEL, MOST_TILE_BYTES = 64 << 10, 8 << 10, 8 << 10, 256 << 10
# A change of the floating-point mode drains the CPU's pipeline, which only long tiles repay.
FEWEST_ITEMS, FEWEST_COSTLY_ITEMS, FEWEST_SWITCHING_ITEMS = 512, 2048, 8192
# Those lengths give way where a thread's temporaries would take more than this.
MOST_TEMPORARY_BYTES = 112 << 10
STREAM_BELOW = 0.11  # vector operations for each byte moved; streaming stores slow costlier programs down
NANOSECONDS_AN_OPERATION, NANOSECONDS_A_BYTE = 0.2, 0.015


class Lowered(NamedTuple):
    """An instruction with its kernels and slots. _drivers/code.pxd describes its fields, and those of `Listing`."""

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
    stretch: Stretch | None
    in_stretch: bool


class Listing(NamedTuple):
    instructions: list[Lowered]
    slots: list[tuple[int, int, bytes]]  # level, item size, constant
    path_starts: list[int]
    operands: int
    results: int
    split_path: int
    early: int
    length: int
    tile_items: int
    most_items: int
    line_parts: int
    lanes: int
    nanoseconds: float
    bound_by_memory: bool
    cost: float  # vector operations an element
    stage: StageSlots | None


class Path(NamedTuple):
    instructions: list[Instruction]
    results: list[Value]


def require_room(what: str, count: int) -> None:
    """Refuse a program that the drivers have no room for."""
    if count > LIMITS[what]:
        raise UnsupportedError(f"this function has over {LIMITS[what]} {what}; fuse it in parts")


def _path(graph: Graph, values: list[Value]) -> Path:
    """A result may be an operand's memory, so it is written only after the last read of one, and the last check."""
    inputs, writable = {value for value in graph.inputs if value and value.level}, set()
    if len(values) > 1:
        values = [graph.copy(value, value.level) if value.memory in inputs else value for value in values]
    has_totals = any(inst.reduces for inst in graph.instructions)
    graph.instructions = simplified(graph.instructions, values, graph.spreads and has_totals)
    for inst in reversed(graph.instructions):
        writable.add(inst.out)
        may_overwrite = inputs.intersection(inst.reads) and not graph.has_new_results
        if inst.is_check or may_overwrite or inst.reduces:  # a split line reruns what precedes it
            break
    results: list[Value] = []
    for value in values:
        if value.memory not in writable or value.level == SCALAR or value.memory in results:
            value = graph.copy(value, value.level or TILE)
        results.append(value.memory)
    return Path(with_stretches(graph.instructions, results) if graph.joins else graph.instructions, results)


def _paths(graph: Graph, build: Callable[[Graph], list[Value]]) -> list[Path]:
    """Up to the first that can run any tile."""
    paths: list[Path] = []
    while not paths or any(inst.is_check for inst in paths[-1].instructions):
        require_room("paths", len(paths) + 1)
        graph.start_path(len(paths))
        paths.append(_path(graph, build(graph)))
    return paths


def _early(instructions: list[Instruction], operands: set[Value]) -> Value | None:
    """Stored terms that may go straight to the result's memory, since nothing after them reads an operand."""
    last = instructions[-1]
    for inst in reversed(instructions):
        if inst.reduces and inst.out in last.reads:
            assert inst.out and last.out
            return inst.out if SIZES[inst.out.dtype] == SIZES[last.out.dtype] and last.level == TILE else None
        if inst.is_check or any(value.level == TILE and value in operands for value in inst.reads):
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


def _sharing_a_pass(instructions: list[Instruction]) -> set[int]:
    """The reductions that need not wait for the one before, nor for any other of its pass."""
    sharing, waiting = set(), set[Value]()
    for i, inst in enumerate(instructions):
        waits = not waiting.isdisjoint(inst.reads)
        if inst.is_check or inst.reduces and waits:
            waiting = set()
        sharing.update([i] if inst.reduces and waiting else [])
        waiting.update(inst.totals if inst.reduces else inst.writes if waits else ())
    return sharing


def _assign(path: Path, slots: _Slots, broadcastable: set[Value], spreads: bool) -> list[Lowered]:
    """`broadcastable` holds the tiles that may have a pitch or a stride of zero; it grows."""
    instructions, slots.free = path.instructions, sorted(slots.temporaries)
    last_read = {value: i for i, inst in enumerate(instructions) for value in inst.reads}
    listed, sharing = [], _sharing_a_pass(instructions)
    for i, inst in enumerate(instructions):
        require_room("arguments of a kernel", 0 if inst.stretch else len(inst.args))
        if not kernels.variants(inst):
            signature = f"{inst.name}({', '.join(arg.dtype for arg in inst.args)}) -> {inst.out and inst.out.dtype}"
            raise LookupError(f"_kernels/chunks/table.py has no row for {signature} with reduces={inst.reduces!r}")
        kernel, row_kernel = kernels.choose(inst)
        args, limits = [slots.find(arg) for arg in inst.args], slots.find(inst.limits)
        varying = {value for value in inst.reads if value.level}
        is_temporary = not inst.totals and set(inst.writes).isdisjoint(path.results)
        may_shrink = inst.level == TILE and is_temporary and bool(varying) and varying <= broadcastable
        # A broadcast tile is read again for each row, so the instruction that reads it cannot write over it. Nor
        # can a stretch, which may write an output before it has read all its inputs.
        done = [value for value in varying if last_read[value] == i]
        late = [value for value in done if inst.reduces and value.level != TILE or value in broadcastable]
        late = done if inst.stretch else [] if may_shrink and len(varying) == 1 else late
        slots.release([value for value in done if value not in late])
        out, totals = slots.find(inst.out), [slots.find(total) for total in inst.totals]
        if inst.stretch:  # its reductions follow it, and release their own totals
            args[inst.stretch.inputs : inst.stretch.inputs] = [*map(slots.find, inst.stretch.outs), *totals]
            totals = []
            if inst.stretch.only_reduces:  # nothing reads its terms
                late = [*late, *inst.stretch.outs]
        slots.release(late + [value for value in inst.writes if value not in last_read and not inst.stretch])
        if may_shrink:
            broadcastable.update(inst.writes)
        listed.append(Lowered(
            inst.name, kernel.address, row_kernel.address, row_kernel.uniform, inst.level,
            inst.reduces.replace("sums", "sum"), args, out, [*totals, -1, -1][:2], limits,
            kernel.flush or inst.flush, may_shrink, i in sharing,
            kernel.cost * (spreads and inst.level == TILE and inst.reduces != "across" and not inst.in_stretch),
            inst.stretch, inst.in_stretch,
        ))  # fmt: skip
    on_tiles = [inst for inst in listed if inst.level == TILE and not inst.in_stretch]
    whole = sum(inst.share for inst in on_tiles) if len(on_tiles) > 1 else 0
    return [inst._replace(share=whole and inst.share / whole) for inst in listed]


def lower(graph: Graph, build: Callable[[Graph], list[Value]]) -> Listing:
    """`build` is called once for each path, and returns the results' stored values."""
    paths, split_path = _paths(graph, build), 0
    if graph.used_whole_lines:
        graph.has_whole_lines, split_path = False, len(paths)
        paths += _paths(graph, build)
        require_room("paths", len(paths))
    read = {value for path in paths for inst in path.instructions for value in inst.reads}
    graph.parts = {key: value for key, value in graph.parts.items() if value in read}
    operands = [*graph.inputs, *graph.parts.values()]
    along_axis = any(value and value.level == LINE for value in operands) or any(
        inst.reduces for inst in paths[0].instructions
    )
    slots = _Slots()
    for operand in operands:
        slots.add(operand)
    results, early = [slots.add(result) for result in paths[0].results], -1
    require_room("arrays and scales", len(slots.table))
    tiles = {value for value in operands if value and value.level == TILE}
    prologue, bodies = [], []
    for path in paths:
        slots.of.update(zip(path.results, results, strict=True))
        if len(results) == 1 and (stored := _early(path.instructions, tiles)):
            slots.of[stored] = early = slots.add(stored) if early < 0 else early
        listed = _assign(path, slots, tiles - {operands[0]} if along_axis else set(tiles), graph.spreads)
        prologue += [inst for inst in listed if inst.level == SCALAR]
        bodies.append([inst for inst in listed if inst.level != SCALAR])
    require_room("constants and temporaries", len(slots.table))

    starts = [len(prologue) + sum(map(len, bodies[:k])) for k in range(len(bodies) + 1)]
    used = {slot for inst in bodies[0] for slot in (*inst.args, inst.out) if slot >= 0 and slot != early}
    sizes = {slot: slots.table[slot][1] for slot in used if slots.table[slot][0] == TILE}
    on_tiles = [inst for inst in paths[0].instructions if inst.level == TILE and not inst.in_stretch]
    cost = sum(kernels.choose(inst)[0].cost / (2 if inst.limits else 1) for inst in on_tiles)
    moved = sum(size for slot, size in sizes.items() if slot <= results[-1])
    cheap = cost < STREAM_BELOW * moved
    tile_bytes = min(CHEAP_TILE_BYTES + BYTES_A_KERNEL * max(len(bodies[0]), 2), TILE_BYTES) if cheap else TILE_BYTES
    if along_axis and len(on_tiles) == 1:  # nothing passes from one kernel to another
        tile_bytes = MOST_TILE_BYTES if graph.spreads else TILE_BYTES
    elif along_axis and graph.spreads:  # more lines in a tile share the cost of the instructions on totals
        tile_bytes = min(max(BYTES_A_KERNEL * len(bodies[0]), tile_bytes), MOST_TILE_BYTES)
    switches = len({inst.flush for inst in bodies[0] if inst.level == TILE}) > 1
    fewest = FEWEST_SWITCHING_ITEMS if switches else FEWEST_ITEMS if cheap else FEWEST_COSTLY_ITEMS
    temporaries = [entry for slot, entry in enumerate(slots.table) if slot > results[-1] and slot != early]
    temporary_bytes = sum(size for level, size, _ in temporaries if level == TILE)  # the fallbacks' too
    most = min(MOST_TILE_BYTES // sum(sizes.values()), MOST_TEMPORARY_BYTES // max(temporary_bytes, 1))
    fewest = min(fewest, most // 512 * 512 or FEWEST_ITEMS)
    tile_items = max(tile_bytes // sum(sizes.values()) // 512 * 512, fewest)
    return Listing(
        instructions=prologue + [inst for instructions in bodies for inst in instructions],
        slots=slots.table,
        path_starts=starts,
        operands=len(operands),
        results=len(results),
        split_path=split_path,
        early=early,
        length=-1 if graph.length.constant else slots.of.get(graph.length, -1),
        tile_items=tile_items,
        most_items=min(2 * tile_items, most) if len(on_tiles) > 1 else tile_items,
        line_parts=graph.line_parts,
        lanes=kernels.vector_bytes() // max(4, *sizes.values()),
        nanoseconds=NANOSECONDS_AN_OPERATION * cost + NANOSECONDS_A_BYTE * moved,
        bound_by_memory=cheap,
        cost=cost,
        stage=output_stage(graph, paths[0].results[0], slots.find) if len(paths) == 1 else None,
    )
