"""Curves over k and over iterations."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fleetmeans._analysis.clustering import class_name, split_pipeline
from fleetmeans._analysis.sweeps import CRITERIA, KSweep, ScoreSweep
from fleetmeans.plot._style import axes_or_new
from fleetmeans_kernels.runtime.jit import Array


def _curve(
    ax: Axes,
    result: KSweep[Any] | ScoreSweep[Any],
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


def _check_kind(result: object) -> None:
    if not isinstance(result, KSweep):
        raise ValueError("This needs a sweep by silhouettes. Any sweep draws itself with `plot()`.")


def elbow(result: KSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the inertias of `choose_k`, and ring the elbow.

    Parameters
    ----------
    result : KSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    _check_kind(result)
    return _curve(axes_or_new(ax), result, result.inertias, "inertia", result.elbow, "elbow", "C0")


def silhouette_curve(result: KSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the mean silhouettes of `choose_k`, and ring their peak if they have one.

    Parameters
    ----------
    result : KSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    _check_kind(result)
    name = "silhouette" + (f" ({result.sample_size:,} sampled rows)" if result.sample_size else "")
    return _curve(
        axes_or_new(ax),
        result,
        result.silhouettes,
        name,
        result.best_k if result.has_peak else None,
        "best",
        "C1",
    )


def criterion_curve(result: ScoreSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the scores of `choose_k`, and ring the best.

    Parameters
    ----------
    result : ScoreSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    return _curve(
        axes_or_new(ax),
        result,
        result.scores,
        CRITERIA[result.criterion][0],
        result.best_k,
        "best",
        "C0",
    )


def sweep(result: KSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw both curves of `choose_k`, each with an axis of its own.

    Parameters
    ----------
    result : KSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    ax = elbow(result, ax)
    silhouette_curve(result, ax.twinx())
    return ax


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the inertia by iteration and, on a second axis, the rows that moved.

    Parameters
    ----------
    model : a fitted estimator, or a Pipeline that ends in one
        It must have a `history_`.
    ax : Axes, optional
        Where to draw.
    """
    if not hasattr(model := split_pipeline(model)[1], "history_"):
        raise ValueError(f"This needs a fitted K-Means model, and not {class_name(model)}.")
    ax = axes_or_new(ax)
    history = model.history_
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
