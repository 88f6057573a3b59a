"""K-Modes and K-Prototypes (Huang, 1998), as a shard for the one driver, and their starts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import ALL_ONES
from fleetmeans.engine.fit.lloyd import Run, Shards, best_run, iterate
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.runtime.buffers import round_up
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.refill import Labeling, Refilled
from fleetmeans_kernels.data.groups import sort_by_cluster
from fleetmeans_kernels.families.modes import (
    Members,
    Prototypes,
    Records,
    Tally,
    match_prototypes,
    move_prototypes,
)
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array

#: A table is *lopsided* if a usual column's commonest code has more than this share of the weight.
LOPSIDED = 0.6
#: A number is a fill value if it is this many times as far from its column's median as most are.
FILL_GAPS = 1000
#: Numbers of a column that tell how far most are.
USUAL_SAMPLE = 1000


def _panels(part: Array) -> Array:
    """Return the modes or the means in panels, padded with copies of the last prototype."""
    padded = part[np.minimum(np.arange(round_up(len(part), LANES)), len(part) - 1)]
    return padded.reshape(len(padded) // LANES, LANES, part.shape[1]).swapaxes(1, 2).copy()


def nearest_prototypes(
    records: Records, prototypes: Prototypes, gamma: float, team: Team
) -> tuple[Array, Array]:
    """Return the rows' labels and their costs."""
    n = len(records.codes)
    widths = (records.codes.shape[1], len(records.numeric))
    if widths != tuple(part.shape[1] for part in prototypes):
        raise ValueError("X has other categorical and numeric columns than the model's centers.")
    modes, means = map(_panels, prototypes)
    labels = np.empty(n, np.int32)
    costs = np.empty(n)
    work = tuning.MATCH_MODES(n, modes.size + means.size)
    team.run(match_prototypes, n, records, modes, means, float(gamma), labels, costs, work=work)
    return labels, costs


def _usual_numbers(column: Array) -> Array:
    """Flag the numbers of a column that are neither gaps nor fill values."""
    sample = column[:: 1 + len(column) // USUAL_SAMPLE].astype(np.float64)
    if len(sample := sample[~np.isnan(sample)]):
        middle = np.median(sample)
        if (gaps := np.abs(sample - middle)).any():
            reach = FILL_GAPS * np.quantile(gaps[gaps > 0], 0.75, method="lower")
            return (column >= middle - reach) & (column <= middle + reach)
    return ~np.isnan(column)


def _mean_and_deviation(column: Array, weights: Array | None) -> tuple[float, float]:
    """Return a column's weighted mean and standard deviation, without its gaps and fill values."""
    is_counted = _usual_numbers(column)
    if weights is not None:
        is_counted &= weights > 0
        weights = weights[is_counted]
    if not is_counted.any():
        return 0.0, 0.0
    gaps = column[is_counted].astype(np.float64, copy=False)
    anchor = float(gaps[0])  # about one of its own numbers, the mean of a constant column is exact
    gaps -= anchor
    step = np.average(gaps, weights=weights)
    gaps -= step
    return anchor + step, np.sqrt(np.average(np.square(gaps, out=gaps), weights=weights))


class Table:
    """Rows to cluster, with what every run needs of them."""

    def __init__(
        self, records: Records, weights: Array | None, gamma: float | None, team: Team
    ) -> None:
        self.records = records
        self.weights = weights
        self.team = team
        self.n = len(records.codes)
        #: For each categorical column, the weight of each code.
        self.counts = [np.bincount(codes, weights) for codes in records.codes.T]
        figures = [_mean_and_deviation(records.numbers[:, f], weights) for f in records.numeric]
        self.means, deviations = np.reshape(figures, (-1, 2)).T
        if gamma is None:
            gamma = deviations.mean() / 2 if deviations.any() else 1
        #: The cost of a differing category: by default half a usual number's standard deviation.
        self.gamma = float(gamma)

    @property
    def is_lopsided(self) -> bool:
        """Whether most values are their column's commonest one, as in sparse yes-or-no columns."""
        return bool(np.mean([counts.max() / counts.sum() for counts in self.counts]) > LOPSIDED)

    def weighted(self, values: Array) -> Array:
        """Return a value for each row times the row's weight."""
        return values if self.weights is None else values * self.weights

    def without_weightless(self, costs: Array) -> Array:
        """Set the costs of the rows of weight zero to zero, in place."""
        if self.weights is not None:
            costs[self.weights == 0] = 0
        return costs

    def prototypes(self, rows: Any) -> Prototypes:
        """Return some rows as prototypes, with the columns' means in their gaps."""
        numbers = self.records.numbers[rows][:, self.records.numeric]
        means = np.ascontiguousarray(np.where(np.isnan(numbers), self.means, numbers))
        return Prototypes(self.records.codes[rows].astype(np.int32), means)

    def label(self, prototypes: Prototypes) -> tuple[Array, Array]:
        """Return the rows' labels and their costs."""
        return nearest_prototypes(self.records, prototypes, self.gamma, self.team)

    def distinct_rows(self, k: int, pick: Callable[[Array], Any]) -> Prototypes:
        """Return k rows. `pick` chooses each by the costs to those before; a copy's is zero."""
        rows = list[int]()
        costs = self.without_weightless(np.ones(self.n))
        while len(rows) < k and costs.any():
            rows.append(int(pick(costs)))
            new = self.without_weightless(self.label(self.prototypes(rows[-1:]))[1])
            costs = np.minimum(costs, new, out=new) if len(rows) > 1 else new
        return self.prototypes(rows + rows[-1:] * (k - len(rows)))


def _draw(ends: Array, random_state: np.random.RandomState, size: int | None = None) -> Any:
    """Draw rows in proportion to some shares, given the running sum of those."""
    return ends.searchsorted((1 - random_state.random_sample(size)) * ends[-1])


def cao_start(table: Table, k: int, random_state: np.random.RandomState | None) -> Prototypes:
    """Return dense rows that are far apart (Cao, Liang and Bai, 2009). With a seed, draw such."""
    columns = table.records.codes.T
    density = np.zeros(table.n) if table.counts else np.ones(table.n)
    for counts, codes in zip(table.counts, columns, strict=True):
        density += counts[codes]

    def pick(costs: Array) -> int:
        scores = costs * density
        if random_state is not None:
            return _draw(np.cumsum(table.weighted(scores), out=scores), random_state)
        best = np.flatnonzero(scores == scores.max())
        for codes in columns if len(best) > 1 else ():  # so that the rows' order decides no tie
            best = best[codes[best] == codes[best].min()]
        return int(best[0])

    return table.distinct_rows(k, pick)


def huang_start(table: Table, k: int, random_state: np.random.RandomState) -> Prototypes:
    """Return the rows nearest to prototypes whose values are each drawn from their own column."""
    coded = len(table.counts)
    ends = table.weighted(np.ones(table.n)).cumsum()

    def pick(costs: Array) -> Any:
        rows = _draw(ends, random_state, coded + len(table.means))
        modes = table.records.codes[rows[:coded], np.arange(coded)].astype(np.int32)
        numbers = table.records.numbers[rows[coded:], table.records.numeric]
        means = np.where(np.isnan(numbers), table.means, numbers)
        gaps = table.label(Prototypes(modes[None], means[None]))[1]
        gaps[costs == 0] = np.inf
        return gaps.argmin()

    return table.distinct_rows(k, pick)


def random_start(table: Table, k: int, random_state: np.random.RandomState) -> Prototypes:
    """Return different rows at random."""
    return table.distinct_rows(
        k, lambda costs: _draw(table.weighted(costs > 0).cumsum(), random_state)
    )


class PrototypeShard(Shards):
    """One run's state. `Shards` describes the methods."""

    idle_inertia = 0.0

    def __init__(self, table: Table, start: Prototypes) -> None:
        self._table = table
        self._prototypes = start
        self._k = len(start.modes)
        self._labels = np.full(table.n, -1, np.int32)
        self._costs = np.empty(0)
        self._weights: Array = np.empty(0)

    @property
    def weights(self) -> Array:
        return self._weights

    def assign(self) -> tuple[int, float]:
        old = self._labels
        self._labels, self._costs = self._table.label(self._prototypes)
        self._weights = np.bincount(self._labels, self._table.weights, self._k)
        return int(np.count_nonzero(old != self._labels)), 0.0

    def refill(self) -> Refilled:
        """Put each empty cluster's prototype on the costliest row, and label again."""
        table = self._table
        result: Refilled = "full"
        while not self.weights.all() and table.without_weightless(self._costs).any():
            costliest = table.prototypes([self._costs.argmax()])
            for part, row in zip(self._prototypes, costliest, strict=True):
                part[self.weights.argmin()] = row[0]
            self.assign()
            result = "lent"
        return result

    def update_centers(self) -> tuple[float, float]:
        table = self._table
        old = self._prototypes
        new = self._prototypes = self.export()
        weights = ALL_ONES if table.weights is None else table.weights
        members = Members(np.empty(table.n, np.int64), np.empty(self._k, np.int64), weights)
        sort_by_cluster(self._labels, members.ends, members.order, np.empty(0, np.int32))
        offsets = np.cumsum([0, *map(len, table.counts)])
        slots = int(offsets[-1])
        coded = len(table.counts)
        table.team.run(
            move_prototypes,
            self._k,
            *(table.records, members, new, offsets),
            work=tuning.MOVE_MODES(table.n, len(table.counts) + len(table.means)),
            scratch=lambda _: (
                Tally(np.zeros(slots), np.empty(coded), np.empty(coded, np.int64)),
                np.empty((2, len(table.means))),
            ),
            most=1 + 4 * tuning.SLAB_VALUES // (1 + slots),
        )
        shift = np.count_nonzero(new.modes != old.modes) + ((new.means - old.means) ** 2).sum()
        return float(shift), float(table.weighted(self._costs).sum())

    def export(self) -> Any:
        return Prototypes(*(part.copy() for part in self._prototypes))

    def finish(self, relabel: bool) -> Labeling:
        if relabel:
            self.assign()
            self.refill()
        inertias = np.bincount(self._labels, self._table.weighted(self._costs), self._k)
        return Labeling(self._prototypes, self._labels, inertias, self.weights)


def fit_prototypes(table: Table, starts: Iterator[Prototypes], max_iter: int) -> Run:
    """Return the best run. Its `centers` are `Prototypes`."""
    return best_run(
        iterate(PrototypeShard(table, start), max_iter, Tolerance(0)) for start in starts
    )
