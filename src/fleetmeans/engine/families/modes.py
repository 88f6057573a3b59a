"""K-Modes and K-Prototypes (Huang, 1998), as a shard for the one driver, and their starts.

Prototypes are `Records` too: their modes' codes, and their means.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.fit.lloyd import Iteration, Run, best_run, iterate
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans_kernels.families.modes import Records, match_prototypes
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


def _take(records: Records, rows: Any) -> Records:
    return Records(records.codes[rows], records.numbers[rows])


def nearest_prototypes(
    records: Records, prototypes: Records, gamma: float, team: Team
) -> tuple[Array, Array]:
    """Return the rows' labels and their costs."""
    n, k = len(records.codes), len(prototypes.codes)
    padded = _take(prototypes, np.minimum(np.arange(round_up(k, LANES)), k - 1))
    panels = (
        np.ascontiguousarray(part.reshape(len(part) // LANES, LANES, part.shape[1]).swapaxes(1, 2))
        for part in padded
    )
    labels, costs = np.empty(n, np.int32), np.empty(n)
    work = tuning.MATCH_MODES(n, padded.codes.size + padded.numbers.size)
    team.run(match_prototypes, n, records, *panels, float(gamma), labels, costs, work=work)
    return labels, costs


class Table:
    """Rows to cluster, with what every run needs of them."""

    def __init__(
        self, records: Records, weights: Array | None, gamma: float | None, team: Team
    ) -> None:
        self.records, self.team, self.n = records, team, len(records.codes)
        self.weights = np.ones(self.n) if weights is None else weights
        #: The codes column by column, and the weight of each.
        self.columns = np.ascontiguousarray(records.codes.T)
        self.counts = [np.bincount(codes, self.weights) for codes in self.columns]
        #: The numbers column by column, with zeros in the gaps, and the rows' weights but there.
        present = ~np.isnan(records.numbers.T)
        self.numbers = np.ascontiguousarray(np.where(present, records.numbers.T, 0))
        self.known = np.ascontiguousarray(present * self.weights)
        totals = np.maximum(self.known.sum(axis=1), 1e-300)
        # About one of its own numbers, the mean of a constant column is exact.
        anchors = np.take_along_axis(self.numbers, self.known.argmax(axis=1)[:, None], axis=1)
        self.means = anchors[:, 0] + ((self.numbers - anchors) * self.known).sum(axis=1) / totals
        squares = (self.numbers - self.means[:, None]) ** 2
        deviations = np.sqrt((squares * self.known).sum(axis=1) / totals)
        #: The cost of a differing category: by default half a usual number's standard deviation.
        self.gamma = float(
            gamma if gamma is not None else deviations.mean() / 2 if deviations.any() else 1
        )

    def prototypes(self, rows: Any) -> Records:
        """Return some rows as prototypes, with the columns' means in their gaps."""
        codes, numbers = _take(self.records, rows)
        return Records(codes, np.where(np.isnan(numbers), self.means, numbers))

    def label(self, prototypes: Records) -> tuple[Array, Array]:
        """Return the rows' labels and their costs."""
        return nearest_prototypes(self.records, prototypes, self.gamma, self.team)

    def distinct_rows(self, k: int, pick: Callable[[Array], Any]) -> list[int]:
        """Return k rows. `pick` chooses each by the costs to those before; a copy's is zero."""
        rows, costs = list[int](), np.ones(self.n) * (self.weights > 0)
        while len(rows) < k:
            rows.append(int(pick(costs)) if costs.any() else rows[-1])
            new = self.label(self.prototypes(rows[-1:]))[1] * (self.weights > 0)
            costs = np.minimum(costs, new) if len(rows) > 1 else new
        return rows


def _draw(shares: Array, random_state: np.random.RandomState) -> int:
    ends = shares.cumsum()
    return int(ends.searchsorted((1 - random_state.random_sample()) * ends[-1]))


def cao_start(table: Table, k: int, random_state: np.random.RandomState | None) -> Records:
    """Return dense rows that are far apart (Cao, Liang and Bai, 2009). With a seed, draw such."""
    shares = (counts[codes] for counts, codes in zip(table.counts, table.columns, strict=True))
    density = sum(shares, np.zeros(table.n)) if table.counts else np.ones(table.n)

    def pick(costs: Array) -> int:
        scores = costs * density
        if random_state is not None:
            return _draw(scores * table.weights, random_state)
        best = np.flatnonzero(scores == scores.max())
        for codes in table.columns:  # so that the order of the rows decides no tie
            best = best[codes[best] == codes[best].min()]
        return int(best[0])

    return table.prototypes(table.distinct_rows(k, pick))


def huang_start(table: Table, k: int, random_state: np.random.RandomState) -> Records:
    """Return the rows nearest to prototypes whose values are each drawn from their own column."""

    def pick(costs: Array) -> Any:
        columns = len(table.columns) + len(table.means)
        codes, numbers = table.prototypes(
            [_draw(table.weights, random_state) for _ in range(columns)]
        )
        drawn = Records(codes.diagonal()[None], numbers[len(table.columns) :].diagonal()[None])
        return np.where(costs > 0, table.label(drawn)[1], np.inf).argmin()

    return table.prototypes(table.distinct_rows(k, pick))


def random_start(table: Table, k: int, random_state: np.random.RandomState) -> Records:
    """Return different rows at random."""
    return table.prototypes(
        table.distinct_rows(k, lambda costs: _draw((costs > 0) * table.weights, random_state))
    )


def _modes(codes: Array, values: int, labels: Array, weights: Array, old: Array) -> Array:
    """Return each cluster's heaviest code. Of equal ones, the old one or else the lowest."""
    k = len(old)
    if k * values <= 4 * len(codes):
        counts = np.bincount(labels * values + codes, weights, k * values).reshape(k, values)
    else:
        counts = sparse.csr_array((weights, (labels, codes)), (k, values))
    clusters, best = np.arange(k), counts.argmax(axis=1)
    kept = counts[clusters, old.clip(0, values - 1)] * (old < values) >= counts[clusters, best]
    return np.where(kept, old, best)


class PrototypeShard:
    """One run's state. `Shards` describes the methods."""

    idle_inertia = 0.0
    weights: Array

    def __init__(self, table: Table, start: Records) -> None:
        self._table, self._prototypes, self._k = table, start, len(start.codes)
        self._labels, self._costs, self.weights = np.full(table.n, -1), np.empty(0), np.empty(0)

    def run_ahead(self, most: int, ceiling: float) -> list[Iteration]:
        return []

    def spread(self) -> None:
        return None

    def assign(self) -> tuple[int, float]:
        old, (labels, self._costs) = self._labels, self._table.label(self._prototypes)
        self._labels = labels.astype(np.int64)
        self.weights = np.bincount(self._labels, self._table.weights, self._k)
        return int(np.count_nonzero(old != labels)), 0.0

    def refill(self) -> Refilled:
        """Put each empty cluster's prototype on the costliest row, and label again."""
        table = self._table
        result: Refilled = "full"
        while not self.weights.all() and (costs := self._costs * (table.weights > 0)).any():
            for part, row in zip(self._prototypes, table.prototypes(costs.argmax()), strict=True):
                part[self.weights.argmin()] = row
            self.assign()
            result = "lent"
        return result

    def update_centers(self) -> tuple[float, float]:
        table, old, k, labels = self._table, self._prototypes, self._k, self._labels
        new = self._prototypes = self.export()
        for f, (codes, counts) in enumerate(zip(table.columns, table.counts, strict=True)):
            new.codes[:, f] = _modes(codes, len(counts), labels, table.weights, old.codes[:, f])
        for numbers, known, means in zip(table.numbers, table.known, new.numbers.T, strict=True):
            # A sum about one of its own numbers loses no digits to an offset, or to far clusters.
            means[labels[known > 0]] = numbers[known > 0]
            sums = np.bincount(labels, (numbers - means[labels]) * known, k)
            means += sums / np.maximum(np.bincount(labels, known, k), 1e-300)
        shift = np.count_nonzero(new.codes != old.codes) + ((new.numbers - old.numbers) ** 2).sum()
        return float(shift), float((self._costs * table.weights).sum())

    def export(self) -> Any:
        return Records(*(part.copy() for part in self._prototypes))

    def finish(self, relabel: bool) -> Labeling:
        if relabel:
            self.assign()
            self.refill()
        inertias = np.bincount(self._labels, self._costs * self._table.weights, self._k)
        return Labeling(self._prototypes, self._labels.astype(np.int32), inertias, self.weights)


def fit_prototypes(table: Table, starts: Iterator[Records], max_iter: int) -> Run:
    """Return the best run. Its `centers` are `Records`."""
    return best_run(
        iterate(PrototypeShard(table, start), max_iter, Tolerance(0)) for start in starts
    )
