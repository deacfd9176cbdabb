"""The same values, placed in memory in awkward ways; and how much memory a call takes."""

import ctypes
import mmap
import tracemalloc

import numpy as np

CANARY = 0xA5


class Fenced:
    """Memory between two protected pages: a read or write past either end stops the process."""

    def __init__(self, nbytes=16384):
        page = mmap.PAGESIZE
        size = -(-nbytes // page) * page
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
        mprotect = ctypes.CDLL(None, use_errno=True).mprotect
        mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        for offset in (0, page + size):
            if mprotect(whole.ctypes.data + offset, page, 0):
                raise OSError(ctypes.get_errno(), "mprotect failed")
        self.bytes = whole[page : page + size]

    def place(self, values, side):
        """A copy of `values` that touches the protected page at the "start" or the "end"."""
        self.bytes[:] = CANARY
        start = 0 if side == "start" else self.bytes.size - values.nbytes
        self.used = slice(start, start + values.nbytes)
        return _filled(self.bytes[self.used].view(values.dtype).reshape(values.shape), values)

    def assert_rest_untouched(self):
        assert (self.bytes[: self.used.start] == CANARY).all() and (self.bytes[self.used.stop :] == CANARY).all()


def _filled(view, values):
    view[...] = values
    return view


def _stepped(x, step):
    whole = np.zeros([n * abs(step) for n in x.shape], x.dtype)
    return _filled(whole[(..., *[slice(None, None, step)] * x.ndim)], x)


def _padded(x):
    whole = np.zeros([n + 3 for n in x.shape], x.dtype)
    return _filled(whole[(..., *[slice(1, -2)] * x.ndim)], x)


def _field(x):
    """Strides that are no multiple of the element's size."""
    return _filled(np.zeros(x.shape, [("gap", np.uint8), ("value", x.dtype)])["value"], x)


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


OUT_LAYOUTS = {
    "contiguous": lambda x: x.copy(),
    "fortran": lambda x: x.copy("F"),
    "rotated": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0) if x.ndim else x.copy(),
    "strided": lambda x: _stepped(x, 2),
    "reversed": lambda x: _stepped(x, -1),
    "padded": _padded,
    "unaligned": lambda x: _filled(np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape), x),
    "field": _field,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()) if x.dtype.name != "bfloat16" else x.copy(),
}
LAYOUTS = {**OUT_LAYOUTS, "read-only": _read_only}


def peak_bytes(call, warms=True):
    """If it `warms`, an earlier call has filled the caches."""
    if warms:
        call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
