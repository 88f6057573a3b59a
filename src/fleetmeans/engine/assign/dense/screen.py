"""The buffers of the dense tiles: packed rows, packed centers, and each thread's scratch.

`name` is always that of a screen: "float64", "float32", "int16" or "int8".

`scale` is the power of two by which a screen multiplies values, after it has subtracted an
`origin`. `noise` is how far the reference may be from a true distance, times the scale.
"""

import math
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import ALL_ONES, ALL_ROWS
from fleetmeans.engine.plan.dense_costs import FLOATS, WORD_BYTES, packed_words, row_bytes
from fleetmeans.engine.plan.plans import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.dense import blocks, integer_bounds, tile_float  # noqa: F401 (the last two have the tiles' bodies)
from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.close_calls import CloseCalls
from fleetmeans_kernels.assign.dense.packing import FACTS, RUN_WORDS, SQUARE
from fleetmeans_kernels.assign.dense.tolerance import Tolerance
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, RUN
from fleetmeans_kernels.runtime.jit import Array

_KINDS = {
    "float64": blocks.Float64Blocks,
    "float32": blocks.FloatBlocks,
    "int16": blocks.Int16Blocks,
    "int8": blocks.Int8Blocks,
}


def _padded(d: int, name: str) -> int:
    """Return d rounded up to what a screen's packer takes at a time."""
    return round_up(d, RUN if name == "int8" else LANES)


def empty_packed(origin: Array, k: int, scale: float, noise: float, name: str) -> PackedCenters:
    """Return room for k packed centers. None is packed yet, but the filler after them is set.

    The *filler* completes a tile, and has the huge squared length `FAR`, so it never wins. A float
    center is d values and its squared length. An int8 center has a word of correction for each run
    of `RUN` codes. The NaNs are the travels at which the centers were packed, and equal no travel.
    """
    if name in FLOATS:
        words = aligned_zeros((k + 1, origin.size + 1), name)
        words[k, -1] = FAR
    else:
        width = packed_words(_padded(origin.size, name), name)
        corrections = width // RUN_WORDS if name == "int8" else 0
        words = aligned_zeros((k + 1, width + corrections), np.int32)
    facts = aligned_zeros((k + 1, FACTS), np.float32)
    facts[k, SQUARE] = FAR
    return PackedCenters(origin, scale, noise, words, facts, np.full(k, np.nan))


def new_packed_centers(data: Dataset, k: int, scale: float, name: str) -> PackedCenters:
    """Return room for k packed centers, about the origin of the rows `data`."""
    return empty_packed(data.origin, k, scale, data.screen_noise(scale), name)


def packed_centers(data: Dataset, centers: Centers, name: str) -> PackedCenters:
    """Return the centers' own room for their packed form, which a `packing_job` must fill."""
    if name not in centers.packed:
        centers.packed[name] = new_packed_centers(data, centers.k, centers.scale, name)
    return centers.packed[name]


def as_rows(values: Array, units: Array = ALL_ONES) -> DenseRows:
    """Return all rows of a matrix as the kernels take them, with no weights."""
    return DenseRows(values, ALL_ROWS, ALL_ONES, units)


class BlockBuffers:
    """Room for packed rows of d features: those that are kept, and a batch for each thread.

    Parameters
    ----------
    rows : int
        The rows in a batch, a multiple of `BLOCK_ROWS`.
    kept_blocks : int
        The blocks that stay packed from pass to pass.
    kept_rows : int
        The rows that stay packed one by one, and are made into blocks in each pass.
    """

    def __init__(
        self, name: str, d: int, rows: int, threads: int, kept_blocks: int = 0, kept_rows: int = 0
    ) -> None:
        self.name = name
        self.rows = rows
        self.threads = threads
        self._features = _padded(d, name)
        self._kept_rows = kept_rows
        self._ready = np.zeros(kept_blocks, np.uint8)  # whether each kept block has been packed
        # A block has its rows' words, and then their squared lengths or their facts.
        depth = packed_words(d, name) + (1 if name in FLOATS else FACTS)
        shape = kept_blocks + threads * rows // BLOCK_ROWS, depth, BLOCK_ROWS
        self._blocks = aligned_empty(shape, name if name in FLOATS else np.int32)
        self._blocks[max(kept_blocks - 1, 0) :] = 0  # for the lanes that no row fills
        # Integer screens pack row by row before they transpose: the kept rows, and a block for each
        # thread.
        entries = 0 if name in FLOATS else kept_rows + threads * BLOCK_ROWS
        self._packed = aligned_zeros((entries, packed_words(self._features, name)), np.int32)
        self._facts = np.zeros((entries, FACTS), np.float32)

    def own(self, thread: int, span: int = SPAN_CENTERS) -> Any:
        """Return a new `BlockScreen` for a thread, with room for the scores of `span` centers.

        The first arrays are shared, and the thread's part of them starts at `own_entry` and
        `own_block`. Those from `centered` on are its own scratch.
        """
        floats = np.float64 if self.name == "float64" else np.float32
        row = aligned_zeros(self.rows, np.int64)
        row[:] = np.arange(self.rows)
        return _KINDS[self.name](
            packed=self._packed,
            facts=self._facts,
            kept_rows=self._kept_rows,
            own_entry=self._kept_rows + thread * BLOCK_ROWS,
            blocks=self._blocks,
            ready=self._ready,
            own_block=len(self._ready) + thread * self.rows // BLOCK_ROWS,
            centered=aligned_zeros((LANES, self._features), floats),
            starts=aligned_zeros(LANES, np.int64),
            row=row,
            span=aligned_empty(span, np.int32),
            scores=aligned_empty((span + blocks.TILE_CENTERS - 1, BLOCK_ROWS), np.float32),
        )


def batch_rows(data: Dataset, name: str, most: int = tuning.BATCH_ROWS) -> int:
    """Return the rows for a batch that fits the cache when packed: at least 1, and up to `most`."""
    fitting = cpu.BATCH_BYTES // row_bytes(data.d, name)
    return max(min(most, tuning.BATCH_ROWS, fitting, data.n), 1)


class DenseScreen(BlockBuffers):
    """The buffers of one screen, for passes that score the rows `data` against k centers.

    Parameters
    ----------
    room : int
        Bytes for the rows that stay packed from pass to pass.
    in_order : bool
        Whether every pass takes all rows in order, so that they can be kept as blocks.
    most_rows : int, optional
        The rows in a batch, which are rounded up to whole blocks. The default is `batch_rows`.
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
        most_rows: int | None = None,
        more_work: float = 0,
    ) -> None:
        size = row_bytes(data.d, name)
        #: The blocks that all rows make.
        self.blocks = -(-data.n // BLOCK_ROWS)
        #: Estimated nanoseconds for a pass: for its pairs of a row and a center, and for its rows.
        self.work = tuning.FLAT_PAIR(data.n * k, size // WORD_BYTES) + tuning.FLAT_ROW(
            data.n, data.d
        )
        self.work += more_work
        if in_order:
            self.kept_blocks = min(self.blocks, room // (size * BLOCK_ROWS))
            kept_rows = 0
        else:
            self.kept_blocks = 0
            kept_rows = min(data.n, room // row_bytes(_padded(data.d, name), name))
        threads = min(data.team.threads_for(self.work), self.blocks)
        rows = round_up(most_rows or batch_rows(data, name), BLOCK_ROWS)
        super().__init__(name, data.d, rows, threads, self.kept_blocks, kept_rows)


def new_close_calls(room: int, span: int = SPAN_CENTERS) -> CloseCalls:
    """Return a list for `room` close calls, besides those of one block and `span` centers."""
    size = room + (span + 1) * BLOCK_ROWS
    waiting_size = 4 << (span - 1).bit_length()  # a power of two, 4 spans or more
    return CloseCalls(
        row=np.empty(size, np.int32),
        center=np.empty(size, np.int32),
        score=np.empty(size, np.float32),
        floor=np.empty(size, np.float32),
        waiting=aligned_empty(waiting_size, np.int64),
        counts=aligned_zeros(2, np.int64),
    )


def new_best_so_far(rows: int) -> BestSoFar:
    """Return a thread's room for the best scores, labels and close calls of up to `rows` rows."""
    best_score, reach, second_score, ceiling = aligned_zeros((4, rows), np.float32)
    label, measured_center = aligned_zeros((2, rows), np.int32)
    return BestSoFar(
        best_score=best_score,
        reach=reach,
        label=label,
        second_score=second_score,
        measured_center=measured_center,
        measured_square=aligned_zeros(rows, np.float64),
        second_square=aligned_zeros(rows, np.float64),
        ceiling=ceiling,
        present=aligned_empty(rows // BLOCK_ROWS, np.int64),
        calls=new_close_calls(tuning.LISTED_CALLS * rows),
    )


def tolerance_of(plan: Plan, threads: int) -> Tolerance:
    """Return the limits beyond which each of a scan's threads gives up.

    They are the rechecks for each row, and the centers that heads may leave for each. They grow
    after the *early* rows, the first `EARLY_SHARE` of a thread's, only if the scan runs once: on
    one batch, and for one pass or until a review after one. A scan that will run again keeps its
    limits, since a better screen would pay in the later passes.
    """
    shape = plan.shape
    runs_once = shape.batches == 1 and (shape.passes == 1 or plan.after_passes == 1)
    early_rows = tuning.EARLY_SHARE * shape.n / threads if runs_once else math.inf
    return Tolerance(float(plan.tolerated_rechecks), float(plan.tolerated_centers), early_rows)


def packing_job(data: Dataset, k: int, screens: list[BlockScreen]) -> Job:
    """Return the job that packs k centers. Thread t uses `screens[t]` as its scratch.

    It is run with (centers, travel, packed), and packs those whose travel has changed since it last
    did.
    """
    return Job(
        data.team,
        blocks.pack_centers,
        k,
        work=tuning.PACK_CENTER(k, data.d),
        scratch=lambda thread: (screens[thread],),
        most=len(screens),
    )


def pack_once(like: Dataset, centers: Any, packed: PackedCenters, name: str) -> None:
    """Fill a new `packed` from the `CenterArray` `centers`, with scratch that is then dropped.

    `like` gives the number of features and the threads.
    """
    k = len(centers.values)
    threads = like.team.threads_for(tuning.PACK_CENTER(k, like.d))
    buffers = BlockBuffers(name, like.d, BLOCK_ROWS, 1)
    screens = [buffers.own(0) for _ in range(threads)]
    packing_job(like, k, screens).run(centers, np.zeros(k), packed)


def packed_now(centers: Centers, like: Dataset, name: str) -> PackedCenters:
    """Return the packed form of centers that will not move, and pack them if that is not done.

    They are packed about the origin of the rows `like`. The result is stored in `centers.packed`
    only when it is complete, so several threads may call this at once.
    """
    if name not in centers.packed:
        packed = new_packed_centers(like, centers.k, centers.scale, name)
        pack_once(like, centers.form, packed, name)
        packed.packed_at[:] = centers.travel  # so that no `packing_job` packs them again
        centers.packed.setdefault(name, packed)
    return centers.packed[name]
