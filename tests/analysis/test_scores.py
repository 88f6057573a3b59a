import numpy as np
import pytest
from sklearn import metrics

import fleetmeans
from fleetmeans import choose_k
from tests import naive
from tests.samples import FORMS, blobs, noise, text

NAMES = pytest.mark.parametrize("name", ["calinski_harabasz", "davies_bouldin"])


@NAMES
@pytest.mark.parametrize(
    "X",
    [noise(300, 5), noise(300, 70, dtype=np.float32), text(300, 500)],
    ids=["dense", "float32", "csr"],
)
@pytest.mark.parametrize(
    "labels", [np.arange(300) % 7 - 1, np.array(list("abc") * 100), np.arange(300).clip(0, 40)]
)
def test_the_scores_are_scikit_learns(name, X, labels):
    ours, theirs = (getattr(module, f"{name}_score") for module in (fleetmeans, metrics))
    assert ours(X, labels) == pytest.approx(theirs(naive.dense(X), labels), rel=1e-6)


@NAMES
@pytest.mark.parametrize("form", FORMS)
def test_an_offset_and_equal_rows(name, form):
    ours, (X, labels, _) = getattr(fleetmeans, f"{name}_score"), blobs()
    assert ours(form(X + 1e8), labels) == pytest.approx(ours(X, labels), rel=1e-6)
    assert ours(form(X * 0 + 1), labels) == getattr(metrics, f"{name}_score")(X * 0 + 1, labels)
    with pytest.raises(ValueError, match="Number of labels is 1"):
        ours(form(X), labels * 0)


@NAMES
@pytest.mark.parametrize("backend", ["pandas", "polars"])
def test_they_choose_k(name, backend):
    sweep = choose_k(X := blobs(d=8)[0], range(1, 8), criterion=name, n_init=3, random_state=0)
    frame = sweep.to_frame(backend)
    assert (sweep.best_k, list(frame.columns), list(frame["k"])) == (5, ["k", name], [*range(1, 8)])
    assert np.isnan(sweep.scores[0])
    assert frame[name][2] == pytest.approx(
        getattr(metrics, f"{name}_score")(X, sweep.models[3].labels_)
    )
    assert np.array_equal(sweep.plot().lines[0].get_ydata(), sweep.scores, equal_nan=True)


def test_a_sweep_of_silhouettes_is_a_frame_and_shows_a_finished_bar(capsys):
    sweep = choose_k(blobs()[0], [2, 3, 4], progress=True)
    assert sweep.to_frame().to_dict("list") == {
        "k": [2, 3, 4],
        "inertia": list(sweep.inertias),
        "silhouette": list(sweep.silhouettes),
    }
    assert "3/3" in capsys.readouterr().err.split("\r")[-1]


def test_a_hierarchy_is_swept_and_other_estimators_are_refused_by_name():
    sweep = choose_k(
        X := blobs(d=8)[0],
        [4, 5, 6],
        estimator=fleetmeans.AgglomerativeClustering(),
        random_state=0,
    )
    assert (sweep.best_k, sweep.elbow) == (5, None)
    with pytest.raises(ValueError, match="must have n_clusters"):
        choose_k(X, [2], estimator=fleetmeans.GaussianMixture())
    with pytest.raises(ValueError, match="KMedoids takes no sample_weight"):
        choose_k(X, [2], estimator=fleetmeans.KMedoids(), sample_weight=2)


@pytest.mark.parametrize("form", FORMS)
def test_clusters_without_spread_score_one_as_in_scikit_learn(form):
    X = form(np.repeat([[0.1, 0.2], [0.7, 0.3]], 7, axis=0))
    assert fleetmeans.calinski_harabasz_score(X, np.repeat([0, 1], 7)) == 1


@NAMES
def test_a_large_constant_column_changes_no_score(name):
    (X, labels, _), score = blobs(), getattr(fleetmeans, f"{name}_score")
    assert score(np.c_[X, np.full(len(X), 1.7e15)], labels) == pytest.approx(score(X, labels))
    with pytest.raises(ValueError, match="None"):
        score(X[:4], ["a", "a", "b", None])
