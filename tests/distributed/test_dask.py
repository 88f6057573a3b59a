"""KMeans on a real cluster of processes on the loopback interface."""

import itertools
import os
import pickle
import signal

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

import fleetmeans
from examples import on_dask
from fleetmeans import KMeans
from fleetmeans._kmeans.blocks import dask as _dask
from fleetmeans._kmeans.blocks import dask_tasks
from fleetmeans._kmeans.blocks.dask_bundles import Bundle
from fleetmeans._kmeans.blocks.dask_tasks import Call, Fit, call_bundle, forget
from fleetmeans.engine import tuning
from fleetmeans.engine.distributed.worker import Block, Pass, RowNumbers
from tests import naive
from tests.samples import FORMS, blobs, dataset, noise, text


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def spread(X, rows=400):
    return da.from_array(
        sparse.csr_matrix(X) if sparse.issparse(X) else X, (rows, -1), asarray=False
    )


def assert_same_fit(ours, local, losses=0):
    assert ours.n_iter_ == local.n_iter_
    assert np.count_nonzero(ours.history_["moved"] != local.history_["moved"]) <= losses
    assert np.array_equal(ours.labels_.compute(), local.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, local.cluster_centers_, atol=1e-12)
    assert ours.inertia_ == pytest.approx(local.inertia_, rel=1e-12)


@pytest.mark.parametrize("X", [noise(1500, 70), text(d=3000)], ids=["dense", "csr"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_same_start_gives_the_local_result(client, X, metric, weighted):
    weights = (
        np.repeat([0, 1e-200, 1, 2], 400)[:1500] * np.random.default_rng(0).random(1500)
        if weighted
        else None
    )  # two blocks have none to speak of
    options = {
        "init": naive.means(X, np.arange(1500) % 37, 37),
        "metric": metric,
        "algorithm": "elkan",
        "tol": 1e-2,
    }
    ours, local = (
        KMeans(37, **options).fit(rows, sample_weight=weights) for rows in (spread(X), X)
    )
    assert_same_fit(ours, local)
    np.testing.assert_allclose(ours.history_["inertia"], local.history_["inertia"])
    assert ours.history_["skipped"].any()  # the bounds have stayed on the workers
    distances = ours.transform(spread(X))
    assert isinstance(distances, da.Array)
    np.testing.assert_allclose(distances.compute(), local.transform(X), atol=1e-7)
    assert ours.score(spread(X), sample_weight=weights) == pytest.approx(-local.inertia_)
    assert not any(client.run(lambda: len(dask_tasks.KEPT)).values())


@pytest.mark.parametrize("form", FORMS)
def test_empty_clusters_are_refilled_as_locally(client, form, monkeypatch):
    monkeypatch.setattr(_dask, "FAN_IN", 2)
    monkeypatch.setattr(tuning, "BUNDLE_BYTES", 5000)
    X, start = form(noise(900, 3)), np.vstack([noise(3, 3), np.full((2, 3), 90)])
    assert_same_fit(
        KMeans(5, init=start, max_iter=4).fit(spread(X, 200)),
        KMeans(5, init=start, max_iter=4).fit(X),
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_seeding_finds_the_blobs(client, form, init):
    X, truth, _ = blobs(1200, k=3)
    assert naive.same_partition(
        KMeans(3, init=init, n_init=4, random_state=0).fit_predict(spread(form(X))).compute(), truth
    )


def test_column_chunks_unknown_sizes_and_empty_blocks(client):
    X = noise(900, 4)
    chunked = da.from_array(X, (300, 2))[da.arange(900, chunks=300) >= 350]
    options = {"init": X[:3], "max_iter": 3}
    assert_same_fit(KMeans(3, **options).fit(chunked), KMeans(3, **options).fit(X[350:]))


@pytest.mark.parametrize("form", FORMS)
def test_a_killed_worker_costs_only_time(client, form):
    X = form(noise(1600, 70))

    def kill_a_worker(state):
        if state.iteration == 3:
            os.kill(
                next(iter(client.run(os.getpid).values())),
                getattr(signal, "SIGKILL", signal.SIGTERM),
            )

    assert_same_fit(
        KMeans(37, init=X[:37], callback=kill_a_worker).fit(spread(X)),
        KMeans(37, init=X[:37]).fit(X),
        losses=sparse.issparse(X),
    )
    client.wait_for_workers(2)


def test_workers_that_forget_change_no_result(client):
    def forget(_):
        client.run(lambda: dask_tasks.KEPT.clear())

    X = spread(blobs(1200, k=3)[0])
    for seed in range(4):
        steady, forgetful = (
            KMeans(3, n_init=4, init="random", random_state=seed, callback=callback).fit(X)
            for callback in (None, forget)
        )
        steady.labels_ = steady.labels_.compute()
        assert_same_fit(forgetful, steady)


def test_fewer_distinct_rows_than_clusters_end_as_locally(client):
    X, start = noise(5, 3)[np.random.default_rng(0).integers(5, size=600)], noise(8, 3, seed=1)
    with pytest.warns(ConvergenceWarning):
        ours, local = (KMeans(8, init=start).fit(rows) for rows in (spread(X, 200), X))
    assert ours.n_iter_ == local.n_iter_
    assert naive.same_partition(ours.labels_.compute(), local.labels_)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, bool])
def test_the_score_takes_weights_of_any_type(client, dtype):
    X, weights = 30 * noise(600, 3), np.linspace(0.1, 1.4, 600).astype(dtype)
    model = KMeans(3, random_state=0).fit(X)
    ours, local = (model.score(rows, sample_weight=weights) for rows in (spread(X, 200), X))
    assert ours == pytest.approx(local, rel=1e-12)


def test_a_task_that_outlives_its_fit_leaves_nothing():
    fit = Fit("failed", "euclidean", "auto", 1)
    call_bundle(fit, Bundle({0: 50}, None, 0, 0), Call("summary", ()), noise(50, 2), None)
    assert list(dask_tasks.KEPT) == [("failed", 0)]
    forget(fit.token)
    call_bundle(fit, Bundle({1: 50}, None, 0, 0), Call("summary", ()), noise(50, 2), None)
    assert not dask_tasks.KEPT


def test_a_bundle_keeps_its_bounds_between_tasks():
    fit = Fit("steady", "euclidean", "elkan", 1)
    X = noise(900, 70)
    bundle = Bundle({0: 400, 2: 500}, None, X.nbytes, 0)
    call = Call("assign", (Pass("only", X[:37]), None))
    reports = [call_bundle(fit, bundle, call, X, None) for _ in range(3)]
    forget(fit.token)
    assert reports[-1].screened < reports[0].screened / 2


@pytest.mark.parametrize("form", FORMS)
def test_a_seed_gives_one_result_however_the_blocks_are_joined(client, form, monkeypatch):
    X = spread(form(noise(1200, 6)), 100)
    weights = np.arange(1200) % 3
    joined = KMeans(9, random_state=0).fit(X, sample_weight=weights)
    joined.labels_ = joined.labels_.compute()
    monkeypatch.setattr(tuning, "BUNDLE_BYTES", 1)
    assert_same_fit(KMeans(9, random_state=0).fit(X, sample_weight=weights), joined)


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_is_that_of_the_rows_in_memory(client, form):
    X = form(noise(1200, 6))
    weights = np.arange(1200) % 3
    ours, local = (
        KMeans(5, max_samples=300, random_state=0).fit(rows, sample_weight=weights)
        for rows in (spread(X, 250), X)
    )
    assert_same_fit(ours, local)


def test_a_restart_begins_by_moving_all_rows(client):
    model = KMeans(5, init="random", n_init=6, max_iter=1, random_state=0)
    assert model.fit(spread(noise(900, 4))).history_["moved"].tolist() == [900]


def test_the_limit_on_light_weights_is_for_the_whole_array(client):
    X, weights = noise(800, 4), np.repeat([1e-83, 1e-79], 400)
    ours, local = (
        KMeans(3, init=X[:3]).fit(rows, sample_weight=weights) for rows in (spread(X), X)
    )
    assert_same_fit(ours, local)
    assert ours.score(spread(X), sample_weight=weights) / local.inertia_ == pytest.approx(-1)
    X[7] = 0
    for metric, (factor, cause) in itertools.product(
        ["euclidean", "cosine"], [(1e-9, "rescale the weights"), (0, "non-zero")]
    ):
        with pytest.raises(ValueError, match=cause):
            KMeans(3, init=X[:3], metric=metric).fit(spread(X), sample_weight=weights * factor)


def test_the_example(client):
    assert on_dask.main().tolist() == [12_500] * 8


def test_bad_blocks_name_the_cause(client):
    with pytest.raises(ValueError, match="NaN"):
        KMeans(2).fit(spread(np.vstack([noise(500, 2), [np.nan, 0]])))
    mixed = da.map_blocks(
        lambda rows, block_id: sparse.csr_matrix(rows) if block_id[0] % 3 else rows,
        spread(noise(600, 2), 100),
        meta=np.empty((0, 0)),
    )
    with pytest.raises(ValueError, match="all dense or all sparse"):
        KMeans(2).fit(mixed)
    with pytest.raises(ValueError, match="n_samples=3"):
        KMeans(5).fit(spread(noise(3, 2)))


@pytest.mark.parametrize(
    "call",
    [
        fleetmeans.MiniBatchKMeans(2).fit,
        fleetmeans.MiniBatchKMeans(2).partial_fit,
        fleetmeans.BisectingKMeans(2).fit,
        KMeans(2, refine=True).fit,
        KMeans(2, init=lambda X, k, random_state: X[:k]).fit,
        lambda X: fleetmeans.kmeans_plusplus(X, 2),
        lambda X: fleetmeans.choose_k(X, [2]),
        lambda X: fleetmeans.silhouette_score(X, np.arange(500) % 2),
    ],
)
def test_what_cannot_run_distributed_says_so(call):
    with pytest.raises(ValueError, match="Dask"):
        call(spread(noise(500, 2)))


@pytest.mark.parametrize("form", FORMS)
def test_a_block_answers_the_same_whatever_it_remembers(form):
    X, starts = form(noise(900, 70)), [noise(37, 70, seed) / 4 for seed in range(3)]
    starts += [starts[0] * 1.05, starts[0] * 1.001]
    labels = [naive.costs(X, start).argmin(axis=1) for start in starts]
    veteran = Block(dataset(X), RowNumbers({0: 900}), "elkan")
    # A run, a repeated task, a return after steps elsewhere, a restart, and tiny steps.
    steps = (None, 0), (0, 1), (1, 2), (1, 2), (0, 3), (None, 0), (0, 0), (0, 4), (4, 0)
    for before, now in steps:
        earlier = None if before is None else Pass(before, form(starts[before]))
        centers = Pass(now, form(starts[now])), earlier
        seasoned, fresh = (
            veteran.assign(*centers),
            Block(dataset(X), RowNumbers({0: 900}), "elkan").assign(*centers),
        )
        assert np.array_equal(veteran._labeled.assigner.labels, labels[now])
        moved = 900 if before is None else np.count_nonzero(labels[now] != labels[before])
        assert seasoned.moved == fresh.moved == moved
        np.testing.assert_allclose(
            naive.dense(seasoned.means), naive.dense(fresh.means), atol=1e-12
        )


def test_a_pickle_and_a_file_hold_no_training_rows(client, tmp_path):
    model = KMeans(3, random_state=0).fit(spread(X := noise(20_000, 8), 5000))
    fleetmeans.save(model, tmp_path / "model")
    assert max(len(pickle.dumps(model)), (tmp_path / "model").stat().st_size) < 10_000
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.labels_.compute())


def test_masked_rows_and_weights_then_top_terms(client, caplog):
    X, weights, names = abs(noise(1200, 4)), np.arange(1200) % 3 + 1.0, list("abcd")
    mask, kept = spread(X)[:, 0] > 0.3, X[:, 0] > 0.3
    ours = KMeans(3, init=X[:3]).fit(
        spread(X)[mask], sample_weight=da.from_array(weights, 400)[mask]
    )
    assert_same_fit(ours, local := KMeans(3, init=X[:3]).fit(X[kept], sample_weight=weights[kept]))
    assert fleetmeans.top_terms(ours, names) == fleetmeans.top_terms(local, names)
    assert "Detected different" not in caplog.text


def test_fits_inside_tasks_that_take_every_thread(client):
    X = noise(900, 4)

    def fit(k):
        return KMeans(k, init=X[:k], max_iter=3).fit(da.from_array(X, (300, -1))).inertia_

    ours = [future.result(timeout=120) for future in client.map(fit, [2, 3])]
    assert ours == pytest.approx(
        [KMeans(k, init=X[:k], max_iter=3).fit(X).inertia_ for k in (2, 3)]
    )


@pytest.mark.slow
def test_more_blocks_than_a_worker_can_hold(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with Client(n_workers=1, threads_per_worker=1, memory_limit="1GB", **options):
        X = da.random.default_rng(0).random((2_200_000, 64), chunks=(50_000, -1))
        assert KMeans(8, init=noise(8, 64) / 9 + 0.5, max_iter=3).fit(X).n_iter_ == 3


@pytest.mark.parametrize("form", FORMS)
def test_many_bundles_pass_their_results_through_merging_tasks(client, form, monkeypatch):
    monkeypatch.setattr(tuning, "BUNDLE_BYTES", 1)
    X = form(noise(2000, 6))
    options = {"init": X[:7], "max_iter": 6}
    assert_same_fit(KMeans(7, **options).fit(spread(X, 100)), KMeans(7, **options).fit(X))


def test_blocks_whose_worker_is_not_known_run_anywhere(client, monkeypatch):
    monkeypatch.setattr(client, "scheduler_info", lambda n_workers: {"workers": {}})
    X = noise(900, 6)
    options = {"init": X[:7], "max_iter": 3}
    assert_same_fit(KMeans(7, **options).fit(spread(X)), KMeans(7, **options).fit(X))


def test_blocks_may_have_other_sizes_than_the_array_declares(client):
    X = noise(1000, 4)
    halved = spread(X, 250).map_blocks(lambda rows: rows[::2], dtype=float)
    assert KMeans(3, random_state=0).fit(halved).inertia_ < KMeans(1).fit(X[::2]).inertia_
