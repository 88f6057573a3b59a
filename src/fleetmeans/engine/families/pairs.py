"""Distances between rows, in each metric of K-Medoids."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import (
    Matrix,
    as_dense,
    kernel_rows,
    replace_rows,
    row_squares,
    slab_rows,
)
from fleetmeans.engine.data.metric import COSINE
from fleetmeans.engine.runtime.buffers import as_panels
from fleetmeans_kernels.families.manhattan import manhattan_dense, manhattan_sparse
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Given the numbers of some rows, returns their distances to the fixed ones, a line for each.
Measure = Callable[[Array], Array]


class Space(NamedTuple):
    """n rows, of which only the distances are known."""

    n: int
    width: float  # the values that measuring a row reads
    dtype: Any  # of the distances
    #: Given the numbers of some rows, returns the distances to those from any rows.
    toward: Callable[[Array], Measure]
    #: Returns the distances to some rows from all, with a line for each of the former.
    from_all: Measure
    #: The bytes that lists and slabs of distances may take.
    room: int


def _manhattan_dense(data: Dataset, others: Matrix) -> Measure:
    those = as_panels(as_dense(others), LANES, 0, np.float64)
    n = others.shape[0]

    def measure(rows: Array) -> Array:
        these = as_panels(data.take(rows), LANES, 0, np.float64)
        out = np.empty((len(rows), n))
        data.team.run(
            manhattan_dense,
            len(these) * len(those),
            these,
            those,
            out,
            work=tuning.MANHATTAN(out.size, data.d),
            scratch=lambda _: (np.empty((LANES, LANES)),),
        )
        return out

    return measure


def _manhattan_sparse(data: Dataset, others: Matrix) -> Measure:
    others = sparse.csr_array(others, dtype=np.float64)
    by_term = sparse.csr_array(others.T)
    n = others.shape[0]
    sums = np.bincount(by_term.indices, np.abs(by_term.data), n).astype(np.float64)

    def measure(rows: Array) -> Array:
        out = np.empty((len(rows), n))
        data.team.run(
            manhattan_sparse,
            len(rows),
            data.select(rows).rows,
            kernel_rows(others),
            kernel_rows(by_term),
            sums,
            out,
            work=tuning.MANHATTAN(out.size, data.width),
            scratch=lambda _: (np.zeros(data.d),),
        )
        return out

    return measure


def measure_to(data: Dataset, others: Matrix, metric: str) -> Measure:
    """Return the measure from rows of a dataset to others.

    For "cosine" the dataset has that metric, or both are `directions`. A zero row is at a distance
    of one from all.
    """
    if metric == "manhattan":
        return (_manhattan_dense if data.layout.name == "dense" else _manhattan_sparse)(
            data, others
        )
    idle = np.flatnonzero(row_squares(others) == 0) if metric == "cosine" else np.empty(0, int)
    if len(idle):  # any direction will do for them
        axis = sparse.eye_array(1, data.d, format="csr")[0 * idle]
        others = replace_rows(others, idle, axis if sparse.issparse(others) else axis.toarray())
    centers = data.space.place(others)

    def measure(rows: Array) -> Array:
        some = data.select(rows)
        out = some.space.all_distances(centers)
        if metric == "cosine" and not data.metric.scales_rows:
            COSINE.finish_distances(out, lambda: some.own_squares() == 0)
        out[:, idle] = 1
        return out

    return measure


def slabs(measure: Measure, rows: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Yield so many rows at a time, with their distances."""
    for first in range(0, len(rows), size):
        yield rows[first : first + size], measure(rows[first : first + size])


def given_distances(data: Dataset, sources: Array, targets: Array, dtype: Any) -> Array:
    """Return some entries of precomputed distances. Those below zero are so only by rounding."""
    distances = data.layout.matrix[np.ix_(sources, targets)].astype(dtype, copy=False)
    return np.maximum(distances, 0, out=distances)


def space_of_distances(data: Dataset, rows: Array) -> Space:
    """Return the space of some rows of a matrix, which has the distance from i to j at [i, j]."""

    def between(sources: Array, targets: Array) -> Array:
        return given_distances(data, rows[sources], rows[targets], data.dtype)

    everyone = np.arange(len(rows))
    return Space(
        len(rows),
        1,
        data.dtype,
        toward=lambda targets: lambda sources: between(sources, targets),
        from_all=lambda targets: np.ascontiguousarray(between(everyone, targets).T),
        room=data.budget // 2,
    )


def space_of_rows(data: Dataset, metric: str) -> Space:
    """Return the space of some rows. It works on copies of them as far as the budget allows."""
    room = int(tuning.BOUNDS_SHARE * data.budget)
    copy = int(data.n * data.width * data.dtype.itemsize)
    if data.layout.name == "csr":
        copy *= tuning.SPARSE_COPY_FACTOR
    if metric == "cosine" and copy <= tuning.PACKED_SHARE * data.budget:
        data = data.directions()  # whose distances take half the time in float32
        room -= copy
    dtype = np.float64 if metric == "manhattan" else data.dtype

    def toward(targets: Array) -> Measure:
        return measure_to(data, data.take(targets), metric)

    def from_all(targets: Array) -> Array:
        out = np.empty((len(targets), data.n), dtype)
        size = slab_rows(max(len(targets), data.width))
        for sources, slab in slabs(toward(targets), np.arange(data.n), size):
            out[:, sources[0] : sources[-1] + 1] = slab.T
        return out

    laid_out = copy * (tuning.MANHATTAN_COPIES if metric == "manhattan" else 2)
    if laid_out <= tuning.PACKED_SHARE * room:  # the metric is symmetric, so no slab is transposed
        return Space(data.n, data.width, dtype, toward, toward(np.arange(data.n)), room - laid_out)
    return Space(data.n, data.width, dtype, toward, from_all, room)
