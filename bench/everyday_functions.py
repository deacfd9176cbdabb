"""Everyday NumPy functions, written with no thought of pykernels. Each has a maker of its arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

Function = Callable[..., Any]

PROGRAMS: dict[str, tuple[Function, Function]] = {}
N = 1_000_000
f32 = np.float32


def program(arguments: Function) -> Callable[[Function], Function]:
    """`arguments` gets a random generator."""

    def register(function: Function) -> Function:
        PROGRAMS[function.__name__] = function, arguments
        return function

    return register


def image(r: Any, *shape: int) -> Any:
    return r.integers(0, 256, shape or (720, 1280, 3), np.uint8)


def normal(r: Any, *shape: int) -> Any:
    return r.standard_normal(shape or N, f32)


def holes(r: Any) -> Any:
    x = r.normal(5, 2, (20000, 50))
    x[r.random(x.shape) < 0.05] = np.nan
    return x


@program(lambda r: (image(r),))
def grayscale(rgb: Any) -> Any:
    return (0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]).astype(np.uint8)


@program(lambda r: (image(r), 2.2))
def gamma(img: Any, g: Any) -> Any:
    return 255 * (img / 255) ** (1 / g)


@program(lambda r: (image(r),))
def chroma_key(img: Any) -> Any:
    r, g, b = img[..., 0], img[..., 1], img[..., 2]
    return (g > 100) & (g > r) & (g > b)


@program(lambda r: (r.random((1000, 1000), f32),))
def sobel(a: Any) -> Any:
    gx = a[:-2, 2:] + 2 * a[1:-1, 2:] + a[2:, 2:] - a[:-2, :-2] - 2 * a[1:-1, :-2] - a[2:, :-2]
    gy = a[2:, :-2] + 2 * a[2:, 1:-1] + a[2:, 2:] - a[:-2, :-2] - 2 * a[:-2, 1:-1] - a[:-2, 2:]
    return np.hypot(gx, gy)


@program(lambda r: (r.integers(0, 2**32, N, np.uint32),))
def knuth_hash(keys: Any) -> Any:
    return (keys * np.uint32(2654435761)) % 1024


@program(lambda r: (r.integers(0, 2**16, N, np.uint16), normal(r)))
def quality_flags(qa: Any, band: Any) -> Any:
    return np.where((qa & 0b11000) != 0, np.nan, band)


@program(lambda r: (r.uniform(50, 150, N), r.uniform(50, 150, N), r.uniform(0.1, 2, N), 0.03, 0.25))
def option_greeks(s: Any, k: Any, t: Any, rate: Any, vol: Any) -> Any:
    d1 = (np.log(s / k) + (rate + vol**2 / 2) * t) / (vol * np.sqrt(t))
    density = np.exp(-(d1**2) / 2) / np.sqrt(2 * np.pi)
    return special.ndtr(d1), density / (s * vol * np.sqrt(t)), s * density * np.sqrt(t)


@program(lambda r: (r.normal(0, 0.01, (2500, 400)),))
def max_drawdown(returns: Any) -> Any:
    wealth = np.cumprod(1 + returns, axis=0)
    return (1 - wealth / np.maximum.accumulate(wealth, axis=0)).max(axis=0)


@program(lambda r: tuple(r.uniform(-80, 80, (4, N))))
def bearing(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    p1, p2, d = np.radians(lat1), np.radians(lat2), np.radians(lon2 - lon1)
    angle = np.arctan2(np.sin(d) * np.cos(p2), np.cos(p1) * np.sin(p2) - np.sin(p1) * np.cos(p2) * np.cos(d))
    return (np.degrees(angle) + 360) % 360


@program(lambda r: (r.random((1000, 1000)), 0.1))
def heat_step(u: Any, k: Any) -> Any:
    u[1:-1, 1:-1] += k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


@program(lambda r: (r.random(N), 0.1))
def burgers_flux(u: Any, ratio: Any) -> Any:
    flux = 0.5 * u**2
    return 0.5 * (u[2:] + u[:-2]) - 0.5 * ratio * (flux[2:] - flux[:-2])


@program(lambda r: (normal(r, 1024, 1000), r.integers(0, 1000, 1024)))
def cross_entropy(logits: Any, labels: Any) -> Any:
    shifted = logits - logits.max(axis=1, keepdims=True)
    logp = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return -logp[np.arange(len(labels)), labels].mean()


@program(lambda r: (normal(r), (r.random(N) < 0.1).astype(f32)))
def focal(logits: Any, y: Any) -> Any:
    p = special.expit(logits)
    pt = np.clip(y * p + (1 - y) * (1 - p), 1e-7, 1 - 1e-7)
    return np.mean(-0.25 * (1 - pt) ** 2 * np.log(pt))


@program(lambda r: (normal(r), normal(r), 0.1))
def clipped_sgd(w: Any, g: Any, lr: Any) -> Any:
    w -= lr * g * np.minimum(1, 1 / (np.linalg.norm(g) + 1e-6))


@program(lambda r: (normal(r, 20000, 16), normal(r, 16, 16)))
def kmeans_assign(x: Any, centres: Any) -> Any:
    return ((x[:, None, :] - centres[None]) ** 2).sum(-1).argmin(axis=1)


@program(lambda r: (r.random((1000, 3)), r.random((1000, 3)), 0.5))
def rbf_kernel(x: Any, y: Any, g: Any) -> Any:
    return np.exp(-g * ((x[:, None] - y[None]) ** 2).sum(-1))


@program(lambda r: (holes(r),))
def mean_impute(x: Any) -> Any:
    missing = np.isnan(x)
    return np.where(missing, np.where(missing, 0, x).sum(0) / (~missing).sum(0), x)


@program(lambda r: (normal(r) + 1j * normal(r),))
def power_db(spectrum: Any) -> Any:
    return 10 * np.log10(spectrum.real**2 + spectrum.imag**2 + 1e-12)


@program(lambda r: (r.integers(-(2**15), 2**15, 1024 * 1000, np.int16),))
def frame_rms(pcm: Any) -> Any:
    return np.sqrt(((pcm.reshape(-1, 1024) / 32768) ** 2).mean(axis=1))


@program(lambda r: (normal(r), normal(r)))
def masked_error(pred: Any, truth: Any) -> Any:
    valid = truth > 0
    return np.abs(pred[valid] - truth[valid]).mean()


@program(lambda r: (r.poisson(4, N), r.uniform(1, 8, N)))
def poisson_loglik(k: Any, rate: Any) -> Any:
    return np.sum(special.xlogy(k, rate) - rate - special.gammaln(k + 1))
