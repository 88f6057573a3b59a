"""Parameters become plain values before they are used, and a fit is whole or nothing."""

import contextlib
import itertools
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from fleetmeans import (
    DBSCAN,
    AgglomerativeClustering,
    BisectingKMeans,
    GaussianMixture,
    KMeans,
    MiniBatchKMeans,
    choose_k,
    kmeans_plusplus,
)
from tests.samples import ESTIMATORS, noise

X = noise(300, 3)
ALL = [*ESTIMATORS, GaussianMixture, DBSCAN, AgglomerativeClustering]


@pytest.mark.parametrize("kind", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(
    ("estimator", "numbers"),
    [
        (
            KMeans,
            {"n_clusters": 100, "max_iter": 127, "n_init": 2, "n_threads": 2, "max_memory": 9},
        ),
        (MiniBatchKMeans, {"n_clusters": 100, "batch_size": 127, "max_iter": 127}),
        (BisectingKMeans, {"n_clusters": 100, "max_iter": 127}),
        (GaussianMixture, {"n_components": 3, "max_iter": 127}),
        (DBSCAN, {"eps": 1, "min_samples": 20}),
        (AgglomerativeClustering, {"n_clusters": 127}),
    ],
)
def test_numpys_small_integers_act_as_ints(estimator, numbers, kind):
    numbers = numbers | ({"random_state": 0} if hasattr(estimator(), "random_state") else {})
    small = estimator(**{name: kind(value) for name, value in numbers.items()})
    assert np.array_equal(small.fit_predict(X), estimator(**numbers).fit_predict(X))
    assert all(type(getattr(small, name)) is kind for name in numbers)


def test_so_they_do_in_functions():
    picks = [kmeans_plusplus(X, k, n_local_trials=k, random_state=0)[1] for k in (99, np.int8(99))]
    assert np.array_equal(*picks)
    assert choose_k(X, np.array([2, 127], np.int8), sample_size=np.int8(127)).ks.tolist() == [
        2,
        127,
    ]


def test_a_subclass_may_have_its_own_parameters():
    class Fuzzy(KMeans):
        def __init__(self, n_clusters=2, m=2.0, criterion="mine"):
            super().__init__(n_clusters)
            self.m, self.criterion = m, criterion

    assert Fuzzy().fit(X).cluster_centers_.shape == (2, 3)


@pytest.mark.parametrize("estimator", [*ESTIMATORS, GaussianMixture])
def test_a_million_threads_are_refused_by_name(estimator):
    with pytest.raises(ValueError, match="n_threads"):
        estimator(n_threads=10**6).fit(X)


@pytest.mark.parametrize("estimator", ALL)
def test_a_refused_refit_leaves_the_old_model(estimator):
    model = estimator().fit(pd.DataFrame(X, columns=list("abc")))
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=r"NaN.*'y'"):
        model.fit(pd.DataFrame({"x": X[:, 0], "y": np.nan}))
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("estimator", "method"), [*((kind, "fit") for kind in ALL), (MiniBatchKMeans, "partial_fit")]
)
def test_a_refit_that_is_interrupted_anywhere_leaves_one_whole_model(estimator, method):
    def fitted():
        model = estimator(**({"random_state": 0} if hasattr(estimator(), "random_state") else {}))
        return model.fit(X[:50])

    def public(model):
        return pickle.dumps(
            [getattr(model, name) for name in sorted(dir(model)) if re.fullmatch("[a-z].*_", name)]
        )

    def refit(model, stop):
        calls = itertools.count()

        def trace(frame, *_):
            if "fleetmeans/" in Path(frame.f_code.co_filename).as_posix() and next(calls) == stop:
                raise KeyboardInterrupt

        sys.settrace(trace)
        try:
            getattr(model, method)(X + 5)
        finally:
            sys.settrace(None)
        return next(calls)

    getattr(fitted(), method)(X + 5)
    old, count = public(fitted()), refit(fitted(), -1)
    for stop in {*range(0, count, 1 + count // 25), *range(count - 8, count)}:
        with contextlib.suppress(KeyboardInterrupt):
            refit(model := fitted(), stop)
            continue
        assert public(model) == old


@pytest.mark.parametrize("estimator", [*ESTIMATORS, GaussianMixture])
def test_a_warning_points_at_the_users_line(estimator):
    with pytest.warns(ConvergenceWarning) as caught:
        estimator(3).fit_predict(np.ones((9, 2)))
    assert {one.filename for one in caught} == {__file__}
