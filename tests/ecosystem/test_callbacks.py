"""scikit-learn's callbacks, and the bar in a notebook."""

import numpy as np
import pytest
import tqdm.auto
import tqdm.notebook
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fleetmeans as fm
from tests.samples import ESTIMATORS, noise

callback = pytest.importorskip("sklearn.callback")
X = noise(400, 3)


class Recorder:
    def __init__(self, stop_at=None):
        self.events, self.models, self.stop_at = [], [], stop_at

    def setup(self, estimator, context):
        self.events.append("setup")

    def teardown(self, estimator, context):
        self.events.append("teardown")

    def on_fit_task_begin(self, estimator, context):
        self.events.append(context.task_name)

    def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
        self.events.append(f"/{context.task_name}")
        if context.task_name == "iteration":
            self.models.append(fitted_estimator)
        return len(self.models) == self.stop_at


@pytest.mark.parametrize(
    "kind",
    [
        *ESTIMATORS,
        fm.HierarchicalKMeans,
        fm.KMeansConstrained,
        fm.GaussianMixture,
        fm.DBSCAN,
        fm.KMedoids,
    ],
)
def test_tasks_nest_and_change_no_result(kind):
    options = {"random_state": 0} if hasattr(kind(), "random_state") else {}
    labels = kind(**options).set_callbacks(recorder := Recorder()).fit_predict(X)
    assert np.array_equal(labels, kind(**options).fit_predict(X))
    first, *tasks, last = recorder.events
    assert (first, tasks[0], last) == ("setup", "fit", "teardown")
    running = []
    for event in tasks:
        if event.startswith("/"):
            assert running.pop() == event[1:]
        else:
            running.append(event)
    assert not running


@pytest.mark.parametrize("kind", ESTIMATORS[:2])
def test_a_callback_sees_the_model_so_far_and_may_end_the_fit(kind):
    model = kind(6, random_state=0).set_callbacks(recorder := Recorder(stop_at=2)).fit(X)
    assert len(recorder.models) == len(model.history_["inertia"]) == 2
    assert np.array_equal(recorder.models[-1].predict(X), model.labels_)


def test_it_is_torn_down_after_a_refusal():
    with pytest.raises(ValueError, match="n_samples"):
        fm.KMeans(500).set_callbacks(recorder := Recorder()).fit(X)
    assert recorder.events[-1] == "teardown"


def test_scikit_learns_own_callbacks(capsys):
    monitor = callback.ScoringMonitor(scoring="adjusted_rand_score")
    final = fm.KMeans(4, tol=0, random_state=0).fit_predict(StandardScaler().fit_transform(X))
    model = fm.KMeans(4, tol=0, random_state=0).set_callbacks(monitor)
    make_pipeline(StandardScaler(), model).set_callbacks(callback.ProgressBar()).fit(X, final)
    scores = [
        one["adjusted_rand_score"]
        for one in monitor.get_logs().data
        if one["task_name"] == "iteration"
    ]
    assert len(scores) == model.n_iter_
    assert scores[0] < scores[-1] == 1
    assert "100%" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_in_a_notebook_a_finished_fit_shows_a_finished_bar(kind, monkeypatch):
    bars = []
    monkeypatch.setattr(tqdm.auto, "tqdm", lambda: bars.append(tqdm.notebook.tqdm()) or bars[-1])
    kind(4, progress=True, random_state=0).fit(X)
    widget = bars[0].container.children[1]
    assert (widget.bar_style, widget.value) == ("success", widget.max)
