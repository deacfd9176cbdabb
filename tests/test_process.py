"""What pykernels does to the process around it, and how it copes with what others did. No time is asserted."""

import contextlib
import ctypes
import functools
import gc
import importlib.util
import itertools
import math
import os
import pickle
import platform
import signal
import subprocess
import sys
import textwrap
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from calls import NO_KERNEL, OPERATIONS, Q8, UNNAMED
from memory import CANARY
from numpy.lib.stride_tricks import sliding_window_view
from samples import FLOATS, pick, random, restore, stored
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import pykernels as pk
from pykernels._runtime import cpu, targets
from pykernels._runtime.quota import cpu_quota
from pykernels._runtime.team import OPENMP_VERSION

once = pytest.mark.once
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
with_openmp = pytest.mark.skipif(not OPENMP_VERSION, reason="a serial build")
with_a_team = pytest.mark.skipif(pk.get_num_threads() < 2, reason="needs two threads")
every_operation = pytest.mark.parametrize("call", OPERATIONS, ids=str)

# For each driver, a function and the shape of an operand that is large enough for threads.
DRIVERS = {
    "dense": (pk.gelu, (512, 1024), {}),
    "tiles": (pk.fuse(lambda x: pk.gelu(x) * x), (512, 1024), {}),
    "rows": (pk.softmax, (512, 1024), {}),
    "columns": (pk.softmax, (16, 32768), {"axis": 0}),
    "split": (pk.softmax, (2**21,), {}),
}


def python(code, **variables):
    """Runs `code` in a new interpreter, and returns what it prints."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OMP_", "PYKERNELS_"))}
    environment |= {"PYTHONPATH": str(Path(pk.__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1", **variables}
    command = [sys.executable, "-P", "-c", textwrap.dedent(code)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def team_size():
    return pk.plan(pk.gelu, pk.Spec(2**24, np.float32)).threads


@pytest.fixture(scope="module")
def pools():
    """Finding the thread pools takes longer than most calls, so it is done once."""
    return ThreadpoolController()


def bits_of(result):
    if isinstance(result, tuple):
        return b"".join(map(bits_of, result))
    return pickle.dumps(result) if isinstance(result, pk.PackedWeights) else stored(result).tobytes()


@once
def test_every_public_callable_is_in_the_table_of_operations_or_runs_no_kernel():
    public = {name for name in pk.__all__ if callable(getattr(pk, name))}
    assert {call.name for call in OPERATIONS} - UNNAMED.keys() == public - NO_KERNEL, "add it to tests/calls.py"
    assert NO_KERNEL <= public


# Targets


@once
def test_the_variable_picks_the_target_and_the_fastest_is_the_default():
    code = "import pykernels as pk; print(pk.target(), pk.relu([-1.0, 2.0]))"
    assert python(code) == f"{pk.available_targets()[-1]} [0. 2.]"
    assert python(code, PYKERNELS_TARGET=pk.available_targets()[0]) == f"{pk.available_targets()[0]} [0. 2.]"


@once
@pytest.mark.parametrize("name", ["mmx", "avx2" if "neon" in pk.available_targets() else "neon"])
def test_a_target_that_cannot_run_is_a_clear_import_error(name):
    message = python("try: import pykernels\nexcept ImportError as error: print(error)", PYKERNELS_TARGET=name)
    assert all(word in message for word in ["PYKERNELS_TARGET", name, *pk.available_targets()])


@once
@on_linux
@pytest.mark.big  # under an emulator, the file describes another CPU
def test_cpu_features_are_those_that_linux_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = {"avx2", "fma", "f16c"}
    needs = {"avx2": avx2, "avx512": avx2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}}
    assert needs.keys() & cpu.supported() == {name for name in needs if needs[name] <= flags}
    extensions = {"avx_vnni", "avx512_vnni", "asimddp"}
    # A kernel can be too old to know the first.
    assert flags & extensions <= set(cpu.extensions()) <= flags | {"avx_vnni"}


@once
def test_show_config(capsys):
    pk.show_config()
    report = capsys.readouterr().out
    assert pk.__version__ in report and f"target:   {pk.target()}" in report
    assert f"threads:  {pk.get_num_threads()}" in report and ("serial build" in report) == (not OPENMP_VERSION)


# Threads


@once
@with_a_team
def test_threads_follow_threadpoolctl():
    before = pk.get_num_threads()
    for limit in (1, 2):
        with threadpool_limits(limit):
            pk.gelu(np.ones(2**18, np.float32))
            assert pk.get_num_threads() == team_size() == limit
    assert pk.get_num_threads() == team_size() == before


@once
@on_linux
@with_openmp
@pytest.mark.parametrize("count", [1, 3])
def test_omp_num_threads_holds_even_beyond_the_affinity_mask(count):
    code = """
        import os, numpy as np, pykernels as pk
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = len(os.listdir("/proc/self/task"))
        pk.gelu(np.ones(2**20, np.float32))
        print(pk.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
    """
    assert python(code, OMP_NUM_THREADS=str(count)) == f"{count} {count - 1}"


@once
@on_linux
@with_a_team
@pytest.mark.parametrize("imported_before", ["os", "os, pykernels"])
def test_threads_stay_within_the_affinity_mask(imported_before):
    code = f"""
        import {imported_before}
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import pykernels as pk
        print(pk.get_num_threads(), pk.plan(pk.gelu, pk.Spec(2**24, "float32")).threads)
    """
    assert python(code) == "1 1"


@once
@on_linux
@with_a_team
def test_omp_num_threads_that_is_set_too_late_lifts_no_cap():
    code = f"""
        import ctypes, os
        for path in {[pool["filepath"] for pool in threadpool_info() if pool["user_api"] == "openmp"]}:
            ctypes.CDLL(path).omp_get_max_threads()
        os.environ["OMP_NUM_THREADS"] = "1"
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import pykernels as pk
        print(pk.get_num_threads())
    """
    assert python(code) == "1"


@once
@on_linux
@with_openmp
@pytest.mark.parametrize(
    ("variables", "size"),
    [({"OMP_THREAD_LIMIT": "1"}, 1), ({"OMP_THREAD_LIMIT": "2"}, 2), ({"OMP_DYNAMIC": "true"}, 64)],
)
def test_a_team_that_is_smaller_than_asked_does_all_the_work(variables, size):
    code = """
        import os, numpy as np, pykernels as pk
        from threadpoolctl import threadpool_limits
        x, allowed = np.linspace(-9, 9, 2**18, dtype=np.float32).reshape(256, -1), os.sched_getaffinity(0)
        result = pk.softmax(x).tobytes()
        with threadpool_limits(1):
            print(result == pk.softmax(x).tobytes(), os.sched_getaffinity(0) == allowed)
        print(pk.get_num_threads())
    """
    assert python(code, OMP_NUM_THREADS="64", **variables).split() == ["True", "True", str(size)]


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


CGROUPS = {
    "v2": ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
    "v2 without a limit": ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
    "v2 in a subgroup": ("0::/a/b", {"a/cpu.max": "max 100000", "a/b/cpu.max": "100000 50000"}, 2),
    "v2 under a tighter parent": ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "400000 100000"}, 0.5),
    "v2 beside a tighter group": ("0::/a", {"a/cpu.max": "300000 100000", "b/cpu.max": "100000 100000"}, 3),
    "v1": ("5:memory:/m\n4:cpu,cpuacct:/a", v1("cpu,cpuacct/a", 250000), 2.5),
    "v1 without a limit": ("4:cpu:/", v1("cpu", -1), math.inf),
    "v1 in a container": ("4:cpuacct,cpu:/docker/1f", v1("cpu", 200000), 2),
    "v1 beside cpuset": ("3:cpuset:/a\n4:cpu:/", v1("cpu/a", 100000), math.inf),
    "both versions": ("4:cpu:/a\n0::/a", v1("cpu/a", 300000), 3),
    "a name with a space": ("0::/a b", {"a/cpu.max": "100000 100000", "a b/cpu.max": "200000 100000"}, 2),
    "nothing mounted": ("0::/a", {}, math.inf),
}


def mock_cgroup(root, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return str(root)


@once
@pytest.mark.parametrize("case", CGROUPS)
def test_cgroup_quota(case, tmp_path):
    membership, files, expected = CGROUPS[case]
    assert cpu_quota(str(tmp_path)) == math.inf
    assert cpu_quota(mock_cgroup(tmp_path, membership, files)) == expected


@once
@with_a_team
@pytest.mark.parametrize(("variables", "expected"), [({}, "1"), ({"OMP_NUM_THREADS": "2"}, "2")])
def test_threads_stay_within_the_quota_unless_the_variable_is_set(variables, expected, tmp_path):
    code = f"""
        import runpy, sys, types
        cpu_quota = runpy.run_path({cpu_quota.__code__.co_filename!r})["cpu_quota"]
        root = {mock_cgroup(tmp_path, "0::/", {"cpu.max": "50000 100000"})!r}
        sys.modules["pykernels._runtime.quota"] = types.SimpleNamespace(cpu_quota=lambda: cpu_quota(root))
        import pykernels as pk
        print(pk.get_num_threads())
    """
    assert python(code, **variables) == expected


@with_a_team
def test_small_arrays_stay_on_one_thread_and_costly_functions_leave_it_sooner():
    def threaded_from(function):
        return next(2**k for k in range(31) if pk.plan(function, pk.Spec(2**k, np.float32)).threads > 1)

    assert 1024 < threaded_from(pk.gelu) < threaded_from(pk.relu) <= 2**22
    assert pk.plan(pk.softmax, pk.Spec((8, 128), np.float32)).threads == 1


@once
@pytest.mark.parametrize("library", ["numpy", pytest.param("torch", marks=pytest.mark.big)])
def test_a_forked_child_works(library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"needs {library}")
    code = f"""
        import os, signal, numpy as np, {library} as other
        other.exp(other.ones(2**20))
        import pykernels as pk
        x = np.linspace(-9, 9, 2**18, dtype=np.float32).reshape(256, -1)
        results = lambda: pk.gelu(x).tobytes() + pk.softmax(x).tobytes()

        def in_a_child(depth):
            reader, writer = os.pipe()
            if not os.fork():
                signal.alarm(200)  # ends a child that hangs
                answer = hash(results())
                os.write(writer, b"%d" % (answer if not depth or in_a_child(depth - 1) == answer else 0))
                os._exit(0)
            os.close(writer)
            assert os.wait()[1] == 0
            return int(os.read(reader, 99))

        # Before the parent's first kernel, after it, and from a child that has run one.
        print(len({{in_a_child(0), hash(results()), in_a_child(1), hash(results())}}))
    """
    assert python(code, OMP_NUM_THREADS="2") == "1"


@once
@pytest.mark.parametrize("first_call", ["pk.gelu(np.ones(9))", "pk.show_config()"])
def test_a_child_forked_during_another_threads_first_call_works(first_call):
    code = f"""
        import os, signal, sys, threading, numpy as np, pykernels as pk
        importing, forking = threading.Event(), threading.Event()

        def pause(event, arguments):  # these come while a module loads, with its lock held
            if (event == "exec" or event == "import" and arguments[1]) and not importing.is_set():
                importing.set()
                forking.wait()

        def work():
            {first_call}
            importing.set()

        sys.addaudithook(pause)
        os.register_at_fork(before=forking.set)
        sys.setswitchinterval(1000)  # the other thread goes on only if the fork waits for it
        threading.Thread(target=work).start()
        importing.wait()
        if not os.fork():
            signal.alarm(100)  # ends a child that hangs
            work()
            os._exit(0)
        assert os.wait()[1] == 0
    """
    python(code)


@once
def test_many_python_threads_at_once():
    q = random((64, 300), Q8)
    jobs = [lambda alpha=alpha: pk.tanh(q, alpha, dtype=Q8) for alpha in (1, 2, 3)]  # each wants another table
    for call in OPERATIONS:
        operands = call.operands((pick(200, 16), 300))
        jobs.append(lambda call=call, operands=operands: call(*operands))
    jobs = [job for job in jobs for _ in range(pick(8, 2))] * 2
    with switch_interval(1e-6), ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda job: bits_of(job()), jobs))
    assert results == [bits_of(job()) for job in jobs]


@contextlib.contextmanager
def switch_interval(seconds):
    before = sys.getswitchinterval()
    sys.setswitchinterval(seconds)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


@contextlib.contextmanager
def without_old_objects():
    """The garbage collector leaves out what exists now, which could take it a tenth of a second each time."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def releases_the_gil(job):
    job()  # A first call may import a module, which releases the GIL too.
    gate, woken = threading.Event(), []
    # With so long an interval, the other thread runs only if this one gives the GIL up.
    with switch_interval(1000):
        other = threading.Thread(target=lambda: woken.append(gate.wait()))
        other.start()
        gate.set()
        released = any(job() is not None and woken for _ in range(2000))
    other.join()
    return released


@once
@every_operation
def test_every_operation_releases_the_gil(call):
    assert releases_the_gil(functools.partial(call, *call.operands((128, 1024))))


@once
@pytest.mark.parametrize("driver", DRIVERS)
def test_every_driver_releases_the_gil(driver):
    function, shape, options = DRIVERS[driver]
    x = np.ones(shape, np.float32)
    assert f":{driver}:" in pk.plan(function, x, **options).implementation
    assert releases_the_gil(functools.partial(function, x, out=np.empty_like(x), **options))


def long_operands(call):
    """Operands that take little memory, since their rows overlap, for a result of up to 2 GB."""
    small = call(*call.operands((4, 4)))
    itemsize = max(stored(x).itemsize for x in [*call.arrays(1), *[small] * call.takes_out])
    size = 2**31 // itemsize
    # A strip of long columns would touch every page of the result at once.
    rows, columns = (64, size // 64) if call.options.get("axis") == 0 else (size // 1024, 1024)

    def overlapping(x):
        # With a gap after each element, even the cheapest kernel cannot finish before it looks for a signal.
        return sliding_window_view(np.resize(x, 3 * rows + 2 * columns - 1), 2 * columns)[::3, ::2]

    return call.arrange(*(restore(x, overlapping) for x in call.arrays(1024)))


def stops_in_compiled_code(job, seconds):
    """Sends SIGINT from another thread after so long. Python code sees it only if no kernel that ran has looked."""
    done, start = threading.Event(), time.process_time()

    def press_ctrl_c():
        # It counts the time that the process ran, so that a busy machine cannot make it early.
        while time.process_time() < start + seconds and not done.wait(0.005):
            pass
        os.kill(os.getpid(), signal.SIGINT)

    other, before = threading.Thread(target=press_ctrl_c), signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught, without_old_objects():
            other.start()
            try:
                job()
            finally:
                done.set()
                other.join()
    finally:
        signal.signal(signal.SIGINT, before)
    return Path(caught.traceback[-1].path).suffix != ".py"


@once
@pytest.mark.parametrize("threads", [1, pytest.param(2, marks=pytest.mark.big)])
@every_operation
def test_ctrl_c_ends_every_operation(call, threads, pools):
    with targets.use(pk.available_targets()[0]), pools.limit(limits=threads):
        small, operands, options, marks = call.operands((4, 300)), long_operands(call), {}, []
        expected = bits_of(call(*small))
        if call.takes_out:
            plan = pk.plan(call.function, *operands, **call.options)
            options["out"] = out = untouched(plan.shape, plan.dtype)
            memory = stored(out).reshape(-1).view(np.uint8)
            marks = [memory[start : start + 8] for start in (0, len(memory) // 2, len(memory) - 8)]
            for mark in marks:
                mark[:] = CANARY
        # Under an emulator, the first signal can come before the kernel has started.
        assert any(stops_in_compiled_code(lambda: call(*operands, **options), seconds) for seconds in (0.03, 0.5))
        assert not call.takes_out or any((mark == CANARY).all() for mark in marks), "all of out was written"
        assert bits_of(call(*small)) == expected


def untouched(shape, dtype):
    """An array whose pages take no memory until they are written."""
    if isinstance(dtype, pk.QuantType):
        return pk.QuantizedArray(np.empty(shape, dtype.storage), dtype)
    return np.empty(shape, dtype)


# Seconds of work at the least, on memory that is not touched until it is written.
LONG_CALLS = {
    "dense": "pk.power, (np.zeros(2**27), np.zeros(2**27)), 2**27, {}",
    "tiles": "pk.power, (ones(2**15, 2**12), np.full(2**12, 0.3)), (2**15, 2**12), {}",
    "rows": "pk.logsumexp, (ones(2**22, 2**12),), 2**22, {}",
    "columns": "pk.logsumexp, (as_strided(np.zeros(2**26), (2**8, 2**25), (64, 8)),), 2**25, {'axis': 0}",
    "split": "pk.logsumexp, (np.broadcast_to(np.ones(2**21), (2**13, 2**21)),), (), {'axis': (0, 1)}",
}


@once
@pytest.mark.big
@pytest.mark.parametrize("threads", ["1", "2"])
@pytest.mark.parametrize("driver", DRIVERS)
def test_ctrl_c_ends_every_driver(driver, threads):
    code = f"""
        import os, signal, sys, threading, numpy as np, pykernels as pk
        from numpy.lib.stride_tricks import as_strided
        ones = lambda rows, length: np.broadcast_to(np.ones(length), (rows, length))
        function, operands, shape, options = {LONG_CALLS[driver]}
        out, gate = np.zeros(shape), threading.Event()
        assert ":{driver}:" in pk.plan(function, *operands, **options).implementation
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setswitchinterval(1000)  # so the signal is sent once the driver has released the GIL
        threading.Thread(target=lambda: gate.wait() and os.kill(os.getpid(), signal.SIGINT)).start()
        try:
            gate.set()
            function(*operands, out=out, **options)
        except KeyboardInterrupt:
            print("finished" if out.flat[-1] else "cut short", pk.relu(np.ones(2**20)).all())
    """
    assert python(code, OMP_NUM_THREADS=threads, PYKERNELS_TARGET="generic") == "cut short True"


# Calls in which one task takes seconds.
LONG_TASKS = {
    "pack": lambda: pk.pack(np.broadcast_to(np.float32(1), (1, 2**27)), "int4"),
    "attention": lambda: pk.attention(np.ones((64, 64)), *[np.broadcast_to(np.ones(64), (2**28, 64))] * 2),
    "column sums": lambda: pk.fuse(lambda x: np.sin(x**x).sum(0))(np.broadcast_to(np.ones(16), (2**28, 16))),
    "group_norm": lambda: pk.group_norm(np.broadcast_to(np.ones(1, "f2"), (1, 2**15, 2**15)), 1, dtype=np.int8),
    "top_k": lambda: pk.top_k(np.broadcast_to(np.float32(1), 2**35), 2),
}


@once
@pytest.mark.big
@pytest.mark.parametrize("name", LONG_TASKS)
def test_ctrl_c_ends_a_long_task(name, pools):
    start = time.thread_time()  # not the clock's time, which a busy machine would lengthen
    with pools.limit(limits=1):
        assert stops_in_compiled_code(LONG_TASKS[name], 0.1)
    assert time.thread_time() - start < 1


# The floating-point mode and the environment

# Where the control register is in glibc's fenv_t, its control bits, and those that flush subnormals and round upward.
REGISTERS = {"x86_64": (7, 0xFFC0, 0x8040, 0x4000), "aarch64": (0, 0xFFFFFFFF, 1 << 24, 1 << 22)}
WORD, CONTROL, FLUSH, UPWARD = REGISTERS.get(platform.machine(), (0, 0, 0, 0))
with_fenv = pytest.mark.skipif(not CONTROL or platform.libc_ver()[0] != "glibc", reason="needs glibc's fenv_t")
every_operation_in_another_mode = pytest.mark.parametrize("call", OPERATIONS, ids=str)


def float_environment():
    words = (ctypes.c_uint32 * 8)()
    assert ctypes.CDLL("libm.so.6").fegetenv(words) == 0
    return words


@contextlib.contextmanager
def float_mode(bits):
    before, changed = float_environment(), float_environment()
    changed[WORD] |= bits
    assert ctypes.CDLL("libm.so.6").fesetenv(changed) == 0
    try:
        yield changed[WORD] & CONTROL
    finally:
        ctypes.CDLL("libm.so.6").fesetenv(before)


@with_fenv
@every_operation_in_another_mode
def test_the_callers_mode_is_kept_and_changes_no_result(call, pools):
    arrays = call.arrays((pick(400, 4), 300))
    for x in arrays:
        if stored(x).dtype.name in FLOATS:
            # A sum shows its subnormal terms only if it has no others, so the first row has nothing else.
            x[::2, ::2] *= ml_dtypes.finfo(x.dtype).tiny
            x[0, 1::2] *= ml_dtypes.finfo(x.dtype).tiny
            x[1::2, ::3] *= 30
    operands = call.arrange(*arrays)
    expected = bits_of(call(*operands))
    for bits, limit in itertools.product((0, FLUSH, UPWARD), (1, None)):
        with pools.limit(limits=limit), float_mode(bits) as mode:
            result = call(*operands)
            assert float_environment()[WORD] & CONTROL == mode
        assert bits_of(result) == expected, f"mode {bits:#x}"


def assert_programs_ignore_the_mode(job, target):
    results = {}
    for bits in (0, FLUSH, UPWARD):
        with targets.use(target), float_mode(bits):  # A change of target forgets every program.
            result = job()
        results[bits] = bits_of(result)
    assert [hex(bits) for bits in results if results[bits] != results[0]] == []


@with_fenv
@every_operation_in_another_mode
def test_the_callers_mode_changes_no_constant_of_a_program(call, target):
    assert_programs_ignore_the_mode(functools.partial(call, *call.operands((4, 300))), target)


@with_fenv
def test_the_callers_mode_changes_no_number_that_is_passed(target):
    x, q = random((4, 300)), random((4, 300), Q8)
    jobs = [
        lambda: pk.multiply(x, 0.7),
        lambda: pk.hardsigmoid(x, 0.7, 0.35),
        lambda: pk.softmax(q, scale=0.7, dtype=np.float32),
        lambda: pk.dequantize(pk.quantize(x, pk.QuantType(np.int16, 0.0007))),
        lambda: pk.fuse(lambda x: x * 0.7 + 1e-40)(x),
        lambda: pk.dense(x, x, 0.7, residual=0.35),
        lambda: pk.attention(x, x[::-1], x, scale=0.007),
    ]
    for job in jobs:
        assert_programs_ignore_the_mode(job, target)


@once
@with_fenv
def test_a_team_that_started_under_flush_to_zero_keeps_subnormals():
    code = f"""
        import ctypes, numpy as np
        libm, words = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        x = np.full(2**20, 3, np.uint32).view(np.float32)
        libm.fegetenv(words)
        words[{WORD}] |= {FLUSH}
        libm.fesetenv(words)
        import pykernels as pk
        print(*(np.unique(add(x, x).view(np.uint32)) for add in (pk.add, np.add)))
    """
    assert python(code, OMP_NUM_THREADS="3") == "[6] [0]"


@once
@with_fenv
def test_import_and_calls_leave_the_mode_and_the_environment_alone():
    code = f"""
        import ctypes, itertools, os, numpy as np

        def state():
            words = (ctypes.c_uint32 * 8)()
            ctypes.CDLL("libm.so.6").fegetenv(words)
            environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
            return words[{WORD}] & {CONTROL}, list(itertools.takewhile(bool, environ)), dict(os.environ), np.geterr()

        before = state()
        import pykernels as pk
        imported = state()
        pk.softmax(pk.gelu(np.ones((256, 1024), np.float32)))
        print(before == imported == state())
    """
    assert python(code) == "True"


@once
def test_import_pulls_in_nothing_but_numpy_and_the_standard_library():
    code = """
        import sys, numpy
        before = set(sys.modules)
        import pykernels
        pykernels.softmax(pykernels.gelu([1.0, 2.0]))
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
    """
    allowed = {"numpy", "_missing_stdlib_info"}  # Python 3.15 has the second, and does not list it
    assert {name for name in python(code).split() if "cython" not in name} - allowed == {"pykernels"}


# Memory


@once
@pytest.mark.parametrize("function", [pk.relu, pk.softmax, lambda x: pk.add(x, x), lambda x: pk.quantize(x, Q8)])
def test_a_result_too_large_is_a_memory_error(function):
    with pytest.raises(MemoryError):
        function(np.broadcast_to(np.float32(1), (2**29, 2**29)))


@once
@on_linux
@with_openmp
@pytest.mark.big  # emulators and sanitizers do not work with this limit
def test_failed_scratch_is_a_memory_error_and_nothing_is_written():
    code = """
        import resource, numpy as np, pykernels as pk
        from threadpoolctl import threadpool_limits
        x, out = np.ones((4096, 1024), np.float16), np.zeros((4096, 1024), np.float16)
        scratch = pk.plan(pk.softmax, x).scratch_bytes
        assert scratch > 2**24
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + scratch // 2,) * 2)
        try:
            pk.softmax(x, out=out)
        except MemoryError as error:
            print("scratch" in str(error), out.any())
        with threadpool_limits(1):
            print(pk.softmax(x, out=out).min() == 1 / 1024)
    """
    assert python(code, OMP_NUM_THREADS="8192").split() == ["True", "False", "True"]


def assert_no_leak(good, bad, watched, rounds):
    """`good` holds calls, and `bad` pairs of an error and a call that raises it."""

    def measure(rounds):
        for _ in range(rounds):
            for call in good:
                call()
            for error, call in bad:
                with contextlib.suppress(error):
                    call()
                    pytest.fail("no error")
        gc.collect()
        # Python's cache of attribute look-ups holds on to some thousand names that NumPy makes afresh.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        return tracemalloc.get_traced_memory()[0], [sys.getrefcount(value) for value in watched]

    limit = min(15 * rounds, 4096)  # The smallest object takes 16 bytes.
    with without_old_objects():
        tracemalloc.start()
        try:
            memory, references = measure(20)
            later = [measure(rounds)]
            if later[0][0] - memory >= limit:  # The test runner's own threads allocate too, but a leak would go on.
                memory = later[0][0]
                later.append(measure(rounds))
            memory_after, references_after = later[-1]
        finally:
            tracemalloc.stop()
    assert references_after == references
    assert memory_after - memory < limit


@once
@every_operation
def test_no_operation_leaks_memory_or_references(call):
    operands = call.operands((4, 16))
    result = call(*operands)
    good, bad = [lambda: call(*operands)], [((TypeError, IndexError), lambda: call(*operands[:-1], "text"))]
    if call.takes_out:
        plan, short = pk.plan(call.function, *operands, **call.options), restore(result, lambda x: x[..., 1:])
        good += [lambda: call(*operands, out=result), lambda: plan(*operands)]
        bad += [(ValueError, lambda: call(*operands, out=short))]
    arrays = [stored(x) for x in [*operands, result] if hasattr(x, "dtype")]
    options = [value for value in call.options.values() if not isinstance(value, int | str)]  # All code shares those.
    watched = [call.function, *operands, result, *arrays, *(x.dtype for x in arrays), *options]
    assert_no_leak(good, bad, watched, pick(500, 60))


@once
@pytest.mark.parametrize("count", [pick(10_000, 1000), pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_unusual_calls_leak_neither_memory_nor_references(count):
    x, out, mask, q = random((4, 16)), np.empty((4, 16), np.float32), random((4, 16), "bool"), random((4, 16), Q8)
    half, row, alpha = x.astype(np.float16), x[0].copy(), float("0.3")
    fused, plan = pk.fuse(lambda a, b: pk.gelu(a + b)), pk.plan(pk.softmax, x)
    good = [
        lambda: pk.gelu(x),
        lambda: pk.leaky_relu(x, alpha, out=out),
        lambda: pk.add(x[:, ::-1], row),
        lambda: pk.relu(out[:-1], out=out[1:]),
        lambda: pk.exp([1.0, 2.0]),
        lambda: pk.softmax(x, mask=mask, scale=alpha),
        lambda: pk.layer_norm(half, row, row),
        lambda: pk.sigmoid(q),
        lambda: pk.quantize(x, Q8),
        lambda: fused(x, row),
        lambda: plan(x),
    ]
    bad = [
        (ValueError, lambda: pk.add(x, x.T)),
        (ValueError, lambda: pk.relu(x, out=row)),
        (ValueError, lambda: fused(x, x.T)),
        (ValueError, lambda: plan(row)),
        (np.exceptions.AxisError, lambda: pk.softmax(x, axis=5, mask=mask)),
        (pk.UnsupportedError, lambda: pk.tanh(half)),
        (pk.UnsupportedError, lambda: pk.exp("text")),
    ]

    watched = (x, out, mask, q, q.data, half, row, alpha, fused, plan, Q8, x.dtype, half.dtype, q.data.dtype)
    assert_no_leak(good, bad, watched, count // len(good + bad) + 1)
