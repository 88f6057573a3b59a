import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from fleetmeans import KMeans
from fleetmeans.engine.seed.parallel import NearestCandidates
from tests import naive
from tests.samples import FORMS, blobs, dataset, noise, text


@pytest.mark.parametrize("X", [blobs(8000, 6, 60)[0], text(d=3000)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_it_ends_as_well_as_kmeans_plusplus(X, metric):
    parallel, serial = (
        np.median(
            [
                KMeans(80, init=init, metric=metric, random_state=seed).fit(X).inertia_
                for seed in range(5)
            ]
        )
        for init in ("k-means||", "k-means++")
    )
    assert parallel < 1.01 * serial


def test_rows_are_drawn_by_weight_times_squared_distance():
    cover = NearestCandidates(dataset(np.array([[0.0], [1], [2], [9]]), np.array([1.0, 8, 3, 0])))
    assert cover.add(np.zeros((1, 1))).tolist() == [12]
    drawn = np.array([cover.draw(1, seed)[0].item() for seed in range(2000)])
    assert set(drawn) == {1, 2}
    assert np.mean(drawn == 1) == pytest.approx(8 / 20, abs=0.04)


@pytest.mark.parametrize("form", FORMS)
def test_few_rows_and_few_distinct_rows(form):
    assert KMeans(300, init="k-means||").fit(form(noise(300, 2))).inertia_ == 0
    with pytest.warns(ConvergenceWarning):
        assert (
            KMeans(8, init="k-means||").fit(form(np.repeat(noise(5, 3), 99, axis=0))).inertia_
            < 1e-20
        )


def test_a_mapped_csr_matrix_gives_the_result_in_memory(tmp_path):
    X = text()
    for name in (names := ["data", "indices", "indptr"]):
        np.save(tmp_path / name, getattr(X, name))
    mapped = sparse.csr_array(
        tuple(np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in names), X.shape
    )
    a, b = (
        KMeans(20, init="k-means||", random_state=0, max_memory=m).fit(rows)
        for rows, m in ((X, None), (mapped, 0))
    )
    assert np.array_equal(a.cluster_centers_, b.cluster_centers_)
    naive.assert_nearest(X, b.cluster_centers_, b.predict(mapped))
