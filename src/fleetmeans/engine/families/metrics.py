"""The metrics between pairs of rows, for DBSCAN, agglomerative clustering and K-Medoids.

The kernels compute a *sum* for each pair, under a `Norm`: of the differences' squares, or else of
their absolute values. A metric says which norm that is, and how its sums relate to the distances
that users see.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data import metric as row_metrics
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, replace_rows, row_squares
from fleetmeans.engine.families import manhattan
from fleetmeans_kernels.distance.norms import Norm
from fleetmeans_kernels.runtime.jit import Array

#: Given the numbers of some rows, returns their (rows, targets) distances to some fixed targets.
Measure = Callable[[Array], Array]

#: The roundings that a cosine distance is allowed, beside the root of its number of terms.
_COSINE_ROUNDINGS = 4


class PairMetric:
    """The Euclidean metric, whose sums are squared distances. The other metrics derive from it."""

    norm = Norm(squares=True)
    #: How many copies of some rows fill the memory that they take as the targets of `measure_to`.
    target_copies = 2
    #: Whether distances are faster from a copy of the rows that has length one.
    prefers_directions = False

    def distances_from_sums(self, sums: Array) -> Array:
        """Turn sums into distances, in place."""
        return np.sqrt(np.maximum(sums, 0, out=sums), out=sums)

    def greatest_sum(self, eps: float, data: Dataset) -> float:
        """Return the greatest sum between two rows of `data` that are at most `eps` apart."""
        square = eps * eps
        while math.sqrt(square) > eps:
            square = math.nextafter(square, 0)
        while square < math.inf and math.sqrt(math.nextafter(square, math.inf)) <= eps:
            square = math.nextafter(square, math.inf)
        return square

    def euclidean_radius(self, greatest_sum: float) -> float:
        """Return the most that a pair with this sum is apart by the screens' Euclidean distance."""
        return greatest_sum**0.5

    def measured_dtype(self, data: Dataset) -> Any:
        """Return the type of the distances that `measure_to` gives between rows of `data`."""
        return data.dtype

    def measure_to(self, data: Dataset, targets: Matrix) -> Measure:
        """Return the measure from rows of `data` to the rows of the matrix `targets`."""
        centers = data.space.place(targets)
        return lambda rows: data.select(rows).space.all_distances(centers)


class _Cosine(PairMetric):
    """1 - cosine. The sums are squared distances between directions, which is twice as much."""

    prefers_directions = True  # whose distances take half the time in float32

    def distances_from_sums(self, sums: Array) -> Array:
        return np.divide(sums, 2, out=sums)

    def greatest_sum(self, eps: float, data: Dataset) -> float:
        # No two programs round a cosine alike, so its rounding is allowed. `longest` is the most
        # values in a row, and 2^-52 is the spacing of float64 at one.
        return 2 * (eps + (_COSINE_ROUNDINGS + math.sqrt(data.layout.longest)) * 2.0**-52)

    def measure_to(self, data: Dataset, targets: Matrix) -> Measure:
        """Return the measure of 1 - cosine from rows of `data` to the rows of `targets`.

        `data` has the cosine metric, which `scales_rows`. Or else it has the Euclidean one, and it
        and the targets are scaled to length one already. A zero row is at a distance of one from
        all rows.
        """
        zero_targets = np.flatnonzero(row_squares(targets) == 0)
        if len(zero_targets):  # any direction will do, since their distances are overwritten
            axes = sparse.eye_array(1, data.d, format="csr")[np.zeros_like(zero_targets)]
            axes = axes if sparse.issparse(targets) else axes.toarray()
            targets = replace_rows(targets, zero_targets, axes)
        centers = data.space.place(targets)

        def measure(rows: Array) -> Array:
            some = data.select(rows)
            out = some.space.all_distances(centers)
            if not data.metric.scales_rows:
                # Turn Euclidean distances into 1 - cosine in place, with ones for the zero rows.
                row_metrics.COSINE.finish_distances(out, lambda: some.own_squares() == 0)
            out[:, zero_targets] = 1
            return out

        return measure


class _Manhattan(PairMetric):
    """The sum of the absolute differences. The kernels' sums are the distances themselves."""

    norm = Norm(squares=False)
    target_copies = tuning.MANHATTAN_COPIES

    def distances_from_sums(self, sums: Array) -> Array:
        return sums

    def greatest_sum(self, eps: float, data: Dataset) -> float:
        return eps

    def euclidean_radius(self, greatest_sum: float) -> float:
        return greatest_sum  # no Euclidean distance exceeds the Manhattan one

    def measured_dtype(self, data: Dataset) -> Any:
        return np.float64

    def measure_to(self, data: Dataset, targets: Matrix) -> Measure:
        """Return the measure by the Manhattan kernel for the layout of `data`, dense or sparse."""
        make = data.layout.pick(dense=manhattan.dense_measure, sparse=manhattan.sparse_measure)
        return make(data, targets)


PAIR_METRICS = {"euclidean": PairMetric(), "cosine": _Cosine(), "manhattan": _Manhattan()}
