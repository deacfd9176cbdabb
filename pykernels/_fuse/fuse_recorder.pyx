"""The part of a call under `fuse` that every call pays for. `fusing.py` and `fused.py` have the rest."""
cimport cython
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_New
from libc.string cimport memcmp

from pykernels._call.bind cimport Binder, count_of, fill, items_of, keywords_of, tuple_of
from pykernels._call.call cimport Call, Operation, new_call
from pykernels._fuse.lazy cimport CLOSED, FUSING, LazyArray, Operator, Recorder
from pykernels._fuse.runner cimport Runner, runner_for
from pykernels._fuse.tape cimport Step, Tape, Traced, add_argument, leaf, may_overlap, start_step, tape_of

import numpy as np

from .captured import SMALL
from .expressions import formula
from .nodes import CAPTURED, NUMBER, refuse
from .numpy_calls import REAL_REDUCTIONS, known_reduction, real_reduction
from .operands import memory_of, overlaps, refuse_shared_memory, refuse_update_shape
from .outs import Job, spread
from .passes import HOIST_FROM
from .steps import real_loop, step_of
from .traces import Trace
from .weak import RECORDER, Weak, WeakFloat, WeakInt

cnp.import_array()

cdef enum:
    MOST_STEPS = 512  # that wait; a function that goes on for longer has them computed, to bound its memory

cdef type numpy_scalar = np.generic, weak_number = Weak
cdef dict loops = {}  # by ufunc, for those that are one step
cdef double hoist_from = HOIST_FROM
cdef list NONE = [], ONE = [None]  # never changed
cdef Py_ssize_t copy_up_to = SMALL
cdef object number_label = NUMBER, captured_label = CAPTURED, numpy_where = np.where, trace_class = Trace
cdef Step where_step = step_of(formula("where"))


cdef class FuseRecorder(Recorder):
    cdef readonly list arguments, updated  # lazy arrays
    cdef public object captures            # None until there is one
    cdef public list written               # the captured arrays that were updated
    cdef public bint has_matrix, has_read_shapes
    cdef public bint is_dry                # nothing is written, as the call is only planned
    cdef public bint is_logging            # `log_step`, `log_operator` and `log_update` take part
    cdef readonly bint has_options         # `out=` or `dtype=`
    cdef dict copies                       # of small captured arrays, by the identity of each
    cdef bint has_numbers
    cdef int steps
    cdef Step last_cut

    def __cinit__(self):
        self.rank, self.arguments, self.updated = FUSING, [], []

    cdef object argument(self, given, int position):
        if cnp.PyArray_CheckExact(given):
            return self.new_argument(given, leaf(given, position), True)
        if PyFloat_CheckExact(given) or PyLong_CheckExact(given):
            self.has_numbers = True
            return WeakFloat(given) if PyFloat_CheckExact(given) else WeakInt(given)
        return self.other_argument(given, position)

    def lazy_argument(self, given, Traced value, bint is_given):
        return self.new_argument(given, value, is_given)

    cdef LazyArray new_argument(self, given, Traced value, bint is_given):
        cdef LazyArray lazy = self.new_lazy(given, value)
        value.is_given, lazy.derived_from = is_given, value
        self.arguments.append(lazy)
        return lazy

    def run(self, function, tuple arguments):
        return self.call_function(function, items_of(arguments), len(arguments), None)

    cdef object call_function(self, function, PyObject** values, Py_ssize_t count, dict named):
        cdef tuple arguments = PyTuple_New(count)
        cdef Py_ssize_t i
        for i in range(count):
            fill(arguments, i, self.argument(<object>values[i], i))
        if named:
            named = {name: self.argument(each, i) for i, (name, each) in enumerate(named.items(), count)}
        token = RECORDER.set(self) if self.has_numbers else None
        try:
            return function(*arguments, **named) if named else function(*arguments)
        finally:
            if token is not None:
                RECORDER.reset(token)

    def value_of(self, operand):
        return self.value(operand)

    cdef Traced value(self, operand):
        if isinstance(operand, LazyArray) and (<LazyArray>operand)._recorder is self:
            root = operand if (<LazyArray>operand)._root is None else (<LazyArray>operand)._root
            if (<LazyArray>root)._is_stale:
                raise refuse_shared_memory()
            return (<LazyArray>operand).current()
        if PyFloat_CheckExact(operand) or PyLong_CheckExact(operand):
            return leaf(operand, number_label)
        if isinstance(operand, weak_number):
            return leaf(<double>operand if isinstance(operand, float) else operand.number, number_label)
        if cnp.PyArray_CheckExact(operand) and cnp.PyArray_NBYTES(<cnp.ndarray>operand) <= copy_up_to:
            return self.copy_of(<cnp.ndarray>operand)
        return leaf(operand, CAPTURED) if isinstance(operand, numpy_scalar) else self.capture(operand)

    cdef Traced copy_of(self, cnp.ndarray array):
        for lazy in self.updated:
            if shares_memory(array, (<LazyArray>lazy)._array):
                raise refuse_shared_memory()
        self.copies = {} if self.copies is None else self.copies
        cdef cnp.ndarray copy = cnp.PyArray_NewCopy(array, cnp.NPY_KEEPORDER)
        known = self.copies.get(<size_t><PyObject*>array)
        if known is None or not is_equal_copy((<Traced>known).array, copy):
            known = self.copies[<size_t><PyObject*>array] = leaf(copy, CAPTURED)
        return <Traced>known

    def record(self, Step step, tuple operands, bint has_gaps=False):
        """If it `has_gaps`, None stands for an operand that is left away."""
        return self.add_step(step, items_of(operands), len(operands), has_gaps)

    cdef LazyArray add_step(self, Step step, PyObject** operands, Py_ssize_t count, bint has_gaps):
        cdef Traced value = start_step(step)
        cdef Py_ssize_t i
        self.steps += 1
        # A loop's tapes are equal if each is cut at the same step.
        if self.steps > MOST_STEPS and (self.last_cut in (None, step) or self.steps > 2 * MOST_STEPS):
            self.steps, self.last_cut = 0, step
            self.spill()
        for i in range(count):
            add_argument(value, None if has_gaps and <object>operands[i] is None else self.value(<object>operands[i]))
        value.complete()
        cdef LazyArray result = self.new_lazy(None, value)
        if self.is_logging:
            self.log_step(result, step, tuple_of(operands, count))
        return result

    def apply(self, ufunc, tuple operands):
        return self.call_ufunc(ufunc, operands)

    cdef object call_ufunc(self, ufunc, tuple operands):
        loop = loops.get(ufunc)
        if loop is None:
            if (loop := real_loop(ufunc)) is None:
                return self.other_ufunc(ufunc, operands)
            loops[ufunc] = loop
        operands += <tuple>(<tuple>loop)[1]
        return self.add_step(<Step>(<tuple>loop)[0], items_of(operands), len(operands), False)

    cdef object on_operator(self, Operator op, PyObject** operands, int count):
        if self.has_matrix:
            self.refuse_matrix_product(op, tuple_of(operands, count))
        if self.is_logging:
            return self.log_operator(op, tuple_of(operands, count))
        if op.real_step is None:
            if (loop := real_loop(op.ufunc)) is None:
                return self.other_ufunc(op.ufunc, tuple_of(operands, count))
            op.real_step = loop.step
        return self.add_step(op.real_step, operands, count, False)

    cdef object on_ufunc(self, ufunc, method, tuple inputs, dict named):
        if named or method != "__call__":
            return self.ufunc_with_options(ufunc, method, inputs, named)
        return self.call_ufunc(ufunc, inputs)

    cdef object on_function(self, function, tuple arguments, dict named):
        if function is numpy_where and len(arguments) == 3:
            return self.add_step(where_step, items_of(arguments), 3, False)
        name = (<dict>REAL_REDUCTIONS).get(function)
        if name is None or not arguments:
            return self.other_function(function, arguments, named)
        try:
            step = known_reduction(name, *arguments[1:], **named)
        except TypeError:  # a list of axes does not hash
            step = real_reduction(name, *arguments[1:], **named)
        return self.add_step(<Step>step, items_of(arguments), 1, False)

    cdef object on_getitem(self, LazyArray lazy, key):
        return self.getitem(lazy, key)

    cdef object on_setitem(self, LazyArray lazy, key, value):
        return self.setitem(lazy, key, value)

    cdef object on_call(self, Call call):
        is_usual = call.out is None and call.dtype is None and call.keepdims and type(call.axis) is int
        if is_usual and getattr(call.operation, "fusable", False):
            step = step_of(call.operation, call.axis)
            return self.add_step(<Step>step, items_of(call.operands), len(call.operands), True)
        return self.other_call(call)

    cdef object on_update(self, Operator op, target, other):
        if self.is_logging:
            return self.log_update(op, target, other)
        if not (isinstance(target, LazyArray) and (<LazyArray>target)._recorder is self):
            return self.update_captured(op, target, other)
        cdef tuple operands = (target, other)
        cdef LazyArray lazy = <LazyArray>target, result = self.on_operator(op, items_of(operands), 2), each
        cdef Traced before = lazy.current()
        if isinstance(lazy._array, numpy_scalar) or lazy._array is None and before.step and before.shape == ():
            return result  # a scalar cannot change, so its name is bound anew
        if lazy._root is not None:
            raise refuse("update a view in place", "pass the view as an argument, or write a = a + b for a += b")
        if before.shape != result.value.shape and None not in (before.shape, result.value.shape):
            raise refuse_update_shape(before.shape, result.value.shape)
        if lazy._array is not None:
            if lazy.value is lazy.derived_from:
                self.updated.append(lazy)
                for each in self.arguments:
                    each._is_stale |= each is not lazy and shares_memory(lazy._array, each._array)
            result.value.target = lazy.derived_from
        lazy.assign(result.value)
        return lazy


cdef bint is_equal_copy(cnp.ndarray a, cnp.ndarray b) noexcept:
    return (
        a.descr is b.descr and cnp.PyArray_SAMESHAPE(a, b) and not memcmp(a.strides, b.strides, a.ndim * sizeof(size_t))
        and not memcmp(a.data, b.data, cnp.PyArray_NBYTES(a))
    )


cdef bint shares_memory(a, b) except -1:
    if cnp.PyArray_CheckExact(a) and cnp.PyArray_CheckExact(b) and not may_overlap(<cnp.ndarray>a, <cnp.ndarray>b):
        return False
    return overlaps(memory_of(a), memory_of(b))


cdef bint is_plain(operand) noexcept:
    return (
        operand is None or cnp.PyArray_CheckExact(operand) or PyFloat_CheckExact(operand) or PyLong_CheckExact(operand)
        or isinstance(operand, numpy_scalar)
    )


cdef Runner plain_runner(Tape tape, trace, list outs, list dtypes, Py_ssize_t returned):
    # None unless all is plain, and nothing needs a closer look.
    cdef Py_ssize_t i, j
    cdef cnp.ndarray out
    cdef list asked = [None] * len(outs)
    cdef bint writes = False
    for operand in tape.operands():
        if not is_plain(operand):
            return None
    for i in range(len(outs)):
        if i < returned and dtypes[i] is not None or not (outs[i] is None or cnp.PyArray_CheckExact(outs[i])):
            return None
        if outs[i] is None:
            continue
        out, writes = <cnp.ndarray>outs[i], True
        if (<object>out).shape != (<Traced>tape.values[tape.outputs[i]]).shape or not cnp.PyArray_ISWRITEABLE(out):
            return None
        for j in range(i):
            if outs[j] is not None and may_overlap(out, <cnp.ndarray>outs[j]):
                return None
        asked[i] = out.descr, False, i >= returned
    cdef Runner runner = runner_for(trace, tape.outputs, tape.operands(), tuple(asked), "real")
    return None if writes and (len(runner.passes) > 1 or runner.hazards) else runner


cdef bint gains_by_hoisting(Tape tape, trace, out, dtype) except -1:
    # Whether the result is large, and some step could run on smaller plain operands.
    cdef Traced value, result = tape.values[len(tape.values) - 1]
    cdef double size = 1
    cdef bint is_uneven = False
    for length in result.shape or ():
        size *= <double>length
    if size < hoist_from or not (out is None or cnp.PyArray_CheckExact(out) and out.shape == result.shape):
        return False
    for value in tape.values:
        if not is_plain(value.array):
            return False
        is_uneven |= value.step is None and 1 < value.size < size
    if not (is_uneven and trace.may_hoist):
        return False
    try:
        return len(Job(tape, trace, [out], [dtype], [], False).scheduled()[0].schedule.passes) > 1
    except ValueError:  # in one pass, a norm's weight may broadcast further; or resolving says what is wrong
        return False


cdef Call one_pass(Tape tape, chain, out, dtype):
    cdef list sources = chain.sources
    cdef tuple operands = PyTuple_New(len(sources))
    cdef Py_ssize_t i
    for i in range(len(sources)):
        fill(operands, i, None if sources[i] is None else (<Traced>tape.values[<Py_ssize_t>sources[i]]).array)
    return new_call(<Operation>chain, operands, out, dtype)


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Ending:
    """What a function that has run on lazy arrays still owes its caller: its results, and its updates in place."""

    cdef readonly Tape tape
    cdef readonly object trace, runner
    cdef readonly bint is_tuple
    cdef readonly list outs, dtypes, targets
    cdef readonly list kept      # for each result, the updated array that it is, or None
    cdef readonly list sharing   # (lazy array, index of the output that it is), for those that outlive the call

    cdef object only_call(self):
        # None if one call of the trace's chain will not do.
        if self.is_tuple or self.targets or len(self.outs) != 1 or not self.trace.fits_one_pass:
            return None
        if gains_by_hoisting(self.tape, self.trace, self.outs[0], self.dtypes[0]):
            return None
        return one_pass(self.tape, self.trace.chain, self.outs[0], self.dtypes[0])

    def job(self):
        return Job(self.tape, self.trace, self.outs, self.dtypes, self.targets, self.is_tuple)

    def fresh_result(self, Traced value):
        """The index of the result that is this value as a new array of its default type, or None."""
        for i in range(len(self.outs)):
            if self.tape.values[self.tape.outputs[i]] is value and self.outs[i] is None and self.dtypes[i] is None:
                return i

    def describe(self):
        call = self.only_call()
        return (call or self.job()).describe()

    cpdef list run(self):
        """The results that are computed."""
        cdef Runner runner
        if not self.tape.outputs:
            return []
        if (call := self.only_call()) is not None:
            return [(<Call>call).run()]
        runner = plain_runner(self.tape, self.trace, self.outs + self.targets, self.dtypes, len(self.outs))
        if runner is None:
            made, self.runner = self.job().run()
            return made
        self.runner = runner
        return runner.run(self.tape.operands(), self.outs + self.targets)[: len(self.outs)]


def ending_of(Traced value, dtype=None, target=None):
    """For a new array of this value, or for the update of a `target`, which is its first operand."""
    cdef Ending ending = Ending.__new__(Ending)
    ending.outs, ending.dtypes, ending.targets = ([None], [dtype], []) if target is None else ([], [], [target])
    value.target = value.target if target is None else <Traced>value.arg[0]
    ending.tape = tape_of([value])
    ending.trace = ending.tape.trace(Trace)
    return ending


cdef Ending conclude(FuseRecorder recorder, returned, out, dtype):
    cdef Ending ending = Ending.__new__(Ending)
    cdef LazyArray lazy
    cdef Py_ssize_t i
    if type(returned) is LazyArray and not recorder.updated:  # the usual case, with fewer lists to make
        ending.outs, ending.dtypes = ONE if out is None else [out], ONE if dtype is None else [dtype]
        ending.targets, ending.kept, ending.tape = NONE, ONE, tape_of([recorder.value(returned)])
        ending.trace = ending.tape.trace(trace_class)
        return ending
    ending.is_tuple = type(returned) is tuple and len(<tuple>returned) > 0
    cdef tuple results = returned if ending.is_tuple else () if returned is None else (returned,)
    cdef list values = [], outs = [None] * len(results), dtypes = outs
    if out is not None:
        is_usual = ending.is_tuple and type(out) is tuple and len(<tuple>out) == len(results)
        outs = list(out) if is_usual else spread("out", out, len(results), ending.is_tuple)
    if dtype is not None:
        dtypes = spread("dtype", dtype, len(results), ending.is_tuple)
    ending.outs, ending.dtypes, ending.targets, ending.kept = [], [], [], []
    for i in range(len(results)):
        result, kept = results[i], None
        if type(result) is bool or type(result) is np.bool_:  # a comparison of numbers stays one
            result = recorder.call_ufunc(np.logical_or, (result, result))
        elif not isinstance(result, LazyArray):
            kept = recorder.other_result(result)
        elif (<LazyArray>result).value is not (<LazyArray>result).derived_from and (<LazyArray>result)._root is None:
            kept = (<LazyArray>result)._array if (<LazyArray>result).derived_from is not None else None
        if kept is not None and (outs[i] is None or outs[i] is kept) and (dtypes[i] is None or dtypes[i] == kept.dtype):
            ending.kept.append(kept)
            continue
        ending.kept.append(None)
        values.append(recorder.value(result))
        ending.outs.append(outs[i])
        ending.dtypes.append(dtypes[i])
    for lazy in recorder.updated:
        values.append(recorder.value(lazy))
        ending.targets.append(lazy._array)
    ending.tape = tape_of(values)
    ending.trace = ending.tape.trace(Trace)
    return ending


@cython.final
cdef class Shown:
    """The last call, for `print`. A method's instances share it."""

    cdef readonly object trace, runner, keywords
    cdef readonly tuple outputs
    cdef readonly Py_ssize_t count
    cdef readonly list leaves  # by place: a number, a captured array's type and shape, or a view's `origin`
    cdef readonly list kept    # for each result: None if it is computed, and else the index of its target, or -1


cdef class FusedCall(Binder):
    """`_function` is called on the lazy arrays of a new `_recorder_class`."""

    cdef public object _function, _recorder_class
    cdef public Shown _shown

    cdef Ending record(self, PyObject** values, Py_ssize_t count, tuple names, bint is_dry):
        cdef FuseRecorder recorder = self._recorder_class()
        cdef Ending ending
        cdef Py_ssize_t i
        out = dtype = named = None
        for i in range(count_of(names)):
            if names[i] == "out":
                out = <object>values[count + i]
            elif names[i] == "dtype":
                dtype = <object>values[count + i]
            else:
                named = {**(named or {}), names[i]: <object>values[count + i]}
        recorder.is_dry, recorder.has_options = is_dry, out is not None or dtype is not None
        try:
            returned = recorder.call_function(self._function, values, count, named)
            ending = conclude(recorder, returned, out, dtype)
        except BaseException as error:
            recorder.fail(error)
            raise
        returned = None  # what is still alive now has outlived the call
        for lazy in recorder.arguments:
            (<LazyArray>lazy).assign(None)
        if recorder.first or recorder.captures is not None:
            ending.sharing = recorder.finish(ending)
        recorder.rank, recorder.arguments, recorder.updated = CLOSED, None, None
        if recorder.has_read_shapes:
            self._note_shapes(tuple_of(values, count), named)
        return ending

    cdef int show(self, Ending ending, Py_ssize_t count, tuple names) except -1:
        # It keeps no array alive. Mostly the last call had the same trace, and then only its leaves are new.
        cdef Shown shown = self._shown
        cdef Traced value
        cdef Py_ssize_t place
        if shown.trace is not ending.trace:
            shown.trace, shown.leaves = ending.trace, [None] * len(ending.tape.values)
        cdef list leaves = shown.leaves
        shown.outputs, shown.runner, shown.count, shown.keywords = ending.tape.outputs, ending.runner, count, names
        shown.kept = ONE if ending.kept is ONE else [index_in(ending.targets, each) for each in ending.kept]
        for place in range(min(len(leaves), len(ending.tape.values))):
            value = <Traced>ending.tape.values[place]
            if value.label is number_label or value.label is captured_label and isinstance(value.array, numpy_scalar):
                leaves[place] = value.array
            elif value.label is captured_label:
                leaves[place] = value.origin or (value.dtype, value.shape)
        return 0

    cdef object call(self, PyObject** values, Py_ssize_t count, tuple names):
        cdef Py_ssize_t i
        for i in range(count + count_of(names)):
            if isinstance(<object>values[i], (LazyArray, weak_number)):
                return self._call_inside(tuple_of(values, count), keywords_of(values + count, names))
        cdef Ending ending = self.record(values, count, names, False)
        try:
            made = ending.run()
        finally:
            self.show(ending, count, names)
        for lazy, i in ending.sharing or ():
            (<LazyArray>lazy)._array = made[i]
        if len(made) < len(ending.kept):
            computed = iter(made)
            made = [next(computed) if kept is None else kept for kept in ending.kept]
        return tuple(made) if ending.is_tuple else made[0] if made else None

    def _record_dry(self, tuple values, Py_ssize_t count, tuple names):
        """The function runs, but none of its steps, and nothing is written."""
        cdef Ending ending = self.record(items_of(values), count, names, True)
        self.show(ending, count, names)
        return ending

    cdef Call as_activation(self, Call layer):
        cdef tuple arguments = (self._layer_values(layer),)
        cdef Ending ending = self.record(items_of(arguments), 1, None, False)
        if ending.is_tuple or ending.targets or not (ending.outs and ending.trace.fits_one_pass):
            chain = self._activation_chain(ending, arguments[0])
        else:
            chain = ending.trace.chain
        self.show(ending, 1, None)
        cdef Call call = one_pass(ending.tape, chain, None, None)
        call.operands = tuple([None if each is arguments[0] else each for each in call.operands])
        return call


cdef object index_in(list arrays, array):
    cdef Py_ssize_t i
    for i in range(len(arrays)):
        if arrays[i] is array:
            return i
    return None if array is None else -1
