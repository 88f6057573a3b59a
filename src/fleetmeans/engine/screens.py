"""The buffers behind each screen: packed rows, packed centers, and each thread's scratch."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.centers import Centers, TableCenters
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans_kernels import cpu, screen_dense, tile_float, tile_int8  # noqa: F401  (registers the tiles)
from fleetmeans_kernels.assign import REFERENCE_NOISE
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES, RUN, TILE_ROWS
from fleetmeans_kernels.screen import FAR, ROUNDING, Batch, Panels
from fleetmeans_kernels.screen_sparse import SparseScreen

MAX_BATCH_ROWS = 256
#: However many panels there are, a batch has room for full scans of this many rows.
MIN_BATCH_ROWS = 32
#: Rows from which the origin is estimated.
ORIGIN_SAMPLE = 256
#: Packed rows may take this share of the budget; the bounds get what they leave.
PACKED_SHARE = 0.6
#: Below this many features, the padding and the rechecks cost more than int8 saves.
INT8_FEATURES = 24


class Screen(ABC):
    """Centers in panels, in a given order, and what the kernels need to screen rows against them."""

    #: Rechecks for each pair at which a more precise screen would be faster.
    tolerated = math.inf
    #: The bytes of the rows' packed copy.
    nbytes = 0
    #: Estimated nanoseconds to screen one row against one panel.
    pair_work: float
    batch_rows = MAX_BATCH_ROWS

    def __init__(self, data: Dataset, order: Array, scale: float, roundings: int) -> None:
        self.data, self.count = data, -(-len(order) // LANES)
        slots = self.count * LANES
        center, slot = np.full(slots, -1, np.int32), np.empty(len(order), np.int32)
        center[: len(order)], slot[order] = order, np.arange(len(order))
        margin = (roundings + 16) * ROUNDING
        shrink, grow = np.float32(math.exp(-margin)), np.float32(math.exp(4 * margin))
        self.panels = Panels(
            center, slot, np.zeros(slots, np.float32), np.full(slots, -FAR), scale, shrink, grow
        )
        self._scratch: dict[int, tuple[Any, Batch]] = {}

    @property
    def scan_work(self) -> float:
        """Estimated nanoseconds to screen every row against every panel."""
        return self.data.n * ((self.count + 2) * self.pair_work + 20)

    def scratch(self, thread: int) -> tuple[Any, Batch]:
        """Return a thread's own screen and batch."""
        if thread not in self._scratch:
            rows = min(self.batch_rows, self.data.n)
            fits = max(cpu.BATCH_BYTES // (4 * LANES), MIN_BATCH_ROWS * self.count)
            pairs = min(fits, rows * self.count) + self.count
            square, error, slack = np.empty((3, rows), np.float32)
            batch = Batch(
                row=np.empty(rows, np.int64),
                start=np.zeros(rows + 1, np.int64),
                square=square,
                error=error,
                slack=slack,
                panel=np.empty(pairs, np.int32),
                lower=aligned_zeros((pairs, LANES), np.float32),
                least=np.empty(pairs, np.float32),
                finalists=np.empty(self.count, np.int64),
            )
            self._scratch[thread] = self._own_screen(thread, rows), batch
        return self._scratch[thread]

    @abstractmethod
    def _own_screen(self, thread: int, rows: int) -> Any: ...

    @abstractmethod
    def load(self, centers: Centers, changed: Array) -> None:
        """Bring the panels up to date with the centers, of which those flagged have changed."""


class TableScreen(Screen):
    """The screen for sparse rows. The table is its own packed form."""

    def __init__(self, data: Dataset, k: int, scale: float) -> None:
        super().__init__(data, np.arange(k), scale, roundings=0)
        self.pair_work = 5 + data.width
        self._factor = np.zeros(self.count * LANES, np.float32)

    def _own_screen(self, thread: int, rows: int) -> SparseScreen:
        line, rare = np.empty((2, self.data.longest + 1), np.int64)
        value, dots = np.empty(len(line), np.float32), aligned_zeros(len(self._factor), np.float32)
        return SparseScreen(self._factor, line, value, rare, dots, np.empty(self.count, np.int64))

    def load(self, centers: Centers, changed: Array) -> None:
        assert isinstance(centers, TableCenters)
        squares = centers.squares() * centers.scale**2
        self._factor[: centers.k] = centers.form.factor[: centers.k]
        self.panels.square[: centers.k] = squares
        self.panels.error[: centers.k] = REFERENCE_NOISE * np.sqrt(squares)


class PackedRows(NamedTuple):
    """The packed copy of a dataset's first `kept` rows, and spare places for each thread."""

    int8: bool
    scale: float
    origin: Array
    packed: Array
    facts: Array
    kept: int


def _origin(data: Dataset) -> Array:
    """Return a point amid the rows: the mean of a sample, without its largest tenth."""
    sample = data.take(np.arange(0, data.n, 1 + data.n // ORIGIN_SAMPLE))
    usual = np.argsort(np.abs(sample).max(axis=1))[: len(sample) - len(sample) // 10]
    return sample[usual].mean(axis=0, dtype=np.float64)


class TileScreen(Screen):
    """The screen for dense rows, with the int8 or the float32 tile."""

    def __init__(self, data: Dataset, order: Array, scale: float, int8: bool, keep: bool) -> None:
        super().__init__(data, order, scale, roundings=0 if int8 else data.d)
        width = round_up(data.d, RUN) // 4 if int8 else data.d
        depth = width // tile_int8.WORDS * tile_int8.RUN_DEPTH if int8 else data.d
        self.int8, dtype = int8, np.int32 if int8 else np.float32
        self.pair_work = 6 + 0.4 * width
        self.batch_rows = min(MAX_BATCH_ROWS, max(MIN_BATCH_ROWS, cpu.BATCH_BYTES // (4 * width)))
        if int8:  # a recheck costs about what int8 saves on half a pair
            self.tolerated = 2.0
        self._rows = self._packed_rows(width, dtype, keep)
        self.nbytes = self._rows.packed.nbytes + self._rows.facts.nbytes
        self._panels = aligned_zeros((self.count, depth, LANES), dtype)
        self._steps = np.zeros(self.count * LANES, np.float32)

    def _packed_rows(self, width: int, dtype: type, keep: bool) -> PackedRows:
        data, scale = self.data, self.panels.scale
        if data.packed is not None and data.packed[:2] == (self.int8, scale):
            return data.packed
        data.packed = None  # frees the copy for another screen first
        fitting = int(PACKED_SHARE * data.budget) // (4 * (width + screen_dense.FACTS))
        kept = min(data.n, fitting) if keep else 0
        places = kept + data.team.size * min(self.batch_rows, data.n)
        packed, facts = (
            aligned_zeros((places, width), dtype),
            np.zeros((places, screen_dense.FACTS), np.float32),
        )
        rows = PackedRows(self.int8, scale, _origin(data), packed, facts, kept)
        data.packed = rows if keep else None
        return rows

    def _own_screen(self, thread: int, rows: int) -> screen_dense.DenseScreen:
        kind = screen_dense.Int8Screen if self.int8 else screen_dense.FloatScreen
        return kind(
            origin=self._rows.origin,
            packed=self._rows.packed,
            facts=self._rows.facts,
            panels=self._panels,
            steps=self._steps,
            kept=self._rows.kept,
            spare=self._rows.kept + thread * rows,
            centered=aligned_zeros(round_up(self.data.d, RUN), np.float32),
            offset=np.empty(rows, np.int64),
            step=np.empty(rows, np.float32),
            lists=np.empty((self.count, rows + TILE_ROWS), np.int32),
            sizes=np.zeros(self.count, np.int32),
        )

    def load(self, centers: Centers, changed: Array) -> None:
        self.data.team.run(
            screen_dense.pack_centers,
            self.count,
            centers.form,
            self.panels,
            changed,
            work=centers.k * (20 + self.data.d),
            scratch=lambda thread: self.scratch(thread)[:1],
        )


def open_screen(
    data: Dataset, order: Array, scale: float, *, keep: bool, precise: bool = False
) -> Screen:
    """Return the fastest screen for the rows, or a `precise` one if that could not separate them.

    With `keep`, rows stay packed for later passes, as far as the budget goes.
    """
    if data.sparse:
        return TableScreen(data, len(order), scale)
    precise = precise or (data.packed is not None and not data.packed.int8)
    int8 = cpu.INT8_DOT is not None and INT8_FEATURES <= data.d <= tile_int8.MAX_FEATURES
    return TileScreen(data, order, scale, int8 and not precise, keep)
