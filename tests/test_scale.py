"""Every driver on more than 2^31 elements, and the memory that it takes beyond its operands. Needs 5 GB."""

import tracemalloc

import numpy as np
import pytest

import pykernels as pk

pytestmark = [pytest.mark.slow, pytest.mark.big, pytest.mark.once]

# For each driver: a function, its options, and a shape of at least n elements.
DRIVERS = {
    "dense": (pk.relu, {}, lambda n: (n,)),
    "tiles": (pk.fuse(lambda x: x * 2 + 1), {}, lambda n: (n // 1000 + 1, 1000)),
    "rows": (pk.softmax, {}, lambda n: (n // 1000 + 1, 1000)),
    "columns": (pk.softmax, {"axis": 0}, lambda n: (8, n // 8 + 1)),
    "split": (pk.log_softmax, {}, lambda n: (n,)),
}


def run_in_place(driver, x):
    function, options, _ = DRIVERS[driver]
    assert f":{driver}:" in pk.plan(function, x, **options).implementation
    function(x, out=x, **options)


@pytest.mark.parametrize("driver", DRIVERS)
def test_over_two_to_the_31_elements(driver):
    x = np.full(DRIVERS[driver][2](2**31 + 5000), -1, np.float16)
    x.flat[-1] = 20
    run_in_place(driver, x)

    # The last element, the others of its line, and the rest.
    line = {"rows": x[-1:].ravel(), "columns": x.T[-1]}.get(driver, x.ravel())
    total = np.exp(20.0) + (line.size - 1) * np.exp(-1.0)
    last, others, rest = {"dense": (20, 0, 0), "tiles": (41, -1, -1)}.get(driver) or (
        (20 - np.log(total), -1 - np.log(total), None)
        if driver == "split"
        else (np.exp(20.0) / total, np.exp(-1.0) / total, 1 / line.size)
    )
    for found, expected in [(line[-1], last), (line[0], others), (x.flat[0], others if rest is None else rest)]:
        assert abs(float(found) - expected) <= np.spacing(np.float16(abs(expected)))
    bits = line.view(np.uint16)[:-1]
    assert bits.min() == bits.max()
    line[:] = x.flat[0]
    assert x.view(np.uint16).min() == x.view(np.uint16).max()


@pytest.mark.parametrize("driver", DRIVERS)
def test_extra_memory_is_flat(driver):
    def peak(count):
        x = np.zeros(DRIVERS[driver][2](count), np.float32)
        tracemalloc.start()
        try:
            run_in_place(driver, x)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10**7)  # builds the program
    # A call may get one thread or the team, so the bound is the team's scratch for the smallest array.
    function, options, shape = DRIVERS[driver]
    scratch = pk.plan(function, pk.Spec(shape(10**7), np.float32), **options).scratch_bytes
    assert scratch <= 2**21 * pk.get_num_threads()
    assert max(peak(10**k) for k in (7, 8, 9)) <= scratch + 2**16
