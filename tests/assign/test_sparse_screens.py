"""The sparse screens' bounds enclose the true values, on data meant to break them."""

import numpy as np
import pytest
from scipy import sparse

from fleetmeans.engine.assign.screens import TableScreen
from fleetmeans.engine.assign.sparse.bounded import SparseScan
from fleetmeans.engine.assign.sparse.few_centers import FewCentersScan
from fleetmeans.engine.assign.sparse.two_centers import PairScan
from fleetmeans.engine.data.dataset import screen_scale
from fleetmeans.engine.data.placing import Placer
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.parts.assigner import Pass
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import in_turn
from fleetmeans_kernels.assign.giving_up import PATIENCE
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.few_centers import FACTORS, FEW_CENTERS, SQUARES
from fleetmeans_kernels.assign.sparse.screen import sparse_bounds, upper_bound
from fleetmeans_kernels.data.centers import FLOAT16_UNIT, LOW
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import store
from tests import naive
from tests.samples import HARD, dataset, noise, text

MANY_CENTERS = FEW_CENTERS + 6
#: For each way of reading a table: the screen, and a k that leads to it.
TABLES = [("float32", 7), ("float32", 21), ("float32", 40), ("float32", MANY_CENTERS)]
TABLES += [("float16", MANY_CENTERS)] if cpu.HAS_FLOAT16 else []
#: The kinds of data that get harder with a row's length.
LONG_KINDS = ["noise", "signs", "aligned", "rounding"]

both_metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])
needs_float16 = pytest.mark.skipif(not cpu.HAS_FLOAT16, reason="the target has no float16")


def thinned(points):
    """Make the later columns so rare that they get posting lists. No row becomes zero."""
    shares = np.geomspace(1, 0.005, points.shape[1])
    kept = np.random.default_rng(0).random(points.shape) < shares
    kept[np.arange(len(points)), abs(points).argmax(axis=1)] = True
    return points * kept


def hard_points(kind, n):
    """Yield short rows, rows with rare terms, and long rows without a negative value."""
    yield HARD[kind](noise(n, 5))
    yield thinned(HARD[kind](noise(n, 200)))
    yield abs(HARD[kind](noise(n, 100)))


def factors_of(k):
    """An update leaves each center as values and a factor. Powers of two keep the product exact."""
    return 2.0 ** (np.arange(k) % 4)


def placed(points, k, metric, without=()):
    """Return the points as a dataset, the last k of them as centers, and the plan."""
    data = dataset(sparse.csr_array(points), threads=1, metric=metric)
    factors = factors_of(k)
    with forced(without=without):
        centers, plan = Placer().place(data, points[-k:] / factors[:, None])
    if metric == "euclidean":
        centers.form.factor[:k] = factors
    return data, centers, plan


def as_seen(points, metric):
    return naive.directions(points) if metric == "cosine" else points


# The worst cases of float16. Every value of a center is off the same way, and the rows are parallel
# to the centers, so the error comes close to the margin. A shorter margin then fails to enclose it.

WORST_COLUMNS = 16


def worst_by_share(k, rounds_up):
    """Return points whose last k lie just to one side of the middle between two float16 values."""
    middle = 1 + 2.0**-11
    value = middle + (1e-6 if rounds_up else -1e-6)
    return np.vstack([np.ones((3, WORST_COLUMNS)), np.full((k, WORST_COLUMNS), value)])


def worst_by_step(k, sign):
    """Return points whose last k are so small that float16 moves each value by 1.24 of its steps.

    The first point sets the scale. The next three are small too, or float32's error would be more.
    """
    step = 2.0**-24 / (FLOAT16_UNIT * screen_scale(1.0))
    centers = np.outer(sign * 2.76 * step * factors_of(k), np.ones(WORST_COLUMNS))
    return np.vstack([np.ones(WORST_COLUMNS), np.full((3, WORST_COLUMNS), 64 * step), centers])


def with_a_negative_value(points):
    """Change the sign of one column, which changes no distance."""
    return points * np.where(np.arange(points.shape[1]) == 0, -1, 1)


#: For each worst case: a maker of points for k centers, the bound that the true value comes close
#: to, and the share of the margin that the error takes up at least.
WORST = {
    "rounds down": (lambda k: worst_by_share(k, False), "lower", 0.95),
    "rounds up": (lambda k: worst_by_share(k, True), "upper", 0.95),
    "signed, rounds down": (
        lambda k: with_a_negative_value(worst_by_share(k, False)),
        "lower",
        0.95,
    ),
    "signed, rounds up": (lambda k: with_a_negative_value(worst_by_share(k, True)), "upper", 0.95),
    "tiny, positive": (lambda k: worst_by_step(k, 1), "upper", 0.8),
    "tiny, negative": (lambda k: worst_by_step(k, -1), "lower", 0.8),
}


def assert_margin_is_needed(lower, true, upper, side, least_share):
    """The bounds enclose the true values, and some error takes up most of one side's margin."""
    above_middle = (true - (lower + upper) / 2) / ((upper - lower) / 2)
    assert abs(above_middle).max() <= 1
    used = above_middle if side == "upper" else -above_middle
    assert used.max() >= least_share


# The screen for any number of centers


@kernel
def bound_rows(rows, table, panels, screen, lower, upper):
    n, slots = lower.shape
    for i in range(n):
        facts = sum_dots(screen, rows, i, table, slots)
        for slot in range(0, slots, LANES):
            store(lower[i], slot, sparse_bounds(screen, panels, slot, facts))
        for j in range(upper.shape[1]):
            upper[i, j] = upper_bound(screen, panels, j, lower[i, j], facts)


def table_bounds(name, points, k, metric):
    """Return bounds on the squared distances from all points to the last k."""
    data, centers, plan = placed(points, k, metric, without={"float16"} - {name})
    assert (plan.scan, plan.screen) == ("sparse", name)
    screen = TableScreen(data, centers)
    screen.loading(centers).run()
    lower = np.empty((data.n, screen.slots), np.float32)
    upper = np.empty((data.n, k), np.float32)
    bound_rows(data.rows, centers.form, screen.panels, screen.own(), lower, upper)
    assert (lower[:, k:] > 1e29).all()  # the padding is out of reach
    units = centers.scale**2
    return lower[:, :k].astype(float) / units, upper.astype(float) / units


def true_costs(points, k, metric):
    seen = as_seen(points, metric)
    return naive.costs(seen, seen[-k:])


def assert_table_encloses(name, points, k, metric):
    lower, upper = table_bounds(name, points, k, metric)
    true = true_costs(points, k, metric)
    assert (lower <= true).all()
    assert (true <= upper).all()


@both_metrics
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize(("name", "k"), TABLES)
def test_table_bounds_enclose_every_distance(name, k, kind, metric):
    for points in hard_points(kind, k + 20):
        assert_table_encloses(name, points, k, metric)


@both_metrics
@pytest.mark.parametrize("kind", LONG_KINDS)
@pytest.mark.parametrize(("name", "k"), TABLES)
def test_table_bounds_hold_for_long_rows(name, k, kind, metric):
    d = 20_000 if k < LANES else 2000
    assert_table_encloses(name, HARD[kind](noise(k + 4, d)), k, metric)


@both_metrics
@pytest.mark.parametrize(("name", "k"), TABLES)
def test_table_bounds_are_tight_on_plain_data(name, k, metric):
    lower, upper = table_bounds(name, noise(k + 20, 64), k, metric)
    widths = (upper - lower)[:20] / upper[:20]
    assert widths.max() < {"float32": 3e-5, "float16": 2e-3}[name]


@needs_float16
@pytest.mark.parametrize("case", WORST)
def test_table_bounds_just_enclose_the_worst_cases_of_float16(case):
    make, side, least_share = WORST[case]
    points = make(MANY_CENTERS)
    lower, upper = table_bounds("float16", points, MANY_CENTERS, "euclidean")
    true = true_costs(points, MANY_CENTERS, "euclidean")
    assert_margin_is_needed(lower, true, upper, side, least_share)


def test_thinned_rows_have_lines_and_lists():
    _, centers, _ = placed(thinned(noise(MANY_CENTERS + 20, 200)), MANY_CENTERS, "euclidean")
    table = centers.form
    assert table.stride < table.postings < table.values.size


# The float16 screen for few centers


def scan_few_centers(data, centers, plan):
    """Run the scan. Return the labels and its scratch, which holds the last `LANES` rows."""
    assert plan.scan == "few_centers"
    scan = FewCentersScan(data, centers, plan)
    labels = aligned_zeros(data.n, np.int32)
    scan.bind(data, centers, labels)[0].run()
    return labels, scan._job.scratch[0][0]


def score_bounds(points, k, metric):
    """Return bounds on |c|^2 - 2 x.c, for all points x and the last k of them as c."""
    data, centers, plan = placed(points, k, metric)
    lower = np.empty((data.n, k))
    estimates = np.empty((data.n, k))
    for first in range(0, data.n, LANES):
        rows = np.arange(first, min(first + LANES, data.n))
        _, own = scan_few_centers(data.part(rows), centers, plan)
        dots = own.dots[: len(rows), :k].astype(float)
        estimates[rows] = dots * own.centers[FACTORS, :k] + own.centers[SQUARES, :k]
        lower[rows] = own.lower[:k, : len(rows)].T
    # The scan keeps only the leader's upper bound, which `stored_bounds` reads. Every center's is
    # as far above the estimate as its lower one is below.
    upper = 2 * estimates - lower
    return lower / centers.scale**2, upper / centers.scale**2


def assert_scores_enclosed(points, k, metric):
    lower, upper = score_bounds(points, k, metric)
    seen = as_seen(points, metric)
    true = (seen[-k:] ** 2).sum(axis=1) - 2 * seen @ seen[-k:].T
    assert (lower <= true).all()
    assert (true <= upper).all()


@needs_float16
@both_metrics
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("k", [7, LANES, 21, FEW_CENTERS])  # one for each width of a line
def test_few_centers_bounds_enclose_every_score(k, kind, metric):
    for points in hard_points(kind, k + 20):
        assert_scores_enclosed(points, k, metric)


@needs_float16
@both_metrics
@pytest.mark.parametrize("kind", LONG_KINDS)
def test_few_centers_bounds_hold_for_long_rows(kind, metric):
    assert_scores_enclosed(HARD[kind](noise(LANES, 20_000)), 7, metric)


@needs_float16
@both_metrics
def test_few_centers_bounds_hold_where_the_sums_lose_more_than_float16(metric):
    points = np.full((2, 60_000), 0.95 * 2.0**-12)
    points[:, :2] = 1  # a float32 sum that starts at one drops all the other products
    assert_scores_enclosed(points, 2, metric)


@needs_float16
@both_metrics
@pytest.mark.parametrize("kind", ["noise", "rounding", "spikes"])
def test_few_centers_leave_near_ties_to_the_reference(kind, metric):
    start = as_seen(HARD[kind](noise(7, 30)), metric)
    shares = 0.5 + np.geomspace(1e-10, 1e-2, 200) * np.sign(noise(1, 200)[0])
    firsts = np.arange(200) % 7
    between = shares[:, None] * start[firsts] + (1 - shares[:, None]) * start[firsts - 1]
    points = np.vstack([between, start])
    labels, _ = scan_few_centers(*placed(points, 7, metric))
    naive.assert_nearest(points, start, labels, metric)


@needs_float16
@both_metrics
def test_few_centers_bounds_are_tight_on_plain_data(metric):
    points = noise(41, 64)
    lower, upper = score_bounds(points, 21, metric)
    squares = (as_seen(points, metric) ** 2).sum(axis=1)
    assert ((upper - lower) / (squares[:, None] + squares[-21:])).max() < 1.2e-3


@needs_float16
@both_metrics
def test_few_centers_bounds_follow_the_dot_product_on_text(metric):
    points = text(41, 500).toarray()
    lower, upper = score_bounds(points, 21, metric)
    assert (upper - lower < 2e-3 * points @ points[-21:].T + 1e-4).all()


def stored_bounds(points, k, metric):
    """Return the labels of a scan that prunes, and its bounds on the squared distances.

    Those are an upper bound for each row's own center, and a lower one for the others of each band.
    """
    data, centers, plan = placed(points, k, metric)
    assert plan.scan == "few_centers"
    scan = FewCentersScan(data, centers, plan._replace(prunes=True))
    labels = aligned_zeros(data.n, np.int32)
    for job in scan.bind(data, centers, labels):
        job.run()
        assert not job.attention
    units = centers.scale**2
    return labels, scan.bounds.lower.astype(float) / units, scan.bounds.upper.astype(float) / units


def assert_stored_bounds_enclose(points, k, metric):
    labels, lower, upper = stored_bounds(points, k, metric)
    true = true_costs(points, k, metric)
    rows = np.arange(len(points))
    assert (true[rows, labels] <= upper).all()
    true[rows, labels] = np.inf
    assert (lower[:, np.arange(k) % LANES] <= true).all()


@needs_float16
@both_metrics
@pytest.mark.parametrize("kind", HARD)
@pytest.mark.parametrize("k", [7, 21])
def test_few_centers_store_bounds_that_enclose_the_distances(k, kind, metric):
    for points in hard_points(kind, k + 20):
        assert_stored_bounds_enclose(points, k, metric)


@needs_float16
@pytest.mark.parametrize("case", WORST)
@pytest.mark.parametrize("k", [7, 21, 48])  # with more, these ties would make the scan give up
def test_few_centers_bounds_just_enclose_the_worst_cases_of_float16(k, case):
    make, side, least_share = WORST[case]
    points = make(k)
    lower, upper = score_bounds(points, k, "euclidean")
    true = (points[-k:] ** 2).sum(axis=1) - 2 * points @ points[-k:].T
    assert_margin_is_needed(lower, true, upper, side, least_share)
    assert_stored_bounds_enclose(points, k, "euclidean")


# When the scans give up


@needs_float16
@pytest.mark.parametrize(
    ("scan_type", "k"), [(FewCentersScan, 20), (SparseScan, MANY_CENTERS)], ids=["few", "many"]
)
@pytest.mark.parametrize(("n", "gives_up"), [(40, False), (2000, True)])
def test_a_float16_scan_gives_up_only_after_many_rechecks(scan_type, k, n, gives_up):
    points = noise(n + k, 8)
    points[:, 0] += 1e4  # float16 then rules out no center
    data = dataset(sparse.csr_array(points[:n]), threads=1)
    centers, plan = Placer().place(data, points[-k:])
    assert plan.screen == "float16"
    job = in_turn(*scan_type(data, centers, plan).bind(data, centers, aligned_zeros(n, np.int32)))
    job.run()
    done = Pass(*job.counts)
    assert bool(done.gave_up) == gives_up
    assert gives_up or done.rechecked == n * k < PATIENCE


# The screen for two centers, which is Euclidean only


def doubts_at(points, leads):
    """Tell for each point whether the screen would doubt it, if its true lead were as given.

    The centers are the last two points, and the lead is the squared distance to the first less that
    to the second. Moving their stored squares apart changes a lead, but not its error or margin.
    """
    data = dataset(sparse.csr_array(points), threads=1)
    centers, plan = Placer(splits=True).place(data, points[-2:])
    assert plan.scan == "two_centers"
    costs = naive.costs(points, points[-2:])
    shifts = leads - (costs[:, 0] - costs[:, 1])
    low_parts = centers.form.square[LOW].copy()
    labels = aligned_zeros(1, np.int32)
    doubts = np.empty(data.n, bool)
    for i, shift in enumerate(shifts):
        centers.form.square[LOW] = low_parts + np.array([shift, -shift]) / 2
        row = data.part(np.array([i]))
        scan = PairScan(row, centers, plan)
        (job,) = scan.bind(row, centers, labels)
        job.run()
        _, rechecks, _ = job.counts
        doubts[i] = rechecks > 0
    return doubts


@pytest.mark.parametrize("kind", HARD)
def test_two_centers_error_is_within_the_margin(kind):
    for points in hard_points(kind, 24):
        assert doubts_at(points, leads=0).all()


@pytest.mark.parametrize("kind", LONG_KINDS)
def test_two_centers_margin_holds_for_long_rows(kind):
    assert doubts_at(HARD[kind](noise(12, 20_000)), leads=0).all()


def test_two_centers_margin_holds_where_the_gaps_underflow():
    points = noise(24, 30)
    points[-2:] *= 1e-52
    assert doubts_at(points, leads=0).all()


@pytest.mark.parametrize("sign", [-1, 1])
def test_two_centers_margin_is_tight_on_plain_data(sign):
    points = noise(24, 64)
    sizes = np.linalg.norm(points, axis=1) * np.linalg.norm(points[-1] - points[-2])
    assert not doubts_at(points, leads=sign * 4e-7 * sizes).any()
