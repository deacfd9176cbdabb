"""Reads a layer's operands as real values. The same chunk kernels do it as in any other call."""
cimport cython
from libc.stdint cimport int64_t, uint64_t

from pykernels._arrays.axes cimport has_axis
from pykernels._arrays.codes cimport item_size
from pykernels._drivers.code cimport SCALAR, Code, Instruction
from pykernels._drivers.copy cimport copy_items
from pykernels._drivers.work cimport broadcast_strides
from pykernels._kernels.chunks.call cimport KernelCall, Plane
from pykernels._kernels.input cimport Row, moved

from .._arrays.scales import PARTS
from .._arrays.types import NAMES


cdef enum:
    RUN_ITEMS = 512  # items that pass through the stack at a time


@cython.final
cdef class Decoder:
    """From the `Type` of an operand to another. `listing` is a chain: each kernel reads the result of the last.

    Its further operands are the `parts` of the `QuantType`, each a name and a type.
    """

    def __init__(self, stored, str to, listing, parts):
        self.routine, self.parts = Routine(listing), tuple([PARTS.index(part) for part in parts])
        self.stored_code, self.real_code = NAMES.index(stored.dtype), NAMES.index(to)
        self.is_plain = not (stored.swapped or stored.quant)

    cdef int open(self, Input* x, const View* view, int ndim, Scales scales, int channel_axis) except -1:
        """Fills `x` in, with `ndim` axes. `channel_axis` counts back from the last, and matters only with scales."""
        cdef int d, k, own = view.ndim
        x.data, x.ndim, x.code, x.is_aligned = view.data, ndim, self.stored_code, view.aligned
        x.decode, x.decoder, x.scales, x.channel_axis = decode, &self.routine.code, NULL, -1
        broadcast_strides(view, ndim, x.strides)
        for d in range(ndim - 1, -1, -1):
            x.shape[d] = 1
            if own and not has_axis(view.skipped, d, ndim):
                own -= 1
                x.shape[d] = view.shape[own]
        x.is_copied = self.is_plain and self.stored_code == self.real_code
        x.is_plain = self.is_plain and view.aligned and x.strides[ndim - 1] == item_size(x.code)
        x.is_real = x.is_plain and x.is_copied
        if scales is not None:
            x.scales, x.zeros = <const float*><const char*>scales.scales, <const int64_t*><const char*>scales.zeros
            x.channel_axis = ndim - 1 - channel_axis if scales.channels > 1 else -1
            for k in range(len(self.parts)):
                part = scales.part(self.parts[k])  # `scales` keeps it alive
                x.parts[k] = part
        return 0


cdef inline void decode_run(
    const Input* x, Row row, int axis, Py_ssize_t rows, Py_ssize_t first, Py_ssize_t count, Plane to, bint gathers
) noexcept nogil:
    cdef const Code* code = <const Code*>x.decoder
    cdef Py_ssize_t r, stride = x.strides[x.ndim - 1], size = code.slots[0].size
    cdef bint channels_along_row = x.channel_axis == x.ndim - 1
    cdef Plane value = Plane(<char*>row.data + first * stride, x.strides[axis], 1)
    cdef uint64_t[2][RUN_ITEMS] temporaries
    cdef const Instruction* instruction
    cdef KernelCall call
    cdef int i, k, slot, last = code.path_start[1] - 1
    if gathers:
        for r in range(rows):
            copy_items(<char*>temporaries[1] + r * count * size, value.data + r * value.pitch, stride, count, size)
        value = Plane(<char*>temporaries[1], count * size, 1)
    call.rows, call.width, call.stream, call.next_stride = rows, count, False, 0
    for i in range(last + 1):
        instruction = &code.instructions[i]
        for k in range(instruction.arity):
            slot = instruction.arg[k]
            call.arg[k], size = value, code.slots[slot].size
            if 0 < slot < code.operands:  # scales or zero points
                call.arg[k].data = <char*>x.parts[slot - 1] + (first if channels_along_row else row.channel) * size
                call.arg[k].pitch, call.arg[k].stride = size if axis == x.channel_axis else 0, channels_along_row
            elif code.slots[slot].level == SCALAR:
                call.arg[k] = Plane(<char*>code.constants[slot], 0, 0)
        value = to if i == last else Plane(<char*>temporaries[i % 2], count * code.slots[instruction.out].size, 1)
        call.ahead[0] = call.ahead[1] = call.out = value
        instruction.kernel(&call)


cdef void decode(
    const Input* x, Row row, int axis, Py_ssize_t rows, Py_ssize_t first, Py_ssize_t count, void* to, Py_ssize_t pitch
) noexcept nogil:
    # The kernels run in the caller's floating-point mode.
    cdef const Code* code = <const Code*>x.decoder
    cdef Py_ssize_t r, done, at_once, stride = x.strides[x.ndim - 1], size = code.slots[code.operands].size
    cdef bint gathers = not x.is_aligned or stride != code.slots[0].size and count > 1
    if not count:
        return
    if x.is_copied and (gathers or count == 1):
        for r in range(rows):
            copy_items(<char*>to + r * pitch, moved(x, row, axis, r).data + first * stride, stride, count, size)
    elif code.single and not gathers:
        decode_run(x, row, axis, rows, first, count, Plane(<char*>to, pitch, 1), False)
    else:
        at_once = 1 if rows == 1 else max(RUN_ITEMS // count, 1)
        for r from 0 <= r < rows by at_once:
            for done from 0 <= done < count by RUN_ITEMS:
                decode_run(
                    x, moved(x, row, axis, r), axis, min(rows - r, at_once), first + done,
                    min(count - done, <Py_ssize_t>RUN_ITEMS), Plane(<char*>to + r * pitch + done * size, pitch, 1),
                    gathers,
                )
