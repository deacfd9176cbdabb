from pykernels._kernels.panels cimport PANEL, Panels, bytes_of, scale_bytes


cdef class Packed:
    # The base of `PackedWeights`, which owns the memory.
    cdef Panels panels
    cdef object memory, lone_rows
    cdef readonly dict _layouts  # other forms of these weights, which some calls need
    cdef readonly dict _phases   # the convolution driver's, by the kind of call
    cdef readonly bint is_plain_integer  # it was packed from plain int8 or uint8


cdef inline char* lane_at(const Panels* panels, Py_ssize_t output, Py_ssize_t input) noexcept nogil:
    cdef Py_ssize_t row = bytes_of(panels.storage, input & -panels.storage.inputs_a_lane)
    return <char*>panels.data + output // PANEL * panels.panel_bytes + row + output % PANEL * panels.storage.lane_bytes


cdef inline char* group_scale_at(const Panels* panels, Py_ssize_t output, Py_ssize_t input) noexcept nogil:
    cdef Py_ssize_t lane = (output // PANEL * panels.groups + input // panels.group) * PANEL + output % PANEL
    return <char*>panels.group_scales + lane * scale_bytes(panels.storage)
