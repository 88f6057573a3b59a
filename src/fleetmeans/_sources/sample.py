"""A uniform sample of rows that pass by once, and whose number need not be known.

Each row gets a random *key*, and the sample is the rows with the least keys. A row's key depends
only on the seed and on its number, so the sample does not depend on how the rows are cut.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans_kernels.runtime.jit import Array

#: The candidates are thinned out once there are this many times as many as are wanted.
MOST_CANDIDATES = 1.5


class Drawn(NamedTuple):
    """Some rows in their order, with their numbers among all rows and their keys."""

    matrix: Matrix
    numbers: Array
    keys: Array

    def at(self, positions: Array) -> "Drawn":
        """Return a copy of the rows at some positions."""
        return Drawn(*(field[positions] for field in self))


def _least(keys: Array, count: int) -> Array:
    """Return the positions of the `count` least keys, in rising order, or all positions."""
    if len(keys) <= count:
        return np.arange(len(keys))
    return np.sort(np.argpartition(keys, count - 1)[:count])


class Sample:
    """Draws up to `size` different rows. It holds at most about twice as many at any time."""

    def __init__(self, size: int, seed: int) -> None:
        self.size = size
        self._generator = np.random.default_rng(seed)
        self._candidates = list[Drawn]()
        self._count = 0  # of the candidates' rows
        #: No row with a greater key can be in the sample.
        self._limit = np.inf
        #: The rows that have been offered.
        self.seen = 0

    def offer(self, matrix: Matrix, weights: Array | None) -> None:
        """Copy those of the next rows that may be drawn. Rows of weight zero are drawn last."""
        keys = self._generator.random(matrix.shape[0])
        if weights is not None:
            keys[weights == 0] += 1
        below = np.flatnonzero(keys < self._limit)
        picks = below[_least(keys[below], self.size)]
        self._candidates.append(Drawn(matrix[picks], self.seen + picks, keys[picks]))
        self._count += len(picks)
        self.seen += len(keys)
        if self._count > MOST_CANDIDATES * self.size:
            self._thin()

    def _thin(self) -> None:
        """Drop all candidates but the `size` with the least keys, and join those into one."""
        parts = self._candidates
        if len(parts) == 1:
            return
        keys = np.concatenate([part.keys for part in parts])
        kept = _least(keys, self.size)
        is_kept = np.zeros(len(keys), bool)
        is_kept[kept] = True
        ends = np.cumsum([len(part.keys) for part in parts])
        for at, flags in enumerate(np.split(is_kept, ends[:-1])):
            if not flags.all():
                parts[at] = parts[at].at(np.flatnonzero(flags))
        matrix = stack_rows([part.matrix for part in parts])
        numbers = np.concatenate([part.numbers for part in parts])
        self._candidates = [Drawn(matrix, numbers, keys[kept])]
        self._count = len(kept)
        if self._count == self.size:
            self._limit = keys[kept].max()

    def drawn(self) -> Drawn:
        """Return the sample of all rows so far."""
        self._thin()
        return self._candidates[0]

    def offer_numbers(self, n: int, weights: Array | None) -> None:
        """Do what `offer` does for n rows of which only the drawn numbers are wanted."""
        self.offer(np.empty((n, 0)), weights)
