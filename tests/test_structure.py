"""The rules of docs/architecture.md that a change could break unseen."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import reference as ref
from samples import random

import pykernels as pk
from pykernels._call.arguments import DTYPE, OUT, Argument
from pykernels._call.bind import Function
from pykernels._ops.rope import Rope

pytestmark = pytest.mark.once
ROOT = Path(__file__).parents[1]
IMPORT = re.compile(r"^\s*from (?:pykernels\.|\.\.)(_\w+)\S* c?import", re.MULTILINE)


@pytest.mark.skipif(not (ROOT / "pykernels" / "_call" / "bind.pyx").exists(), reason="needs the sources")
def test_imports_run_one_way():
    folders = re.findall(r"^\| `(_\w+)/` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    assert set(folders) == {path.parent.name for path in ROOT.glob("pykernels/*/__init__.py")}
    for level, folder in enumerate(folders):
        for path in (ROOT / "pykernels" / folder).rglob("*"):
            if path.suffix in (".py", ".pyi", ".pyx", ".pxd", ".in"):
                assert not set(IMPORT.findall(path.read_text())) & set(folders[:level]), path


class RopeOfPart(Rope):
    """A layer with a tuple as a setting, which has the length that the result's rows get."""

    name, keywords = "rope_of_part", (Argument("lengths", "their sum is the result's last axis", (8,), "integers"),)
    interleaved = False

    def result_shape(self, x, cos, sin):
        return (*super().result_shape(x, cos, sin)[:-1], sum(self.lengths))


rope_of_part = Function("rope_of_part", "", RopeOfPart.arguments, (*RopeOfPart.keywords, OUT, DTYPE), RopeOfPart)


def test_a_tuple_is_a_setting():
    x, cos, sin = random((5, 12)), random((5, 3), seed=1), random((5, 3), seed=2)
    whole = pk.rope(x, cos, sin)
    for lengths, width in [((4, 3), 7), ([4, np.int8(6)], 10), (6, 6), ((4, 3), 7)]:
        ref.assert_equal(rope_of_part(x, cos, sin, lengths=lengths), whole[:, :width])
    plan = pk.plan(rope_of_part, x, cos, sin, lengths=(4, 5))
    ref.assert_equal(plan(x, cos, sin), whole[:, :9])
    with pytest.raises(ValueError, match="another plan"):
        plan(x, cos, sin, lengths=(4, 4))
    with pytest.raises(pk.UnsupportedError, match="lengths must be a whole number or a tuple"):
        rope_of_part(x, cos, sin, lengths=(4, 1.5))


def test_a_plan_keeps_a_list_setting_as_it_was():
    x, cos, lengths = random((5, 12)), random((5, 3), seed=1), [4, 5]
    plan = pk.plan(rope_of_part, x, cos, cos, lengths=lengths)
    lengths.pop()
    assert plan(x, cos, cos).shape == (5, 9)


def test_layers_on_dask_arrays_of_unknown_size():
    da = pytest.importorskip("dask.array")
    q, k, kept = random((6, 4, 8)), random((1, 5, 8), seed=1), np.arange(6) != 2
    lazy = da.from_array(q, (2, 4, 8))[da.from_array(kept, 2)]
    ref.assert_within(pk.attention(lazy, k, k).compute(), pk.attention(q[kept], k, k), 1e-5)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        pk.top_k(lazy, 3, axis=0)
    with pytest.raises(ValueError, match="two axes"):
        pk.attention(lazy, 1.0, k)


def test_errors_name_the_function_that_was_called():
    x = random((4, 8))
    calls = {"dense": (x, x), "attention": (x, x, x), "rope": (x, x[:, :4], x[:, :4])}
    for name, operands in calls.items():
        with pytest.raises(pk.UnsupportedError, match=f"^{name} gives numbers, not bool"):
            getattr(pk, name)(*operands, dtype=bool)


def test_top_k_has_plans():
    x = random((3, 50))
    plan = pickle.loads(pickle.dumps(pk.plan(pk.top_k, pk.Spec(x.shape, x.dtype), 4, axis=1)))
    assert (plan.shape, plan.dtype) == (((3, 4), (3, 4)), (np.float32, np.intp))
    ref.assert_equal(plan(x, 4)[1], np.argsort(-x, kind="stable")[:, :4])


def test_an_activation_follows_its_captured_arrays_and_may_update_its_argument():
    x, weight, state = random((4, 8)), random((6, 8), seed=1), {"gain": random(6, seed=2)}

    @pk.fuse
    def activation(y):
        y *= state["gain"]
        return y

    for _ in range(2):
        ref.assert_equal(pk.dense(x, weight, activation=activation), pk.dense(x, weight) * state["gain"])
        state["gain"] = state["gain"] + 1


def test_an_activation_that_reads_its_shape():
    x, mean = random((4, 8)), pk.fuse(lambda y: y / y.shape[-1])
    for outputs in (2, 16):
        weight = random((outputs, 8), seed=1)
        ref.assert_equal(pk.dense(x, weight, activation=mean), pk.dense(x, weight) / outputs)
    with pytest.raises(ValueError, match=r"\(outputs, inputs\)"):
        pk.dense(x, x[0], activation=pk.fuse(lambda y: y + 1))


def test_64_bit_integers_round_once_to_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    just_over_a_tie = (1 << 60) + (1 << 52) + 1  # float64 would lose the last 1
    x = np.array([just_over_a_tie, -just_over_a_tie] * 4)
    want = np.float32([1, -1] * 4) * np.float32((1 << 60) + (1 << 53))
    ref.assert_equal(pk.cast(x, bfloat16).astype(np.float32), want)
    ref.assert_equal(pk.pack(x[None], "bfloat16")[0], want)


def test_a_channel_axis_of_length_one_keeps_its_scale():
    x = pk.QuantizedArray(np.int8([[4, 8, -6, 2]]), pk.QuantType(np.int8, [0.5], [2], axis=0))
    ref.assert_equal(pk.rope(x, np.float32([1, 1]), np.float32([0, 0])), np.float32([[1, 3, -4, 0]]))
