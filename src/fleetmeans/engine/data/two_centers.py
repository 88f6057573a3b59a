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
from fleetmeans_kernels.data.centers import HIGH, TermTable
from fleetmeans_kernels.data.two_centers import (
    COUNTS,
    STRIDE,
    Pair,
    clear_pair,
    fill_pair,
    read_pair,
)
from fleetmeans_kernels.distance.reference import MEAN_ROUNDING
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array


class PairTable:
    """Room for two centers over all the columns. Each call of `hold` puts new ones in it.

    `form` is a term table in which every term has a line of STRIDE, or two, cells. In `pair`,
    `gaps` is the second center less the first, times the scale, and `gap_square` is their squared
    distance. `sums` has for each term both clusters' totals and, from COUNTS on, their counts of
    rows. `seen` flags the terms that may be other than zero, and the first `listed[0]` of `terms`
    list them. `squares` has each row's squared length.
    """

    def __init__(self, layout: Layout, dtype: np.dtype[Any]) -> None:
        d = layout.d
        start = np.arange(0, STRIDE * d, STRIDE, dtype=index_type(STRIDE * d))
        values = aligned_zeros(STRIDE * d, dtype)
        no_screen = np.empty(0, np.float32)
        self.form = line_table(start, values, no_screen, STRIDE, 1.0)
        self.pair = Pair(
            gaps=np.zeros(d, np.float32),
            sums=aligned_zeros((d, QUAD), np.float64),
            seen=aligned_zeros(d, np.uint8),
            terms=np.empty(d, np.int64),
            listed=np.zeros(1, np.int64),
            gap_square=np.zeros(1),
            squares=layout.squares,
        )

    @property
    def terms(self) -> Array:
        """The terms that are `seen`, in order."""
        return self.pair.terms[: self.pair.listed[0]]

    def hold(self, matrix: Matrix, scale: float) -> None:
        """Replace the table's centers with the two rows of a checked CSR matrix.

        Each value goes into `sums` as the total of one row. `fill_pair` then makes the centers of
        those, and empties the sums. `scale` is that of the screen.
        """
        clear_pair(self.form, self.pair)
        is_second = np.arange(matrix.nnz) >= matrix.indptr[1]
        offsets = QUAD * matrix.indices.astype(np.int64) + is_second  # as the center's number
        self.pair.sums.put(offsets, matrix.data)
        self.pair.sums.put(offsets + COUNTS, 1)
        self.pair.seen[matrix.indices] = True
        self.form = self.form._replace(scale=scale)
        fill_pair(self.form, self.pair)


class PairCenters(Centers):
    """The centers in a `PairTable`."""

    form: TermTable

    def __init__(self, table: PairTable, team: Team) -> None:
        super().__init__(2, table.form.scale, EUCLIDEAN, team)
        self.table = table
        self.form = table.form

    def export(self) -> Matrix:
        """Return a copy of both centers as CSR."""
        terms = self.table.terms
        d = len(self.form.start)
        starts = np.zeros(3, np.int64)
        columns = np.empty(2 * len(terms), index_type(d))
        values = np.empty(len(columns), self.form.values.dtype)
        read_pair(self.form, terms, starts, columns, values)
        size = starts[-1]
        return new_csr(values[:size], columns[:size], starts, d)

    def mean_rounding(self) -> Array:
        """Return each center's squared distance up to which a row is on it but for rounding.

        That is its squared length, `square[HIGH]`, times the square of a mean's relative error.
        """
        return MEAN_ROUNDING**2 * self.form.square[HIGH]
