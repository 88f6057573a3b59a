"""DBSCAN (Ester and others, 1996) with scikit-learn's labels, in memory that follows the rows."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import cKDTree

from fleetmeans.engine.assign.screens import TableScreen, Tile, new_int16_screen, new_panels
from fleetmeans.engine.data.centers import Centers, DenseCenters, SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import adopt
from fleetmeans.engine.runtime.memory import round_up
from fleetmeans.engine.runtime.team import Scratch
from fleetmeans_kernels.assign.panels.pack import pack_centers
from fleetmeans_kernels.families.dbscan import (
    ATTACH,
    LINK,
    WEIGH,
    Search,
    search_dense,
    search_sparse,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Panels get bounding boxes in this many features, those that vary the most.
BOX_FEATURES = 16
#: Keeps a pair that is right on the radius from being lost to the rounding of a bound.
MARGIN = 1 + 2.0**-20


def number_clusters(component: Array, core: Array) -> Array:
    """Number the cores' components by their first rows, as scikit-learn does. Others get n."""
    clusters = np.full(len(core), len(core))
    _, first, inverse = np.unique(component[core], return_index=True, return_inverse=True)
    clusters[core] = first.argsort().argsort()[inverse]
    return clusters


def _boxes(centers: DenseCenters) -> Array:
    points = centers.values * centers.form.units[:, None] if centers.cosine else centers.values
    spread = points[:: 1 + len(points) // 1000].std(axis=0, dtype=np.float64)
    points, starts = points[:, spread.argsort()[-BOX_FEATURES:]], np.arange(0, len(points), LANES)
    boxes = np.zeros((2, points.shape[1], round_up(len(starts), LANES)))
    for corner, extreme in zip(boxes, (np.minimum, np.maximum), strict=True):
        corner[:, : len(starts)] = extreme.reduceat(points, starts).T
    return boxes


class _Passes:
    """The rows packed as centers, and each thread's union-find forest."""

    def __init__(self, data: Dataset, centers: Centers, radius: float) -> None:
        n, self._team = data.n, data.team
        self._own = functools.cache(lambda _: (np.arange(n), np.zeros(data.d)))
        self._count = -(-n // LANES)
        self._scratch: Scratch
        if isinstance(centers, DenseCenters):
            tile = Tile(data)
            panels = new_panels(n, self._count * LANES, centers.scale, tile.error, data.noise)
            self._work = n * self._count * tile.pair_work
            self.threads = data.team.threads_for(self._work)
            screens = functools.cache(tile.screens(self._count, 0, LANES, LANES, self.threads))
            args = centers.form, panels, np.ones(n, bool), new_int16_screen(data, n, 0)
            data.team.run(
                pack_centers,
                self._count,
                *args,
                work=n * (20 + data.d),
                scratch=lambda thread: (screens(thread),),
                most=self.threads,
            )
            box_limit = (radius * MARGIN + data.noise) ** 2
            self._call: tuple[Any, ...] = (
                search_dense,
                self._count,
                data.rows,
                centers.form,
                panels,
                _boxes(centers),
                box_limit,
            )
            self._scratch = lambda thread: (
                screens(thread),
                *self._own(thread),
                np.empty(self._count + LANES, np.int64),
            )
        else:
            assert isinstance(centers, SparseCenters)
            screen = TableScreen(data, centers, keep=False, rows=1)
            screen.load(centers)
            self._work, self.threads = screen.work, data.team.threads_for(screen.work)
            self._call = search_sparse, n, data.rows, centers.form, screen.panels
            self._scratch = lambda thread: (screen.own(thread), *self._own(thread))

    def run(self, search: Search) -> None:
        self._team.run(*self._call, search, work=self._work, scratch=self._scratch)

    def components(self) -> Array:
        """Merge the threads' forests."""
        parents = np.concatenate([self._own(thread)[0] for thread in range(self.threads)])
        n = len(parents) // self.threads
        links = sparse.coo_array(
            (np.ones(len(parents), bool), (np.arange(len(parents)) % n, parents)), (n, n)
        )
        return connected_components(links, directed=False)[1]


def _search(
    data: Dataset, order: Array, eps: float, needed: float, manhattan: bool
) -> tuple[Array, Array]:
    """Return the labels (n for noise) and the cores of rows that have been put in an order."""
    n, back = data.n, order.argsort()
    centers = adopt(data, data.matrix)
    limit = eps if manhattan else 2 * eps if data.cosine else eps * eps
    radius = eps if manhattan else limit**0.5  # no Euclidean distance exceeds the Manhattan one
    # A core's mass may go on growing with each row, which must not overflow.
    steps = 2.0 ** (61 - math.ceil(math.log2(n * needed)))
    weights = np.ceil(np.minimum(data.weighted(np.ones(n)), needed) * steps).astype(np.int64)
    passes, mass, enough = _Passes(data, centers, radius), weights.copy(), int(needed * steps)
    search = Search(
        WEIGH,
        limit,
        min(radius * MARGIN * centers.scale, 2.0**90),
        manhattan,
        enough,
        weights,
        mass,
        np.full(n, n),
        np.full(n, n),
    )
    passes.run(search)
    core = mass >= enough
    search.cluster[core] = 0
    passes.run(search._replace(stage=LINK))
    search.cluster[:] = number_clusters(passes.components()[back], core[back])[order]
    # A row that has met no neighbor is noise. With weights, one of weight zero may have hidden.
    lonely = (mass == weights) & ~core if data.weights is None else np.zeros(n, bool)
    search.joined[lonely] = 0
    if core.any():
        passes.run(search._replace(stage=ATTACH))
    return np.where(core | lonely, search.cluster, search.joined)[back], core[back]


def _with_own_directions(points: Matrix, idle: Array) -> Matrix:
    """Give each zero row a column of its own, so that its cosine with all others is zero."""
    rows = np.flatnonzero(idle)
    own = sparse.csr_array(
        (np.ones(len(rows), points.dtype), (rows, np.arange(len(rows)))), (len(idle), len(rows))
    )
    return sparse.hstack([sparse.csr_array(points), own], "csr")


def dbscan(
    data: Dataset, weights: Array | None, eps: float, needed: float, metric: str
) -> tuple[Array, Array]:
    """Return the labels and the flags of the cores, for "euclidean", "manhattan" or "cosine"."""
    order = np.arange(data.n)
    points = data.take(order)
    if data.members < data.n:
        points = _with_own_directions(points, data.idle())
    if not sparse.issparse(points):
        order = cKDTree(points, LANES).indices  # neighbors share a panel
        points = points[order]
    ordered = Dataset(points, None if weights is None else weights[order], data.team, data.cosine)
    labels, core = _search(ordered, order, eps, needed, metric == "manhattan")
    return np.where(labels < data.n, labels, -1), core


def dbscan_of_graph(
    near: Callable[[int, int], Matrix], n: int, weights: Array | None, needed: float
) -> tuple[Array, Array]:
    """Return the same for given distances. `near` flags a range of rows' neighbors, as CSR."""
    weights = np.ones(n) if weights is None else weights
    size = 1 + (1 << 22) // n
    ranges = [(first, min(first + size, n)) for first in range(0, n, size)]
    core, component = (
        np.concatenate([near(*span) @ weights for span in ranges]) >= needed,
        np.arange(n),
    )

    def to_cores() -> Iterator[tuple[Array, Array]]:
        for first, last in ranges:
            i, j = near(first, last).nonzero()
            yield i[core[j]] + first, j[core[j]]

    for i, j in to_cores():
        ends = component[i[core[i]]], component[j[core[i]]]
        component = connected_components(
            sparse.coo_array((np.ones(len(ends[0]), bool), ends), (n, n)), directed=False
        )[1][component]
    labels = number_clusters(component, core)
    for i, j in to_cores():
        np.minimum.at(labels, i, labels[j])
    return np.where(labels < n, labels, -1), core
