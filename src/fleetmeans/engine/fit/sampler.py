"""Random rows, in proportion to their weights."""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.seed.draw import as_row_numbers
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.draw import search_ends


class Sampler:
    """Draws rows in proportion to their weights, at a cost that follows the draw's size."""

    def __init__(self, data: Dataset, random_state: np.random.RandomState) -> None:
        self.data = data
        self._random_state = random_state
        #: The running sum of the weights, scaled; or None if all rows weigh the same.
        self._ends = None
        if data.weights is not None:
            self._ends = data.weights / data.weights.max()
            np.cumsum(self._ends, out=self._ends)

    def draw(self, size: int) -> Array:
        """Return the numbers of `size` random rows, with repeats."""
        if self._ends is None:
            return self._random_state.randint(0, self.data.n, size, np.int64)
        targets = (1 - self._random_state.random_sample(size)) * self._ends[-1]
        rows = np.empty(size, np.int64)
        # This writes `self._ends.searchsorted(targets)` to `rows`, on several threads.
        self.data.team.run(
            search_ends, size, self._ends, targets, rows, work=tuning.DRAW_ROWS(size)
        )
        return rows

    def shuffled(self) -> Array:
        """Return the numbers of all rows, in a random order."""
        return as_row_numbers(self._random_state.permutation(self.data.n))

    def sample(self, size: int, least: int) -> Dataset:
        """Return a sample of `size` draws, in which a row's weight is how often it was drawn.

        All rows of positive weight (the `members`) are returned instead, with their own weights, if
        they are at most `size`, or if fewer than `least` different rows were drawn.
        """
        if size < self.data.members:
            rows, counts = np.unique(self.draw(size), return_counts=True)
            if len(rows) >= least:
                return self.data.select(rows, counts.astype(np.float64))
        return self.data.positive()
