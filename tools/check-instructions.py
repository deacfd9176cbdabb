"""Check that each module of an x86-64 build holds only instructions that its target may use.

    python tools/check-instructions.py        # in a built checkout; needs objdump

An emulator traps only the instructions that a test reaches. This reads them all.
"""

from __future__ import annotations

import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1] / "pykernels"
LEVELS = BASELINE, AVX, AVX512 = range(3)
NAMES = ("no AVX", "AVX", "AVX-512")
TARGETS = {"avx": AVX, "avx2": AVX, "avx512": AVX512}
# The first byte after any segment or address-size prefix: c4 and c5 begin VEX, and 62 begins EVEX. Mnemonics would not
# do, since AVX-512 also has forms of AVX's instructions on the same registers.
ENCODED = re.compile(r"^ *\w+:\t(?:(?:26|2e|36|3e|64|65|67) )*(c4|c5|62) [^\t\n]*\t(.*)", re.MULTILINE)


def expected_level(module: Path) -> int:
    target = module.name.partition("_")[0]
    return TARGETS.get(target, BASELINE) if module.parent == PACKAGE / "_kernels" else BASELINE


def highest_level(module: Path) -> tuple[int, str]:
    """The newest instruction set in a module, and an instruction of it."""
    listing = subprocess.check_output(["objdump", "--disassemble", "--insn-width=15", module], text=True)
    # AVX-512's mask instructions, such as kmovw, are in VEX.
    found = ((AVX512 if byte == "62" or text[0] == "k" else AVX, text) for byte, text in ENCODED.findall(listing))
    return max(found, default=(BASELINE, ""))


def main() -> None:
    modules = sorted(PACKAGE.rglob("*.so"))
    if not modules:
        sys.exit(f"No modules in {PACKAGE}: run make build.")
    faults = []
    for module in modules:
        expected, (level, example) = expected_level(module), highest_level(module)
        name = module.relative_to(PACKAGE.parent)
        if level > expected:
            faults.append(f"{name} must not hold {NAMES[level]}, but has `{example}`")
        elif level < expected:  # either its flags were lost, or this check is blind
            faults.append(f"{name} should hold {NAMES[expected]}, but none was found")
    if faults:
        sys.exit("\n".join(faults))
    levels = [expected_level(module) for module in modules]
    print("Modules:", ", ".join(f"{levels.count(level)} with {NAMES[level]}" for level in LEVELS))


if __name__ == "__main__":
    main()
