"""The rule for axes, the rule for broadcasting, and the other ways in which an operand's shape can fit."""
cimport numpy as cnp
from libc.string cimport memcpy

from pykernels._arrays.axes cimport has_axis
from pykernels._call.cache cimport keep, recall, remember
from pykernels._call.call cimport ALONG, MADE, OWN, PER_LINE, ROWS, SAME, WITHIN, Operation, Role
from pykernels._call.operands cimport ABSENT, read_array
from pykernels._drivers.views cimport as_tuple, has_shape

import numpy as np

from .._arrays.spec import Spec

cnp.import_array()


cdef enum:
    MOST_LAYER_OPERANDS = 8  # before the accumulator
    MOST_KEPT_SHAPES = 256   # of one layer

cdef Py_ssize_t[MAX_DIMS] NO_STRIDES  # zeros, for an array that is not in memory


cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(number, void* error) except? -1


cdef inline int add_axis(Axes* axes, axis, int ndim) except -1:
    cdef Py_ssize_t d = PyNumber_AsSsize_t(axis, NULL)  # a huge one is clipped
    if not -ndim <= d < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    d += ndim if d < 0 else 0
    if has_axis(axes.bits, d, ndim):
        raise ValueError(f"repeated axis {axis}: name each once")
    axes.listed[axes.count], axes.count, axes.bits = d, axes.count + 1, axes.bits | <uint64_t>1 << (ndim - 1 - d)
    return 0


cdef int read_axes(Axes* axes, axis, int ndim, bint several) except -1:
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


cdef object refuse_broadcast(const View* views, uint64_t chosen):
    shapes = [as_tuple(views[k].shape, views[k].ndim) for k in range(64) if chosen >> k & 1]
    return ValueError(
        f"shapes {' and '.join(map(str, filter(None, shapes)))} cannot be broadcast together: "
        "counted from the last, their axes must be equal or 1"
    )


cdef bint broadcasts_to(const View* view, const Py_ssize_t* shape, int ndim) noexcept:
    cdef int d, own = view.ndim
    for d in range(ndim - 1, -1, -1):
        if own and not has_axis(view.skipped, d, ndim):
            own -= 1
            if view.shape[own] != 1 and view.shape[own] != shape[d]:
                return False
    return not own


cdef View view_of_shape(tuple shape, Py_ssize_t* room) except *:
    if len(shape) > 64:
        raise ValueError(f"no array can have the shape {shape}: NumPy's limit is 64 axes")
    for d, length in enumerate(shape):
        room[d] = length
    return View(NULL, len(shape), room, &NO_STRIDES[0], 0, True, True)


def fits_within(tuple shape, tuple whole):
    """Whether an array of this shape broadcasts to the `whole`."""
    cdef Py_ssize_t[2][MAX_DIMS] room
    cdef View view = view_of_shape(shape, room[0]), other = view_of_shape(whole, room[1])
    return broadcasts_to(&view, other.shape, other.ndim)


def broadcast_shapes(shapes):
    """The shape that arrays of these shapes make together."""
    cdef Py_ssize_t[2][MAX_DIMS] room
    cdef View[2] views
    together = ()
    for shape in shapes:
        views[0], views[1] = view_of_shape(together, room[0]), view_of_shape(shape, room[1])
        together = as_tuple(room[0], broadcast(views, 3, room[0]))
    return together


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
    return ValueError(f"{call.operation.operands[k].name} has shape {as_tuple(view.shape, view.ndim)}, {problem}")


cdef object line_up(Resolved* resolved, int k, Call call):
    # Checks operand k against its anchor, and lines its view up. Returns the operand if it was made, or the order of
    # its axes if they were transposed.
    cdef const Role* role = &call.operation.roles[k]
    cdef View* view = &resolved.work.view[k]
    cdef Py_ssize_t[MAX_DIMS] shape, wanted
    cdef int i, ndim = broadcast(resolved.work.view, role.anchor, shape)
    cdef bint ordered = True
    cdef Axes axes
    anchor = "x" if call.operation.accumulator < 0 else "the result"
    if role.fit == WITHIN:
        if broadcasts_to(view, shape, ndim):
            return None
        raise refuse_shape(call, k, view, f"which does not broadcast to the shape of {anchor}, {as_tuple(shape, ndim)}")
    if role.fit == SAME:
        if has_shape(view, shape, ndim):
            return None
        first_name = call.operation.operands[0].name
        raise refuse_shape(call, k, view, f"and {first_name} has shape {as_tuple(shape, ndim)}; they must be the same")
    axis = call.operation.operands[k].axis if role.has_own_axis else call.axis
    read_axes(&axes, axis, ndim, role.fit != ALONG or call.operation.reduces and not role.has_own_axis)
    if role.fit == MADE:
        if ndim > 1 and shape[ndim - 2] <= 1:  # as in each step of a decoder
            return None
        made = call.hold(made_operand(call.operation.operands[k].maker, as_tuple(shape, ndim), &axes))
        read_array(resolved, k, made, call)
        return made
    if role.fit == PER_LINE:
        if broadcasts_to(view, wanted, shape_of_lines(shape, ndim, axes.bits, True, wanted)):
            return None
        rows = as_tuple(wanted, ndim)
        if not has_shape(view, wanted, shape_of_lines(shape, ndim, axes.bits, False, wanted)):
            problem = f"for {anchor} of shape {as_tuple(shape, ndim)}, it must broadcast to {rows}"
            raise refuse_shape(call, k, view, f"but needs one value a row: {problem}")
        view.skipped = axes.bits
        return None
    for i in range(axes.count):
        wanted[i], ordered = shape[axes.listed[i]], ordered and (i == 0 or axes.listed[i - 1] < axes.listed[i])
    if not has_shape(view, wanted, axes.count):
        problem = f"but along axis {axis} of {as_tuple(shape, ndim)} it must have shape {as_tuple(wanted, axes.count)}"
        raise refuse_shape(call, k, view, problem)
    order = None
    if not ordered:
        operand, order = call.operands[k], np.argsort([axes.listed[i] for i in range(axes.count)]).tolist()
        operand = operand._transposed(order) if isinstance(operand, Spec) else operand.transpose(order)
        read_array(resolved, k, call.hold(operand), call)
    view.skipped = ~axes.bits
    return order


cdef int find_layer_shape(Resolved* resolved, Call call) except -1:
    # The accumulator gets the shape that the layer's `result_shape` gives. That is Python, so its answers are kept.
    cdef Operation layer = call.operation
    cdef Py_ssize_t[MOST_LAYER_OPERANDS * MAX_DIMS] numbers
    cdef View* views = resolved.work.view
    cdef int k, count = 0
    if layer.accumulator > MOST_LAYER_OPERANDS:
        raise TypeError(f"{layer.name} has over {MOST_LAYER_OPERANDS} operands")
    for k in range(layer.accumulator):
        numbers[count] = -1 if resolved.key.traits[k].code == ABSENT else views[k].ndim
        memcpy(&numbers[count + 1], views[k].shape, views[k].ndim * sizeof(Py_ssize_t))
        count += 1 + views[k].ndim
    key = (<char*>numbers)[: count * sizeof(Py_ssize_t)]
    shape = layer.result_shapes.get(key)
    if shape is None:
        shape = tuple(layer.result_shape(*[
            None if resolved.key.traits[k].code == ABSENT else as_tuple(views[k].shape, views[k].ndim)
            for k in range(layer.accumulator)
        ]))
        if not shape or min(shape) < 0:
            raise ValueError(f"{layer.name} cannot give a result of shape {shape}")
        keep(layer.result_shapes, key, shape, MOST_KEPT_SHAPES)
    views[layer.accumulator] = view_of_shape(<tuple>shape, resolved.work.shape)
    return 0


cdef int require_within_layer(const Resolved* resolved, Call call) except -1:
    # A layer's operands never enlarge its result.
    cdef const View* result = &resolved.work.view[call.operation.accumulator]
    cdef View view
    cdef int k, fit
    for k in range(resolved.operands):
        view, fit = resolved.work.view[k], call.operation.roles[k].fit
        if fit == OWN or not view.ndim:
            continue
        view.ndim -= fit == ROWS
        if not broadcasts_to(&view, result.shape, result.ndim - (fit == ROWS)):
            what = "whose rows do" if fit == ROWS else "which does"
            problem = f"{what} not broadcast to the layer's result, of shape {as_tuple(result.shape, result.ndim)}"
            raise refuse_shape(call, k, &resolved.work.view[k], problem)
    return 0
