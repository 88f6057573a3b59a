"""The planner: how a job is done, from its shape, the machine and the budget.

A plan changes the time and the memory that a job takes, and no bit of its result. `forcing.forced`
overrules the choices. `dense_plan.py` makes those for dense rows.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fleetmeans.engine import dense_plan, forcing, tuning
from fleetmeans.engine.plans import MACHINE, Machine, Plan, ScanName, ScreenName, Shape
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS
from fleetmeans_kernels.assign.stand_ins import MAX_FEATURES
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import Array

#: The special paths. Each can be left out, by an override or after it has failed on some rows.
PATHS = frozenset(
    {
        "bounds",
        "compiled_loop",
        "few_rows",
        "float16",
        "groups",
        "head",
        "inertia_from_sums",
        "int16",
        "int8",
        "inverted_index",
        "kdtree",
        "kept_scans",
        "kept_steps",
        "length_order",
        "parallel_splits",
        "partial_updates",
        "point_tree",
        "reused_shard",
        "term_changes",
        "two_centers",
    }
)


def float16_width(k: int) -> int:
    """Return the values in a float16 line: a power of two."""
    return max(1 << (k - 1).bit_length(), cpu.LANES // 2)


def tile_screen(d: int, without: frozenset[str], machine: Machine = MACHINE) -> ScreenName:
    """Return the tile for dense rows of d features."""
    fits = tuning.INT8_FEATURES <= d <= MAX_FEATURES
    return "int8" if machine.int8 and fits and "int8" not in without else "float32"


def _has_float16(shape: Shape, without: frozenset[str], machine: Machine) -> bool:
    return shape.float16_fits and machine.float16 and "float16" not in without


def _sparse_scan(shape: Shape, budget: int, without: frozenset[str], machine: Machine) -> ScanName:
    if shape.splits and shape.d <= tuning.TWO_CENTERS_COLUMNS and "two_centers" not in without:
        return "two_centers"
    if shape.k > FEW_CENTERS or not _has_float16(shape, without, machine):
        return "sparse"
    lines = 2 * float16_width(shape.k) * shape.d
    entries = shape.n * shape.width * min(shape.passes, 20)
    pays = (
        math.inf
        if shape.served
        else max(tuning.FLOAT16_BYTES, tuning.FLOAT16_ENTRY_BYTES * entries)
    )
    room = min(pays, tuning.PACKED_SHARE * budget)
    return "few_centers" if lines <= room and shape.algorithm != "elkan" else "sparse"


def left_out() -> frozenset[str]:
    """Return the paths that an override leaves out."""
    return override.without if (override := forcing.current.get()) else frozenset()


def _plan_sparse(blank: Plan) -> Plan:
    shape = blank.shape
    scan = _sparse_scan(shape, blank.budget, blank.without, blank.machine)
    has_lines = shape.k > FEW_CENTERS and _has_float16(shape, blank.without, blank.machine)
    fits = tuning.SPARSE_BOUND_BYTES * shape.n <= blank.bound_bytes
    has_bounds = scan == "sparse" or (
        scan == "few_centers" and shape.width >= tuning.BOUNDED_ENTRIES
    )
    return blank._replace(
        scan=scan,
        screen="float16" if scan == "few_centers" or has_lines else "float32",
        prunes=has_bounds and shape.may_prune and blank.allows("bounds") and fits,
    )


def noted(chosen: Plan) -> Plan:
    """Return a plan, after adding it to the record of an override."""
    if override := forcing.current.get():
        override.plans.append(chosen)
    return chosen


def _filled(blank: Plan) -> Plan:
    is_sparse = blank.shape.layout == "csr"
    return noted(_plan_sparse(blank) if is_sparse else dense_plan.plan_dense(blank))


def plan(
    shape: Shape, budget: int, without: frozenset[str] = frozenset(), machine: Machine = MACHINE
) -> Plan:
    """Return the plan for labeling rows, `without` some of the special paths."""
    return _filled(Plan(shape, budget, without | left_out(), machine))


def flat_plan(shape: Shape, budget: int, without: frozenset[str] = frozenset()) -> Plan:
    """Return the plan for a job that only the flat scan's tiles can do."""
    return dense_plan.flat(Plan(shape, budget, without | left_out()), shape.passes)


def after_failure(failed: Plan) -> Plan:
    """Return the plan to go on with when a head or a screen has separated too little."""
    if failed.head:
        return noted(dense_plan.after_head_failure(failed))
    without = failed.without | {failed.screen}
    if failed.shape.layout == "dense" and failed.screen == "float32":
        without |= {"int16", "int8", "kdtree"}  # they are no more precise
    elif failed.screen == "int16":
        without |= {"int8"}
    blank = Plan(failed.shape, failed.budget, without, failed.machine, least_head=failed.least_head)
    return _filled(blank)


class TermSpread(NamedTuple):
    """What an inverted index of some sparse rows would be like."""

    columns: Array  # the terms that get whole columns
    postings: int  # the entries of the others
    work: float  # nanoseconds for a row and a candidate
    places: int  # values that the centers may come to have


class SeedingPlan(NamedTuple):
    """How the candidates of k-means++ are screened."""

    shape: Shape
    packed_bytes: int
    screen: ScreenName
    slab_rows: int = 0  # of the inverted index
    terms: TermSpread | None = None

    def after_failure(self) -> "SeedingPlan":
        """Return the plan for the seeds that are left when integers have separated too little."""
        has_int16 = MACHINE.int16 and "int16" not in left_out()
        is_precise = self.screen == "int8" and self.shape.d <= tuning.INT16_MOST_FEATURES
        return self._replace(screen="int16" if has_int16 and is_precise else "float32")


def plan_seeding(
    shape: Shape, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return the plan for k-means++ with `shape.k` candidates for each of its seeds.

    The `spread` of sparse rows' terms takes time to find out, and is asked for only if it matters.
    """
    without = left_out()
    room = int(tuning.PACKED_SHARE * budget)
    result = SeedingPlan(shape, room, "float32")
    direct = tuning.SEED_SPARSE(1, shape.width)
    building = tuning.BUILD_INDEX(shape.width)
    if shape.needs_no_screen:
        result = result._replace(screen="none")
    elif shape.layout == "dense":
        result = result._replace(screen=tile_screen(shape.d, without))
    elif seeds * direct > building and "inverted_index" not in without:
        least, most = tuning.INDEX_SLAB_ROWS
        slab = min(max(-(-shape.n // (2 * shape.threads() * least)) * least, least), most)
        entries = shape.n * shape.width
        starts = -(-shape.n // slab) * shape.d
        if entries < 2**31 and starts <= 4 * entries:
            terms = spread()
            # The centers' table is made only after the index has gone, and is larger than this.
            room += tuning.INDEX_PLACE_BYTES * terms.places * (budget >= tuning.LEAST_BUDGET)
            fits = 6 * terms.postings + 4 * starts + 2 * shape.n * len(terms.columns) <= room
            if fits and seeds * (direct - shape.k * terms.work) > building:
                result = result._replace(screen="index", slab_rows=slab, terms=terms)
    if override := forcing.current.get():
        override.plans.append(result)
    return result
