"""Rare dtypes are read in place by the general kernels, and give the bits of the usual ones."""

import uuid

import numpy as np
import pytest
from scipy import sparse

import fleetmeans as fm
from fleetmeans._common.inputs import read_rows
from fleetmeans.engine import tuning
from fleetmeans.engine.data import term_table
from fleetmeans.engine.distributed.worker import Block, Pass, RowNumbers
from fleetmeans.engine.forcing import forced
from fleetmeans_kernels.runtime import loader
from fleetmeans_kernels.runtime.flexible import NUMBERS
from tests import common_calls
from tests.blocks import LocalBlocks
from tests.samples import DENSE_WAYS, dataset, noise, text

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def over_the_range(values, dtype):
    """Values from -1 to 1, spread over the range of a dtype, so that each of its bits matters."""
    if dtype in ("bool", "float16"):
        return values > 0 if dtype == "bool" else values.astype(dtype)
    limits = np.iinfo(dtype)
    return (limits.min + (values + 1) * 0.499 * (float(limits.max) - limits.min)).astype(dtype)


def dense(d, dtype):
    return over_the_range(np.tanh(noise(600, d)), dtype)


def documents(dtype, index):
    X = text(600, 900)
    X.data = (X.data if dtype.startswith("float") else np.ceil(X.data * 20)).astype(dtype)
    X.indices = X.indices.astype(index)
    X.indptr = X.indptr.astype(index)
    return X


def usual(X):
    dtype = np.float32 if X.dtype == np.float32 else np.float64
    if not sparse.issparse(X):
        return X.astype(dtype)
    parts = X.data.astype(dtype), X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.csr_array(parts, X.shape)


def results(X, k, metric="euclidean"):
    found = []
    for kind in fm.KMeans, fm.MiniBatchKMeans, fm.BisectingKMeans:
        options = {} if kind is fm.BisectingKMeans else {"metric": metric}
        model = kind(k, max_iter=4, random_state=0, **options).fit(X)
        found += [model.cluster_centers_, model.labels_, model.inertia_, model.transform(X)]
        found += [*model.nearest(X, 2), model.predict(X[:1])]
    return found


def assert_same_bits(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)


@pytest.mark.parametrize("d", [2, 37])
@pytest.mark.parametrize("dtype", NUMBERS.rare)
def test_dense_rows(dtype, d):
    X = dense(d, dtype)
    assert read_rows("a test", X).rows.values is X
    assert_same_bits(results(X, 4), results(usual(X), 4))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("way", DENSE_WAYS)
def test_each_dense_scan(way, metric):
    X = dense(common_calls.FEATURES[way], "int8")
    with forced(**DENSE_WAYS[way]):
        assert_same_bits(results(X, 40, metric), results(usual(X), 40, metric))


@pytest.mark.parametrize("k", [5, 70])
@pytest.mark.parametrize(
    ("dtype", "index"),
    [("float32", "int64"), ("float64", "int64"), ("int64", "int32"), ("bool", "int64")],
)
def test_sparse_rows(dtype, index, k):
    X = documents(dtype, index)
    rows = read_rows("a test", X).rows
    assert rows.values is X.data
    assert rows.terms is X.indices
    assert_same_bits(results(X, k), results(usual(X), k))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_term_tables_with_the_long_integers_that_huge_ones_have(dtype, monkeypatch):
    X = documents(dtype, "int32")
    expected = results(X, 70)
    monkeypatch.setattr(term_table, "_INT16_CENTERS", 0)
    monkeypatch.setattr(tuning, "INT32_LIMIT", 1)
    assert_same_bits(results(X, 70), expected)
    common_calls.kmeans_calls(X, 70)


def test_the_optimal_start_with_long_integers(monkeypatch):
    X = noise(300, 1)
    expected = fm.KMeans(7, init="optimal").fit(X).cluster_centers_
    monkeypatch.setattr(tuning, "INT32_LIMIT", 1)
    assert np.array_equal(fm.KMeans(7, init="optimal").fit(X).cluster_centers_, expected)


@pytest.mark.parametrize(
    "X",
    [
        dense(3, "uint8"),
        dense(70, "float16"),
        documents("int64", "int64"),
        documents("float32", "int64"),
    ],
    ids=["uint8", "float16", "counts", "long-indices"],
)
def test_every_call_finds_its_kernels(X):
    """A fixture of all tests fails this one if it needs a kernel that an install lacks."""
    common_calls.kmeans_calls(X, 20)
    common_calls.family_calls(X[:300])
    LocalBlocks(X).fit(20, random_state=0)
    assert any("Numbers" in one for one in loader.addresses)


@pytest.mark.parametrize("way", DENSE_WAYS)
def test_float32_blocks_of_rows_that_are_declared_as_float64(way):
    X = noise(1500, common_calls.FEATURES[way], dtype=np.float32)
    start = X[:40].astype(np.float64)
    block = Block(dataset(X), RowNumbers({0: len(X)}), "elkan")
    with forced(**DENSE_WAYS[way]):
        for _ in range(3):
            centers = start
            start = block.assign(Pass(uuid.uuid4(), centers), None).means
    assert np.array_equal(block.labels, fm.KMeans.from_centers(centers).predict(X.astype(float)))


@pytest.mark.parametrize("index", ["int16", "uint32", ">i4"])
def test_indices_of_a_type_that_scipy_itself_would_not_choose(index):
    X = documents("float64", index)
    assert_same_bits(results(X, 5), results(usual(X), 5))
    assert X.indices.dtype == X.indptr.dtype == index


class WindowsRandomState(np.random.RandomState):
    """Draws integers as int32 by default, as NumPy does where a C long has 32 bits."""

    def randint(self, low, high=None, size=None, dtype=np.int32):
        drawn = super().randint(low, high, size, dtype)
        return int(drawn) if size is None else drawn

    def permutation(self, x):
        return super().permutation(x).astype(np.int32)

    def choice(self, a, *args, **options):
        drawn = super().choice(a, *args, **options)
        return drawn.astype(np.int32) if np.ndim(a) == 0 and np.ndim(drawn) else drawn


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (fm.KMedoids, {}),
        (fm.KMedoids, {"init": "random"}),
        (fm.KMedoids, {"init": "heuristic", "max_samples": 200}),
        (fm.KMeans, {"init": "random", "refine": True}),
        (fm.MiniBatchKMeans, {"batch_size": 64}),
        (fm.MiniBatchKMeans, {}),
        (fm.HierarchicalKMeans, {}),
    ],
)
def test_random_integers_as_windows_draws_them(kind, options, form):
    X = form(noise(500, 6))
    found = kind(9, random_state=WindowsRandomState(0), **options).fit(X)
    expected = kind(9, random_state=np.random.RandomState(0), **options).fit(X)
    assert np.array_equal(found.labels_, expected.labels_)
