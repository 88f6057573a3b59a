"""Random rows, in proportion to their weights."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.draw import search_ends


class Sampler:
    """Draws rows in proportion to their weights, at a cost that follows the draw's size."""

    def __init__(self, data: Dataset, random_state: np.random.RandomState) -> None:
        self.data = data
        self._random_state = random_state
        self._ends = None
        if data.weights is not None:
            self._ends = data.weights / data.weights.max()
            np.cumsum(self._ends, out=self._ends)

    def draw(self, size: int) -> Array:
        """Return the numbers of that many rows, with repeats."""
        if self._ends is None:
            return self._random_state.randint(0, self.data.n, size)
        targets = (1 - self._random_state.random_sample(size)) * self._ends[-1]
        rows = np.empty(size, np.int64)
        self.data.team.run(
            search_ends, size, self._ends, targets, rows, work=tuning.DRAW_ROWS(size)
        )
        return rows

    def shuffled(self) -> Array:
        """Return the numbers of all rows, in a random order."""
        return self._random_state.permutation(self.data.n)

    def sample(self, size: int, least: int) -> Dataset:
        """Return a weighted sample that stands for the rows, with at `least` that many rows."""
        if size < self.data.members:
            rows, counts = np.unique(self.draw(size), return_counts=True)
            if len(rows) >= least:
                return self.data.select(rows, counts.astype(np.float64))
        return self.data.positive()
