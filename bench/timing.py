"""The one way that every command times a call. Noise only adds time, so the best time counts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from time import perf_counter
from typing import Any

Call = Callable[[], Any]

BATCH_SECONDS = 2e-4  # long enough to hide the clock's own cost


def best_seconds(call: Call, seconds: float = 0.02) -> float:
    """The best time of one call, from trying for about `seconds` after a warm-up."""
    start = perf_counter()
    call()
    batch = max(1, int(BATCH_SECONDS / (perf_counter() - start)))
    times: list[float] = []
    deadline = perf_counter() + seconds
    while not times or perf_counter() < deadline:
        start = perf_counter()
        for _ in range(batch):
            call()
        times.append((perf_counter() - start) / batch)
    return min(times)


def in_turns(calls: Mapping[str, Call], rounds: int = 5, seconds: float = 0.02) -> dict[str, float]:
    """The best time of each call. They take turns, so that a busy spell cannot hit only one."""
    timings = [{name: best_seconds(call, seconds) for name, call in calls.items()} for _ in range(rounds)]
    return {name: min(timing[name] for timing in timings) for name in calls}
