"""The limit on the shift, and when it is distrusted, against values worked out from the rules."""

import math
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import spread_of
from fleetmeans.engine.fit.tolerance import Tolerance, is_inflated
from tests.samples import FORMS, dataset, noise

TOL = 1e-4
FALLING = (2000.0, 1000.0)


def never():
    raise AssertionError("This was not to be computed.")


def column(*values):
    return np.array(values, float)[:, None]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("n", [40, 30_000])
def test_the_limit_is_tol_times_the_mean_variance_of_a_feature(n, form):
    X = noise(n, 5).astype(np.float64) * [1, 2, 3, 4, 50] + 7
    tolerance = Tolerance.of(TOL, dataset(form(X)))
    ceiling = tolerance.ceiling
    assert tolerance.limit == pytest.approx(TOL * X.var(axis=0).mean())
    assert ceiling >= tolerance.limit == tolerance.ceiling


@pytest.mark.parametrize("form", FORMS)
def test_weights_only_say_which_rows_count(form):
    data = dataset(form(column(1, 3, 1e6)), np.array([1.0, 99.0, 0.0]))
    assert Tolerance.of(0.5, data).limit == pytest.approx(0.5)  # 1 and 3 have the variance 1


def test_without_a_spread_tol_is_the_limit():
    tolerance = Tolerance(0.25)
    assert tolerance.covers(0.25, FALLING, np.ones(2), never)
    assert not tolerance.covers(0.26, FALLING, np.ones(2), never)


def test_a_tol_of_zero_covers_only_centers_that_stay():
    tolerance = Tolerance(0, never)
    assert tolerance.covers(0, FALLING, np.ones(2), never)
    assert not tolerance.covers(1e-300, FALLING, np.ones(2), never)
    assert tolerance.limit == 0


def test_the_spread_is_computed_once_and_only_below_the_ceiling():
    spread = mock.Mock(return_value=8.0)
    tolerance = Tolerance(0.5, spread, d=4, most=80)  # the limit is 1, and the ceiling is 10
    flat = (1000.0, 1000.0)
    assert not tolerance.covers(10.1, flat, np.ones(2), never)
    assert spread.call_count == 0
    assert not tolerance.covers(1.1, flat, np.ones(2), never)
    assert tolerance.covers(1.0, flat, np.ones(2), never, known_spread=never)
    assert spread.call_count == 1


def test_a_known_spread_saves_the_pass_over_the_rows():
    tolerance = Tolerance(0.5, never, d=4)
    assert not tolerance.covers(1.1, FALLING, np.ones(2), never, known_spread=lambda: 8.0)
    assert tolerance.limit == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("centers", "weights", "within", "expected"),
    [
        # The spread is 0.98 + 0.0196 far^2. Without the far 2% it is 1, so the bar is 20 (1 + 1).
        (column(-1, 1, 44), [49, 49, 2], 1, False),  # 38.9
        (column(-1, 1, 45), [49, 49, 2], 1, True),  # 40.7
        # A far cluster with 6% of the weight is no outlier.
        (column(-1, 1, 100), [47, 47, 6], 1, False),
        # Two equal clusters have the spread 1, and the bar is 1000 * 2^2 * within.
        (column(-1, 1), [50, 50], 1 / 3900, False),
        (column(-1, 1), [50, 50], 1 / 4100, True),
    ],
)
def test_when_the_variance_is_inflated(centers, weights, within, expected, form):
    assert is_inflated(form(centers), np.array(weights, float), within) == expected


@pytest.mark.parametrize(
    ("far_weight", "shift", "earlier_inertia", "expected"),
    [
        (2, 1e-3, 200, False),  # inflated, and the inertia has halved
        (2, 1e-3, math.inf, False),  # the first iteration
        (2, 1e-3, 99, False),  # an inertia that rises is not one that falls slowly
        (2, 1e-3, 100.011, False),
        (2, 1e-3, 100.009, True),  # it has fallen by less than tol
        (2, 1.1e-4, 200, False),
        (2, 0.9e-4, 200, True),  # the shift is below tol times the spread within the clusters
        (40, 1e-3, 200, True),  # not inflated
    ],
)
def test_an_inflated_limit_is_distrusted_while_the_inertia_falls(
    far_weight, shift, earlier_inertia, expected
):
    centers = column(-1, 1, 100)
    weights = np.array([50 - far_weight / 2, 50 - far_weight / 2, far_weight])
    inertia = 100.0  # which is a spread of 1 within the clusters
    spread = 1 + np.cov(centers.ravel(), aweights=weights, bias=True)
    tolerance = Tolerance(TOL, lambda: spread)
    assert shift < tolerance.limit
    assert tolerance.covers(shift, (earlier_inertia, inertia), weights, lambda: centers) == expected


@pytest.mark.parametrize("form", FORMS)
def test_usual_rows_set_the_limit_only_if_far_rows_inflate_it(form):
    X = np.tile([[0.0, 0.0], [3.0, 4.0]], (20, 1))  # each is at a squared distance 25 from the next
    plain = Tolerance.of_usual_rows(TOL, dataset(form(X)))
    assert plain.limit == pytest.approx(TOL * (1.5**2 + 2**2) / 2)
    X[-1] = 1e4
    lowered = Tolerance.of_usual_rows(TOL, dataset(form(X)))
    assert lowered.limit == pytest.approx(TOL * 25 / 2)


def test_equal_rows_have_no_usual_spread():
    assert Tolerance.of_usual_rows(TOL, dataset(np.ones((10, 3)))).limit == 0


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_spread_of_many_rows_is_taken_slab_by_slab(metric, form, monkeypatch):
    monkeypatch.setattr(tuning, "NUMPY_VALUES", 0)
    monkeypatch.setattr(tuning, "SPREAD_ROWS", 300)
    X = noise(1000, 3) + np.arange(1000)[:, None] / 100
    weights = np.arange(1000) % 3 * (np.arange(1000) >= 300) * 1.0
    rows = X / np.linalg.norm(X, axis=1, keepdims=True) if metric == "cosine" else X
    spread = dataset(form(X), weights, metric=metric).space.spread()
    assert spread == pytest.approx(rows[weights > 0].var(axis=0).sum(), rel=1e-12)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [1e8, 1.7e9])
def test_an_offset_does_not_spoil_the_spread_of_many_rows(form, offset, monkeypatch):
    monkeypatch.setattr(tuning, "NUMPY_VALUES", 0)
    monkeypatch.setattr(tuning, "SPREAD_ROWS", 300)
    X = noise(1000, 3) + np.array([offset, 0, 0])
    assert dataset(form(X)).space.spread() == pytest.approx(X.var(axis=0).sum(), rel=1e-6)


@pytest.mark.parametrize("offset", [0, 1.7e9, -1e12])
def test_an_offset_does_not_spoil_the_spread_of_sparse_centers(offset):
    centers = noise(20, 6) * (noise(20, 6) > 0)
    centers[:, 2] += offset
    weights = np.arange(20.0)
    centers[:, 4] += 1
    centers[0, 4] = 1e12  # a far center without weight
    plain = centers - centers[1]
    squares = ((plain - np.average(plain, axis=0, weights=weights)) ** 2).sum(axis=1)
    found, spread = spread_of(sparse.csr_matrix(centers), weights)
    np.testing.assert_allclose(found, squares, rtol=1e-12)
    assert spread == pytest.approx(np.average(squares, weights=weights), rel=1e-12)
