"""Sums by difference against means computed afresh."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import Chunks, KMeans
from fleetmeans.engine.data.placing import Placer
from tests import naive
from tests.samples import FORMS, dataset, noise, text


def follower(X, k, weights=None):
    data = dataset(X, weights)
    centers, plan = Placer().place(data, X[:k])
    sums = data.space.updater(centers, plan)

    def follow(labels):
        moved = sums.follow(np.array(labels, np.int32))
        return moved, sums.update_centers(), centers.export()

    return follow


@pytest.mark.parametrize(
    "X", [noise(9000, 3), noise(500, 37), text(400, 3000)], ids=["chunks", "wide", "csr"]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_means_follow_the_moves(X, weighted, all_threads):
    rng = np.random.default_rng(0)
    n = X.shape[0]
    k = 21
    weights = rng.integers(0, 4, n) * 0.3 if weighted else None
    follow = follower(X, k, weights)
    labels = np.full(n, -1)
    old = naive.dense(X[:k])
    for share in [1, 0.5, 0.01, 0, 0.2]:
        new = np.where(rng.random(n) < share, rng.integers(k, size=n), labels)
        moved, update, centers = follow(new)
        expected = naive.means(X, new, k, weights)
        assert moved == (new != labels).sum()
        np.testing.assert_allclose(naive.dense(centers), expected, atol=1e-14)
        np.testing.assert_allclose(update.shifts, ((expected - old) ** 2).sum(axis=1), atol=1e-13)
        errors = naive.costs(X, old)[np.arange(n), new] * (weights if weighted else 1)
        np.testing.assert_allclose(update.inertias, np.bincount(new, errors), rtol=1e-11)
        if sparse.issparse(X):  # terms that have left a cluster leave no residue
            assert centers.nnz == np.count_nonzero(expected)
        labels = new
        old = expected


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("where", [0, 50])
def test_a_giant_row_leaves_no_trace(form, where):
    X = noise(100, 2)
    X[where] = 1e17
    follow = follower(form(X), 2)
    labels = np.arange(100) % 2
    follow(labels)
    labels[where] = 1
    _, _, centers = follow(labels)
    np.testing.assert_allclose(naive.dense(centers)[0], X[labels == 0].mean(axis=0), atol=1e-14)


@pytest.mark.parametrize("form", FORMS)
def test_a_giant_weight_leaves_no_trace(form):
    X = noise(100, 2)
    weights = np.ones(100)
    labels = np.arange(100) % 2
    weights[10] = 1e20
    follow = follower(form(X), 2, weights)
    follow(labels)
    labels[10] = 1
    _, _, centers = follow(labels)
    np.testing.assert_allclose(naive.dense(centers)[0], X[labels == 0].mean(axis=0), atol=1e-14)


def test_copies_of_a_row_average_to_that_row():
    X = np.vstack([noise(2, 5), np.tile(noise(1, 5, 1), (99, 1))])
    _, _, centers = follower(X, 2)([0, 0] + [1] * 99)
    assert np.array_equal(centers[1], X[-1])


def test_rows_without_entries_are_summed_on_several_threads():
    empty = sparse.csr_array((20_000, 50))
    assert not KMeans(1, n_threads=2).fit(empty).cluster_centers_.any()
    rows = sparse.csr_array(noise(100, 50))
    model = KMeans(1, n_threads=2).fit(Chunks([rows, empty], lambda chunk: chunk))
    np.testing.assert_allclose(model.cluster_centers_[0], rows.sum(axis=0) / 20_100)
