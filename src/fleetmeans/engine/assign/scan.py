"""What all scans have in common. A scan labels every row, and keeps its buffers between passes."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob


class Scan(ABC):
    """The jobs of a pass with their buffers, made from `(data, centers, plan)`."""

    #: If the plan asks for them and the scan has them, the squared distances of the last pass to
    #: the nearest centers: exact for dense rows, and within one part in 10,000 for sparse ones.
    estimates: Array = np.empty(0)

    #: Whether a pass gives up on values that are out of range, so that the rows need no check.
    checks_rows = False

    @abstractmethod
    def bind(self, data: Dataset, centers: Any, labels: Array) -> list[BoundJob]:
        """Return the bound jobs of one pass. Whenever they run in order, they update `labels`.

        A *bound* job has its arguments. The last job's three counts are the distances screened,
        those rechecked, and whether the scan gave up, in which case the labels are void.
        """

    def forget(self) -> None:
        """Drop any bounds on the rows' distances, before a run that starts from other centers."""
