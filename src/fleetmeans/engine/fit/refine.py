"""Leaving a poor optimum by breathing (Fritzke, "Breathing K-Means", 2020).

A *breath* has two halves. Breathing in adds centers to the clusters with the most inertia.
Breathing out removes as many centers where they are least needed. K-Means runs after each half.
Breaths that do not help make later ones add fewer centers.
"""

import math
from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: The centers that the first breath adds.
DEPTH = 5
#: After this many breaths have failed, the next ones add one center fewer.
TRIES = 2
#: A breath has failed unless it lowers the best inertia by this share.
GAIN = 1e-4


def _breathe_in(data: Dataset, run: Run, depth: int, random_state: np.random.RandomState) -> Matrix:
    """Return the centers, and a random row of each of the `depth` clusters with most inertia.

    A cluster without any inertia gives no row, and no row of weight zero is drawn.
    """
    assert run.labels is not None
    labels = run.labels if data.weights is None else np.where(data.weights > 0, run.labels, -1)
    worst = np.argsort(-run.inertias, kind="stable")[:depth]
    members = [np.flatnonzero(labels == j) for j in worst[run.inertias[worst] > 0]]
    rows = np.array([some[random_state.randint(len(some))] for some in members], int)
    return stack_rows([run.centers, data.take(rows)])


def _utilities(data: Dataset, run: Run) -> Array:
    """Return for each center the inertia that it would add if its rows went to their next nearest.

    These only rank the centers, so they do not need the reference distances of `Space.nearest`,
    which take longer for sparse rows and three times the memory.
    """
    assert run.labels is not None
    centers = data.space.place(run.centers)
    losses = np.empty(data.n)
    for rows, distances in distance_slabs(data, centers):
        own_center = (np.arange(len(rows)), run.labels[rows])
        nearest = distances[own_center].astype(np.float64)
        distances[own_center] = np.inf
        second = distances.min(axis=1).astype(np.float64)
        # The distances are as users see them, and `squared` turns them into costs.
        losses[rows] = data.metric.squared(second) - data.metric.squared(nearest)
    return np.bincount(run.labels, data.weighted(losses), centers.k)


def _breathe_out(data: Dataset, run: Run, k: int) -> Matrix:
    """Return k of a run's centers, without the least useful ones.

    Two centers side by side each make the other look useless, so removing one protects its nearest.
    """
    count = run.centers.shape[0]
    excess = count - k
    # Each removal protects one center, so twice as many candidates are enough.
    candidates = _utilities(data, run).argsort(kind="stable")[: 2 * excess]
    space = read_dataset(run.centers, None, data.team, data.metric).space
    distances = space.all_distances(space.place(run.centers[candidates]))
    protected = set()
    removed: list[int] = []
    # `gaps` has the distance from center j to every center.
    for j, gaps in zip(candidates, distances.T, strict=True):
        if j not in protected and len(removed) < excess:
            removed.append(j)
            gaps[removed] = np.inf
            protected.add(gaps.argmin())
    return run.centers[np.delete(np.arange(count), removed)]


def refine(
    data: Dataset, best: Run, run_from: Callable[[Matrix], Run], random_state: np.random.RandomState
) -> Run:
    """Return the run of least inertia among `best` and those that end a breath, with k centers.

    A run with the added centers is never returned. `run_from` runs K-Means from given centers.
    Breaths go on until too many have failed, no inertia is left, or the observer stops a run.
    """
    k = len(best.inertias)
    # `members` counts the rows of positive weight, beyond which no centers can be added.
    failures_left = TRIES * min(DEPTH, k, data.members - k)
    latest = best
    while failures_left > 0 and k > 1 and best.inertias.any():
        depth = math.ceil(failures_left / TRIES)
        latest = run_from(_breathe_in(data, latest, depth, random_state))
        if latest.reason == "observer":
            break
        latest = run_from(_breathe_out(data, latest, k))
        if latest.inertias.sum() >= (1 - GAIN) * best.inertias.sum():
            failures_left -= 1
        best = min(best, latest, key=lambda run: run.inertias.sum())
        if latest.reason == "observer":
            break
    return best
