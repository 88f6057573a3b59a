"""Proving values and indices safe for the kernels, which test nothing themselves."""

import math
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, index_type, kernel_rows
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.data.validate import extremes, index_faults
from fleetmeans_kernels.runtime.jit import Array

#: Squared distances between values in this range neither overflow nor underflow in float64.
SMALLEST, LARGEST = 1e-130, 1e130


#: Share of the largest by which a distance may differ from its mirror image, as in float32.
SYMMETRY = 1e-3


class Origin(NamedTuple):
    """What the user calls a matrix, for the messages about it."""

    name: str = "X"
    columns: Any = None  # a data frame's names


def _not_finite(values: Array, origin: Origin) -> ValueError:
    ends = np.stack([values.min(axis=0), values.max(axis=0)]).reshape(2, -1)
    has_nan = np.isnan(ends).any(axis=0)
    column = (has_nan if has_nan.any() else np.isinf(ends).any(axis=0)).argmax()
    where = "" if origin.columns is None else f", in column {list(origin.columns)[column]!r}"
    return ValueError(f"{origin.name} contains {'NaN' if has_nan.any() else 'infinity'}{where}.")


def value_range(values: Array, team: Team, origin: Origin) -> tuple[float, bool]:
    """Return the largest magnitude in an array and whether a value is negative, or refuse it."""
    flat, work = c_ordered(values).reshape(-1), tuning.CHECK_VALUES(values.size)
    job = Job(team, extremes, flat.size, work=work, scratch=lambda _: (np.zeros(2),))
    if job.run(flat)[0]:
        raise _not_finite(values, origin)
    lows, tops = zip(*(own.tolist() for (own,) in job.scratch), strict=True)
    if (largest := max(*tops, -min(lows))) > LARGEST:
        raise ValueError(
            f"{origin.name} contains a value of size {largest:.3g}. Squared distances overflow "
            f"beyond {LARGEST:g}: rescale the data."
        )
    return largest, min(lows) < 0


def without_duplicates(matrix: Matrix, team: Team, name: str) -> Matrix:
    """Check a CSR matrix's structure. Return it, or a copy in which duplicates are summed."""
    (n, d), starts = matrix.shape, matrix.indptr
    stored = min(len(matrix.data), len(matrix.indices))
    if len(starts) != n + 1 or starts[0] or starts[-1] > stored or (starts[1:] < starts[:-1]).any():
        raise ValueError(f"The indptr of {name} does not describe its rows and entries.")
    out_of_range, repeated, _ = team.run(
        index_faults,
        n,
        kernel_rows(matrix),
        work=tuning.CHECK_INDICES(n, stored / n),
        scratch=lambda _: (np.zeros(d, index_type(n + 1)),),
        most=1 + stored // (4 * d),
    )
    if out_of_range:
        raise ValueError(f"{name} has column indices out of range for {d} columns.")
    if repeated:
        matrix = type(matrix)((matrix.data, matrix.indices, starts), matrix.shape, copy=True)
        matrix.sum_duplicates()
    return matrix


def check_symmetric(distances: Array) -> None:
    """Refuse a square array of distances that differs from its transpose beyond rounding."""
    side, slack = math.isqrt(tuning.SLAB_VALUES) // 4, SYMMETRY * float(distances.max())
    for top in range(0, len(distances), side):
        for left in range(0, top + 1, side):
            rows, columns = slice(top, top + side), slice(left, left + side)
            gaps = np.subtract(distances[rows, columns], distances[columns, rows].T, dtype=float)
            if np.abs(gaps).max() > slack:
                raise ValueError("Precomputed distances must be symmetric, but X is not.")
