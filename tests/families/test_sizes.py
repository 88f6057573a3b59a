import itertools

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment, linprog

from fleetmeans import KMeans, KMeansConstrained
from fleetmeans.engine.families import sizes as flow
from tests import naive
from tests.samples import FORMS, HARD, blobs, noise, text


def least_cost(costs, least, most):
    """By SciPy's linear program, whose optimum is a whole assignment."""
    n, k = costs.shape
    rows, sizes = sparse.kron(sparse.eye(n), np.ones(k)), sparse.kron(np.ones(n), sparse.eye(k))
    limits, floors = np.repeat([most, -least], k), costs.min(axis=1, keepdims=True)
    unit = (costs - floors).mean() or 1
    best = linprog(
        (costs - floors).ravel() / unit, sparse.vstack([sizes, -sizes]), limits, rows, np.ones(n)
    )
    return best.fun * unit + floors.sum()


def assert_optimal(X, centers, labels, least, most, metric="euclidean"):
    costs, sizes = naive.costs(X, centers, metric), np.bincount(labels, minlength=len(centers))
    assert least <= sizes.min() <= sizes.max() <= most
    assert costs[np.arange(len(labels)), labels].sum() == pytest.approx(
        least_cost(costs, least, most), rel=1e-7, abs=0
    )


@pytest.mark.parametrize("X", [noise(300, 4) ** 3, text(300, 200)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("least", "most"), [(50, 50), (45, None), (None, 55), (40, 70)])
def test_the_labels_are_the_best_that_the_bounds_allow(X, metric, least, most):
    model = KMeansConstrained(6, least, most, n_init=1, metric=metric, random_state=0).fit(X)
    assert_optimal(X, model.cluster_centers_, model.labels_, least or 1, most or 300, metric)
    costs = naive.costs(X, model.cluster_centers_, metric)
    assert model.inertia_ == pytest.approx(costs[np.arange(300), model.labels_].sum())
    assert (np.diff(model.history_["inertia"]) <= 1e-9).all()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", HARD)
def test_ties_and_hard_scales(form, kind):
    X = HARD[kind](noise(200, 6))
    model = KMeansConstrained(5, 35, 42, n_init=1, max_iter=3, random_state=0).fit(form(X))
    assert_optimal(X, model.cluster_centers_, model.labels_, 35, 42)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_many_rows_whose_edges_are_not_all_listed(dtype):
    X = (noise(4400, 3) ** 3).astype(dtype)
    for max_iter in 1, 25:
        model = KMeansConstrained(12, 350, 380, n_init=1, max_iter=max_iter, random_state=0).fit(X)
        assert_optimal(X, model.cluster_centers_, model.labels_, 350, 380)


def test_many_copies_of_few_rows():
    X = np.repeat(noise(3, 2), [9000, 900, 100], axis=0)
    assert (
        np.bincount(
            KMeansConstrained(10, 1000, 1000, n_init=1, random_state=0).fit_predict(X)
        ).tolist()
        == [1000] * 10
    )


def test_bounds_that_do_not_bind_give_kmeans():
    X = blobs()[0]
    assert np.array_equal(
        KMeansConstrained(5, 2, 500, X[:5], 1).fit_predict(X), KMeans(5, init=X[:5]).fit_predict(X)
    )


def test_predict_takes_the_models_bounds_or_others():
    model, X = KMeansConstrained(4, 20, 30, random_state=0).fit(noise(100, 2)), noise(90, 2, 1) + 1
    assert_optimal(X, model.cluster_centers_, model.predict(X), 20, 30)
    assert_optimal(X[:8], model.cluster_centers_, model.predict(X[:8], None, 3), 0, 3)
    naive.assert_nearest(X, model.cluster_centers_, model.predict(X, None, None))
    with pytest.raises(ValueError, match="need 80 rows, but X has 8"):
        model.predict(X[:8])


@pytest.mark.parametrize(
    ("bounds", "cause"),
    [
        ((26, None), "need 104 rows, but X has 100"),
        ((None, 24), "hold 96 rows, but X has 100"),
        ((-1, None), "size_min"),
        ((0.2, None), "size_min"),
    ],
)
def test_bounds_that_cannot_be_met_are_refused_with_the_numbers(bounds, cause):
    with pytest.raises(ValueError, match=cause):
        KMeansConstrained(4, *bounds).fit(noise(100, 2))


@pytest.mark.parametrize("X", [noise(5000, 8), text(5000, 60, length=8)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_rows_that_are_skipped_change_no_iteration(X, metric):
    seen, options = [], {"n_init": 1, "max_iter": 40, "metric": metric, "random_state": 0}
    model = KMeansConstrained(8, 600, 650, callback=seen.append, **options).fit(X)
    for before, after in itertools.pairwise(seen):
        model.cluster_centers_ = before.centers
        costs = naive.costs(X, before.centers, metric)[np.arange(5000), model.predict(X)]
        assert after.inertia == pytest.approx(costs.sum(), rel=1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_among_tied_assignments_predict_gives_the_labels_of_the_fit(seed):
    X = np.random.default_rng(seed).integers(3, size=(100, 2))
    model = KMeansConstrained(4, 25, 25, random_state=0).fit(X)
    assert np.array_equal(model.predict(X), model.labels_)
    costs = model.transform(X[::-1])[np.arange(100), model.predict(X[::-1])] ** 2
    assert costs.sum() == pytest.approx(model.inertia_)


@pytest.mark.parametrize("seed", range(5))
def test_without_bounds_ties_go_where_predict_puts_them(seed):
    model = KMeansConstrained(8, random_state=seed).fit(X := np.arange(100.0)[:, None])
    assert np.array_equal(model.predict(X), model.labels_)


def test_a_whole_float_counts_as_a_size():
    model = KMeansConstrained(3, np.floor(100 / 3), np.ceil(100 / 3), n_init=1).fit(
        X := noise(100, 2)
    )
    assert sorted(np.bincount(model.predict(X, size_max=34.0))) == [33, 33, 34]
    with pytest.raises(ValueError, match="'size_max' parameter"):
        KMeansConstrained(3, size_max=100 / 3).fit(X)


@pytest.mark.parametrize("far", [1e6, 1e12, -9.97e36])
def test_rows_that_are_forced_to_a_far_one_cost_the_others_no_digits(far):
    X = np.vstack([noise(300, 3), np.full(3, far)])
    model = KMeansConstrained(6, 45, n_init=1, max_iter=20, random_state=0).fit(X)
    others = model.labels_ != model.labels_[-1]
    costs = naive.costs(X[others], model.cluster_centers_)[:, model.labels_[others]]
    assert costs.trace() == pytest.approx(costs[linear_sum_assignment(costs)].sum())
    assert costs.trace() < 1.1 * KMeansConstrained(5, 45, random_state=0).fit(X[others]).inertia_


def test_forgetting_the_listed_edges_changes_no_cost(monkeypatch):
    X = noise(2000, 2) * (np.arange(2000) % 4 == 0)[:, None]
    model = KMeansConstrained(10, 190, 210, n_init=1, max_iter=1, random_state=0).fit(X)
    monkeypatch.setattr(flow, "EDGES", 1000)
    labels = model.predict(X[::-1])[::-1]
    assert ((X - model.cluster_centers_[labels]) ** 2).sum() == pytest.approx(model.inertia_)
