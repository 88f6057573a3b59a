"""Sparse centers that can gain terms, at a cost that follows the rows that bring them."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import term_frequencies
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.term_table import SparseCenters, center_counts
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.growing_table import Spare, reserve_cells
from fleetmeans_kernels.runtime.jit import Array


class GrowingCenters(SparseCenters):
    """Float64 centers with cells for the terms of a batch, and with room to spare for more.

    `form` is their term table. A center is its stored values times its `form.factor`, and
    `form.square` has the sum of those values' squares. `source` has the centers to start from, and
    `scale` is that of the screens.
    """

    def __init__(self, source: "Matrix | GrowingCenters", scale: float, batch: Dataset) -> None:
        # A term needs a cell for each row of the batch that has it, and each center that has one.
        needs = term_frequencies(batch.rows, batch.n, batch.d, batch.width, batch.team)
        needs += center_counts(source, batch.team)
        self._least_spare = int(tuning.SPARE_BATCHES * batch.n * batch.width)
        super().__init__(source, scale, batch.metric, batch.team, needs)
        self.is_factored = True  # so that `export` applies the factors
        # Each list's capacity, the offsets of the next free line and list, and the longest list.
        self._spare = Spare(needs.astype(np.int32), self._free, self._longest_list())

    def _longest_list(self) -> int:
        """Return the most centers in a posting list: half as many as in a table that is fixed."""
        return super()._longest_list() // 2  # a term in that many centers will soon be in more

    def _with_spare(self, stride: int, line_cells: int, list_cells: int) -> tuple[int, int]:
        """Return the cells to allocate for lines and for lists: those needed, and spare ones.

        A line has `stride` cells. No more lines are made than one for each term and one of zeros.
        `_free` gets the offsets at which the spare lines and the spare lists begin.
        """
        spare = max(line_cells + list_cells, min(self._least_spare, tuning.SPARE_CELLS))
        postings = min(round_up(line_cells + spare, stride), stride * (1 + self.shape[1]))
        self._free = np.array([line_cells, postings + list_cells])  # for `Spare.free`
        has_lists = self._longest_list() > 0
        return postings, (list_cells + spare if has_lists else 0)

    def reserve(self, batch: Dataset, labels: Array) -> bool:
        """Give each row's center cells for the row's terms. Tell whether there was room."""
        listed = np.empty(batch.layout.longest + 1, np.int64)  # scratch for one row's terms
        return bool(reserve_cells(batch.rows, labels, self.form, self._spare, listed))

    def list_terms(self) -> None:
        """Bring `terms` and `cuts` up to date, before a walk over the table.

        `terms` are those with cells of their own, and `cuts` is where each chunk begins among them.
        """
        self.terms = np.flatnonzero(self.form.start != 0)
        self.cuts = self.terms.searchsorted(self.chunk_starts)

    def _read(self, form: TermTable) -> Matrix:
        """Return `form`, which is laid out like this table, as CSR: values times factors."""
        self.list_terms()
        return super()._read(form)

    def grown(self, batch: Dataset) -> "GrowingCenters":
        """Return the same centers in a new table, which has cells for a batch's terms."""
        self.list_terms()
        centers = GrowingCenters(self, self.scale, batch)
        centers.form.factor[:] = self.form.factor
        centers.form.square[:] = self.form.square
        centers.largest = self.largest  # the size of the rows' largest value
        return centers
