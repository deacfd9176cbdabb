"""Text generation with a Llama-family checkpoint.

    pip install ".[examples]"
    python examples/llama.py [--model NAME_OR_FOLDER] [--storage int4] [--top-k 40 --seed 1] "Why is the sky blue?"
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # or it warns that PyTorch is missing

import ml_dtypes  # noqa: F401  (with it, safetensors reads bfloat16)
import numpy as np
from huggingface_hub import errors, get_local_safetensors_metadata, snapshot_download
from jinja2 import TemplateError
from safetensors import SafetensorError
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, TextStreamer

import pykernels as pk

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HANDLED = {
    "model_type": "llama", "hidden_act": "silu", "attention_bias": False, "mlp_bias": False,
    "is_causal": True, "quantization_config": None, "transformers_weights": None,
}  # fmt: skip
OTHER_COPIES = ["*/*", "consolidated*"]  # of the weights, which some repositories hold
BAD_WEIGHTS = SafetensorError, errors.SafetensorsParsingError, errors.NotASafetensorsRepoError

swiglu = pk.fuse(lambda gate, up: pk.silu(gate) * up)


def fetch(model: str, *patterns: str) -> Path:
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=list(patterns), ignore_patterns=OTHER_COPIES))


def frequencies(rope: dict[str, Any], head_dim: int) -> np.ndarray:
    """The angle by which each pair turns from one position to the next."""
    kind, steps = rope["rope_type"], rope["rope_theta"] ** -(np.arange(0, head_dim, 2) / head_dim)
    if kind == "llama3":  # pairs that turn only a few times in the original context are slowed down
        turns = steps * rope["original_max_position_embeddings"] / (2 * np.pi)
        return steps * np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1])
    if kind != "default":
        raise ValueError(f"this example handles the rope types 'default' and 'llama3', not {kind!r}")
    return steps


class Llama:
    def __init__(self, model: str = MODEL, storage: str = "bfloat16", quantize_input: bool = True) -> None:
        folder = fetch(model, "config.json", "generation_config.json")
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        for key, handled in HANDLED.items():
            if (given := getattr(config, key, handled)) != handled:
                raise ValueError(f"this example handles only {key} = {handled!r}, but {model} has {given!r}")
        self.heads, self.kv_heads = config.num_attention_heads, config.num_key_value_heads
        self.head_dim, self.eps, self.context = config.head_dim, config.rms_norm_eps, config.max_position_embeddings
        self.steps, self.quantize_input = frequencies(config.rope_parameters, self.head_dim), quantize_input
        has_generation_config = (folder / "generation_config.json").exists()
        ends = (GenerationConfig.from_pretrained(folder) if has_generation_config else config).eos_token_id
        self.ends: set[int] = set() if ends is None else set(np.ravel(ends).tolist())
        folder = fetch(model, "*.safetensors", "model.safetensors.index.json")
        files = get_local_safetensors_metadata(folder).files_metadata  # the one file, or the shards of the index
        tensors = {key: tensor for name in sorted(files) for key, tensor in load_file(folder / name).items()}

        def norm(name: str) -> np.ndarray:
            return tensors[f"{name}.weight"].astype(np.float32)

        def dense(*names: str, storage: str = storage) -> pk.PackedWeights:
            return pk.pack(np.concatenate([tensors.pop(f"{name}.weight") for name in names]), storage)

        of_tables = "int8" if storage == "int4" else storage  # four bits cost the most here
        tables = ["model.embed_tokens", "lm_head"]
        if config.tie_word_embeddings:  # one table serves as both, unless the checkpoint stores two
            tables = [name for name in tables if f"{name}.weight" in tensors] or tables
        packed = [dense(name, storage=of_tables) for name in tables]
        self.words, self.head, self.last_norm = packed[0], packed[-1], norm("model.norm")
        self.layers: list[dict[str, Any]] = [
            {
                "norm": norm(f"{layer}.input_layernorm"),
                "qkv": dense(*(f"{layer}.self_attn.{part}_proj" for part in "qkv")),
                "mix": dense(f"{layer}.self_attn.o_proj"),
                "mlp_norm": norm(f"{layer}.post_attention_layernorm"),
                "gate_up": dense(f"{layer}.mlp.gate_proj", f"{layer}.mlp.up_proj"),
                "down": dense(f"{layer}.mlp.down_proj"),
            }
            for layer in (f"model.layers.{i}" for i in range(config.num_hidden_layers))
        ]

    def new_cache(self, length: int) -> np.ndarray:
        """Room for each layer's keys and values."""
        return np.empty((len(self.layers), 2, self.kv_heads, length, self.head_dim), np.float32)

    def forward(self, ids: list[int], cache: np.ndarray, start: int) -> np.ndarray:
        """A vector for each token. They follow the `start` tokens that are in the cache, and join them."""
        stop, heads, kv_heads, rounds = start + len(ids), self.heads, self.kv_heads, self.quantize_input
        angles = np.outer(np.arange(start, stop), self.steps)
        x, cos, sin = self.words[ids], np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        for layer, (keys, values) in zip(self.layers, cache[..., :stop, :], strict=True):
            qkv = pk.dense(pk.rms_norm(x, layer["norm"], eps=self.eps), layer["qkv"], quantize_input=rounds)
            qkv = qkv.reshape(len(ids), -1, self.head_dim).swapaxes(0, 1)
            qk = pk.rope(qkv[: heads + kv_heads], cos, sin)
            keys[:, start:], values[:, start:] = qk[heads:], qkv[heads + kv_heads :]
            context = pk.attention(qk[:heads], keys, values, causal=True).swapaxes(0, 1).reshape(len(ids), -1)
            x = pk.dense(context, layer["mix"], residual=x, quantize_input=rounds)
            both = pk.dense(pk.rms_norm(x, layer["mlp_norm"], eps=self.eps), layer["gate_up"], quantize_input=rounds)
            hidden = swiglu(*both.reshape(len(ids), 2, -1).swapaxes(0, 1))
            x = pk.dense(hidden, layer["down"], residual=x, quantize_input=rounds)
        return x

    def logits(self, x: np.ndarray) -> np.ndarray:
        return pk.dense(pk.rms_norm(x, self.last_norm, eps=self.eps), self.head, quantize_input=self.quantize_input)

    def generate(
        self, ids: list[int], count: int, top_k: int = 1, temperature: float = 1.0, seed: int | None = None
    ) -> Iterator[int]:
        """Up to `count` more tokens, each drawn from the `top_k` likeliest."""
        if not 0 < len(ids) < self.context:
            raise ValueError(f"the prompt has {len(ids)} tokens, but this model takes 1 to {self.context - 1}")
        count = min(count, self.context - len(ids))
        cache, start, rng = self.new_cache(len(ids) + count), 0, np.random.default_rng(seed)
        for _ in range(count):
            scores, tokens = pk.top_k(self.logits(self.forward(ids, cache, start)[-1]), top_k)
            start, ids = start + len(ids), [int(tokens[np.argmax(scores + temperature * rng.gumbel(size=top_k))])]
            yield ids[0]


class Chat:
    """From a user's message to tokens, and from tokens to text."""

    def __init__(self, model: str = MODEL) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        if self.tokenizer.vocab_size <= len(self.tokenizer.all_special_ids):  # what transformers makes of missing files
            raise ValueError(f"{model} has no vocabulary, such as tokenizer.json")

    def encode(self, message: str) -> list[int]:
        if not self.tokenizer.chat_template:  # a base model goes on with the text
            return self.tokenizer.encode(message)
        messages = [{"role": "user", "content": message}]
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def main(args: argparse.Namespace) -> None:
    if min(args.tokens, args.top_k) < 1 or not args.temperature >= 0:
        raise ValueError("--tokens and --top-k must be 1 or more, and --temperature 0 or more")
    model, chat = Llama(args.model, args.storage, args.quantize_input), Chat(args.model)
    screen = TextStreamer(chat)  # type: ignore[arg-type]  # it needs only `decode`
    prompt, times = chat.encode(args.prompt), [time.perf_counter()]
    for token in model.generate(prompt, args.tokens, args.top_k, args.temperature, args.seed):
        times.append(time.perf_counter())
        if token in model.ends:
            break
        screen.put(np.array([token]))
    screen.end()
    print(f"prompt: {len(prompt)} tokens, {len(prompt) / (times[1] - times[0]):.0f} tokens a second")
    if later := len(times) - 2:
        count = later + (token not in model.ends)
        print(f"reply: {count} tokens, {later / (times[-1] - times[1]):.1f} tokens a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print a model's reply to a message.")
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--storage", default="bfloat16", choices=["float32", "float16", "bfloat16", "int8", "int4"])
    parser.add_argument(
        "--quantize-input",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="for int8 and int4: 8-bit products",
    )
    parser.add_argument("--tokens", type=int, default=200, help="the most in the reply")
    parser.add_argument("--top-k", type=int, default=1, help="draw from this many tokens; 1 is greedy")
    parser.add_argument("--temperature", type=float, default=0.8)
    parser.add_argument("--seed", type=int)
    try:
        main(parser.parse_args())
    except KeyError as error:
        sys.exit(f"llama.py: this checkpoint lacks {error}, so its architecture is not one that this example handles")
    except (OSError, ValueError, TemplateError, *BAD_WEIGHTS) as error:
        sys.exit(f"llama.py: {error}")
