"""Checking a matrix of centers, and laying it out in the form that suits the rows and the plan."""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.checks import Origin, value_range
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.data.two_centers import PairTable
from fleetmeans.engine.plan.plans import Plan

#: Centers this many times beyond the rows' range get a screen scale of their own.
HEADROOM = 2**10
_CENTERS = Origin("The array of centers")


class CheckedCenters(NamedTuple):
    """A matrix of centers that is stored like the rows, and what a look at it has shown."""

    matrix: Matrix
    metric: Metric
    scale: float  # the power of two by which the screens multiply values
    largest: float  # the size of the largest value, or one under the cosine metric
    signed: bool  # whether a value is negative


def check_centers(
    data: Dataset, matrix: Matrix, metric: Metric, alone: bool = False, stay: bool = False
) -> CheckedCenters:
    """Refuse values that the kernels cannot take, and return the centers for a metric.

    Their scale suits the rows of `data` too, unless they are `alone`: to be used with other rows.

    `stay` says that they will not be updated, and matters only under the cosine metric. Each center
    is then scaled by the power of two that brings it nearest to length one, which keeps its exact
    direction. Without `stay` it is divided by its length, and the rounding turns it slightly.
    """
    if matrix.shape[1] != data.d:
        raise ValueError(f"The rows have {data.d} features, but the centers {matrix.shape[1]}.")
    matrix = matrix.astype(np.promote_types(matrix.dtype, data.dtype), copy=False)
    # Dense or CSR, as the rows are. `values` is the array of its stored values.
    matrix, values = data.layout.convert(matrix)
    largest, signed = value_range(values, data.team, _CENTERS)
    largest = metric.reach(largest)
    reach = 0 if alone else data.reach
    scale = screen_scale(largest if largest > HEADROOM * reach else reach)
    # Under the cosine metric this scales them to about length one.
    matrix = metric.as_centers(matrix, data.team, stay)
    return CheckedCenters(matrix, metric, scale, largest, signed)


class Placer:
    """Plans runs, and lays out their centers with room to become the means of any of the rows.

    The arguments go to the planner. `algorithm` is the user's choice, which allows or forbids
    bounds. `passes` is the most times that a run labels the rows, and `has_tolerance` says whether
    it ends once the centers move little. A placer that is for `splits`, the many runs of a
    bisecting fit, keeps a table for two sparse centers, so it serves one run at a time.
    """

    def __init__(
        self,
        algorithm: str = "lloyd",
        passes: int = 1,
        splits: bool = False,
        has_tolerance: bool = True,
    ) -> None:
        self._has_tolerance = has_tolerance
        self._algorithm = algorithm
        self._passes = passes
        self._splits = splits
        #: What a space keeps for the next split.
        self.pair_table: PairTable | None = None

    def place(
        self, data: Dataset, matrix: Matrix, metric: Metric | None = None
    ) -> tuple[Centers, Plan]:
        """Check a start `matrix`, and return it as centers that can move, with the run's plan.

        The centers get the rows' metric, unless another is given.
        """
        start = check_centers(data, matrix, metric or data.metric)
        shape = data.shape(matrix.shape[0])._replace(
            passes=self._passes,
            algorithm=self._algorithm,
            splits=self._splits,
            has_tolerance=self._has_tolerance,
        )
        return data.space.moving_centers(start, shape, self)


def suits_scale(centers: Centers, data: Dataset) -> bool:
    """Tell whether the centers' scale is within HEADROOM of the rows' own, and so serves them."""
    return 1 / HEADROOM < centers.scale / screen_scale(data.reach) < HEADROOM
