# Where things lie in the panels.

cdef enum:
    BLOCK = 32       # every group is made of blocks of this many inputs
    STRIP = 4        # outputs that are packed together, one in each lane of a baseline vector
    STEP_BYTES = 64  # where a lane has 32 bits


cdef inline Py_ssize_t padded(Py_ssize_t inputs) noexcept nogil:
    return (inputs + INPUT_MULTIPLE - 1) // INPUT_MULTIPLE * INPUT_MULTIPLE


cdef inline bint is_integer(const Panels* panels) noexcept nogil:
    return panels.storage == BYTES or panels.storage == NIBBLES


cdef inline int middle(const Panels* panels) noexcept nogil:
    """The usual `zero`."""
    return 8 if panels.storage == NIBBLES else 128


cdef inline uint8_t* lane_at(const Panels* panels, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t lane = column // inputs_a_step(panels.storage) * PANEL + row % PANEL
    return <uint8_t*>panels.data + row // PANEL * panels.panel_bytes + lane * lane_bytes(panels.storage)


cdef inline uint8_t* group_scale_at(const Panels* panels, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t lane = (row // PANEL * panels.groups + column // panels.group) * PANEL + row % PANEL
    return <uint8_t*>panels.group_scales + lane * (4 if panels.storage == BYTES else 2)


cdef inline float from_brain(uint32_t half) noexcept nogil:
    cdef uint32_t word = half << 16
    cdef float value = 0
    memcpy(&value, &word, 4)
    return value


cdef inline float group_scale(const Panels* panels, const uint8_t* at, int lane) noexcept nogil:
    return (<const float*>at)[lane] if panels.storage == BYTES else from_brain((<const uint16_t*>at)[lane])
