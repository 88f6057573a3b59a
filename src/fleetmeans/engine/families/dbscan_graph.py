"""DBSCAN on distances that are given: a symmetric array, or a sparse graph.

Rows at most `eps` apart are neighbors. A row is a *core* if its neighbors, itself among them, have
the `needed` weight. `label_rows` calls the three methods of `_GivenNeighbors` in their order.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.checks import check_not_negative, check_symmetric, refuse_similarities
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.families.density import Neighbors, connect, label_rows
from fleetmeans_kernels.runtime.jit import Array

#: Yields for each slab of rows the number of its first, and a CSR matrix that flags its neighbors.
FlagSlabs = Callable[[], Iterator[tuple[int, Matrix]]]


def _flags_of_graph(graph: Matrix, eps: np.float64, mirrors: bool) -> FlagSlabs:
    """Check a sparse graph of distances, and return its neighbors as one slab.

    A row is its own neighbor unless the diagonal says otherwise. With `mirrors`, a pair of
    neighbors may be stored in one direction only.
    """
    if graph.nnz:
        check_not_negative(graph.data[: graph.nnz, None], "DBSCAN")
    flags = sparse.csr_array((graph.data <= eps, graph.indices, graph.indptr), graph.shape)
    if not mirrors and (flags.copy() != flags.T).nnz:
        raise ValueError("The graph has pairs of neighbors in one direction only.")
    flags = flags + flags.T + sparse.diags_array(graph.diagonal() <= eps, dtype=bool)
    return lambda: iter([(0, sparse.csr_array(flags))])


def _flags_of_array(distances: Array, eps: np.float64, mirrors: bool) -> FlagSlabs:
    """Check a square array of distances, and return its neighbors a few rows at a time.

    The array must be symmetric but for rounding, whatever `mirrors` says. One whose rows are mostly
    largest on the diagonal is refused, as holding similarities.
    """
    check_not_negative(distances, "DBSCAN")
    refuse_similarities(distances)
    check_symmetric(distances)
    size = 1 + tuning.SLAB_VALUES // len(distances)

    def slabs() -> Iterator[tuple[int, Matrix]]:
        for first in range(0, len(distances), size):
            rows = slice(first, first + size)
            yield first, sparse.csr_array((distances[rows] <= eps) | (distances[:, rows] <= eps).T)

    return slabs


class _GivenNeighbors(Neighbors):
    """Reads the flags of the neighbors anew for each pass, and keeps the rows in their order."""

    def __init__(self, slabs: FlagSlabs, weights: Array, needed: float) -> None:
        self._slabs = slabs
        self._weights = weights
        self.rows = np.arange(len(weights))
        self.needed = needed

    def _pairs_with_cores(self, core: Array) -> Iterator[tuple[Array, Array]]:
        """Yield for each slab the pairs of a row and a neighboring core, as two arrays."""
        for first, flags in self._slabs():
            rows, neighbors = flags.nonzero()
            is_core = core[neighbors]
            yield rows[is_core] + first, neighbors[is_core]

    def masses(self) -> Array:
        """Return for each row the summed weight of the rows that are flagged as its neighbors."""
        return np.concatenate([flags @ self._weights for _, flags in self._slabs()])

    def components(self, core: Array) -> Array:
        """Return a number for each row, which cores share if neighboring cores connect them."""
        n = len(core)
        components = np.arange(n)
        for rows, cores in self._pairs_with_cores(core):
            is_link = core[rows]
            # The connected component of each of the n old numbers, under this slab's links.
            merged = connect(n, components[rows[is_link]], components[cores[is_link]])
            components = merged[components]
        return components

    def attach_borders(self, core: Array, labels: Array) -> Array:
        """Lower each label to the least of a neighboring core, in place, and return `labels`.

        They start as each core's cluster, and as n for the other rows.
        """
        for rows, cores in self._pairs_with_cores(core):
            np.minimum.at(labels, rows, labels[cores])
        return labels


def dbscan_of_distances(
    data: Dataset, weights: Array | None, eps: float, needed: float, mirrors: bool
) -> tuple[Array, Array]:
    """Return the labels (-1 for noise) and the flags of the cores. `data` holds the distances.

    With `mirrors`, a pair that a sparse graph stores in one direction only counts for both. Without
    it, such a graph is refused.
    """
    flags_of = data.layout.pick(dense=_flags_of_array, sparse=_flags_of_graph)
    slabs = flags_of(data.layout.matrix, np.float64(eps), mirrors)
    weights = np.ones(data.n) if weights is None else weights
    return label_rows(_GivenNeighbors(slabs, weights, needed))
