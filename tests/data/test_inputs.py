"""Every form of input gives the result of the plain one, or an error that names the cause."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fleetmeans import DBSCAN, AgglomerativeClustering, GaussianMixture, KMeans, kmeans_plusplus
from fleetmeans._common.inputs import read_rows
from tests.forms import BAD, PLAIN, VARIANTS, halves
from tests.samples import ESTIMATORS, FORMS, noise


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_form_gives_the_plain_result(estimator, variant):
    plain, X = estimator(5, random_state=1).fit(PLAIN), variant(PLAIN)
    model = estimator(5, random_state=1).fit(X)
    assert np.array_equal(model.predict(X), plain.labels_)
    assert model.cluster_centers_.dtype == np.float64
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16])
def test_narrow_types_are_read_in_place_from_a_map(dtype, tmp_path):
    X = np.round(noise(70_000, 31) * 20 + 128).clip(0, 255)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped, options = np.load(tmp_path / "X.npy", mmap_mode="r"), {"max_iter": 3, "random_state": 0}
    model = KMeans(20, copy_x=False, **options).fit(mapped)
    assert np.array_equal(model.cluster_centers_, KMeans(20, **options).fit(X).cluster_centers_)
    assert np.array_equal(model.predict(mapped), model.labels_)


def test_the_callers_duplicates_are_untouched():
    X = halves(PLAIN)
    KMeans(3).fit(X)
    assert len(X.data) == X.indptr[-1] == 2 * np.count_nonzero(PLAIN)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("fitted", [np.float32, np.float64])
def test_predict_takes_other_types_than_fit(estimator, fitted):
    model = estimator(5, random_state=0).fit(PLAIN.astype(fitted))
    for X in PLAIN, PLAIN.astype(np.float32), PLAIN.tolist(), sparse.csr_array(PLAIN):
        assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_names_are_kept_and_checked(frame, estimator):
    model = estimator(3).fit(frame(dict(zip("abcd", PLAIN.T, strict=True))))
    assert model.feature_names_in_.tolist() == list("abcd")
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame(dict(zip("abdc", PLAIN.T, strict=True))))


@pytest.mark.parametrize("X", [PLAIN.tolist(), PLAIN.astype(int)])
def test_seeding_gives_float_centers(X):
    centers, picks = kmeans_plusplus(X, 4, random_state=0)
    assert centers.dtype == np.float64
    assert np.array_equal(centers, PLAIN[picks])


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("X", "cause"), BAD)
def test_bad_rows_are_refused_everywhere(estimator, X, cause):
    model = estimator(3).fit(PLAIN)
    for call in (
        model.predict,
        model.transform,
        model.score,
        model.fit,
        lambda X: kmeans_plusplus(X, 3),
    ):
        with pytest.raises(ValueError, match=cause):
            call(X)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(
    ("options", "X", "weights", "cause"),
    [
        ({"n_clusters": 17}, PLAIN, None, "n_samples=16 should be >= n_clusters=17"),
        ({"n_clusters": 2.5}, PLAIN, None, "'n_clusters' parameter"),
        ({"n_threads": 0}, PLAIN, None, "'n_threads' parameter"),
        ({"tol": np.nan}, PLAIN, None, "'tol' parameter"),
        ({"init": "best"}, PLAIN, None, "'init' parameter"),
        ({"init": lambda X, k, random_state: X[:k, :2]}, PLAIN, None, "number of features"),
        ({"init": lambda X, k, random_state: X[:k] * np.nan}, PLAIN, None, "NaN"),
        ({}, PLAIN * 1e-200, None, "underflow"),
        ({}, PLAIN, [-1] + [1] * 15, "Negative"),
        ({}, PLAIN, [np.nan] * 16, "NaN"),
        ({}, PLAIN, [0] * 16, "non-zero"),
        ({}, PLAIN, [1e300] * 16, "limit"),
        ({}, PLAIN, [1] * 7, "expected"),
    ],
)
def test_bad_requests_are_refused(estimator, options, X, weights, cause):
    with pytest.raises(ValueError, match=cause):
        estimator(**options).fit(X, sample_weight=weights)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_unfitted_model_and_a_wrong_width(estimator):
    assert not hasattr(estimator(), "cluster_centers_")
    with pytest.raises(NotFittedError):
        estimator().predict(PLAIN)
    with pytest.raises(ValueError, match="has 3 features"):
        estimator().fit(PLAIN).predict(PLAIN[:, :3])


@pytest.mark.parametrize("form", FORMS)
def test_any_byte_but_zero_in_a_bool_array_is_one(form):
    """A 1-bit image from Pillow has bytes of 255."""
    plain = noise(6000, 784) > 0
    X = form(plain.copy())
    (X.data if sparse.issparse(X) else X).view(np.uint8)[:] *= 255
    ours, expected = (
        KMeans(9, max_iter=2, random_state=0).fit(rows) for rows in (X, form(plain * 1.0))
    )
    assert np.array_equal(ours.cluster_centers_, expected.cluster_centers_)
    assert np.array_equal(ours.transform(X), expected.transform(form(plain * 1.0)))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("value", [datetime.datetime(2020, 1, 1), datetime.timedelta(1), "text"])
@pytest.mark.parametrize("estimator", [KMeans, GaussianMixture, DBSCAN, AgglomerativeClustering])
def test_a_column_that_holds_no_numbers_is_named(frame, value, estimator):
    with pytest.raises(ValueError, match="Column 'odd' of X"):
        estimator().fit(frame({"fine": PLAIN[:, 0], "odd": [value] * len(PLAIN)}))


@pytest.mark.parametrize("metric", ["chebyshev", "Cosine", None])
def test_an_unknown_metric_does_not_become_the_euclidean(metric):
    with pytest.raises(ValueError, match="Unknown metric"):
        read_rows("test", np.eye(3), metric=metric)
