"""What a call records: values that refer to their operands, and the tape that lists those which some result needs."""
cimport cython
cimport numpy as cnp
from cpython.long cimport PyLong_CheckExact
from libc.math cimport fabs, frexp
from libc.string cimport memcmp

from pykernels._call.cache cimport recall, remember

from .._call.shapes import broadcast_shapes
from .nodes import NUMBER, Node

cnp.import_array()

cdef enum:
    READ_COST = 2      # of an array, in cheap steps
    MOST_COST = 1000
    RECENT_LEAVES = 96  # nodes among which an equal leaf is sought, so that a walk takes linear time

cdef Py_ssize_t walks = 0


@cython.final
cdef class Step:
    """An operation with its settings. Equal steps are one object, so a tape is a tuple that hashes quickly."""

    def __init__(self, what, axis, tuple types, dtype, int cost, unsigned shaping, axes_rule):
        self.what, self.axis, self.types, self.dtype, self.cost = what, axis, types, dtype, cost
        self.shaping, self.axes_rule, self.places = shaping, axes_rule, {}
        self.divides = what.name == "divide" and not what.kernel
        self.reorders = what.name == "transpose"


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Value:
    """A leaf, which is an array or a number, or a step on other values."""

    cpdef become(self, array, label):
        """Makes it a leaf. The steps that it came from are let go."""
        self.step = self.args = self.target = self.origin = None
        self.array, self.label, self.is_volatile = array, label, False
        self.shape, self.size, self.cost, self.is_ordered = (), 1, 0, True
        if cnp.PyArray_CheckExact(array):
            self.shape, self.size, self.dtype = array.shape, cnp.PyArray_SIZE(array), (<cnp.ndarray>array).descr
            self.cost, self.is_ordered = READ_COST, has_c_order(<cnp.ndarray>array)


cdef bint has_c_order(cnp.ndarray array) noexcept:
    cdef Py_ssize_t least = 0, stride
    cdef int d
    for d in range(array.ndim - 1, -1, -1):
        stride = abs(array.strides[d])
        if array.shape[d] > 1 and stride:
            if stride < least:
                return False
            least = stride
    return True


cpdef Value leaf(array, label, tuple shape=()):
    """`shape` is for what is no NumPy array."""
    cdef Value value = Value.__new__(Value)
    value.become(array, label)
    if not cnp.PyArray_CheckExact(array):
        value.shape = shape
    return value


cdef tuple shape_of_step(Step step, tuple args):
    cdef tuple shape = (), own
    cdef Py_ssize_t k
    for k in range(len(args)):
        if step.shaping >> k & 1 and args[k] is not None:
            own = (<Value>args[k]).shape
            if own is None:
                return None
            if own and own is not shape and own != shape:
                shape = broadcast_shapes((shape, own)) if shape else own
    if step.axes_rule is None:
        return shape
    places = step.places.get(len(shape))
    if places is None:
        places = step.places[len(shape)] = step.axes_rule.places(len(shape))
    return tuple([1 if d is None else shape[d] for d in <tuple>places])


cpdef Value applied(Step step, tuple args):
    cdef Value value = Value.__new__(Value), arg
    cdef double size = 1
    value.step, value.args, value.dtype, value.shape = step, args, step.dtype, shape_of_step(step, args)
    value.is_ordered, value.cost = not step.reorders, step.cost
    for arg in args:
        if arg is not None:
            value.is_given |= arg.is_given
            value.is_volatile |= arg.is_volatile
            value.is_ordered &= arg.is_ordered
            value.cost = min(value.cost + arg.cost, <int>MOST_COST)
    if step.dtype is not None:
        for length in value.shape:
            size *= <double>length
        value.size = <Py_ssize_t>min(size, 2.0**62)
    return value


cdef inline void extend(cnp.ndarray array, const char** low, const char** high) noexcept:
    cdef int d
    low[0], high[0] = array.data, array.data + cnp.PyArray_ITEMSIZE(array)
    for d in range(array.ndim):
        (high if array.strides[d] > 0 else low)[0] += array.strides[d] * (array.shape[d] - 1)


cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    """As `np.may_share_memory`, in a tenth of its time."""
    cdef const char* low[2]
    cdef const char* high[2]
    extend(a, &low[0], &high[0])
    extend(b, &low[1], &high[1])
    return low[0] < high[1] and low[1] < high[0]


cdef inline bint is_same(first, second) noexcept:
    if first is second or not (cnp.PyArray_CheckExact(first) and cnp.PyArray_CheckExact(second)):
        return first is second
    cdef cnp.ndarray a = <cnp.ndarray>first, b = <cnp.ndarray>second
    cdef size_t nbytes = a.ndim * sizeof(Py_ssize_t)
    return (
        a.data == b.data and a.ndim == b.ndim and a.descr is b.descr
        and not memcmp(a.shape, b.shape, nbytes) and not memcmp(a.strides, b.strides, nbytes)
    )


cdef bint is_power_of_two(Value value) except -1:
    cdef int exponent
    number = value.array
    if value.label is not NUMBER or PyLong_CheckExact(number) and number.bit_length() > 32:
        return False
    return fabs(frexp(<double>number, &exponent)) == 0.5 and abs(exponent) <= 32


@cython.final
cdef class Tape:
    """The values that the `roots` need, each after its operands. Tapes with equal keys have one trace.

    `arrays` has each leaf's array or number, None for each step, and a last None.
    """

    def __init__(self, list roots):
        global walks
        walks += 1
        cdef Py_ssize_t stamp = walks
        cdef list key = [], waiting = []
        cdef Value value, arg
        self.values, self.arrays = [], []
        for value in roots:
            if value.stamp != stamp:
                value.stamp, value.cursor = stamp, 0
                waiting.append(value)
            while waiting:
                value = <Value>waiting[len(waiting) - 1]
                if value.step is None or value.cursor > len(value.args):
                    self.add(<Value>waiting.pop(), key)
                    continue
                arg = <Value>value.args[value.cursor] if value.cursor < len(value.args) else value.target
                value.cursor += 1
                if arg is not None and arg.stamp != stamp:
                    arg.stamp, arg.cursor = stamp, 0
                    waiting.append(arg)
        self.arrays.append(None)
        self.outputs, self.key = tuple([(<Value>root).place for root in roots]), tuple(key)

    cdef int add(self, Value value, list key) except -1:
        cdef Py_ssize_t place, count = len(self.values)
        cdef Value arg
        if value.step is None:
            for place in range(count - 1, max(count - RECENT_LEAVES, 0) - 1, -1):
                if is_same(self.arrays[place], value.array) and (<Value>self.values[place]).label == value.label:
                    value.place = place
                    return 0
            key.append(value.label)
        else:
            key.append(value.step)
            for arg in value.args:
                key.append(None if arg is None else arg.place)
            key.append(None if value.target is None else value.target.place)
            if value.step.divides:  # a product with the reciprocal has the same bits, so that divisor is built in
                arg = <Value>value.args[1]
                key.append((type(arg.array), arg.array) if is_power_of_two(arg) else None)
        value.place = count
        self.values.append(value)
        self.arrays.append(value.array)
        return 0

    def nodes(self):
        """The key, spelled out."""
        cdef Step step
        nodes, key = [], iter(self.key)
        for entry in key:
            if type(entry) is not Step:
                nodes.append(Node("operand", entry))
                continue
            step = <Step>entry
            args = tuple([next(key) for _ in getattr(step.what, "operands", (0,))])
            kind, dtype = "method" if isinstance(step.what, tuple) else "step", getattr(step.dtype, "name", "")
            nodes.append(Node(kind, step.what, args, step.axis, dtype, step.types, next(key)))
            if step.divides and (divisor := next(key)):
                nodes[args[1]] = Node("number", divisor[1])
        return nodes

    cdef object trace(self, make):
        trace = recall(self.key)
        return remember(self.key, make(self.nodes()), 1024 * len(self.values)) if trace is None else trace

    cpdef list reading(self, array):
        """For each node, whether it depends on memory that `array` may share."""
        cdef list found = []
        cdef Value value, arg
        cdef bint reads
        for value in self.values:
            reads = cnp.PyArray_CheckExact(value.array) and may_overlap(<cnp.ndarray>value.array, <cnp.ndarray?>array)
            for arg in value.args or ():
                reads = reads or arg is not None and found[arg.place]
            found.append(reads)
        return found

    def place_of(self, Value value):
        """It holds until the next tape is made."""
        return value.place


def set_writable(cnp.ndarray array, bint is_writable):
    """Unlike `flags.writeable`, it can undo itself for memory that another library owns."""
    if is_writable:
        cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    else:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
