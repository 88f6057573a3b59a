"""The planner: its choices follow the shape, and none of them changes a result."""

import re
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pytest

from fleetmeans import BisectingKMeans, KMeans, MiniBatchKMeans, linkage
from fleetmeans.engine import tuning
from fleetmeans.engine.assign.serving import ReadyCenters
from fleetmeans.engine.data.term_table import SparseCenters
from fleetmeans.engine.fit.minibatch_step import Stepper
from fleetmeans.engine.fit.shard import Shard
from fleetmeans.engine.forcing import forced
from fleetmeans.engine.plan.dense import after_failure, plan_dense, reviewed
from fleetmeans.engine.plan.dense_costs import row_bytes
from fleetmeans.engine.plan.paths import PATHS
from fleetmeans.engine.plan.plans import Counted, Machine, Shape
from fleetmeans.engine.plan.sparse import plan_sparse
from fleetmeans.engine.update.sparse import SparseUpdater
from fleetmeans.engine.update.sums import SumUpdater
from fleetmeans_kernels.assign.dense.blocks import Int8Blocks, Int16Blocks
from fleetmeans_kernels.assign.dense.by_length import ByLength
from fleetmeans_kernels.assign.dense.head import Head
from fleetmeans_kernels.assign.dense.row_bounds import RowBounds
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.kernel import kernel
from tests.samples import DENSE_WAYS, ROOT, SAMPLES, dataset, noise, text


def shape(n, d, k, layout="dense", **facts):
    return Shape(
        layout,
        n,
        d,
        k,
        d if layout == "dense" else 50,
        **{"passes": 300, "algorithm": "auto"} | facts,
    )


AVX2 = Machine(int8=True, int16=True, float16=True, costs=tuning.TARGET_COSTS["avx2"])
GENERIC = Machine(int8=False, int16=False, float16=False, costs=tuning.TARGET_COSTS["generic"])
BUDGET = 256_000_000


@pytest.mark.parametrize(
    ("job", "machine", "scan", "screen"),
    [
        (shape(150, 4, 3), AVX2, "direct", "none"),
        (shape(10**6, 8, 20), AVX2, "flat", "float32"),
        (shape(10**6, 3, 64), AVX2, "kdtree", "float32"),
        (shape(10**6, 3, 64, passes=3), AVX2, "flat", "float32"),
        (shape(10**6, 3, 8), AVX2, "flat", "float32"),
        (shape(10**6, 3, 8, has_tolerance=False), AVX2, "kdtree", "float32"),
        (shape(10**5, 128, 16), AVX2, "flat", "int16"),
        (shape(10**5, 128, 1000, passes=1, directions=lambda: 128), AVX2, "flat", "int8"),
        (shape(10**5, 128, 1000, passes=1, directions=lambda: 20), AVX2, "heads", "int16"),
        (shape(10**5, 784, 10, directions=lambda: 7), AVX2, "flat", "int16"),
        (shape(10**5, 128, 1000), GENERIC, "flat", "float32"),
        (shape(10**5, 10**5, 20, "csr", float16_fits=True), AVX2, "few_centers", "float16"),
        (shape(10**5, 10**5, 20, "csr"), AVX2, "sparse", "float32"),
    ],
)
def test_a_shape_gets_its_scan(job, machine, scan, screen):
    plan = plan_dense if job.layout == "dense" else plan_sparse
    chosen = plan(job, BUDGET, machine=machine)
    assert (chosen.scan, chosen.screen) == (scan, screen)
    assert f"scan {scan}, screen {screen}" in str(chosen)


@pytest.mark.parametrize(
    ("job", "has_groups"),
    [
        (shape(10**5, 128, 1000), True),
        (shape(10**5, 128, 1000, algorithm="lloyd"), False),
        (shape(10**5, 12, 4), False),
        (shape(10**5, 784, 10, directions=lambda: 7), False),
        (shape(10**5, 12, 4, algorithm="elkan"), True),
    ],
)
def test_many_centers_or_elkan_get_groups_after_the_first_pass(job, has_groups):
    later = plan_dense(job, BUDGET, machine=AVX2).later
    assert (later is not None and later.scan == "groups") == has_groups


@pytest.mark.parametrize(
    ("n", "d", "k"), [(10**6, 128, 4096), (10**6, 8, 1000), (10**5, 768, 10**4)]
)
def test_groups_grow_until_their_bounds_fit(n, d, k):
    chosen = plan_dense(shape(n, d, k), BUDGET, machine=AVX2).later
    packed = min(n * row_bytes(d, chosen.screen), chosen.packed_bytes)
    assert n / chosen.group_rows * k * 4 + packed <= chosen.bound_bytes


@pytest.mark.parametrize(("centers", "screen"), [(500, "int8"), (20, "int16")])
def test_int8_gives_way_once_its_rechecks_cost_more_than_it_saves(centers, screen):
    groups = plan_dense(shape(10**5, 384, 1000, directions=lambda: 384), BUDGET, machine=AVX2).later
    assert groups.screen == "int8"
    assert reviewed(groups, Counted(passes=4, centers=centers, rechecks=2)).screen == screen


def test_heads_that_leave_too_much_are_widened_and_then_dropped():
    chosen = plan_dense(shape(10**6, 128, 4096, passes=1), BUDGET, machine=AVX2)
    widths = [chosen.head]
    while chosen.head:
        chosen = after_failure(chosen)
        widths.append(chosen.head)
    assert widths == [32, 64, 0]


@pytest.mark.parametrize("rank", [2, 10, 60])
def test_the_directions_of_spread_are_about_the_rank(rank):
    axes = np.linalg.qr(noise(200, rank, 1))[0].T
    assert 0.6 * rank < dataset(noise(1000, rank) @ axes + 50).directions_of_spread < 1.4 * rank


@pytest.mark.skipif(not cpu.HAS_AVX2, reason="needs both integer tiles")
@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_takes_its_path(name):
    X, k = SAMPLES[name]()
    with forced(**DENSE_WAYS.get(name, {})) as record:
        KMeans(k, init=X[:k], max_iter=9).fit(X)
    chosen = record.plans[-1]
    scan, _, screen = name.partition("-")
    assert chosen.scan == scan
    assert bool(chosen.head) == (screen == "heads")
    assert screen in ("", "long", "heads", chosen.screen)


class Spy(NamedTuple):
    """Watches a method. A path is taken if `shows(result, *args)` is true for some call of it."""

    owner: type
    method: str
    shows: Callable[..., Any] = lambda *_: True


def kernel_named(name):
    return Spy(kernel, "bind", lambda _, called, *args: called.function.__name__ == name)


def kernel_given(kind):
    def holds(value):
        return isinstance(value, kind) or (isinstance(value, tuple) and any(map(holds, value)))

    return Spy(kernel, "bind", lambda _, *args: holds(args))


def kernel_on_another_thread():
    return Spy(kernel, "bind", lambda *_: threading.current_thread() is not threading.main_thread())


def fit(X, k, kind=KMeans, **options):
    model = kind(k, random_state=0, **{"max_iter": 12} | options).fit(X)
    return model.labels_, model.cluster_centers_, model.inertia_, getattr(model, "n_iter_", 0)


def fit_from_rows(X, k):
    """Without k-means++, which has screens of its own."""
    return fit(X, k, init=X[:k])


def predict(X, k):
    return (KMeans.from_centers(noise(k, X.shape[1], 1)).predict(X),)


def stream(X, k):
    model = MiniBatchKMeans(k, random_state=0)
    for batch in np.split(X, 5):
        model.partial_fit(batch)
    return model.labels_, model.cluster_centers_


class PathCase(NamedTuple):
    """A small call that takes a special path, and how to see that it does."""

    call: Callable[[], tuple]
    spy: Spy
    way: str | None = None  # of DENSE_WAYS, if the planner would not take the path for so few rows
    is_possible: bool = True  # on this CPU


PATH_CASES = {
    "bounds": PathCase(
        lambda: fit(noise(2000, 33), 20), kernel_given(RowBounds), "flat-int16", cpu.HAS_AVX2
    ),
    "compiled_loop": PathCase(lambda: fit(noise(2000, 8), 10), kernel_named("run_ahead")),
    "few_rows": PathCase(lambda: predict(noise(3, 40), 100), kernel_named("assign_few_rows")),
    "float16": PathCase(
        lambda: fit(text(), 20), kernel_named("assign_few_centers"), is_possible=cpu.HAS_FLOAT16
    ),
    "groups": PathCase(lambda: fit(noise(10_000, 32), 300), kernel_named("assign_groups")),
    "head": PathCase(lambda: fit(noise(1000, 100), 70), kernel_given(Head), "heads", cpu.HAS_AVX2),
    "inertia_from_sums": PathCase(
        lambda: fit(noise(500, 8), 3, max_iter=300, tol=0),
        Spy(SumUpdater, "known_inertias", lambda inertias, *_: inertias is not None),
    ),
    "int16": PathCase(
        lambda: fit_from_rows(noise(2000, 33), 20),
        kernel_given(Int16Blocks),
        "flat-int16",
        cpu.HAS_AVX2,
    ),
    "int8": PathCase(
        lambda: fit(noise(2000, 64), 20), kernel_given(Int8Blocks), "flat-int8", bool(cpu.INT8_DOT)
    ),
    "inverted_index": PathCase(lambda: fit(text(), 100), kernel_named("screen_by_index")),
    "kdtree": PathCase(lambda: fit(noise(6000, 2), 44), kernel_named("assign_kdtree")),
    "kept_scans": PathCase(lambda: predict(noise(100, 40), 20), Spy(ReadyCenters, "_run_kept")),
    "kept_steps": PathCase(
        lambda: stream(noise(1000, 8), 5),
        Spy(Stepper, "take_over", lambda is_reused, *_: is_reused),
    ),
    "length_order": PathCase(
        lambda: predict(noise(500, 64), 200),
        kernel_given(ByLength),
        "flat-int8",
        bool(cpu.INT8_DOT),
    ),
    "parallel_splits": PathCase(
        lambda: fit(
            text(8000), 4, BisectingKMeans, n_threads=2, bisecting_strategy="largest_cluster"
        ),
        kernel_on_another_thread(),
    ),
    "partial_updates": PathCase(  # `settle` tells whether the last update was a partial one
        lambda: fit(text(), 20), Spy(SparseUpdater, "settle", lambda was_partial, *_: was_partial)
    ),
    "point_tree": PathCase(lambda: (linkage(noise(500, 3)),), kernel_named("search_edges")),
    "reused_shard": PathCase(lambda: fit(noise(500, 8), 5, n_init=3), Spy(Shard, "start_over")),
    "term_changes": PathCase(lambda: fit(text(), 100), Spy(SparseCenters, "note_changes")),
    "two_centers": PathCase(lambda: fit(text(), 4, BisectingKMeans), kernel_named("assign_pair")),
}


def run_watched(case, without):
    """Return the results of a case's call, and whether it has taken its path."""
    owner, name, shows = case.spy
    method = getattr(owner, name)
    signs = []

    def watched(*args):
        result = method(*args)
        signs.append(shows(result, *args))
        return result

    with (
        pytest.MonkeyPatch.context() as patch,
        forced(**DENSE_WAYS.get(case.way, {}), without=without),
    ):
        patch.setattr(owner, name, watched)
        results = case.call()
    return results, any(signs)


@pytest.mark.compiles
@pytest.mark.parametrize("path", sorted(PATHS))
def test_leaving_out_a_special_path_changes_no_label(path):
    case = PATH_CASES[path]
    if not case.is_possible:
        pytest.skip("this CPU has no instructions for it")
    results, is_taken = run_watched(case, without=[])
    assert is_taken
    plain_results, is_taken = run_watched(case, without=[path])
    assert not is_taken
    for found, expected in zip(results, plain_results, strict=True):  # labels agree exactly too
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-15)


def test_the_manual_has_a_measurement_of_every_special_path():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.partition("## Special paths")[2].partition("\n## ")[0]
    assert set(re.findall(r"^\| `(\w+)` \|.*\dx \|", table, re.MULTILINE)) == PATHS
