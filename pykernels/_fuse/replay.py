"""A fused function as the calls that one run of it made. docs/formats.md describes this stored form."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._arrays.spec import Spec
from .._errors import UnsupportedError
from .._ops.registry import FUNCTIONS
from .._stored import pickled, restores
from .fusing import Fusing
from .lazy import LazyArray, Operator, recorder_among
from .listing import settings_of
from .nodes import Method
from .operands import NeedsArguments, Unknown, is_array
from .tape import Step

Entry = tuple[Any, ...]
Steps = tuple[list[Entry], int | tuple[int, ...] | None]
NO_ARGUMENT = Unknown("this function reads a shape or a type, so its steps are known only once it has been called")


class Logging(Fusing):
    """Writes down each call as the function spelled it, and runs none."""

    def __init__(self) -> None:
        self.is_dry = self.is_logging = True
        self.entries: list[Entry] = []
        self._places: dict[int, tuple[object, int]] = {}  # by identity; each holds on to its object
        self._states: list[tuple[int, weakref.ref[Any]]] = []  # the entries of the updated arrays that are no arguments
        self._operator = ""

    def _add(self, owner: Any, *entry: Any) -> Any:
        self._places[id(owner)] = owner, len(self.entries)
        self.entries.append(entry)
        return owner

    def _place(self, operand: Any) -> int:
        if id(operand) not in self._places:
            value = self.value_of(operand)  # a captured array has a new one whenever it has changed
            operand = value if id(value) in self._places else self._add(value, "value", value.array)
        return self._places[id(operand)][1]

    def other_argument(self, given: Any, position: int) -> LazyArray:
        return self._add(super().other_argument(given, position), "argument", position)

    def log_step(self, result: LazyArray, step: Step, operands: tuple[Any, ...]) -> None:
        what = step.what
        if isinstance(what, Method):
            self._add(result, "call", what.name, {"x": self._place(*operands)}, dict(what.options))
        elif not self._operator:
            given = zip(what.operands, operands, strict=True)
            places = {argument.name: self._place(x) for argument, x in given if x is not None}
            self._add(result, "call", what.name, places, settings_of(what, step.axis))

    def log_operator(self, op: Operator, operands: tuple[Any, ...], places: Sequence[int] = ()) -> LazyArray:
        places, self._operator = places or list(map(self._place, operands)), op.name
        try:
            return self._add(self.apply(op.ufunc, operands), "operator", op.name, tuple(places))
        finally:
            self._operator = ""

    def other_ufunc(self, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
        result = super().other_ufunc(ufunc, operands)
        is_copy = ufunc is np.positive and not self._operator
        return self._add(result, "operator", "pos", (self._place(*operands),)) if is_copy else result

    def log_update(self, op: Operator, target: Any, other: Any) -> LazyArray:
        if isinstance(target, LazyArray) and target._recorder is self:
            return self.log_operator(op, (target, other))
        # Until the function has returned it is open whether this array is its own, which each run must make anew.
        target = recorder_among([target]).expose(target, "") if isinstance(target, LazyArray) else target
        self._states.append((len(self.entries), weakref.ref(target)))
        self.entries += [("value", np.array(target)), ("operator", "pos", (len(self.entries),))]
        copy = len(self.entries) - 1
        result = self.log_operator(op, (self.entries[copy - 1][1], other), (copy, self._place(other)))
        result._array = target  # an attribute that the update binds to it keeps its values
        return result

    def view(self, lazy: LazyArray, method: Method) -> LazyArray:
        is_updated = lazy._array is not None and lazy._value().step is not None
        result = self.lazy(None, lazy._value()) if is_updated else super().view(lazy, method)
        return self._add(result, "call", method.name, {"x": self._place(lazy)}, dict(method.options))

    def setitem(self, lazy: LazyArray, key: Any, value: Any) -> None:
        entry = self.entries[self._place(value)]
        is_update = entry[0] == "operator" and entry[1].startswith("i") and entry[2][0] == self._place(lazy)
        super().setitem(lazy, key, lazy if is_update else value)

    def steps_of(self, function: Callable[..., Any], arguments: list[Any]) -> Steps:
        try:
            returned = self.run(function, tuple(arguments))
            results = returned if type(returned) is tuple else () if returned is None else (returned,)
            for result in (result for result in results if not isinstance(result, LazyArray)):
                self.other_result(result)
            places = tuple(map(self._place, results))
            place = places if type(returned) is tuple else next(iter(places), None)
            del returned, results
        finally:
            self._places.clear()
            for lazy in self.pending():
                lazy._assign(lazy._value() if lazy._array is None else None)
            self.finish(None)
        for index, watched in self._states:
            if (state := watched()) is not None:
                self.entries[index + 1] = ("value", state)
        return self.entries, place


def steps_without_arguments(function: Callable[..., Any], count: int) -> tuple[Steps, bool]:
    """And whether they hold only for arrays, as the function asked what its arguments are."""
    logging = Logging()
    return logging.steps_of(function, [NO_ARGUMENT] * count), logging.has_read_class


def steps_for_shapes(function: Callable[..., Any], shapes: Sequence[tuple[int, ...]]) -> Steps:
    return Logging().steps_of(function, [ShapeOnly(shape) for shape in shapes])


class ShapeOnly(Spec):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def _reshaped(self, shape: tuple[int, ...]) -> Spec:
        return ShapeOnly(shape)

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        raise NeedsArguments(NO_ARGUMENT.reason)


@restores("Replay")
class Replay:
    """Stands in for a function that was pickled as its steps, for each number of arguments or each set of shapes."""

    def __init__(self, steps: dict[Any, Any]) -> None:
        self.steps = steps

    def __reduce__(self) -> tuple[Any, ...]:
        return pickled("Replay", {count: tuple(steps) for count, steps in self.steps.items()})

    def _steps_for(self, arguments: Sequence[Any]) -> Steps:
        key: object = len(arguments)
        if key not in self.steps and any(type(each) is tuple for each in self.steps):
            key = tuple(np.shape(argument) for argument in arguments)
            if key not in self.steps:
                raise UnsupportedError(
                    f"this function reads shapes, and was pickled before it had met {key}: define it at the top level "
                    "of a module, so that it pickles by name"
                )
        if key not in self.steps:
            raise UnsupportedError(f"this function was unpickled, and could not be fused for {key} arguments")
        if not all(is_array(each) or isinstance(each, int | float) for each in arguments):
            raise UnsupportedError("this function was unpickled as its steps, so it takes only arrays and numbers")
        return self.steps[key]

    def __call__(self, *arguments: Any) -> object:
        entries, result = self._steps_for(arguments)
        made: list[Any] = []
        for kind, what, *rest in entries:
            if kind == "operator":
                made.append(getattr(operator, what)(*(made[place] for place in rest[0])))
            elif kind == "call" and what not in FUNCTIONS:
                x, method = made[rest[0]["x"]], Method(what, tuple(rest[1].items()))
                made.append(
                    x._recorder.method(x, method) if what == "squeeze" and isinstance(x, LazyArray) else method.apply(x)
                )
            elif kind == "call":
                made.append(FUNCTIONS[what](**{name: made[place] for name, place in rest[0].items()}, **rest[1]))
            else:
                made.append(arguments[what] if kind == "argument" else what)
        if isinstance(result, tuple):
            return tuple(made[place] for place in result)
        return None if result is None else made[result]
