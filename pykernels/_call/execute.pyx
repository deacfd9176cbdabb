"""Stage three of a call: allocate the results, keep them apart from the operands, and run the program."""
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from pykernels._arrays.axes cimport MAX_DIMS, has_axis, order_axes, product
from pykernels._arrays.allocation cimport REUSED_FROM, new_array, new_large_array
from pykernels._call.call cimport Call, Operation
from pykernels._call.program cimport Program
from pykernels._call.resolve cimport lined_up_operands, resolve
from pykernels._call.resolved cimport Resolved
from pykernels._drivers.views cimport Extent, as_tuple, extent_of, has_shape, meet, view_array
from pykernels._drivers.work cimport View, Work, broadcast_strides
from pykernels._kernels.chunks.call cimport DIVIDED_BY_ZERO, NEGATIVE_EXPONENT, SUSPECT_MASK

import warnings

import numpy as np

from .._arrays.quantized import QuantizedArray
from .call import Description

cnp.import_array()

cdef Py_ssize_t ALIGNED_FROM = 8192  # elements of a layer's result


cdef class TileOperation(Operation):
    """An operation that is resolved to a program, and then executed. A subclass has two methods.

    `result_types(call, types, asked, explicit)` gives each result's `Type`, or refuses the call.
    `build(graph, results)` gives each result's stored `Value`. Both run once for each set of types.

    A layer also has `result_shape(*shapes)` and `driver(types, results)`, and its `build` gives the epilogue.
    """

    cdef object run(self, Call call):
        cdef Resolved resolved
        return execute(resolve(call, &resolved), call, &resolved)

    cdef object describe(self, Call call):
        cdef Resolved resolved
        cdef Program program = resolve(call, &resolved)
        cdef Py_ssize_t* strides
        cdef View* view
        cdef int i, d
        shapes, dtypes = [], []
        for i in range(resolved.results):
            view = &resolved.work.view[program.first_result + i]
            if not view.ndim:  # a new result is described as C-contiguous
                view[0] = result_view(call, &resolved, i)
                view.strides = strides = <Py_ssize_t*>cnp.PyArray_DATA(call.hold(np.empty(view.ndim, np.intp)))
                for d in range(view.ndim):
                    strides[d] = program.storages[i].itemsize * product(view.shape, d + 1, view.ndim)
            view.skipped = result_view(call, &resolved, i).skipped
            shapes.append(as_tuple(view.shape, view.ndim))
            dtypes.append(program.quant_type(i, &resolved) or program.storages[i])
        return Description(tuple(shapes), tuple(dtypes), *program.describe(&resolved))

    cdef tuple line_up(self, Call call, tuple operands):
        return lined_up_operands(call, operands)


cdef inline View result_view(Call call, const Resolved* resolved, int result) noexcept:
    # Its shape, and where it lies in the index space.
    if call.operation.line_results >> result & 1:
        return View(NULL, resolved.line_ndim, &resolved.line_shape[0], NULL, resolved.line_skipped, True, True)
    return View(NULL, resolved.work.ndim, &resolved.work.shape[0], NULL, 0, True, True)


cdef int order_like_operands(
    Call call, const Resolved* resolved, const View* view, Py_ssize_t* strides, Py_ssize_t size
) except -1:
    # Strides for a new result. Masks and weights have no say.
    cdef const Work* work = &resolved.work
    cdef Py_ssize_t* theirs = <Py_ssize_t*>cnp.PyArray_DATA(call.hold(np.empty(resolved.operands * work.ndim, np.intp)))
    cdef int[MAX_DIMS] axes, own
    cdef int k, d, voters = 0, ndim = 0
    for k in range(resolved.operands):
        if call.operation.roles[k].is_like_result:
            broadcast_strides(&work.view[k], work.ndim, theirs + voters * work.ndim)
            voters += 1
    for d in range(work.ndim):
        axes[d], own[d] = d, ndim
        ndim += not has_axis(view.skipped, d, work.ndim)
    order_axes(theirs, voters, work.ndim, axes, work.ndim)
    for d in range(work.ndim - 1, -1, -1):
        if not has_axis(view.skipped, axes[d], work.ndim):
            strides[own[axes[d]]] = size
            size *= view.shape[own[axes[d]]]
    return 0


cdef void order_with_innermost(const View* view, int axis, Py_ssize_t* strides, Py_ssize_t size) noexcept:
    cdef int d
    strides[axis], size = size, size * view.shape[axis]
    for d in range(view.ndim - 1, -1, -1):
        if d != axis:
            strides[d], size = size, size * view.shape[d]


cdef inline cnp.ndarray allocate(Call call, const Resolved* resolved, const View* view, cnp.dtype dtype):
    cdef Py_ssize_t[MAX_DIMS] strides
    cdef bint plain = True
    cdef int k
    if resolved.work.ndim > 1 and resolved.work.size:
        for k in range(resolved.operands):
            plain &= resolved.work.view[k].contiguous or not call.operation.roles[k].is_like_result
    if call.operation.innermost_axis is not None and resolved.work.size:
        plain = False
        order_with_innermost(view, call.operation.innermost_axis % view.ndim, strides, dtype.itemsize)
    elif not plain:
        order_like_operands(call, resolved, view, strides, dtype.itemsize)
    if call.operation.accumulator >= 0 and resolved.work.size >= ALIGNED_FROM:  # the next layer loads whole vectors
        return new_large_array(dtype, view.ndim, view.shape, NULL if plain else &strides[0], NULL)
    if resolved.work.size * 8 >= REUSED_FROM:
        return new_large_array(dtype, view.ndim, view.shape, NULL if plain else &strides[0], resolved.work.view[0].data)
    return new_array(dtype, view.ndim, view.shape, NULL if plain else &strides[0])


cdef bint is_same_memory(int ndim, const View* a, const View* b) noexcept:
    cdef Py_ssize_t[MAX_DIMS] first, second
    broadcast_strides(a, ndim, first)
    broadcast_strides(b, ndim, second)
    return a.data == b.data and memcmp(first, second, ndim * sizeof(Py_ssize_t)) == 0


cdef inline Py_ssize_t item_size(const Resolved* resolved, int k) noexcept:
    return cnp.PyArray_ITEMSIZE(<cnp.ndarray>resolved.array[k])


cdef bint shares_memory(const Resolved* resolved, int k, int result) except -1:
    return np.may_share_memory(<object>resolved.array[k], <object>resolved.array[resolved.operands + result], 1000)


cdef int view_copy(Call call, Resolved* resolved, int k) except -1:
    cdef uint64_t skipped = resolved.work.view[k].skipped
    array = <object>resolved.array[k]
    copy = array[tuple([slice(None if stride else 1) for stride in array.strides] + [...])].copy("K")
    array = call.hold(copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape))
    view_array(&resolved.work.view[k], array)
    resolved.work.view[k].skipped, resolved.array[k] = skipped, <PyObject*>array
    return 0


cdef inline int keep_apart(Call call, Resolved* resolved, Program program, int result) except -1:
    # Points the views of operands that this `out` overlaps at copies. An operand that is `out` itself needs none,
    # if each of its tiles is read before that same tile is written.
    cdef Work* work = &resolved.work
    cdef const View* out = &work.view[program.first_result + result]
    cdef Py_ssize_t size = item_size(resolved, resolved.operands + result), read_size
    cdef Extent written = extent_of(out, size), read
    cdef bint is_driver_input, may_be_out
    cdef int k
    for k in range(resolved.operands, resolved.operands + result):
        if resolved.array[k] == NULL:
            continue
        read = extent_of(&work.view[program.first_result + k - resolved.operands], item_size(resolved, k))
        if meet(read, written) and shares_memory(resolved, k, result):
            raise ValueError("two results would be written to the same memory: pass separate arrays")
    for k in range(resolved.operands):
        is_driver_input = program.driver_reads >> k & 1
        if not resolved.array[k] or not (work.view[k].ndim or is_driver_input):  # a program reads its scalars first
            continue
        read_size = item_size(resolved, k)
        read = extent_of(&work.view[k], read_size)
        if not meet(read, written):
            continue
        work.may_stream = False
        may_be_out = read_size == size and not call.operation.line_results >> result & 1
        if is_driver_input:
            may_be_out &= call.operation.roles[k].is_like_result and has_shape(&work.view[k], out.shape, out.ndim)
            may_be_out &= not call.operation.roles[k].is_read_again
        if not (may_be_out and is_same_memory(work.ndim, &work.view[k], out)) and shares_memory(resolved, k, result):
            view_copy(call, resolved, k)
    return 0


cdef inline object prepare_result(Program program, Call call, Resolved* resolved, int result):
    # Returns what the caller will get.
    cdef View wanted = result_view(call, resolved, result)
    cdef View* view = &resolved.work.view[program.first_result + result]
    if resolved.array[resolved.operands + result]:
        view.skipped = wanted.skipped
        if resolved.work.size:
            keep_apart(call, resolved, program, result)
        return call.out if resolved.results == 1 else call.out[result]
    array = allocate(call, resolved, &wanted, <cnp.dtype>program.storages[result])
    view_array(view, array)
    view.skipped = wanted.skipped
    if program.quants[result] is None:
        return array
    quantized = QuantizedArray.__new__(QuantizedArray)
    quantized._data, quantized._dtype = array, program.quant_type(result, resolved)
    return quantized


cdef inline object as_returned(value, const Resolved* resolved, int result):
    # As in NumPy, a new result without axes is a scalar.
    cdef bint is_new = resolved.array[resolved.operands + result] == NULL
    return value[()] if is_new and cnp.PyArray_CheckExact(value) and not cnp.PyArray_NDIM(value) else value


cdef int warn_of(int flags) except -1:
    if flags & DIVIDED_BY_ZERO:
        warnings.warn("divide by zero encountered in divide; those results are 0", RuntimeWarning, stacklevel=1)
    if flags & SUSPECT_MASK:
        warnings.warn(
            "this integer mask has entries below -1, and an integer mask keeps where it is not zero. "
            "To add it to the scores, pass a float mask.", RuntimeWarning, stacklevel=1,
        )
    return 0


cdef object refuse_negative_exponent():
    return ValueError("integers to negative integer powers are not allowed: pass a float dtype=")


cdef inline object execute(Program program, Call call, Resolved* resolved):
    cdef int i
    if program.exponents is not None and resolved.work.size:
        for i in program.exponents:
            if np.asarray(call.operands[i]).min() < 0:
                raise refuse_negative_exponent()
    if resolved.results == 1:
        results = prepare_result(program, call, resolved, 0)
    else:
        results = [prepare_result(program, call, resolved, i) for i in range(resolved.results)]
    cdef int flags = program.run(resolved, NULL)
    if flags & NEGATIVE_EXPONENT:
        raise refuse_negative_exponent()
    if flags and getattr(call.operation, "warns", True):
        warn_of(flags)
    if resolved.results == 1:
        return as_returned(results, resolved, 0)
    return tuple([as_returned(results[i], resolved, i) for i in range(resolved.results)])
