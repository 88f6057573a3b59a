"""The limit on BLAS's threads holds only for a moment."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fleetmeans import GaussianMixture
from fleetmeans.engine.runtime.blas import sparing_blas_threads
from tests.samples import noise


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_blas_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS takes no limit")
        yield


@pytest.mark.parametrize(("d", "threads"), [(8, 2), (128, 1), (2000, 2)])
def test_only_matrices_of_middle_size_get_one_thread(d, threads):
    with sparing_blas_threads(d):
        assert blas_threads() == {threads}
    assert blas_threads() == {2}


def test_fits_in_several_threads_leave_the_limit_as_it_was():
    X = noise(400, 64)
    models = [GaussianMixture(2, tol=1, random_state=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda model: model.fit(X), models))
    assert blas_threads() == {2}
