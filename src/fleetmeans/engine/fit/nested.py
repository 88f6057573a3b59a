"""A start for very many centers, from nested small fits.

The rows are split into about sqrt(k) *groups*, and each group is clustered on its own. Both levels
together cost about 2 sqrt(k) distances for a row, in place of k.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, members_of, stack_rows
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import Run, are_even
from fleetmeans.engine.fit.relocation import cheapest_merges
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.shard import label_rows, without_idle_centers
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.seed.random import seeded
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.runtime.jit import Array

#: Rows for each group that the top level is fitted to.
TOP_ROWS = 256
#: Iterations at the top level, and in each group.
TOP_ITERATIONS, GROUP_ITERATIONS = 6, 5
#: With many features, a group's centers follow its weight times its mean error to this power.
SPREAD_POWER = 0.25
#: That power holds for errors within this factor of a usual group's. Beyond, the best one does.
USUAL_ERRORS = 30
#: With a group of this many times the usual error, random rows are too poor a start for any group.
TAIL_ERRORS = 5
#: A group with this many times the centers of an average one, and at least so many, is nested too.
NESTED_FACTOR, NESTED_CENTERS = 6, 256
#: The most levels of groups.
MOST_LEVELS = 4
#: The share of the inertia that fitting the groups again with other shares must be likely to save.
#: Half of it will do if the clusters' inertias are uneven. Less even lists cost an index recall.
RESHARING_GAIN = 0.045
#: The most times that the groups are fitted again.
MOST_RESHARINGS = 4
#: The share of its centers by which a group must change to be fitted again.
LEAST_CHANGE = 0.15
#: A center is cheap to merge if that adds less than this many times an average cluster's inertia.
MERGE_PRICE = 0.5
#: Rows with more features than this are taken to vary in only so many directions.
EFFECTIVE_FEATURES = 12
#: Centers up to which groups save no time.
FLAT_CENTERS = 128


class Nested(NamedTuple):
    """The centers of all groups, group by group."""

    centers: Matrix
    labels: Array  # each row's nearest center within its group
    inertias: Array
    sizes: Array
    tops: Matrix  # the groups' own centers
    shares: Array  # how many centers each has


def _small_fit(data: Dataset, k: int, iterations: int, seed: int, careful: bool) -> Run:
    """Fit from k-means++. If not `careful`, try random dense rows first, which is quicker.

    Those will do unless they have missed some far rows.
    """
    settings = Settings(k, "k-means++", 1, iterations, 0, "auto", seeded(seed))
    if data.space.has_good_random_starts and not careful:
        run = fit_kmeans(data, settings._replace(init="random"))
        if are_even(run.inertias):
            return run
    return fit_kmeans(data, settings)


def apportion(needs: Array, least: Array, most: Array, total: int) -> Array:
    """Return whole shares of a total between limits, as nearly as can be in proportion to needs."""
    needs = np.maximum(needs / (needs.max() or 1), 1e-12)
    shares = least.copy()
    while (left := total - shares.sum()) > 0 and (free := shares < most).any():
        lacking = (
            np.maximum(needs * (left + shares[free].sum()) / needs[free].sum() - shares, 0) * free
        )
        more = np.diff(np.round(lacking.cumsum() * left / lacking.sum()), prepend=0).astype(int)
        shares = np.minimum(shares + more, most)
    return shares


class _Groups(NamedTuple):
    """The top level."""

    tops: Matrix  # the groups' own centers
    rows: list[Array]
    needs: Array  # in proportion to which they should get centers
    has_tails: bool  # whether some have far more error than a usual one


def _groups(data: Dataset, k: int, random_state: np.random.RandomState, level: int) -> _Groups:
    """Return about sqrt(k) groups. Below the first level they are even, whatever the tails."""
    count = math.isqrt(k)
    sampler = Sampler(data, random_state)
    sample = sampler.sample(TOP_ROWS * count, count).gathered()
    seed = random_state.randint(2**31)
    if level == 1:
        tops = _small_fit(sample, count, TOP_ITERATIONS, seed, careful=False).centers
    else:
        tops = fit_kmeans(sample, Settings(count, "random", 1, 1, 0, "auto", seeded(seed))).centers
    centers = data.space.place_for_labeling(tops)
    labels = data.space.nearest_centers(centers)
    weights = np.bincount(labels, data.weights, count)
    groups = members_of(labels, count)
    # The sample may have just one row of a far group, so each is judged by rows of its own.
    picks = np.concatenate([rows[:: 1 + len(rows) // TOP_ROWS] for rows in groups])
    judged = data.part(picks)
    inertias, _ = judged.space.cluster_inertias(centers, labels[picks])
    errors = inertias / np.maximum(np.bincount(labels[picks], judged.weights, count), 1e-300)
    errors /= np.median(errors[errors > 0]) if errors.any() else 1
    # The least inertia would have both to this power (Zador), but in uneven lists.
    best = data.d / (data.d + 2)
    usual = errors.clip(1 / USUAL_ERRORS, USUAL_ERRORS)
    needs = (weights * errors / usual) ** best * usual ** min(best, max(1 - best, SPREAD_POWER))
    return _Groups(tops, groups, needs, bool(errors.max() > TAIL_ERRORS))


class _GroupFits:
    """The latest fit of each group, and the centers that it has `found` rows for."""

    def __init__(
        self, data: Dataset, k: int, groups: _Groups, seeds: Array, level: int, observer: Observer
    ) -> None:
        self._data = data
        self._k = k
        self._rows = groups.rows
        self._seeds = seeds
        self._level = level
        self._observer = observer
        self._ways = min(data.team.size, len(groups.rows))
        weights = data.weights
        #: The most centers that each group can use.
        self._most = np.array(
            [
                len(rows) if weights is None else np.count_nonzero(weights[rows])
                for rows in groups.rows
            ]
        )
        self._least = np.minimum(self._most, 1)
        self.runs: dict[int, Labeling] = {}
        self._inertias = np.zeros(len(groups.rows))
        self.found = np.zeros(len(groups.rows), int)

    def shares_for(self, needs: Array) -> Array:
        """Return how many centers each group is to have."""
        return apportion(needs, self._least, self._most, self._k)

    def _fit_one(self, shares: Array, careful: bool, group: int) -> Labeling:
        rows = self._data.share(self._rows[group], self._ways)
        k = shares[group]
        seed = self._seeds[group]
        is_large = k >= max(NESTED_FACTOR * self._k / len(shares), NESTED_CENTERS)
        result: Nested | Run
        if is_large and self._level < MOST_LEVELS:
            result = nested_fit(rows, k, seeded(seed), level=self._level + 1)
        else:
            result = _small_fit(rows, k, GROUP_ITERATIONS, seed, careful)
        return Labeling(result.centers, result.labels, result.inertias, result.sizes)

    def fit(self, shares: Array, needs: Array, careful: bool) -> None:
        """Fit the groups whose share has changed. One with few different rows passes some on."""
        while len(todo := np.flatnonzero(shares != self.found)):
            self._observer.stage("Groups", len(todo))
            todo = todo[np.argsort(-self._most[todo] * shares[todo], kind="stable")].tolist()
            fit_one = functools.partial(self._fit_one, shares, careful)
            runs = each_on_a_thread(fit_one, todo, self._ways, self._observer.advance)
            for group, run in zip(todo, runs, strict=True):
                self.runs[group] = run
                self.found[group] = np.count_nonzero(run.sizes)
                self._inertias[group] = run.inertias.sum()
            self._most = np.where(self.found < shares, self.found, self._most)
            shares = apportion(needs, self.found, self._most, self._k)

    def _spare_centers(self, run: Labeling, price: float) -> int:
        """Count a group's centers whose merging with a neighbor would cost less than a price."""
        used = run.sizes > 0
        masses = run.sizes[used] * self._data.total_weight / self._data.members
        return int(
            np.count_nonzero(cheapest_merges(run.centers[used], masses, self._data)[1] < price)
        )

    def reshare(self) -> None:
        """Move centers to the groups that have more use for them, while that lowers the inertia.

        A group's inertia falls about as its centers to the power -2 / d (Zador). One with far rows
        can lose much more by giving centers up, so it gives only those that are cheap to merge.
        """
        power = 2 / min(self._data.d, EFFECTIVE_FEATURES)
        for _ in range(MOST_RESHARINGS):
            inertias = self._inertias.copy()
            runs = dict(self.runs)
            found = self.found.copy()
            needs = (inertias * found**power) ** (1 / (1 + power))
            self._least = np.minimum(found, 1)
            shares = self.shares_for(needs)
            likely = inertias * (found / np.maximum(shares, 1)) ** power
            is_even = are_even(np.concatenate([run.inertias for run in runs.values()]))
            gain = RESHARING_GAIN if is_even else RESHARING_GAIN / 2
            if likely.sum() >= (1 - gain) * inertias.sum():
                return
            price = MERGE_PRICE * inertias.sum() / self._k
            for group in np.flatnonzero(shares < found).tolist():
                self._least[group] = found[group] - self._spare_centers(runs[group], price)
            shares = self.shares_for(needs)
            # A small change is not worth a new fit, so the other groups share what is left.
            stays = np.abs(shares - found) < LEAST_CHANGE * found
            least = np.where(stays, found, self._least)
            most = np.where(stays, found, self._most)
            self.fit(apportion(needs, least, most, self._k), needs, careful=True)
            if self._inertias.sum() >= inertias.sum():
                self.runs = runs
                self.found = found
                return


def ungrouped(data: Dataset, centers: Matrix) -> Nested:
    """Return some centers as a single group. Those without rows move onto the farthest rows."""
    centers = check_centers(data, centers, data.metric).matrix
    centers, labels, inertias, sizes = without_idle_centers(data, label_rows(data, centers))
    assert labels is not None
    return Nested(centers, labels, inertias, sizes, centers[:1], np.array([centers.shape[0]]))


def _flat_fit(data: Dataset, k: int, random_state: np.random.RandomState) -> Nested:
    """Return few centers from a sample or, if that has missed far rows, from all."""
    sample = Sampler(data, random_state).sample(TOP_ROWS * k, k).gathered()
    seed = random_state.randint(2**31)
    run = _small_fit(sample, k, TOP_ITERATIONS, seed, careful=True)
    start = ungrouped(data, run.centers)
    if sample.n == data.members or are_even(start.inertias):
        return start
    return ungrouped(data, _small_fit(data, k, TOP_ITERATIONS, seed, careful=True).centers)


def nested_fit(
    data: Dataset,
    k: int,
    random_state: np.random.RandomState,
    observer: Observer = SILENT,
    level: int = 1,
) -> Nested:
    """Return k centers for at least as many rows of positive weight."""
    if k <= FLAT_CENTERS:
        return _flat_fit(data, k, random_state)
    groups = _groups(data, k, random_state, level)
    seeds = random_state.randint(2**31, size=len(groups.rows))
    fits = _GroupFits(data, k, groups, seeds, level, observer)
    fits.fit(fits.shares_for(groups.needs), groups.needs, careful=groups.has_tails)
    fits.reshare()
    found = fits.found
    runs = fits.runs
    labels = np.zeros(data.n, np.int32)
    parts = []
    for group, first in zip(
        np.flatnonzero(found), (found.cumsum() - found)[found > 0], strict=True
    ):
        run = runs.pop(int(group))
        used = run.sizes > 0
        labels[groups.rows[group]] = first + np.maximum(used.cumsum() - 1, 0)[run.labels]
        parts.append((run.centers[used], run.inertias[used], run.sizes[used]))
    if missing := k - found.sum():  # there are too few different rows in all
        parts.append((parts[-1][0][np.full(missing, -1)], np.zeros(missing), np.zeros(missing)))
    centers, inertias, sizes = zip(*parts, strict=True)
    return Nested(
        stack_rows(list(centers)),
        labels,
        np.concatenate(inertias),
        np.concatenate(sizes),
        groups.tops,
        found,
    )
