"""Living in a pipeline: limits, forks, several callers and Ctrl-C."""

import gc
import itertools
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from scipy import sparse
from threadpoolctl import threadpool_limits

from fleetmeans import (
    BisectingKMeans,
    HierarchicalKMeans,
    KMeans,
    ProductQuantizer,
    k_means_batched,
)
from fleetmeans.engine.runtime import team as threads
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.runtime.team import Job, Team
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.runtime.raw import fetch_add
from tests.samples import ESTIMATORS, noise, run_python

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and signals")


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads._cores.cache_clear()
    with threadpool_limits(8, "openmp"):
        yield
    threads._cores.cache_clear()


def test_limits_are_obeyed(many_cores, monkeypatch):
    assert threads.allowed_threads() == 8
    with threadpool_limits(1):
        assert threads.allowed_threads() == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert threads.allowed_threads() == 5
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)  # which is how a container's quota shows
    later = time.monotonic() + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert threads.allowed_threads() == 3


def test_a_joblib_worker_gets_its_share(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    shares = joblib.Parallel(2)(joblib.delayed(threads.allowed_threads)() for _ in range(2))
    assert max(shares) <= max(1, joblib.cpu_count() // 2)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_no_job_has_more_threads_than_allowed(estimator, all_threads, monkeypatch):
    bind, widths = Job.bind, set()
    monkeypatch.setattr(
        Job, "bind", lambda job, *a, **o: widths.add(job.threads) or bind(job, *a, **o)
    )
    with threadpool_limits(1):
        estimator(5, max_iter=2).fit(X := noise(3000, 3)).predict(X)
    assert widths == {1}
    estimator(5, max_iter=2, n_threads=3).fit(X)
    assert max(widths) == 3


def test_several_callers_at_once(all_threads):
    X = noise(5000, 30)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: KMeans(20, random_state=0, n_threads=2).fit(X), range(8)))
        labels = list(pool.map(models[0].predict, [X] * 8))
    assert all(
        np.array_equal(model.cluster_centers_, models[0].cluster_centers_) for model in models
    )
    assert all(np.array_equal(some, models[0].labels_) for some in labels)


@posix
def test_fork_after_a_fit():
    program = """
        import os, numpy as np
        from fleetmeans import KMeans
        X = np.random.default_rng(0).normal(size=(30_000, 30))
        fit = lambda: KMeans(20, random_state=0, max_iter=5, n_threads=2).fit(X)
        model = fit()
        if os.fork() == 0:
            model.transform(X)  # whose kernel is not loaded yet
            os._exit(0 if fit().inertia_ == model.inertia_ else 1)
        print(os.wait()[1])
    """
    assert run_python(program).split() == ["0"]


@posix
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        "KMeans(k, init=X[:k], n_threads=threads).fit(X)",
        "kmeans_plusplus(X, k, n_threads=threads)",
        "KMeans(40, n_init=k, tol=0, n_threads=threads).fit(X[:k])",
    ],
    ids=["pass", "seeding", "restarts"],
)
def test_ctrl_c_ends_endless_work_and_the_next_fit_works(call, threads):
    """Each call would outlast the time limit of `run_python` many times over."""
    program = f"""
        import signal, numpy as np
        from fleetmeans import KMeans, kmeans_plusplus
        X, threads = np.random.default_rng(0).standard_normal((3_000_000, 8), np.float32), {threads}
        small = lambda: KMeans(400, random_state=0, max_iter=5).fit(X[:9000]).inertia_
        before, k = small(), 2_000_000
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 1.5)
        try:
            {call}
        except KeyboardInterrupt:
            print(small() == before)
    """
    assert run_python(program, timeout=90).split() == ["True"]


@posix
@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        "fm.k_means_batched(np.broadcast_to(X, (9, *X.shape)), 1_000_000)",
        "fm.HierarchicalKMeans(1_500_000, max_iter=10**6, tol=0).fit(X)",
        "fm.KMeansConstrained(500, 6000, 6000, n_init=1000).fit(X)",
        "fm.KMedoids(2000, max_samples=None).fit(X)",
        "fm.KModes(5000, init='Huang', n_init=1000).fit(X[:300_000].round(1))",
    ],
    ids=["batched", "hierarchical", "sizes", "medoids", "modes"],
)
def test_ctrl_c_ends_the_other_estimators(call):
    program = f"""
        import signal, threading, numpy as np, fleetmeans as fm
        X = np.random.default_rng(0).standard_normal((3_000_000, 8), np.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 2)
        try:
            {call}
        except KeyboardInterrupt:
            print(fm.KMeans(2).fit([[0], [1], [9]]).inertia_)
    """
    assert run_python(program, timeout=90).split() == ["0.5"]


def test_whole_problems_on_threads_keep_their_order_and_stop_at_an_error():
    assert each_on_a_thread(str, range(99), 4) == list(map(str, range(99)))
    before, begun = threading.active_count(), []
    with pytest.raises(ZeroDivisionError):
        each_on_a_thread(lambda at: (begun.append(at), 1 / at, time.sleep(0.01)), range(10**5), 4)
    assert len(begun) < 10**5
    assert threading.active_count() <= before


@kernel
def spin(queue, flags):
    """Work on one endless task, as the kernels with long steps do."""
    fetch_add(flags, 0, 1)
    while not stopped(queue):
        pass


@posix
def test_ctrl_c_stops_every_thread_within_its_task():
    flags, before = np.zeros(1, np.int64), signal.signal(signal.SIGUSR1, signal.default_int_handler)

    def interrupt():
        while flags[0] < 3:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGUSR1)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        Team(3).run(spin, 3, flags, work=1e9)
    signal.signal(signal.SIGUSR1, before)


def test_a_thread_may_fit_after_the_main_one_has_ended():
    program = """
        import threading, numpy as np
        from fleetmeans import KMeans

        X = np.random.default_rng(0).normal(size=(30_000, 30))
        fit = lambda: print(KMeans(20, max_iter=2, n_threads=2).fit(X).n_iter_)
        fit()
        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
    """
    assert run_python(program).split() == ["2", "2"]


@pytest.mark.skipif(sys.version_info[:2] == (3, 12), reason="starts no thread during shutdown")
def test_whole_problems_get_their_threads_after_the_main_one_has_ended():
    """A ThreadPoolExecutor would refuse them."""
    program = """
        import threading
        from fleetmeans.engine.runtime.tasks import each_on_a_thread

        def work_late():
            threading.main_thread().join()
            both = threading.Barrier(2, timeout=20)
            print(*sorted(each_on_a_thread(lambda _: both.wait(), range(2), 2)))

        threading.Thread(target=work_late).start()
    """
    assert run_python(program).split() == ["0", "1"]


@kernel
def count(queue, hits):
    for first, last in claims(queue):
        for at in range(first, last):
            hits[at] += 1


@pytest.mark.parametrize("size", [2, 4, 64])
def test_many_short_calls_do_every_item_once(size):
    hits, team = np.zeros(70, np.int64), Team(size)
    for call in range(2000):
        team.run(count, len(hits), hits, work=1e6 if call % 10 else 1e9)
        assert (hits == call + 1).all()


def test_idle_threads_keep_no_input_alive():
    X = noise(50_000, 30)
    KMeans(20, max_iter=2, n_threads=2).fit(X)
    alive, X = weakref.ref(X), None
    gc.collect()
    assert alive() is None


@pytest.mark.skipif(sys.platform != "linux", reason="needs affinity")
def test_a_new_affinity_counts_at_once():
    cores = os.sched_getaffinity(0)
    threads.allowed_threads()
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert threads.allowed_threads() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_one_fit_does_not_wait_for_what_another_works_out(monkeypatch):
    """A lock that they shared would also be held for ever in a forked child."""
    both = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(threads, "allowed_threads", lambda: 1 + both.wait())
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda _: threads.Team().size, range(2))) == [1, 2]


def test_a_refusal_in_one_call_disturbs_no_other():
    """New threads get the numbers of those that have just ended."""
    model, X = KMeans(4, random_state=0).fit(noise(200, 4)), noise(200, 4, 1)
    spoiled = noise(40 * 2000, 16).reshape(40, 2000, 16)
    spoiled[1, 0, 0] = np.nan
    expected, results, over = model.predict(X), [], threading.Event()

    def start_callers():
        while not over.is_set():
            with ThreadPoolExecutor(1) as caller:
                results.append(caller.submit(model.predict, X))

    starter = threading.Thread(target=start_callers)
    starter.start()
    try:
        for _ in range(100):
            with pytest.raises(ValueError, match="NaN"):
                k_means_batched(spoiled, 64, n_threads=4)
    finally:
        over.set()
        starter.join()
    assert results
    assert all(np.array_equal(result.result(), expected) for result in results)


def test_idle_threads_end_and_come_back():
    program = """
        import time, numpy as np, psutil
        from concurrent.futures import ThreadPoolExecutor
        from fleetmeans import KMeans
        X = np.random.default_rng(0).random((50_000, 32))
        model = KMeans.from_centers(X[:200], n_threads=1)
        process = psutil.Process()
        before = process.num_threads()
        expected = model.predict(X)
        model.n_threads = 8
        for _ in range(2):
            with ThreadPoolExecutor(16) as callers:
                assert (list(callers.map(model.predict, [X] * 32)) == expected).all()
            assert process.num_threads() > before
            while process.num_threads() > before:
                time.sleep(0.1)
    """
    run_python(program, timeout=60)


@pytest.mark.parametrize("allowed", [0, 1])
@pytest.mark.parametrize(
    "fit",
    [
        lambda X: BisectingKMeans(20, random_state=0, n_threads=4).fit(sparse.csr_array(X)).labels_,
        lambda X: HierarchicalKMeans(200, random_state=0, n_threads=4).fit(X).labels_,
        lambda X: KMeans(200, init="hierarchical", random_state=0, n_threads=4).fit(X).labels_,
        lambda X: ProductQuantizer(4, random_state=0, n_threads=4).fit_transform(X),
    ],
    ids=["bisecting", "hierarchical", "start", "quantizer"],
)
def test_a_fit_does_without_threads_that_cannot_start(fit, allowed, monkeypatch):
    X, start, calls = noise(20_000, 16), threading.Thread.start, itertools.count()
    expected = fit(X)

    def start_or_refuse(thread):
        if next(calls) >= allowed:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    assert np.array_equal(fit(X), expected)
    assert next(calls) > allowed
