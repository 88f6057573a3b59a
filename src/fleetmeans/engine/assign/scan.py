"""A scan labels all rows once, and keeps its buffers between passes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array


@dataclass
class WorkCounts:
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

    def run(self, data: Dataset, centers: Centers, labels: Array, effort: WorkCounts) -> bool:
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
