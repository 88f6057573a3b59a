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
def test_the_labels_are_scikit_learns(X, metric, share, weighted, all_threads):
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


@pytest.mark.parametrize("half", [sparse.triu, sparse.tril])
def test_one_triangle_of_a_graph_is_the_whole_graph(half):
    graph, model = (
        radius_neighbors_graph(noise(900, 2), 0.3, mode="distance"),
        DBSCAN(0.2, metric="precomputed"),
    )
    assert np.array_equal(model.fit_predict(half(graph)), model.fit_predict(graph))
    with pytest.raises(ValueError, match="symmetric"):
        model.fit(half(graph).toarray())


def test_a_precomputed_diagonal_counts():
    assert_same(pairwise_distances(noise(300, 2)) + np.eye(300), eps=0.2, metric="precomputed")


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [2, 3, 7, 40])
@pytest.mark.parametrize("metric", ["euclidean", "cityblock"])
def test_a_distance_that_equals_the_radius_is_within_it(form, d, metric):
    for X in np.arange(9.0)[:, None] * np.ones(d), *(noise(2, d, seed) for seed in range(20)):
        # Summed in order, as scikit-learn's trees do. On Arm, SciPy would fuse the products.
        gaps = np.abs(X[0] - X[1])
        eps = np.sqrt((gaps**2).cumsum()[-1]) if metric == "euclidean" else gaps.cumsum()[-1]
        assert not DBSCAN(eps, min_samples=2, metric=metric).fit_predict(form(X)).any()
        assert (
            DBSCAN(np.nextafter(eps, 0), min_samples=2, metric=metric).fit_predict(form(X)) == -1
        ).all()


def test_a_long_sparse_graph_is_never_spread_out():
    graph = sparse.diags_array([1.0] * 4, offsets=[-2, -1, 1, 2], shape=(10**6, 10**6))
    assert not DBSCAN(1, min_samples=3, metric="precomputed").fit_predict(graph).any()


@pytest.mark.parametrize("d", [2, 3, 8])
@pytest.mark.parametrize("jitter", [0, 1e-9])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_place_that_has_most_of_the_rows(d, jitter, weighted):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((4000, 1)) < 0.7, 0.5 + jitter * noise(4000, d), rng.random((4000, d)))
    weights = np.arange(4000) % 3 if weighted else None
    assert_same(X, weights=weights, eps={2: 0.03, 3: 0.08, 8: 0.45}[d])
