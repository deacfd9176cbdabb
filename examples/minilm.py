"""Sentence embeddings with all-MiniLM-L6-v2: NumPy does the matmuls, and pykernels all the rest.

    pip install huggingface_hub tokenizers
    python examples/minilm.py [--model NAME_OR_FOLDER] [SENTENCE ...]
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import pykernels as pk

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
GROUP_TOKENS = 1024  # that go through the layers together: enough for fast matmuls, few enough to stay in the cache

bias_gelu = pk.fuse(lambda x, bias: pk.gelu(x + bias))
add_norm = pk.fuse(lambda x, bias, rest, weight, shift, eps: pk.layer_norm(x + bias + rest, weight, shift, eps=eps))


def fetch(model: str, name: str) -> Path:
    if Path(model).is_dir():
        return Path(model, name)
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(model, name))


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """The float32 tensors of a file."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = np.fromfile(file, np.uint8)
    tensors = {name: entry for name, entry in header.items() if entry.get("dtype") == "F32"}
    return {name: data[slice(*t["data_offsets"])].view("<f4").reshape(t["shape"]) for name, t in tensors.items()}


def read_tokenizer(path: Path) -> Any:
    settings = json.loads(path.read_bytes())
    truncation = {"max_length": 256, "strategy": "LongestFirst", "direction": "Right", "stride": 0}
    tokenizer = Tokenizer.from_str(json.dumps(settings | {"padding": None, "truncation": truncation}))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # a step that tokenizers 1.0 added


class MiniLM:
    def __init__(self, model: str = MODEL, matmul: Callable[..., np.ndarray] = np.matmul) -> None:
        config = json.loads(fetch(model, "config.json").read_text())
        self.heads, self.inner, self.eps = (
            config[key] for key in ("num_attention_heads", "intermediate_size", "layer_norm_eps")
        )
        self.matmul = matmul
        self.tokenizer = read_tokenizer(fetch(model, "tokenizer.json"))
        tensors = read_safetensors(fetch(model, "model.safetensors"))

        def joined(*names: str) -> tuple[np.ndarray, np.ndarray]:
            """The weights, with a column for each output, and the biases."""
            weight, bias = (np.concatenate([tensors[f"{name}.{p}"] for name in names]) for p in ("weight", "bias"))
            return np.ascontiguousarray(weight.T), bias

        self.words, self.positions, self.types = (
            tensors[f"embeddings.{kind}_embeddings.weight"] for kind in ("word", "position", "token_type")
        )
        self.first_norm = joined("embeddings.LayerNorm")
        self.layers = [
            {
                "qkv": joined(*(f"{layer}.attention.self.{part}" for part in ("query", "key", "value"))),
                "mix": joined(f"{layer}.attention.output.dense"),
                "mix_norm": joined(f"{layer}.attention.output.LayerNorm"),
                "up": joined(f"{layer}.intermediate.dense"),
                "down": joined(f"{layer}.output.dense"),
                "down_norm": joined(f"{layer}.output.LayerNorm"),
            }
            for layer in (f"encoder.layer.{i}" for i in range(config["num_hidden_layers"]))
        ]

    def tokenize(self, sentences: list[str]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' ids, and which of them are not padding."""
        rows = [self.tokenizer.encode(sentence).ids for sentence in sentences]
        lengths = np.array([len(row) for row in rows])
        ids = np.array([row + [0] * (lengths.max() - len(row)) for row in rows])
        return ids, np.arange(lengths.max()) < lengths[:, None]

    def attend(self, qkv: np.ndarray, keep: np.ndarray, scores: np.ndarray, context: np.ndarray) -> None:
        """One sentence at a time, so that the scores stay in the cache. The heads are strided views, not copies."""
        inputs = qkv.reshape(*keep.shape, 3, self.heads, -1).transpose(0, 2, 3, 1, 4)
        outputs = context.reshape(*keep.shape, self.heads, -1).transpose(0, 2, 1, 3)
        for (query, key, value), mask, out in zip(inputs, keep, outputs, strict=True):
            self.matmul(query, key.mT, out=scores)
            pk.softmax(scores, scale=query.shape[-1] ** -0.5, mask=None if mask.all() else mask, out=scores)
            self.matmul(scores, value, out=out)

    def encode(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A vector for each token."""
        states = self.words[ids]
        batch, length, width = states.shape
        add_norm(states, self.types[0], self.positions[:length], *self.first_norm, self.eps, out=states)
        group = min(max(GROUP_TOKENS // length, 1), batch)
        buffers = [np.empty((group * length, n), np.float32) for n in (3 * width, width, width, self.inner)]
        scores = np.empty((self.heads, length, length), np.float32)
        for first in range(0, batch, group):
            x = states[first : first + group].reshape(-1, width)
            qkv, context, update, hidden = (buffer[: len(x)] for buffer in buffers)
            for layer in self.layers:
                weight, bias = layer["qkv"]
                pk.bias_add(self.matmul(x, weight, out=qkv), bias, out=qkv)
                self.attend(qkv, keep[first : first + group], scores, context)
                weight, bias = layer["mix"]
                add_norm(self.matmul(context, weight, out=update), bias, x, *layer["mix_norm"], self.eps, out=x)
                weight, bias = layer["up"]
                bias_gelu(self.matmul(x, weight, out=hidden), bias, out=hidden)
                weight, bias = layer["down"]
                add_norm(self.matmul(hidden, weight, out=update), bias, x, *layer["down_norm"], self.eps, out=x)
        return states

    def embed(self, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """A unit vector for each sentence: the direction of its tokens' mean."""
        return pk.l2_normalize(self.matmul(keep[:, None].astype(np.float32), self.encode(ids, keep))[:, 0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print each sentence's cosine similarity to the first.")
    parser.add_argument("sentences", nargs="*", default=["A cat sleeps.", "A kitten takes a nap.", "Stocks fell."])
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    args = parser.parse_args()
    model = MiniLM(args.model)
    vectors = model.embed(*model.tokenize(args.sentences))
    for sentence, similarity in zip(args.sentences, vectors @ vectors[0], strict=True):
        print(f"{similarity:6.3f}  {sentence}")
