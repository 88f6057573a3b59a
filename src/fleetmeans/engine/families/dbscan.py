"""DBSCAN (Ester and others, 1996) with scikit-learn's labels, in memory that follows the rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import DenseScreen, new_packed_centers, packing_job
from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import ORIGIN_SAMPLE, Dataset, screen_scale
from fleetmeans.engine.data.matrices import Matrix, first_copies
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.families.points import (
    dbscan_of_points,
    neighbors_together,
    suits_tree,
    widest_features,
)
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.plan.seeding import tile_screen
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.families.dbscan import (
    ATTACH,
    LINK,
    WEIGH,
    Search,
    search_dense,
    search_sparse,
)
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array

#: Keeps a pair that is right on the radius from being lost to the rounding of a bound.
MARGIN = 1 + 2.0**-20


def number_clusters(component: Array, core: Array) -> Array:
    """Number the cores' components by their first rows, as scikit-learn does. Others get n."""
    clusters = np.full(len(core), len(core))
    _, first, inverse = np.unique(component[core], return_index=True, return_inverse=True)
    clusters[core] = first.argsort().argsort()[inverse]
    return clusters


def _boxes(centers: DenseCenters) -> Array:
    points = widest_features(centers.values, centers.form.units)
    starts = np.arange(0, len(points), BLOCK_ROWS)
    boxes = np.zeros((2, points.shape[1], round_up(len(starts), LANES)))
    for corner, extreme in zip(boxes, (np.minimum, np.maximum), strict=True):
        corner[:, : len(starts)] = extreme.reduceat(points, starts).T
    return boxes


def _forest(data: Dataset) -> tuple[Array, Array]:
    """Return a thread's union-find forest, and its zeros for `summed_gaps`."""
    return np.arange(data.n), np.zeros(data.d)


def _screen_for(data: Dataset, radius: float) -> str:
    """Return the tile for pairs within a radius: float64 where float32 could not resolve that."""
    screen = tile_screen(data.d, left_out())
    if screen != "float32":
        return screen
    sample = data.take(np.arange(0, data.n, 1 + data.n // ORIGIN_SAMPLE)) - data.origin
    usual_square = np.median(np.square(sample).sum(axis=1))
    is_blurred = tuning.FLOAT32_BLUR(usual_square, data.d) > radius * radius
    return "float64" if is_blurred else screen


def _dense_pass(data: Dataset, centers: DenseCenters, radius: float) -> tuple[Job, tuple[Any, ...]]:
    """Pack the rows as centers. Return the job of a pass, and its arguments before the search."""
    screen = DenseScreen(data, data.n, _screen_for(data, radius), most_rows=1)

    def scratch(thread: int) -> tuple[Any, ...]:
        return *_forest(data), screen.own(thread), np.empty(screen.blocks + LANES, np.int64)

    job = Job(data.team, search_dense, screen.blocks, work=screen.work, scratch=scratch)
    packed = new_packed_centers(data, data.n, centers.scale, screen.name)
    screens = [own[2] for own in job.scratch]
    packing_job(data, data.n, screens).run(centers.form, centers.travel, packed)
    return job, (packed, _boxes(centers), (radius * MARGIN + data.noise) ** 2)


def _sparse_pass(
    data: Dataset, centers: SparseCenters, radius: float
) -> tuple[Job, tuple[Any, ...]]:
    """Return the same for sparse rows, whose term table is an inverted index of them."""
    screen = TableScreen(data, centers)
    screen.loading(centers).run()
    job = Job(
        data.team,
        search_sparse,
        data.n,
        work=screen.work,
        scratch=lambda _: (*_forest(data), screen.own()),
    )
    return job, (screen.panels,)


_PASSES: dict[str, Callable[..., tuple[Job, tuple[Any, ...]]]] = {
    "dense": _dense_pass,
    "csr": _sparse_pass,
}


def _components(forests: list[Array]) -> Array:
    """Merge the threads' forests."""
    parents = np.concatenate(forests)
    n = len(forests[0])
    links = sparse.coo_array(
        (np.ones(len(parents), bool), (np.arange(len(parents)) % n, parents)), (n, n)
    )
    return connected_components(links, directed=False)[1]


def _largest_square(eps: float) -> float:
    """Return the largest squared distance whose root is at most eps."""
    square = eps * eps
    while math.sqrt(square) > eps:
        square = math.nextafter(square, 0)
    while square < math.inf and math.sqrt(math.nextafter(square, math.inf)) <= eps:
        square = math.nextafter(square, math.inf)
    return square


def _whole_weights(weights: Array, needed: float) -> tuple[Array, int]:
    """Return both as whole numbers, so small that a mass cannot overflow as it goes on growing."""
    steps = 2.0 ** (61 - math.ceil(math.log2(len(weights) * needed)))
    return np.ceil(np.minimum(weights, needed) * steps).astype(np.int64), int(needed * steps)


def _search(
    data: Dataset, order: Array, eps: float, needed: float, manhattan: bool
) -> tuple[Array, Array]:
    """Return the labels (n for noise) and the cores of rows that have been put in an order."""
    n = data.n
    back = order.argsort()
    centers = data.space.centers(data.layout.matrix, screen_scale(data.reach))
    if data.metric.scales_rows:  # no two programs round a cosine alike, so its rounding is allowed
        limit = 2 * (eps + (4 + math.sqrt(data.layout.longest)) * 2.0**-52)
    else:
        limit = eps if manhattan else _largest_square(eps)
    radius = eps if manhattan else limit**0.5  # no Euclidean distance exceeds the Manhattan one
    weights, whole = _whole_weights(data.weighted(np.ones(n)), needed)
    search = Search(
        stage=WEIGH,
        limit=limit,
        reach=min(radius * MARGIN * centers.scale, 2.0**90),
        manhattan=manhattan,
        needed=whole,
        weights=weights,
        mass=weights.copy(),
        cluster=np.full(n, n),
        joined=np.full(n, n),
    )
    job, more = _PASSES[data.layout.name](data, centers, radius)
    run_pass = functools.partial(job.run, data.rows, centers.form, *more)
    run_pass(search)
    core = search.mass >= search.needed
    search.cluster[core] = 0
    run_pass(search._replace(stage=LINK))
    components = _components([forest for forest, *_ in job.scratch])
    search.cluster[:] = number_clusters(components[back], core[back])[order]
    # A row that has met no neighbor is noise. One of weight zero may have hidden, though.
    lonely = (search.mass == weights) & ~core & (data.members == n)
    search.joined[lonely] = 0
    if core.any():
        run_pass(search._replace(stage=ATTACH))
    return np.where(core | lonely, search.cluster, search.joined)[back], core[back]


def _cluster(
    data: Dataset, points: Matrix, weights: Array | None, eps: float, needed: float, manhattan: bool
) -> tuple[Array, Array]:
    """Return the labels (-1 for noise) and the cores of some points, in the metric of `data`."""
    points = points.astype(data.dtype, copy=False)
    firsts = first_copies(points)
    distinct = np.flatnonzero(firsts == np.arange(len(firsts)))
    if len(distinct) < len(firsts):  # equal rows are searched once, with the weight of all
        weights = np.bincount(firsts, weights)[distinct].astype(np.float64)
    order = np.arange(len(distinct))
    if data.layout.name == "dense":
        order = neighbors_together(points, data.metric.units(points, data.team), distinct)
    if data.layout.name == "dense" or len(distinct) < len(firsts):
        points = points[distinct[order]]
        weights = None if weights is None else weights[order]
    ordered = read_dataset(points, weights, data.team, data.metric)
    labels, core = _search(ordered, order, eps, needed, manhattan)
    labels[labels == len(labels)] = -1
    copied = distinct.searchsorted(firsts)
    return labels[copied], core[copied]


def dbscan(
    data: Dataset, weights: Array | None, eps: float, needed: float, manhattan: bool
) -> tuple[Array, Array]:
    """Return the labels and the flags of the cores, by the Manhattan metric or by the rows' own."""
    points = data.layout.matrix
    if data.layout.name == "dense" and not data.metric.scales_rows and suits_tree(data.n, data.d):
        own, whole = (
            (None, int(min(needed, data.n + 1)))
            if weights is None
            else _whole_weights(weights, needed)
        )
        limit = eps if manhattan else _largest_square(eps)
        return dbscan_of_points(points, own, whole, limit, manhattan, data.team)
    if data.members == data.n:
        return _cluster(data, points, weights, eps, needed, manhattan)
    idle = data.idle()  # zero rows, which are at a cosine distance of one from all others
    if eps >= 1:  # so they are everyone's neighbors, as they would be along one more axis
        stack = sparse.hstack if data.layout.name == "csr" else np.hstack
        points = stack([points, data.layout.convert(idle[:, None].astype(data.dtype))[0]])
        return _cluster(data, points, weights, eps, needed, manhattan)
    labels = np.full(data.n, -1)
    core = (np.ones(data.n) if weights is None else weights) >= needed
    if len(rest := np.flatnonzero(~idle)):
        own = None if weights is None else weights[rest]
        labels[rest], core[rest] = _cluster(data, points[rest], own, eps, needed, manhattan)
    labels[idle & core] = data.n + np.flatnonzero(idle & core)  # each is a cluster of its own
    numbers = np.full(2 * data.n + 1, -1)
    numbers[labels[core]] = number_clusters(labels, core)[core]
    return numbers[labels], core
