"""The call layer: several results, reductions along any axes, help texts, the cache and small stacks."""

import doctest
import gc
import inspect
import itertools
import re
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import reference as ref
import threadpoolctl
from memory import LAYOUTS
from samples import pick, random

import pykernels as pk
from pykernels._arrays.types import Type
from pykernels._call.arguments import X
from pykernels._call.call import Call
from pykernels._call.execute import TileOperation
from pykernels._programs.conversions import load, store

once = pytest.mark.once


class Written(TileOperation):
    """Any list of float64 results, from the operands' real values."""

    name = "probe"

    def __init__(self, formula, per_line, reduces):
        super().__init__([X] * (len(inspect.signature(formula).parameters) - 1), per_line, reduces)
        self.formula = formula

    def result_types(self, call, types, asked, explicit):
        return [each or Type("float64") for each in asked]

    def build(self, graph, results):
        values = self.formula(graph, *(graph.tile(load(graph, operand, "float64")) for operand in graph.operands()))
        return [store(graph, value, result) for value, result in zip(values, results, strict=True)]


def statistics(graph, x):
    (top,), (total,) = graph.reduce("max", "identity", x), graph.reduce("sum", "identity", x)
    gaps = graph.apply("subtract", top, x)
    return top, gaps, total, *graph.reduce("sum", "identity", gaps)


BUTTERFLY = Written(
    lambda graph, a, b: [graph.apply("add", a, b), graph.apply("subtract", a, b), a], [False] * 3, False
)
STATISTICS = Written(statistics, [True, False, True, True], True)


def whole(shape, seed=0):
    """Sums of these are exact in any order."""
    return (random(shape, "float64", seed) * 100).round()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_results(layout):
    for n in pick([1, 83, 5000], [19]):
        a, b = LAYOUTS[layout](whole((7, n))), whole(n, 1)
        got = Call(BUTTERFLY, (a, b), dtype=(None, np.float32, np.int32)).run()
        for result, expected in zip(got, (a + b, np.float32(a - b), np.int32(a)), strict=True):
            ref.assert_equal(result, expected)


def test_several_results_may_overwrite_the_operands():
    a, b = whole((7, 5000)), whole((7, 5000), 1)
    expected = a + b, a - b, a.copy()
    first, second, third = Call(BUTTERFLY, (a, b), out=(b, a, None)).run()
    assert first is b and second is a
    for result, value in zip((b, a, third), expected, strict=True):
        ref.assert_equal(result, value)


@once
def test_several_results_are_described_and_checked():
    a, out = whole((3, 4)), np.ones((3, 4))
    found = Call(STATISTICS, [pk.Spec((3, 4), np.int8)], axis=0, keepdims=False).describe()
    assert found.shapes == ((4,), (3, 4), (4,), (4,)) and found.dtypes == (np.float64,) * 4
    for outs, message in [(out, "tuple"), ((out, out, None), "same memory"), ((out, None, out[0]), "shape")]:
        with pytest.raises(ValueError, match=message):
            Call(BUTTERFLY, (a, a), out=outs).run()
    assert (out == 1).all()


@pytest.mark.parametrize(
    "shape", [(3, 4, 5), (2, 0, 3), (70, 1, 33), pytest.param((1100, 3, 100), marks=pytest.mark.big)], ids=str
)
def test_reductions_along_any_axes(shape):
    subsets = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]
    for x, axes, keepdims in itertools.product((whole(shape), whole(shape[::-1]).T), subsets, (False, True)):
        gaps = x.max(axes, keepdims=True, initial=-np.inf) - x
        options = {"axis": axes, "keepdims": keepdims}
        expected = x.max(**options, initial=-np.inf), gaps, x.sum(**options), gaps.sum(**options)
        for result, value in zip(Call(STATISTICS, [x], **options).run(), expected, strict=True):
            ref.assert_equal(np.asarray(result), np.asarray(value), str(options))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "l2_normalize", "softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("n", [5, 83])
def test_a_row_does_not_depend_on_the_other_rows(name, n):
    x = random((20, n))
    x[1] += 1000
    expected = getattr(pk, name)(x)
    for odd in (1e4, 1e30, np.inf, np.nan):
        x[5] = odd + x[0]
        ref.assert_same_bits(np.delete(getattr(pk, name)(x), 5, 0), np.delete(expected, 5, 0))


class CloseEnough(doctest.OutputChecker):
    """The last digit depends on the target."""

    NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]\d+)?")

    def check_output(self, want, got, flags):
        if super().check_output(want, got, flags):
            return True
        words = ["".join(self.NUMBER.sub("#", text).split()) for text in (want, got)]
        numbers = [list(map(float, self.NUMBER.findall(text))) for text in (want, got)]
        return words[0] == words[1] and np.allclose(*numbers, rtol=1e-6, atol=0)


@once
@pytest.mark.parametrize("name", [name for name in pk.__all__ if name not in ("__version__", "UnsupportedError")])
def test_help_names_each_parameter_and_has_an_example_that_runs(name):
    public = getattr(pk, name)
    text = inspect.getdoc(public)
    listed = re.findall(r"\w+", " ".join(re.findall(r"^([\w, ]+) : ", text, re.M)))
    assert listed == list(inspect.signature(public).parameters)
    assert inspect.isclass(public) or "\nReturns\n" in text
    names = {"np": np, "pk": pk, "threadpoolctl": threadpoolctl}
    examples = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    assert any(f"pk.{name}(" in example.source and example.want for example in examples.examples) or name in (
        "fuse",
        "jit",
        "plan",
    )
    failed, tried = doctest.DocTestRunner(CloseEnough(), optionflags=doctest.ELLIPSIS).run(examples)
    assert tried and not failed


@once
def test_wrong_arguments():
    for call, message in [
        (lambda: pk.relu(), "missing its argument 'x'"),
        (lambda: pk.relu(1, 2), "at most 1 positional"),
        (lambda: pk.relu(1, x=1), "multiple values"),
        (lambda: pk.relu(1, axis=0), "unexpected keyword argument 'axis'"),
    ]:
        with pytest.raises(TypeError, match=message):
            call()


def test_a_new_scale_builds_no_program(monkeypatch):
    x = random((3, 83))

    def run(scale):
        q = pk.quantize(x, pk.QuantType(np.int8, [scale, 2 * scale, 3 * scale], [1, 2, 3], axis=0))
        ref.assert_steps(q, ref.real(x))
        ref.assert_equal(pk.dequantize(q), np.float32(ref.real(q)))

    run(0.125)
    monkeypatch.setattr("pykernels._call.program.lower", None)
    for scale in (0.11, 0.07):
        run(scale)


@once
@pytest.mark.big
def test_the_cache_is_bounded_and_holds_no_array():
    steps = np.zeros(1 << 18, np.int16)
    tracemalloc.start()
    try:
        for step in range(150):  # a table of 256 KB each
            pk.exp(pk.QuantizedArray(steps, pk.QuantType(np.int16, 1e-4 + step * 1e-7)))
        assert tracemalloc.get_traced_memory()[0] < 18 << 20
    finally:
        tracemalloc.stop()
    weight = random(83)
    pk.fuse(lambda x, weight=weight: pk.layer_norm(x, weight))(weight), pk.layer_norm(weight, weight)
    alive = weakref.ref(weight)
    del weight
    gc.collect()
    assert alive() is None


@once
def test_many_quantized_operands():
    terms = [random(83, pk.QuantType(np.int8, 2.0**-i, i % 3 + 1), i) for i in range(47)]
    got = pk.fuse(lambda *terms: sum(terms))(*terms, dtype=np.float64)
    ref.assert_ulp(got, sum(map(ref.real, terms)), 47)


@once
def test_quantized_data_that_changed_in_place_is_refused():
    for attribute, value in [("shape", (4, 2)), ("dtype", np.int16)]:
        q = pk.QuantizedArray(np.ones((2, 4), np.int8), pk.QuantType(np.int8, [1, 2], axis=0))
        setattr(q.data, attribute, value)
        with pytest.raises(ValueError, match="channels|changed"):
            pk.dequantize(q)


SMALL_STACK = """
import threading, numpy as np, pykernels as pk

def work():
    x, q = np.ones((40, 50), np.float32), pk.QuantizedArray(np.ones(900, np.int8), pk.QuantType(np.int8, 0.5))
    fused = pk.fuse(lambda x: pk.softmax(pk.layer_norm(x + 1), causal=True))
    calls = pk.softmax(x.T[::2]), pk.exp(q), fused(x), pk.plan(fused, x)(x), pk.logsumexp(np.ones((3, 300_000)).T, None)
    pk.dense(x, x, activation=pk.gelu), pk.dense(x, pk.pack(x, 'int4'), quantize_input=True)
    h = x.astype(np.float16).T
    pk.attention(h, h, h), pk.rope(h, h[:, :20], h[:, :20]), pk.top_k(h, 3), pk.dense(h, h), pk.pack(h, 'int8')[0]
    pk.fuse(lambda x: (x * x + x * 2).sum(-1))(np.ones((3, 300_000))[:, ::2]), pk.add(h, h[0].astype(np.float32))
    pk.conv(h[None], np.ones((3, 40, 1, 3)), padding=1), pk.conv(h, np.ones((40, 1, 3)), groups=40)
    pk.conv(x.reshape(5, 8, 50), pk.pack(np.ones((64, 50, 3, 3), 'f4')), winograd=True), pk.max_pool(h, (3,))
    pk.group_norm(h, 4), pk.conv_transpose(h, pk.pack(np.ones((40, 6, 3)), 'int8'), stride=2), pk.avg_pool(h, (3,))
    pk.conv(pk.quantize(x, q.dtype), pk.pack(np.ones((10, 5, 3)), 'int8'), groups=10, activation=pk.relu)
    print(len(calls))

threading.stack_size(max(64 * 1024, __import__("os").sysconf("SC_THREAD_STACK_MIN")))
threading.Thread(target=work).start()
"""


@once
def test_a_small_stack_is_enough():
    done = subprocess.run([sys.executable, "-c", SMALL_STACK], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "5\n"), done.stderr
