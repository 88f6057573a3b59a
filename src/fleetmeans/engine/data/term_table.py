"""Centers for sparse rows, laid out term by term in space that follows their non-zeros.

In a `TermTable`, a term's cells begin at `values[start[term]]`. Lines of `stride` cells come first,
the very first all zeros. Posting lists follow from the offset `postings` on, and `owner` has their
centers. Center j is its values times `factor[j]`. `square[HIGH, j] + square[LOW, j]` is the sum of
those values' squares, with LOW for what rounding drops. `screen` or `float16` is a scaled copy.

Threads work on *chunks* of the terms. A chunk's *report* holds its own sums for each center.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.layout import term_frequencies
from fleetmeans.engine.data.matrices import Matrix, index_type, kernel_rows, new_csr
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.plan.sparse import float16_width
from fleetmeans.engine.runtime.buffers import GAP_VALUES, aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS
from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable
from fleetmeans_kernels.data.term_changes import LINE_VALUES, WORD_FLAGS, TermChanges
from fleetmeans_kernels.data.term_table import (
    RANKS,
    CsrOutput,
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

#: The most chunks of terms that the table is worked on in. They fix the order of its sums.
MAX_CHUNKS = 64
#: Columns for each chunk after the first.
CHUNK_TERMS = 2048
#: A value beyond this has no digits below one, and is taken for a *fill value*: a huge number
#: that stands for missing data.
LEAST_FILL = 2.0**53
#: Bytes that a cell takes besides its value, at most: for the screen and for its owner.
_CELL_BYTES = 8
#: The number of centers from which an owner does not fit in an int16.
_INT16_CENTERS = 2**15
_NO_LINES = np.empty((0, 0), np.float16)


def new_changes(k: int, d: int, stride: int) -> TermChanges:
    """Return empty notes for k centers and d terms. With no terms, they take no notes.

    `noted` flags the terms that an update has changed, `bits` packs those flags, and `lines` has
    each term's rises and falls. The units turn stored values into the screens', `growth` is how
    each center was scaled as a whole, and `updates` counts those since the rows were labeled.
    """
    return TermChanges(
        noted=aligned_zeros(d, np.uint8),
        bits=np.zeros(-(-d // WORD_FLAGS), np.int64),
        lines=aligned_zeros((d, LINE_VALUES), np.uint16),
        new_unit=np.zeros(stride),
        old_unit=np.zeros(stride),
        growth=np.zeros(k),
        updates=np.zeros(1, np.int64),
    )


def _stride(k: int, d: int) -> int:
    """Return the cells in a line for k centers.

    Long lines are whole vectors, to be read fast. So are the lines of few terms, since all of those
    are busy and threads must not share a cache line. Other lines are simply read past their end.
    """
    if k <= QUAD:
        return QUAD
    if k > 4 * LANES or d <= tuning.BUSY_TERMS:
        return round_up(k, LANES)
    return round_up(k, LANES // 2)


def _longest_list_for(k: int) -> int:
    """Return the most of k centers in a posting list. A term that needs more gets a line."""
    return int(tuning.COMMON_SHARE * k) if k > LANES else 0


def count_cells(room: Array, k: int) -> int:
    """Return about the cells in a table of k centers that has room for `room[t]` with term t."""
    has_line = room > _longest_list_for(k)
    return int(np.where(has_line, _stride(k, len(room)), room).sum() + np.count_nonzero(room))


class SparseCenters(Centers):
    """Centers for sparse rows, from a CSR matrix or from the stored values of other such centers.

    Term t has room for `room[t]` centers or, without `room`, for the centers that have it now. With
    `float16` the screen is of that type, and else of float32.
    """

    form: TermTable
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    #: `is_factored` as a (1,) uint8 array, which the update's kernel writes.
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
        k, d = source.shape
        self.shape = k, d
        super().__init__(k, scale, metric, team)
        self.dtype = np.dtype(source.dtype)
        #: The terms that a center has or can get, in rising order.
        self.terms, needs = _needs(source, room, team)
        chunks = min(MAX_CHUNKS, 1 + d // CHUNK_TERMS)
        # The chunks depend on d alone, so a center's squares sum to the same bits in every table.
        self.chunk_starts = np.arange(chunks + 1) * d // chunks
        #: Where each chunk begins in `terms`.
        self.cuts = self.terms.searchsorted(self.chunk_starts)
        self.form = self._lay_out(needs, float16)
        self.float16 = float16
        self.cells_per_term = self.form.values.size / max(len(self.terms), 1)
        #: Estimated nanoseconds for a pass over the table.
        self.work = tuning.WALK_TABLE(len(self.terms), self.cells_per_term)
        if isinstance(source, SparseCenters):
            job = Job(team, copy_table, len(source.terms), work=source.work)
            job.run(self.form, source.form, source.terms)
        else:
            work = tuning.FILL_TABLE(source.nnz)
            # One range of columns for each thread, since every claim reads all the centers.
            step = d // min(team.threads_for(work), tuning.FILL_THREADS) + 1
            team.run(fill_table, d, self.form, kernel_rows(source), k, work=work, step=step)
        reports = self.new_reports(LOW + 1)
        self.squaring(self.form, reports).run()
        # Adds the reports up into `form.square`. For the cosine, the factors then give length one.
        merge_squares(self.form, reports, metric.scales_rows)
        self.factored = np.zeros(1, np.uint8)
        self.changes = new_changes(0, 0, 0)
        #: The *rising part* of a center's step is that in the terms whose values rise. The first
        #: row has by how much those parts have been shorter, in all, than the center's `travel`.
        #: The second row has that for the falling parts.
        self.spared = np.zeros((2, k))

    @property
    def is_factored(self) -> bool:
        """Whether `export` must multiply the values by the factors, as after a partial update."""
        return bool(self.factored[0])

    @is_factored.setter
    def is_factored(self, value: bool) -> None:
        self.factored[0] = value

    def note_changes(self) -> None:
        """Have each update leave notes in `changes`."""
        self.changes = new_changes(*self.shape, self.form.stride)

    def without_screens(self) -> TermTable:
        """Return the kernels' form of these centers, with empty arrays for its screens."""
        return self.form._replace(screen=np.empty(0, np.float32), float16=_NO_LINES)

    def drop_float16(self) -> None:
        """Replace a float16 screen with the float32 one."""
        if self.float16:
            form = self.form
            screen = aligned_zeros(self.form.values.size, np.float32)
            np.multiply(form.values, form.scale, out=screen, dtype=np.float64)
            self.form = form._replace(screen=screen, float16=_NO_LINES)
            self.float16 = False

    def squaring(self, form: TermTable, reports: Array) -> BoundJob:
        """Return a job that writes each chunk's sums of squares to HIGH and LOW of its report.

        They are those of each center's values in `form`, which is laid out like this table.
        """
        job = Job(self.team, sum_squares, len(reports), work=self.work)
        return job.bind(form, self.terms, self.cuts, reports)

    def _longest_list(self) -> int:
        """Return the most centers in a posting list. A term that needs more gets a line."""
        return _longest_list_for(self.k)

    def _with_spare(self, stride: int, line_cells: int, list_cells: int) -> tuple[int, int]:
        """Return the cells to allocate for lines and for lists, given those that the terms need.

        This table has no spare cells. `GrowingCenters` overrides the method to add some.
        """
        return line_cells, list_cells

    def _lay_out(self, needs: Array, float16: bool) -> TermTable:
        """Return a table of zeros in which `terms[at]` has room for `needs[at]` centers."""
        k, d = self.shape
        stride = _stride(k, d)
        longest_list = self._longest_list()
        has_list = needs <= longest_list
        lists = int(np.count_nonzero(has_list))
        lines = 1 + len(needs) - lists  # with the line of zeros
        list_cells = lists + int(needs @ has_list)  # each list's length and its postings
        postings, list_cells = self._with_spare(stride, stride * lines, list_cells)
        size = postings + list_cells
        size_bytes = size * (self.dtype.itemsize + _CELL_BYTES)
        check_fits(size_bytes, f"{k:,} centers over {len(needs):,} terms")
        # For few centers every term gets a float16 line. Otherwise the copy mirrors `values`.
        float16_shape = (d, float16_width(k)) if k <= FEW_CENTERS else (size, 1)
        form = TermTable(
            start=np.zeros(d, index_type(size)),
            owner=aligned_zeros(size - postings, np.int16 if k < _INT16_CENTERS else np.int32),
            values=aligned_zeros(size, self.dtype),
            screen=aligned_zeros(0 if float16 else size, np.float32),
            float16=aligned_zeros(float16_shape, np.float16) if float16 else _NO_LINES,
            factor=np.ones(stride),
            square=np.zeros((2, stride)),
            stride=stride,
            postings=postings,
            scale=self.scale,
        )
        # Fills `form.start`. The last argument is scratch.
        lay_out(form, self.terms, needs, longest_list, np.zeros(RANKS, np.int64))
        return form

    def new_reports(self, rows: int) -> Array:
        """Return zeros for the chunks' reports: (chunks, `rows` and some padding, stride)."""
        spare_rows = -(-GAP_VALUES // self.form.stride)
        return np.zeros((len(self.cuts) - 1, rows + spare_rows, self.form.stride))

    def export(self) -> Matrix:
        """Return a copy of the centers as CSR, times their factors if `is_factored`.

        Otherwise the factors are one or, under the cosine metric, bring the values to length one
        for the kernels alone. The stored values are then the centers that users get.
        """
        if not self.is_factored:
            return with_exact_fills(self.without_factors(self.form.values), self.largest)
        return with_exact_fills(self._read(self.form), self.largest)

    def without_factors(self, values: Array) -> Matrix:
        """Return as CSR some `values` that are laid out like this table's, with no factors."""
        return self._read(self.form._replace(values=values, factor=np.ones(self.form.stride)))

    def _read(self, form: TermTable) -> Matrix:
        """Return `form`, which is laid out like this table, as CSR: values times factors."""
        chunks = len(self.cuts) - 1
        d = len(form.start)
        ends = np.zeros((chunks, self.k + GAP_VALUES), np.int64)
        job = Job(self.team, read_table, chunks, work=2 * self.work)

        def read(size: int) -> CsrOutput:
            """Return `size` non-zeros. A chunk writes center j's at `ends[chunk, j]`, moving it."""
            out = CsrOutput(ends, np.empty(size, index_type(d)), np.empty(size, self.dtype))
            job.run(form, self.k, self.terms, self.cuts, out)
            return out

        read(0)  # only counts each chunk's non-zeros of each center
        counts = ends[:, : self.k]
        starts = np.concatenate([[0], np.cumsum(counts.sum(axis=0))])
        ends[:, : self.k] = starts[:-1] + np.cumsum(counts, axis=0) - counts
        out = read(starts[-1])
        return new_csr(out.values, out.columns, starts, d)

    def mean_rounding(self) -> Array:
        """Return each center's squared distance up to which a row is on it but for rounding.

        `MEAN_ROUNDING` is the relative error that rounding may leave in a mean.
        """
        return MEAN_ROUNDING**2 * self.squares()

    def squares(self) -> Array:
        """Return each center's squared length."""
        return (self.form.square[HIGH] * self.form.factor**2)[: self.k]


def with_exact_fills(means: Matrix, largest: float) -> Matrix:
    """Set to +-`largest` each value of the CSR `means` that is so but for rounding. Return `means`.

    `largest` is the size of the rows' largest value, and nothing changes unless it is a fill value.
    The mean of copies of such a value must be that value, or its rounding would swamp all others.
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
    """Return for each of the d terms how many cells some centers need for it.

    For a matrix that is the centers that have the term. For a table it is the length of the term's
    posting list, or k if it has a line.
    """
    k, d = source.shape
    if not isinstance(source, SparseCenters):
        return term_frequencies(kernel_rows(source), k, d, source.nnz / k, team)
    counts = np.zeros(d, np.int64)
    add_held(source.form, source.terms, k, counts)
    return counts


def _needs(source: Any, room: Array | None, team: Team) -> tuple[Array, Array]:
    """Return the terms that need cells, in rising order, and for how many centers each does."""
    if room is None and sparse.issparse(source) and LANES * source.nnz < source.shape[1]:
        # There are so few entries that sorting them is quicker than a pass over all columns.
        terms, counts = np.unique(source.indices, return_counts=True)
        return terms.astype(np.int64), counts
    needs = center_counts(source, team) if room is None else room
    terms = np.flatnonzero(needs > 0)
    return terms, needs[terms]
