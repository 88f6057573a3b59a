"""The special paths, which tests and benchmarks can leave out, and the record of the plans.

A *special path* is a quicker way to do some work, which can also be done without it. Tests and
benchmarks overrule the planner inside `with forcing.forced(...)`, which sets an *override*.
"""

from typing import TypeVar

from fleetmeans.engine import forcing

AnyPlan = TypeVar("AnyPlan")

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


def left_out() -> frozenset[str]:
    """Return the paths that `forcing.forced` leaves out. Outside of it there are none."""
    override = forcing.current.get()
    return override.without if override else frozenset()


def noted(chosen: AnyPlan) -> AnyPlan:
    """Return the plan `chosen`. Under `forcing.forced`, also append it to the recorded plans."""
    override = forcing.current.get()
    if override:
        override.plans.append(chosen)
    return chosen
