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
from fleetmeans._storage.checks import check_state
from fleetmeans.engine import tuning
from fleetmeans.engine.data.growing_table import GrowingCenters
from fleetmeans.engine.fit import stream
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.update import rounded_labels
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
    with mock.patch.object(rounded_labels, "LONGEST_CENTER", 1e30):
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
        assert one.inertia_ == pytest.approx(model.inertia_, rel=1e-6)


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


def test_a_shallow_copy_draws_the_random_numbers_that_the_model_would_have():
    X = noise(2000, 4)
    X[1000:] += 50  # a new topic, for which centers are seeded anew
    model = after(X, 20, 1000)
    earlier = copy.copy(model)
    drawn = model._random_state.get_state()[2]
    for one in model, earlier:
        for first in range(1000, 2000, 100):
            one.partial_fit(X[first : first + 100])
    assert model._random_state.get_state()[2] != drawn
    assert same(earlier, model)


def test_a_center_of_fill_values_stays_exact_in_a_stream_that_is_stored(tmp_path):
    fill = 9.969209968386869e36
    X = text(400, 300).tolil()
    X[:37] = 0
    X[:37, 5] = fill
    X = X.tocsr()
    model = MiniBatchKMeans(2, init=X[[0, 50]].toarray(), reassignment_ratio=0)
    for first, last in (0, 100), (30, 100), (26, 100):
        model.partial_fit(X[first:last])
    save(model, tmp_path / "model")
    for one in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert one.partial_fit(X[100:200]).sparse_centers_[0, 5] == fill


def test_huge_rows_that_cancel_leave_no_trace_in_a_centers_length():
    X = text(200, 300)
    X.resize((200, 350))
    huge = 1e18 * np.pad(np.random.default_rng(0).random((1, 50)), ((0, 0), (300, 0)))
    rows = sparse.vstack([X[:100], sparse.csr_array(huge), sparse.csr_array(-huge), X[100:]])
    model = MiniBatchKMeans(1, init=X[:1].toarray(), reassignment_ratio=0).partial_fit(rows)
    table = model._fitted.steppers[0].means.centers
    np.testing.assert_allclose(table.squares(), (model.cluster_centers_**2).sum(), rtol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
def test_neither_threads_nor_slabs_change_a_bit_of_a_sparse_stream(metric):
    X = text(2000, 3000)
    alone = after(X, 70, 2000, metric=metric, n_threads=1)
    with forced(all_threads=True):
        assert same(after(X, 70, 2000, metric=metric, n_threads=3), alone)
    with mock.patch.object(tuning, "SLAB_VALUES", 500):
        assert same(after(X, 70, 2000, metric=metric), alone)


@pytest.mark.parametrize(
    "change",
    [
        lambda sums: {"factors": sums["factors"] * 2},
        lambda sums: {"factors": sums["factors"][1:]},
        lambda sums: {"factors": sums["factors"] * np.nan},
        lambda sums: {"values": sums["values"][:, 1:]},
        lambda sums: {"values": sums["values"].toarray()},
        lambda sums: {"largest": -1.0},
    ],
)
def test_sums_that_do_not_give_the_centers_are_refused(change):
    model = after(text(400, 300), 4, 400)
    stored = model.__getstate__()
    sums = stored["_running_sums"]
    check_state({"centers": stored["_centers"], "running_sums": sums}, 4, 300, 4)
    state = {"centers": stored["_centers"], "running_sums": sums | change(sums)}
    with pytest.raises(ValueError, match="running_sums"):
        check_state(state, 4, 300, 4)


def test_a_float32_fill_value_overflows_nothing_in_a_sparse_stream():
    X = sparse.csr_array(np.array([[2], [-9.97e36]], np.float32))
    model = MiniBatchKMeans(1, random_state=0).partial_fit(X[:1]).partial_fit(X[1:])
    assert model.cluster_centers_[0, 0] == pytest.approx(-9.97e36 / 2)
    assert model.inertia_ == pytest.approx((9.97e36 / 2) ** 2)
