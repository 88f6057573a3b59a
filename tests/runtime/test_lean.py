"""Every estimator keeps the promise on memory, and refuses at once what cannot fit."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import get_tags

import fleetmeans as fm
from benchmarks.asv_suite.cases import allocated_by
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.runtime import memory
from tests.samples import FORMS, noise

RANDOM = {"init": "random", "n_init": 1}


def normal(n, d, dtype=np.float32):
    return lambda: np.random.default_rng(0).standard_normal((n, d), dtype)


def whole(n, d, values, dtype=np.float64):
    return lambda: (
        np.random.default_rng(0).integers(values, size=(n, d), dtype=np.uint8).astype(dtype)
    )


def mostly_equal(n, d):
    return lambda: noise(n, d) * (np.arange(n) % 10 == 0)[:, None]


def terms(n, length):
    def make():
        rng = np.random.default_rng(0)
        columns = rng.integers(100, size=(n, length), dtype=np.int32) + 100 * np.arange(
            length, dtype=np.int32
        )
        starts = np.arange(n + 1, dtype=np.int32) * length
        return sparse.csr_array((rng.random(n * length, np.float32), columns.ravel(), starts))

    return make


WEIGHTED = {"sample_weight": lambda n: np.arange(n) % 3 * 1.0}
CODED = {"categorical": lambda n: [0, 1]}
FITS = {
    "bounds": (fm.KMeans(3000, max_iter=4, **RANDOM), normal(100_000, 32), {}),
    "threads": (fm.KMeans(30_000, max_iter=1, n_threads=64, **RANDOM), normal(40_000, 24), {}),
    "wide": (fm.KMeans(300, max_iter=3, **RANDOM), normal(310, 40_000), {}),
    "cosine": (fm.KMeans(4, metric="cosine", max_iter=3), normal(20_000_000, 2), WEIGHTED),
    "repeats": (fm.KMeans(16, max_iter=2), whole(16_000_000, 1, 12), {}),
    "optimal": (fm.KMeans(4, init="optimal", max_iter=1), normal(12_000_000, 1, np.float64), {}),
    "csr": (fm.KMeans(100, max_iter=3, **RANDOM), terms(4_000_000, 4), {}),
    "csr-cosine": (fm.KMeans(20, metric="cosine", max_iter=3), terms(1_000_000, 40), WEIGHTED),
    "batches": (fm.MiniBatchKMeans(8, batch_size=10**6, max_iter=20), normal(2_000_000, 4), {}),
    "batches-csr": (fm.MiniBatchKMeans(100, max_iter=1), terms(2_000_000, 20), {}),
    "bisecting": (fm.BisectingKMeans(4, max_iter=3), normal(20_000_000, 2), WEIGHTED),
    "bisecting-csr": (fm.BisectingKMeans(4, max_iter=2), terms(2_000_000, 20), {}),
    "hierarchical": (fm.HierarchicalKMeans(1000, max_iter=1), normal(700_000, 200), {}),
    "hierarchical-csr": (fm.HierarchicalKMeans(200, max_iter=1), terms(1_000_000, 20), {}),
    "quantizer": (fm.ProductQuantizer(2, 16, max_iter=1), normal(3_000_000, 64), {}),
    "sizes": (
        fm.KMeansConstrained(50, 1900, 2100, n_init=1, max_iter=2),
        mostly_equal(100_000, 4),
        {},
    ),
    "sizes-long": (
        fm.KMeansConstrained(4, 2_900_000, n_init=1, max_iter=1),
        normal(12_000_000, 2),
        {},
    ),
    "sizes-csr": (fm.KMeansConstrained(8, 60_000, n_init=1, max_iter=1), terms(500_000, 20), {}),
    "medoids": (fm.KMedoids(1000, max_iter=1), normal(100_000, 4), {}),
    "medoids-wide": (fm.KMedoids(4, "cosine", max_iter=1), normal(100_000, 370), {}),
    "medoids-csr": (fm.KMedoids(1000, "manhattan", max_iter=0), terms(100_000, 20), {}),
    "modes": (fm.KModes(4, max_iter=2), whole(5_000_000, 20, 5, np.uint8), {}),
    "prototypes": (fm.KPrototypes(4, max_iter=2, n_init=2), whole(2_000_000, 20, 9), CODED),
    "mixture": (
        fm.GaussianMixture(30, covariance_type="diag", max_iter=1, init_params="random"),
        normal(2_000_000, 2),
        {},
    ),
    "tied": (
        fm.GaussianMixture(200, covariance_type="tied", max_iter=1, init_params="random_from_data"),
        normal(1000, 300),
        {},
    ),
    "dbscan-map": (fm.DBSCAN(0.002), normal(5_000_000, 2), {}),
    "dbscan": (fm.DBSCAN(1e-3, metric="cosine"), normal(20_000, 2000), {}),
    "dbscan-csr": (fm.DBSCAN(0.1), terms(20_000, 20), {}),
    "single-map": (fm.AgglomerativeClustering(linkage="single"), normal(3_000_000, 2), {}),
    "single": (fm.AgglomerativeClustering(linkage="single"), normal(500, 40_000), {}),
    "ward": (fm.AgglomerativeClustering(), normal(12_000, 8), {}),
}


def test_every_estimator_is_measured_and_on_sparse_rows_too_if_it_takes_them():
    public = [getattr(fm, name) for name in fm.__all__]
    classes = [one for one in public if isinstance(one, type) and issubclass(one, BaseEstimator)]
    on_dense = {type(model) for name, (model, _, _) in FITS.items() if "csr" not in name}
    on_sparse = {type(model) for name, (model, _, _) in FITS.items() if "csr" in name}
    assert on_dense == set(classes)
    assert on_sparse == {one for one in classes if get_tags(one()).input_tags.sparse}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_fit_keeps_the_promise_on_memory(name):
    model, make, arguments = FITS[name]
    model, X = clone(model), make()
    if "random_state" in model.get_params():
        model.set_params(random_state=9)  # with which the cosine fit has to measure its spread
    n, d = X.shape
    arguments = {key: make_argument(n) for key, make_argument in arguments.items()}
    size = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    center_values = getattr(model, "n_clusters", 0) * d
    peak = allocated_by(lambda: model.fit(X, **arguments))
    assert peak <= 32 * n + 32 * center_values + max(256e6, size / 2)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (fm.KMeansConstrained(5000, size_max=9), "The moves between 5,000 clusters"),
        (fm.AgglomerativeClustering(linkage="average"), "The distances between 6,000 rows"),
        (fm.GaussianMixture(2000), "2,000 covariances of 30 features"),
    ],
)
def test_what_cannot_fit_is_refused_before_any_work(model, cause, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 5 * 10**7)
    with forced() as record, pytest.raises(MemoryError, match=cause):
        model.fit(noise(6000, 30))
    assert not record.plans


@pytest.mark.parametrize("form", FORMS)
def test_very_many_medoids_need_no_more_room(form, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 5 * 10**7)
    model = fm.KMedoids(2000, init="random", max_iter=0).fit(form(noise(6000, 2)))
    assert len(set(model.labels_)) == 2000
