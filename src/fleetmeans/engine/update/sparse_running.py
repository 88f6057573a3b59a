"""Mini-batch's centers for sparse rows, in a table that stays from batch to batch."""

import threading
import weakref
from typing import Any, ClassVar

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.growing_table import GrowingCenters
from fleetmeans.engine.data.matrices import LEAST_DIVISOR, Matrix, replace_rows
from fleetmeans.engine.data.placing import check_centers, suits_scale
from fleetmeans.engine.parts.running_means import Labels
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.update.rounded_labels import labels_unless_close
from fleetmeans.engine.update.running_sums import RunningSums, means_of
from fleetmeans_kernels.data.centers import HIGH, LOW
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.sparse_running import OFFSETS_AHEAD, Undo, pull_sparse, zero_centers

#: Stored values may differ from the centers' own by this factor. Beyond it, the table starts over.
MOST_GROWTH = 2.0**30
#: A center's squares are summed anew once their sum has fallen to this share of its peak, since the
#: running sum keeps the peak's rounding.
CANCELED = 2.0**-20
#: The buffers of an `Undo` get one more entry for each this many, so that the next batch fits too.
ENTRIES_PER_SPARE = 4


class SparseRunningMeans:
    """Running means whose stored values are sums, and whose factors shrink them as a whole.

    Center j is its stored values times `centers.form.factor[j]`. The rows HIGH and LOW of
    `centers.form.square` add up to the sum of its squared stored values. `start` is a matrix of
    centers, or a `RunningSums`: a view of the centers at one time, which later pulls do not change.
    An `Undo` holds the values that a pull has written over. `scales_rows` means the cosine metric.
    """

    #: Whether `take_over` copies the new batch into the rows of the old one.
    copies_batches: ClassVar[bool] = False
    #: Whether the scan must estimate the rows' distances, since no pull measures them.
    needs_estimates: ClassVar[bool] = True
    #: Whether `pull` gives the batch's inertia.
    measures = False
    #: Whether a stream should keep these buffers for its next batch.
    is_worth_keeping = True

    def __init__(self, batch: Dataset, start: Any, masses: Array) -> None:
        self.batch = batch
        self.masses = masses
        self._space_type = batch.space_type
        self._lock = threading.RLock()
        self._undo_offsets = np.empty(0, np.int64)
        self._undo_values = np.empty(0)
        means = means_of(start)
        checked = check_centers(batch, means, batch.metric)
        self._scale = checked.scale
        # Stored values and factors are kept as they are, unless the check has made a new matrix.
        if not (isinstance(start, RunningSums) and checked.matrix is means):
            start = RunningSums(checked.matrix, np.ones(len(masses)), np.float64)
        #: The centers at the start, or at the last call of `rounded`.
        self._sums: RunningSums = start
        #: The `_sums` before those, for as long as anyone else holds them.
        self._older: weakref.ref[RunningSums] | None = None
        #: The size of the largest value in any batch so far.
        self._largest = max(batch.reach, start.largest)
        self._start_from(start.values(), start.factors)

    def _lay_out(self, values: Matrix, factors: Array) -> None:
        """Make a new table, in which center j is `values[j] * factors[j]`."""
        self.centers = GrowingCenters(values, self._scale, self.batch)
        self.centers.largest = self._largest
        self.centers.form.factor[: len(factors)] = factors
        #: The most that each center's sum of squares has been, as the pulls record it.
        self._peaks = np.zeros(len(factors))

    def _start_from(self, values: Matrix, factors: Array) -> None:
        """Call `_lay_out`, and bring the centers to length one if the metric is the cosine."""
        self._lay_out(values, factors)
        if self.batch.metric.scales_rows:
            self._bring_to_length_one()

    def _bring_to_length_one(self) -> Array:
        """Set the factors for the cosine metric. Return the lengths that the centers have had."""
        form = self.centers.form
        k = self.centers.k
        stored = np.sqrt(np.maximum(form.square[HIGH, :k] + form.square[LOW, :k], 0))
        lengths = stored * form.factor[:k]
        np.divide(1, stored, out=form.factor[:k], where=stored > 0)
        return lengths

    def release_batch(self) -> None:
        """Let go of the batch, whose rows are the user's own, until `take_over`."""
        del self.batch

    def take_over(self, batch: Dataset, start: Any, masses: Array) -> bool:
        """Go on with another batch and `masses`, if this table suits. Tell whether it does.

        `start` must be what `rounded` last returned, and the batch must fit the table's metric and
        scale.
        """
        centers = self.centers
        is_alike = batch.space_type is self._space_type and batch.metric is centers.metric
        if not (start is self._sums and is_alike and suits_scale(centers, batch)):
            return False
        self.batch = batch
        self.masses = masses
        centers.team = batch.team
        self._largest = max(batch.reach, self._largest)
        centers.largest = self._largest
        return True

    def _clear(self, fresh: Array) -> None:
        """Set the stored values of the centers flagged in `fresh` to zero."""
        centers = self.centers
        centers.list_terms()
        job = Job(centers.team, zero_centers, len(centers.terms), work=centers.work)
        job.run(centers.form, centers.terms, fresh, np.flatnonzero(fresh))
        centers.form.square[:, : centers.k][:, fresh] = 0
        self._peaks[fresh] = 0

    def _empty_undo(self, rows: Dataset) -> Undo:
        """Return room for the entries of some rows, in the last pull's buffers if they have it."""
        starts = np.zeros(rows.n + 1, np.int64)
        np.cumsum(rows.lengths(), out=starts[1:])
        room = starts[-1] + OFFSETS_AHEAD  # the kernel reads that far ahead, to prefetch
        if len(self._undo_values) < room:
            size = room + room // ENTRIES_PER_SPARE
            self._undo_offsets = np.empty(size, np.int64)
            self._undo_values = np.empty(size)
        self._undo_offsets[:room] = 0
        return Undo(starts, self._undo_offsets, self._undo_values)

    def _add_rows(self, rows: Dataset, labels: Array, worth: Array) -> None:
        """Add some rows to the stored values. `_sums` gets the `Undo` if it reads this table."""
        undo = self._empty_undo(rows)
        if self._sums.is_in(self.centers):
            self._sums.undo = undo
        panels = -(-self.centers.k // LANES)
        work = tuning.SPARSE_MOVE(rows.n, rows.width)
        step = max(panels // (2 * rows.team.threads_for(work)), 1)
        job = Job(rows.team, pull_sparse, panels, work=work, step=step)
        job.run(rows.rows, self.centers.form, labels, worth, undo, self._peaks)

    def _add_batch(self, labels: Array, worth: Array, fresh: Array) -> None:
        """Add the rows to the stored values, after emptying those of the `fresh` centers.

        Center j gains weight * row / `worth[j]` for each of its rows. The centers that `rounded`
        has returned stay as they are: the latest by an `Undo` where one is enough, and all others
        by a copy, which `detach` takes.
        """
        batch = self.batch
        older = None if self._older is None else self._older()
        if older is not None:
            older.detach()
        # Give the centers cells for their rows' terms, in a larger table if there is no room.
        while not self.centers.reserve(batch, labels):
            self.centers = self.centers.grown(batch)
        is_one_slab = batch.n * batch.width <= tuning.SLAB_VALUES
        clears = fresh.any()
        can_undo = is_one_slab and not clears and self._sums.undo is None
        if self._sums.is_in(self.centers) and not can_undo:
            self._sums.detach()
        if clears:
            self._clear(fresh)
        if is_one_slab:
            self._add_rows(batch, labels, worth)
            return
        for rows in batch.slabs():
            self._add_rows(batch.part(rows), labels[rows], worth)

    def pull(self, labels: Array) -> float:
        """Add the batch's rows to the centers that `labels` names, and update the masses.

        Returns NaN, since it does not measure the rows' inertia. A center is `fresh` if it gains
        its first mass, and then becomes the mean of its new rows alone.
        """
        k = self.centers.k
        gained = np.bincount(labels, self.batch.weights, k)
        has_gained = gained > 0
        totals = self.masses + gained
        fresh = (self.masses == 0) & has_gained
        # What a stored value is multiplied by to give the center's weighted sum.
        worth = np.where(fresh, totals, self.centers.form.factor[:k] * self.masses)
        with self._lock:
            self._add_batch(labels, worth, fresh)
        factors = self.centers.form.factor[:k]
        np.divide(worth, totals, out=factors, where=has_gained)
        self.masses = totals
        self._resum_if_canceled()
        if self.centers.metric.scales_rows:
            self._restore_directions(has_gained)
        self._rescale_if_far()
        return np.nan

    def _resum_if_canceled(self) -> None:
        """Lay the table out anew, which sums its squares, if one is below CANCELED of its peak."""
        centers = self.centers
        form = centers.form
        if (form.square[HIGH, : centers.k] < CANCELED * self._peaks).any():
            self._lay_out(centers.without_factors(form.values), form.factor[: centers.k])

    def _restore_directions(self, has_gained: Array) -> None:
        """Bring the centers to length one. One whose rows have canceled goes back to `_sums`."""
        lengths = self._bring_to_length_one()
        np.multiply(self.masses, lengths, out=self.masses, where=has_gained)
        lost = np.flatnonzero(has_gained & (lengths < NO_DIRECTION))
        if len(lost):
            self.masses[lost] = 0
            restored = replace_rows(self.export(), lost, self._sums.means()[lost])
            self._start_from(restored, np.ones(len(lengths)))

    def _rescale_if_far(self) -> None:
        """Lay the table out anew with factors of one, if a factor is beyond MOST_GROWTH."""
        factors = self.centers.form.factor
        if factors.min() * MOST_GROWTH < 1 or factors.max() > MOST_GROWTH:
            self._start_from(self.export(), np.ones(self.centers.k))

    def pull_measuring(self, labels: Array, some: Array | None = None) -> tuple[Array, Array]:
        """Pull, and return for each center its rows' inertia before, and its squared shift.

        If `some` centers are flagged, both mean nothing for the others. LEAST_DIVISOR only avoids 0
        / 0.
        """
        rows = np.arange(len(labels)) if some is None else np.flatnonzero(some[labels])
        if not len(rows):  # their rows have all gone to centers that start anew
            rows = np.arange(1)
        part = self.batch.part(rows)
        masses = self.masses.copy()
        before, _ = part.space.cluster_inertias(self.centers, labels[rows])
        self.pull(labels)
        after, _ = part.space.cluster_inertias(self.centers, labels[rows])
        # A center's squared shift is the fall in its rows' inertia over (old mass + new mass).
        return before, (before - after) / np.maximum(masses + self.masses, LEAST_DIVISOR)

    def distances_to(self, data: Dataset, some: Array) -> Array:
        """Return the distances, not squared, from the rows of `data` to the centers `some`."""
        return data.space.all_distances(self.centers)[:, some]

    def export(self) -> Matrix:
        """Return a copy of the centers, as float64 CSR."""
        return self.centers.export()

    def rounded(self, dtype: Any) -> tuple[RunningSums, RunningSums]:
        """Return the present centers twice: for users to see in `dtype`, and as the next start.

        One `RunningSums` serves as both, since it rounds only when it is exported.
        """
        centers = self.centers
        factors = centers.form.factor[: centers.k].copy()
        self._older = weakref.ref(self._sums)
        self._sums = RunningSums(centers, factors, dtype, centers.largest, self._lock)
        return self._sums, self._sums

    def label_by_rounded(self, data: Dataset, rounded: RunningSums) -> Labels:
        """Return the labels and the inertia of `data` for the centers as `rounded` exports them.

        Few rows are labeled by the present table, if rounding is sure to change nothing. Otherwise
        the rounded centers get a table of their own.
        """
        if data.n <= tuning.LAYOUT_ROWS + self.centers.k * data.d:  # too few to pay for a layout
            found = labels_unless_close(data, self.centers, rounded.dtype)
            if found:
                return found
        space = data.space
        centers = space.place_for_labeling(rounded.export())
        labels = space.nearest_centers(centers)
        return Labels(labels, space.inertia(centers, labels))
