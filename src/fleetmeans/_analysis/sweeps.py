"""The results of `choose_k`, and what can be read from their curves.

A `Curve` takes the ks, their values, the name of its axis, the k to ring or None, the ring's
caption, and a color. Its `draw` returns the `Axes`.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeVar

import narwhals as nw
import numpy as np

from fleetmeans._analysis.curve import Curve
from fleetmeans._common.public import public
from fleetmeans_kernels.runtime.jit import Array

if TYPE_CHECKING:
    from fleetmeans._families.mixture import GaussianMixture  # noqa: F401

#: Without clusters, the log of the inertia falls about evenly in the log of k. At an elbow it falls
#: this many times as fast before as after.
ELBOW_SLOPES = 1.5
#: After a peak the silhouette falls by at least this share of the peak's height.
PEAK_SHARE = 0.15
#: After a peak the silhouette also falls by at least this much.
PEAK_DROP = 0.02
#: Before their logs are taken, inertias are raised to this share of the greatest.
LEAST_INERTIA_SHARE = 1e-6


class _Criterion(NamedTuple):
    title: str
    higher_is_better: bool


CRITERIA = {
    "bic": _Criterion("BIC", higher_is_better=False),
    "aic": _Criterion("AIC", higher_is_better=False),
    "calinski_harabasz": _Criterion("Calinski-Harabasz", higher_is_better=True),
    "davies_bouldin": _Criterion("Davies-Bouldin", higher_is_better=False),
}

Model = TypeVar("Model")
Backend = Literal["pandas", "polars"]


@public
@dataclass(frozen=True, eq=False)
class KSweep(Generic[Model]):
    """The result of `choose_k`. Printed, it is a table.

    Attributes
    ----------
    ks, inertias, silhouettes : ndarrays
        In the order of rising k. A silhouette is NaN where it is not defined, as for k=1.
    models : dict
        The fitted model for each k.
    sample_size : int or None
        How many rows were drawn for the silhouettes, if those are of a sample.
    """

    ks: Array
    inertias: Array
    silhouettes: Array
    models: dict[Any, Model] = field(repr=False)
    sample_size: int | None

    @property
    def best_k(self) -> int | None:
        """The k with the highest silhouette, if any. It says little unless the sweep `has_peak`."""
        if np.isnan(self.silhouettes).all():
            return None
        return int(self.ks[np.nanargmax(self.silhouettes)])

    @property
    def has_peak(self) -> bool:
        """Whether the silhouette stands out at `best_k`, and cannot be higher beyond the range."""
        k = self.best_k
        if k is None or k == self.ks[-1]:
            return False
        if k == self.ks[0] and k > 2:  # a smaller k has a silhouette too, and was not tried
            return False
        best = float(np.nanmax(self.silhouettes))
        drop = best - float(np.nanmin(self.silhouettes[self.ks >= k]))
        return drop >= max(PEAK_SHARE * best, PEAK_DROP) or (drop > 0 and k == self.elbow)

    @property
    def elbow(self) -> int | None:
        """The k at which the log of the inertia is farthest below the line through its ends.

        It is None if the curve bends there no more than it does for rows without clusters.
        """
        ends = [0, -1]
        floor = LEAST_INERTIA_SHARE * self.inertias.max() or 1
        logs = np.log(np.maximum(self.inertias, floor))
        below = np.interp(self.ks, self.ks[ends], logs[ends]) - logs
        if not below.max() > 0:  # NaN for an estimator without an inertia
            return None
        bend = int(below.argmax())
        corners = [0, bend, -1]
        before, after = -np.diff(logs[corners]) / np.diff(np.log(self.ks[corners]))
        return int(self.ks[bend]) if before >= ELBOW_SLOPES * after else None

    def __repr__(self) -> str:
        lines = [f"{'k':>5}{'inertia':>14}{'silhouette':>12}"]
        chosen = {"elbow": self.elbow, "best": self.best_k if self.has_peak else None}
        for k, inertia, silhouette in zip(self.ks, self.inertias, self.silhouettes, strict=True):
            marks = ", ".join(name for name in chosen if chosen[name] == k)
            score = "-" if np.isnan(silhouette) else f"{silhouette:.3f}"
            lines.append(f"{k:5}{inertia:14.6g}{score:>12}  {marks}".rstrip())
        if not self.has_peak:
            lines.append("The silhouette has no peak in this range of k.")
        if self.sample_size:
            lines.append(f"The silhouettes are of a sample of {self.sample_size:,} rows.")
        return "\n".join(lines)

    def to_frame(self, backend: Backend = "pandas") -> Any:
        """Return k, inertia and silhouette as a frame of the `backend` "pandas" or "polars"."""
        columns = {"k": self.ks, "inertia": self.inertias, "silhouette": self.silhouettes}
        return nw.from_dict(columns, backend=backend).to_native()

    def plot(self, ax: Any = None) -> Any:
        """Draw the inertias on `ax` or on new `Axes`, and the silhouettes on a second axis."""
        ax = self._inertia_curve().draw(ax)
        self._silhouette_curve().draw(ax.twinx())
        return ax

    def _inertia_curve(self) -> Curve:
        """Return the curve of the inertias, with a ring at the elbow if there is one."""
        return Curve(self.ks, self.inertias, "inertia", self.elbow, "elbow", "C0")

    def _silhouette_curve(self) -> Curve:
        """Return the curve of the silhouettes, with a ring at the peak if there is one."""
        name = "silhouette"
        if self.sample_size:
            name += f" ({self.sample_size:,} sampled rows)"
        peak = self.best_k if self.has_peak else None
        return Curve(self.ks, self.silhouettes, name, peak, "best", "C1")


@public
@dataclass(frozen=True, eq=False)
class ScoreSweep(Generic[Model]):
    """The result of `choose_k` for a criterion other than the silhouette. Printed, it is a table.

    Attributes
    ----------
    ks, scores : ndarrays
        In the order of rising k. A score is NaN where it is not defined.
    criterion : str
        A key of `CRITERIA`: "bic", "aic", "calinski_harabasz" or "davies_bouldin".
    models : dict
        The fitted model for each k.
    """

    ks: Array
    scores: Array
    criterion: str
    models: dict[int, Model] = field(repr=False)

    @property
    def best_k(self) -> int:
        """The k with the highest Calinski-Harabasz score, or with the lowest of another kind."""
        losses = -self.scores if CRITERIA[self.criterion].higher_is_better else self.scores
        return int(self.ks[np.where(np.isnan(losses), np.inf, losses).argmin()])

    def __repr__(self) -> str:
        lines = [f"{'k':>5}{CRITERIA[self.criterion].title:>20}"]
        for k, score in zip(self.ks, self.scores, strict=True):
            shown = "-" if np.isnan(score) else f"{score:.3f}"
            mark = "  best" if k == self.best_k else ""
            lines.append(f"{k:5}{shown:>20}{mark}")
        if self.best_k == self.ks[-1]:
            lines.append("The score still improves at the end of this range of k.")
        return "\n".join(lines)

    def to_frame(self, backend: Backend = "pandas") -> Any:
        """Return k and the scores as a frame of the `backend` "pandas" or "polars"."""
        return nw.from_dict(
            {"k": self.ks, self.criterion: self.scores}, backend=backend
        ).to_native()

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores on `ax` or on new `Axes`, and return the `Axes`."""
        title = CRITERIA[self.criterion].title
        return Curve(self.ks, self.scores, title, self.best_k, "best", "C0").draw(ax)


@public
class MixtureSweep(ScoreSweep["GaussianMixture"]):
    """The result of `choose_k` by BIC or AIC.

    Attributes
    ----------
    ks, scores, criterion, models
        As in `ScoreSweep`. The models are Gaussian mixtures.
    """
