"""Pictures of a clustering. Each function draws on a given or new `Axes`, and returns it.

This module needs the "plot" extra. Names from the user's data are shown as they are, never as math.
"""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.cluster import hierarchy
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.validation import validate_data

from fleetmeans._analysis.silhouette import silhouette_samples
from fleetmeans._analysis.sweeps import KSweep, MixtureSweep
from fleetmeans._common.inputs import as_init, as_matrix, refuse_dask
from fleetmeans._common.monitor import FitState
from fleetmeans._common.parameters import checked
from fleetmeans.engine.data.matrices import Matrix, as_dense, scale_rows
from fleetmeans.engine.seed.start import Starts
from fleetmeans_kernels.runtime.jit import Array

__all__ = [
    "clusters",
    "convergence",
    "criterion_curve",
    "dendrogram",
    "elbow",
    "silhouette_curve",
    "silhouettes",
    "steps",
    "sweep",
]

#: With more clusters than this, their numbers would hide the picture.
MOST_NUMBERED = 30


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _colors(numbers: Any, k: int) -> Array:
    if k <= 10:
        return plt.get_cmap("tab10")(numbers)
    return plt.get_cmap("turbo")(np.asarray(numbers) * 0.618034 % 1)  # spreads neighboring numbers


def _sample(n: int, max_points: int) -> Array:
    size = checked("fleetmeans.plot", "max_points", max_points)
    return (
        np.sort(np.random.default_rng(0).choice(n, size, replace=False))
        if n > size
        else np.arange(n)
    )


class _Plane:
    """A sample of the rows on two axes: their own, or their first principal components."""

    def __init__(self, X: Any, max_points: int, cosine: bool) -> None:
        refuse_dask("fleetmeans.plot", X)
        names, X = getattr(X, "columns", None), as_matrix(X, ensure_all_finite=True)
        self.n, d = X.shape
        self.rows = X[_sample(self.n, max_points)].astype(np.float64)
        shown, self._pca = normalize(self.rows) if cosine else self.rows, None
        self.names = [
            *(map(str, names) if names is not None else (f"x{f}" for f in range(min(d, 2)))),
            "",
        ][:2]
        if d > 2 and self.rows.shape[0] > 2:
            self._pca = PCA(2, random_state=0).fit(shown)
            self.names = [
                f"component {at + 1} ({share:.0%} of variance)"
                for at, share in enumerate(self._pca.explained_variance_ratio_)
            ]
        self.points = self.project(shown)

    def project(self, rows: Matrix) -> Array:
        if self._pca is not None:
            return self._pca.transform(rows)
        flat = as_dense(rows[:, :2])
        return np.pad(flat, ((0, 0), (0, 2 - flat.shape[1])))

    def draw(self, ax: Axes, labels: Array, k: int) -> None:
        ax.scatter(
            self.points[:, 0],
            self.points[:, 1],
            c=_colors(labels, k),
            s=float(np.clip(6000 / len(labels), 3, 20)),
            alpha=0.6,
            linewidths=0,
        )
        ax.set_xlabel(self.names[0], parse_math=False)
        ax.set_ylabel(self.names[1], parse_math=False)
        if len(labels) < self.n:
            ax.set_title(f"{len(labels):,} of {self.n:,} rows", loc="right", fontsize="small")


def _labels(model: Any, rows: Matrix) -> Array:
    """Predict for rows that have lost their column names."""
    bare = model._for_predicting()
    bare.__dict__.pop("feature_names_in_", None)
    return bare.predict(rows)


def clusters(
    model: Any, X: Any, ax: Axes | None = None, *, names: Any = None, max_points: int = 5000
) -> Axes:
    """Draw the rows in their clusters' colors, and the centers with their numbers or `names`.

    Rows of more than two features are projected, and more than `max_points` are sampled.
    """
    ax, centers = _axes(ax), model.sparse_centers_
    validate_data(model, X, reset=False, skip_check_array=True)
    plane, k = _Plane(X, max_points, model.metric == "cosine"), centers.shape[0]
    labels = _labels(model, plane.rows)
    plane.draw(ax, labels, k)
    if model.metric == "cosine":  # a direction is drawn as far out as its rows lie along it
        cosines = (normalize(plane.rows) @ centers.T)[np.arange(len(labels)), labels]
        lengths = np.bincount(labels, np.ravel(cosines), k) / np.maximum(
            np.bincount(labels, minlength=k), 1
        )
        centers = scale_rows(centers, lengths)
    spots = plane.project(centers)
    ax.scatter(
        spots[:, 0],
        spots[:, 1],
        c=_colors(np.arange(k), k),
        marker="X",
        s=130 if k <= MOST_NUMBERED else 30,
        edgecolors="black",
    )
    if names is not None or k <= MOST_NUMBERED:
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.8, "linewidth": 0}
        for name, spot in zip(range(k) if names is None else names, spots, strict=True):
            ax.annotate(
                str(name),
                spot,
                xytext=(0, 9),
                textcoords="offset points",
                ha="center",
                bbox=box,
                parse_math=False,
            )
    return ax


def steps(
    model: Any, X: Any, ax: Axes | None = None, *, n_steps: int = 5, max_points: int = 5000
) -> Axes:
    """Run the first iterations of a copy of a `KMeans`, and draw each center's path from its start.

    The rows have the colors that they have after `n_steps`, so 0, 1, 2, ... side by side tell the
    story.
    """
    ax, model = _axes(ax), clone(model)._draft()
    seen: list[FitState] = []
    data = model._training_data(X, None)
    start = Starts(data, model.n_clusters, as_init(model.init)).choose(
        check_random_state(model.random_state)
    )
    model.cluster_centers_ = start
    if n_steps:
        model.set_params(
            init=start, n_init=1, max_iter=n_steps, refine=False, callback=seen.append
        ).fit(X)
    plane, k = _Plane(X, max_points, data.metric.scales_rows), model.n_clusters
    plane.draw(ax, _labels(model, plane.rows), k)
    paths = np.stack(
        [plane.project(centers) for centers in [start, *(state.sparse_centers for state in seen)]],
        axis=1,
    )
    for path in paths:
        ax.plot(*path.T, color="black", marker="o", markersize=3, linewidth=1)
    ax.scatter(
        paths[:, -1, 0],
        paths[:, -1, 1],
        c=_colors(np.arange(k), k),
        marker="X",
        s=130,
        edgecolors="black",
        zorder=3,
    )
    ax.set_title(f"after iteration {len(seen)}" if seen else "start")
    return ax


def _curve(
    ax: Axes,
    result: KSweep | MixtureSweep,
    values: Array,
    name: str,
    chosen: int | None,
    mark: str,
    color: str,
) -> Axes:
    ax.plot(result.ks, values, marker="o", color=color)
    if chosen is not None:
        spot = chosen, values[result.ks == chosen][0]
        ax.plot(*spot, marker="o", markersize=14, fillstyle="none", color=color)
        ax.annotate(
            f"{mark}: {chosen}", spot, xytext=(12, 4), textcoords="offset points", color=color
        )
    ax.set_xlabel("k")
    ax.set_ylabel(name, color=color)
    ax.margins(0.12)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def elbow(result: KSweep, ax: Axes | None = None) -> Axes:
    """Draw the inertias of `choose_k`, and ring the elbow."""
    return _curve(_axes(ax), result, result.inertias, "inertia", result.elbow, "elbow", "C0")


def silhouette_curve(result: KSweep, ax: Axes | None = None) -> Axes:
    """Draw the mean silhouettes of `choose_k`, and ring their peak if they have one."""
    name = "silhouette" + (f" ({result.sample_size:,} sampled rows)" if result.sample_size else "")
    return _curve(
        _axes(ax),
        result,
        result.silhouettes,
        name,
        result.best_k if result.has_peak else None,
        "best",
        "C1",
    )


def criterion_curve(result: MixtureSweep, ax: Axes | None = None) -> Axes:
    """Draw the BIC or AIC of `choose_k`, and ring the best."""
    return _curve(
        _axes(ax), result, result.scores, result.criterion.upper(), result.best_k, "best", "C0"
    )


def sweep(result: KSweep, ax: Axes | None = None) -> Axes:
    """Draw both curves of `choose_k`, each with an axis of its own."""
    ax = elbow(result, ax)
    silhouette_curve(result, ax.twinx())
    return ax


def silhouettes(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    metric: str = "euclidean",
    max_points: int = 10_000,
) -> Axes:
    """Draw the silhouette diagram: each cluster's rows as sorted bars, and the mean as a line."""
    refuse_dask("fleetmeans.plot", X, labels)
    ax, X, labels = _axes(ax), as_matrix(X, ensure_all_finite=True), np.asarray(labels)
    check_consistent_length(X, labels)
    rows = _sample(len(labels), max_points)
    values = silhouette_samples(
        X[rows][:, rows] if metric == "precomputed" else X[rows], labels[rows], metric=metric
    )
    (names, numbers), top, middles = np.unique(labels[rows], return_inverse=True), 0.0, []
    for j in range(len(names)):
        bars = np.sort(values[numbers == j])[::-1]
        ax.stairs(
            bars,
            top + np.arange(len(bars) + 1),
            orientation="horizontal",
            fill=True,
            color=_colors(j, len(names)),
        )
        middles.append(top + len(bars) / 2)
        top += len(bars) + 0.1 * len(rows) / len(names)
    shown = slice(None, None, 1 + len(names) // MOST_NUMBERED)
    ax.set_yticks(middles[shown], map(str, names[shown]), parse_math=False)
    ax.axvline(values.mean(), color="black", linestyle="--", linewidth=1)
    ax.set(
        ylim=(top, -0.01 * top), ylabel="cluster", xlabel=f"silhouette (mean {values.mean():.3f})"
    )
    if len(rows) < len(labels):
        ax.set_title(f"{len(rows):,} of {len(labels):,} rows", loc="right", fontsize="small")
    return ax


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """Draw a fitted model's inertia by iteration and, on a second axis, the rows that moved."""
    ax, history = _axes(ax), model.history_
    iterations = 1 + np.arange(len(history["inertia"]))
    ax.plot(iterations, history["inertia"], marker=".", color="C0")
    ax.set_xlabel("iteration" if "moved" in history else "step")
    ax.set_ylabel("inertia" if "moved" in history else "mean inertia of the batch", color="C0")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if "moved" in history:
        twin = ax.twinx()
        twin.plot(iterations, history["moved"], marker=".", color="C1")
        twin.set_yscale("symlog", linthresh=1)
        twin.set_ylim(bottom=0)
        twin.set_ylabel("rows moved", color="C1")
    return ax


def dendrogram(
    model: Any, ax: Axes | None = None, *, names: Any = None, max_leaves: int = 40
) -> Axes:
    """Draw the tree of an `AgglomerativeClustering` with its cut, or that of a linkage matrix.

    Beyond `max_leaves`, the lowest branches are drawn as one leaf with their number of rows.
    """
    ax, tree, cut = _axes(ax), getattr(model, "linkage_matrix_", model), None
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
