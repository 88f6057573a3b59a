"""The planner's part for k-means++: how its candidates are screened."""

from collections.abc import Callable
from typing import NamedTuple

from fleetmeans.engine import tuning
from fleetmeans.engine.plan.paths import left_out, noted
from fleetmeans.engine.plan.plans import MACHINE, Machine, ScreenName, Shape
from fleetmeans_kernels.assign.stand_ins import MAX_FEATURES
from fleetmeans_kernels.runtime.jit import Array

#: Bytes in an inverted index: for a posting, for the start of a term's postings in a slab of rows,
#: and for a row's value in a whole column.
POSTING_BYTES = 6
START_BYTES = 4
COLUMN_VALUE_BYTES = 2
#: An index has at most so many starts for each entry of the rows.
MOST_STARTS = 4


def tile_screen(d: int, without: frozenset[str], machine: Machine = MACHINE) -> ScreenName:
    """Return the tile for dense rows of d features."""
    fits = tuning.INT8_FEATURES <= d <= MAX_FEATURES
    return "int8" if machine.int8 and fits and "int8" not in without else "float32"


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


def plan_dense_seeding(shape: Shape, budget: int) -> SeedingPlan:
    """Return the plan for k-means++ on dense rows, with `shape.k` candidates for each seed."""
    screen = "none" if shape.needs_no_screen else tile_screen(shape.d, left_out())
    return noted(SeedingPlan(shape, int(tuning.PACKED_SHARE * budget), screen))


def _with_index(
    plain: SeedingPlan, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return a plan with an inverted index if that fits and pays, or else the `plain` one."""
    shape = plain.shape
    # Both are nanoseconds for a row: to screen it for one seed, and to enter it in the index.
    screening = tuning.SEED_SPARSE(1, shape.width)
    building = tuning.BUILD_INDEX(shape.width)
    if seeds * screening <= building or "inverted_index" in left_out():
        return plain
    least, most = tuning.INDEX_SLAB_ROWS
    half_share = -(-shape.n // (2 * shape.threads() * least)) * least
    slab_rows = min(max(half_share, least), most)
    entries = shape.n * shape.width
    starts = -(-shape.n // slab_rows) * shape.d
    if entries >= 2**31 or starts > MOST_STARTS * entries:
        return plain
    terms = spread()
    room = plain.packed_bytes
    if budget >= tuning.LEAST_BUDGET:
        # The centers' table is made only after the index has gone, and is larger than this.
        room += tuning.INDEX_PLACE_BYTES * terms.places
    size = POSTING_BYTES * terms.postings + START_BYTES * starts
    size += COLUMN_VALUE_BYTES * shape.n * len(terms.columns)
    if size > room or seeds * (screening - shape.k * terms.work) <= building:
        return plain
    return plain._replace(screen="index", slab_rows=slab_rows, terms=terms)


def plan_sparse_seeding(
    shape: Shape, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return the plan for k-means++ on sparse rows, with `shape.k` candidates for each seed.

    The `spread` of the rows' terms takes time to find out, and is asked for only if it matters.
    """
    plain = SeedingPlan(shape, int(tuning.PACKED_SHARE * budget), "float32")
    if shape.needs_no_screen:
        return noted(plain._replace(screen="none"))
    return noted(_with_index(plain, seeds, budget, spread))
