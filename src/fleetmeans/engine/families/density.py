"""DBSCAN's rules (Ester and others, 1996), over any source of neighbors.

A row's *mass* is its own weight and that of its neighbors. A row with enough mass is a *core*.
Cores that are connected through neighboring cores form a *component*, which is one cluster. Any
other row joins the lowest cluster that has a core among its neighbors, or else it is noise.
"""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fleetmeans_kernels.runtime.jit import Array

#: The label of noise, and the component of a row that is no core.
NOISE = -1
#: The most bits of the sum of all whole weights, which leaves room in an int64.
_MASS_BITS = 61


class Neighbors(ABC):
    """Knows which of n rows are neighbors. `label_rows` calls each method once, in their order.

    A source may keep the rows in an order of its own, which all arrays of its methods follow.
    """

    #: The number of the row at each position of that order.
    rows: Array
    #: The mass that makes a core, in the unit of `masses`.
    needed: float

    @abstractmethod
    def masses(self) -> Array:
        """Return each row's mass. The sum may stop early once it has reached `needed`."""

    @abstractmethod
    def components(self, core: Array) -> Array:
        """Return for each core a number in [0, n) that only the cores of its component share.

        `core` flags the cores. The entries of the other rows may be anything.
        """

    @abstractmethod
    def attach_borders(self, core: Array, labels: Array) -> Array:
        """Return `labels`, with each non-core's lowered to the least of its neighboring cores.

        `labels` has the cluster of each core and n for the other rows. It may be overwritten.
        """


def number_clusters(components: Array, rows: Array) -> Array:
    """Number the components by their first cores, as scikit-learn does.

    `components[p]` is the component of row `rows[p]`: in [0, n) for a core, and otherwise NOISE.
    Returns a table of n + 1 entries, in which a component finds its cluster and NOISE finds n.
    """
    n = len(rows)
    first_core = np.full(n + 1, n)
    np.minimum.at(first_core, components, rows)
    used = np.flatnonzero(first_core[:n] < n)
    clusters = np.full(n + 1, n)
    clusters[used[first_core[used].argsort()]] = np.arange(len(used))
    return clusters


def label_rows(neighbors: Neighbors) -> tuple[Array, Array]:
    """Return the rows' labels, with NOISE for noise, and the flags of the cores."""
    rows = neighbors.rows
    n = len(rows)
    core = neighbors.masses() >= neighbors.needed
    components = np.where(core, neighbors.components(core), NOISE)
    labels = number_clusters(components, rows)[components]
    labels = neighbors.attach_borders(core, labels)
    labels[labels == n] = NOISE
    labels_by_row = np.empty(n, np.int64)
    labels_by_row[rows] = labels
    core_by_row = np.empty(n, bool)
    core_by_row[rows] = core
    return labels_by_row, core_by_row


def connect(n: int, sources: Array, targets: Array) -> Array:
    """Return the component of each of n nodes, given the two ends of each link between them."""
    links = sparse.coo_array((np.ones(len(sources), bool), (sources, targets)), (n, n))
    _, components = connected_components(links, directed=False)
    return components


def whole_weights(weights: Array, needed: float) -> tuple[Array, int]:
    """Return the weights and the `needed` mass as whole numbers, whose sums cannot overflow.

    Both are scaled by one power of two. A weight is capped at `needed`, which alone makes a core,
    and is rounded up, so that no core is lost.
    """
    scale = 2.0 ** (_MASS_BITS - math.ceil(math.log2(len(weights) * needed)))
    return np.ceil(np.minimum(weights, needed) * scale).astype(np.int64), int(needed * scale)
