"""llama.cpp's tokens a second. The weights go into a GGUF file without a vocabulary, as llama-bench needs none."""

from __future__ import annotations

import json
import os
import subprocess
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

# For each of our storages, theirs for the layers and for the table of tokens.
FORMATS = {"bfloat16": ("BF16", "BF16"), "int8": ("Q8_0", "Q8_0"), "int4": ("Q4_0", "Q8_0")}


def is_installed() -> bool:
    return bool(os.environ.get("LLAMA_BENCH"))


def write(path: Path, checkpoint: Path, storage: str) -> None:
    gguf: Any = import_module("gguf")
    config, writer = json.loads((checkpoint / "config.json").read_text()), gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(checkpoint / "model.safetensors").items():
        kind = gguf.GGMLQuantizationType["F32" if tensor.ndim == 1 else FORMATS[storage]["embed" in name]]
        stored = gguf.quantize(tensor.astype(np.float32), kind)
        writer.add_tensor(names.get_name(name, (".weight",)), stored, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def rates(path: Path, prompt: int, reply: int, threads: int) -> dict[str, float]:
    """Of one run with flash attention and one without, the faster."""
    options = {"-m": path, "-o": "json", "-fa": "0,1", "-t": threads, "-p": prompt, "-n": reply, "-r": 1}
    command = [os.environ["LLAMA_BENCH"], *(str(part) for option in options.items() for part in option)]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    phases = {"prompt": "n_prompt", "reply": "n_gen"}
    return {phase: max(run["avg_ts"] for run in runs if run[key]) for phase, key in phases.items()}
