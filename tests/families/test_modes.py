import datetime
import itertools
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.pipeline import make_pipeline

from fleetmeans import KModes, KPrototypes, choose_k, describe_clusters, load, plot, save
from tests import naive

RNG = np.random.default_rng(0)
TRUTH = np.arange(600) % 4
#: Each value is its group's in four cases of five.
CODES = np.where(
    RNG.random((600, 12)) < 0.8,
    (TRUTH[:, None] + np.arange(12)) % 5,
    RNG.integers(5, size=(600, 12)),
)
NUMBERS = RNG.normal(TRUTH[:, None], 1, (600, 2))
STARTS = pytest.mark.parametrize("init", ["Cao", "Huang", "random"])
SHOP = {
    "spend": [1.0, 2.0, None, 50.0, 52.0, 54.0],
    "city": ["Oslo", "Oslo", "Rome", None, None, "Oslo"],
    "member": [True, True, True, False, False, False],
}


def assert_fixed_point(model, codes, numbers, weights):
    """Each row is at its cheapest center, and each center is its rows' modes and means."""
    means, modes = np.hsplit(model.cluster_centroids_.astype(float), [numbers.shape[1]])
    costs = model.gamma_ * (codes[:, None] != modes).sum(axis=2) + (
        (numbers[:, None] - means) ** 2
    ).sum(axis=2)
    assert np.array_equal(model.labels_, costs.argmin(axis=1))
    assert model.cost_ == pytest.approx(costs.min(axis=1) @ weights)
    np.testing.assert_allclose(means, naive.means(numbers, model.labels_, len(means), weights))
    for (j, at), mode in np.ndenumerate(modes):
        counts = np.bincount(codes[:, at], weights * (model.labels_ == j))
        assert counts[int(mode)] == counts.max()


@STARTS
@pytest.mark.parametrize("weights", [np.ones(600), np.arange(600) % 7])
@pytest.mark.parametrize("k", [1, 4, 20])
def test_a_fit_ends_at_modes_and_means(init, weights, k):
    assert_fixed_point(
        KModes(k, init=init, random_state=0).fit(CODES, sample_weight=weights),
        CODES,
        NUMBERS[:, :0],
        weights,
    )
    mixed = KPrototypes(k, init=init, random_state=0)
    mixed.fit(np.hstack([CODES, NUMBERS]), categorical=range(12), sample_weight=weights)
    assert_fixed_point(mixed, CODES, NUMBERS, weights)


@STARTS
def test_the_groups_are_found(init):
    modes = KModes(4, init=init, random_state=0).fit(CODES).cluster_centers_
    assert sorted(modes.tolist()) == ((np.arange(4)[:, None] + np.arange(12)) % 5).tolist()


def test_a_weight_counts_as_repeats():
    weights = np.arange(600) % 3
    weighted, repeated = (
        KModes(6).fit(CODES, sample_weight=weights),
        KModes(6).fit(CODES.repeat(weights, axis=0)),
    )
    assert np.array_equal(weighted.cluster_centers_, repeated.cluster_centers_)


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).astype({"city": "category"}),
        pl.DataFrame,
        lambda columns: pl.DataFrame(columns).cast({"city": pl.Categorical}),
        lambda columns: [list(row) for row in zip(*columns.values(), strict=True)],
    ],
)
def test_a_table_is_taken_as_it_is(make):
    model = KPrototypes(2, gamma=1, random_state=0).fit(make(SHOP))
    assert model.categorical_.tolist() == [1, 2]
    assert sorted(model.cluster_centers_.tolist()) == [[1.5, "Oslo", True], [52, None, False]]
    assert model.cost_ == 0.5 + 1 + 8 + 1
    new = make({"spend": [None, 49.0], "city": ["Lima", "Lima"], "member": [True, False]})
    assert model.predict(new).tolist() == model.labels_[[0, 3]].tolist()
    assert model.score(new) == -(1 + 9 + 1)


def test_a_given_start_and_named_columns():
    frame = pd.DataFrame({"code": [1, 1, 7, 7], "age": [20.0, 22, 60, 62]})
    model = KPrototypes(2, init=[[[60], [20]], [[7], [1]]]).fit(frame, categorical="code")
    assert model.cluster_centers_.tolist() == [[7, 61], [1, 21]]
    assert KModes(2, init=[["b"], ["a"]]).fit_predict([["a"], ["b"], ["a"]]).tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        (KModes(2, cat_dissim=len), {}, "'cat_dissim'"),
        (KPrototypes(2, num_dissim=len), {}, "'num_dissim'"),
        (KModes(7), {}, "n_samples=6"),
        (KModes(2, init=[["a"], ["b"]]), {}, r"shape \(2, 3\)"),
        (KPrototypes(2), {"categorical": ["town"]}, "'town'"),
        (KPrototypes(2), {"categorical": ["member"]}, "Column 'city' must be numbers"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(model, options, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(pd.DataFrame(SHOP), **options)


def test_a_fill_value_spoils_no_other_mean():
    model = KPrototypes(3, gamma=1, random_state=0).fit([[x, "a"] for x in (1, 2, 11, 12, 1e20)])
    assert sorted(model.cluster_centers_[:, 0]) == [1.5, 11.5, 1e20]


def test_choose_k_passes_the_categorical_columns_on():
    sweep = choose_k(
        np.hstack([CODES, NUMBERS]), [3, 4], estimator=KPrototypes(), categorical=[0, 5]
    )
    assert sweep.models[4].categorical_.tolist() == [0, 5]


DAYS = pd.Series([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)] * 3)
ZONED = pd.to_datetime(DAYS).dt.tz_localize("Asia/Tokyo")


@pytest.mark.parametrize(
    "forms",
    [
        [DAYS, DAYS.astype("category"), pd.to_datetime(DAYS), pl.Series(DAYS.tolist())],
        [ZONED, ZONED.astype("category"), ZONED.dt.tz_convert("UTC"), pl.from_pandas(ZONED)],
    ],
    ids=["dates", "zoned"],
)
def test_a_time_is_one_category_in_any_type_of_column(forms):
    frames = [one.rename("day").to_frame() for one in forms]
    for fitted in frames:
        model = KModes(2).fit(fitted)
        assert set(model.cluster_centers_[:, 0]) == set(fitted["day"])
        assert [model.score(frame) for frame in frames] == [0] * len(frames)


@pytest.mark.parametrize(
    "column",
    [DAYS, ZONED, pd.cut([1, 9] * 3, 2), pd.cut(ZONED, 2), [Decimal("1.10"), Decimal(2)] * 3],
    ids=["dates", "zoned", "bins", "bins of time", "decimals"],
)
def test_modes_come_back_from_a_file_as_they_were(column, tmp_path):
    save(model := KModes(2).fit(frame := pd.DataFrame({"c": column})), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.cluster_centers_.tolist() == model.cluster_centers_.tolist()
    assert loaded.score(frame) == 0


@pytest.mark.parametrize("value", [(1, 2), b"a", pd.Timestamp(1), datetime.time(1)])
def test_a_mode_that_would_not_come_back_is_not_saved(value, tmp_path):
    with pytest.raises(ValueError, match="cannot hold the category"):
        save(KModes(1).fit(pd.DataFrame({"c": [value] * 2})), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("values", [[2**60 + 1, 2**60 + 2], [False, True]])
def test_modes_beside_means_keep_their_values(values):
    frame = pd.DataFrame({"x": [0.0, 9], "id": values})
    modes = sorted(KPrototypes(2).fit(frame, categorical=["id"]).cluster_centers_[:, 1])
    assert list(map(repr, modes)) == list(map(repr, values))


@pytest.mark.parametrize("value", [0.1, 1.0, 1e9 / 7])
def test_a_constant_column_leaves_gamma_at_one(value):
    assert KPrototypes(3).fit(pd.DataFrame({"x": value, "c": list("abc") * 20})).gamma_ == 1


@pytest.mark.parametrize(("form", "name"), [(pd.DataFrame.copy, "zip"), (np.array, "x1")])
def test_codes_are_described_as_categories(form, name):
    rows = form(pd.DataFrame({"x": [0, 0, 0, 9, 9, 9], "zip": [10, 10, 94, 60, 60, 73]}))
    model = KPrototypes(2, init=[[[0], [9]], [[10], [60]]]).fit(rows, categorical=[1])
    table = describe_clusters(model, rows)
    assert (table[name], table[f"{name}_share"].tolist()) == ([10, 60], [2 / 3] * 2)
    assert f"{name}: 60" in [one.get_text() for one in plot.profile(model, rows).get_yticklabels()]


def test_a_row_without_numbers_is_not_typical():
    frame = pd.DataFrame({"x": [1, 2, 4, None], "c": "a"})
    assert describe_clusters(KPrototypes(1).fit(frame), frame)["typical_rows"] == [[1, 0, 2]]


@pytest.mark.parametrize("k", [2, 3])
@pytest.mark.parametrize("form", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_its_own_centers_are_a_start(k, form):
    model = KPrototypes(k, random_state=0).fit(frame := pd.DataFrame(SHOP))
    again = KPrototypes(k, init=form(model.cluster_centers_)).fit(frame)
    assert np.array_equal(again.labels_, model.labels_)
    assert again.cost_ == pytest.approx(model.cost_)


FEW = np.random.default_rng(0).integers(4, size=(200, 3))
TYPES = {
    "numbers": lambda codes: codes,
    "text": lambda codes: codes.astype(str),
    "values of the type bytes": lambda codes: codes.astype("S"),
    "dates or times": lambda codes: pd.to_datetime(codes, unit="D"),
    "times with a zone": lambda codes: pd.to_datetime(codes, unit="D", utc=True),
}


def with_type(name):
    return pd.DataFrame({"a": FEW[:, 0], "odd": TYPES[name](FEW[:, 1])})


@pytest.mark.parametrize(("fitted", "asked"), list(itertools.permutations(TYPES, 2)))
def test_a_column_that_cannot_match_the_fitted_one_is_named(fitted, asked):
    cause = f"Column 'odd' of (X|init) holds {asked}, but the rows of the fit hold {fitted}"
    model = KModes(3).fit(with_type(fitted))
    with pytest.raises(ValueError, match=cause):
        model.predict(with_type(asked))
    with pytest.raises(ValueError, match=cause):
        KModes(3, init=with_type(asked)[:3]).fit(with_type(fitted))


def test_a_column_of_mixed_types_takes_either_after_a_save(tmp_path):
    save(KModes(2).fit([[1, "a"], [1, "a"], ["5+", "a"], [2, "b"], [2, "b"]]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert model.predict([["5+", "b"], [None, None], [1.0, "c"]]).tolist() == [1, 0, 0]
    with pytest.raises(ValueError, match="Column 1 of X holds numbers"):
        model.predict([[1, 1]])


@pytest.mark.parametrize(
    "form", [list, pd.DataFrame, lambda rows: pl.DataFrame(rows, orient="row")]
)
def test_a_start_comes_back_from_a_file_with_its_types(form, tmp_path):
    rows = [[1, "a"], [2, "b"]]
    save(KModes(2, init=form(rows)).fit(rows), tmp_path / "model")
    assert list(map(list, load(tmp_path / "model").init)) == rows
    start = [[[0.5], [2.5]], form(rows)]
    table = [[0.0, *rows[0]], [3.0, *rows[1]]]
    save(KPrototypes(2, init=start).fit(table, categorical=[1, 2]), tmp_path / "model")
    model = load(tmp_path / "model")
    assert [list(map(list, part)) for part in model.init] == [start[0], rows]
    assert model.fit(table, categorical=[1, 2]).cost_ == 0


def test_what_kmodes_accepts():
    assert len(set(KModes(3, init="Random").fit_predict(FEW, categorical=[0, 1, 2]))) == 3
    model = KModes(2, init=np.array([0, 3]), max_iter=0).fit([[0], [0], [3], [1]])
    assert (model.labels_.tolist(), model.n_iter_, model.cost_) == ([0, 0, 1, 0], 0, 1)
    start = [np.array([0.0, 9.0]), np.array(["a", "b"])]
    model = KPrototypes(2, init=start).fit([["a", 1.0], ["a", 2.0], ["b", 8.0]])
    assert model.cluster_centers_.tolist() == [["a", 1.5], ["b", 8.0]]


@pytest.mark.parametrize("method", ["fit", "fit_predict"])
def test_a_pipeline_routes_the_categorical_columns(method):
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(KPrototypes(2).set_fit_request(categorical=True))
        getattr(pipeline, method)(FEW, categorical=[0, 2])
        assert np.array_equal(pipeline.predict(FEW), pipeline[-1].labels_)
    assert pipeline[-1].categorical_.tolist() == [0, 2]


@pytest.mark.parametrize("seed", range(3))
def test_sparse_flags_cost_far_less_than_from_caos_start_alone(seed):
    X = np.random.default_rng(seed).random((1000, 80)) < 0.5 / np.arange(1, 81) ** 0.7
    model = KModes(6).fit(X)
    assert model.cost_ < 0.93 * KModes(6, n_init=1).fit(X).cost_
    assert np.array_equal(model.labels_, KModes(6).fit(X.astype(str)).labels_)


def test_a_lazy_frame_is_refused_by_name():
    with pytest.raises(ValueError, match="collect"):
        KModes(2).fit(pl.LazyFrame(SHOP))


@pytest.mark.parametrize("modes", [["u", "v", "w"], [["u"], ["v"], ["w"]]])
def test_a_start_of_plain_lists_fits_alike_after_a_save(modes, tmp_path):
    table = [[1.0, "u"], [2.0, "v"], [3.0, "w"], [3.5, "w"]]
    model = KPrototypes(3, init=[[1.0, 2.0, 3.0], modes]).fit(table)
    save(model, tmp_path / "model")
    assert model.labels_.tolist() == [0, 1, 2, 2]
    assert load(tmp_path / "model").fit(table).labels_.tolist() == [0, 1, 2, 2]


@pytest.mark.parametrize(("fitted", "asked"), [(np.float32, float), (float, np.float32)])
def test_a_category_is_the_same_in_either_float_type(fitted, asked):
    table = CODES / 10
    model = KModes(4).fit(table.astype(fitted))
    assert np.array_equal(model.predict(table.astype(asked)), model.labels_)


@pytest.mark.parametrize("fill", [-9.97e36, 1e12])
def test_a_fill_value_leaves_the_default_gamma_alone(fill):
    table = np.hstack([CODES, NUMBERS])
    plain = KPrototypes(4, random_state=0).fit(table, categorical=range(12))
    table[0, -1] = fill
    filled = KPrototypes(5, random_state=0).fit(table, categorical=range(12))
    assert filled.gamma_ == pytest.approx(plain.gamma_, rel=0.01)
