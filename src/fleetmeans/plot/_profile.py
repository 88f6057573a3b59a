"""A table in colors of what sets each cluster apart."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from fleetmeans._analysis.clustering import Clustering, read_clustering
from fleetmeans._analysis.describe import feature_columns, feature_table
from fleetmeans._common.parameters import checked
from fleetmeans._common.tables import Column
from fleetmeans.plot._style import MOST_NUMBERED, axes_or_new, title_of
from fleetmeans_kernels.runtime.jit import Array

#: The commonest values of a column of categories, each of which may get a line if it repeats.
MOST_VALUES = 30
#: The colors end at so many standard deviations from the mean.
REACH = 2.0
LONGEST_NAME = 40


class _Line(NamedTuple):
    name: str
    scores: Array  # each cluster's mean, in standard deviations from that of all rows
    cells: list[str]  # each cluster's mean, and then that of all rows


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"


def _line(name: str, values: Array, found: Clustering, show: Any) -> _Line:
    weights = np.isfinite(values) * (1.0 if found.weights is None else found.weights)
    values = np.where(weights > 0, values, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values @ weights / weights.sum()
        means = np.bincount(found.labels, values * weights, found.k) / np.bincount(
            found.labels, weights, found.k
        )
        scores = (means - mean) / np.sqrt((values - mean) ** 2 @ weights / weights.sum())
    cells = ["" if np.isnan(one) else show(one) for one in (*means, mean)]
    short = name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
    return _Line(short, np.nan_to_num(scores, posinf=0, neginf=0), cells)


def _lines(name: str, column: Column, found: Clustering) -> Iterator[_Line]:
    if column.kind == "category":
        codes, levels = column.categories()
        counts = np.bincount(codes + 1)
        for place in np.argsort(-counts, kind="stable")[
            : min(MOST_VALUES, np.count_nonzero(counts > 1) or 1)
        ]:
            value = levels[place - 1] if place else "missing"
            yield _line(f"{name}: {value}", 1.0 * (codes == place - 1), found, "{:.0%}".format)
    elif column.kind == "time":
        unit = "M8[D]" if column.values.dtype.kind == "M" else "m8[m]"
        yield _line(
            name,
            column.numbers(),
            found,
            lambda one: str(np.array(round(one), column.values.dtype).astype(unit)),
        )
    else:
        yield _line(
            name, column.numbers(), found, "{:.0%}".format if column.kind == "flag" else _number
        )


def _most_telling(lines: list[_Line], count: int) -> list[_Line]:
    """Return the line that sets each cluster apart most, then the second of each, and so on."""
    strengths = np.abs([line.scores for line in lines])
    ranks = (-strengths).argsort(axis=0, kind="stable").argsort(axis=0).min(axis=1)
    return [lines[at] for at in np.sort(np.lexsort((-strengths.max(axis=1), ranks))[:count])]


def profile(
    model: Any,
    X: Any,
    ax: Axes | None = None,
    *,
    features: Any = None,
    feature_names: Sequence[Any] | None = None,
    names: Any = None,
    max_features: int = 15,
) -> Axes:
    """Draw each cluster's means, colored by how far they are from those of all rows.

    A value of a category gets a line of its own, with its share of the rows.

    Parameters
    ----------
    model, X, features, feature_names
        As in `describe_clusters`. The features are dense.
    ax : Axes, optional
        Where to draw.
    names : sequence, optional
        A name for each cluster.
    max_features : int, default=15
        The most lines. Those that set some cluster apart most are chosen.
    """
    count = checked("profile", "max_features", max_features)
    found = read_clustering("profile", model, X, None)
    table, titles = feature_table(X, features, feature_names, len(found.labels))
    if sparse.issparse(table) or all(title is None for title in titles):
        raise ValueError("A profile needs dense features. For documents, see top_terms.")
    if names is not None and len(names) != found.k:
        raise ValueError(f"There are {found.k} clusters, but {len(names)} names.")
    columns = feature_columns(model, table, features is None)
    named = (pair for pair in zip(titles, columns, strict=True) if pair[0] is not None)
    lines = _most_telling(
        [line for title, column in named for line in _lines(str(title), column, found)], count
    )
    k = found.k
    sizes = list(map(len, found.members()))
    ax = axes_or_new(ax, (3.5 + 0.85 * min(k + 1, MOST_NUMBERED), 1.4 + 0.32 * len(lines)))
    scores = np.pad([line.scores for line in lines], ((0, 0), (0, 1)))
    image = ax.imshow(scores, cmap="RdBu_r", vmin=-REACH, vmax=REACH, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="standard deviations from all rows", pad=0.02)
    ax.set_yticks(range(len(lines)), [line.name for line in lines], parse_math=False)
    if k <= MOST_NUMBERED:
        heads = zip(
            [*(range(k) if names is None else names), "all"], [*sizes, sum(sizes)], strict=True
        )
        ax.set_xticks(
            range(k + 1),
            [f"{title_of(name)}\n{size:,}" for name, size in heads],
            parse_math=False,
            size=9,
        )
        for (row, column), score in np.ndenumerate(scores):
            color = "white" if abs(score) > 0.65 * REACH else "black"
            ax.text(
                column, row, lines[row].cells[column], ha="center", va="center", size=8, color=color
            )
    ax.axvline(k - 0.5, color="black", linewidth=1)
    ax.set_xlabel("cluster, and its rows")
    return ax
