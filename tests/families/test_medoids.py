import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances

from fleetmeans import DBSCAN, AgglomerativeClustering, KMedoids
from fleetmeans.engine import tuning
from tests import naive
from tests.samples import FORMS, blobs, noise, text

METRICS = ["euclidean", "manhattan", "cosine"]


def best_swap(distances, medoids):
    """The least sum of distances after one medoid is replaced by any row."""
    rests = (
        distances[:, np.delete(medoids, at)].min(axis=1, initial=np.inf)
        for at in range(len(medoids))
    )
    return min(np.minimum(distances, rest[:, None]).sum(axis=0).min() for rest in rests)


@pytest.mark.parametrize(
    "X", [noise(250, 5), noise(250, 3).round(), text(250, 300)], ids=["dense", "ties", "csr"]
)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 2, 9])
def test_no_swap_improves_the_result(X, metric, k):
    model, rows = KMedoids(k, metric, random_state=0).fit(X), naive.dense(X)
    distances = (
        naive.costs(rows, rows, "cosine")
        if metric == "cosine"
        else pairwise_distances(rows, metric="minkowski", p=1 + (metric == "euclidean"))
    )
    to_medoids = distances[:, model.medoid_indices_]
    assert model.inertia_ == pytest.approx(to_medoids.min(axis=1).sum())
    assert best_swap(distances, model.medoid_indices_) > model.inertia_ * (1 - 1e-6)
    np.testing.assert_allclose(model.transform(X), to_medoids, atol=1e-7)
    assert np.array_equal(model.predict(X), model.labels_)
    assert np.array_equal(naive.dense(model.cluster_centers_), rows[model.medoid_indices_])
    assert sparse.issparse(model.cluster_centers_) == sparse.issparse(X)


def test_precomputed_distances_give_the_medoids_of_the_rows():
    X, new = noise(200, 4), noise(30, 4, 1)
    plain = KMedoids(5, "manhattan", random_state=0).fit(X)
    given = KMedoids(5, "precomputed", random_state=0).fit(pairwise_distances(X, metric="l1"))
    assert np.array_equal(given.medoid_indices_, plain.medoid_indices_)
    assert np.array_equal(given.predict(pairwise_distances(new, X, "l1")), plain.predict(new))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("init", ["k-medoids++", "random", "heuristic"])
def test_many_rows_with_an_offset_find_their_blobs(init, dtype):
    X, truth, _ = blobs(6000, 6, 8)
    assert naive.same_partition(
        KMedoids(8, init=init, random_state=0).fit_predict((X + 1e5).astype(dtype)), truth
    )


def test_a_start_is_rows_or_points():
    X = noise(50, 2)
    for init in [7, 3], X[[7, 3]] + 1e-6:
        assert KMedoids(2, init=init, max_iter=0).fit(X).medoid_indices_.tolist() == [7, 3]


def test_beyond_the_stated_size_it_samples_and_says_so():
    X, truth, _ = blobs(100_001, 4, 2)
    with pytest.warns(UserWarning, match="sample of 100,000 of the 100,001"):
        assert naive.same_partition(KMedoids(2, random_state=0).fit_predict(X), truth)
    model = KMedoids(2, max_samples=100, random_state=0).fit(X)
    assert np.array_equal(X[model.medoid_indices_], model.cluster_centers_)
    assert naive.same_partition(model.labels_, truth)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "chebyshev"}, "'metric'"),
        ({"metric": "precomputed"}, "square"),
        ({"init": [1, 1]}, "2 different"),
        ({"init": [0, 99]}, "2 different"),
        ({"method": "clara"}, "'method'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        KMedoids(2, **options).fit(abs(noise(20, 3)))


def test_too_few_different_rows_are_warned_of():
    with pytest.warns(ConvergenceWarning, match="only 1 different"):
        KMedoids(3).fit(np.ones((6, 1)))


@pytest.mark.parametrize("init", ["k-medoids++", "random", "heuristic"])
@pytest.mark.parametrize("seed", range(3))
def test_small_far_groups_among_many_rows_get_medoids(init, seed):
    X = np.vstack([noise(6000, 2), noise(4, 2) + 3000, noise(1, 2) - 3000])
    labels = KMedoids(4, init=init, random_state=seed).fit_predict(X)
    assert np.bincount(labels)[labels[-2:]].tolist() == [4, 1]


DISTANCES = pairwise_distances(noise(60, 3))


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.triu(DISTANCES), "one triangle"),
        (np.tril(DISTANCES), "one triangle"),
        (np.exp(-DISTANCES), r"X\[0, 0\] is 1. Turn similarities"),
        (DISTANCES + np.diag(np.arange(60) == 7), r"X\[7, 7\] is 1"),
        (DISTANCES - 0.5 * (DISTANCES > 0), "Negative values"),
    ],
)
def test_what_is_no_matrix_of_distances_is_refused(X, cause):
    with pytest.raises(ValueError, match=cause):
        KMedoids(3, "precomputed").fit(X)


@pytest.mark.parametrize("kind", [DBSCAN, AgglomerativeClustering])
def test_the_other_estimators_refuse_similarities_too(kind):
    options = {} if kind is DBSCAN else {"linkage": "average"}
    with pytest.raises(ValueError, match="Turn similarities into distances"):
        kind(metric="precomputed", **options).fit(np.exp(-DISTANCES))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("model", [KMedoids(3, random_state=0), DBSCAN(0.05)])
def test_distances_below_zero_by_rounding_count_as_zero(model, dtype):
    unit = naive.directions(noise(100, 3)).astype(dtype).repeat(2, axis=0)
    X = 1 - unit @ unit.T
    assert X.min() < 0
    rounded, clipped = (
        clone(model).set_params(metric="precomputed").fit(one) for one in (X, X.clip(0))
    )
    assert np.array_equal(rounded.labels_, clipped.labels_)
    assert getattr(rounded, "inertia_", None) == getattr(clipped, "inertia_", None)


@pytest.mark.parametrize("far", [[[1e12, 0]], [[-1e36, 1e36]], [[1e30, 0], [0, 1e25], [1e30, 0]]])
@pytest.mark.parametrize("k", [1, 2, 5])
@pytest.mark.parametrize("form", FORMS)
def test_far_rows_hide_no_gain_of_the_others(far, k, form):
    X, distinct = noise(500, 2), len(np.unique(far, axis=0))
    model = KMedoids(k + distinct, random_state=0).fit(form(np.vstack([X, far])))
    best = min(KMedoids(k, random_state=seed).fit(X).inertia_ for seed in range(5))
    assert model.inertia_ <= best * (1.03 if k > 1 else 1 + 1e-12)


@pytest.mark.parametrize("n", [500, 6000])
@pytest.mark.parametrize("k", [1, 2])
def test_far_rows_without_a_medoid_hide_no_gain(n, k):
    X = np.vstack([noise(n, 2), 1e30 * np.eye(2)[:k] * [[1], [2]][:k]])
    center = KMedoids(k, random_state=0).fit(X).cluster_centers_
    found = pairwise_distances(X[:n], center).min(axis=1).sum()
    assert found <= 1.001 * KMedoids(1, random_state=0).fit(X[:n]).inertia_


@pytest.mark.parametrize("constant", [1e9, 1.7e18])
def test_a_constant_column_costs_sparse_manhattan_distances_no_digits(constant):
    X = np.column_stack([noise(300, 4).clip(0), np.full(300, constant)])
    model = KMedoids(5, "manhattan", random_state=0).fit(sparse.csr_array(X))
    true = pairwise_distances(X[:, :4], X[model.medoid_indices_, :4], metric="manhattan")
    np.testing.assert_allclose(model.transform(sparse.csr_array(X)), true, rtol=1e-13)
    assert model.inertia_ == pytest.approx(KMedoids(5, "manhattan", random_state=0).fit(X).inertia_)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("form", FORMS)
def test_no_room_for_copies_gives_the_same_medoids(metric, form, monkeypatch):
    X = form(noise(400, 5))
    expected = KMedoids(12, metric, random_state=0).fit(X).medoid_indices_
    monkeypatch.setattr(tuning, "LEAST_BUDGET", 0)
    assert np.array_equal(KMedoids(12, metric, random_state=0).fit(X).medoid_indices_, expected)


def test_equal_points_in_a_start_take_different_rows():
    X = noise(50, 3)
    model = KMedoids(3, init=X[[7, 7, 7]], max_iter=0).fit(X)
    assert model.medoid_indices_.tolist() == naive.costs(X[[7]], X)[0].argsort()[:3].tolist()
