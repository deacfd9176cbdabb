"""A report on the build and the process."""

import sys

import numpy as np

from .._version import __version__
from .cpu import COMPILER
from .imports import import_late
from .targets import available_targets, features, target
from .team import OPENMP_VERSION, get_num_threads


def show_config() -> None:
    """Print the build, the target and the threads.

    Returns
    -------
    None.

    Examples
    --------
    >>> pk.show_config()
    pykernels ...
    """
    pools = import_late("threadpoolctl").threadpool_info()
    runtimes = ", ".join(pool["prefix"] for pool in pools if pool["user_api"] == "openmp")
    print(f"pykernels {__version__}, Python {sys.version.split()[0]}, NumPy {np.__version__}")
    print(f"compiler: {COMPILER}")
    print(f"OpenMP:   {f'{OPENMP_VERSION} ({runtimes})' if OPENMP_VERSION else 'none: a serial build, on one thread'}")
    print(f"target:   {target()} (available: {', '.join(available_targets())})")
    print(f"features: {', '.join(features()) or 'none'}")
    print(f"threads:  {get_num_threads()}")
