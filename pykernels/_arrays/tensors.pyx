"""PyTorch's tensors as NumPy arrays."""
cimport numpy as cnp
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_INCREF

import sys

import numpy as np

from .._errors import UnsupportedError
from .types import NAMES, numpy_dtype, refuse_dtype

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object new_array "PyArray_NewFromDescr"(
        PyTypeObject* kind, cnp.dtype dtype, int ndim, cnp.npy_intp* shape, cnp.npy_intp* strides, void* data,
        int flags, PyObject* parent,
    )

cdef enum:
    MAX_AXES = 64  # NumPy's

cdef dict dtypes = {}  # NumPy's for each of torch's


cdef object unviewable(cause):
    return UnsupportedError(f"this tensor cannot be seen as a NumPy array: {cause}")


cdef cnp.dtype dtype_of(tensor):
    kind = tensor.dtype
    dtype = dtypes.get(kind)
    if dtype is None:
        name = str(kind).removeprefix("torch.")
        if name in ("complex64", "complex128"):
            raise refuse_dtype(np.dtype(name))
        if name not in NAMES:
            raise unviewable(f"its type is {kind}; pass tensor.float(), or tensor.dequantize()")
        dtype = dtypes[kind] = numpy_dtype(name)
    return <cnp.dtype>dtype


cdef object checked(tensor, bint writable):
    if tensor.requires_grad:
        raise UnsupportedError("this tensor requires grad, and pykernels has no autograd: pass tensor.detach()")
    if not tensor.is_cpu:
        raise UnsupportedError(f"this tensor is on the {tensor.device} device, not on the CPU: pass tensor.cpu()")
    if not tensor.is_neg():
        return tensor
    if writable:
        raise UnsupportedError("out is a negated view, whose memory has the other sign: pass out.resolve_neg()")
    return tensor.resolve_neg()


def borrowed_view(tensor, bint writable):
    """A view for the length of one call. It leaves the tensor free to be resized, which would make the view dangle."""
    cdef cnp.npy_intp[MAX_AXES] shape, strides
    cdef tuple extents, steps
    cdef size_t address
    cdef bint is_empty = False
    tensor = checked(tensor, writable)
    cdef cnp.dtype dtype = dtype_of(tensor)
    try:
        address, extents, steps = tensor.data_ptr(), tuple(tensor.shape), tensor.stride()
    except (TypeError, RuntimeError) as error:
        raise unviewable(f"it is sparse, nested or has no memory; pass a dense one ({error})") from error
    cdef int d, ndim = len(extents)
    if ndim > MAX_AXES:
        raise unviewable(f"it has over {MAX_AXES} axes; reshape it")
    for d in range(ndim):
        shape[d], strides[d] = extents[d], <cnp.npy_intp>steps[d] * dtype.itemsize
        is_empty |= shape[d] == 0
    if is_empty:
        return np.empty(extents, dtype)
    if address == <size_t>tensor.storage_offset() * dtype.itemsize or not address:
        raise unviewable("it has no memory of its own; pass a plain tensor with its values")
    Py_INCREF(dtype)  # the array takes this reference
    view = new_array(
        <PyTypeObject*>cnp.ndarray, dtype, ndim, shape, strides, <void*>address, cnp.NPY_ARRAY_WRITEABLE, NULL
    )
    cnp.set_array_base(<cnp.ndarray>view, tensor)
    return view


def lasting_view(tensor, bint writable):
    """A view that may be kept. PyTorch then refuses to resize the tensor's memory."""
    tensor = checked(tensor, writable)
    dtype = dtype_of(tensor)
    try:
        return tensor.view(sys.modules["torch"].int16).numpy().view(dtype) if dtype.kind == "V" else tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise unviewable(error) from error


def note_write(written):
    """If this is a tensor or a view of one, tell autograd, which then refuses to use the values that it had saved."""
    torch = sys.modules.get("torch")
    if torch is None:
        return
    while cnp.PyArray_Check(written):
        written = written.base
    if isinstance(written, getattr(torch, "Tensor", ())):
        torch.autograd.graph.increment_version(written)
