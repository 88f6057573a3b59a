"""`max_samples` trains on a uniform sample, and labels all rows exactly."""

import pickle

import numpy as np
import pytest
from scipy import stats

import fleetmeans as fm
from fleetmeans import KMeans
from fleetmeans._sources.sample import Sample
from tests import naive
from tests.samples import ROOT, noise, text
from tests.sources.files import ESTIMATORS, Counted, assert_same_bits

X = noise(1200, 5)
every_estimator = pytest.mark.parametrize("make", ESTIMATORS.values(), ids=ESTIMATORS)
both_layouts = pytest.mark.parametrize("rows", [X, text(1200, 900)], ids=["dense", "csr"])


def draw(size, seed, cuts, weights=None):
    sample = Sample(size, seed)
    for numbers in np.split(np.arange(1200), cuts):
        sample.offer(X[numbers], None if weights is None else weights[numbers])
    return sample.drawn()


@pytest.mark.parametrize("cuts", [[], [1], [600], range(1, 1200, 7), range(1, 1200)])
@pytest.mark.parametrize("size", [1, 100, 1199, 1200, 5000])
def test_the_sample_is_the_rows_with_the_least_keys(size, cuts):
    expected = np.sort(np.random.default_rng(3).random(1200).argsort()[:size])
    drawn = draw(size, 3, list(cuts))
    assert np.array_equal(drawn.numbers, expected)
    assert np.array_equal(drawn.matrix, X[expected])


def test_every_part_of_the_rows_is_drawn_alike():
    numbers = np.concatenate([draw(50, seed, range(30, 1200, 30)).numbers for seed in range(200)])
    assert stats.chisquare(np.bincount(numbers // 30)).pvalue > 0.01


def test_rows_of_weight_zero_are_not_drawn_while_there_are_others():
    weights = (np.arange(1200) % 10 == 0) * 1.0
    assert weights[draw(120, 0, [500], weights).numbers].all()


@every_estimator
@both_layouts
def test_any_cut_gives_the_same_bits_with_no_temporary_file(make, rows, no_temporary_folder):
    expected = make(max_samples=300).fit(rows)
    for cuts in [], [1, 2, 900], range(50, 1200, 50):
        source = Counted(rows, cuts)
        assert_same_bits(make(max_samples=300).fit(source), expected)
        assert source.reads <= 2
    assert not np.array_equal(expected.cluster_centers_, make().fit(rows).cluster_centers_)


@every_estimator
@both_layouts
def test_labels_and_inertia_are_those_of_all_rows(make, rows):
    model = make(max_samples=300).fit(rows)
    assert np.array_equal(model.labels_, model.predict(rows))
    own = model.transform(rows)[np.arange(1200), model.labels_]
    assert model.inertia_ == pytest.approx((own if model.metric == "cosine" else own**2).sum())


def test_the_centers_are_a_fit_to_the_drawn_rows_with_their_weights():
    weights = np.arange(1200) % 4
    seen = []

    def start(rows, k, random_state):
        seen.append(rows)
        return X[:k]

    model = KMeans(6, init=start, n_init=1, max_samples=300).fit(X, sample_weight=weights)
    numbers = np.flatnonzero(np.isin(X[:, 0], seen[0][:, 0]))
    assert np.count_nonzero(weights[numbers]) == 300
    expected = KMeans(6, init=X[:6]).fit(X[numbers], sample_weight=weights[numbers])
    assert np.array_equal(model.cluster_centers_, expected.cluster_centers_)
    assert model.inertia_ == pytest.approx(weights @ naive.costs(X, model.cluster_centers_).min(1))


def test_bounds_on_the_sizes_hold_for_all_rows():
    model = fm.KMeansConstrained(6, 200, 200, max_samples=100, n_init=1, random_state=0)
    assert np.bincount(model.fit(X).labels_).tolist() == [200] * 6


@every_estimator
def test_a_limit_that_is_not_reached_changes_nothing(make):
    source = Counted(X)
    for rows in X, source:
        assert_same_bits(make(max_samples=1200).fit(rows), make().fit(X))
    assert source.reads == 1


def test_without_labels_the_source_is_read_once_and_the_inertia_is_for_all_rows():
    source = Counted(X)
    model = fm.MiniBatchKMeans(6, max_samples=300, compute_labels=False, random_state=0).fit(source)
    assert source.reads == 1
    assert not hasattr(model, "labels_")
    assert model.inertia_ == pytest.approx(-model.score(X), rel=0.2)


def test_a_sweep_passes_it_on():
    sweep = fm.choose_k(X, [2, 3], max_samples=100, random_state=0)
    assert sweep.inertias[1] == KMeans(3, max_samples=100, random_state=0).fit(X).inertia_


class Drifting:
    def __init__(self, change):
        self.change = change
        self.reads = 0

    def __iter__(self):
        self.reads += 1
        chunks = [X[:600], X[600:]]
        return iter(chunks if self.reads == 1 else self.change(chunks))


@pytest.mark.parametrize(
    ("size", "rows", "cause"),
    [
        (5, X, "max_samples=5 should be >= n_clusters=6"),
        (0.5, X, "'max_samples' parameter"),
        (10, np.vstack([X, np.full(5, np.nan)]), "NaN"),
        (10, iter([X]), "read only once"),
        (10, Drifting(lambda chunks: chunks[::-1]), "other rows.*chunk 0"),
        (10, Drifting(lambda chunks: chunks[:1]), "other rows"),
        (10, Drifting(lambda chunks: chunks * 2), "other rows.*chunk 2"),
    ],
)
def test_a_refusal_names_the_cause(size, rows, cause):
    with pytest.raises(ValueError, match=cause):
        KMeans(6, max_samples=size).fit(rows)


def test_it_is_stored_and_models_from_before_it_have_none(tmp_path):
    fm.save(KMeans(6, max_samples=300).fit(X), tmp_path / "model")
    assert fm.load(tmp_path / "model").max_samples == 300
    old = pickle.loads((ROOT / "tests/stored/version-1/KMeans.pkl").read_bytes())
    fm.save(old, tmp_path / "model")
    assert fm.load(tmp_path / "model").get_params()["max_samples"] is None


def test_many_centers_start_on_a_sample_as_with_parallel_seeding():
    rows = noise(3000, 3)
    default, parallel = (
        KMeans(500, init=init, max_samples=2000, max_iter=1, random_state=0).fit(rows)
        for init in ("k-means++", "k-means||")
    )
    assert np.array_equal(default.cluster_centers_, parallel.cluster_centers_)


def test_a_sample_that_cannot_be_clustered_is_named():
    rows = np.zeros((5000, 3))
    rows[:3] = np.eye(3)
    with pytest.raises(ValueError, match="In the sample of 5 of the 5,000 rows"):
        KMeans(3, metric="cosine", max_samples=5, random_state=0).fit(rows)
