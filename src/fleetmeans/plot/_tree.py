"""The tree of a hierarchical clustering."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from fleetmeans._analysis.clustering import split_pipeline
from fleetmeans._analysis.curve import axes_or_new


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
    _, model = split_pipeline(model)  # the last step of a Pipeline; anything else stays as it is
    ax = axes_or_new(ax)
    tree = getattr(model, "linkage_matrix_", model)
    cut = None
    k = getattr(model, "n_clusters_", 1)
    if 1 < k <= len(tree):
        heights = tree[:, 2]  # the distance at which each merge is made, in rising order
        cut = (heights[-k] + heights[-k + 1]) / 2  # between the last merge made and the next
        ax.axhline(cut, color="black", linestyle="--", linewidth=1)
    labels = None if names is None else list(map(str, names))
    with plt.rc_context({"text.parse_math": False}):
        hierarchy.dendrogram(
            tree,
            p=max_leaves,
            truncate_mode="lastp",
            color_threshold=cut,
            labels=labels,
            ax=ax,
            leaf_rotation=90,
            above_threshold_color="gray",
        )
    for label in ax.get_xticklabels():
        label.set_parse_math(False)
    ax.set_ylabel("height of the merge")
    return ax
