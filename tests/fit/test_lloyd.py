"""KMeans against the oracle and against scikit-learn."""

import pickle

import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse

from fleetmeans import KMeans, k_means, kmeans_plusplus
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import ESTIMATORS, FORMS, blobs, noise, text


def rough_start(X, k):
    """Centers that no row ties with."""
    return naive.means(X, np.arange(X.shape[0]) % k, k) * 0.5 + 0.5 * naive.dense(X[:k])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_iterations_match_the_oracle(problem, weighted, metric):
    X, k = problem
    weights = np.random.default_rng(0).random(X.shape[0]) if weighted else None
    start = rough_start(X, k)
    model = KMeans(k, init=start, max_iter=4, tol=0, metric=metric).fit(X, sample_weight=weights)
    centers, labels, inertias = naive.lloyd(X, start, model.n_iter_, weights, metric)
    assert np.array_equal(model.labels_, labels)
    np.testing.assert_allclose(model.cluster_centers_, centers, atol=1e-12)
    np.testing.assert_allclose(model.history_["inertia"], inertias, rtol=1e-10)
    assert model.score(X, sample_weight=weights) == pytest.approx(-model.inertia_, rel=1e-13)


@pytest.mark.parametrize("tol", [0, 1e-4, 0.1])
def test_the_same_start_gives_scikit_learns_result(problem, tol):
    X, k = problem
    options = {"init": rough_start(X, k), "tol": tol, "max_iter": 60}
    ours, theirs = KMeans(k, **options).fit(X), sklearn.cluster.KMeans(k, **options).fit(X)
    assert ours.n_iter_ == theirs.n_iter_
    assert np.array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-12)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_the_same_seed_gives_scikit_learns_restarts(init):
    X, options = noise(500, 4), {"init": init, "n_init": 5, "random_state": 3}
    assert np.array_equal(
        KMeans(**options).fit_predict(X), sklearn.cluster.KMeans(**options).fit_predict(X)
    )


@pytest.mark.parametrize("trials", [None, 1, 20])
@pytest.mark.parametrize("weighted", [False, True])
def test_seeding_picks_scikit_learns_rows(problem, trials, weighted):
    X, k = problem
    weights = np.random.default_rng(0).integers(0, 3, X.shape[0]) * 1.5 if weighted else None
    options = {"random_state": 1, "n_local_trials": trials, "sample_weight": weights}
    centers, picks = kmeans_plusplus(X, k, **options)
    assert np.array_equal(picks, sklearn.cluster.kmeans_plusplus(X, k, **options)[1])
    assert np.array_equal(centers, naive.dense(X[picks]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_algorithm_and_threads_change_no_bit(problem, dtype, all_threads):
    X, k = problem[0].astype(dtype), problem[1]
    first, *others = (
        KMeans(k, random_state=0, max_iter=15, algorithm=algorithm, n_threads=threads).fit(X)
        for algorithm, threads in [("lloyd", 1), ("elkan", 2), ("auto", 7)]
    )
    assert first.cluster_centers_.dtype == first.transform(X[:5]).dtype == dtype
    assert np.array_equal(first.predict(X), first.labels_)
    for other in others:
        assert np.array_equal(other.cluster_centers_, first.cluster_centers_)
        assert np.array_equal(other.labels_, first.labels_)
        assert (other.inertia_, other.n_iter_) == (first.inertia_, first.n_iter_)


@pytest.mark.parametrize("estimator", ESTIMATORS[1:])
def test_threads_change_no_bit_in_the_others(estimator, problem, all_threads):
    X, k = problem
    a, b = (estimator(k, random_state=0, max_iter=3, n_threads=n).fit(X) for n in (1, 5))
    assert np.array_equal(a.cluster_centers_, b.cluster_centers_)
    assert np.array_equal(a.labels_, b.predict(X))


def test_elkan_skips_most_distances_and_lloyd_none():
    X = blobs(20_000, 8, 64)[0]
    skipped = {
        a: KMeans(64, algorithm=a, init=X[:128:2]).fit(X).history_["skipped"]
        for a in ("lloyd", "elkan")
    }
    assert not skipped["lloyd"].any()
    assert skipped["elkan"][-1] > 0.9


@pytest.mark.parametrize("form", FORMS)
def test_one_cluster_and_one_for_each_row(form):
    X = noise(33, 5)
    np.testing.assert_allclose(KMeans(1).fit(form(X)).cluster_centers_[0], X.mean(axis=0))
    model = KMeans(33, random_state=0).fit(form(X))
    assert model.inertia_ == 0
    assert np.array_equal(model.cluster_centers_[model.labels_], X)


@pytest.mark.parametrize("form", FORMS)
def test_empty_clusters_take_the_farthest_rows(form):
    X = form(noise(200, 3))
    options = {"init": np.vstack([noise(2, 3), [[90, 0, 0]]]), "max_iter": 1}
    ours, theirs = KMeans(3, **options).fit(X), sklearn.cluster.KMeans(3, **options).fit(X)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert ours.history_["inertia"][0] == pytest.approx(
        naive.costs(X, options["init"]).min(axis=1).sum()
    )


@pytest.mark.parametrize("form", FORMS)
def test_a_start_far_beyond_the_rows(form):
    X, truth, centers = blobs(3000, 30)
    assert naive.same_partition(
        KMeans(5, init=np.vstack([centers[:4], np.full(30, 1e100)])).fit_predict(form(X)), truth
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
def test_predict_follows_edits_to_the_centers(estimator, form):
    X = form(blobs(k=2)[0])
    model = estimator(2, random_state=0).fit(X)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert np.array_equal(model.predict(X), 1 - model.labels_)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), 1 - model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_model_made_from_saved_centers_predicts(estimator):
    model = estimator(2)
    model.cluster_centers_ = [[0, 0], [5, 5]]
    assert model.predict([[4, 4], [1, 0]]).tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"3 features, but cluster_centers_ has shape \(2, 2\)"):
        model.predict([[1, 2, 3]])
    model.cluster_centers_ = [[0, np.nan], [5, 5]]
    with pytest.raises(ValueError, match="centers contains NaN"):
        model.predict([[1, 2]])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_sparse_centers_stay_sparse_until_read(estimator):
    X = text(400)
    X = sparse.csr_array((X.data, X.indices * 150, X.indptr), (400, 1 << 20))
    model = pickle.loads(pickle.dumps(estimator(12, random_state=0).fit(X)))
    assert np.array_equal(model.predict(X), model.labels_)
    assert model.score(X) < 0
    centers = model.sparse_centers_
    assert sparse.issparse(model._centers)
    assert np.array_equal(model.cluster_centers_, centers.toarray())
    assert (model.sparse_centers_ != centers).nnz == 0


def test_the_function_is_the_estimator():
    model = KMeans(4, random_state=0).fit(X := noise(200, 3))
    centers, labels, inertia, n_iter = k_means(X, 4, random_state=0, return_n_iter=True)
    assert np.array_equal(centers, model.cluster_centers_)
    assert np.array_equal(labels, model.labels_)
    assert (inertia, n_iter) == (model.inertia_, model.n_iter_)


@pytest.mark.parametrize("max_iter", [1, 4, 300])
def test_the_inertia_is_that_of_the_labels(problem, max_iter):
    X, k = problem
    model = KMeans(k, max_iter=max_iter, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(-model.score(X), rel=1e-11)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_seeding_by_index_picks_what_a_plain_scan_does(metric, dtype):
    X = text(2500, 9000, length=12, dtype=dtype) * np.arange(2500)[:, None].astype(dtype) ** 0.1
    X.data[::3] *= -1
    options, picks = {"sample_weight": np.arange(2500) % 4, "metric": metric, "random_state": 0}, {}
    for without in [], ["inverted_index"]:
        with forced(without=without, all_threads=True) as record:
            rows = kmeans_plusplus(X, 40, **options)[1].tolist()
        picks[record.plans[0].screen] = rows
    assert picks["index"] == picks["float32"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, bool])
def test_sparse_centers_that_were_set_are_read_as_their_dense_form(dtype, all_threads):
    centers = (text(37, 300) * 9).astype(dtype)
    model = KMeans(37, n_threads=3)
    model.cluster_centers_ = centers
    np.testing.assert_array_equal(model.cluster_centers_, centers.toarray(), strict=True)


def test_a_refill_looks_on_when_the_farthest_rows_are_alone_in_their_clusters():
    lone = np.arange(1, 401)[:, None] * 100.0
    X, start = np.vstack([[[0], [1], [3]], lone]), np.vstack([[[1], [-1e6]], lone + 10])
    assert KMeans(402, init=start, max_iter=1).fit(X).cluster_centers_[:2, 0].tolist() == [0.5, 3]
