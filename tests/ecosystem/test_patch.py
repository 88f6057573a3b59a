import contextlib
import functools
import inspect
import logging
import pickle
import py_compile
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
from sklearn.base import clone
from sklearn.cluster import (
    DBSCAN,
    AgglomerativeClustering,
    BisectingKMeans,
    KMeans,
    MiniBatchKMeans,
    kmeans_plusplus,
)
from sklearn.metrics import silhouette_score
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.neighbors import kneighbors_graph

import fleetmeans
from fleetmeans.engine.forcing import forced
from tests.samples import blobs, noise, run_python

X = noise(300, 4)
SCRIPT = """
import sys
from sklearn.cluster import KMeans
from fleetmeans.engine.forcing import forced
with forced() as record:
    KMeans(1).fit([[0.0]])
print(__name__, *sys.argv[1:], bool(record.plans))
"""


@contextlib.contextmanager
def patch():
    fleetmeans.patch_sklearn()
    try:
        yield
    finally:
        fleetmeans.unpatch_sklearn()


@pytest.fixture
def patched():
    with patch():
        yield


@pytest.mark.parametrize(
    "model",
    [
        KMeans(5, random_state=0),
        BisectingKMeans(5, random_state=0),
        DBSCAN(0.9),
        AgglomerativeClustering(5),
        GaussianMixture(3, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_class_that_was_imported_earlier_gives_its_own_results(model, caplog):
    expected, names = clone(model).fit(X), dict(vars(type(model)))
    fleetmeans.patch_sklearn()
    fleetmeans.patch_sklearn()
    try:
        with caplog.at_level(logging.INFO, "fleetmeans"):
            fitted = clone(model).fit(X)
    finally:
        fleetmeans.unpatch_sklearn()
    assert not caplog.records
    assert dict(vars(type(model))) == names
    assert b"fleetmeans" not in pickle.dumps(fitted)
    public = [name for name in vars(expected) if name.endswith("_")]
    assert sorted(public) == sorted(name for name in vars(fitted) if name.endswith("_"))
    for name in public:
        np.testing.assert_allclose(getattr(fitted, name), getattr(expected, name), atol=1e-9)
    if hasattr(model, "predict"):
        assert np.array_equal(fitted.predict(X + 0.1), expected.predict(X + 0.1))


@pytest.mark.parametrize(
    "call",
    [
        lambda: KMeans(3).fit(X),
        lambda: sklearn.cluster.k_means(X, 3),
        lambda: kmeans_plusplus(X, 3),
        lambda: MiniBatchKMeans(3).partial_fit(X),
        lambda: sklearn.cluster.SpectralClustering(3).fit(X),
        lambda: GaussianMixture(3).fit_predict(X),
    ],
)
def test_the_work_is_ours(call, patched):
    with forced() as record:
        call()
    assert record.plans


def test_serving_gives_what_scikit_learn_gives_without_the_patch(caplog):
    model = KMeans(3, random_state=0).fit(X)
    methods = model.predict, model.transform, model.score
    expected = [method(X + 0.1) for method in methods]
    with patch(), caplog.at_level(logging.INFO, "fleetmeans"):
        for method, result in zip(methods, expected, strict=True):
            np.testing.assert_allclose(method(X + 0.1), result)
    assert not caplog.records


def test_serving_follows_edits_and_set_output(patched):
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(1, 301))
    model = KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    assert np.array_equal(model.predict(frame), model.labels_)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert np.array_equal(model.predict(frame), 2 - model.labels_)
    for table in model.transform(frame), model.fit_transform(frame):
        assert (list(table), table.index[0]) == (["kmeans0", "kmeans1", "kmeans2"], 1)


def test_a_stream_with_a_new_topic_is_as_without_the_patch(caplog):
    rows, truth, _ = blobs()
    chunks = np.split(rows[truth.argsort(kind="stable")], 5)

    def stream():
        model = MiniBatchKMeans(4, init=chunks[0][:4], n_init=1, reassignment_ratio=1e-9)
        return [model.partial_fit(chunk).cluster_centers_.copy() for chunk in chunks]

    expected = stream()
    with patch(), caplog.at_level(logging.INFO, "fleetmeans"):
        np.testing.assert_allclose(stream(), expected)
    assert not caplog.records  # no step was handed back to scikit-learn


@pytest.mark.parametrize("kind", [KMeans, MiniBatchKMeans, BisectingKMeans])
def test_a_refit_keeps_nothing_of_a_fit_from_before_the_patch(kind):
    rows = np.array([[100.0], [101], [110], [111]])
    model = kind(2, random_state=0).fit(pd.DataFrame(rows, columns=["old"]))
    with patch():
        fresh = clone(model).fit(rows)
        assert vars(model.fit(rows)).keys() == vars(fresh).keys()
    assert np.array_equal(model.predict(rows), model.labels_)


@pytest.mark.parametrize("is_mutual", [False, True])
def test_dbscan_on_a_graph_of_nearest_neighbors_keeps_its_cores(is_mutual, caplog):
    graph = kneighbors_graph(X, 5, mode="distance")
    graph = graph.maximum(graph.T) if is_mutual else graph
    model = DBSCAN(1.0, min_samples=7, metric="precomputed")
    expected = clone(model).fit(graph)
    with patch(), caplog.at_level(logging.INFO, "fleetmeans"):
        model.fit(graph)
    assert np.array_equal(model.core_sample_indices_, expected.core_sample_indices_)
    assert np.array_equal(model.labels_, expected.labels_)
    assert bool(caplog.records) != is_mutual


def test_a_callable_start_gets_the_rows_that_it_would_without_the_patch(patched):
    seen = []
    KMeans(
        2, init=lambda rows, k, random_state: seen.append(rows.mean()) or rows[:k], n_init=1
    ).fit(X + 9)
    assert seen == [pytest.approx(0, abs=1e-9)]


def test_what_holds_their_functions_pickles_on_either_side_of_the_patch():
    before = functools.partial(kmeans_plusplus, n_clusters=3), KMeans.fit, KMeans().predict
    signatures = list(map(inspect.signature, before))
    with patch():
        during = sklearn.cluster.kmeans_plusplus
        assert b"fleetmeans" not in pickle.dumps(before)
        assert list(map(inspect.signature, before)) == signatures
    assert pickle.loads(pickle.dumps(during)) is kmeans_plusplus


def test_classes_that_share_a_patched_method_stay_scikit_learns(patched):
    with forced() as record:
        model = BayesianGaussianMixture(n_components=2, init_params="random", tol=9).fit(X)
    assert hasattr(model, "mean_precision_")
    assert not record.plans


def test_a_method_that_something_else_has_replaced_is_left_to_it(monkeypatch, caplog):
    monkeypatch.setattr(DBSCAN, "fit", lambda self, X: "theirs")
    with patch():
        assert DBSCAN().fit(X) == "theirs"
    assert "not patched" in caplog.text


@pytest.mark.slow
def test_the_patch_and_mlflows_come_and_go_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///store.db")
    program = """
        import itertools, fleetmeans, mlflow.sklearn, numpy as np
        from fleetmeans.engine.forcing import forced
        from sklearn.cluster import KMeans

        def switch(name, on):
            if name == "patch":
                (fleetmeans.patch_sklearn if on else fleetmeans.unpatch_sklearn)()
            else:
                mlflow.sklearn.autolog(disable=not on, log_models=False, log_datasets=False)

        def active():
            with mlflow.start_run() as run, forced() as record:
                KMeans(2).fit(np.arange(9.0)[:, None])
            logged = mlflow.get_run(run.info.run_id).data.params
            return {name for name, on in (("patch", record.plans), ("log", logged)) if on}

        orders = list(itertools.permutations(["patch", "log"]))
        for ons, offs in itertools.product(orders, orders):
            expected = set()
            for name in ons + offs:
                expected ^= {name}
                switch(name, name in expected)
                assert active() == expected, (ons, offs, name)
    """
    run_python(program, cwd=tmp_path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: DBSCAN(metric="chebyshev").fit(X), "'metric'"),
        (
            lambda: AgglomerativeClustering(connectivity=np.ones((300, 300))).fit(X),
            "'connectivity'",
        ),
        (lambda: silhouette_score(X, np.arange(300) % 2, metric="l1"), "metric='l1'"),
    ],
)
def test_what_we_lack_runs_on_scikit_learn_and_is_logged(call, cause, patched, caplog):
    with caplog.at_level(logging.INFO, "fleetmeans"):
        call()
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("rows", "cause"),
    [(np.ma.masked_less(X, 0), "masked"), (X.astype(int).astype("M8[s]"), "dates or times")],
)
def test_what_scikit_learn_would_misread_is_refused(rows, cause, patched):
    with pytest.raises(ValueError, match=cause):
        KMeans(2).fit(rows)


@pytest.mark.parametrize("form", [pl.DataFrame, pd.DataFrame, list])
def test_float32_rows_give_centers_of_the_type_that_scikit_learn_gives(form):
    rows = form(X.astype(np.float32))
    theirs = KMeans(2, random_state=0).fit(rows)
    with patch():
        ours = KMeans(2, random_state=0).fit(rows)
    assert ours.cluster_centers_.dtype == theirs.cluster_centers_.dtype
    assert np.array_equal(ours.predict(rows), theirs.labels_)


def test_a_subclass_keeps_its_own_attributes(patched):
    model = type("Own", (KMeans,), {})(2)
    model._random_state = model._X_mean = "mine"
    assert (model.fit(X)._random_state, model._X_mean) == ("mine", "mine")


@pytest.mark.parametrize(
    "model", [BisectingKMeans(4), GaussianMixture(4, covariance_type="diag", reg_covar=100)]
)
def test_a_model_that_their_predict_could_not_serve_is_left_to_them(model, patched, caplog):
    with caplog.at_level(logging.INFO, "fleetmeans"), contextlib.suppress(ValueError):
        model.fit(X + 1e11)
    assert "too few digits" in caplog.text


def test_errors_stay_scikit_learns(patched):
    with pytest.raises(ValueError, match="must be an int in the range"):
        KMeans(0).fit(X)
    with pytest.raises(sklearn.exceptions.NotFittedError):
        KMeans().predict(X)


def test_the_command_runs_a_script_with_its_arguments(tmp_path):
    (tmp_path / "helper.py").write_text(SCRIPT)
    (tmp_path / "script.py").write_text("import helper" + SCRIPT)
    command = [sys.executable, "-m", "fleetmeans", "run", tmp_path / "script.py", "-m", "--help"]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "helper -m --help True",
        "__main__ -m --help True",
    ]


WORKERS = """
import atexit, multiprocessing, pickle, sys
from concurrent.futures import ProcessPoolExecutor

class Own:
    pass

def make():
    return Own()

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(type(pool.submit(make).result(60)) is Own)
    print(sys.argv, sys.path[:2], __file__, __spec__ and __spec__.name, __package__)
    atexit.register(lambda: print(len(pickle.dumps(Own()))))
    sys.exit(3)
"""


@pytest.mark.parametrize(
    "words", [["tool/job.py", "--", "x"], ["-m", "tool.job", "-v"]], ids=["script", "module"]
)
def test_the_command_runs_a_program_as_python_does(words, tmp_path):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool/job.py").write_text(WORKERS)
    plain, ours = (
        subprocess.run(
            [sys.executable, *first, *words], cwd=tmp_path, capture_output=True, text=True
        )
        for first in ([], ["-m", "fleetmeans", "run"])
    )
    assert plain.stdout.startswith("True")
    assert (ours.stdout, ours.stderr, ours.returncode) == (plain.stdout, "", 3)


def test_a_compiled_program_sets_its_thread_limits_before_numpy_loads(tmp_path):
    start = "import sys\nprint('numpy' in sys.modules, sys.flags.optimize)"
    (tmp_path / "script.py").write_text(start + SCRIPT)
    compiled = py_compile.compile(tmp_path / "script.py", tmp_path / "script.pyc")
    command = [sys.executable, "-O", "-m", "fleetmeans", "run", compiled]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines == ["False 1", "__main__ True"]


def test_the_notebook_extension():
    program = f"""
        from IPython import InteractiveShell
        for magic in "load_ext", "unload_ext":
            InteractiveShell.instance().run_line_magic(magic, "fleetmeans")
            exec({SCRIPT!r})
    """
    assert run_python(program).split() == ["__main__", "True", "__main__", "False"]


@pytest.mark.slow
def test_the_tests_of_what_is_built_on_kmeans_pass_under_it(tmp_path):
    modules = [
        "sklearn.cluster.tests.test_spectral",
        "sklearn.preprocessing.tests.test_discretization",
        "sklearn.mixture.tests",
        "imblearn.under_sampling._prototype_generation.tests.test_cluster_centroids",
        "imblearn.over_sampling._smote.tests.test_kmeans_smote",
    ]
    command = [
        sys.executable,
        "-m",
        "fleetmeans",
        "run",
        "-m",
        "pytest",
        "-q",
        "--pyargs",
        *modules,
    ]
    command += ["-k", "not all_init_does_not_estimate"]  # counts calls of a private function
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:]
