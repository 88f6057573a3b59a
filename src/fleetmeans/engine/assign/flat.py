"""The scan of dense rows against all centers, with lanes across rows."""

import copy
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import CODES, PackedRows, packed_rows, packed_width
from fleetmeans.engine.data.centers import Centers, DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan, panel_batch_rows
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.flat import tile_float32  # noqa: F401 (it has the bodies for FloatBlocks)
from fleetmeans_kernels.assign.flat.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    FloatBlocks,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
    pack_flat_centers,
)
from fleetmeans_kernels.assign.flat.scan import assign_flat
from fleetmeans_kernels.assign.flat.selection import Alarms, Neighborhoods
from fleetmeans_kernels.assign.flat.vote import MOST_CLOSE_CALLS, CloseCalls, Standings
from fleetmeans_kernels.assign.stand_ins import FACTS, SQUARE, WORDS
from fleetmeans_kernels.distance.margins import FAR, TINY
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, RUN
from fleetmeans_kernels.runtime.jit import Array


def packed_centers(centers: Centers, data: Dataset, screen: str) -> PackedCenters:
    """Return room for the stand-ins of some centers about these rows' origin, or those they have."""
    if screen not in centers.packed:
        k, (width, dtype), scale = centers.k, packed_width(data.d, screen), centers.scale
        words = np.zeros((k + 1, width + width // WORDS * (screen == "int8")), dtype)
        facts, noise = np.zeros((k + 1, FACTS), np.float32), TINY + data.noise * scale
        facts[k, SQUARE] = FAR
        centers.packed[screen] = PackedCenters(
            data.origin, scale, noise, words, facts, np.full(k, np.nan)
        )
    return centers.packed[screen]


class FlatScreen:
    """The sizes and the buffers of one of the flat scan's tiles."""

    def __init__(
        self,
        data: Dataset,
        k: int,
        plan: Plan,
        most_rows: int = tuning.BATCH_ROWS,
        more_work: float = 0,
    ) -> None:
        n, d, self.name = data.n, data.d, plan.screen
        self._d, self._depth = (
            d,
            d + 1 if self.name == "float32" else -(-d // CODES[self.name]) + FACTS,
        )
        most = min(tuning.BATCH_ROWS, most_rows, cpu.BATCH_BYTES // (4 * self._depth), n)
        #: The rows in a batch.
        self.rows = round_up(max(most, 1), BLOCK_ROWS)
        self.blocks = -(-n // BLOCK_ROWS)
        #: Estimated nanoseconds for a pass.
        self.work = tuning.FLAT_PAIR(n * k, self._depth) + tuning.FLAT_ROW(n, d) + more_work
        threads = min(data.team.threads_for(self.work), self.blocks)
        if self.name == "float32":
            kept = min(self.blocks, plan.packed_bytes // (4 * BLOCK_ROWS * self._depth))
            shape = kept + threads * self.rows // BLOCK_ROWS, self._depth, BLOCK_ROWS
            self.packed = PackedRows(
                aligned_empty(shape, np.float32), np.zeros(kept, np.uint8), kept * BLOCK_ROWS
            )
        else:  # with room for the panel scan, if that may take them over
            spare = (
                threads * LANES
                if plan.panels_after is None
                else data.team.size * panel_batch_rows(n, d // 4)
            )
            self.packed = packed_rows(data, self.name, plan.packed_bytes, spare)

    def own(self, thread: int) -> BlockScreen:
        """Return a new screen for a thread."""
        (words, _, kept), rows = self.packed, self.rows
        lists = (
            aligned_zeros(
                (LANES, round_up(self._d, RUN if self.name == "int8" else LANES)), np.float32
            ),
            np.zeros(LANES, np.int64),
            np.zeros(rows, np.int64),
            np.empty(SPAN_CENTERS, np.int32),
            aligned_empty((SPAN_CENTERS, BLOCK_ROWS), np.float32),
        )
        if self.name == "float32":
            return FloatBlocks(*self.packed, kept + thread * rows, words, *lists)
        blocks = aligned_zeros((rows // BLOCK_ROWS, self._depth, BLOCK_ROWS), np.int32)
        kind = Int8Blocks if self.name == "int8" else Int16Blocks
        return kind(*self.packed, kept + thread * LANES, blocks, *lists)


def new_close_calls(room: int) -> CloseCalls:
    """Return a list for so many close calls, besides those of one block and span."""
    size = room + MOST_CLOSE_CALLS
    return CloseCalls(
        np.empty(size, np.int32),
        np.empty(size, np.int32),
        np.empty(size, np.float32),
        np.empty(4 * SPAN_CENTERS, np.int64),
    )


def packing_job(data: Dataset, k: int, screens: list[BlockScreen]) -> Job:
    """Return the job that packs k centers, with some threads' screens as its scratch."""
    work = tuning.PACK_CENTER(k, data.d)
    return Job(
        data.team,
        pack_flat_centers,
        k,
        work=work,
        scratch=lambda t: (screens[t],),
        most=len(screens),
    )


class FlatScan(Scan):
    """Every center for all rows or for those that may have moved; or the centers that are `near`."""

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, near: Neighborhoods | None = None
    ) -> None:
        self.screen = screen = FlatScreen(
            data, near.neighbors.shape[1] if near else centers.k, plan
        )
        self._due = aligned_zeros(data.n if plan.prunes else 0, np.float64)
        rows = screen.rows

        def scratch(thread: int) -> tuple[Any, ...]:
            floats, integers = (
                aligned_empty((3, rows), np.float32),
                aligned_zeros((2, rows), np.int32),
            )
            standings = Standings(
                floats[0], floats[1], integers[0], floats[2], integers[1], np.empty((rows, 2))
            )
            alarms = (
                Alarms(self._due, centers.clock, np.empty((2, BLOCK_ROWS), np.float32))
                if self._due.size
                else near
            )
            masks = np.empty(rows // BLOCK_ROWS, np.int64)
            return alarms, screen.own(thread), standings, new_close_calls(8 * rows), masks

        self._job = Job(data.team, assign_flat, screen.blocks, work=screen.work, scratch=scratch)
        self._packing = packing_job(data, centers.k, [own[1] for own in self._job.scratch])
        self.estimates = np.empty(data.n if plan.shape.estimates else 0)
        self.tolerated = (
            tuning.FLAT_INT8_RECHECKS if plan.screen == "int8" else tuning.FLAT_FLOAT32_RECHECKS
        )(1, centers.k)

    def bind(self, data: Dataset, centers: DenseCenters, labels: Array) -> list[Array]:
        self._job.items = -(-data.n // BLOCK_ROWS)
        packed = packed_centers(centers, data, self.screen.name)
        return [
            self._packing.bind(centers.form, centers.travel, packed),
            self._job.bind(data.rows, centers.form, labels, packed, self.estimates, self.tolerated),
        ]

    def forget(self) -> None:
        self._due[:] = 0


def packed_now(centers: Centers, like: Dataset, plan: Plan) -> PackedCenters:
    """Return the stand-ins of centers that stay where they are. No thread sees them half made."""
    if plan.screen not in centers.packed:
        draft, threads = (
            copy.copy(centers),
            like.team.threads_for(tuning.PACK_CENTER(centers.k, like.d)),
        )
        screen, draft.packed = FlatScreen(like.stand_ins(1, 0), 1, plan), {}
        job = packing_job(like, centers.k, [screen.own(0) for _ in range(threads)])
        job.run(centers.form, centers.travel, packed_centers(draft, like, plan.screen))
        centers.packed.setdefault(plan.screen, draft.packed[plan.screen])
    return centers.packed[plan.screen]
