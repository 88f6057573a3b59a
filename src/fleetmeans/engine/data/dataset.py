"""The rows to cluster, proven safe for the kernels, with what is known about them."""

import functools
import math

import numpy as np
from scipy import sparse

from fleetmeans.engine.data.matrices import Matrix, scale_rows
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.runtime.memory import LEAST_BUDGET, UNCHECKED, available_bytes, read_only
from fleetmeans.engine.runtime.team import Scratches, Team
from fleetmeans_kernels.data import csr
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows
from fleetmeans_kernels.data.validate import OUT_OF_RANGE, REPEATED, extremes, index_faults
from fleetmeans_kernels.distance.reference import row_lengths
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.queue import next_items
from fleetmeans_kernels.simd.vector import HALF

#: Squared distances between values in this range neither overflow nor underflow in float64.
SMALLEST, LARGEST = 1e-130, 1e130
#: The screens' unit makes the largest value about 2^20: float32 then has room on both sides.
SCALED_BITS = 20
ORIGIN_SAMPLE = 256
#: The most bytes of selected rows that are worth gathering, and the bytes to copy at a time.
GATHERED_BYTES, COPIED_BYTES = 1 << 24, 1 << 18

ALL_ROWS, ALL_ONES = read_only(np.empty(0, np.int64)), read_only(np.empty(0))


def kernel_rows(matrix: Matrix) -> Rows:
    """Return a matrix as the kernels take it, without a copy if it is C-ordered or CSR."""
    values = read_only(matrix.data if sparse.issparse(matrix) else matrix)
    if values.dtype in (np.float16, np.bool_):
        values = values.view(HALF if values.dtype == np.float16 else np.uint8)
    if not sparse.issparse(matrix):
        return DenseRows(values, ALL_ROWS, ALL_ONES, ALL_ONES)
    terms, starts = read_only(matrix.indices), read_only(matrix.indptr)
    return SparseRows(values, terms, starts, ALL_ROWS, ALL_ONES, ALL_ONES)


def value_range(values: Array, team: Team, name: str) -> tuple[float, bool]:
    """Return the largest magnitude in an array and whether a value is negative, or refuse it."""
    flat = read_only(values).reshape(-1)
    lows, tops = zip(*team.run(extremes, flat.size, flat, work=flat.size / 3), strict=True)
    largest = max(*tops, -min(lows))
    if any(map(math.isnan, tops)):
        floats = flat.view(np.float16) if flat.dtype == HALF else flat
        raise ValueError(f"{name} contains {'NaN' if np.isnan(floats.max()) else 'infinity'}.")
    if largest > LARGEST:
        raise ValueError(
            f"{name} contains a value of size {largest:.3g}. Squared distances overflow beyond "
            f"{LARGEST:g}: rescale the data."
        )
    return largest, min(lows) < 0


def _lengths(rows: Rows, n: int, team: Team, inverse: bool) -> Array:
    out, work = np.empty(n), rows.values.size / 2 + 5 * n
    team.run(row_lengths, len(out), rows, inverse, out, work=work)
    return read_only(out)


def inverse_lengths(matrix: Matrix, team: Team) -> Array:
    """Return one over each row's length, or zero for a zero row."""
    return _lengths(kernel_rows(matrix), matrix.shape[0], team, inverse=True)


def count_terms(rows: Rows, n: int, d: int, entries: float, team: Team) -> Array:
    """Return how many of n sparse rows, with about so many entries, have each of d terms."""
    subset, repeats = np.unique(rows.subset, return_counts=True)
    counts = Scratches(lambda _: (np.zeros(d, np.int64),))
    team.run(
        csr.count_terms,
        len(subset) or n,
        rows._replace(subset=read_only(subset)),
        repeats,
        work=entries,
        scratch=counts.__getitem__,
        most=1 + int(entries) // (4 * d),
    )
    return functools.reduce(np.add, (own for (own,) in counts.values()))


def screen_scale(largest: float) -> float:
    """Return the power of two that brings values up to `largest` into the screens' range."""
    return math.ldexp(1, SCALED_BITS - math.frexp(max(largest, SMALLEST))[1])


def _without_duplicates(matrix: Matrix, team: Team) -> Matrix:
    """Check a CSR matrix's structure. Return it, or a copy in which duplicates are summed."""
    (n, d), starts = matrix.shape, matrix.indptr
    stored = min(len(matrix.data), len(matrix.indices))
    if (
        len(starts) != n + 1
        or starts[0] != 0
        or starts[-1] > stored
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("The indptr of the CSR matrix X does not describe its rows and entries.")
    faults = team.run(
        index_faults,
        n,
        kernel_rows(matrix),
        work=stored + 5 * n,
        scratch=lambda _: (np.zeros(d, np.int32 if n < 2**31 else np.int64),),
        most=1 + stored // (4 * d),
    )
    if OUT_OF_RANGE in faults:
        raise ValueError(f"The CSR matrix X has column indices out of range for {d} columns.")
    if REPEATED in faults:
        matrix = type(matrix)((matrix.data, matrix.indices, starts), matrix.shape, copy=True)
        matrix.sum_duplicates()
    return matrix


def _copy_rows(matrix: Array, picks: Array | None, team: Team) -> Array:
    """Return a C-ordered copy of some or all rows of a dense matrix."""
    out = np.empty((len(matrix if picks is None else picks), matrix.shape[1]), matrix.dtype)

    def copy_some(queue: Array) -> None:  # NumPy copies without the GIL
        while (rows := slice(*next_items(queue))).start < rows.stop:
            if picks is None:
                out[rows] = matrix[rows]
            else:
                matrix.take(picks[rows], 0, out[rows], "clip")  # "raise" would copy twice

    team.run(copy_some, len(out), work=out.nbytes / 8, step=1 + COPIED_BYTES // out[0].nbytes)
    return out


class Dataset:
    """Some or all rows of a matrix, with their weights and the threads that work on them."""

    def __init__(
        self,
        matrix: Matrix,
        weights: Array | None,
        team: Team,
        cosine: bool = False,
        max_memory: int | None = None,
    ) -> None:
        self.sparse: bool = sparse.issparse(matrix)
        if self.sparse:
            matrix = _without_duplicates(matrix, team)
        elif not matrix.flags.c_contiguous:  # as from a DataFrame
            matrix = _copy_rows(matrix, None, team)
        self.matrix = matrix
        self.rows, self.team = kernel_rows(self.matrix), team
        self.n: int = matrix.shape[0]
        self.d: int = matrix.shape[1]
        #: The type of centers and distances.
        self.dtype = np.dtype(np.float32 if matrix.dtype == np.float32 else np.float64)
        values = self.rows.values[: self.matrix.indptr[-1]] if self.sparse else self.rows.values
        self.largest, self.signed = value_range(values, team, "Input X")
        #: The values in an average row.
        self.width: float = values.size / self.n
        self.longest: int = int(self.lengths().max()) if self.sparse else self.d
        self.cosine, self._max_memory = cosine, max_memory
        self.weights: Array | None = None
        #: Set once a fast screen has failed to separate these rows' centers.
        self.needs_precision = False
        #: The inertia of the zero rows under the cosine metric, which have no weight here.
        self.idle_inertia = 0.0
        #: The largest value as the kernels see it.
        self.reach = 1.0 if cosine else self.largest
        if cosine:
            self.rows = self.rows._replace(units=inverse_lengths(self.matrix, team))
            if (idle := self.rows.units == 0).any():
                weights = np.ones(self.n) if weights is None else weights.copy()
                self.idle_inertia, weights[idle] = 2 * weights[idle].sum(), 0
        self._weigh(weights)

    @lazy
    def budget(self) -> int:
        """The bytes that packed rows and bounds may take."""
        if self._max_memory is not None:
            return self._max_memory
        size = sum(array.nbytes for array in self.rows) * self.n // self.matrix.shape[0]
        budget = max(LEAST_BUDGET, size // 2)
        return min(budget, available_bytes() // 2) if size > UNCHECKED else budget

    @property
    def noise(self) -> float:
        """How far the reference distance may be from a true one, in the rows' units.

        1 - cosine is off by a rounding for each term, which near zero moves its root by the root of
        that. Centers in float32 are also of length one only within 2^-24.
        """
        return 4 * math.sqrt((self.longest + 64) * 2.0**-52) if self.cosine else 0.0

    @property
    def members(self) -> int:
        """How many rows have a positive weight."""
        return self.n if self.weights is None else int(np.count_nonzero(self.weights))

    def _weigh(self, weights: Array | None) -> None:
        self.weights = weights
        self.rows = self.rows._replace(weights=ALL_ONES if weights is None else read_only(weights))

    def _sources(self, picks: Array) -> Array:
        return self.rows.subset[picks] if self.rows.subset.size else picks

    def copy(self) -> "Dataset":
        """Return a shallow copy."""
        other = object.__new__(Dataset)  # `copy.copy` takes as long as a small kernel
        vars(other).update(vars(self))
        return other

    def reweighted(self, weights: Array | None) -> "Dataset":
        """Return the same rows with other weights."""
        other = self.copy()
        other._weigh(weights)
        return other

    def select(self, picks: Array, weights: Array | None = None) -> "Dataset":
        """Return some of the rows, at least one, without copying them."""
        other = self.reweighted(weights)
        other.rows = other.rows._replace(subset=read_only(self._sources(picks).astype(np.int64)))
        other.n, other.idle_inertia = len(picks), 0.0
        for known in "origin", "term_counts":
            vars(other).pop(known, None)
        return other

    def gathered(self) -> "Dataset":
        """Return selected dense rows as a copy if that is small: scattered ones miss the TLB."""
        size, subset = self.n * self.d * self.rows.values.itemsize, self.rows.subset
        if (
            self.sparse
            or self.cosine
            or not subset.size
            or size > min(GATHERED_BYTES, self.budget / 4)
        ):
            return self
        other = self.copy()
        other.matrix = _copy_rows(self.matrix, subset, self.team)
        other.rows = kernel_rows(other.matrix)._replace(weights=self.rows.weights)
        return other

    def unweighted(self) -> "Dataset":
        """Return the rows with every positive weight set to one."""
        return self if self.weights is None else self.reweighted(np.sign(self.weights))

    def positive(self) -> "Dataset":
        """Return the rows of positive weight."""
        if self.weights is None:
            return self
        rows = np.flatnonzero(self.weights)
        return self.select(rows, self.weights[rows])

    def weights_of(self, picks: Array) -> Array | None:
        """Return the weights of some rows, or None if all are one."""
        return None if self.weights is None else self.weights[picks]

    def weighted(self, values: Array) -> Array:
        """Multiply a value for each row by the row's weight, in place."""
        return values if self.weights is None else np.multiply(values, self.weights, out=values)

    def take(self, picks: Array) -> Matrix:
        """Return a copy of some rows, in the type of centers and as the kernels see them."""
        rows = self.matrix[self._sources(picks)].astype(self.dtype, copy=False)
        return scale_rows(rows, self.rows.units[self._sources(picks)]) if self.cosine else rows

    @lazy
    def origin(self) -> Array:
        """A point amid dense rows: the mean of a sample, without its largest tenth."""
        sample = self.take(
            np.arange(0, self.n, max(1 + self.n // ORIGIN_SAMPLE, min(8, self.n // 10)))
        )
        usual = np.abs(sample).max(axis=1).argsort()[: len(sample) - len(sample) // 10]
        return sample[usual].sum(axis=0, dtype=np.float64) / len(usual)

    def own_squares(self) -> Array:
        """Return the squared length of each of these rows."""
        return _lengths(self.rows, self.n, self.team, inverse=False)

    @lazy
    def squares(self) -> Array:
        """The squared length of each of these rows, at its place in the whole matrix."""
        squares, subset = self.own_squares(), self.rows.subset
        if not subset.size:
            return squares
        spread = np.empty(self.matrix.shape[0])
        spread[subset] = squares
        return read_only(spread)

    def idle(self) -> Array:
        """Flag the zero rows, under the cosine metric."""
        return self.rows.units[self._sources(np.arange(self.n))] == 0

    def lengths(self) -> Array:
        """Return how many entries each sparse row has."""
        starts, subset = self.matrix.indptr, self.rows.subset
        return starts[subset + 1] - starts[subset] if subset.size else np.diff(starts)

    @lazy
    def term_counts(self) -> Array:
        """For sparse rows, how many have each term."""
        return count_terms(self.rows, self.n, self.d, self.n * self.width, self.team)
