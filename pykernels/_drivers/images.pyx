"""What the drivers of convolutions and pools share: the axes of the images, the boxes of outputs, and their patches.

A patch is x itself where a kernel can read that. Otherwise it is a copy in a thread's scratch, with channels last.
Along each axis a copy has either all the entries that the box reaches over, or, if those are more, one for each tap of
each output. So no stride and no dilation makes it large.
"""
from libc.string cimport memcpy, memset

from pykernels._arrays.axes cimport divide_up
from pykernels._drivers.copy cimport copy_box
from pykernels._drivers.layer cimport NEW_AXIS, append_axis
from pykernels._drivers.layout cimport Layout, count_tasks
from pykernels._kernels.input cimport first_row, moved
from pykernels._kernels.windows.call cimport HEIGHT, IMAGE, WIDTH, reach_of, window_start
from pykernels._runtime cimport team


cdef enum:
    MOST_PATCH_BYTES = 1 << 20  # unless one window takes more
    OVERRUN_BYTES = 64          # kernels may read a vector past a copy's end
    LONG_ROW = 48               # pixels
    FEWEST_SHARED = 12          # pixels or squares, below which a box is not cut for the threads' sake


cdef int open_images(Images* images, Driver driver, LayerCall* call, int axis, int spatial) except -1:
    """`axis` is that of the channels, and x has `spatial` axes that a window slides along."""
    cdef int d, count = 0, ndim = call.work.ndim, batch = ndim - spatial - 1
    cdef bint has_channels_first = (axis + ndim) % ndim != ndim - 1
    for d in range(batch):
        images.axes[count], count = d, count + (call.work.shape[d] > 1)
    if not count:
        images.axes[0], count = NEW_AXIS, 1
    images.layer, images.outer = call, count - 1
    for d in range(spatial - 3, spatial):
        images.axes[count], count = NEW_AXIS if d < 0 else batch + has_channels_first + d, count + 1
    images.axes[count] = batch if has_channels_first else ndim - 1
    return driver.open_along(&images.x, call, 0, images.axes, count + 1)


cdef int read_slides(Slide* slides, tuple spatial) except -1:
    """`spatial` has a tuple for each spatial axis, in the order of `Slide`'s fields."""
    cdef int a
    for a in range(AXES):
        slides[a] = Slide(1, 1, 1, 1, 0, 0, 1, 0, 1)
    for a, s in enumerate(spatial, AXES - len(spatial)):
        slides[a] = Slide(s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8])
    return 0


cdef void lay_out_images(Images* images, const Slide* slides, Py_ssize_t groups, Py_ssize_t outputs) noexcept:
    """Starts the layout anew. Its last two axes are the groups, and the `outputs` of each."""
    cdef LayerCall* call = images.layer
    cdef int a, m, k, channel_axis = images.axes[images.outer + AXES]
    memcpy(images.slides, slides, sizeof(images.slides))
    images.slides[IMAGE].size = images.slides[IMAGE].outputs = images.x.shape[images.outer]
    images.multiple, call.layout.ndim = 1, 0
    for a in range(images.outer):
        append_axis(call, images.axes[a], images.x.shape[a], 1)
    for a in range(AXES):
        append_axis(call, images.axes[images.outer + a], images.slides[a].outputs, slides[a].spacing)
    append_axis(call, channel_axis, groups, outputs)
    append_axis(call, channel_axis, outputs, 1)
    for m in range(call.epilogue.moving_count):
        k = call.epilogue.moving[m]
        call.layout.data[k] = call.work.view[k].data
        for a in range(AXES):
            if slides[a].first_output:
                stride = call.strides[k * call.work.ndim + images.axes[images.outer + a]]
                call.layout.data[k] += slides[a].first_output * stride


cdef inline Py_ssize_t covered(const Images* images, int axis, Py_ssize_t outputs) noexcept nogil:
    return outputs + images.multiple - 1 & -images.multiple if axis >= HEIGHT else outputs


cdef inline bint is_unfolded(const Slide* slide, Py_ssize_t outputs) noexcept nogil:
    return outputs * slide.window < reach_of(slide, outputs)


cdef inline Py_ssize_t count_entries(const Slide* slide, Py_ssize_t outputs) noexcept nogil:
    return min(outputs * slide.window, reach_of(slide, outputs))


cdef Py_ssize_t patch_bytes(const Images* images, Py_ssize_t channels) noexcept nogil:
    """The bytes of scratch for one box's patch."""
    cdef Py_ssize_t nbytes = channels * images.size
    cdef int a
    for a in range(AXES):
        nbytes *= count_entries(&images.slides[a], covered(images, a, images.layer.layout.box[images.outer + a]))
    return 0 if images.in_place else nbytes + OVERRUN_BYTES


cdef Py_ssize_t fill_pixels(Images* images, Py_ssize_t most) noexcept:
    # Whole axes from the width on, and then equal parts of one. Returns how many pixels or squares that makes.
    cdef Py_ssize_t* box = images.layer.layout.box + images.outer
    cdef Py_ssize_t length, count, taken = 1
    cdef int a, unit
    for a in range(WIDTH, -1, -1):
        unit = images.multiple if a >= HEIGHT else 1
        length = divide_up(images.slides[a].outputs, unit)
        count = divide_up(length, divide_up(length, max(most // taken, 1)))
        box[a], taken = min(count * unit, images.slides[a].outputs), taken * count
        most = most if count == length else 0
    return taken


cdef Py_ssize_t choose_box(Images* images, Py_ssize_t most, Py_ssize_t channels, double nanoseconds) except -1:
    """Gives the layout a box of at most so many pixels, or squares of `multiple`, and returns how many it has.

    It is smaller if its patch would be large, or if threads would be left waiting. No result may depend on it.
    """
    cdef const Layout* layout = &images.layer.layout
    cdef Py_ssize_t tasks, taken, threads = team.size_for(nanoseconds)
    cdef Slide wide = images.slides[WIDTH]
    if wide.spacing * images.slides[HEIGHT].spacing > 1 and wide.outputs >= LONG_ROW:
        most = min(most, wide.outputs)  # only one row of a phase can be written where it lies
    while True:
        taken, tasks = fill_pixels(images, most), count_tasks(layout)
        is_uneven = tasks % threads and tasks < 6 * threads and taken >= 2 * FEWEST_SHARED
        if taken == 1 or not is_uneven and patch_bytes(images, channels) <= MOST_PATCH_BYTES:
            return taken
        most = taken * 3 // 4


cdef Row open_box(Box* box, const Images* images, const Worker* w) noexcept nogil:
    """Fills `box` in for the worker's tile. Returns the first pixel of the box's first image."""
    cdef Row row = first_row(&images.x)
    cdef int a
    box.slides = &images.slides[0]
    for a in range(AXES):
        box.first[a], box.extent[a] = w.index[images.outer + a], w.extent[images.outer + a]
    for a in range(images.outer + 1):
        row = moved(&images.x, row, a, w.index[a])
    return row


cdef struct Filling:
    const Images* images
    const Box* box
    Py_ssize_t first_channel, channels
    Py_ssize_t pitch[AXES]


cdef inline void pad(const Filling* filling, Row row, Py_ssize_t pixels, char* to) noexcept nogil:
    # Stored bytes have one zero point for a whole image.
    cdef const Images* images = filling.images
    if images.pads and pixels:
        zero = images.x.zeros[row.channel] if images.size == 1 and images.x.scales else 0
        memset(to, zero, pixels * filling.pitch[WIDTH])


cdef inline void copy_pixels(const Filling* filling, Row row, Py_ssize_t pixels, char* to) noexcept nogil:
    cdef const Input* x = &filling.images.x
    cdef int size = filling.images.size, axis = x.ndim - 2
    cdef Py_ssize_t[2] extent = [pixels, filling.channels]
    cdef char* source = <char*>row.data + filling.first_channel * x.strides[axis + 1]
    if size > 1 and not x.is_copied:
        x.decode(x, row, axis, pixels, filling.first_channel, filling.channels, to, filling.pitch[WIDTH])
    elif (x.strides[axis + 1] == size or extent[1] == 1) and (x.strides[axis] == filling.pitch[WIDTH] or pixels == 1):
        memcpy(to, source, pixels * filling.pitch[WIDTH])
    else:
        copy_box(to, source, &x.strides[axis], extent, 2, size, True)


cdef inline void fill_run(
    const Filling* filling, Row row, bint is_inside, Py_ssize_t start, Py_ssize_t count, char* to
) noexcept nogil:
    # Copies or pads `count` neighbouring entries along the width.
    cdef const Input* x = &filling.images.x
    cdef Py_ssize_t first = min(max(-start, 0), count)
    cdef Py_ssize_t stop = min(max(filling.box.slides[WIDTH].size - start, first), count) if is_inside else first
    pad(filling, row, first, to)
    if first < stop:
        copy_pixels(filling, moved(x, row, x.ndim - 2, start + first), stop - first, to + first * filling.pitch[WIDTH])
    pad(filling, row, count - stop, to + stop * filling.pitch[WIDTH])


cdef void fill_from(const Filling* filling, int axis, Row row, bint is_inside, char* to) noexcept nogil:
    cdef const Images* images = filling.images
    cdef const Slide* slide = &images.slides[axis]
    cdef Py_ssize_t i, entry, outputs = covered(images, axis, filling.box.extent[axis])
    cdef Py_ssize_t start = window_start(slide, filling.box.first[axis]) if axis != IMAGE else 0
    cdef bint unfolds = is_unfolded(slide, outputs)
    if axis == WIDTH and not unfolds:
        fill_run(filling, row, is_inside, start, reach_of(slide, outputs), to)
        return
    for i in range(count_entries(slide, outputs)):
        entry = start + (i // slide.window * slide.stride + i % slide.window * slide.dilation if unfolds else i)
        if axis == WIDTH:
            fill_run(filling, row, is_inside, entry, 1, to)
        else:
            next_row = moved(&images.x, row, images.outer + axis, entry)
            fill_from(filling, axis + 1, next_row, is_inside and 0 <= entry < slide.size, to)
        to += filling.pitch[axis]


cdef void find_patch(
    Box* box, const Images* images, Row row, Py_ssize_t first_channel, Py_ssize_t channels, char* scratch, bint fills
) noexcept nogil:
    """Points `box` at its patch. `row` is what `open_box` gave. If `fills` is false, scratch already holds the copy."""
    cdef const Slide* slide
    cdef Filling filling
    cdef Py_ssize_t outputs, pitch = channels * images.size
    cdef int a
    box.patch = row.data + first_channel * images.size if images.in_place else scratch
    for a in range(WIDTH, -1, -1):
        slide = &images.slides[a]
        outputs = covered(images, a, box.extent[a])
        if images.in_place:
            pitch = images.x.strides[images.outer + a]
            box.patch += window_start(slide, box.first[a]) * pitch if a != IMAGE else 0
        if not images.in_place and is_unfolded(slide, outputs):
            box.output_step[a], box.tap_step[a] = slide.window * pitch, pitch
        else:
            box.output_step[a], box.tap_step[a] = slide.stride * pitch, slide.dilation * pitch
        filling.pitch[a], pitch = pitch, pitch * count_entries(slide, outputs)
    if fills and channels and not images.in_place:
        filling.images, filling.box, filling.first_channel, filling.channels = images, box, first_channel, channels
        fill_from(&filling, IMAGE, row, True, scratch)
