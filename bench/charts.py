"""Draw each saved result NAME.json as NAME.png."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

Result = dict[str, Any]

CHECKOUT = Path(__file__).parent.parent
OURS, BEHIND, DPI = "#1565c0", "#c62828", 100
PEER_STYLES = {
    "numpy": ("NumPy/SciPy", "#ef8a17"),
    "torch": ("PyTorch", "#c62828"),
    "onnxruntime": ("ONNX Runtime", "#2e7d32"),
    "jax": ("JAX", "#8e44ad"),
    "onednn": ("oneDNN", "#795548"),
    "xnnpack": ("XNNPACK", "#00acc1"),
    "openvino": ("OpenVINO", "#ec6fb0"),
}
CURVED = "sigmoid tanh gelu silu softplus elu mish exp log".split()
SHOWN_EXPONENTS, WORST_SHOWN = range(-10, 8), 1e7  # by 1e7 ULP no digit of a float32 is right


def conditions(result: Result) -> str:
    threads = result["threads"]
    return f"{result['hardware']['cpu']}, {result['target']}, {threads} thread{'s' * (threads > 1)}"


def draw_race(result: Result) -> Figure:
    rows = [row for row in result["cases"] if row["lead"] is not None]
    leads = np.array([max(row["lead"], 0.01) for row in rows])
    figure = Figure((9, 1.3 + 0.17 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colours = [OURS if lead >= 1 else BEHIND for lead in leads]
    bars = axes.barh([row["case"] for row in rows], leads - 1, left=1, color=colours)
    axes.bar_label(bars, [f"{row['lead']:.2f}" for row in rows], padding=3, fontsize=8)
    for place in range(1, len(rows)):
        if rows[place]["group"] != rows[place - 1]["group"]:
            axes.axhline(place - 0.5, color="0.8", linewidth=0.8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.tick_params("y", labelsize=8, length=0)
    axes.set(xlim=(leads.min(initial=1) / 1.4, leads.max(initial=2) * 1.4), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("the fastest peer's time over pykernels'")
    mean = result["summary"]["overall"]["mean"]
    figure.suptitle(f"Lead over the fastest peer: geometric mean {mean:.2f}×\n{conditions(result)}")
    return figure


def panels(count: int, **sharing: Any) -> tuple[Figure, list[Any]]:
    columns = min(count, 3)
    rows = -(-count // columns)
    figure = Figure((10, 1.2 + 2.3 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def add_legend(figure: Figure) -> None:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    named = [line for label, line in lines.items() if not str(label).startswith("_")]
    figure.legend(handles=named, loc="outside right center", frameon=False)


def draw_sizes(result: Result) -> Figure:
    styles = {"copy": ("copy", "0.5"), "numpy": PEER_STYLES["numpy"], "pykernels": ("pykernels", OURS)}
    figure, grid = panels(len(result["curves"]), sharey=True)
    for axes, (op, points) in zip(grid, result["curves"].items(), strict=True):
        sizes = [point["bytes"] for point in points]
        for name, (label, colour) in styles.items():
            dashes = "--" if name == "copy" else "-"
            axes.loglog(sizes, [point[name] for point in points], dashes, color=colour, label=label)
        axes.set_xticks([2**14, 2**20, 2**26], ["16 KiB", "1 MiB", "64 MiB"])
        axes.tick_params(which="minor", bottom=False, labelleft=False)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(color="0.9")
        axes.set_title(op)
    figure.suptitle(f"float32 throughput: {conditions(result)}")
    figure.supxlabel("bytes read and written by one call")
    figure.supylabel("GB/s")
    add_legend(figure)
    return figure


def draw_accuracy(result: Result) -> Figure:
    functions = result["functions"]
    names = [name for name in CURVED if name in functions] or list(functions)
    figure, grid = panels(len(names), sharey=True)
    exponents = np.array(SHOWN_EXPONENTS)
    for axes, name in zip(grid, names, strict=True):
        errors = {library: np.array(record["binades"]) for library, record in functions[name].items()}
        ours = np.max([errors[target] for target in result["targets"]], axis=0)
        # The negative binades from the largest down, then the positive ones: the number line.
        positive = exponents + ours.size // 4 - 1
        order = np.concatenate([positive[::-1] + ours.size // 2, positive])
        places = np.arange(order.size) - exponents.size + 0.5
        curves = [(errors[peer], *style, 1.0) for peer, style in PEER_STYLES.items() if peer in errors]
        for error, label, colour, width in [*curves, (ours, "pykernels", OURS, 2.2)]:
            shown = np.clip(error[order], 0.3, WORST_SHOWN)
            axes.semilogy(places, shown, drawstyle="steps-mid", color=colour, linewidth=width, label=label)
        axes.axhline(4, color="0.4", linestyle=":", label="4 ULP")
        ticks = np.array([-6, 0, 6]) - exponents[0]
        axes.set_xticks([*-ticks[::-1], *ticks], ["−64", "−1", "−2⁻⁶", "2⁻⁶", "1", "64"], fontsize=8)
        axes.set_yticks([1, 1e2, 1e4, 1e6])
        axes.set_title(name)
    figure.suptitle(f"Worst {result['dtype']} error in each binade; pykernels on {', '.join(result['targets'])}")
    figure.supxlabel(f"input, 2^{exponents[0]} ≤ |x| < 2^{exponents[-1] + 1}")
    figure.supylabel(f"ULP, cut off at {WORST_SHOWN:,.0f}")
    add_legend(figure)
    return figure


DRAWINGS = {"race": draw_race, "sizes": draw_sizes, "accuracy": draw_accuracy}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--results", type=Path, default=CHECKOUT / "bench/results", help="default: bench/results")
    parser.add_argument("--images", type=Path, default=CHECKOUT / "docs/img", help="default: docs/img")


def run(args: argparse.Namespace) -> int:
    saved = {path.stem: json.loads(path.read_text()) for path in sorted(args.results.glob("*.json"))}
    drawable = {name: result for name, result in saved.items() if result.get("kind") in DRAWINGS}
    if not drawable:
        raise SystemExit(f"Nothing to draw in {args.results}: run {', '.join(DRAWINGS)} with --json first.")
    args.images.mkdir(parents=True, exist_ok=True)
    for name, result in drawable.items():
        path = args.images / f"{name}.png"
        DRAWINGS[result["kind"]](result).savefig(path, dpi=DPI)
        # A palette makes the file a third of the size.
        Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
        print(path)
    return 0
