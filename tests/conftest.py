import gc
import os
import signal
import sys
from pathlib import Path

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from wgtensor.stream import stream

# The check at first use has tests of its own. Processes that tests start inherit this.
os.environ["WGTENSOR_CHECK"] = "0"

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

hypothesis.settings.register_profile(
    "quick",
    max_examples=8,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.register_profile("brief", hypothesis.settings.get_profile("quick"), max_examples=5)
hypothesis.settings.register_profile("thorough", hypothesis.settings.get_profile("quick"), max_examples=200)
hypothesis.settings.load_profile("quick")
# Hypothesis also draws literals from whichever modules are imported, so a seeded test would vary with those before it.
providers.is_local_module_file = lambda path: False


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore::wgtensor.SoftwareAdapterWarning")
    # A shell starts background jobs with Ctrl-C ignored, and some tests send it.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


def pytest_collection_finish():
    # Otherwise each full collection walks every imported library and every test.
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Fills recycled buffers with NaN, so that a kernel cannot pass by leaving an element unwritten."""
    stream.planner.poison = True
    yield
    # A kernel that does not compile disables the device, which would hide the state of every later test.
    stream.device.failure = None


@pytest.fixture(autouse=True)
def no_loss_plots(request, monkeypatch):
    """A run's plot takes longer than a tiny run, so only tests marked `plots` get one."""
    if "plots" not in request.keywords and request.path.parent.name in ("cli", "released", "training"):
        monkeypatch.setitem(sys.modules, "matplotlib.figure", None)


@pytest.fixture
def shared_data():
    """Finds a file of reference data that is kept outside the repository, or skips the test."""

    def find(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"{name} is not in ../shared/data")
        return SHARED_DATA / name

    return find
