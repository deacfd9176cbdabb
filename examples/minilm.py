"""Sentence embeddings with all-MiniLM-L6-v2.

    pip install ".[examples]"
    python examples/minilm.py [--model NAME_OR_FOLDER] [SENTENCE ...]
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import pykernels as pk

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def fetch(model: str, name: str) -> Path:
    return Path(model, name) if Path(model).is_dir() else Path(hf_hub_download(model, name))


def read_tokenizer(path: Path) -> Any:
    settings = json.loads(path.read_bytes())
    truncation = {"max_length": 256, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": truncation}))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step that tokenizers 1.0 added


class MiniLM:
    def __init__(self, model: str = MODEL) -> None:
        config = json.loads(fetch(model, "config.json").read_text())
        self.heads, self.eps = config["num_attention_heads"], config["layer_norm_eps"]
        self.tokenizer = read_tokenizer(fetch(model, "tokenizer.json"))
        tensors = load_file(fetch(model, "model.safetensors"))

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
            for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"]))
        ]

    def tokenize(self, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' ids, and which of them are not padding."""
        rows = [self.tokenizer.encode(sentence).ids for sentence in sentences]
        lengths = np.array([len(row) for row in rows])
        ids = np.array([row + [0] * (lengths.max() - len(row)) for row in rows])
        return ids, np.arange(lengths.max()) < lengths[:, None]

    def encode(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A vector for each token."""
        x = pk.layer_norm(self.words[ids] + self.positions[: ids.shape[1]], *self.first_norm, eps=self.eps)
        for layer in self.layers:
            q, k, v = pk.dense(x, *layer["qkv"]).reshape(*ids.shape, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
            context = pk.attention(q, k, v, mask=keep[:, None, None]).swapaxes(1, 2).reshape(x.shape)
            x = pk.layer_norm(pk.dense(context, *layer["mix"], residual=x), *layer["mix_norm"], eps=self.eps)
            hidden = pk.dense(x, *layer["up"], activation=pk.gelu)
            x = pk.layer_norm(pk.dense(hidden, *layer["down"], residual=x), *layer["down_norm"], eps=self.eps)
        return x

    def embed(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A unit vector for each sentence: the direction of its tokens' mean."""
        return pk.l2_normalize(self.encode(ids, keep).sum(1, where=keep[..., None]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print each sentence's cosine similarity to the first.")
    parser.add_argument("sentences", nargs="*", default=["A cat sleeps.", "A kitten takes a nap.", "Stocks fell."])
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    args = parser.parse_args()
    model = MiniLM(args.model)
    vectors = model.embed(*model.tokenize(args.sentences))
    for sentence, similarity in zip(args.sentences, vectors @ vectors[0], strict=True):
        print(f"{similarity:6.3f}  {sentence}")
