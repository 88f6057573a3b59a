"""Centers for sparse rows, laid out term by term in space that follows their non-zeros."""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.layout import term_frequencies
from fleetmeans.engine.data.matrices import Matrix, index_type, kernel_rows, new_csr
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.plan.sparse import float16_width
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS
from fleetmeans_kernels.data.centers import LOW, TermTable
from fleetmeans_kernels.data.term_changes import TermChanges
from fleetmeans_kernels.data.term_table import (
    add_held,
    copy_table,
    fill_table,
    lay_out,
    merge_squares,
    read_table,
    sum_squares,
)
from fleetmeans_kernels.distance.reference import MEAN_ROUNDING
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob

#: The most ranges of terms in which the table is worked on. They fix the order of its sums.
MAX_CHUNKS = 64
#: The fewest terms in such a range.
CHUNK_TERMS = 2048
#: A value beyond this has no digits below one, and is taken for a fill value.
LEAST_FILL = 2.0**53
#: Unused values after what a chunk reports, so that threads write to no common cache line.
_PADDING_VALUES = 16
_NO_LINES = np.empty((0, 0), np.float16)


def new_changes(k: int, d: int, stride: int) -> TermChanges:
    """Return empty notes for k centers and d terms. With no terms, they take no notes."""
    return TermChanges(
        noted=aligned_zeros(d, np.uint8),
        bits=np.zeros(-(-d // 64), np.int64),
        lines=aligned_zeros((d, 2 * LANES), np.uint16),
        units=np.zeros((2, stride)),
        growth=np.zeros(k),
        updates=np.zeros(1, np.int64),
    )


class SparseCenters(Centers):
    """Centers for sparse rows, from a CSR matrix or from the stored values of other such centers.

    Term t has `room[t]` places, or as many as it needs now.
    """

    form: TermTable
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    factored: Array
    #: Whether a value may be negative.
    signed = True
    #: The size of the rows' largest value, if that is known.
    largest = 0.0

    def __init__(
        self,
        source: "Matrix | SparseCenters",
        scale: float,
        metric: Metric,
        team: Team,
        room: Array | None = None,
        float16: bool = False,
    ) -> None:
        self.shape = k, d = source.shape
        super().__init__(k, scale, metric, team)
        self.dtype = np.dtype(source.dtype)
        #: The terms that a center has or can get, and where each chunk of them begins.
        self.terms, needs = _needs(source, room, team)
        chunks = min(MAX_CHUNKS, 1 + d // CHUNK_TERMS)
        # The chunks depend on d alone, so a center's squares sum to the same bits in every table.
        self.chunk_starts = np.arange(chunks + 1) * d // chunks
        self.cuts = self.terms.searchsorted(self.chunk_starts)
        self.form = self._lay_out(needs, float16)
        self.float16 = float16
        #: The places of an average term.
        self.places = self.form.values.size / max(len(self.terms), 1)
        #: Estimated nanoseconds for a pass over the table.
        self.work = tuning.WALK_TABLE(len(self.terms), self.places)
        if isinstance(source, SparseCenters):
            arguments = self.form, source.form, source.terms
            team.run(copy_table, len(source.terms), *arguments, work=source.work)
        else:
            work = tuning.FILL_TABLE(source.nnz)
            step = d // min(team.threads_for(work), tuning.FILL_THREADS) + 1
            team.run(fill_table, d, self.form, kernel_rows(source), k, work=work, step=step)
        reports = self.new_reports(LOW + 1)
        self.squaring(self.form, reports).run()
        merge_squares(self.form, reports, metric.scales_rows)
        #: Whether the centers are the values times the factors, and not the values as they are.
        self.factored = np.zeros(1, np.uint8)
        self.changes = new_changes(0, 0, 0)
        #: By how much the parts of each center's steps that rise, and those that fall, have been
        #: shorter than its `travel`.
        self.spared = np.zeros((2, k))

    def note_changes(self) -> None:
        """Have each update leave notes in `changes`."""
        self.changes = new_changes(*self.shape, self.form.stride)

    def drop_float16(self) -> None:
        """Replace a float16 screen with the float32 one."""
        if self.float16:
            form = self.form
            screen = aligned_zeros(self.form.values.size, np.float32)
            np.multiply(form.values, form.scale, out=screen, dtype=np.float64)
            self.form = form._replace(screen=screen, float16=_NO_LINES)
            self.float16 = False

    def squaring(self, form: TermTable, reports: Array) -> BoundJob:
        """Return the bound job for each chunk's sums of squares, of values laid out like these."""
        job = Job(self.team, sum_squares, len(reports), work=self.work)
        return job.bind(form, self.terms, self.cuts, reports)

    def _longest_list(self) -> int:
        """Return the most centers in a posting list. A term that needs more gets a line."""
        return int(tuning.COMMON_SHARE * self.k) if self.k > LANES else 0

    def _with_spare(self, stride: int, line_places: int, list_places: int) -> tuple[int, int]:
        """Return the places for lines and for lists, given those that the terms need."""
        return line_places, list_places

    def _lay_out(self, needs: Array, float16: bool) -> TermTable:
        k, d = self.shape
        # Long lines are aligned, to be read fast. Short ones are only read past their end.
        is_aligned = k > 4 * LANES or (k > QUAD and d <= tuning.BUSY_TERMS)
        stride = round_up(k, LANES if is_aligned else LANES // 2 if k > QUAD else QUAD)
        longest_list = self._longest_list()
        rare = needs <= longest_list
        lists = int(np.count_nonzero(rare))
        line_places = stride * (1 + len(needs) - lists)
        postings, list_places = self._with_spare(stride, line_places, lists + int(needs @ rare))
        size = postings + list_places
        check_fits(size * (self.dtype.itemsize + 8), f"{k:,} centers over {len(needs):,} terms")
        halves = (d, float16_width(k)) if k <= FEW_CENTERS else (size, 1)
        form = TermTable(
            start=np.zeros(d, index_type(size)),
            owner=aligned_zeros(size - postings, np.int16 if k < 2**15 else np.int32),
            values=aligned_zeros(size, self.dtype),
            screen=aligned_zeros(0 if float16 else size, np.float32),
            float16=aligned_zeros(halves, np.float16) if float16 else _NO_LINES,
            factor=np.ones(stride),
            square=np.zeros((2, stride)),
            stride=stride,
            postings=postings,
            scale=self.scale,
        )
        lay_out(form, self.terms, needs, longest_list, np.zeros(64, np.int64))
        return form

    def new_reports(self, rows: int) -> Array:
        """Return zeros for so many sums over each chunk's terms, and rows of padding after them."""
        spare_rows = -(-_PADDING_VALUES // self.form.stride)
        return np.zeros((len(self.cuts) - 1, rows + spare_rows, self.form.stride))

    def export(self) -> Matrix:
        if not self.factored[0]:
            return with_exact_fills(self.without_factors(self.form.values), self.largest)
        return with_exact_fills(self._read(self.form), self.largest)

    def without_factors(self, values: Array) -> Matrix:
        """Return the matrix that some values in this table's places stand for."""
        return self._read(self.form._replace(values=values, factor=np.ones(self.form.stride)))

    def _read(self, form: TermTable) -> Matrix:
        chunks = len(self.cuts) - 1
        d = len(form.start)
        ends = np.zeros((chunks, self.k + _PADDING_VALUES), np.int64)

        def read(size: int) -> tuple[Array, Array]:
            columns = np.empty(size, index_type(d))
            values = np.empty(size, self.form.values.dtype)
            args = form, self.k, self.terms, self.cuts, ends, columns, values
            self.team.run(read_table, chunks, *args, work=2 * self.work)
            return columns, values

        read(0)
        counts = ends[:, : self.k]
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
        ends[:, : self.k] = starts[:-1] + np.cumsum(counts, axis=0) - counts
        columns, values = read(starts[-1])
        return new_csr(values, columns, starts, d)

    def mean_rounding(self) -> Array:
        return MEAN_ROUNDING**2 * self.squares()

    def squares(self) -> Array:
        """Return each center's squared length."""
        return (self.form.square[0] * self.form.factor**2)[: self.k]


def with_exact_fills(means: Matrix, largest: float) -> Matrix:
    """Make the means of copies of a fill value that value again, in place.

    `largest` is the size of the rows' largest value.
    """
    if largest > LEAST_FILL:
        is_fill = np.abs(np.abs(means.data) / largest - 1) <= MEAN_ROUNDING
        means.data[is_fill] = np.copysign(largest, means.data[is_fill])
    return means


def line_table(start: Array, values: Array, screen: Array, stride: int, scale: float) -> TermTable:
    """Return a term table that has lines and no lists, for a caller that fills it itself."""
    owner = np.empty(0, np.int16)
    factor = np.ones(stride)
    square = np.zeros((2, stride))
    return TermTable(
        start, owner, values, screen, _NO_LINES, factor, square, stride, len(values), scale
    )


def center_counts(source: "Matrix | SparseCenters", team: Team) -> Array:
    """Return how many places each term needs for some centers."""
    k, d = source.shape
    if not isinstance(source, SparseCenters):
        return term_frequencies(kernel_rows(source), k, d, source.nnz / k, team)
    add_held(source.form, source.terms, k, counts := np.zeros(d, np.int64))
    return counts


def _needs(source: Any, room: Array | None, team: Team) -> tuple[Array, Array]:
    """Return the terms that need places, in order, and how many each needs."""
    if room is None and sparse.issparse(source) and LANES * source.nnz < source.shape[1]:
        terms, counts = np.unique(source.indices, return_counts=True)  # not the vocabulary's cost
        return terms.astype(np.int64), counts
    needs = center_counts(source, team) if room is None else room
    terms = np.flatnonzero(needs > 0)
    return terms, needs[terms]
