"""Bisecting K-Means: a tree that grows by splitting one leaf in two, and its descent."""

import heapq
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, stack_rows
from fleetmeans.engine.data.placing import Placer, place_movable
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.update.label_means import PlainMeans
from fleetmeans.engine.update.two_centers import MAX_COLUMNS, PairTable
from fleetmeans_kernels.runtime.jit import Array


class Tree(NamedTuple):
    """The inner nodes of a binary tree. Its k leaves are nodes 0 to k - 1, left to right."""

    children: Array  # (k - 1, 2): of node k, which is the root, node k + 1, ...
    centers: Matrix  # (k - 1, d)


class Growth(NamedTuple):
    """A grown tree, with what is known of its leaves."""

    tree: Tree
    leaves: Matrix
    labels: Array
    inertia: float


#: A node's way from the root, as 0 for left and 1 for right. Sorted paths run from left to right.
Path = tuple[int, ...]


def pair_placer(data: Dataset, dtype: np.dtype[Any]) -> Placer:
    """Return what places two centers of a type for some of the rows, one pair after another."""
    return PairTable(data, dtype).place if data.sparse and data.d <= MAX_COLUMNS else place_movable


def root_of(data: Dataset) -> tuple[Matrix, float]:
    """Return the rows' mean and their inertia about it, as the first of two clusters."""
    means = PlainMeans(data, 2, pair_placer(data, np.dtype(np.float64)))
    pair, scatters = means.of(np.zeros(data.n, np.int32))
    return pair[:1].astype(data.dtype), scatters[0]


def grow(
    data: Dataset,
    root: Matrix,
    scatter: float,
    k: int,
    by_size: bool,
    bisect: Callable[[Dataset], Run | None],
) -> Growth:
    """Split the leaf with the most inertia, or the most rows, until there are k.

    `scatter` is the root's inertia. `bisect` returns None to stop the growth. Leaves that cannot be
    split, for that or because their rows are all the same, get an empty twin at the end.
    """
    blocks: list[Matrix] = [root]
    centers: dict[Path, int] = {(): 0}  # rows of the stacked blocks
    leaves: dict[Path, Array] = {(): np.arange(data.n)}
    inertias: dict[Path, float] = {(): scatter}
    queue: list[tuple[float, Path]] = [(0.0, ())]
    while queue and len(leaves) < k:
        path = heapq.heappop(queue)[1]
        part = data.select(leaves[path], data.weights_of(leaves[path]))
        if part.members < 2:
            continue
        if (run := bisect(part.gathered())) is None:
            break
        second = np.count_nonzero(run.labels if part.weights is None else run.labels * part.weights)
        if not all(sizes := (part.members - second, second)):
            continue
        rows = leaves.pop(path)
        blocks.append(run.centers)
        for side in 0, 1:
            centers[*path, side] = 2 * len(blocks) - 3 + side
            leaves[*path, side] = rows.compress(run.labels == side)
            inertias[*path, side] = run.inertias[side]
            heapq.heappush(
                queue, (-float(sizes[side] if by_size else run.inertias[side]), (*path, side))
            )
    while len(leaves) < k:
        path = min(leaves, key=len)
        centers[*path, 0] = centers[*path, 1] = centers[path]
        inertias[*path, 0], inertias[*path, 1] = inertias[path], 0
        leaves[*path, 0], leaves[*path, 1] = leaves.pop(path), np.empty(0, int)
    paths = [*sorted(leaves), *sorted(centers.keys() - leaves.keys())]
    number, labels = {path: node for node, path in enumerate(paths)}, np.empty(data.n, np.int32)
    for path, rows in leaves.items():
        labels[rows] = number[path]
    children = np.array([[number[*path, 0], number[*path, 1]] for path in paths[k:]], int).reshape(
        -1, 2
    )
    nodes, stacked = np.array([centers[path] for path in paths]), stack_rows(blocks)
    blocks.clear()  # makes room for the two copies
    inertia = float(sum(map(inertias.__getitem__, leaves)))
    return Growth(Tree(children, stacked[nodes[k:]]), stacked[nodes[:k]], labels, inertia)


def descend(data: Dataset, tree: Tree, leaves: Matrix) -> Array:
    """Return the leaf that each row reaches by taking the nearer child at every node."""
    k, labels = len(tree.children) + 1, np.zeros(data.n, np.int32)
    pending, centers = [(k if k > 1 else 0, np.arange(data.n))], stack_rows([leaves, tree.centers])
    place = pair_placer(data, np.promote_types(centers.dtype, data.dtype))
    while pending:
        node, rows = pending.pop()
        if node < k:
            labels[rows] = node
        elif len(rows):
            part, children = data.select(rows), tree.children[node - k]
            sides = Assigner(part).assign(place(part, centers[children]))
            pending += [
                (child, rows.compress(sides == side)) for side, child in enumerate(children)
            ]
    return labels
