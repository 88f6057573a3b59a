"""The scan of dense rows against panels of centers, and the buffers of its bounds."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine.assign.center_order import neighbor_order
from fleetmeans.engine.assign.scan import Scan, WorkCounts
from fleetmeans.engine.assign.screens import (
    BOUNDS_SHARE,
    Tile,
    group_span,
    how_many_kept,
    new_int16_screen,
    new_panels,
)
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.runtime.memory import LEAST_BUDGET, aligned_zeros, round_up
from fleetmeans_kernels.assign.panels.bounds import STAMPS, WORD, Bounds, History, measure_moves
from fleetmeans_kernels.assign.panels.pack import FACTS, pack_centers
from fleetmeans_kernels.assign.panels.resolve import NO_KEY, TAG_ERROR, BatchResults
from fleetmeans_kernels.assign.panels.scan import MAX_WORDS, Batch, assign_panels
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES, RUN
from fleetmeans_kernels.runtime.jit import Array

#: A batch takes in words up to this many rows, and up to this many pairs or so many for each panel.
BATCH_ROWS, BATCH_PAIRS, PANEL_PAIRS = 512, 3072, 32
#: A thread writes this many bytes for each pair. All threads' may take this share of the budget.
PAIR_BYTES, SCRATCH_SHARE = 96, 0.3
#: The centers' past is kept from this many rows and centers on, in up to this share of the budget.
HISTORY_ROWS, HISTORY_CENTERS, HISTORY_SHARE = 4096, 96, 0.15
#: The center-to-center test runs up to this many features: beyond that, centers are rarely twice as
#: far apart as rows are from them. It needs this many rows for each pair of centers.
CLEAR_FEATURES, CLEAR_ROWS = 16, 0.25
#: While rows scan more than this many panels, their upper bounds are measured anew before a pass.
TIGHTEN_PANELS = 20
#: int8 is given up when a row's rechecks for each panel cost more than it saves. That is at the
#: first number or, for long rows with fine codes, at one for so many features, up to the last.
INT8_RECHECKS, RECHECK_FEATURES, FINE_RECHECKS = 2, 96, 10
#: It is also given up when this share of all that it screens is rechecked.
FUTILE = 0.75


def _new_bounds(n: int, order: Array, span: int) -> Bounds:
    """Return bounds for n rows that know nothing yet."""
    k, groups = len(order), -(-len(order) // (span * LANES))
    home = np.empty(k, np.int32)
    home[order] = np.arange(k) // (span * LANES)
    return Bounds(
        upper=np.empty(n, np.float32),
        stamp=np.empty(n, np.uint8),
        lower=aligned_zeros((-(-n // WORD), groups, WORD), np.int32),
        moved=np.zeros((k if n else 0, STAMPS), np.float32),
        drift=np.zeros((groups, STAMPS), np.float32),
        clear=np.zeros(k, np.float32),
        home=home,
        span=span,
        now=0,
        known=False,
    )


class PanelScan(Scan):
    """Dense rows against all panels, or against those that the bounds leave open."""

    kernel, item_rows = staticmethod(assign_panels), WORD

    def __init__(self, data: Dataset, centers: Centers, keep: bool, unbounded: float) -> None:
        """With `keep`, rows stay packed. Bounds start after `unbounded` passes."""
        tile, k = Tile(data), centers.k
        self._count = -(-k // LANES)
        rows = min(BATCH_ROWS, cpu.BATCH_BYTES // (4 * tile.width), data.n)
        self._rows = round_up(max(rows, 1), WORD)
        most = max(BATCH_PAIRS, PANEL_PAIRS * self._count) + WORD * self._count
        self._pairs = min(most, self._rows * self._count)
        work = data.n * ((self._count + 2) * tile.pair_work + 20)
        scratch, budget = (
            PAIR_BYTES * self._pairs + 4 * self._rows * tile.width,
            max(data.budget, LEAST_BUDGET),
        )
        threads = min(data.team.threads_for(work), max(int(SCRATCH_SHARE * budget) // scratch, 2))
        super().__init__(work, threads)
        row_bytes = 4 * (tile.width + FACTS)
        kept = how_many_kept(data, data.n, row_bytes) if keep else 0
        #: What the packed rows take of the budget, and the scratch beyond its reserve.
        self.nbytes = kept * row_bytes + max(threads * scratch - (1 - BOUNDS_SHARE) * budget / 2, 0)
        self._int8 = tile.int8
        self._screens = tile.screens(self._count, kept, self._rows, self._pairs, threads)
        self.panels = new_panels(
            k, self._count * LANES, centers.scale, tile.error + TAG_ERROR, data.noise
        )
        self.bounds, self._unbounded = _new_bounds(0, np.arange(k), 1), unbounded
        self._packed_at, self._int16 = np.full(k, np.nan), new_int16_screen(data, k, 0)
        self._history: History | None = None
        self._spacing: _Spacing | None = None

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        rows, pairs, count = self._rows, self._pairs, self._count
        batch = Batch(
            masks=np.empty((MAX_WORDS, count), np.int64),
            upper=np.empty(WORD, np.float32),
            reach=np.zeros(WORD, np.float32),
            number=np.empty((MAX_WORDS, WORD), np.int32),
            place=np.empty(rows, np.int64),
            start=np.zeros(count + 1, np.int64),
        )
        results = BatchResults(
            row=np.empty(rows, np.int64),
            error=np.empty(rows, np.float32),
            upper=np.empty(rows, np.float32),
            key=np.full(rows, NO_KEY),
            winner=np.empty(rows, np.int32),
            doubts=np.empty(rows, np.int32),
            owner=np.empty(pairs, np.int32),
            panel=np.empty(pairs, np.int32),
            lower=aligned_zeros((pairs, LANES), np.float32),
            least=np.empty(pairs, np.float32),
            open=np.empty(pairs, np.int32),
            close_calls=np.empty(pairs * LANES + 1, np.int32),
            margin=np.empty(pairs * LANES, np.float32),
        )
        return self._screens(thread), batch, results

    def _start_bounds(self, data: Dataset, centers: DenseCenters) -> None:
        k, width = centers.k, round_up(data.d, RUN)
        order = neighbor_order(centers.values, centers.scale)
        self.panels.center[:k], self._packed_at = order, np.full(k, np.nan)
        fit = min(int(HISTORY_SHARE * data.budget) // (4 * k * width), STAMPS)
        stamps = fit if fit > 2 and data.n >= HISTORY_ROWS and k >= HISTORY_CENTERS else 0
        self._history = History(
            np.empty((stamps or STAMPS, k)), np.empty((stamps, k, width), np.float32)
        )
        room = BOUNDS_SHARE * data.budget - self.nbytes - self._history.centered.nbytes
        self.bounds = _new_bounds(data.n, order, group_span(self._count, room / (4 * data.n)))
        if self._int8:
            self._int16 = new_int16_screen(data, k, room - self.bounds.lower.nbytes)
        if data.d <= CLEAR_FEATURES and data.n >= CLEAR_ROWS * k * k and k > 1:
            self._spacing = _Spacing(data, centers)

    def _for_centers(self, data: Dataset, kernel: Any, items: int, *args: Any, work: float) -> None:
        def screen(thread: int) -> tuple[Any, ...]:
            return self.scratch(thread)[:1]

        data.team.run(kernel, items, *args, work=work, scratch=screen, most=self._threads)

    def run(self, data: Dataset, centers: Centers, labels: Array, effort: WorkCounts) -> bool:
        if (
            self._history is not None
            and self._share * self._count > TIGHTEN_PANELS
            and self._next_stamp()
        ):
            uppers = np.sqrt(own_distances(data, centers.form, labels)) * centers.scale
            self.bounds.upper[:], self.bounds.stamp[:] = (
                uppers + self.panels.noise,
                self._next_stamp(),
            )
        return super().run(data, centers, labels, effort)

    def _next_stamp(self) -> int:
        assert self._history is not None
        return (self.bounds.now + 1) % len(self._history.travel)

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        assert isinstance(centers, DenseCenters)
        if self._history is not None:
            self.bounds = self.bounds._replace(known=True, now=self._next_stamp())
            if self._spacing:
                self.bounds.clear[:] = self._spacing.half_gaps(centers)
        elif self._unbounded <= 0:
            self._start_bounds(data, centers)
        self._unbounded -= 1
        changed, self._packed_at = centers.travel != self._packed_at, centers.travel
        form, work = centers.form, centers.k * (20 + data.d)
        args: tuple[Any, ...] = form, self.panels, changed, self._int16
        self._for_centers(data, pack_centers, self._count, *args, work=work)
        if self._history is not None:
            args, groups = (form, centers.travel, self.panels), len(self.bounds.drift)
            self._for_centers(
                data,
                measure_moves,
                groups,
                *args,
                self.bounds,
                self._history,
                work=work,
            )
        return self.panels, self.bounds, self._int16, self._tolerated(data, centers.k)

    def _tolerated(self, data: Dataset, k: int) -> float:
        """Return the rechecks for each screened distance at which float32 is faster."""
        if not self._int8:
            return math.inf
        has_fine = 2 * len(self._int16.codes) >= data.n
        fine = has_fine or (self._history is None and self._unbounded < math.inf)  # or soon will
        most = min(data.d / RECHECK_FEATURES, FINE_RECHECKS) if fine else 0
        return min(max(most, INT8_RECHECKS) * self._count / k, FUTILE)


class _Spacing(PanelScan):
    """The center-to-center test: the bound that comes from assigning the centers to themselves."""

    def __init__(self, data: Dataset, centers: DenseCenters) -> None:
        self._as_rows = Dataset(centers.export(), None, data.team, data.cosine)
        super().__init__(self._as_rows, centers, keep=False, unbounded=math.inf)
        self.bounds = _new_bounds(centers.k, np.arange(centers.k), self._count)

    def half_gaps(self, centers: DenseCenters) -> Array:
        """Return at most half the distance from each center to the nearest other."""
        values, units = centers.form
        self._as_rows.rows = self._as_rows.rows._replace(values=values, units=units)
        self.run(self._as_rows, centers, nearest := np.zeros(centers.k, np.int32), WorkCounts())
        gaps = self.bounds.lower.reshape(-1)[: centers.k].view(np.float32)
        # A center with a twin was labeled as the twin, whose distance is then left out.
        return np.where(nearest == np.arange(centers.k), gaps / 2, 0)
