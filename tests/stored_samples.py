"""What the pickles in stored/ hold. `python tests/stored_samples.py N` writes those of format N; none is remade.

The stored files were made from these values and refer to `total` and `product` by name, so neither may change.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import pykernels as pk

STORED = Path(__file__).parent / "stored"


def values(*shape, start=0):
    """Eighths in [-3, 3] other than zero, which every float type holds exactly."""
    steps = (np.arange(start, start + np.prod(shape)) * 29 + 5) % 48 - 24
    return np.float32((steps + (steps >= 0)) / 8).reshape(shape)


X, Y = values(4, 6), values(4, 6, start=31)
Y[1] = X[1]  # for the comparisons
WIDE, CUBE = values(3, 40), values(2, 4, 6)
WEIGHT, BIAS, ROWS = values(6, start=7), values(6, start=17), values(4, start=3)
KEEP = np.array([True, True, False, True, False, True])
ADDED = np.float32([0, -1.5, -np.inf, 0.25, 0, 2])
STEPS = np.int16([3, -200, 0, 17, 90, -1])

Q8 = pk.QuantType(np.int8, 0.125, -3)
CHANNELS = pk.QuantType(np.uint8, [0.5, 0.25, 2.0, 0.125], [0, 128, 255, 7], axis=0)
Q = pk.QuantizedArray(np.int8(Y * 8 - 3), Q8)
PER_CHANNEL = pk.QuantizedArray(np.uint8(Y * 8 + 100), CHANNELS)

FUNCTIONS = """
    abs add available_targets bias_add bounded_relu calibrate cast clip dequantize divide elu equal erf exp from_blocked
    fuse gelu get_num_threads greater greater_equal hardsigmoid hardswish identity l2_normalize layer_norm leaky_relu
    less less_equal linear log log_softmax log_softmax_backward logsumexp maximum minimum mish multiply not_equal plan
    power prelu quantize relu rms_norm round show_config sigmoid silu softmax softmax_backward softplus sqrt square
    squared_difference subtract swish tanh target to_blocked where
    BlockedArray Plan QuantType QuantizedArray Spec UnsupportedError
""".split()
UNARY = """
    abs bounded_relu clip elu erf exp gelu hardsigmoid hardswish identity leaky_relu linear mish relu round sigmoid silu
    softplus square swish tanh softmax log_softmax layer_norm rms_norm l2_normalize
""".split()
UPCAST = ["elu", "gelu", "sigmoid", "softplus", "tanh"]
SATURATING = ["add", "multiply", "prelu", "squared_difference", "subtract"]
COMPARISONS = ["equal", "greater", "greater_equal", "less", "less_equal", "not_equal"]
BINARY = [*SATURATING, *COMPARISONS, "divide", "maximum", "minimum"]
# name: (function, options)
PARAMETERS = {
    "linear, alpha and beta": ("linear", {"alpha": 1.5, "beta": -0.25}),
    "bounded_relu, upper": ("bounded_relu", {"upper": 2}),
    "clip, both": ("clip", {"lower": -1, "upper": 2.5}),
    "clip, lower": ("clip", {"lower": -1}),
    "clip, upper": ("clip", {"upper": 0.5}),
    "leaky_relu, alpha": ("leaky_relu", {"alpha": 0.25}),
    "elu, alpha": ("elu", {"alpha": 0.5}),
    "hardsigmoid, alpha and beta": ("hardsigmoid", {"alpha": 0.25, "beta": 0.375}),
    "swish, beta": ("swish", {"beta": 1.75}),
    "tanh, alpha and beta": ("tanh", {"alpha": 1.5, "beta": 0.75}),
    "tanh, beta and upcast": ("tanh", {"beta": 0.75, "upcast": True}),
    "softplus, beta": ("softplus", {"beta": 2.5}),
    "softplus, beta and upcast": ("softplus", {"beta": 2.5, "upcast": True}),
    "gelu, tanh form": ("gelu", {"approximate": "tanh"}),
    "layer_norm, all": ("layer_norm", {"weight": WEIGHT, "bias": BIAS, "eps": 0.25}),
    "layer_norm, bias": ("layer_norm", {"bias": BIAS}),
    "rms_norm, all": ("rms_norm", {"weight": WEIGHT, "eps": 0.25}),
    "l2_normalize, eps": ("l2_normalize", {"eps": 4.5}),
} | {
    f"{function}, {name}": (function, options)
    for function in ("softmax", "log_softmax")
    for name, options in {
        "scale": {"scale": 0.375},
        "negative scale": {"scale": -2.0},
        "array scale": {"scale": ROWS},
        "bool mask": {"mask": KEEP},
        "float mask": {"mask": ADDED, "scale": 0.5},
        "causal": {"causal": True},
        "all": {"scale": ROWS[:, None], "mask": KEEP, "causal": True},
    }.items()
}


@pk.fuse
def total(*terms):
    return pk.relu(sum(terms))


def product(first, *factors):
    for factor in factors:
        first = first * factor
    return first


def affine(x: np.ndarray, gain=2.0, shift=BIAS):
    """x times gain, plus shift."""
    return x * gain + shift


def of_one(name, **options):
    return pk.fuse(lambda x: getattr(pk, name)(x, **options))


def of_two(name, **options):
    return pk.fuse(lambda x, y: getattr(pk, name)(x, y, **options))


def functions():
    return {name: getattr(pk, name) for name in FUNCTIONS}


def arrays():
    spec = pk.Spec(X.shape, np.float32)
    return {
        "per tensor type": Q8,
        "per channel type": CHANNELS,
        "negative axis type": pk.QuantType(np.int32, [0.5, 4.0], axis=-1),
        "fixed point type": pk.QuantType.fixed_point(np.int16, 8),
        "per tensor array": Q,
        "per channel array": PER_CHANNEL,
        "transposed array": PER_CHANNEL.T,
        "blocked": pk.to_blocked(CUBE, 4, axis=2),
        "blocked and quantized": pk.to_blocked(Q, 8),
        "spec": spec,
        "quantized spec": pk.Spec(X.shape, CHANNELS),
        "plan": pk.plan(pk.gelu, spec),
        "plan with a parameter": pk.plan(pk.leaky_relu, spec, 0.25),
        "plan with a setting": pk.plan(pk.gelu, spec, approximate="tanh", dtype=np.float64),
        "plan with out": pk.plan(pk.add, spec, Y, out=pk.Spec(X.shape, np.float64)),
        "plan with a mask": pk.plan(pk.softmax, spec, scale=0.5, mask=pk.Spec(6, bool)),
        "plan with a weight": pk.plan(pk.rms_norm, spec, weight=ROWS, axis=0),
        "quantized plan": pk.plan(pk.add, pk.Spec(X.shape, Q8), spec, dtype=pk.QuantType(np.int16, 0.0625, 5)),
        "blocked plan": pk.plan(pk.softmax, pk.to_blocked(X, 4), axis=1),
        "fused plan": pk.plan(pk.fuse(lambda x, s: pk.softmax(x + BIAS, scale=s, causal=True)), spec, 0.5),
    }


def fused():
    inner, half = pk.fuse(lambda x, b: pk.gelu(x + b)), np.array(0.5, np.float32)
    sources = {
        "sqrt and log": lambda x: pk.sqrt(abs(x)) + pk.log(x * x),
        "operators": lambda x, y: (2 - x) * +y / 4 + 3 / -y - 1.5**x,
        "comparing operators": lambda x, y: (x < y) + 2 * (x <= y) + 4 * (x > 1) + 8 * (x >= 1) + 16 * (x == y),
        "power": lambda x, y: pk.power(abs(x), y),
        "power 2": lambda x: x**2 + pk.power(x + 1, 2.0),
        "power 3": lambda x: x**3,
        "where": lambda x, y: pk.where(x > y, x * 2, y),
        "where, captured": lambda x: pk.where(KEEP, x, -1.0),
        "clip, arrays": lambda x, y: pk.clip(x, y, abs(WEIGHT)),
        "parameters as arguments": lambda x, a, b: pk.tanh(x, a, b) + pk.leaky_relu(x, a) + pk.clip(x, -a, b),
        "bias_add": lambda x, b: pk.bias_add(x, b),
        "bias_add, axis 0": lambda x, b: pk.bias_add(x * 2, b, axis=0),
        "bias_add, axis 1": lambda x: pk.relu(pk.bias_add(x, ROWS, axis=1)),
        "bias_add, in steps": lambda q: pk.bias_add(q, STEPS),
        "dequantize": lambda q: pk.dequantize(q) + 1,
        "softmax, arguments": lambda x, s, m: pk.softmax(x, scale=s, mask=m),
        "softmax, computed": lambda x, y, s: pk.softmax(x, scale=s * 2, mask=y > 0),
        "softmax, tiny scale": lambda x: pk.softmax(x * 2.0**70, scale=2.0**-70),
        "softmax, long causal rows": lambda x: pk.softmax(x, causal=True),
        "norm, arguments": lambda x, y, w, b, eps: pk.layer_norm(x + y, w, b, eps=eps),
        "two row operations": lambda x: pk.softmax(pk.rms_norm(x) * 2) + x,
        "captured arrays": lambda x: WEIGHT * x + WEIGHT - half * np.float32(3),
        "captured float64": lambda x: x + np.float64(BIAS),
        "captured quantized": lambda x: x * Q + PER_CHANNEL,
        "no step": lambda x: x,
        "unused argument": lambda x, y: -y,
        "nested": lambda x: inner(x * 2, BIAS) - x,
        "defaults": affine,
        "setting as a default": lambda x, form="tanh": pk.gelu(x, form),
        "keyword-only default": lambda x, *, gain=3: x * gain,
        "*args, decorated": total,
        "*args": product,
    }
    return {
        **{name: of_one(name) for name in UNARY},
        **{f"{name}, upcast": of_one(name, upcast=True) for name in UPCAST},
        **{name: of_one(function, **options) for name, (function, options) in PARAMETERS.items()},
        **{name: of_two(name) for name in BINARY},
        **{f"{name}, saturate": of_two(name, saturate=True) for name in SATURATING},
        **{f"{name}, as_mask": of_two(name, as_mask=True) for name in COMPARISONS},
        **{f"divide, {rounding}": of_two("divide", rounding=rounding) for rounding in ("floor", "trunc")},
        **{name: pk.fuse(source) for name, source in sources.items()},
    }


KINDS = {"functions": functions, "arrays": arrays, "fused": fused}


def path(number, kind):
    return STORED / f"format-{number}-{kind}.pickle"


def write(number):
    made = {path(number, kind): pickle.dumps(make(), protocol=4) for kind, make in KINDS.items()}
    if any(file.exists() for file in made):
        sys.exit(f"format {number} is already stored, and is never remade")
    for file, data in made.items():
        file.write_bytes(data)


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit("usage: python tests/stored_samples.py FORMAT_NUMBER")
    sys.path.insert(0, str(Path(__file__).parent))
    import stored_samples  # so that the pickles name this module, not __main__

    stored_samples.write(int(sys.argv[1]))
