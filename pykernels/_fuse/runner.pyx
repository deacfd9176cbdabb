"""Runs the passes of a schedule. Their operands, temporaries and results lie in one list, each at its slot."""
cimport cython
cimport numpy as cnp
from cpython.tuple cimport PyTuple_New

from pykernels._call.bind cimport fill
from pykernels._call.cache cimport recall, remember
from pykernels._call.call cimport new_call

import numpy as np

from .._arrays.spec import Spec

cnp.import_array()


@cython.final
cdef class PassCall:
    """One call of a chain.

    `sources` has a `Source` for each operand, and `results` a `Result`. The `sums` are the slot, shape and type of
    each array of zeros that the pass adds to. No later pass needs the `dead` slots.
    """

    def __init__(self, Operation chain, tuple space, axes, list sources, list results, list sums, list dead):
        self.chain, self.sources, self.results, self.sums, self.dead = chain, sources, results, sums, dead
        self.space = space
        self.types = tuple([result.dtype for result in results]) if len(results) > 1 else results[0].dtype
        self.has_no_axes = not any([source.shape for source in sources])
        self.axes = -1 if axes is None else () if self.has_no_axes else axes

    cpdef Call call(self, list values):
        cdef tuple operands = PyTuple_New(len(self.sources)), source
        cdef Py_ssize_t i
        for i in range(len(self.sources)):
            source = <tuple>self.sources[i]
            slot, order, key, shape, is_address = source
            value = values[slot]
            if type(value) is Spec:
                value = Spec((), np.uint64) if is_address else value._reshaped(shape)
            elif is_address:
                value = np.uint64(<size_t>cnp.PyArray_DATA(<cnp.ndarray?>value))
            elif key is not None:
                value = (value if order is None else value.transpose(order))[key]
            fill(operands, i, value)
        cdef Call call = new_call(self.chain, operands, self.out_from(values), self.types)
        call.axis = self.axes
        return call

    cdef object out_from(self, list values):
        for result in self.results:
            if values[(<tuple>result)[0]] is not None:
                break
        else:
            return None
        outs = [values[(<tuple>result)[0]] for result in self.results]
        if self.has_no_axes:
            outs = [without_axes(out) for out in outs]
        return outs[0] if len(outs) == 1 else tuple(outs)

    cpdef run(self, list values):
        for slot, shape, dtype in self.sums:
            values[slot] = np.zeros(shape, dtype)
        made = self.call(values).run()
        for i, result in enumerate(self.results):
            slot, shape, _ = <tuple>result
            if shape is not None and values[slot] is None:
                value = made[i] if len(self.results) > 1 else made
                values[slot] = value if value.shape == shape else value.reshape(shape)[()]  # only by axes of length 1
        for slot in self.dead:
            values[slot] = None


cdef object without_axes(out):
    # An `out` of one element, for a pass whose operands are all scalars.
    return out if out is None else Spec((), out.dtype) if type(out) is Spec else out[(0,) * out.ndim + (...,)]


@cython.final
cdef class Runner:
    """A schedule for operands of given lengths. `slots` follow the tape's, and the last of them are the results'.

    `hazards` has, for a result that is written early, the operands that are still read after that.
    """

    def __init__(self, schedule, list passes, list slots, list shapes, dict hazards):
        self.schedule, self.passes, self.slots, self.shapes, self.hazards = schedule, passes, slots, shapes, hazards

    cpdef list run(self, list operands, outs):
        cdef list values = operands + self.slots
        cdef Py_ssize_t first = len(values) - len(self.shapes)
        if outs is not None:
            values[first:] = outs
        for one in self.passes:
            if type(one) is PassCall:
                (<PassCall>one).run(values)
            else:
                one.run(values)
        return values[first:]


cpdef Runner runner_for(trace, tuple outputs, list operands, tuple asked, str mode):
    """`asked` has the fields of an `Asked`, or None, for each output."""
    cdef list parts = [trace, outputs, asked, mode]
    for operand in operands:
        if cnp.PyArray_CheckExact(operand):
            parts.append((<cnp.ndarray>operand).descr)
            parts.append(operand.shape)
        elif operand is not None:
            is_number = type(operand) is float or type(operand) is int
            parts.append(type(operand) if is_number else (operand.dtype, operand.shape))
    key = tuple(parts)
    runner = recall(key)
    if runner is None:
        runner = trace.runner(outputs, operands, asked, mode)
        remember(key, runner, 256 * len(operands) + 2048 * len((<Runner>runner).schedule.passes))
    return <Runner>runner
