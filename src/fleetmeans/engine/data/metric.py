"""The metrics. The engine works with squared Euclidean distances, and a metric says of what."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine.data.layout import inverse_lengths
from fleetmeans.engine.data.matrices import ALL_ONES, Matrix, replace_rows, row_squares, scale_rows
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

#: A mean of directions that is shorter than this comes from opposite ones, and has no direction.
SHORTEST_MEAN = 1e-6
#: The spacing of float64 at one.
_EPSILON_F64 = 2.0**-52
#: The spacing of float32 at one.
_EPSILON_F32 = 2.0**-23
#: Roundings that a cosine is allowed besides one for each term.
_OTHER_ROUNDINGS = 64


class Metric:
    """The Euclidean metric: the rows and the centers as they are."""

    name = "euclidean"
    #: Whether the kernels multiply each row and center by its `units`.
    scales_rows = False

    def units(self, matrix: Matrix, team: Team) -> Array:
        """Return what the kernels multiply each row of a matrix by. An empty array means ones."""
        return ALL_ONES

    def reach(self, largest: float) -> float:
        """Return the largest value as the kernels see it, given the largest as it is stored."""
        return largest

    def most_square(self, reach: float, width: float) -> float:
        """Return a bound on the mean squared length of rows of `width` values up to `reach`."""
        return reach**2 * width

    def masses(self, weights: Array, inertias: Array) -> Array:
        """Return clusters' masses: what a center is multiplied by to give its rows' weighted sum.

        `inertias` are the clusters' weighted sums of the engine's squared distances.
        """
        return weights

    def from_means(
        self, means: Matrix, masses: Array, members: Matrix, shortest: float = SHORTEST_MEAN
    ) -> tuple[Matrix, Array]:
        """Return the centers and their masses, given the plain means of points and their masses.

        `members` has one of the points of each mean. It becomes the center if the mean cannot,
        as a mean of directions that is below the length `shortest`.
        """
        return means, masses

    def noise(self, longest: int) -> float:
        """Return by how much a reference distance of rows with `longest` values may be off.

        Its *square* bounds the error of the squared distance, and so it bounds that of the distance
        too. The Euclidean reference has only a relative error, which the screens' margins cover.
        """
        return 0.0

    def as_centers(self, matrix: Matrix, team: Team, stay: bool) -> Matrix:
        """Return checked values as centers: here as they are. With `stay` no update follows."""
        return matrix

    def reported(self, squares: Any) -> Any:
        """Turn the engine's squared distances, or sums of them, into users' inertia."""
        return squares

    def finish_distances(self, distances: Array, idle: Callable[[], Array]) -> None:
        """Turn the engine's distances into users', in place. `idle()` flags the zero rows."""

    def from_squares(self, squares: Array) -> Array:
        """Turn the engine's squared distances into users' distances, in place."""
        return np.sqrt(squares, out=squares)

    def squared(self, distances: Array) -> Array:
        """Turn users' distances back into the engine's squared ones."""
        return distances**2


class Cosine(Metric):
    """1 - cosine, which is half the squared distance between directions.

    A zero row is *idle*: it has label 0 and distance 1, and moves no center.
    """

    name = "cosine"
    scales_rows = True

    def units(self, matrix: Matrix, team: Team) -> Array:
        """Return one over each row's length, or zero for a zero row."""
        return inverse_lengths(matrix, team)

    def reach(self, largest: float) -> float:
        """Return one, which no value of a direction exceeds."""
        return 1.0

    def most_square(self, reach: float, width: float) -> float:
        """Return one, the squared length of a direction."""
        return 1.0

    def masses(self, weights: Array, inertias: Array) -> Array:
        """Return the length of each cluster's weighted sum of directions."""
        # A squared distance is 2 - 2 cosine, so this is the weighted sum of the cosines.
        return weights - inertias / 2

    def from_means(
        self, means: Matrix, masses: Array, members: Matrix, shortest: float = SHORTEST_MEAN
    ) -> tuple[Matrix, Array]:
        """Return the means scaled to length one, and the masses times the means' lengths.

        A mean below the length `shortest` has no direction, and its row of `members` replaces it.
        """
        lengths = np.sqrt(row_squares(means))
        canceled = np.flatnonzero(lengths < shortest)
        centers = scale_rows(means, 1 / np.maximum(lengths, shortest))
        return replace_rows(centers, canceled, members[canceled]), masses * lengths

    def noise(self, longest: int) -> float:
        """Return a bound on the error of a reference distance of rows with `longest` values."""
        # 1 - cosine is off by a float64 rounding for each term. A center in float32 is also of
        # length one only within 2^-24, which shifts a distance from it by as much. That has no term
        # of its own: _OTHER_ROUNDINGS alone makes the result 2^-21, which covers it.
        return 4 * math.sqrt((longest + _OTHER_ROUNDINGS) * _EPSILON_F64)

    def as_centers(self, matrix: Matrix, team: Team, stay: bool) -> Matrix:
        """Return the centers scaled to length one, unless they are within float32's rounding.

        Scaling rounds, and so turns a center slightly. Centers that `stay` are therefore scaled
        only by the nearest power of two. A zero center raises ValueError.
        """
        units = inverse_lengths(matrix, team)
        if not units.all():
            raise ValueError(
                f"Center {units.argmin()} is all zero, so it has no direction for metric='cosine'."
            )
        if np.abs(units - 1).max() <= _EPSILON_F32:
            return matrix
        return scale_rows(matrix, np.exp2(np.log2(units).round()) if stay else units)

    def reported(self, squares: Any) -> Any:
        """Return 1 - cosine, or sums of it, from squared distances between directions."""
        return squares / 2

    def finish_distances(self, distances: Array, idle: Callable[[], Array]) -> None:
        """Turn distances between directions into 1 - cosine, in place. Idle rows get one."""
        distances *= distances
        distances /= 2
        distances[idle()] = 1

    def from_squares(self, squares: Array) -> Array:
        """Turn squared distances between directions into 1 - cosine, in place."""
        return np.divide(squares, 2, out=squares)

    def squared(self, distances: Array) -> Array:
        """Return the squared distances between directions, given 1 - cosine."""
        return 2 * distances


EUCLIDEAN = Metric()
COSINE = Cosine()
METRICS = {metric.name: metric for metric in (EUCLIDEAN, COSINE)}
