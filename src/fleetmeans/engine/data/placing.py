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
    scale: float  # of the screens
    largest: float  # the size of the largest value, as the kernels see it
    signed: bool  # whether a value is negative


def check_centers(
    data: Dataset, matrix: Matrix, metric: Metric, alone: bool = False, stay: bool = False
) -> CheckedCenters:
    """Refuse values that the kernels cannot take, and return the centers for a metric.

    Their scale suits the rows of `data` too, unless they are `alone`: to be used with other rows.
    With `stay` they will not be updated, and so must keep their exact directions.
    """
    if matrix.shape[1] != data.d:
        raise ValueError(f"The rows have {data.d} features, but the centers {matrix.shape[1]}.")
    matrix = matrix.astype(np.promote_types(matrix.dtype, data.dtype), copy=False)
    matrix, values = data.layout.convert(matrix)
    largest, signed = value_range(values, data.team, _CENTERS)
    largest = metric.reach(largest)
    reach = 0 if alone else data.reach
    scale = screen_scale(largest if largest > HEADROOM * reach else reach)
    matrix = metric.as_centers(matrix, data.team, stay)
    return CheckedCenters(matrix, metric, scale, largest, signed)


class Placer:
    """Plans runs, and lays out their centers with room to become the means of any of the rows.

    The arguments are the fields of `Shape` with the same names. A placer that is for `splits` keeps
    a table for two sparse centers from run to run, so it serves one run at a time.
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
    """Tell whether some rows can be screened at the scale of some centers."""
    return 1 / HEADROOM < centers.scale / screen_scale(data.reach) < HEADROOM
