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
from fleetmeans_kernels.assign.sparse.dots import LINES
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, load_table
from fleetmeans_kernels.assign.stand_ins import FACTS, WORDS
from fleetmeans_kernels.distance.margins import FAR, TINY, Panels, shrink_and_grow
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES, RUN, TILE_ROWS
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

    def __init__(self, data: Dataset, centers: SparseCenters) -> None:
        self._longest = data.layout.longest
        self.slots = slots = round_up(centers.k, LANES)
        self.panels = new_panels(centers.k, slots, centers.scale, 0, data.noise)
        #: Estimated nanoseconds to screen every row against every panel.
        self.work = tuning.SPARSE_TILE(data.n * (slots // LANES + 3), data.width)
        self._noise, self._facts = self.panels.noise[0], aligned_zeros((2, slots), np.float32)
        self._first = self.own()

    def own(self) -> SparseScreen:
        """Return a new screen for a thread."""
        size = self._longest + 2 * LINES
        return SparseScreen(
            self._facts[0],
            self._facts[1],
            longest=self._longest,
            place=np.empty(size, np.int64),
            value=np.empty(size, np.float32),
            dots=aligned_zeros(round_up(self.slots, 4 * LANES), np.float32),
            shared=np.empty(self.slots // LANES, np.int64),
        )

    def loading(self, centers: SparseCenters) -> Array:
        """Return the job that brings the panels up to date with the centers."""
        return load_table.job(self._first, centers.form, self.panels, centers.k, self._noise)
