"""A small network learns two spirals. Its backward passes and its Adam step are plain NumPy under `fuse`."""

import numpy as np

import pykernels as pk


@pk.fuse
def loss_and_gradient(logits, labels):
    """Cross-entropy, for one-hot labels."""
    log_shares = pk.log_softmax(logits)
    gradient = (np.exp(log_shares) - labels) / len(labels)
    return -(log_shares * labels).sum(axis=-1).mean(), gradient, gradient.sum(axis=0)


@pk.fuse
def tanh_backward(gradient, hidden):
    gradient = gradient * (1 - hidden**2)
    return gradient, gradient.sum(axis=0)


@pk.fuse
def adam(weight, first, second, gradient, step):
    first += 0.1 * (gradient - first)
    second += 0.001 * (gradient**2 - second)
    weight -= 0.02 * (first / (1 - 0.9**step)) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)


def spirals(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    angle, arm = rng.uniform(1, 9, count), rng.integers(2, size=count)
    points = angle * np.array([np.cos(angle + np.pi * arm), np.sin(angle + np.pi * arm)]) / 3
    return (points.T + rng.normal(0, 0.1, (count, 2))).astype(np.float32), np.eye(2, dtype=np.float32)[arm]


def train(steps: int = 500, width: int = 64) -> float:
    """Returns the share of new points that the network then gets right."""
    rng = np.random.default_rng(0)
    points, labels = spirals(rng, 512)
    up, shift = rng.standard_normal((width, 2), np.float32), rng.standard_normal(width, np.float32)
    down, bias = np.zeros((2, width), np.float32), np.zeros(2, np.float32)
    state = [(weight, np.zeros_like(weight), np.zeros_like(weight)) for weight in (up, shift, down, bias)]
    for step in range(1, steps + 1):
        hidden = pk.dense(points, up, shift, activation=pk.tanh)
        loss, of_logits, of_bias = loss_and_gradient(pk.dense(hidden, down, bias), labels)
        of_sums, of_shift = tanh_backward(of_logits @ down, hidden)
        for arrays, gradient in zip(state, (of_sums.T @ points, of_shift, of_logits.T @ hidden, of_bias), strict=True):
            adam(*arrays, gradient, step)
        if step % 100 == 0:
            print(f"step {step}: loss {loss:.4f}")
    points, labels = spirals(rng, 2000)
    logits = pk.dense(pk.dense(points, up, shift, activation=pk.tanh), down, bias)
    return float(np.mean(logits.argmax(-1) == labels.argmax(-1)))


if __name__ == "__main__":
    print(f"right on {train():.1%} of new points")
