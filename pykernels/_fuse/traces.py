"""A trace is a tape without its operands. All calls that record the same steps share it, and its schedules."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .._arrays.types import Type
from .._call.cache import cached
from .chain import Chain, shared_chain
from .expressions import MOST_OPERANDS, MOST_STEPS, Expressions, Shape
from .nodes import NUMBER, Node, Spilled, needs_shapes
from .passes import may_hoist
from .runner import Runner
from .schedule import Asked, Schedule, type_of

SHORT = 128  # a schedule is made for each of the lengths up to this, and one for all between two powers of two


def _typical_lengths(shapes: Sequence[Shape]) -> dict[int, int]:
    """Stand-ins for the long axes, so that new lengths seldom need a new schedule.

    Equal lengths stay equal, and different ones different. Each is odd, unlike the number of a pass's partial sums.
    """
    found: dict[int, int] = {}
    for length in dict.fromkeys(n for shape in shapes for n in shape if n > SHORT):
        found[length] = (1 << (length - 1).bit_length()) - 1
        while list(found.values()).count(found[length]) > 1:
            found[length] -= 2
    return found if min(found.values(), default=SHORT + 1) > SHORT else {}


class Trace:
    def __init__(self, nodes: list[Node]) -> None:
        self.nodes, self.places = nodes, [place for place, node in enumerate(nodes) if node.kind == "operand"]
        self.is_elementwise = not any(map(needs_shapes, nodes))
        is_short = len(self.places) <= MOST_OPERANDS and len(nodes) - len(self.places) <= MOST_STEPS
        self.fits_one_pass = self.is_elementwise and is_short and not any(isinstance(n.what, Spilled) for n in nodes)
        self.worth_storing: set[int] = set()  # under `jit`, the steps that were needed again after this trace had run

    @cached_property
    def chain(self) -> Chain:
        """The last node, for operands of any types and shapes."""
        return shared_chain(self.nodes, (len(self.nodes) - 1,))

    @cached_property
    def may_hoist(self) -> bool:
        return may_hoist(self.nodes)

    def long_chain(self, result: int, operands: Sequence[Any], is_exact: bool = True) -> Chain:
        """As `chain`, with room for more arrays since its numbers are built in, and with exact updates of integers."""
        nodes = [Node("number", operands[p]) if n.what == NUMBER else n for p, n in enumerate(self.nodes)]
        if is_exact and any(n.target is not None and type_of(operands[n.target]).is_integer for n in nodes):
            made = self.expressions(operands).of
            nodes = [n._replace(dtype=made[p].type.dtype) if made[p].is_exact else n for p, n in enumerate(nodes)]
        return shared_chain(nodes, (result,))

    def _described(self, operands: Sequence[Any]) -> dict[int, tuple[Shape, Type]]:
        return {
            place: (tuple(getattr(operands[place], "shape", ())), type_of(operands[place])) for place in self.places
        }

    def expressions(self, operands: Sequence[Any]) -> Expressions:
        described = self._described(operands)
        if self.is_elementwise and all(node.axis == -1 for node in self.nodes):  # labelled axes need not broadcast
            described = {place: ((), dtype) for place, (_, dtype) in described.items()}
        return Expressions(self.nodes, described)

    def runner(self, outputs: Shape, operands: Sequence[Any], asked: tuple[Any, ...], mode: str) -> Runner:
        described, wanted = self._described(operands), [each and Asked(*each) for each in asked]
        typical = _typical_lengths([shape for shape, _ in described.values()])
        alike = {place: (tuple(typical.get(n, n) for n in shape), dtype) for place, (shape, dtype) in described.items()}
        try:
            schedule = cached(
                (self, outputs, *alike.values(), asked, mode), 2048 * len(self.nodes),
                lambda: Schedule(self.nodes, outputs, alike, wanted, mode),
            )  # fmt: skip
        except ValueError:  # its message should have the real shapes
            schedule, typical = None, {}
        schedule = schedule or Schedule(self.nodes, outputs, described, wanted, mode)
        return schedule.runner_with({stand_in: length for length, stand_in in typical.items()})
