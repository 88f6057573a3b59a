"""The sums of sparse rows that lie in many places."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import index_type
from fleetmeans.engine.data.term_table import SparseCenters, count_cells
from fleetmeans.engine.parts.shared_sums import SharedSums
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans_kernels.data.groups import sort_by_cluster
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import (
    DOUBTFUL,
    DOUBTFUL_SHARE,
    INERTIA,
    LEDGER,
    NO_MEAN,
    REBUILD,
    SHIFT,
    SQUARE,
)
from fleetmeans_kernels.update.sum_changes import (
    KINDS,
    CellOrder,
    ClusterMoves,
    SumChanges,
    change_cells,
    list_changes,
    merge_cells,
)

#: Bytes that one copy of the centers and their sums takes for each cell of its table,
CELL_BYTES = 32
#: and for each term.
TERM_BYTES = 128


def _no_changes(k: int, d: int, room: int) -> SumChanges:
    """Return an empty list of changes with room for so many cells."""
    return SumChanges(
        starts=np.zeros(k + 1, np.int64),
        terms=np.empty(room, index_type(d)),
        totals=np.zeros(room),
        counts=np.zeros(room, np.int32),
        ledger=np.zeros((k, LEDGER)),
    )


def _trimmed(changes: SumChanges) -> SumChanges:
    """Return a list of changes without its spare room."""
    size = changes.starts[-1]
    return changes._replace(
        terms=changes.terms[:size], totals=changes.totals[:size], counts=changes.counts[:size]
    )


def _aligned(changes: SumChanges) -> SumChanges:
    """Return changes as kernels take them. Those that have come over a network may need a copy."""
    return SumChanges(*map(c_ordered, changes))


def _moves_by_cluster(rows: Array, old: Array | None, new: Array, k: int) -> ClusterMoves:
    """Return the moves of some `rows`, given the old and the new labels of all."""
    clusters = new[rows] if old is None else np.concatenate([new[rows], old[rows]])
    order = np.empty(len(clusters), np.int64)
    ends = np.empty(k, np.int64)
    sort_by_cluster(clusters, ends, order, np.empty(0, np.int32))  # empty: no sorted labels wanted
    return ClusterMoves(ends, rows=rows.take(order, mode="wrap"), joins=order < len(rows))


class SharedSparseSums(SparseUpdater, SharedSums):
    """One copy of the sums of all sparse rows, as a `SparseUpdater` lays them out."""

    def __init__(self, data: Dataset, centers: SparseCenters, plan: Plan) -> None:
        super().__init__(data, centers, plan)
        self._rules = self._rules._replace(weighted=True)  # as rows elsewhere may be

    @staticmethod
    def term_counts_of(data: Dataset) -> Array:
        """Return how many of some rows have each term, which decides the room for it."""
        return data.term_counts

    @staticmethod
    def bytes_for(k: int, d: int, term_counts: Array) -> float:
        """Return the memory for a table and its sums, or infinity if a count overflows int32."""
        if term_counts.max() >= tuning.INT32_LIMIT:
            return np.inf
        return CELL_BYTES * count_cells(term_counts, k) + TERM_BYTES * d

    @staticmethod
    def joined(a: SumChanges, b: SumChanges, d: int) -> SumChanges:
        """Return the sum of two lists of changes, for rows of d terms."""
        out = _no_changes(len(a.ledger), d, len(a.terms) + len(b.terms))
        merge_cells(_aligned(a), _aligned(b), np.full(d, -1), out)
        return _trimmed(out)._replace(ledger=a.ledger + b.ledger)

    def changes(self, old: Array | None, new: Array) -> SumChanges:
        """Return the changes to the sums when the labels of the rows here go from `old` to `new`.

        Without `old`, the rows were in no cluster. Rows of weight zero change nothing.
        """
        data = self.data
        k = self._centers.k
        has_moved = np.ones(data.n, bool) if old is None else old != new
        if data.weights is not None:
            has_moved &= data.weights > 0
        moves = _moves_by_cluster(np.flatnonzero(has_moved), old, new, k)
        entries = int(data.select(moves.rows).lengths().sum()) if len(moves.rows) else 0
        out = _no_changes(k, data.d, entries)
        list_changes(data.rows, data.squares, moves, np.full(data.d, -1), out)
        return _trimmed(out)

    def add(self, changes: SumChanges) -> bool:
        """Add some changes to the sums, and return True.

        It returns False, and the sums are then of no use, if the changes are not of the rows that
        were counted. That happens if a lost block is computed again with other rows.
        """
        self.ledger += changes.ledger
        m = len(changes.terms)
        order = CellOrder(
            np.empty((KINDS, m), np.int64), np.zeros(KINDS, np.int64), np.empty(m, np.int32)
        )
        table = self._centers.without_screens()
        room = self.data.term_counts
        touched = self._division.touched
        return bool(change_cells(table, self._sums, _aligned(changes), room, touched, order))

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
    def has_sure_inertia(self) -> bool:
        """Whether the subtraction that has given the last update's inertia has left enough digits.

        Under the cosine metric it has, since a cosine is no more precise.
        """
        is_large = self.report[INERTIA].sum() >= DOUBTFUL_SHARE * self.ledger[:, SQUARE].sum()
        return bool(is_large) or self._rules.cosine
