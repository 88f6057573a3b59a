"""Living in a pipeline: limits, forks, several callers and Ctrl-C."""

import gc
import itertools
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from fleetmeans import KMeans
from fleetmeans.engine.runtime import team as threads
from fleetmeans_kernels.runtime import queue as tasks
from tests.samples import ESTIMATORS, noise, run_python, text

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
def test_one_thread_means_one_kernel_at_a_time(estimator, eager_threads, monkeypatch):
    run, widths = threads.Team.run, set()

    def counted(*args, **options):
        widths.add(len(results := run(*args, **options)))
        return results

    monkeypatch.setattr(threads.Team, "run", counted)
    monkeypatch.setattr(threads, "CALLER_WORK", 0)
    with threadpool_limits(1):
        estimator(5, max_iter=2).fit(X := noise(3000, 3)).predict(X)
    assert widths == {1}
    estimator(5, max_iter=2, n_threads=3).fit(X)
    assert max(widths) == 3


def test_several_callers_at_once(eager_threads):
    X = noise(5000, 30)
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(lambda _: KMeans(20, random_state=0, n_threads=2).fit(X), range(8)))
        labels = list(pool.map(models[0].predict, [X] * 8))
    assert all(
        np.array_equal(model.cluster_centers_, models[0].cluster_centers_) for model in models
    )
    assert all(np.array_equal(some, models[0].labels_) for some in labels)


def test_an_error_stops_the_other_threads():
    started = threading.Barrier(2)

    def work(queue, thread):
        started.wait()
        if thread == 0:
            raise KeyboardInterrupt
        while queue[1]:
            pass

    with pytest.raises(KeyboardInterrupt):
        threads.Team(2).run(work, 100, work=1e6, scratch=lambda thread: (thread,))


@posix
def test_fork_after_a_fit_and_during_a_compile():
    program = """
        import os, threading, time, numpy as np
        from numba.core.compiler_lock import global_compiler_lock
        from fleetmeans import KMeans

        X = np.random.default_rng(0).normal(size=(30_000, 30))
        fit = lambda: KMeans(20, random_state=0, max_iter=5, n_threads=2).fit(X)
        model, holding = fit(), threading.Event()
        compile_slowly = global_compiler_lock(lambda: (holding.set(), time.sleep(0.3)))
        threading.Thread(target=compile_slowly).start()
        holding.wait()
        if os.fork() == 0:
            model.transform(X)  # not loaded yet, so it needs the compiler's lock
            os._exit(0 if fit().inertia_ == model.inertia_ else 1)
        print(os.wait()[1])
    """
    assert run_python(program).split() == ["0"]


@posix
def test_ctrl_c_ends_a_pass_early_and_the_next_fit_works():
    program = """
        import os, signal, threading, time, numpy as np
        from fleetmeans import KMeans
        from fleetmeans.engine.runtime.team import Team
        from fleetmeans_kernels.assign.panels.scan import assign_panels

        X = np.random.default_rng(0).normal(size=(400_000, 30))
        small = lambda: KMeans(20, random_state=0, max_iter=5).fit(X[:9000]).inertia_
        before, run, seen = small(), Team.run, []

        def interrupt_once_begun(labels):
            while not labels.any():
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        def interrupted(team, kernel, *args, **options):
            if kernel is assign_panels:
                seen.append(args[3])
                threading.Thread(target=interrupt_once_begun, args=seen).start()
            return run(team, kernel, *args, **options)

        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        Team.run = interrupted
        try:
            KMeans(40_000, init=X[:40_000], n_threads=2).fit(X)
        except KeyboardInterrupt:
            Team.run = run
            print(len(seen), np.count_nonzero(seen[0]) < len(X) / 2, small() == before)
    """
    assert run_python(program, env=os.environ).split() == ["1", "True", "True"]


def test_kernels_that_choose_their_own_steps_ask_whether_to_stop(monkeypatch):
    run, asks = threads.Team.run, {}

    def watched(team, kernel, *args, step=None, **options):
        if step and hasattr(kernel, "py_func"):
            asks[kernel.__name__] = "stopped" in kernel.py_func.__code__.co_names
        return run(team, kernel, *args, step=step, **options)

    monkeypatch.setattr(threads.Team, "run", watched)
    for estimator, X in itertools.product(ESTIMATORS, [text(6000), noise(30_000, 3)]):
        estimator(40, max_iter=9, random_state=0).fit(X)
    assert {"build_index", "fill_table", "move_dense", "move_sparse", "pull_sparse"} <= set(asks)
    assert [name for name in asks if not asks[name]] == []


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


def test_many_short_calls_do_every_item_once():
    def count(queue, hits):
        while (items := slice(*tasks.next_items(queue))).start < items.stop:
            hits[items] += 1

    hits, team = np.zeros(50, int), threads.Team(4)
    for call in range(2000):
        team.run(count, len(hits), hits, work=np.float64(1e6 if call % 10 else 1e9))
        assert (hits == call + 1).all()


def test_a_helpers_error_reaches_the_caller():
    def work(queue, thread):
        return 1 / (thread - 1)

    with pytest.raises(ZeroDivisionError):
        threads.Team(2).run(work, 100, work=1e9, scratch=lambda thread: (thread,))


def test_idle_threads_keep_no_input_alive():
    X = noise(50_000, 30)
    KMeans(20, max_iter=2, n_threads=2).fit(X)
    alive, X = weakref.ref(X), None
    gc.collect()
    assert alive() is None


def test_a_second_ctrl_c_leaves_the_next_call_a_queue_of_its_own(monkeypatch):
    queues, started, release = [], threading.Barrier(2), threading.Event()

    def interrupt(*_):
        raise KeyboardInterrupt

    def work(queue, thread):
        queues.append(queue)
        started.wait()
        release.wait() if thread else interrupt()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(crew._Job, "close", interrupt)
        threads.Team(2).run(work, 100, work=1e6, scratch=lambda thread: (thread,))
    threads.Team(2).run(queues.append, 100, work=1e6)
    release.set()
    assert queues[-1] is not queues[0]
    assert queues[0][tasks.END] == 0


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


def test_ctrl_c_while_helpers_start_leaves_none_behind(monkeypatch):
    started, start = [], threading.Thread.start

    def start_and_interrupt(thread):
        start(thread)
        started.append(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        crew.Crew().run(print, 1, 1, [(), ()], brief=True)
    started[0].join(20)
    assert not started[0].is_alive()
