import numpy as np
import pytest
from scipy import sparse

from fleetmeans import KMeans, MiniBatchKMeans, kmeans_plusplus
from tests import naive
from tests.samples import FORMS, noise

both = pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])


@both
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_only_directions_matter(estimator, problem, dtype):
    X, k = problem[0].astype(dtype), problem[1]
    stretched = sparse.diags_array(2.0 ** (np.arange(X.shape[0]) % 60 - 30), dtype=dtype) @ X
    a, b = (
        estimator(k, metric="cosine", random_state=0, max_iter=5).fit(rows)
        for rows in (X, stretched)
    )
    assert np.array_equal(a.labels_, a.predict(X))
    assert np.mean(a.labels_ == b.labels_) > 0.99
    np.testing.assert_allclose(np.linalg.norm(a.cluster_centers_, axis=1), 1, rtol=1e-6)
    naive.assert_nearest(X, a.cluster_centers_, a.labels_, "cosine")
    costs = naive.costs(X, a.cluster_centers_, "cosine")
    np.testing.assert_allclose(a.transform(X), costs, atol=1e-6)
    assert a.inertia_ == pytest.approx(costs.min(axis=1).sum())
    assert a.score(X) == pytest.approx(-a.inertia_)


def test_seeding_is_that_of_the_normalized_rows(problem):
    X, k = problem
    centers, picks = kmeans_plusplus(X, k, metric="cosine", random_state=0)
    assert np.array_equal(picks, kmeans_plusplus(naive.directions(X), k, random_state=0)[1])
    np.testing.assert_allclose(centers, naive.directions(X[picks]))


@both
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [3, 40])
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_zero_rows(estimator, form, d, init):
    X = noise(4000, d) * (np.arange(4000) % 4 == 0)[:, None]
    model = estimator(20, metric="cosine", init=init, n_init=1, random_state=0).fit(form(X))
    zero = ~X.any(axis=1)
    assert not model.labels_[zero].any()
    assert (model.transform(form(X))[zero] == 1).all()
    assert model.inertia_ == pytest.approx(3000 - model.score(form(X[~zero])))
    np.testing.assert_allclose(np.linalg.norm(model.cluster_centers_, axis=1), 1)


@pytest.mark.parametrize("form", FORMS)
def test_a_cluster_whose_sum_is_zero_keeps_its_center(form):
    X = np.zeros((40, 40))
    X[0, 0], X[1, 0], X[2:, 2:] = 3, -5, 1 + np.eye(38)
    start = np.eye(40)[
        1:21
    ]  # the first two rows tie with all, and go to a center that shares no term
    model = KMeans(20, init=start, metric="cosine").fit(form(X))
    assert np.array_equal(model.cluster_centers_[0], start[0])
    assert model.labels_[:2].tolist() == [0, 0]
    assert model.n_iter_ < 10
    online = MiniBatchKMeans(20, init=start, metric="cosine", reassignment_ratio=0).partial_fit(
        form(X)
    )
    assert np.array_equal(online.cluster_centers_[0], start[0])


@pytest.mark.parametrize("form", FORMS)
def test_edited_centers_need_no_unit_length(form):
    model = KMeans(metric="cosine")
    model.cluster_centers_ = [[1e30, 0], [0, 1e-30]]
    assert model.predict(form([[1.0, 2], [2, 1], [1, 1]])).tolist() == [1, 0, 0]
    model.cluster_centers_ = [[1, 0], [0, 0]]
    with pytest.raises(ValueError, match="Center 1 is all zero"):
        model.predict(form([[1.0, 2]]))


@both
def test_nothing_but_zero_rows_is_refused(estimator):
    with pytest.raises(ValueError, match="direction"):
        estimator(2, metric="cosine").fit(np.zeros((5, 2)))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("k", [20, 300])
def test_float32_centers_of_any_length_keep_their_directions(form, k):
    X = (noise(3000, 12) + 1e5).astype(np.float32)
    model = KMeans.from_centers(form(X[:k]), metric="cosine")
    costs = ((naive.directions(X)[:, None] - naive.directions(X[:k])) ** 2).sum(axis=2) / 2
    for labels in model.predict(form(X)), model.nearest(form(X), 2)[0][:, 0]:
        assert (costs[np.arange(3000), labels] <= costs.min(axis=1) + 1e-15).all()
