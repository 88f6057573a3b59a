"""When the centers have moved so little that a run may stop.

scikit-learn's limit is `tol` times the mean variance of a feature. A few far rows can make up
nearly all of that variance, and the limit then says nothing about the rest. So it is not trusted
while the inertia still falls by more than `tol`, if the clusters show the variance to be inflated.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, row_squares, squared_gaps
from fleetmeans.engine.runtime.lazy import lazy
from fleetmeans.engine.update.means import mean_and_scatter
from fleetmeans_kernels.runtime.jit import Array

#: Share of the weight, in the farthest clusters, that may be outliers.
OUTLIER_SHARE = 0.05
#: The variance is inflated if it is this many times that without the outliers,
INFLATED = 20
#: or this many times k^2 that within the clusters. Evenly spread rows come to at most k^2.
FAR_APART = 1000
#: Rows whose median squared distance from the next one stands for a usual spread.
USUAL_SAMPLE = 64


def spread_of(centers: Matrix, weights: Array) -> tuple[Array, float]:
    """Return the centers' squared distances from their mean, and the weighted mean of those."""
    shares = weights / weights.sum()
    if sparse.issparse(centers):
        mean = shares @ centers
        squares = np.maximum(row_squares(centers) - 2 * (centers @ mean) + mean @ mean, 0)
    else:
        gaps = centers - centers[shares.argmax()]  # so that an offset costs no digits
        squares = row_squares(gaps - np.einsum("j,jf->f", shares, gaps))
    return squares, float(shares @ squares)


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
        return cls(
            tol,
            lambda: _spread(data),
            data.d,
            _most_spread(data) if tol else 0,
        )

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


def _spread(data: Dataset) -> float:
    """Return the unweighted mean squared distance from their mean of the rows that have weight."""
    if data.layout.name == "csr" or data.n * data.d > tuning.NUMPY_VALUES:
        return mean_and_scatter(data.unweighted())[1] / data.members
    rows = data.positive().take(np.arange(data.members)).T.astype(np.float64, order="C")
    return float((rows - rows[:, :1]).var(axis=1).sum())


def _most_spread(data: Dataset) -> float:
    """Return at least the rows' spread, without a pass over them for their mean."""
    if data.layout.name == "csr" and not data.metric.scales_rows:
        return 1.001 * float(data.layout.squares.sum()) / data.members
    return 1.001 * data.reach**2 * (1 if data.metric.scales_rows else data.width)
