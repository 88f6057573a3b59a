"""K-Means for very many centers: a start from nested small fits, then rounds among neighbors.

The rows are split into about sqrt(k) *groups*, and each group is clustered on its own. Both levels
together cost about 2 sqrt(k) distances for a row, in place of k.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import nearest_centers
from fleetmeans.engine.assign.nearest import find_nearest
from fleetmeans.engine.assign.neighbors import NeighborAssigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, members_of, stack_rows
from fleetmeans.engine.data.placing import Placer, place
from fleetmeans.engine.distance.distances import all_distances, cluster_inertias
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import Run, iterate
from fleetmeans.engine.fit.minibatch import Sampler
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.seed.random import seeded
from fleetmeans.engine.update.refill import Labeling
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.ledger import SCATTER

#: Rows for each group that the top level is fitted to.
TOP_ROWS = 256
#: Iterations at the top level, and in each group.
TOP_ITERATIONS, GROUP_ITERATIONS = 6, 5
#: With many features, a group's centers follow its weight times its mean error to this power.
SPREAD_POWER = 0.25
#: Centers that a row meets in a round.
NEIGHBORS = 128
#: Centers among which those are sought: the nearest groups' that add up to so many.
CANDIDATES = 16_384


class Nested(NamedTuple):
    """The centers of all groups, group by group."""

    centers: Matrix
    labels: Array  # each row's nearest center within its group
    inertias: Array
    sizes: Array
    tops: Matrix  # the groups' own centers
    shares: Array  # how many centers each has


def _small_fit(data: Dataset, k: int, iterations: int, seed: int) -> Run:
    """Fit from random dense rows, which is quickest, unless those have missed some far ones."""
    settings = Settings(k, "k-means++", 1, iterations, 0, "auto", seeded(seed))
    if data.layout.name == "dense":
        run = fit_kmeans(data, settings._replace(init="random"))
        if run.is_even:
            return run
    return fit_kmeans(data, settings)


def apportion(needs: Array, least: Array, most: Array, total: int) -> Array:
    """Return whole shares of a total between limits, as nearly as can be in proportion to needs."""
    needs, shares = np.maximum(needs / (needs.max() or 1), 1e-12), least.copy()
    while (left := total - shares.sum()) > 0 and (free := shares < most).any():
        lacking = (
            np.maximum(needs * (left + shares[free].sum()) / needs[free].sum() - shares, 0) * free
        )
        more = np.diff(np.round(lacking.cumsum() * left / lacking.sum()), prepend=0).astype(int)
        shares = np.minimum(shares + more, most)
    return shares


def _groups(
    data: Dataset, k: int, random_state: np.random.RandomState
) -> tuple[Matrix, list[Array], Array]:
    """Return the groups' centers, their rows, and their needs of centers."""
    count, sampler = math.isqrt(k), Sampler(data, random_state)
    sample = sampler.sample(TOP_ROWS * count, count).gathered()
    tops = _small_fit(sample, count, TOP_ITERATIONS, random_state.randint(2**31)).centers
    labels = nearest_centers(data, centers := place(data, tops, labeling=True))
    weights, groups = np.bincount(labels, data.weights, count), members_of(labels, count)
    # The sample may have just one row of a far group, so each is judged by rows of its own.
    picks = np.concatenate([rows[:: 1 + len(rows) // TOP_ROWS] for rows in groups])
    inertias = cluster_inertias(judged := data.part(picks), centers, labels[picks])[0]
    errors = inertias / np.maximum(np.bincount(labels[picks], judged.weights, count), 1e-300)
    # The least inertia would have both to this power (Zador), but in uneven lists.
    best = data.d / (data.d + 2)
    needs = weights**best * errors ** min(best, max(1 - best, SPREAD_POWER))
    return tops, groups, needs


def nested_fit(
    data: Dataset, k: int, random_state: np.random.RandomState, observer: Observer = SILENT
) -> Nested:
    """Return k centers for at least as many rows of positive weight."""
    tops, groups, needs = _groups(data, k, random_state)
    seeds, runs = random_state.randint(2**31, size=len(groups)), dict[int, Run]()
    most = np.array(
        [
            len(rows) if data.weights is None else np.count_nonzero(data.weights[rows])
            for rows in groups
        ]
    )
    ways, found = min(data.team.size, len(groups)), np.zeros(len(groups), int)
    shares = apportion(needs, np.minimum(most, 1), most, k)

    def fit_group(group: int) -> Run:
        return _small_fit(
            data.share(groups[group], ways), shares[group], GROUP_ITERATIONS, seeds[group]
        )

    # A group with too few different rows passes centers on to the others.
    while len(todo := np.flatnonzero(shares > found)):
        observer.stage("Groups", len(todo))
        todo = todo[np.argsort(-most[todo] * shares[todo], kind="stable")].tolist()
        runs |= zip(todo, each_on_a_thread(fit_group, todo, ways, observer.advance), strict=True)
        found[todo] = [np.count_nonzero(runs[group].sizes) for group in todo]
        most = np.where(found < shares, found, most)
        shares = apportion(needs, found, most, k)
    labels, parts = np.zeros(data.n, np.int32), []
    for group, first in zip(
        np.flatnonzero(found), (found.cumsum() - found)[found > 0], strict=True
    ):
        run = runs.pop(int(group))
        used = run.sizes > 0
        labels[groups[group]] = first + np.maximum(used.cumsum() - 1, 0)[run.labels]
        parts.append((run.centers[used], run.inertias[used], run.sizes[used]))
    if missing := k - found.sum():  # there are too few different rows in all
        parts.append((parts[-1][0][np.full(missing, -1)], np.zeros(missing), np.zeros(missing)))
    centers, inertias, sizes = zip(*parts, strict=True)
    return Nested(
        stack_rows(list(centers)),
        labels,
        np.concatenate(inertias),
        np.concatenate(sizes),
        tops,
        found,
    )


def _neighbors(data: Dataset, start: Nested) -> Array:
    """Return the nearest centers of each, itself among them."""
    k, points = len(start.centers), Dataset.read(start.centers, None, data.team, data.metric)
    m = min(NEIGHBORS, k)
    if k <= 2 * CANDIDATES:
        return find_nearest(points, place(points, start.centers), m).center
    tops = Dataset.read(start.tops, None, data.team, data.metric)
    nearest, ends = (
        all_distances(tops, place(tops, start.tops)).argsort(axis=1, kind="stable"),
        start.shares.cumsum(),
    )
    out, ways = np.empty((k, m), np.int32), data.team.size

    def search(group: int) -> None:
        order = np.append(group, nearest[group][nearest[group] != group])
        near = order[: 1 + start.shares[order].cumsum().searchsorted(CANDIDATES)]
        candidates = np.concatenate(
            [np.arange(ends[one] - start.shares[one], ends[one]) for one in near]
        )
        own = points.share(candidates[: start.shares[group]], ways)
        out[candidates[: own.n]] = candidates[
            find_nearest(own, place(own, start.centers[candidates]), m).center
        ]

    each_on_a_thread(search, np.flatnonzero(start.shares).tolist(), ways)
    return out


class _TrainingShard(Shard):
    """Its result is the means of the last round, with that round's labels."""

    def finish(self, relabel: bool) -> Labeling:
        self.updater.settle()
        labels, sizes, inertias = (
            self.assigner.labels,
            self.sizes.copy(),
            np.maximum(self.updater.report[SCATTER], 0),
        )
        del self.updater, self.assigner  # makes room for the export
        return Labeling(self.centers.export(), labels, inertias, sizes)


def fit_hierarchical(data: Dataset, settings: Settings, observer: Observer = SILENT) -> Run:
    """Return the centers after up to `max_iter` rounds. The labels are those of the training."""
    if data.members < settings.k:
        return fit_kmeans(data, settings)
    start = nested_fit(data, settings.k, settings.random_state, observer)
    if not (settings.max_iter and start.inertias.any()):
        return Run(start.centers, start.labels, start.inertias, start.sizes, [], "max_iter")
    parts = Parts(Placer("auto", settings.max_iter + 1))
    if data.layout.name == "dense":
        parts = parts._replace(
            assigner=functools.partial(NeighborAssigner, start.labels, _neighbors(data, start))
        )
    shard = _TrainingShard(data, start.centers, parts)
    del start
    observer.run_started()
    return iterate(shard, settings.max_iter, Tolerance.of(settings.tol, data), observer)
