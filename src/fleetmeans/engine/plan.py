"""The planner: how a job is done, from its shape, the machine and the budget.

A plan changes the time and the memory that a job takes, and no bit of its result. It is plain data,
so printing it shows every choice. `forcing.forced` overrules the choices.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple, cast

from fleetmeans.engine import forcing, tuning
from fleetmeans_kernels.assign.flat.vote import MAX_CENTERS
from fleetmeans_kernels.assign.kdtree_build import FEATURES
from fleetmeans_kernels.assign.panels.bounds import WORD
from fleetmeans_kernels.assign.sparse.few_centers import FEW_CENTERS
from fleetmeans_kernels.assign.stand_ins import MAX_FEATURES
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.jit import Array

#: The special paths. Each can be left out, by an override or after it has failed on some rows.
PATHS = frozenset(
    {
        "bounds",
        "flat",
        "float16",
        "inertia_from_sums",
        "int16",
        "int8",
        "inverted_index",
        "kdtree",
        "partial_updates",
        "point_tree",
        "term_changes",
        "two_centers",
    }
)

#: Bytes that a thread of the panel scan has for each pair of a row and a panel.
PAIR_BYTES = 152
ScanName = Literal["direct", "few_centers", "flat", "kdtree", "panels", "sparse", "two_centers"]
ScreenName = Literal["none", "float32", "float16", "int16", "int8", "index"]


class Shape(NamedTuple):
    """What is known of a job."""

    layout: str  # "dense" or "csr"
    n: int
    d: int
    k: int  # centers, or candidates for a seed
    width: float  # values in an average row
    passes: int = 1  # the most times that the rows will be labeled
    algorithm: str = "lloyd"
    estimates: bool = False  # whether the distances to the nearest centers are wanted, if cheap
    splits: bool = False  # whether it is one of many splits in two
    #: Whether sparse centers can have float16 lines: they stay within twice the screens' range.
    float16_fits: bool = False
    served: bool = False  # whether the centers are laid out once for many calls
    #: Gives the most threads. That takes time to find out, and matters only for many centers.
    threads: Callable[[], int] = lambda: 1


class Machine(NamedTuple):
    """What the CPU offers."""

    int8: bool
    int16: bool
    float16: bool
    panel_registers: int


MACHINE = Machine(cpu.INT8_DOT is not None, cpu.HAS_AVX2, cpu.HAS_FLOAT16, cpu.PANEL_REGISTERS)


class Plan(NamedTuple):
    """How rows are labeled, and how the centers follow."""

    shape: Shape
    budget: int
    without: frozenset[str]
    scan: ScanName
    screen: ScreenName
    #: Whether the scan keeps bounds.
    prunes: bool
    #: The plan with bounds that takes over: after so many passes, or once no more than this share
    #: of the rows moves in one.
    later: "Plan | None" = None
    after_passes: float = math.inf
    after_share: float = 0.0

    @property
    def packed_bytes(self) -> int:
        """The room for rows that stay packed from pass to pass."""
        return int(tuning.PACKED_SHARE * self.budget) if self.shape.passes > 1 else 0

    @property
    def bound_bytes(self) -> int:
        """The room for the packed rows and the bounds together."""
        return int(tuning.BOUNDS_SHARE * self.budget)

    @property
    def scratch_bytes(self) -> int:
        """The room for all threads' scratch."""
        return int(tuning.SCRATCH_SHARE * max(self.budget, tuning.LEAST_BUDGET))

    @property
    def notes_terms(self) -> bool:
        """Whether the bounds of sparse rows follow the terms that each update has changed."""
        fits = (
            tuning.NOTE_BYTES * self.shape.d + tuning.SPARSE_BOUND_BYTES * self.shape.n
            <= self.bound_bytes
        )
        return self.scan == "sparse" and self.prunes and fits and self.allows("term_changes")

    def allows(self, path: str) -> bool:
        """Tell whether a special path may be taken."""
        return path not in self.without

    def after_failure(self) -> "Plan":
        """Return the plan for the rest of a run in which this screen has separated too little."""
        # The float32 of these two scans fails on the same rows.
        failed = {"flat", "kdtree"} if self.screen == "float32" else {self.screen}
        return plan(self.shape, self.budget, self.without | failed)

    def __str__(self) -> str:
        when = (
            f"under {self.after_share:.1%} moves"
            if self.after_share
            else f"after {self.after_passes} passes"
        )
        later = (
            f", then {self.later.scan} with {self.later.screen} and bounds {when}"
            if self.later
            else ""
        )
        return (
            f"{self.shape.n:,} x {self.shape.d:,} {self.shape.layout}, k={self.shape.k:,}: "
            f"scan {self.scan}, screen {self.screen}, "
            f"{'with' if self.prunes else 'no'} bounds{later}, "
            f"budget {self.budget / 1e6:,.0f} MB"
        )


def float16_width(k: int) -> int:
    """Return the values in a float16 line: a power of two."""
    return max(1 << (k - 1).bit_length(), cpu.LANES // 2)


def tile_screen(d: int, without: frozenset[str], machine: Machine = MACHINE) -> ScreenName:
    """Return the tile for dense rows of d features."""
    fits = tuning.INT8_FEATURES <= d <= MAX_FEATURES
    return "int8" if machine.int8 and fits and "int8" not in without else "float32"


def _needs_no_screen(shape: Shape) -> bool:
    return shape.n * shape.k * (shape.width + 16) <= tuning.DIRECT_WORK


def _kdtree_pays(shape: Shape, budget: int, machine: Machine) -> bool:
    rows = min(shape.n // shape.d, tuning.KDTREE_ROWS[1])
    return (
        shape.k >= tuning.KDTREE_CENTERS
        and shape.passes >= tuning.KDTREE_PASSES
        and shape.k * shape.passes * machine.panel_registers >= tuning.KDTREE_REGISTERS
        and tuning.KDTREE_CENTER_ROWS * shape.k <= rows
        and shape.n * tuning.KDTREE_ROW_BYTES < tuning.BOUNDS_SHARE * budget
    )


def panel_batch_rows(n: int, words: int) -> int:
    """Return the rows in a batch of the panel scan, if a packed row has so many words."""
    return -(-max(min(tuning.BATCH_ROWS, cpu.BATCH_BYTES // (4 * words), n), 1) // WORD) * WORD


def panel_batch_pairs(rows: int, k: int) -> int:
    """Return the pairs of a row and a panel that such a batch has room for."""
    count = -(-k // cpu.LANES)
    return min(max(tuning.BATCH_PAIRS, tuning.PANEL_PAIRS * count) + WORD * count, rows * count)


def _is_heavy(shape: Shape) -> bool:
    """Tell whether a row's distances to all centers cost much more than handling the row."""
    return shape.k * (shape.d + tuning.ROW_FEATURES) >= tuning.HEAVY_WORK


def _has_int16(shape: Shape, without: frozenset[str], machine: Machine) -> bool:
    return machine.int16 and shape.d <= tuning.INT16_MOST_FEATURES and "int16" not in without


def _flat_screen(shape: Shape, without: frozenset[str], machine: Machine) -> ScreenName:
    screen = tile_screen(shape.d, without, machine)
    pays = shape.d >= (tuning.INT8_FEATURES if shape.passes == 1 else tuning.INT16_FEATURES)
    beaten = screen == "int8" and _is_heavy(shape)
    return "int16" if pays and not beaten and _has_int16(shape, without, machine) else screen


def _flat_passes(shape: Shape, budget: int) -> int | None:
    """Return after how many passes the bounds of the panel scan save more than they cost."""
    unpruned = (
        2 * shape.d <= tuning.INT16_FEATURES
        and shape.k * (shape.d + 6) >= tuning.PANEL_FLOAT32_WORK
    )
    if not (_is_heavy(shape) or unpruned or (shape.d >= tuning.PANEL_FEATURES and shape.k > 4)):
        return None
    scratch = PAIR_BYTES * panel_batch_pairs(tuning.BATCH_ROWS, shape.k)
    room = tuning.SCRATCH_SHARE * max(budget, tuning.LEAST_BUDGET)
    passes = 1 if shape.d >= tuning.PANEL_FEATURES or shape.d <= FEATURES else tuning.FLAT_PASSES
    long = shape.n >= tuning.BOUNDED_ROWS and passes + tuning.PANEL_PASSES <= shape.passes
    return passes if long and shape.threads() * scratch <= room else None


def _dense_scan(
    shape: Shape, budget: int, without: frozenset[str], machine: Machine, prunes: bool
) -> ScanName:
    fits = {"flat": shape.k < MAX_CENTERS, "kdtree": shape.d <= FEATURES and shape.n < 2**31}
    valid = {"direct", "panels", *(name for name in fits if fits[name])} - without
    if shape.algorithm == "elkan":
        return "panels"
    if (override := forcing.current.get()) and override.scan in valid:
        return cast(ScanName, override.scan)
    if _needs_no_screen(shape):
        return "direct"
    if "kdtree" in valid and prunes and _kdtree_pays(shape, budget, machine):
        return "kdtree"
    return "flat" if "flat" in valid else "panels"


def _has_float16(shape: Shape, without: frozenset[str], machine: Machine) -> bool:
    return shape.float16_fits and machine.float16 and "float16" not in without


def _sparse_scan(shape: Shape, budget: int, without: frozenset[str], machine: Machine) -> ScanName:
    if shape.splits and shape.d <= tuning.TWO_CENTERS_COLUMNS and "two_centers" not in without:
        return "two_centers"
    if shape.k > FEW_CENTERS or not _has_float16(shape, without, machine):
        return "sparse"
    lines, entries = (
        2 * float16_width(shape.k) * shape.d,
        shape.n * shape.width * min(shape.passes, 20),
    )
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


def _staged(first: Plan, machine: Machine) -> Plan:
    """Return a plan of the flat scan together with the one with bounds that is to follow it."""
    shape, without = first.shape, first.without
    if passes := _flat_passes(shape, first.budget):
        later = first._replace(
            scan="panels", screen=tile_screen(shape.d, without, machine), prunes=True
        )
        screen = later.screen if later.screen == "int8" else first.screen  # so they share the rows
        return first._replace(screen=screen, later=later, after_passes=passes)
    screen = first.screen
    if (
        screen == "float32"
        and 2 * shape.d > tuning.INT16_FEATURES
        and _has_int16(shape, without, machine)
    ):
        screen = "int16" if shape.k * shape.d >= tuning.INT16_BOUNDS_WORK else screen
    if screen == "float32" or shape.n * shape.d < tuning.BOUNDED_VALUES:
        return first
    return first._replace(
        later=first._replace(screen=screen, prunes=True), after_share=tuning.BOUNDED_SHARE
    )


def plan(
    shape: Shape, budget: int, without: frozenset[str] = frozenset(), machine: Machine = MACHINE
) -> Plan:
    """Return the plan for labeling rows, `without` some of the special paths."""
    override, without = forcing.current.get(), without | left_out()
    prunes = shape.algorithm == "elkan" or (shape.algorithm == "auto" and shape.passes > 2)
    bounded = prunes and "bounds" not in without
    screen: ScreenName = "float32"
    if shape.layout == "csr":
        scan = _sparse_scan(shape, budget, without, machine)
        if scan == "few_centers" or (
            shape.k > FEW_CENTERS and _has_float16(shape, without, machine)
        ):
            screen = "float16"
        room = tuning.BOUNDS_SHARE * budget
        bounded &= tuning.SPARSE_BOUND_BYTES * shape.n <= room
    elif (scan := _dense_scan(shape, budget, without, machine, prunes)) == "panels":
        screen = tile_screen(shape.d, without, machine)
    elif scan != "kdtree":
        screen = "none" if scan == "direct" else _flat_screen(shape, without, machine)
    result = Plan(shape, budget, without, scan, screen, bounded and scan in ("panels", "sparse"))
    if scan == "flat" and bounded:  # one that is forced has its own bounds from the start
        forced = override and override.scan
        result = result._replace(prunes=screen != "float32") if forced else _staged(result, machine)
    if override:
        override.plans.append(result)
    return result


def flat_plan(shape: Shape, budget: int, without: frozenset[str] = frozenset()) -> Plan:
    """Return the plan for a job that only the flat scan's tiles can do."""
    without |= left_out()
    return Plan(shape, budget, without, "flat", _flat_screen(shape, without, MACHINE), False)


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
        """Return the plan for the seeds that are left when int8 has separated too little."""
        return self._replace(screen="float32")


def plan_seeding(
    shape: Shape, seeds: int, budget: int, spread: Callable[[], TermSpread]
) -> SeedingPlan:
    """Return the plan for k-means++ with `shape.k` candidates for each of its seeds.

    The `spread` of sparse rows' terms takes time to find out, and is asked for only if it matters.
    """
    without, room = left_out(), int(tuning.PACKED_SHARE * budget)
    result = SeedingPlan(shape, room, "float32")
    direct, building = tuning.SEED_SPARSE(1, shape.width), tuning.BUILD_INDEX(shape.width)
    if _needs_no_screen(shape):
        result = result._replace(screen="none")
    elif shape.layout == "dense":
        result = result._replace(screen=tile_screen(shape.d, without))
    elif seeds * direct > building and "inverted_index" not in without:
        least, most = tuning.INDEX_SLAB_ROWS
        slab = min(max(-(-shape.n // (2 * shape.threads() * least)) * least, least), most)
        entries, starts = shape.n * shape.width, -(-shape.n // slab) * shape.d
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
