"""The examples run, and give what they say."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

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


def resnet_in_pytorch(tensors, images):
    """In float64, with its batch norms apart."""
    import torch
    from torch.nn import functional

    def conv(x, name, norm, stride=1):
        weight, parts = tensors[f"{name}.weight"].double(), ("running_mean", "running_var", "weight", "bias")
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(x, *(tensors[f"{norm}.{part}"].double() for part in parts))

    x = conv(torch.from_numpy(images).double().permute(0, 3, 1, 2), "conv1", "bn1", 2)
    x, is_deep = functional.max_pool2d(x.relu(), 3, 2, 1), "layer1.0.conv3.weight" in tensors
    for stage, count in enumerate((3, 4, 6, 3) if is_deep else (2, 2, 2, 2), 1):
        for index in range(count):
            block, stride, y = f"layer{stage}.{index}.", 2 if stage > 1 and not index else 1, x
            for i, step in enumerate((1, stride, 1) if is_deep else (stride, 1), 1):
                y = conv(y.relu(), f"{block}conv{i}", f"{block}bn{i}", step)
            skip = x if x.shape == y.shape else conv(x, f"{block}downsample.0", f"{block}downsample.1", stride)
            x = (y + skip).relu()
    return functional.linear(x.mean((2, 3)), tensors["fc.weight"].double(), tensors["fc.bias"].double()).numpy()


@pytest.mark.once
@pytest.mark.download
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k"])
def test_resnet_has_the_logits_of_pytorch(name, tmp_path, capsys, monkeypatch):
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from safetensors.torch import load_file

    photo = Image.fromarray(random((9, 12, 3), "uint8")).resize((400, 300))
    photo.save(tmp_path / "photo.png")
    for winograd in (False, True):
        model = load("resnet")["ResNet"](name, winograd)
        images = np.stack([model.prepare(photo), model.prepare(photo.convert("L").rotate(90, expand=True))])
        expected = resnet_in_pytorch(load_file(hf_hub_download(name, "model.safetensors")), images)
        assert images.shape == (2, 224, 224, 3)
        ref.assert_within(model.logits(images), expected, 1e-4)
    lines = printed("resnet", capsys, monkeypatch, "--model", name, str(tmp_path / "photo.png")).splitlines()
    likeliest = np.sort(special.softmax(expected[0]))[:-6:-1]
    assert [float(line.split("%")[0]) for line in lines] == pytest.approx(100 * likeliest, abs=0.06)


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


SENTENCES = ["The Cat sat", "", "a dog", "the cat sat on the mat and " * 9, "A DOG", "on the <pad> mat", "a"]
WORDS = "<s> <pad> </s> <unk> <end> the cat sat on mat and a dog The Cat user assistant".split()
SMALL = {
    "vocab_size": len(WORDS), "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2,
    "num_attention_heads": 4, "max_position_embeddings": 40, "pad_token_id": 1,
}  # fmt: skip


def heavy(test):
    return pytest.mark.once(pytest.mark.download(test))


def write(path, settings):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(settings))


def change(path, **settings):
    write(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)


def change_tensors(folder, function):
    from safetensors.torch import load_file, save_file

    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    save_file(function(tensors), folder / "model.safetensors")


def save_tokenizer(folder, **settings):
    """One token a word, with padding and truncation left in tokenizer.json."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.add_special_tokens(WORDS[:5])
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    tokenizer.enable_padding(length=12, pad_id=1)
    tokenizer.enable_truncation(4)
    tokenizer.save(str(folder / "tokenizer.json"))
    write(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | settings)


def save_model(folder, architecture, **settings):
    """A model of transformers in which all parameters are random, the biases and norms too."""
    import torch
    import transformers

    torch.manual_seed(0)
    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**SMALL | settings)).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    save_tokenizer(folder)
    return model


def save_modules(folder, *kinds):
    paths = ["", *(f"{i}_{kind}" for i, kind in enumerate(kinds, 1))]
    types = [f"sentence_transformers.models.{kind}" for kind in ("Transformer", *kinds)]
    write(folder / "modules.json", [{"path": path, "type": kind} for path, kind in zip(paths, types, strict=True)])
    write(folder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})


def assert_same_logits(folder):
    import torch
    import transformers

    ours, ids = load("llama")["Llama"](str(folder), "float32"), [0, 5, 6, 7, 8]
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = theirs(torch.tensor([ids])).logits[0].detach().numpy()
    ref.assert_within(ours.logits(ours.forward(ids, ours.new_cache(5), 0)), expected, 1e-4)


@heavy
@pytest.mark.parametrize(
    "generation, ends",
    [(None, {2}), ({"eos_token_id": [2, 4]}, {2, 4}), ({"eos_token_id": 0}, {0}), ({"top_k": 50}, set())],
)
def test_llama_end_tokens(tmp_path, generation, ends):
    save_model(tmp_path, "LlamaForCausalLM", eos_token_id=2)
    (tmp_path / "generation_config.json").unlink()
    if generation:
        write(tmp_path / "generation_config.json", generation)
    assert load("llama")["Llama"](str(tmp_path)).ends == ends


@heavy
def test_llama_reads_the_shards_of_the_index_and_no_others(tmp_path, capsys, monkeypatch):
    from safetensors.numpy import save_file

    model = save_model(tmp_path, "LlamaForCausalLM")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(SystemExit, match="not a valid safetensors folder"):
        printed("llama", capsys, monkeypatch, "--model", str(tmp_path))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(SystemExit, match="Failed to parse safetensors header"):
        printed("llama", capsys, monkeypatch, "--model", str(tmp_path))
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="30KB")
    for shard in list(tmp_path.glob("model-*")):
        shard.rename(tmp_path / shard.name.replace("model-", "part-"))
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(index.read_text().replace("model-", "part-"))
    save_file({"model.norm.weight": np.zeros(32, np.float32)}, tmp_path / "model_stale.safetensors")
    assert_same_logits(tmp_path)


@heavy
@pytest.mark.parametrize("missing", [None, "lm_head.weight", "model.embed_tokens.weight"])
def test_llama_ties_only_a_table_that_is_not_stored(tmp_path, missing):
    save_model(tmp_path, "LlamaForCausalLM", tie_word_embeddings=False)
    change(tmp_path / "config.json", tie_word_embeddings=True)
    change_tensors(tmp_path, lambda tensors: {name: tensor for name, tensor in tensors.items() if name != missing})
    assert_same_logits(tmp_path)


@heavy
def test_llama_reads_rope_scaling_and_the_defaults_of_transformers(tmp_path):
    save_model(tmp_path, "LlamaForCausalLM")
    rope = {"type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = SMALL | {"model_type": "llama", "rope_theta": 50.0}
    write(tmp_path / "config.json", config | {"rope_scaling": rope | {"original_max_position_embeddings": 16}})
    assert_same_logits(tmp_path)
    write(tmp_path / "config.json", config | {"rope_scaling": {"type": "linear", "factor": 2.0}})
    with pytest.raises(ValueError, match="not 'linear'"):
        load("llama")["Llama"](str(tmp_path))


@heavy
@pytest.mark.parametrize(
    "template, expected",
    [
        (None, "<s> the cat sat on a mat </s>"),
        ("{{ bos_token }}{{ messages[0].content }}{{ eos_token }}", "<s> the cat sat on a mat <end>"),
        ("{% for m in messages * 2 %}{% if loop.first %}{% continue %}{% endif %}{{ m.role }}{% endfor %}", "user"),
        ("{% generation %}{% if add_generation_prompt %}assistant{% endif %}{% endgeneration %}", "assistant"),
        ([{"name": "tool_use", "template": "dog"}, {"name": "default", "template": "cat"}], "cat"),
    ],
    ids=["none", "special tokens", "continue", "generation", "several"],
)
def test_chat_templates(tmp_path, template, expected):
    save_tokenizer(tmp_path, chat_template=template)
    write(tmp_path / "special_tokens_map.json", {"bos_token": "<s>", "eos_token": {"content": "<end>"}})
    chat = load("llama")["Chat"](str(tmp_path))
    assert chat.encode("the cat sat on a mat") == [WORDS.index(word) for word in expected.split()]
    assert chat.decode([0, 5, 6, 4]) == "the cat"


@heavy
def test_chat_refuses_a_missing_vocabulary(tmp_path):
    write(tmp_path / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer"})
    with pytest.raises(ValueError, match="no vocabulary"):
        load("llama")["Chat"](str(tmp_path))


@heavy
@pytest.mark.parametrize(
    "name, architecture, expected", [("llama", "LlamaForCausalLM", "prompt: 2 tokens"), ("minilm", "BertModel", "1.0")]
)
def test_models_run_without_pytorch(tmp_path, name, architecture, expected):
    save_model(tmp_path, architecture)
    save_tokenizer(tmp_path, chat_template="{{ messages[0].content }}")
    script = "import runpy, sys; sys.modules['torch'] = None; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    command = [sys.executable, "-c", script, EXAMPLES / f"{name}.py", "--model", tmp_path, "a cat"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and expected in done.stdout and "PyTorch" not in done.stderr, done.stderr


def states_of(model, length=40, sentences=SENTENCES):
    """The token vectors of each sentence on its own, as transformers gives them."""
    import torch

    states = []
    for sentence in sentences:
        ids = [WORDS.index(word if word in WORDS else "<unk>") for word in sentence.split()]
        states.append(model.base_model(torch.tensor([[0, *ids[: length - 2], 2]])).last_hidden_state[0].numpy())
    return states


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def unit_means(states):
    return unit(np.array([x.mean(0) for x in states]))


def assert_embeds(folder, expected):
    model = load("minilm")["MiniLM"](str(folder))
    ref.assert_within(model.embed(*model.tokenize(SENTENCES)), np.array(expected), 2e-5)


@heavy
@pytest.mark.parametrize(
    "architecture", "BertModel BertForMaskedLM RobertaModel RobertaForMaskedLM XLMRobertaModel CamembertModel".split()
)
def test_minilm_architectures(tmp_path, architecture):
    model = save_model(tmp_path, architecture)
    assert_embeds(tmp_path, unit_means(states_of(model, 40 if architecture.startswith("Bert") else 38)))


@heavy
@pytest.mark.parametrize("name", "gelu_new gelu_fast gelu_pytorch_tanh relu silu swish mish tanh".split())
def test_minilm_activations(tmp_path, name):
    assert_embeds(tmp_path, unit_means(states_of(save_model(tmp_path, "BertModel", hidden_act=name))))


@heavy
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_minilm_reads_narrow_weights_and_norms_named_gamma_and_beta(tmp_path, dtype):
    import torch

    def rename(name):
        return name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta")

    model = save_model(tmp_path, "BertModel").to(getattr(torch, dtype))
    change_tensors(tmp_path, lambda _: {rename(name): tensor for name, tensor in model.state_dict().items()})
    assert_embeds(tmp_path, unit_means(states_of(model.float())))


@heavy
@pytest.mark.parametrize(
    "settings, pool",
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.mean(0) * np.sqrt(len(x))),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, lambda x: [*x.max(0), *x.mean(0)]),
        ({"pooling_mode": "lasttoken"}, lambda x: x[-1]),
        ({"pooling_mode": ["mean", "cls"]}, lambda x: [*x.mean(0), *x[0]]),
    ],
)
def test_minilm_poolings(tmp_path, settings, pool):
    model = save_model(tmp_path, "BertModel")
    save_modules(tmp_path, "Pooling")
    write(tmp_path / "1_Pooling/config.json", settings)
    assert_embeds(tmp_path, [pool(x) for x in states_of(model)])


@heavy
@pytest.mark.parametrize("activation, bias", [("Tanh", True), ("Identity", False), ("ReLU", True), ("GELU", True)])
def test_minilm_dense_modules(tmp_path, activation, bias):
    import torch
    from safetensors.torch import save_file

    model = save_model(tmp_path, "BertModel")
    linear, function = torch.nn.Linear(32, 8, bias).requires_grad_(False), getattr(torch.nn, activation)
    save_modules(tmp_path, "Pooling", "Normalize", "Dense", "Normalize")
    name = f"{function.__module__}.{activation}"
    write(tmp_path / "3_Dense/config.json", {"bias": bias, "activation_function": name})
    save_file(linear.state_dict(prefix="linear."), tmp_path / "3_Dense/model.safetensors")
    assert_embeds(tmp_path, unit(function()(linear(torch.tensor(unit_means(states_of(model))))).numpy()))


@heavy
def test_minilm_follows_the_length_and_the_case(tmp_path):
    model = save_model(tmp_path, "BertModel")
    change(tmp_path / "tokenizer_config.json", model_max_length=7)
    assert_embeds(tmp_path, unit_means(states_of(model, 7)))
    write(tmp_path / "sentence_bert_config.json", {"max_seq_length": 9, "do_lower_case": True})
    expected = unit_means(states_of(model, 9, [sentence.lower() for sentence in SENTENCES]))
    assert_embeds(tmp_path, expected)

    files = list(tmp_path.iterdir())
    (tmp_path / "0_Transformer").mkdir()
    for file in files:
        file.rename(tmp_path / "0_Transformer" / file.name.replace("_bert_", "_roberta_"))
    save_modules(tmp_path, "Pooling", "Normalize")
    modules = tmp_path / "modules.json"
    modules.write_text(modules.read_text().replace('""', '"0_Transformer"'))
    assert_embeds(tmp_path, expected)


@heavy
@pytest.mark.parametrize(
    "file, name, value",
    [
        ("config.json", "model_type", "mpnet"),
        ("config.json", "hidden_act", "quick_gelu"),
        ("config.json", "position_embedding_type", "relative_key"),
        ("config.json", "is_decoder", True),
        ("config.json", "auto_map", {"AutoModel": "custom.Model"}),
        ("config_sentence_transformers.json", "default_prompt_name", "query"),
        ("config_sentence_transformers.json", "truncate_dim", 8),
        ("sentence_bert_config.json", "tokenizer_args", {"do_lower_case": True}),
        ("1_Pooling/config.json", "pooling_mode", "weightedmean"),
        ("2_Dense/config.json", "activation_function", "torch.nn.modules.activation.Softsign"),
        ("2_Dense/config.json", "use_residual", True),
    ],
)
def test_minilm_refuses_a_setting_by_name(tmp_path, capsys, monkeypatch, file, name, value):
    save_model(tmp_path, "BertModel")
    save_modules(tmp_path, "Pooling", "Dense" if "Dense" in file else "Normalize")
    change(tmp_path / file, **{name: value})
    with pytest.raises(SystemExit, match=rf"\A.* only {name} = .*, not {re.escape(repr(value))}\Z"):
        printed("minilm", capsys, monkeypatch, "--model", str(tmp_path))


@heavy
def test_minilm_refuses_other_modules_and_a_missing_vocabulary(tmp_path):
    minilm = load("minilm")["MiniLM"]
    save_model(tmp_path, "BertModel")
    for kinds, name in (["Pooling", "LayerNorm"], "LayerNorm"), (["CNN", "Pooling"], "CNN"):
        save_modules(tmp_path, *kinds)
        with pytest.raises(ValueError, match=name):
            minilm(str(tmp_path))
    for name in ("modules.json", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()
    with pytest.raises(ValueError, match="no vocabulary"):
        minilm(str(tmp_path))


@heavy
@pytest.mark.parametrize("architecture", ["BertModel", "RobertaModel"])
def test_minilm_keeps_any_pattern_of_tokens(tmp_path, architecture):
    import torch

    theirs, ours = save_model(tmp_path, architecture), load("minilm")["MiniLM"](str(tmp_path))
    rng = np.random.default_rng(0)
    ids, holes = rng.integers(len(WORDS), size=(12, 9)), rng.random((12, 9)) < 0.6
    holes[3], holes[5] = False, True
    for keep in holes, holes.astype(int), np.ones_like(holes), np.zeros_like(holes):
        expected = theirs(torch.tensor(ids), torch.tensor(keep)).last_hidden_state.numpy()
        ref.assert_within(ours.encode(ids, keep), expected * keep[..., None], 2e-5)
        assert np.linalg.norm(ours.embed(ids, keep), axis=1) == pytest.approx(keep.any(1).astype(float))
    assert ours.embed(*ours.tokenize([])).shape == (0, 32)


@heavy
@pytest.mark.parametrize("lengths, runs", [([6, 6, 6], 1), ([6, 2, 0, 6, 2, 3], 3)])
def test_minilm_computes_no_padding(tmp_path, monkeypatch, lengths, runs):
    save_model(tmp_path, "BertModel")
    model, keep = load("minilm")["MiniLM"](str(tmp_path)), np.arange(6) < np.array(lengths)[:, None]
    for name in ("dense", "attention"):
        monkeypatch.setattr(pk, name, Mock(wraps=getattr(pk, name)))
    model.encode(np.full(keep.shape, 5), keep)
    assert {len(call.args[0]) for call in pk.dense.call_args_list} == {sum(lengths)}
    assert pk.attention.call_count == runs * len(model.layers)
