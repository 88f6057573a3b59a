"""The two ways in which a matrix of rows is stored: dense and CSR.

A layout holds a checked matrix, and does what differs between the two for the data itself. Its
`Space` does what differs for a run.
"""

import functools
from abc import ABC, abstractmethod
from typing import ClassVar, Self, TypeVar

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.checks import Origin, checked_sparse, value_range
from fleetmeans.engine.data.matrices import ALL_ROWS, Matrix, as_dense, compress, kernel_rows
from fleetmeans.engine.runtime.buffers import aligned_zeros, c_ordered
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.data import csr
from fleetmeans_kernels.data.copy import copy_rows
from fleetmeans_kernels.data.rows import Rows
from fleetmeans_kernels.distance.reference import row_lengths
from fleetmeans_kernels.runtime.jit import Array

INPUT = Origin("Input X")
Part = TypeVar("Part")
#: Entries for each term that a further thread needs, to pay for counts of its own.
_ENTRIES_PER_COUNT = 4

_FLOAT32 = np.dtype(np.float32)
_FLOAT64 = np.dtype(np.float64)


def row_lengths_of(rows: Rows, n: int, width: float, team: Team, inverse: bool) -> Array:
    """Return each row's squared length or, if `inverse`, 1 / length, with zero for a zero row."""
    out = np.empty(n)
    team.run(row_lengths, n, rows, inverse, out, work=tuning.ROW_LENGTHS(n, width))
    return out


def inverse_lengths(matrix: Matrix, team: Team) -> Array:
    """Return one over the length of each row of a matrix, or zero for a zero row."""
    n = matrix.shape[0]
    return row_lengths_of(kernel_rows(matrix), n, matrix.size / n, team, inverse=True)


def term_frequencies(rows: Rows, n: int, d: int, width: float, team: Team) -> Array:
    """Return for each of d terms how many of n sparse rows, of mean length `width`, have it.

    `rows.subset` numbers those rows in the matrix, perhaps with repeats, or is empty for all.
    """
    if rows.subset.size:
        subset, repeats = np.unique(rows.subset, return_counts=True)
    else:
        subset = ALL_ROWS
        repeats = ALL_ROWS  # empty, so each row counts once
    job = Job(
        team,
        csr.count_terms,
        len(subset) or n,
        work=tuning.COUNT_TERMS(n, width),
        scratch=lambda _: (aligned_zeros(d, np.int64),),
        most=1 + int(n * width) // (_ENTRIES_PER_COUNT * d),
    )
    job.run(rows._replace(subset=subset), repeats)
    return functools.reduce(np.add, (own for (own,) in job.scratch))


class Layout(ABC):
    """A matrix that the kernels can read, with what one look at it has shown."""

    #: For printing.
    name: ClassVar[str]
    #: What a reference distance costs, for a row and for each of its values.
    distance_cost: ClassVar[tuning.Cost]
    #: The bytes that a working copy of some rows takes, over the bytes of their values.
    copy_factor: ClassVar[int] = 1
    #: The most values in a row.
    longest: int

    @abstractmethod
    def __init__(self, matrix: Matrix, team: Team, origin: Origin = INPUT) -> None:
        """Take a matrix. An error calls it `origin.name`. Dense values are not checked yet."""

    def _hold(self, matrix: Matrix, values: int, team: Team, origin: Origin) -> None:
        """Set the attributes of a layout, for a matrix that stores this many `values`."""
        self.matrix = matrix
        self.rows = kernel_rows(matrix)  # its arrays as a named tuple, for the kernels
        self.team = team
        self._origin = origin
        self.n, self.d = matrix.shape
        #: The type of centers and distances.
        self.dtype = _FLOAT32 if matrix.dtype == _FLOAT32 else _FLOAT64
        #: The values in an average row.
        self.width: float = values / self.n

    @lazy
    def value_range(self) -> tuple[float, bool]:
        """The largest magnitude, and whether a value is negative. Asking checks the values."""
        return value_range(self.matrix, self.team, self._origin)

    @property
    def largest(self) -> float:
        """The largest magnitude."""
        return self.value_range[0]

    @property
    def signed(self) -> bool:
        """Whether a value is negative."""
        return self.value_range[1]

    def __copy__(self) -> Self:
        """Return a shallow copy, which shares the matrix and what is known of it."""
        other = object.__new__(type(self))
        other.__dict__ = self.__dict__.copy()
        return other

    @property
    def nbytes(self) -> int:
        """The size of the matrix, in bytes."""
        return sum(array.nbytes for array in self.rows)

    @lazy
    def squares(self) -> Array:
        """The squared length of each row."""
        return row_lengths_of(self.rows, self.n, self.width, self.team, inverse=False)

    @abstractmethod
    def convert(self, centers: Matrix) -> tuple[Matrix, Array]:
        """Return centers as a matrix that is stored like this one, and the array of its values."""

    @abstractmethod
    def origin_of_sums(self, row: Matrix, k: int) -> Matrix:
        """Return k float64 centers from which to start sums, given one of the rows."""

    @abstractmethod
    def pick(self, *, dense: Part, sparse: Part) -> Part:
        """Return `dense` if this layout is dense, and `sparse` if it is sparse."""

    def expect_rows_of(self, entries: int) -> None:
        """Set `longest`, by which buffers are sized, to `entries`, if rows differ in length."""

    def gathered(self, rows: Array) -> "Layout | None":
        """Return a copy of the rows with these numbers, or None if that would be read no faster."""
        return None


def _copy_rows(matrix: Array, picks: Array, team: Team) -> Array:
    """Return a C-ordered copy of some rows of a dense matrix or, without picks, of all."""
    size = matrix.itemsize
    n, d = matrix.shape
    if not matrix.flags.aligned or any(stride < 0 or stride % size for stride in matrix.strides):
        return np.array(matrix[picks] if len(picks) else matrix, order="C")
    row_stride = matrix.strides[0] // size
    column_stride = matrix.strides[1] // size
    strides = row_stride, column_stride
    span = 1 + (n - 1) * row_stride + (d - 1) * column_stride
    # All the memory that the matrix spans, as unsigned integers, so one kernel serves each size.
    flat = np.lib.stride_tricks.as_strided(matrix, (span,), (size,)).view(f"u{size}")
    out = np.empty((len(picks) or n, d), matrix.dtype)
    work = tuning.COPY_ROWS(len(out), d * size)
    team.run(copy_rows, len(out), flat, strides, picks, out.view(flat.dtype), work=work)
    return out


class DenseLayout(Layout):
    """A C-ordered array."""

    name = "dense"
    distance_cost = tuning.DENSE_DISTANCE

    def __init__(self, matrix: Array, team: Team, origin: Origin = INPUT) -> None:
        if not (matrix.flags.c_contiguous and matrix.flags.aligned):  # as from a data frame
            matrix = _copy_rows(matrix, ALL_ROWS, team)
        self._hold(matrix, matrix.size, team, origin)
        self.longest = self.d

    def convert(self, centers: Matrix) -> tuple[Matrix, Array]:
        """Return centers as a C-ordered array, twice: it is its own array of values."""
        dense = c_ordered(as_dense(centers))
        return dense, dense

    def origin_of_sums(self, row: Matrix, k: int) -> Matrix:
        """Return k float64 copies of the (1, d) `row`."""
        return np.repeat(row.astype(np.float64), k, axis=0)  # so an offset costs no digits

    def pick(self, *, dense: Part, sparse: Part) -> Part:
        """Return `dense`."""
        return dense

    def gathered(self, rows: Array) -> "Layout | None":
        """Return a copy of the rows with these numbers, or None if it would be too large.

        It inherits the whole matrix's `value_range`, so its values are not checked again.
        """
        if len(rows) * self.d * self.matrix.itemsize > tuning.GATHERED_BYTES:
            return None
        part = DenseLayout(_copy_rows(self.matrix, rows, self.team), self.team)
        part.value_range = self.value_range
        return part


class CsrLayout(Layout):
    """A CSR matrix without duplicate entries, whose indices need not be sorted."""

    name = "csr"
    distance_cost = tuning.SPARSE_DISTANCE
    copy_factor = tuning.SPARSE_COPY_FACTOR

    def __init__(self, matrix: Matrix, team: Team, origin: Origin = INPUT) -> None:
        # This refuses bad values and indices, and sums any duplicates in a copy.
        matrix, self.value_range, self.longest = checked_sparse(matrix, team, origin)
        self._hold(matrix, int(matrix.indptr[-1]), team, origin)

    def convert(self, centers: Matrix) -> tuple[Matrix, Array]:
        """Return centers as CSR, and its stored values. Sparse centers must be CSR already."""
        matrix = centers if sparse.issparse(centers) else compress(centers, self.team)
        return matrix, matrix.data

    def origin_of_sums(self, row: Matrix, k: int) -> Matrix:
        """Return k empty rows, since sparse sums are taken about zero."""
        return sparse.csr_array((k, self.d))

    def pick(self, *, dense: Part, sparse: Part) -> Part:
        """Return `sparse`."""
        return sparse

    def expect_rows_of(self, entries: int) -> None:
        """Set `longest` to `entries`, or to d if that is less."""
        self.longest = min(entries, self.d)
