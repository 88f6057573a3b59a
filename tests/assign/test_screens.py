"""Each dense screen's bounds enclose the true distance to every center, on data to break them.

Real errors stay far below their proven limits, so a margin could be too short and still enclose
them. Other tests therefore take the worst errors that docs/exactness.md allows.
"""

from typing import NamedTuple

import numpy as np
import pytest

from fleetmeans.engine.assign.dense import heads
from fleetmeans.engine.assign.dense.axes import packed_axes
from fleetmeans.engine.assign.dense.screen import DenseScreen, packed_now
from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.head import fetch_heads, project
from fleetmeans_kernels.assign.dense.integer_bounds import pair_error
from fleetmeans_kernels.assign.dense.packing import ERROR, OFFSET, STEP
from fleetmeans_kernels.assign.dense.tile_integer import score_pair
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import load_block, maximum, root, store
from tests import naive
from tests.samples import HARD, dataset, noise

#: The last tile has only two centers.
K = 42
#: The most that each screen's bounds are apart on plain data, as a share of the distance.
WIDTHS = {"float64": 1e-5, "float32": 1e-4, "int16": 1e-3, "int8": 0.05}
MISSING = {"int16": not cpu.HAS_AVX2, "int8": not cpu.INT8_DOT}
SCREENS = [
    pytest.param(name, marks=pytest.mark.skipif(MISSING.get(name, False), reason="no such tile"))
    for name in WIDTHS
]
INTEGER_SCREENS = [screen for screen in SCREENS if screen.values[0] in MISSING]
needs_int8 = pytest.mark.skipif(MISSING["int8"], reason="needs the int8 tile")
needs_int16 = pytest.mark.skipif(MISSING["int16"], reason="needs the int16 tile")
hard_data = pytest.mark.parametrize("kind", HARD)
both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


class Bounds(NamedTuple):
    """Each is (K, BLOCK_ROWS): for a center and a row."""

    score: np.ndarray
    lower: np.ndarray
    quick_lower: np.ndarray  # by `least_distances`, which takes an approximate root
    upper: np.ndarray
    within: np.ndarray  # `score_within` of the true squared distance, which it holds at first
    reach: np.ndarray


class Decoded(NamedTuple):
    rows: np.ndarray
    centers: np.ndarray
    row_errors: np.ndarray
    center_errors: np.ndarray


@inlined
def write_bounds(screen, packed, out):
    """Fill the other fields of `out` from the scores in it."""
    out_score, out_lower, out_quick_lower, out_upper, out_within, out_reach = out
    limits = blocks.center_limits(screen, packed)
    terms = blocks.lower_terms(screen, 0, packed)
    squares, factor, error = terms
    for j in range(K):
        at = j * BLOCK_ROWS
        scores = load_block(out_score, at)
        lower = root(maximum(scores + squares, 0)) * factor - error - packed.facts[j, ERROR]
        store(out_lower, at, lower)
        store(out_quick_lower, at, blocks.least_distances(scores, terms, packed.facts[j, ERROR]))
        store(out_upper, at, blocks.upper_bound(screen, 0, limits, scores))
        store(out_within, at, blocks.score_within(screen, 0, limits, load_block(out_within, at)))
        store(out_reach, at, blocks.reach_of(screen, 0, limits, scores))


@inlined
def write_scores(screen, packed, out):
    blocks.score_span(screen, 0, packed, blocks.span_in_order(screen, 0, K, K), 0)
    for at in range(0, K * BLOCK_ROWS, BLOCK_ROWS):
        store(out[0], at, load_block(screen.scores, at))


@kernel
def bound_rows(rows, packed, screen, has_scores, out):
    blocks.fetch_block(screen, rows, packed, 0, BLOCK_ROWS)
    if not has_scores:
        write_scores(screen, packed, out)
    write_bounds(screen, packed, out)


@kernel
def bound_heads(rows, packed, screen, head, out):
    blocks.fetch_block(screen, rows, packed, 0, BLOCK_ROWS)
    fetch_heads(screen, head, 0)
    write_scores(head.screen, head.centers, out)
    write_bounds(head.screen, head.centers, out)


@kernel
def project_rows(rows, packed, screen, head, errors):
    blocks.fetch_block(screen, rows, packed, 0, BLOCK_ROWS)
    store(errors, 0, project(screen, 0, head))


@kernel
def each_score_error(packed, screen, out):
    for j in range(K):
        for lane in range(BLOCK_ROWS):
            out[j, lane] = pair_error(screen, 0, lane, packed, j)


@kernel
def each_pair_score(packed, screen, out):
    for j in range(K):
        for lane in range(BLOCK_ROWS):
            out[j, lane] = score_pair(screen, lane, packed, j)


class Screened:
    """One block of rows and K centers, of which four are rows, with the truth in scaled units."""

    def __init__(self, name, points, metric="euclidean"):
        X = points[:BLOCK_ROWS]
        start = points[BLOCK_ROWS - 4 :][:K]
        self.data = dataset(X, metric=metric, threads=1)
        self.centers = self.data.space.place(start)
        self.buffers = DenseScreen(self.data, K, name)
        self.screen = self.buffers.own(0)
        self.packed = packed_now(self.centers, self.data, name)
        as_seen = naive.directions if metric == "cosine" else naive.dense
        self.squares = naive.costs(as_seen(X), as_seen(start)).T * self.centers.scale**2
        self.true = np.sqrt(self.squares)
        self.row_vectors = (as_seen(X) - self.data.origin) * self.centers.scale
        self.center_vectors = (as_seen(start) - self.data.origin) * self.centers.scale
        self.row_squares = np.square(self.row_vectors).sum(1)

    def _blank(self, squares):
        out = Bounds(*np.zeros((len(Bounds._fields), K, BLOCK_ROWS), np.float32))
        out.within[:] = np.nextafter(squares.astype(np.float32), np.inf)
        return out

    def bounds(self, scores=None, squares=None):
        """The bounds from the tile's scores and the true squared distances, or from given ones."""
        out = self._blank(self.squares if squares is None else squares)
        if scores is not None:
            out.score[:] = scores
        bound_rows(self.data.rows, self.packed, self.screen, scores is not None, tuple(out))
        return out

    def decoded(self):
        """The rows and the centers as an integer screen has packed them, and their errors."""
        self.bounds()
        if self.buffers.name == "int8":
            rows = self.screen.packed.view(np.uint8 if OFFSET else np.int8).astype(float) - OFFSET
            centers = self.packed.words.view(np.int8).astype(float)
        else:
            rows = self.screen.packed.view(np.int16).astype(float)
            centers = self.packed.words.view(np.int16).astype(float)
        d = self.data.d
        row_facts = self.screen.facts[:BLOCK_ROWS].astype(float)
        center_facts = self.packed.facts[:K].astype(float)
        return Decoded(
            rows=rows[:BLOCK_ROWS, :d] * row_facts[:, STEP, None] / -2,
            centers=centers[:K, :d] * center_facts[:, STEP, None],
            row_errors=row_facts[:, ERROR],
            center_errors=center_facts[:, ERROR],
        )

    def head_bounds(self, width):
        made = heads.Heads(self.data, self.centers, self.buffers, width)
        head = made.own(0)
        made.prepare(self.data, self.centers, [(self.buffers.own(0), head)])
        made.bind(self.centers, self.packed).run()
        out = self._blank(self.squares)
        bound_heads(self.data.rows, self.packed, self.screen, head, tuple(out))
        return out


def hard_points(kind, d):
    if d > 1000 and kind not in ("noise", "signs", "aligned", "rounding"):
        d = 200  # only those kinds get harder with length
    return HARD[kind](noise(BLOCK_ROWS + K, d, seed=d))


@pytest.mark.parametrize("name", SCREENS)
@pytest.mark.parametrize("d", [24, 33, 64, 1000, 8192])
@hard_data
@both_metrics
def test_bounds_enclose_every_distance(name, d, kind, metric):
    case = Screened(name, hard_points(kind, d), metric)
    out = case.bounds()
    assert (out.lower <= case.true).all()
    assert (out.quick_lower <= case.true).all()
    assert (case.true <= out.upper).all()
    assert (out.score <= out.within).all()
    is_no_farther = case.true[:, None] <= case.true[None]
    assert (out.score[:, None] <= out.reach[None])[is_no_farther].all()


def proven_float_errors(name, case):
    """The most that each score may be off, by "Scores in floats" in docs/exactness.md."""
    u = 2.0**-24
    d = case.data.d
    if name == "float32":
        return (2 * d + 16) * u * (3 * case.row_squares + 2 * case.squares)
    return 3 * (16 * 2.0**-106 / u) * case.row_squares + 2 * (8 * u + 2.0**-53 * d) * case.squares


@pytest.mark.parametrize("name", ["float32", "float64"])
@pytest.mark.parametrize("d", [2, 33, 1000])
@hard_data
def test_float_bounds_allow_for_the_worst_rounding(name, d, kind):
    case = Screened(name, hard_points(kind, d))
    exact = case.squares - case.row_squares if name == "float32" else case.squares
    errors = proven_float_errors(name, case)
    underflow = TINY * TINY
    assert (abs(case.bounds().score - exact) <= errors + underflow).all()
    too_low = case.bounds(scores=exact - errors)
    too_high = case.bounds(scores=exact + errors)
    assert (too_high.lower <= case.true).all()
    assert (too_high.quick_lower <= case.true).all()
    assert (case.true <= too_low.upper).all()
    assert (too_high.score <= too_high.within).all()
    assert (too_high.score <= too_low.reach).all()  # as for two equally near centers


@pytest.mark.parametrize("name", INTEGER_SCREENS)
@pytest.mark.parametrize("d", [24, 33, 1000])
@hard_data
def test_an_int8_or_int16_vector_is_within_its_error(name, d, kind):
    case = Screened(name, hard_points(kind, d))
    packed = case.decoded()
    assert (np.linalg.norm(packed.rows - case.row_vectors, axis=1) <= packed.row_errors).all()
    missed = np.linalg.norm(packed.centers - case.center_vectors, axis=1)
    assert (missed <= packed.center_errors).all()


@needs_int16
def test_int16_allows_for_half_a_step_in_every_code():
    """With 64 equal sizes, each code should be 32,700 / 8 = 4,087.5."""
    points = np.sign(noise(BLOCK_ROWS + K, 64))
    points[1:BLOCK_ROWS] = 0  # which puts the origin at zero, since it ignores the largest row
    case = Screened("int16", points)
    packed = case.decoded()
    missed = np.linalg.norm(packed.rows[0] - case.row_vectors[0])
    assert 0.98 * packed.row_errors[0] < missed <= packed.row_errors[0]


@pytest.mark.parametrize("name", INTEGER_SCREENS)
@pytest.mark.parametrize("d", [24, 33, 1000])
@hard_data
def test_int8_and_int16_bounds_allow_for_errors_in_the_worst_direction(name, d, kind):
    """They must hold for any row and center that lie within their errors of the packed ones."""
    case = Screened(name, hard_points(kind, d))
    packed = case.decoded()
    between = np.linalg.norm(packed.centers[:, None] - packed.rows, axis=2)
    errors = packed.center_errors[:, None] + packed.row_errors
    nearest = np.maximum(between - errors, 0)
    out = case.bounds(squares=nearest**2)
    assert (out.lower <= nearest).all()
    assert (out.quick_lower <= nearest).all()
    assert (between + errors <= out.upper).all()
    assert (out.score <= out.within).all()
    # The distance from the packed row up to which another center may win, by "Scores in integers".
    upper = between + packed.center_errors[:, None]
    diameter = np.linalg.norm(case.center_vectors[:, None] - case.center_vectors, axis=2).max()
    by_diameter = np.sqrt(upper**2 + 2 * packed.row_errors * diameter)
    winning = np.minimum(upper + 2 * packed.row_errors, by_diameter)
    assert (winning**2 - np.square(packed.rows).sum(axis=1) <= out.reach).all()


@pytest.mark.parametrize("name", SCREENS)
def test_bounds_are_tight_on_plain_data(name):
    case = Screened(name, noise(BLOCK_ROWS + K, 64))
    out = Bounds(*(bound[4:] for bound in case.bounds()))
    assert (out.upper - out.lower < WIDTHS[name] * case.true[4:]).all()
    assert (out.within - out.score < 2 * WIDTHS[name] * case.squares[4:]).all()
    assert (out.reach - out.score < 2 * WIDTHS[name] * case.squares[4:]).all()


@needs_int8
@pytest.mark.parametrize("d", [24, 200, 8192])
@hard_data
@both_metrics
def test_an_int8_score_is_within_the_error_of_its_own_center(d, kind, metric):
    case = Screened("int8", hard_points(kind, d), metric)
    scores = case.bounds().score
    each_score_error(case.packed, case.screen, errors := np.empty((K, BLOCK_ROWS)))
    rounding = 2.0**-48 * (case.squares + case.row_squares)  # of this test's own difference
    assert (abs(case.squares - case.row_squares - scores) <= errors + rounding).all()


@needs_int8
def test_an_int8_score_allows_for_a_center_that_lies_along_the_rows_error():
    points = noise(BLOCK_ROWS + K, 64)
    plain = Screened("int8", points)
    rounded = plain.decoded().rows[0] / plain.centers.scale
    points[BLOCK_ROWS] = plain.data.origin + np.sign(points[0] - plain.data.origin - rounded)
    case = Screened("int8", points)
    missed = abs(case.squares - case.row_squares - case.bounds().score)[4, 0]
    each_score_error(case.packed, case.screen, errors := np.empty((K, BLOCK_ROWS)))
    assert 0.3 * errors[4, 0] < missed <= errors[4, 0]


@needs_int8
def test_the_error_of_an_int8_score_shrinks_with_its_center():
    points = noise(BLOCK_ROWS + K, 64)
    points[BLOCK_ROWS:] = points[:BLOCK_ROWS].mean(axis=0) + points[BLOCK_ROWS:] / 100
    case = Screened("int8", points)
    case.bounds()
    each_score_error(case.packed, case.screen, errors := np.empty((K, BLOCK_ROWS)))
    assert errors[4:].max() < 0.5 * errors[:4].min()


@needs_int16
@pytest.mark.parametrize("d", [8, 33, 48, 1000])
def test_a_single_int16_pair_scores_as_in_the_tile(d):
    case = Screened("int16", noise(BLOCK_ROWS + K, d))
    scores = case.bounds().score
    each_pair_score(case.packed, case.screen, singles := np.empty((K, BLOCK_ROWS), np.float32))
    assert np.array_equal(singles, scores)


def assert_heads_bound_from_below(case, width):
    out = case.head_bounds(width)
    assert (out.lower <= case.true).all()
    assert (out.score <= out.within).all()
    return out


@needs_int16
@pytest.mark.parametrize(("d", "width"), [(20, 32), (64, 32), (200, 128), (8192, 64)])
@hard_data
@both_metrics
def test_heads_are_never_farther_apart_than_their_vectors(d, width, kind, metric):
    assert_heads_bound_from_below(Screened("int16", hard_points(kind, d), metric), width)


@needs_int16
@pytest.mark.parametrize(("d", "width"), [(20, 32), (200, 64), (8192, 32)])
@hard_data
def test_a_computed_head_is_within_its_error_of_the_exact_one(d, width, kind):
    points = hard_points(kind, d)
    case = Screened("int16", points)
    head = heads.Heads(case.data, case.centers, case.buffers, width).own(0)
    project_rows(case.data.rows, case.packed, case.screen, head, errors := np.empty(BLOCK_ROWS))
    codes = head.axes.words[: width - 1].view(np.int16)[:, : points.shape[1]]
    axes = codes * head.axes.facts[: width - 1, STEP, None].astype(float)
    rows = (points[:BLOCK_ROWS] - case.data.origin) * case.centers.scale
    coordinates = rows @ axes.T
    rest = np.sqrt(np.maximum(case.row_squares - np.square(coordinates).sum(axis=1), 0))
    missed = np.linalg.norm(head.block.values - np.c_[coordinates, rest], axis=1)
    assert (missed <= errors).all()
    assert (errors <= 0.01 * np.sqrt(case.row_squares) + 1e-9).all()


@needs_int16
@pytest.mark.parametrize("rest", [0, 1e-4, 1e-2])
def test_heads_are_tight_where_the_axes_leave_next_to_nothing(rest):
    points = noise(BLOCK_ROWS + K, 20) @ noise(20, 300, 1) + rest * noise(BLOCK_ROWS + K, 300, 2)
    case = Screened("int16", points)
    out = assert_heads_bound_from_below(case, 32)
    assert (out.lower[4:] > 0.9 * case.true[4:]).all()


@needs_int16
@pytest.mark.parametrize("flaw", ["long", "slanted", "repeated"])
def test_heads_hold_for_axes_that_are_far_from_orthonormal(flaw, monkeypatch):
    axes = np.eye(31, 64, dtype=np.float32)
    flawed = {"long": 3 * axes, "slanted": axes + 0.2, "repeated": axes[np.arange(31) % 2]}[flaw]
    monkeypatch.setattr(heads, "principal_axes", lambda *_: flawed)
    points = noise(BLOCK_ROWS + K, 64) * np.where(np.arange(64) < 2, 10, 0.1)
    case = Screened("int16", points)
    assert_heads_bound_from_below(case, 32)
    packed = packed_axes(case.data, flawed)
    rounded = packed.words.view(np.int16) * packed.facts[:, STEP, None].astype(float)
    assert 0.99 < np.linalg.norm(rounded, 2) <= 1
