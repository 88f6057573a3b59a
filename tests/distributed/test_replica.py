"""Blocks that keep replicas of the centers give the result of a fit in memory."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans import KMeans
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.distributed import replica_shards
from fleetmeans.engine.distributed.replica import BlockReplica, Vocabulary
from fleetmeans.engine.distributed.replica_shards import MOST_OPENINGS
from fleetmeans_kernels.update.ledger import LEDGER
from tests import naive
from tests.blocks import LocalBlocks
from tests.samples import FORMS, clustered, dataset, noise, text

METRICS = "euclidean", "cosine"


def start_for(X, k):
    return naive.means(X, np.arange(X.shape[0]) % k, k).astype(X.dtype)


def assert_fits_as_in_memory(blocks, start, rtol=1e-9, losses=0, **options):
    options = {"init": start, "tol": 0, **options}
    k = start.shape[0]
    run = blocks.fit(k, **options)
    local = KMeans(k, metric=blocks.metric, **options).fit(blocks.X, sample_weight=blocks.weights)
    moved = np.array([one.moved for one in run.history])
    assert np.count_nonzero(moved != local.history_["moved"]) <= losses
    has_weight = np.ones(len(local.labels_)) if blocks.weights is None else blocks.weights > 0
    assert np.array_equal(run.sizes, np.bincount(local.labels_, has_weight, k))
    np.testing.assert_allclose(as_dense(run.centers), local.cluster_centers_, rtol, rtol / 1000)
    inertias = np.array([one.inertia for one in run.history])
    unit = 2 if blocks.metric == "cosine" else 1
    np.testing.assert_allclose(inertias / unit, local.history_["inertia"], rtol)
    np.testing.assert_allclose(run.inertias.sum() / unit, local.inertia_, rtol)
    return local


@pytest.mark.parametrize("k", [5, 37, 90])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_only_changes_are_sent_after_the_first_pass(k, metric, dtype, weighted):
    X = text(d=3000, dtype=dtype)
    n = X.shape[0]
    weights = np.random.default_rng(0).random(n) * (np.arange(n) % 7 > 0) if weighted else None
    blocks = LocalBlocks(X, metric, weights)
    local = assert_fits_as_in_memory(blocks, start_for(X, k), 1000 * np.finfo(dtype).eps ** 0.9)
    assert blocks.calls == ["summary", "open_replica", *["step"] * local.n_iter_, "finish_replica"]
    assert local.n_iter_ > 2


@pytest.mark.parametrize(("n", "d", "k"), [(30_000, 2, 5), (6000, 12, 40), (6000, 150, 12)])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_dense_rows_send_only_changes_too(n, d, k, metric, dtype, weighted):
    X = clustered(n, d).astype(dtype)
    weights = np.random.default_rng(0).random(n) * (np.arange(n) % 7 > 0) if weighted else None
    blocks = LocalBlocks(X, metric, weights)
    rtol = 1000 * np.finfo(dtype).eps ** 0.9
    local = assert_fits_as_in_memory(blocks, X[1::7][:k], rtol, max_iter=12)
    assert blocks.calls == ["summary", "open_replica", *["step"] * local.n_iter_, "finish_replica"]
    assert local.n_iter_ > 2


def test_dense_changes_leave_out_the_clusters_that_no_row_has_joined_or_left():
    X = noise(300, 5)
    replica = BlockReplica(dataset(X), X[:9], Vocabulary(np.empty(0), 0, True, np.inf), "auto")
    old = np.arange(300, dtype=np.int32) % 9
    replica.sums.changes(None, old)
    changes = replica.sums.changes(old, np.where(np.arange(300) == 20, np.int32(7), old))
    assert changes.clusters.tolist() == [2, 7]
    np.testing.assert_allclose(changes.gains[:, LEDGER:][:, :5], [X[2] - X[20], X[20] - X[7]])


def test_dense_sums_of_copies_are_built_anew_so_that_their_mean_is_exact():
    X = np.repeat(noise(4, 3) * 100, 70, axis=0)
    blocks = LocalBlocks(X)
    assert np.array_equal(blocks.fit(4, init=X[::70] + noise(4, 3, 1)).centers, X[::70])
    assert "assign" in blocks.calls


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_that_is_alone_in_its_direction_leaves_the_replicas_open(dtype):
    X = abs(noise(900, 8, dtype=dtype))
    X[0] *= -1
    blocks = LocalBlocks(X, "cosine")
    local = assert_fits_as_in_memory(blocks, X[:8], 1000 * np.finfo(dtype).eps ** 0.9)
    assert np.count_nonzero(local.labels_ == 0) == 1
    assert "assign" not in blocks.calls


@pytest.mark.parametrize("k", [5, 90])
def test_blocks_of_other_signs_and_sizes(k):
    X = text(d=3000)
    factors = np.repeat([1, -1, 3000], X.shape[0] // 3)
    X = sparse.csr_array(X.multiply(factors[:, None]))
    blocks = LocalBlocks(X)
    assert_fits_as_in_memory(blocks, abs(start_for(X, k)) / 3000, max_iter=20)
    assert "step" in blocks.calls


class Forgetful(LocalBlocks):
    """Its second block is made anew before some steps, which are given by their numbers."""

    def __init__(self, X, metric, steps, weights=None):
        super().__init__(X, metric, weights)
        self.steps = steps

    def merged(self, merge, method, *args):
        if method == "step" and self.calls.count("step") in self.steps:
            self.blocks[1] = self.new_block(1)
        return super().merged(merge, method, *args)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("steps", "openings"), [([0], 2), ([2], 2), ([1, 3], 3), (range(99), MOST_OPENINGS)]
)
@pytest.mark.parametrize("X", [text(d=3000), noise(3000, 40)], ids=["sparse", "dense"])
def test_a_lost_replica_changes_no_result(X, metric, steps, openings):
    blocks = Forgetful(X, metric, steps)
    losses = min(len(steps), MOST_OPENINGS) if sparse.issparse(X) else 0
    assert_fits_as_in_memory(blocks, start_for(X, 37), losses=losses)
    assert blocks.calls.count("open_replica") == openings


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("form", FORMS)
def test_a_lost_replica_among_very_uneven_weights(form, seed):
    X = form(noise(300, 3, seed))
    weights = np.ones(300)
    weights[::25] = 1e20 * np.random.default_rng(seed).random(12)
    run = Forgetful(X, "euclidean", [1], weights).fit(6, init=X[1:7], tol=0)
    local = KMeans(6, init=X[1:7], tol=0).fit(X, sample_weight=weights)
    np.testing.assert_allclose(as_dense(run.centers), local.cluster_centers_, atol=1e-9)


def test_a_long_run_sends_a_step_through_the_coordinator_now_and_then(monkeypatch):
    monkeypatch.setattr(replica_shards, "LONGEST_CHAIN", 5)

    class Counting(LocalBlocks):
        chained = 0

        def start_after(self, last, merge, method):
            self.chained += method == "step"
            return super().start_after(last, merge, method)

    X = sparse.csr_array(noise(3000, 4))
    blocks = Counting(X)
    steps = assert_fits_as_in_memory(blocks, X[:9].toarray()).n_iter_
    assert steps - blocks.chained == steps // 5 > 0


def test_a_block_that_has_lost_its_room_ends_the_replicas():
    X = text(d=3000)
    blocks = Forgetful(X, "euclidean", [1])
    blocks.replica_bytes = 0
    assert_fits_as_in_memory(blocks, start_for(X, 37), losses=1)
    assert blocks.calls.count("open_replica") == 2


def test_a_repeated_step_is_not_added_twice():
    class Repeating(LocalBlocks):
        def merged(self, merge, method, *args):
            if method == "step" and self.calls.count("step") == 1:
                self.blocks[0].step(*args)
            return super().merged(merge, method, *args)

    X = text(d=3000)
    assert_fits_as_in_memory(Repeating(X), start_for(X, 37), losses=1)


def test_a_block_that_comes_back_with_other_terms_ends_the_replicas():
    class Changing(LocalBlocks):
        def merged(self, merge, method, *args):
            if method == "open_replica":
                self.X = self.X[:, ::-1].tocsr()
                self.blocks[1] = self.new_block(1)
            return super().merged(merge, method, *args)

    X = text(d=3000)
    blocks = Changing(X)
    blocks.fit(37, init=start_for(X, 37), max_iter=5)
    assert blocks.calls == ["summary", "open_replica", "step", *["assign"] * 5, "finish"]


@pytest.mark.parametrize("X", [text(d=3000), noise(3000, 9)], ids=["sparse", "dense"])
def test_an_empty_cluster_is_refilled_and_the_replicas_go_on(X):
    start = start_for(X, 9)
    start[4] = 90
    blocks = LocalBlocks(X)
    assert_fits_as_in_memory(blocks, start)
    assert "step" in blocks.calls[blocks.calls.index("farthest") :]


@pytest.mark.parametrize(("form", "ends_replicas"), [(np.asarray, False), (sparse.csr_array, True)])
def test_opposite_rows_leave_their_center_where_it_is(form, ends_replicas):
    rows = np.vstack([np.tile([[1.0, 0, 0], [-1, 0, 0]], (3, 1)), abs(noise(30, 3)) * [0, 1, 1]])
    blocks = LocalBlocks(form(rows), "cosine")
    assert_fits_as_in_memory(blocks, np.array([[0.0, -1, -1], [0, 1, 0], [0, 0, 1]]))
    assert ("assign" in blocks.calls) == ends_replicas


@pytest.mark.parametrize("form", FORMS)
def test_a_sum_that_a_giant_has_left_is_built_anew(form):
    rows = np.vstack([noise(60, 3), [[1e9, 0, 0], [1.6e9, 0, 0]]])
    blocks = LocalBlocks(form(rows))
    assert_fits_as_in_memory(blocks, np.array([[1.0, 0, 0], [3e9, 0, 0]]), 1e-6)
    assert "assign" in blocks.calls and "farthest" not in blocks.calls


def test_an_inertia_that_is_lost_in_the_squares_is_measured():
    X = sparse.csr_array(noise(300, 3) + 1e6)
    blocks = LocalBlocks(X)
    assert_fits_as_in_memory(blocks, X[:4].toarray(), 1e-7)
    assert "assign" not in blocks.calls


def test_centers_are_sent_if_a_replica_has_no_room():
    X = text(d=3000)
    blocks = LocalBlocks(X, replica_bytes=100_000)
    assert_fits_as_in_memory(blocks, start_for(X, 37))
    assert set(blocks.calls) == {"summary", "assign", "finish"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("replica_bytes", [0, np.inf])
@pytest.mark.parametrize("init", ["k-means++", "random", np.full((4, 5), 9.0)])
def test_the_results_of_one_block_are_used_as_they_come(form, metric, replica_bytes, init):
    X = form(noise(300, 5))
    blocks = LocalBlocks(X, metric, np.arange(300.0) % 3, replica_bytes, count=1)
    run = blocks.fit(4, init=init, n_init=1, random_state=0)
    model = KMeans.from_centers(run.centers, metric=metric)
    assert np.array_equal(run.sizes, np.bincount(model.predict(X), blocks.weights > 0))
