"""The CPU quota of this process's control group."""

import math
import os


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), "rb") as file:
            return os.fsdecode(file.read())  # a group's name is a file name, in any encoding
    except OSError:
        return ""


def _words(*path: str) -> list[str]:
    return _read(*path).split()


def cpu_quota(root: str = "/") -> float:
    """How many CPUs' time the process may use: the least over its group and those above it, in cgroup v1 or v2."""
    least = math.inf
    for line in filter(None, _read(root, "proc/self/cgroup").split("\n")):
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
