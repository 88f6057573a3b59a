"""The scan that reads the rows as they are."""

from typing import Any

import numpy as np

from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros
from fleetmeans_kernels.assign.direct import BATCH_ROWS, Batch, assign_direct
from fleetmeans_kernels.runtime.cpu import LANES

#: Each center that is measured roughly takes a thread 4 kB.
ROUGH_CENTERS = 32


def is_rough(data: Dataset, centers: Centers) -> bool:
    """Tell whether a direct scan would try quicker sums before the reference."""
    return not data.cosine and data.d >= LANES and centers.k <= ROUGH_CENTERS


class DirectScan(Scan):
    """The reference distance to every center, for all rows or for those that may have moved."""

    kernel = staticmethod(assign_direct)

    def __init__(self, data: Dataset, centers: Centers, prune: bool) -> None:
        super().__init__(data.n * centers.k * (4 + data.d / 10))
        self._due, self._prune = aligned_zeros(data.n, np.float64), prune
        self._rough_centers = centers.k if is_rough(data, centers) else 0

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        return self._due, centers.clock if self._prune else np.inf, data.noise

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        rows, k = BATCH_ROWS, self._rough_centers
        label, lead = np.zeros(rows, np.int32), np.zeros(rows, np.float32)
        lanes, squares = (
            aligned_zeros((k, rows, LANES), np.float32),
            np.zeros((k, rows), np.float32),
        )
        return (Batch(np.empty(rows, np.int64), lanes, squares, label, lead),)
