"""The ways to label all rows once, each with the buffers that it keeps between passes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fleetmeans.engine import pruning
from fleetmeans.engine.centers import ArrayCenters, Centers
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans.engine.ordering import neighbor_order
from fleetmeans.engine.screens import (
    Screen,
    Tile,
    how_many_kept,
    new_panels,
    open_screen,
)
from fleetmeans_kernels import assign, assign_across, assign_direct, assign_narrow
from fleetmeans_kernels.bounds import Bounds, loosen
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.screen import TINY

#: From this many values in a row, a bound for each center costs less than the scans it saves.
PER_CENTER_FEATURES, PER_CENTER_ENTRIES = 128, 32
#: The center-to-center test runs with at least this many rows for each center, and at most this
#: many features. Beyond that, centers are rarely twice as far apart as rows are from them.
GAP_ROWS, GAP_FEATURES = 64, 16
#: What the threads' scratch and the allocator may take from the budget.
RESERVE = 0.1


@dataclass
class Effort:
    """Counts of work, which have no noise."""

    screened: int = 0  # distances bounded by a screen, or computed outright
    rechecked: int = 0  # distances that a screen left to the reference


class DirectScan:
    """The reference distance to every center, for all rows or for those that may have moved."""

    def __init__(self, data: Dataset, centers: Centers, prune: bool) -> None:
        self._due, self._clock, self._seen = (
            np.zeros(data.n),
            0.0 if prune else np.inf,
            centers.travel,
        )
        self._work = data.n * centers.k * (4 + data.d / 5)

    def __call__(self, data: Dataset, centers: Centers, labels: Array, effort: Effort) -> bool:
        steps = sorted((centers.travel - self._seen).tolist())
        self._clock, self._seen = self._clock + sum(steps[-2:]), centers.travel
        args = data.rows, centers.form, centers.k, labels, self._due, self._clock, data.noise
        scanned = data.team.run(
            assign_direct.assign_direct,
            data.n,
            *args,
            work=self._work,
            scratch=lambda _: (np.empty(256, np.int64),),
        )
        effort.screened += sum(scanned) * centers.k
        return True


class NarrowScan:
    """Every center for every row, with lanes across rows."""

    def __init__(self, data: Dataset, centers: Centers, keep: bool) -> None:
        blocks, self._depth = -(-data.n // LANES), data.d + 1
        self._work = data.n * (1 + data.d / 2 + centers.k * (data.d + 6) / 100)
        kept = how_many_kept(data, blocks, 4 * LANES * self._depth) if keep else 0
        threads = data.team.threads_for(self._work)
        shared = (
            aligned_zeros((kept + threads, self._depth, LANES), np.float32),
            np.zeros(kept, np.uint8),
        )
        own = round_up(centers.k, TILE_ROWS), self._depth
        self._screens = [
            assign_narrow.NarrowScreen(
                data.origin,
                centers.scale,
                TINY + data.noise * centers.scale,
                *shared,
                kept + thread,
                np.zeros(own, np.float32),
            )
            for thread in range(threads)
        ]

    def __call__(self, data: Dataset, centers: Centers, labels: Array, effort: Effort) -> bool:
        results = data.team.run(
            assign_narrow.assign_narrow,
            -(-data.n // LANES),
            data.rows,
            centers.form,
            labels,
            work=self._work,
            scratch=lambda thread: (self._screens[thread],),
        )
        rechecked, gave_up = map(sum, zip(*results, strict=True))
        effort.screened += data.n * centers.k
        effort.rechecked += rechecked * centers.k
        return not gave_up


class AcrossScan:
    """Every center for every row, in int8 with lanes across rows."""

    def __init__(self, data: Dataset, centers: Centers, keep: bool) -> None:
        tile, blocks, slots = Tile(data), -(-data.n // LANES), round_up(centers.k, TILE_ROWS)
        self._work = data.n * (tile.pair_work * slots / LANES + tile.width)
        threads = data.team.threads_for(self._work)
        kept = how_many_kept(data, blocks, 4 * LANES * (tile.depth + 4)) if keep else 0
        panels = new_panels(
            np.empty(0, int), (kept + threads) * LANES, centers.scale, 0, data.noise
        )
        self._shared, screens = (
            (panels, np.zeros(kept, np.uint8)),
            tile.screens(kept + threads, 0, slots + 1, 0, threads),
        )
        lists = 2, assign_across.MAX_CENTERS * LANES + 256
        self._scratch = [
            (
                kept + thread,
                screens(thread),
                assign_across.Doubts(
                    aligned_zeros((slots, LANES), np.float32),
                    np.empty((2, LANES), np.int32),
                    *np.empty(lists, np.int64),
                ),
            )
            for thread in range(threads)
        ]

    def __call__(self, data: Dataset, centers: Centers, labels: Array, effort: Effort) -> bool:
        results = data.team.run(
            assign_across.assign_across,
            -(-data.n // LANES),
            data.rows,
            centers.form,
            labels,
            *self._shared,
            work=self._work,
            scratch=self._scratch.__getitem__,
        )
        rechecks, gave_up = map(sum, zip(*results, strict=True))
        effort.screened += data.n * centers.k
        effort.rechecked += rechecks
        return not gave_up


def _scan(
    data: Dataset, centers: Centers, screen: Screen, bounds: Bounds, labels: Array, effort: Effort
) -> bool:
    args = data.rows, centers.form, screen.panels, bounds, labels, screen.tolerated
    results = data.team.run(assign.assign, data.n, *args, work=screen.work, scratch=screen.scratch)
    pairs, rechecks, gave_up = map(sum, zip(*results, strict=True))
    effort.screened += pairs * centers.k // screen.count
    effort.rechecked += rechecks
    return not gave_up


class _Gaps:
    """The center-to-center test: the bounds that come from assigning the centers to themselves."""

    def __init__(
        self, data: Dataset, centers: Centers, order: Array, grouping: pruning.Grouping
    ) -> None:
        self._rows = Dataset(centers.export(), None, data.team, data.cosine)
        self._rows.needs_precision = True
        self._screen = open_screen(self._rows, centers, order, keep=False)
        self.bounds = pruning.new_bounds(centers.k, centers.k, grouping)

    def measure(self, centers: Centers) -> None:
        assert isinstance(centers, ArrayCenters)
        self._rows.rows = self._rows.rows._replace(
            values=centers.form.values, units=centers.form.units
        )
        self._screen.load(centers, np.ones(centers.k, bool))
        nearest = np.zeros(centers.k, np.int32)
        _scan(self._rows, centers, self._screen, self.bounds, nearest, Effort())
        # A center with a twin was labeled as the twin, whose distance is then left out.
        self.bounds.lower.reshape(centers.k, -1)[nearest != np.arange(centers.k)] = 0


class PanelScan:
    """Rows against panels of centers: all of them, or those that the bounds leave open."""

    def __init__(
        self, data: Dataset, centers: Centers, keep: bool, prune: bool, settling: bool
    ) -> None:
        self._order, self._seen = np.arange(centers.k), np.full(centers.k, np.nan)
        self._screen = open_screen(data, centers, self._order, keep)
        self._bounds = pruning.new_bounds(0, centers.k, pruning.NO_BOUNDS)
        self._gaps: _Gaps | None = None
        # With many features, the first update moves the centers so far that no bound survives it,
        # and the means show which centers are neighbors better than the starting rows do.
        self._passes_to_bounds = (
            (data.sparse or data.d > GAP_FEATURES) and not settling if prune else np.inf
        )

    def _start_bounds(self, data: Dataset, centers: Centers) -> None:
        k = centers.k
        if isinstance(centers, ArrayCenters):
            self._order, self._seen = (
                neighbor_order(centers.values, centers.scale),
                np.full(k, np.nan),
            )
            self._screen.reorder(self._order)
        gaps = not data.sparse and data.d <= GAP_FEATURES and data.n >= GAP_ROWS * k
        most = int(data.budget * (1 - RESERVE) - self._screen.nbytes) // (4 * (data.n + gaps * k))
        per_center = data.width >= (PER_CENTER_ENTRIES if data.sparse else PER_CENTER_FEATURES)
        grouping = pruning.finest_grouping(self._screen.count, most, per_center)
        self._gaps = _Gaps(data, centers, self._order, grouping) if gaps else None
        self._bounds = pruning.new_bounds(
            data.n, k, grouping, self._gaps.bounds.lower if self._gaps else None
        )

    def __call__(self, data: Dataset, centers: Centers, labels: Array, effort: Effort) -> bool:
        if self._passes_to_bounds == 0:
            self._start_bounds(data, centers)
        self._passes_to_bounds -= 1
        self._screen.load(centers, centers.travel != self._seen)
        if self._bounds.known:
            loosen(self._bounds, self._screen.panels, centers.travel - self._seen)
            if self._gaps:
                self._gaps.measure(centers)
        self._seen = centers.travel
        separated = _scan(data, centers, self._screen, self._bounds, labels, effort)
        if self._bounds.groups and not self._bounds.known:
            self._bounds = self._bounds._replace(known=True)
        return separated


#: Brings the labels up to date, or returns False if its screen could not separate the centers.
Scan = Callable[[Dataset, Centers, Array, Effort], bool]
