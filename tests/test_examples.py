"""The examples run, and give what they say."""

import json
import re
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
def test_normalize_image_prints_its_range(capsys, monkeypatch):
    assert "from -2.12 to 2.64" in printed("normalize_image", capsys, monkeypatch)


@pytest.mark.once
@pytest.mark.big
def test_int8_head_prints_true_figures(capsys):
    script = runpy.run_path(str(EXAMPLES / "int8_head.py"), run_name="__main__")
    figures = {label: float(n) for label, n in re.findall(r"^(.*): ([\d.]+)", capsys.readouterr().out, re.M)}
    logits = ref.real(script["features"]) @ script["weight"].T + script["bias"]
    got, expected = script["got"], special.softmax(logits, 1)
    same, error = 100 * np.mean(got.argmax(1) == expected.argmax(1)), np.abs(got - expected).max()
    assert same >= 99 and error <= 0.02
    assert figures.pop("same class as in floats") == pytest.approx(same, abs=0.05)
    assert figures.pop("largest error of a probability") == pytest.approx(error, abs=0.0005)
    assert figures.keys() == {"the layer in int8", "the layer in float32 NumPy"}
    assert list(figures.values()) == pytest.approx(1e6 * script["best"], abs=0.5)


def test_normalize_image():
    example, images = load("normalize_image"), random((2, 9, 31, 3), "uint8")
    expected = (images / 255 - example["MEAN"]) / example["STD"]
    got, planes = example["normalize"](images), example["channels_first"](images, np.float16)
    assert got.dtype == np.float32 and planes.flags.c_contiguous
    ref.assert_within(got, expected, 1e-6)
    ref.assert_equal(planes, got.astype(np.float16).transpose(0, 3, 1, 2))


@pytest.mark.once
@pytest.mark.big
def test_train_mlp():
    assert load("train_mlp")["train"]() > 0.98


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
    sentences = ["", "Zürich lies on a lake.", *(f"{n} cats sat on the mat, and " * n for n in range(1, 13))]
    ids, keep = model.tokenize(sentences)
    inputs = {"input_ids": ids, "attention_mask": keep.astype(np.int64), "token_type_ids": 0 * ids}
    (states,) = session.run(None, inputs)
    pooled = (states.astype(np.float64) * keep[..., None]).sum(1)
    got = model.embed(ids, keep)
    ref.assert_within(got, pooled / np.linalg.norm(pooled, axis=1, keepdims=True), 1e-5)

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(fetch(example["MODEL"], name))
    lines = printed("minilm", capsys, monkeypatch, "--model", str(tmp_path), *sentences[2:4]).splitlines()
    assert [float(line.split()[0]) for line in lines] == pytest.approx([1, got[2] @ got[3]], abs=1e-3)


@pytest.mark.once
@pytest.mark.download
def test_llama_has_the_greedy_tokens_of_transformers():
    import torch
    import transformers

    example, message = load("llama"), "Name three rivers, and say where each ends."
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["MODEL"])
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": message}], add_generation_prompt=True)
    assert example["Chat"]().encode(message) == prompt["input_ids"]
    ids = prompt["input_ids"] + list(example["Llama"]().generate(prompt["input_ids"], 32))
    model = transformers.AutoModelForCausalLM.from_pretrained(example["MODEL"], dtype=torch.float32)
    # Each of our tokens is its first choice after those before it.
    assert model(torch.tensor([ids[:-1]])).logits[0, -32:].argmax(-1).tolist() == ids[-32:]


@pytest.mark.once
@pytest.mark.download
def test_llama_on_a_folder(tmp_path, capsys, monkeypatch):
    import torch
    import transformers

    example = load("llama")
    rope = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = transformers.LlamaConfig(
        vocab_size=49152, hidden_size=32, intermediate_size=48, num_hidden_layers=2, num_attention_heads=4,
        num_key_value_heads=2, head_dim=16, max_position_embeddings=64, initializer_range=0.2,
        rope_parameters=rope | {"rope_theta": 100.0, "original_max_position_embeddings": 32},
    )  # fmt: skip
    torch.manual_seed(0)
    theirs, ids = transformers.LlamaForCausalLM(config), list(range(100, 150))
    theirs.save_pretrained(tmp_path, max_shard_size="7MB")
    ours = example["Llama"](str(tmp_path), "float32")
    expected = theirs(torch.tensor([ids])).logits[0].detach().numpy()
    ref.assert_within(ours.logits(ours.forward(ids, ours.new_cache(50), 0)), expected, 1e-4)

    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(example["fetch"](example["MODEL"], name) / name)

    def reply(*arguments):
        return printed("llama", capsys, monkeypatch, "--model", str(tmp_path), "--storage", "int4", *arguments)

    first, again, other = (reply("--top-k", "40", "--seed", seed).partition("\nprompt: ")[0] for seed in "112")
    assert first == again != other and "tokens a second" in reply()
    with pytest.raises(SystemExit, match="takes 1 to 63"):
        reply("word " * 100)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(SystemExit, match="only model_type = 'llama'"):
        reply()
