"""The buffers behind each screen: packed rows, packed centers, and each thread's scratch."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine.centers import Centers, TableCenters
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans_kernels import cpu, screen_dense, tile_float, tile_int8
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES, RUN, TILE_ROWS
from fleetmeans_kernels.screen import FAR, ROUNDING, TINY, Batch, Panels
from fleetmeans_kernels.screen_sparse import SparseScreen

MAX_BATCH_ROWS = 256
#: However many panels there are, a batch has room for full scans of this many rows.
MIN_BATCH_ROWS = 32
#: Packed rows may take this share of the budget; the bounds get what they leave.
PACKED_SHARE = 0.6
#: Below this many features, the padding and the rechecks cost more than int8 saves.
INT8_FEATURES = 24
#: Between full updates a sparse center's |c|^2 is good to about 2^-48, which moves the reference
#: distance by up to 2^-24 of |c|.
REFERENCE_NOISE = 2.0**-22


def how_many_kept(data: Dataset, count: int, bytes_each: int) -> int:
    """Return how many of some packed rows, or blocks of rows, fit in their share of the budget."""
    return min(count, int(PACKED_SHARE * data.budget) // bytes_each)


def new_panels(order: Array, slots: int, scale: float, error: float, noise: float) -> Panels:
    """Return empty panels, for a screen whose estimate has this relative error."""
    center, slot = np.full(slots, -1, np.int32), np.empty(len(order), np.int32)
    center[: len(order)], slot[order] = order, np.arange(len(order))
    margin = error + 16 * ROUNDING
    shrink, grow = np.float32(math.exp(-margin)), np.float32(math.exp(2 * margin + 32 * ROUNDING))
    return Panels(
        center,
        slot,
        np.zeros(slots, np.float32),
        np.full(slots, -FAR),
        np.full(1, TINY + noise * scale),
        scale,
        shrink,
        grow,
    )


def new_batch(rows: int, panels: int) -> Batch:
    """Return a batch for up to this many rows, any one of which may need all the panels."""
    fits = max(cpu.BATCH_BYTES // (4 * LANES), MIN_BATCH_ROWS * panels)
    pairs = min(fits, rows * panels) + panels
    rows = round_up(rows, LANES)
    row, best, waiting, doubtful = np.empty((4, rows), np.int64)
    square, error, slack, second, upper = np.zeros((5, rows), np.float32)
    return Batch(
        row=row,
        start=np.zeros(rows + 1, np.int64),
        square=square,
        error=error,
        slack=slack,
        panel=np.empty(pairs, np.int32),
        lower=aligned_zeros((pairs, LANES), np.float32),
        least=np.empty(pairs, np.float32),
        best=best,
        front=np.zeros((3, rows), np.float32),
        second=second,
        upper=upper,
        doubtful=doubtful,
        waiting=waiting,
        finalists=np.empty(pairs * LANES, np.int32),
        holder=np.empty(pairs * LANES, np.int32),
        exact=np.empty(rows),
    )


class Tile:
    """The choice between the int8 and the float32 tile, and the sizes that follow."""

    def __init__(self, data: Dataset) -> None:
        fits = INT8_FEATURES <= data.d <= tile_int8.MAX_FEATURES
        self.int8 = cpu.INT8_DOT is not None and fits and not data.needs_precision
        self._data, self._dtype = data, np.int32 if self.int8 else np.float32
        #: 32-bit words in a packed row, and vectors in a panel.
        self.width = round_up(data.d, RUN) // 4 if self.int8 else data.d
        self.depth = self.width // tile_int8.WORDS * tile_int8.RUN_DEPTH if self.int8 else data.d
        self.error = 1.001 * cpu.ROUGH_ROOT_ERROR + (
            0 if self.int8 else tile_float.relative_error(data.d)
        )
        #: Estimated nanoseconds for one row and one panel.
        self.pair_work = 6 + 0.4 * self.width

    def screens(
        self, panels: int, kept: int, rows: int, lists: int, threads: int
    ) -> Callable[[int], screen_dense.DenseScreen]:
        """Allocate what the threads share, and return the maker of a thread's own screen."""
        places = kept + threads * rows
        kind = functools.partial(
            screen_dense.Int8Screen if self.int8 else screen_dense.FloatScreen,
            origin=self._data.origin,
            packed=aligned_zeros((places, self.width), self._dtype),
            facts=np.zeros((places, screen_dense.FACTS), np.float32),
            panels=aligned_zeros((panels, self.depth, LANES), self._dtype),
            steps=np.zeros(panels * LANES, np.float32),
            kept=kept,
        )
        d = self._data.d
        return lambda thread: kind(
            spare=kept + thread * rows,
            centered=aligned_zeros(round_up(d, RUN), np.float32),
            dots=aligned_zeros((TILE_ROWS, LANES), np.int32),
            offset=np.empty(rows, np.int64),
            step=np.empty(rows, np.float32),
            lists=np.empty((lists, rows + TILE_ROWS), np.int32),
            sizes=np.zeros(lists, np.int32),
        )


class Screen(ABC):
    """Centers in panels, and what the kernels need to screen up to n rows against them."""

    #: Rechecks for each pair at which a more precise screen would be faster.
    tolerated = math.inf
    #: The bytes of the rows' packed copy.
    nbytes: int

    def __init__(
        self, data: Dataset, order: Array, scale: float, error: float, pair_work: float, rows: int
    ) -> None:
        self.team, self.count = data.team, -(-len(order) // LANES)
        self.panels = new_panels(order, self.count * LANES, scale, error, data.noise)
        #: Estimated nanoseconds to screen every row against every panel.
        self.work = data.n * ((self.count + 2) * pair_work + 20)
        self.threads, self._rows = (
            data.team.threads_for(self.work),
            round_up(min(rows, data.n), LANES),
        )
        self._scratch: dict[int, tuple[Any, Batch]] = {}

    def reorder(self, order: Array) -> None:
        """Give the centers other slots. All must be loaded anew."""
        self.panels.center[: len(order)], self.panels.slot[order] = order, np.arange(len(order))

    def scratch(self, thread: int) -> tuple[Any, Batch]:
        """Return a thread's own screen and batch."""
        if thread not in self._scratch:
            self._scratch[thread] = self._own_screen(thread), new_batch(self._rows, self.count)
        return self._scratch[thread]

    @abstractmethod
    def _own_screen(self, thread: int) -> Any: ...

    @abstractmethod
    def load(self, centers: Centers, changed: Array) -> None:
        """Bring the panels up to date with the centers, of which those flagged have changed."""


class TableScreen(Screen):
    """The screen for sparse rows. The table is its own packed form."""

    def __init__(self, data: Dataset, centers: TableCenters, keep: bool) -> None:
        super().__init__(
            data, np.arange(centers.k), centers.scale, 0, 5 + data.width, MAX_BATCH_ROWS
        )
        self._noise, self._layout = self.panels.noise[0], centers.form.start
        ends = np.cumsum(data.lengths()) if keep else np.empty(0, np.int64)
        entry_bytes = centers.form.start.itemsize + 4
        kept = int(
            np.searchsorted(
                ends * entry_bytes + 16 * np.arange(len(ends)), PACKED_SHARE * data.budget
            )
        )
        starts = np.concatenate([[0], ends[:kept]])
        self._longest, size = data.longest, starts[-1] + self.threads * data.longest
        self.nbytes = int(size * entry_bytes + 16 * kept)
        self._shared = SparseScreen(
            starts=starts,
            place=aligned_zeros(int(size), centers.form.start.dtype),
            value=np.empty(size, np.float32),
            common=np.zeros(kept, np.int32),
            square=np.empty(kept, np.float32),
            spare=int(starts[-1]),
            factor=np.zeros(self.count * LANES, np.float32),
            dots=np.empty(0, np.float32),
            shared=np.empty(0, np.int64),
        )

    def _own_screen(self, thread: int) -> SparseScreen:
        return self._shared._replace(
            spare=self._shared.spare + thread * self._longest,
            dots=aligned_zeros(self.count * LANES, np.float32),
            shared=np.empty(self.count, np.int64),
        )

    def load(self, centers: Centers, changed: Array) -> None:
        assert isinstance(centers, TableCenters)
        if centers.form.start is not self._layout:  # the packed places are another table's
            self._shared.common[:], self._layout = 0, centers.form.start
        squares = centers.squares() * centers.scale**2
        self._shared.factor[: centers.k] = centers.form.factor[: centers.k]
        self.panels.square[: centers.k] = squares
        self.panels.noise[0] = self._noise + REFERENCE_NOISE * np.sqrt(squares.max())
        self.panels.error[: centers.k] = self.panels.noise


class TileScreen(Screen):
    """The screen for dense rows."""

    def __init__(self, data: Dataset, order: Array, scale: float, keep: bool) -> None:
        tile = Tile(data)
        rows = min(MAX_BATCH_ROWS, max(MIN_BATCH_ROWS, cpu.BATCH_BYTES // (4 * tile.width)))
        super().__init__(data, order, scale, tile.error, tile.pair_work, rows)
        if tile.int8:  # a recheck costs about what int8 saves on half a pair
            self.tolerated = 2.0
        row_bytes = 4 * (tile.width + screen_dense.FACTS)
        kept = how_many_kept(data, data.n, row_bytes) if keep else 0
        self.nbytes, self._pack_work = kept * row_bytes, len(order) * (20 + data.d)
        self._screens = tile.screens(self.count, kept, self._rows, self.count, self.threads)

    def _own_screen(self, thread: int) -> screen_dense.DenseScreen:
        return self._screens(thread)

    def load(self, centers: Centers, changed: Array) -> None:
        self.team.run(
            screen_dense.pack_centers,
            self.count,
            centers.form,
            self.panels,
            changed,
            work=self._pack_work,
            scratch=lambda thread: self.scratch(thread)[:1],
            most=self.threads,
        )


def open_screen(data: Dataset, centers: Centers, order: Array, keep: bool) -> Screen:
    """Return the screen for the rows. With `keep`, they stay packed as far as the budget goes."""
    if isinstance(centers, TableCenters):
        return TableScreen(data, centers, keep)
    return TileScreen(data, order, centers.scale, keep)
