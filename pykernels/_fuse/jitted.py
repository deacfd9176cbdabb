"""`jit`: a NumPy function that runs faster, and means the same."""

import inspect
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial, update_wrapper
from types import MethodType
from typing import Any

import numpy as np

from .._call.bind import quick_to_call
from .._errors import UnsupportedError
from .._stored import pickled, restores
from .fused import Fused, found_by_name
from .jit_recorder import JittedCall, reports_errors, with_arrays
from .jitting import Jitting
from .lazy import LazyArray
from .listing import listed, passes_of
from .nodes import NUMBER
from .operands import Unknown
from .steps import name_of

RETRY_AFTER = 64  # calls that run plainly, where a call fused nothing; other arguments may lead to other steps
MOST_SIZES = 256
MOST_VISITS = 10_000  # of objects that may hold a lazy array, after a call
ASKS_FOR_AN_ARRAY = re.compile("LazyArray|ndarray object|numpy array")
NEEDS_AN_ARRAY = (
    "Under jit this is a lazy array, which compiled code may not take for a NumPy array: pass np.asarray(x)."
)


def _contents(holder: Any) -> Iterator[tuple[Any, Callable[[Any], None]]]:
    """Its items and attributes, each with a function that replaces it. None of the holder's own methods runs."""
    kind: Any
    for kind in (list, deque):
        if isinstance(holder, kind):
            yield from ((each, partial(kind.__setitem__, holder, i)) for i, each in enumerate([*kind.__iter__(holder)]))
    for items in (holder, getattr(holder, "__dict__", None)):
        if isinstance(items, dict):
            yield from ((each, partial(dict.__setitem__, items, key)) for key, each in [*dict.items(items)])
    for base in type(holder).__mro__:
        for slot in filter(inspect.ismemberdescriptor, vars(base).values() if "__slots__" in vars(base) else ()):
            with suppress(AttributeError):  # it may be empty
                yield slot.__get__(holder), partial(slot.__set__, holder)


def _replace_survivors(recorder: Jitting, holders: Sequence[Any]) -> None:
    """Puts arrays in place of the lazy ones in the containers and attributes that the caller can reach from these."""
    waiting, seen = deque(holders), set[int]()
    while waiting and recorder.alive and len(seen) < MOST_VISITS:
        holder = waiting.popleft()
        if id(holder) in seen or isinstance(holder, type | np.ndarray) or inspect.ismodule(holder):
            continue
        seen.add(id(holder))
        waiting += holder[:MOST_VISITS] if isinstance(holder, tuple) else ()
        for old, replace in _contents(holder):
            if (new := with_arrays(old)) is not old:
                replace(new)
            if len(waiting) < MOST_VISITS:
                waiting.append(new)


def _name(function: Any) -> str:
    if isinstance(function, str | np.ufunc):
        return function if isinstance(function, str) else name_of(function).removeprefix("the ufunc ")
    if isinstance(owner := getattr(function, "__self__", None), np.ufunc):
        return f"{_name(owner)}.{function.__name__}"
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", "a function")
    return name if module in (None, "builtins", "_operator") else f"{module}.{name}"


@quick_to_call
class Jitted(JittedCall):
    """What `jit` returns. `print` shows what its last call fused."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._losses, self._last = function, {}, "it has not been called"
        update_wrapper(self, function, updated=())

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not inspect.isfunction(self._function) else MethodType(self, instance)

    def _fused(self) -> Fused:
        """As a layer's activation, it works on real values like any other function."""
        return Fused(self._function)

    def _call_inside(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        """With lazy arrays. If their call is still running, its recorder takes the steps."""
        arguments, named = with_arrays(arguments), {name: with_arrays(each) for name, each in named.items()}
        is_inside = any(isinstance(each, LazyArray) for each in (*arguments, *named.values()))
        return (self._function if is_inside else self)(*arguments, **named)

    def _call_lazily(self, arguments: tuple[Any, ...], named: dict[str, Any], sizes: int) -> Any:
        recorder = Jitting()
        lazies = None if reports_errors() else recorder.with_lazy_arrays((*arguments, *named.values()))
        if not lazies:
            self._last = "NumPy ran it all, as it is set to report errors or an array is not plain"
            return self._function(*arguments, **named)
        try:
            keywords = dict(zip(named, lazies[len(arguments) :], strict=True)) if named else named
            result = self._function(*lazies[: len(arguments)], **keywords)
            recorder.compute_all()
        except BaseException as error:
            if not isinstance(error, KeyboardInterrupt):
                recorder.compute_all()
            if isinstance(error, TypeError | NotImplementedError) and ASKS_FOR_AN_ARRAY.search(str(error)):
                error.add_note(NEEDS_AN_ARRAY)
            raise
        finally:
            for lazy in recorder.pending():  # Ctrl-C waits for no kernel
                lazy._array = Unknown("this array has no values, as the call under jit that made it was interrupted")
                lazy._assign(None)
            recorder.close()
            self._last = recorder.notes
        result = with_arrays(result)
        del lazies, keywords
        if recorder.alive:
            _replace_survivors(
                recorder, [result, *arguments, *named.values(), getattr(self._function, "__self__", None)]
            )
        if recorder.gain <= 0:
            if len(self._losses) >= MOST_SIZES:
                self._losses.clear()
            self._losses[sizes] = -1 if recorder.runs else RETRY_AFTER
        return result

    def __repr__(self) -> str:
        notes, lines = self._last, list[str]()
        for what, count in () if isinstance(notes, str) else notes.items():
            times = f", {count} times" * (count > 1)
            if type(what) is not tuple:
                lines.append(f"NumPy ran {_name(what)}{times}")
                continue
            trace, runner = what
            operands = [place for place, node in enumerate(trace.nodes) if not node.args]
            arrays = [
                place
                for place in operands
                if trace.nodes[place].kind == "operand" and trace.nodes[place].what != NUMBER
            ]
            steps, shown = listed(
                trace.nodes, dict.fromkeys(operands, "<number>") | {p: f"a{i}" for i, p in enumerate(arrays)}
            )
            lines += [f"fused{times}:", *(f"    {line}" for line in (*steps, *passes_of(runner, shown)))]
        lines = [f"# {notes}"] if isinstance(notes, str) else lines or ["# it computed nothing"]
        return "\n    ".join([f"jit {getattr(self, '__name__', 'function')}:", *lines])

    def __reduce__(self) -> Any:
        # A decorated function has lost its name to this object, so that is sent.
        return self.__qualname__ if found_by_name(self) is self else pickled("Jitted", self._function)


restores("Jitted")(Jitted)


def jit(function: Any) -> Any:
    """Make a NumPy function faster, unchanged and with no compiler.

    The function runs at each call, on lazy arrays. Its elementwise steps and reductions are fused into few passes over
    memory, and NumPy runs the rest. Results, types, effects and exceptions are those of the function itself, but that
    floats may differ in their last bits.

    Parameters
    ----------
    function : any Python function. `jit` also serves as a decorator, of methods too.

    Returns
    -------
    A function of the same arguments. `print` of it shows what its last call fused.

    Examples
    --------
    >>> bucket = pk.jit(lambda keys: keys * np.uint32(2654435761) % 1024)
    >>> bucket(np.arange(100_000, dtype=np.uint32))[:3]
    array([  0, 433, 866], dtype=uint32)
    """
    if isinstance(function, classmethod | staticmethod):
        return type(function)(jit(function.__func__))
    if not callable(function):
        raise UnsupportedError(f"jit takes a function, not {type(function).__name__}")
    # The body of such a function runs only after the call has returned.
    is_deferred = any(
        test(function)
        for test in (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    )
    return function if is_deferred or isinstance(function, Jitted) else Jitted(function)
