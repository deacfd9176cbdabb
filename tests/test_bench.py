"""Every command of `python -m bench` runs, on a case or two, and prints figures. No time is asserted."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.once, pytest.mark.bench]
ROOT = Path(__file__).parents[1]
NUMBER = r" +\d[\d,.]*"


def bench(arguments, statuses=(0,)):
    command = [sys.executable, "-m", "bench", *shlex.split(arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert done.returncode in statuses and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def assert_row(output, label, figures):
    """Some line starts with `label` and ends in at least so many numbers."""
    assert re.search(rf"^{label}.*({NUMBER}){{{figures}}}$", output, re.M), output


def test_every_command_has_a_test():
    commands = runpy.run_path(str(ROOT / "bench" / "__main__.py"))["COMMANDS"]
    assert [name for name in commands if f"test_{name}" not in globals()] == []


def test_race():
    assert_row(bench("race --rounds 1 --match 'hardswish float32'"), "hardswish float32", 2)


def test_layers():
    # This matches one dense layer, one attention and rope.
    output = bench("layers --rounds 1 --match 1024x")
    for label in ("dense float32", "attention 1x9x1024", "rope"):
        assert_row(output, label, 4)


def test_convolutions():
    output = bench("convolutions --rounds 1 --side 32 --width 32")
    for label in ("conv float32", "max_pool", "avg_pool", "conv_transpose", "group_norm"):
        assert_row(output, label, 2)


@pytest.mark.download
def test_models():
    # The models' peers are optional, so only our own time must be there.
    output = bench("models vision --rounds 1 --match 'V2 1 x 224'")
    assert re.search(rf"^MobileNetV2 1 x 224 x 224{NUMBER}", output, re.M), output
    assert re.search(rf"^MiniLM 1 x 13 tokens{NUMBER}", bench("models minilm --rounds 1 --match '1 x 13'"), re.M)
    assert re.search(rf"^SmolLM2 int4 reply +\S+{NUMBER}", bench("models smollm --rounds 1 --match int4"), re.M)


@pytest.mark.download
def test_perplexity(tmp_path):
    (tmp_path / "text").write_text("The boats left the harbour at dawn, and came back in the evening.")
    output = bench(f"perplexity --text '{tmp_path}/text'")
    for storage in ("float32", "float16", "bfloat16", "int8", "int4"):
        assert_row(output, storage, 2)


def test_everyday():
    assert_row(bench("everyday --rounds 1 heat_step knuth_hash"), "heat_step", 3)


def test_formulas():
    assert_row(bench("formulas --rounds 1 --match cubic"), "cubic float32", 2)


def test_sizes():
    assert_row(bench("sizes relu"), "relu", 4)


def test_cliffs():
    # Its status is 1 if a call was slow.
    output = bench("cliffs --match 'power 2'", (0, 1)) + bench("cliffs --match 'exp length 100'", (0, 1))
    assert_row(output, "power 2", 2)
    assert re.search(r"^\d+ of [1-9]\d* calls take over", output, re.M), output
    assert_row(bench("cliffs --match mish", (0, 1)), "mish", 6)


def test_chain():
    assert_row(bench("chain --size 10000"), "fused", 3)


def test_openblas():
    assert_row(bench("openblas --seconds 0.01"), " +512", 6)


def test_scale():
    assert_row(bench("scale --largest 7"), "fused", 2)


def test_accuracy():
    for options in ("--step 100001 --jobs 1", "--step 1001 --double"):
        assert re.search(r"^exp .* ULP +ok$", bench(f"accuracy exp {options}"), re.M)


def test_charts(tmp_path):
    bench(f"charts --images '{tmp_path}'")
    headers = {path.stem: path.read_bytes()[:4] for path in tmp_path.iterdir()}
    assert headers == dict.fromkeys(["accuracy", "race", "sizes"], b"\x89PNG")


def test_report():
    assert bench("report --check") == ""
