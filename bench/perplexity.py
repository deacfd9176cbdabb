"""The perplexity of SmolLM2 with each storage, on the model-written text in bench/harbour.txt. Lower is better."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np

import pykernels as pk
from examples.llama import MODEL, Chat, Llama


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default=MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("harbour.txt"), metavar="FILE")


def run(args: argparse.Namespace) -> int:
    ids = Chat(args.model).tokenizer.encode(args.text.read_text())
    print(f"{f'{len(ids)} tokens':12}{'float x':>12}{'quantize_input':>16}")
    for storage in ("float32", "float16", "bfloat16", "int8", "int4"):
        model, found = Llama(args.model, storage), []
        kept = ids[: model.context]
        for model.quantize_input in (False, True):
            logits = model.logits(model.forward(kept[:-1], model.new_cache(len(kept)), 0))
            found.append(np.exp(np.mean(pk.logsumexp(logits) - logits[np.arange(len(logits)), kept[1:]])))
        print(f"{storage:12}{found[0]:12.2f}{found[1]:16.2f}", flush=True)
    return 0
