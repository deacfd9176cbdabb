"""`x @ weights.T`, as the operand of a layer's output stage."""
cimport cython
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy

from pykernels._arrays.codes cimport FLOAT16_CODE, FLOAT32_CODE, FLOAT64_CODE, INT8_CODE, UINT8_CODE, exceeds_float32
from pykernels._arrays.panels cimport BYTES, DOUBLE
from pykernels._call.views cimport has_shape, shape_of
from pykernels._drivers.staged cimport Stage, drive_layer
from pykernels._layers.made cimport kernels_of
from pykernels._products.tile cimport Widen

from .._runtime.imports import import_late
from .._runtime.targets import features, on_change

cdef dict kernels = {}
on_change.append(kernels.clear)


cdef tuple kernel_for(str kind):
    # Its address, that of `widen`, and its driver's name.
    found = kernels.get(kind)
    if found is None:
        module, name = kernels_of("products", kind == "float64"), kind
        if kind == "bytes" and features():
            (name,) = features()
            module = import_late(f"pykernels._targets.{name}")
        address = module.SUMS_OF_BYTES if kind == "bytes" else module.SUMS_OF_REALS
        found = kernels[kind] = address, kernels_of("products", False).WIDEN, f"matmul({name})"
    return found


@cython.final
cdef class Sums(Made):
    cdef int read_inputs(self, x, Packed weights) except -1:
        self.read(&self.layer.x, x)
        self.held.append(weights)
        self.layer.weights = &weights.panels
        cdef int ndim = self.layer.x.ndim
        if not ndim or self.layer.x.shape[ndim - 1] != weights.panels.inputs:
            transposed = ndim and self.layer.x.shape[ndim - 1] == weights.panels.outputs
            raise ValueError(
                f"x has shape {x.shape}, but the weights, of shape {weights.shape}, take {weights.panels.inputs} "
                f"inputs along its last axis. "
                f"They are (outputs, inputs){', and look transposed: pass weight.T' * transposed}."
            )
        memcpy(self.extents, self.layer.x.shape, ndim * sizeof(Py_ssize_t))
        self.extents[ndim - 1] = weights.panels.outputs
        return self.set_shape(ndim)

    cdef bint has_byte_operands(self) noexcept:
        return self.layer.x.code in (INT8_CODE, UINT8_CODE) and self.layer.weights.storage >= BYTES

    cdef bint is_exact(self) noexcept:
        """Whether x and the weights are such integers, with one scale for each sum."""
        cdef bint has_one_scale = self.layer.x.channel_axis != self.layer.x.ndim - 1 and not self.layer.weights.group
        return has_one_scale and self.has_byte_operands()

    cdef int choose_kernel(self, bint rounds, bint wide) except -1:
        """`wide` asks for sums in float64."""
        self.layer.rounds = rounds and self.layer.x.code >= FLOAT16_CODE and self.layer.weights.storage >= BYTES
        if self.layer.rounds or self.is_exact():
            wide, self.layer.input_bytes, kind = wide and not self.layer.weights.group, 2, "bytes"
        else:
            wide = wide or self.layer.weights.storage == DOUBLE or exceeds_float32(self.layer.x.code)
            self.layer.input_bytes, kind = 8 if wide else 4, "float64" if wide else "float32"
        self.layer.sum_bytes, self.code = 8 if wide else 4, FLOAT64_CODE if wide else FLOAT32_CODE
        address, widen, self.driver = kernel_for(kind)
        self.make_sums, self.layer.widen = <Product><uintptr_t>address, <Widen><uintptr_t>widen
        return 0

    cdef int drive(self, Stage* stage) except -1:
        if not has_shape(&self.view, stage.work.shape, stage.work.ndim):
            raise ValueError(
                f"the layer's result has shape {self.shape}, but the activation's arrays would make it "
                f"{shape_of(stage.work.shape, stage.work.ndim)}: they must broadcast to it"
            )
        if not stage.work.size:
            return 0
        self.keep_apart(&self.layer.x, stage, False)
        return drive_layer(&self.layer, self.make_sums, stage)
