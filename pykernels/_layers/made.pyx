"""What a layer makes of its operands, before the output stage."""
cimport numpy as cnp
from libc.stdint cimport int64_t

from pykernels._arrays.codes cimport size_of_code
from pykernels._arrays.scales cimport Scales
from pykernels._call.resolve cimport type_code
from pykernels._call.views cimport Extent, broadcasts_to, extent_of, has_shape, shape_of, view_array
from pykernels._drivers.work cimport View, magnitude

import numpy as np

from .._arrays.quantized import QuantizedArray
from .._arrays.types import fractional, numpy_dtype
from .._runtime.imports import import_late
from .._runtime.targets import on_change, target

cnp.import_array()

cdef object FLOAT32 = np.dtype(np.float32)
cdef dict single_modules = {}, wide_modules = {}
on_change.extend([single_modules.clear, wide_modules.clear])


cdef object kernels_of(str family, bint wide):
    """The current target's module."""
    cdef dict modules = wide_modules if wide else single_modules
    if family not in modules:
        modules[family] = import_late(f"pykernels._targets.{target()}_{family}{64 if wide else 32}")
    return modules[family]


cdef object float_type(dtype):
    return FLOAT32 if dtype is FLOAT32 or isinstance(dtype, Scales) else numpy_dtype(fractional(dtype.name))


cdef bint is_within(const Source* source, const Py_ssize_t* shape, int ndim) noexcept:
    cdef View view = View(NULL, source.ndim, &source.shape[0], NULL, 0, True, True)
    return broadcasts_to(&view, shape, ndim)


cdef void line_up(Source* source, int ndim) noexcept:
    """Adds axes in front, and makes those of length 1 broadcast."""
    cdef int d, added = ndim - source.ndim
    if source.channel_axis >= 0:
        source.channel_axis = -1 if source.shape[source.channel_axis] == 1 else source.channel_axis + added
    for d in range(ndim - 1, -1, -1):
        source.shape[d] = source.shape[d - added] if d >= added else 1
        source.strides[d] = 0 if source.shape[d] == 1 else source.strides[d - added]
    source.ndim = ndim


cdef object borrowed_array(const View* view, int size):
    # Its bits, with one entry along each broadcast axis.
    cdef Extent extent = extent_of(view, size)
    shape = [view.shape[d] if view.strides[d] else 1 for d in range(view.ndim)]
    memory = cnp.PyArray_SimpleNewFromData(1, [extent.high - extent.low], cnp.NPY_UINT8, <void*>extent.low)
    return np.ndarray(shape, f"u{size}", memory, view.data - extent.low, shape_of(view.strides, view.ndim))


cdef class Made(Computed):
    @property
    def shape(self):
        return shape_of(self.extents, self.view.ndim)

    @property
    def ndim(self):
        return self.view.ndim

    cdef int read(self, Source* source, value) except -1:
        """`value` is an array, a `QuantizedArray` or a `Spec`."""
        cdef Scales scales = None
        cdef int d, code
        array = value
        if type(value) is QuantizedArray:
            scales, array = value._dtype, value._data
        elif not cnp.PyArray_CheckExact(value) and isinstance(value.dtype, Scales):
            scales = value.dtype
        if self.held is None:
            self.held = []
        self.held.append(array)
        if cnp.PyArray_CheckExact(array):
            code, source.ndim = type_code((<cnp.ndarray>array).descr), cnp.PyArray_NDIM(array)
            source.data, source.aligned = cnp.PyArray_BYTES(array), cnp.PyArray_ISALIGNED(array)
            for d in range(source.ndim):
                source.shape[d], source.strides[d] = cnp.PyArray_DIM(array, d), cnp.PyArray_STRIDE(array, d)
        else:
            code, source.ndim = type_code(value.dtype if scales is None else scales.storage), len(value.shape)
            if source.ndim > 64 or max(value.shape, default=0) >> 63:
                raise ValueError(f"no array can be as large as {value}: NumPy's limits are 64 axes and 2^63 bytes")
            for d in range(source.ndim):
                source.shape[d] = value.shape[d]
        source.code, source.swapped, source.channel_axis = code & 15, code > 15, -1
        if scales is not None:
            self.held.append(scales)
            source.channel_axis = scales.channel_axis(source.shape, source.ndim)
            source.scales = <const float*><const char*>scales.scales
            source.zeros = <const int64_t*><const char*>scales.zeros
        return 0

    cdef int set_shape(self, int ndim) except -1:
        """That of `extents`."""
        self.view = View(NULL, ndim, &self.extents[0], &self.order[0], 0, True, True)
        return 0

    cdef int follow_order(self, const Source* source) except -1:
        """A new result gets the order that this operand has in memory."""
        cdef Py_ssize_t stride, slower = 0
        cdef int d, added = source.ndim - self.view.ndim
        for d in range(self.view.ndim):
            stride = self.order[d] = magnitude(source.strides[added + d]) if source.shape[added + d] > 1 else 0
            self.view.contiguous &= not slower or stride <= slower
            slower = stride or slower
        return 0

    cdef int require_fit(self, str name, value) except -1:
        cdef View view
        if type(value) is QuantizedArray:
            value = value._data
        if cnp.PyArray_CheckExact(value):
            view_array(&view, <cnp.ndarray>value)
            if has_shape(&view, self.view.shape, self.view.ndim):
                return 0
        if value is not None:
            shape, whole = tuple(getattr(value, "shape", ())), self.shape
            if len(shape) > len(whole) or any([n not in (1, full) for n, full in zip(shape[::-1], whole[::-1])]):
                raise ValueError(f"{name} has shape {shape}, which does not fit the layer's result, of shape {whole}")
        return 0

    cdef int keep_apart(self, Source* source, const Stage* stage, bint may_be_out) except -1:
        """Points `source` at a copy if the result overlaps it. `may_be_out`: a tile reads only the rows it writes."""
        cdef const View* out = &stage.work.view[stage.code.operands]
        cdef View view = View(<char*>source.data, source.ndim, &source.shape[0], &source.strides[0], 0, True, True)
        cdef int d, size = size_of_code(source.code), added = source.ndim - out.ndim
        cdef Extent read = extent_of(&view, size), written = extent_of(out, stage.code.slots[stage.code.operands].size)
        if stage.is_planned or not source.data or read.high <= written.low or written.high <= read.low:
            return 0
        may_be_out &= source.data == out.data and size == stage.code.slots[stage.code.operands].size
        for d in range(out.ndim if may_be_out else 0):
            may_be_out &= source.shape[added + d] == out.shape[d]
            may_be_out &= out.shape[d] == 1 or source.strides[added + d] == out.strides[d]
        if may_be_out or 0 in shape_of(source.shape, source.ndim):
            return 0
        array = borrowed_array(&view, size)
        if not np.may_share_memory(array, borrowed_array(out, stage.code.slots[stage.code.operands].size), 1000):
            return 0
        copy = array.copy()
        self.held.append(copy)
        source.data, source.aligned = cnp.PyArray_BYTES(copy), True
        for d in range(source.ndim):
            source.strides[d] = cnp.PyArray_STRIDE(copy, d) if source.strides[d] else 0
        return 0
