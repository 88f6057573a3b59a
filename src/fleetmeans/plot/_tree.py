"""The tree of a hierarchical clustering."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from fleetmeans._analysis.clustering import split_pipeline
from fleetmeans.plot._style import axes_or_new


def dendrogram(
    model: Any, ax: Axes | None = None, *, names: Any = None, max_leaves: int = 40
) -> Axes:
    """Draw the tree of a hierarchical clustering.

    Parameters
    ----------
    model : a fitted AgglomerativeClustering or Pipeline, or a linkage matrix
        An estimator's cut is drawn too.
    ax : Axes, optional
        Where to draw.
    names : sequence, optional
        A name for each row.
    max_leaves : int, default=40
        Beyond this, the lowest branches are drawn as one leaf with their number of rows.
    """
    model = split_pipeline(model)[1]
    ax = axes_or_new(ax)
    tree = getattr(model, "linkage_matrix_", model)
    cut = None
    if 1 < (k := getattr(model, "n_clusters_", 1)) <= len(tree):
        cut = (tree[-k, 2] + tree[-k + 1, 2]) / 2
        ax.axhline(cut, color="black", linestyle="--", linewidth=1)
    labels = None if names is None else list(map(str, names))
    with plt.rc_context({"text.parse_math": False}):
        hierarchy.dendrogram(
            tree,
            max_leaves,
            "lastp",
            cut,
            labels=labels,
            ax=ax,
            leaf_rotation=90,
            above_threshold_color="gray",
        )
    for label in ax.get_xticklabels():
        label.set_parse_math(False)
    ax.set_ylabel("height of the merge")
    return ax
