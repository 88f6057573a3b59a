"""What the plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from fleetmeans_kernels.runtime.jit import Array

#: With more clusters than this, their numbers would hide the picture.
MOST_NUMBERED = 30


def axes_or_new(ax: Axes | None, size: tuple[float, float] | None = None) -> Axes:
    """Return the given `Axes`, or those of a new figure of so many inches."""
    return plt.subplots(figsize=size, layout="constrained")[1] if ax is None else ax


def colors_of(numbers: Any, k: int) -> Array:
    """Return the colors of some of k clusters."""
    if k <= 10:
        return plt.get_cmap("tab10")(numbers)
    if k <= 20:  # the dark shades first
        return plt.get_cmap("tab20")(np.asarray(numbers) % 10 * 2 + np.asarray(numbers) // 10)
    return plt.get_cmap("turbo")(np.asarray(numbers) * 0.618034 % 1)  # spreads neighboring numbers


def title_of(name: Any) -> str:
    """Return a cluster's name, which may be a list of words."""
    return " ".join(map(str, name)) if isinstance(name, list | tuple) else str(name)
