import numpy as np
import pytest
import sklearn.cluster
import sklearn.metrics
from sklearn import metrics

from fleetmeans import KMeans, choose_k
from tests import naive
from tests.samples import FORMS, blobs, noise, shared_data, text


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sweep_is_the_loop(form, metric):
    X = form(np.eye(4)[np.arange(400) % 4] * 20 + noise(400, 4))
    sweep = choose_k(X, [7, 1, 2, 3, 4, 5, 4], metric=metric, random_state=0)
    assert (sweep.ks.tolist(), sweep.best_k, sweep.elbow) == ([1, 2, 3, 4, 5, 7], 4, 4)
    assert np.isnan(sweep.silhouettes[0])
    for k, inertia, score in list(zip(sweep.ks, sweep.inertias, sweep.silhouettes, strict=True))[
        1:
    ]:
        model = KMeans(k, metric=metric, random_state=0).fit(X)
        assert inertia == model.inertia_
        assert np.array_equal(sweep.models[k].predict(X), model.labels_)
        assert score == pytest.approx(metrics.silhouette_score(X, model.labels_, metric=metric))
    assert str(sweep).splitlines()[4].endswith("elbow, best")
    assert "sample" not in str(sweep)


def test_a_sampled_sweep_says_so():
    sweep = choose_k(blobs()[0], [4, 5, 6], sample_size=200, random_state=0)
    assert sweep.best_k == 5
    assert "sample of 200 rows" in str(sweep)


def test_sweeps_without_an_answer():
    assert (choose_k(noise(9, 2), [1]).best_k, choose_k(noise(9, 2), [2, 3]).elbow) == (None, None)
    for ks, cause in ([], "empty"), ([0, 2], "n_clusters"), ([2, 10], "n_samples=9"):
        with pytest.raises(ValueError, match=cause):
            choose_k(noise(9, 2), ks)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("seed", range(3))
def test_refining_mends_a_poor_start(form, metric, seed):
    X, truth, _ = blobs(1000, 12, 20)
    options = {"init": "random", "n_init": 1, "metric": metric, "random_state": seed}
    plain, refined = (
        KMeans(20, refine=refine, **options).fit(form(X), sample_weight=1 + truth % 3)
        for refine in (False, True)
    )
    assert refined.inertia_ < plain.inertia_
    assert naive.same_partition(refined.labels_, truth)
    assert np.array_equal(refined.predict(form(X)), refined.labels_)


@pytest.mark.parametrize(("n", "k"), [(9, 1), (9, 2), (9, 8), (9, 9), (300, 7)])
def test_refining_never_ends_worse(n, k):
    for seed in range(5):
        plain, refined = (
            KMeans(k, refine=refine, random_state=seed).fit(noise(n, 2)) for refine in (False, True)
        )
        assert refined.inertia_ <= plain.inertia_
        assert refined.cluster_centers_.shape == (k, 2)


@pytest.mark.parametrize(
    "name", ["s1", "s2", "s3", "s4", "a1", "a2", "a3", "unbalance", "birch1", "birch2", "dim32"]
)
def test_every_true_cluster_is_found(name):
    sets = np.load(shared_data("sipu.npz"))
    X, truth = sets[f"{name}_X"].astype(float), sets[f"{name}_centroids"]
    for seed in range(1 if "birch" in name else 10):
        costs = naive.costs(
            truth, KMeans(len(truth), refine=True, random_state=seed).fit(X).cluster_centers_
        )
        assert len(set(costs.argmin(axis=0))) == len(set(costs.argmin(axis=1))) == len(truth)


def test_a_sample_does_not_miss_a_few_far_rows():
    X = np.vstack([noise(40_000, 2), noise(4, 2) + 1000])
    assert choose_k(X, range(2, 6), sample_size=2000, random_state=0).best_k == 2


@pytest.mark.parametrize(
    "X",
    [noise(3000, 2), noise(3000, 10), text(3000, topics=60, length=200)[:, 100:]],
    ids=["2", "10", "text"],
)
def test_rows_without_clusters_in_the_range_get_no_elbow_and_no_peak(X):
    sweep = choose_k(X, range(1, 11), random_state=0)
    assert sweep.elbow is None
    assert "no peak" in str(sweep)
    assert "best" not in str(sweep)


def test_a_score_is_euclidean_whatever_the_estimators_metric():
    X = np.random.default_rng(0).normal(size=(60, 3))
    estimator = sklearn.cluster.AgglomerativeClustering(metric="chebyshev", linkage="average")
    sweep = choose_k(X, [3], criterion="calinski_harabasz", estimator=estimator)
    expected = sklearn.metrics.calinski_harabasz_score(X, sweep.models[3].labels_)
    assert sweep.scores[0] == pytest.approx(expected)
