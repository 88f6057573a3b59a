"""Distances from any rows to a fixed set of rows, in each metric of K-Medoids."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, as_dense, kernel_rows, replace_rows, row_squares
from fleetmeans.engine.data.metric import COSINE
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import all_distances
from fleetmeans.engine.runtime.buffers import as_panels
from fleetmeans_kernels.families.manhattan import manhattan_dense, manhattan_sparse
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Given the numbers of some rows, returns their distances to the fixed ones, a line for each.
Measure = Callable[[Array], Array]


def _manhattan_dense(data: Dataset, others: Matrix) -> Measure:
    those, n = as_panels(as_dense(others), LANES, 0, np.float64), others.shape[0]

    def measure(rows: Array) -> Array:
        these, out = as_panels(data.take(rows), LANES, 0, np.float64), np.empty((len(rows), n))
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
    by_term = sparse.csr_array(sparse.csr_array(others, dtype=np.float64).T)
    sums, n = (
        np.bincount(by_term.indices, np.abs(by_term.data), others.shape[0]).astype(np.float64),
        others.shape[0],
    )

    def measure(rows: Array) -> Array:
        out = np.empty((len(rows), n))
        data.team.run(
            manhattan_sparse,
            len(rows),
            data.select(rows).rows,
            kernel_rows(by_term),
            sums,
            out,
            work=tuning.MANHATTAN(out.size, data.width),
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
    centers = place(data, others)

    def measure(rows: Array) -> Array:
        out = all_distances(some := data.select(rows), centers)
        if metric == "cosine" and not data.metric.scales_rows:
            COSINE.finish_distances(out, lambda: some.own_squares() == 0)
        out[:, idle] = 1
        return out

    return measure
