"""The driver: the one loop of K-Means, with scikit-learn's stopping rules, and its restarts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import numpy as np

from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans_kernels.runtime.jit import Array

#: Two distributed runs whose inertias differ by less than this share count as one partition.
MERGED_ROUNDING = 1e-10
#: The clusters' inertias are even while mean(inertia^2) / mean(inertia)^2 is at most this.
UNEVEN = 2.5

#: Why a run has ended: no label changed, the shift was within the tolerance, the iterations ran
#: out, or the observer asked for it.
Reason = Literal["labels", "tolerance", "max_iter", "observer"]


class Iteration(NamedTuple):
    """What one iteration did."""

    inertia: float  # with the new labels and the old centers
    moved: int  # the rows whose label changed
    shift: float  # the sum of the squared distances that the centers moved
    skipped: float  # the share of the n * k distances that was never looked at


class Run(NamedTuple):
    """The result of iterating from one start. `Shards.finish` gives the first four fields."""

    centers: Matrix
    labels: Array | None  # None if the rows are in blocks, which keep their own labels
    inertias: Array  # of each cluster
    sizes: Array  # the rows of positive weight in each cluster
    history: list[Iteration]
    reason: Reason


def are_even(inertias: Array) -> bool:
    """Tell whether the clusters' inertias are about equal.

    They are not if the start has missed some far rows, which then dominate one cluster's inertia.
    """
    shares = inertias / (inertias.sum() or 1)
    return bool(len(shares) * (shares @ shares) <= UNEVEN)


class Ahead(NamedTuple):
    """What `Shards.run_ahead` has done: some whole iterations, and perhaps part of the next."""

    iterations: list[Iteration]
    assigned: tuple[int, float] | None  # the next iteration's result of `assign`, if that has run
    updated: tuple[float, float] | None  # its result of `update_centers`, if that has run too


NOTHING_AHEAD = Ahead([], None, None)


class Shards(ABC):
    """What the driver needs of all rows of a run, in this process or elsewhere."""

    #: The inertia of the rows that are in no cluster's sum: zero rows under the cosine metric.
    idle_inertia: float

    @property
    @abstractmethod
    def weights(self) -> Array:
        """The weight in each cluster's sum."""

    def run_ahead(self, most: int, ceiling: float) -> Ahead:
        """Do up to `most` iterations in compiled code, while the driver has nothing to decide.

        It must decide once no row moves, a cluster is empty, or the shift is at most `ceiling`.
        """
        return NOTHING_AHEAD

    def spread(self) -> float | None:
        """Return the rows' mean squared distance from their mean, if the last update tells it."""
        return None

    @abstractmethod
    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""

    @abstractmethod
    def refill(self) -> Refilled:
        """Lend far rows to the empty clusters for the next update, and return "lent".

        Returns "full" if none is empty, and "futile" if every row is on its center already.
        """

    @abstractmethod
    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return their summed squared shift, and the inertia before.

        That inertia leaves out `idle_inertia`.
        """

    @abstractmethod
    def export(self) -> Matrix:
        """Return a copy of the centers."""

    @abstractmethod
    def finish(self, relabel: bool) -> Labeling:
        """Return the final centers and labels, and each cluster's inertia and size.

        `relabel` says that the centers have moved since the last `assign`.
        """


def iterate(
    shards: Shards, max_iter: int, tolerance: Tolerance, observer: Observer = SILENT
) -> Run:
    """Alternate assignment and update until there is a `Reason` to end.

    `tolerance.covers` tells whether a shift is small enough to stop at. It covers none above
    `tolerance.ceiling`, which is a cheap upper bound on its `limit`.
    """
    history: list[Iteration] = []
    reason: Reason | None = None
    while reason is None:
        ahead = NOTHING_AHEAD
        if not observer.watches:  # it need not hear of each iteration. The last is always done here
            ahead = shards.run_ahead(max_iter - 1 - len(history), tolerance.ceiling)
        history += ahead.iterations
        observer.step_begins()
        moved, skipped = ahead.assigned or shards.assign()
        refilled = "full" if ahead.updated else shards.refill()
        if refilled == "futile":  # every row is on its center
            shift = 0.0
            inertia = 0.0
        else:
            shift, inertia = ahead.updated or shards.update_centers()
        earlier_inertia = history[-1].inertia - shards.idle_inertia if history else math.inf
        history.append(Iteration(inertia + shards.idle_inertia, moved, shift, skipped))
        observer.iterated(len(history) - 1, history[-1], shards.export)
        may_converge = refilled != "lent"  # a refilled cluster has yet to win rows of its own
        if observer.stopped:
            reason = "observer"
        elif may_converge and moved == 0:
            reason = "labels"
        elif may_converge and tolerance.covers(
            shift, (earlier_inertia, inertia), shards.weights, shards.export, shards.spread
        ):
            reason = "tolerance"
        elif len(history) == max_iter:
            reason = "max_iter"
    observer.run_ended(history, reason, lambda: tolerance.limit)
    result = shards.finish(relabel=history[-1].shift > 0)
    return Run(*result, history, reason)


def same_partition(labels: Array, others: Array, k: int) -> bool:
    """Tell whether the rows of each of the k clusters of `labels` share one label in `others`."""
    renamed = np.zeros(k, others.dtype)
    renamed[labels] = others
    return bool((renamed[labels] == others).all())


def _improves(run: Run, best: Run) -> bool:
    """Tell whether `run` has less inertia than `best`, and joins rows that `best` keeps apart.

    So a renumbering of `best` is no improvement. Nor is a run that only splits clusters of `best`,
    which is possible if `best` has an empty one: `same_partition` tests one direction.
    """
    inertia = run.inertias.sum()
    least = best.inertias.sum()
    if run.labels is None or best.labels is None:  # only the inertias can be compared
        return bool(inertia < least * (1 - MERGED_ROUNDING))
    return bool(inertia < least) and not same_partition(run.labels, best.labels, len(run.sizes))


def best_run(runs: Iterable[Run]) -> Run:
    """Return the best run: the first, replaced in turn by each later one that `_improves` on it.

    No further run is taken from `runs` after one that the observer has stopped.
    """
    best = None
    for run in runs:
        if best is None or _improves(run, best):
            best = run
        if run.reason == "observer":
            break
    assert best is not None
    return best


def run_restarts(
    new_shards: Callable[[], Shards],
    restarts: int,
    max_iter: int,
    tolerance: Tolerance,
    observer: Observer = SILENT,
    announces: bool = True,
) -> Run:
    """Iterate from `restarts` starts, one after another, and return the best run.

    `new_shards` returns the rows with their centers at a new start. With `announces=False` the
    observer gets no `run_started`, which suits runs that are part of a larger step.
    """

    def run_once() -> Run:
        shards = new_shards()
        if announces:
            observer.run_started()
        return iterate(shards, max_iter, tolerance, observer)

    return best_run(run_once() for _ in range(restarts))
