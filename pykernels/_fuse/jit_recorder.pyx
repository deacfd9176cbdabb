"""The part of a call under `jit` that loops over small pieces pay for. `jitting.py` and `jitted.py` have the rest."""
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.slice cimport PySlice_Check

from pykernels._call.bind cimport Binder, count_of, keywords_of, tuple_of
from pykernels._call.cache cimport keep
from pykernels._call.call cimport Call
from pykernels._fuse.lazy cimport JITTING, LazyArray, Operator, Recorder
from pykernels._fuse.runner cimport Runner, runner_for
from pykernels._fuse.tape cimport Step, Tape, Traced, add_argument, applied, leaf, may_overlap, start_step, tape_of

from _thread import RLock  # that of `threading` is this, behind a function in Python
from math import prod
from operator import getitem

import numpy as np
from numpy._core.umath import _extobj_contextvar

from .._call.shapes import broadcast_shapes
from .._errors import UnsupportedError
from .nodes import CAPTURED, NUMBER
from .operands import is_array_class
from .orders import in_numpys_order
from .outs import run_staged
from .steps import WEAK_FLOAT, WEAK_INT, conversion, exact_loop, is_fusable
from .traces import Trace

cnp.import_array()


cdef extern from "Python.h":
    """
    static size_t pk_place_in_python(void) {
        PyFrameObject* frame = PyEval_GetFrame();
        if (!frame) return 0;
        PyCodeObject* code = PyFrame_GetCode(frame);
        Py_DECREF(code);
        return (size_t)code ^ ((size_t)PyFrame_GetLasti(frame) << 44);
    }
    """
    object PyObject_Vectorcall(function, PyObject** values, size_t count, PyObject* names)
    size_t place_in_python "pk_place_in_python"()

cdef enum:
    COPY_UP_TO = 64 << 10  # bytes of a captured array; a step on a larger one runs at once
    MOST_WEIGHT = 96       # of the steps that wait
    ARRAY_WEIGHT = 6       # of an array from NumPy, which those steps may keep alive; up to five times that if large
    WORTH_STORING = 10     # the cost of a value that is needed twice
    MOST_NOTES = 200
    # What recording adds, in nanoseconds. A function whose passes save less than that is then called plainly.
    INDEX_COST = 40
    NUMPY_CALL_COST = 250
    STEP_COST = 700
    PASS_COST = 9000
    CALL_COST = 7000

# The nanoseconds that a cheap step saves for each byte, while its arrays are in the cache and beyond.
cdef double CACHED_SAVING = 0.025, SAVING = 0.07
cdef Py_ssize_t CACHED_BYTES = 512 << 10

# In elements: arrays from this size are made lazy, and steps from this size are recorded.
cdef Py_ssize_t lazy_from = 256, fuse_from = 8192
cdef type numpy_scalar = np.generic, numpy_integer = np.integer
cdef object numpy_power = np.power, number_label = NUMBER
cdef dict SHORT_POWERS = {0.5: np.sqrt, 2: np.square}  # as NumPy's ** takes them
cdef dict loops = {}  # by a ufunc and its operands' types
cdef tuple FRESH = (None,)


def set_thresholds(Py_ssize_t lazy, Py_ssize_t fuse):
    """For tests. Returns those that held before. At zero, no function learns to run plainly."""
    global lazy_from, fuse_from
    before, lazy_from, fuse_from = (lazy_from, fuse_from), lazy, fuse
    return before


cpdef bint may_be_lazy(value) noexcept:
    return cnp.PyArray_CheckExact(value) and cnp.PyArray_ISNUMBER(<cnp.ndarray>value)


cdef object last_settings = None
cdef bint last_reports = False


cpdef bint reports_errors() except -1:
    """Whether NumPy is set to do more about a floating-point error than to warn."""
    global last_settings, last_reports
    settings = _extobj_contextvar.get()  # a new object whenever they change; `geterr` would double a step's cost
    if settings is not last_settings:
        last_reports, last_settings = not {"warn", "ignore"}.issuperset(np.geterr().values()), settings
    return last_reports


cdef inline bint is_number(value) noexcept:
    is_pythons = PyFloat_CheckExact(value) or PyLong_CheckExact(value) or type(value) is bool
    return is_pythons or isinstance(value, numpy_scalar)


cdef bint is_basic(key) noexcept:
    # Whether it is an index that holds no array.
    if type(key) is tuple:
        for part in <tuple>key:
            if not is_basic(part):
                return False
        return True
    return PyLong_CheckExact(key) or PySlice_Check(key) or key is None or key is ... or isinstance(key, numpy_integer)


cdef bint are_numbers_or_basic(values) except -1:
    for value in values:
        if not (is_basic(value) or is_number(value)):
            return False
    return True


cdef object as_number_of(dtype, number):
    # As NumPy converts it, with its errors. Without a `dtype` a Python number stays weak.
    if dtype is None:
        return np.bool_(number) if type(number) is bool else number
    if (<cnp.dtype>dtype).type_num == cnp.NPY_BOOL and PyLong_CheckExact(number):
        number = np.int64(number)
    return float(number) if (<cnp.dtype>dtype).type_num == cnp.NPY_FLOAT64 else dtype.type(number)


cdef bint fuses_power(str kind, base_dtype, exponent) except -1:
    # NumPy has its own ways with bools and with the exponent 1/2, and refuses negative powers of integers. `kind` is
    # that of the type which the exponent is converted to.
    if isinstance(base_dtype, cnp.dtype) and (<cnp.dtype>base_dtype).type_num == cnp.NPY_BOOL:
        return False
    if is_number(exponent):
        return exponent != 0.5 and (kind == "f" or exponent >= 0)
    return exponent.size > 1 and (kind != "i" or exponent.dtype.kind in "ub")


cdef inline Py_ssize_t bytes_of(Traced value) noexcept:
    return 0 if value.dtype is None else value.size * (<cnp.dtype>value.dtype).itemsize


cdef inline bint has_doubtful_order(Traced value) noexcept:
    return not value.is_ordered and len(value.shape) > 1


cdef bint overlaps_itself(cnp.ndarray array) noexcept:
    # It does not if each axis steps over all those with shorter strides.
    cdef Py_ssize_t reach
    cdef int d, other
    for d in range(array.ndim):
        reach = cnp.PyArray_ITEMSIZE(array)
        for other in range(array.ndim):
            if other != d and abs(array.strides[other]) <= abs(array.strides[d]):
                reach += abs(array.strides[other]) * (array.shape[other] - 1)
        if array.shape[d] > 1 and abs(array.strides[d]) < reach:
            return True
    return False


cpdef Traced converted(Traced value, dtype):
    """As a new value, also if it has that type. None if NumPy must convert it."""
    step = conversion(value.dtype, dtype)
    return None if step is None else applied(<Step>step, (value,))


cdef class JitRecorder(Recorder):
    cdef public object exposed   # the owners of the memory that other code may write to, by identity; or None
    cdef readonly dict notes     # how often each NumPy call was made, and each runner ran
    cdef public double gain      # the time that fusing has saved, less what recording cost
    cdef int weight
    cdef Step last_cut
    cdef object lock
    cdef LazyArray last_row
    cdef size_t last_row_taken_at

    def __cinit__(self):
        self.rank, self.notes, self.lock, self.gain = JITTING, {}, RLock(), -CALL_COST
        self.thread = PyThread_get_thread_ident()

    cdef int share(self) except -1:
        # Steps that wait cannot be ordered against another thread's writes, so NumPy runs the rest of the call.
        with self.lock:
            self.compute_all()
            self.thread = 0
        return 0

    def close(self):
        self.last_row = None
        Recorder.close(self)

    def with_lazy_arrays(self, tuple given):
        """A lazy array for each large array and each that shares its memory. None if the call must be plain."""
        cdef list result = list(given), large = [x for x in given if may_be_lazy(x) and x.size >= lazy_from]
        cdef Py_ssize_t i
        for i, x in enumerate(given):
            if not cnp.PyArray_CheckExact(x):
                if not is_number(x) and is_array_class(type(x)):
                    return None
            elif any([x is each or may_overlap(<cnp.ndarray>x, <cnp.ndarray>each) for each in large]):
                if not may_be_lazy(x):
                    return None
                earlier = [result[j] for j in range(i) if given[j] is x]
                result[i] = earlier[0] if earlier else self.new_lazy(x, None)
        return result

    cpdef note(self, what, int cost=NUMPY_CALL_COST):
        self.gain -= cost
        if len(self.notes) < MOST_NOTES or what in self.notes:
            self.notes[what] = self.notes.get(what, 0) + 1

    cdef inline bint owns(self, value) noexcept:
        return isinstance(value, LazyArray) and (<LazyArray>value)._recorder is self

    cpdef object wrapped(self, result):
        """For a new array, or a view of a lazy one."""
        if not may_be_lazy(result):
            return result
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>result, cnp.NPY_ARRAY_OWNDATA):
            if cnp.PyArray_SIZE(<cnp.ndarray>result) < lazy_from:
                return result
            self.weight += ARRAY_WEIGHT * (1 + min(cnp.PyArray_NBYTES(<cnp.ndarray>result) >> 20, 4))
        return self.new_lazy(result, None)

    # Recording.

    def value_of(self, operand):
        """Of a lazy array or a NumPy array."""
        return self.value(operand)

    cdef Traced value(self, operand):
        cdef Traced value
        if self.owns(operand):
            value = (<LazyArray>operand).current()
            if value.step is not None or not self.exposed or not self.is_exposed(value.array):
                return value
            operand = value.array
        if cnp.PyArray_NBYTES(<cnp.ndarray?>operand) <= (COPY_UP_TO if fuse_from else 64):
            return leaf(operand.copy("K"), CAPTURED)
        value = leaf(operand, CAPTURED)
        value.is_volatile = True
        return value

    cpdef bint is_worth_fusing(self, tuple operands) except -1:
        """Whether they are plain, and some are pending or may give a large result."""
        cdef double largest = 0, bound = 1
        cdef bint is_pending = False
        if not self.thread:
            return False
        first = None
        for operand in operands:
            if self.owns(operand):
                if (<LazyArray>operand)._array is None and (<LazyArray>operand).current().step is not None:
                    is_pending = True
                    continue
                operand = (<LazyArray>operand)._array if (<LazyArray>operand)._root is None else self.array_of(operand)
            if not cnp.PyArray_CheckExact(operand):
                if operand is None or is_number(operand):
                    continue
                return False
            largest = max(largest, <double>cnp.PyArray_SIZE(<cnp.ndarray>operand))
            if first is None or not cnp.PyArray_SAMESHAPE(<cnp.ndarray>first, <cnp.ndarray>operand):
                first, bound = operand, bound * cnp.PyArray_SIZE(<cnp.ndarray>operand)
        if not is_pending and largest < fuse_from:
            if bound < fuse_from:
                return False
            try:
                if prod(broadcast_shapes([getattr(x, "shape", ()) for x in operands])) < fuse_from:
                    return False
            except ValueError:
                return False
        return not reports_errors()

    def takes(self, *operands):
        """Whether they are worth fusing, and of types that have kernels."""
        if not self.is_worth_fusing(operands):
            return False
        dtypes = [self.dtype_in_step(operand) for operand in operands if operand is not None]
        return all([is_fusable(dtype) for dtype in dtypes if isinstance(dtype, cnp.dtype)])

    cpdef Traced step(self, Step step, tuple operands, tuple dtypes=(), tuple defaults=()):
        """None where NumPy must have its say. `dtypes` has the type that each number is converted to."""
        cdef Traced value = start_step(step)
        cdef Py_ssize_t i
        try:
            for i in range(len(operands)):
                operand = operands[i]
                if is_number(operand):
                    add_argument(value, leaf(as_number_of(dtypes[i] if dtypes else None, operand), number_label))
                else:
                    add_argument(value, None if operand is None else self.value(operand))
            for operand in defaults:
                add_argument(value, leaf(operand, number_label))
            value.complete()
        except (OverflowError, ValueError, TypeError, IndexError):
            return None
        self.gain -= STEP_COST
        return value if 0 < value.size < 1LL << 40 else None

    cdef object dtype_in_step(self, operand):
        if self.owns(operand):
            if (<LazyArray>operand)._array is None:
                return (<LazyArray>operand).current().dtype
            operand = (<LazyArray>operand)._array
        if cnp.PyArray_CheckExact(operand):
            return (<cnp.ndarray>operand).descr
        if PyFloat_CheckExact(operand) or PyLong_CheckExact(operand):
            return WEAK_FLOAT if PyFloat_CheckExact(operand) else WEAK_INT
        return np.asarray(operand).dtype

    cdef Traced ufunc_step(self, ufunc, tuple operands):
        if len(operands) > 2 or not self.is_worth_fusing(operands):
            return None
        first = self.dtype_in_step(operands[0])
        key = (ufunc, first) if len(operands) == 1 else (ufunc, first, self.dtype_in_step(operands[1]))
        loop = loops.get(key)
        if loop is None:
            loop = keep(loops, key, exact_loop(*key) or (), 4096)
        if not loop or ufunc is numpy_power and not fuses_power((<tuple>loop)[2][1].kind, first, operands[1]):
            return None
        return self.step((<tuple>loop)[0], operands, (<tuple>loop)[2], (<tuple>loop)[1])

    cpdef object result(self, Traced value):
        """What the function gets for a step: a lazy array, or a NumPy scalar."""
        if not value.shape:
            self.compute([value])
            return value.array[()]
        cdef LazyArray lazy = self.new_lazy(None, value)
        self.after(value)
        return lazy

    cdef inline bint has_several_pending(self) noexcept:
        return self.first != NULL and (<LazyArray>self.first).after != NULL

    cdef after(self, Traced value):
        """Once a lazy array holds this new value."""
        self.weight = self.weight + 1 if value.cost > 6 or self.has_several_pending() else 0
        if value.is_volatile:
            self.compute([value])
        # A loop's tapes are equal if each is cut at the same step.
        elif self.weight > MOST_WEIGHT and (self.last_cut in (None, value.step) or self.weight > 2 * MOST_WEIGHT):
            self.last_cut = value.step
            self.compute_all()

    # Running.

    cpdef compute(self, list values, out=None):
        """Each value becomes a leaf; or the one value is written to `out`."""
        cdef Traced value
        cdef Runner runner
        cdef Py_ssize_t place
        cdef list made = None
        with self.lock:
            values = [value for value in values if value.step is not None]
            if not values:
                return
            tape = tape_of(values)
            trace = tape.trace(Trace)
            outputs = tape.outputs if out is not None else self.outputs_of(tape, trace)
            asked = FRESH * len(outputs) if out is None else ((out.dtype, False, True),)
            runner = runner_for(trace, outputs, tape.operands(), asked, "exact")
            if out is not None and runner.hazards:
                run_staged(runner, tape.operands(), [out])
            else:
                made = runner.run(tape.operands(), None if out is None else [out])
            self.account(tape, trace, outputs, runner)
            if out is None and any([has_doubtful_order(<Traced>tape.values[place]) for place in outputs]):
                made = in_numpys_order(tape, outputs, made)
            if out is None:
                for place, array in zip(outputs, made):
                    (<Traced>tape.values[place]).become(array, CAPTURED)
                self.settle()
            if not self.first:
                self.weight = 0

    cdef tuple outputs_of(self, Tape tape, trace):
        # The tape's own, and the costly values that are needed more than once. A value's `origin` is the trace that
        # computed it without storing it. That trace learns to store it, since it is needed again now.
        cdef Traced value, arg
        cdef set places = set(trace.worth_storing)
        cdef list needed = [tape.values[place] for place in tape.outputs]
        for value in tape.values:
            if value.step is not None and value.origin is None:
                needed += value.args
        for arg in needed:
            if arg is not None and arg.step is not None and arg.origin is not None and arg.cost >= WORTH_STORING:
                arg.origin[0].worth_storing.add(arg.origin[1])
                places.add(arg.place)
        return tape.outputs + tuple(sorted(places.difference(tape.outputs))) if places else tape.outputs

    cdef int account(self, Tape tape, trace, tuple outputs, Runner runner) except -1:
        cdef Traced value
        cdef Py_ssize_t place, nbytes, steps
        cdef bint is_strided = False  # NumPy is then as slow as beyond the cache
        for place in range(len(tape.values)):
            value = <Traced>tape.values[place]
            if cnp.PyArray_CheckExact(value.array):
                is_strided |= not cnp.PyArray_ISONESEGMENT(<cnp.ndarray>value.array)
            elif value.step is not None:
                nbytes = bytes_of(value if value.step.axes_rule is None else <Traced>value.arg[0])
                steps = value.step.cost * (value.origin is None) - (place in outputs)
                self.gain += steps * nbytes * (SAVING if is_strided or nbytes > CACHED_BYTES else CACHED_SAVING)
                value.origin = trace, place
        self.runs += 1
        self.note((trace, runner), PASS_COST * len(runner.passes))
        return 0

    cdef list pending_values(self):
        return [(<LazyArray>lazy).value for lazy in self.pending()]

    cpdef compute_all(self):
        self.weight = 0
        self.compute(self.pending_values())

    cpdef compute_readers(self, array):
        """Of this memory, which is about to be written to."""
        if not self.first:
            return
        with self.lock:
            values = self.pending_values()
            tape = tape_of(values)
            reading = tape.reading(array)
            self.compute([value for value, place in zip(values, tape.outputs) if reading[place]])
            self.weight += 4  # a loop that writes should not search for ever
            if self.weight > 2 * MOST_WEIGHT:
                self.compute_all()

    cpdef object array_of(self, LazyArray lazy):
        if lazy._array is None:
            self.compute([lazy.value if lazy._root is None else lazy._root.current()])
            lazy.current()
        return lazy._array

    # Writes.

    cpdef bint write(self, target, Traced value) except -1:
        """To all of a lazy array or a NumPy array. False, with nothing done, if NumPy must."""
        cdef Traced own = (<LazyArray>target).current() if self.owns(target) else leaf(target, CAPTURED)
        cdef bint is_rebound = own.step is not None and (<LazyArray>target)._root is None
        is_rebound = is_rebound and own.is_ordered and value.is_ordered
        stored = value if own.dtype is value.dtype and not is_rebound else converted(value, own.dtype)
        if value.shape != own.shape or not value.shape or stored is None:
            return False
        if is_rebound:
            (<LazyArray>target).assign(stored)
            self.after(stored)
            return True
        cdef cnp.ndarray array = self.array_of(<LazyArray>target) if self.owns(target) else target
        if not cnp.PyArray_ISWRITEABLE(array) or overlaps_itself(array):
            return False
        self.compute_readers(array)
        if value.step is None:
            cnp.PyArray_CopyInto(array, <cnp.ndarray?>value.array)
        else:
            self.compute([stored], array)
        return True

    cpdef bint stores(self, ufunc, tuple inputs, target) except -1:
        """Whether the ufunc was fused, with the target as its `out`."""
        if not (self.owns(target) or cnp.PyArray_CheckExact(target)):
            return False
        if not any([self.owns(x) and (<LazyArray>x).current().step is not None for x in inputs]):
            return False
        cdef Traced value = self.ufunc_step(ufunc, inputs)
        if value is None or value.dtype is not target.dtype and not np.can_cast(value.dtype, target.dtype, "same_kind"):
            return False
        return self.write(target, value)

    # What is done to a lazy array.

    cdef list arrays_in_memory(self, tuple operands):
        # None unless all are numbers, NumPy arrays, and lazy arrays that have memory.
        cdef list arrays = []
        for operand in operands:
            if self.owns(operand) and (<LazyArray>operand)._array is not None:
                arrays.append((<LazyArray>operand)._array)
            elif cnp.PyArray_CheckExact(operand) or is_number(operand):
                arrays.append(operand)
            else:
                return None
        return arrays

    cdef object apply(self, ufunc, function, tuple operands):
        cdef Traced value = self.ufunc_step(ufunc, operands)
        if value is not None:
            return self.result(value)
        arrays = self.arrays_in_memory(operands)
        if arrays is None or ufunc in SPELLED:
            return self.other_ufunc(ufunc, function, operands)
        self.note(ufunc)
        result = function(*arrays)
        return tuple(map(self.wrapped, result)) if type(result) is tuple else self.wrapped(result)

    cdef object on_operator(self, Operator op, PyObject** given, int count):
        cdef tuple operands = tuple_of(given, count)
        if op.ufunc is numpy_power and type(operands[1]) in (int, float) and operands[1] in SHORT_POWERS:
            if operands[0].dtype.kind == "f":
                return self.apply(SHORT_POWERS[operands[1]], SHORT_POWERS[operands[1]], operands[:1])
        return self.apply(op.ufunc, op.function, operands)

    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named):
        if named or method != "__call__":
            return self.ufunc_with_options(ufunc, method, inputs, named)
        return self.apply(ufunc, ufunc, inputs)

    cdef object on_function(self, function, tuple arguments, dict named):
        cdef bint has_steps = function in self.WITH_STEPS
        if has_steps and self.is_one_small_array(arguments, named):  # with no `out`, those functions write nothing
            return self.call_numpy(function, arguments, named, True)
        if function in self.WITHOUT_STEPS or has_steps and self.has_large(arguments):
            return self.other_function(function, arguments, named)
        return self.call_numpy(function, arguments, named)

    cdef bint is_one_small_array(self, tuple arguments, dict named) except -1:
        # Whether the first has memory and is too small to fuse, and no other holds an array.
        array = (<LazyArray>arguments[0])._array if arguments and self.owns(arguments[0]) else None
        if not cnp.PyArray_CheckExact(array) or cnp.PyArray_SIZE(<cnp.ndarray>array) >= fuse_from:
            return False
        return are_numbers_or_basic(arguments[1:]) and are_numbers_or_basic(named.values())

    cdef bint has_large(self, tuple arguments) except -1:
        # Whether some may be pending, or give a large result together.
        cdef double bound = 1
        for each in arguments:
            each = (<LazyArray>each)._array if self.owns(each) else each
            bound *= cnp.PyArray_SIZE(<cnp.ndarray>each) if cnp.PyArray_CheckExact(each) else 1
        return self.first != NULL or bound >= fuse_from

    cdef object call_numpy(self, function, tuple arguments, dict named, bint only_reads=False):
        # A call on plain arrays that gives a new one needs `hand_over`'s care only if it may write while a step waits.
        arrays = None if self.first and not only_reads else self.arrays_in_memory(arguments)
        if arrays is None or named and not are_numbers_or_basic(named.values()):
            return self.hand_over(function, arguments, named)
        self.note(function)
        result = function(*arrays, **named)
        if is_number(result):
            return result
        is_new = cnp.PyArray_CheckExact(result) and cnp.PyArray_CHKFLAGS(<cnp.ndarray>result, cnp.NPY_ARRAY_OWNDATA)
        if is_new and not any([result is each for each in arrays]):
            return self.wrapped(result)
        lazies = [each for each in arguments if self.owns(each)]
        return self.taken_back(result, lazies, [each for each in arguments if cnp.PyArray_CheckExact(each)])

    cdef object on_call(self, Call call):
        return self.other_call(call)

    cdef object on_update(self, Operator op, target, other):
        arrays = None if self.first else self.arrays_in_memory((target, other))
        if arrays is None and op.ufunc is not numpy_power and self.stores(op.ufunc, (target, other), target):
            return target
        if arrays is None:
            return self.hand_over(op.function, (target, other), {}, op.ufunc)
        self.note(op.ufunc)
        result = op.function(arrays[0], arrays[1])
        return target if result is arrays[0] else result

    cdef object on_getitem(self, LazyArray lazy, key):
        if lazy._array is None or not is_basic(key):
            is_by_integers = (self.owns(key) or cnp.PyArray_CheckExact(key)) and key.dtype.kind != "b"
            if is_by_integers and not self.first:
                return self.call_numpy(getitem, (lazy, key), {})
            result = self.other_getitem(lazy, key)
        else:
            self.gain -= INDEX_COST
            result = lazy._array[key]
            if not cnp.PyArray_CheckExact(result):
                return result
            self.gain -= INDEX_COST
            result = self.new_lazy(result, None)
        if PyLong_CheckExact(key) and type(result) is LazyArray:
            self.last_row, self.last_row_taken_at = <LazyArray>result, place_in_python()
        return result

    cdef object on_setitem(self, LazyArray lazy, key, value):
        # NumPy's `shuffle` takes a lazy array for a list, and swaps rows by `x[i], x[j] = x[j], x[i]`. That loses a row
        # unless it is copied. Only compiled code takes a row and assigns one within a single Python instruction.
        if self.last_row is not None and self.owns(value) and self.last_row_taken_at == place_in_python():
            self.last_row._array = self.array_of(self.last_row).copy()
        self.last_row = None
        if lazy._array is None or lazy._recorder is not self or not is_basic(key):
            return self.other_setitem(lazy, key, value)
        self.gain -= INDEX_COST
        if self.first:
            target = lazy._array[key]
            if not cnp.PyArray_CheckExact(target):
                target = lazy._array
            elif self.owns(value) and (<LazyArray>value).current().step is not None:
                if self.write(target, (<LazyArray>value).current()):
                    return None
            value = self.unwrapped(value)
            self.compute_readers(target)
        lazy._array[key] = value if is_number(value) else self.unwrapped(value)


cdef frozenset SPELLED = frozenset({np.isnan, np.isinf, np.isfinite, np.reciprocal})  # with other steps


cpdef object with_arrays(value, int depth=0):
    """`value`, with arrays in place of the lazy arrays of calls that have ended, where it is one or is a tuple."""
    if isinstance(value, LazyArray):
        return value if (<LazyArray>value)._recorder.rank else (<LazyArray>value)._recorder.array_of(<LazyArray>value)
    if not isinstance(value, tuple) or depth > 8:
        return value
    parts = None
    for i, part in enumerate(value):
        if (new := with_arrays(part, depth + 1)) is not part:
            parts = list(value) if parts is None else parts
            parts[i] = new
    if parts is None:
        return value
    new = tuple.__new__(type(value), parts)
    if hasattr(value, "__dict__"):
        vars(new).update(vars(value))
    return new


cdef class JittedCall(Binder):
    """Calls `_function` itself unless an array is large, and fusing has not been seen to lose at these sizes."""

    cdef public object _function
    cdef public dict _losses  # by the sizes of the arguments: how many more calls are plain; -1 for all
    cdef public object _last  # what `print` shows: a recorder's notes, or why there are none

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef Py_ssize_t i, size
        cdef size_t sizes = 0
        cdef bint is_large = False
        for i in range(count + count_of(names)):
            if isinstance(<object>values[i], LazyArray):
                return self._call_inside(tuple_of(values, count), keywords_of(values + count, names))
            if cnp.PyArray_CheckExact(<object>values[i]):
                size = cnp.PyArray_SIZE(<cnp.ndarray>values[i])
                is_large |= size >= lazy_from
                sizes = sizes * 61 + cnp.PyArray_TYPE(<cnp.ndarray>values[i])
                while size:
                    sizes, size = sizes + 32, size >> 1
        if is_large:
            left = self._losses.get(sizes, 0) if fuse_from else 0
            if not left:
                return self._call_lazily(tuple_of(values, count), keywords_of(values + count, names), sizes)
            self._losses[sizes] = left - (left > 0)
        self._last = "NumPy ran it all, as fusing would lose" if is_large else "NumPy ran it all, as no array was large"
        result = PyObject_Vectorcall(self._function, values, count, <PyObject*>names if names is not None else NULL)
        return with_arrays(result)

    cdef Call bind(self, PyObject** values, Py_ssize_t count, tuple names):
        raise UnsupportedError("a function under jit has no fixed steps to plan: use fuse")

    cdef Call as_activation(self, Call layer):
        return (<Binder?>self._fused()).as_activation(layer)
