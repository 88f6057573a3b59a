"""The planner's part for sparse rows: the scan, the screen, and whether there are bounds.

`shape.width` is the entries in an average row. `FEW_CENTERS` is 64, the most that the scan
"few_centers" takes. `left_out()` has the special paths that a test or a benchmark forbids, and
`noted` returns a plan after recording it for those.
"""

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.paths import left_out, noted
from fleetmeans.engine.plan.plans import MACHINE, Machine, Plan, ScanName, Shape
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS
from fleetmeans_kernels.runtime import cpu


def float16_width(k: int) -> int:
    """Return the length of a term's float16 line, which has a value for each of k centers.

    It is a power of two, and at least half a vector.
    """
    return max(1 << (k - 1).bit_length(), cpu.LANES // 2)


def _has_float16(plan: Plan) -> bool:
    """Tell whether the centers' values, the CPU and the plan all allow a float16 screen."""
    return plan.shape.float16_fits and plan.machine.float16 and plan.allows("float16")


def _scan(plan: Plan) -> ScanName:
    """Return "two_centers" for a split, "few_centers" if its float16 lines pay, or "sparse"."""
    shape = plan.shape
    # A split is one step of bisecting. Its table has a line for every column, so d is limited.
    if shape.splits and shape.d <= tuning.TWO_CENTERS_COLUMNS and plan.allows("two_centers"):
        return "two_centers"
    if shape.k > FEW_CENTERS or not _has_float16(plan) or shape.algorithm == "elkan":
        return "sparse"
    room = tuning.PACKED_SHARE * plan.budget
    # Unless the centers serve many calls, the lines must pay for themselves within this job. Up to
    # FLOAT16_BYTES always do, and so do FLOAT16_ENTRY_BYTES for each entry that the passes read.
    if not shape.served:
        entries = shape.n * shape.width * min(shape.passes, tuning.FLOAT16_PASSES)
        room = min(room, max(tuning.FLOAT16_BYTES, tuning.FLOAT16_ENTRY_BYTES * entries))
    line_bytes = tuning.FLOAT16_VALUE_BYTES * float16_width(shape.k) * shape.d
    return "few_centers" if line_bytes <= room else "sparse"


def plan_sparse(
    shape: Shape, budget: int, without: frozenset[str] = frozenset(), machine: Machine = MACHINE
) -> Plan:
    """Return the plan for labeling sparse rows, `without` some of the special paths."""
    blank = Plan(shape, budget, without | left_out(), machine)
    scan = _scan(blank)
    # With many centers, the scan "sparse" can read a float16 copy of the term table too.
    has_lines = scan == "few_centers" or (shape.k > FEW_CENTERS and _has_float16(blank))
    is_long = shape.width >= tuning.BOUNDED_ENTRIES  # or else bounds do not pay with few centers
    has_bounds = scan == "sparse" or (scan == "few_centers" and is_long)
    fits = tuning.SPARSE_BOUND_BYTES * shape.n <= blank.bound_bytes
    chosen = blank._replace(
        scan=scan,
        screen="float16" if has_lines else "float32",
        prunes=has_bounds and shape.may_prune and blank.allows("bounds") and fits,
    )
    return noted(chosen)


def after_failure(failed: Plan) -> Plan:
    """Return the plan to go on with when a screen has separated too little."""
    without = failed.without | {failed.screen}
    return plan_sparse(failed.shape, failed.budget, without, failed.machine)
