"""K-Means with bounds on the clusters' sizes: its assigner, and its fit.

Each row goes to its nearest center after a *price* is added to each center's squared distances. A
*flow* then moves rows along shortest paths between the clusters, and changes the prices, until the
sizes are within the bounds. Moving a row from cluster a to b is an *edge* of the *pair* a * k + b,
and costs the rise in its squared distance. Only cheap edges are *listed*, at first those within a
*margin* of their row's least priced distance. A pair's other edges cost at least its *floor*.

Node k is the *sink*. Each cluster sends it `flow.sent` rows, a number within the bounds, and
`flow.excess` has the rows that each node has too many. `flow.cheapest` has each pair's cheapest
edge or floor, and `flow.heaps` its top listed edge, or -1. The edges themselves are the first
`flow.used[0]` of `flow.costs` and `flow.links`.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.distance.distances import distance_slabs, forget_columns, own_work
from fleetmeans.engine.families.cost_bounds import CostBounds
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, run_restarts
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.random import every_row
from fleetmeans.engine.seed.start import Starts
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.families import sizes as kernels
from fleetmeans_kernels.families.sizes import BALANCED, UNFINISHED, Flow
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: The most edges that there is room for.
EDGES = 1 << 21
#: Edges that are always worth listing.
LEAST_EDGES = 2000
#: The least factor by which the number of listed edges changes from one flow to the next.
LEAST_GROWTH = 0.6
#: The greatest such factor.
MOST_GROWTH = 4
#: Pairs of a row and a center from which the margin is estimated.
MARGIN_SAMPLE = 10_000
#: The fewest rows from which the margin is estimated.
MARGIN_ROWS = 16
#: If many rows must move, the prices are first found for a sample of one row in this many.
SAMPLE_STEP = 8
#: The fewest rows for each center in that sample.
SAMPLE_CENTER_ROWS = 16
#: Edges that a pair gets when it first runs out. That doubles each time.
RELISTED = 32
#: A cost that is this many times another leaves too few digits for that one.
FAR_COST = 1e7
#: Rows that tell what a usual cost is.
USUAL_SAMPLE = 16
#: Estimated nanoseconds of a call that moves rows, after which Ctrl-C is seen.
CALL_WORK = 2e7
#: Estimated nanoseconds of a path for each cluster, beside one for each cluster and each feature.
PATH_OVERHEAD = 20
#: Bytes for each pair of clusters in a flow's tables.
PAIR_BYTES = 24
#: The roundings of a squared distance from a slab, beside one for each of its terms.
SLAB_ROUNDINGS = 8
#: The share by which that may be off besides, as where a sparse distance has partly canceled.
SLAB_ERROR = 1e-9


class SizeBounds(NamedTuple):
    """The least and the most rows in a cluster."""

    least: int
    most: int

    def without_empty_clusters(self) -> "SizeBounds":
        """Return the bounds by which each cluster also gets a row."""
        return self._replace(least=max(self.least, 1))

    def hold_for(self, labels: Any, k: int) -> bool:
        """Tell whether some labels name k clusters whose sizes are within the bounds."""
        sizes = np.bincount(labels, minlength=k)
        return bool(len(sizes) == k and self.least <= sizes.min() <= sizes.max() <= self.most)


def check_moves_fit(k: int) -> None:
    """Refuse k clusters if the tables of the moves between them cannot fit in memory."""
    check_fits(PAIR_BYTES * k * k, f"The moves between {k:,} clusters")


def _with_room(flow: Flow, edges: int) -> Flow:
    """Return the flow with room for `edges` more edges. If need be, it forgets its listed ones."""
    needed = int(flow.used[0]) + edges
    if needed > EDGES:
        k = len(flow.sent)
        flow.floors[:] = flow.cheapest[:k, :k]
        flow.heaps[:] = -1
        flow.used[0] = 0
        needed = edges
    if needed <= len(flow.costs):
        return flow
    room = min(2 * needed, EDGES)
    links = np.resize(flow.links, (room, kernels.LINK_COLUMNS))
    return flow._replace(costs=np.resize(flow.costs, room), links=links)


class BoundedAssigner(Assigner):
    """Labels rows so that their inertia is the least that the bounds allow.

    The prices and the number of listed edges carry over from one assignment to the next. The `plan`
    that a shard passes to every assigner is not used.
    """

    def __init__(self, bounds: SizeBounds, data: Dataset, plan: object = None) -> None:
        self.data = data
        self._size_bounds = bounds
        self.labels = aligned_zeros(data.n, np.int32)
        #: What is added to each center's squared distances. It is zero where no bound binds.
        self.prices = np.empty(0)
        #: About how many of the cheapest edges a new flow lists.
        self._edges = float(np.clip(2 * data.n, LEAST_EDGES, EDGES / 8))
        #: The share of the rows that had to move at the last prices.
        self._unbalanced = 1.0
        #: The assigner for a sample of the rows, whose prices are a first guess.
        self._sample_assigner: BoundedAssigner | None = None
        self._cost_bounds = CostBounds(self.labels, data.noise)

    def _margin(self, centers: Centers) -> float:
        """Return the margin within which about `_edges` edges lie, as estimated from a sample."""
        n = self.data.n
        k = centers.k
        if self._edges >= n * (k - 1):
            return np.inf
        sample_size = max(MARGIN_SAMPLE // k, MARGIN_ROWS)
        sample = self.data.part(np.arange(0, n, -(-n // sample_size)))
        distances = sample.space.all_distances(centers).astype(np.float64)
        costs = centers.metric.squared(distances) + self.prices
        surcharges = (costs - costs.min(axis=1, keepdims=True)).ravel()
        rank = int(sample.n * (1 + self._edges / n))  # each row's own center is no edge
        return float(np.partition(surcharges, rank)[rank])

    def _label_rows(self, centers: Centers, flow: Flow, margin: float, rows: Array) -> None:
        """Label some rows at the present prices, and list their edges within the margin.

        A *clear* row has no such edge, and is labeled from the slab's rounded distances. The other
        rows are *close*, and are labeled by the reference. All get new cost bounds.
        """
        data = self.data
        k = centers.k
        prices = np.pad(self.prices, (0, len(flow.prices) - k), constant_values=np.inf)
        # `longest` is the most values in a row.
        roundings = min(data.d, data.layout.longest) + SLAB_ROUNDINGS
        for positions, distances in distance_slabs(data.select(rows), centers):
            error = roundings * float(np.finfo(distances.dtype).eps) + SLAB_ERROR
            slab = kernels.Slab(rows[positions], distances, error, prices, margin)
            work = tuning.PRICE_ROWS(len(positions), k)
            job = Job(data.team, kernels.label_clear_rows, len(positions), work=work)
            job.run(data.rows, slab, self.labels, self._cost_bounds.values)
            close = self._cost_bounds.close_positions(slab.rows)
            near = np.empty(k, np.int64)
            kernels.label_close_rows(data.rows, centers.form, slab, close, flow, near, np.empty(k))

    def _new_flow(self, k: int, margin: float) -> Flow:
        """Return a flow at the present prices without edges, whose floors lie at the margin."""
        width = round_up(k + 1, LANES)
        room = min(EDGES, 4 * self.data.n * k)
        floors = np.subtract.outer(margin + self.prices, self.prices)
        np.fill_diagonal(floors, np.inf)
        return Flow(
            labels=self.labels,
            prices=np.pad(self.prices, (0, width - k)),
            excess=np.zeros(k + 1, np.int64),
            sent=np.zeros(k, np.int64),
            least=self._size_bounds.least,
            most=self._size_bounds.most,
            cheapest=np.full((k + 1, width), np.inf),
            floors=floors,
            heaps=np.full((k, k), -1, np.int32),
            costs=np.empty(room),
            links=np.empty((room, kernels.LINK_COLUMNS), np.int32),
            used=np.zeros(1, np.int64),
        )

    def _label(self, centers: Centers) -> Flow:
        """Label the rows at the present prices, and return the flow that is to balance them."""
        data = self.data
        k = centers.k
        margin = self._margin(centers)
        flow = self._new_flow(k, margin)
        margin += data.noise**2  # which bounds the rounding of a squared reference distance
        for first in range(0, data.n, tuning.SLAB_VALUES):
            part = slice(first, first + tuning.SLAB_VALUES)
            # The bounds show that the other rows keep their labels, and have no edge to list.
            rows = self._cost_bounds.open_rows(part, centers, self.prices, margin)
            if len(rows):
                self._label_rows(centers, flow, margin, rows)
        self._cost_bounds.note_state(centers, self.prices)
        sizes = np.bincount(self.labels, minlength=k)
        # A cluster with a price must end at the bound that the price stands for.
        flow.sent[:] = sizes.clip(flow.least, flow.most)
        flow.sent[self.prices > 0] = flow.most
        flow.sent[self.prices < 0] = flow.least
        flow.excess[:k] = sizes - flow.sent
        flow.excess[k] = flow.sent.sum() - data.n
        kernels.open_flow(flow)  # writes `flow.cheapest`
        return flow

    def _relist(self, flow: Flow, centers: Centers, a: int, b: int, count: int) -> Flow:
        """Return the flow with the `count` cheapest edges from cluster a to cluster b listed."""
        flow = _with_room(flow, 2 * count)
        rows = np.flatnonzero(self.labels == a)
        costs = np.empty(0)
        if len(rows):
            members = self.data.part(rows)
            costs = members.space.own_distances(centers, np.full(len(rows), b, np.int32))
            costs -= members.space.own_distances(centers, np.full(len(rows), a, np.int32))
            costs = members.weighted(costs)
        if count < len(rows):
            order = costs.argpartition(count)
            flow.floors[a, b] = costs[order[count]]
            rows = rows[order[:count]]
            costs = costs[order[:count]]
        else:
            flow.floors[a, b] = np.inf
        kernels.relist_pair(flow, a, b, rows, costs)
        return flow

    def _balance(self, flow: Flow, centers: Centers, patience: float) -> bool:
        """Move rows until the size bounds hold, and tell whether they do. Keep the flow's prices.

        It gives up once relisting pairs has taken as long as `patience` labelings of all rows. The
        next flow lists more edges if relisting has taken longer than listing, and else fewer.
        """
        data = self.data
        k = centers.k
        paths = np.zeros((kernels.PATH_ROWS, len(flow.prices)))  # scratch for Dijkstra's search
        most_paths = 1 + int(CALL_WORK / (k * (k + data.width + PATH_OVERHEAD)))
        most_relisted = max(EDGES // (4 * k), RELISTED)
        relisted = dict[int, int]()  # how many edges each pair got when it last ran out
        # All work is in estimated nanoseconds. `own_work` is one reference distance for each row.
        listing_work = self._edges * (tuning.LIST_EDGE + own_work(data) / data.n)
        work_limit = patience * (tuning.ALL_DISTANCES(data.n * k, data.width) + listing_work)
        relisting_work = 0.0
        while True:
            # The kernel returns UNFINISHED after `most_paths` paths, so that Ctrl-C is seen.
            outcome = kernels.balance(data.rows, centers.form, flow, most_paths, paths)
            if outcome == BALANCED or relisting_work > work_limit:
                break
            if outcome != UNFINISHED:  # so it is a pair that has run out of edges
                relisted[outcome] = min(2 * relisted.get(outcome, RELISTED // 2), most_relisted)
                a, b = divmod(outcome, k)
                flow = self._relist(flow, centers, a, b, relisted[outcome])
                # That took two distances for each of a cluster's rows, which are about n / k.
                relisting_work += tuning.RELIST_PAIR(1, data.n) + 2 * own_work(data) / k
        growth: float = MOST_GROWTH
        if outcome == BALANCED:
            growth = min(max(math.sqrt(relisting_work / listing_work), LEAST_GROWTH), MOST_GROWTH)
        self._edges = min(max(self._edges * growth, LEAST_EDGES), EDGES / 4)
        # Only a cluster at a size bound has a price. Any other's is rounding, and becomes zero.
        lowest = np.where(flow.sent > flow.least, 0, -np.inf)
        highest = np.where(flow.sent < flow.most, 0, np.inf)
        self.prices = (flow.prices[:k] - flow.prices[k]).clip(lowest, highest)
        return outcome == BALANCED

    def _guess_prices(self, centers: Centers) -> None:
        """Take over the prices that balance a sample of the rows."""
        if self._sample_assigner is None:
            n = self.data.n
            sample = self.data.part(np.arange(0, n, SAMPLE_STEP))
            least = math.floor(self._size_bounds.least * sample.n / n)
            most = math.ceil(self._size_bounds.most * sample.n / n)
            self._sample_assigner = BoundedAssigner(SizeBounds(least, most), sample)
        self._sample_assigner.assign(centers)
        self.prices = self._sample_assigner.prices
        self._unbalanced = self._sample_assigner._unbalanced

    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""
        n = self.data.n
        k = centers.k
        if not len(self.prices):
            self.prices = np.zeros(k)
        forget_columns(centers)  # drops the distance kernel's copy of them, since they have moved
        has_sample = n >= SAMPLE_STEP * SAMPLE_CENTER_ROWS * k
        # By chance, a sample's prices leave about this share of the rows to move.
        left_by_sample = math.sqrt(SAMPLE_STEP * k / n) / 2
        guesses = has_sample and self._unbalanced > left_by_sample
        if guesses:
            self._guess_prices(centers)
        flow = self._label(centers)
        if not guesses:
            # A row that must move counts twice: as one too many, and as one too few.
            self._unbalanced = np.abs(flow.excess).sum() / (2 * n)
        patience = 1
        while not self._balance(flow, centers, patience):
            flow = self._label(centers)
            patience = 2 * patience
        self._assign_apart_from_far_clusters(centers)
        return self.labels

    def _assign_apart_from_far_clusters(self, centers: Centers) -> None:
        """If the bounds have forced rows into far clusters, assign the other clusters' rows again.

        The far clusters' prices have left no digits for those rows' costs.
        """
        data = self.data
        sample = np.arange(0, data.n, 1 + data.n // USUAL_SAMPLE)
        costs = data.part(sample).space.own_distances(centers, self.labels[sample])
        if not costs.any() or np.abs(self.prices).max() < FAR_COST * costs[costs > 0].min():
            return
        inertias, _ = data.space.cluster_inertias(centers, self.labels)
        rising = np.sort(inertias[inertias > 0])
        jumps = np.flatnonzero(rising[1:] > FAR_COST * rising[:-1])
        if not len(jumps):
            return
        near = np.flatnonzero(inertias <= rising[jumps[-1]])
        rows = np.flatnonzero(np.isin(self.labels, near))
        members = data.part(rows)
        near_centers = members.space.place(centers.export()[near])
        self.labels[rows] = near[BoundedAssigner(self._size_bounds, members).assign(near_centers)]
        self.prices = np.zeros(centers.k)
        self._cost_bounds.forget()


class _BoundedShard(Shard):
    """A shard that moves no center at the end, since the bounds leave no cluster empty."""

    def finish(self, relabel: bool) -> Labeling:
        """Return the centers, the labels, and each cluster's inertia and rows of positive weight.

        The rows are labeled again with `relabel`, or if settling may have moved the centers.
        """
        relabel |= self.updater.settle()
        labels = self.assigner.assign(self.centers) if relabel else self.assigner.labels
        inertias, members = self.data.space.cluster_inertias(self.centers, labels)
        return Labeling(self.centers.export(), labels, inertias, members)


def fit_bounded(data: Dataset, settings: Settings, bounds: SizeBounds, observer: Observer) -> Run:
    """Return the best run. Each cluster gets a row, even if the bounds do not ask for one."""
    assigner = functools.partial(BoundedAssigner, bounds.without_empty_clusters())
    check_moves_fit(settings.k)
    # The placer lays out the centers, for a run of at most so many passes.
    parts = Parts(Placer("lloyd", settings.max_iter + 1), assigner)
    # `tol` is relative to the rows' variance, which far rows must not inflate.
    tolerance = Tolerance.of_usual_rows(settings.tol, data)

    def new_shard() -> _BoundedShard:
        if data.members < settings.k:  # so the few rows that are not idle are repeated as centers
            start = every_row(data, settings.k)
        else:
            start = Starts(data, settings.k, settings.init).choose(settings.random_state, observer)
        return _BoundedShard(data, start, parts)

    return run_restarts(new_shard, settings.restarts, settings.max_iter, tolerance, observer)
