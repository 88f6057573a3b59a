"""The buffers behind each screen: packed rows, packed centers, and each thread's scratch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans_kernels.assign.panels import tile_int8
from fleetmeans_kernels.assign.panels.pack import LIST_PADDING, DenseScreen, FloatScreen, Int8Screen
from fleetmeans_kernels.assign.panels.tile_float32 import relative_error
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, load_table
from fleetmeans_kernels.assign.stand_ins import FACTS, WORDS
from fleetmeans_kernels.distance.margins import FAR, TINY, Panels, shrink_and_grow
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES, LINES_AHEAD, RUN, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array

#: The codes in a word.
CODES = {"int8": 4, "int16": 2}


def group_span(panels: int, most: float) -> int:
    """Return the fewest panels in a group that leave at `most` that many groups, or one."""
    return -(-panels // max(int(most), 1))


def new_panels(k: int, slots: int, scale: float, error: float, noise: float) -> Panels:
    """Return empty panels for k centers, and a screen whose estimate has this relative error."""
    center = np.arange(slots, dtype=np.int32)
    center[k:] = -1
    return Panels(
        center,
        aligned_zeros(slots, np.float32),
        np.full(slots, -FAR),
        np.full(1, TINY + noise * scale),
        scale,
        *shrink_and_grow(error),
    )


class PackedRows(NamedTuple):
    """Room for the stand-ins of the first `kept` rows, and after those for the threads' own."""

    words: Array
    facts: Array
    kept: int


def packed_width(d: int, screen: str) -> tuple[int, Any]:
    """Return the words in a packed vector of d features, and their type."""
    if screen == "float32":
        return d, np.float32
    return round_up(d, RUN if screen == "int8" else LANES) // CODES[screen], np.int32


def packed_rows(data: Dataset, screen: str, room: int, spare: int) -> PackedRows:
    """Return that for as many rows as fit in some bytes, one after another."""
    width, dtype = packed_width(data.d, screen)
    kept = min(data.n, room // (4 * (width + FACTS)))
    return PackedRows(
        aligned_zeros((kept + spare, width), dtype),
        np.zeros((kept + spare, FACTS), np.float32),
        kept,
    )


class Tile:
    """The sizes and the buffers of the int8 or the float32 tile."""

    def __init__(self, data: Dataset, screen: str) -> None:
        self.int8 = screen == "int8"
        self._data, self._dtype = data, np.int32 if self.int8 else np.float32
        #: 32-bit words in a packed row, and vectors in a panel.
        self.width = round_up(data.d, RUN) // 4 if self.int8 else data.d
        self.depth = self.width // WORDS * tile_int8.RUN_DEPTH if self.int8 else data.d
        self.error = 1.001 * cpu.QUICK_ROOT_ERROR + (0 if self.int8 else relative_error(data.d))

    def screens(
        self, panels: int, rows: int, pairs: int, threads: int, packed: PackedRows | None = None
    ) -> Callable[[int], DenseScreen]:
        """Allocate what the threads share, and return the maker of a thread's own screen.

        Without rows that are `packed`, none are kept.
        """
        packed = packed or packed_rows(
            self._data, "int8" if self.int8 else "float32", 0, threads * rows
        )
        kind = functools.partial(
            Int8Screen if self.int8 else FloatScreen,
            origin=self._data.origin,
            packed=packed.words,
            facts=packed.facts,
            panels=aligned_zeros((panels, self.depth, LANES), self._dtype),
            steps=np.zeros(panels * LANES, np.float32),
            kept=packed.kept,
        )
        d = self._data.d
        return lambda thread: kind(
            spare=packed.kept + thread * rows,
            centered=aligned_zeros((1, round_up(d, RUN)), np.float32),
            listed=np.zeros(pairs + LIST_PADDING, np.int64),
            sums=aligned_zeros((rows + TILE_ROWS, LANES), self._dtype),
        )


class TableScreen:
    """The screen for sparse rows. The table is its own packed form."""

    def __init__(self, data: Dataset, centers: SparseCenters, room: int, rows: int) -> None:
        """A thread can list all panels for `rows` rows. Rows stay packed in `room` bytes."""
        self.count, self._rows = -(-centers.k // LANES), rows
        self.panels = new_panels(centers.k, self.count * LANES, centers.scale, 0, data.noise)
        #: Estimated nanoseconds to screen every row against every panel.
        self.work = tuning.SPARSE_TILE(data.n * (self.count + 3), data.width)
        self._noise, self._layout = self.panels.noise[0], centers.form.start
        ends = np.cumsum(data.lengths()) if room else np.empty(0, np.int64)
        entry_bytes = centers.form.start.itemsize + 4
        sizes = ends * entry_bytes + 16 * np.arange(len(ends))
        kept = int(sizes.searchsorted(room))
        starts, self._spare = np.concatenate([[0], ends[:kept]]), 2 * data.layout.longest + LANES
        size = int(starts[-1]) + data.team.threads_for(self.work) * self._spare
        self.nbytes = size * entry_bytes + 16 * kept
        self._shared = SparseScreen(
            starts=starts,
            place=np.empty(size + LINES_AHEAD, centers.form.start.dtype),
            value=np.empty(size, np.float32),
            common=np.zeros(kept, np.int32),
            square=np.empty(kept, np.float32),
            spare=int(starts[-1]),
            factor=np.zeros(self.count * LANES, np.float32),
            listed=np.empty(0, np.int32),
            dots=np.empty(0, np.float32),
            shared=np.empty(0, np.int64),
        )

    def own(self, thread: int) -> SparseScreen:
        """Return a new screen for a thread."""
        return self._shared._replace(
            spare=self._shared.spare + thread * self._spare,
            listed=np.empty(max(self._rows, 1024 // self.count) * self.count, np.int32),
            dots=aligned_zeros(self.count * LANES, np.float32),
            shared=np.empty(self.count, np.int64),
        )

    def loading(self, centers: SparseCenters) -> Array:
        """Return the job that brings the panels up to date with the centers."""
        if centers.form.start is not self._layout:  # the packed places are another table's
            self._shared.common[:], self._layout = 0, centers.form.start
        return load_table.job(self._shared, centers.form, self.panels, centers.k, self._noise)
