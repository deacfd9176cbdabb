"""One operation, built for one set of types. It holds no scale and no array, so all calls of those types share it."""
cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from pykernels._arrays.scales cimport Scales
from pykernels._call.cache cimport recall, remember
from pykernels._drivers.code cimport LINE, TILE, Code
from pykernels._drivers.views cimport view_array
from pykernels._drivers.work cimport View

import numpy as np

from .._arrays.quant_type import QuantType
from .._arrays.scales import PARTS
from .._arrays.types import SIZES, Type, numpy_dtype, unsigned
from .._programs.graph import Graph
from .._programs.lowering import lower
from .._runtime.cpu import DefaultMode
from .._runtime.targets import target

cnp.import_array()

# What a lookup costs, in vector operations an element, and the sizes from which building a table is repaid.
cdef double BYTE_LOOKUP_COST = 0.6, LOOKUP_COST = 2.2
TABLE_FROM = {1: 256, 2: 1 << 18}

cdef Py_ssize_t[2] PART_STRIDES = [4, 8]


def _lowered(operation, graph, results):
    def build(graph):
        values = zip(operation.build(graph, results), results, strict=True)
        return [graph.on_bits("swap_bytes", value) if result.swapped else value for value, result in values]

    with DefaultMode():  # constants are folded here
        return lower(graph, build)


def _look_up(index, entry):
    graph = Graph([Type(unsigned(index)), Type("uint64", scalar=True)], [False, False])
    return Routine(lower(graph, lambda graph: [graph.apply("look_up", *graph.inputs, result=unsigned(entry))]))


@cython.final
cdef class Program:
    def __init__(self, bytes key, operation, list types, list results):
        self.key, self.nbytes, self.first_result, self.accumulator = key, 2048, len(types), operation.accumulator
        self.storages = tuple([numpy_dtype(each.dtype, each.swapped) for each in results])
        self.quants = tuple([
            QuantType(each.dtype, *each.quant.fixed) if each.quant and each.quant.fixed else each.quant
            for each in results
        ])
        if self.accumulator >= 0:
            self.driver, self.kernels = operation.driver(types, results), "none"
            self.driver_reads = sum([1 << k for k, decoder in enumerate(self.driver.decoders) if decoder])
            if not self.driver.accumulator_type:
                return
            types = [
                None if self.driver_reads >> k & 1 or operation.operands[k].takes == "weights" else each
                for k, each in enumerate(types)
            ]
            types[self.accumulator] = Type(self.driver.accumulator_type)
        self.build_routine(operation, types, results)

    cdef int build_routine(self, operation, list types, list results) except -1:
        graph = Graph(types, [argument.has_one_value_a_line for argument in operation.operands])
        graph.accumulator = graph.inputs[self.accumulator] if self.accumulator >= 0 else None
        listing = _lowered(operation, graph, results)
        per_line = tuple([slot[0] == LINE for slot in listing.slots[listing.operands :][: len(results)]])
        reduces = any([instruction.reduction for instruction in listing.instructions])
        if per_line != operation.per_line or reduces and not operation.reduces:
            raise TypeError(f"the formula of {operation.name} does not fit its along_axis and gives_one_value_a_line")
        self.routine, self.first_result = Routine(listing), listing.operands
        self.exponents = tuple(graph.exponents) or None
        first, stop = listing.path_starts[:2]
        self.kernels = "+".join([instruction.name for instruction in listing.instructions[first:stop]])
        self.nbytes += self.routine.nbytes + len(self.kernels)
        for k, (owner, name, dtype) in enumerate(graph.parts, len(types)):
            self.parts[k] = Part(owner, PARTS.index((name, dtype)))
        if self.driver is not None:
            copied = listing.instructions[first].args == [self.accumulator] and types[self.accumulator] == results[0]
            self.only_copies = self.kernels == "identity" and copied
            return 0
        # A function of one 8-bit or 16-bit array is run on every value once, and then looked up: the bits are the same.
        arrays = [k for k, slot in enumerate(listing.slots[: listing.operands]) if slot[0]]
        if len(arrays) == len(results) == 1 and arrays[0] < len(types) and not operation.reduces:
            size = SIZES[types[arrays[0]].dtype]
            if size <= 2 and listing.cost > (BYTE_LOOKUP_COST if size == SIZES[results[0].dtype] == 1 else LOOKUP_COST):
                self.tabled, self.table_from = arrays[0], TABLE_FROM[size]
                self.look_up = _look_up(types[arrays[0]].dtype, results[0].dtype)
        return 0

    cdef int view_scales(self, Resolved* resolved) except -1:
        """Puts the views of the scales and zero points between the operands' and the results'."""
        cdef View* views = resolved.work.view
        cdef int k, first_result = self.first_result
        cdef Part part
        for k in range(resolved.results - 1, -1, -1):
            views[first_result + k] = views[resolved.operands + k]
        for k in range(resolved.operands, first_result):
            part = self.parts[k]
            scales = <Scales>resolved.scales[part.owner]
            values = scales.part(part.which)
            views[k] = View(values, 0, &scales.channels, &PART_STRIDES[part.which % 2], 0, True, True)
            if self.routine.code.slots[k].level == TILE:
                views[k].ndim, views[k].skipped = 1, ~(<uint64_t>1 << resolved.channel_axis[part.owner])
        return 0

    cdef object quant_type(self, int result, const Resolved* resolved):
        """A result's `QuantType`, or None."""
        quant = self.quants[result]
        if quant is None or isinstance(quant, Scales):
            return quant
        cdef int owner = resolved.operands + result
        if not resolved.scales[owner]:
            owner = quant[0]
        cdef Scales scales = <Scales>resolved.scales[owner]
        if scales.axis is None or owner >= resolved.operands:
            return scales
        if not quant.per_channel:
            return scales._of_channels(0, None)
        # It follows its operand, to which broadcasting may add axes.
        cdef int axis = resolved.work.ndim - 1 - resolved.channel_axis[owner]
        return scales if scales.axis < 0 else scales._of_channels(..., axis)

    cdef object table(self, const Work* work):
        # The entries for this call's scalars, or False if one of them raises a flag.
        cdef const Code* code = &self.routine.code
        cdef Work every
        cdef int k, size = code.slots[self.tabled].size
        scalars = [work.view[k].data[: code.slots[k].size] for k in range(code.operands) if k != self.tabled]
        key = b"".join([b"table", self.key, *scalars])
        if (entries := recall(key)) is not None:
            return entries
        values, entries = np.arange(1 << 8 * size, dtype=f"u{size}"), np.empty(1 << 8 * size, self.storages[0])
        memcpy(every.view, work.view, code.operands * sizeof(View))
        view_array(&every.view[self.tabled], values)
        view_array(&every.view[code.operands], entries)
        every.ndim, every.shape[0], every.size, every.reduced, every.may_stream = 1, len(values), len(values), 0, False
        return remember(key, False if self.routine.run(&every, NULL) else entries, entries.nbytes)

    cdef int run_layer(self, Resolved* resolved, Cost* planned) except -1:
        if not resolved.work.size:
            return 0
        cdef LayerCall* call = <LayerCall*>PyMem_Malloc(sizeof(LayerCall))  # it would take a fifth of a small stack
        if not call:
            raise MemoryError
        call.work, call.first_result, call.weights = &resolved.work, self.first_result, resolved.weights
        call.scales, call.channel_axis = resolved.scales, resolved.channel_axis
        call.epilogue, call.accumulator, call.only_copies = NULL, self.accumulator, self.only_copies
        if self.routine is not None:
            call.epilogue = &self.routine.code
        try:
            return self.driver.run(call, planned)
        finally:
            PyMem_Free(call)

    cdef int run(self, Resolved* resolved, Cost* planned) except -1:
        """Returns the kernels' flags. If the call is only `planned`, that is filled in, and nothing runs."""
        cdef Work* work = &resolved.work
        if self.driver is not None:
            return self.run_layer(resolved, planned)
        if self.look_up is None or work.size < self.table_from:
            return self.routine.run(work, planned)
        if (entries := None if planned else self.table(work)) is False:
            return self.routine.run(work, planned)
        cdef char* address = NULL if planned else cnp.PyArray_BYTES(entries)
        work.view[0], work.view[2] = work.view[self.tabled], work.view[self.first_result]
        work.view[1] = View(<char*>&address, 0, NULL, NULL, 0, True, True)
        return self.look_up.run(work, planned)

    cdef tuple describe(self, Resolved* resolved):
        """The implementation's name, the threads and the scratch bytes."""
        cdef Cost cost = Cost("", 1, 0)
        cdef bint looks_up = self.look_up is not None and resolved.work.size >= self.table_from
        self.run(resolved, &cost)
        driver = cost.driver.decode()
        if self.driver is not None:
            driver = f"{self.driver.name}/{driver}" if driver else self.driver.name
        driver = driver or "dense"  # what plans call the driver for contiguous arrays
        return f"{target()}:{driver}:{'look_up' if looks_up else self.kernels}", cost.threads, cost.scratch_bytes
