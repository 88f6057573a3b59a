"""What `partial_fit` keeps from call to call, and what a model may rely on all the same."""

import copy
import gc
import pickle
import weakref
from unittest import mock

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import MiniBatchKMeans, load, save
from fleetmeans.engine import tuning
from fleetmeans.engine.data.growing_table import GrowingCenters
from fleetmeans.engine.fit import stream
from fleetmeans.engine.forcing import forced
from tests.samples import noise, text

METRICS = ["euclidean", "cosine"]


def same(a, b):
    return (a.sparse_centers_ != b.sparse_centers_).nnz == 0


def after(X, k, rows, size=100, **options):
    model = MiniBatchKMeans(k, random_state=0, **options).partial_fit(X[:200])
    for first in range(200, rows, size):
        model.partial_fit(X[first : first + size])
    return model


@pytest.mark.parametrize("k", [5, 20, 150])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("spare", [0, 16])
def test_a_table_that_grows_has_the_means_of_dense_rows(k, metric, spare):
    X = text(1500, 40_000)
    start = sparse.random_array((k, 40_000), density=0.0003, rng=0).toarray() / 10
    options = {"metric": metric, "init": start, "reassignment_ratio": 0}
    with (
        mock.patch.object(tuning, "SPARE_BATCHES", spare),
        mock.patch.object(
            GrowingCenters, "grown", autospec=True, side_effect=GrowingCenters.grown
        ) as grown,
        forced(all_threads=True),
    ):
        a, b = (after(rows, k, 1500, 20, **options) for rows in (X, X.toarray()))
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_, atol=1e-12)
    assert spare or grown.called


def test_a_sparse_step_walks_no_table():
    X = text(3000, 50_000, dtype=np.float32)
    model = after(X, 10, 2000)
    with mock.patch.object(GrowingCenters, "list_terms") as walk:
        for first in range(2000, 2100, 10):
            model.partial_fit(X[first : first + 10])
    assert not walk.called


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("k", [1, 7, 90])
def test_a_steps_labels_and_inertia_are_those_of_its_rounded_centers(dtype, metric, k):
    X = text(1000, 2000, length=6, dtype=dtype)
    model = MiniBatchKMeans(k, metric=metric, random_state=0)
    for first in range(0, 1000, 100):
        rows = X[first : first + 100]
        weights = np.arange(100) % 3 if first % 200 else None
        model.partial_fit(rows, sample_weight=weights)
        assert np.array_equal(model.labels_, model.predict(rows))
        assert model.inertia_ == pytest.approx(-model.score(rows, sample_weight=weights), rel=2e-6)


def test_a_row_that_only_rounding_decides_gets_the_label_of_predict():
    """In float64 the second center ends nearer to the zero row. In float32 the two tie."""
    up = np.nextafter(np.float32(1), 2)
    X = sparse.csr_array(np.array([[1, 0]] * 9 + [[up, 0]] + [[0, 1]] * 10 + [[0, 0]], np.float32))
    model = MiniBatchKMeans(2, init=np.eye(2, dtype=np.float32), reassignment_ratio=0)
    model.partial_fit(X, sample_weight=[1] * 20 + [0])
    with mock.patch.object(stream, "LONGEST_CENTER", 1e30):
        model.partial_fit(X, sample_weight=[1] * 20 + [0])
    assert model.labels_[-1] == model.predict(X)[-1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("X", [text(2000, 3000), noise(2000, 30)], ids=["csr", "dense"])
def test_a_stream_goes_on_alike_from_every_kind_of_copy(X, metric, dtype, tmp_path):
    X = X.astype(dtype)
    model = after(X, 40, 1000, metric=metric)
    save(model, tmp_path / "model")
    copies = [load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    looked_at = after(X, 40, 1000, metric=metric)
    assert looked_at.cluster_centers_.shape == (40, X.shape[1])
    for one in model, looked_at, *copies:
        for first, last in (1000, 1300), (1300, 1350), (1350, 1560), (1560, 2000):
            one.partial_fit(X[first:last])
        assert same(one, model)
        assert np.array_equal(one.labels_, model.labels_)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_shallow_copy_keeps_its_centers_while_the_stream_goes_on(steps):
    X = text(2000, 3000)
    model = after(X, 20, 1000)
    earlier = copy.copy(model)
    for first in range(1000, 1000 + 100 * steps, 100):
        model.partial_fit(X[first : first + 100])
    assert same(earlier, after(X, 20, 1000))
    earlier.partial_fit(X[1900:])
    assert same(model, after(X, 20, 1000 + 100 * steps))


@pytest.mark.parametrize("X", [text(2000, 3000), noise(2000, 30)], ids=["csr", "dense"])
def test_a_step_that_is_interrupted_after_its_pull_leaves_the_model_as_it_was(X):
    model = after(X, 20, 1000, reassignment_ratio=0)
    with (
        mock.patch.object(stream, "_label", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.partial_fit(X[1500:])
    assert same(model, after(X, 20, 1000, reassignment_ratio=0))
    assert same(model.partial_fit(X[1000:1100]), after(X, 20, 1100, reassignment_ratio=0))


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_model_does_not_keep_its_batch_alive(is_sparse):
    model = MiniBatchKMeans(5, random_state=0)
    for seed in range(3):
        X = sparse.csr_array(noise(200, 30, seed)) if is_sparse else noise(200, 30, seed)
        values = X.data if is_sparse else X
        seen = weakref.ref(values if values.base is None else values.base)
        model.partial_fit(X)
        del X, values
        gc.collect()
        assert seen() is None


def test_dense_batches_of_changing_size_and_weight_share_one_plan():
    X = noise(3000, 8)
    model = MiniBatchKMeans(5, random_state=0, reassignment_ratio=0).partial_fit(X[:1000])
    with forced() as record:
        model.partial_fit(X[1000:1300])
        model.partial_fit(X[1300:2200], sample_weight=np.arange(900) % 2 + 1)
        model.partial_fit(X[2000:])
    assert not record.plans
    assert np.array_equal(model.labels_, model.predict(X[2000:]))


def test_weights_that_grow_without_end_do_not_overflow_the_stored_sums():
    X = text(3000, 500, dtype=np.float32)
    a, b = (MiniBatchKMeans(4, init=X[:4].toarray(), reassignment_ratio=0) for _ in range(2))
    for step in range(30):
        rows = X[100 * step : 100 * (step + 1)]
        a.partial_fit(rows, sample_weight=np.full(100, 10.0**step))
        b.partial_fit(rows.toarray(), sample_weight=np.full(100, 10.0**step))
    np.testing.assert_allclose(a.cluster_centers_, b.cluster_centers_, atol=1e-6)
