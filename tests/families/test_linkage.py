import numpy as np
import pytest
import sklearn.cluster
from scipy.cluster import hierarchy
from scipy.linalg import block_diag
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

from fleetmeans import AgglomerativeClustering, linkage, plot
from tests.samples import noise

METHODS = ["single", "complete", "average", "ward"]
PAIRS = [(method, metric) for method in METHODS for metric in ("euclidean", "cityblock", "cosine")][
    :-2
]


@pytest.mark.parametrize(("method", "metric"), PAIRS)
@pytest.mark.parametrize(("n", "d"), [(2, 3), (16, 2), (17, 5), (500, 9), (200, 40)])
def test_the_matrix_is_scipys(method, metric, n, d):
    X = noise(n, d)
    expected = hierarchy.linkage(X, method, metric)
    np.testing.assert_allclose(linkage(X, method, metric), expected, atol=1e-12)
    np.testing.assert_allclose(linkage(pdist(X, metric), method), expected, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 1},
        {"n_clusters": 9},
        {"n_clusters": 150},
        {"n_clusters": None, "distance_threshold": 0.8},
    ],
)
def test_the_labels_are_scikit_learns(method, options):
    X = noise(150, 3)
    theirs = sklearn.cluster.AgglomerativeClustering(linkage=method, **options).fit(X)
    ours = AgglomerativeClustering(linkage=method, **options).fit(X)
    assert np.array_equal(ours.children_, theirs.children_)
    assert np.array_equal(ours.labels_, theirs.labels_)
    if method != "ward":
        given = AgglomerativeClustering(linkage=method, metric="precomputed", **options).fit(
            squareform(pdist(X))
        )
        assert np.array_equal(given.children_, np.sort(ours.children_))


@pytest.mark.parametrize("method", METHODS)
def test_repeats_and_ties_give_a_valid_tree(method):
    tree = linkage(np.random.default_rng(0).integers(0, 4, (900, 2)), method)
    assert hierarchy.is_valid_linkage(tree)
    assert hierarchy.is_monotonic(tree)
    assert np.count_nonzero(tree[:, 2]) == 15


def test_the_published_iris():
    model = AgglomerativeClustering(3).fit(scale(load_iris().data))
    assert model.distances_[-1] == pytest.approx(27.2499115, abs=1e-7)
    assert np.bincount(model.labels_).tolist() == [71, 49, 30]
    assert sorted(np.bincount(hierarchy.fcluster(model.linkage_matrix_, 3, "maxclust"))[1:]) == [
        30,
        49,
        71,
    ]


def test_a_dendrogram_shows_names_as_text():
    names = [r"$\nosuch{$", "a", "b", "c"]
    ax = plot.dendrogram(AgglomerativeClustering().fit(noise(4, 2)), names=names)
    ax.figure.canvas.draw()
    assert {label.get_text() for label in ax.get_xticklabels()} == set(names)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"connectivity": np.eye(9)}, "connectivity"),
        ({"metric": "hamming"}, "hamming"),
        ({"metric": "cosine"}, "Ward"),
        ({"distance_threshold": 1}, "Exactly one"),
        ({"metric": "cosine", "linkage": "single"}, "zero vectors"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, cause):
    with pytest.raises(ValueError, match=cause):
        AgglomerativeClustering(**options).fit(np.eye(9, 3))


@pytest.mark.parametrize("method", METHODS)
def test_a_tree_that_takes_several_stints(method):
    X = noise(4000, 5)
    np.testing.assert_allclose(linkage(X, method), hierarchy.linkage(X, method), atol=1e-12)


def test_rows_that_look_like_distances_get_scipys_warning():
    with pytest.warns(hierarchy.ClusterWarning):
        linkage(squareform(pdist(noise(9, 2))))


def test_condensed_distances_make_the_metric_moot():
    y = pdist(noise(9, 2), "chebyshev")
    np.testing.assert_allclose(linkage(y, "ward", "chebyshev"), hierarchy.linkage(y, "ward"))


def test_a_merge_at_the_threshold_is_not_made():
    X = np.arange(9.0)[:, None] * np.ones(3)
    for threshold, count in (3**0.5, 9), (np.nextafter(3**0.5, 2), 1):
        assert (
            AgglomerativeClustering(None, linkage="single", distance_threshold=threshold)
            .fit(X)
            .n_clusters_
            == count
        )


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("width", [1, 3, 400])
@pytest.mark.parametrize("seed", range(3))
def test_rows_without_a_common_column_are_at_a_cosine_distance_of_one(method, width, seed):
    X = block_diag(*np.random.default_rng(seed).integers(1, 9, (6, width)))
    model = AgglomerativeClustering(None, metric="cosine", linkage=method, distance_threshold=1)
    assert model.fit(X).n_clusters_ == 6
    assert linkage(X, method, "cosine")[:, 2].tolist() == [1] * 5


@pytest.mark.parametrize(
    ("X", "metric", "method", "height"),
    [
        ([[1, 0], [3, 4]], "cosine", "single", 0.4),
        ([[1, 1, 0], [0, 1, 1]], "cosine", "complete", 0.5),
        ([[0, 0], [3, 4]], "euclidean", "single", 5),
        ([[0.1], [0.1], [0.1], [0.4]], "manhattan", "average", 0.4 - 0.1),
        ([[0, 0], [0, 0], [0, 0], [1, 1], [1, 1], [1, 1]], "euclidean", "ward", 6**0.5),
        ([[0, 0.3], [0.3, 0]], "precomputed", "average", 0.3),
    ],
)
def test_a_height_that_is_the_threshold_but_for_rounding_is_not_below_it(X, metric, method, height):
    for threshold, clusters in (height, 2), (height * (1 + 1e-11), 1):
        options = {"metric": metric, "linkage": method, "distance_threshold": threshold}
        assert AgglomerativeClustering(None, **options).fit(X).n_clusters_ == clusters
