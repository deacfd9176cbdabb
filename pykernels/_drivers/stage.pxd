# Whether a kernel can stand for the epilogue of a tile, and the planes that it then reads and writes.
from libc.math cimport INFINITY

from pykernels._drivers.code cimport StageSlots
from pykernels._drivers.tile cimport Worker
from pykernels._kernels.chunks.call cimport Plane
from pykernels._kernels.gemm.call cimport OutputStage


cdef inline bint take_plane(Plane* plane, const Worker* w, int slot) noexcept nogil:
    # False if it has one value a row, which the kernel cannot read.
    plane[0] = w.plane[slot] if slot >= 0 else Plane(NULL, 0, 1)
    return plane.stride


cdef inline double bound_at(const Worker* w, int slot, double otherwise) noexcept nogil:
    if slot < 0:
        return otherwise
    return (<float*>w.plane[slot].data)[0] if w.code.slots[slot].size == 4 else (<double*>w.plane[slot].data)[0]


cdef inline bint open_stage(OutputStage* stage, const Worker* w) noexcept nogil:
    cdef const StageSlots* slots = &w.code.stage
    if not w.code.has_stage:
        return False
    stage.clamps, stage.low, stage.high = slots.clamps, bound_at(w, slots.low, 0), bound_at(w, slots.high, INFINITY)
    return (
        take_plane(&stage.out, w, w.code.operands) and take_plane(&stage.after, w, slots.after)
        and take_plane(&stage.before[0], w, slots.before[0]) and take_plane(&stage.before[1], w, slots.before[1])
    )
