"""The sparse screen accepts a pair as neighbors, unmeasured, only if it is within the radius."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.families.dbscan_screens import SparseNeighbors
from fleetmeans.engine.families.metrics import PAIR_METRICS
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.screen import sparse_bounds
from fleetmeans_kernels.families.dbscan import _surely_near
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel
from tests import naive
from tests.samples import HARD, dataset, noise

both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


@kernel
def flag_sure_pairs(rows, table, panels, search, screen, out):
    n, slots = out.shape
    for i in range(n):
        facts = sum_dots(screen, rows, i, table, slots)
        for first in range(0, slots, LANES):
            lower = sparse_bounds(screen, panels, first, facts)
            mask = _surely_near(rows, panels, search, screen, first, lower, facts)
            for lane in range(LANES):
                out[i, first + lane] = mask >> lane & 1


def sure_pairs(X, metric, square):
    """Flag the pairs that the screen accepts, if neighbors have at most this squared distance."""
    n = len(X)
    data = dataset(sparse.csr_array(X), threads=1, metric=metric)
    neighbors = SparseNeighbors(data, np.arange(n), PAIR_METRICS[metric], eps=1.0, needed=1)
    search = neighbors._search._replace(limit=float(square))
    _, screen = neighbors._job.scratch[0]
    out = np.zeros((n, -(-n // LANES) * LANES), np.uint8)
    flag_sure_pairs(data.rows, neighbors._centers.form, neighbors._index, search, screen, out)
    assert not out[:, n:].any()
    return out[:, :n] == 1


def squared_distances(X, metric):
    seen = naive.directions(X) if metric == "cosine" else X
    return naive.costs(seen, seen)


@both_metrics
@pytest.mark.parametrize("kind", HARD)
def test_no_pair_beyond_the_radius_is_accepted(kind, metric):
    X = HARD[kind](noise(75, 24)) * (noise(75, 24, seed=1) > -0.5)
    X = X[X.any(axis=1)]
    squares = squared_distances(X, metric)
    for square in np.quantile(squares, np.linspace(0.05, 0.95, 10), method="lower"):
        limit = square * (1 - 1e-9)  # so that one pair is barely beyond it
        assert (squares[sure_pairs(X, metric, limit)] <= limit).all()


@both_metrics
def test_pairs_well_within_the_radius_are_accepted(metric):
    X = noise(75, 24)
    squares = squared_distances(X, metric)
    limit = np.median(squares)
    assert sure_pairs(X, metric, limit)[squares < 0.98 * limit].all()


def test_a_row_without_a_direction_is_never_accepted():
    X = noise(20, 6)
    X[3] = 0
    with_direction = np.arange(20) != 3
    sure = sure_pairs(X, "cosine", 5.0)[with_direction]
    assert (sure == with_direction).all()
