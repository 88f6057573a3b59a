"""Two centers for some sparse rows, many times over, at a cost that follows those rows' entries.

A general term table is laid out for its rows, which costs more than a small split does in all.
"""

from typing import Any

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.layout import Layout
from fleetmeans.engine.data.matrices import Matrix, index_type, new_csr
from fleetmeans.engine.data.metric import EUCLIDEAN
from fleetmeans.engine.data.term_table import line_table
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.two_centers import Pair, clear_pair, fill_pair, read_pair
from fleetmeans_kernels.distance.reference import MEAN_ROUNDING
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array


class PairTable:
    """Room for two centers over all the columns. It holds the centers that were placed last."""

    def __init__(self, layout: Layout, dtype: np.dtype[Any]) -> None:
        d = layout.d
        start = np.arange(0, 2 * d, 2, dtype=index_type(2 * d))
        self.form = line_table(start, aligned_zeros(2 * d, dtype), np.empty(0, np.float32), 2, 1.0)
        self.pair = Pair(
            gaps=np.zeros(d, np.float32),
            sums=aligned_zeros((d, QUAD), np.float64),
            seen=aligned_zeros(d, np.uint8),
            terms=np.empty(d, np.int64),
            listed=np.zeros(1, np.int64),
            spread=np.zeros(1),
            squares=layout.squares,
        )

    @property
    def terms(self) -> Array:
        """The terms that are `seen`, in order."""
        return self.pair.terms[: self.pair.listed[0]]

    def hold(self, matrix: Matrix, scale: float) -> None:
        """Put two checked centers in the table, in place of those before."""
        clear_pair(self.form, self.pair)
        sides = np.arange(matrix.nnz) >= matrix.indptr[1]
        places = QUAD * matrix.indices.astype(np.int64) + sides
        self.pair.sums.put(places, matrix.data)
        self.pair.sums.put(places + 2, 1)
        self.pair.seen[matrix.indices], self.form = True, self.form._replace(scale=scale)
        fill_pair(self.form, self.pair)


class PairCenters(Centers):
    """The centers in a `PairTable`."""

    form: TermTable

    def __init__(self, table: PairTable, team: Team) -> None:
        super().__init__(2, table.form.scale, EUCLIDEAN, team)
        self.table = table
        self.form = table.form

    def export(self) -> Matrix:
        terms = self.table.terms
        d = len(self.form.start)
        starts = np.zeros(3, np.int64)
        columns = np.empty(2 * len(terms), index_type(d))
        values = np.empty(len(columns), self.form.values.dtype)
        read_pair(self.form, terms, starts, columns, values)
        return new_csr(values[: starts[2]], columns[: starts[2]], starts, d)

    def mean_rounding(self) -> Array:
        return MEAN_ROUNDING**2 * self.form.square[0]
