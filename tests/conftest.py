import matplotlib.pyplot as plt
import pytest
from hypothesis import settings

from fleetmeans.engine.fit import shard
from fleetmeans.engine.runtime import team as threads
from tests.samples import PATHS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")


@pytest.fixture(params=PATHS)
def problem(request):
    """Rows and a k, for each way of assigning."""
    return PATHS[request.param]()


@pytest.fixture
def eager_threads(monkeypatch):
    """Make small work run on all threads, as large work does."""
    monkeypatch.setattr(threads, "THREAD_WORK", 50.0)


@pytest.fixture(autouse=True)
def _inertia_from_the_sums(monkeypatch):
    """Make small fits take their inertia as large ones do."""
    monkeypatch.setattr(shard, "FEW_VALUES", 0)


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")
