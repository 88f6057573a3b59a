"""DBSCAN on distances that are given: a symmetric array, or a sparse graph."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fleetmeans.engine import tuning
from fleetmeans.engine.data.checks import (
    check_not_negative,
    check_symmetric,
    refuse_similarities,
)
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.families.dbscan import number_clusters
from fleetmeans_kernels.runtime.jit import Array

#: Yields the number of some rows' first, and flags for their neighbors as CSR.
Neighbors = Callable[[], Iterator[tuple[int, Matrix]]]


def _in_graph(graph: Matrix, eps: np.float64, mirrors: bool) -> Neighbors:
    """A pair may be stored in one direction or both, and a row is its own neighbor by default."""
    if graph.nnz:
        check_not_negative(graph.data[: graph.nnz, None], "DBSCAN")
    flags = sparse.csr_array((graph.data <= eps, graph.indices, graph.indptr), graph.shape)
    if not mirrors and (flags.copy() != flags.T).nnz:
        raise ValueError("The graph has pairs of neighbors in one direction only.")
    flags = flags + flags.T + sparse.diags_array(graph.diagonal() <= eps, dtype=bool)
    return lambda: iter([(0, sparse.csr_array(flags))])


def _in_array(distances: Array, eps: np.float64) -> Neighbors:
    check_not_negative(distances, "DBSCAN")
    refuse_similarities(distances)
    check_symmetric(distances)
    size = 1 + tuning.SLAB_VALUES // len(distances)

    def slabs() -> Iterator[tuple[int, Matrix]]:
        for first in range(0, len(distances), size):
            rows = slice(first, first + size)
            yield first, sparse.csr_array((distances[rows] <= eps) | (distances[:, rows] <= eps).T)

    return slabs


def dbscan_of_distances(
    data: Dataset, weights: Array | None, eps: float, needed: float, mirrors: bool
) -> tuple[Array, Array]:
    """Return the labels and the flags of the cores. The rows of `data` are the distances.

    Unless it `mirrors` them, it refuses a graph with neighbors in one direction only.
    """
    n = data.n
    matrix = data.layout.matrix
    radius = np.float64(eps)
    neighbors = (
        _in_graph(matrix, radius, mirrors) if sparse.issparse(matrix) else _in_array(matrix, radius)
    )
    weights = np.ones(n) if weights is None else weights
    core = np.concatenate([flags @ weights for _, flags in neighbors()]) >= needed
    component = np.arange(n)

    def to_cores() -> Iterator[tuple[Array, Array]]:
        for first, flags in neighbors():
            i, j = flags.nonzero()
            yield i[core[j]] + first, j[core[j]]

    for i, j in to_cores():
        ends = component[i[core[i]]], component[j[core[i]]]
        links = sparse.coo_array((np.ones(len(ends[0]), bool), ends), (n, n))
        component = connected_components(links, directed=False)[1][component]
    labels = number_clusters(component, core)
    for i, j in to_cores():
        np.minimum.at(labels, i, labels[j])
    return np.where(labels < n, labels, -1), core
