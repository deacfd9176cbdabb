"""SmolLM2 of examples/llama.py, beside llama.cpp. As in llama-bench, the reply starts from an empty cache."""

from __future__ import annotations

import tempfile
from pathlib import Path
from time import perf_counter, sleep
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from examples.llama import MODEL, Llama, fetch

from . import llamacpp, race

PROMPT, REPLY = 512, 64


def rates(model: Llama) -> dict[str, float]:
    """Of two runs, as llama.cpp gets, the faster."""
    ids = np.random.default_rng(0).integers(len(model.words), size=PROMPT).tolist()

    def seconds(ids: list[int], count: int) -> float:
        start = perf_counter()
        list(model.generate(ids, count))
        return perf_counter() - start

    return {
        "prompt": PROMPT / min(seconds(ids, 1), seconds(ids, 1)),
        "reply": REPLY / min(seconds(ids[:1], REPLY), seconds(ids[:1], REPLY)),
    }


def compare(threads: int, rounds: int, match: str) -> list[dict[str, Any]]:
    """Prints tokens a second, and returns rows as `race` has them."""
    rows = []
    print(f"{f'tokens a second, {threads} thread(s)':52}{'llama.cpp':>12}{'pykernels':>12}{'lead':>8}")
    for storage in (each for each in llamacpp.FORMATS if match in f"SmolLM2 {each}"):
        model, runs = Llama(MODEL, storage), dict[str, list[dict[str, float]]]()
        with tempfile.TemporaryDirectory() as folder, threadpool_limits(threads):
            path = Path(folder, "model.gguf")
            if llamacpp.is_installed():
                llamacpp.write(path, fetch(MODEL, "config.json", "model.safetensors"), storage)
            for _ in range(rounds):
                if llamacpp.is_installed():
                    runs.setdefault("llama.cpp", []).append(llamacpp.rates(path, PROMPT, REPLY, threads))
                runs.setdefault("pykernels", []).append(rates(model))
                sleep(race.SETTLE_SECONDS)
        for phase in ("prompt", "reply"):
            best = {name: max(run[phase] for run in each) for name, each in runs.items()}
            lead = best["pykernels"] / best["llama.cpp"] if "llama.cpp" in best else None
            rows.append(
                {"group": "smollm", "case": f"SmolLM2 {storage} {phase}", "tokens a second": best, "lead": lead}
            )
            cells = f"{best.get('llama.cpp', np.nan):12.1f}{best['pykernels']:12.1f}{lead or np.nan:8.2f}"
            print(f"{rows[-1]['case']:52}{cells}", flush=True)
    return rows
