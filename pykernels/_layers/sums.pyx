"""`x @ weights.T`, as the operand of a layer's output stage."""
cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t, uintptr_t

from pykernels._arrays.panels cimport BYTES, DOUBLE
from pykernels._arrays.scales cimport Scales
from pykernels._call.resolve cimport type_code
from pykernels._call.views cimport Extent, extent_of, has_shape, shape_of, view_array
from pykernels._drivers.code cimport MAX_SLOTS, Scalar
from pykernels._drivers.engine cimport Routine, run_prologue
from pykernels._drivers.matmul cimport describe_layer, run_layer
from pykernels._drivers.work cimport View
from pykernels._products.tile cimport Widen

from .._arrays.quantized import QuantizedArray
from .._runtime.imports import import_late
from .._runtime.targets import features, on_change, target

cnp.import_array()

cdef enum:  # places in NAMES
    INT8 = 1
    UINT8 = 5
    FLOAT16 = 9
    FLOAT32 = 10
    FLOAT64 = 11
    WIDE_TYPES = 0b100110011000  # as bits: float64, and the integers that float32 does not hold

cdef Py_ssize_t[MAX_DIMS] NO_STRIDES
cdef dict kernels = {}
on_change.append(kernels.clear)


cdef tuple kernel_for(str kind):
    # Its address, that of `widen`, and its name.
    found = kernels.get(kind)
    if found is None:
        name = f"{target()}_products{64 if kind == 'float64' else 32}"
        name = features()[0] if kind == "bytes" and features() else name
        module, single = (import_late(f"pykernels._targets.{each}") for each in (name, f"{target()}_products32"))
        address = module.SUMS_OF_BYTES if kind == "bytes" else module.SUMS_OF_REALS
        found = kernels[kind] = address, single.WIDEN, name if name in features() else kind
    return found


@cython.final
cdef class Sums(Computed):
    @property
    def shape(self):
        return shape_of(self.extents, self.view.ndim)

    @property
    def ndim(self):
        return self.view.ndim

    cdef int read_inputs(self, x, Packed weights) except -1:
        """`x` is an array, a `QuantizedArray` or a `Spec`."""
        cdef Scales scales = x.dtype if isinstance(x.dtype, Scales) else None
        cdef int d, code, ndim
        self.weights, self.layer.weights, self.scales = weights, &weights.panels, scales
        array = x._data if type(x) is QuantizedArray else x
        if cnp.PyArray_CheckExact(array):
            code, ndim = type_code((<cnp.ndarray>array).descr), cnp.PyArray_NDIM(array)
            for d in range(ndim):
                self.extents[d] = cnp.PyArray_DIM(array, d)
        else:
            code, ndim = type_code(x.dtype if scales is None else scales.storage), len(x.shape)
            if ndim > 64:
                raise ValueError(f"no array can be as large as {x}: NumPy's limit is 64 axes")
            for d in range(ndim):
                self.extents[d] = x.shape[d]
        if not ndim or self.extents[ndim - 1] != weights.panels.inputs:
            transposed = ndim and self.extents[ndim - 1] == weights.panels.outputs
            raise ValueError(
                f"x has shape {x.shape}, but the weights, of shape {weights.shape}, take {weights.panels.inputs} "
                f"inputs along its last axis. "
                f"They are (outputs, inputs){', and look transposed: pass weight.T' * transposed}."
            )
        self.layer.x.ndim, self.layer.x.shape, self.layer.x.channel_axis = ndim, self.extents, -1
        self.layer.x.code, self.layer.x.swapped = code & 15, code > 15
        if scales is not None:
            self.layer.x.channel_axis = scales.channel_axis(self.extents, ndim)
            self.layer.x.scales = <const float*><const char*>scales.scales
            self.layer.x.zeros = <const int64_t*><const char*>scales.zeros
        if cnp.PyArray_CheckExact(array):
            self.view_inputs(array)
        self.extents[ndim - 1] = weights.panels.outputs  # the kernels read only x's other lengths
        self.view = View(NULL, ndim, &self.extents[0], &NO_STRIDES[0], 0, True, True)
        return 0

    cdef int view_inputs(self, array) except -1:
        cdef int d
        self.x, self.layer.x.data, self.layer.x.strides = array, cnp.PyArray_BYTES(array), self.x_strides
        self.layer.x.aligned = cnp.PyArray_ISALIGNED(array)
        for d in range(self.layer.x.ndim):
            self.x_strides[d] = cnp.PyArray_STRIDE(array, d)
        return 0

    cdef bint has_byte_operands(self) noexcept:
        return self.layer.x.code in (INT8, UINT8) and self.layer.weights.storage >= BYTES

    cdef bint is_exact(self) noexcept:
        """Whether x and the weights are such integers, with one scale for each sum."""
        cdef bint has_one_scale = self.layer.x.channel_axis != self.layer.x.ndim - 1 and not self.layer.weights.group
        return has_one_scale and self.has_byte_operands()

    cdef int choose_kernel(self, bint rounds, bint wide) except -1:
        """`wide` asks for sums in float64."""
        self.layer.rounds = rounds and self.layer.x.code >= FLOAT16 and self.layer.weights.storage >= BYTES
        if self.layer.rounds or self.is_exact():
            wide, self.layer.input_bytes, kind = wide and not self.layer.weights.group, 2, "bytes"
        else:
            wide = wide or self.layer.weights.storage == DOUBLE or WIDE_TYPES >> self.layer.x.code & 1
            self.layer.input_bytes, kind = 8 if wide else 4, "float64" if wide else "float32"
        self.layer.sum_bytes, self.code = 8 if wide else 4, FLOAT64 if wide else FLOAT32
        address, widen, self.kernel = kernel_for(kind)
        self.make_sums, self.layer.widen = <Product><uintptr_t>address, <Widen><uintptr_t>widen
        return 0

    cdef int require_shape(self, const Work* work) except -1:
        if not has_shape(&self.view, work.shape, work.ndim):
            raise ValueError(
                f"the layer's result has shape {self.shape}, but the activation's arrays would make it "
                f"{shape_of(work.shape, work.ndim)}: they must broadcast to it"
            )
        return 0

    cdef int run(self, Routine routine, Work* work, uint64_t places) except -1:
        cdef Scalar[MAX_SLOTS] scalars
        cdef int result = routine.code.operands
        cdef View x
        self.require_shape(work)
        if not work.size:
            return 0
        if self.x is None:
            raise TypeError("a Spec has no values, so only plan takes it: pass an array")
        view_array(&x, self.x)
        cdef Extent read = extent_of(&x, cnp.PyArray_ITEMSIZE(self.x))
        cdef Extent written = extent_of(&work.view[result], routine.code.slots[result].size)
        if read.low < written.high and written.low < read.high:  # each strip reads whole rows
            self.view_inputs(self.x.copy())
        cdef int flags = run_prologue(&routine.code, work, scalars)
        return flags | run_layer(&self.layer, self.make_sums, &routine.code, work, scalars, places)

    cdef tuple describe(self, Routine routine, Work* work):
        self.require_shape(work)
        return f"matmul({self.kernel})", *(describe_layer(&self.layer, &routine.code, work) if work.size else (1, 0))
