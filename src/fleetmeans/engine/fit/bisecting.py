"""Bisecting K-Means: a tree that grows by splitting one leaf in two, and its descent."""

import heapq
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Iteration, Run, best_run, iterate
from fleetmeans.engine.fit.shard import Parts, Shard
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.plan.paths import left_out
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.seed.random import Tape, TapeReader
from fleetmeans.engine.seed.start import Starts
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: `tol` is absolute, as in scikit-learn, unless the rows' mean squared spread is below this. It
#: then shrinks with the spread, or small values would stop every split after one iteration.
SMALL_SPREAD = 0.01


class Tree(NamedTuple):
    """The inner nodes of a binary tree. Its k leaves are nodes 0 to k - 1."""

    children: Array  # (k - 1, 2): of node k, which is the root, node k + 1, ...
    centers: Matrix  # (k - 1, d)


class Growth(NamedTuple):
    """A grown tree, with what is known of its leaves, which are numbered from left to right."""

    tree: Tree
    leaves: Matrix
    labels: Array
    inertia: float
    sizes: Array  # the rows of each leaf
    splits: list[list[Iteration]]


#: A node's way from the root, as 0 for left and 1 for right. Sorted paths run from left to right.
Path = tuple[int, ...]


class _Leaves:
    """The leaves of a growing tree, and the centers of all its nodes."""

    def __init__(self, n: int, root: Matrix) -> None:
        self.rows: dict[Path, Array] = {(): np.arange(n)}
        self.inertias: dict[Path, float] = {}
        self._blocks = [root]
        self._centers: dict[Path, int] = {(): 0}  # rows of the stacked blocks

    def split(self, path: Path, run: Run) -> None:
        """Replace a leaf with the two clusters of a run."""
        rows = self.rows.pop(path)
        self._blocks.append(run.centers)
        for side in 0, 1:
            self._centers[*path, side] = 2 * len(self._blocks) - 3 + side
            self.rows[*path, side] = rows.compress(run.labels == side)
            self.inertias[*path, side] = run.inertias[side]

    def add_empty_twin(self) -> None:
        """Split the highest leaf into itself and an empty one."""
        path = min(self.rows, key=len)
        self._centers[*path, 0] = self._centers[*path, 1] = self._centers[path]
        self.inertias[*path, 0] = self.inertias[path]
        self.inertias[*path, 1] = 0
        self.rows[*path, 0] = self.rows.pop(path)
        self.rows[*path, 1] = np.empty(0, int)

    def finish(self, n: int) -> tuple[Tree, Matrix, Array, float, Array]:
        """Number the nodes, and return all but the last field of a `Growth`."""
        k = len(self.rows)
        paths = [*sorted(self.rows), *sorted(self._centers.keys() - self.rows)]
        number = {path: node for node, path in enumerate(paths)}
        labels = np.empty(n, np.int32)
        for path, rows in self.rows.items():
            labels[rows] = number[path]
        children = np.array([[number[*path, 0], number[*path, 1]] for path in paths[k:]], int)
        nodes = np.array([self._centers[path] for path in paths])
        stacked = stack_rows(self._blocks)
        self._blocks.clear()  # makes room for the two copies
        inertia = float(sum(map(self.inertias.__getitem__, self.rows)))
        tree = Tree(children.reshape(-1, 2), stacked[nodes[k:]])
        return (
            tree,
            stacked[nodes[:k]],
            labels,
            inertia,
            np.array([len(self.rows[path]) for path in paths[:k]]),
        )


class _Splitter:
    """Runs splits, several at once where that is likely to pay.

    The splits must draw their starts in the order in which they are made, and each may bring a leaf
    that goes before the next. So those of a *wave* are guesses, which `grow` keeps only in order.
    """

    def __init__(
        self, data: Dataset, settings: Settings, tolerance: Tolerance, observer: Observer
    ) -> None:
        self._data = data
        self._settings = settings
        self._tolerance = tolerance
        self._observer = observer
        self._tape = (
            None
            if callable(settings.init) or observer.watches or "parallel_splits" in left_out()
            else Tape(settings.random_state)
        )
        self._free: list[Parts] = []
        self.position = 0

    def width(self, rows: int) -> int:
        """Return how many leaves of about so many rows to split at once."""
        data = self._data
        if self._tape is None or rows * data.width < tuning.SPLIT_LEAST_VALUES:
            return 1
        return data.space.splits_at_once(rows)

    def _split(self, rows: Array | None, ways: int, position: int) -> tuple[Run | None, int, int]:
        settings = self._settings
        part = self._data if rows is None else self._data.share(rows, ways)
        if part.members < 2:
            return None, position, position
        try:
            parts = self._free.pop()
        except IndexError:
            parts = Parts(Placer(settings.algorithm, settings.max_iter + 1, splits=True))
        reader: Any = TapeReader(self._tape, position) if self._tape else settings.random_state
        starts = Starts(part, 2, settings.init)
        run = best_run(
            iterate(
                Shard(part, starts.choose(reader), parts),
                settings.max_iter,
                self._tolerance,
                self._observer,
            )
            for _ in range(settings.restarts)
        )
        self._free.append(parts)
        return run, position, reader.position if self._tape else 0

    def wave(self, leaves: list[Array | None]) -> list[tuple[Run | None, int, int]]:
        """Return each leaf's best run, and the positions of the random stream before and after."""
        each = self._settings.restarts * (2 if self._settings.init == "random" else 3)
        tasks = [(rows, len(leaves), self.position + at * each) for at, rows in enumerate(leaves)]
        return each_on_a_thread(lambda task: self._split(*task), tasks, len(tasks))

    def close(self) -> None:
        """Leave the random state as the splits that were kept have."""
        if self._tape:
            self._tape.leave_at(self.position)


def grow(data: Dataset, settings: Settings, by_size: bool, observer: Observer = SILENT) -> Growth:
    """Split the leaf with the most inertia, or the most rows, until there are k.

    Leaves that cannot be split, because the observer has stopped the growth or because their rows
    are all the same, get an empty twin at the end.
    """
    means, scatters = PlainMeans(data, 2, Placer(splits=True)).of(np.zeros(data.n, np.int32))
    root = means[:1].astype(data.dtype)
    spread = scatters[0] / data.total_weight
    splitter = _Splitter(
        data, settings, Tolerance(settings.tol * min(1, spread / SMALL_SPREAD)), observer
    )
    leaves = _Leaves(data.n, root)
    splits = []
    queue: list[tuple[float, Path]] = [(0.0, ())]
    observer.stage("Splits", settings.k - 1)
    while queue and (left := settings.k - len(leaves.rows)) > 0 and not observer.stopped:
        top = heapq.nsmallest(min(splitter.width(len(leaves.rows[queue[0][1]])), left), queue)
        paths = [path for size, path in top if size <= tuning.SPLIT_SIZE_SHARE * top[0][0]]
        runs = splitter.wave([leaves.rows[path] if path else None for path in paths])
        for path, (run, before, after) in zip(paths, runs, strict=True):
            if path != queue[0][1] or before != splitter.position:
                break
            splitter.position = after
            heapq.heappop(queue)
            if run is None:
                continue
            splits.append(run.history)
            if observer.watches:
                observer.say(f"New centroids from bisection: {run.centers}")
            observer.advance()
            if run.sizes.all():
                leaves.split(path, run)
                for side, size in enumerate(run.sizes if by_size else run.inertias):
                    heapq.heappush(queue, (-float(size), (*path, side)))
        del runs, run
    splitter.close()
    if () in leaves.rows:  # the mean has rounded on its way to the root
        leaves.inertias[()] = data.space.inertia(data.space.place(root), np.zeros(data.n, np.int32))
    while len(leaves.rows) < settings.k:
        leaves.add_empty_twin()
    return Growth(*leaves.finish(data.n), splits)


def descend(data: Dataset, tree: Tree, leaves: Matrix) -> Array:
    """Return the leaf that each row reaches by taking the nearer child at every node."""
    k = len(tree.children) + 1
    labels = np.zeros(data.n, np.int32)
    placer = Placer(splits=True)
    pending = [(k if k > 1 else 0, np.arange(data.n))]
    nodes = stack_rows([leaves, tree.centers])
    while pending:
        node, rows = pending.pop()
        if node < k:
            labels[rows] = node
        elif len(rows):
            part = data.select(rows)
            children = tree.children[node - k]
            centers, plan = placer.place(part, nodes[children])
            sides = part.space.assigner(plan).assign(centers)
            pending += [(child, rows[sides == side]) for side, child in enumerate(children)]
    return labels
