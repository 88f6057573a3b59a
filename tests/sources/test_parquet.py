"""Parquet files as a source, and the errors for bad ones."""

import os
import pickle
import subprocess
import sys
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import fleetmeans as fm
from fleetmeans import KMeans, Parquet
from fleetmeans._sources.read_ahead import read_ahead
from tests.samples import noise
from tests.sources.files import assert_same_bits, fixed_lists, write_folder, write_rows

X = noise(1200, 5, dtype=np.float32)
pytestmark = pytest.mark.usefixtures("small_pieces")


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "rows", X, row_group_size=150)


def rows_of(source):
    return np.concatenate(list(source))


def write(path, **columns):
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("options", [{}, {"max_memory": 0}, {"max_samples": 300}])
def test_a_fit_gives_the_bits_of_memory(folder, options):
    source = Parquet(folder, "embedding")
    model = KMeans(6, random_state=0, **options).fit(source)
    assert_same_bits(model, KMeans(6, random_state=0, **options).fit(X))
    assert np.array_equal(model.fit_transform(source), model.transform(X))
    assert np.array_equal(model.predictor()(source), model.labels_)


def test_paths_in_every_form(folder):
    files = sorted(folder.iterdir())
    memory = fsspec.filesystem("memory")
    memory.put(str(folder), f"/{folder.parent.name}", recursive=True)
    sources = [
        Parquet(str(folder), "embedding"),
        Parquet(folder.as_uri(), ["embedding"]),
        Parquet(iter(files), "embedding"),
        Parquet(
            "rows",
            "embedding",
            pa.fs.SubTreeFileSystem(str(folder.parent), pa.fs.LocalFileSystem()),
        ),
        Parquet(f"/{folder.parent.name}", "embedding", filesystem=memory),
        pickle.loads(pickle.dumps(Parquet(folder, "embedding"))),
    ]
    for source in sources:
        assert np.array_equal(rows_of(source), X)
        assert (source.n_rows, len(source.files)) == (1200, 3)
    assert np.array_equal(rows_of(Parquet([files[2], folder], "embedding")), np.r_[X[800:], X])
    assert np.array_equal(rows_of(Parquet(files[0], "embedding")), X[:400])


def test_subfolders_count_and_empty_and_hidden_files_do_not(folder):
    write_rows(folder / "day=2" / "more.parquet", X[:7])
    write_rows(folder / "_temporary" / "more.parquet", X[:7])
    write(folder / "00.parquet", other=pa.array([], pa.string()))
    (folder / "01.parquet").touch()
    (folder / "_SUCCESS").write_text("done")
    assert np.array_equal(rows_of(Parquet(folder, "embedding")), np.r_[X, X[:7]])


def test_empty_row_groups_are_skipped(tmp_path):
    table = pa.table({"embedding": fixed_lists(X)})
    with pq.ParquetWriter(tmp_path / "rows.parquet", table.schema) as writer:
        for part in table[:0], table[:500], table[:0], table[500:], table[:0]:
            writer.write_table(part)
    assert np.array_equal(rows_of(Parquet(tmp_path, "embedding")), X)


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ([np.float16, np.float16, np.float16], np.float32),
        ([np.float32, np.float16, np.int8], np.float32),
        ([np.float16, np.float32, np.float64], np.float64),
        ([np.int8, np.int8, np.int8], np.int8),
    ],
)
def test_files_may_differ_in_their_numbers_and_their_lists(tmp_path, types, expected):
    parts = [rows.astype(dtype) for rows, dtype in zip(np.split(X, 3), types, strict=True)]
    for number, rows in enumerate(parts):
        column = fixed_lists(rows)
        kind = [pa.list_, pa.large_list, lambda values: pa.list_(values, 5)][number]
        write(tmp_path / f"{number}.parquet", embedding=column.cast(kind(column.type.value_type)))
    pieces = list(Parquet(tmp_path, "embedding"))
    assert {piece.dtype for piece in pieces} == {np.dtype(expected)}
    assert np.array_equal(np.concatenate(pieces), np.concatenate(parts))


def test_columns_of_numbers_are_taken_by_name(tmp_path):
    write(tmp_path / "0.parquet", a=X[:600, 0], b=X[:600, 1], note=["x"] * 600)
    write(tmp_path / "1.parquet", b=X[600:, 1], a=X[600:, 0])
    source = Parquet(tmp_path, ["b", "a"])
    model = KMeans(3, random_state=0).fit(source)
    assert_same_bits(model, KMeans(3, random_state=0).fit(X[:, [1, 0]]))
    assert model.feature_names_in_.tolist() == ["b", "a"]
    described = fm.describe_clusters(model, source, features=Parquet(tmp_path, "a"))
    assert described["a_overall"][0] == pytest.approx(X[:, 0].mean(), abs=1e-6)
    with pytest.raises(ValueError, match=r"0\.parquet.*feature names"):
        model.predict(Parquet(tmp_path, ["a", "b"]))


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def damage(path):
    contents = bytearray(path.read_bytes())
    start = pq.read_metadata(path).row_group(1).column(1).dictionary_page_offset
    contents[start : start + 40] = bytes(40)
    path.write_bytes(contents)


def with_row_70(row):
    rows = X[:100].tolist()
    rows[70] = row
    return lambda path: write(path, embedding=rows)


SPOILERS = {
    "cut": (cut, "cut, damaged or no Parquet file"),
    "damaged": (damage, "cut, damaged or no Parquet file"),
    "text": (lambda path: path.write_text("id,embedding"), "cut, damaged or no Parquet file"),
    "no column": (lambda path: write(path, vector=[[1.0]]), r"no column 'embedding'.*'vector'"),
    "numbers": (lambda path: write(path, embedding=[1.0]), "must be lists of numbers.*double"),
    "words": (lambda path: write(path, embedding=[["a"]]), "must be lists of numbers.*string"),
    "width": (lambda path: write_rows(path, X[:, :4]), r"vectors of 4 values.*0\.parquet has 5"),
    "null": (with_row_70(None), "Row 70 of .* is null"),
    "null value": (with_row_70([1, 2, None, 4, 5]), "Row 70 of .* contains a null"),
    "short": (with_row_70([1.0]), "Row 70 of .* has 1 values"),
    "NaN": (with_row_70([np.nan] * 5), "contains NaN"),
}


@pytest.mark.parametrize("fault", SPOILERS)
@pytest.mark.parametrize("call", ["fit", "predict", "label"])
def test_a_bad_file_is_named_with_the_cause(folder, fault, call):
    spoil, cause = SPOILERS[fault]
    spoil(folder / "1.parquet")
    model = KMeans.from_centers(X[:3])
    calls = {"label": lambda source: fm.label(model, source, folder.parent / "out", progress=False)}
    with pytest.raises(ValueError, match=cause) as caught:
        (calls.get(call) or getattr(model, call))(Parquet(folder, "embedding"))
    assert f"{folder.as_posix()}/1.parquet" in str(caught.value)
    assert not [one for one in threading.enumerate() if one.name == "fleetmeans reader"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [([1.0, None], "Row 1 of .* is null in column 'b'"), (["x", "y"], "'b' of .* must be numbers")],
)
def test_a_bad_column_of_numbers_is_named(tmp_path, column, cause):
    write(tmp_path / "0.parquet", a=[1, 2], b=column)
    with pytest.raises(ValueError, match=cause):
        KMeans(1).fit(Parquet(tmp_path, ["a", "b"]))


def same_size_and_time(path):
    before = path.stat()
    write_rows(path, X[:400] + 1, compression="none", use_dictionary=False)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("change", [os.remove, cut, same_size_and_time])
def test_a_file_that_changes_between_reads_is_named(tmp_path, change):
    write_folder(tmp_path, X, compression="none", use_dictionary=False)

    def spoil(_):
        change(tmp_path / "1.parquet")
        return True

    with pytest.raises(ValueError, match=r"1\.parquet has been changed or removed"):
        KMeans(3, max_samples=100, callback=spoil).fit(Parquet(tmp_path, "embedding"))


def test_no_files_and_no_rows(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Parquet(tmp_path / "absent", "embedding")
    with pytest.raises(ValueError, match="no file"):
        Parquet(tmp_path, "embedding")
    (tmp_path / "empty.parquet").touch()
    with pytest.raises(ValueError, match="no rows"):
        KMeans(2).fit(Parquet(tmp_path, "embedding"))


@pytest.mark.parametrize("columns", [[], ["id", "id"], [0]])
def test_columns_must_be_names(folder, columns):
    with pytest.raises(ValueError, match="columns must be"):
        Parquet(folder, columns)


def test_the_next_items_are_read_while_one_is_held_but_only_so_many():
    read = threading.Semaphore(0)

    def numbers(first):
        for number in range(first, first + 50):
            read.release()
            yield number

    items = read_ahead(map(numbers, [0, 50, 100]), threads=2, depth=3)
    assert next(items) == 0
    assert all(read.acquire(timeout=60) for _ in range(1 + 2 * 3))
    assert not read.acquire(timeout=0.05)
    assert list(items) == list(range(1, 150))


def test_files_are_read_where_no_thread_can_start(folder, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert np.array_equal(rows_of(Parquet(folder, "embedding")), X)


@pytest.mark.slow
def test_a_program_ends_with_a_source_half_read_and_imports_need_no_pyarrow(folder):
    program = f"""
import sys
sys.modules["pyarrow"] = None
from fleetmeans import *
del sys.modules["pyarrow"]
pieces = iter(Parquet([{str(folder)!r}] * 20, "embedding"))
next(pieces)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
