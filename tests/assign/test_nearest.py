import numpy as np
import pytest

from fleetmeans import KMeans
from fleetmeans.engine.forcing import forced
from tests import naive
from tests.samples import ESTIMATORS, FORMS, HARD, noise


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("d", "m"), [(5, 1), (5, 4), (70, 9), (70, 150)])
def test_the_nearest_centers_are_exact(form, kind, d, m):
    rows = HARD[kind](noise(270, d))
    X, centers = rows[:120], rows[120:]
    indices, distances = KMeans.from_centers(form(centers)).nearest(form(X), m)
    costs = naive.costs(X, centers)
    assert all(len(set(some)) == m for some in indices)
    for found in np.take_along_axis(costs, indices, axis=1), distances**2:
        np.testing.assert_allclose(found, np.sort(costs)[:, :m], rtol=1e-11)


@pytest.mark.parametrize("form", FORMS)
def test_of_equally_near_centers_the_lowest_comes_first(form):
    centers = np.tile(noise(3, 40), (30, 1))
    indices = KMeans.from_centers(form(centers)).nearest(form(centers[:3]), 5)[0]
    assert indices.tolist() == [list(range(j, j + 15, 3)) for j in range(3)]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_agrees_with_its_transform(estimator, all_threads):
    model = estimator(20, random_state=0).fit(X := noise(5000, 30))
    np.testing.assert_allclose(model.nearest(X, 3)[1], np.sort(model.transform(X))[:, :3])
    for m, cause in (0, "'m' parameter"), (21, "n_clusters=20"):
        with pytest.raises(ValueError, match=cause):
            model.nearest(X, m)


@pytest.mark.parametrize("rows", [3, 300])
def test_more_centers_than_one_block_of_the_scan(rows):
    centers, X = noise(70_000, 26, dtype=np.float32), noise(rows, 26, 1, np.float32)
    model, costs = KMeans.from_centers(centers), naive.costs(X, centers)
    assert np.array_equal(model.predict(X), costs.argmin(axis=1))
    assert np.array_equal(model.nearest(X[:20], 3)[0], costs[:20].argsort()[:, :3])


@pytest.mark.parametrize(("n", "k", "m"), [(1, 3000, 3000), (40, 900, 500), (2100, 60, 5)])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_many_of_many_centers_with_copies_come_in_order(n, k, m, metric):
    X, centers = (
        noise(n, 30),
        noise(k // 10, 30, 1)[np.random.default_rng(0).integers(k // 10, size=k)],
    )
    distinct, copies = np.unique(centers, axis=0, return_inverse=True)
    expected = naive.costs(X, distinct, metric)[:, copies].argsort(axis=1, kind="stable")[:, :m]
    assert np.array_equal(KMeans.from_centers(centers, metric=metric).nearest(X, m)[0], expected)


def test_equal_centers_are_not_each_measured():
    X, centers = noise(3000, 64), noise(20, 64, 1)[np.arange(2000) % 20]
    with forced() as record:
        labels = KMeans.from_centers(centers).predict(X)
    assert np.array_equal(labels, naive.costs(X, centers[:20]).argmin(axis=1))
    assert record.rechecked < 2 * len(X)
