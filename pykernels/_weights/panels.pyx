"""The memory of packed weights. `_kernels/panels.pxd` gives the layout, and packing.pyx fills it."""
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uint8_t, uintptr_t

from pykernels._kernels.panels cimport GROUP_MULTIPLE, INPUT_MULTIPLE, Storage
from pykernels._kernels.storages cimport STORAGES, storage_at

from collections import namedtuple
from math import prod

import numpy as np

from .._arrays.types import NAMES

cnp.import_array()

StorageInfo = namedtuple("StorageInfo", "position zero lane_bytes scale_bytes largest")


cdef dict table_by_name():
    rows = {}
    for index in range(STORAGES):
        storage = storage_at(index)
        name = (*NAMES, "int4")[storage.code]
        rows[name] = StorageInfo(index, storage.zero, storage.lane_bytes, scale_bytes(storage), storage.largest)
    return rows | {"uint8": rows["int8"]._replace(zero=0)}  # it differs only in its zero points


TABLE = table_by_name()
LARGEST_GROUP = 1 << 30
PANEL_OUTPUTS = PANEL
RANKS = range(2, 6)  # a window has up to three axes

cdef enum:
    ALIGNMENT = 64


cdef object panel_size(Storage storage, inputs):
    return (inputs + -inputs % INPUT_MULTIPLE) * bytes_of(storage, 1)


cdef tuple sizes_of(Storage storage, outputs, inputs, group):
    # In Python's integers, which cannot overflow.
    lanes = outputs + -outputs % PANEL
    data = lanes // PANEL * panel_size(storage, inputs)
    if not storage.zero:
        return data, 0, 0, 0, 0
    groups = -(-inputs // group) if group else 0
    return data, lanes * groups * scale_bytes(storage), lanes * 4, lanes, 0 if group else lanes * 8


def part_sizes(str storage not None, Py_ssize_t outputs, Py_ssize_t inputs, Py_ssize_t group):
    """The bytes in `data`, `group_scales`, `scale`, `zero` and `total`, which lie in this order."""
    cdef Storage layout = storage_at(TABLE[storage].position)
    if outputs < 0 or inputs < 0:
        raise ValueError(f"packed weights cannot have the shape {(outputs, inputs)}")
    if group and (not layout.zero or group % GROUP_MULTIPLE or not 0 < group <= LARGEST_GROUP):
        raise ValueError(f"{storage} weights cannot have groups of {group}")
    return sizes_of(layout, outputs, inputs, group)


cdef const Panels* filled(Packed packed) except NULL:
    if not packed.panels.data:
        raise ValueError("these PackedWeights hold nothing: make them with pack")
    return &packed.panels


cdef class Packed:
    """The base of `PackedWeights`. It allocates the panels once, and leaves them to be filled."""

    def __init__(self, str storage not None, tuple shape not None, Py_ssize_t group, bint is_plain_integer):
        if len(shape) not in RANKS:
            raise ValueError(f"packed weights cannot have the shape {shape}")
        cdef Py_ssize_t outputs = shape[0], inputs = prod(shape[1:])
        cdef tuple sizes = part_sizes(storage, outputs, inputs, group)
        cdef cnp.ndarray memory = np.empty(ALIGNMENT + sum(sizes), np.uint8)  # NumPy asks for huge pages
        cdef char* data = <char*>cnp.PyArray_DATA(memory)
        cdef Panels panels
        data += -<uintptr_t>data & (ALIGNMENT - 1)
        panels.storage = storage_at(TABLE[storage].position)
        panels.outputs, panels.inputs, panels.group = outputs, inputs, group
        panels.data, panels.panel_bytes, panels.has_zero_points = data, panel_size(panels.storage, inputs), False
        panels.groups = (inputs + group - 1) // group if group else 0
        panels.group_scales = data + <Py_ssize_t>sizes[0]
        panels.scale = <const float*>(panels.group_scales + <Py_ssize_t>sizes[1])
        panels.zero = <const uint8_t*>panels.scale + <Py_ssize_t>sizes[2]
        panels.total = <const double*>(panels.zero + <Py_ssize_t>sizes[3])
        panels.has_small_pairs = panels.has_one_scale = False
        panels.owner, panels.ndim = <PyObject*>self, len(shape)
        for d in range(panels.ndim):
            panels.shape[d] = shape[d]
        panels.lone_row[0] = panels.lone_row[1] = NULL
        panels.read_at = 0
        if self.panels.data:
            raise AttributeError("PackedWeights cannot be changed; pack new ones")
        self.memory, self.panels, self.is_plain_integer = memory, panels, is_plain_integer
        self._layouts, self._phases = {}, {}

    def _keep_lone_row(self, row):
        """In a panel, one output's weights lie a whole row of lanes apart."""
        if self.lone_rows is None and len(row) == filled(self).inputs:
            with np.errstate(all="ignore"):  # the float32 values of float64 weights are never used
                self.lone_rows = row.astype(np.float32), row.astype(np.float64)
            for i in range(2):
                self.panels.lone_row[i] = <const char*>cnp.PyArray_DATA(self.lone_rows[i])

    @property
    def shape(self):
        """(outputs, inputs), and then the window if they have one."""
        return tuple([self.panels.shape[d] for d in range(filled(self).ndim)])

    @property
    def _address(self):
        """Of the `Panels`, for a driver."""
        return <uintptr_t>filled(self)

    @property
    def _has_one_scale(self):
        return filled(self).has_one_scale

    @property
    def group(self):
        """How many inputs share a scale. None where there is one scale for each output, or none."""
        return filled(self).group or None

    @property
    def nbytes(self):
        """The memory that they take, with scales and padding."""
        sizes = sizes_of(filled(self).storage, self.panels.outputs, self.panels.inputs, self.panels.group)
        return sum(sizes) + sum([row.nbytes for row in self.lone_rows or ()])

    def _parts(self):
        """Read-only views of the bytes that `part_sizes` counts."""
        cdef const Panels* panels = filled(self)
        cdef Py_ssize_t size, start = panels.data - <const char*>cnp.PyArray_DATA(self.memory)
        whole, parts = memoryview(self.memory).toreadonly(), []
        for size in sizes_of(panels.storage, panels.outputs, panels.inputs, panels.group):
            parts.append(np.frombuffer(whole, np.uint8, size, start))
            start += size
        return parts
