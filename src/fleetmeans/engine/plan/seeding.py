"""The planner's part for k-means++: how its candidates are screened.

`left_out()` has the special paths that a test or a benchmark forbids, and `noted` returns a plan
after recording it for those. `PACKED_SHARE` of the budget may go to packed rows or to the index.
"""

from collections.abc import Callable
from typing import NamedTuple

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.paths import left_out, noted
from fleetmeans.engine.plan.plans import MACHINE, Machine, ScreenName, Shape
from fleetmeans.engine.plan.screens import can_use_int8, can_use_int16
from fleetmeans_kernels.runtime.jit import Array


def tile_screen(d: int, without: frozenset[str], machine: Machine = MACHINE) -> ScreenName:
    """Return the screen for dense rows in seeding and DBSCAN: int8 if it is usable, or float32."""
    return "int8" if can_use_int8(d, without, machine) else "float32"


class TermSpread(NamedTuple):
    """What an inverted index of some sparse rows would be like.

    The index has a whole column for each frequent term. For any other term it has a list of
    *postings*, one for each row that has the term.
    """

    columns: Array  # the terms that get whole columns
    postings: int  # the postings of all other terms
    work: float  # nanoseconds to screen one row for one candidate
    center_values: int  # how many non-zero values the centers may come to have


class SeedingPlan(NamedTuple):
    """How the candidates of k-means++ are screened."""

    shape: Shape
    packed_bytes: int  # the room for packed rows, or for the inverted index
    screen: ScreenName  # "index" is the inverted index, and "none" the reference alone
    slab_rows: int = 0  # the inverted index is built in slabs of this many rows
    terms: TermSpread | None = None  # set only with the inverted index

    def after_failure(self) -> "SeedingPlan":
        """Return the plan for the seeds that are left when integers have separated too little."""
        if self.screen == "int8" and can_use_int16(self.shape.d, left_out(), MACHINE):
            return self._replace(screen="int16")
        return self._replace(screen="float32")


def plan_dense_seeding(shape: Shape, budget: int) -> SeedingPlan:
    """Return the plan for k-means++ on dense rows, with `shape.k` candidates for each seed."""
    screen = "none" if shape.needs_no_screen else tile_screen(shape.d, left_out())
    return noted(SeedingPlan(shape, int(tuning.PACKED_SHARE * budget), screen))


def _with_index(
    plain: SeedingPlan, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return a plan with an inverted index if that fits and pays, or else the `plain` one.

    It pays if the time that it saves on all `seeds` exceeds that of building it. `shape.width` is
    the entries in an average row.
    """
    shape = plain.shape
    # Both are nanoseconds for a row: to screen it for one seed, and to enter it in the index.
    screening = tuning.SEED_SPARSE(1, shape.width)
    building = tuning.BUILD_INDEX(shape.width)
    if seeds * screening <= building or "inverted_index" in left_out():
        return plain
    # A slab is a range of rows with postings of its own. Each thread should get a few slabs, whose
    # rows are a multiple of `least`, and at most `most`.
    least, most = tuning.INDEX_SLAB_ROWS
    wanted_slabs = tuning.INDEX_THREAD_SLABS * shape.threads()
    wanted_rows = -(-shape.n // (wanted_slabs * least)) * least
    slab_rows = min(max(wanted_rows, least), most)
    entries = shape.n * shape.width
    starts = -(-shape.n // slab_rows) * shape.d  # each slab notes where each term's postings start
    # An int32 must number the entries, and the starts must not outnumber them by far.
    if entries >= tuning.INT32_LIMIT or starts > tuning.INDEX_MOST_STARTS * entries:
        return plain
    terms = spread()
    room = plain.packed_bytes
    if budget >= tuning.LEAST_BUDGET:
        # The index may borrow the memory of the centers' table, which is made only after the index
        # has gone, and is larger than this. A budget below the usual least gets no such loan.
        room += tuning.INDEX_CELL_BYTES * terms.center_values
    size = tuning.INDEX_POSTING_BYTES * terms.postings + tuning.INDEX_START_BYTES * starts
    size += tuning.INDEX_COLUMN_VALUE_BYTES * shape.n * len(terms.columns)
    if size > room or seeds * (screening - shape.k * terms.work) <= building:
        return plain
    return plain._replace(screen="index", slab_rows=slab_rows, terms=terms)


def plan_sparse_seeding(
    shape: Shape, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return the plan for k-means++ on sparse rows, with `shape.k` candidates for each seed.

    `seeds` is the number of seeds to pick. `spread` takes time, and is called only if it matters.
    """
    plain = SeedingPlan(shape, int(tuning.PACKED_SHARE * budget), "float32")
    if shape.needs_no_screen:
        return noted(plain._replace(screen="none"))
    return noted(_with_index(plain, seeds, budget, spread))
