"""K-Means with bounds on the clusters' sizes: its assigner, and its fit.

The kernels' module describes the flow that the assigner finds.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.distance.distances import cluster_inertias, distance_slabs, own_distances
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Run, best_run, iterate
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import Observer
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
    open_flow,
    relist_pair,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Edges that there is room for at first.
EDGES = 1 << 21
#: Pairs of a row and a center up to which all edges are listed.
ALL_LISTED = 50_000
#: If many rows must move, the prices are first found for one row in so many,
COARSE = 8
#: as long as that leaves so many for each center.
COARSE_ROWS = 16
#: Edges that a pair gets when it first runs out. That doubles each time.
RELISTED = 32
#: Estimated nanoseconds of a call that moves rows, after which Ctrl-C is seen.
STINT = 2e7


class SizeBounds(NamedTuple):
    """The least and the most rows in a cluster."""

    least: int
    most: int


class BoundedAssigner:
    """Labels rows so that their inertia is the least that the bounds allow.

    The prices and the margin carry over from one assignment to the next.
    """

    share = 1.0

    def __init__(self, bounds: SizeBounds, data: Dataset, plan: object = None) -> None:
        self.data, self._bounds, self.labels = data, bounds, aligned_zeros(data.n, np.int32)
        #: What is added to each center's squared distances. It is zero where no bound binds.
        self.prices = np.empty(0)
        #: Edges that cost up to this much more than a row's own center are listed.
        self._margin = 0.0
        #: The share of the rows that had to move at the last prices.
        self._unbalanced = 1.0
        self._coarse: BoundedAssigner | None = None

    def _label(self, centers: Centers, margin: float) -> Flow:
        """Label the rows at the present prices, and return the flow that is to balance them."""
        data, k, (least, most) = self.data, centers.k, self._bounds
        check_fits(24 * k * k, f"The moves between {k:,} clusters")
        width, room = round_up(k + 1, LANES), min(EDGES, 4 * data.n * k)
        floors = margin + self.prices[:, None] - self.prices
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
        padded = np.pad(self.prices, (0, width - k), constant_values=np.inf)
        for rows, slab in distance_slabs(data, centers):
            error = (min(data.d, data.layout.longest) + 8) * float(np.finfo(slab.dtype).eps) + 1e-9
            args, close = (
                (data.rows, int(rows[0]), slab, padded, error, margin + data.noise**2),
                np.empty(len(rows), np.uint8),
            )
            data.team.run(
                label_clear_rows,
                len(rows),
                *args,
                self.labels,
                close,
                work=tuning.PRICE_ROWS(len(rows), k),
            )
            label_close_rows(
                *args, np.flatnonzero(close), centers.form, flow, np.empty(k, np.int64), np.empty(k)
            )
        sizes = np.bincount(self.labels, minlength=k)
        flow.sent[:] = np.where(
            self.prices > 0, most, np.where(self.prices < 0, least, sizes.clip(least, most))
        )
        flow.excess[:k], flow.excess[k] = sizes - flow.sent, flow.sent.sum() - data.n
        open_flow(flow)
        return flow

    def _relist(self, flow: Flow, centers: Centers, a: int, b: int, count: int) -> Flow:
        """Return the flow with so many of a pair's cheapest edges listed."""
        rows, costs = np.flatnonzero(self.labels == a), np.empty(0)
        if len(rows):
            some = self.data.part(rows)
            own, other = (
                own_distances(some, centers.form, np.full(len(rows), j, np.int32)) for j in (a, b)
            )
            costs = some.weighted(other - own)
        order = costs.argpartition(count) if count < len(rows) else np.arange(len(rows))
        flow.floors[a, b] = costs[order[count]] if count < len(rows) else np.inf
        if (room := int(flow.used[0]) + 2 * count) > len(flow.costs):
            flow = flow._replace(
                costs=np.resize(flow.costs, 2 * room), links=np.resize(flow.links, (2 * room, 3))
            )
        relist_pair(flow, a, b, rows[order[:count]], costs[order[:count]])
        return flow

    def _balance(self, flow: Flow, centers: Centers, patience: int) -> bool:
        """Move rows until the bounds hold, or until pairs have run out so often. Tell which."""
        k, counts, paths = centers.k, dict[int, int](), np.zeros((3, len(flow.prices)))
        most_paths, listed = 1 + int(STINT / (k * (k + self.data.width + 20))), int(flow.used[0])
        while (
            pair := balance(self.data.rows, centers.form, flow, most_paths, paths)
        ) != BALANCED and patience:
            if pair != UNFINISHED:
                counts[pair], patience = 2 * counts.get(pair, RELISTED // 2), patience - 1
                flow = self._relist(flow, centers, *divmod(pair, k), counts[pair])
        prices = flow.prices[:k] - flow.prices[k]  # and what is zero but for rounding becomes zero
        prices = prices.clip(
            np.where(flow.sent > flow.least, 0, -np.inf), np.where(flow.sent < flow.most, 0, np.inf)
        )
        # The next margin covers most of such a change, and grows if this one was short.
        change = 1.5 * float(np.ptp(np.quantile(prices - self.prices, [0.05, 0.95])))
        wanted = max(change, self._margin * (2 if len(counts) > k / 4 else 0.75))
        affordable = self._margin * EDGES / 8 / listed if listed and self._margin else np.inf
        self.prices, self._margin = prices, min(wanted, affordable)
        return pair == BALANCED

    def _guess_prices(self, centers: Centers) -> None:
        """Take the prices that balance some of the rows."""
        if self._coarse is None:
            some = self.data.part(np.arange(0, self.data.n, COARSE))
            least, most = (bound * some.n / self.data.n for bound in self._bounds)
            self._coarse = BoundedAssigner(SizeBounds(math.floor(least), math.ceil(most)), some)
        coarse = self._coarse
        coarse.assign(centers)
        self.prices, self._unbalanced = coarse.prices, coarse._unbalanced
        self._margin = self._margin or coarse._margin / 2

    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""
        n, k, patience = self.data.n, centers.k, centers.k
        self.prices = self.prices if len(self.prices) else np.zeros(k)
        centers.packed.pop("columns", None)  # `all_distances` takes the centers to stay
        # A sample's prices leave about so many rows to move, by chance.
        guesses = n >= COARSE * COARSE_ROWS * k and self._unbalanced > math.sqrt(COARSE * k / n) / 2
        if guesses:
            self._guess_prices(centers)
        flow = self._label(centers, np.inf if n * k <= ALL_LISTED else self._margin)
        if not guesses:
            self._unbalanced = np.abs(flow.excess).sum() / (2 * n)
        while not self._balance(flow, centers, patience):
            flow, patience = self._label(centers, self._margin), 2 * patience
        return self.labels


class _BoundedShard(Shard):
    """It moves no center at the end, since the bounds leave no cluster empty."""

    def finish(self, relabel: bool) -> Labeling:
        relabel |= self.updater.settle()
        labels = self.assigner.assign(self.centers) if relabel else self.assigner.labels
        return Labeling(
            self.centers.export(), labels, *cluster_inertias(self.data, self.centers, labels)
        )


def fit_bounded(data: Dataset, settings: Settings, bounds: SizeBounds, observer: Observer) -> Run:
    """Return the best run. Each cluster gets a row, even if the bounds do not ask for one."""
    assigner = functools.partial(BoundedAssigner, bounds._replace(least=max(bounds.least, 1)))
    parts, tolerance = (
        Parts(Placer("lloyd", settings.max_iter + 1), assigner),
        Tolerance.of(settings.tol, data),
    )

    def restart() -> Run:
        start = (
            every_row(data, settings.k)
            if data.members < settings.k
            else Starts(data, settings.k, settings.init).choose(settings.random_state, observer)
        )
        observer.run_started()
        return iterate(_BoundedShard(data, start, parts), settings.max_iter, tolerance, observer)

    return best_run(restart() for _ in range(settings.restarts))
