"""Centers as the engine holds them: one array for dense rows, a term table for sparse ones."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.dataset import (
    ALL_ONES,
    Dataset,
    count_terms,
    inverse_lengths,
    kernel_rows,
)
from fleetmeans.engine.data.matrices import Matrix, as_dense, check_dense_fits, row_squares
from fleetmeans.engine.runtime.memory import aligned_zeros, check_fits, read_only, round_up
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.centers import CenterArray, CenterForm, TermTable
from fleetmeans_kernels.data.csr import list_nonzeros, spread_nonzeros
from fleetmeans_kernels.data.term_table import (
    fill_table,
    lay_out,
    merge_squares,
    read_table,
    sum_squares,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.simd.vector import HALF, QUAD
from fleetmeans_kernels.update.ledger import add_steps
from fleetmeans_kernels.update.sparse_means import CHUNK_REPORT

#: A term that can be in more than this share of the centers gets a whole line.
COMMON_SHARE = 0.25
#: The table is worked on in up to MAX_CHUNKS ranges of at least CHUNK_TERMS terms.
MAX_CHUNKS, CHUNK_TERMS = 64, 2048


class Centers(ABC):
    """k centers, the scale at which they are screened, and how far each has moved in all."""

    form: CenterForm

    def __init__(self, k: int, scale: float, data: Dataset) -> None:
        self.k, self.scale, self.travel = k, scale, np.zeros(k)
        self.team, self.cosine = data.team, data.cosine
        #: How much the lead of any center over another can have shrunk in all.
        self.clock = 0.0

    def record_move(self, squared_shifts: Array) -> None:
        """Add one step to the distance traveled."""
        self.travel = self.travel.copy()  # scans hold on to the old one
        self.clock = (self.clock + add_steps(self.travel, squared_shifts)) * (1 + 2.0**-50)

    @abstractmethod
    def export(self) -> Matrix:
        """Return a copy as a dense array or, for sparse rows, as CSR."""

    @abstractmethod
    def squares(self) -> Array:
        """Return each center's squared length."""


class DenseCenters(Centers):
    """Centers for dense rows."""

    form: CenterArray

    def __init__(self, values: Array, scale: float, data: Dataset) -> None:
        super().__init__(len(values), scale, data)
        self.hold(values)

    def hold(self, values: Array, view: Array | None = None) -> None:
        """Take an array as the centers, with its read-only view if there is one."""
        units = inverse_lengths(values, self.team) if self.cosine else ALL_ONES
        self.values = values
        self.form = CenterArray(read_only(values) if view is None else view, units)

    def export(self) -> Array:
        return self.values.copy()

    def squares(self) -> Array:
        return row_squares(self.values)


class SparseCenters(Centers):
    """Centers for sparse rows, with `room[t]` places for term t, or as many as it has now."""

    form: TermTable

    def __init__(
        self,
        matrix: Matrix,
        scale: float,
        data: Dataset,
        room: Array | None = None,
        float16: bool = False,
    ) -> None:
        (k, d), team = matrix.shape, data.team
        super().__init__(k, scale, data)
        #: The terms that a center has or can get, and where each chunk of them begins.
        self.terms, needs = _needs(matrix, room, team)
        chunks = min(MAX_CHUNKS, 1 + d // CHUNK_TERMS)
        # The chunks depend on d alone, so a center's squares sum to the same bits in every table.
        self.chunk_starts = np.arange(chunks + 1) * d // chunks
        self.cuts = self.terms.searchsorted(self.chunk_starts)
        self.form = self._lay_out(needs, d, matrix.dtype, room is not None, float16)
        self.work = self.form.values.size + 10.0 * len(self.terms)
        parts = team.threads_for(5.0 * matrix.nnz)
        team.run(
            fill_table,
            d,
            self.form,
            kernel_rows(matrix),
            k,
            work=5.0 * matrix.nnz,
            step=d // parts + 1,
        )
        self.merge_squares(self.sum_squares(self.form), np.ones(k, bool))
        #: Whether the centers are the values times the factors, and not the values as they are.
        self.factored = False
        #: How much less than `travel` the steps' rising values add up to, and their falling ones.
        self.spared = np.zeros((2, k))

    @property
    def float16(self) -> bool:
        """Whether the table's screen is the float16 one."""
        return bool(self.form.float16.size)

    def sharpen(self) -> None:
        """Replace a float16 screen with the float32 one."""
        if self.float16:
            form, screen = self.form, aligned_zeros(self.form.values.size, np.float32)
            np.multiply(form.values, form.scale, out=screen, dtype=np.float64)
            self.form = form._replace(screen=screen, float16=np.empty(0, HALF), line=form.start)

    def sum_squares(self, form: TermTable) -> Array:
        """Return each chunk's sums of squares, for values that are laid out like these."""
        reports = self.new_reports()
        self.team.run(
            sum_squares, len(reports), form, self.terms, self.cuts, reports, work=self.work
        )
        return reports

    def merge_squares(self, reports: Array, changed: Array) -> None:
        """Take the flagged centers' sums of squares from the chunks' reports."""
        merge_squares(reports, changed, self.form.square)
        if self.cosine:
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
        longest_list = int(COMMON_SHARE * self.k) if self.k > LANES else 0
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
            float16=aligned_zeros(width * (1 + len(needs)), HALF),
            line=np.zeros_like(start) if float16 else start,
            factor=np.ones(stride),
            square=np.zeros((2, stride)),
            stride=stride,
            postings=postings,
            scale=self.scale,
        )
        lay_out(form, self.terms, needs, longest_list, width, np.zeros((2, 64), np.int64))
        return form

    def new_reports(self) -> Array:
        """Return zeros for each chunk's sums over its terms."""
        return np.zeros((len(self.cuts) - 1, CHUNK_REPORT, self.form.stride))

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

    def squares(self) -> Array:
        return (self.form.square[0] * self.form.factor**2)[: self.k]


def float16_width(k: int) -> int:
    """Return the float16 values in a float16 line: half a cache line, or whole ones."""
    return LANES if k <= LANES else round_up(k, 2 * LANES)


def line_table(start: Array, values: Array, screen: Array, stride: int, scale: float) -> TermTable:
    """Return a term table that has lines and no lists, for a caller that fills it itself."""
    owner, factor, square = np.empty(0, np.int16), np.ones(stride), np.zeros((2, stride))
    return TermTable(
        start,
        owner,
        values,
        screen,
        np.empty(0, HALF),
        start,
        factor,
        square,
        stride,
        len(values),
        scale,
    )


def center_counts(matrix: Matrix, team: Team) -> Array:
    """Return how many of some centers have each term."""
    return count_terms(kernel_rows(matrix), matrix.shape[0], matrix.shape[1], matrix.nnz, team)


def _needs(matrix: Matrix, room: Array | None, team: Team) -> tuple[Array, Array]:
    """Return the terms that need places, in order, and how many each needs."""
    if room is None and LANES * matrix.nnz < matrix.shape[1]:  # a few must not cost the vocabulary
        terms, counts = np.unique(matrix.indices, return_counts=True)
        return terms.astype(np.int64), counts
    needs = center_counts(matrix, team) if room is None else room
    terms = np.flatnonzero(needs > 0)
    return terms, needs[terms]


def index_type(count: int) -> type[np.integer[Any]]:
    """Return the least type of SciPy's that can index so many things."""
    return np.int32 if count < 2**31 else np.int64


def new_csr(values: Array, columns: Array, starts: Array, d: int) -> Matrix:
    """Return a CSR array of d columns from its parts."""
    starts = starts.astype(index_type(max(d, starts[-1])))
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, d))


def compress(dense: Array, team: Team) -> Matrix:
    """Return a dense array as CSR, many times sooner than SciPy does."""
    dense, (k, d) = read_only(dense), dense.shape

    def scan(starts: Array, size: int) -> tuple[Array, Array]:
        columns, values = np.empty(size, index_type(d)), np.empty(size, dense.dtype)
        team.run(list_nonzeros, k, dense, starts, columns, values, work=dense.size / 2)
        return values, columns

    counts = np.zeros(k, np.int64)
    scan(counts, 0)
    starts = np.concatenate([[0], np.cumsum(counts)])
    return new_csr(*scan(starts.copy(), starts[-1]), starts, d)


def expand(matrix: Matrix, team: Team) -> Array:
    """Return centers as an array. Most of the time goes to fresh pages, so threads share it."""
    if not sparse.issparse(matrix) or matrix.dtype not in (np.float32, np.float64):
        return as_dense(matrix)
    check_dense_fits(matrix)
    dense = np.zeros(matrix.shape, matrix.dtype)
    team.run(spread_nonzeros, len(dense), kernel_rows(matrix), dense, work=dense.nbytes / 8)
    return dense
