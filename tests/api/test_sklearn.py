"""The estimators inside scikit-learn's machinery."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn
import sklearn.cluster
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fleetmeans
from tests.samples import ESTIMATORS, blobs, run_python

# A seed draws other rows from weighted data than from repeated data, in scikit-learn too.
BY_THE_SEED = {
    f"check_sample_weight_equivalence_on_{form}_data": "random start"
    for form in ("dense", "sparse")
}
BY_THE_BLOBS = {"check_clustering": "no two of its continuous values are the same category"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        *(
            kind(n_clusters=2, n_init=2, max_iter=5)
            for kind in [*ESTIMATORS, fleetmeans.KPrototypes]
        ),
        fleetmeans.HierarchicalKMeans(2),
        fleetmeans.ProductQuantizer(1, 2),
    ],
    expected_failed_checks=lambda _: BY_THE_SEED,
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name", ["KMeans", "MiniBatchKMeans", "BisectingKMeans", "k_means", "kmeans_plusplus"]
)
def test_every_parameter_is_there_with_its_default(name):
    ours, theirs = (
        inspect.signature(getattr(module, name)).parameters
        for module in (fleetmeans, sklearn.cluster)
    )
    for parameter in theirs.values():
        assert ours[parameter.name].kind == parameter.kind
        assert ours[parameter.name].default == (
            "auto" if parameter.name == "algorithm" else parameter.default
        )


def test_grid_search_in_worker_processes():
    pipeline = make_pipeline(StandardScaler(), fleetmeans.KMeans(random_state=0))
    search = GridSearchCV(
        pipeline, {"kmeans__n_clusters": [2, 5]}, cv=2, n_jobs=2, error_score="raise"
    )
    assert search.fit(blobs(100)[0]).best_params_ == {"kmeans__n_clusters": 5}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_set_output(estimator):
    frame = pd.DataFrame(blobs(50)[0], index=range(100, 150))
    model = estimator(2).set_output(transform="pandas")
    for result in model.fit_transform(frame), model.transform(frame):
        assert result.columns.tolist() == [f"{estimator.__name__.lower()}{j}" for j in range(2)]
        assert result.index.equals(frame.index)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_weights_are_routed(estimator):
    X, weights = blobs(100)[0], np.arange(100.0)
    with sklearn.config_context(enable_metadata_routing=True):
        model = estimator(3, random_state=0).set_fit_request(sample_weight=True)
        routed = make_pipeline(model).fit(X, sample_weight=weights)[-1]
    assert routed.inertia_ == estimator(3, random_state=0).fit(X, sample_weight=weights).inertia_


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        fleetmeans.DBSCAN(),
        fleetmeans.AgglomerativeClustering(),
        fleetmeans.GaussianMixture(n_init=2, max_iter=5),
        fleetmeans.KMeansConstrained(2, n_init=2),
        fleetmeans.KMedoids(2),
        fleetmeans.KModes(2),
    ],
    expected_failed_checks=lambda model: (
        BY_THE_BLOBS if isinstance(model, fleetmeans.KModes) else {}
    ),
)
def test_estimator_checks_of_the_alternatives(estimator, check):
    check(estimator)


def test_the_other_families_and_numba_are_imported_only_when_needed():
    program = (
        "import sys, fleetmeans; print(*sys.modules, '|'); fleetmeans.DBSCAN; print(*sys.modules)"
    )
    before, after = run_python(program).split("|")
    assert "fleetmeans._families" not in before
    assert "fleetmeans._families" in after
    assert "numba" not in after.split()
