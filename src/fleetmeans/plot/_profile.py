"""A table in colors of what sets each cluster apart.

`found` is a `Clustering`: `k`, the rows' `labels`, and their `weights`, which are zero for noise,
or None if all are one. A `Column` is of the `kind` "number", "flag" (bool), "time" or "category".
Its `numbers()` are float64, with times in microseconds and NaN for a missing value.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse

from fleetmeans._analysis.clustering import Clustering, read_clustering
from fleetmeans._analysis.curve import axes_or_new
from fleetmeans._analysis.describe import feature_columns, feature_table
from fleetmeans._common.parameters import checked
from fleetmeans._common.tables import Column
from fleetmeans.plot._style import MOST_NUMBERED, check_names, title_of
from fleetmeans_kernels.runtime.jit import Array

#: How many of a column's commonest categories may get a line each, if they repeat.
MOST_VALUES = 30
#: The colors end at this many standard deviations from the mean.
COLOR_LIMIT = 2.0
#: Beyond this share of `COLOR_LIMIT` a cell is dark, and its text is white.
DARK_SHARE = 0.65
#: The most characters in the name of a line.
LONGEST_NAME = 40


class _Line(NamedTuple):
    """One line of the table: a feature, or one value of a categorical feature."""

    name: str
    scores: Array  # each cluster's mean, in standard deviations from the mean of all rows
    cells: list[str]  # the text for each cluster's mean, and then for the mean of all rows


def _as_number(value: float) -> str:
    """Return a number as text: whole from a thousand to a million, and else with three digits."""
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"


def _as_percent(share: float) -> str:
    return f"{share:.0%}"


def _as_time(dtype: Any, microseconds: float) -> str:
    """Return the text for a mean of a column of `dtype`: a date, or a duration in minutes."""
    unit = "M8[D]" if dtype.kind == "M" else "m8[m]"
    return str(np.array(round(microseconds), dtype).astype(unit))


def _line(name: str, values: Array, found: Clustering, as_text: Callable[[float], str]) -> _Line:
    """Return the line for `values`, which has a number for each row, or NaN for a missing one."""
    weights = np.where(np.isfinite(values), 1.0 if found.weights is None else found.weights, 0.0)
    values = np.where(weights > 0, values, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        mean = values @ weights / weights.sum()
        deviation = np.sqrt((values - mean) ** 2 @ weights / weights.sum())
        sums = np.bincount(found.labels, values * weights, found.k)
        means = sums / np.bincount(found.labels, weights, found.k)
        scores = (means - mean) / deviation
    cells = ["" if np.isnan(one) else as_text(one) for one in (*means, mean)]
    short = name if len(name) <= LONGEST_NAME else name[: LONGEST_NAME - 1] + "…"
    return _Line(short, np.nan_to_num(scores, posinf=0, neginf=0), cells)


def _lines(name: str, column: Column, found: Clustering) -> Iterator[_Line]:
    """Yield a column's line or, for categories, a line for each of its commonest values."""
    if column.kind == "category":
        codes, levels = column.categories()  # a row's code is the index of its value in `levels`
        counts = np.bincount(codes + 1)  # a missing value has the code -1
        shown = min(MOST_VALUES, np.count_nonzero(counts > 1) or 1)
        for code in np.argsort(-counts, kind="stable")[:shown] - 1:
            value = levels[code] if code >= 0 else "missing"
            yield _line(f"{name}: {value}", (codes == code).astype(float), found, _as_percent)
    elif column.kind == "time":
        yield _line(name, column.numbers(), found, functools.partial(_as_time, column.values.dtype))
    elif column.kind == "flag":
        yield _line(name, column.numbers(), found, _as_percent)
    else:
        yield _line(name, column.numbers(), found, _as_number)


def _most_telling(lines: list[_Line], count: int) -> list[_Line]:
    """Return `count` lines, in their own order.

    The line that sets each cluster apart most is chosen first, then each one's second, and so on.
    """
    strengths = np.abs([line.scores for line in lines])  # of shape (lines, clusters)
    ranks = (-strengths).argsort(axis=0, kind="stable").argsort(axis=0)
    order = np.lexsort((-strengths.max(axis=1), ranks.min(axis=1)))
    return [lines[index] for index in np.sort(order[:count])]


def _write_cells(ax: Axes, lines: list[_Line], scores: Array) -> None:
    """Write each cell's text, in white on the dark ones. `scores` has a value for each cell."""
    for (row, column), score in np.ndenumerate(scores):
        color = "white" if abs(score) > DARK_SHARE * COLOR_LIMIT else "black"
        text = lines[row].cells[column]
        ax.text(column, row, text, ha="center", va="center", size=8, color=color)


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
    model : a fitted estimator, or a Pipeline that ends in one
        If it cannot predict, X must be the rows of its fit.
    X : data frame, matrix or documents
        Rows as the model takes them.
    features : data frame or dense matrix, optional
        The same rows' columns to show. By default X, which must then be dense.
    feature_names : sequence, optional
        A name for each of those columns, or None to leave one out.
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
    k = found.k
    check_names(names, k)
    lines: list[_Line] = []
    columns = feature_columns(model, table, is_input=features is None)
    for title, column in zip(titles, columns, strict=True):
        if title is not None:
            lines += _lines(str(title), column, found)
    lines = _most_telling(lines, count)
    width_inches = 3.5 + 0.85 * min(k + 1, MOST_NUMBERED)
    height_inches = 1.4 + 0.32 * len(lines)
    ax = axes_or_new(ax, (width_inches, height_inches))
    scores = np.pad([line.scores for line in lines], ((0, 0), (0, 1)))  # zero for "all"
    image = ax.imshow(scores, cmap="RdBu_r", vmin=-COLOR_LIMIT, vmax=COLOR_LIMIT, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="standard deviations from all rows", pad=0.02)
    ax.set_yticks(range(len(lines)), [line.name for line in lines], parse_math=False)
    if k <= MOST_NUMBERED:  # more clusters leave no room for text
        sizes = [len(rows) for rows in found.members()]
        shown_names = range(k) if names is None else names
        heads = zip([*shown_names, "all"], [*sizes, sum(sizes)], strict=True)
        texts = [f"{title_of(name)}\n{size:,}" for name, size in heads]
        ax.set_xticks(range(k + 1), texts, parse_math=False, size=9)
        _write_cells(ax, lines, scores)
    ax.axvline(k - 0.5, color="black", linewidth=1)
    ax.set_xlabel("cluster, and its rows")
    return ax
