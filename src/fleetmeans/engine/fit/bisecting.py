"""Bisecting K-Means: a tree that grows by splitting one leaf in two, and its descent."""

import heapq
from typing import NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Iteration, Run
from fleetmeans.engine.fit.splitter import Splitter
from fleetmeans.engine.fit.tolerance import Tolerance
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: `tol` is absolute, as in scikit-learn, unless the rows' mean squared spread is below this. It
#: then shrinks with the spread, or small values would stop every split after one iteration.
SMALL_SPREAD = 0.01


class Tree(NamedTuple):
    """The inner nodes of a binary tree. Nodes 0 to k - 1 are its leaves, and node k is its root."""

    children: Array  # (k - 1, 2): row i has the two children of node k + i
    centers: Matrix  # (k - 1, d): row i is the center of node k + i


class Growth(NamedTuple):
    """A grown tree, with what is known of its leaves, which are numbered from left to right."""

    tree: Tree
    leaves: Matrix  # (k, d): the leaves' centers
    labels: Array  # each row's leaf
    inertia: float
    sizes: Array  # how many rows each leaf has
    splits: list[list[Iteration]]  # the iterations of each split, in the order of the splits


#: A node's way from the root, as 0 for left and 1 for right. Sorted paths run from left to right.
Path = tuple[int, ...]
ROOT: Path = ()


class _Leaves:
    """The leaves of a growing tree, and the centers of all its nodes."""

    def __init__(self, n: int, root_center: Matrix) -> None:
        self._n = n
        #: The numbers of the rows in each leaf.
        self.rows: dict[Path, Array] = {ROOT: np.arange(n)}
        self.inertias: dict[Path, float] = {}
        #: The root's center, and then the two centers of each split.
        self._matrices = [root_center]
        #: For each node, which row its center is once those matrices are stacked.
        self._center_rows: dict[Path, int] = {ROOT: 0}

    def split(self, path: Path, run: Run) -> None:
        """Replace a leaf with the two clusters of a run."""
        rows = self.rows.pop(path)
        centers_so_far = 2 * len(self._matrices) - 1
        self._matrices.append(run.centers)
        for side in 0, 1:
            child = (*path, side)
            self._center_rows[child] = centers_so_far + side
            self.rows[child] = rows.compress(run.labels == side)
            self.inertias[child] = run.inertias[side]

    def add_empty_leaf(self) -> None:
        """Give the leaf nearest the root two children at its center. The left gets all its rows."""
        path = min(self.rows, key=len)
        left = (*path, 0)
        right = (*path, 1)
        self._center_rows[left] = self._center_rows[path]
        self._center_rows[right] = self._center_rows[path]
        self.inertias[left] = self.inertias[path]
        self.inertias[right] = 0
        self.rows[left] = self.rows.pop(path)
        self.rows[right] = np.empty(0, int)

    def finish(self, splits: list[list[Iteration]]) -> Growth:
        """Number the nodes, leaves first, and return the tree with the iterations of its splits."""
        leaf_paths = sorted(self.rows)
        inner_paths = sorted(self._center_rows.keys() - self.rows)
        k = len(leaf_paths)
        paths = leaf_paths + inner_paths
        node_at = {path: node for node, path in enumerate(paths)}
        labels = np.empty(self._n, np.int32)
        for path, rows in self.rows.items():
            labels[rows] = node_at[path]
        children = np.array([[node_at[*path, 0], node_at[*path, 1]] for path in inner_paths], int)
        center_rows = np.array([self._center_rows[path] for path in paths])
        stacked = stack_rows(self._matrices)
        self._matrices.clear()  # makes room for the copies that are taken of `stacked`
        return Growth(
            tree=Tree(children.reshape(-1, 2), stacked[center_rows[k:]]),
            leaves=stacked[center_rows[:k]],
            labels=labels,
            inertia=float(sum([self.inertias[path] for path in self.rows])),
            sizes=np.array([len(self.rows[path]) for path in leaf_paths]),
            splits=splits,
        )


class _Queued(NamedTuple):
    """A leaf in the heap of those that may be split. The largest comes first, then the leftmost."""

    negated_size: float  # minus its inertia, or minus its count of rows
    path: Path


def _largest_leaves(queue: list[_Queued], most: int) -> list[Path]:
    """Return up to `most` of the largest leaves in order, without any far below the first in size.

    A much smaller leaf would probably have to wait for a half of the first.
    """
    largest = heapq.nsmallest(most, queue)
    limit = tuning.SPLIT_SIZE_SHARE * largest[0].negated_size
    return [leaf.path for leaf in largest if leaf.negated_size <= limit]


def grow(data: Dataset, settings: Settings, by_size: bool, observer: Observer = SILENT) -> Growth:
    """Split the leaf with the most inertia, or with `by_size` the most rows, until there are k.

    If the observer stops the growth, or no leaf has two different rows, empty leaves make up the k.
    """
    # All rows are put in the first of two clusters, which gives their mean and the inertia about
    # it. Two, because sparse rows then get the table for splits, which is quick to lay out.
    means, scatters = PlainMeans(data, 2, Placer(splits=True)).of(np.zeros(data.n, np.int32))
    root_center = means[:1].astype(data.dtype)
    spread = scatters[0] / data.total_weight
    tolerance = Tolerance(settings.tol * min(1, spread / SMALL_SPREAD))
    splitter = Splitter(data, settings, tolerance, observer)
    leaves = _Leaves(data.n, root_center)
    histories = []
    queue = [_Queued(0.0, ROOT)]
    observer.stage("Splits", settings.k - 1)
    while queue and len(leaves.rows) < settings.k and not observer.stopped:
        at_once = splitter.count_at_once(len(leaves.rows[queue[0].path]))
        paths = _largest_leaves(queue, min(at_once, settings.k - len(leaves.rows)))
        # Each is K-Means with two centers, and assumes how many random numbers the earlier draw.
        # `accept` tells whether that was right.
        splits = splitter.split_at_once(
            [None if path == ROOT else leaves.rows[path] for path in paths]
        )
        for path, split in zip(paths, splits, strict=True):
            is_still_largest = path == queue[0].path
            if not (is_still_largest and splitter.accept(split)):
                break  # this split and the later ones were made on wrong assumptions
            heapq.heappop(queue)
            run = split.run
            if run is None:  # the leaf has fewer than two rows of positive weight
                continue
            histories.append(run.history)
            if observer.watches:
                observer.say(f"New centroids from bisection: {run.centers}")
            observer.advance()
            if run.sizes.all():  # both halves have rows of positive weight
                leaves.split(path, run)
                for side, size in enumerate(run.sizes if by_size else run.inertias):
                    heapq.heappush(queue, _Queued(-float(size), (*path, side)))
        del splits, split, run  # frees their labels before the next splits
    splitter.close()  # leaves the random state as if only the accepted splits had drawn from it
    if ROOT in leaves.rows:  # `scatters` is about the float64 mean, not about the rounded center
        centers = data.space.place(root_center)
        leaves.inertias[ROOT] = data.space.inertia(centers, np.zeros(data.n, np.int32))
    while len(leaves.rows) < settings.k:
        leaves.add_empty_leaf()
    return leaves.finish(histories)


def descend(data: Dataset, tree: Tree, leaves: Matrix) -> Array:
    """Return the leaf that each row reaches by taking the nearer child at every node.

    `leaves` has the centers of the tree's leaves.
    """
    k = len(tree.children) + 1
    labels = np.zeros(data.n, np.int32)
    placer = Placer(splits=True)  # lays out two centers at a time, and reuses its table for them
    root = k if k > 1 else 0
    pending = [(root, np.arange(data.n))]  # nodes, each with the rows that have reached it
    node_centers = stack_rows([leaves, tree.centers])
    while pending:
        node, rows = pending.pop()
        if node < k:
            labels[rows] = node
        elif len(rows):
            part = data.select(rows)
            children = tree.children[node - k]
            centers, plan = placer.place(part, node_centers[children])
            sides = part.space.assigner(plan).assign(centers)
            pending += [(child, rows[sides == side]) for side, child in enumerate(children)]
    return labels
