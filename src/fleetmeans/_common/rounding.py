"""Whether scikit-learn's arithmetic can give a model's labels, and about which origin.

It expands |x - c|^2 as |x|^2 - 2 x.c + |c|^2 in the rows' own type, and so does an ONNX graph. That
is off by a rounding of |c|^2. A center's *blur* is that error over its squared distance from the
nearest other center, which is about the share of its rows that may get another label.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.jit import Array

#: The blur up to which only rows that are all but midway between two centers can change labels.
HARMLESS_BLUR = 1e-4
#: The blur beyond which no copy is made.
MOST_BLUR = 2e-3
#: The factor by which another origin must lower the blur to be worth a step of its own.
CENTERING_GAIN = 4

#: Returns the greatest blur of any center, given an origin or None for zero.
Blur = Callable[[Array | None], float]


def too_few_digits(dtype: Any) -> ValueError:
    """Return the error for a model whose labels cannot be had in arithmetic of this type."""
    advice = "Fit on float64 rows" if dtype == np.float32 else "Center or rescale the rows"
    return ValueError(
        f"scikit-learn cannot give this model's labels: its {dtype} arithmetic has too few "
        "digits to tell apart centers that are so near each other for their size. "
        f"{advice}, or serve the model with fleetmeans."
    )


def choose_origin(centers: Any, blur: Blur, dtype: Any, can_center: bool = True) -> Array | None:
    """Return the centers' median if a copy should subtract it from its rows, and otherwise None.

    The copy is the model in scikit-learn, and computes in `dtype`. `can_center` is False for sparse
    rows, which cannot be centered. Raises `ValueError` if the blur stays above `MOST_BLUR`.
    """
    origin = None
    least = blur(None)
    if least > HARMLESS_BLUR and can_center:
        middle = np.median(centers, axis=0).astype(dtype)
        centered = blur(middle)
        if centered <= least / CENTERING_GAIN or least > MOST_BLUR:
            origin = middle
            least = centered
    if least > MOST_BLUR:
        raise too_few_digits(dtype)
    return origin
