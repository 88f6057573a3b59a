import numpy as np
import pytest
import sklearn.mixture

from fleetmeans import GaussianMixture, choose_k
from tests.samples import blobs, noise

kinds = pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
X = blobs(5003, 4, 3)[0] / 5 + noise(5003, 4, 1) @ noise(4, 4, 2) / 3
ATTRIBUTES = [
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "n_iter_",
]


def assert_same(ours, theirs):
    for name in ATTRIBUTES:
        np.testing.assert_allclose(
            getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-10
        )
    for name in "predict", "predict_proba", "score_samples", "score", "bic", "aic":
        np.testing.assert_allclose(
            getattr(ours, name)(X), getattr(theirs, name)(X), rtol=1e-7, atol=1e-10
        )


@kinds
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_the_same_seed_gives_scikit_learns_values(kind, init):
    options = {"covariance_type": kind, "init_params": init, "random_state": 0, "reg_covar": 1e-3}
    if kind == "tied" and init in ("k-means++", "random_from_data"):
        options["precisions_init"] = np.eye(4)  # scikit-learn's would depend on the origin
    ours, theirs = (
        GaussianMixture(4, **options).fit(X),
        sklearn.mixture.GaussianMixture(4, **options).fit(X),
    )
    assert_same(ours, theirs)
    np.testing.assert_allclose(ours.sample(20)[0], theirs.sample(20)[0], atol=1e-6)


@kinds
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_given_start_and_a_warm_one(kind):
    start = GaussianMixture(3, covariance_type=kind, max_iter=1, random_state=0).fit(X[:99])
    options = {
        "weights_init": start.weights_,
        "means_init": start.means_,
        "precisions_init": start.precisions_,
    }
    assert_same(
        *(
            library(3, covariance_type=kind, max_iter=3, tol=0, warm_start=True, **options)
            .fit(X)
            .fit(X)
            for library in (GaussianMixture, sklearn.mixture.GaussianMixture)
        )
    )


@kinds
def test_threads_change_no_bit_and_an_offset_no_shape(kind):
    one, many, far = (
        GaussianMixture(3, covariance_type=kind, random_state=0, n_threads=threads).fit(rows)
        for threads, rows in [(1, X), (5, X), (2, X + 1e9)]
    )
    assert np.array_equal(one.covariances_, many.covariances_)
    np.testing.assert_allclose(far.covariances_, one.covariances_, atol=1e-5)


@kinds
def test_a_start_far_from_the_rows(kind):
    model = GaussianMixture(
        covariance_type=kind, means_init=np.full((1, 4), 1e9), tol=np.finfo(float).max, max_iter=1
    )
    with pytest.warns(UserWarning, match="converge"):
        np.testing.assert_allclose(
            model.fit(X).covariances_, GaussianMixture(covariance_type=kind).fit(X).covariances_
        )


@kinds
def test_a_collapsed_component_is_named(kind):
    with pytest.raises(ValueError, match=r"Component \d has collapsed.*reg_covar"):
        GaussianMixture(2, covariance_type=kind, reg_covar=0).fit(np.repeat(np.eye(2), 9, axis=0))


@pytest.mark.parametrize("criterion", ["bic", "aic"])
def test_choose_k(criterion):
    sweep = choose_k(rows := blobs(900, 3, 4)[0], range(1, 6), criterion=criterion, random_state=0)
    assert sweep.best_k == 4
    assert sweep.scores[1] == getattr(sweep.models[2], criterion)(rows)
    assert str(sweep).splitlines()[4].endswith("best")
    assert sweep.plot().get_ylabel() == criterion.upper()


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_any_square_root_of_the_precision_works(kind):
    model = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    expected, rotation = model.score_samples(X), np.linalg.qr(noise(4, 4))[0]
    for roots in np.linalg.cholesky(model.precisions_), model.precisions_cholesky_ @ rotation:
        model.precisions_cholesky_ = roots
        np.testing.assert_allclose(model.score_samples(X), expected)


@kinds
def test_only_the_attributes_that_a_method_needs(kind):
    whole = GaussianMixture(3, covariance_type=kind, random_state=0).fit(X)
    for spread, call in (
        ("covariances_", lambda m: m.sample(9)[0]),
        ("precisions_cholesky_", lambda m: m.score(X)),
    ):
        bare = GaussianMixture(3, covariance_type=kind, random_state=0)
        vars(bare).update({name: getattr(whole, name) for name in ("weights_", "means_", spread)})
        assert np.array_equal(call(bare), call(whole))


def test_a_float64_model_gives_float64_results():
    assert GaussianMixture(2).fit(X).predict_proba(X.astype(np.float32)).dtype == np.float64
