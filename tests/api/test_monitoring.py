import itertools
import re

import numpy as np
import pytest
import sklearn.cluster

from fleetmeans import KMeans
from tests import naive
from tests.samples import ESTIMATORS, FORMS, noise

X = noise(400, 3)


@pytest.mark.parametrize("algorithm", ["lloyd", "elkan"])
@pytest.mark.parametrize("tol", [0, 0.01])
def test_verbose_prints_what_scikit_learn_prints(algorithm, tol, capsys):
    printed = []
    for kind in KMeans, sklearn.cluster.KMeans:
        kind(4, verbose=1, random_state=0, algorithm=algorithm, tol=tol, n_init=2).fit(X)
        printed.append(
            re.sub(r"\d+\.\d+(e-\d+)?", lambda x: f"{float(x[0]):.6g}", capsys.readouterr().out)
        )
    assert printed[0] == printed[1]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_progress_shows_bars_and_changes_nothing(estimator, capsys):
    quiet = estimator(4, random_state=0).fit(X)
    assert capsys.readouterr() == ("", "")
    assert estimator(4, random_state=0, progress=True).fit(X).inertia_ == quiet.inertia_
    assert re.search("Seeding.*(Iterations|Steps)|Splits", capsys.readouterr().err, re.DOTALL)


@pytest.mark.parametrize("form", FORMS)
def test_history_and_callback_describe_each_iteration(form):
    seen = []
    model = KMeans(4, init=X[:4], tol=0, callback=seen.append).fit(form(X))
    centers = [X[:4], *(state.centers for state in seen)]
    labels = [np.full(400, -1), *(naive.costs(X, some).argmin(axis=1) for some in centers[:-1])]
    assert [state.iteration for state in seen] == list(range(model.n_iter_))
    assert model.history_["moved"].tolist() == [
        (a != b).sum() for a, b in itertools.pairwise(labels)
    ]
    np.testing.assert_allclose(
        model.history_["shift"], [((a - b) ** 2).sum() for a, b in itertools.pairwise(centers)]
    )
    assert np.array_equal(seen[-1].sparse_centers.toarray(), model.cluster_centers_)


@pytest.mark.parametrize("estimator", ESTIMATORS[:2])
def test_a_callback_stops_the_fit_and_its_restarts(estimator):
    seen = []
    model = estimator(6, n_init=4, callback=lambda state: seen.append(state) or len(seen) == 2).fit(
        X
    )
    assert len(seen) == 2
    assert np.array_equal(model.cluster_centers_, seen[-1].centers)
    assert np.array_equal(model.labels_, model.predict(X))


def test_a_fit_resumes_from_a_checkpoint():
    whole = KMeans(6, random_state=0).fit(X)
    checkpoint = KMeans(6, random_state=0, callback=lambda state: state.iteration == 2).fit(X)
    resumed = KMeans(6, init=checkpoint.cluster_centers_).fit(X)
    assert np.array_equal(resumed.labels_, whole.labels_)


def test_watching_a_fit_changes_no_bit(problem):
    """Unwatched iterations run in compiled code, and watched ones step by step."""
    rows, k = problem
    alone, watched = (
        KMeans(k, max_iter=25, random_state=0, callback=callback).fit(rows)
        for callback in (None, lambda _: False)
    )
    assert np.array_equal(alone.cluster_centers_, watched.cluster_centers_)
    np.testing.assert_equal(alone.history_, watched.history_)
