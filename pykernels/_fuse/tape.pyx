"""What a call records: values that refer to their operands, and the tape that lists those which some result needs."""
cimport cython
cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.long cimport PyLong_CheckExact
from cpython.ref cimport Py_XDECREF
from cpython.tuple cimport PyTuple_New
from libc.math cimport fabs, frexp
from libc.string cimport memcmp

from pykernels._call.bind cimport fill
from pykernels._call.cache cimport recall, remember
from pykernels._drivers.views cimport extent_of, meet, view_array
from pykernels._drivers.work cimport View

from .._arrays.types import TYPE_NAMES
from .._call.shapes import broadcast_shapes
from .nodes import NUMBER, Node

cnp.import_array()


cdef extern from "Python.h":
    Py_ssize_t reference_count "Py_REFCNT"(PyObject* value)

cdef enum:
    READ_COST = 2      # of an array, in cheap steps
    TOTAL_COST = 8     # added for a reduction, whose result is small to keep
    MOST_COST = 1000
    RECENT_LEAVES = 64  # among which an equal leaf is sought, so that a walk takes linear time

cdef Py_ssize_t walks = 0
cdef int steps = 0
cdef PyObject* dropped = NULL
cdef bint is_dropping = False
cdef dict spills = {}  # a number for each `Spilled`
cdef object number_label = NUMBER


@cython.final
cdef class Step:
    """An operation with its settings. Equal steps are one object, whose serial number stands for it in a key."""

    def __init__(self, what, axis, tuple types, dtype, int cost, unsigned shaping, axes_rule):
        global steps
        if len(getattr(what, "operands", ())) > MOST_ARGUMENTS:
            raise TypeError(f"{what.name} has over {MOST_ARGUMENTS} operands, so it cannot be fused")
        self.serial = steps = steps + 1
        self.what, self.axis, self.types, self.dtype, self.cost = what, axis, types, dtype, cost
        self.shaping, self.axes_rule, self.places = shaping, axes_rule, {}
        self.divides = getattr(what, "is_true_division", False)
        self.reorders = getattr(what, "reorders", False)


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Traced:
    """A leaf, which is an array or a number, or a step on other values."""

    def become(self, array, label):
        """Makes it a leaf. The steps that it came from are let go."""
        self.step = self.target = self.origin = None
        self.drop_arguments()
        self.set_array(array, label)

    def __dealloc__(self):
        self.drop_arguments()

    cdef void drop_arguments(self) noexcept:
        # Steps that go with it wait in a list, since recursion could overflow the stack.
        global dropped, is_dropping
        cdef PyObject* arg
        while self.arity:
            self.arity -= 1
            arg = self.arg[self.arity]
            if arg != NULL and reference_count(arg) == 1 and (<Traced>arg).arity:
                (<Traced>arg).link, dropped = dropped, arg
            else:
                Py_XDECREF(arg)
        if not is_dropping:
            is_dropping = True
            while dropped:
                arg, dropped = dropped, (<Traced>dropped).link
                Py_XDECREF(arg)
            is_dropping = False

    @property
    def args(self):
        return tuple([<object>self.arg[k] if self.arg[k] != NULL else None for k in range(self.arity)])

    cdef int complete(self) except -1:
        cdef double size = 1
        cdef int k
        self.dtype, self.shape = self.step.dtype, shape_of_step(self)
        self.is_ordered, self.cost = not self.step.reorders, self.step.cost
        if self.step.axes_rule is not None and self.cost:
            self.cost += TOTAL_COST
        for k in range(self.arity):
            if self.arg[k]:
                self.is_given |= (<Traced>self.arg[k]).is_given
                self.is_volatile |= (<Traced>self.arg[k]).is_volatile
                self.is_ordered &= (<Traced>self.arg[k]).is_ordered
                self.cost = min(self.cost + (<Traced>self.arg[k]).cost, <int>MOST_COST)
        if self.dtype is not None:
            for length in self.shape:
                size *= <double>length
            self.size = <Py_ssize_t>min(size, 2.0**62)
        return 0

    cdef int set_array(self, array, label) except -1:
        self.array, self.label, self.is_volatile = array, label, False
        self.shape, self.size, self.cost, self.is_ordered = (), 1, 0, True
        if cnp.PyArray_CheckExact(array):
            self.shape, self.size = shape_of(<cnp.ndarray>array), cnp.PyArray_SIZE(<cnp.ndarray>array)
            self.dtype, self.cost, self.is_ordered = (<cnp.ndarray>array).descr, READ_COST, has_c_order(array)
        return 0


cdef tuple last_shape = ()


cdef inline tuple shape_of(cnp.ndarray array):
    # Most arrays of a call have one shape. As one object it is quick to make and to compare.
    global last_shape
    cdef int d
    cdef bint is_same = len(last_shape) == array.ndim
    for d in range(array.ndim * is_same):
        is_same &= <Py_ssize_t>last_shape[d] == array.shape[d]
    if not is_same:
        last_shape = (<object>array).shape
    return last_shape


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


cpdef Traced leaf(array, label, tuple shape=()):
    """`shape` is for what is no NumPy array."""
    cdef Traced value = Traced.__new__(Traced)
    value.set_array(array, label)
    if not cnp.PyArray_CheckExact(array):
        value.shape = shape
    return value


cdef tuple broadcast_pair(tuple a, tuple b):
    # Mostly one of them is the answer.
    cdef tuple longer = a if len(a) >= len(b) else b, other = b if len(a) >= len(b) else a
    cdef Py_ssize_t d, length, skipped = len(longer) - len(other)
    for d in range(len(other)):
        length = other[d]
        if length != 1 and length != <Py_ssize_t>longer[skipped + d]:
            return broadcast_shapes((a, b))
    return longer


cdef inline tuple shape_of_step(Traced value):
    cdef tuple shape = (), own
    cdef Step step = value.step
    cdef int k
    for k in range(value.arity):
        if step.shaping >> k & 1 and value.arg[k]:
            own = (<Traced>value.arg[k]).shape
            if own is None:
                return None
            if own is not shape and len(own):
                shape = broadcast_pair(shape, own) if shape else own
    if step.axes_rule is None:
        return shape
    places = step.places.get(len(shape))
    if places is None:
        places = step.places[len(shape)] = step.axes_rule.places(len(shape))
    return tuple([1 if d is None else shape[d] for d in <tuple>places])


cpdef Traced applied(Step step, args):
    cdef Traced value = start_step(step)
    for arg in args[:MOST_ARGUMENTS]:
        add_argument(value, <Traced?>arg if arg is not None else None)
    value.complete()
    return value


cpdef bint may_overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    """As `np.may_share_memory`, in a tenth of its time."""
    cdef View first, second
    view_array(&first, a)
    view_array(&second, b)
    return meet(extent_of(&first, cnp.PyArray_ITEMSIZE(a)), extent_of(&second, cnp.PyArray_ITEMSIZE(b)))


cdef inline bint is_same(first, second) noexcept:
    if first is second or not (cnp.PyArray_CheckExact(first) and cnp.PyArray_CheckExact(second)):
        return first is second
    cdef cnp.ndarray a = <cnp.ndarray>first, b = <cnp.ndarray>second
    cdef size_t nbytes = a.ndim * sizeof(Py_ssize_t)
    return (
        a.data == b.data and a.ndim == b.ndim and a.descr is b.descr
        and not memcmp(a.shape, b.shape, nbytes) and not memcmp(a.strides, b.strides, nbytes)
    )


cdef int built_in_divisor(Traced value) except -1:
    # A power of two is built in, since a product with its reciprocal has the same bits. Returns a code for it, or 0.
    cdef int exponent
    cdef double fraction
    number = value.array
    if value.label is not number_label or PyLong_CheckExact(number) and not -(1 << 30) <= number <= 1 << 30:
        return 0
    fraction = frexp(<double>number, &exponent)
    if fabs(fraction) != 0.5 or abs(exponent) > 32:
        return 0
    return 4 * (exponent + 33) + 2 * (fraction < 0) + PyLong_CheckExact(number)


cdef inline int place_of(PyObject* arg) noexcept:
    return -1 if not arg or arg == <PyObject*>None else (<Traced>arg).place


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Tape:
    """The values that the `roots` need, each after its operands. A value's place holds until the next tape is made."""

    def __init__(self, list roots):
        self.walk(roots)

    cdef int walk(self, list roots) except -1:
        global walks
        walks += 1
        cdef Py_ssize_t stamp = walks
        cdef PyObject* waiting
        cdef PyObject* arg
        cdef Traced value
        self.values = []
        for value in roots:
            if value.stamp == stamp:
                continue
            value.stamp, value.cursor, value.link, waiting = stamp, 0, NULL, <PyObject*>value
            while waiting:
                value = <Traced>waiting
                if value.step is None or value.cursor > value.arity:
                    waiting = value.link
                    self.add(value)
                    continue
                arg = value.arg[value.cursor] if value.cursor < value.arity else <PyObject*>value.target
                value.cursor += 1
                if arg and arg != <PyObject*>None and (<Traced>arg).stamp != stamp:
                    (<Traced>arg).stamp, (<Traced>arg).cursor, (<Traced>arg).link, waiting = stamp, 0, waiting, arg
        self.outputs = PyTuple_New(len(roots))
        for i in range(len(roots)):
            fill(self.outputs, i, (<Traced>roots[i]).place)
        return 0

    cdef int add(self, Traced value) except -1:
        cdef PyObject* other = self.last_leaf
        if value.step is None:
            for _ in range(RECENT_LEAVES):
                if not other:
                    break
                if is_same((<Traced>other).array, value.array) and (<Traced>other).label == value.label:
                    value.place = (<Traced>other).place
                    return 0
                other = (<Traced>other).link
            value.link, self.last_leaf = self.last_leaf, <PyObject*>value
        self.length += 2 if value.step is None else 3 + value.arity
        value.place = len(self.values)
        self.values.append(value)
        return 0

    cdef list operands(self):
        if self.known_arrays is None:
            self.known_arrays = [(<Traced>value).array for value in self.values]
            self.known_arrays.append(None)
        return self.known_arrays

    @property
    def arrays(self):
        """Each leaf's array or number, None for each step, and a last None."""
        return self.operands()

    def nodes(self):
        cdef Traced value
        cdef Step step
        nodes = []
        for value in self.values:
            if (step := value.step) is None:
                nodes.append(Node("operand", value.label))
                continue
            *args, target = [None if arg is None else (<Traced>arg).place for arg in (*value.args, value.target)]
            kind, dtype = "method" if isinstance(step.what, tuple) else "step", TYPE_NAMES.get(step.dtype, "")
            nodes.append(Node(kind, step.what, tuple(args), step.axis, dtype, step.types, target))
            if step.divides and built_in_divisor(<Traced>value.arg[1]):
                nodes[args[1]] = Node("number", (<Traced>value.arg[1]).array)
        return nodes

    cdef object trace(self, make):
        # Tapes with equal keys have one trace.
        cdef bytes key = PyBytes_FromStringAndSize(NULL, self.length * sizeof(int))
        cdef int* entry = <int*>PyBytes_AS_STRING(key)
        cdef Traced value
        for each in self.values:
            value = <Traced>each
            if value.step is None:
                is_spilled = not PyLong_CheckExact(value.label)
                entry[0] = -is_spilled
                entry[1] = spills.setdefault(value.label, len(spills)) if is_spilled else value.label
                entry += 2
                continue
            entry[0], entry[1] = value.step.serial, place_of(<PyObject*>value.target)
            entry[2] = built_in_divisor(<Traced>value.arg[1]) if value.step.divides else 0
            entry += 3
            for k in range(value.arity):
                entry[k] = place_of(value.arg[k])
            entry += value.arity
        trace = recall(key)
        return remember(key, make(self.nodes()), 1024 * len(self.values)) if trace is None else trace

    cpdef list reading(self, array):
        """For each node, whether it depends on memory that `array` may share."""
        cdef list found = []
        cdef Traced value
        cdef bint reads
        for value in self.values:
            reads = cnp.PyArray_CheckExact(value.array) and may_overlap(<cnp.ndarray>value.array, <cnp.ndarray?>array)
            for k in range(value.arity):
                reads = reads or value.arg[k] != NULL and found[place_of(value.arg[k])]
            found.append(reads)
        return found

    def place_of(self, Traced value):
        return value.place


cdef Tape tape_of(list roots):
    cdef Tape tape = Tape.__new__(Tape)
    tape.walk(roots)
    return tape


def set_writable(cnp.ndarray array, bint is_writable):
    """Unlike `flags.writeable`, it can undo itself for memory that another library owns."""
    if is_writable:
        cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
    else:
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
