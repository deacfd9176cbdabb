"""Sentence embeddings with all-MiniLM-L6-v2, or another BERT or RoBERTa checkpoint.

    pip install ".[examples]"
    python examples/minilm.py [--model NAME_OR_FOLDER] [SENTENCE ...]
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it warns that PyTorch is missing

import ml_dtypes  # noqa: F401  (with it, safetensors reads bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors import SafetensorError
from safetensors.numpy import load_file
from tokenizers import normalizers
from transformers import AutoConfig, AutoTokenizer

import pykernels as pk

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

Function = Callable[[np.ndarray], np.ndarray]


def gelu_tanh(x: np.ndarray) -> np.ndarray:
    return pk.gelu(x, approximate="tanh")


ACTIVATIONS: dict[str, Function] = {
    "gelu": pk.gelu, "gelu_new": gelu_tanh, "gelu_fast": gelu_tanh, "gelu_pytorch_tanh": gelu_tanh,
    "relu": pk.relu, "silu": pk.silu, "swish": pk.silu, "mish": pk.mish, "tanh": pk.tanh,
}  # fmt: skip
DENSE_ACTIVATIONS: dict[str, Function | None] = {
    "torch.nn.modules.linear.Identity": None,
    "torch.nn.modules.activation.Tanh": pk.tanh,
    "torch.nn.modules.activation.ReLU": pk.relu,
    "torch.nn.modules.activation.GELU": pk.gelu,
}
POOLINGS: dict[str, Function] = {  # from one sentence's (tokens, hidden)
    "cls": lambda x: x[0],
    "max": lambda x: x.max(0),
    "mean": lambda x: x.mean(0),
    "mean_sqrt_len_tokens": lambda x: x.sum(0) / len(x) ** 0.5,
    "lasttoken": lambda x: x[-1],
}
POOLING_FLAGS = {  # the other way to name them, in the order in which their results are joined
    "cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean", "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean", "lasttoken": "lasttoken",
}  # fmt: skip

# Settings that change the vectors, each with the one value that this example handles.
HANDLED_CONFIG = {
    "position_embedding_type": "absolute", "is_decoder": False, "is_causal": False, "auto_map": None,
    "quantization_config": None, "transformers_weights": None,
}  # fmt: skip
HANDLED_PIPELINE = {"model_type": "SentenceTransformer", "default_prompt_name": None, "truncate_dim": None}
HANDLED_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
HANDLED_AFTER_POOLING = {
    "module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding", "use_residual": False,
}  # fmt: skip


def fetch(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def require(name: str, given: Any, handled: Collection[Any]) -> None:
    if given not in handled:
        raise ValueError(f"this example handles only {name} = {' or '.join(map(repr, handled))}, not {given!r}")


def require_all(settings: dict[str, Any], handled: dict[str, Any]) -> None:
    for name, value in handled.items():
        if settings.get(name) is not None:
            require(name, settings[name], [value])


def read_settings(path: Path) -> dict[str, Any]:
    """Those of a file that a checkpoint may leave out."""
    return json.loads(path.read_bytes()) if path.exists() else {}


def read_tensors(model: str, subfolder: str) -> dict[str, np.ndarray]:
    """In float32, and named as a bare encoder names them."""
    tensors = {}
    for name, tensor in load_file(fetch(model, Path(subfolder, "model.safetensors").as_posix())).items():
        name = name.removeprefix("bert.").removeprefix("roberta.").replace(".gamma", ".weight")
        tensors[name.replace(".beta", ".bias")] = tensor.astype(np.float32, copy=False)
    return tensors


def read_modules(folder: Path) -> list[tuple[str, str]]:
    """The kind and the subfolder of each step from text to a vector."""
    if not (folder / "modules.json").exists():
        return [("Transformer", ""), ("Pooling", "1_Pooling"), ("Normalize", "2_Normalize")]
    modules = []
    for module in json.loads((folder / "modules.json").read_bytes()):
        is_standard = module["type"].startswith("sentence_transformers.")
        modules.append((module["type"].rpartition(".")[2] if is_standard else module["type"], module["path"]))
    kinds = [kind for kind, _ in modules]
    require("the first modules", kinds[:2], [["Transformer", "Pooling"]])
    for kind in kinds[2:]:
        require("a module after the pooling", kind, ["Dense", "Normalize"])
    if not (pooling := folder / modules[1][1] / "config.json").exists():
        raise ValueError(f"modules.json lists a pooling, but {pooling} is missing")
    return modules


def read_tokenizer(model: str, folder: Path, subfolder: str, positions: int) -> Any:
    """Its `model_max_length` is the most tokens that a sentence keeps."""
    files = sorted((folder / subfolder).glob("sentence_*_config.json"))  # "bert", or the architecture's name
    settings = read_settings(files[0]) if files else {}
    max_seq_length, do_lower_case = settings.pop("max_seq_length", None), settings.pop("do_lower_case", False)
    settings.pop("unpad_inputs", None)  # it changes only the speed
    for name, given in settings.items():
        if given:
            require(name, given, [HANDLED_TRANSFORMER.get(name)])
    tokenizer: Any = AutoTokenizer.from_pretrained(model, subfolder=subfolder, trust_remote_code=False)
    if tokenizer.vocab_size <= len(tokenizer.all_special_ids):  # what transformers makes of missing files
        raise ValueError(f"{model} has no vocabulary, such as tokenizer.json")
    require("token_type_ids", max(tokenizer("a").get("token_type_ids", []), default=0), [0])
    tokenizer.model_max_length = min(max_seq_length or tokenizer.model_max_length, positions)
    if do_lower_case:
        backend = tokenizer.backend_tokenizer
        others = [] if backend.normalizer is None else [backend.normalizer]
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
    return tokenizer


def read_poolings(settings: dict[str, Any]) -> list[Function]:
    flagged = [mode for flag, mode in POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
    modes = np.ravel(settings.get("pooling_mode") or flagged or "mean").tolist()
    for mode in modes:
        require("pooling_mode", mode, POOLINGS)
    return [POOLINGS[mode] for mode in modes]


def read_after_pooling(model: str, folder: Path, kind: str, subfolder: str) -> Function:
    settings = read_settings(folder / subfolder / "config.json")
    require_all(settings, HANDLED_AFTER_POOLING)
    if kind == "Normalize":
        return pk.l2_normalize
    activation = settings.get("activation_function", "torch.nn.modules.activation.Tanh")
    require("activation_function", activation, DENSE_ACTIVATIONS)
    tensors = read_tensors(model, subfolder)
    weights, bias = pk.pack(tensors["linear.weight"]), tensors["linear.bias"] if settings.get("bias", True) else None
    return lambda x: pk.dense(x, weights, bias, activation=DENSE_ACTIVATIONS[activation])


class MiniLM:
    def __init__(self, model: str = MODEL) -> None:
        patterns = ["modules.json", "*config*.json"]
        folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns))
        require_all(read_settings(folder / "config_sentence_transformers.json"), HANDLED_PIPELINE)
        (_, encoder), (_, pooling), *others = read_modules(folder)
        self.poolings = read_poolings(read_settings(folder / pooling / "config.json"))
        self.after_pooling = [read_after_pooling(model, folder, kind, subfolder) for kind, subfolder in others]

        config = AutoConfig.from_pretrained(folder / encoder, trust_remote_code=False)
        require("model_type", config.model_type, ["bert", "roberta", "xlm-roberta", "camembert"])
        require("hidden_act", config.hidden_act, ACTIVATIONS)
        require_all(config.to_dict(), HANDLED_CONFIG)
        self.heads, self.eps = config.num_attention_heads, config.layer_norm_eps
        self.activation, self.is_roberta = ACTIVATIONS[config.hidden_act], config.model_type != "bert"
        self.pad = config.pad_token_id or 0
        first_position = self.pad + 1 if self.is_roberta else 0
        self.tokenizer = read_tokenizer(model, folder, encoder, config.max_position_embeddings - first_position)
        tensors = read_tensors(model, encoder)

        def norm(name: str) -> tuple[np.ndarray, np.ndarray]:
            return tensors[f"{name}.LayerNorm.weight"], tensors[f"{name}.LayerNorm.bias"]

        def dense(*names: str) -> tuple[pk.PackedWeights, np.ndarray]:
            weight, bias = (np.concatenate([tensors[f"{name}.{p}"] for name in names]) for p in ("weight", "bias"))
            return pk.pack(weight), bias

        self.words, positions, types = (
            tensors[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
        )
        self.positions, self.first_norm = positions + types[0], norm("embeddings")
        self.layers: list[dict[str, Any]] = [
            {
                "qkv": dense(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                "mix": dense(f"{layer}.attention.output.dense"),
                "mix_norm": norm(f"{layer}.attention.output"),
                "up": dense(f"{layer}.intermediate.dense"),
                "down": dense(f"{layer}.output.dense"),
                "down_norm": norm(f"{layer}.output"),
            }
            for layer in (f"encoder.layer.{i}" for i in range(config.num_hidden_layers))
        ]

    def tokenize(self, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' ids, and which of them are not padding."""
        rows = [self.tokenizer.encode(sentence, truncation=True) for sentence in sentences]
        lengths = np.array([len(row) for row in rows], int)
        keep = np.arange(lengths.max(initial=0)) < lengths[:, None]
        ids = np.full(keep.shape, self.pad)
        ids[keep] = [token for row in rows for token in row]
        return ids, keep

    def encode(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A vector for each token, and zeros where `keep` is false."""
        lengths = np.count_nonzero(keep, axis=1)
        order = lengths.argsort(kind="stable")
        rows, columns = keep[order].nonzero()
        rows, positions = order[rows], columns
        if self.is_roberta:  # it counts the tokens other than the pad token, and starts after that token's id
            positions = (self.pad + np.cumsum(ids != self.pad, axis=1) * (ids != self.pad))[rows, columns]
        x = self.run_layers(self.words[ids[rows, columns]] + self.positions[positions], lengths[order])
        if len(x) == ids.size:
            return x.reshape(*ids.shape, x.shape[1])
        padded = np.zeros((*ids.shape, x.shape[1]), x.dtype)
        padded[rows, columns] = x
        return padded

    def run_layers(self, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """`x` is (tokens, hidden), and holds one sentence after another. Their `lengths` are in rising order."""
        qkv, context = np.empty((len(x), 3 * x.shape[1]), x.dtype), np.empty_like(x)
        runs, stop = [], 0  # sentences of equal length attend in one call, on views of those two arrays
        for length, count in Counter(filter(None, lengths.tolist())).items():
            start, stop = stop, stop + count * length
            q, k, v = qkv[start:stop].reshape(count, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            runs.append((q, k, v, context[start:stop].reshape(count, length, self.heads, -1).swapaxes(1, 2)))

        x, hidden = pk.layer_norm(x, *self.first_norm, eps=self.eps), None
        for layer in self.layers:  # each writes over the last one's arrays, which are still in the cache
            pk.dense(x, *layer["qkv"], out=qkv)
            for q, k, v, out in runs:
                pk.attention(q, k, v, out=out)
            pk.dense(context, *layer["mix"], residual=x, out=x)
            pk.layer_norm(x, *layer["mix_norm"], eps=self.eps, out=x)
            hidden = pk.dense(x, *layer["up"], activation=self.activation, out=hidden)
            pk.dense(hidden, *layer["down"], residual=x, out=x)
            pk.layer_norm(x, *layer["down_norm"], eps=self.eps, out=x)
        return x

    def embed(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A vector for each sentence. It has unit length, unless the checkpoint's modules leave out Normalize."""
        states, keep = self.encode(ids, keep), keep.astype(bool)
        vectors = np.zeros((len(ids), len(self.poolings) * states.shape[2]), states.dtype)
        for row in np.flatnonzero(keep.any(axis=1)):
            vectors[row] = np.concatenate([pool(states[row, keep[row]]) for pool in self.poolings])
        for module in self.after_pooling:
            vectors = module(vectors)
        return vectors


def main(args: argparse.Namespace) -> None:
    model = MiniLM(args.model)
    vectors = pk.l2_normalize(model.embed(*model.tokenize(args.sentences)))
    for sentence, similarity in zip(args.sentences, vectors @ vectors[0], strict=True):
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print each sentence's cosine similarity to the first.")
    parser.add_argument("sentences", nargs="*", default=["A cat sleeps.", "A kitten takes a nap.", "Stocks fell."])
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    try:
        main(parser.parse_args())
    except KeyError as error:
        sys.exit(f"minilm.py: this checkpoint lacks {error}, so its architecture is not one that this example handles")
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"minilm.py: {error}")
