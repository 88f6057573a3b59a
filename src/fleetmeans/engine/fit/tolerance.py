"""When the centers have moved so little that a run may stop.

scikit-learn's limit is `tol` times the mean variance of a feature. A few far rows can make up
nearly all of that variance, and the limit then says nothing about the rest. So it is not trusted
while the inertia still falls by more than `tol`, if the clusters show the variance to be inflated.

The *spread* of some rows is their mean squared distance from their mean.
"""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, spread_of, squared_gaps
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans_kernels.runtime.jit import Array

#: The share of the weight, in the clusters farthest from the mean, that may be outliers.
OUTLIER_SHARE = 0.05
#: The variance is inflated if it is this many times the variance without the outliers,
INFLATED = 20
#: or this many times k^2 times that within the clusters. Evenly spread rows reach at most k^2.
FAR_APART = 1000
#: The rows of the sample by which `Tolerance.of_usual_rows` estimates a usual spread.
USUAL_SAMPLE = 64


def is_inflated(centers: Matrix, weights: Array, within: float) -> bool:
    """Tell whether far clusters make up nearly all of the rows' spread.

    `weights` has each cluster's weight, and `within` is the mean squared distance of a row from its
    center.
    """
    k = len(weights)
    centers = centers.astype(np.float64, copy=False)
    # Each center's squared distance from their weighted mean, and the weighted average of those.
    squares, between = spread_of(centers, weights)
    farthest_first = np.argsort(-squares, kind="stable")
    usual = farthest_first[weights[farthest_first].cumsum() > OUTLIER_SHARE * weights.sum()]
    _, between_usual = spread_of(centers[usual], weights[usual])
    return between > min(INFLATED * (within + between_usual), FAR_APART * k**2 * within)


class Tolerance:
    """The limit on the centers' summed squared shift: tol * spread / d.

    Parameters
    ----------
    tol : float
    spread : callable, optional
        Gives the rows' mean squared distance from their mean, and is called only when needed.
        Without it, `tol` is the limit itself.
    d : int
        The number of features.
    most : float
        An upper bound on the spread, which spares the call while the shift is large.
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
        #: An upper bound on `limit`, and equal to it once that has been computed.
        self.ceiling = tol if spread is None or tol == 0 else tol * most / d

    @classmethod
    def of(cls, tol: float, data: Dataset) -> "Tolerance":
        """Return the tolerance by the unweighted variance of the rows that have positive weight."""
        space = data.space
        return cls(tol, space.spread, data.d, space.most_spread() if tol else 0)

    @classmethod
    def of_usual_rows(cls, tol: float, data: Dataset) -> "Tolerance":
        """Return the tolerance for some rows, lowered if far rows inflate their variance.

        The spread is then the median squared distance between successive rows of a sample. This is
        for a fit whose inertia may be nearly all that of far rows, so that `covers` cannot tell.
        """
        plain = cls.of(tol, data)
        sample = data.take(np.arange(0, data.n, 1 + data.n // USUAL_SAMPLE)).astype(np.float64)
        gaps = squared_gaps(sample[1:], sample[:-1])  # squared distances between successive rows
        if not gaps.any():
            return plain
        usual_spread = np.median(gaps[gaps > 0])
        if plain.limit * data.d <= FAR_APART * tol * usual_spread:
            return plain
        return cls(tol * usual_spread / data.d)

    @lazy
    def limit(self) -> float:
        """The greatest shift at which a run may stop. Computing it lowers `ceiling` to it."""
        if self._spread is not None and self._tol > 0:
            self.ceiling = self._tol * self._spread() / self._d
        return self.ceiling

    def covers(
        self,
        shift: float,
        inertias: tuple[float, float],
        weights: Array,
        centers: Callable[[], Matrix],
        known_spread: Callable[[], float | None] = lambda: None,
    ) -> bool:
        """Tell whether a run may stop after an iteration with this summed squared `shift`.

        `inertias` has the inertia of the iteration before and that of this one, and `weights` each
        cluster's weight. `centers` is called only to see whether the variance is inflated.
        `known_spread` returns the rows' spread if that needs no pass over them, or else None.
        """
        if shift > self.ceiling:
            return False
        if shift == 0:
            return True
        has_limit = "limit" in vars(self)  # where `lazy` keeps it
        if self._spread is not None and not has_limit:
            spread = known_spread()
            if spread is not None:
                self._spread = lambda: spread
        if shift > self.limit:
            return False
        earlier, inertia = inertias
        falls_slowly = 0 <= earlier - inertia <= self._tol * inertia
        if falls_slowly or self._spread is None:
            return True
        within = inertia / weights.sum()
        if self.limit * self._d <= INFLATED * self._tol * within:  # too little spread for inflation
            return True
        if shift * self._d <= self._tol * within:  # small even beside the spread within clusters
            return True
        return not is_inflated(centers(), weights, within)
