"""A row operation on a part of each line, for lines that lie in several blocks.

Each reduction takes a pass, which gives the part's totals. Once those of all parts are merged, later passes take them
as further operands. The last pass gives the result.
"""

from collections.abc import Sequence
from typing import Any

from .._arrays.types import Type
from .._call.arguments import Argument
from .._call.call import Call
from .._call.execute import TileOperation
from .._drivers.engine import LIMITS
from .._programs.conversions import convert
from .._programs.graph import Graph, Value, constant

TOTAL = Argument("total", "of a whole line, in float64", fits="per line")


class OnParts(TileOperation):
    """With the totals of the `known` reductions, the two totals of the next; or, if it `is_last`, the result.

    Once it has been resolved, it has all the `reductions` of its operation.
    """

    def __init__(self, whole: Any, result: str, length: int, known: Sequence[str], is_last: bool) -> None:
        self.whole, self.result, self.length, self.known, self.is_last = whole, result, length, known, is_last
        self.name, self.reductions = whole.name, list(known)
        totals = [TOTAL for kind in known for _ in range(2 if kind == "sums" else 1)]
        super().__init__([*whole.operands, *totals], whole.per_line if is_last else [True, True], reduces=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnParts, (self.whole, self.result, self.length, self.known, self.is_last)

    def result_types(self, call: Call, *types: object) -> list[Type]:
        return [Type(self.result)] if self.is_last else [Type("float64")] * 2

    def build(self, graph: Graph, results: Sequence[Type]) -> list[Value]:
        graph.fallback, graph.length = LIMITS["paths"] - 1, constant(self.length, "float64")  # the last has no checks
        graph.has_whole_lines = False
        graph.given_totals = [total for total in graph.inputs[len(self.whole.operands) :] if total]
        values = self.whole.build(graph, [Type(self.result)])
        found = [each for each in graph.instructions if each.reduces]
        self.reductions = [each.reduces for each in found]
        if self.is_last:
            return values
        return [convert(graph, total, "float64") for total in (found[len(self.known)].totals * 2)[:2]]
