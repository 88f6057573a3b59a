"""A shard: some rows with their centers, and the parts that label and sum them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer, check_centers
from fleetmeans.engine.fit.compiled_loop import as_iteration, run_compiled_loop
from fleetmeans.engine.fit.lloyd import NOTHING_AHEAD, Ahead, Shards
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.parts.updater import Update
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.update.refill import (
    Farthest,
    Labeling,
    Refilled,
    farthest_rows,
    fill_empty_centers,
    refill,
)
from fleetmeans_kernels.runtime.jit import Array


class Parts(NamedTuple):
    """How a shard is made. Its space provides whatever is not given here."""

    #: Lays out the centers and plans their run.
    placer: Placer
    #: Makes another assigner than the space's own.
    assigner: Callable[[Dataset, Plan], Assigner] | None = None
    #: Whether the shard keeps its buffers after a run, for `start_over`.
    reused: bool = False


class _Loan(NamedTuple):
    """Rows that are *lent* to empty clusters: summed there for one update, though labels stay."""

    lent: Farthest  # their numbers (`rows`), `labels`, and squared `distances` from their centers
    clusters: Array  # the empty cluster in which each of the rows is summed


def label_rows(data: Dataset, matrix: Matrix) -> Labeling:
    """Return the rows' labels for the centers in `matrix`, and each cluster's inertia and size."""
    space = data.space
    # Unlike `place`, this may give sparse centers a float16 screen, which only an assigner reads.
    centers = space.place_for_labeling(matrix)
    labels = space.nearest_centers(centers)
    return Labeling(matrix, labels, *space.cluster_inertias(centers, labels))


def _farthest_from(data: Dataset, result: Labeling, count: int) -> Farthest:
    """Return up to `count` rows that are farthest from their own centers in `result`."""
    assert result.labels is not None
    return farthest_rows(data, data.space.place(result.centers), result.labels, count)


def without_empty_centers(data: Dataset, result: Labeling) -> Labeling:
    """Return `result` with its empty clusters' centers moved onto far rows, while such remain."""
    label = functools.partial(label_rows, data)
    farthest = functools.partial(_farthest_from, data)
    return fill_empty_centers(result, label, farthest)


class Shard(Shards):
    """One run's state for the rows in this process, with the steps that the driver calls."""

    def __init__(self, data: Dataset, start: Matrix, parts: Parts) -> None:
        self.data = data
        self._parts = parts
        self.idle_inertia = data.idle_inertia
        self._loan: _Loan | None = None
        #: `Update.scatters` of the last update. A run has none only if every row is on its center.
        self.scatters = np.zeros(start.shape[0])
        self._open(start)

    def _open(self, start: Matrix) -> None:
        """Make the centers, the assigner and the updater for a start."""
        space = self.data.space
        parts = self._parts
        self.centers, plan = parts.placer.place(self.data, start)
        self.assigner = parts.assigner(self.data, plan) if parts.assigner else space.assigner(plan)
        self.updater = space.updater(self.centers, plan)
        #: The labels from before an update made new parts. The next assignment resets it to None.
        self._earlier_labels: Array | None = None

    def start_over(self, start: Matrix) -> None:
        """Begin another run at `start`, in the present buffers if they suit it."""
        self._loan = None
        self._earlier_labels = None
        checked = check_centers(self.data, start, self.centers.metric)
        can_start_over = self.assigner.can_start_over and self.updater.can_start_over
        if can_start_over and checked.scale == self.centers.scale:
            self.assigner.start_over()
            self.updater.start_over(checked.matrix)
        else:
            self._open(start)

    def run_ahead(self, most: int, ceiling: float) -> Ahead:
        """Do up to `most` iterations in compiled code, while the driver has nothing to decide.

        It must once few rows move, a cluster is empty, or the summed squared shift is at most
        `ceiling`. Returns the whole iterations, and the results of `assign` and `update_centers`
        for the next one, each None if that has not run. Nothing runs while rows are lent, just
        after new parts were made, or if a part has no compiled job.
        """
        if self._loan or self._earlier_labels is not None or not most:
            return NOTHING_AHEAD
        assigning = self.assigner.compiled(self.centers)
        if assigning is None:
            return NOTHING_AHEAD
        updating = self.updater.compiled(self.assigner.labels)
        if updating is None:
            return NOTHING_AHEAD
        progress = run_compiled_loop(assigning, updating, most, ceiling)
        pairs = self.data.n * self.centers.k
        iterations = [as_iteration(row, pairs, self.idle_inertia) for row in progress.log]
        if not progress.has_assigned:
            return Ahead(iterations, None, None)
        finish_pass = assigning.finish
        del assigning  # so that a scan that has given up is freed before the next is made
        labels = finish_pass()  # repeats the pass if it has given up
        if progress.has_moved:  # the rows have been moved between the clusters' sums already
            moved, _, _ = updating.move.counts
        else:
            moved = self.updater.follow(labels)
        assigned = self._after_assignment(labels, moved)
        updated = self._after_update(updating.finish()) if progress.has_updated else None
        return Ahead(iterations, assigned, updated)

    @property
    def sizes(self) -> Array:
        """The rows of positive weight in each cluster's sum."""
        return self.updater.sizes

    @property
    def weights(self) -> Array:
        """The weight in each cluster's sum, or ones just after an update has made new parts."""
        if self._earlier_labels is not None:  # the updater is new, and has no rows yet
            return np.ones(self.centers.k)
        return self.updater.weights

    def assign(self) -> tuple[int, float]:
        """Label and sum the rows. Return how many moved, and the share of distances skipped."""
        labels = self.assigner.assign(self.centers)
        return self._after_assignment(labels, self.updater.follow(labels))

    def _after_assignment(self, labels: Array, moved: int) -> tuple[int, float]:
        """Return the result of `assign`, given how many rows the updater has moved."""
        self.assigner.note_moves(moved)
        if self._loan:  # the updater had the lent rows in other clusters than their labels named
            lent, clusters = self._loan
            new_labels = labels[lent.rows]
            moved -= int(np.count_nonzero(new_labels != clusters))
            moved += int(np.count_nonzero(new_labels != lent.labels))
        if self._earlier_labels is not None:  # the updater was new, and had no rows
            moved = int(np.count_nonzero(labels != self._earlier_labels))
        self._loan = None
        self._earlier_labels = None
        return moved, 1 - self.assigner.share

    def farthest(self, count: int) -> Farthest:
        """Return up to `count` rows that are farthest from their centers."""
        return farthest_rows(self.data, self.centers, self.assigner.labels, count)

    def lend(self, rows: Farthest, clusters: Array) -> None:
        """Sum each of `rows` in the matching one of the empty `clusters`, until the next pass."""
        self._loan = _Loan(rows, clusters)
        labels = self.assigner.labels.copy()
        labels[rows.rows] = clusters
        self.updater.follow(labels)

    def refill(self) -> Refilled:
        """Lend far rows to the empty clusters, and return "lent".

        Returns "full" if none is empty, and "futile" if every row is on its center already.
        """
        return refill(self)

    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return their summed squared shift, and the inertia before.

        That inertia leaves out the idle rows.
        """
        return self._after_update(self.updater.update_centers())

    def _after_update(self, update: Update) -> tuple[float, float]:
        """Return the result of `update_centers`, given what the updater has done."""
        self.scatters = update.scatters
        if update.replacement is not None:  # new centers that could not be written in place
            labels = self.assigner.labels
            self._open(update.replacement)
            self.assigner.labels[:] = labels
            self._earlier_labels = labels
        # Both are added up in order, as the compiled loop does it, so that the bits are the same.
        shift = update.shifts.cumsum()[-1]
        inertia = update.inertias.cumsum()[-1]
        if self._loan:  # a lent row counts with its distance from the center that its label names
            lent, clusters = self._loan
            errors = self.data.part(lent.rows).weighted(lent.distances.copy())
            inertia = np.delete(update.inertias, clusters).sum() + errors.sum()
        return float(shift), max(float(inertia), 0.0)

    def spread(self) -> float | None:
        """Return the rows' mean squared distance from their mean, if the last update tells it."""
        return None if self._loan else self.updater.known_spread()

    def export(self) -> Matrix:
        """Return a copy of the centers, as an array or as CSR."""
        return self.centers.export()

    def finish(self, relabel: bool) -> Labeling:
        """Return the final centers and labels, and each cluster's inertia and size.

        `relabel` says that the centers have moved since the last `assign`. Centers without rows are
        moved onto far rows. Unless the shard is `reused`, it loses its assigner and its updater.
        """
        relabel |= self.updater.settle()  # true if settling may have moved the centers
        self.assigner.expect_last_pass()
        labels = self.assigner.assign(self.centers) if relabel else self.assigner.labels
        # The clusters' inertias and sizes, or None if the sums cannot tell them.
        totals = None if self._loan else self.updater.known_inertias(labels)
        if self._parts.reused:
            labels = labels.copy()
        else:
            del self.updater, self.assigner  # makes room for the export
        totals = totals or self.data.space.cluster_inertias(self.centers, labels)
        return without_empty_centers(self.data, Labeling(self.centers.export(), labels, *totals))
