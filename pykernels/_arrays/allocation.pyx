"""The memory of results. A few large freed blocks are kept, since a new one's page faults cost as much as a kernel.

docs/performance.md gives the limits. NumPy calls these functions with the GIL.
"""
from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove, memset
from posix.mman cimport MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, madvise, mmap, munmap

from pykernels._arrays.axes cimport product

from pathlib import Path

import numpy as np

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    """
    #include <sys/mman.h>
    #ifndef MADV_HUGEPAGE
    #define MADV_HUGEPAGE MADV_NORMAL
    #endif
    """
    int MADV_FREE, MADV_HUGEPAGE

    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void* context, size_t size) noexcept
        void* (*calloc)(void* context, size_t count, size_t size) noexcept
        void* (*realloc)(void* context, void* data, size_t size) noexcept
        void (*free)(void* context, void* data, size_t size) noexcept

    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator

    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(handler)
    void* PyDataMem_DefaultHandler

cdef enum:
    HUGE_PAGE = 2 << 20
    PAGES = 64 << 10       # a multiple of every system's page size
    # A block starts with its size, and its data less than this after the header. The data's size is two words before.
    HEADER = 64
    MOST_BLOCKS = 8
    MOST_BYTES = 512 << 20

cdef char* kept[MOST_BLOCKS]  # the oldest first
cdef size_t[MOST_BLOCKS] sizes  # the system may clear a kept block, and its header with it
cdef int kept_count = 0
cdef size_t kept_total = 0, offset = 0


cdef bint has_huge_pages() except -1:
    setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
    return np._core.multiarray._get_madvise_hugepage() and setting.exists() and "[never]" not in setting.read_text()


# Offering small pages to the system takes as long as writing them twice, so it pays only where `malloc` reuses nothing.
cdef bint uses_huge_pages = has_huge_pages()
cdef Py_ssize_t reused_from = REUSED_FROM if uses_huge_pages else 32 << 20


cdef inline size_t rounded_up(size_t size, size_t unit) noexcept:
    return (size + unit - 1) // unit * unit


cdef inline size_t size_of(const char* block) noexcept:
    return (<const size_t*>block)[0]


cdef char* take_kept(int index) noexcept:
    global kept_count, kept_total
    cdef char* block = kept[index]
    kept_count, kept_total = kept_count - 1, kept_total - sizes[index]
    memmove(&kept[index], &kept[index + 1], (kept_count - index) * sizeof(char*))
    memmove(&sizes[index], &sizes[index + 1], (kept_count - index) * sizeof(size_t))
    return block


cdef void drop_oldest() noexcept:
    cdef size_t size = sizes[0]
    munmap(take_kept(0), size)


cdef char* map_block(size_t size) noexcept:
    # It starts at a huge page.
    cdef char* start = <char*>mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0)
    if start == MAP_FAILED:
        return NULL
    cdef size_t skipped = -<uintptr_t>start & HUGE_PAGE - 1
    munmap(start, skipped)
    munmap(start + skipped + size, HUGE_PAGE - skipped)
    if uses_huge_pages:
        madvise(start + skipped, size, MADV_HUGEPAGE)
    return start + skipped


cdef void* allocate(void* _context, size_t nbytes) noexcept:
    cdef size_t size = rounded_up(nbytes + 2 * HEADER, PAGES), in_huge_pages = rounded_up(size, HUGE_PAGE)
    cdef char* block = NULL
    cdef int i
    size = in_huge_pages if in_huge_pages - size <= size // 3 else size
    for i in range(kept_count - 1, -1, -1):
        if size <= sizes[i] <= size + size // 8:
            size = sizes[i]
            block = take_kept(i)
            break
    block = block if block else map_block(size)
    while not block and kept_count:
        drop_oldest()
        block = map_block(size)
    if not block:
        return NULL
    (<size_t*>block)[0] = size
    (<size_t*>(block + HEADER + offset) - 2)[0] = nbytes
    return block + HEADER + offset


cdef inline char* block_of(void* data) noexcept:
    return <char*>(<uintptr_t>data & -<uintptr_t>PAGES)


cdef void release(void* _context, void* data, size_t _nbytes) noexcept:
    global kept_count, kept_total
    if not data:
        return
    cdef char* block = block_of(data)
    cdef size_t size = size_of(block)
    if not HUGE_PAGE <= size <= MOST_BYTES or madvise(block, size & -<size_t>HUGE_PAGE, MADV_FREE):
        munmap(block, size)
        return
    while kept_count == MOST_BLOCKS or kept_total + size > MOST_BYTES:
        drop_oldest()
    kept[kept_count], sizes[kept_count] = block, size
    kept_count, kept_total = kept_count + 1, kept_total + size


cdef void* allocate_aligned(void* _context, size_t nbytes) noexcept:
    # `malloc`'s own address comes just before the data. `aligned_alloc` may not reuse a freed block of the same size.
    cdef char* block = <char*>malloc(nbytes + HEADER)
    if not block:
        return NULL
    cdef size_t* data = <size_t*>(<uintptr_t>block + HEADER & -<uintptr_t>HEADER)
    (data - 1)[0], (data - 2)[0] = <size_t>block, nbytes
    return data


cdef void release_aligned(void* _context, void* data, size_t _nbytes) noexcept:
    if data:
        free(<void*>(<size_t*>data - 1)[0])


cdef void* allocate_zeros(void* functions, size_t count, size_t size) noexcept:
    cdef void* data = (<PyDataMemAllocator*>functions).malloc(NULL, count * size)
    return memset(data, 0, count * size) if data else NULL


cdef void* reallocate(void* given, void* data, size_t nbytes) noexcept:
    cdef const PyDataMemAllocator* functions = <PyDataMemAllocator*>given
    cdef void* new = functions.malloc(NULL, nbytes)
    if new and data:
        memcpy(new, data, min(nbytes, (<size_t*>data - 2)[0]))
        functions.free(NULL, data, 0)
    return new


cdef object handler_of(PyDataMem_Handler* handler, PyDataMemAllocator functions):
    memcpy(handler.name, b"pykernels", 10)
    handler.version, handler.allocator = 1, functions
    handler.allocator.ctx = &handler.allocator
    return PyCapsule_New(handler, "mem_handler", NULL)


cdef PyDataMem_Handler[2] handlers
cdef object reusing = handler_of(&handlers[0], PyDataMemAllocator(NULL, allocate, allocate_zeros, reallocate, release))
cdef object aligning = handler_of(
    &handlers[1], PyDataMemAllocator(NULL, allocate_aligned, allocate_zeros, reallocate, release_aligned)
)


cdef object new_large_array(cnp.dtype dtype, int ndim, const Py_ssize_t* shape, Py_ssize_t* strides, const char* like):
    """It starts at the same place in a cache line as `like`, so that aligning a kernel's stores aligns those loads.

    With no `like` it starts a cache line, even if it is too small to be reused.
    """
    global offset
    users = PyDataMem_GetHandler()
    cdef bint is_reused = product(shape, 0, ndim) * dtype.itemsize >= reused_from
    if like and not is_reused or <void*>users != PyDataMem_DefaultHandler:
        return new_array(dtype, ndim, shape, strides)
    offset = <uintptr_t>like % 64 // 16 * 16  # it stays aligned for any type
    PyDataMem_SetHandler(reusing if is_reused else aligning)
    try:
        return new_array(dtype, ndim, shape, strides)
    finally:
        PyDataMem_SetHandler(users)


def kept_bytes():
    """Of the freed blocks that wait to be used again."""
    return kept_total
