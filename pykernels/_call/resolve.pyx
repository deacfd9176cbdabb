"""Step two of a call: from shapes and types alone to the results' shapes and the program, or to a refusal."""
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from pykernels._arrays.scales cimport Scales
from pykernels._call.cache cimport recall, remember
from pykernels._call.call cimport BROADCAST, MADE, Operation
from pykernels._call.resolved cimport Key, Traits
from pykernels._call.views cimport has_shape, shape_of
from pykernels._drivers.work cimport MAX_DIMS, MAX_OPERANDS, View, Work, has_axis

import numpy as np

from .._arrays.spec import Spec
from .._errors import UnsupportedError
from .._runtime.targets import on_change

include "shapes.pxi"

cnp.import_array()

cdef uint64_t generation = 0


@on_change.append
def _forget_programs():
    global generation
    generation += 1


cdef int type_code(cnp.dtype dtype) except -1:
    """A type's place in NAMES, and 16 more if its bytes are swapped."""
    return dtype_code(dtype)


cdef inline int read_operands(Call call, Resolved* resolved, list placements) except -1:
    cdef Operation operation = call.operation
    cdef int k, code, fit
    resolved.operands, resolved.results = operation.count, operation.results
    resolved.computed_places = 0
    for k in range(resolved.operands):
        operand = call.operands[k]
        if operation.roles[k].is_strong and (PyFloat_CheckExact(operand) or PyLong_CheckExact(operand)):
            operand = call.hold(np.asarray(operand))
        read_array(resolved, k, operand, call)
        code = resolved.key.traits[k].code
        if code >= ZERO_D and code != ABSENT and operation.roles[k].specials:
            if resolved.work.view[k].data and not resolved.scales[k]:
                resolved.key.traits[k].special = special_class(operand, code, &operation.roles[k])
        fit = operation.roles[k].fit
        if fit == BROADCAST or call.is_placed:
            continue
        if fit == MADE or code != ABSENT and (code < ZERO_D or fit in (SAME, ALONG)):
            placement = place(resolved, k, call)
            if placements is not None:
                placements[k] = placement
    return 0


cdef tuple placed_operands(Call call, tuple operands):
    """`operands`, which have the shapes of the call's, transposed and given axes as its views are."""
    cdef Resolved resolved
    cdef const View* view
    cdef list placed = [None] * len(operands)
    read_operands(call, &resolved, placed)
    for k, operand in enumerate(operands):
        if call.operation.roles[k].fit == MADE and not call.is_placed:
            continue
        view, index = &resolved.work.view[k], []
        while view.skipped and index.count(slice(None)) < view.ndim:
            index.insert(0, None if view.skipped >> len(index) & 1 else slice(None))
        if isinstance(operand, Spec) and None in index:
            extents = list(operand.shape)
            operand = operand._reshaped([1 if part is None else extents.pop(0) for part in index])
        elif placed[k] or None in index:
            operand = (operand.transpose(placed[k]) if placed[k] else operand)[tuple(index)]
        placed[k] = operand
    return tuple(placed)


cdef int read_asked_type(Resolved* resolved, int k, dtype, Call call) except -1:
    cdef Traits* traits = &resolved.key.traits[k]
    cdef bint quantized = isinstance(dtype, Scales)
    if not quantized:
        try:
            dtype = np.dtype(dtype)
        except TypeError as error:
            raise UnsupportedError(f"dtype must be a NumPy dtype or a QuantType, not {dtype!r}") from error
    cdef int code = dtype_code(<cnp.dtype?>((<Scales>dtype).storage if quantized else dtype))
    if traits.code == ABSENT:
        traits.code, resolved.scales[k] = code, <PyObject*>dtype if quantized else NULL
    elif (traits.code ^ code) & 15 or quantized != (resolved.scales[k] != NULL) or (
        quantized and not (<Scales>dtype).equals(<Scales>resolved.scales[k])
    ):
        of_out = <object>resolved.scales[k] if resolved.scales[k] else NAMES[traits.code & 15]
        raise UnsupportedError(f"dtype is {dtype} but out is {of_out}: make them agree, or pass only out")
    traits.explicit = True
    return 0


cdef inline uint64_t read_results(Call call, Resolved* resolved) except? 0:
    # Returns the arrays, as bits, that came as `out`.
    cdef uint64_t given = 0
    cdef int i, k
    cdef bint several = resolved.results > 1
    if several and type(call.dtype) is tuple and len(call.dtype) != resolved.results:
        raise ValueError(f"{call.operation.name} has {resolved.results} results, but dtype names {len(call.dtype)}")
    for i in range(resolved.results):
        k, out = resolved.operands + i, call.out[i] if several and call.out is not None else call.out
        read_array(resolved, k, out, call)
        if out is not None:
            given |= <uint64_t>1 << k
            resolved.key.traits[k].code &= ~ZERO_D
        dtype = call.dtype[i] if several and type(call.dtype) is tuple else call.dtype
        if dtype is not None:
            read_asked_type(resolved, k, dtype, call)
    return given


cdef inline int find_index_space(Call call, Resolved* resolved, uint64_t outs) except -1:
    cdef Work* work = &resolved.work
    cdef Py_ssize_t[MAX_DIMS] shape
    cdef double size = 1
    cdef Axes axes
    cdef int d, added
    # As in NumPy, the operands may broadcast to `out`. Along an axis that would change the sums.
    cdef uint64_t chosen = (<uint64_t>1 << resolved.operands) - 1 | (0 if call.operation.reduces else outs)
    work.ndim, work.size, work.reduced, work.may_stream = broadcast(work.view, chosen, work.shape), 1, 0, outs != 0
    for d in range(work.ndim):
        work.size *= work.shape[d]
        size *= work.shape[d]
    if size > 2.0**59:
        raise MemoryError(f"a result of shape {shape_of(work.shape, work.ndim)} is too large to allocate")
    if not call.operation.reduces:
        return 0
    read_axes(&axes, call.axis, work.ndim, True)
    work.reduced, resolved.line_skipped = axes.bits, 0 if call.keepdims else axes.bits
    resolved.line_ndim = shape_of_lines(work.shape, work.ndim, axes.bits, call.keepdims, resolved.line_shape)
    for span in call.operation.spans:
        added = work.ndim - broadcast(work.view, span, shape)
        for d in range(work.ndim):
            if has_axis(axes.bits, d, work.ndim) and work.shape[d] != (shape[d - added] if d >= added else 1):
                raise ValueError(
                    f"a row operation in a fused function must span the result's last axis, of length "
                    f"{work.shape[d]}; call it apart, and pass its result in"
                )
    return 0


cdef inline int check_out(const View* view, PyObject* array, const Py_ssize_t* shape, int ndim) except -1:
    cdef int d
    if not has_shape(view, shape, ndim):
        given = shape_of(view.shape, view.ndim)
        raise ValueError(f"out has shape {given}, but the result has shape {shape_of(shape, ndim)}")
    if array and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        raise ValueError("out is read-only: pass a writable array, or leave out= away")
    for d in range(0 if view.contiguous else ndim):
        if view.strides[d] == 0 and view.shape[d] > 1:
            raise ValueError("out is a broadcast view, whose elements share memory: pass a copy of it")
    return 0


cdef int find_channel_axis(Resolved* resolved, int k, Call call) except -1:
    # Checked at each call, since the data can be reshaped in place.
    cdef const View* view = &resolved.work.view[k]
    cdef View result = View(NULL, resolved.work.ndim, &resolved.work.shape[0], NULL, 0, True, True)
    cdef Scales scales = <Scales>resolved.scales[k]
    if k >= resolved.operands:
        view = &result
        if scales.axis is not None and call.operation.line_results >> (k - resolved.operands) & 1:
            raise UnsupportedError(f"{call.operation.name} cannot quantize its result per channel: call quantize on it")
    cdef int own = scales.channel_axis(view.shape, view.ndim), back = -1
    for _ in range(view.ndim - own if own >= 0 else 0):
        back += 1
        while view.skipped >> back & 1:
            back += 1
    resolved.channel_axis[k] = back
    return 0


cdef inline Program find_program(Call call, Resolved* resolved):
    cdef Operation operation = call.operation
    cdef int k, count = resolved.operands
    cdef Py_ssize_t length = sizeof(Key) - (MAX_OPERANDS - count - resolved.results) * sizeof(Traits)
    resolved.key.serial, resolved.key.generation = operation.serial, generation
    program = operation.last_program
    if program is not None and not memcmp(<const char*>(<Program>program).key, &resolved.key, length):
        return <Program>program
    key = (<char*>&resolved.key)[:length]
    program = recall(key)
    if program is None:
        types = [type_of(resolved.key.traits[k], operation.operands[k].special) for k in range(count)]
        asked = [type_of(resolved.key.traits[k], ()) for k in range(count, count + resolved.results)]
        explicit = [resolved.key.traits[k].explicit != 0 for k in range(count, count + resolved.results)]
        program = Program(key, operation, types, operation.result_types(call, types, asked, explicit))
        remember(key, program, (<Program>program).nbytes)
    operation.last_program = program
    return <Program>program


cdef Program resolve(Call call, Resolved* resolved):
    cdef Work* work = &resolved.work
    cdef int k
    read_operands(call, resolved, None)
    cdef uint64_t outs = read_results(call, resolved)
    find_index_space(call, resolved, outs)
    for k in range(resolved.operands + resolved.results):
        if resolved.scales[k]:
            find_channel_axis(resolved, k, call)
            read_quantization(resolved, k)
    cdef Program program = find_program(call, resolved)
    for k in range(resolved.operands, resolved.operands + resolved.results if outs else 0):
        if not outs >> k & 1:
            continue
        if call.operation.line_results >> (k - resolved.operands) & 1:
            check_out(&work.view[k], resolved.array[k], resolved.line_shape, resolved.line_ndim)
        else:
            check_out(&work.view[k], resolved.array[k], work.shape, work.ndim)
    if program.routine.code.operands > resolved.operands:
        program.view_scales(resolved)
    return program
