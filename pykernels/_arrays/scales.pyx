"""The numbers of a `QuantType`, in memory that cannot change, and in the forms that kernels take."""
cimport numpy as cnp
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from pykernels._runtime.machine cimport get_mode, restore_mode, want_mode

import numpy as np

cnp.import_array()

# What `part` gives, by number.
PARTS = tuple([(name, dtype) for name in ("scale", "inverse", "zero") for dtype in ("float32", "float64")])


cdef class Scales:
    """The base of `QuantType`, which checks the numbers."""

    def __init__(self, cnp.dtype storage not None, bytes scales not None, bytes zeros not None, axis):
        cdef const float* scale = <const float*><const char*>scales
        cdef const int64_t* zero = <const int64_t*><const char*>zeros
        cdef Py_ssize_t i
        if self.storage is not None:
            raise AttributeError("a QuantType cannot be changed; make a new one")
        self.scales, self.zeros, self.axis, self.parts = scales, zeros, axis, [None] * len(PARTS)
        self.channels, self.least = min(len(scales) // 4, len(zeros) // 8), INFINITY
        for i in range(self.channels):
            self.least, self.most = min(self.least, scale[i]), max(self.most, scale[i])
            self.zero_varies |= zero[i] != zero[0]
            self.has_zero_point |= zero[i] != 0
        self.scale = np.frombuffer(scales, np.float32)
        if axis is None:
            self.scale, self.zero_point = self.scale[0], zero[0]
        else:
            self.zero_point = np.frombuffer(zeros, np.int64)
        self.storage = storage

    def __eq__(self, other):
        return isinstance(other, Scales) and self.equals(other)

    def __hash__(self):
        return hash((self.storage, self.scales, self.zeros, self.axis))

    def _check_channels(self, tuple shape):
        cdef Py_ssize_t[64] extents  # NumPy's most
        cdef int d, ndim = min(len(shape), 64)
        for d in range(ndim):
            extents[d] = shape[d]
        self.channel_axis(extents, ndim)

    cdef bint equals(self, Scales other) noexcept:
        return self is other or (
            self.scales == other.scales and self.zeros == other.zeros and self.storage == other.storage
            and self.axis == other.axis
        )

    cdef int channel_axis(self, const Py_ssize_t* shape, int ndim) except -2:
        """Which axis of an array of this shape has the channels; -1 for none."""
        if self.axis is None:
            return -1
        if not -ndim <= self.axis < ndim:
            raise np.exceptions.AxisError(self.axis, ndim)
        cdef int d, axis = (<int>self.axis + ndim) % ndim
        if shape[axis] != self.channels:
            given = tuple([shape[d] for d in range(ndim)])
            raise ValueError(f"the type has {self.channels} channels along axis {self.axis}, but the shape is {given}")
        return axis

    cdef bytes part(self, int which):
        if self.parts[which] is not None:
            return <bytes>self.parts[which]
        cdef bytes part = bytes(max(self.channels, 1) * (8 if which % 2 else 4))
        cdef const float* scale = <const float*><const char*>self.scales
        cdef const int64_t* zero = <const int64_t*><const char*>self.zeros
        cdef char* values = part
        cdef uint64_t mode = get_mode(), before = mode
        cdef Py_ssize_t i
        cdef double value
        want_mode(&mode, False)
        for i in range(self.channels):
            value = scale[i] if which < 2 else 1.0 / scale[i] if which < 4 else <double>zero[i]
            if which % 2:
                (<double*>values)[i] = value
            else:
                (<float*>values)[i] = value
        restore_mode(before)
        if self.parts[which] is None:  # a call in another thread may be reading the one that is there
            self.parts[which] = part
        return <bytes>self.parts[which]
