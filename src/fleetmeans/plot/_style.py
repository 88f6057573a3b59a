"""What the plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np

from fleetmeans_kernels.runtime.jit import Array

#: With more clusters than this, their numbers would hide the picture.
MOST_NUMBERED = 30
#: One over the golden ratio. Its multiples spread neighboring numbers evenly between 0 and 1.
GOLDEN_STEP = 0.618034


def colors_of(numbers: Any, k: int) -> Array:
    """Return the RGBA colors of the clusters with these `numbers`, when there are k in all."""
    if k <= 10:
        return plt.get_cmap("tab10")(numbers)
    numbers = np.asarray(numbers)
    if k <= 20:  # "tab20" has a dark and a light shade of each color. The dark ones come first.
        return plt.get_cmap("tab20")(numbers % 10 * 2 + numbers // 10)
    return plt.get_cmap("turbo")(numbers * GOLDEN_STEP % 1)


def check_names(names: Any, k: int) -> None:
    """Refuse `names` unless it is None or has a name for each of k clusters."""
    if names is not None and len(names) != k:
        raise ValueError(f"There are {k} clusters, but {len(names)} names.")


def title_of(name: Any) -> str:
    """Return a cluster's name as text. The name may be a list of words."""
    return " ".join(map(str, name)) if isinstance(name, list | tuple) else str(name)
