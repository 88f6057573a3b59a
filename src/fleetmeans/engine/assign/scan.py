"""What all scans have in common. A scan labels every row, and keeps its buffers between passes."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class Pass(NamedTuple):
    """What a scan counts in one pass over the rows."""

    screened: int  # distances bounded by a screen, or computed outright
    rechecked: int  # distances that a screen left open
    gave_up: int  # threads that found the screen to separate too little. The labels are then void


class Scan(ABC):
    """The jobs of a pass with their buffers, made from `(data, centers, plan)`."""

    #: If the plan asks for them and the scan has them, the squared distances of the last pass to
    #: the nearest centers: exact for dense rows, and within one part in 10,000 for sparse ones.
    estimates: Array = np.empty(0)

    @abstractmethod
    def bind(self, data: Dataset, centers: Any, labels: Array) -> list[BoundJob]:
        """Return the bound jobs that bring the labels up to date, as often as they are run.

        Together they count a `Pass`.
        """

    def forget(self) -> None:  # noqa: B027
        """Drop what is known of the rows' distances, for centers that start elsewhere."""
