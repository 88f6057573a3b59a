"""Sums of sparse rows that lie in many places, each of which reports what its moves have changed.

Copies of the sums that get the same changes in the same order give the same centers, bit for bit.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, new_csr
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import (
    COUNT,
    DOUBTFUL,
    DOUBTFUL_SHARE,
    INERTIA,
    LEDGER,
    NO_MEAN,
    REBUILD,
    SHIFT,
    SQUARE,
    SQUARE_LEFT,
    WEIGHT,
    WEIGHT_LEFT,
)
from fleetmeans_kernels.update.sparse_sums import CellChanges, change_cells


class SumChanges(NamedTuple):
    """What some moves of rows add to the sums. Those of several places add up, field by field."""

    #: (k, d) complex CSR: what each total gains, and as the imaginary part the rows that it gains.
    #: So one product or sum of SciPy's does both, and keeps every cell in which either changes.
    cells: Matrix
    ledger: Array  # (k, LEDGER)


def _one_hot(labels: Array, k: int) -> Matrix:
    """Return the (k, m) CSR matrix that has a one at (labels[i], i) for each of m rows."""
    m = len(labels)
    return new_csr(np.ones(m), labels, np.arange(m + 1), k).T.tocsr()


def changes_of_moves(data: Dataset, old: Array | None, new: Array, k: int) -> SumChanges:
    """Return what it changes that all rows of a matrix go from the `old` labels to the `new` ones.

    Without `old`, they were in no cluster. Rows of weight zero change nothing.
    """
    has_moved = np.ones(data.n, bool) if old is None else old != new
    if data.weights is not None:
        has_moved &= data.weights > 0
    rows = np.flatnonzero(has_moved)
    weights = np.ones(len(rows)) if data.weights is None else data.weights[rows]
    units = data.rows.units[rows] if data.rows.units.size else 1.0
    moved = data.layout.matrix[rows]
    values = moved.data * np.repeat(weights * units, np.diff(moved.indptr))
    entries = sparse.csr_array((values + 1j, moved.indices, moved.indptr), moved.shape)
    squares = data.squares[rows] * units**2
    lines = np.column_stack([np.ones(len(rows)), weights, weights * squares])

    ledger = np.zeros((k, LEDGER))
    signs = _one_hot(new[rows], k)
    if old is not None:
        leaving = _one_hot(old[rows], k)
        ledger[:, [WEIGHT_LEFT, SQUARE_LEFT]] = leaving @ lines[:, 1:]
        signs -= leaving
    ledger[:, [COUNT, WEIGHT, SQUARE]] = signs @ lines
    return SumChanges(signs @ entries, ledger)


class SharedSums(SparseUpdater):
    """One copy of the sums of all rows. `data` must have the term counts and the range of all.

    It has not the rows, so it can neither build a sum anew nor measure an inertia.
    """

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        super().__init__(data, centers, plan)
        self._rules = self._rules._replace(weighted=True)  # as rows elsewhere may be

    def add(self, changes: SumChanges) -> bool:
        """Add some changes to the sums, and return True.

        It returns False, and the sums are then of no use, if the changes are not of the rows that
        were counted. That happens if a lost block is computed again with other rows.
        """
        cells = changes.cells
        listed = CellChanges(
            starts=cells.indptr.astype(np.int64),
            terms=cells.indices.astype(np.int64),
            totals=cells.data.real.copy(),
            counts=cells.data.imag.astype(np.int32),
        )
        self.ledger += changes.ledger
        table = self._centers.without_screens()
        room = self.data.term_counts
        return bool(change_cells(table, self._sums, listed, room, self._division.touched))

    def take_back(self, changes: SumChanges) -> None:
        """Undo the last `add`, up to rounding. The next update is a full one."""
        self.add(SumChanges(-changes.cells, -changes.ledger))
        self._force_full_update(slice(None))

    def move_centers(self) -> bool:
        """Move the centers to the means, and return True.

        If a sum is empty, too inexact or without a direction, it moves none and returns False.
        """
        if not self.sizes.all():
            return False
        job = self._update_job()
        job.run()
        if job.attention == DOUBTFUL:  # the job has stopped before adding the steps
            self._centers.record_move(self.report[SHIFT])
        return job.attention not in (REBUILD, NO_MEAN)

    @property
    def shift(self) -> float:
        """The centers' summed squared shift in the last update."""
        return float(self.report[SHIFT].sum())

    @property
    def has_sure_inertia(self) -> bool:
        """Whether the subtraction that has given the last update's inertia has left enough digits.

        Under the cosine metric it has, since a cosine is no more precise.
        """
        is_large = self.report[INERTIA].sum() >= DOUBTFUL_SHARE * self.ledger[:, SQUARE].sum()
        return bool(is_large) or self._rules.cosine

    def inertia(self, scatter: float = np.nan) -> float:
        """Return the inertia to the centers before the last update.

        `scatter` is the inertia to the new centers, if that has been measured from the rows.
        """
        if np.isnan(scatter):
            return max(float(self.report[INERTIA].sum()), 0.0)
        return scatter + float(self.weights @ self.report[SHIFT])
