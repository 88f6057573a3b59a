import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fleetmeans import KMeans, kmeans_plusplus
from tests import naive
from tests.samples import ESTIMATORS, FORMS, blobs, noise

pytestmark = pytest.mark.parametrize("form", FORMS)


def test_a_far_row_of_weight_zero_changes_nothing(form):
    X = blobs(d=2)[0]
    plain = KMeans(5, init=X[::5][:5]).fit(form(X))
    model = KMeans(5, init=X[::5][:5]).fit(
        form(np.vstack([X, [1e5, 1e5]])), sample_weight=[1] * 600 + [0]
    )
    assert model.n_iter_ == plain.n_iter_ > 2
    np.testing.assert_allclose(model.cluster_centers_, plain.cluster_centers_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_rows_of_weight_zero_draw_no_center(estimator, form):
    X = np.vstack([noise(300, 2), noise(300, 2, 1) + 1e5])
    model = estimator(6, random_state=0).fit(form(X), sample_weight=np.arange(600) < 300)
    assert np.abs(model.cluster_centers_).max() < 5
    assert np.array_equal(model.labels_, model.predict(form(X)))


def test_a_row_of_weight_zero_refills_no_cluster(form):
    X = form([[0.0], [1], [10], [11], [500]])
    assert KMeans(3, init=[[0], [10], [-50]]).fit(X, sample_weight=[1, 1, 1, 1, 0]).inertia_ == 0.5


def test_weights_count_as_repeats(form):
    X, weights = noise(200, 3), np.arange(200) % 4
    weighted = KMeans(4, init=X[1:8:2], tol=0).fit(form(X), sample_weight=weights)
    repeated = KMeans(4, init=X[1:8:2], tol=0).fit(form(np.repeat(X, weights, axis=0)))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("seed", range(3))
def test_fewer_distinct_rows_than_clusters(estimator, init, seed, form):
    X = form(np.repeat(noise(5, 3), 200, axis=0))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(5\)"):
        model = estimator(8, init=init, tol=0, random_state=seed).fit(X)
    assert np.array_equal(model.predict(X), model.labels_)
    assert model.inertia_ < 1e-20
    assert len(model.history_["inertia"]) < (10 if estimator is KMeans else 200)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fewer_weighted_rows_than_clusters(estimator, form):
    with pytest.warns(ConvergenceWarning):
        model = estimator(4, init="random").fit(form(noise(50, 2)), sample_weight=np.arange(50) < 2)
    assert model.inertia_ == pytest.approx(0, abs=1e-25)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_one_row_unlike_the_other_299(estimator, init, form):
    X = form(np.vstack([np.tile([0.1, 0.7], (299, 1)), [3, 3]]))
    assert sorted(np.bincount(estimator(2, init=init, random_state=0).fit_predict(X))) == [1, 299]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_all_rows_zero(estimator, form):
    with pytest.warns(ConvergenceWarning):
        model = estimator(3).fit(form(np.zeros((40, 5))))
    assert not model.labels_.any()
    assert not naive.dense(model.cluster_centers_).any()


def test_seeding_never_picks_a_row_of_weight_zero(form):
    X, weights = form(np.repeat(noise(4, 2), 5, axis=0)), np.arange(20) >= 10
    assert kmeans_plusplus(X, 6, sample_weight=weights, random_state=0)[1].min() >= 10
