"""Every form of input gives the result of the plain one, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fleetmeans import KMeans, kmeans_plusplus
from tests.samples import ESTIMATORS, blobs, noise

PLAIN = np.round(np.abs(blobs(120, 4)[0]) * 4)
PLAIN[::3, 1] = 0


def csr(values, indices, starts, shape=PLAIN.shape):
    X = sparse.csr_array(shape)
    X.data, X.indices, X.indptr = values, indices, starts
    return X


def halves(X):
    X = sparse.csr_array(X)
    return csr(np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), X.indptr * 2)


def wide_indices(X):
    X = sparse.csr_array(X)
    return csr(X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64))


def reversed_indices(X):
    X = sparse.csr_array(X[:, ::-1])
    return csr(X.data, 3 - X.indices, X.indptr)


def read_only(X):
    return np.broadcast_to(X, X.shape)


VARIANTS = [
    np.ndarray.tolist,
    np.asfortranarray,
    read_only,
    pd.DataFrame,
    pl.DataFrame,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.lil_matrix,
    halves,
    wide_indices,
    reversed_indices,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: pd.DataFrame(X).astype("Int64"),
    lambda X: halves(X * 2).astype(np.int32) / 2,
    lambda X: sparse.csr_array(X.astype(np.uint8)),
    *(
        lambda X, dtype=dtype: X.astype(dtype)
        for dtype in (np.uint8, np.int64, np.float16, ">f8", object)
    ),
]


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


def spoiled(value, form=np.asarray, at=(77, 2)):
    X = PLAIN.copy()
    X[at] = value
    return form(X)


def one_entry(index=0, starts=(0, *[1] * 120)):
    return csr(np.ones(1), np.array([index], np.int32), np.array(starts, np.int32))


BAD = [
    (spoiled(np.nan), "contains NaN"),
    (spoiled(np.nan, sparse.csr_array, (-1, -1)), "contains NaN"),
    (spoiled(-np.inf), "contains infinity"),
    (spoiled(1e200), "overflow"),
    ([["a", "b", "c", "d"]] * 9, "string"),
    (PLAIN + 1j, "Complex"),
    (PLAIN[:0], "0 sample"),
    (PLAIN[:, 0], "Expected 2D array"),
    (one_entry(4), "indices out of range"),
    (one_entry(-1), "indices out of range"),
    (one_entry(starts=(0, 9, *[1] * 119)), "indptr"),
    (one_entry(starts=(0, *[9] * 120)), "indptr"),
    (one_entry(starts=(0, 1)), "indptr"),
]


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
        ({"n_clusters": 121}, PLAIN, None, "n_samples=120 should be >= n_clusters=121"),
        ({"n_clusters": 2.5}, PLAIN, None, "'n_clusters' parameter"),
        ({"n_threads": 0}, PLAIN, None, "'n_threads' parameter"),
        ({"tol": np.nan}, PLAIN, None, "'tol' parameter"),
        ({"init": "best"}, PLAIN, None, "'init' parameter"),
        ({"init": lambda X, k, random_state: X[:k, :2]}, PLAIN, None, "number of features"),
        ({"init": lambda X, k, random_state: X[:k] * np.nan}, PLAIN, None, "NaN"),
        ({}, PLAIN * 1e-200, None, "underflow"),
        ({}, PLAIN, [-1] + [1] * 119, "Negative"),
        ({}, PLAIN, [np.nan] * 120, "NaN"),
        ({}, PLAIN, [0] * 120, "non-zero"),
        ({}, PLAIN, [1e300] * 120, "limit"),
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
