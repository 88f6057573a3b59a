"""A source is read once, and gives the bits of the same rows in memory."""

import os
import subprocess
import sys
import tempfile
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

import fleetmeans as fm
from fleetmeans import Chunks, KMeans, MiniBatchKMeans
from fleetmeans._kmeans import training
from fleetmeans._sources import spool
from fleetmeans.engine.forcing import forced
from tests.forms import halves
from tests.samples import noise, text
from tests.sources.files import ESTIMATORS, Counted, assert_same_bits, write_rows

X = noise(1200, 5)
ROWS = {"float64": X, "float32": X.astype(np.float32), "csr": text(1200, 900)}
every_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)
every_kind_of_rows = pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="It needs Linux's limits and /proc.")


@every_estimator
@every_kind_of_rows
@pytest.mark.parametrize("place", ["memory", "file"])
def test_a_fit_reads_once_and_gives_the_bits_of_memory(make, rows, place, request):
    request.getfixturevalue("no_temporary_folder" if place == "memory" else "no_memory_for_rows")
    source = Counted(rows)
    assert_same_bits(make().fit(source), make().fit(rows))
    assert source.reads == 1


@every_estimator
@every_kind_of_rows
def test_each_prediction_reads_once_and_gives_the_bits_of_memory(make, rows):
    model = make().fit(rows)
    weights = np.arange(1200) % 3
    calls = [
        model.predict,
        model.transform,
        lambda X: model.nearest(X, 2),
        lambda X: model.score(X, sample_weight=weights),
        lambda X: list(fm.describe_clusters(model, X, sample_weight=weights).values()),
    ]
    for call in calls:
        source = Counted(rows)
        np.testing.assert_equal(call(source), call(rows))
        assert source.reads == 1


def test_weights_and_zero_rows_count_as_in_memory():
    rows = X * (np.arange(1200) % 7 > 0)[:, None]
    weights = np.arange(1200) % 4 * (np.arange(1200) > 400)
    model, expected = (
        KMeans(6, metric="cosine", random_state=0).fit(one, sample_weight=weights)
        for one in (Counted(rows), rows)
    )
    assert_same_bits(model, expected)
    assert model.score(Counted(rows), sample_weight=weights) == pytest.approx(-model.inertia_)


@pytest.mark.parametrize("max_memory", [None, 0, 30_000])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_chunks_of_several_types_are_their_concatenation(max_memory, form):
    chunks = [X[:300].round().astype(np.int8), X[300:800].astype(np.float32), X[800:]]
    model = KMeans(6, max_memory=max_memory, random_state=0)
    expected = KMeans(6, random_state=0).fit(form(np.concatenate(chunks)))
    assert_same_bits(model.fit(list(map(form, chunks))), expected)


def test_a_loader_may_reuse_its_buffer():
    buffer = np.empty((400, 5))

    def load(first):
        buffer[:] = X[first : first + 400]
        return buffer

    for options in {}, {"max_samples": 500}:
        model = KMeans(6, random_state=0, **options).fit(Chunks([0, 400, 800], load))
        assert_same_bits(model, KMeans(6, random_state=0, **options).fit(X))


def test_sparse_chunks_with_duplicates_or_no_entries():
    rows = np.abs(noise(16, 4))
    model = KMeans(2, max_memory=0, random_state=0).fit([halves(rows), sparse.csr_array((3, 4))])
    expected = KMeans(2, random_state=0).fit(np.vstack([rows, np.zeros((3, 4))]))
    assert np.array_equal(model.labels_, expected.labels_)
    assert KMeans(1, max_memory=0).fit([sparse.csr_array((3, 4))] * 2).inertia_ == 0


def test_rows_stay_in_memory_up_to_max_memory_exactly(monkeypatch):
    made = []
    make = tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(1) or make())
    KMeans(6, max_memory=X.nbytes).fit(Counted(X))
    assert not made
    KMeans(6, max_memory=X.nbytes - 1).fit(Counted(X))
    assert made == [1]


@on_linux
def test_the_temporary_file_is_private_has_no_name_and_is_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def open_files():
        links = [entry.path for entry in os.scandir("/proc/self/fd")]
        return [one for one in links if os.path.realpath(one).startswith(f"{tmp_path}/")]

    seen = []

    def look(_):
        seen.extend((os.stat(one).st_mode & 0o777, os.stat(one).st_nlink) for one in open_files())
        return True

    KMeans(6, max_memory=0, callback=look).fit(Counted(X))
    assert seen == [(0o600, 0)]
    with pytest.raises(ValueError, match="NaN"):
        KMeans(6, max_memory=0).fit([X, X * np.nan])
    assert not open_files()
    assert not [one for one in psutil.Process().memory_maps() if str(tmp_path) in one.path]


@pytest.mark.parametrize("options", [{"max_memory": 0}, {"max_samples": 500}])
def test_one_chunk_is_held_at_a_time(options):
    loaded = []

    def load(at):
        assert not any(chunk() is not None for chunk in loaded)
        loaded.append(weakref.ref(chunk := noise(2000, 100, at)))
        return chunk

    model = KMeans(5, init="random", n_init=1, max_iter=2, random_state=0, **options)
    model.fit(Chunks(range(2), load))
    tracemalloc.start()
    model.fit(Chunks(range(40), load))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * 2000 * 100 * 8 + 32 * 80_000


@pytest.mark.parametrize("name", ["KMeans", "bounded"])
def test_a_large_source_is_seeded_in_a_few_passes(name, monkeypatch):
    make = ESTIMATORS[name]
    monkeypatch.setattr(training, "LARGE_SOURCE_BYTES", X.nbytes - 1)
    model = make().fit(Counted(X))
    assert_same_bits(model, make(init="k-means||").fit(X))
    assert not np.array_equal(model.cluster_centers_, make().fit(X).cluster_centers_)
    assert model.init == "k-means++"


def test_a_file_beyond_the_memory_is_read_in_order(monkeypatch):
    monkeypatch.setattr(training, "resident_room", lambda: 0)
    rows = noise(6000, 40)
    model = KMeans(40, algorithm="elkan", max_iter=30, max_memory=1_500_000, random_state=0)
    with forced(without=["head"]):
        assert not model.fit(Counted(rows)).history_["skipped"].any()
        assert_same_bits(model, expected := fm.KMeans(**model.get_params()).fit(rows))
    assert expected.history_["skipped"].any()


def test_a_disk_that_fills_up_midway_makes_kmeans_read_again(monkeypatch, caplog):
    room = iter([True, True, False])

    def check(_):
        if not next(room):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(spool, "check_disk_room", check)
    source = Counted(X)
    model = KMeans(6, init=X[:6], max_memory=0).fit(source)
    assert np.array_equal(model.labels_, KMeans(6, init=X[:6]).fit(X).labels_)
    assert source.reads > model.n_iter_
    assert "No space left on device" in caplog.text


def test_a_disk_is_not_filled_to_the_brim():
    spool.check_disk_room(0)
    with pytest.raises(OSError, match="MB are free"):
        spool.check_disk_room(psutil.disk_usage(tempfile.gettempdir()).free - 1000)


def test_without_room_other_estimators_name_the_remedies(no_temporary_folder, no_memory_for_rows):
    with pytest.raises(OSError, match=r"absent has no room.*TMPDIR.*max_samples"):
        MiniBatchKMeans(6).fit(Counted(X))


def test_a_loaders_own_failure_is_not_taken_for_a_full_disk(tmp_path):
    with pytest.raises(FileNotFoundError):
        KMeans(2, max_memory=0).fit(Chunks([tmp_path / "absent.npy"], np.load))


def test_a_list_of_frames_is_a_source_and_brings_its_names():
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = KMeans(3, init=X[:3]).fit([frame[:500], frame[500:]])
    assert model.feature_names_in_.tolist() == list("abcde")
    assert np.array_equal(model.predict([frame[:9], frame[:0], frame[9:]]), model.labels_)
    assert "e_median" in fm.describe_clusters(model, [frame])
    with pytest.raises(ValueError, match=r"Chunk 1.*feature names"):
        model.fit([frame, frame[list("bacde")]])
    with pytest.raises(ValueError, match="columns of init in another order"):
        KMeans.from_centers(model).fit([frame[list("bacde")]])


def test_predictions_for_no_rows_are_empty():
    model = KMeans(3).fit(X)
    source = Chunks([], np.load)
    assert model.predict(source).shape == (0,)
    assert model.transform(source).shape == (0, 3)
    assert [one.shape for one in model.nearest(source, 2)] == [(0, 2), (0, 2)]


@pytest.mark.parametrize(
    ("call", "source", "cause"),
    [
        (KMeans(2).fit, (X for _ in range(2)), "partial_fit"),
        (MiniBatchKMeans(2).fit, iter([X]), "partial_fit"),
        (MiniBatchKMeans(2).partial_fit, Counted(X), "one chunk at a time"),
        (fm.DBSCAN().fit, Counted(X), "only the K-Means estimators"),
        (KMeans(2).fit, Chunks([], np.load), "no rows"),
        (KMeans(2).fit, [X, X[:, :4]], "Chunk 1.*4 features"),
        (KMeans(2).fit, [X, sparse.csr_array(X)], "all dense or all sparse"),
        (KMeans(2).fit, [X, X * np.nan], "chunk 1.*NaN"),
        (lambda X: KMeans(2).fit(X, sample_weight=np.ones(7)), [X], r"sample_weight.*\(7,\)"),
    ],
)
def test_a_bad_source_names_the_cause(call, source, cause):
    with pytest.raises(ValueError, match=cause):
        call(source)


def test_a_loader_that_raises_stop_iteration_drops_no_chunk():
    rows = iter(np.split(noise(40, 2), 2))
    source = Chunks(range(3), lambda _: next(rows))
    with pytest.raises(RuntimeError, match="StopIteration"):
        KMeans.from_centers(noise(2, 2)).predict(source)
    with pytest.raises(RuntimeError, match="StopIteration"):
        KMeans(2).fit(Chunks(range(3), lambda at: next(iter([noise(20, 2)] * (at < 2)))))


LIMITED_FIT = """
import resource, sys
import psutil
import fleetmeans as fm

source = fm.Parquet([sys.argv[1]] * 24, "embedding")
first = next(iter(source))
model = fm.KMeans(4, init=first[:4].copy(), max_iter=2)
model.fit(first)
limit = psutil.Process().memory_info().data + 1_200_000_000 // 3
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
labels = model.fit(source).labels_.reshape(24, -1)
assert (labels == model.predict(fm.Parquet(sys.argv[1], "embedding"))).all()
"""


@on_linux
@pytest.mark.slow
def test_a_fit_of_three_times_what_the_process_may_still_allocate(tmp_path):
    rows = noise(50_000, 250, dtype=np.float32)
    write_rows(tmp_path / "rows.parquet", rows, compression="none", use_dictionary=False)
    command = [sys.executable, "-c", LIMITED_FIT, tmp_path / "rows.parquet"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
