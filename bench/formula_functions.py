"""Ten formulas as NumPy users write them, and those that numexpr can spell."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import ndtr


def vegetation_index(near: Any, red: Any) -> Any:
    return np.where(near + red > 0.1, (near - red) / (near + red), 0.0)


def cubic(x: Any) -> Any:
    return 0.25 * x**3 + 0.75 * x**2 - 1.5 * x - 2


def haversine(lat: Any, lon: Any) -> Any:
    a = np.sin((lat - 0.7) / 2) ** 2 + 0.7648 * np.cos(lat) * np.sin((lon + 1.3) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(a))


def black_scholes(price: Any, strike: Any, years: Any) -> Any:
    spread = 0.3 * np.sqrt(years)
    d = (np.log(price / strike) + 0.065 * years) / spread
    return price * ndtr(d) - strike * np.exp(-0.02 * years) * ndtr(d - spread)


def squared_distance(a: Any, b: Any) -> Any:
    return ((a - b) ** 2).sum()


def logistic_loss(z: Any, y: Any) -> Any:
    return (np.log1p(np.exp(z)) - y * z).mean()


def cosine(a: Any, b: Any) -> Any:
    return (a * b).sum(axis=-1) / np.sqrt((a * a).sum(axis=-1) * (b * b).sum(axis=-1))


def standardize(x: Any) -> Any:
    centred = x - x.mean(axis=0)
    return centred / np.sqrt((centred**2).mean(axis=0))


def adam(weight: Any, grad: Any, first: Any, second: Any) -> Any:
    first = 0.9 * first + 0.1 * grad
    second = 0.999 * second + 0.001 * grad**2
    return weight - 0.01 * first / (np.sqrt(second) + 1e-8), first, second


def layer_norm_backward(grad: Any, x: Any, weight: Any) -> Any:
    centred = x - x.mean(axis=-1, keepdims=True)
    inverse = 1 / np.sqrt((centred**2).mean(axis=-1, keepdims=True) + 1e-5)
    unit, g = centred * inverse, grad * weight
    dx = inverse * (g - g.mean(axis=-1, keepdims=True) - unit * (g * unit).mean(axis=-1, keepdims=True))
    return dx, (grad * unit).sum(axis=0), grad.sum(axis=0)


EXPRESSIONS = {
    "vegetation_index": "where(a + b > 0.1, (a - b) / (a + b), 0)",
    "cubic": "0.25 * a**3 + 0.75 * a**2 - 1.5 * a - 2",
    "haversine": "12742 * arcsin(sqrt(sin((a - 0.7) / 2)**2 + 0.7648 * cos(a) * sin((b + 1.3) / 2)**2))",
    "squared_distance": "sum((a - b)**2)",
}
