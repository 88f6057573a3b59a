"""Choosing the number of clusters."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fleetmeans._analysis.silhouette import silhouettes_of
from fleetmeans._common.parameters import check_parameters
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans_kernels.runtime.jit import Array


@dataclass(frozen=True, eq=False)
class KSweep:
    """The result of `choose_k`. Printed, it is a table.

    Attributes
    ----------
    ks, inertias, silhouettes : ndarrays
        In the order of rising k. A silhouette is NaN where it is not defined, as for k=1.
    models : dict of int to KMeans
    sample_size : int or None
        The rows that the silhouettes are of, if those are a sample.
    """

    ks: Array
    inertias: Array
    silhouettes: Array
    models: dict[int, KMeans] = field(repr=False)
    sample_size: int | None

    @property
    def best_k(self) -> int | None:
        """The k with the highest silhouette."""
        return (
            None
            if np.isnan(self.silhouettes).all()
            else int(self.ks[np.nanargmax(self.silhouettes)])
        )

    @property
    def elbow(self) -> int | None:
        """The k at which the log of the inertia is farthest below the line through its ends."""
        ends, floor = [0, -1], 1e-6 * self.inertias.max() or 1
        logs = np.log(np.maximum(self.inertias, floor))
        below = np.interp(self.ks, self.ks[ends], logs[ends]) - logs
        return int(self.ks[below.argmax()]) if below.max() > 0 else None

    def __repr__(self) -> str:
        lines = [f"{'k':>5}{'inertia':>14}{'silhouette':>12}"]
        for k, inertia, silhouette in zip(self.ks, self.inertias, self.silhouettes, strict=True):
            marks = [
                name
                for name, chosen in (("elbow", self.elbow), ("best", self.best_k))
                if k == chosen
            ]
            score = "-" if np.isnan(silhouette) else f"{silhouette:.3f}"
            lines.append(f"{k:5}{inertia:14.6g}{score:>12}  {', '.join(marks)}".rstrip())
        if self.sample_size:
            lines.append(f"The silhouettes are of a sample of {self.sample_size:,} rows.")
        return "\n".join(lines)

    def plot(self, ax: Any = None) -> Any:
        """Draw the inertias and, on a second axis, the silhouettes. Return the first `Axes`."""
        from fleetmeans import plot  # the "plot" extra

        return plot.sweep(self, ax)


@dataclass(frozen=True, eq=False)
class MixtureSweep:
    """The result of `choose_k` for Gaussian mixtures. Printed, it is a table.

    Attributes
    ----------
    ks, scores : ndarrays
        In the order of rising k. A lower score is better.
    criterion : "bic" or "aic"
    models : dict of int to GaussianMixture
    """

    ks: Array
    scores: Array
    criterion: str
    models: dict[int, Any] = field(repr=False)

    @property
    def best_k(self) -> int:
        """The k with the lowest score."""
        return int(self.ks[self.scores.argmin()])

    def __repr__(self) -> str:
        rows = (
            f"{k:5}{score:14.1f}{'  best' * int(k == self.best_k)}"
            for k, score in zip(self.ks, self.scores, strict=True)
        )
        return "\n".join([f"{'k':>5}{self.criterion.upper():>14}", *rows])

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores, and return the `Axes`."""
        from fleetmeans import plot  # the "plot" extra

        return plot.criterion_curve(self, ax)


def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: str = "silhouette",
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    random_state: Any = None,
    **parameters: Any,
) -> Any:
    """Fit `KMeans` for each k, and return a `KSweep` of the inertias and the silhouettes.

    Parameters
    ----------
    X : dense or sparse matrix
    ks : iterable of int
        One may be among them, for the elbow.
    criterion : "silhouette", "bic" or "aic"
        The last two fit `GaussianMixture` instead, and return a `MixtureSweep`.
    sample_weight : array-like, optional
        Weighs the fits. The silhouettes are unweighted, and of the rows with positive weight.
    sample_size : int or None, default=10_000
        Euclidean silhouettes take quadratic time, so beyond this many rows they are of one sample,
        the same for every k. Under `metric="cosine"` they are always of all rows.
    random_state : int or RandomState, optional
    **parameters
        For the estimator.
    """
    ks = list(ks)
    if not ks:
        raise ValueError("ks is empty.")
    for k in ks:
        check_parameters(
            "choose_k", {"n_clusters": k, "sample_size": sample_size, "criterion": criterion}
        )
    ks = sorted(set(map(int, ks)))
    if criterion != "silhouette":
        from fleetmeans._families.mixture import GaussianMixture

        if sample_weight is not None:
            raise ValueError("GaussianMixture takes no sample_weight.")
        mixtures = {
            k: GaussianMixture(k, random_state=random_state, **parameters).fit(X) for k in ks
        }
        return MixtureSweep(
            np.array(ks),
            np.array([getattr(one, criterion)(X) for one in mixtures.values()]),
            criterion,
            mixtures,
        )
    template = KMeans(ks[-1], random_state=random_state, **parameters)
    data = template._training_data(X, sample_weight)
    rows = np.arange(data.n) if data.weights is None else np.flatnonzero(data.weights)
    sampled = not data.cosine and sample_size is not None and len(rows) > sample_size
    if sampled:
        rows = np.sort(check_random_state(random_state).choice(rows, sample_size, replace=False))
    judged, models, scores = data.select(rows), {}, []
    for k in ks:
        models[k] = model = copy.copy(template).set_params(n_clusters=k)
        model._fit_rows(data, model._restarts(10))
        model._warn_of_missing_clusters()
        labels = model.labels_[rows]
        defined = 1 < len(np.unique(labels)) < len(rows)
        scores.append(
            silhouettes_of(judged, labels, model.metric).mean(dtype=float) if defined else np.nan
        )
    inertias = np.array([model.inertia_ for model in models.values()])
    return KSweep(
        np.array(ks), inertias, np.array(scores), models, sample_size if sampled else None
    )
