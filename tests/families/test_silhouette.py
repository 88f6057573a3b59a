import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics

from fleetmeans import silhouette_samples, silhouette_score
from fleetmeans.engine import tuning
from tests import naive
from tests.samples import FORMS, blobs, noise, text


@pytest.mark.parametrize("X", [noise(1300, 9), text(1300, 3000)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("k", [2, 40, 600])
def test_the_values_are_scikit_learns(X, metric, k):
    labels = np.random.default_rng(0).integers(-1, k - 1, 1300)
    distances = metrics.pairwise_distances(X, metric=metric.removeprefix("sq"))
    theirs = metrics.silhouette_samples(
        distances ** (1 + (metric == "sqeuclidean")), labels, metric="precomputed"
    )
    np.testing.assert_allclose(silhouette_samples(X, labels, metric=metric), theirs, atol=1e-10)


def test_more_rows_and_clusters_than_there_is_room_for_sums():
    X, labels = noise(6000, 3), np.arange(6000) // 2
    assert tuning.SILHOUETTE_SUMS < 6000 * 3000
    np.testing.assert_allclose(
        silhouette_samples(X, labels), metrics.silhouette_samples(X, labels), atol=1e-10
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize(("offset", "dtype"), [(1e5, np.float32), (1.7e9, np.float64)])
def test_an_offset_costs_no_accuracy(form, metric, offset, dtype):
    X, labels, _ = blobs(300)
    X = (X + offset).astype(dtype)
    exact = metrics.silhouette_samples(
        cdist(naive.dense(X), naive.dense(X), metric), labels, metric="precomputed"
    )
    np.testing.assert_allclose(silhouette_samples(form(X), labels, metric=metric), exact, atol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_zero_rows_repeats_and_opposites(form, metric):
    X = form(
        np.array(
            [[0.0, 0], [0, 0], [1, 0], [-1, 0], [0, 2], [0, 0], [3, 3], [3, 3], [3, 3], [3, 3]]
        )
    )
    labels = list("aabbccddee")
    np.testing.assert_allclose(
        silhouette_samples(X, labels, metric=metric),
        metrics.silhouette_samples(X, labels, metric=metric),
        atol=1e-7,
    )


def test_a_sample_is_scikit_learns():
    X, labels, _ = blobs()
    for rows, metric in (X, "euclidean"), (cdist(X, X), "precomputed"):
        options = {"metric": metric, "sample_size": 99, "random_state": 1}
        assert silhouette_score(rows, labels, **options) == pytest.approx(
            metrics.silhouette_score(rows, labels, **options)
        )


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0] * 5, "labels is 1"),
        (range(5), "labels is 5"),
        ([0, 1], "inconsistent"),
        ([0, 0, 1, 1, np.nan], "NaN"),
    ],
)
def test_bad_labels(labels, cause):
    with pytest.raises(ValueError, match=cause):
        silhouette_score(noise(5, 2), labels)


def test_precomputed_distances_are_checked_and_their_rounding_is_forgiven():
    X, labels = noise(40, 3), np.arange(40) % 3
    distances = cdist(X, X)
    rounded = silhouette_samples(distances - 1e-15, labels, metric="precomputed")
    np.testing.assert_allclose(rounded, silhouette_samples(X, labels))
    for wrong, cause in (np.triu(distances), "one triangle"), (distances - 1, "Negative"):
        with pytest.raises(ValueError, match=cause):
            silhouette_samples(wrong, labels, metric="precomputed")


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_manhattan_silhouettes_take_any_indices_and_leave_the_rows_as_they_are(index_dtype):
    X = text(200, 500)
    X.indices = X.indices.astype(index_dtype)
    X.indptr = X.indptr.astype(index_dtype)
    unsorted = X.indices.copy()
    dense = X.toarray()
    labels = np.arange(200) % 3
    theirs = metrics.silhouette_samples(dense, labels, metric="manhattan")
    ours = silhouette_samples(X, labels, metric="manhattan")
    np.testing.assert_allclose(ours, theirs, atol=1e-10)
    np.testing.assert_array_equal(X.indices, unsorted, strict=True)
    np.testing.assert_array_equal(X.toarray(), dense)


def test_manhattan_silhouettes_refuse_an_index_that_would_wrap_into_range():
    X = text(200, 500)
    X.indices = X.indices.astype(np.int64)
    X.indptr = X.indptr.astype(np.int64)
    X.indices[0] += 2**32
    with pytest.raises(ValueError, match="must be < 500"):
        silhouette_samples(X, np.arange(200) % 3, metric="manhattan")
