import itertools

import numpy as np
import pytest

from fleetmeans import KMeans, k_means_batched
from fleetmeans.engine.seed import optimal
from tests.samples import FORMS, noise


def least_inertia(x, weights, k):
    """By the plain recurrence over all cuts of the sorted numbers."""
    x, weights, n = np.sort(x), weights[x.argsort()], len(x)
    costs = np.full((n + 1, n + 1), np.inf)
    for a, b in itertools.combinations(range(n + 1), 2):
        costs[a, b] = weights[a:b] @ (x[a:b] - np.average(x[a:b], weights=weights[a:b])) ** 2
    best = costs[0]
    for _ in range(k - 1):
        best = (best[:, None] + costs).min(axis=0)
    return best[n]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("k", [1, 2, 5, 17])
@pytest.mark.parametrize(
    "shape",
    [lambda x: x, lambda x: x**5, lambda x: (x * 9).round(), lambda x: x + 1e9],
    ids=["normal", "tails", "ties", "offset"],
)
def test_no_clustering_is_better(form, k, shape):
    x, weights = shape(noise(70, 1, k)), noise(1, 70)[0] ** 4
    model = KMeans(k, init="optimal").fit(form(x), sample_weight=weights)
    assert model.inertia_ == pytest.approx(least_inertia(x[:, 0], weights, k), rel=1e-7)


def test_batched_problems_and_rows_of_weight_zero():
    X, weights = noise(4, 50), np.arange(50) % 5
    inertias = k_means_batched(X[:, :, None], 6, init="optimal", sample_weight=weights)[2]
    kept = weights > 0
    np.testing.assert_allclose(inertias, [least_inertia(x[kept], weights[kept], 6) for x in X])


def test_more_features_are_refused():
    with pytest.raises(ValueError, match=r"optimal.*one feature"):
        KMeans(2, init="optimal").fit(noise(9, 2))


@pytest.mark.parametrize("far", [1e5, 1e8, 1e11])
def test_far_groups_and_heavy_rows_cost_no_digits(far):
    near, ones = noise(1, 90)[0], np.ones(90)
    for x, weights in (near + far * (np.arange(90) % 3), ones), (near, far ** (2.0 * (near > 1.5))):
        model = KMeans(12, init="optimal").fit(x[:, None], sample_weight=weights)
        assert model.inertia_ == pytest.approx(least_inertia(x, weights, 12), rel=1e-6)


@pytest.mark.parametrize(
    "far",
    [[-9.97e36] * 3, [1e20], [9.97e36] * 5000, [-1e100, 1e15, 1e15, 1e40]],
    ids=["fill", "one", "mostly fill", "scales"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_values_cost_the_others_nothing(far, dtype):
    values = np.random.default_rng(0).lognormal(size=1000)
    X = np.append(values, np.clip(far, -1e38, 1e38) if dtype == np.float32 else far).astype(dtype)
    alone = KMeans(8, init="optimal").fit(X[:1000, None]).inertia_
    together = KMeans(8 + len(np.unique(X[1000:])), init="optimal").fit(X[:, None]).inertia_
    assert together == pytest.approx(alone, rel=1e-6)


def test_far_groups_share_the_centers_by_their_gains():
    groups = np.random.default_rng(0).normal(size=(2, 300)) * [[1], [64]]
    X = np.append(groups[0], 2.0**50 + groups[1].round())[:, None]
    groups[1] = X[300:, 0] - 2.0**50
    curves = [
        [KMeans(k, init="optimal").fit(one[:, None]).inertia_ for k in range(1, 60)]
        for one in groups
    ]
    best = np.min(np.add(curves[0], curves[1][::-1]))
    centers = KMeans(60, init="optimal").fit(X).labels_
    found = sum(
        np.var(X[centers == j] - X[centers == j][0]) * np.sum(centers == j) for j in range(60)
    )
    assert found == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_very_many_numbers_are_grouped_at_next_to_no_cost(weighted, monkeypatch):
    X = np.random.default_rng(0).standard_cauchy((100_000, 1))
    weights = np.arange(100_000) % 4 if weighted else None
    best = KMeans(20, init="optimal").fit(X, sample_weight=weights).inertia_
    monkeypatch.setattr(optimal, "MOST_NUMBERS", 10_000)
    grouped = KMeans(20, init="optimal", max_iter=1).fit(X, sample_weight=weights).inertia_
    assert grouped == pytest.approx(best, rel=1e-6)
