"""Whether scikit-learn's arithmetic has the digits to tell a model's centers apart.

A center's *gap* is here its squared distance from the nearest other center. Its *blur* is the
rounding error of a squared distance to it over that gap, which is about the share of its rows that
may get another label. Beyond `MOST_BLUR`, a model is not converted.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans._common.inputs import as_dataset, as_matrix, checked_csr
from fleetmeans._common.rounding import MOST_BLUR, Blur, too_few_digits
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans.engine.data.matrices import Matrix, as_dense, row_squares, without_spare_copies
from fleetmeans_kernels.runtime.jit import Array

#: The most centers whose distance from the nearest other one is measured.
SAMPLED_CENTERS = 4096
#: Smaller squared distances are raised to this, since they are divided by.
LEAST_GAP = 1e-300


def _sample_with_gaps(centers: Matrix) -> tuple[Matrix, Any]:
    """Return some distinct centers in float64, and each one's gap: infinity if all are equal."""
    centers = centers[without_spare_copies(centers, 1)].astype(np.float64)
    sample = centers[:: 1 + centers.shape[0] // SAMPLED_CENTERS]
    if centers.shape[0] == 1:
        return sample, np.inf
    centers = as_matrix(centers, "centers", ensure_all_finite=True)
    centers = checked_csr(centers) if sparse.issparse(centers) else np.ascontiguousarray(centers)
    data = as_dataset(sample, None, None, eager=False)
    _, squares = FittedCenters(centers).nearest(data, 2)
    return sample, np.maximum(squares[:, 1], LEAST_GAP)  # the nearest of all is the center itself


def check_directions(directions: Array, origin: Array, dtype: Any) -> None:
    """Refuse unit centers if products with `directions - origin` in `dtype` cannot rank them."""
    dtype = np.promote_types(dtype, np.float32)
    sample, gaps = _sample_with_gaps(directions)
    # The rounding of a unit row's product with each, plus that of the directions in float64.
    errors = np.finfo(dtype).eps * np.sqrt(row_squares(sample - origin)) + np.finfo(float).eps
    if np.max(errors / gaps) > MOST_BLUR:
        raise too_few_digits(dtype)


def blur_of_centers(centers: Matrix, dtype: Any) -> Blur:
    """Return the centers' greatest blur in arithmetic of `dtype`, as a function of the origin."""
    sample, gaps = _sample_with_gaps(centers)
    limits = np.finfo(dtype)

    def blur(origin: Array | None) -> float:
        squares = row_squares(sample if origin is None else as_dense(sample) - origin)
        if 4 * squares.max() > float(limits.max):  # |x - c|^2 may be 4 |c|^2, and overflow
            return np.inf
        # One rounding of |c|^2 is off by up to eps / 2 of it, or by an underflow.
        errors = float(limits.eps) / 2 * squares + float(limits.smallest_subnormal)
        return float(np.max(errors / gaps))

    return blur
