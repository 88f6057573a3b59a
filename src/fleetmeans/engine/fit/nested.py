"""A start for very many centers, from nested small fits.

The rows are split into about sqrt(k) *groups*, and each group is clustered on its own. Both levels
together cost about 2 sqrt(k) distances for a row, in place of k. A group's *share* is how many of
the k centers it gets, and its *error* is its rows' mean squared distance from its own center.

A dataset's `members` is the number of its rows of positive weight. Clusters' inertias are *even*
(`are_even`) if none dominates, as one does whose start has missed some far rows.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, members_of, stack_rows
from fleetmeans.engine.data.placing import check_centers
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import Run, are_even
from fleetmeans.engine.fit.relocation import cheapest_merges
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.shard import label_rows, without_empty_centers
from fleetmeans.engine.fit.topic_change import LEAST_MASS
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.seed.random import seeded
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.runtime.jit import Array

#: The rows for each group in the sample that the groups' own centers are fitted to.
TOP_ROWS = 256
#: The iterations of that fit.
TOP_ITERATIONS = 6
#: The iterations of the fit within a group.
GROUP_ITERATIONS = 5
#: With many features, a group's share follows about its weight times its error to this power.
SPREAD_POWER = 0.25
#: That holds for errors within this factor of the median one. Beyond it, Zador's power holds.
USUAL_ERRORS = 30
#: If any group has this many times the median error, random rows are too poor a start for all.
TAIL_ERRORS = 5
#: A group is itself split into groups if it has this many times the average share,
NESTED_FACTOR = 6
#: and at least this many centers.
NESTED_CENTERS = 256
#: The most levels of groups.
MOST_LEVELS = 4
#: The part of the inertia that fitting the groups again with other shares must be likely to save.
#: Half of it will do if the clusters' inertias are uneven. A smaller saving is not worth the less
#: even cluster sizes that come with it, which cost a search index some recall.
RESHARING_GAIN = 0.045
#: The most times that the groups are fitted again.
MOST_RESHARINGS = 4
#: The part of its centers by which a group's share must change for it to be fitted again.
LEAST_CHANGE = 0.15
#: A center is cheap to merge if that adds less than this many times an average cluster's inertia.
MERGE_PRICE = 0.5
#: Rows with more features than this are taken to vary in only this many directions.
EFFECTIVE_FEATURES = 12
#: Up to this many centers, groups save no time.
FLAT_CENTERS = 128
#: `apportion` counts each need as at least this part of the greatest.
LEAST_NEED = 1e-12
#: The seeds of the small fits are below this.
SEED_LIMIT = 2**31


class Nested(NamedTuple):
    """The centers of all groups, group by group."""

    centers: Matrix
    labels: Array  # each row's nearest center within its group
    inertias: Array  # of each center's rows
    sizes: Array  # each center's rows of positive weight
    group_centers: Matrix  # one for each group
    shares: Array  # how many of `centers` each group has. Any centers beyond those are repeats


def _quick_fit(data: Dataset, k: int, init: str, iterations: int, random_state: RandomState) -> Run:
    """Return a single run of K-Means without a tolerance."""
    settings = Settings(
        k, init, restarts=1, max_iter=iterations, tol=0, algorithm="auto", random_state=random_state
    )
    return fit_kmeans(data, settings)


def _small_fit(data: Dataset, k: int, iterations: int, seed: int, careful: bool) -> Run:
    """Fit from k-means++, or if not `careful` from random rows where those are good enough.

    Random rows are quicker. They will do for dense rows, unless uneven inertias show that they have
    missed far rows.
    """
    random_state = seeded(seed)
    if data.space.has_good_random_starts and not careful:
        run = _quick_fit(data, k, "random", iterations, random_state)
        if are_even(run.inertias):
            return run
    return _quick_fit(data, k, "k-means++", iterations, random_state)


def apportion(needs: Array, least: Array, most: Array, total: int) -> Array:
    """Divide `total` into whole shares, as nearly in proportion to `needs` as the limits allow.

    Share i lies between `least[i]` and `most[i]`. They add up to less only if `most` does.
    """
    needs = np.maximum(needs / (needs.max() or 1), LEAST_NEED)
    shares = least.copy()
    while True:
        left = total - shares.sum()
        has_room = shares < most
        if left <= 0 or not has_room.any():
            return shares
        ideal = needs * (left + shares[has_room].sum()) / needs[has_room].sum()
        lacking = np.where(has_room, np.maximum(ideal - shares, 0), 0)
        # Rounding the running sum, and not each part, makes the parts add up to `left`.
        running = np.round(lacking.cumsum() * left / lacking.sum())
        shares = np.minimum(shares + np.diff(running, prepend=0).astype(int), most)


class _Groups(NamedTuple):
    """The rows, split into groups."""

    centers: Matrix  # one for each group
    rows: list[Array]  # the numbers of each group's rows
    needs: Array  # in proportion to which the groups should get their shares
    has_tails: bool  # whether some group has far more error than the median one


def _groups(data: Dataset, k: int, random_state: RandomState, level: int) -> _Groups:
    """Split the rows into about sqrt(k) groups.

    Below the first `level` the groups start at random rows, so that far rows do not take them all.
    """
    count = math.isqrt(k)
    sampler = Sampler(data, random_state)
    # It has at least `count` rows. `gathered` copies them together, if they are then read faster.
    sample = sampler.sample(TOP_ROWS * count, count).gathered()
    seed = random_state.randint(SEED_LIMIT)
    if level == 1:
        group_centers = _small_fit(sample, count, TOP_ITERATIONS, seed, careful=False).centers
    else:
        group_centers = _quick_fit(sample, count, "random", 1, seeded(seed)).centers
    centers = data.space.place_for_labeling(group_centers)
    labels = data.space.nearest_centers(centers)
    weights = np.bincount(labels, data.weights, count)
    groups = members_of(labels, count)  # the numbers of each group's rows
    # The sample may have just one row of a far group, so errors are measured on rows of each group.
    picks = np.concatenate([rows[:: 1 + len(rows) // TOP_ROWS] for rows in groups])
    picked = data.part(picks)
    inertias, _ = picked.space.cluster_inertias(centers, labels[picks])
    # LEAST_MASS is tiny, and keeps an empty group's weight from being divided by.
    errors = inertias / np.maximum(np.bincount(labels[picks], picked.weights, count), LEAST_MASS)
    if errors.any():
        errors /= np.median(errors[errors > 0])
    # The inertia is least with shares in proportion to (weight * error)^zador (Zador). That makes
    # the clusters' sizes uneven, so the usual part of an error gets a smaller power.
    zador = data.d / (data.d + 2)
    usual_power = min(zador, max(1 - zador, SPREAD_POWER))
    usual = errors.clip(1 / USUAL_ERRORS, USUAL_ERRORS)
    needs = (weights * errors / usual) ** zador * usual**usual_power
    return _Groups(group_centers, groups, needs, has_tails=bool(errors.max() > TAIL_ERRORS))


class _GroupFits:
    """The latest fit of each group. `seeds` has a seed for each, and they share k centers."""

    def __init__(
        self, data: Dataset, k: int, groups: _Groups, seeds: Array, level: int, observer: Observer
    ) -> None:
        self._data = data
        self._k = k
        self._rows = groups.rows
        self._seeds = seeds
        self._level = level
        self._observer = observer
        self._threads = min(data.team.size, len(groups.rows))
        if data.weights is None:
            members = [len(rows) for rows in groups.rows]
        else:
            members = [int(np.count_nonzero(data.weights[rows])) for rows in groups.rows]
        #: The most centers that each group can use.
        self._most = np.array(members)
        #: The fewest centers that each group may be given.
        self._least = np.minimum(self._most, 1)
        self._inertias = np.zeros(len(groups.rows))
        #: The latest result of each group that has been fitted.
        self.runs: dict[int, Labeling] = {}
        #: For each group, how many centers of that result have rows.
        self.used = np.zeros(len(groups.rows), int)

    def shares_for(self, needs: Array) -> Array:
        """Return how many centers each group is to have, in proportion to `needs`."""
        return apportion(needs, self._least, self._most, self._k)

    def _fit_one(self, shares: Array, careful: bool, group: int) -> Labeling:
        """Fit one group with its share of the centers. A very large share is nested again."""
        # The group's rows, with a part of the threads and of the budget.
        rows = self._data.share(self._rows[group], self._threads)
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
        """Fit the groups whose share differs from the centers that they use.

        A group with too few different rows leaves centers unused. Those go to the other groups, in
        proportion to `needs`, which are then fitted again. `careful` is as in `_small_fit`.
        """
        while (shares != self.used).any():
            changed = np.flatnonzero(shares != self.used)
            self._observer.stage("Groups", len(changed))
            work = self._most[changed] * shares[changed]
            slowest_first = changed[np.argsort(-work, kind="stable")].tolist()
            fit_one = functools.partial(self._fit_one, shares, careful)
            runs = each_on_a_thread(fit_one, slowest_first, self._threads, self._observer.advance)
            for group, run in zip(slowest_first, runs, strict=True):
                self.runs[group] = run
                self.used[group] = np.count_nonzero(run.sizes)
                self._inertias[group] = run.inertias.sum()
            self._most = np.where(self.used < shares, self.used, self._most)
            shares = apportion(needs, self.used, self._most, self._k)

    def _spare_centers(self, run: Labeling, price: float) -> int:
        """Count a group's centers whose merge into a neighbor adds less inertia than `price`."""
        has_rows = run.sizes > 0
        masses = run.sizes[has_rows] * self._data.total_weight / self._data.members
        # For each center, the least inertia that a merge into a heavier one nearby would add.
        merges = cheapest_merges(run.centers[has_rows], masses, self._data)
        return int(np.count_nonzero(merges.costs < price))

    def reshare(self) -> None:
        """Move centers to the groups that have more use for them, while that lowers the inertia.

        A group's inertia falls about as its centers to the power -2 / d (Zador). One with far rows
        can lose much more by giving centers up, so it gives only those that are cheap to merge.
        """
        power = 2 / min(self._data.d, EFFECTIVE_FEATURES)
        for _ in range(MOST_RESHARINGS):
            inertias = self._inertias.copy()
            runs = dict(self.runs)
            used = self.used.copy()
            # Shares in this proportion make the sum of the predicted inertias least.
            needs = (inertias * used**power) ** (1 / (1 + power))
            self._least = np.minimum(used, 1)
            shares = self.shares_for(needs)
            predicted = inertias * (used / np.maximum(shares, 1)) ** power
            is_even = are_even(np.concatenate([run.inertias for run in runs.values()]))
            gain = RESHARING_GAIN if is_even else RESHARING_GAIN / 2
            if predicted.sum() >= (1 - gain) * inertias.sum():
                return
            price = MERGE_PRICE * inertias.sum() / self._k
            for group in np.flatnonzero(shares < used).tolist():
                self._least[group] = used[group] - self._spare_centers(runs[group], price)
            shares = self.shares_for(needs)
            # A small change is not worth a new fit, so the other groups share what is left.
            stays = np.abs(shares - used) < LEAST_CHANGE * used
            least = np.where(stays, used, self._least)
            most = np.where(stays, used, self._most)
            self.fit(apportion(needs, least, most, self._k), needs, careful=True)
            if self._inertias.sum() >= inertias.sum():  # goes back to the fits from before
                self.runs = runs
                self.used = used
                return


def ungrouped(data: Dataset, centers: Matrix) -> Nested:
    """Return some centers as a single group. Centers without rows move onto the farthest rows.

    The first center stands in for the group's own.
    """
    centers = check_centers(data, centers, data.metric).matrix
    centers, labels, inertias, sizes = without_empty_centers(data, label_rows(data, centers))
    assert labels is not None
    shares = np.array([centers.shape[0]])
    return Nested(centers, labels, inertias, sizes, group_centers=centers[:1], shares=shares)


def _flat_fit(data: Dataset, k: int, random_state: RandomState) -> Nested:
    """Return k centers as one group, fitted to a sample or, if that misses far rows, to all."""
    sample = Sampler(data, random_state).sample(TOP_ROWS * k, k).gathered()
    seed = random_state.randint(SEED_LIMIT)
    run = _small_fit(sample, k, TOP_ITERATIONS, seed, careful=True)
    start = ungrouped(data, run.centers)
    if sample.n == data.members or are_even(start.inertias):
        return start
    return ungrouped(data, _small_fit(data, k, TOP_ITERATIONS, seed, careful=True).centers)


def _join_groups(n: int, k: int, groups: _Groups, fits: _GroupFits) -> Nested:
    """Return the used centers of all groups as k centers for n rows. It empties `fits.runs`."""
    labels = np.zeros(n, np.int32)
    centers = []
    inertias = []
    sizes = []
    count = 0
    for group in np.flatnonzero(fits.used).tolist():
        run = fits.runs.pop(group)
        has_rows = run.sizes > 0
        # A row of weight zero may be at an unused center. It then gets a used one of its group.
        renumbered = count + np.maximum(has_rows.cumsum() - 1, 0)
        labels[groups.rows[group]] = renumbered[run.labels]
        centers.append(run.centers[has_rows])
        inertias.append(run.inertias[has_rows])
        sizes.append(run.sizes[has_rows])
        count += fits.used[group]
    missing = k - count
    if missing:  # there are fewer than k different rows, so the last center is repeated
        centers.append(centers[-1][np.full(missing, -1)])
        inertias.append(np.zeros(missing))
        sizes.append(np.zeros(missing))
    return Nested(
        centers=stack_rows(centers),
        labels=labels,
        inertias=np.concatenate(inertias),
        sizes=np.concatenate(sizes),
        group_centers=groups.centers,
        shares=fits.used,
    )


def nested_fit(
    data: Dataset, k: int, random_state: RandomState, observer: Observer = SILENT, level: int = 1
) -> Nested:
    """Return k centers for at least k rows of positive weight.

    `level` is 1 for all rows, and one more for each group that they lie within.
    """
    if k <= FLAT_CENTERS:
        return _flat_fit(data, k, random_state)
    groups = _groups(data, k, random_state, level)
    seeds = random_state.randint(SEED_LIMIT, size=len(groups.rows))
    fits = _GroupFits(data, k, groups, seeds, level, observer)
    fits.fit(fits.shares_for(groups.needs), groups.needs, careful=groups.has_tails)
    fits.reshare()
    return _join_groups(data.n, k, groups, fits)
