import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse
from sklearn.datasets import make_moons
from sklearn.metrics import pairwise_distances
from sklearn.neighbors import radius_neighbors_graph

from fleetmeans import DBSCAN
from tests.samples import FORMS, noise, text


def assert_same(X, weights=None, **options):
    ours, theirs = (
        kind(**options).fit(X, sample_weight=weights) for kind in (DBSCAN, sklearn.cluster.DBSCAN)
    )
    assert np.array_equal(ours.core_sample_indices_, theirs.core_sample_indices_)
    assert np.array_equal(ours.labels_, theirs.labels_)
    assert ours.components_.shape == theirs.components_.shape
    return ours


@pytest.mark.parametrize(
    "X",
    [
        noise(1203, 2),
        noise(700, 3) @ noise(3, 40) + noise(700, 40, 1) / 20,
        text(700, 300, length=4),
    ],
    ids=["2", "40", "csr"],
)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("share", [0.002, 0.006, 0.02, 0.9])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_labels_are_scikit_learns(X, metric, share, weighted, eager_threads):
    eps = np.quantile(pairwise_distances(X, metric=metric), share) * 1.000001 + 1e-6
    weights = np.random.default_rng(0).integers(0, 5, X.shape[0]) / 2 if weighted else None
    assert_same(X, weights, eps=eps, metric=metric, n_jobs=3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [1, 15, 16, 17, 400])
def test_distances_right_on_the_radius_count(form, n):
    assert_same(form(np.random.default_rng(0).integers(0, 25, (n, 2)) * 1.0), eps=1, min_samples=3)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("eps", [0.01, 1.001])
def test_zero_rows_have_no_direction(form, eps):
    assert_same(form(noise(300, 3) * (np.arange(300) % 9 > 0)[:, None]), eps=eps, metric="cosine")


@pytest.mark.parametrize("eps", [0.06, 4])
def test_haversine(eps):
    assert_same(
        np.random.default_rng(0).uniform([-1.5, -3.2], [1.5, 3.2], (3000, 2)),
        eps=eps,
        metric="haversine",
    )


def test_precomputed():
    X, weights = noise(2500, 2), np.arange(2500) % 3
    for distances in pairwise_distances(X), radius_neighbors_graph(X, 0.2, mode="distance"):
        assert assert_same(distances, weights, eps=0.1, metric="precomputed").labels_.max() > 3


def test_an_offset_and_an_infinite_radius():
    X = noise(900, 2)
    assert np.array_equal(DBSCAN(0.15).fit_predict(X + 1e6), DBSCAN(0.15).fit_predict(X))
    assert not DBSCAN(np.inf).fit_predict(X).any()


def test_the_published_moons():
    model = DBSCAN(0.7, min_samples=10).fit(make_moons(30, noise=0.02, random_state=42)[0])
    assert model.core_sample_indices_.tolist() == [1, 9]
    assert np.sum(model.labels_ == -1) == 10


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "chebyshev"}, "chebyshev"),
        ({"metric": "minkowski", "p": 3}, "p=3"),
        ({"metric_params": {"w": 1}}, "metric_params"),
        ({"metric": "haversine"}, "latitude"),
        ({"metric": "precomputed"}, "square"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        DBSCAN(**options).fit(sparse.csr_array(noise(9, 3)))
