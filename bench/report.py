"""Write the manual's speed figures from the saved results, between its `<!-- bench: NAME -->` and `<!-- end -->`.

With --measure it first runs every benchmark, so that all figures are of one machine and one commit. That needs all the
peers, LLAMA_BENCH, an idle machine and half an hour.
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"
RACES = {
    "race": "race", "layers": "layers --rounds 8", "convolutions": "convolutions --rounds 8",
    "formulas": "formulas --warm", "models": "models --rounds 2",
}  # fmt: skip
PRINTED = ("everyday", "chain", "scale", "openblas")  # the manual shows these as they print
LIBRARIES = {
    "numpy": "NumPy", "torch": "PyTorch", "onnxruntime": "ONNX Runtime", "jax": "JAX", "onednn": "oneDNN",
    "xnnpack": "XNNPACK", "openvino": "OpenVINO", "inductor": "torch.compile", "numba": "Numba",
}  # fmt: skip
OF_CONVOLUTIONS = "OpenVINO, PyTorch, NumPy, XNNPACK"
HEADLINES = {
    "smollm": ("models", "[SmolLM2-135M](docs/models.md#speed), prompt and reply", "llama.cpp"),
    "minilm": ("models", "[MiniLM](docs/models.md#speed) in `float32`", "ONNX Runtime, OpenVINO"),
    "vision": ("models", "[ResNet-18, ResNet-50 and MobileNetV2](docs/models.md#speed)", "ONNX Runtime, OpenVINO"),
    "winograd": (
        "convolutions", "[3 × 3 convolutions with `winograd=True`](docs/convolutions.md#speed)", OF_CONVOLUTIONS,
    ),
    "conv": ("convolutions", "[Convolutions and pools](docs/convolutions.md#speed)", OF_CONVOLUTIONS),
    "attention": ("layers", "[Attention and rope](docs/attention.md#speed)", "ONNX Runtime, OpenVINO, PyTorch, NumPy"),
    "dense": ("layers", "[Dense layers](docs/layers.md#speed)", "ONNX Runtime, OpenVINO, PyTorch, NumPy, XNNPACK"),
    "overall": (
        "race", "[Activations, arithmetic, softmax and norms](docs/performance.md)",
        "ONNX Runtime, OpenVINO, PyTorch, NumPy, XNNPACK, JAX, oneDNN",
    ),
    "formula": (
        "formulas", "[Formulas under `fuse`](docs/fusion.md#speed)", "NumPy, numexpr, Numba, JAX, `torch.compile`",
    ),
}  # fmt: skip
Row = dict[str, Any]


def measure() -> None:
    def bench(arguments: str) -> str:
        command = [sys.executable, "-m", "bench", *arguments.split()]
        return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout

    for name, command in RACES.items():
        bench(f"{command} --json bench/results/{name}.json")
        bench(f"{command} --threads 2 --json bench/results/two-threads/{name}.json")
    for name in PRINTED:
        (RESULTS / f"{name}.txt").write_text(bench(name))
    bench("sizes relu gelu softmax --json bench/results/sizes.json")
    bench("charts")


def saved(name: str) -> list[Row]:
    """On one thread, and on two."""
    return [json.loads((folder / f"{name}.json").read_text()) for folder in (RESULTS, RESULTS / "two-threads")]


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (heading, ["---"] * len(heading), *rows))


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def machine() -> str:
    result = saved("race")[0]
    hardware = result["hardware"]
    caches = ", ".join(f"{level} {size}" for level, size in hardware["caches"].items())
    rows = [
        ("CPU", f"{hardware['cpu']}, {hardware['cores']} cores; {caches}"),
        ("Target", f"`{result['target']}`"),
        ("Commit", result["commit"]),
        ("Versions", ", ".join(f"{name} {version}" for name, version in result["versions"].items())),
    ]
    return table(("", ""), rows)


def groups(name: str) -> str:
    both = [result["summary"] for result in saved(name)]
    rows = ([group, *("{mean:.2f} / {worst:.2f}".format(**each[group]) for each in both)] for group in both[0])
    return table(("Group: geometric mean / worst lead", "1 thread", "2 threads"), rows)


def _cells(row: Row, limits: dict[str, float] | None) -> dict[str, str]:
    lead = f"{row['lead']:.2f}"
    if rates := row.get("tokens a second"):
        return {"tokens/s": figure(rates["pykernels"]), "llama.cpp": figure(rates["llama.cpp"]), "Lead": lead}
    seconds = row["seconds"]
    peer = min(seconds.keys() - {"pykernels", "copy"}, key=seconds.__getitem__)
    cells = {"µs": figure(1e6 * seconds["pykernels"]), "Peer": LIBRARIES.get(peer, peer), "Lead": lead}
    if limits:
        share, unit = max((row[unit] / limits[unit], unit) for unit in limits)
        cells["Of its limit"] = f"{share:.0%} of {'memory' if unit == 'GB/s' else 'peak'}"
    return cells


def cases(name: str, group: str | None = None) -> str:
    results, rows = saved(name), []
    for pair in zip(*(result["cases"] for result in results), strict=True):
        if group in (None, pair[0]["group"]):
            one, two = (_cells(row, result.get("limits")) for row, result in zip(pair, results, strict=True))
            if name == "race":
                one["Over a copy"] = f"{pair[0]['seconds']['pykernels'] / pair[0]['seconds']['copy']:.2f}"
            rows.append([pair[0]["case"], *one.values(), *two.values()])
    (first, *others), (second, *more) = one, two
    means = [f"{result['summary'][group or 'overall']['mean']:.2f}" for result in results]
    text = table(("Case", f"1 thread, {first}", *others, f"2 threads, {second}", *more), rows)
    return f"{text}\nThe geometric mean of the leads is {means[0]} on one thread and {means[1]} on two.\n"


def limits() -> str:
    rows = ([f"{r['threads']}", figure(r["limits"]["Gmul/s"]), figure(r["limits"]["GB/s"])] for r in saved("layers"))
    return table(("Threads", "Peak, 10⁹ `float32` products a second", "Memory, GB/s"), rows)


def headlines() -> str:
    rows = []
    for group, (name, *labels) in HEADLINES.items():
        both = [result["summary"][group] for result in saved(name)]
        rows.append([*labels, *(f"{each['mean']:.2f}" for each in both), f"{min(each['worst'] for each in both):.2f}"])
    speed_ups = re.findall(r"\d+\.\d+", (RESULTS / "everyday.txt").read_text().splitlines()[-1])
    rows.append(["[Everyday functions under `jit`](docs/fusion.md#speed)", "NumPy", speed_ups[0], "", speed_ups[1]])
    return table(("Work", "Peers", "1 thread", "2 threads", "Worst case"), rows)


def printed(name: str) -> str:
    return f"```\n{(RESULTS / f'{name}.txt').read_text()}```\n"


BLOCKS: dict[str, Callable[..., str]] = {each.__name__: each for each in (machine, groups, cases, limits, headlines)}
BLOCKS |= {name: partial(printed, name) for name in PRINTED}


def filled(page: str) -> str:
    def block(found: re.Match[str]) -> str:
        name, *arguments = found[1].split()
        return f"<!-- bench: {found[1]} -->\n{BLOCKS[name](*arguments)}<!-- end -->"

    return re.sub(r"<!-- bench: (.*?) -->\n.*?<!-- end -->", block, page, flags=re.S)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--measure", action="store_true", help="run the benchmarks first")
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page would change")


def run(args: argparse.Namespace) -> int:
    if args.measure:
        measure()
    pages = {path: filled(path.read_text()) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
    outdated = [path for path, text in pages.items() if text != path.read_text()]
    for path in outdated:
        print(path.relative_to(ROOT))
        if not args.check:
            path.write_text(pages[path])
    return int(args.check and bool(outdated))
