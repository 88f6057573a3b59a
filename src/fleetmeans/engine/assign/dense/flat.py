"""The scan of dense rows against all centers, with lanes across rows."""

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

_KINDS = {"float32": FloatBlocks, "int16": Int16Blocks, "int8": Int8Blocks}
_NO_ROWS = PackedRows(np.empty((0, 0), np.int32), np.empty((0, FACTS), np.float32), 0)


def new_packed_centers(data: Dataset, k: int, scale: float, screen: str) -> PackedCenters:
    """Return room for the stand-ins of k centers about some rows' origin."""
    width, dtype = packed_width(data.d, screen)
    words = np.zeros((k + 1, width + width // WORDS * (screen == "int8")), dtype)
    facts, noise = np.zeros((k + 1, FACTS), np.float32), TINY + data.noise * scale
    facts[k, SQUARE] = FAR
    return PackedCenters(data.origin, scale, noise, words, facts, np.full(k, np.nan))


class FlatScreen:
    """The sizes and the buffers of one of the flat scan's tiles, for passes with k centers.

    Parameters
    ----------
    room : int
        Bytes for the rows that stay packed.
    in_order : bool
        Whether every pass takes all rows in order, so that they can stay as blocks.
    spare : int
        Places besides the rows that stay, at least.
    """

    def __init__(
        self,
        data: Dataset,
        k: int,
        name: str,
        room: int = 0,
        *,
        in_order: bool = True,
        spare: int = 0,
        most_rows: int = tuning.BATCH_ROWS,
        more_work: float = 0,
    ) -> None:
        n, d, floats = data.n, data.d, name == "float32"
        self.name, self._d, depth = name, d, d + 1 if floats else -(-d // CODES[name]) + FACTS
        #: The rows in a batch.
        self.rows = round_up(
            max(min(most_rows, tuning.BATCH_ROWS, cpu.BATCH_BYTES // (4 * depth), n), 1), BLOCK_ROWS
        )
        self.blocks = -(-n // BLOCK_ROWS)
        #: Estimated nanoseconds for a pass.
        self.work = tuning.FLAT_PAIR(n * k, depth) + tuning.FLAT_ROW(n, d) + more_work
        threads = min(data.team.threads_for(self.work), self.blocks)
        self._ready = np.zeros(
            min(self.blocks, room // (4 * BLOCK_ROWS * depth)) * in_order, np.uint8
        )
        shape = len(self._ready) + threads * self.rows // BLOCK_ROWS, depth, BLOCK_ROWS
        self._blocks = aligned_zeros(shape, np.float32 if floats else np.int32)
        self.packed = (
            _NO_ROWS
            if floats
            else packed_rows(data, name, room * (not in_order), max(spare, threads * LANES))
        )

    def own(self, thread: int) -> BlockScreen:
        """Return a new screen for a thread."""
        return _KINDS[self.name](
            *self.packed,
            spare=self.packed.kept + thread * LANES,
            blocks=self._blocks,
            ready=self._ready,
            own=len(self._ready) + thread * self.rows // BLOCK_ROWS,
            centered=aligned_zeros(
                (LANES, round_up(self._d, RUN if self.name == "int8" else LANES)), np.float32
            ),
            starts=np.zeros(LANES, np.int64),
            row=np.zeros(self.rows, np.int64),
            span=np.empty(SPAN_CENTERS, np.int32),
            scores=aligned_empty((SPAN_CENTERS, BLOCK_ROWS), np.float32),
        )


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
    """Every center, for all rows or those that may have moved; or the centers that are `near`."""

    def __init__(
        self, data: Dataset, centers: DenseCenters, plan: Plan, near: Neighborhoods | None = None
    ) -> None:
        # The panel scan takes over int8 rows, and needs places for its batches among them.
        shared = plan.later is not None and plan.later.scan == "panels" and plan.screen == "int8"
        self.screen = screen = FlatScreen(
            data,
            near.neighbors.shape[1] if near else centers.k,
            plan.screen,
            plan.packed_bytes,
            in_order=not (plan.prunes or near or shared),
            spare=shared and data.team.size * panel_batch_rows(data.n, data.d // 4),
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
        if (packed := centers.packed.get(name := self.screen.name)) is None:
            packed = centers.packed[name] = new_packed_centers(data, centers.k, centers.scale, name)
        return [
            self._packing.bind(centers.form, centers.travel, packed),
            self._job.bind(data.rows, centers.form, labels, packed, self.estimates, self.tolerated),
        ]

    def forget(self) -> None:
        self._due[:] = 0


def packed_now(centers: Centers, like: Dataset, name: str) -> PackedCenters:
    """Return the stand-ins of centers that stay where they are. No thread sees them half made."""
    if name not in centers.packed:
        screen, packed = (
            FlatScreen(like.stand_ins(1, 0), 1, name),
            new_packed_centers(like, centers.k, centers.scale, name),
        )
        screens = [
            screen.own(0)
            for _ in range(like.team.threads_for(tuning.PACK_CENTER(centers.k, like.d)))
        ]
        packing_job(like, centers.k, screens).run(centers.form, centers.travel, packed)
        centers.packed.setdefault(name, packed)
    return centers.packed[name]
