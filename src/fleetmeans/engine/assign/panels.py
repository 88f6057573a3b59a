"""The scan of dense rows against panels of centers, and the buffers of its bounds."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.center_order import neighbor_order
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import Tile, group_span, new_panels
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.panels.bounds import STAMPS, WORD, Bounds, begin_pass
from fleetmeans_kernels.assign.panels.pack import FACTS, pack_centers
from fleetmeans_kernels.assign.panels.resolve import NO_KEY, TAG_ERROR, BatchResults
from fleetmeans_kernels.assign.panels.scan import MAX_WORDS, Batch, assign_panels
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: Bytes that a thread has for each pair of a row and a panel.
PAIR_BYTES = 152


def _new_bounds(n: int, order: Array, span: int) -> Bounds:
    """Return bounds for n rows that know nothing yet, for centers that lie in this order."""
    k, groups = len(order), -(-len(order) // (span * LANES))
    home = np.empty(k, np.int32)
    home[order] = np.arange(k) // (span * LANES)
    return Bounds(
        upper=np.empty(n, np.float32),
        stamp=np.empty(n, np.uint8),
        lower=aligned_zeros((-(-n // WORD), groups, WORD), np.int32),
        past=np.zeros((k if n else 0, STAMPS)),
        moved=np.zeros((k if n else 0, STAMPS), np.float32),
        drift=np.zeros((groups, STAMPS), np.float32),
        home=home,
        span=span,
        passes=np.zeros(1, np.int64),
    )


def _new_lists(rows: int, pairs: int, panels: int) -> tuple[Batch, BatchResults]:
    batch = Batch(
        masks=np.empty((MAX_WORDS, panels), np.int64),
        upper=np.zeros(WORD, np.float32),
        number=np.empty((MAX_WORDS, WORD), np.int32),
        place=np.empty(rows, np.int64),
        start=np.zeros(panels + 1, np.int64),
    )
    return batch, BatchResults(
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
    )


def _tolerated(d: int, k: int) -> float:
    """Return the rechecks for each screened distance at which float32 is faster than int8."""
    each = min(
        max(d / tuning.INT8_RECHECK_FEATURES, tuning.INT8_RECHECKS), tuning.INT8_MOST_RECHECKS
    )
    return min(each * -(-k // LANES) / k, tuning.FUTILE_RECHECKS)


class PanelScan(Scan):
    """Dense rows against all panels, or against those that the bounds leave open."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        tile, k = Tile(data, plan.screen), centers.k
        self._count = count = -(-k // LANES)
        rows = min(tuning.BATCH_ROWS, cpu.BATCH_BYTES // (4 * tile.width), data.n)
        rows = round_up(max(rows, 1), WORD)
        pairs = min(
            max(tuning.BATCH_PAIRS, tuning.PANEL_PAIRS * count) + WORD * count, rows * count
        )
        work = tuning.TILE(data.n * (count + 3), tile.width)
        scratch = PAIR_BYTES * pairs + 4 * rows * tile.width
        threads = min(data.team.threads_for(work), max(plan.scratch_bytes // scratch, 2))
        row_bytes = 4 * (tile.width + FACTS)
        kept = min(data.n, plan.packed_bytes // row_bytes)
        screens = tile.screens(count, kept, rows, pairs, threads)
        self.job = Job(
            data.team,
            assign_panels,
            -(-data.n // WORD),
            work=work,
            scratch=lambda thread: (screens(thread), *_new_lists(rows, pairs, count)),
            most=threads,
        )
        own = [screen for screen, *_ in self.job.scratch]
        work = tuning.PACK_CENTER(k, data.d)
        self._packing = Job(
            data.team, pack_centers, count, work=work, scratch=lambda t: (own[t],), most=len(own)
        )
        self.panels = new_panels(
            k, count * LANES, centers.scale, tile.error + TAG_ERROR, data.noise
        )
        self.bounds, self._packed_at = _new_bounds(0, np.arange(k), 1), np.full(k, np.nan)
        self._bound_room = (
            plan.bound_bytes
            - kept * row_bytes
            - max(threads * scratch - plan.scratch_bytes // 6, 0)
        )
        self._prunes_after = plan.prunes_after
        self._tolerated = _tolerated(data.d, k) if tile.int8 else math.inf

    def _start_bounds(self, data: Dataset, centers: DenseCenters) -> None:
        order = neighbor_order(centers.values, centers.scale)
        self.panels.center[: centers.k], self._packed_at[:] = order, np.nan
        span = group_span(self._count, self._bound_room / (4 * data.n))
        self.bounds = _new_bounds(data.n, order, span)

    def prepare(self, data: Dataset, centers: DenseCenters) -> tuple[Any, ...]:
        if self._prunes_after == 0:
            self._start_bounds(data, centers)
        self._prunes_after = self._prunes_after - 1 if self._prunes_after else None
        self._packing.run(centers.form, centers.travel, self.panels, self._packed_at)
        if self.bounds.upper.size:
            begin_pass(centers.travel, centers.scale, self.bounds)
        return self.panels, self.bounds, self._tolerated
