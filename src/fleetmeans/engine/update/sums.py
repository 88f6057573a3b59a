"""The updater of K-Means. It keeps each cluster's sum up to date by the rows that move."""

from abc import abstractmethod

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.parts.updater import CompiledUpdate, Update, Updater
from fleetmeans.engine.plan.plans import Plan
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.update.ledger import (
    COUNT,
    DOUBTFUL_SHARE,
    INERTIA,
    NEW_INERTIA,
    REPORT,
    SCATTER,
    SHIFT,
    SQUARE,
    SQUARE_LEFT,
    WEIGHT,
)

#: The sums give the inertia only if it is at least this share of the squares that have passed
#: through them.
TRUSTED = 2.0**-6
#: Measuring one row that has moved costs as much as reading this many rows in order.
MOVED_ROW_READS = 4


class SumUpdater(Updater):
    """The sums of some rows by cluster.

    A subclass binds two jobs: one moves rows between the sums, and one turns the sums into centers.

    The `ledger` has a row for each cluster: its COUNT of rows, its WEIGHT, as SQUARE the weighted
    squared distances of its rows from the point that it is summed about, and as SQUARE_LEFT those
    of the rows that have left. An update fills the `report`, with a column for each cluster: the
    center's squared SHIFT, and the inertia to the old center (INERTIA), to the mean (SCATTER) and
    to the new center as it is stored (NEW_INERTIA, or NaN if that is not known).
    """

    #: (k, LEDGER): the clusters' counts and weights, and what measures their rounding.
    ledger: Array
    #: What it costs to select some rows, in values that could be read in that time.
    selecting_values = 0

    def __init__(self, data: Dataset, centers: Centers, plan: Plan | None) -> None:
        self.data = data
        self._centers = centers
        is_allowed = plan is not None and plan.allows("inertia_from_sums")
        #: Whether inertias may come from the sums. Under the cosine metric they may not.
        self._tells_inertia = is_allowed and not centers.metric.scales_rows
        #: Whether the report's NEW_INERTIA row has each cluster's inertia to its present center.
        self._knows_inertias = False
        self.report = np.empty((REPORT, centers.k))
        #: The cluster that each row is summed in, or -1.
        self.counted = np.full(data.n, -1, np.int32)
        #: The job that moves rows, and the array of labels that it is bound to.
        self._moving: BoundJob | None = None
        self._bound_labels: Array | None = None

    @abstractmethod
    def _bind_moves(self, labels: Array) -> BoundJob:
        """Return a new job that moves each row from its `counted` cluster to its label's."""

    def _move_job(self, labels: Array) -> BoundJob:
        """Return the job that moves the rows to the clusters in `labels`, and counts them."""
        self._knows_inertias = False
        if self._moving is None or self._bound_labels is not labels:
            self._moving = self._bind_moves(labels)
            self._bound_labels = labels
        return self._moving

    @abstractmethod
    def _update_job(self) -> BoundJob:
        """Return the job that replaces the centers with the means, unless it needs attention."""

    @abstractmethod
    def _attend(self, attention: int) -> Matrix | None:
        """Do what the update's job has left undone. `attention` is its code or count for that.

        Returns None if the new centers are in place, and else all of them, as the `replacement` of
        an `Update`. That happens if a sum has no direction under the cosine metric: its center is
        to stay, but a term table's lists have no room for its terms beside those of the sums. The
        shard then makes new parts for the returned centers, and keeps its labels.
        """

    @abstractmethod
    def _clear(self, clusters: Array) -> None:
        """Empty the sums of the flagged clusters."""

    @property
    def sizes(self) -> Array:
        """The number of rows of positive weight in each cluster."""
        return self.ledger[:, COUNT]

    @property
    def weights(self) -> Array:
        """The weight of the rows in each cluster."""
        return self.ledger[:, WEIGHT]

    def follow(self, labels: Array) -> int:
        """Move the rows to the sums of the clusters that `labels` names. Return how many moved."""
        return self._move_job(labels).run()

    def update_centers(self) -> Update:
        """Move each center to its cluster's mean. Return the squared shifts and the inertias."""
        self._update_job().run()
        return self._finish_update()

    def _finish_update(self) -> Update:
        """Complete an update whose job has run, and return what it did."""
        replacement = self._attend(self._update_job().attention)
        self._knows_inertias = self._tells_inertia
        report = self.report
        return Update(report[SHIFT], report[INERTIA], report[SCATTER], replacement)

    def compiled(self, labels: Array) -> CompiledUpdate:
        """Return `follow` for these labels and the update as jobs that compiled code can repeat."""
        move = self._move_job(labels)
        update = self._update_job()
        return CompiledUpdate(move, update, self.ledger, self.report, self._finish_update)

    def known_inertias(self, labels: Array) -> tuple[Array, Array] | None:
        """Return each cluster's inertia and size for `labels`, without reading all the rows.

        It corrects the last update's report by the rows whose labels have changed since. It returns
        None if that would save no time, or if the rounding in the sums may show in the result.
        """
        if not self._knows_inertias:
            return None
        data = self.data
        ledger = self.ledger
        new_inertias = self.report[NEW_INERTIA]
        rows = np.flatnonzero(labels != self.counted)
        saved_values = (data.n - MOVED_ROW_READS * len(rows)) * data.width
        if saved_values <= (self.selecting_values if len(rows) else 0):
            return None
        totals = np.array([new_inertias, self.sizes])
        if len(rows):
            moved = data.part(rows).space
            totals -= moved.cluster_inertias(self._centers, self.counted[rows])
            totals += moved.cluster_inertias(self._centers, labels[rows])
        inertias, sizes = totals
        passed = max(ledger[:, SQUARE].sum() + ledger[:, SQUARE_LEFT].sum(), new_inertias.sum())
        is_sure = inertias.sum() >= TRUSTED * passed and (inertias >= 0).all()
        return (inertias, sizes) if is_sure else None

    def _rebuild(self, clusters: Array) -> None:
        """Empty the sums of the clusters flagged in `clusters`, and add their rows anew."""
        labels = self.counted.copy()
        self._clear(clusters)
        self.counted[clusters[labels]] = -1
        self.follow(labels)

    def _remeasure(self) -> None:
        """Measure from the rows the inertias that a sparse update has left in doubt.

        It has found them by subtraction, which cannot be trusted below DOUBTFUL_SHARE of SQUARE.
        """
        report = self.report
        doubtful = report[SCATTER] < DOUBTFUL_SHARE * self.ledger[:, SQUARE]
        rows = np.flatnonzero(doubtful[self.counted])
        if not len(rows):
            return
        scatters, _ = self.data.part(rows).space.cluster_inertias(self._centers, self.counted[rows])
        report[SCATTER, doubtful] = scatters[doubtful]
        report[INERTIA] = report[SCATTER] + self.ledger[:, WEIGHT] * report[SHIFT]
        report[NEW_INERTIA] = np.where(np.isnan(report[NEW_INERTIA]), np.nan, report[SCATTER])
