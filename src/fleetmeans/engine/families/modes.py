"""K-Modes and K-Prototypes (Huang, 1998), as a shard for the one driver, and their starts.

A *code* is the number of a category within its column. `Records` has the rows' `codes`, and their
`numbers`, of which the columns `numeric` count and in which NaN is missing. A *prototype* is a
center: the commonest code, or *mode*, of each categorical column, and the mean of each numeric one.
A row's *cost* at it is the squared distance of the numbers that are there, plus `gamma` for each
code that differs. A *fill value* is a huge number that stands for a missing one, such as 9.97e36.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import ALL_ONES
from fleetmeans.engine.fit.lloyd import Run, Shards, best_run, iterate
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans.engine.seed.draw import draw_rows, rows_apart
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

#: A table is *lopsided* if a column's commonest code has on average over this share of the weight.
LOPSIDED = 0.6
#: A number is a fill value beyond this many usual distances from its column's median.
FILL_DISTANCES = 1000
#: The quantile of a column's non-zero distances from its median that counts as the usual one.
USUAL_QUANTILE = 0.75
#: About how many of a column's numbers those distances are taken from.
USUAL_SAMPLE = 1000
#: About the most values in all threads' tallies, in units of `tuning.SLAB_VALUES`. A *tally* here
#: is the scratch in which a thread adds up the weight of each code in a cluster.
TALLY_SLABS = 4


def _panels(part: Array) -> Array:
    """Return the modes or the means as (panels, columns, LANES), padded with the last prototype."""
    padded = part[np.minimum(np.arange(round_up(len(part), LANES)), len(part) - 1)]
    return padded.reshape(len(padded) // LANES, LANES, part.shape[1]).swapaxes(1, 2).copy()


def nearest_prototypes(
    records: Records, prototypes: Prototypes, gamma: float, team: Team
) -> tuple[Array, Array]:
    """Return each row's cheapest prototype, and its cost. A code that differs costs `gamma`."""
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
    """Flag the numbers of a column that are neither missing nor fill values."""
    sample = column[:: 1 + len(column) // USUAL_SAMPLE].astype(np.float64)
    sample = sample[~np.isnan(sample)]
    if len(sample):
        median = np.median(sample)
        distances = np.abs(sample - median)
        if distances.any():
            usual = np.quantile(distances[distances > 0], USUAL_QUANTILE, method="lower")
            reach = FILL_DISTANCES * usual
            return (column >= median - reach) & (column <= median + reach)
    return ~np.isnan(column)


def _mean_and_deviation(column: Array, weights: Array | None) -> tuple[float, float]:
    """Return a column's weighted mean and standard deviation, without missing and fill values."""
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
        means, deviations = np.reshape(figures, (-1, 2)).T
        #: The mean of each numeric column.
        self.means = means
        if gamma is None:
            gamma = deviations.mean() / 2 if deviations.any() else 1
        #: The cost of a differing category. By default it is half the mean of the numeric columns'
        #: standard deviations, or one if no number varies.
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
        """Return some rows as prototypes, with the columns' means for their missing numbers."""
        numbers = self.records.numbers[rows][:, self.records.numeric]
        means = np.ascontiguousarray(np.where(np.isnan(numbers), self.means, numbers))
        return Prototypes(self.records.codes[rows].astype(np.int32), means)

    def label(self, prototypes: Prototypes) -> tuple[Array, Array]:
        """Return each row's cheapest prototype, and its cost."""
        return nearest_prototypes(self.records, prototypes, self.gamma, self.team)

    def distinct_rows(self, k: int, pick: Callable[[Array], Any]) -> Prototypes:
        """Return k rows as prototypes. If fewer rows differ, the last is repeated.

        `pick` returns the next row, given each row's least cost at the rows picked before.
        That cost is zero for a row without weight, and otherwise one before the first pick.
        """

        def costs_at(row: int) -> Array:
            _, costs = self.label(self.prototypes([row]))
            return self.without_weightless(costs)

        # It picks until it has k rows, or every row costs nothing at one of them.
        rows = rows_apart(k, self.without_weightless(np.ones(self.n)), pick, costs_at)
        return self.prototypes(rows + rows[-1:] * (k - len(rows)))


def cao_start(table: Table, k: int, random_state: np.random.RandomState | None) -> Prototypes:
    """Return rows that have common codes and are far apart (Cao, Liang and Bai, 2009).

    A row's score is its cost at the rows before, times the summed weight of its codes. The row with
    the best score is taken or, given a `random_state`, one is drawn in proportion to its score.
    """
    columns = table.records.codes.T
    density = np.zeros(table.n) if table.counts else np.ones(table.n)
    for counts, codes in zip(table.counts, columns, strict=True):
        density += counts[codes]

    def pick(costs: Array) -> int:
        scores = costs * density
        if random_state is not None:
            return int(draw_rows(np.cumsum(table.weighted(scores), out=scores), random_state)[0])
        best = np.flatnonzero(scores == scores.max())
        if len(best) > 1:  # the lowest codes win, so that the rows' order decides no tie
            for codes in columns:
                best = best[codes[best] == codes[best].min()]
        return int(best[0])

    return table.distinct_rows(k, pick)


def huang_start(table: Table, k: int, random_state: np.random.RandomState) -> Prototypes:
    """Return the rows nearest to prototypes whose values are each drawn from their own column."""
    coded = len(table.counts)
    ends = table.weighted(np.ones(table.n)).cumsum()

    def pick(costs: Array) -> Any:
        # One row for each column, drawn by weight, gives that column its value.
        rows = draw_rows(ends, random_state, coded + len(table.means))
        modes = table.records.codes[rows[:coded], np.arange(coded)].astype(np.int32)
        numbers = table.records.numbers[rows[coded:], table.records.numeric]
        means = np.where(np.isnan(numbers), table.means, numbers)
        _, to_drawn = table.label(Prototypes(modes[None], means[None]))
        to_drawn[costs == 0] = np.inf  # a copy of an earlier pick, or a row without weight
        return to_drawn.argmin()

    return table.distinct_rows(k, pick)


def random_start(table: Table, k: int, random_state: np.random.RandomState) -> Prototypes:
    """Return k different rows, drawn in proportion to their weights."""

    def pick(costs: Array) -> int:
        return int(draw_rows(table.weighted(costs > 0).cumsum(), random_state)[0])

    return table.distinct_rows(k, pick)


class PrototypeShard(Shards):
    """One run's state. In each iteration the driver calls `assign`, `refill`, `update_centers`."""

    idle_inertia = 0.0  # what idle rows add to the inertia; there are none here

    def __init__(self, table: Table, start: Prototypes) -> None:
        self._table = table
        self._prototypes = start
        self._k = len(start.modes)
        self._labels = np.full(table.n, -1, np.int32)
        self._costs = np.empty(0)
        self._weights: Array = np.empty(0)

    @property
    def weights(self) -> Array:
        """The weight of each cluster's rows at the last `assign`."""
        return self._weights

    def assign(self) -> tuple[int, float]:
        """Label the rows. Return how many moved, and the share of distances skipped: none."""
        old = self._labels
        self._labels, self._costs = self._table.label(self._prototypes)
        self._weights = np.bincount(self._labels, self._table.weights, self._k)
        return int(np.count_nonzero(old != self._labels)), 0.0

    def refill(self) -> Refilled:
        """Put each empty cluster's prototype on the costliest row, and label again.

        Returns "lent" if a prototype has moved, so that the run goes on, and otherwise "full".
        """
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
        """Move the prototypes to the modes and the means. Return the shift and the inertia before.

        The shift is the number of modes that have changed, plus the means' squared steps.
        """
        table = self._table
        old = self._prototypes
        new = self.export()
        self._prototypes = new
        weights = ALL_ONES if table.weights is None else table.weights
        members = Members(np.empty(table.n, np.int64), np.empty(self._k, np.int64), weights)
        # `order` gets the rows cluster by cluster, and `ends` where each cluster ends in it.
        sort_by_cluster(self._labels, members.ends, members.order, np.empty(0, np.int32))
        offsets = np.cumsum([0, *map(len, table.counts)])  # where each column starts in a tally
        slots = int(offsets[-1])
        coded = len(table.counts)

        def scratch(_: int) -> tuple[Tally, Array]:
            tally = Tally(
                aligned_zeros(slots, np.float64),
                aligned_empty(coded, np.float64),
                aligned_empty(coded, np.int64),
            )
            return tally, aligned_empty((2, len(table.means)), np.float64)

        job = Job(
            table.team,
            move_prototypes,
            self._k,
            work=tuning.MOVE_MODES(table.n, coded + len(table.means)),
            scratch=scratch,
            most=1 + TALLY_SLABS * tuning.SLAB_VALUES // (1 + slots),  # threads
        )
        job.run(table.records, members, new, offsets)
        shift = np.count_nonzero(new.modes != old.modes) + ((new.means - old.means) ** 2).sum()
        return float(shift), float(table.weighted(self._costs).sum())

    def export(self) -> Any:
        """Return a copy of the prototypes."""
        return Prototypes(*(part.copy() for part in self._prototypes))

    def finish(self, relabel: bool) -> Labeling:
        """Return the prototypes, the labels, and each cluster's inertia and weight.

        `relabel` says that the prototypes have moved since the last `assign`.
        """
        if relabel:
            self.assign()
            self.refill()
        inertias = np.bincount(self._labels, self._table.weighted(self._costs), self._k)
        return Labeling(self._prototypes, self._labels, inertias, self.weights)


def fit_prototypes(table: Table, starts: Iterator[Prototypes], max_iter: int) -> Run:
    """Return the best of one run from each start. Its `centers` are `Prototypes`."""
    return best_run(
        iterate(PrototypeShard(table, start), max_iter, Tolerance(0)) for start in starts
    )
