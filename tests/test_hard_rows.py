"""Every estimator on drawn rows with repeats, far rows, and more clusters than distinct rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning

import fleetmeans as fm
from tests import naive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
METRICS = st.sampled_from(["euclidean", "cosine"])
FAR = 1e6, 1e12, -9.97e36


class Problem(NamedTuple):
    X: Any  # dense or CSR
    rows: np.ndarray  # the same in float64
    k: int
    seed: int

    @property
    def distinct(self):
        return len(np.unique(self.rows, axis=0))


@st.composite
def problems(draw, dense=False, features=(1, 2, 3, 7, 40)):
    """Rows from a pool, of which one may be most of them, and a few far ones or fill values."""
    # Hypothesis mixes the constants of all imported modules into a wide range of integers, so
    # the examples would depend on which tests have run before. It leaves those under 100 alone.
    seed = 100 * draw(st.integers(0, 99)) + draw(st.integers(0, 99))
    rng = np.random.default_rng(seed)
    n = draw(st.sampled_from([2, 9, 60, 400]))
    shape = draw(st.sampled_from([1, 2, 5, 30, n])), draw(st.sampled_from(features))
    pool = rng.normal(size=shape) if draw(st.booleans()) else rng.integers(3, size=shape) * 1.0
    picks = rng.integers(len(pool), size=n) * (rng.random(n) > draw(st.sampled_from([0, 0.9])))
    rows = pool[np.sort(picks) if draw(st.booleans()) else picks]
    rows[:, 0] += not rows.any(axis=1).all()  # the cosine needs some direction
    rows[0, 0] += not rows.any()
    for _ in range(draw(st.integers(0, 3))):
        columns = slice(None) if draw(st.booleans()) else rng.integers(shape[1])
        rows[rng.integers(n), columns] = draw(st.sampled_from(FAR))
    X = rows.astype(draw(st.sampled_from([np.float32, np.float64])))
    form = np.asarray if dense else draw(st.sampled_from([np.asarray, sparse.csr_array]))
    k = min(draw(st.sampled_from([1, 2, 3, 8, 50, 150])), n)
    return Problem(form(X), X.astype(np.float64), k, seed)


def assert_exact(model, problem, metric="euclidean"):
    """The labels are the nearest centers, and the inertia is theirs."""
    centers = model.cluster_centers_
    assert np.array_equal(model.predict(problem.X), model.labels_)
    naive.assert_nearest(problem.rows, centers, model.labels_, metric)
    inertia = naive.costs(problem.rows, centers, metric).min(axis=1).sum()
    # The inertia leaves out the rounding of a sparse mean, unless that is of a fill value.
    large = np.abs(problem.rows[np.abs(problem.rows) < 2.0**53])
    rounding = np.sum((2.0**-48 * large) ** 2) if sparse.issparse(problem.X) else 0
    assert model.inertia_ == pytest.approx(inertia, rel=1e-6, abs=1e-9 + rounding)


@pytest.mark.parametrize("kind", [fm.KMeans, fm.MiniBatchKMeans, fm.HierarchicalKMeans])
@given(problems(), METRICS)
def test_flat_kmeans(kind, problem, metric):
    model = kind(problem.k, metric=metric, random_state=problem.seed).fit(problem.X)
    assert_exact(model, problem, metric)
    if metric == "euclidean":
        assert len(set(model.labels_)) == min(problem.k, problem.distinct)


@given(problems(), st.sampled_from(["random", "k-means||", "hierarchical"]), st.booleans())
def test_the_other_starts(problem, init, refine):
    options = {"init": init, "n_init": 1, "refine": refine and problem.k < 50}
    model = fm.KMeans(problem.k, random_state=problem.seed, **options).fit(problem.X)
    assert_exact(model, problem)
    assert len(set(model.labels_)) == min(problem.k, problem.distinct)


@given(problems(features=[1]))
def test_the_optimal_start(problem):
    model = fm.KMeans(problem.k, init="optimal").fit(problem.X)
    assert_exact(model, problem)
    other = fm.KMeans(problem.k, n_init=3, random_state=problem.seed).fit(problem.X)
    assert model.inertia_ <= other.inertia_ * (1 + 1e-5) + 1e-9


@given(problems(), METRICS, st.sampled_from([1, 7, 50]))
def test_a_stream(problem, metric, size):
    model = fm.MiniBatchKMeans(problem.k, metric=metric, random_state=problem.seed)
    first = max(problem.k, 1 + problem.rows.any(axis=1).argmax())
    for rows in np.split(np.arange(len(problem.rows)), range(first, len(problem.rows), size))[:20]:
        model.partial_fit(problem.X[rows])
        assert np.isfinite(model.sparse_centers_.data).all()
    assert_exact(model, problem._replace(X=problem.X[rows], rows=problem.rows[rows]), metric)


@given(problems())
def test_bisecting(problem):
    model = fm.BisectingKMeans(problem.k, random_state=problem.seed).fit(problem.X)
    assert np.array_equal(model.predict(problem.X), model.labels_)
    assert len(set(model.labels_)) == min(problem.k, problem.distinct)
    inertia = ((problem.rows - model.cluster_centers_[model.labels_]) ** 2).sum()
    assert model.inertia_ == pytest.approx(inertia, rel=1e-6, abs=1e-9)


@given(problems(), METRICS, st.sampled_from(["even", "least", "most", "none"]))
def test_bounded_sizes(problem, metric, bounds):
    n, k = len(problem.rows), min(problem.k, 8)
    least = n // k if bounds in ("even", "least") else None
    most = -(-n // k) if bounds in ("even", "most") else None
    options = {"n_init": 1, "metric": metric, "random_state": problem.seed}
    model = fm.KMeansConstrained(k, least, most, **options).fit(problem.X)
    sizes = np.bincount(model.labels_, minlength=k)
    assert (least or 0) <= sizes.min() <= sizes.max() <= (most or n)
    assert np.array_equal(model.predict(problem.X), model.labels_)


@given(problems(), st.sampled_from(["euclidean", "manhattan"]))
def test_medoids(problem, metric):
    model = fm.KMedoids(problem.k, metric, random_state=problem.seed).fit(problem.X)
    name = "cityblock" if metric == "manhattan" else metric
    distances = cdist(problem.rows, problem.rows[model.medoid_indices_], name)
    own = distances[np.arange(len(distances)), model.labels_]
    assert (own <= distances.min(axis=1) * (1 + 1e-12)).all()
    assert model.inertia_ == pytest.approx(own.sum(), rel=1e-9)
    assert len(set(model.labels_)) == min(problem.k, problem.distinct)
    assert model.n_iter_ < 50


@given(problems(dense=True), st.sampled_from(["Cao", "Huang", "random"]), st.booleans())
def test_modes_and_prototypes(problem, init, has_numbers):
    kind, coded = (fm.KPrototypes, 1) if has_numbers else (fm.KModes, problem.rows.shape[1])
    k = min(problem.k, 50)
    model = kind(k, init=init, n_init=2, random_state=problem.seed)
    model.fit(problem.X, categorical=range(coded))
    centers, rows = model.cluster_centers_.astype(float), problem.rows
    costs = model.gamma_ * (rows[:, None, :coded] != centers[:, :coded]).sum(axis=2)
    costs += ((rows[:, None, coded:] - centers[:, coded:]) ** 2).sum(axis=2)
    assert np.array_equal(model.predict(problem.X), model.labels_)
    assert model.cost_ == pytest.approx(costs.min(axis=1).sum(), rel=1e-9)
    assert len(set(model.labels_)) == min(k, problem.distinct)


@given(problems(dense=True, features=[2, 40]))
def test_the_quantizer_and_batched_problems(problem):
    parts = np.split(problem.rows, 2, axis=1)
    quantizer = fm.ProductQuantizer(2, problem.k, random_state=problem.seed).fit(problem.X)
    for rows, book, codes in zip(
        parts, quantizer.codebooks_, quantizer.transform(problem.X).T, strict=True
    ):
        naive.assert_nearest(rows, book, codes)
        assert len(set(codes)) == min(problem.k, len(np.unique(rows, axis=0)))
    centers, labels, _ = fm.k_means_batched(parts, problem.k, random_state=problem.seed)
    for one in zip(parts, centers, labels, strict=True):
        naive.assert_nearest(*one)


@given(problems(), st.sampled_from(["euclidean", "manhattan"]), st.sampled_from([1, 3, 20]))
def test_dbscan(problem, metric, needed):
    model = fm.DBSCAN(1.3, min_samples=needed, metric=metric).fit(problem.X)
    near = (
        cdist(problem.rows, problem.rows, "cityblock" if metric == "manhattan" else metric) <= 1.3
    )
    core = near.sum(axis=1) >= needed
    assert np.array_equal(model.core_sample_indices_, np.flatnonzero(core))
    assert np.array_equal(model.labels_[core], connected_components(near[core][:, core])[1])
    lowest = np.where(near & core, model.labels_, len(core)).min(axis=1)
    assert np.array_equal(model.labels_, np.where(lowest < len(core), lowest, -1))


@pytest.mark.filterwarnings("ignore::scipy.cluster.hierarchy.ClusterWarning")
@given(problems(dense=True), st.sampled_from(["single", "complete", "average", "ward"]))
def test_hierarchies(problem, method):
    model = fm.AgglomerativeClustering(problem.k, linkage=method).fit(problem.X)
    assert len(set(model.labels_)) == problem.k
    assert np.count_nonzero(model.distances_) == problem.distinct - 1
    apart = pdist(np.unique(problem.rows, axis=0))
    if method == "single" or len(np.unique(apart.round(9))) == len(apart):  # no tie decides a merge
        expected = hierarchy.linkage(pdist(problem.rows), method)[:, 2]
        np.testing.assert_allclose(model.distances_, expected, rtol=1e-9)


@given(problems(dense=True))
def test_a_mixture(problem):
    k, options = min(problem.k, 8), {"covariance_type": "diag", "max_iter": 5}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = fm.GaussianMixture(k, random_state=problem.seed, **options).fit(problem.rows)
    spreads = np.sqrt(model.covariances_)
    logs = norm.logpdf(problem.rows[:, None], model.means_, spreads).sum(axis=2)
    expected = logsumexp(logs + np.log(model.weights_), axis=1)
    np.testing.assert_allclose(model.score_samples(problem.rows), expected, rtol=1e-9, atol=1e-9)
