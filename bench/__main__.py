"""Run one command. Each is a module of this package with `configure(parser)` and `run(args) -> exit status`."""

from __future__ import annotations

import argparse
import sys
from importlib import import_module

COMMANDS = {
    "race": "time every case beside the installed peers (the default)",
    "layers": "time dense layers and attention beside the installed peers",
    "convolutions": "time convolutions, pools and group_norm beside the installed peers",
    "models": "MiniLM, ResNets, MobileNetV2 and SmolLM2, beside ONNX Runtime, OpenVINO and llama.cpp",
    "perplexity": "what each storage of weights costs SmolLM2",
    "formulas": "time NumPy formulas under fuse, beside the installed compilers",
    "everyday": "time everyday NumPy functions under jit, beside NumPy",
    "sizes": "throughput against size, from L1 to DRAM",
    "cliffs": "find the lengths, layouts and values that are slow",
    "chain": "a five-step chain: fused, unfused and in numexpr",
    "openblas": "kernels between NumPy's matmuls, where two thread pools meet",
    "scale": "time an element and extra memory, from 10^7 to 10^9 elements",
    "accuracy": "the worst error of each activation, over every float32",
    "charts": "draw the saved results",
    "report": "write the saved results into the manual",
}


def main(argv: list[str]) -> int:
    if argv[:1] in (["-h"], ["--help"]):
        print("usage: python -m bench [COMMAND] [--help] ...\n")
        print("\n".join(f"  {name:12}{purpose}" for name, purpose in COMMANDS.items()))
        return 0
    name, *rest = argv if argv and argv[0] in COMMANDS else ["race", *argv]
    # Imported late, so that a command needs only its own dependencies.
    command = import_module(f"bench.{name}")
    parser = argparse.ArgumentParser(
        f"python -m bench {name}", description=command.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.configure(parser)
    return command.run(parser.parse_args(rest))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
