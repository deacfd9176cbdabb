"""The CPU quota of this process's control group."""

from __future__ import annotations

import math
import os


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path)) as file:
            return file.read().split()
    except OSError:
        return []


def cpu_quota(root: str = "/") -> float:
    """How many CPUs' time the process may use: the least over its group and those above it, in cgroup v1 or v2."""
    least = math.inf
    for line in _words(root, "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = group.split("/")
        # A container sees its own group at the top of the mount, under whatever name.
        for depth in range(len(parts) + 1):
            for mount in {controllers, "cpu" if controllers else ""}:
                folder = os.path.join(root, "sys/fs/cgroup", mount, *parts[:depth])
                limit = _words(folder, "cpu.max")
                limit = limit or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
                if len(limit) == 2 and limit[0].isdigit():
                    least = min(least, int(limit[0]) / int(limit[1]))
    return least
