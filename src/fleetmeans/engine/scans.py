"""A scan labels all rows once, and keeps its buffers between passes. These are the two simplest."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fleetmeans.engine.centers import Centers
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.memory import aligned_zeros, round_up
from fleetmeans.engine.screens import how_many_kept
from fleetmeans_kernels import assign_direct, assign_narrow
from fleetmeans_kernels.compiler import Array
from fleetmeans_kernels.cpu import LANES, TILE_ROWS
from fleetmeans_kernels.screen import TINY

#: Each center that is measured roughly takes a thread 4 kB.
ROUGH_CENTERS = 32


@dataclass
class Effort:
    """Counts of work, which have no noise."""

    screened: int = 0  # distances bounded by a screen, or computed outright
    rechecked: int = 0  # distances that a screen left open


class Scan(ABC):
    """One assignment kernel with its buffers."""

    #: Takes a queue, rows, centers, labels, what `prepare` gives and what `scratch` gives.
    kernel: ClassVar[Any]
    #: The rows in one item of its queue.
    item_rows: ClassVar[int] = 1

    def __init__(self, work: float, threads: int | None = None) -> None:
        """Take the estimated nanoseconds of a pass that prunes nothing, and the most threads."""
        self._threads = threads
        self._work, self._scratch = work, dict[int, tuple[Any, ...]]()
        #: The share of all distances that the last pass screened.
        self._share = 1.0

    @abstractmethod
    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        """Catch up with the centers, and return the arguments that the threads share."""

    @abstractmethod
    def _new_scratch(self, thread: int) -> tuple[Any, ...]: ...

    def items(self, data: Dataset) -> int:
        """Return the length of the kernel's queue."""
        return -(-data.n // self.item_rows)

    def scratch(self, thread: int) -> tuple[Any, ...]:
        """Return a thread's own arguments."""
        # Not `Scratches`: its hold on this scan would be a cycle, which keeps the buffers alive.
        if thread not in self._scratch:
            self._scratch[thread] = self._new_scratch(thread)
        return self._scratch[thread]

    def run(self, data: Dataset, centers: Centers, labels: Array, effort: Effort) -> bool:
        """Bring the labels up to date, or return False if the screen separates too little."""
        args = data.rows, centers.form, labels, *self.prepare(data, centers)
        results = data.team.run(
            self.kernel,
            self.items(data),
            *args,
            work=self._work,
            expected=self._work * (0.05 + 0.95 * self._share),
            scratch=self.scratch,
            most=self._threads,
        )
        screened, rechecked, gave_up = (
            results[0] if len(results) == 1 else map(sum, zip(*results, strict=True))
        )
        effort.screened += screened
        effort.rechecked += rechecked
        self._share = min(screened / (data.n * centers.k), 1.0)
        return not gave_up


def is_rough(data: Dataset, centers: Centers) -> bool:
    """Tell whether a direct scan would try quicker sums before the reference."""
    return not data.cosine and data.d >= LANES and centers.k <= ROUGH_CENTERS


class DirectScan(Scan):
    """The reference distance to every center, for all rows or for those that may have moved."""

    kernel = staticmethod(assign_direct.assign_direct)

    def __init__(self, data: Dataset, centers: Centers, prune: bool) -> None:
        super().__init__(data.n * centers.k * (4 + data.d / 10))
        self._due, self._prune = aligned_zeros(data.n, np.float64), prune
        self._rough_centers = centers.k if is_rough(data, centers) else 0

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        return self._due, centers.clock if self._prune else np.inf, data.noise

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        rows, k = assign_direct.BATCH_ROWS, self._rough_centers
        label, lead = np.zeros(rows, np.int32), np.zeros(rows, np.float32)
        lanes, squares = (
            aligned_zeros((k, rows, LANES), np.float32),
            np.zeros((k, rows), np.float32),
        )
        return (assign_direct.Batch(np.empty(rows, np.int64), lanes, squares, label, lead),)


class NarrowScan(Scan):
    """Every center for every row, with lanes across rows."""

    kernel, item_rows = staticmethod(assign_narrow.assign_narrow), LANES

    def __init__(self, data: Dataset, centers: Centers, keep: bool) -> None:
        super().__init__(data.n * (1 + data.d / 2 + centers.k * (data.d + 6) / 100))
        depth, threads = data.d + 1, data.team.threads_for(self._work)
        self._kept = how_many_kept(data, -(-data.n // LANES), 4 * LANES * depth) if keep else 0
        self._slots, self._depth = round_up(centers.k, TILE_ROWS), depth
        self._screen = functools.partial(
            assign_narrow.NarrowScreen,
            data.origin,
            centers.scale,
            TINY + data.noise * centers.scale,
            aligned_zeros((self._kept + threads, depth, LANES), np.float32),
            np.zeros(self._kept, np.uint8),
        )

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        return ()

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        centers, scores = (
            aligned_zeros((self._slots, n), np.float32) for n in (self._depth, LANES)
        )
        return (self._screen(self._kept + thread, centers, scores),)
