"""Traces a function, and says for how long the trace is true to the arrays that the function captures."""

import operator
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._arrays.foreign import as_array, is_instance
from .._arrays.quantized import QuantizedArray
from .._errors import UnsupportedError
from .nodes import refuse
from .reach import Link, Reach, read_global
from .tracing import Shapes, Trace, Tracer

SMALL = 2**18  # comparing this many bytes costs less than tracing again
# With these, an array's values can get into a Python number, where the trace cannot see their source.
TO_NUMBERS = frozenset("float int bool round item tolist allclose array_equal count_nonzero".split())
# These give a NumPy scalar, as an index does. The trace sees it, unless it steers the code or becomes a parameter.
TO_SCALARS = frozenset("mean sum max min std var any all norm".split())
WRITERS = frozenset({"out", "fill", "copyto", "sort"})


class Guard(NamedTuple):
    """It holds arrays alone, so that it keeps no instance alive."""

    links: list[Link]
    objects: list[object]  # the arrays that the links must lead to, and None for what lies on the way
    lengths: list[tuple[int, int]]  # of the containers on the way
    contents: list[tuple[np.ndarray, bytes]]
    expires: bool  # what the trace depends on is too much to check


def _memory(value: Any) -> np.ndarray | None:
    if isinstance(value, QuantizedArray):
        return value.data
    if is_instance(value, "torch", "Tensor"):
        try:
            return as_array(value.detach())
        except UnsupportedError:
            return None
    return np.asarray(value) if isinstance(value, np.ndarray) else None


def _has_set_parameter(made: Trace) -> bool:
    """Binding makes a Python number of a parameter such as `alpha=w[0]`."""
    return any(
        argument.takes != "array" and made.nodes[arg].kind == "number"
        and made.nodes[arg].what not in (argument.default, argument.open)
        for node in made.nodes if node.kind == "step"
        for argument, arg in zip(node.what.operands, node.args, strict=True) if arg is not None
    )  # fmt: skip


def _guard(reach: Reach, made: Trace) -> Guard | None:
    if not reach.arrays and reach.is_complete:
        return None
    links, contents, expires = reach.leading_to_arrays(), [], not reach.is_complete
    hides = made.has_derived or not TO_NUMBERS.isdisjoint(reach.uses.names)
    may_read = reach.uses.branches or not reach.uses.names.isdisjoint(("math", "isnan", "isfinite", "isclose"))
    reduces = not TO_SCALARS.isdisjoint(reach.uses.names)
    steers = may_read or reduces and "range" in reach.uses.names
    numbers = [node.what for node in made.nodes if node.kind == "number"]
    for array in reach.arrays.values():
        if isinstance(array, np.generic):
            continue
        memory = _memory(array)
        if memory is None or memory.nbytes > SMALL:
            expires |= hides or (reduces or reach.uses.indexes) and (steers or _has_set_parameter(made))
            continue
        # One that is no operand may have chosen a branch, or have become a parameter such as `alpha`.
        is_operand = any(np.may_share_memory(memory, held) for held in map(_memory, made.captured) if held is not None)
        may_be_number = memory.size <= 16 and any(each in numbers for each in memory.ravel().tolist())
        if hides or reduces or may_read or not is_operand or may_be_number:
            contents.append((memory, memory.tobytes()))
    holders = {link.holder: reach.objects[link.holder] for link in links}
    lengths = [(place, len(each)) for place, each in holders.items() if isinstance(each, list | dict | deque)]
    # Only the links that matter get a place, which keeps each check short.
    places = {old: new for new, old in enumerate(dict.fromkeys([0, *(link.held for link in links)]))}
    return Guard(
        [link._replace(holder=places[link.holder], held=places[link.held]) for link in links],
        [reach.arrays.get(old) for old in places], [(places[old], n) for old, n in lengths], contents, expires,
    )  # fmt: skip


def _take_symbols_back(reach: Reach, made: Trace) -> bool:
    """`self.total += x` stores a symbol, so the array is put back. Says whether each symbol was such an update."""
    were_updates = True
    for place, read, key, held in reach.links:
        holder, array = reach.objects[place], reach.arrays.get(held)
        try:
            now = None if array is None else read(holder, key)
        except (AttributeError, LookupError, ValueError):
            continue
        if isinstance(now, Tracer) and now._trace is made:
            were_updates &= made.array_of(now) is array
            if read is read_global or read is operator.getitem:
                (holder.__globals__ if read is read_global else holder)[key] = array
            else:
                setattr(holder, key, array)
    return were_updates


def trace(
    function: Callable[..., object], count: int, scalars: int, shapes: Shapes | None, is_first: bool
) -> tuple[Trace, Guard | None]:
    """What `function` does with `count` arguments, of which `scalars`, as bits, cannot be updated.

    It needs their `shapes` only if it reads one.
    """
    reach, saved = Reach(function), []
    if reach.uses.writes or not WRITERS.isdisjoint(reach.uses.names):
        memories = [each for each in map(_memory, reach.arrays.values()) if each is not None and each.flags.writeable]
        saved = [(each, each.copy()) for each in memories if is_first or each.nbytes <= SMALL]
    made = Trace(list(reach.arrays.values()), scalars, shapes)
    try:
        made.record(function, count)
    finally:
        were_updates = _take_symbols_back(reach, made)
        # NumPy runs `w *= 2` there and then, so later calls would miss it.
        changed = [(each, before) for each, before in saved if each.tobytes() != before.tobytes()]
        for each, before in changed:
            each[...] = before
    if changed:
        raise refuse("write to a captured array without using an argument", "pass that array as an argument")
    if not were_updates:
        raise refuse("bind a captured name to a computed array", "update it with += or its kin, or return the value")
    # The function may have stored arrays for its next call, as a cached property does.
    return made, _guard(Reach(function) if made.has_derived and (is_first or reach.has_caches) else reach, made)
