"""The recorder of `jit`: what goes to NumPy, writes to memory, and views of arrays that have no memory yet.

The rule behind all three: before memory can change, every lazy array that waits to read it is computed.
"""

import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._arrays.spec import Spec
from .._call.call import Call
from .._ops.formula import Formula
from .exact_calls import EXACT_UFUNCS, WITH_STEPS, WITHOUT_STEPS, where_step
from .jit_recorder import JitRecorder, may_be_lazy
from .lazy import LazyArray
from .nodes import CAPTURED, WHOLE, Method, held_key
from .steps import axis_of, is_fusable, step_of
from .tape import Tape, Traced, applied, leaf

# What can neither keep an array nor hand out another's memory.
INERT = (type(None), type(...), bool, int, float, complex, str, bytes, slice, range, type, np.generic, np.dtype)
PYTHON_COST = 12000  # nanoseconds, roughly, of a call that comes to this module
MOST_VIEWS = 4  # of a view of an array without memory
CHEAP_TO_REPEAT = 12  # the cost of a value whose slices are each computed from slices of its operands


def _owner(array: np.ndarray) -> np.ndarray:
    """The last array among its bases. Other objects may lie between, as after `as_strided` or through a buffer."""
    holder: Any = array
    while holder is not None:
        array = holder if isinstance(holder, np.ndarray) else array
        holder = holder.obj if isinstance(holder, memoryview) else getattr(holder, "base", None)
    return array


def _parts(value: Any, depth: int = 0) -> Iterator[Any]:
    """What lies in its tuples, lists and dictionaries."""
    if isinstance(value, tuple | list | dict) and depth < 8:
        for part in value.values() if isinstance(value, dict) else value:
            yield from () if type(part) in (int, float) else _parts(part, depth + 1)
    else:
        yield value


def _is_plain(part: Any) -> bool:
    return type(part) is np.ndarray and not part.dtype.hasobject or isinstance(part, INERT)


def _is_array(value: Any) -> bool:
    return type(value) in (np.ndarray, LazyArray)


def _as_assigned(number: Any, dtype: np.dtype) -> np.generic | None:
    """None if NumPy refuses it. It may then have another complaint first, as about a read-only array."""
    holder = np.empty(1, dtype)
    try:
        holder[[True]] = number
    except (OverflowError, ValueError):
        return None
    return holder[0]


def _selected(array: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`array[mask]`. NumPy copies each run of the mask by itself, so with short runs `compress` is quicker."""
    if type(mask) is not np.ndarray or mask.size < 4096 or not (array.flags.c_contiguous and mask.flags.c_contiguous):
        return array[mask]
    sample = mask.reshape(-1)[mask.size // 2 :][:1024]
    return (
        array.reshape(-1).compress(mask.reshape(-1))
        if np.count_nonzero(sample[1:] != sample[:-1]) > 128
        else array[mask]
    )


class Jitting(JitRecorder):
    WITH_STEPS, WITHOUT_STEPS = WITH_STEPS, WITHOUT_STEPS

    # What goes to NumPy.

    def is_exposed(self, array: np.ndarray) -> bool:
        return id(_owner(array)) in self.exposed

    def _expose(self, array: np.ndarray) -> None:
        self.compute_readers(owner := _owner(array))
        self.exposed = weakref.WeakValueDictionary() if self.exposed is None else self.exposed
        self.exposed[id(owner)] = owner

    def expose(self, lazy: LazyArray, what: str) -> np.ndarray:
        """From now on its memory counts as captured."""
        self.note(np.asarray, PYTHON_COST // 2)
        self._expose(array := self.array_of(lazy))
        return array

    def hand_over(
        self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any], name: Any = None,
        only_reads: bool = False,
    ) -> Any:  # fmt: skip
        given = list(_parts((arguments, named)))
        lazies = [part for part in given if isinstance(part, LazyArray) and part._recorder is self]
        self.compute([(lazy if lazy._root is None else lazy._root)._value() for lazy in lazies])
        arrays = list(map(self.array_of, lazies))
        others = [part for part in given if not (isinstance(part, LazyArray) and part._recorder is self)]
        is_plain = all(_is_plain(part) or type(part) is Call for part in others)
        captured = [part for part in others if type(part) is np.ndarray]
        if not (only_reads and is_plain):
            for array in (*arrays, *captured):
                self.compute_readers(array)
        for array in () if is_plain else arrays:
            self._expose(array)
        self.note(name or (f"ndarray.{arguments[1]}" if function is getattr else function), PYTHON_COST)
        result = function(*self.unwrapped(arguments), **self.unwrapped(named))
        return self.taken_back(result, lazies, captured) if is_plain else self._lazy_again(result, lazies, None)

    def taken_back(self, result: Any, lazies: Sequence[LazyArray], captured: Sequence[np.ndarray]) -> Any:
        """The result of a call whose operands were these, and else nothing that can hold an array."""
        if all(map(_is_plain, _parts(result))):
            return self._lazy_again(result, lazies, captured)
        for lazy in lazies:
            self._expose(lazy._array)
        return self._lazy_again(result, lazies, None)

    def _lazy_again(self, result: Any, lazies: Sequence[LazyArray], captured: Sequence[np.ndarray] | None) -> Any:
        """Its arrays become lazy, unless they may be another's memory. `captured` is None if any may."""
        if type(result) in (tuple, list) and len(result) <= 64:
            return type(result)(self._lazy_again(part, lazies, captured) for part in result)
        for part in _parts(result):
            if type(part) is not np.ndarray:
                continue
            if (same := next((lazy for lazy in lazies if lazy._array is part), None)) is not None and part is result:
                return same
            is_captured = captured is None or any(_owner(part) is _owner(each) for each in captured)
            if part is result and may_be_lazy(part) and not is_captured:
                return self.wrapped(part)
            if any(_owner(part) is _owner(lazy._array) for lazy in lazies):
                self._expose(part)
        return result

    def iterate(self, lazy: LazyArray) -> Iterator[Any]:
        array = self.array_of(lazy)
        return map(self.wrapped, array) if array.ndim > 1 else iter(array)

    def other_function(self, function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        self.gain -= PYTHON_COST
        try:
            result = (WITH_STEPS.get(function) or WITHOUT_STEPS[function])(self, *arguments, **named)
        except (TypeError, ValueError):  # NumPy has its own words for what is wrong
            result = NotImplemented
        return self.hand_over(function, arguments, named) if result is NotImplemented else result

    def other_ufunc(self, ufunc: np.ufunc, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
        if ufunc in EXACT_UFUNCS and self.is_worth_fusing(operands) and operands[0].dtype.kind == "f":
            return EXACT_UFUNCS[ufunc](*operands)
        return self.hand_over(function, operands, {}, ufunc, only_reads=True)

    def ufunc_with_options(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if method == "__call__" and list(named) == ["out"] and self.stores(ufunc, inputs, named["out"][0]):
            return named["out"][0]
        if method == "outer" and not named and ufunc.nin == 2 and all(_is_array(x) and x.ndim for x in inputs):
            self.gain -= PYTHON_COST
            return ufunc(inputs[0][(..., *[None] * inputs[1].ndim)], inputs[1])
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return self.hand_over(function, inputs, named, only_reads=method != "at" and "out" not in named)

    def other_call(self, call: Call) -> Any:
        operation, value = call.operation, None
        is_new = call.out is None and call.dtype is None
        if isinstance(operation, Formula) and operation.fusable and is_new and self.is_worth_fusing(call.operands):
            value = self._step_of_call(call, operation)
        if value is None:
            return self.hand_over_call(call)
        if not call.keepdims:
            squeeze = Method("squeeze", (("axis", axis_of(call.axis)),))
            value = applied(step_of(squeeze, -1, (), value.dtype), (value,))
        return self.result(value)

    def _step_of_call(self, call: Call, operation: Formula) -> Traced | None:
        """None unless the function itself would take it, and cannot refuse it for its values."""
        pairs = list(zip(operation.operands, call.operands, strict=True))
        arrays = [(argument, x) for argument, x in pairs if isinstance(x, np.ndarray)]
        if not all(is_fusable(x.dtype) and x.ndim and argument.takes == "array" for argument, x in arrays):
            return None
        try:
            found = call.replace(
                operands=[Spec._like(x) if isinstance(x, np.ndarray) else x for _, x in pairs]
            ).describe()
        except (TypeError, ValueError, OverflowError):
            return None
        (dtype,), axis = found.dtypes, axis_of(call.axis)
        if not isinstance(dtype, np.dtype) or not is_fusable(dtype) or operation.checks_integers and dtype.kind != "f":
            return None
        return self.step(step_of(operation, -1 if axis == (-1,) else axis, (), dtype), call.operands)

    # Writes.

    def other_setitem(self, lazy: LazyArray, key: Any, value: Any) -> None:
        if lazy._recorder is not self:
            lazy = self.unwrapped(lazy)
        is_mask = isinstance(key, np.ndarray) and key.dtype == bool and key.shape == lazy.shape
        if is_mask and isinstance(value, int | float | np.number | np.bool_) and is_fusable(lazy.dtype):
            number = _as_assigned(value, lazy.dtype)
            chosen = None if number is None else where_step(self, key, number, lazy)
            if chosen is not None and self.write(lazy, chosen):
                return
        parts = held_key(key)
        if parts is None:
            self.hand_over(operator.setitem, (lazy, key, value), {})
            return
        if parts in ((...,), (WHOLE,)) and isinstance(lazy, LazyArray) and lazy.ndim:
            is_pending = isinstance(value, LazyArray) and value._recorder is self and value._value().step
            if value is lazy and is_pending or is_pending and self.write(lazy, value._value()):
                return
        array, value = self.unwrapped((lazy, value))
        self.compute_readers(array)
        array[key] = value

    # Views.

    def other_getitem(self, lazy: LazyArray, key: Any) -> Any:
        if (parts := held_key(key)) is not None:
            return self.view(lazy, Method("getitem", (("key", parts),)))
        is_mask = isinstance(key, np.ndarray) and key.dtype == bool and key.shape == lazy.shape
        return self.hand_over(_selected if is_mask else operator.getitem, (lazy, key), {}, operator.getitem, True)

    def view(self, lazy: LazyArray, method: Method) -> Any:
        value = lazy._value()
        if value.step is not None and len(lazy._views or ()) < MOST_VIEWS:
            stand_in = method.apply(np.broadcast_to(False, value.shape))
            is_view = (
                isinstance(stand_in, np.ndarray) and stand_in.ndim and (value.is_ordered or method.name != "reshape")
            )
            # A small part, such as a row in a loop, is sooner taken from the whole.
            is_cheap = value.cost <= CHEAP_TO_REPEAT and 2 * stand_in.size >= value.size or method.name == "reshape"
            is_whole = lazy._root is None or method.name != "reshape"
            if is_view and is_whole and (method.keeps_elements or is_cheap):
                return self.view_of(lazy, method)
        return self.wrapped(method.apply(self.array_of(lazy)))

    def derived(self, value: Traced, views: Sequence[Method]) -> Traced:
        for method in views:
            if value.step is None:
                value = leaf(method.apply(value.array), CAPTURED)
            elif method.keeps_elements:
                value = applied(step_of(method, -1, (), value.dtype), (value,))
            else:
                value = self._from_parts(value, method)
        return value

    def _from_parts(self, value: Traced, method: Method) -> Traced:
        """A slice of elementwise steps is those steps on slices of their operands, and likewise a reshape."""
        steps = [each for each in Tape([value]).values if each.step]
        self.compute([e for e in steps if isinstance(e.step.what, Method) or e.step.what.reduces or e.step.axis != -1])
        tape, parts = Tape([value]), list[Traced]()
        for each in tape.values:
            if each.step is not None:
                parts.append(applied(each.step, tuple(arg and parts[tape.place_of(arg)] for arg in each.args)))
            elif each.shape:
                whole = each.array if each.shape == value.shape else np.broadcast_to(each.array, value.shape)
                parts.append(leaf(method.apply(whole), CAPTURED))
            else:
                parts.append(each)
        return parts[-1]
