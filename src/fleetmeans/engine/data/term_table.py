"""Centers for sparse rows, laid out term by term in space that follows their non-zeros."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import MEAN_ROUNDING, Centers
from fleetmeans.engine.data.layout import term_frequencies
from fleetmeans.engine.data.matrices import Matrix, index_type, kernel_rows, new_csr
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.plan import float16_width
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.centers import LOW, TermTable
from fleetmeans_kernels.data.term_table import (
    fill_table,
    lay_out,
    merge_squares,
    read_table,
    sum_squares,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.simd.vector import QUAD

#: The most ranges of terms in which the table is worked on. They fix the order of its sums.
MAX_CHUNKS = 64
#: The fewest terms in such a range.
CHUNK_TERMS = 2048


class SparseCenters(Centers):
    """Centers for sparse rows, with `room[t]` places for term t, or as many as it has now."""

    form: TermTable

    def __init__(
        self,
        matrix: Matrix,
        scale: float,
        metric: Metric,
        team: Team,
        room: Array | None = None,
        float16: bool = False,
    ) -> None:
        k, d = matrix.shape
        super().__init__(k, scale, metric, team)
        #: The terms that a center has or can get, and where each chunk of them begins.
        self.terms, needs = _needs(matrix, room, team)
        chunks = min(MAX_CHUNKS, 1 + d // CHUNK_TERMS)
        # The chunks depend on d alone, so a center's squares sum to the same bits in every table.
        self.chunk_starts = np.arange(chunks + 1) * d // chunks
        self.cuts = self.terms.searchsorted(self.chunk_starts)
        self.form = self._lay_out(needs, d, matrix.dtype, room is not None, float16)
        #: The places of an average term.
        self.places = self.form.values.size / max(len(self.terms), 1)
        #: Estimated nanoseconds for a pass over the table.
        self.work = tuning.WALK_TABLE(len(self.terms), self.places)
        work = tuning.FILL_TABLE(matrix.nnz)
        step = d // team.threads_for(work) + 1
        team.run(fill_table, d, self.form, kernel_rows(matrix), k, work=work, step=step)
        self.merge_squares(self.sum_squares(self.form), np.ones(k, bool))
        #: Whether the centers are the values times the factors, and not the values as they are.
        self.factored = False

    @property
    def float16(self) -> bool:
        """Whether the table's screen is the float16 one."""
        return bool(self.form.float16.size)

    def drop_float16(self) -> None:
        """Replace a float16 screen with the float32 one."""
        if self.float16:
            form, screen = self.form, aligned_zeros(self.form.values.size, np.float32)
            np.multiply(form.values, form.scale, out=screen, dtype=np.float64)
            self.form = form._replace(
                screen=screen, float16=np.empty(0, np.float16), line=form.start
            )

    def sum_squares(self, form: TermTable) -> Array:
        """Return each chunk's sums of squares, for values that are laid out like these."""
        reports = self.new_reports(LOW + 1)
        self.team.run(
            sum_squares, len(reports), form, self.terms, self.cuts, reports, work=self.work
        )
        return reports

    def merge_squares(self, reports: Array, changed: Array) -> None:
        """Take the flagged centers' sums of squares from the chunks' reports."""
        merge_squares(reports, changed, self.form.square)
        if self.metric.scales_rows:
            lengths = np.sqrt(self.form.square[0])
            np.divide(1, lengths, out=self.form.factor, where=lengths > 0)

    def _lay_out(
        self, needs: Array, d: int, dtype: np.dtype[np.floating], updated: bool, float16: bool
    ) -> TermTable:
        # Aligned lines are faster to read, and short ones to update.
        short = self.k < 4 * LANES and updated
        stride = round_up(
            self.k, LANES if not short else QUAD if self.k <= QUAD or float16 else LANES // 2
        )
        longest_list = int(tuning.COMMON_SHARE * self.k) if self.k > LANES else 0
        rare = needs <= longest_list
        lists = int(np.count_nonzero(rare))
        postings = stride * (1 + len(needs) - lists)
        size = postings + lists + int((needs * rare).sum())
        check_fits(size * (dtype.itemsize + 8), f"{self.k:,} centers over {len(needs):,} terms")
        start = np.zeros(d, index_type(size))
        width = float16_width(self.k) if float16 else 0
        form = TermTable(
            start=start,
            owner=aligned_zeros(size - postings, np.int16 if self.k < 2**15 else np.int32),
            values=aligned_zeros(size, dtype),
            screen=aligned_zeros(0 if float16 else size, np.float32),
            float16=aligned_zeros(width * (1 + len(needs)), np.float16),
            line=np.zeros_like(start) if float16 else start,
            factor=np.ones(stride),
            square=np.zeros((2, stride)),
            stride=stride,
            postings=postings,
            scale=self.scale,
        )
        lay_out(form, self.terms, needs, longest_list, width, np.zeros((2, 64), np.int64))
        return form

    def new_reports(self, rows: int) -> Array:
        """Return zeros for so many sums over each chunk's terms."""
        return np.zeros((len(self.cuts) - 1, rows, self.form.stride))

    def export(self) -> Matrix:
        form = self.form if self.factored else self.form._replace(factor=np.ones(self.form.stride))
        chunks, d = len(self.cuts) - 1, len(self.form.start)

        def read(ends: Array, columns: Array, values: Array) -> None:
            args = form, self.terms, self.cuts, ends, columns, values
            self.team.run(read_table, chunks, *args, work=2 * self.work)

        counts = np.zeros((chunks, self.k), np.int64)
        read(counts, np.empty(0, index_type(d)), np.empty(0, self.form.values.dtype))
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
        columns, values = (
            np.empty(starts[-1], index_type(d)),
            np.empty(starts[-1], self.form.values.dtype),
        )
        read(starts[:-1] + np.cumsum(counts, axis=0) - counts, columns, values)
        return new_csr(values, columns, starts, d)

    def mean_rounding(self, merged: bool) -> Array:
        return MEAN_ROUNDING**2 * self.squares()

    def squares(self) -> Array:
        """Return each center's squared length."""
        return (self.form.square[0] * self.form.factor**2)[: self.k]


def line_table(start: Array, values: Array, screen: Array, stride: int, scale: float) -> TermTable:
    """Return a term table that has lines and no lists, for a caller that fills it itself."""
    owner, factor, square = np.empty(0, np.int16), np.ones(stride), np.zeros((2, stride))
    return TermTable(
        start,
        owner,
        values,
        screen,
        np.empty(0, np.float16),
        start,
        factor,
        square,
        stride,
        len(values),
        scale,
    )


def center_counts(matrix: Matrix, team: Team) -> Array:
    """Return how many of some centers have each term."""
    return term_frequencies(
        kernel_rows(matrix), matrix.shape[0], matrix.shape[1], matrix.nnz / matrix.shape[0], team
    )


def _needs(matrix: Matrix, room: Array | None, team: Team) -> tuple[Array, Array]:
    """Return the terms that need places, in order, and how many each needs."""
    if room is None and LANES * matrix.nnz < matrix.shape[1]:  # a few must not cost the vocabulary
        terms, counts = np.unique(matrix.indices, return_counts=True)
        return terms.astype(np.int64), counts
    needs = center_counts(matrix, team) if room is None else room
    terms = np.flatnonzero(needs > 0)
    return terms, needs[terms]
