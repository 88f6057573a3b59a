"""Distances between rows as K-Medoids asks for them: measured, or looked up in a given matrix.

A *measure* is a function from the numbers of some rows to their (rows, targets) distances to some
fixed targets. A metric's name is "euclidean", "cosine" or "manhattan".
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, slab_rows
from fleetmeans.engine.families.metrics import PAIR_METRICS
from fleetmeans.engine.families.metrics import Measure as Measure
from fleetmeans_kernels.runtime.jit import Array


class RowDistances(NamedTuple):
    """The distances between n rows, which are measured only when they are asked for."""

    n: int
    width: float  # the values that measuring a row reads
    dtype: Any  # of the distances
    #: Given the numbers of some target rows, returns the measure from any rows to those targets.
    toward: Callable[[Array], Measure]
    #: Given the numbers of some target rows, returns the (targets, n) distances from all rows.
    from_all: Measure
    #: The bytes that lists and slabs of distances may take.
    room: int


def measure_to(data: Dataset, others: Matrix, metric: str) -> Measure:
    """Return the measure from rows of `data` to the rows of `others`, in the named metric."""
    return PAIR_METRICS[metric].measure_to(data, others)


def slabs(measure: Measure, rows: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Yield `size` of the rows at a time, with their *slab* of distances under the measure."""
    for first in range(0, len(rows), size):
        some = rows[first : first + size]
        yield some, measure(some)


def given_distances(data: Dataset, sources: Array, targets: Array, dtype: Any) -> Array:
    """Return the (sources, targets) entries of the precomputed distances that `data` holds.

    An entry is negative only by rounding, and becomes zero.
    """
    distances = data.layout.matrix[np.ix_(sources, targets)].astype(dtype, copy=False)
    return np.maximum(distances, 0, out=distances)


def distances_of_matrix(data: Dataset, rows: Array) -> RowDistances:
    """Return the distances between some rows, given that `data[i, j]` is that from i to j.

    The result numbers the rows by their positions in `rows`.
    """
    everyone = np.arange(len(rows))

    def between(sources: Array, targets: Array) -> Array:
        return given_distances(data, rows[sources], rows[targets], data.dtype)

    def toward(targets: Array) -> Measure:
        return lambda sources: between(sources, targets)

    def from_all(targets: Array) -> Array:
        return np.ascontiguousarray(between(everyone, targets).T)

    return RowDistances(len(rows), 1, data.dtype, toward, from_all, room=data.budget // 2)


def distances_of_rows(data: Dataset, metric: str) -> RowDistances:
    """Return the distances between the rows of `data`, in the metric of this name.

    It works on copies of the rows as far as the budget allows. All its memory may take BOUNDS_SHARE
    of the budget, and a copy may take PACKED_SHARE of the budget or of what is left.
    """
    pair_metric = PAIR_METRICS[metric]
    room = int(tuning.BOUNDS_SHARE * data.budget)
    copy_bytes = int(data.n * data.width * data.dtype.itemsize)
    copy_bytes *= data.layout.copy_factor  # a sparse copy takes more than its values
    if pair_metric.prefers_directions and copy_bytes <= tuning.PACKED_SHARE * data.budget:
        data = data.directions()  # a copy with length one, which makes the cosine metric faster
        room -= copy_bytes
    dtype = pair_metric.measured_dtype(data)

    def toward(targets: Array) -> Measure:
        return pair_metric.measure_to(data, data.take(targets))

    def from_all(targets: Array) -> Array:
        out = np.empty((len(targets), data.n), dtype)
        size = slab_rows(max(len(targets), data.width))
        for sources, slab in slabs(toward(targets), np.arange(data.n), size):
            out[:, sources[0] : sources[-1] + 1] = slab.T
        return out

    target_bytes = copy_bytes * pair_metric.target_copies  # for all rows, laid out as targets
    if target_bytes > tuning.PACKED_SHARE * room:
        return RowDistances(data.n, data.width, dtype, toward, from_all, room)
    # All rows fit as targets. The metric is symmetric, so no slab needs to be transposed then.
    to_all = toward(np.arange(data.n))
    return RowDistances(data.n, data.width, dtype, toward, to_all, room - target_bytes)
