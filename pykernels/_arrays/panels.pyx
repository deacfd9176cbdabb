"""The memory of packed weights. panels.pxd gives the layout, and `_layers/packing.pyx` fills it."""
cimport numpy as cnp
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from libc.stdint cimport uintptr_t

import numpy as np

cnp.import_array()

# Each storage's layout, by its public name.
LAYOUTS = {
    "float32": SINGLE, "float64": DOUBLE, "float16": HALF, "bfloat16": BRAIN, "int8": BYTES, "uint8": BYTES,
    "int4": NIBBLES,
}
LARGEST_GROUP = 1 << 30

cdef enum:
    ALIGNMENT = 64


cdef object panel_size(Storage storage, inputs):
    return (inputs + -inputs % INPUT_MULTIPLE) // inputs_a_step(storage) * PANEL * lane_bytes(storage)


cdef tuple sizes_of(Storage storage, outputs, inputs, group):
    # In Python's integers, which cannot overflow.
    lanes = outputs + -outputs % PANEL
    data = lanes // PANEL * panel_size(storage, inputs)
    if storage != BYTES and storage != NIBBLES:
        return data, 0, 0, 0, 0
    groups = -(-inputs // group) if group else 0
    return data, lanes * groups * (4 if storage == BYTES else 2), lanes * 4, lanes, 0 if group else lanes * 8


def part_sizes(str storage not None, Py_ssize_t outputs, Py_ssize_t inputs, Py_ssize_t group):
    """The bytes in `data`, `group_scales`, `scale`, `zero` and `total`, which lie in this order."""
    cdef Storage layout = LAYOUTS[storage]
    if outputs < 0 or inputs < 0:
        raise ValueError(f"packed weights cannot have the shape {(outputs, inputs)}")
    if group and (layout != BYTES and layout != NIBBLES or group % 32 or not 0 < group <= LARGEST_GROUP):
        raise ValueError(f"{storage} weights cannot have groups of {group}")
    return sizes_of(layout, outputs, inputs, group)


cdef inline PyObject** owner_of(const uint8_t* data) noexcept:
    # The array that holds the memory is noted just before the data. NumPy's allocator asks for huge pages.
    return <PyObject**>data - 1


cdef const Panels* made(Packed packed) except NULL:
    if not packed.panels.data:
        raise ValueError("these PackedWeights hold nothing: make them with pack")
    return &packed.panels


cdef class Packed:
    """The base of `PackedWeights`. It allocates the panels once, and leaves them to be filled."""

    def __init__(
        self, str storage not None, Py_ssize_t outputs, Py_ssize_t inputs, Py_ssize_t group, bint is_plain_integer
    ):
        cdef tuple sizes = part_sizes(storage, outputs, inputs, group)
        cdef cnp.ndarray memory = np.empty(2 * ALIGNMENT + sum(sizes), np.uint8)
        cdef uint8_t* data = <uint8_t*>cnp.PyArray_DATA(memory) + ALIGNMENT
        cdef Panels panels
        data += -<uintptr_t>data & (ALIGNMENT - 1)
        panels.storage, panels.outputs, panels.inputs, panels.group = LAYOUTS[storage], outputs, inputs, group
        panels.data, panels.panel_bytes, panels.has_zero_points = data, panel_size(panels.storage, inputs), False
        panels.groups = (inputs + group - 1) // group if group else 0
        panels.group_scales = data + <Py_ssize_t>sizes[0]
        panels.scale = <const float*>(panels.group_scales + <Py_ssize_t>sizes[1])
        panels.zero = <const uint8_t*>panels.scale + <Py_ssize_t>sizes[2]
        panels.total = <const double*>(panels.zero + <Py_ssize_t>sizes[3])
        if self.panels.data:
            raise AttributeError("PackedWeights cannot be changed; pack new ones")
        Py_INCREF(memory)
        owner_of(data)[0] = <PyObject*>memory
        self.panels, self.is_plain_integer = panels, is_plain_integer

    def __dealloc__(self):
        if self.panels.data:
            Py_XDECREF(owner_of(self.panels.data)[0])

    @property
    def shape(self):
        """(outputs, inputs)."""
        return made(self).outputs, self.panels.inputs

    @property
    def group(self):
        """How many inputs share a scale. None where there is one scale for each output, or none."""
        return made(self).group or None

    @property
    def nbytes(self):
        """The memory that they take, with scales and padding."""
        return sum(sizes_of(made(self).storage, self.panels.outputs, self.panels.inputs, self.panels.group))

    def _parts(self):
        """Read-only views of the bytes that `part_sizes` counts."""
        cdef const Panels* panels = made(self)
        cdef cnp.ndarray memory = <cnp.ndarray>owner_of(panels.data)[0]
        cdef Py_ssize_t size, start = panels.data - <const uint8_t*>cnp.PyArray_DATA(memory)
        whole, parts = memoryview(memory).toreadonly(), []
        for size in sizes_of(panels.storage, panels.outputs, panels.inputs, panels.group):
            parts.append(np.frombuffer(whole, np.uint8, size, start))
            start += size
        return parts
