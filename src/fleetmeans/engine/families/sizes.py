"""K-Means with bounds on the clusters' sizes: its assigner, and its fit.

The kernels' module describes the flow that the assigner finds.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.distance.distances import distance_slabs, own_work
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, best_run, iterate
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.parts.assigner import Assigner
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.seed.random import every_row
from fleetmeans.engine.seed.start import Starts
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.families.sizes import (
    BALANCED,
    UNFINISHED,
    Flow,
    balance,
    label_clear_rows,
    label_close_rows,
    list_open_rows,
    open_flow,
    relist_pair,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: The most edges that there is room for.
EDGES = 1 << 21
#: Edges that are always worth listing.
LEAST_EDGES = 2000
#: Pairs of a row and a center from which the margin is estimated.
MARGIN_SAMPLE = 10_000
#: If many rows must move, the prices are first found for one row in so many,
COARSE = 8
#: as long as that leaves so many for each center.
COARSE_ROWS = 16
#: Edges that a pair gets when it first runs out. That doubles each time.
RELISTED = 32
#: A cost that is this many times another leaves too few digits for that one.
FAR_COST = 1e7
#: Rows that tell what a usual cost is.
USUAL_SAMPLE = 16
#: Estimated nanoseconds of a call that moves rows, after which Ctrl-C is seen.
STINT = 2e7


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
    """Refuse so many clusters that the tables of the moves between them cannot fit."""
    check_fits(24 * k * k, f"The moves between {k:,} clusters")


def _with_room(flow: Flow, edges: int) -> Flow:
    """Return the flow with room for so many more edges. If need be, it forgets those it has."""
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
    return flow._replace(costs=np.resize(flow.costs, room), links=np.resize(flow.links, (room, 3)))


class BoundedAssigner(Assigner):
    """Labels rows so that their inertia is the least that the bounds allow.

    The prices and the number of listed edges carry over from one assignment to the next.
    """

    def __init__(self, bounds: SizeBounds, data: Dataset, plan: object = None) -> None:
        self.data = data
        self._bounds = bounds
        self.labels = aligned_zeros(data.n, np.int32)
        #: What is added to each center's squared distances. It is zero where no bound binds.
        self.prices = np.empty(0)
        #: About so many of the cheapest edges are listed.
        self._edges = float(np.clip(2 * data.n, LEAST_EDGES, EDGES / 8))
        #: The share of the rows that had to move at the last prices.
        self._unbalanced = 1.0
        self._coarse: BoundedAssigner | None = None
        #: Bounds on the rows' costs; and the labels, prices and travel that they are for.
        self._known = np.zeros((data.n, 2), np.float32)
        self._then: tuple[Array, Array, Array] | None = None

    def _margin(self, centers: Centers) -> float:
        """Return how much more than a row's own center the listed edges may cost."""
        n = self.data.n
        k = centers.k
        if self._edges >= n * (k - 1):
            return np.inf
        some = self.data.part(np.arange(0, n, -(-n // max(MARGIN_SAMPLE // k, 16))))
        costs = some.space.all_distances(centers).astype(np.float64)
        costs = costs * (2 if centers.metric.scales_rows else costs) + self.prices
        gaps = (costs - costs.min(axis=1, keepdims=True)).ravel()
        place = int(some.n * (1 + self._edges / n))
        return float(np.partition(gaps, place)[place])

    def _open_rows(self, centers: Centers, margin: float, part: slice) -> Array:
        """List a range's rows whose second priced center may be within the margin of their own."""
        known = self._known[part]
        own = self.labels[part]
        rows = np.arange(len(own))
        if self._then is not None:
            labels, prices, travel = self._then
            known[labels[part] != own, 1] = -np.inf
            steps = (centers.travel - travel) * (1 + 1e-6) + self.data.noise
            rows = rows[
                : list_open_rows(known, steps, prices, self.prices - prices, own, margin, rows)
            ]
        return np.add(rows, part.start, out=rows)

    def _label_rows(self, centers: Centers, flow: Flow, margin: float, picks: Array) -> None:
        """Label some rows at the present prices, and list their edges within the margin."""
        data = self.data
        k = centers.k
        padded = np.pad(self.prices, (0, len(flow.prices) - k), constant_values=np.inf)
        for places, slab in distance_slabs(data.select(picks), centers):
            rows = picks[places]
            error = (min(data.d, data.layout.longest) + 8) * float(np.finfo(slab.dtype).eps) + 1e-9
            args = data.rows, rows, slab, padded, error, margin
            work = tuning.PRICE_ROWS(len(rows), k)
            data.team.run(label_clear_rows, len(rows), *args, self.labels, self._known, work=work)
            close = np.flatnonzero(self._known[rows, 1] == -np.inf)
            label_close_rows(*args, close, centers.form, flow, np.empty(k, np.int64), np.empty(k))

    def _label(self, centers: Centers) -> Flow:
        """Label the rows at the present prices, and return the flow that is to balance them."""
        data = self.data
        k = centers.k
        least, most = self._bounds
        width = round_up(k + 1, LANES)
        room = min(EDGES, 4 * data.n * k)
        margin = self._margin(centers)
        floors = np.subtract.outer(margin + self.prices, self.prices)
        np.fill_diagonal(floors, np.inf)
        flow = Flow(
            labels=self.labels,
            prices=np.pad(self.prices, (0, width - k)),
            excess=np.zeros(k + 1, np.int64),
            sent=np.zeros(k, np.int64),
            least=least,
            most=most,
            cheapest=np.full((k + 1, width), np.inf),
            floors=floors,
            heaps=np.full((k, k), -1, np.int32),
            costs=np.empty(room),
            links=np.empty((room, 3), np.int32),
            used=np.zeros(1, np.int64),
        )
        margin += data.noise**2
        for first in range(0, data.n, tuning.SLAB_VALUES):
            picks = self._open_rows(centers, margin, slice(first, first + tuning.SLAB_VALUES))
            if len(picks):
                self._label_rows(centers, flow, margin, picks)
        self._then = self.labels.copy(), self.prices, centers.travel.copy()
        sizes = np.bincount(self.labels, minlength=k)
        flow.sent[:] = np.where(
            self.prices > 0, most, np.where(self.prices < 0, least, sizes.clip(least, most))
        )
        flow.excess[:k], flow.excess[k] = sizes - flow.sent, flow.sent.sum() - data.n
        open_flow(flow)
        return flow

    def _relist(self, flow: Flow, centers: Centers, a: int, b: int, count: int) -> Flow:
        """Return the flow with so many of a pair's cheapest edges listed."""
        flow = _with_room(flow, 2 * count)
        rows = np.flatnonzero(self.labels == a)
        costs = np.empty(0)
        if len(rows):
            some = self.data.part(rows)
            names = np.full(len(rows), b, np.int32)
            costs = some.space.own_distances(centers, names)
            names[:] = a
            costs -= some.space.own_distances(centers, names)
            costs = some.weighted(costs)
        order = costs.argpartition(count) if count < len(rows) else np.arange(len(rows))
        flow.floors[a, b] = costs[order[count]] if count < len(rows) else np.inf
        relist_pair(flow, a, b, rows[order[:count]], costs[order[:count]])
        return flow

    def _balance(self, flow: Flow, centers: Centers, patience: float) -> bool:
        """Move rows until the bounds hold, or until relisting has taken the time of so many passes.

        Tell which. The next flow lists edges for about the time that this one spent relisting.
        """
        data = self.data
        k = centers.k
        paths = np.zeros((3, len(flow.prices)))
        most_paths = 1 + int(STINT / (k * (k + data.width + 20)))
        counts = dict[int, int]()
        listing = self._edges * (tuning.LIST_EDGE + own_work(data) / data.n)
        limit = patience * (tuning.ALL_DISTANCES(data.n * k, data.width) + listing)
        relisting = 0.0
        while (pair := balance(data.rows, centers.form, flow, most_paths, paths)) != BALANCED:
            if relisting > limit:
                break
            if pair != UNFINISHED:
                counts[pair] = min(
                    2 * counts.get(pair, RELISTED // 2), max(EDGES // (4 * k), RELISTED)
                )
                flow = self._relist(flow, centers, *divmod(pair, k), counts[pair])
                relisting += tuning.RELIST_PAIR(1, data.n) + 2 * own_work(data) / k
        growth = min(max(math.sqrt(relisting / listing), 0.6), 4) if pair == BALANCED else 4
        self._edges = min(max(self._edges * growth, LEAST_EDGES), EDGES / 4)
        # What is zero but for rounding becomes zero.
        self.prices = (flow.prices[:k] - flow.prices[k]).clip(
            np.where(flow.sent > flow.least, 0, -np.inf), np.where(flow.sent < flow.most, 0, np.inf)
        )
        return pair == BALANCED

    def _guess_prices(self, centers: Centers) -> None:
        """Take the prices that balance some of the rows."""
        if self._coarse is None:
            some = self.data.part(np.arange(0, self.data.n, COARSE))
            least, most = (bound * some.n / self.data.n for bound in self._bounds)
            self._coarse = BoundedAssigner(SizeBounds(math.floor(least), math.ceil(most)), some)
        coarse = self._coarse
        coarse.assign(centers)
        self.prices = coarse.prices
        self._unbalanced = coarse._unbalanced

    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""
        n = self.data.n
        k = centers.k
        patience = 1
        self.prices = self.prices if len(self.prices) else np.zeros(k)
        centers.packed.pop("columns", None)  # `all_distances` takes the centers to stay
        # A sample's prices leave about so many rows to move, by chance.
        guesses = n >= COARSE * COARSE_ROWS * k and self._unbalanced > math.sqrt(COARSE * k / n) / 2
        if guesses:
            self._guess_prices(centers)
        flow = self._label(centers)
        if not guesses:
            self._unbalanced = np.abs(flow.excess).sum() / (2 * n)
        while not self._balance(flow, centers, patience):
            flow = self._label(centers)
            patience = 2 * patience
        self._assign_apart_from_far_clusters(centers)
        return self.labels

    def _assign_apart_from_far_clusters(self, centers: Centers) -> None:
        """If the bounds have forced rows into far clusters, assign the others again, without those.

        The far clusters' prices have left no digits for the other rows' costs.
        """
        data = self.data
        sample = np.arange(0, data.n, 1 + data.n // USUAL_SAMPLE)
        costs = data.part(sample).space.own_distances(centers, self.labels[sample])
        if not costs.any() or np.abs(self.prices).max() < FAR_COST * costs[costs > 0].min():
            return
        inertias = data.space.cluster_inertias(centers, self.labels)[0]
        errors = np.sort(inertias[inertias > 0])
        if not len(jumps := np.flatnonzero(errors[1:] > FAR_COST * errors[:-1])):
            return
        near = np.flatnonzero(inertias <= errors[jumps[-1]])
        rows = np.flatnonzero(np.isin(self.labels, near))
        some = data.part(rows)
        labels = BoundedAssigner(self._bounds, some).assign(
            some.space.place(centers.export()[near])
        )
        self.labels[rows] = near[labels]
        self.prices = np.zeros(centers.k)
        self._then = None


class _BoundedShard(Shard):
    """It moves no center at the end, since the bounds leave no cluster empty."""

    def finish(self, relabel: bool) -> Labeling:
        relabel |= self.updater.settle()
        labels = self.assigner.assign(self.centers) if relabel else self.assigner.labels
        return Labeling(
            self.centers.export(), labels, *self.data.space.cluster_inertias(self.centers, labels)
        )


def fit_bounded(data: Dataset, settings: Settings, bounds: SizeBounds, observer: Observer) -> Run:
    """Return the best run. Each cluster gets a row, even if the bounds do not ask for one."""
    assigner = functools.partial(BoundedAssigner, bounds.without_empty_clusters())
    check_moves_fit(settings.k)
    parts = Parts(Placer("lloyd", settings.max_iter + 1), assigner)
    tolerance = Tolerance.of_usual_rows(settings.tol, data)

    def restart() -> Run:
        start = (
            every_row(data, settings.k)
            if data.members < settings.k
            else Starts(data, settings.k, settings.init).choose(settings.random_state, observer)
        )
        observer.run_started()
        return iterate(_BoundedShard(data, start, parts), settings.max_iter, tolerance, observer)

    return best_run(restart() for _ in range(settings.restarts))
