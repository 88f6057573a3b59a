"""Drawing rows by their cost at the rows that were drawn before, under any distance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.parts.space import Uniforms
from fleetmeans_kernels.runtime.jit import Array


def draw_rows(ends: Array, random_state: Uniforms, size: int = 1) -> Array:
    """Draw `size` row numbers in proportion to the rows' shares, whose running sum is `ends`."""
    return ends.searchsorted((1 - random_state.random_sample(size)) * ends[-1])


def rows_apart(
    k: int, first_costs: Array, pick: Callable[[Array], Any], costs_at: Callable[[int], Array]
) -> list[int]:
    """Return the numbers of k rows, or of fewer once every row costs nothing at one of them.

    `pick` chooses each one, given every row's least cost at the rows that were chosen before. It
    gets `first_costs` for the first. `costs_at(i)` returns a new array with every row's cost if
    row i is its center.
    """
    rows: list[int] = []
    costs = first_costs
    while len(rows) < k and costs.any():
        rows.append(int(pick(costs)))
        if len(rows) == k:  # the costs at the last row are not needed
            break
        new_costs = costs_at(rows[-1])
        if len(rows) > 1:  # `first_costs` are not costs at any chosen row
            np.minimum(costs, new_costs, out=new_costs)
        costs = new_costs
    return rows


class PlainSeeding:
    """k-means++ with one candidate for each seed, for a space that has no kernels for it."""

    def __init__(self, data: Dataset, k: int) -> None:
        self._data = data
        self._k = k

    def _weighted_costs_at(self, row: int) -> Array:
        """Return each row's weight times its cost, if the given row is its center."""
        data = self._data
        center = data.space.place(data.take(np.array([row])))
        return data.weighted(data.space.own_distances(center, np.zeros(data.n, np.int32)))

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return k row numbers, repeating the last if fewer rows differ. `observer` is unused."""

        def draw(costs: Array) -> int:
            return int(draw_rows(costs.cumsum(), random_state)[0])

        weights = self._data.weighted(np.ones(self._data.n))
        rows = rows_apart(self._k, weights, draw, self._weighted_costs_at)
        return np.pad(rows, (0, self._k - len(rows)), mode="edge")


def as_row_numbers(drawn: Array) -> Array:
    """Return integers from a `RandomState` as the int64 that kernels take. Windows gives int32."""
    return drawn.astype(np.int64, copy=False)
