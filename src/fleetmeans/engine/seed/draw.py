"""Drawing rows by their cost at the rows that were drawn before, under any distance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.parts.space import Uniforms
from fleetmeans_kernels.runtime.jit import Array


def draw_rows(ends: Array, random_state: Uniforms, size: int = 1) -> Array:
    """Draw so many rows in proportion to some shares, given the running sum of the shares."""
    return ends.searchsorted((1 - random_state.random_sample(size)) * ends[-1])


def rows_apart(
    k: int, first_costs: Array, pick: Callable[[Array], Any], costs_at: Callable[[int], Array]
) -> list[int]:
    """Return k rows, or fewer if every row then costs nothing.

    `pick` chooses each one, given every row's least cost at the rows that were chosen before. It
    gets `first_costs` for the first. `costs_at` gives every row's cost at one row.
    """
    rows: list[int] = []
    costs = first_costs
    while len(rows) < k and costs.any():
        rows.append(int(pick(costs)))
        new = costs_at(rows[-1])
        costs = np.minimum(costs, new, out=new) if len(rows) > 1 else new
    return rows


class PlainSeeding:
    """k-means++ with one candidate for each seed, for a space that has no kernels for it."""

    def __init__(self, data: Dataset, k: int) -> None:
        self._data = data
        self._k = k

    def _weighted_costs_at(self, row: int) -> Array:
        data = self._data
        center = data.space.place(data.take(np.array([row])))
        return data.weighted(data.space.own_distances(center, np.zeros(data.n, np.int32)))

    def pick(self, random_state: Uniforms, observer: Observer = SILENT) -> Array:
        """Return the numbers of k rows. If fewer differ, the last is repeated."""

        def draw(costs: Array) -> int:
            return int(draw_rows(costs.cumsum(), random_state)[0])

        weights = self._data.weighted(np.ones(self._data.n))
        rows = rows_apart(self._k, weights, draw, self._weighted_costs_at)
        return np.pad(rows, (0, self._k - len(rows)), mode="edge")
