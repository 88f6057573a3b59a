import re

import matplotlib.pyplot as plt
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fleetmeans.__main__ import warmup
from fleetmeans.engine.forcing import forced
from fleetmeans_kernels.runtime import loader
from fleetmeans_kernels.runtime.signatures import registered
from tests.samples import DENSE_WAYS, SAMPLES

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=150, database=None
)
settings.load_profile("seeded")
threadpool_limits(1, "blas")  # whose idle threads would spin on the other workers' cores


def pytest_sessionstart(session):
    """Compile once and on all cores what every worker would otherwise compile for itself."""
    if session.config.getoption("numprocesses"):
        warmup()


def pytest_collection_modifyitems(items):
    """Begin with the slow tests, so that all workers end at about the same time."""
    items.sort(key=lambda item: item.get_closest_marker("slow") is None)


@pytest.fixture(params=SAMPLES)
def problem(request):
    """Rows and a k for each scan, which the test's calls are then made to take."""
    way = DENSE_WAYS.get(request.param, {})
    with forced(**way, all_threads="all_threads" in request.fixturenames):
        yield SAMPLES[request.param]()


@pytest.fixture
def all_threads(request):
    """Make small work run on all threads, as large work does."""
    if "problem" in request.fixturenames:
        yield
    else:
        with forced(all_threads=True):
            yield


#: Signatures for rows that are not float32 or float64, for long indices and for 32,768 centers.
RARE = re.compile(
    r"(Rows\(|extremes\(int64\[1\], )(?!float(32|64))"
    r"|SparseRows\(\w+\[1\], (int64|int32\[1\], int64)"
    r"|TermTable\((int64|int32\[1\], int32)|copy_rows.*uint(8|16)|^tests\."
)


@pytest.fixture(autouse=True)
def _common_types_are_built_ahead(request):
    before = set(loader.addresses)
    yield
    if request.node.get_closest_marker("unplanned"):
        return
    missing = {one for one in loader.addresses.keys() - before if not RARE.search(one)}
    if missing and (missing := missing - set(registered())):
        pytest.fail(f"This would compile after an install. Extend tests/common_calls.py: {missing}")


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")
