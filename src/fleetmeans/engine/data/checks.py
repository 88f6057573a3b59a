"""Proving values and indices safe for the kernels, which test nothing themselves."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, index_type, kernel_rows
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.data.validate import BAD_STARTS, check_csr, extremes
from fleetmeans_kernels.runtime.jit import Array

#: Squared distances between values in this range neither overflow nor underflow in float64.
SMALLEST, LARGEST = 1e-130, 1e130


#: Share of the largest by which a distance may differ from its mirror image, as in float32.
SYMMETRY = 1e-3
#: Share of a usual distance up to which another is zero but for rounding, as in float32.
ABOUT_ZERO = 1e-3
#: Roundings of one, as in 1 - cosine, by which a distance may differ from zero in any case.
ROUNDINGS = 16
#: Rows of a matrix of distances that tell a usual one.
USUAL_ROWS = 9
#: The most that a sparse column's offset may be, over the other values.
OFFSET_RATIO = 1e12
#: The entries of a sparse matrix among which those other values are sought.
OFFSET_SAMPLE = 512
#: Fewer rows may all have a fill value by chance, as a small batch of a stream may.
OFFSET_ROWS = 10


class Origin(NamedTuple):
    """What the user calls a matrix, for the messages about it."""

    name: str = "X"
    columns: Callable[[], list[Any]] | None = None  # gives a data frame's names


def _not_finite(values: Array, origin: Origin) -> ValueError:
    ends = np.stack([values.min(axis=0), values.max(axis=0)]).reshape(2, -1)
    has_nan = np.isnan(ends).any(axis=0)
    column = (has_nan if has_nan.any() else np.isinf(ends).any(axis=0)).argmax()
    where = "" if origin.columns is None else f", in column {origin.columns()[column]!r}"
    return ValueError(f"{origin.name} contains {'NaN' if has_nan.any() else 'infinity'}{where}.")


def _range_of(job: Job, origin: Origin) -> tuple[float, bool]:
    found = [own[0].tolist() for own in job.scratch]
    least = min(own[0] for own in found)
    most = max(own[1] for own in found)
    if (largest := max(most, -least)) > LARGEST:
        raise ValueError(
            f"{origin.name} contains a value of size {largest:.3g}. Squared distances overflow "
            f"beyond {LARGEST:g}: rescale the data."
        )
    return largest, least < 0


def value_range(values: Array, team: Team, origin: Origin) -> tuple[float, bool]:
    """Return the largest magnitude in an array and whether a value is negative, or refuse it."""
    flat = c_ordered(values).reshape(-1)
    work = tuning.CHECK_VALUES(values.size)
    job = Job(team, extremes, flat.size, work=work, scratch=lambda _: (np.zeros(2),))
    if job.run(flat)[0]:
        raise _not_finite(values, origin)
    return _range_of(job, origin)


def checked_sparse(
    matrix: Matrix, team: Team, origin: Origin
) -> tuple[Matrix, tuple[float, bool], int]:
    """Return a CSR matrix, its `value_range` and the most entries in a row; or refuse it.

    If it has duplicates, the result is a copy in which they are summed.
    """
    n, d = matrix.shape
    starts = matrix.indptr
    stored = len(matrix.indices)
    faults = BAD_STARTS
    marks = d * (stored * stored > 8 * d)
    if len(starts) == n + 1 and not starts[0]:
        job = Job(
            team,
            check_csr,
            n,
            work=tuning.CHECK_INDICES(n, stored / n),
            scratch=lambda _: (np.zeros(3), np.zeros(marks, index_type(n + 1))),
            most=1 + stored // (4 * d),
        )
        poisoned, repeated, faults = job.run(kernel_rows(matrix), d)
    if faults >= BAD_STARTS:
        raise ValueError(f"The indptr of {origin.name} does not describe its rows and entries.")
    if faults:
        raise ValueError(f"{origin.name} has column indices out of range for {d} columns.")
    if poisoned:
        raise _not_finite(matrix.data[: starts[-1]], Origin(origin.name))
    if repeated:
        matrix = type(matrix)((matrix.data, matrix.indices, starts), (n, d), copy=True)
        matrix.sum_duplicates()
        return checked_sparse(matrix, team, origin)
    return matrix, _range_of(job, origin), int(max(own[0][2] for own in job.scratch))


def check_symmetric(distances: Array) -> None:
    """Refuse a square array of distances that differs from its transpose beyond rounding."""
    side = math.isqrt(tuning.SLAB_VALUES) // 4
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
    """Refuse an array of distances with an entry that is below zero by more than rounding."""
    if (least := float(distances.min())) < 0 and -least > _about_zero(distances):
        raise ValueError(
            f"Negative values in data passed to {owner}: a precomputed distance is {least:.3g}."
        )


def check_diagonal(distances: Array) -> None:
    """Refuse a square array in which a row is apart from itself."""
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

    Dense rows are centered, but sparse ones cannot be.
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
