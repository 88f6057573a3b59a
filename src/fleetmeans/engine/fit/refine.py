"""Leaving a poor optimum by breathing (Fritzke, "Breathing K-Means", 2020).

Breathing in adds centers where the error is largest; breathing out removes as many where they are
least needed. K-Means runs after each. Breaths that do not help make later ones shallower.
"""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: Centers in the first breath.
DEPTH = 5
#: Breaths that may fail at each depth.
TRIES = 2
#: The share by which a breath must lower the inertia to keep its depth.
GAIN = 1e-4


def _breathe_in(data: Dataset, run: Run, depth: int, random_state: np.random.RandomState) -> Matrix:
    """Return the centers and a random member of each of the clusters with the most inertia."""
    assert run.labels is not None
    labels = run.labels if data.weights is None else np.where(data.weights > 0, run.labels, -1)
    worst = np.argsort(-run.inertias, kind="stable")[:depth]
    members = [np.flatnonzero(labels == j) for j in worst[run.inertias[worst] > 0]]
    rows = np.array([some[random_state.randint(len(some))] for some in members], int)
    return stack_rows([run.centers, data.take(rows)])


def _utilities(data: Dataset, run: Run) -> Array:
    """Return by how much the inertia would rise without each center."""
    assert run.labels is not None
    centers = data.space.place(run.centers)
    losses = np.empty(data.n)
    for rows, slab in distance_slabs(data, centers):
        own = np.arange(len(rows)), run.labels[rows]
        nearest = slab[own].astype(np.float64)
        slab[own] = np.inf
        second = slab.min(axis=1).astype(np.float64)
        losses[rows] = data.metric.squared(second) - data.metric.squared(nearest)
    return np.bincount(run.labels, data.weighted(losses), centers.k)


def _breathe_out(data: Dataset, run: Run, k: int) -> Matrix:
    """Return the k most useful centers. Of two that are useless side by side, one stays."""
    as_rows = read_dataset(run.centers, None, data.team, data.metric)
    count = as_rows.n
    frozen = set()
    removed: list[int] = []
    # Each removal shields one neighbor, so twice as many candidates are enough.
    candidates = _utilities(data, run).argsort(kind="stable")[: 2 * (count - k)]
    for j, gaps in zip(
        candidates,
        as_rows.space.all_distances(as_rows.space.place(run.centers[candidates])).T,
        strict=True,
    ):
        if j not in frozen and len(removed) < count - k:
            removed.append(j)
            gaps[removed] = np.inf
            frozen.add(gaps.argmin())
    return run.centers[np.delete(np.arange(count), removed)]


def refine(
    data: Dataset, best: Run, run_from: Callable[[Matrix], Run], random_state: np.random.RandomState
) -> Run:
    """Return a run that is no worse than `best`."""
    k = len(best.inertias)
    credit = TRIES * min(DEPTH, k, data.members - k)
    latest = best
    while credit > 0 and k > 1 and best.inertias.any():
        latest = run_from(_breathe_in(data, latest, -(-credit // TRIES), random_state))
        if latest.reason == "observer":
            break
        latest = run_from(_breathe_out(data, latest, k))
        if latest.inertias.sum() >= (1 - GAIN) * best.inertias.sum():
            credit -= 1
        best = min(best, latest, key=lambda run: run.inertias.sum())
        if latest.reason == "observer":
            break
    return best
