"""The docs, held to the code."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import pykernels as pk

pytestmark = [pytest.mark.once, pytest.mark.big]
ROOT = Path(__file__).parents[1]
QUANTIZED = pk.QuantType(np.int8, 0.5, 1)
CONVERSIONS = {"cast", "quantize", "dequantize"}
# What follows x, where that is not x again.
OTHER_OPERANDS = {
    "bias_add": lambda x: x[0],
    "rope": lambda x: x[:, :1],
    "dense": lambda x: np.ones(x.shape, np.int8),
    "group_norm": lambda x: 1,
    **dict.fromkeys(["conv", "conv_transpose"], lambda x: np.ones((3, 3, 1), np.int8)),
    **dict.fromkeys(["max_pool", "avg_pool"], lambda x: (2,)),
}


def type_table():
    rows = [line.strip("| \n").split(" | ") for line in (ROOT / "docs/types.md").read_text().splitlines()]
    header = next(row for row in rows if row[0] == "Operations")
    return [
        (name, dtype, cell)
        for row in rows
        if len(row) == len(header) and row[0].startswith("`")
        for name in re.findall(r"`(\w+)`", row[0])
        for dtypes, cell in zip(header[1:], row[1:], strict=True)
        for dtype in dtypes.split(", ")
    ]


def result_type(name, x):
    function = getattr(pk, name)
    count = sum(p.default is p.empty for p in inspect.signature(function).parameters.values())
    others = OTHER_OPERANDS.get(name, lambda x: x)(x)
    try:
        dtype = function(x, *[others] * (count - 1)).dtype
    except pk.UnsupportedError:
        return {"refused"}
    return {"fixed" if isinstance(dtype, pk.QuantType) else dtype.name, "same" if dtype == x.dtype else None}


def run_examples(page):
    """The names that the page's Python blocks define."""
    blocks, names = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S), {"np": np, "pk": pk}
    assert blocks
    exec("\n".join(blocks), names)
    return names


def test_type_table_is_true_and_whole():
    for name, dtype, cell in type_table():
        x = np.ones((2, 3), {"bfloat16": bfloat16, "quantized": np.int8}.get(dtype, dtype))
        assert cell in result_type(name, pk.QuantizedArray(x, QUANTIZED) if dtype == "quantized" else x), (name, dtype)
    routines = {name for name in pk.__all__ if inspect.isroutine(getattr(pk, name))}
    kernels = {name for name in routines if "out" in inspect.signature(getattr(pk, name)).parameters}
    assert {name for name, _, _ in type_table()} == kernels - CONVERSIONS


def test_reference_names_everything():
    text = (ROOT / "docs/reference.md").read_text() + (ROOT / "docs/fusion.md").read_text()
    assert [name for name in pk.__all__ if name[0] != "_" and not re.search(rf"`(pk\.)?{name}\b", text)] == []


@pytest.mark.parametrize("page", ["../README", "quantization", "layers", "convolutions", "attention", "fusion"])
def test_examples_run(page):
    run_examples(f"docs/{page}.md")


@pytest.mark.parametrize("batch, heads, kv_heads", [(4, 4, 4), (2, 4, 2), (1, 3, 1)])
def test_rotary_recipe_is_that_of_transformers(batch, heads, kv_heads):
    """Where batch equals heads, angles that lack an axis for the heads still broadcast, and to the wrong rows."""
    rng = np.random.default_rng(0)
    q, k = (rng.standard_normal((batch, count, 5, 16), np.float32) for count in (heads, kv_heads))
    positions = 7 * np.arange(batch)[:, None] + np.arange(5)  # each sequence has its own
    angles = np.tile(positions[..., None] * 10000 ** -np.linspace(0, 1, 8, endpoint=False), 2)
    cos, sin = np.cos(angles), np.sin(angles)
    recipe = run_examples("docs/coming-from.md")["apply_rotary_pos_emb"]
    for x, got in zip((q, k), recipe(q, k, np.float32(cos), np.float32(sin)), strict=True):
        rotated_half = np.concatenate([-x[..., 8:], x[..., :8]], -1)
        np.testing.assert_allclose(got, x * cos[:, None] + rotated_half * sin[:, None], rtol=0, atol=2e-6)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
