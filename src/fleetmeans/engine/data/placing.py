"""Checking a matrix of centers, and laying it out in the form that suits the rows and the plan."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.checks import Origin, value_range
from fleetmeans.engine.data.dataset import SCALED_BITS, Dataset, screen_scale
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.data.term_table import SparseCenters, center_counts
from fleetmeans.engine.data.two_centers import PairCenters, PairTable
from fleetmeans.engine.plan import plan
from fleetmeans.engine.plans import Plan, Shape
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans_kernels.runtime.jit import Array

#: Centers this many times beyond the rows' range get a screen scale of their own.
HEADROOM = 2**10
_CENTERS = Origin("The array of centers")
_FORMS: dict[str, Callable[..., Centers]] = {"dense": DenseCenters, "csr": SparseCenters}


class CheckedCenters(NamedTuple):
    """A matrix of centers that is stored like the rows, and what a look at it has shown."""

    matrix: Matrix
    scale: float  # of the screens
    largest: float
    signed: bool


def check_centers(
    data: Dataset, matrix: Matrix, metric: Metric, alone: bool = False, stay: bool = False
) -> CheckedCenters:
    """Refuse values that the kernels cannot take, and return the centers for a metric.

    Their scale suits the rows too, unless they are `alone`. `stay` is as for `Metric.as_centers`.
    """
    if matrix.shape[1] != data.d:
        raise ValueError(f"The rows have {data.d} features, but the centers {matrix.shape[1]}.")
    matrix = matrix.astype(np.promote_types(matrix.dtype, data.dtype), copy=False)
    matrix, values = data.layout.convert(matrix)
    largest, signed = value_range(values, data.team, _CENTERS)
    largest = metric.reach(largest)
    reach = 0 if alone else data.reach
    scale = screen_scale(largest if largest > HEADROOM * reach else reach)
    return CheckedCenters(metric.as_centers(matrix, data.team, stay), scale, largest, signed)


def adopt(data: Dataset, rows: Matrix) -> Centers:
    """Return rows that were taken from the dataset as centers that stay where they are."""
    return _FORMS[data.layout.name](rows, screen_scale(data.reach), data.metric, data.team)


def _place_sparse(
    data: Dataset, start: CheckedCenters, metric: Metric, shape: Shape, room: Array | None = None
) -> tuple[SparseCenters, Plan]:
    fits = max(start.largest, data.reach) * start.scale <= 2.0 ** (SCALED_BITS + 1)
    chosen = plan(shape._replace(float16_fits=fits), data.budget)
    centers = SparseCenters(
        start.matrix, start.scale, metric, data.team, room, chosen.screen == "float16"
    )
    centers.signed = start.signed
    centers.largest = data.reach
    return centers, chosen


def place(data: Dataset, matrix: Matrix, labeling: bool = False, served: bool = False) -> Centers:
    """Check a matrix, and return it as centers that stay where they are.

    If they are for `labeling` and no other screen, they suit that. `served` is as in `Shape`.
    """
    checked = check_centers(data, matrix, data.metric, stay=True)
    if labeling and data.layout.name == "csr":
        return _place_sparse(
            data, checked, data.metric, data.shape(matrix.shape[0])._replace(served=served)
        )[0]
    return _FORMS[data.layout.name](checked.matrix, checked.scale, data.metric, data.team)


class Placer:
    """Plans runs, and lays out their centers with room to become the means of any of the rows.

    One that is for `splits` keeps a table for two sparse centers from run to run, so it serves one
    run at a time.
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
        self._pair: PairTable | None = None

    def place(
        self, data: Dataset, matrix: Matrix, metric: Metric | None = None
    ) -> tuple[Centers, Plan]:
        """Return a start as centers, and the plan. They may have another metric than the rows."""
        metric = metric or data.metric
        start = check_centers(data, matrix, metric)
        matrix = start.matrix
        shape = data.shape(matrix.shape[0])._replace(
            passes=self._passes,
            algorithm=self._algorithm,
            splits=self._splits,
            has_tolerance=self._has_tolerance,
        )
        if data.layout.name == "dense":
            values = aligned_zeros(matrix.shape, matrix.dtype)
            values[:] = matrix
            return DenseCenters(values, start.scale, metric, data.team), plan(shape, data.budget)
        if self._splits and (paired := plan(shape, data.budget)).scan == "two_centers":
            self._pair = self._pair or PairTable(data.layout, matrix.dtype)
            self._pair.hold(matrix, start.scale)
            return PairCenters(self._pair, data.team), paired
        room = np.maximum(data.term_counts, center_counts(matrix, data.team))
        centers, chosen = _place_sparse(data, start, metric, shape, room)
        if chosen.notes_terms:
            centers.note_changes()
        return centers, chosen


def suits_scale(centers: Centers, data: Dataset) -> bool:
    """Tell whether some rows can be screened at the scale of some centers."""
    return 1 / HEADROOM < centers.scale / screen_scale(data.reach) < HEADROOM
