"""Curves over k and over iterations. Each function returns its `Axes`, which are new by default."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fleetmeans._analysis.clustering import class_name, split_pipeline
from fleetmeans._analysis.curve import axes_or_new
from fleetmeans._analysis.sweeps import KSweep, ScoreSweep


def _check_kind(result: object) -> None:
    """Refuse a result of `choose_k` that has no inertias and silhouettes."""
    if not isinstance(result, KSweep):
        raise ValueError("This needs a sweep by silhouettes. Any sweep draws itself with `plot()`.")


def elbow(result: KSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the inertias of `choose_k`, and ring the elbow, where they level off, if there is one.

    Parameters
    ----------
    result : KSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    _check_kind(result)
    return result._inertia_curve().draw(ax)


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
    return result._silhouette_curve().draw(ax)


def criterion_curve(result: ScoreSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the scores of `choose_k`, and ring the best.

    Parameters
    ----------
    result : ScoreSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    return result.plot(ax)


def sweep(result: KSweep[Any], ax: Axes | None = None) -> Axes:
    """Draw the inertias and the silhouettes of `choose_k`, each with an axis of its own.

    Parameters
    ----------
    result : KSweep
        What `choose_k` has returned.
    ax : Axes, optional
        Where to draw.
    """
    _check_kind(result)
    return result.plot(ax)


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the inertia by iteration and, on a second axis, the rows that moved.

    Parameters
    ----------
    model : a fitted estimator, or a Pipeline that ends in one
        It must have a `history_`.
    ax : Axes, optional
        Where to draw.
    """
    _, model = split_pipeline(model)
    if not hasattr(model, "history_"):
        raise ValueError(f"This needs a fitted K-Means model, and not {class_name(model)}.")
    ax = axes_or_new(ax)
    # Arrays with a value for each iteration. Mini-batch has steps instead, and no "moved".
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
