"""K-Medians from three new parts, with the engine's driver, restarts, seeding and refill.

It shows that the engine knows its parts only by their interfaces. CONTRIBUTING.md walks through it.
"""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import DenseLayout
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.parts.space import Space
from fleetmeans.engine.parts.updater import Update, Updater
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.draw import PlainSeeding
from tests.samples import blobs, noise


class NearestAssigner(Assigner):
    def __init__(self, space):
        self.space = space
        self.labels = np.zeros(space.data.n, np.int32)

    def assign(self, centers):
        self.labels[:] = self.space.all_distances(centers).argmin(axis=1)
        return self.labels


class MedianUpdater(Updater):
    def __init__(self, space, centers):
        self.space = space
        self.centers = centers
        self.labels = np.full(space.data.n, -1)

    @property
    def sizes(self):
        return np.bincount(self.labels, minlength=self.centers.k)

    weights = sizes  # these rows have no weights

    def follow(self, labels):
        moved = np.count_nonzero(labels != self.labels)
        self.labels = labels.copy()
        return moved

    def update_centers(self):
        old = self.centers.export()
        before, _ = self.space.cluster_inertias(self.centers, self.labels)
        for j in np.flatnonzero(self.sizes):
            self.centers.values[j] = np.median(self.space.rows[self.labels == j], axis=0)
        after, _ = self.space.cluster_inertias(self.centers, self.labels)
        shifts = np.square(self.centers.values - old).sum(axis=1)
        return Update(shifts, inertias=before, scatters=after)


class ManhattanSpace(Space):
    @property
    def rows(self):
        return self.data.take(np.arange(self.data.n))

    def centers(self, matrix, scale):
        return DenseCenters(matrix, scale, self.data.metric, self.data.team)

    def assigner(self, plan):
        return NearestAssigner(self)

    def updater(self, centers, plan):
        return MedianUpdater(self, centers)

    def seeding(self, k, trials=None):
        return PlainSeeding(self.data, k)

    def all_distances(self, centers):
        return cdist(self.rows, centers.values, "cityblock")

    def own_distances(self, centers, labels):
        return np.abs(self.rows - centers.values[labels]).sum(axis=1)

    def cluster_inertias(self, centers, labels):
        inertias = np.bincount(labels, self.own_distances(centers, labels), centers.k)
        return inertias, np.bincount(labels, minlength=centers.k)


def k_medians(X, k, random_state, init="k-means++", restarts=1, max_iter=100, tol=0):
    data = Dataset.of(DenseLayout(X, Team()), ManhattanSpace)
    return fit_kmeans(data, Settings(k, init, restarts, max_iter, tol, "auto", random_state))


@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_a_run_ends_at_the_medians_of_the_rows_that_are_nearest_by_manhattan(init):
    X = noise(500, 5) ** 3
    run = k_medians(X, 6, np.random.RandomState(0), init)
    distances = cdist(X, run.centers, "cityblock")
    assert run.reason == "labels"
    assert np.array_equal(run.labels, distances.argmin(axis=1))
    assert np.array_equal(run.centers, [np.median(X[run.labels == j], axis=0) for j in range(6)])
    assert run.inertias.sum() == pytest.approx(distances.min(axis=1).sum())


def test_a_tolerance_ends_a_run_sooner():
    X = noise(2000, 3)
    whole = k_medians(X, 8, np.random.RandomState(0))
    early = k_medians(X, 8, np.random.RandomState(0), tol=0.01)
    assert early.reason == "tolerance"
    assert len(early.history) < len(whole.history)
    assert early.history[-1].shift <= 0.01 * X.var(axis=0).mean()


def test_restarts_keep_the_best_run():
    X = noise(300, 4)
    shared = np.random.RandomState(0)
    singles = [k_medians(X, 8, shared).inertias.sum() for _ in range(6)]
    best = k_medians(X, 8, np.random.RandomState(0), restarts=6)
    assert best.inertias.sum() == min(singles) < singles[0]


def test_seeding_finds_a_lone_far_row():
    X = np.vstack([noise(200, 2), [[1e6, 0]]])
    run = k_medians(X, 2, np.random.RandomState(0), max_iter=1)
    assert sorted(run.sizes) == [1, 200]


def test_an_empty_cluster_gets_the_row_that_is_farthest_by_manhattan():
    X, _, centers = blobs(200, 2, 1)
    diagonal = centers[0] + [30, 30]  # it is nearer than the next by the Euclidean distance
    straight = centers[0] + [-50, 0]
    start = np.array([centers[0], [1e4, 1e4]])
    X = np.vstack([X, diagonal, straight])
    run = k_medians(X, 2, np.random.RandomState(0), lambda *_: start, max_iter=1)
    assert np.array_equal(run.centers[1], diagonal)
