# The walk along a strip's four panels, which the float and the int8 GEMM share. It goes a *block* of inputs at a time.
# A block is made of *runs*: inputs whose products are added up in registers, and which share a group scale.
from libc.string cimport memcpy

from pykernels._kernels.gemm.call cimport Tile
from pykernels._kernels.input cimport Input, Row, first_row, moved
from pykernels._kernels.panels cimport INPUT_MULTIPLE, PANEL, Panels, bytes_of, scale_bytes
from pykernels._kernels.simd.simd cimport LANES, prefetch, vec


cdef enum:
    PANELS = 4             # in a strip
    PREFETCH_BYTES = 2048  # ahead in each panel, at least
    LONE_ROW_BYTES = 512   # the same for one row, where reaching further disturbs the CPU's own prefetching


cdef struct Strip:
    const char* panel[PANELS]   # at the block in hand
    const char* scales[PANELS]  # its group scales
    Py_ssize_t scales_ahead     # how far ahead those are prefetched
    Py_ssize_t block_bytes      # of a panel
    Py_ssize_t group            # the one that the next run lies in
    Py_ssize_t left_in_group


cdef inline Py_ssize_t rows_along_axis(const Tile* tile, Py_ssize_t r) noexcept nogil:
    # How many of the tile's rows from r on follow each other along x's last axis of rows.
    cdef Py_ssize_t length = tile.gemm.x.shape[tile.gemm.row_axis], number = tile.first_row + r
    if tile.rows == 1:
        return 1
    return min(tile.rows - r, length - (number if number < length else number % length))


cdef inline Row row_at(const Tile* tile, Py_ssize_t r) noexcept nogil:
    cdef const Input* x = &tile.gemm.x
    cdef Row row = first_row(x)
    cdef Py_ssize_t rest = tile.first_row + r
    cdef int d
    for d in range(tile.gemm.row_axis, 0, -1):
        if x.shape[d] > rest:  # a division takes longer than a short row
            row, rest = moved(x, row, d, rest), 0
        else:
            row, rest = moved(x, row, d, rest % x.shape[d]), rest // x.shape[d]
    return moved(x, row, 0, rest)


cdef inline void find_rows(Tile* tile, Py_ssize_t r, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t i, count
    cdef Row row, step = moved(&tile.gemm.x, Row(NULL, 0), tile.gemm.row_axis, 1)
    cdef Row* rows = tile.row
    while r < stop and not tile.gemm.piece:
        row, count = row_at(tile, r), min(rows_along_axis(tile, r), stop - r)
        for i in range(count):
            rows[r + i] = Row(row.data + i * <Py_ssize_t>step.data, row.channel + i * step.channel)
        r += count


cdef struct Place:  # in a row that lies in pieces
    const Py_ssize_t* offset  # of the piece
    Py_ssize_t skipped        # its inputs before the place


cdef inline Place place_of(const Tile* tile, Py_ssize_t input) noexcept nogil:
    cdef unsigned number = <unsigned>input // <unsigned>tile.gemm.piece
    return Place(tile.offsets + number, input - number * tile.gemm.piece)


cdef inline void gather(const Tile* tile, Row row, Place place, Py_ssize_t count, char* to, int size) noexcept nogil:
    # `count` items of `size` bytes. It copies whole vectors, so both sides must have room for one more.
    cdef Py_ssize_t i, length, piece = tile.gemm.piece
    cdef const char* source
    while count > 0:
        source, length = row.data + place.offset[0] + place.skipped * size, min(piece - place.skipped, count)
        for i from 0 <= i < length * size by sizeof(vec):
            memcpy(to + i, source + i, sizeof(vec))
        place, to, count = Place(place.offset + 1, 0), to + length * size, count - length


cdef inline void decode_rows(
    const Tile* tile, Py_ssize_t r, Py_ssize_t stop, Py_ssize_t first, Py_ssize_t count, void* to, Py_ssize_t pitch
) noexcept nogil:
    cdef Py_ssize_t rows
    while r < stop:
        rows = min(rows_along_axis(tile, r), stop - r)
        tile.gemm.x.decode(&tile.gemm.x, tile.row[r], tile.gemm.row_axis, rows, first, count, to, pitch)
        r, to = r + rows, <char*>to + rows * pitch


cdef inline Py_ssize_t strip_panel(const Panels* weights, Py_ssize_t first_output, int index) noexcept nogil:
    # Past the last panel it is done again, and those sums are not used.
    return min(<size_t>first_output // PANEL + index, <size_t>(weights.outputs - 1) // PANEL)


cdef inline void open_strip(
    Strip* strip, const Panels* weights, Py_ssize_t first_output, Py_ssize_t first, int block
) noexcept nogil:
    cdef Py_ssize_t panel, pitch = weights.groups * PANEL * scale_bytes(weights.storage)
    cdef int p
    strip.block_bytes = bytes_of(weights.storage, block)
    for p in range(PANELS):
        panel = strip_panel(weights, first_output, p)
        strip.panel[p] = weights.data + panel * weights.panel_bytes + bytes_of(weights.storage, first)
        strip.scales[p] = weights.group_scales + panel * pitch
    strip.scales_ahead = PANELS * pitch if pitch <= PREFETCH_BYTES else PREFETCH_BYTES // 4
    strip.group = first // weights.group if first and weights.group else 0
    strip.left_in_group = weights.group * (strip.group + 1) - first


cdef struct Ahead:
    # What is prefetched during a block. From the end of a panel it goes on in that of the next strip.
    const char* panel[PANELS]
    Py_ssize_t end, jump
    # The passes over a block share its prefetching, as evenly as they can: a burst would stall.
    Py_ssize_t fetched, to_fetch  # bytes of each panel
    int pace                      # bytes with each INPUT_MULTIPLE inputs


cdef inline void aim_ahead(
    Ahead* ahead, const Strip* strip, const Tile* tile, Py_ssize_t first, int count
) noexcept nogil:
    cdef const Panels* weights = tile.gemm.weights
    cdef Py_ssize_t distance = max(strip.block_bytes, min(weights.panel_bytes, <Py_ssize_t>PREFETCH_BYTES))
    cdef int p
    if tile.rows == 1:
        distance = min(weights.panel_bytes, <Py_ssize_t>LONE_ROW_BYTES)
    for p in range(PANELS):
        ahead.panel[p] = strip.panel[p] + distance
    ahead.end = weights.panel_bytes - bytes_of(weights.storage, first) - distance
    ahead.jump = (PANELS - 1) * weights.panel_bytes
    ahead.fetched, ahead.to_fetch = 0, bytes_of(weights.storage, count)
    if tile.gemm.has_cached_weights and tile.rows > 1:  # a lone row's prefetches cost nothing
        ahead.to_fetch = 0


cdef inline void set_pace(Ahead* ahead, const Panels* weights, int passes) noexcept nogil:
    ahead.pace = (<int>bytes_of(weights.storage, INPUT_MULTIPLE) - 1) // passes + 1


cdef inline Py_ssize_t fetch_until(const Ahead* ahead, Py_ssize_t fetched, Py_ssize_t until) noexcept nogil:
    # Returns how far it has come.
    cdef int p
    while fetched < min(until, ahead.to_fetch):
        for p in range(PANELS):
            prefetch(ahead.panel[p] + (fetched + ahead.jump if fetched >= ahead.end else fetched))
        fetched += 64
    return fetched


cdef inline void fetch_in_step(const Ahead* ahead, Py_ssize_t offset, int nbytes) noexcept nogil:
    # For a block that gets a single pass, whose few steps leave no time for bookkeeping. `nbytes` is a constant.
    cdef int p, line
    if ahead.to_fetch:
        offset += ahead.jump if offset >= ahead.end else 0
        for p in range(PANELS):
            for line in range(nbytes // 64):
                prefetch(ahead.panel[p] + offset + 64 * line)


cdef inline void next_block(Strip* strip) noexcept nogil:
    cdef int p
    for p in range(PANELS):
        strip.panel[p] += strip.block_bytes


cdef inline Py_ssize_t take_run(Strip* strip, const Panels* weights, int inputs) noexcept nogil:
    # The group of the next run, without a division.
    cdef int p
    if strip.left_in_group <= 0:
        strip.group, strip.left_in_group = strip.group + 1, weights.group
    strip.left_in_group -= inputs
    for p in range(PANELS):
        prefetch(strip.scales[p] + strip.group * PANEL * scale_bytes(weights.storage) + strip.scales_ahead)
    return strip.group


cdef inline void point_at(int v, const char** to, const char* const* panels, int first, int lane) noexcept nogil:
    # Vector v of a tile that starts at output `first` of the strip. A tile starts a panel, or lies within one.
    to[v] = panels[<unsigned>first // PANEL + v * LANES // PANEL] + (<unsigned>first % PANEL + v * LANES % PANEL) * lane


cdef inline bint is_narrow(int outputs) noexcept nogil:
    # Whether a strip is better done a panel at a time. Targets with shorter vectors always do that.
    return LANES == PANEL and outputs <= 2 * PANEL


cdef inline int tile_rows(Py_ssize_t left, int most) noexcept nogil:
    # Kernels exist for 1 to 4 rows, and for `most`. Two tiles of 4 are quicker than one of 6 and one of 2.
    return 3 if left == 5 else most if left >= most and left != 7 and left != 8 else min(left, 4)
