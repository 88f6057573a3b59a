"""Each example runs, and gives the results that are published for its data."""

import json
import lzma

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from examples import blobs, colors, families, on_disk, patients, serving, text_topics
from fleetmeans import __main__ as command_line
from tests import naive
from tests.samples import shared_data


def test_blobs():
    sweep, poor = blobs.main()
    assert round(sweep.models[4].inertia_, 2) == 454.38
    assert round(poor.inertia_, 1) == 746.6
    assert sweep.best_k == sweep.elbow == 4


def test_patients():
    sweep, outcomes = patients.main(shared_data("diabetes.csv"))
    assert sweep.silhouettes.round(3).tolist() == [0.264, 0.299, 0.285, 0.240, 0.236]
    assert sorted(outcomes.to_numpy().tolist()) == [[144, 185], [356, 83]]


def test_text_topics():
    with lzma.open(shared_data("20newsgroups.jsonl.xz"), "rt") as lines:
        posts = [
            post
            for post in map(json.loads, lines)
            if post["split"] == "train" and post["label"] in text_topics.GROUPS
        ]
    assert len(posts) == 1774
    model, topics, assigned = text_topics.main([post["text"] for post in posts])
    assert adjusted_rand_score([post["label"] for post in posts], model.labels_) > 0.85
    for word, cluster in zip(["space", "graphic", "game"], assigned, strict=True):
        assert word in topics[cluster]


def test_colors():
    photo, quantized = colors.main()
    assert len(np.unique(quantized.reshape(-1, 3), axis=0)) == 16
    assert np.abs(photo - quantized).mean() < 0.04


def test_on_disk(tmp_path):
    model, truth = on_disk.main(tmp_path)
    assert naive.same_partition(model.labels_, truth)


def test_serving(tmp_path):
    assert np.array_equal(*serving.main(tmp_path))


@pytest.mark.parametrize(
    ("words", "expected"),
    [([], "times as fast"), (["info", "--shape", "9", "2", "3"], "k=3: scan direct")],
)
def test_command_line(words, expected, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["fleetmeans", *words])
    command_line.main()
    assert expected in capsys.readouterr().out


def test_families():
    agreement, segments = families.main()
    solved = {pair for pair, score in agreement.items() if score > 0.9}
    assert {name for shape, name in solved if shape == "blobs"} == {name for _, name in agreement}
    assert ("stretched", "GaussianMixture") in solved
    assert {name for shape, name in solved if shape in ("moons", "circles")} == {"DBSCAN"}
    assert segments["size"].tolist() == [50] * 4
