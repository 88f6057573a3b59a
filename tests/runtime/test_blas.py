"""The limit on BLAS's threads holds only for a moment."""

import threading

import pytest
from scipy.linalg import lapack
from threadpoolctl import threadpool_info, threadpool_limits

from fleetmeans import GaussianMixture
from fleetmeans.engine.runtime.blas import limit_blas_threads_for
from tests.samples import noise


def blas_threads():
    """Return the limits of NumPy's and SciPy's BLAS. Other tests may have loaded that of faiss."""
    pools = [one for one in threadpool_info() if one["user_api"] == "blas"]
    return {one["num_threads"] for one in pools if "faiss" not in one["filepath"]}


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS takes no limit")
        yield


@pytest.mark.parametrize(("d", "threads"), [(8, 2), (128, 1), (2000, 2)])
def test_only_matrices_of_middle_size_get_one_thread(d, threads):
    with limit_blas_threads_for(d):
        assert blas_threads() == {threads}
    assert blas_threads() == {2}


def test_a_mixture_factors_its_covariances_on_one_thread(monkeypatch):
    seen = set()
    cholesky = lapack.dpotrf

    def watched(*args, **options):
        seen.update(blas_threads())
        return cholesky(*args, **options)

    monkeypatch.setattr(lapack, "dpotrf", watched)
    GaussianMixture(2, tol=1, random_state=0).fit(noise(400, 64))
    assert seen == {1}
    assert blas_threads() == {2}


def test_a_thread_that_comes_and_goes_later_leaves_the_limit_as_it_was():
    has_come = threading.Event()
    may_go = threading.Event()

    def come_and_go():
        with limit_blas_threads_for(128):
            has_come.set()
            may_go.wait()

    later = threading.Thread(target=come_and_go)
    with limit_blas_threads_for(128):
        later.start()
        has_come.wait(0.3)  # in vain, since it must wait for its turn
    may_go.set()
    later.join()
    assert blas_threads() == {2}
