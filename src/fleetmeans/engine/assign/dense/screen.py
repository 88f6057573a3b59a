"""The buffers of the dense tiles: packed rows, packed centers, and each thread's scratch."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import ALL_ONES, ALL_ROWS
from fleetmeans.engine.plan.dense_costs import FLOATS, packed_words, row_bytes
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense import integer_bounds, tile_float  # noqa: F401 (they have the tiles' bodies)
from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    Float64Blocks,
    FloatBlocks,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
    pack_centers,
)
from fleetmeans_kernels.assign.dense.tolerance import Tolerance
from fleetmeans_kernels.assign.dense.vote import CloseCalls, Standings
from fleetmeans_kernels.assign.stand_ins import FACTS, SQUARE, WORDS
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, RUN
from fleetmeans_kernels.runtime.jit import Array

_KINDS = {
    "float64": Float64Blocks,
    "float32": FloatBlocks,
    "int16": Int16Blocks,
    "int8": Int8Blocks,
}


def _padded(d: int, name: str) -> int:
    """Return the features of a vector on its way to being packed."""
    return round_up(d, RUN if name == "int8" else LANES)


def empty_stand_ins(origin: Array, k: int, scale: float, noise: float, name: str) -> PackedCenters:
    """Return room for the stand-ins of k centers about an origin, for the tile of this name."""
    if name in FLOATS:
        words = np.zeros((k + 1, origin.size + 1), name)
        words[k, -1] = FAR
    else:
        width = packed_words(_padded(origin.size, name), name)
        cancelling = width // WORDS if name == "int8" else 0
        words = aligned_zeros((k + 1, width + cancelling), np.int32)
    facts = np.zeros((k + 1, FACTS), np.float32)
    facts[k, SQUARE] = FAR
    return PackedCenters(origin, scale, noise, words, facts, np.full(k, np.nan))


def new_packed_centers(data: Dataset, k: int, scale: float, name: str) -> PackedCenters:
    """Return room for the stand-ins of k centers for some rows."""
    return empty_stand_ins(data.origin, k, scale, data.screen_noise(scale), name)


def packed_centers(data: Dataset, centers: Centers, name: str) -> PackedCenters:
    """Return the room that some centers keep for their stand-ins. A packing job fills it."""
    if name not in centers.packed:
        centers.packed[name] = new_packed_centers(data, centers.k, centers.scale, name)
    return centers.packed[name]


def as_rows(values: Array, units: Array = ALL_ONES) -> DenseRows:
    """Return a matrix as the kernels take rows, with no weights."""
    return DenseRows(values, ALL_ROWS, ALL_ONES, units)


class BlockBuffers:
    """Room for packed rows of d features: those that stay, and a batch for each thread.

    Parameters
    ----------
    rows : int
        The rows in a batch, a multiple of `BLOCK_ROWS`.
    kept_blocks, kept_rows : int
        How many stay as blocks, or one after another.
    """

    def __init__(
        self, name: str, d: int, rows: int, threads: int, kept_blocks: int = 0, kept_rows: int = 0
    ) -> None:
        self.name = name
        self.rows = rows
        self.threads = threads
        self._features = _padded(d, name)
        self._kept_rows = kept_rows
        self._ready = np.zeros(kept_blocks, np.uint8)
        depth = packed_words(d, name) + (1 if name in FLOATS else FACTS)
        shape = kept_blocks + threads * rows // BLOCK_ROWS, depth, BLOCK_ROWS
        self._blocks = aligned_empty(shape, name if name in FLOATS else np.int32)
        self._blocks[max(kept_blocks - 1, 0) :] = 0  # for the lanes that no row fills
        places = 0 if name in FLOATS else kept_rows + threads * BLOCK_ROWS
        self._packed = aligned_zeros((places, packed_words(self._features, name)), np.int32)
        self._facts = np.zeros((places, FACTS), np.float32)

    def own(self, thread: int, span: int = SPAN_CENTERS) -> Any:
        """Return a new screen for a thread, with room for the scores of `span` centers."""
        return _KINDS[self.name](
            packed=self._packed,
            facts=self._facts,
            kept=self._kept_rows,
            spare=self._kept_rows + thread * BLOCK_ROWS,
            blocks=self._blocks,
            ready=self._ready,
            own=len(self._ready) + thread * self.rows // BLOCK_ROWS,
            centered=aligned_zeros(
                (LANES, self._features), np.float64 if self.name == "float64" else np.float32
            ),
            starts=np.zeros(LANES, np.int64),
            row=np.arange(self.rows),
            span=np.empty(span, np.int32),
            scores=aligned_empty((span + 3, BLOCK_ROWS), np.float32),
        )


class DenseScreen(BlockBuffers):
    """The buffers of a tile for passes of some rows over k centers.

    Parameters
    ----------
    room : int
        Bytes for the rows that stay packed.
    in_order : bool
        Whether every pass takes all rows in order, so that they can stay as blocks.
    most_rows, multiple : int
        A batch has no more rows than the first, unless it must to be a multiple of the second.
    more_work : float
        Nanoseconds that a pass takes besides packing and scoring.
    """

    def __init__(
        self,
        data: Dataset,
        k: int,
        name: str,
        room: int = 0,
        *,
        in_order: bool = True,
        most_rows: int = tuning.BATCH_ROWS,
        multiple: int = BLOCK_ROWS,
        more_work: float = 0,
    ) -> None:
        size = row_bytes(data.d, name)
        rows = min(most_rows, tuning.BATCH_ROWS, cpu.BATCH_BYTES // size, data.n)
        self.blocks = -(-data.n // BLOCK_ROWS)
        #: Estimated nanoseconds for a pass.
        self.work = tuning.FLAT_PAIR(data.n * k, size // 4) + tuning.FLAT_ROW(data.n, data.d)
        self.work += more_work
        self.kept_blocks = min(self.blocks, room // (size * BLOCK_ROWS)) if in_order else 0
        kept_rows = 0 if in_order else min(data.n, room // row_bytes(_padded(data.d, name), name))
        threads = min(data.team.threads_for(self.work), self.blocks)
        rows = round_up(max(rows, 1), multiple)
        super().__init__(name, data.d, rows, threads, self.kept_blocks, kept_rows)


def new_close_calls(room: int, span: int = SPAN_CENTERS) -> CloseCalls:
    """Return a list for so many close calls, besides those of one block and `span` centers."""
    size = room + (span + 1) * BLOCK_ROWS
    return CloseCalls(
        row=np.empty(size, np.int32),
        center=np.empty(size, np.int32),
        score=np.empty(size, np.float32),
        floor=np.empty(size, np.float32),
        waiting=np.empty(4 << (span - 1).bit_length(), np.int64),
        counts=aligned_zeros(2, np.int64),
    )


def new_standings(rows: int) -> Standings:
    """Return a thread's standings for a batch of so many rows."""
    best, reach, second, ceiling = aligned_zeros((4, rows), np.float32)
    label, nearest = aligned_zeros((2, rows), np.int32)
    return Standings(
        best=best,
        reach=reach,
        label=label,
        second=second,
        nearest=nearest,
        exact=np.zeros(rows),
        runner_up=np.zeros(rows),
        ceiling=ceiling,
        present=np.empty(rows // BLOCK_ROWS, np.int64),
        calls=new_close_calls(8 * rows),
    )


def tolerance_of(plan: Plan, threads: int) -> Tolerance:
    """Return what each of some threads puts up with. A scan that will run again stays strict."""
    shape = plan.shape
    runs_once = shape.batches == 1 and (shape.passes == 1 or plan.after_passes == 1)
    early_rows = tuning.EARLY_SHARE * shape.n / threads if runs_once else math.inf
    return Tolerance(float(plan.tolerated_rechecks), float(plan.tolerated_centers), early_rows)


def packing_job(data: Dataset, k: int, screens: list[BlockScreen]) -> Job:
    """Return the job that packs k centers, with some threads' screens as its scratch."""
    return Job(
        data.team,
        pack_centers,
        k,
        work=tuning.PACK_CENTER(k, data.d),
        scratch=lambda thread: (screens[thread],),
        most=len(screens),
    )


def pack_once(like: Dataset, centers: Any, packed: PackedCenters, name: str) -> None:
    """Fill `packed` from a `CenterArray` with as many features as some rows have."""
    k = len(centers.values)
    threads = like.team.threads_for(tuning.PACK_CENTER(k, like.d))
    buffers = BlockBuffers(name, like.d, BLOCK_ROWS, 1)
    screens = [buffers.own(0) for _ in range(threads)]
    packing_job(like, k, screens).run(centers, np.zeros(k), packed)


def packed_now(centers: Centers, like: Dataset, name: str) -> PackedCenters:
    """Return the stand-ins of centers that stay where they are. No thread sees them half made."""
    if name not in centers.packed:
        packed = new_packed_centers(like, centers.k, centers.scale, name)
        pack_once(like, centers.form, packed, name)
        packed.packed_at[:] = centers.travel
        centers.packed.setdefault(name, packed)
    return centers.packed[name]
