"""The parts of `compare-builds.py`. Only `running` imports pykernels, so the calls are the same for every build."""
