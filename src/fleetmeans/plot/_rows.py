"""Pictures in which each row is a dot or a bar.

`unwrap` returns the last step of a Pipeline, and the rows as they come to it. `points_of` returns
those as numeric rows, with the name of the metric in which their distances are the model's own.
"""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from sklearn.utils import check_consistent_length, check_random_state

from fleetmeans._analysis.clustering import class_name, labels_of, points_of, unwrap
from fleetmeans._analysis.curve import axes_or_new
from fleetmeans._analysis.silhouette import rows_of, silhouette_samples
from fleetmeans._common.inputs import as_init, as_matrix, refuse_dask
from fleetmeans._common.monitor import FitState
from fleetmeans._common.parameters import checked
from fleetmeans._common.tables import frame_names, unmasked_array
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.matrices import Matrix, as_dense
from fleetmeans.engine.seed.start import Starts
from fleetmeans.plot._style import MOST_NUMBERED, check_names, colors_of, title_of
from fleetmeans_kernels.runtime.jit import Array

NOISE_COLOR = 0.7, 0.7, 0.7, 1
#: The numbers of centers stay this share of the plot's width and height apart.
NUMBER_GAP = 0.055
#: The rounds in which those numbers push each other apart.
SPREAD_ROUNDS = 100
#: The most entries in one column of a legend.
LEGEND_ROWS = 24


def _sample(n: int, max_points: int) -> Array:
    """Return the sorted indices of at most `max_points` of n rows, the same ones each time."""
    size = checked("fleetmeans.plot", "max_points", max_points)
    if n <= size:
        return np.arange(n)
    return np.sort(np.random.default_rng(0).choice(n, size, replace=False))


class _Plane:
    """A sample of the rows on two axes: their own, or their first principal components.

    `picks` are the sample's indices in X, `rows` its rows, and `points` their two coordinates.
    `names` label the two axes. Under the `metric` "cosine", the rows' directions are shown.
    """

    def __init__(self, X: Any, max_points: int, metric: str) -> None:
        refuse_dask("fleetmeans.plot", X)
        names = frame_names(X)
        X = as_matrix(X, ensure_all_finite=True)
        self.n, d = X.shape
        self.picks = _sample(self.n, max_points)
        self.rows = X[self.picks].astype(np.float64)
        shown = normalize(self.rows) if metric == "cosine" else self.rows
        self._pca = None
        if names is None:
            names = [f"x{f}" for f in range(min(d, 2))]
        self.names = [str(name) for name in names[:2]]
        if d == 1:
            self.names.append("")
        if d > 2 and self.rows.shape[0] > 2:
            self._pca = PCA(2, random_state=0).fit(shown)
            self.names = [
                f"component {at + 1} ({share:.1%} of variance)"
                for at, share in enumerate(self._pca.explained_variance_ratio_)
            ]
        self.points = self.project(shown)

    def project(self, rows: Matrix) -> Array:
        """Return the rows' two coordinates. Of rows with one feature, the second is zero."""
        if self._pca is not None:
            return self._pca.transform(rows)
        flat = as_dense(rows[:, :2])
        return np.pad(flat, ((0, 0), (0, 2 - flat.shape[1])))

    def draw(self, ax: Axes, labels: Array, k: int) -> None:
        """Draw the sample as dots, colored by its `labels` among k clusters. Noise is gray."""
        ax.scatter(
            self.points[:, 0],
            self.points[:, 1],
            c=np.where(labels[:, None] < 0, NOISE_COLOR, colors_of(labels, k)),
            s=float(np.clip(6000 / len(labels), 3, 20)),  # a dot's area, which is less among many
            alpha=0.6,
            linewidths=0,
        )
        ax.set_xlabel(self.names[0], parse_math=False)
        ax.set_ylabel(self.names[1], parse_math=False)
        if len(labels) < self.n:
            ax.set_title(f"{len(labels):,} of {self.n:,} rows", loc="right", fontsize="small")


def _labels(model: Any, rows: Matrix) -> Array:
    """Predict for rows that have lost their column names."""
    bare = model._for_predicting()  # a copy
    bare.__dict__.pop("feature_names_in_", None)
    return bare.predict(rows)


def _center_points(model: Any, plane: _Plane, labels: Array, k: int) -> Array:
    """Return two coordinates for each cluster. `labels` are those of the plane's sample.

    They are of the center for Euclidean K-Means, and otherwise the mean of the cluster's dots, or
    NaN if it has none.
    """
    if isinstance(model, BaseKMeans) and model.metric == "euclidean":
        return plane.project(model.sparse_centers_)
    bins = labels + 1  # noise goes to bin 0, which is dropped
    sums = [np.bincount(bins, values, k + 1)[1:] for values in plane.points.T]
    sizes = np.bincount(bins, minlength=k + 1)[1:]
    with np.errstate(invalid="ignore"):
        return np.column_stack(sums) / sizes[:, None]


def _spread(points: Array, extent: Array) -> Array:
    """Return `points`, pushed about `NUMBER_GAP` apart in a plot of this width and height."""
    jitter = 1e-6 * np.random.default_rng(0).normal(size=points.shape)  # parts equal points
    moved = np.nan_to_num(points) / extent + jitter
    for _ in range(SPREAD_ROUNDS):
        gaps = moved[:, None] - moved  # the vector between each two points
        # A point's distance from itself counts as one, so that it pushes nothing.
        lengths = np.linalg.norm(gaps, axis=2, keepdims=True) + np.eye(len(moved))[:, :, None]
        # Each of two close points moves by a quarter of what they lack, which halves that.
        moved += (gaps * np.maximum(NUMBER_GAP / lengths - 1, 0)).sum(axis=1) / 4
    return moved * extent


def _draw_numbers(ax: Axes, plane: _Plane, centers: Array, colors: Array) -> None:
    """Write each cluster's number in a ring near its center, with a line to the center."""
    extent = np.ptp(plane.points, axis=0)
    line = {"arrowstyle": "-", "lw": 0.6, "shrinkA": 0, "shrinkB": 0}
    for j, point in enumerate(_spread(centers, np.where(extent > 0, extent, 1))):
        box = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": colors[j], "lw": 2}
        ax.annotate(
            str(j), centers[j], point, ha="center", va="center", size=8, bbox=box, arrowprops=line
        )


def _draw_legend(ax: Axes, names: Any, colors: Array) -> None:
    """List each cluster's color, number and name to the right of the picture."""
    dots = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors]
    texts = [f"{j}  {title_of(name)}" for j, name in enumerate(names)]
    legend = ax.legend(
        dots,
        texts,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
        ncols=1 + (len(colors) - 1) // LEGEND_ROWS,
        labelspacing=0.3,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def clusters(
    model: Any, X: Any, ax: Axes | None = None, *, names: Any = None, max_points: int = 5000
) -> Axes:
    """Draw the rows in their clusters' colors, and the centers with their numbers.

    Parameters
    ----------
    model : a fitted estimator, or a Pipeline that ends in one
        A Pipeline's rows are drawn as they come to its last step.
    X : data frame, or dense or sparse matrix
        Rows of more than two features are projected.
    ax : Axes, optional
        Where to draw.
    names : sequence, optional
        A name or a list of words for each cluster. They stand in a legend beside the picture.
    max_points : int, default=5000
        Of more rows, a sample is drawn.
    """
    refuse_dask("fleetmeans.plot", X)
    ax = axes_or_new(ax)
    model, X = unwrap(model, X)
    points, metric = points_of(model, X)
    plane = _Plane(points, max_points, metric)
    labels = labels_of(model, X)
    k = getattr(model, "_n_features_out", labels.max() + 1)  # the number of centers, if it has any
    labels = labels[plane.picks]
    check_names(names, k)
    plane.draw(ax, labels, k)
    centers = _center_points(model, plane, labels, k)
    colors = colors_of(np.arange(k), k)
    ax.scatter(centers[:, 0], centers[:, 1], c=colors, marker="X", s=30, edgecolors="black")
    if k <= MOST_NUMBERED:
        _draw_numbers(ax, plane, centers, colors)
    if names is not None:
        _draw_legend(ax, names, colors)
    return ax


def steps(
    model: Any, X: Any, ax: Axes | None = None, *, n_steps: int = 5, max_points: int = 5000
) -> Axes:
    """Run the first iterations of a copy of a model, and draw each center's path from its start.

    Parameters
    ----------
    model : KMeans, or a fitted Pipeline that ends in one
        It gives the start and the other parameters.
    X : data frame, or dense or sparse matrix
        The rows, which are colored as they are at the end.
    ax : Axes, optional
        Where to draw.
    n_steps : int, default=5
        The iterations. Plots of 0, 1, 2, ... side by side tell the story.
    max_points : int, default=5000
        Of more rows, a sample is drawn.
    """
    model, X = unwrap(model, X)
    if not isinstance(model, KMeans):
        raise ValueError(f"Only the steps of KMeans are drawn, and not of {class_name(model)}.")
    ax = axes_or_new(ax)
    model = clone(model)._draft()  # an unfitted copy with checked parameters
    seen: list[FitState] = []
    data = model._training_data(X, None)
    # The start is drawn here, and given to the fit, since the callback sees only later centers.
    starts = Starts(data, model.n_clusters, as_init(model.init))
    start = starts.choose(check_random_state(model.random_state))
    model.cluster_centers_ = start  # so that it can predict after zero steps
    if n_steps:
        model.set_params(init=start, n_init=1, max_iter=n_steps, refine=False, callback=seen.append)
        model.fit(X)
    plane = _Plane(X, max_points, data.metric.name)
    k = model.n_clusters
    plane.draw(ax, _labels(model, plane.rows), k)
    history = [start, *(state.sparse_centers for state in seen)]
    paths = np.stack([plane.project(centers) for centers in history], axis=1)  # (k, steps + 1, 2)
    for path in paths:
        ax.plot(*path.T, color="black", marker="o", markersize=3, linewidth=1)
    ax.scatter(
        paths[:, -1, 0],
        paths[:, -1, 1],
        c=colors_of(np.arange(k), k),
        marker="X",
        s=130,
        edgecolors="black",
        zorder=3,
    )
    ax.set_title(f"after iteration {len(seen)}" if seen else "start")
    return ax


def silhouettes(
    X: Any,
    labels: Any,
    ax: Axes | None = None,
    *,
    metric: str | None = None,
    max_points: int = 10_000,
) -> Axes:
    """Draw the silhouette diagram: each cluster's rows as sorted bars, and the mean as a line.

    A row's bar is (b - a) / max(a, b), for its mean distance a to the rest of its cluster and the
    least b to another cluster.

    Parameters
    ----------
    X : data frame, or dense or sparse matrix
        The rows.
    labels : array-like, or a fitted estimator or Pipeline
        Each row's cluster, or what predicts it.
    ax : Axes, optional
        Where to draw.
    metric : str, optional
        As in `silhouette_samples`. By default the estimator's own, or "euclidean" for labels.
    max_points : int, default=10_000
        Of more rows, a sample is drawn.
    """
    refuse_dask("fleetmeans.plot", X, labels)
    default_metric = "euclidean"
    if hasattr(labels, "fit"):
        model, X = unwrap(labels, X)
        labels = labels_of(model, X)
        X, default_metric = points_of(model, X)
    metric = metric or default_metric
    ax = axes_or_new(ax)
    X = as_matrix(X, ensure_all_finite=True)
    labels = unmasked_array(labels, "labels")
    check_consistent_length(X, labels)
    rows = _sample(len(labels), max_points)
    values = silhouette_samples(rows_of(X, rows, metric), labels[rows], metric=metric)
    names, numbers = np.unique(labels[rows], return_inverse=True)
    top = 0.0
    middles = []
    for j in range(len(names)):
        bars = np.sort(values[numbers == j])[::-1]
        ax.stairs(
            bars,
            top + np.arange(len(bars) + 1),
            orientation="horizontal",
            fill=True,
            color=colors_of(j, len(names)),
        )
        middles.append(top + len(bars) / 2)
        top += len(bars) + 0.1 * len(rows) / len(names)  # a tenth of a mean cluster stays free
    shown = slice(None, None, 1 + len(names) // MOST_NUMBERED)  # no more names than that are shown
    ax.set_yticks(middles[shown], map(str, names[shown]), parse_math=False)
    ax.axvline(values.mean(), color="black", linestyle="--", linewidth=1)
    ax.set(
        ylim=(top, -0.01 * top), ylabel="cluster", xlabel=f"silhouette (mean {values.mean():.3f})"
    )
    if len(rows) < len(labels):
        ax.set_title(f"{len(rows):,} of {len(labels):,} rows", loc="right", fontsize="small")
    return ax
