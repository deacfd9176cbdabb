# The rule for axes, the rule for broadcasting, and the other ways in which an operand's shape can fit.
from libc.stdint cimport uint64_t

from pykernels._call.cache cimport recall, remember
from pykernels._call.call cimport ALONG, MADE, PER_LINE, SAME, WITHIN, Call, Role
from pykernels._call.resolved cimport Resolved
from pykernels._call.views cimport broadcasts_to, has_shape, shape_of
from pykernels._drivers.work cimport MAX_DIMS, View, has_axis

import numpy as np

from .._arrays.spec import Spec

include "traits.pxi"


cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(number, void* error) except? -1


cdef struct Axes:
    uint64_t bits
    int count
    int listed[MAX_DIMS]  # in the caller's order


cdef inline int add_axis(Axes* axes, axis, int ndim) except -1:
    cdef Py_ssize_t d = PyNumber_AsSsize_t(axis, NULL)  # a huge one is clipped
    if not -ndim <= d < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    d += ndim if d < 0 else 0
    if has_axis(axes.bits, d, ndim):
        raise ValueError(f"repeated axis {axis}: name each once")
    axes.listed[axes.count], axes.count, axes.bits = d, axes.count + 1, axes.bits | <uint64_t>1 << (ndim - 1 - d)
    return 0


cdef inline int read_axes(Axes* axes, axis, int ndim, bint several) except -1:
    axes.bits, axes.count = 0, 0
    if several and (axis is None or isinstance(axis, (tuple, list))):
        for each in range(ndim) if axis is None else axis:
            add_axis(axes, each, ndim)
    elif ndim or not several or PyNumber_AsSsize_t(axis, NULL) not in (0, -1):  # as in NumPy, a 0-d array takes these
        add_axis(axes, axis, ndim)
    return 0


def axes_of(axis, int ndim):
    """The axes that a call's `axis` names."""
    cdef Axes axes
    read_axes(&axes, axis, min(ndim, 64), True)
    return tuple([axes.listed[i] for i in range(axes.count)])


cdef inline int broadcast(const View* views, uint64_t chosen, Py_ssize_t* shape) except -1:
    # The shape that the chosen views make together. Returns its number of axes.
    cdef Py_ssize_t[MAX_DIMS] backward
    cdef const View* view = views
    cdef uint64_t left = chosen
    cdef Py_ssize_t extent
    cdef int d, own, ndim = 0
    while left:
        own, d = view.ndim if left & 1 else 0, 0
        while own:
            extent = 1
            if not view.skipped >> d & 1:
                own -= 1
                extent = view.shape[own]
            if d == ndim:
                backward[d], ndim = extent, ndim + 1
            elif extent != backward[d] and extent != 1:
                if backward[d] != 1:
                    raise refuse_broadcast(views, chosen)
                backward[d] = extent
            d += 1
        view, left = view + 1, left >> 1
    for d in range(ndim):
        shape[d] = backward[ndim - 1 - d]
    return ndim


cdef object refuse_broadcast(const View* views, uint64_t chosen):
    shapes = [shape_of(views[k].shape, views[k].ndim) for k in range(64) if chosen >> k & 1]
    return ValueError(
        f"shapes {' and '.join(map(str, filter(None, shapes)))} cannot be broadcast together: "
        "counted from the last, their axes must be equal or 1"
    )


cdef int shape_of_lines(const Py_ssize_t* shape, int ndim, uint64_t axes, bint keepdims, Py_ssize_t* lines) noexcept:
    cdef int d, count = 0
    for d in range(ndim):
        lines[count] = 1 if has_axis(axes, d, ndim) else shape[d]
        count += keepdims or not has_axis(axes, d, ndim)
    return count


cdef object made_operand(maker, tuple shape, const Axes* axes):
    cdef tuple key = (maker, shape, axes.bits)
    made = recall(key)
    if made is None:
        array = maker(shape, tuple(sorted([axes.listed[i] for i in range(axes.count)])))
        made = remember(key, (array,), 0 if array is None else 4 * sum(array.shape))
    return (<tuple>made)[0]


cdef object refuse_shape(Call call, int k, const View* view, str problem):
    return ValueError(f"{call.operation.operands[k].name} has shape {shape_of(view.shape, view.ndim)}, {problem}")


cdef object place(Resolved* resolved, int k, Call call):
    # Checks operand k against its anchor, and lines its view up. Returns the operand if it was made, or the order of
    # its axes if they were transposed.
    cdef const Role* role = &call.operation.roles[k]
    cdef View* view = &resolved.work.view[k]
    cdef Py_ssize_t[MAX_DIMS] shape, wanted
    cdef int i, count, first, ndim = broadcast(resolved.work.view, role.anchor, shape)
    cdef bint ordered = True
    cdef Axes axes
    if role.fit == WITHIN:
        if broadcasts_to(view, shape, ndim):
            return None
        raise refuse_shape(call, k, view, f"which does not broadcast to the shape of x, {shape_of(shape, ndim)}")
    if role.fit == SAME:
        if has_shape(view, shape, ndim):
            return None
        first_name = call.operation.operands[0].name
        raise refuse_shape(call, k, view, f"and {first_name} has shape {shape_of(shape, ndim)}; they must be the same")
    axis = call.operation.operands[k].axis if role.has_own_axis else call.axis
    read_axes(&axes, axis, ndim, role.fit != ALONG or call.operation.reduces and not role.has_own_axis)
    if role.fit == MADE:
        if ndim > 1 and shape[ndim - 2] <= 1:  # as in each step of a decoder
            return None
        made = call.hold(made_operand(call.operation.operands[k].maker, shape_of(shape, ndim), &axes))
        read_array(resolved, k, made, call)
        return made
    if role.fit == PER_LINE:
        if broadcasts_to(view, wanted, shape_of_lines(shape, ndim, axes.bits, True, wanted)):
            return None
        rows = shape_of(wanted, ndim)
        if not has_shape(view, wanted, shape_of_lines(shape, ndim, axes.bits, False, wanted)):
            problem = f"but needs one value a row: for x of shape {shape_of(shape, ndim)}, it must broadcast to {rows}"
            raise refuse_shape(call, k, view, problem)
        view.skipped = axes.bits
        return None
    for i in range(axes.count):
        wanted[i], ordered = shape[axes.listed[i]], ordered and (i == 0 or axes.listed[i - 1] < axes.listed[i])
    if not has_shape(view, wanted, axes.count):
        problem = f"but along axis {axis} of {shape_of(shape, ndim)} it must have shape {shape_of(wanted, axes.count)}"
        raise refuse_shape(call, k, view, problem)
    order = None
    if not ordered:
        operand, order = call.operands[k], np.argsort([axes.listed[i] for i in range(axes.count)]).tolist()
        operand = operand._transposed(order) if isinstance(operand, Spec) else operand.transpose(order)
        read_array(resolved, k, call.hold(operand), call)
    view.skipped = ~axes.bits
    return order
