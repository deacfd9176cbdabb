"""Runs every test on every target, and holds the options that narrow or shorten a run."""

import hypothesis
import pytest
import samples
from threadpoolctl import ThreadpoolController

import pykernels as pk
from pykernels._runtime import targets

pytest.register_assert_rewrite("reference", "memory")

OPENMP, THREADS = ThreadpoolController().select(user_api="openmp"), pk.get_num_threads()

# A test with one of these markers runs only with the option of the same name, whatever -m and -k say.
OPT_IN = {
    "slow": "needs minutes or gigabytes",
    "download": "fetches a model from Hugging Face",
    "bench": "runs a benchmark",
}


def pytest_addoption(parser):
    group = parser.getgroup("pykernels")
    group.addoption("--target", action="append", metavar="NAME", help="test only this target (repeatable)")
    group.addoption("--expect-target", metavar="NAME", help="fail unless this is the target chosen at import")
    group.addoption("--small", action="store_true", help="small samples in place of the long sweeps")
    group.addoption("--quick", action="store_true", help="--small, and no big arrays or other libraries, for emulators")
    for name, reason in OPT_IN.items():
        group.addoption(f"--{name}", action="store_true", help=f"also run each test that {reason}")


def pytest_configure(config):
    config.addinivalue_line("markers", "once: does not depend on the target, so runs on the default one only")
    config.addinivalue_line("markers", "big: is costly, so --small runs it on one target and --quick leaves it out")
    for name, reason in OPT_IN.items():
        config.addinivalue_line("markers", f"{name}: {reason}, so it runs only with --{name}")
    expected = config.getoption("expect_target")
    if expected and pk.target() != expected:
        raise pytest.UsageError(f"expected the target {expected}, but pykernels chose {pk.target()}")
    for name in config.getoption("target") or ():
        if name not in pk.available_targets():
            raise pytest.UsageError(f"--target {name}: this CPU runs {', '.join(pk.available_targets())}")
    samples.quick = config.getoption("small") or config.getoption("quick")
    hypothesis.settings.register_profile(
        "pykernels",
        max_examples=samples.pick(150, 4),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    hypothesis.settings.load_profile("pykernels")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("once"):
        return
    names = metafunc.config.getoption("target") or pk.available_targets()
    if samples.quick and metafunc.definition.get_closest_marker("big"):
        names = names[-1:]
    metafunc.parametrize("target", names, indirect=True)


def pytest_collection_modifyitems(config, items):
    left_out = {name for name in OPT_IN if not config.getoption(name)}
    if config.getoption("quick"):
        left_out.add("big")
    config.hook.pytest_deselected(items=[item for item in items if any(map(item.get_closest_marker, left_out))])
    items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]


@pytest.fixture(autouse=True)
def whole_team():
    """PyTorch lowers OpenMP's limit to the number of physical cores, which could leave later tests with one thread."""
    OPENMP.limit(limits=THREADS)


@pytest.fixture(autouse=True)
def target(request):
    """The name of the target that the test runs on."""
    name = getattr(request, "param", None) or pk.target()
    with targets.use(name):
        yield name
