"""Proving values and indices safe for the kernels, which test nothing themselves."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, kernel_rows
from fleetmeans.engine.runtime.buffers import aligned_zeros, c_ordered
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.data.validate import (
    BAD_STARTS,
    FOUND_FIELDS,
    GREATEST,
    LEAST,
    LONGEST_ROW,
    check_csr,
    extremes,
)
from fleetmeans_kernels.runtime.jit import Array

#: The least size of the largest value for which squared distances do not underflow in float64.
SMALLEST = 1e-130
#: The greatest size of a value for which they do not overflow.
LARGEST = 1e130
#: Share of the largest distance by which d[i, j] and d[j, i] may differ, as they do in float32.
SYMMETRY = 1e-3
#: Share of a usual distance up to which another is zero but for rounding, as in float32.
ABOUT_ZERO = 1e-3
#: Roundings of one, as in 1 - cosine, by which a distance may differ from zero in any case.
ROUNDINGS = 16
#: Rows of a matrix of distances that are sampled to find a usual distance.
USUAL_ROWS = 9
#: The most that a sparse column's offset may be, over the other values.
OFFSET_RATIO = 1e12
#: The entries of a sparse matrix among which those other values are sought.
OFFSET_SAMPLE = 512
#: The fewest rows in which an offset is sought. Fewer may all have a fill value by chance.
OFFSET_ROWS = 10
#: Comparisons of two entries that cost as much as one column of the marks for finding duplicates.
COMPARISONS_PER_MARK = 8
#: Entries for each column that a further thread needs, to pay for marks of its own.
ENTRIES_PER_MARK = 4
#: The dtypes that SciPy gives indices.
_INDEX_DTYPES = frozenset([np.dtype(np.int32), np.dtype(np.int64)])


class Origin(NamedTuple):
    """What the user calls a matrix, for the messages about it."""

    name: str = "X"
    columns: Callable[[], list[Any]] | None = None  # gives a data frame's names


def _not_finite(values: Array, origin: Origin) -> ValueError:
    """Return the error for an array with NaN or infinity. It names the column, if it has names."""
    ends = np.stack([values.min(axis=0), values.max(axis=0)]).reshape(2, -1)
    has_nan = np.isnan(ends).any(axis=0)
    is_bad = has_nan if has_nan.any() else np.isinf(ends).any(axis=0)
    column = is_bad.argmax()
    where = "" if origin.columns is None else f", in column {origin.columns()[column]!r}"
    return ValueError(f"{origin.name} contains {'NaN' if has_nan.any() else 'infinity'}{where}.")


def _found_by_threads(job: Job) -> list[list[float]]:
    """Return each thread's `found`, after a job of `extremes` or `check_csr` has run.

    It has the LEAST and the GREATEST of zero and the values that the thread saw, and for CSR the
    entries in its LONGEST_ROW.
    """
    return [scratch[0].tolist() for scratch in job.scratch]


def _range_of(by_thread: list[list[float]], origin: Origin) -> tuple[float, bool]:
    """Return `value_range` from each thread's `found`, or refuse values that are too large."""
    largest = 0.0
    signed = False
    for found in by_thread:
        largest = max(largest, found[GREATEST], -found[LEAST])
        signed |= found[LEAST] < 0
    if largest > LARGEST:
        raise ValueError(
            f"{origin.name} contains a value of size {largest:.3g}. Squared distances overflow "
            f"beyond {LARGEST:g}: rescale the data."
        )
    return largest, signed


def value_range(values: Array, team: Team, origin: Origin) -> tuple[float, bool]:
    """Return the largest magnitude in an array and whether a value is negative.

    Raises ValueError for NaN, infinity or a value beyond LARGEST.
    """
    flat = c_ordered(values).reshape(-1)
    work = tuning.CHECK_VALUES(values.size)
    # A thread writes to its scratch once for each claim, so that needs no cache line of its own.
    job = Job(team, extremes, flat.size, work=work, scratch=lambda _: (np.zeros(FOUND_FIELDS),))
    has_non_finite, _, _ = job.run(flat)
    if has_non_finite:
        raise _not_finite(values, origin)
    return _range_of(_found_by_threads(job), origin)


def checked_sparse(
    matrix: Matrix, team: Team, origin: Origin
) -> tuple[Matrix, tuple[float, bool], int]:
    """Return a CSR matrix, its `value_range` and the most entries in a row; or refuse it.

    If it has duplicates, the result is a copy in which they are summed. Indices of a dtype that the
    kernels cannot read are copied too.
    """
    if not _INDEX_DTYPES.issuperset((matrix.indices.dtype, matrix.indptr.dtype)):
        matrix = copy.copy(matrix)
        matrix.indices = matrix.indices.astype(np.int64)
        matrix.indptr = matrix.indptr.astype(np.int64)
    n, d = matrix.shape
    starts = matrix.indptr
    stored = len(matrix.indices)
    # Zero if all is well, BAD_STARTS or more for a bad indptr, and between them for a bad column.
    faults = BAD_STARTS
    # To find duplicates, a thread *marks* each column with the last row that had it. With so few
    # entries that the marks would cost more, or with more rows than a mark can tell apart, it
    # compares each row's entries in pairs.
    has_marks = stored * stored > COMPARISONS_PER_MARK * d and n < tuning.INT32_LIMIT
    marks = d if has_marks else 0
    if len(starts) == n + 1 and not starts[0]:
        job = Job(
            team,
            check_csr,
            n,
            work=tuning.CHECK_INDICES(n, stored / n),
            scratch=lambda _: (
                aligned_zeros(FOUND_FIELDS, np.float64),
                aligned_zeros(marks, np.int32),
            ),
            most=1 + stored // (ENTRIES_PER_MARK * d),
        )
        has_non_finite, has_repeats, faults = job.run(kernel_rows(matrix), d)
    if faults >= BAD_STARTS:
        raise ValueError(f"The indptr of {origin.name} does not describe its rows and entries.")
    if faults:
        raise ValueError(f"{origin.name} has column indices out of range for {d} columns.")
    if has_non_finite:
        raise _not_finite(matrix.data[: starts[-1]], Origin(origin.name))
    if has_repeats:
        matrix = type(matrix)((matrix.data, matrix.indices, starts), (n, d), copy=True)
        matrix.sum_duplicates()
        return checked_sparse(matrix, team, origin)
    by_thread = _found_by_threads(job)
    longest = max(found[LONGEST_ROW] for found in by_thread)
    return matrix, _range_of(by_thread, origin), int(longest)


def check_symmetric(distances: Array) -> None:
    """Refuse a square array of distances that differs from its transpose beyond rounding."""
    side = math.isqrt(tuning.SLAB_VALUES) // 4  # of the square blocks that are compared
    slack = SYMMETRY * float(distances.max())
    for top in range(0, len(distances), side):
        for left in range(0, top + 1, side):
            rows = slice(top, top + side)
            columns = slice(left, left + side)
            gaps = np.subtract(distances[rows, columns], distances[columns, rows].T, dtype=float)
            if np.abs(gaps).max() > slack:
                raise ValueError("Precomputed distances must be symmetric, but X is not.")


def _about_zero(distances: Array) -> float:
    """Return the size up to which an entry in an array of distances is zero but for rounding."""
    some = distances[:: 1 + len(distances) // USUAL_ROWS]
    usual = float(np.median(some[some > 0])) if (some > 0).any() else 0.0
    rounding = np.finfo(distances.dtype).eps if distances.dtype.kind == "f" else 0
    return max(ABOUT_ZERO * usual, ROUNDINGS * float(rounding))


def check_not_negative(distances: Array, owner: str) -> None:
    """Refuse an array of distances with an entry that is below zero by more than rounding.

    `owner` is the name of the estimator or function, for the message.
    """
    least = float(distances.min())
    if least < 0 and -least > _about_zero(distances):
        raise ValueError(
            f"Negative values in data passed to {owner}: a precomputed distance is {least:.3g}."
        )


def check_diagonal(distances: Array) -> None:
    """Refuse a square array of distances whose diagonal is not zero, beyond rounding."""
    apart = np.abs(distances.diagonal(), dtype=np.float64) > _about_zero(distances)
    if apart.any():
        row = int(apart.argmax())
        raise ValueError(
            f"The diagonal of precomputed distances must be zero, but X[{row}, {row}] is "
            f"{float(distances[row, row]):.3g}. Turn similarities into distances first."
        )


def refuse_similarities(distances: Array) -> None:
    """Refuse a square array whose rows are mostly largest on the diagonal, and not zero there."""
    step = 1 + len(distances) // USUAL_ROWS
    largest = distances[::step].max(axis=1) * (1 - ABOUT_ZERO)
    if len(distances) > 1 and np.mean(distances.diagonal()[::step] > largest) > 0.5:
        check_diagonal(distances)


def has_lower_triangle(distances: Array) -> bool:
    """Tell whether a square array has anything but zeros below its diagonal."""
    return any(row[:at].any() for at, row in enumerate(distances))


def check_no_huge_offset(matrix: Matrix, largest: float, origin: Origin) -> None:
    """Refuse CSR rows whose differences would all be lost beside one column's offset.

    Dense rows are centered, but sparse ones cannot be. `largest` is the size of the largest value.
    """
    slack = largest / OFFSET_RATIO
    sizes = np.abs(matrix.data[: min(matrix.indptr[-1], OFFSET_SAMPLE)], dtype=np.float64)
    if matrix.shape[0] < OFFSET_ROWS or not ((sizes > 0) & (sizes < slack)).any():
        return
    column = int(matrix.indices[sizes.argmax()])
    values = matrix[:, [column]].toarray().astype(np.float64)
    if abs(values[0, 0]) > largest / 2 and np.ptp(values) <= slack:
        raise ValueError(
            f"Column {column} of {origin.name} is about {values[0, 0]:.3g} in every row, which "
            "leaves sparse rows no digits for the other columns. Subtract that, or leave the "
            "column out."
        )


def check_whole(distances: Array) -> None:
    """Refuse a square array of distances that has only one of its triangles."""
    if has_lower_triangle(distances) != has_lower_triangle(distances.T):
        raise ValueError(
            "X has only one triangle of the precomputed distances. Pass X + X.T for all of them."
        )
