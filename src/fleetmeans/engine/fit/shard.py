"""A shard: some rows with their packed copy, bounds, labels and sums. The driver sees only this."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.assign.scan import WorkCounts
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import Placer, place_movable
from fleetmeans.engine.distance.distances import cluster_inertias, own_distances
from fleetmeans.engine.update.label_means import new_updater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import COUNT, INERTIA, SETTLED, SHIFT, SQUARE, SQUARE_LEFT

#: A row within this share of a center's length is on it, but for the rounding of a mean.
MEAN_ROUNDING = 2.0**-44
#: The sums tell an inertia that is at least this share of the squares that they have seen.
TRUSTED = 2.0**-6
#: Measuring so many dense values is as quick as selecting the rows that moved.
FEW_VALUES = 200_000


class Loan(NamedTuple):
    """Rows that are summed in an empty cluster for one update, though their labels stay."""

    rows: Array
    labels: Array
    clusters: Array
    inertia: float  # theirs, to the centers of their labels


def farthest_rows(
    data: Dataset, centers: Centers, labels: Array, merged: bool = False
) -> tuple[Array, Array]:
    """Return the k rows of positive weight that are farthest from their centers, and how far.

    A distance that is only rounding is given as zero. A dense mean of equal rows has none, unless
    it was `merged` from several blocks' sums.
    """
    distances = own_distances(data, centers.form, labels)
    noise = MEAN_ROUNDING**2 * centers.squares()[labels] if data.sparse or merged else 0
    distances[distances <= noise + data.noise**2] = 0
    if data.weights is not None:
        distances[data.weights == 0] = -1
    count = min(centers.k, data.n)
    far = np.flatnonzero(distances >= max(np.partition(distances, -count)[-count], 0))
    far = far[np.argsort(-distances[far], kind="stable")[:count]]
    return far, distances[far]


def choose_loans(labels: Array, counts: Array) -> Array:
    """Return which of the farthest rows, with these labels, go to the empty clusters.

    A cluster's last row is passed over. That happens once for each at most, so k rows are enough.
    """
    left, lent = counts.copy(), []
    for at, label in enumerate(labels):
        if left[label] > 1:
            left[label] -= 1
            lent.append(at)
    return np.array(lent[: np.count_nonzero(counts == 0)], int)


class Shard:
    """One run's state for the rows in this process."""

    def __init__(
        self,
        data: Dataset,
        start: Matrix,
        algorithm: str,
        passes: int,
        place: Placer = place_movable,
    ) -> None:
        self.data, self._algorithm, self._passes, self._place = data, algorithm, passes, place
        self._loan: Loan | None = None
        self.effort = WorkCounts()
        self.pairs, self.idle_inertia = data.n * start.shape[0], data.idle_inertia
        self._open(start)

    def _open(self, start: Matrix) -> None:
        self.centers = self._place(self.data, start)
        self._assigner = Assigner(self.data, self._algorithm, self._passes, self.effort)
        self._sums = new_updater(self.data, self.centers)
        #: The labels from before the sums had to start over.
        self._earlier: Array | None = None
        #: Each cluster's inertia to its new center, if the sums of the last update tell it.
        self._settled: Array | None = None

    def assign(self) -> int:
        """Label the rows by the centers and sum them. Return how many labels changed."""
        labels = self._assigner.assign(self.centers)
        moved = self._sums.follow(labels)
        if loan := self._loan:
            now = labels[loan.rows]
            moved += int(np.sum(now != loan.labels) - np.sum(now != loan.clusters))
        if self._earlier is not None:
            moved = int(np.count_nonzero(labels != self._earlier))
        self._loan = self._earlier = self._settled = None
        return moved

    def refill(self) -> bool:
        """Lend each empty cluster a row, farthest from its center first, emptying no other.

        Returns False if there is no point to that, because every row is on its center.
        """
        counts, labels = self._sums.ledger[:, COUNT], self._assigner.labels
        if np.count_nonzero(counts) == len(counts):
            return True
        far, distances = farthest_rows(self.data, self.centers, labels)
        if not distances.any():
            return False
        lent, empty = choose_loans(labels[far], counts), np.flatnonzero(counts == 0)
        rows, borrowed = far[lent], labels.copy()
        errors = distances[lent] * (1 if self.data.weights is None else self.data.weights[rows])
        self._loan = Loan(rows, labels[rows], empty, errors.sum())
        borrowed[rows] = empty
        self._sums.follow(borrowed)
        return True

    def update_centers(self) -> tuple[float, float]:
        """Move the centers to the means. Return the squared shift, and the inertia before."""
        report, replacement = self._sums.update_centers()
        if replacement is not None:
            labels = self._assigner.labels
            self._open(replacement)
            self._assigner.labels[:] = self._earlier = labels
        total = sum(report[INERTIA].tolist())  # sooner than NumPy for a few
        self._settled = None if self._loan or self.data.cosine else report[SETTLED]
        if loan := self._loan:
            total = np.delete(report[INERTIA], loan.clusters).sum() + loan.inertia
        return sum(report[SHIFT].tolist()), max(float(total), 0.0) + self.data.idle_inertia

    def export(self) -> Matrix:
        """Return a copy of the centers."""
        return self.centers.export()

    def finish(self, relabel: bool) -> tuple[Matrix, Array, Array]:
        """Return the centers, the labels and each cluster's inertia, relabeling first if asked."""
        relabel |= self._sums.settle()
        labels = self._assigner.assign(self.centers) if relabel else self._assigner.labels
        counted, passed = self._sums.counted, self._sums.ledger[:, [SQUARE, SQUARE_LEFT]].sum()
        del self._sums, self._assigner  # makes room for the export
        return self.centers.export(), labels, self._inertias(labels, counted, passed)

    def _inertias(self, labels: Array, counted: Array, passed: float) -> Array:
        """Return each cluster's inertia: if it can, from the sums and the rows that moved since.

        Squares of `passed` in all have gone through the sums, and have left their rounding there.
        """
        rows = (labels != counted).nonzero()[0]
        saved = (len(labels) - 4 * len(rows)) * self.data.width
        if self._settled is not None and saved > (
            FEW_VALUES if len(rows) and not self.data.sparse else 0
        ):
            inertias = self._settled.copy()
            if len(rows):
                moved = self.data.select(rows, self.data.weights_of(rows))
                inertias -= cluster_inertias(moved, self.centers, counted[rows])
                inertias += cluster_inertias(moved, self.centers, labels[rows])
            if (
                inertias.sum() >= TRUSTED * max(passed, self._settled.sum())
                and (inertias >= 0).all()
            ):
                return inertias
        return cluster_inertias(self.data, self.centers, labels)
