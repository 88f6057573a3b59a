"""Each example runs, and gives the results that are published for its data."""

import json
import lzma

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from examples import (
    blobs,
    colors,
    families,
    ivf_pq,
    on_disk,
    patients,
    segments,
    serving,
    text_folder,
    text_topics,
)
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
    agreement, table = families.main()
    solved = {pair for pair, score in agreement.items() if score > 0.9}
    assert {name for shape, name in solved if shape == "blobs"} == {name for _, name in agreement}
    assert ("stretched", "GaussianMixture") in solved
    assert {name for shape, name in solved if shape in ("moons", "circles")} == {"DBSCAN"}
    assert table["size"].tolist() == [50] * 4


def test_text_folder(tmp_path):
    rng = np.random.default_rng(0)
    topics = ["moon orbit rocket", "bat pitch inning", "oven flour salt"]
    for at in range(300):
        words = [*rng.choice(topics[at // 100].split(), 4), *["said", "today"] * 5, f"rare{at}"]
        (tmp_path / f"{at:03}.txt").write_text(" ".join(words))
    labels, names = text_folder.main(tmp_path, 3, chunk_files=70)
    assert naive.same_partition(list(labels.values()), np.arange(300) // 100)
    assert sorted(sorted(words[:3]) for words in names) == sorted(
        sorted(one.split()) for one in topics
    )


def test_ivf_pq():
    rows = ivf_pq.photo_patches(5500)
    ours, theirs = ivf_pq.main(rows[:5000], rows[5000:], lists=256, subspaces=4)
    assert ours > max(theirs - 0.05, 0.4)


def test_segments(tmp_path):
    history = tmp_path / "history.parquet"
    next_week = tmp_path / "next.parquet"
    segments.write_customers(history, 900, seed=0)
    segments.write_customers(next_week, 90, seed=1)
    table, labels = segments.main(history, next_week)
    assert table.sort_values("spend")["channel"].tolist() == ["app", "shop", "web"]
    assert table["typical_rows"][0][0].startswith("c0-")
    assert adjusted_rand_score(np.arange(90) % 3, labels) > 0.85
