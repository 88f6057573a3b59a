"""Whether scikit-learn's arithmetic can give a model's labels, and about which origin.

It expands |x - c|^2 as |x|^2 - 2 x.c + |c|^2 in the rows' own type, and so does an ONNX graph. That
is off by a rounding of |c|^2. A center's *blur* is that error over its squared distance from the
next center, which is about the share of its rows that may get another label.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.matrices import as_dense, row_squares, without_spare_copies
from fleetmeans_kernels.runtime.jit import Array

#: The blur up to which only rows that are all but midway between two centers can change labels.
HARMLESS_BLUR = 1e-4
#: The blur beyond which no copy is made.
MOST_BLUR = 2e-3
#: The factor by which another origin must lower the blur to be worth a step of its own.
CENTERING_GAIN = 4
#: The most centers whose distance from the next is measured.
JUDGED_CENTERS = 4096

#: Returns the greatest blur of any center, given an origin or None for zero.
Blur = Callable[[Array | None], float]


def _judged_with_gaps(centers: Any) -> tuple[Any, Any]:
    """Return some distinct centers in float64, and the squared distance of each from the next."""
    centers = centers[without_spare_copies(centers, 1)].astype(np.float64)
    judged = centers[:: 1 + centers.shape[0] // JUDGED_CENTERS]
    if centers.shape[0] == 1:
        return judged, np.inf
    gaps = KMeans.from_centers(centers).nearest(judged, 2)[1][:, 1]
    return judged, np.maximum(gaps**2, 1e-300)


def _too_few_digits(dtype: Any) -> ValueError:
    advice = "Fit on float64 rows" if dtype == np.float32 else "Center or rescale the rows"
    return ValueError(
        f"scikit-learn cannot give this model's labels: its {dtype} arithmetic has too few "
        "digits to tell apart centers that are so near each other for their size. "
        f"{advice}, or serve the model with fleetmeans."
    )


def check_directions(directions: Array, origin: Array, dtype: Any) -> None:
    """Refuse directions that rows' products with them, less an origin, cannot tell apart."""
    dtype = np.promote_types(dtype, np.float32)
    judged, gaps = _judged_with_gaps(directions)
    errors = np.finfo(dtype).eps * np.sqrt(row_squares(judged - origin)) + np.finfo(float).eps
    if np.max(errors / gaps) > MOST_BLUR:
        raise _too_few_digits(dtype)


def _blur_of_centers(centers: Any, dtype: Any) -> Blur:
    judged, gaps = _judged_with_gaps(centers)
    limits = np.finfo(dtype)

    def blur(origin: Array | None) -> float:
        squares = row_squares(judged if origin is None else as_dense(judged) - origin)
        if 4 * squares.max() > float(limits.max):
            return np.inf
        errors = float(limits.eps) / 2 * squares + float(limits.smallest_subnormal)
        return float(np.max(errors / gaps))

    return blur


def _blur_of_mixture(model: GaussianMixture, dtype: Any) -> Blur:
    """Here distances are in deviations, and a component's from the next counts as at least one."""
    parts = model._model(np.shape(model.means_)[1]).components()
    gaps = np.full(len(parts.means), np.inf)
    is_tied = not parts.diagonal and len(parts.factors) == 1
    means = parts.means @ parts.factors[0].T if is_tied else parts.means
    for j, mean in enumerate(means):
        steps = means - mean
        if not is_tied:
            steps = steps * parts.factors[j].T if parts.diagonal else steps @ parts.factors[j].T
        squares = row_squares(steps)
        squares[j] = np.inf
        np.minimum(gaps, np.maximum(squares, 1), out=gaps)

    def blur(origin: Array | None) -> float:
        means = parts.means if origin is None else parts.means - origin
        if parts.diagonal:
            sizes = row_squares(means * parts.factors[:, :, 0])
        else:  # here scikit-learn subtracts before it squares
            sizes = (np.abs(parts.factors) @ np.abs(means)[:, :, None]).max(axis=(1, 2))
        return float(np.finfo(dtype).eps / 2 * np.max(sizes / gaps))

    return blur


def origin_for_copy(model: BaseKMeans | GaussianMixture) -> Array | None:
    """Return the origin that a copy must subtract from its rows, or None if it needs none.

    Raises `ValueError` if no origin will do.
    """
    centers = model._centers if isinstance(model, BaseKMeans) else np.asarray(model.means_)
    dtype = np.promote_types(centers.dtype, np.float32)
    if isinstance(model, GaussianMixture):
        blur = _blur_of_mixture(model, dtype)
    else:
        blur = _blur_of_centers(centers, dtype)
    origin = None
    least = blur(None)
    if least > HARMLESS_BLUR and not getattr(model, "_sparse_input", False):
        middle = np.median(centers, axis=0).astype(dtype)
        if (centered := blur(middle)) <= least / CENTERING_GAIN or least > MOST_BLUR:
            origin = middle
            least = centered
    if least > MOST_BLUR:
        raise _too_few_digits(dtype)
    return origin
