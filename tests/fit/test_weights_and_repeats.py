import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from fleetmeans import KMeans, MiniBatchKMeans, kmeans_plusplus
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


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_weights_that_are_all_too_light_are_refused(estimator, form):
    with pytest.raises(ValueError, match="rescale the weights"):
        estimator(3).fit(form(noise(50, 4)), sample_weight=1e-170)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("init", ["k-means++", "k-means||", "random"])
def test_the_lightest_weights_allowed_fit_as_ones_do(form, metric, init):
    X, model = form(blobs()[0]), KMeans(5, init=init, n_init=1, metric=metric, random_state=0)
    expected = model.fit(X, sample_weight=2).cluster_centers_
    np.testing.assert_allclose(model.fit(X, sample_weight=2.0**-260).cluster_centers_, expected)


@pytest.mark.parametrize("light", [1e-170, 1e-320])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_cluster_of_very_light_rows_has_their_mean(form, metric, light):
    X = np.array([[1.0, 0, 0], [0, 3, 4], [0, 4, 3]])
    mean = np.array([0, 1, 1]) * (3.5 if metric == "euclidean" else 0.5**0.5)
    options, weights = {"init": X[:2], "n_init": 1, "metric": metric}, [1, light, light]
    whole = KMeans(2, **options).fit(form(X), sample_weight=weights)
    np.testing.assert_allclose(whole.cluster_centers_[1], mean)
    stream = MiniBatchKMeans(2, reassignment_ratio=0, **options)
    stream.partial_fit(form(X), sample_weight=weights).partial_fit(form(X))
    np.testing.assert_allclose(stream.cluster_centers_[1], mean)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("options", [{}, {"max_iter": 1}, {"tol": 1.0}])
@pytest.mark.parametrize("seed", range(3))
def test_no_cluster_is_empty_while_distinct_rows_remain(estimator, options, seed, form):
    X = form(noise(170, 3)[np.random.default_rng(seed).integers(170, size=3000)])
    model = estimator(100, init="random", n_init=1, random_state=seed, **options).fit(X)
    assert len(set(model.labels_)) == 100
    assert np.array_equal(model.predict(X), model.labels_)
