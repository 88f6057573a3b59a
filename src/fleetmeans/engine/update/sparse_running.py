"""Mini-batch's centers for sparse rows, in a table that stays from batch to batch."""

import threading
import weakref
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.growing_table import GrowingCenters
from fleetmeans.engine.data.matrices import Matrix, replace_rows
from fleetmeans.engine.data.placing import HEADROOM, check_centers
from fleetmeans.engine.distance.distances import all_distances, cluster_inertias
from fleetmeans.engine.update.running_sums import RunningSums
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.sparse_running import PLACES_AHEAD, Undo, pull_sparse, zero_centers

#: Stored values may differ from the centers' own by this factor. Beyond it, the table starts over.
MOST_GROWTH = 2.0**30


class SparseRunningMeans:
    """Running means whose stored values are sums, and whose factors shrink them as a whole.

    `RunningMeans` describes the methods.
    """

    measures = False

    def __init__(self, batch: Dataset, start: Any, masses: Array) -> None:
        self.batch = batch
        self.masses = masses
        self._lock = threading.RLock()
        self._undo_places = np.empty(0, np.int64)
        self._undo_values = np.empty(0)
        means = start.means() if isinstance(start, RunningSums) else start
        checked = check_centers(batch, means.astype(np.float64, copy=False), batch.metric)
        self._scale = checked.scale
        if not (isinstance(start, RunningSums) and checked.matrix is means):
            start = RunningSums(checked.matrix, np.ones(len(masses)), np.float64)
        #: The centers at the start or at the last `settled`, and those at the one before.
        self._sums: RunningSums = start
        self._older: weakref.ref[RunningSums] | None = None
        self._lay_out(start.values(), start.factors)

    def _lay_out(self, values: Matrix, factors: Array) -> None:
        """Make a new table, whose centers are some values times factors."""
        self.centers = GrowingCenters(values, self._scale, self.batch)
        self.centers.largest = self.batch.reach
        self.centers.form.factor[: len(factors)] = factors
        if self.batch.metric.scales_rows:
            self._bring_to_length_one()

    def _bring_to_length_one(self) -> Array:
        """Set the factors for the cosine metric. Return the lengths that the centers have had."""
        form = self.centers.form
        k = self.centers.k
        stored = np.sqrt(np.maximum(form.square[0, :k] + form.square[1, :k], 0))
        lengths = stored * form.factor[:k]
        np.divide(1, stored, out=form.factor[:k], where=stored > 0)
        return lengths

    def take_over(self, batch: Dataset, start: Any, masses: Array) -> bool:
        centers = self.centers
        is_in_range = 1 / HEADROOM < centers.scale / screen_scale(batch.reach) < HEADROOM
        if not (start is self._sums and batch.metric is centers.metric and is_in_range):
            return False
        self.batch = batch
        self.masses = masses
        centers.team = batch.team
        centers.largest = max(batch.reach, centers.largest)
        return True

    def _clear(self, fresh: Array) -> None:
        centers = self.centers
        centers.list_terms()
        args = centers.form, centers.terms, fresh, np.flatnonzero(fresh)
        centers.team.run(zero_centers, len(centers.terms), *args, work=centers.work)
        centers.form.square[:, : centers.k][:, fresh] = 0

    def _empty_undo(self, rows: Dataset) -> Undo:
        """Return room for the entries of some rows, in the last pull's buffers if they have it."""
        starts = np.zeros(rows.n + 1, np.int64)
        np.cumsum(rows.lengths(), out=starts[1:])
        room = starts[-1] + PLACES_AHEAD
        if len(self._undo_values) < room:
            self._undo_places = np.empty(room + room // 4, np.int64)
            self._undo_values = np.empty(room + room // 4)
        self._undo_places[:room] = 0
        return Undo(starts, self._undo_places, self._undo_values)

    def _add_rows(self, rows: Dataset, labels: Array, worth: Array) -> None:
        """Add some rows to the stored values, and leave what they replace with the last sums."""
        undo = self._empty_undo(rows)
        if self._sums.is_in(self.centers):
            self._sums.undo = undo
        panels = -(-self.centers.k // LANES)
        work = tuning.SPARSE_MOVE(rows.n, rows.width)
        step = max(panels // (2 * rows.team.threads_for(work)), 1)
        arguments = rows.rows, self.centers.form, labels, worth, undo
        rows.team.run(pull_sparse, panels, *arguments, work=work, step=step)

    def _add_batch(self, labels: Array, worth: Array, fresh: Array) -> None:
        """Add the rows to the stored values, after emptying those of the `fresh` centers.

        What `settled` has given stays as it is, by an `Undo` or else by a copy.
        """
        batch = self.batch
        if older := self._older and self._older():
            older.detach()
        while not self.centers.reserve(batch, labels):
            self.centers = self.centers.grown(batch)
        is_whole = batch.n * batch.width <= tuning.SLAB_VALUES
        clears = fresh.any()
        if self._sums.is_in(self.centers) and (clears or self._sums.undo or not is_whole):
            self._sums.detach()
        if clears:
            self._clear(fresh)
        if is_whole:
            self._add_rows(batch, labels, worth)
            return
        for rows in batch.slabs():
            self._add_rows(batch.part(rows), labels[rows], worth)

    def pull(self, labels: Array) -> float:
        k = self.centers.k
        gained = np.bincount(labels, self.batch.weights, k)
        has_gained = gained > 0
        totals = self.masses + gained
        fresh = (self.masses == 0) & has_gained
        # What one stored unit is worth in a center's sum.
        worth = np.where(fresh, totals, self.centers.form.factor[:k] * self.masses)
        with self._lock:
            self._add_batch(labels, worth, fresh)
        factors = self.centers.form.factor[:k]
        np.divide(worth, totals, out=factors, where=has_gained)
        self.masses = totals
        if self.centers.metric.scales_rows:
            lengths = self._bring_to_length_one()
            np.multiply(totals, lengths, out=totals, where=has_gained)
            if len(lost := np.flatnonzero(has_gained & (lengths < NO_DIRECTION))):
                self.masses[lost] = 0
                self._lay_out(
                    replace_rows(self.export(), lost, self._sums.means()[lost]), np.ones(k)
                )
        factors = self.centers.form.factor
        if factors.min() * MOST_GROWTH < 1 or factors.max() > MOST_GROWTH:
            self._lay_out(self.export(), np.ones(k))
        return np.nan

    def pull_measuring(self, labels: Array, some: Array | None = None) -> tuple[Array, Array]:
        rows = np.arange(len(labels)) if some is None else np.flatnonzero(some[labels])
        if not len(rows):  # starved centers have taken them
            rows = np.arange(1)
        part = self.batch.part(rows)
        masses = self.masses.copy()
        before = cluster_inertias(part, self.centers, labels[rows])[0]
        self.pull(labels)
        # A center's squared shift is the fall in its rows' inertia over its old and new mass.
        falls = before - cluster_inertias(part, self.centers, labels[rows])[0]
        return before, falls / np.maximum(masses + self.masses, 1e-300)

    def distances_to(self, data: Dataset, some: Array) -> Array:
        return all_distances(data, self.centers)[:, some]

    def export(self) -> Matrix:
        return self.centers.export()

    def settled(self, dtype: Any) -> tuple[RunningSums, RunningSums]:
        centers = self.centers
        factors = centers.form.factor[: centers.k].copy()
        self._older = weakref.ref(self._sums)
        self._sums = RunningSums(centers, factors, dtype, centers.largest, self._lock)
        return self._sums, self._sums
