"""Runs every test on every target, and holds the options that narrow or shorten a run."""

import hypothesis
import pytest
import samples

import pykernels as pk
from pykernels._runtime import targets

pytest.register_assert_rewrite("reference", "memory")


def pytest_addoption(parser):
    group = parser.getgroup("pykernels")
    group.addoption("--target", action="append", metavar="NAME", help="test only this target (repeatable)")
    group.addoption("--expect-target", metavar="NAME", help="fail unless this is the target chosen at import")
    group.addoption("--quick", action="store_true", help="small samples and no big arrays, for emulators")


def pytest_configure(config):
    config.addinivalue_line("markers", "once: does not depend on the target, so runs on the default one only")
    config.addinivalue_line("markers", "big: needs large arrays, so --quick leaves it out")
    expected = config.getoption("expect_target")
    if expected and pk.target() != expected:
        raise pytest.UsageError(f"expected the target {expected}, but pykernels chose {pk.target()}")
    for name in config.getoption("target") or ():
        if name not in pk.available_targets():
            raise pytest.UsageError(f"--target {name}: this CPU runs {', '.join(pk.available_targets())}")
    samples.quick = config.getoption("quick")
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
    if not metafunc.definition.get_closest_marker("once"):
        metafunc.parametrize("target", metafunc.config.getoption("target") or pk.available_targets(), indirect=True)


def pytest_collection_modifyitems(config, items):
    if samples.quick:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("big")])
        items[:] = [item for item in items if not item.get_closest_marker("big")]


@pytest.fixture(autouse=True)
def target(request):
    """The name of the target that the test runs on."""
    name = getattr(request, "param", None) or pk.target()
    with targets.use(name):
        yield name
