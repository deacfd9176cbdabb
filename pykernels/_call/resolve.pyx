"""Stage two of a call: from shapes and types alone to the results' shapes and the program, or to a refusal."""
cimport numpy as cnp
from cpython.float cimport PyFloat_CheckExact
from cpython.long cimport PyLong_CheckExact
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from pykernels._arrays.axes cimport MAX_DIMS, has_axis
from pykernels._arrays.scales cimport Scales
from pykernels._call.cache cimport recall, remember
from pykernels._call.call cimport ALONG, MADE, PER_LINE, SAME, WITHIN, Operation, Role
from pykernels._call.operands cimport (
    ABSENT, ZERO_D, dtype_code, read_array, read_known_float, read_quantization, read_weights, special_class, type_of,
)
from pykernels._call.resolved cimport Key, Traits
from pykernels._call.shapes cimport (
    Axes, broadcast, find_layer_shape, line_up, read_axes, require_within_layer, shape_of_lines,
)
from pykernels._drivers.views cimport as_tuple, has_shape
from pykernels._drivers.work cimport MAX_OPERANDS, View, Work

import numpy as np

from .._arrays.spec import Spec
from .._arrays.types import NAMES
from .._errors import UnsupportedError
from .._runtime.targets import on_change

cnp.import_array()

cdef uint64_t generation = 0


@on_change.append
def _forget_programs():
    global generation
    generation += 1


cdef inline int read_operands(Call call, Resolved* resolved, list changes) except -1:
    # `changes`, if given, receives what `line_up` returns for each operand.
    cdef Role* role
    cdef int k, code
    resolved.operands, resolved.results, resolved.weights = call.operation.count, call.operation.results, NULL
    for k in range(resolved.operands):
        operand, role = call.operands[k], &call.operation.roles[k]
        if role.is_weights:
            read_weights(resolved, k, operand, call)
            continue
        if role.is_strong and (PyFloat_CheckExact(operand) or PyLong_CheckExact(operand)):
            operand = call.hold(np.asarray(operand))
        if PyFloat_CheckExact(operand) and <double>operand == role.last_float:
            read_known_float(resolved, k, <double>operand, role)
            continue
        read_array(resolved, k, operand, call)
        code = resolved.key.traits[k].code
        if role.specials and ZERO_D <= code != ABSENT and resolved.work.view[k].data and not resolved.scales[k]:
            resolved.key.traits[k].special = special_class(operand, code, role)
        if PyFloat_CheckExact(operand):
            role.last_float, role.last_code, role.last_special = <double>operand, code, resolved.key.traits[k].special
    return fit_operands(call, resolved, changes) if call.operation.has_fits else 0


cdef int fit_operands(Call call, Resolved* resolved, list changes) except -1:
    cdef int k, code, fit
    if call.operation.accumulator >= 0:
        find_layer_shape(resolved, call)
    if call.is_lined_up:
        return 0
    for k in range(resolved.operands):
        code, fit = resolved.key.traits[k].code, call.operation.roles[k].fit
        if fit == ALONG and code >= ZERO_D and call.operation.weights_at >= 0:  # one bias may serve all outputs
            continue
        if fit == MADE or code != ABSENT and (fit in (SAME, ALONG) or code < ZERO_D and fit in (WITHIN, PER_LINE)):
            change = line_up(resolved, k, call)
            if changes is not None:
                changes[k] = change
    return 0


cdef tuple lined_up_operands(Call call, tuple operands):
    """`operands`, which have the shapes of the call's, transposed and given axes as its views are."""
    cdef Resolved resolved
    cdef const View* view
    cdef list lined_up = [None] * len(operands)
    read_operands(call, &resolved, lined_up)
    for k, operand in enumerate(operands):
        if call.operation.roles[k].fit == MADE and not call.is_lined_up:
            continue
        view, index = &resolved.work.view[k], []
        while view.skipped and index.count(slice(None)) < view.ndim:
            index.insert(0, None if view.skipped >> len(index) & 1 else slice(None))
        if isinstance(operand, Spec) and None in index:
            extents = list(operand.shape)
            operand = operand._reshaped([1 if part is None else extents.pop(0) for part in index])
        elif lined_up[k] or None in index:
            operand = (operand.transpose(lined_up[k]) if lined_up[k] else operand)[tuple(index)]
        lined_up[k] = operand
    return tuple(lined_up)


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
    if call.operation.accumulator >= 0:
        require_within_layer(resolved, call)
        chosen = <uint64_t>1 << call.operation.accumulator
    work.ndim, work.size, work.reduced, work.may_stream = broadcast(work.view, chosen, work.shape), 1, 0, outs != 0
    for d in range(work.ndim):
        work.size *= work.shape[d]
        size *= work.shape[d]
    if size > 2.0**59:
        raise MemoryError(f"a result of shape {as_tuple(work.shape, work.ndim)} is too large to allocate")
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
        given = as_tuple(view.shape, view.ndim)
        raise ValueError(f"out has shape {given}, but the result has shape {as_tuple(shape, ndim)}")
    if array and not cnp.PyArray_ISWRITEABLE(<cnp.ndarray>array):
        raise ValueError("out is read-only: pass a writable array, or leave out= away")
    if view.contiguous:
        return 0
    for d in range(ndim):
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
    if own >= 0:
        for _ in range(view.ndim - own):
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
    for k in range(resolved.operands, resolved.operands + resolved.results):
        if not outs >> k & 1:
            continue
        if call.operation.line_results >> (k - resolved.operands) & 1:
            check_out(&work.view[k], resolved.array[k], resolved.line_shape, resolved.line_ndim)
        else:
            check_out(&work.view[k], resolved.array[k], work.shape, work.ndim)
    if program.first_result > resolved.operands:
        program.view_scales(resolved)
    return program
