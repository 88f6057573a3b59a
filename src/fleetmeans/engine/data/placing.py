"""Checking a matrix of centers, and putting it in the form that suits the rows."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fleetmeans.engine.assign.screens import PACKED_SHARE
from fleetmeans.engine.data.centers import (
    Centers,
    DenseCenters,
    SparseCenters,
    center_counts,
    compress,
    float16_width,
)
from fleetmeans.engine.data.dataset import Dataset, inverse_lengths, screen_scale, value_range
from fleetmeans.engine.data.matrices import Matrix, as_dense, scale_rows
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import Array

#: Centers this many times beyond the rows' range get a screen scale of their own.
HEADROOM = 2**10
#: For so many centers, a term's float16 line is no longer to fetch than its posting list. Up to so
#: many columns, the lines of all terms take at most 134 MB, which the budget must have room for.
COARSE_CENTERS, COARSE_COLUMNS = range(9, 65), 1 << 20


def _directions(matrix: Matrix, team: Team) -> Matrix:
    """Return centers of length one within float32's rounding: the same, if they are already."""
    units = inverse_lengths(matrix, team)
    if not units.all():
        raise ValueError(
            f"Center {units.argmin()} is all zero, so it has no direction for metric='cosine'."
        )
    return matrix if np.abs(units - 1).max() <= 2.0**-23 else scale_rows(matrix, units)


def adopt(data: Dataset, rows: Matrix) -> Centers:
    """Return rows that were taken from the dataset as centers."""
    return (SparseCenters if data.sparse else DenseCenters)(rows, screen_scale(data.reach), data)


#: Puts a matrix of centers in a form for a dataset.
Placer = Callable[[Dataset, Matrix], Centers]


def _may_be_coarse(data: Dataset, matrix: Matrix, room: Array) -> bool:
    """Tell whether a float16 screen is valid for means that start as these centers, and pays."""
    k = matrix.shape[0]
    return bool(
        cpu.HAS_FLOAT16
        and k in COARSE_CENTERS
        and data.d <= COARSE_COLUMNS
        and not (data.signed or data.needs_precision)
        and 2 * float16_width(k) * (1 + np.count_nonzero(room)) <= PACKED_SHARE * data.budget
        and matrix.data.min(initial=0) >= 0
        and matrix.data.max(initial=0) <= 2 * data.reach
    )


def place_movable(data: Dataset, matrix: Matrix) -> Centers:
    """Place centers with room to become the means of any of the rows."""
    if not data.sparse:
        return place(data, matrix)
    matrix, scale = check_centers(data, matrix)
    room = np.maximum(data.term_counts, center_counts(matrix, data.team))
    return SparseCenters(matrix, scale, data, room, _may_be_coarse(data, matrix, room))


def check_centers(data: Dataset, matrix: Matrix) -> tuple[Matrix, float]:
    """Return centers as a matrix that is dense or sparse like the rows, and their screen scale."""
    matrix = matrix.astype(np.promote_types(matrix.dtype, data.dtype), copy=False)
    if sparse.issparse(matrix) != data.sparse:
        matrix = compress(matrix, data.team) if data.sparse else as_dense(matrix)
    largest, _ = value_range(
        matrix.data if data.sparse else matrix, data.team, "The array of centers"
    )
    if data.cosine:
        matrix, largest = _directions(matrix, data.team), 1
    return matrix, screen_scale(largest if largest > HEADROOM * data.reach else data.reach)


def place(data: Dataset, matrix: Matrix) -> Centers:
    """Check a matrix of centers, and put it in the form that suits the rows."""
    matrix, scale = check_centers(data, matrix)
    if data.sparse:
        return SparseCenters(matrix, scale, data)
    return DenseCenters(np.ascontiguousarray(matrix), scale, data)
