# One operation, built for one set of types.

cdef enum:
    NO_TABLE = -1

# What a lookup costs, in vector operations an element, and the sizes from which building a table is repaid.
cdef double BYTE_LOOKUP_COST = 0.6, LOOKUP_COST = 2.2
TABLE_FROM = {1: 256, 2: 1 << 18}


@cython.final
cdef class Program:
    cdef Routine routine
    cdef cnp.dtype storage
    cdef object quant, precheck
    cdef list captured, kernels
    cdef bint reduces
    # A function of one 8-bit or 16-bit array is run on every value once, and then looked up: the bits are the same.
    cdef int tabled
    cdef Py_ssize_t table_from
    cdef Program look_up
    cdef tuple table  # the scalars that it was made for, and the entries

    def __init__(self, recipe, givens, result):
        graph = Graph(givens, recipe.line_operands)

        def build(graph):
            value = recipe.build(graph, result)
            return graph.on_bits("swap_bytes", value) if result.swapped else value

        listing = lower(graph, build)
        if listing.result > OPERAND_LIMIT:
            raise UnsupportedError(f"{recipe.name} has over {OPERAND_LIMIT} arrays and scales; fuse it in parts")
        self.routine, self.quant, self.precheck = Routine(listing), result.quant, graph.precheck
        self.storage = numpy_dtype(result.dtype).newbyteorder() if result.swapped else numpy_dtype(result.dtype)
        self.captured = [array for array, _ in graph.captured]
        self.kernels = [step.name for step in listing.steps[listing.stage_starts[0] : listing.stage_starts[1]]]
        self.reduces = listing.slots[listing.result][0] == LINE
        self.tabled = NO_TABLE
        arrays = [i for i, given in enumerate(givens) if given and not given.scalar]
        if len(arrays) == 1 and not (self.captured or recipe.along_axis or isinstance(recipe, LookUp)):
            size = SIZES[givens[arrays[0]].dtype]
            if size <= 2 and listing.cost > (BYTE_LOOKUP_COST if size == SIZES[result.dtype] == 1 else LOOKUP_COST):
                self.tabled, self.table_from = arrays[0], TABLE_FROM[size]
                index = Given(unsigned(givens[arrays[0]].dtype))
                self.look_up = Program(LookUp(), [index, Given("uint64", True)], Given(result.dtype))

    cdef inline bint uses_table(self, const Work* work) noexcept:
        return self.tabled != NO_TABLE and work.size >= self.table_from

    cdef object entries(self, const Work* work):
        """The table for this call's scalars, or None if some entry raises a flag."""
        cdef const Code* code = &self.routine.code
        cdef Work every
        cdef int k
        scalars = [work.view[k].data[: code.slots[k].size] for k in range(code.result) if k != self.tabled]
        table = self.table
        if table is None or table[0] != scalars:
            values = np.arange(1 << 8 * code.slots[self.tabled].size, dtype=f"u{code.slots[self.tabled].size}")
            entries = np.empty(len(values), self.storage)
            memcpy(every.view, work.view, code.result * sizeof(View))
            view_array(&every.view[self.tabled], values)
            view_array(&every.view[code.result], entries)
            broadcast(&every, code.result)
            every.reduced, every.squeezed, every.may_stream = 0, False, False
            self.table = table = (scalars, None if self.routine.run(&every) else entries)
        return table[1]

    cdef int run(self, Work* work) except -1:
        cdef char* address
        entries = self.entries(work) if self.uses_table(work) else None
        if entries is None:
            return self.routine.run(work)
        address = cnp.PyArray_BYTES(entries)
        work.view[0], work.view[2] = work.view[self.tabled], work.view[self.routine.code.result]
        work.view[1] = View(<char*>&address, 0, NULL, NULL, True, True)
        return self.look_up.routine.run(work)

    cdef tuple describe(self, Work* work):
        """The implementation's name, the threads and the scratch bytes."""
        if self.uses_table(work):
            work.view[0], work.view[2] = work.view[self.tabled], work.view[self.routine.code.result]
            work.view[1].ndim = 0
            return self.look_up.describe(work)
        driver, threads, scratch_bytes = self.routine.describe(work)
        return f"{target()}:{driver}:{'+'.join(self.kernels)}", threads, scratch_bytes
