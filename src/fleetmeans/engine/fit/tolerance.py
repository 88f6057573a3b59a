"""When the centers have moved so little that a run may stop.

scikit-learn's limit is `tol` times the mean variance of a feature. A few far rows can make up
nearly all of that variance, and the limit then says nothing about the rest. So it is not trusted
while the inertia still falls by more than `tol`, if the clusters show the variance to be inflated.
"""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, spread_of, squared_gaps
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans_kernels.runtime.jit import Array

#: Share of the weight, in the farthest clusters, that may be outliers.
OUTLIER_SHARE = 0.05
#: The variance is inflated if it is this many times that without the outliers,
INFLATED = 20
#: or this many times k^2 that within the clusters. Evenly spread rows come to at most k^2.
FAR_APART = 1000
#: Rows whose median squared distance from the next one stands for a usual spread.
USUAL_SAMPLE = 64


def is_inflated(centers: Matrix, weights: Array, within: float) -> bool:
    """Tell whether far clusters make up nearly all of the rows' spread.

    `within` is the mean squared distance of a row from its center.
    """
    centers = centers.astype(np.float64, copy=False)
    squares, between = spread_of(centers, weights)
    order = np.argsort(-squares, kind="stable")
    usual = order[weights[order].cumsum() > OUTLIER_SHARE * weights.sum()]
    without = spread_of(centers[usual], weights[usual])[1]
    return between > min(INFLATED * (within + without), FAR_APART * len(weights) ** 2 * within)


class Tolerance:
    """The limit on the centers' summed squared shift.

    Parameters
    ----------
    tol : float
    spread : callable, optional
        Gives the rows' mean squared distance from their mean, and is called only when needed.
        Without it, `tol` is the limit itself.
    d : int
        The features.
    most : float
        At least that spread.
    """

    def __init__(
        self,
        tol: float,
        spread: Callable[[], float] | None = None,
        d: int = 1,
        most: float = np.inf,
    ) -> None:
        self._tol = tol
        self._spread = spread
        self._d = d
        #: No greater shift is within the limit.
        self.ceiling = tol if spread is None or tol == 0 else tol * most / d

    @classmethod
    def of(cls, tol: float, data: Dataset) -> "Tolerance":
        """Return that for some rows, by the unweighted variance of those with positive weight."""
        space = data.space
        return cls(tol, space.spread, data.d, space.most_spread() if tol else 0)

    @classmethod
    def of_usual_rows(cls, tol: float, data: Dataset) -> "Tolerance":
        """Return the tolerance for some rows, lowered if far rows inflate their variance.

        It is for a fit whose inertia may be nearly all that of far rows, and so shows nothing.
        """
        own = cls.of(tol, data)
        sample = data.take(np.arange(0, data.n, 1 + data.n // USUAL_SAMPLE)).astype(np.float64)
        gaps = squared_gaps(sample[1:], sample[:-1])
        if not gaps.any():
            return own
        usual = np.median(gaps[gaps > 0])
        return own if own.limit * data.d <= FAR_APART * tol * usual else cls(tol * usual / data.d)

    @lazy
    def limit(self) -> float:
        """The greatest shift at which a run may stop."""
        if self._spread is not None and self._tol > 0:
            self.ceiling = self._tol * self._spread() / self._d
        return self.ceiling

    def covers(
        self,
        shift: float,
        inertias: tuple[float, float],
        weights: Array,
        centers: Callable[[], Matrix],
        spread: Callable[[], float | None] = lambda: None,
    ) -> bool:
        """Tell whether to stop, given the last two inertias and the clusters' weights.

        `spread` may know the rows' spread without a pass over them.
        """
        if shift > self.ceiling:
            return False
        if shift == 0:
            return True
        if self._spread and "limit" not in vars(self) and (known := spread()) is not None:
            self._spread = lambda: known
        if shift > self.limit:
            return False
        earlier, inertia = inertias
        within = inertia / weights.sum()
        slow = 0 <= earlier - inertia <= self._tol * inertia
        # A spread below INFLATED times `within` cannot be inflated.
        if slow or self._spread is None or self.limit * self._d <= INFLATED * self._tol * within:
            return True
        return shift * self._d <= self._tol * within or not is_inflated(centers(), weights, within)
