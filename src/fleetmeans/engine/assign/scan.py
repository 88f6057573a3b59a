"""What all scans have in common. A scan labels every row, and keeps its buffers between passes."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.runtime.jit import Array


class Pass(NamedTuple):
    """What a scan's kernel counts in one pass over the rows."""

    screened: int  # distances bounded by a screen, or computed outright
    rechecked: int  # distances that a screen left open
    gave_up: int  # threads that found the screen to separate too little. The labels are then void


class Scan(ABC):
    """One assignment kernel with its buffers, made from `(data, centers, plan)`."""

    #: The kernel takes a queue, rows, centers, labels, what `prepare` gives and its scratch.
    job: Job
    #: If the plan asks for them and the screen has them, the squared distances of the last pass to
    #: the nearest centers, within one part in 10,000. Otherwise it is empty.
    estimates: Array = np.empty(0)

    @abstractmethod
    def prepare(self, data: Dataset, centers: Any) -> tuple[Any, ...]:
        """Catch up with the centers, and return the arguments that the threads share."""

    def run(self, data: Dataset, centers: Centers, labels: Array, share: float = 1.0) -> Pass:
        """Bring the labels up to date. About this `share` of the distances will be needed."""
        args = data.rows, centers.form, labels, *self.prepare(data, centers)
        return Pass(*self.job.run(*args, expected=self.job.work * (0.05 + 0.95 * share)))
