"""`attention`: its shapes, and the type that it computes in."""
cimport cython
from libc.math cimport sqrt
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport BOOL_CODE, FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, UINT8_CODE, exceeds_float32
from pykernels._call.bind cimport make_quick_to_call
from pykernels._call.call cimport Call
from pykernels._call.views cimport shape_of
from pykernels._drivers.staged cimport Stage, drive_attention
from pykernels._drivers.work cimport MAX_DIMS
from pykernels._layers.layer cimport LayerFunction, asks_for_float64
from pykernels._layers.made cimport MOST_ENTRIES, Made, float_type, is_within, kernels_of, line_up
from pykernels._products.attention cimport Attention, AttentionKernels
from pykernels._products.source cimport Source

from .._errors import UnsupportedError
from .declarations import ATTENTION
from .lazy import attention_on_dask


cdef object disagree(str problem, q, k, v):
    return ValueError(
        f"{problem}. q, k and v have shapes {q.shape}, {k.shape} and {v.shape}, and must be "
        "(..., heads, rows, size), (..., shared, columns, size) and (..., shared, columns, width)"
    )


@cython.final
cdef class Attended(Made):
    cdef Attention call
    cdef const AttentionKernels* kernels

    cdef int read_operands(self, q, k, v) except -1:
        cdef Attention* call = &self.call
        self.read(&call.q, q)
        self.read(&call.k, k)
        self.read(&call.v, v)
        if min(call.q.ndim, call.k.ndim, call.v.ndim) < 2:
            raise disagree("each operand needs two axes at least", q, k, v)
        cdef int d, ndim = max(call.q.ndim, call.k.ndim, call.v.ndim), whole = max(ndim, 3), heads = whole - 3
        line_up(&call.q, whole)
        line_up(&call.k, whole)
        line_up(&call.v, whole)
        cdef Py_ssize_t extent, shared = call.k.shape[heads]
        call.rows, call.size = call.q.shape[heads + 1], call.q.shape[heads + 2]
        call.columns, call.width = call.v.shape[heads + 1], call.v.shape[heads + 2]
        if call.k.shape[heads + 2] != call.size:
            raise disagree(f"the last axis, size, is {call.size} in q but {call.k.shape[heads + 2]} in k", q, k, v)
        if call.k.shape[heads + 1] != call.columns:
            raise disagree(f"axis -2, columns, is {call.k.shape[heads + 1]} in k but {call.columns} in v", q, k, v)
        if call.v.shape[heads] != shared:
            raise disagree(f"axis -3, the shared heads, is {shared} in k but {call.v.shape[heads]} in v", q, k, v)
        if call.q.shape[heads] % shared if shared else call.q.shape[heads]:
            problem = f"along axis -3, q's {call.q.shape[heads]} heads are no multiple of the {shared} of k and v"
            raise disagree(problem, q, k, v)
        if max(call.size, call.width) > MOST_ENTRIES:
            raise disagree(f"size and width are limited to {MOST_ENTRIES}", q, k, v)
        call.group = call.q.shape[heads] // shared if shared else 0
        memcpy(self.extents, &call.q.shape[whole - ndim], ndim * sizeof(Py_ssize_t))
        for d in range(heads):
            for extent in (call.k.shape[d], call.v.shape[d]):
                if extent != 1 and self.extents[d] != 1 and extent != self.extents[d]:
                    problem = f"leading axis {d - ndim} has the lengths {self.extents[d]} and {extent}"
                    raise disagree(f"{problem}, which do not broadcast", q, k, v)
                self.extents[d] = self.extents[d] if extent == 1 else extent
        self.extents[ndim - 1] = call.width
        self.set_shape(ndim)
        return self.follow_order(&call.q)

    cdef int read_mask(self, mask) except -1:
        cdef Source* source = &self.call.mask
        cdef Py_ssize_t[MAX_DIMS] scores
        cdef int ndim = self.view.ndim
        memcpy(scores, self.extents, ndim * sizeof(Py_ssize_t))
        scores[ndim - 1] = self.call.columns
        self.read(source, mask)
        if not is_within(source, scores, ndim):
            raise ValueError(
                f"mask has shape {mask.shape}, which does not broadcast to that of the scores, "
                f"(..., heads, rows, columns) = {shape_of(scores, ndim)}"
            )
        line_up(source, self.call.q.ndim)
        self.call.mask_is_added = source.code >= FLOAT16_CODE or source.scales != NULL
        source.code = UINT8_CODE if source.code == BOOL_CODE else source.code
        return 0

    cdef int read_scales(self, scale) except -1:
        cdef Source* source = &self.call.scales
        cdef Py_ssize_t[MAX_DIMS] rows
        cdef int ndim = self.view.ndim
        memcpy(rows, self.extents, ndim * sizeof(Py_ssize_t))
        rows[ndim - 1] = 1
        self.read(source, scale)
        if source.scales:
            raise UnsupportedError("scale cannot be quantized: pass dequantize(scale)")
        if not is_within(source, rows, ndim):
            if scale.shape != shape_of(rows, ndim - 1):
                raise ValueError(
                    f"scale has shape {scale.shape}, but needs one value a row: it must broadcast to "
                    f"{shape_of(rows, ndim)}"
                )
            source.shape[source.ndim], source.ndim = 1, source.ndim + 1
        line_up(source, self.call.q.ndim)
        return 0

    cdef int choose_kernels(self, bint wide) except -1:
        wide |= exceeds_float32(self.call.q.code) or exceeds_float32(self.call.k.code)
        wide |= exceeds_float32(self.call.v.code)
        self.kernels = <const AttentionKernels*><uintptr_t>kernels_of("attention", wide).ATTENTION
        self.code, self.driver = FLOAT64_CODE if wide else FLOAT32_CODE, "attention"
        return 0

    cdef int drive(self, Stage* stage) except -1:
        if not stage.work.size:
            return 0
        self.keep_apart(&self.call.q, stage, True)
        self.keep_apart(&self.call.k, stage, False)
        self.keep_apart(&self.call.v, stage, False)
        self.keep_apart(&self.call.mask, stage, False)
        self.keep_apart(&self.call.scales, stage, False)
        return drive_attention(&self.call, self.kernels, stage)


@cython.final
cdef class AttentionFunction(LayerFunction):
    cdef Call staged(self, Call given):
        q, k, v, scale, mask = given.operands
        q = self.as_operand(q, False)
        cdef Attended attended = Attended.__new__(Attended)
        attended.read_operands(q, self.as_operand(k, False), self.as_operand(v, False))
        if mask is not None:
            attended.read_mask(self.as_operand(mask, False))
        if scale is None or type(scale) is float:
            attended.call.scale = 1 / sqrt(max(attended.call.size, 1)) if scale is None else scale
        else:
            attended.read_scales(self.as_operand(scale, False))
        attended.call.causal, dtype = given.operation.flag, float_type(q.dtype)
        attended.choose_kernels(asks_for_float64(given, dtype))
        return self.stored(attended, given, dtype)

    cdef object lazy(self, Call given, described):
        return attention_on_dask(self, given, described)


make_quick_to_call(AttentionFunction)
AttentionFunction(ATTENTION)
