"""The examples run, and give what they say."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import reference as ref
from samples import random
from scipy import special

import pykernels as pk

EXAMPLES = Path(__file__).parents[1] / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def printed(name, capsys, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return capsys.readouterr().out


@pytest.mark.once
@pytest.mark.big
@pytest.mark.parametrize(
    "name, text", [("int8_head", "the layer in float32 NumPy"), ("normalize_image", "from -2.12 to 2.64")]
)
def test_scripts(name, text, capsys, monkeypatch):
    assert text in printed(name, capsys, monkeypatch)


def test_normalize_image():
    example, images = load("normalize_image"), random((2, 9, 31, 3), "uint8")
    expected = (images / 255 - example["MEAN"]) / example["STD"]
    got, planes = example["normalize"](images), example["channels_first"](images, np.float16)
    assert got.dtype == np.float32 and planes.flags.c_contiguous
    ref.assert_within(got, expected, 1e-6)
    ref.assert_equal(planes, got.astype(np.float16).transpose(0, 3, 1, 2))


def test_int8_head():
    weight, bias = random((10, 64), spread=0.2), random(10, seed=1, spread=1)
    features = np.abs(random((50, 64), seed=2, spread=1))
    layer = load("int8_head")["int8_layer"](weight, bias, features)
    got = pk.softmax(layer(pk.quantize(features, pk.calibrate(features, np.int8))))
    assert got.dtype == pk.QuantType(np.int8, 1 / 256, -128)
    assert np.abs(ref.real(got) - special.softmax(features @ weight.T + bias, -1)).max() < 0.03


@pytest.mark.once
@pytest.mark.download
def test_minilm_matches_onnx_runtime(tmp_path, capsys, monkeypatch):
    import onnxruntime

    example = load("minilm")
    fetch, model = example["fetch"], example["MiniLM"]()
    session = onnxruntime.InferenceSession(fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    # Of unequal lengths, and enough for a full group of tokens and part of another.
    sentences = ["", "Zürich lies on a lake.", *(f"{n} cats sat on the mat, and " * n for n in range(1, 13))]
    ids, keep = model.tokenize(sentences)
    assert example["GROUP_TOKENS"] < ids.size
    inputs = {"input_ids": ids, "attention_mask": keep.astype(np.int64), "token_type_ids": 0 * ids}
    (states,) = session.run(None, inputs)
    pooled = (states.astype(np.float64) * keep[..., None]).sum(1)
    got = model.embed(ids, keep)
    ref.assert_within(got, pooled / np.linalg.norm(pooled, axis=1, keepdims=True), 1e-5)

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(fetch(example["MODEL"], name))
    lines = printed("minilm", capsys, monkeypatch, "--model", str(tmp_path), *sentences[2:4]).splitlines()
    assert [float(line.split()[0]) for line in lines] == pytest.approx([1, got[2] @ got[3]], abs=1e-3)
