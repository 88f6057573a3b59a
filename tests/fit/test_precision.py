"""Offsets, scales and sizes at which float arithmetic loses clusters."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import DBSCAN, BisectingKMeans, KMeans, KMedoids, MiniBatchKMeans
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import ESTIMATORS, FORMS, blobs, noise


def fit(estimator, X):
    return estimator(5, init="k-means++", n_init=2, random_state=0).fit(X)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_float32_coordinates(estimator):
    X = (noise(5000, 2) * 0.02 + (48.85, 2.35)).astype(np.float32)
    model = estimator(20, random_state=0).fit(X)
    assert np.array_equal(model.predict(X), model.labels_)
    if estimator is not BisectingKMeans:
        naive.assert_nearest(X, model.cluster_centers_, model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [4, 40])
@pytest.mark.parametrize(
    ("offset", "factor", "dtype"),
    [
        (1e5, 1, np.float32),
        (1.7e9, 1, np.float64),
        (0, 1e19, np.float32),
        (0, 1e-25, np.float32),
        (0, 1e120, np.float64),
        (0, 1e-120, np.float64),
    ],
)
def test_offsets_and_scales_keep_the_partition(estimator, form, d, offset, factor, dtype):
    plain = blobs(2000, d)[0]
    X = (plain * factor + offset).astype(dtype)
    model = fit(estimator, form(X))
    assert naive.same_partition(model.labels_, fit(estimator, plain).labels_)
    costs = naive.costs(X, model.cluster_centers_)
    np.testing.assert_allclose(model.transform(form(X)), np.sqrt(costs), rtol=1e-6)
    assert model.score(form(X)) == pytest.approx(-costs.min(axis=1).sum(), rel=1e-9, abs=0)
    assert model.inertia_ == pytest.approx(2000 * d * factor**2, rel=0.1, abs=0)


@pytest.mark.parametrize("form", FORMS)
def test_history_is_accurate_under_an_offset(form):
    X = noise(500, 3) + 1.7e9
    history = KMeans(4, init=X[:4], max_iter=3).fit(form(X)).history_
    np.testing.assert_allclose(history["inertia"], naive.lloyd(X, X[:4], 3)[2], rtol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_groups_far_apart(estimator):
    X, truth, centers = blobs(3000, 2, 6, seed=1)
    away = np.repeat([-1e5, 1e5], 3)[:, None]
    X = (X + away[truth]).astype(np.float32)
    model = estimator(6, init=centers + away, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(6000, rel=0.05)


def test_twenty_million_float32_values():
    X = np.random.default_rng(0).random((20_000_000, 1), np.float32)
    X[::20] += 10
    model = KMeans(2, init=[[0], [10]], n_threads=1).fit(X)
    np.testing.assert_allclose(model.cluster_centers_[:, 0], [0.5, 10.5], atol=1e-3)


@pytest.mark.parametrize("d", [8, 64])
def test_one_dominant_column(d):
    X = noise(20_000, d, dtype=np.float32)
    X[:, 1] *= 1e4
    with forced() as record:
        model = KMeans(100, random_state=0, max_iter=10).fit(X)
    naive.assert_nearest(X, model.cluster_centers_, model.labels_)
    assert record.rechecked < 0.01 * len(X) * 100 * 11


def test_float32_noise_gives_the_same_bits_on_two_threads():
    X = noise(20_000, 16, dtype=np.float32)
    one, two = (KMeans(30, random_state=0, n_threads=n).fit(X) for n in (1, 2))
    assert np.array_equal(one.cluster_centers_, two.cluster_centers_)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("start", "offset"), [(1900.1, 0), (0, 10.1)])
def test_a_far_start_or_origin_costs_the_inertia_no_digits(form, start, offset):
    X = np.random.default_rng(0).integers(2, size=(200_000, 1)) + float(offset)
    model = KMeans(1, init=[[start]]).fit(form(X))
    assert model.inertia_ == pytest.approx(X.var() * len(X), rel=1e-11)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
def test_the_inertia_is_to_the_centers_as_rounded_to_float32(estimator, form):
    X = form(noise(500, 5, dtype=np.float32) + 4)
    model = estimator(2, random_state=0).fit(X)
    assert model.inertia_ == pytest.approx(-model.score(X), rel=1e-12)


@pytest.mark.parametrize(("scale", "seed"), [(1e38, 2), (1e38, 8), (1e-41, 6), (1e-43, 9)])
def test_sparse_rows_at_the_ends_of_float32(scale, seed):
    rng = np.random.default_rng(seed)
    k, d = int(rng.choice([5, 20, 80])), int(rng.choice([100, 1000]))
    X = sparse.random(2000, d, 0.02, format="csr", random_state=rng)
    X.data = (0.5 + X.data / 2) * scale
    X = X.astype(np.float32)
    model = KMeans(k, init="random", n_init=1, random_state=seed, algorithm="elkan").fit(X)
    assert np.array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("k", [1, 2, 7])
def test_the_inertia_of_far_float32_rows_is_to_the_centers_as_stored(estimator, form, k):
    X = (noise(30_000, 3) * 500 + 1.7e9).astype(np.float32)
    model = estimator(k, random_state=0).fit(form(X))
    expected = np.sum((naive.dense(X) - model.cluster_centers_[model.labels_]) ** 2)
    assert model.inertia_ == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("far", [[1e5], [1e3, -1e4, 1e7]])
def test_far_rows_do_not_stop_a_fit_early(form, far):
    X = noise(20_000, 5)
    plain = KMeans(20 - len(far), random_state=0).fit(form(X))
    model = KMeans(20, random_state=0).fit(form(np.vstack([X, np.outer(far, np.ones(5))])))
    assert model.inertia_ == pytest.approx(plain.inertia_, rel=0.01)


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, KMedoids, DBSCAN])
def test_sparse_rows_with_an_offset_that_takes_all_digits_are_refused(kind):
    X = np.column_stack([noise(300, 3).clip(0), np.full(300, 1.7e18)])
    with pytest.raises(ValueError, match=r"Column 3 of Input X is about 1.7e\+18 in every row"):
        kind().fit(sparse.csr_array(X))


@pytest.mark.parametrize("columns", [slice(None), 2])
@pytest.mark.parametrize("weights", [None, 1 + np.arange(3000) % 7 / 10], ids=["plain", "weighted"])
def test_repeated_fill_values_in_sparse_rows_give_the_dense_fit(columns, weights):
    X = noise(3000, 6)
    X[:7, columns] = -9.97e36
    dense, csr = (
        KMeans(5, init=X[6:11]).fit(rows, sample_weight=weights)
        for rows in (X, sparse.csr_array(X))
    )
    assert np.array_equal(csr.labels_, dense.labels_)
    assert csr.inertia_ == pytest.approx(dense.inertia_)
