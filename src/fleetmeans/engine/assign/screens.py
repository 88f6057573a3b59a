"""The buffers of the screen for sparse rows."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans_kernels.assign.sparse.dots import LINES
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, load_table
from fleetmeans_kernels.distance.margins import FAR, Panels
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.job import BoundJob


class TableScreen:
    """The screen for sparse rows. It reads the centers' term table, and needs no packed copy."""

    def __init__(self, data: Dataset, centers: SparseCenters) -> None:
        self._longest = data.layout.longest  # the most entries in a row
        slots = round_up(centers.k, LANES)
        #: The number of centers, rounded up to whole panels.
        self.slots = slots
        #: Each center's scaled |c|^2, and the `error` that is taken off its lower bounds. The
        #: hugely negative error stays in the padding, which so never wins. `noise` is the margin
        #: for the reference's rounding.
        self.panels = Panels(
            square=aligned_zeros(slots, np.float32),
            error=np.full(slots, -FAR),
            noise=np.full(1, data.screen_noise(centers.scale)),
            scale=centers.scale,
        )
        #: Estimated nanoseconds to screen every row against every panel. Reading a row counts as
        #: SPARSE_ROW_PANELS more panels, and `data.width` is the entries in an average row.
        self.work = tuning.SPARSE_TILE(
            data.n * (slots // LANES + tuning.SPARSE_ROW_PANELS), data.width
        )
        self._noise = self.panels.noise[0]  # as it is before `loading` overwrites it
        #: For each center, the factor that turns a dot product with the table into -2 x.c, and
        #: float16's error in that. `loading` writes them through `_first`, and all threads share
        #: them.
        self._facts = aligned_zeros((2, slots), np.float32)
        self._first = self.own()

    def own(self) -> SparseScreen:
        """Return a new `SparseScreen` with a thread's own scratch.

        `start` and `value` are for one row's terms, with spare room since the kernel adds `LINES`
        lines at a time. `dots` gets the row's dot products, four panels at a time, and `shared` a
        mask for each panel of the centers that may share a term with the row.
        """
        size = self._longest + 2 * LINES
        return SparseScreen(
            self._facts[0],
            self._facts[1],
            longest=self._longest,
            start=aligned_empty(size, np.int64),
            value=aligned_empty(size, np.float32),
            dots=aligned_zeros(round_up(self.slots, 4 * LANES), np.float32),
            shared=aligned_empty(self.slots // LANES, np.int64),
        )

    def loading(self, centers: SparseCenters) -> BoundJob:
        """Return the job that brings the panels up to date with the centers."""
        return load_table.job(self._first, centers.form, self.panels, centers.k, self._noise)
