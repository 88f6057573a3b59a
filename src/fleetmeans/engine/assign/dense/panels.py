"""The scan of dense rows against panels of centers, and the buffers of its bounds."""

import math

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.center_order import neighbor_order
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import PackedRows, Tile, group_span, new_panels, packed_rows
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import PAIR_BYTES, Plan, panel_batch_pairs, panel_batch_rows
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.panels.bounds import STAMPS, WORD, Bounds, begin_pass
from fleetmeans_kernels.assign.panels.pack import pack_centers
from fleetmeans_kernels.assign.panels.resolve import NO_KEY, TAG_ERROR, BatchResults
from fleetmeans_kernels.assign.panels.scan import MAX_WORDS, Batch, assign_panels
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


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
    """Dense rows against all panels, or against those that the bounds leave open.

    It can take over the int8 rows that the flat scan has `packed`.
    """

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, packed: PackedRows | None = None
    ) -> None:
        tile, k = Tile(data, plan.screen), centers.k
        count, rows = -(-k // LANES), panel_batch_rows(data.n, data.d // 4 if tile.int8 else data.d)
        pairs, work = panel_batch_pairs(rows, k), tuning.TILE(data.n * (count + 3), tile.width)
        scratch = PAIR_BYTES * pairs + 4 * rows * tile.width
        threads = min(data.team.threads_for(work), max(plan.scratch_bytes // scratch, 2))
        packed = packed or packed_rows(data, plan.screen, plan.packed_bytes, threads * rows)
        screens = tile.screens(count, rows, pairs, threads, packed)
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
        self._tolerated = _tolerated(data.d, k) if tile.int8 else math.inf
        if plan.prunes:
            taken = packed.words.nbytes + packed.facts.nbytes
            room = plan.bound_bytes - taken - max(threads * scratch - plan.scratch_bytes // 6, 0)
            self.panels.center[:k] = order = neighbor_order(centers.values, centers.scale)
            self.bounds = _new_bounds(data.n, order, group_span(count, room / (4 * data.n)))

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[Array]:
        self.job.items = -(-data.n // WORD)
        jobs = [self._packing.bind(centers.form, centers.travel, self.panels, self._packed_at)]
        if self.bounds.upper.size:
            jobs.append(begin_pass.job(centers.travel, centers.scale, self.bounds))
        args = data.rows, centers.form, labels, self.panels, self.bounds, self._tolerated
        return [*jobs, self.job.bind(*args)]

    def forget(self) -> None:
        self.bounds.passes[0] = 0
