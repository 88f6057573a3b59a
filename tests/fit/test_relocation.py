"""Merging a stream's close centers, and moving the freed ones to a batch from a new topic."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.fit.minibatch_step import Draws, Tally
from fleetmeans.engine.fit.relocation import PARTNERS, cheapest_merges, relocate
from fleetmeans.engine.fit.topic_change import TopicChange
from tests.samples import FORMS, dataset

both_forms = pytest.mark.parametrize("form", FORMS)


def inertia_about_mean(points, masses):
    mean = np.average(points, axis=0, weights=masses)
    return masses @ ((points - mean) ** 2).sum(axis=1)


def naive_merges(points, masses, staying):
    """Return each point's partner and cost, by the inertia of every pair about its own mean."""
    n = len(points)
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    is_near = distances.argsort(axis=1).argsort(axis=1) < PARTNERS
    costs = np.full((n, n), np.inf)
    for i, j in np.argwhere(is_near | is_near.T):
        if not staying[i] and (staying[j] or masses[j] > masses[i]):
            costs[i, j] = inertia_about_mean(points[[i, j]], masses[[i, j]])
    return costs.argmin(axis=1), costs.min(axis=1)


@both_forms
@pytest.mark.parametrize("n", [5, 60])
@pytest.mark.parametrize("staying_share", [0, 0.4])
def test_a_merge_costs_the_inertia_that_it_adds(n, staying_share, form):
    generator = np.random.default_rng(0)
    points = generator.normal(size=(n, 3))
    masses = generator.uniform(1, 50, n)
    staying = np.arange(n) < staying_share * n
    merges = cheapest_merges(form(points), masses, dataset(points), staying)
    partners, costs = naive_merges(points, masses, staying)
    np.testing.assert_allclose(merges.costs, costs)
    has_merge = np.isfinite(costs)
    assert np.array_equal(merges.partners[has_merge], partners[has_merge])


def test_many_equal_points_merge_for_nothing_and_only_into_heavier_ones():
    points = np.ones((3 * PARTNERS, 2))
    masses = np.arange(len(points), dtype=float)
    partners, costs = cheapest_merges(points, masses, dataset(points))
    has_merge = np.isfinite(costs)
    assert has_merge.any()
    assert not costs[has_merge].any()
    assert (masses[partners] > masses)[has_merge].all()


#: Centers 0 and 1 are 2 apart, so to merge them costs 2^2 * 30 * 10 / 40 = 30.
CENTERS = np.array([[0.0, 0], [2, 0], [0, 50]])
TALLY = Tally(counts=np.array([33.0, 11, 22]), masses=np.array([30.0, 10, 20]), unreviewed=7)
FAR_BATCH = np.full((8, 2), 100.0) + np.tile([[1], [-1]], (4, 1))


def relocated(rows, centers=CENTERS, tally=TALLY, cost=1e9, staying=(), metric="euclidean"):
    """Return the result of `relocate`, where the centers that `staying` lists are to stay."""
    change = TopicChange(cost, np.isin(np.arange(len(tally.masses)), staying))
    draws = Draws(np.random.RandomState(0))
    return relocate(dataset(rows, metric=metric), centers, tally, change, draws)


@both_forms
def test_the_lighter_of_two_close_centers_moves_to_the_batch(form):
    centers, tally = relocated(form(FAR_BATCH), form(CENTERS))
    assert sparse.issparse(centers) == sparse.issparse(form(FAR_BATCH))
    np.testing.assert_allclose(as_dense(centers), [[0.5, 0], [100, 100], [0, 50]])
    assert tally.masses.tolist() == [40, 0, 20]
    assert tally.counts.tolist() == [44, 0, 22]
    assert tally.unreviewed == 7
    assert TALLY.masses.tolist() == [30, 10, 20]


def test_a_center_that_is_to_stay_keeps_its_number_though_it_is_lighter():
    centers, tally = relocated(FAR_BATCH, staying=[1])
    np.testing.assert_allclose(centers, [[100, 100], [0.5, 0], [0, 50]])
    assert tally.masses.tolist() == [0, 40, 20]


def test_two_centers_that_are_to_stay_are_not_merged():
    centers, tally = relocated(FAR_BATCH, staying=[0, 1])
    # Center 2 joins center 1 for 2504 * 20 * 10 / 30, and center 0 only for 2500 * 20 * 30 / 50.
    np.testing.assert_allclose(centers, [[0, 0], [2 / 3, 100 / 3], [100, 100]])
    assert tally.masses.tolist() == [30, 30, 0]
    assert relocated(FAR_BATCH, staying=[0, 1, 2]) is None


def test_nothing_moves_unless_a_merge_costs_less_than_the_change_of_topic():
    assert relocated(FAR_BATCH, cost=29.9) is None
    assert relocated(FAR_BATCH, cost=30.1) is not None


def test_nothing_moves_if_the_batch_is_cheaper_to_merge_than_any_center():
    # 8 rows at a distance s from center 2 join it for s^2 * 8 * 20 / 28, which is 30 at s = 2.29.
    assert relocated(np.tile([0, 52.2], (8, 1))) is None
    assert relocated(np.tile([0, 52.4], (8, 1))) is not None


def test_rows_near_an_old_center_do_not_move_it_before_the_step():
    centers, tally = relocated(np.vstack([FAR_BATCH, np.tile([0, 51], (8, 1))]))
    np.testing.assert_allclose(centers, [[0.5, 0], [100, 100], [0, 50]])
    assert tally.masses.tolist() == [40, 0, 20]


def test_several_centers_merge_into_one_and_each_new_cluster_gets_one():
    old = np.array([[0.0], [1], [2], [3]])
    masses = np.array([10.0, 20, 30, 40])
    rows = np.repeat([[100.0], [200], [300]], 8, axis=0)
    centers, tally = relocated(rows, old, Tally(masses, masses, 0))
    assert centers[3, 0] == pytest.approx(2)
    assert sorted(centers[:3, 0]) == [100, 200, 300]
    assert tally.masses.tolist() == [0, 0, 0, 100]


@both_forms
def test_under_the_cosine_metric_masses_add_as_vectors(form):
    old = np.array([[1, 0, 0], [0.8, 0.6, 0]])
    masses = np.array([10.0, 5.0])
    rows = np.tile([0, 0, 3.0], (8, 1))
    centers, tally = relocated(form(rows), form(old), Tally(masses, masses, 0), metric="cosine")
    length = np.hypot(14, 3)  # of 10 * (1, 0) + 5 * (0.8, 0.6)
    np.testing.assert_allclose(as_dense(centers), [[14 / length, 3 / length, 0], [0, 0, 1]])
    np.testing.assert_allclose(tally.masses, [length, 0])
