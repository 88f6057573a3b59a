import numpy as np
import pytest
import sklearn.cluster
from scipy import sparse

from fleetmeans import BisectingKMeans
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import FORMS, HARD, blobs, noise, text


@pytest.mark.parametrize(
    "X", [noise(900, 3), noise(900, 40), text(500, length=200)], ids=["narrow", "wide", "csr"]
)
@pytest.mark.parametrize("strategy", ["biggest_inertia", "largest_cluster"])
@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_the_same_seed_gives_scikit_learns_tree(X, strategy, init):
    options = {"init": init, "bisecting_strategy": strategy, "random_state": 0, "n_init": 2}
    ours, theirs = (
        BisectingKMeans(9, **options).fit(X),
        sklearn.cluster.BisectingKMeans(9, **options).fit(X),
    )
    assert np.array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(theirs.inertia_)
    assert np.array_equal(ours.predict(X * 1.5), theirs.predict(X * 1.5))


@pytest.mark.parametrize("form", FORMS)
def test_one_cluster_is_the_weighted_mean(form):
    X, weights = noise(50, 3), np.arange(50.0)
    model = BisectingKMeans(1).fit(form(X), sample_weight=weights)
    np.testing.assert_allclose(model.cluster_centers_[0], np.average(X, axis=0, weights=weights))
    assert not model.predict(form(X)).any()


def test_the_largest_cluster_is_passed_over_if_its_rows_are_one():
    X = np.vstack([np.full((100, 2), 50.0), noise(6, 2)])
    model = BisectingKMeans(7, bisecting_strategy="largest_cluster", random_state=0).fit(X)
    assert model.inertia_ == 0


def test_a_callback_ends_the_growth():
    X, _, _ = blobs()
    model = BisectingKMeans(5, callback=lambda state: True, random_state=0).fit(X)
    assert len(set(model.labels_)) == 2
    assert np.array_equal(model.predict(X), model.labels_)
    naive.assert_nearest(X, model.cluster_centers_, model.labels_)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 60])
def test_sparse_leaves_are_means_and_predict_finds_them(dtype, length, all_threads):
    X, weights = text(length=length, dtype=dtype), np.arange(1500) % 3
    model = BisectingKMeans(12, tol=0, random_state=0, n_threads=3).fit(X, sample_weight=weights)
    assert np.array_equal(model.predict(X), model.labels_)
    rows, centers = X.toarray().astype(float), model.cluster_centers_
    for j, center in enumerate(centers):
        mean = np.average(rows, axis=0, weights=weights * (model.labels_ == j))
        np.testing.assert_allclose(center, mean, rtol=1e-6)  # and so a zero is exactly zero
    errors = ((rows - centers[model.labels_]) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(errors @ weights, rel=1e-6)


@pytest.mark.parametrize("kind", HARD)
def test_a_sparse_split_takes_the_nearer_center(kind):
    X = HARD[kind](noise(300, 20))
    model = BisectingKMeans(2, max_iter=3, random_state=0).fit(sparse.csr_array(X))
    naive.assert_nearest(X, model.cluster_centers_, model.labels_)


def test_very_wide_rows_are_split_by_the_general_scan():
    X = text(length=60)
    wide, labels = sparse.csr_array((X.data, X.indices, X.indptr), (1500, 1 << 22)), {}
    for rows in X, wide:
        with forced() as record:
            model = BisectingKMeans(6, random_state=0).fit(rows)
        assert np.array_equal(model.predict(rows), model.labels_)
        labels[record.plans[-1].scan] = model.labels_
    assert np.array_equal(labels["two_centers"], labels["sparse"])


@pytest.mark.parametrize("form", FORMS)
def test_reordered_centers_keep_the_groups_and_other_edits_give_the_nearest(form):
    X, order = form(noise(900, 3)), np.random.default_rng(0).permutation(9)
    model = BisectingKMeans(9, random_state=0).fit(X)
    model.cluster_centers_ = model.cluster_centers_[order]
    assert np.array_equal(order[model.predict(X)], model.labels_)
    model.cluster_centers_[0] += 0.5
    naive.assert_nearest(X, model.cluster_centers_, model.predict(X))


@pytest.mark.parametrize("X", [noise(30_000, 12), text(6000, 3000)], ids=["dense", "csr"])
def test_splits_side_by_side_give_the_tree_of_one_thread(X):
    one, many = (BisectingKMeans(24, random_state=0, n_threads=n).fit(X) for n in (1, 8))
    assert np.array_equal(one.labels_, many.labels_)
    assert np.array_equal(one.cluster_centers_, many.cluster_centers_)
