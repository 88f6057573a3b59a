import logging
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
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
from sklearn.mixture import GaussianMixture

import fleetmeans
from fleetmeans.engine.forcing import forced
from tests.samples import blobs, noise, run_python

X = noise(300, 4)
SCRIPT = """
import sys
from sklearn.cluster import KMeans
print(__name__, *sys.argv[1:], KMeans.fit.__code__.co_name == "patched")
"""


@pytest.fixture
def patched():
    fleetmeans.patch_sklearn()
    yield
    fleetmeans.unpatch_sklearn()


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


def test_serving_follows_edits_and_set_output(patched):
    frame = pd.DataFrame(X, columns=list("abcd"), index=range(1, 301))
    model = KMeans(3, random_state=0).set_output(transform="pandas").fit(frame)
    assert np.array_equal(model.predict(frame), model.labels_)
    model.cluster_centers_[:] = model.cluster_centers_[::-1].copy()
    assert np.array_equal(model.predict(frame), 2 - model.labels_)
    for table in model.transform(frame), model.fit_transform(frame):
        assert (list(table), table.index[0]) == (["kmeans0", "kmeans1", "kmeans2"], 1)


def test_a_stream_is_as_without_the_patch(patched):
    theirs, ours = MiniBatchKMeans(4, random_state=0), fleetmeans.MiniBatchKMeans(4, random_state=0)
    for chunk in np.split(blobs()[0], 6):
        np.testing.assert_allclose(
            theirs.partial_fit(chunk).cluster_centers_, ours.partial_fit(chunk).cluster_centers_
        )
    assert theirs.n_steps_ == 6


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
