from pykernels._arrays.axes cimport MAX_DIMS
from pykernels._drivers.layer cimport Driver, LayerCall
from pykernels._drivers.tile cimport Worker
from pykernels._kernels.input cimport Input, Row
from pykernels._kernels.windows.call cimport AXES, DEPTH, HEIGHT, WIDTH, Box, Slide


cdef struct Images:
    # x and the layout both have the outer axes of the batch, then the AXES, and then channels.
    LayerCall* layer
    Input x
    int outer
    int axes[MAX_DIMS]  # the call's, for each of those
    Slide slides[AXES]
    # How a patch is made.
    int size            # of an item: 1 for the stored bytes, or that of the reals
    bint in_place
    bint pads           # else padding is left unwritten
    int multiple        # a box's height and width are rounded up to this


cdef int open_images(Images* images, Driver driver, LayerCall* call, int axis, int spatial) except -1
cdef int read_slides(Slide* slides, tuple spatial) except -1
cdef void lay_out_images(Images* images, const Slide* slides, Py_ssize_t groups, Py_ssize_t outputs) noexcept
cdef Py_ssize_t choose_box(Images* images, Py_ssize_t most, Py_ssize_t channels, double nanoseconds) except -1
cdef Py_ssize_t patch_bytes(const Images* images, Py_ssize_t channels) noexcept nogil
cdef Row open_box(Box* box, const Images* images, const Worker* w) noexcept nogil
cdef void find_patch(
    Box* box, const Images* images, Row row, Py_ssize_t first_channel, Py_ssize_t channels, char* scratch, bint fills
) noexcept nogil


cdef inline Py_ssize_t count_taps(const Slide* slides) noexcept nogil:
    return slides[DEPTH].window * slides[HEIGHT].window * slides[WIDTH].window


cdef inline double count_pixels(const Images* images) noexcept nogil:
    # The output pixels of the whole call.
    cdef double count = 1
    cdef int d
    for d in range(images.outer + AXES):
        count *= images.layer.layout.shape[d]
    return count
