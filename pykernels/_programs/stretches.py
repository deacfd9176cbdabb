"""Joins each run of cheap instructions into a *stretch*, for the register machine. No bit of a result changes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile

from .._arrays.types import SIZES
from .._drivers.engine import STRETCH_LIMITS as LIMITS
from .._kernels.chunks.table import COMPARISONS, MODULES
from .._kernels.stretches.uops import COMMUTING, Uop, uops_of
from . import kernels
from .graph import LINE, SCALAR, TILE, Instruction, Stretch, Value

INTEGERS = "scalar"  # the module of the integer kernels, and so of their machine
Encoded = tuple[Uop, list[Value]]  # with the operands that are not the block


@cache
def _codes(module: str) -> dict[Uop, int]:
    return {uop: code for code, uop in enumerate(uops_of(MODULES[module], module == INTEGERS))}


def _counts(values: Iterable[Value]) -> defaultdict[Value, int]:
    """Not a `Counter`, whose first check for a mapping recurses too deeply for a thread with a small stack."""
    counts: defaultdict[Value, int] = defaultdict(int)
    for value in values:
        counts[value] += 1
    return counts


def _machine_of(inst: Instruction) -> tuple[str, int, bool] | None:
    """What the instructions of one stretch have in common: the module, its item size, and the floating-point mode."""
    kernel = inst.level == TILE and not inst.is_check and kernels.general(inst)
    if not (kernel and kernel.is_cheap) or inst.reduces and (inst.out or inst.limits):
        return None
    if inst.name.endswith("shift") and inst.args[1].level != SCALAR:
        return None
    if kernel.module == INTEGERS:
        return kernel.module, SIZES[inst.args[0].dtype], inst.flush
    is_narrow_scalar = inst.args[0].level == SCALAR and inst.args[0].dtype != kernel.module
    return None if is_narrow_scalar else (kernel.module, SIZES[kernel.module], inst.flush)


def _with_products(members: list[Instruction], reads: defaultdict[Value, int]) -> list[Instruction]:
    """`a + b * c` is one uop, which rounds twice. Else `a` would have to leave the block for `b * c`."""
    joined: list[Instruction] = []
    for inst in members:
        if len(joined) > 1 and inst.name in ("add", "subtract") and inst.args[0].dtype in ("float32", "float64"):
            before, product = joined[-2:]
            pair = before.out, product.out
            is_pair = inst.args == pair or inst.name == "add" and inst.args == pair[::-1]
            if is_pair and product.name == "multiply" and product.out and reads[product.out] == 1 and before.out:
                factors = sorted(product.args, key=lambda value: value.level == SCALAR)
                joined[-1] = inst._replace(name=f"{inst.name}_product", args=(before.out, *factors))
                continue
        joined.append(inst)
    return joined


def _with_selections(
    members: list[Instruction], reads: defaultdict[Value, int], outputs: Sequence[Value]
) -> list[Instruction]:
    """`where(a < b, c, d)` is one uop if `c` or `d` is the last value computed, which then stays in the block.

    The comparison cannot wait past the store of an output, since that may overwrite `a` or `b`.
    """
    joined: list[Instruction] = []
    for inst in members:
        flags, *choices = inst.args
        if inst.name == "where" and reads[flags] == 1:
            movable = takewhile(lambda each: each.out not in outputs, reversed(joined))
            comparison = next((each for each in movable if each.out is flags and each.name in COMPARISONS), None)
            others = [each for each in joined if each is not comparison]
            if comparison and others and others[-1].out in choices:
                joined = others
                inst = inst._replace(name=f"where_{comparison.name}", args=(*comparison.args[:2], *choices))
        joined.append(inst)
    return joined


def _uops_for(inst: Instruction, held: Value | None, module: str) -> Iterator[tuple[Encoded, Value | None]]:
    """Those that do it while the block holds `held`, each with what that holds afterwards."""
    first = inst.args[0]
    if inst.name == "multiply" and module != INTEGERS and first.memory is inst.args[1].memory:
        inst = inst._replace(name="square", args=(first,))  # which loads it once
    dtype = first.dtype if module == INTEGERS else ""

    def fitting(held: Value | None) -> tuple[Encoded, Value | None] | None:
        for args in (inst.args, inst.args[::-1]) if inst.name in COMMUTING else (inst.args,):
            for at in [k for k, arg in enumerate(args) if arg.memory is held] or [-1]:
                form = "".join("a" if k == at else "m" if arg.level else "s" for k, arg in enumerate(args))
                if (uop := Uop(inst.name, form, dtype, inst.reduces)) in _codes(module):
                    others = [arg for k, arg in enumerate(args) if k != at]
                    return ((uop, [*inst.writes, *others]), held) if inst.reduces else ((uop, others), inst.out)
        return None

    is_narrow = module not in (INTEGERS, first.dtype)
    if not is_narrow and (found := fitting(held)):
        yield found
        return
    if is_narrow or first.memory is not held:
        load = Uop("load", "m", first.dtype if is_narrow else "") if first.level else Uop("load", "s", dtype)
        yield (load, [first]), first.memory
    if found := fitting(first.memory):
        yield found
    else:
        assert inst.name == "identity", "only a copy needs no uop"


def _encoded(members: list[Instruction], outputs: Sequence[Value], module: str) -> list[Encoded]:
    """The uops. A value is stored if it is an output, or if a uop reads it from memory."""
    computing: list[list[Encoded]] = []
    held = None
    for inst in members:
        assert inst.out
        found = list(_uops_for(inst, held, module))
        computing.append([encoded for encoded, _ in found])
        if inst.reduces:
            held = found[-1][1]
        else:  # a narrow result has its value only once it is stored
            held = inst.out if module in (INTEGERS, inst.out.dtype) else None
    read = {arg.memory for uops in computing for _, args in uops for arg in args}
    encoded: list[Encoded] = []
    for inst, uops in zip(members, computing, strict=True):
        assert inst.out
        encoded += uops
        if module not in (INTEGERS, inst.out.dtype):
            encoded.append((Uop("store", "m", inst.out.dtype), [inst.out]))
        elif not inst.reduces and (inst.out in read or inst.out in outputs):
            may_stream = module != INTEGERS and [inst.out] == outputs and inst.out not in read
            encoded.append((Uop("store_result" if may_stream else "store", "m"), [inst.out]))
    return encoded


def _temporaries(encoded: list[Encoded], arguments: dict[object, int]) -> dict[object, int]:
    """Numbers the values that are no arguments. A number is used again after its value's last use."""
    used = [_key(arg) for _, args in encoded for arg in args if _key(arg) not in arguments]
    last_use = {value: i for i, value in enumerate(used)}
    numbers: dict[object, int] = {}
    taken: set[int] = set()
    for i, value in enumerate(used):
        if value not in numbers:
            numbers[value] = min(set(range(len(taken) + 1)) - taken)
            taken.add(numbers[value])
        if last_use[value] == i:
            taken.remove(numbers[value])
    return numbers


def _key(value: Value) -> object:
    return value.memory.constant or value.memory


def _joined(members: list[Instruction], reads: defaultdict[Value, int]) -> list[Instruction]:
    """A stretch, followed by its reductions; or several, where the machine has too little room for one."""
    machine = _machine_of(members[0]) if len(members) > 1 else None
    if not machine:
        return members
    module, size, flush = machine
    inner_reads = _counts(value for inst in members for value in inst.reads)
    outputs = [inst.out for inst in members if inst.out and reads[inst.out] > inner_reads[inst.out]]
    # Where lines are columns, ordinary kernels make the totals: from stored terms, unless every member is a reduction.
    with_terms = [inst._replace(out=Value(module, TILE)) if inst.reduces else inst for inst in members]
    reductions = [inst for inst in with_terms if inst.reduces]
    terms = [inst.out for inst in reductions if inst.out]
    totals = [inst.totals[0] for inst in reductions]
    made = {inst.out for inst in members}
    given = {_key(arg): arg for inst in members for arg in inst.args if arg.memory not in made}.values()
    inputs, scalars = [arg for arg in given if arg.level], [arg for arg in given if not arg.level]

    encoded = _encoded(_with_products(_with_selections(with_terms, reads, outputs), reads), outputs, module)
    arrays = [*inputs, *outputs, *terms]
    arguments = {_key(value): k for k, value in enumerate((*arrays, *totals, *scalars))}
    temporaries = _temporaries(encoded, arguments)
    counts = len(encoded) + 1, len(arrays), len(set(temporaries.values())), len(totals), len(arguments)
    if any(count > limit for count, limit in zip(counts, LIMITS, strict=True)):
        half = len(members) // 2
        return _joined(members[:half], reads) + _joined(members[half:], reads)

    numbers = arguments | {value: LIMITS.operands + number for value, number in temporaries.items()}
    uops = [(_codes(module)[uop], *(numbers[_key(arg)] for arg in args)) for uop, args in encoded]
    lanes = kernels.vector_bytes() // size
    access = 1 / lanes  # the cost of a kernel's loads and stores, which a uop saves
    cost = sum(max(kernels.choose(inst)[0].cost - access, 0) for inst in members) + access
    kinds = tuple(inst.reduces for inst in reductions)
    only_reduces = len(reductions) == len(members)
    stretch = Stretch(module, lanes, uops, len(inputs), (*outputs, *terms), kinds, only_reduces, cost)
    name = ">".join(inst.reduces or inst.name for inst in members)
    of_terms = [
        Instruction("identity", (term,), None, flush, inst.reduces, inst.totals)
        for inst, term in zip(reductions, terms, strict=True)
    ]
    return [
        Instruction(name, (*inputs, *scalars), stretch.outs[-1], flush, totals=tuple(totals), stretch=stretch),
        *(inst._replace(in_stretch=True) for inst in (members if only_reduces else of_terms)),
    ]


def _stretches(instructions: list[Instruction]) -> Iterator[list[Instruction]]:
    """Lists of those that may share a stretch, and of each other one alone. Some lists are empty.

    A stretch that has reductions ends with one: a long line runs it in several passes, which must write no result.
    """
    # These wait, and will come in this order.
    reducing: list[Instruction] = []  # cheap ones, up to the last reduction
    on_lines: list[Instruction] = []  # they may need its totals
    rest: list[Instruction] = []  # cheap ones that need none of those totals yet
    machine = None
    for inst in instructions:
        if inst.level == LINE and not inst.is_check:
            on_lines.append(inst)
            continue
        own = _machine_of(inst)
        is_other_kind = not own or own != machine
        unknown = {value for each in (*reducing, *on_lines) for value in each.writes if value.level == LINE}
        if is_other_kind or not unknown.isdisjoint(inst.reads):
            yield from (reducing, *([each] for each in on_lines))
            reducing, on_lines = [], []
        if is_other_kind:
            yield rest
            rest, machine = [], own
        if not own:
            yield [inst]
        elif inst.reduces:
            reducing, rest = [*reducing, *rest, inst], []
        else:
            rest.append(inst)
    yield from (reducing, *([each] for each in on_lines), rest)


def with_stretches(instructions: list[Instruction], results: list[Value]) -> list[Instruction]:
    reads = _counts([*results, *(value for inst in instructions for value in inst.reads)])
    stretches = _stretches([inst for inst in instructions if inst.level != SCALAR])
    prologue = [inst for inst in instructions if inst.level == SCALAR]
    return prologue + [inst for members in stretches for inst in _joined(members, reads)]
