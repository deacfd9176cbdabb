"""`fuse`: one kernel for a whole function. Here are its methods, plans, printing and pickles."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from types import MethodType
from typing import Any

import numpy as np

from .._arrays.foreign import shape_of
from .._arrays.spec import Placeholder, Spec
from .._call.bind import make_activations_with, quick_to_call
from .._call.call import Call, Description
from .._errors import UnsupportedError
from .._stored import pickled, restores
from .chain import Chain
from .fuse_recorder import Ending, FusedCall, Shown
from .fusing import Fusing
from .lazy import LazyArray, recorder_among
from .listing import listed, method_text, passes_of
from .nodes import Node, refuse
from .operands import NeedsArguments
from .replay import NO_ARGUMENT, Replay, Steps, steps_for_shapes, steps_without_arguments
from .weak import RECORDER, plain

MOST_SHAPES = 64  # that a function remembers for its pickle
OWN_STATE = ("_binds", "_signature", "_shapes_met")
INSTANCE_NAMES = ("self", "cls", "this")


class LayerValues(Placeholder):
    """The argument of a layer's activation. Few functions read its shape or its type, so those are found only then."""

    def __init__(self, layer: Call) -> None:
        self.layer = layer

    @property
    def shape(self) -> tuple[int, ...]:
        operation: Any = self.layer.operation
        shapes = [None if each is None else shape_of(each) for each in self.layer.operands[: operation.accumulator]]
        try:
            return operation.result_shape(*shapes)
        except ValueError:  # resolving knows more of what is wrong
            return self.layer.describe().shapes[0]

    @property
    def dtype(self) -> Any:
        return self.layer.replace(out=None, dtype=None).describe().dtypes[0]


def _signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name what is not defined yet, such as the class that it is a method of."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def found_by_name(function: object) -> object:
    """What its module has under its name."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    return reduce(
        lambda found, part: getattr(found, part, None), getattr(function, "__qualname__", "").split("."), module
    )


@quick_to_call
class Fused(FusedCall):
    """What `fuse` returns. Call it with the function's arguments, and `out=` or `dtype=`."""

    _layer_values = LayerValues
    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], signature: inspect.Signature | None = None) -> None:
        self._function, self._recorder_class, self._shown = function, Fusing, Shown()
        self._signature, self._shapes_met = signature, dict[tuple[Any, ...], None]()
        if isinstance(function, Replay):
            self._function = _by_position(function, self.__signature__)
            return
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            if getattr(function, name, None):
                setattr(self, name, getattr(function, name))

    @property
    def __signature__(self) -> inspect.Signature:
        return self._signature or _signature_of(self._function)

    def __set_name__(self, owner: type, name: str) -> None:
        """Settles whether it is a method. One whose first parameter is an array is not, and is never bound."""
        parameters = list(self.__signature__.parameters)
        is_in_class = getattr(self, "__qualname__", "") == f"{owner.__qualname__}.{name}" and len(parameters) > 1
        self._binds = parameters[:1] and parameters[0] in INSTANCE_NAMES or is_in_class and None

    def __get__(self, instance: object, owner: type | None = None) -> "Fused":
        if instance is None:
            return self
        if "_binds" not in vars(self):
            self.__set_name__(type(instance), "")
        if self._binds is not None and not self._binds:
            return self
        bound = Fused.__new__(Fused)
        bound._recorder_class, bound._shown = Fusing, self._shown
        bound._function = MethodType(self._function if self._binds else _with_or_without(self._function), instance)
        vars(bound).update(vars(self), _binds=False, _signature=None)
        return bound

    def _call_inside(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """With the lazy arrays or the numbers of another call."""
        recorder = recorder_among([*arguments, *named.values()])
        has_options = named.get("out") is not None or named.get("dtype") is not None
        if isinstance(recorder, Fusing) and has_options:
            raise refuse("give another one an out= or a dtype=", "pass it to the outer one, which rounds once")
        has_arrays = any(isinstance(each, LazyArray) for each in (*arguments, *named.values()))
        if isinstance(recorder, Fusing) or RECORDER.get() and not (has_arrays or has_options):
            return self._function(*arguments, **{k: each for k, each in named.items() if k not in ("out", "dtype")})
        return recorder.hand_over(self, tuple(map(plain, arguments)), {k: plain(each) for k, each in named.items()})

    def _activation_chain(self, ending: Ending, argument: LayerValues) -> Chain:
        if not ending.kept or any(target is not argument for target in ending.targets):
            raise UnsupportedError("an activation must return its result, and can update only its argument in place")
        if ending.is_tuple or not ending.trace.is_elementwise or not ending.tape.outputs:
            raise UnsupportedError("activation must be elementwise, with one result: call it on the layer's result")
        return ending.trace.long_chain(ending.tape.outputs[0], ending.tape.arrays, is_exact=False)

    def _describe(self, values: tuple[Any, ...], count: int, names: tuple[str, ...]) -> Description:
        """For `plan`. None has the shape None and the type None."""
        if any(isinstance(each, LazyArray) and each._is_fusing for each in values):
            raise refuse("make a plan", "plan the fused function itself")
        values = tuple(recorder_among([x]).expose(x, "") if isinstance(x, LazyArray) else plain(x) for x in values)
        ending = self._record_dry(values, count, names)
        found = ending.describe() if ending.tape.outputs else Description((), (), "none", 1, 0)
        computed = zip(found.shapes, found.dtypes, strict=True)
        results: list[Any] = [next(computed) if kept is None else _shape_and_type(kept) for kept in ending.kept]
        shapes, dtypes = zip(*results or [(None, None)], strict=True)
        return found._replace(shapes=shapes, dtypes=dtypes)

    # Printing.

    def _parameters(self) -> list[inspect.Parameter]:
        return [p for p in self.__signature__.parameters.values() if p.kind < p.VAR_POSITIONAL]

    def _required(self) -> int:
        return sum(p.default is p.empty for p in self._parameters())

    def _listing(self) -> tuple[list[str], list[str]]:
        """The steps, and the passes."""
        last = self._shown
        if last.trace is None and self._required():
            self._record_dry((NO_ARGUMENT,) * self._required(), self._required(), None)
        if last.trace is None:
            return [], []
        trace, outputs, kept, runner, count = last.trace, last.outputs, last.kept, last.runner, last.count
        names = [*(p.name for p in self._parameters()), *(f"args[{i}]" for i in range(count))][:count]
        names += [name for name in last.keywords or () if name not in ("out", "dtype")]
        leaf_texts = {p: _leaf_text(node, last.leaves[p], names) for p, node in enumerate(trace.nodes) if not node.args}
        lines, shown = listed(trace.nodes, leaf_texts)
        updates = outputs[kept.count(None) :]
        targets = [shown.get(trace.nodes[place].target, "<captured>") for place in updates]
        lines += [f"{target}[...] = {shown[place]}" for target, place in zip(targets, updates, strict=True)]
        computed = iter(outputs)
        results = [shown[next(computed)] if i is None else targets[i] if i >= 0 else "<captured>" for i in kept]
        lines.append(f"return {', '.join(results) or None}")
        if runner is not None:
            return lines, passes_of(runner, shown)
        return lines, [
            "# one pass" if trace.is_elementwise else "# the passes depend on the shapes, and show after a call"
        ]

    @property
    def steps(self) -> list[str]:
        """The steps, as lines of Python: of the last call, or else for the arguments that have no default."""
        return self._listing()[0]

    def __repr__(self) -> str:
        head = f"fused {getattr(self, '__name__', 'function')}"
        try:
            head += str(self.__signature__)
            lines = [line for part in self._listing() for line in part]
        except Exception as error:  # the function's own, too: a repr must not raise
            lines = [f"# {error}".partition("\n")[0]]
        return "\n    ".join([f"{head}:", *lines])

    # Pickling.

    def _note_shapes(self, arguments: Sequence[Any], named: dict[str, Any] | None) -> None:
        if len(self._shapes_met) < MOST_SHAPES and not named:
            self._shapes_met[tuple(tuple(getattr(each, "shape", ())) for each in arguments)] = None

    def _stored_steps(self, has_name: bool) -> dict[Any, Steps] | None:
        """For each number of arguments, or each set of shapes that it has met. None if only the function will do."""
        try:
            steps, is_for_arrays = steps_without_arguments(self._function, self._required())
        except UnsupportedError as error:
            if has_name:
                return None
            if isinstance(error, NeedsArguments) and self._shapes_met:
                return {shapes: steps_for_shapes(self._function, shapes) for shapes in self._shapes_met}
            raise UnsupportedError(
                "this function has no name to be pickled by, and its steps depend on its arguments: define it at the "
                f"top level of a module, or first call it with the shapes that it will meet ({error})"
            ) from None
        stored = {self._required(): steps}
        for count, parameter in enumerate(self._parameters()[self._required() :], self._required() + 1):
            try:
                if isinstance(parameter.default, bool | str):
                    break  # a setting, which no array can stand for
                stored[count], asks = steps_without_arguments(self._function, count)
                is_for_arrays |= asks
            except Exception:
                continue
        return None if is_for_arrays and has_name else stored

    def __reduce__(self) -> Any:
        found, attributes = found_by_name(self), {k: each for k, each in vars(self).items() if k not in OWN_STATE}
        is_variadic = any(p.kind == p.VAR_POSITIONAL for p in self.__signature__.parameters.values())
        is_unbound = next(iter(self.__signature__.parameters), "") in INSTANCE_NAMES
        bare = [(p.name, int(p.kind), *([] if p.default is p.empty else [p.default])) for p in self._parameters()]
        if replay := getattr(self._function, "replay", None):
            return pickled("Fused", replay, bare, attributes)
        if not (is_unbound or is_variadic) and (steps := self._stored_steps(found is not None)):
            return pickled("Fused", Replay(steps), bare, attributes)  # they stand in for what may be a lambda
        # A decorated function has lost its name to this object, so that is sent.
        if found is self and not (self.__module__ == "__main__" and is_variadic and not is_unbound):
            return self.__qualname__
        if isinstance(found, Fused) and isinstance(self._function, MethodType):
            return getattr, (self._function.__self__, self.__name__)
        return pickled("Fused", self._function, None, attributes)


def _shape_and_type(array: Any) -> tuple[tuple[int, ...], Any]:
    return tuple(array.shape), array.dtype if isinstance(array, Spec) else np.asarray(array).dtype


def _leaf_text(node: Node, shown: Any, names: Sequence[str]) -> str:
    """`shown` is a number, an array's type and shape, or a list of where a view's array comes from and its methods."""
    if type(shown) is list:
        return reduce(method_text, shown[1:], _leaf_text(Node("operand", shown[0]), None, names))
    if node.kind == "operand" and type(node.what) is int and node.what >= 0:
        return names[node.what]
    if shown is None or type(shown) is tuple:
        return f"<{' '.join(str(part) for part in shown or () if part is not None) or 'array'}>"
    return repr(shown)


def _with_or_without(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function in a class whose first parameter's name does not tell: it gets the instance if it lacks one."""

    def call(instance: object, *arguments: Any, **named: Any) -> Any:
        try:
            _signature_of(function).bind(*arguments, **named)
        except TypeError:
            return function(instance, *arguments, **named)
        return function(*arguments, **named)

    return call


def _by_position(replay: Replay, signature: inspect.Signature) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        bound = signature.bind(*arguments, **named)
        # The defaults of arguments that were skipped fill the gaps; later ones are in the steps.
        count = max(map(list(signature.parameters).index, bound.arguments), default=-1) + 1
        bound.apply_defaults()
        return replay(*bound.args[:count])

    call.replay = replay  # type: ignore[attr-defined]
    return call


make_activations_with(Fused)


@restores("Fused")
def _restore_fused(function: Any, parameters: Sequence[tuple[Any, ...]] | None, attributes: dict[str, Any]) -> Fused:
    made = [
        inspect.Parameter(name, kind, **dict(zip(["default"], rest, strict=False)))
        for name, kind, *rest in parameters or ()
    ]
    restored = Fused(function, None if parameters is None else inspect.Signature(made))
    vars(restored).update(attributes)
    return restored


def fuse(function: Any) -> Any:
    """Make one kernel of a function of NumPy code and pykernels calls, with no compiler.

    The function runs at each call, on lazy arrays that record its steps. It may hold operators, NumPy's and SciPy's
    common ufuncs, `np.where`, reductions along any axes, updates in place, and several results. The kernel passes over
    memory as few times as its reductions allow, works on real values, and rounds once, at the end. For NumPy's own
    types, and for any other call, use `jit`.

    Parameters
    ----------
    function : a Python function of arrays. `fuse` also serves as a decorator, of methods too.

    Returns
    -------
    A function of the same arguments, which also takes `out=` and `dtype=`.

    Examples
    --------
    >>> bias_relu = pk.fuse(lambda x, b: pk.relu(x + b))
    >>> bias_relu(np.float32([-2, 1]), 1)
    array([0., 2.], dtype=float32)
    """
    if isinstance(function, Fused):
        return function
    if isinstance(function, classmethod | staticmethod):
        return type(function)(fuse(function.__func__))
    if not callable(function):
        raise UnsupportedError(f"fuse takes a function, not {type(function).__name__}")
    return Fused(function)
