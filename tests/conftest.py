import functools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from fleetmeans.__main__ import warmup
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.runtime import cpu, loader
from fleetmeans_kernels.runtime.library import LIBRARY
from fleetmeans_kernels.runtime.signatures import registered
from tests.samples import DENSE_WAYS, SAMPLES

NO_COMPILER = "only an editable install has the compiler"
collect_ignore = [] if LIBRARY is None else ["compiler"]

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


@functools.cache
def built_ahead():
    return set(registered(cpu.TARGET))


@pytest.fixture(autouse=True)
def _an_install_has_every_kernel(request):
    before = set(loader.addresses)
    yield
    loaded = {one for one in loader.addresses.keys() - before if not one.startswith("tests.")}
    if loaded and not request.node.get_closest_marker("compiles"):
        missing = loaded - built_ahead()
        assert not missing, "An install would lack these. Extend tests/common_calls.py."


@pytest.fixture(autouse=LIBRARY is not None)
def _skip_what_must_compile(request, monkeypatch):
    """In an install that is not editable, skip a test once it calls a kernel of its own."""
    if request.node.get_closest_marker("compiles"):
        pytest.skip(NO_COMPILER)
    load = loader.Compiled._load

    def load_or_skip(kernel, signature):
        if signature.startswith("tests."):
            pytest.skip(NO_COMPILER)
        return load(kernel, signature)

    monkeypatch.setattr(loader.Compiled, "_load", load_or_skip)


@pytest.fixture(autouse=True)
def _empty_buffers_hold_huge_values(monkeypatch):
    """Fresh memory is often zero, which would hide a kernel that reads before it has written."""

    def filled(size, dtype):
        buffer = np.empty(size, dtype)
        buffer.view(np.uint8)[:] = 0x7F
        return buffer

    monkeypatch.setattr(aligned_empty, "__defaults__", (filled,))


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")
