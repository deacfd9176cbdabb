"""Save figures as JSON, with all that is needed to repeat them."""

from __future__ import annotations

import json
import os
import platform
import re
import shlex
import subprocess
import sys
from datetime import date
from importlib import metadata
from pathlib import Path
from typing import Any

from . import onednn, peers

PACKAGES = ("pykernels", "numpy", "scipy", "torch", "onnxruntime", "jax", "ai-edge-litert", "openvino")


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    caches = {
        f"L{(cache / 'level').read_text().strip()}": (cache / "size").read_text().strip()
        for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
        if (cache / "size").exists() and (cache / "type").read_text().strip() != "Instruction"
    }
    cpu = model[1] if model else platform.machine()
    return {"cpu": cpu, "cores": os.cpu_count(), "caches": caches, "system": platform.system()}


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    found |= {name: package.version for name in PACKAGES for package in metadata.distributions(name=name)}
    if peers.is_installed("onednn"):
        with peers.process("onednn") as process:
            found["onednn"] = process.submit(onednn.version).result()
    return found


def save(path: Path | None, kind: str, **figures: Any) -> None:
    """Write `figures` to `path`, if there is one. `kind` tells `charts` how to draw them."""
    if path is None:
        return
    command = shlex.join(["python", "-m", "bench", *sys.argv[1:]])
    header = {"kind": kind, "command": command, "date": str(date.today()), "hardware": hardware()}
    header["commit"] = subprocess.getoutput("git rev-parse --short HEAD 2>/dev/null")
    text = json.dumps({**header, "versions": versions(), **figures}, indent=1)
    # A list of numbers stays on one line, or the errors by binade would take 100,000 of them.
    text = re.sub(r"\[\n[-+.,e\d\s]*\]", lambda numbers: "".join(numbers[0].split()), text)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
