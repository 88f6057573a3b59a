"""The driver: the one loop of K-Means, with scikit-learn's stopping rules, and its restarts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans_kernels.runtime.jit import Array

#: Two distributed runs whose inertias differ by less than this share count as one partition.
MERGED_ROUNDING = 1e-10
#: The mean square of the clusters' inertias over their squared mean, beyond which a start was poor.
UNEVEN = 2.5

Reason = Literal["labels", "tolerance", "max_iter", "observer"]


class Iteration(NamedTuple):
    """What one iteration did."""

    inertia: float  # with the new labels and the old centers
    moved: int
    shift: float
    skipped: float  # the share of the n * k distances that was never looked at


class Run(NamedTuple):
    """The result of iterating from one start. The first four are a `Labeling`."""

    centers: Matrix
    labels: Array | None
    inertias: Array
    sizes: Array
    history: list[Iteration]
    reason: Reason


def are_even(inertias: Array) -> bool:
    """Tell whether clusters have like inertias. They have not if the start missed far rows."""
    shares = inertias / (inertias.sum() or 1)
    return bool(len(shares) * (shares @ shares) <= UNEVEN)


class Ahead(NamedTuple):
    """What compiled code has done of a run."""

    iterations: list[Iteration]  # those that it has completed
    assigned: tuple[int, float] | None  # the result of the next one's `assign`, if that is done
    updated: tuple[float, float] | None  # the result of its `update_centers`, if that is done too


NOTHING_AHEAD = Ahead([], None, None)


class Shards(ABC):
    """What the driver needs of the rows, wherever they are."""

    #: The inertia of rows that no center can serve.
    idle_inertia: float

    @property
    @abstractmethod
    def weights(self) -> Array:
        """The weight in each cluster's sum."""

    def run_ahead(self, most: int, ceiling: float) -> Ahead:
        """Do up to `most` iterations that move rows, refill nothing and shift over the ceiling."""
        return NOTHING_AHEAD

    def spread(self) -> float | None:
        """Return the rows' mean squared distance from their mean, if the last update tells it."""
        return None

    @abstractmethod
    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""

    @abstractmethod
    def refill(self) -> Refilled:
        """Give the empty clusters rows for the next update."""

    @abstractmethod
    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return their squared shift, and the inertia before."""

    @abstractmethod
    def export(self) -> Matrix:
        """Return a copy of the centers."""

    @abstractmethod
    def finish(self, relabel: bool) -> Labeling:
        """Return the result, labeling the rows once more if the centers have moved."""


def iterate(
    shards: Shards, max_iter: int, tolerance: Tolerance, observer: Observer = SILENT
) -> Run:
    """Alternate assignment and update until the labels or the centers settle."""
    history: list[Iteration] = []
    reason: Reason | None = None
    while reason is None:
        ahead = NOTHING_AHEAD
        if not observer.watches:
            ahead = shards.run_ahead(max_iter - 1 - len(history), tolerance.ceiling)
        history += ahead.iterations
        observer.step_begins()
        moved, skipped = ahead.assigned or shards.assign()
        refilled = "full" if ahead.updated else shards.refill()
        if refilled == "futile":
            shift = 0.0
            inertia = 0.0
        else:
            shift, inertia = ahead.updated or shards.update_centers()
        earlier = history[-1].inertia - shards.idle_inertia if history else math.inf
        history.append(Iteration(inertia + shards.idle_inertia, moved, shift, skipped))
        observer.iterated(len(history) - 1, history[-1], shards.export)
        if observer.stopped:
            reason = "observer"
        elif refilled != "lent" and moved == 0:
            reason = "labels"
        elif refilled != "lent" and tolerance.covers(
            shift, (earlier, inertia), shards.weights, shards.export, shards.spread
        ):
            reason = "tolerance"
        elif len(history) == max_iter:
            reason = "max_iter"
    observer.run_ended(history, reason, lambda: tolerance.limit)
    return Run(*shards.finish(relabel=history[-1].shift > 0), history, reason)


def same_partition(labels: Array, others: Array, k: int) -> bool:
    """Tell whether two labelings differ at most in the clusters' numbers."""
    renamed = np.zeros(k, others.dtype)
    renamed[labels] = others
    return bool((renamed[labels] == others).all())


def _improves(run: Run, best: Run) -> bool:
    inertia = run.inertias.sum()
    least = best.inertias.sum()
    if run.labels is None or best.labels is None:  # there, rounding must not tell twins apart
        return bool(inertia < least * (1 - MERGED_ROUNDING))
    return bool(inertia < least) and not same_partition(run.labels, best.labels, len(run.sizes))


def best_run(runs: Iterable[Run]) -> Run:
    """Return the best of some restarts. A later one needs less inertia and a new partition."""
    best = None
    for run in runs:
        if best is None or _improves(run, best):
            best = run
        if run.reason == "observer":
            break
    assert best is not None
    return best
