"""`label`, and the commands that work from files to files."""

import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import fleetmeans as fm
from fleetmeans import KMeans, Parquet
from fleetmeans.__main__ import main
from tests.samples import noise, text
from tests.sources.files import ESTIMATORS, Counted, fixed_lists, write_folder, write_rows

X = noise(1200, 5, dtype=np.float32)
MODEL = KMeans.from_centers(X[:6])
pytestmark = pytest.mark.usefixtures("small_pieces")


@pytest.fixture
def rows(tmp_path):
    return write_folder(tmp_path / "rows", X, row_group_size=150)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "made" / "out"


def label(rows, out, model=MODEL, keep=("id",)):
    fm.label(model, Parquet(rows, "embedding"), out, keep, progress=False)
    return pq.read_table(out)


def state_of(folder):
    return {file.name: (file.stat().st_mtime_ns, file.read_bytes()) for file in folder.iterdir()}


@pytest.mark.parametrize("name", sorted(ESTIMATORS.keys() - {"bounded"}))
def test_each_row_gets_its_label_and_the_distance_to_that_center(rows, out, name):
    model = ESTIMATORS[name]().fit(X)
    table = label(rows, out, model)
    assert table.column_names == ["id", "cluster", "distance"]
    assert np.array_equal(table["id"], np.arange(1200))
    assert np.array_equal(table["cluster"], model.labels_)
    expected = model.transform(X)[np.arange(1200), model.labels_]
    np.testing.assert_allclose(table["distance"], expected, rtol=1e-5, atol=1e-7)


def test_the_bar_counts_the_rows(rows, out, capsys):
    fm.label(MODEL, Parquet(rows, "embedding"), out)
    assert "1200/1200" in capsys.readouterr().err
    assert pq.read_table(out).column_names == ["cluster", "distance"]


def test_kept_columns_may_be_text_vectors_folders_and_of_several_types(tmp_path, out):
    for day, ids in ("007", pa.array([1, 2], pa.int32())), ("a b", pa.array([2**40, None])):
        folder = tmp_path / "rows" / f"day={day.replace(' ', '%20')}"
        folder.mkdir(parents=True)
        columns = {"id": ids, "note": ["=1+1", None], "embedding": fixed_lists(X[:2])}
        pq.write_table(pa.table(columns), folder / "rows.parquet")
    table = label(tmp_path / "rows", out, keep=["day", "note", "id", "embedding"])
    assert table.drop_columns(["cluster", "distance"]).to_pydict() == {
        "day": ["007", "007", "a b", "a b"],
        "note": ["=1+1", None] * 2,
        "id": [1, 2, 2**40, None],
        "embedding": X[:2].tolist() * 2,
    }


def test_the_order_of_a_list_is_kept_with_its_repeats(rows, out):
    files = [rows / f"{number}.parquet" for number in (2, 0, 2)]
    for _ in range(2):
        assert np.array_equal(label(files, out)["id"], np.r_[800:1200, 0:400, 800:1200])


def test_sparse_chunks_are_labeled_and_resumed(out):
    matrix = text(1200, 900)
    model = KMeans(6, metric="cosine", random_state=0).fit(matrix)
    fm.label(model, Counted(matrix[:401], [400]), out, progress=False)
    before = state_of(out)
    fm.label(model, Counted(matrix), out, progress=False)
    assert before.items() < state_of(out).items()
    assert np.array_equal(pq.read_table(out)["distance"], model.nearest(matrix)[1][:, 0])
    with pytest.raises(ValueError, match="chunk 0 has changed"):
        fm.label(model, Counted(matrix[::-1]), out, progress=False)


def test_a_second_run_adds_only_new_files_also_with_a_loaded_model(rows, out, tmp_path):
    label(rows, out)
    (out / "notes.txt").write_text("mine")
    before = state_of(out)
    write_rows(rows / "00.parquet", X[:9], first_id=1200)
    fm.save(MODEL, tmp_path / "model")
    fm.label(fm.load(tmp_path / "model"), Parquet(rows, "embedding"), out, "id", progress=False)
    assert before.items() < state_of(out).items()
    assert np.array_equal(pq.read_table(sorted(out.glob("*.parquet")))["id"], np.arange(1209))


@pytest.mark.parametrize(
    ("again", "cause"),
    [
        (lambda rows, out: label(rows, out, KMeans.from_centers(X[1:7])), "another model"),
        (
            lambda rows, out: label(rows, out, KMeans.from_centers(X[:6], metric="cosine")),
            "another",
        ),
        (lambda rows, out: label(rows, out, keep=[]), "other columns"),
        (lambda rows, out: label(rows / "0.parquet", out), r"1\.parquet, which is not in this"),
        (lambda rows, out: label(write_folder(rows, -X), out), r"0\.parquet has changed.*Delete"),
    ],
)
def test_earlier_labels_are_never_overwritten_or_mixed(rows, out, again, cause):
    label(rows, out)
    before = state_of(out)
    with pytest.raises(ValueError, match=cause):
        again(rows, out)
    assert state_of(out) == before


def test_the_users_files_are_left_alone(rows, out):
    write_rows(out / "mine.parquet", X)
    before = state_of(out), state_of(rows)
    refused = {
        out: r"mine\.parquet was not written by label",
        out / "mine.parquet": "is a file",
        rows: "within the source",
        rows / "labels": "within the source",
    }
    for folder, cause in refused.items():
        with pytest.raises(ValueError, match=cause):
            label(rows, folder)
    assert (state_of(out), state_of(rows)) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": ["name"]}, r"0\.parquet has no column 'name'"),
        ({"keep": ["cluster"]}, "other than"),
        ({"keep": ["id", "id"]}, "different names"),
        ({"model": KMeans()}, "not fitted"),
        ({"model": fm.DBSCAN()}, "takes a K-Means estimator"),
        ({"model": fm.KMeansConstrained(2, 1, n_init=1).fit(X[:9])}, "depends on all rows"),
    ],
)
def test_a_bad_call_writes_nothing(rows, out, options, cause):
    with pytest.raises(ValueError, match=cause):
        label(rows, out, **options)
    assert not out.exists()


def run_label(rows, out, preparation):
    """Label in a process of its own, in pieces of 50 rows, after the statements `preparation`."""
    program = f"""
import os, resource, signal
import fleetmeans as fm
from fleetmeans._storage import labeling

source = fm.Parquet({str(rows)!r}, "embedding")
model = fm.KMeans.from_centers(next(iter(source))[:6])
fm.engine.tuning.PIECE_BYTES = 1000
{preparation}
fm.label(model, source, {str(out)!r}, ["id"], progress=False)
"""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, check=False)


KILL_IN_THE_SECOND_FILE = """
work, calls = labeling._labels_and_distances, iter(range(12))
def dying(*args):
    if next(calls, None) is None:
        os.kill(os.getpid(), signal.SIGKILL)
    return work(*args)
labeling._labels_and_distances = dying
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It needs signals and limits.")
def test_a_killed_run_leaves_whole_files_and_is_resumed(rows, out, tmp_path):
    assert run_label(rows, out, KILL_IN_THE_SECOND_FILE).returncode == -signal.SIGKILL
    assert np.array_equal(pq.read_table(out)["id"], np.arange(400))
    assert len(list(out.iterdir())) == 2
    assert label(rows, out).equals(label(rows, tmp_path / "at once"))
    assert len(list(out.iterdir())) == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It needs signals and limits.")
def test_a_write_that_finds_no_room_leaves_no_half_of_a_file(rows, out):
    write_rows(rows / "3.parquet", np.tile(X, (5, 1)))
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))"
    done = run_label(rows, out, limit)
    assert "part-000003" in done.stderr and "File too large" in done.stderr
    assert len(list(out.iterdir())) == 3
    assert len(pq.read_table(out)) == 1200


def command(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["fleetmeans", *map(str, words)])
    main()


def test_the_commands_do_the_same(rows, out, tmp_path, monkeypatch):
    common = rows, "--columns", "embedding", "--model", tmp_path / "model.npz"
    options = "-k", 6, "--metric", "cosine", "--max-samples", 300, "--random-state", 0
    command(monkeypatch, "fit", *common, *options)
    command(monkeypatch, "label", *common, "--output", out, "--keep", "id", "--quiet")
    model = KMeans(6, metric="cosine", max_samples=300, random_state=0).fit(X)
    assert pq.read_table(out).equals(label(rows, tmp_path / "by hand", model))
    with pytest.raises(SystemExit, match=r"error: .*model\.npz exists already"):
        command(monkeypatch, "fit", *common, *options)
    with pytest.raises(SystemExit, match=r"error: .*no column 'name'"):
        command(monkeypatch, "label", *common, "--output", out, "--keep", "name", "--quiet")


def test_a_kept_column_cannot_change_its_type_within_a_folder(tmp_path, out):
    def write(name, notes):
        pq.write_table(pa.table({"note": notes, "embedding": fixed_lists(X[:2])}), folder / name)

    folder = tmp_path / "notes"
    folder.mkdir()
    write("0.parquet", pa.nulls(2))
    label(folder, out, keep=["note"])
    write("1.parquet", ["a", "b"])
    with pytest.raises(ValueError, match=r"'note' now needs the type string, but .*part-000000"):
        label(folder, out, keep=["note"])
    assert len(pq.read_table(out)) == 2
    assert label(folder, tmp_path / "anew", keep=["note"])["note"].to_pylist()[1:3] == [None, "a"]


def test_a_kept_value_is_never_rounded(tmp_path, out):
    for name, ids in ("a", [2**60 + 1, 0]), ("b", [0.5, 1.0]):
        table = pa.table({"id": ids, "embedding": fixed_lists(X[:2])})
        pq.write_table(table, tmp_path / f"{name}.parquet")
    with pytest.raises(ValueError, match=r"value in .*a\.parquet that its type"):
        label([tmp_path / "a.parquet", tmp_path / "b.parquet"], out)


def test_paths_that_are_no_source_name_the_cause(rows):
    with pytest.raises(FileNotFoundError, match=r"no file or folder .*not expanded"):
        Parquet(rows / "*.parquet", "embedding")
    for path in rows, str(rows), pyarrow.dataset.dataset(rows):
        with pytest.raises(ValueError, match=r"pass fleetmeans\.Parquet"):
            KMeans(2).fit(path)
