"""Two centers for some sparse rows, many times over, at a cost that follows those rows' entries.

A general term table is laid out for its rows, which costs more than a small split does in all.
"""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import Centers, index_type, line_table, new_csr
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.runtime.memory import aligned_zeros
from fleetmeans.engine.update.updater import MOVES, Update, Updater, remeasure
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.simd.vector import QUAD
from fleetmeans_kernels.update.ledger import LEDGER, REPORT, flag_rebuilds
from fleetmeans_kernels.update.two_centers import (
    Pair,
    assign_pair,
    clear_pair,
    move_pair,
    pair_means,
    read_pair,
)

#: A pair table takes 57 bytes a column, which up to this many is half of the least budget.
MAX_COLUMNS = 1 << 21


class PairTable:
    """Room for two centers over all the columns. It holds the centers that were placed last."""

    def __init__(self, data: Dataset, dtype: np.dtype[Any]) -> None:
        d = data.d
        start = np.arange(0, 2 * d, 2, dtype=index_type(2 * d))
        self.form = line_table(start, aligned_zeros(2 * d, dtype), np.empty(0, np.float32), 2, 1.0)
        self.pair = Pair(
            gaps=np.zeros(d, np.float32),
            sums=aligned_zeros((d, QUAD), np.float64),
            seen=np.zeros(d, bool),
            spread=np.zeros(1),
            squares=data.squares,
        )
        #: The terms that are `seen`, in order.
        self.terms = np.empty(0, np.int64)

    def list_terms(self) -> None:
        """Bring `terms` up to date."""
        self.terms = self.pair.seen.nonzero()[0]

    def place(self, data: Dataset, matrix: Matrix) -> "PairCenters":
        """Check a matrix of two centers, and put it in the table."""
        matrix, scale = check_centers(data, matrix)
        clear_pair(self.form, self.pair, self.terms)
        sums, sides = self.pair.sums, np.arange(matrix.nnz) >= matrix.indptr[1]
        places = QUAD * matrix.indices.astype(np.int64) + sides
        sums.put(places, matrix.data)
        sums.put(places + 2, 1)
        self.pair.seen[matrix.indices], self.form = True, self.form._replace(scale=scale)
        self.list_terms()
        pair_means(self.form, self.pair, self.terms, np.ones((2, LEDGER)), np.empty((REPORT, 2)))
        sums[self.terms] = 0
        return PairCenters(self, data)


class PairCenters(Centers):
    """The centers in a `PairTable`."""

    form: TermTable

    def __init__(self, table: PairTable, data: Dataset) -> None:
        super().__init__(2, table.form.scale, data)
        self.table, self.form = table, table.form

    def export(self) -> Matrix:
        terms, d = self.table.terms, len(self.form.start)
        starts, columns = np.zeros(3, np.int64), np.empty(2 * len(terms), index_type(d))
        values = np.empty(len(columns), self.form.values.dtype)
        read_pair(self.form, terms, starts, columns, values)
        return new_csr(values[: starts[2]], columns[: starts[2]], starts, d)

    def squares(self) -> Array:
        return self.form.square[0]


class PairScan(Scan):
    """Every row against the difference of two centers. On text, bounds would skip next to none."""

    kernel = staticmethod(assign_pair)

    def __init__(self, data: Dataset) -> None:
        super().__init__(data.n * (15 + 0.7 * data.width))

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        assert isinstance(centers, PairCenters)
        return (centers.table.pair,)

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        return ()


class PairUpdater(Updater):
    """The sums in a `PairTable`."""

    def __init__(self, data: Dataset, centers: PairCenters) -> None:
        super().__init__(data)
        self._centers, self._table, self._listed = centers, centers.table, False
        self.ledger, self._moved = np.zeros((2, LEDGER)), np.empty(MOVES, np.int64)
        self._inexact = np.empty(2, bool)

    def _move(self, labels: Array) -> int:
        args = self.data.rows, self._table.pair, self.ledger, labels, self.counted, self._moved
        moves: int = self.data.team.run(move_pair, 1, *args, work=self._moves * self.data.width)[0]
        if not self._listed:  # the first pass meets all the terms
            self._table.list_terms()
            self._listed = True
        return moves

    def _clear(self, clusters: Array, members: Array) -> None:
        self._table.pair.sums[np.ix_(self._table.terms, np.tile(clusters, 2))] = 0
        self.ledger[clusters] = 0

    def update_centers(self) -> Update:
        if flag_rebuilds(self.ledger, self._inexact):
            self._rebuild(self._inexact)
        table, report = self._table, np.empty((REPORT, 2))
        if pair_means(table.form, table.pair, table.terms, self.ledger, report):
            remeasure(self, self._centers, report)
        return Update(report)
