"""DBSCAN on rows, with scikit-learn's labels and in memory that follows the number of rows.

This module prepares the rows, and chooses their *source* of neighbors: a tree of boxes for dense
rows of up to three features, and else the screen for their layout. `label_rows` applies DBSCAN's
rules to a source, and returns the labels and the flags of the cores in the rows' original order.
"""

from typing import NamedTuple, cast

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, first_copies
from fleetmeans.engine.families.dbscan_screens import (
    DenseNeighbors,
    SparseNeighbors,
)
from fleetmeans.engine.families.dbscan_tree import TreeNeighbors
from fleetmeans.engine.families.density import NOISE, label_rows, number_clusters
from fleetmeans.engine.families.metrics import PairMetric
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: The source of neighbors for one layout.
_Source = type[DenseNeighbors] | type[SparseNeighbors]


class _Problem(NamedTuple):
    """What stays the same whichever matrix is searched in one call."""

    data: Dataset  # gives the type of the values, the rows' metric and the threads
    source: _Source
    metric: PairMetric
    eps: float
    needed: float  # the weight that makes a core


def _label_matrix(problem: _Problem, matrix: Matrix, weights: Array | None) -> tuple[Array, Array]:
    """Return the labels of a matrix's rows, and the flags of the cores.

    Equal rows are searched once, with the weight of them all.
    """
    data = problem.data
    matrix = matrix.astype(data.dtype, copy=False)
    firsts = first_copies(matrix)  # for each row, the number of the first row that equals it
    distinct = np.flatnonzero(firsts == np.arange(len(firsts)))
    if len(distinct) < len(firsts):
        weights = np.bincount(firsts, weights)[distinct].astype(np.float64)
    # The matrix becomes `matrix[distinct[order]]`, in an order that is fast to search.
    matrix, order = problem.source.arrange(data, matrix, distinct)
    weights = None if weights is None else weights[order]
    ordered = read_dataset(matrix, weights, data.team, data.metric)
    neighbors = problem.source(ordered, order, problem.metric, problem.eps, problem.needed)
    labels, core = label_rows(neighbors)
    originals = distinct.searchsorted(firsts)
    return labels[originals], core[originals]


def _label_with_zero_rows(problem: _Problem, weights: Array | None) -> tuple[Array, Array]:
    """Return the labels and the flags of the cores under the cosine metric, if some rows are zero.

    A zero row is at a distance of one from all other rows.
    """
    data = problem.data
    matrix = data.layout.matrix
    is_zero = data.idle()
    if problem.eps >= 1:  # so zero rows are everyone's neighbors, as they are along one more axis
        # That axis is a column with a one for each zero row, dense or sparse like the matrix.
        axis = data.layout.convert(is_zero[:, None].astype(data.dtype))[0]
        return _label_matrix(problem, problem.source.side_by_side([matrix, axis]), weights)
    labels = np.full(data.n, NOISE)
    core = (np.ones(data.n) if weights is None else weights) >= problem.needed
    rest = np.flatnonzero(~is_zero)
    if len(rest):
        rest_weights = None if weights is None else weights[rest]
        labels[rest], core[rest] = _label_matrix(problem, matrix[rest], rest_weights)
    zero_cores = np.flatnonzero(is_zero & core)  # each is a cluster of its own
    labels[zero_cores] = len(rest) + np.arange(len(zero_cores))
    # A table from these labels to scikit-learn's, which go by each cluster's first core.
    clusters = number_clusters(np.where(core, labels, NOISE), np.arange(data.n))
    return np.where(labels == NOISE, NOISE, clusters[labels]), core


def dbscan(
    data: Dataset, weights: Array | None, eps: float, needed: float, metric: PairMetric
) -> tuple[Array, Array]:
    """Return the labels (-1 for noise) and the flags of the cores.

    Rows at most `eps` apart are neighbors, by the `metric`. A row is a core if it and its
    neighbors have the `needed` weight. `weights` are the rows' own, or None for ones; `data` must
    have been made without them.
    """
    source = cast(_Source, data.layout.pick(dense=DenseNeighbors, sparse=SparseNeighbors))
    if source.tree_is_faster(data):
        return label_rows(TreeNeighbors(data, weights, metric, eps, needed))
    problem = _Problem(data, source, metric, eps, needed)
    if data.members < data.n:  # `members` counts the rows that are not idle
        return _label_with_zero_rows(problem, weights)
    return _label_matrix(problem, data.layout.matrix, weights)
