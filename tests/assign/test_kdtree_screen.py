"""The k-d tree rules out only centers that lose, on data meant to break its float32 margins."""

from typing import NamedTuple

import numpy as np
import pytest

from fleetmeans.engine.assign.dense.kdtree import KdTreeScan
from fleetmeans.engine.data.placing import Placer
from fleetmeans_kernels.assign.kdtree import _list_near, _nearest, _pack_centers
from fleetmeans_kernels.assign.kdtree_order import FEATURES
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import lane_of
from tests import naive
from tests.samples import HARD, dataset, noise

K = 21

both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


@kernel
def screen_leaves(centers, leaves, search, listed, labels, doubtful):
    _pack_centers(search, centers)
    for leaf in range(leaves.used[0]):
        count = _list_near(search, leaves.balls, leaf)
        for at in range(count):
            listed[leaf, search.near[at]] = 1
        last = leaves.ranges[leaf, 1]
        for at in range(leaves.ranges[leaf, 0], last, LANES):
            found, mask = _nearest(search, leaves.columns, at, count)
            for lane in range(LANES):
                if at + lane < last:
                    labels[at + lane] = lane_of(found, lane)
                    doubtful[at + lane] = mask >> lane & 1


class Screened(NamedTuple):
    """The truth and the screen's verdicts for each row, in the leaves' order and scaled units."""

    costs: Array  # (n, k): the true squared distances
    offsets: Array  # (n,): the true distance from the middle of the row's leaf
    radii: Array  # (n,): the radius of that leaf
    listed: Array  # (n, k): whether a center is on that leaf's list
    labels: Array  # (n,): the nearest listed center in float32
    doubtful: Array  # (n,): whether the row goes to the reference


def as_seen(points, metric):
    return naive.directions(points) if metric == "cosine" else points


def screened(X, start, metric):
    data = dataset(X, threads=1, metric=metric)
    centers, plan = Placer().place(data, start)
    scan = KdTreeScan(data, centers, plan)
    leaves = scan._leaves
    (search,) = scan.job.scratch[0]
    listed = np.zeros((leaves.used[0], len(search.near)), np.uint8)
    labels = np.full(data.n, -1, np.int32)
    doubtful = np.zeros(data.n, np.uint8)
    screen_leaves(centers.form, leaves, search, listed, labels, doubtful)
    assert not listed[:, len(start) :].any()  # the padding is out of reach

    leaf_of = np.full(data.n, -1)
    for leaf, (first, last) in enumerate(leaves.ranges[: leaves.used[0]]):
        leaf_of[first:last] = leaf
    order = leaves.columns[FEATURES].view(np.int32)
    assert (leaf_of >= 0).all()
    assert np.array_equal(np.sort(order), np.arange(data.n))

    rows = as_seen(X, metric)[order]
    balls = leaves.balls[leaf_of].astype(float)
    scaled = (rows - data.origin) * centers.scale
    # NumPy's directions and the kernels' can differ in their last bits.
    doubt = 2.0**-50 * centers.scale if metric == "cosine" else 0
    return Screened(
        costs=naive.costs(rows, as_seen(start, metric)) * centers.scale**2,
        offsets=np.linalg.norm(scaled - balls[:, : data.d], axis=1) - doubt,
        radii=balls[:, FEATURES],
        listed=listed[leaf_of, : len(start)] == 1,
        labels=labels,
        doubtful=doubtful == 1,
    )


def near_ties(start, metric, copies):
    """Return rows that are nearly as close to a center's nearest neighbor as to that center.

    Many `copies` of each fill whole leaves, whose radius is then nothing but its margin.
    """
    seen = as_seen(start, metric)
    costs = naive.costs(seen, seen)
    np.fill_diagonal(costs, np.inf)
    own = np.arange(2000 // copies) % len(start)
    other = costs.argmin(axis=1)[own]
    rng = np.random.default_rng(0)
    shares = 0.5 + rng.normal(size=len(own)) * 10 ** rng.uniform(-12, -4, len(own))
    rows = seen[own] + shares[:, None] * (seen[other] - seen[own])
    return np.repeat(rows, copies, axis=0)


@both_metrics
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("d", [1, 2, 3])
def test_only_centers_that_lose_are_ruled_out(d, kind, metric):
    points = HARD[kind](noise(1000, d, seed=d))
    start = points[7 :: len(points) // K][:K]
    for X in points, near_ties(start, metric, 1), near_ties(start, metric, 200):
        result = screened(X, start, metric)
        assert (result.offsets <= result.radii).all()
        is_nearest = result.costs == result.costs.min(axis=1, keepdims=True)
        assert result.listed[is_nearest].all()
        is_labeled = np.arange(K) == result.labels[:, None]
        sure = ~result.doubtful
        assert np.array_equal(is_nearest[sure], is_labeled[sure])


@both_metrics
@pytest.mark.parametrize("d", [2, 3])
def test_the_screen_is_tight_on_plain_data(d, metric):
    result = screened(noise(8000, d), noise(K, d, seed=1), metric)
    distances = np.sqrt(result.costs)
    leads = distances - distances.min(axis=1, keepdims=True)
    # A lead is at most two radii at the leaf's middle, and changes by two more on the way to a row.
    assert (leads <= 4.01 * result.radii[:, None])[result.listed].all()
    assert np.median(result.offsets / result.radii) > 0.3
    assert result.doubtful.mean() < 0.002
