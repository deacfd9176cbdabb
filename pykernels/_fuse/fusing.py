"""The recorder of `fuse`: views, captured arrays, refusals, and the lazy arrays that outlive a call."""

import linecache
import operator
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays.foreign import shape_of
from .._arrays.quant_type import QuantType
from .._arrays.spec import Placeholder, Spec
from .._arrays.types import FLOATS, Type, numpy_dtype
from .._call.call import Call
from .._call.shapes import broadcast_shapes
from .._errors import UnsupportedError
from .._interop import dask
from .._ops.declared import Declared
from .captured import Captures, refuse_change
from .fuse_recorder import Ending, FuseRecorder, ending_of
from .lazy import UPDATES, LazyArray, Operator, recorder_among
from .members import method_named
from .nodes import CAPTURED, WHOLE, Method, Spilled, held_key, refuse
from .numpy_calls import REAL_FUNCTIONS, REAL_UFUNCS, clip
from .operands import (
    Unknown,
    as_leaf,
    has_own_meaning,
    is_array,
    is_array_argument,
    memory_of,
    overlaps,
    refuse_shared_memory,
    refuse_update_shape,
    viewed,
)
from .steps import axis_of, name_of, real_loop, step_of
from .tape import Tape, Traced, applied
from .weak import Weak

OUTSIDE = "do it outside, and pass its result in"
# What cannot be done to an array that has no values yet, and the way on.
REFUSALS: dict[Any, tuple[str, str]] = {
    bool: ("branch on an array", "use np.where"),
    **dict.fromkeys((int, float, complex, round, operator.index), ("turn an array into a number", "do it outside")),
    **dict.fromkeys((iter, operator.contains), ("iterate over an array", "use a reduction, or index it")),
    **dict.fromkeys((np.left_shift, np.right_shift), ("shift bits", "do it outside")),
    np.matmul: ("use @", "call it outside, or write (a * b).sum(axis)"),
    divmod: ("call divmod", "use // and %"),
    operator.getitem: ("index with an array, a list or a bool", "use np.where, or index outside and pass that in"),
    np.where: ("call numpy.where for indices", "give it the two values to choose from"),
}
LOST = "this array has no values: the run of a fused function that made it failed, or was for a plan or a pickle"


def _refusal(function: Any, arguments: Sequence[Any]) -> tuple[str, str]:
    if function in REFUSALS:
        return REFUSALS[function]
    if function is getattr or getattr(function, "__module__", "") == "ndarray":
        return f"use .{arguments[1] if function is getattr else function.__name__} of an array", OUTSIDE
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"call {name_of(owner)}.{function.__name__}", OUTSIDE
    is_ufunc = isinstance(function, np.ufunc)
    return f"call {name_of(function) if is_ufunc else f'{function.__module__}.{function.__name__}'}", OUTSIDE


def _add_users_line(error: UnsupportedError) -> None:
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("pykernels", "numpy", "scipy"):
            file = frame.f_code.co_filename
            line = f"\n  {Path(file).name}, line {number}: {linecache.getline(file, number).strip()}"
            error.args = (str(error).removesuffix(line) + line,)
            return


def _leaves(value: Traced) -> list[Traced]:
    return [each for each in Tape([value]).values if each.step is None]


def _is_in_memory(value: Traced) -> bool:
    """Whether it can be computed now, to a NumPy array."""
    arrays = (each.array for each in _leaves(value))
    return not any(isinstance(x, Placeholder) or has_own_meaning(x) or dask.takes(type(x)) for x in arrays)


def _unfused_type(value: Traced) -> Type:
    ending = ending_of(value)
    return ending.trace.expressions(ending.tape.arrays).of[ending.tape.outputs[0]].type


class Fusing(FuseRecorder):
    has_read_class = False
    attempt = ("", "")  # what needs an array's values, and the way on

    # Operands.

    def other_argument(self, given: Any, position: int) -> Any:
        is_scalar = isinstance(given, np.number | np.bool_)
        if not is_scalar and (isinstance(given, np.generic) or not is_array_argument(given)):
            return given
        self.has_matrix |= isinstance(given, np.matrix)
        return self.lazy_argument(given, as_leaf(given, position), not (is_scalar or isinstance(given, list | tuple)))

    def capture(self, operand: Any) -> Traced:
        if isinstance(operand, LazyArray):
            if operand._is_fusing:
                raise refuse("use an array of another call", "pass it as an argument")
            return self.value_of(recorder_among([operand]).expose(operand, ""))
        if any(overlaps(memory_of(operand), memory_of(each._array)) for each in self.updated):
            raise refuse_shared_memory()
        self.has_matrix |= isinstance(operand, np.matrix)
        self.captures = Captures() if self.captures is None else self.captures
        return self.captures.value_of(operand)

    def refuse_matrix_product(self, op: Operator, operands: Sequence[Any]) -> None:
        if op.ufunc is np.power or op.ufunc is np.multiply and not any(isinstance(x, int | float) for x in operands):
            raise refuse("use * or ** beside an np.matrix, where they are matrix products", "pass np.asarray(matrix)")

    # What is known of a lazy array.

    def shape_of(self, lazy: LazyArray) -> tuple[int, ...]:
        self.has_read_shapes, value = True, lazy._value()
        if value.shape is not None:
            return value.shape
        shapes: list[Any] = [shape_of(each.array) if each.shape is None else each.shape for each in _leaves(value)]
        if None in shapes:
            raise refuse("read the shape of an xarray Dataset", "pass the array inside each variable")
        if any(n != n for shape in shapes for n in shape):
            raise ValueError("this fused function needs known chunk sizes: call x.compute_chunk_sizes() first")
        return broadcast_shapes(shapes)

    def dtype_of(self, lazy: LazyArray) -> Any:
        value = lazy._value()
        if value.step is None and not isinstance(value.label, Spilled):
            return value.array.dtype
        return numpy_dtype("float32" if (unfused := _unfused_type(value)).quant else unfused.dtype)

    def class_of(self, lazy: LazyArray) -> type:
        self.has_read_class, value = True, lazy._value()
        if lazy._array is None and value.step and value.shape == () and _is_in_memory(value):
            return self.dtype_of(lazy).type
        is_quantized = type(lazy._array) is Spec and isinstance(lazy._array.dtype, QuantType)
        return np.ndarray if isinstance(lazy._array, Placeholder) and not is_quantized else super().class_of(lazy)

    def text_of(self, lazy: LazyArray) -> str:
        return "<an array of a fused function, which has no values yet>"

    # What needs values. Only an array that depends on no array argument can give those.

    def array_of(self, lazy: LazyArray) -> Any:
        value = lazy._value()
        if value.is_given:
            raise refuse(*self.attempt)
        if value.step is None:
            return value.array if lazy._array is None else lazy._array
        unfused = _unfused_type(value)
        return ending_of(value, unfused.dtype if unfused.is_integer else None).run()[0]

    def expose(self, lazy: LazyArray, what: str) -> Any:
        self.attempt = what, "use the functions that docs/fusion.md lists"
        return self.array_of(lazy)

    def hand_over(self, function: Any, arguments: tuple[Any, ...], named: dict[str, Any], name: Any = None) -> Any:
        self.attempt = name or _refusal(function, arguments)
        return super().hand_over(function, arguments, named)

    def iterate(self, lazy: LazyArray) -> Iterator[Any]:
        return self.hand_over(iter, (lazy,), {})

    # Calls that are not simply one step.

    @staticmethod
    def knows(ufunc: np.ufunc) -> bool:
        return ufunc in REAL_UFUNCS or real_loop(ufunc) is not None

    def other_ufunc(self, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Any:
        if ufunc is np.positive:
            return self.lazy(None, self.value_of(*operands))
        return REAL_UFUNCS[ufunc](*operands) if ufunc in REAL_UFUNCS else self.hand_over(ufunc, operands, {})

    def ufunc_with_options(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if method != "__call__" or not self.knows(ufunc):
            return self.hand_over(ufunc if method == "__call__" else getattr(ufunc, method), inputs, named)
        if list(named) == ["out"] and named["out"][0] is inputs[0] and ufunc in UPDATES:
            return self.update(UPDATES[ufunc], *inputs)
        key = next((key for key in named if key != "out"), "out")
        remedy = "use np.where" if key == "where" else "pass it to the fused function, which rounds once"
        raise refuse(f"give {name_of(ufunc)} {key}=", remedy)

    def other_function(self, function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if function in (np.clip, method_named("clip")):
            first = named.pop("a") if "a" in named else arguments[0]
            first = first if isinstance(first, LazyArray) else self.other_ufunc(np.positive, (first,))
            return clip(first, *arguments[1:], **named)
        if function is getattr and arguments[1] == "T":
            return self.view(arguments[0], Method("transpose"))
        if function in (str, format) and arguments[0]._value().is_given:
            return self.text_of(arguments[0])
        if function in REAL_FUNCTIONS:
            return REAL_FUNCTIONS[function](*arguments, **named)
        return self.hand_over(function, arguments, named)

    def other_call(self, call: Call) -> Any:
        operation = call.operation
        if operation.accumulator < 0 and (call.out is not None or call.dtype is not None):
            what = f"give {operation.name} an out= or a dtype=", "pass it to the fused function, which rounds once"
        elif not (isinstance(operation, Declared) and operation.fusable):
            what = f"contain {operation.name}", getattr(operation, "outside_fuse", Declared.outside_fuse)
        else:
            axis = axis_of(call.axis)
            step = self.record(step_of(operation, -1 if axis == (-1,) else axis), call.operands, True)
            return step if call.keepdims else self.method(step, Method("squeeze", (("axis", axis),)))
        return self.hand_over(lambda operands: call.replace(operands=operands).run(), (call.operands,), {}, what)

    # Views.

    def method(self, lazy: LazyArray, method: Method) -> LazyArray:
        return self.record(step_of(method), (lazy,))

    def getitem(self, lazy: LazyArray, key: Any) -> Any:
        self.attempt = REFUSALS[operator.getitem]
        parts = held_key(self.unwrapped(key))
        if parts is None:
            return self.hand_over(operator.getitem, (lazy, key), {})
        return lazy if parts in ((...,), (WHOLE,)) else self.view(lazy, Method("getitem", (("key", parts),)))

    def view(self, lazy: LazyArray, method: Method) -> LazyArray:
        before = self.value_of(lazy)
        if before.step is not None and not method.keeps_elements:
            raise refuse("slice or index a computed array", "slice the arguments first; only :, None and ... work here")
        view = self.view_of(lazy, method)
        value = view._value()
        return self.lazy(value.array, value) if isinstance(value.array, np.generic) else view

    def derived(self, value: Traced, views: Sequence[Method]) -> Traced:
        is_layers = isinstance(value.array, Placeholder) and not isinstance(value.array, Spec | Unknown)
        if value.step is None and not is_layers:
            array = value.array
            for method in views:
                array = viewed(array, method)
            view = as_leaf(array, value.label if isinstance(value.label, Spilled) else CAPTURED)
            view.is_given, view.origin = value.is_given, [value.label, *views]
            return view
        for method in views:
            if not method.keeps_elements:
                raise refuse("use a view after its array was updated in place", "take the view after the update")
            value = applied(step_of(method), (value,))
        return value

    def setitem(self, lazy: LazyArray, key: Any, value: Any) -> None:
        # Python ends `x[...] += y` with this, when the update is already made.
        if value is not lazy or held_key(key) not in ((...,), (WHOLE,)):
            raise refuse("assign to an index", "use np.where, or update a whole argument with += and its kin")

    # What is computed before the function returns.

    def update_captured(self, op: Operator, target: Any, other: Any) -> Any:
        """It is written at once, since NumPy may read it at any time."""
        target = recorder_among([target]).expose(target, "") if isinstance(target, LazyArray) else target
        result = self.apply(op.ufunc, (target, other))
        value = result._value()
        if isinstance(target, np.generic) or not (self.is_dry or _is_in_memory(value)):
            return result
        if None not in (value.shape, shape := shape_of(target)) and value.shape != shape:
            raise refuse_update_shape(tuple(target.shape), value.shape)
        self.written = [*(each for each in self.written or () if each is not target), target]
        if self.is_dry:
            return target
        del result
        self._let_go_of(memory := memory_of(target))
        if memory is not None and any(overlaps(memory, memory_of(each._array)) for each in self.arguments):
            raise refuse_shared_memory()
        ending_of(value, target=target).run()
        return target

    def _let_go_of(self, memory: np.ndarray | None) -> None:
        """The steps that wait, and read this memory, get copies of it."""
        values = Tape([lazy._value() for lazy in self.pending()]).values
        for each in {*values, *(arg for value in values for arg in value.args or () if arg)}:
            if each.label == CAPTURED and not each.is_given and overlaps(memory_of(each.array), memory):
                each.array = np.array(each.array)
        if self.captures:
            self.captures.release(memory)

    def spill(self) -> None:
        """Computes the steps that wait, as far as a later step cannot tell."""
        for value in {lazy._value() for lazy in self.pending()}:
            if value.step is None or self.is_dry or not _is_in_memory(value) or not value.shape:
                continue
            schedule = ending_of(value).job().scheduled()[0].schedule
            (natural,), unfused = schedule.dtypes, schedule.results[0].type
            if natural.name in FLOATS and unfused.is_integer:  # it may yet go into an array of integers, exactly
                continue
            real = "float64" if self.has_options else schedule.real  # the result may be asked for in float64
            (array,) = ending_of(value, real if natural.name in FLOATS else natural).run()
            held = Type("float32") if unfused.quant else Type(unfused.dtype, of_flags=unfused.of_flags)
            value.become(array, Spilled(held, schedule.default_float.dtype))

    # The end of a call.

    def other_result(self, result: Any) -> Any:
        """The result, if it is a captured array that was updated."""
        if not (is_array(result) or isinstance(result, int | float | Weak)):
            raise refuse(
                f"return a {type(result).__name__}",
                "it returns an array, a tuple of those, or None after updating an array in place",
            )
        return next((each for each in self.written or () if each is result), None)

    def finish(self, ending: Ending | None) -> list[tuple[LazyArray, int]]:
        """Gives the lazy arrays that are still alive their values. Returns those that are to be one of the results."""
        sharing, survivors = [], self.pending()
        try:
            if self.captures is not None:
                self.captures.release()
            for lazy in survivors:
                value, lazy._array = lazy._value(), Unknown(LOST)
                index = ending.fresh_result(value) if ending and not self.is_dry else None
                if index is not None:
                    sharing.append((lazy, index))
                elif not any(isinstance(each.array, Placeholder) for each in _leaves(value)):
                    with suppress(UnsupportedError, ValueError):  # it may be garbage that only a cycle keeps alive
                        (lazy._array,) = ending_of(value).run()
        finally:
            for lazy in survivors:
                lazy._array = Unknown(LOST) if lazy._array is None else lazy._array
                lazy._assign(None)
            self.close()
        return sharing

    def fail(self, error: BaseException) -> None:
        is_locked = self.captures is not None and self.captures.has_locks
        for lazy in self.arguments:
            lazy._assign(None)
        for lazy in () if isinstance(error, Exception) else self.pending():  # Ctrl-C waits for no kernel
            lazy._array = Unknown(LOST)
            lazy._assign(None)
        self.arguments.clear()
        self.updated.clear()
        self.finish(None)
        if is_locked and type(error) is ValueError and "read-only" in str(error):
            raise refuse_change() from error
        if isinstance(error, UnsupportedError):
            _add_users_line(error)
