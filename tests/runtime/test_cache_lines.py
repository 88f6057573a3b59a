"""A thread's small scratch arrays have cache lines of their own. Sharing one would cost time."""

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime import team
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.runtime.cpu import CACHE_LINE
from tests import common_calls
from tests.samples import DENSE_WAYS, noise, text

#: In a larger array, the first and the last line get too few of the writes to matter.
SMALL_BYTES = 512
#: Scratch that is written only once for each claim, as a kernel and a position in its scratch.
RARELY_WRITTEN = {"extremes.0"}


def has_own_lines(array):
    """Tell whether the buffer beneath an array covers every cache line that the array touches."""
    first, last = byte_bounds(array)
    buffer_first, buffer_last = byte_bounds(array if array.base is None else array.base)
    return buffer_first <= first - first % CACHE_LINE and last + -last % CACHE_LINE <= buffer_last


def arrays_in(value, name):
    """Yield the arrays in nested tuples, each with its name."""
    if isinstance(value, np.ndarray):
        yield name, value
    elif isinstance(value, tuple):
        for field, item in zip(getattr(value, "_fields", range(len(value))), value, strict=True):
            yield from arrays_in(item, f"{name}.{field}")


def written_scratch(call, monkeypatch):
    """Make a call on two threads. Return one thread's small arrays that it changed, with names."""
    watched = []
    make_job = team.Job.__init__

    def make_watched_job(job, threads, kernel, *args, **options):
        make_job(job, threads, kernel, *args, **options)
        if job.threads == 2:
            first, second = (dict(arrays_in(own, kernel.__name__)) for own in job.scratch)
            for name, array in first.items():
                if array is not second[name] and array.nbytes <= SMALL_BYTES:
                    watched.append((name, array, array.tobytes()))

    monkeypatch.setattr(team.Job, "__init__", make_watched_job)
    monkeypatch.setattr(team, "allowed_threads", lambda: 2)
    call()
    return [(name, array) for name, array, before in watched if array.tobytes() != before]


def assert_own_lines(call, monkeypatch):
    written = written_scratch(call, monkeypatch)
    assert written
    exposed = {name for name, array in written if not has_own_lines(array)} - RARELY_WRITTEN
    assert not exposed, f"Make these with `aligned_zeros`: {' '.join(sorted(exposed))}"


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("count", [1, 16, 17])
def test_aligned_zeros_start_on_a_line_and_share_none(count, dtype):
    zeros = aligned_zeros(count, dtype)
    np.testing.assert_array_equal(zeros, np.zeros(count, dtype), strict=True)
    assert zeros.ctypes.data % CACHE_LINE == 0
    assert has_own_lines(zeros)


@pytest.mark.parametrize("way", DENSE_WAYS)
def test_small_scratch_of_dense_k_means_has_its_own_lines(way, monkeypatch):
    X = noise(1500, common_calls.FEATURES[way])
    with forced(**DENSE_WAYS[way], all_threads=True):
        assert_own_lines(lambda: common_calls.kmeans_calls(X, 40), monkeypatch)


@pytest.mark.parametrize("k", [5, 70])
def test_small_scratch_of_sparse_k_means_has_its_own_lines(k, all_threads, monkeypatch):
    assert_own_lines(lambda: common_calls.kmeans_calls(text(1500, 2000), k), monkeypatch)


@pytest.mark.parametrize("X", [noise(300, 2), noise(300, 70), text(300, 2000)])
def test_small_scratch_of_the_other_families_has_its_own_lines(X, all_threads, monkeypatch):
    assert_own_lines(lambda: common_calls.family_calls(X), monkeypatch)
