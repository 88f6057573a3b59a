"""Columns of vectors and tensors are ordinary input. Absent libraries are skipped."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fleetmeans as fm
from fleetmeans import plot
from fleetmeans._common.inputs import as_matrix
from tests.data.test_tables import CALLS, LABELS, X, model
from tests.sources.files import fixed_lists

ROWS = X.astype(np.float32)


def lists(rows, kind=pa.list_):
    column = fixed_lists(rows)
    return column.cast(kind(column.type.value_type))


def tensor(rows):
    return pytest.importorskip("torch").from_numpy(rows)


def dataset(column):
    return pytest.importorskip("datasets").Dataset(pa.table({"embedding": column}))


def in_pandas(column):
    return pd.Series(pd.arrays.ArrowExtensionArray(column))


#: What is read without a copy.
IN_PLACE = {
    "fixed lists": fixed_lists,
    "lists": lists,
    "large lists": lambda rows: lists(rows, pa.large_list),
    "slice": lambda rows: lists(np.vstack([-rows, rows, -rows]))[len(rows) : 2 * len(rows)],
    "tensor type": pa.FixedShapeTensorArray.from_numpy_ndarray,
    "table": lambda rows: pa.table({"embedding": lists(rows)}),
    "batch": lambda rows: pa.record_batch({"embedding": fixed_lists(rows)}),
    "pandas with Arrow": lambda rows: in_pandas(lists(rows)),
    "Polars arrays": lambda rows: pl.Series(fixed_lists(rows)),
    "Polars lists": lambda rows: pl.DataFrame({"embedding": lists(rows)}),
    "torch": tensor,
    "torch parameter": lambda rows: tensor(rows).requires_grad_(),
    "dataset's column": lambda rows: dataset(lists(rows))["embedding"],
    "dataset": lambda rows: dataset(fixed_lists(rows)),
}
FORMS = IN_PLACE | {
    "chunks": lambda rows: pa.chunked_array([lists(rows[:5]), lists(rows[:0]), lists(rows[5:])]),
    "pandas": lambda rows: pd.Series(list(rows)),
    "pandas frame": lambda rows: pd.DataFrame({"embedding": list(rows)}),
    "objects": lambda rows: pd.Series(list(rows)).to_numpy(),
    "reordered dataset": lambda rows: dataset(lists(rows[::-1])).select(range(15, -1, -1))[
        "embedding"
    ],
}
MORE_CALLS = {
    "KPrototypes": lambda X: fm.KPrototypes(2, random_state=0).fit(X, categorical=0).labels_,
    "nearest": lambda X: model().nearest(X, 2),
    "score": lambda X: model().score(X),
    "sample": lambda X: fm.KMeans(2, max_samples=9, random_state=0).fit(X).cluster_centers_,
    "list of chunks": lambda X: model().predict([X, X]),
    "own rows": lambda X: fm.describe_clusters(fm.DBSCAN(99).fit(X), X)["x1_median"],
    "features": lambda rows: fm.describe_clusters(model(), X, features=rows)["x1"],
    "sweep": lambda X: fm.choose_k(X, [2, 3], estimator=fm.KMedoids(), random_state=0).inertias,
    "silhouette_score": lambda X: fm.silhouette_score(X, LABELS, sample_size=9, random_state=0),
    "top_terms": lambda X: [len(one) for one in fm.top_terms(LABELS, ["a", "b"], X=X)],
    "profile": lambda X: len(plot.profile(model(), X).texts),
    "silhouettes": lambda X: len(plot.silhouettes(X, LABELS).collections),
    "saved start": lambda rows: resaved(
        fm.KMeans(16, init=rows).fit(np.arange(32.0).reshape(16, 2))
    ),
}
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def resaved(fitted):
    fm.save(fitted, "model.npz")
    return fm.load("model.npz").init


@pytest.mark.parametrize("name", CALLS | MORE_CALLS)
@pytest.mark.parametrize(
    "form",
    ["lists", "table", "pandas frame", "Polars lists", "torch parameter", "dataset's column"],
)
def test_every_call_gives_the_result_of_the_array(name, form, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call = (CALLS | MORE_CALLS)[name]
    np.testing.assert_equal(call(FORMS[form](ROWS)), call(ROWS))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.float16, np.float32),
        (np.float32, np.float32),
        (np.float64, np.float64),
        (np.int8, float),
    ],
)
def test_every_form_gives_centers_of_the_right_type(form, dtype, expected):
    if form == "torch parameter" and dtype == np.int8:
        pytest.skip("Integers have no gradients.")
    fitted = fm.KMeans(3, random_state=0).fit(FORMS[form](X.astype(dtype)))
    plain = fm.KMeans(3, random_state=0).fit(X.astype(expected))
    assert fitted.cluster_centers_.dtype == expected
    assert np.array_equal(fitted.cluster_centers_, plain.cluster_centers_)
    assert not hasattr(fitted, "feature_names_in_")


def test_bfloat16_gives_float32():
    rows = tensor(ROWS / 7).bfloat16()
    fitted, plain = (fm.KMeans(3, random_state=0).fit(one) for one in (rows, rows.float().numpy()))
    assert fitted.cluster_centers_.dtype == np.float32
    assert np.array_equal(fitted.cluster_centers_, plain.cluster_centers_)


@pytest.mark.parametrize("form", IN_PLACE)
def test_rows_in_one_piece_are_not_copied(form):
    column = IN_PLACE[form](ROWS)
    assert np.shares_memory(as_matrix(column), as_matrix(column))


@pytest.mark.parametrize(
    "form",
    [
        pa.array,
        lambda rows: pa.chunked_array([rows[:2], rows[2:]]),
        lambda rows: pl.Series(pa.array(rows)),
        pd.Series,
        lambda rows: pa.table({"embedding": rows}).to_pandas(),
        lambda rows: dataset(rows)["embedding"],
    ],
)
@pytest.mark.parametrize(
    ("at", "row", "cause"),
    [
        (7, None, "Row 7 of X is null"),
        (0, None, "Row 0 of X is null"),
        (7, [1.0, None], "Row 7 of X contains a null"),
        (7, [], "Row 7 of X has 0 values, but row 0 has 2"),
        (15, [1.0, 2.0, 3.0], "Row 15 of X has 3 values, but row 0 has 2"),
    ],
)
def test_a_null_or_another_length_is_refused_by_its_number(form, at, row, cause):
    rows = X.tolist()
    rows[at] = row
    with pytest.raises(ValueError, match=cause):
        fm.KMeans(2).fit(form(rows))


@pytest.mark.parametrize("form", [lambda column: column, pl.Series])
def test_a_null_among_fixed_lists_is_refused(form):
    column = pa.array([[1, 2], [3, 4], None], pa.list_(pa.float32(), 2))
    with pytest.raises(ValueError, match="Row 2 of X is null"):
        fm.KMeans(2).fit(form(column))


@pytest.mark.parametrize("frame", [pa.table, pl.DataFrame, pd.DataFrame])
def test_vectors_beside_other_columns_are_refused_with_the_remedy(frame):
    with pytest.raises(ValueError, match=r"'embedding'.*Pass a column of vectors alone"):
        fm.KMeans(2).fit(frame({"id": np.arange(16), "embedding": X.tolist()}))


def test_a_datasets_transform_is_applied():
    def negated(batch):
        return {"embedding": -np.array(batch["embedding"])}

    column = dataset(lists(X)).with_transform(negated)["embedding"]
    assert np.array_equal(as_matrix(column), -X)


def test_a_pandas_index_names_the_typical_rows():
    column = pd.Series(list(X), index=np.arange(16) + 100)
    assert min(fm.describe_clusters(model(), column)["typical_rows"][0]) >= 100


def test_a_tensor_on_another_device_is_refused():
    with pytest.raises(ValueError, match=r"on meta.*cpu\(\)"):
        fm.KMeans(2).fit(tensor(ROWS).to("meta"))


def test_a_dataset_of_several_columns_is_refused_by_name():
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"id": [1, 2], "embedding": [[0.0], [1.0]]})
    with pytest.raises(ValueError, match="column of vectors alone"):
        fm.KMeans(1).fit(rows)
