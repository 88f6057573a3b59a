"""The planner: how a job is done, from its shape, the machine and the budget.

A plan changes the time and the memory that a job takes, and no bit of its result. It is plain data,
so printing it shows every choice. `forcing.forced` overrules the choices.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

from fleetmeans.engine import forcing, tuning
from fleetmeans_kernels.assign.few_features import MAX_CENTERS
from fleetmeans_kernels.assign.kdtree_build import FEATURES
from fleetmeans_kernels.assign.panels.tile_int8 import MAX_FEATURES
from fleetmeans_kernels.runtime import cpu

#: The special paths. Each can be left out, by an override or after it has failed on some rows.
PATHS = frozenset(
    {
        "bounds",
        "few_features",
        "float16",
        "inertia_from_sums",
        "int8",
        "inverted_index",
        "kdtree",
        "partial_updates",
        "quick_sums",
        "two_centers",
    }
)

ScanName = Literal["direct", "few_features", "kdtree", "panels", "sparse", "two_centers"]
ScreenName = Literal["none", "float32", "float16", "int8", "index"]


class Shape(NamedTuple):
    """What is known of a job."""

    layout: str  # "dense" or "csr"
    n: int
    d: int
    k: int  # centers, or candidates for a seed
    width: float  # values in an average row
    cosine: bool
    row_itemsize: int
    center_itemsize: int
    passes: int = 1  # the most times that the rows will be labeled
    algorithm: str = "lloyd"
    estimates: bool = False  # whether the distances to the nearest centers are wanted, if cheap
    splits: bool = False  # whether it is one of many splits in two
    #: For sparse centers that will be means, the terms that they can have, if no value of theirs or
    #: of the rows is negative and they start within twice the rows' range. Otherwise zero.
    positive_terms: int = 0


class Machine(NamedTuple):
    """What the CPU offers."""

    int8: bool
    float16: bool
    panel_registers: int


MACHINE = Machine(cpu.INT8_DOT is not None, cpu.HAS_FLOAT16, cpu.PANEL_REGISTERS)


class Plan(NamedTuple):
    """How rows are labeled, and how the centers follow."""

    shape: Shape
    budget: int
    without: frozenset[str]
    scan: ScanName
    screen: ScreenName
    #: Passes before bounds are kept, or None if they never are.
    prunes_after: int | None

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

    def allows(self, path: str) -> bool:
        """Tell whether a special path may be taken."""
        return path not in self.without

    def after_failure(self) -> "Plan":
        """Return the plan for the rest of a run in which this screen has separated too little."""
        by_scan = self.scan in ("few_features", "kdtree")  # their float32 fails on the same rows
        failed = {"few_features", "kdtree"} if by_scan else {self.screen}
        return plan(self.shape, self.budget, self.without | failed)

    def __str__(self) -> str:
        bounds = "none" if self.prunes_after is None else f"from pass {self.prunes_after + 1}"
        return (
            f"{self.shape.n:,} x {self.shape.d:,} {self.shape.layout}, k={self.shape.k:,}: "
            f"scan {self.scan}, screen {self.screen}, bounds {bounds}, "
            f"budget {self.budget / 1e6:,.0f} MB"
        )


def float16_width(k: int) -> int:
    """Return the values in a float16 line: half a cache line, or whole ones."""
    return cpu.LANES if k <= cpu.LANES else -(-k // (2 * cpu.LANES)) * 2 * cpu.LANES


def tile_screen(d: int, without: frozenset[str], machine: Machine = MACHINE) -> ScreenName:
    """Return the tile for dense rows of d features."""
    fits = tuning.INT8_FEATURES <= d <= MAX_FEATURES
    return "int8" if machine.int8 and fits and "int8" not in without else "float32"


def _has_quick_sums(shape: Shape, without: frozenset[str]) -> bool:
    fits = not shape.cosine and shape.d >= cpu.LANES and shape.k <= tuning.QUICK_CENTERS
    return fits and "quick_sums" not in without


def _needs_no_screen(shape: Shape) -> bool:
    tiny = shape.n * shape.k * (shape.width + 16) <= tuning.DIRECT_WORK
    return tiny or (shape.k <= tuning.DIRECT_CENTERS and shape.d >= tuning.INT8_FEATURES)


def _kdtree_pays(shape: Shape, budget: int, machine: Machine) -> bool:
    rows = min(shape.n // shape.d, tuning.KDTREE_ROWS[1])
    return (
        shape.k >= tuning.KDTREE_CENTERS
        and shape.passes >= tuning.KDTREE_PASSES
        and shape.k * shape.passes * machine.panel_registers >= tuning.KDTREE_REGISTERS
        and tuning.KDTREE_CENTER_ROWS * shape.k <= rows
        and shape.n * tuning.KDTREE_ROW_BYTES < tuning.BOUNDS_SHARE * budget
    )


def _panels_pay(shape: Shape, without: frozenset[str]) -> bool:
    n, d, k, quick = shape.n, shape.d, shape.k, _has_quick_sums(shape, without)
    failed = not without.isdisjoint(("int8", "few_features"))
    if failed and quick and k * shape.center_itemsize < tuning.TILE_BYTES:
        return False
    fetched = shape.passes > 1 and n * d * shape.row_itemsize >= tuning.UNCACHED_BYTES
    each = tuning.QUICK_BYTE * shape.center_itemsize if quick else tuning.REFERENCE_VALUE
    direct = n * (k + fetched * tuning.FETCH_CENTERS) * d * each
    packing = tuning.PANEL_CENTER_VALUE * k * d + tuning.PANEL_PASS
    panels = n * (tuning.PANEL_ROW_VALUE * d + tuning.PANEL_ROW) + packing
    return d < tuning.INT8_FEATURES or panels < direct


def _valid_scans(shape: Shape, without: frozenset[str]) -> set[str]:
    fits = {
        "few_features": shape.k <= MAX_CENTERS,
        "kdtree": shape.d <= FEATURES and shape.n < 2**31,
    }
    return {"direct", "panels", *(name for name in fits if fits[name])} - without


def _dense_scan(
    shape: Shape, budget: int, without: frozenset[str], machine: Machine, prunes: bool
) -> ScanName:
    if shape.algorithm == "elkan":
        return "panels"
    if _needs_no_screen(shape):
        return "direct"
    valid = _valid_scans(shape, without)
    if "kdtree" in valid and prunes and _kdtree_pays(shape, budget, machine):
        return "kdtree"
    cheap = shape.d <= tuning.FEW_FEATURES and shape.k * (shape.d + 6) <= tuning.FEW_FEATURES_WORK
    if "few_features" in valid and (cheap or (not prunes and shape.d < tuning.INT8_FEATURES)):
        return "few_features"
    return "panels" if _panels_pay(shape, without) else "direct"


def _sparse_screen(
    shape: Shape, budget: int, without: frozenset[str], machine: Machine
) -> ScreenName:
    lines = 2 * float16_width(shape.k) * (1 + shape.positive_terms)
    pays = shape.k in tuning.FLOAT16_CENTERS and shape.d <= tuning.FLOAT16_COLUMNS
    valid = machine.float16 and shape.positive_terms and "float16" not in without
    return "float16" if valid and pays and lines <= tuning.PACKED_SHARE * budget else "float32"


def left_out() -> frozenset[str]:
    """Return the paths that an override leaves out."""
    return override.without if (override := forcing.current.get()) else frozenset()


def plan(
    shape: Shape, budget: int, without: frozenset[str] = frozenset(), machine: Machine = MACHINE
) -> Plan:
    """Return the plan for labeling rows, `without` some of the special paths."""
    override, without = forcing.current.get(), without | left_out()
    elkan = shape.algorithm == "elkan"
    prunes = elkan or (shape.algorithm == "auto" and shape.passes > 2)
    scan: ScanName
    if shape.layout == "csr":
        paired = shape.splits and shape.d <= tuning.TWO_CENTERS_COLUMNS
        scan = "two_centers" if paired and "two_centers" not in without else "sparse"
        screen = _sparse_screen(shape, budget, without, machine)
        prunes &= scan == "sparse"
    else:
        if override and override.scan in _valid_scans(shape, without) and not elkan:
            scan = override.scan  # type: ignore[assignment]
        else:
            scan = _dense_scan(shape, budget, without, machine, prunes)
            few = shape.n < tuning.BOUNDED_ROWS and not elkan
            prunes &= not (few and scan == "panels")
        prunes &= scan in ("direct", "panels")
        screen = tile_screen(shape.d, without, machine) if scan == "panels" else "float32"
        if scan == "direct" and not _has_quick_sums(shape, without):
            screen = "none"
    # The means show which centers are neighbors better than the starting rows do.
    late = scan == "sparse" or (scan == "panels" and shape.d > tuning.EARLY_BOUNDS_FEATURES)
    after = int(late) if prunes and "bounds" not in without else None
    result = Plan(shape, budget, without, scan, screen, after)
    if override:
        override.plans.append(result)
    return result


class SeedingPlan(NamedTuple):
    """How the candidates of k-means++ are screened."""

    shape: Shape
    packed_bytes: int
    screen: ScreenName
    slab_rows: int = 0  # of the inverted index

    def after_failure(self) -> "SeedingPlan":
        """Return the plan for the seeds that are left when int8 has separated too little."""
        return self._replace(screen="float32")


def plan_seeding(
    shape: Shape, budget: int, threads: Callable[[], int], shared_entries: Callable[[], float]
) -> SeedingPlan:
    """Return the plan for k-means++ with `shape.k` candidates at a step.

    `shared_entries` gives how many entries of all rows have a term of an average one. It and
    `threads` take time to find out, and are called only if they matter.
    """
    without, room = left_out(), int(tuning.PACKED_SHARE * budget)
    result = SeedingPlan(shape, room, "float32")
    if _needs_no_screen(shape):
        result = result._replace(screen="none")
    elif shape.layout == "dense":
        result = result._replace(screen=tile_screen(shape.d, without))
    elif shape.k >= tuning.INDEX_TRIALS and "inverted_index" not in without:
        least, most = tuning.INDEX_SLAB_ROWS
        slab = min(max(-(-shape.n // (2 * threads() * least)) * least, least), most)
        entries, starts = shape.n * shape.width, -(-shape.n // slab) * shape.d
        fits = 6 * entries + 4 * starts <= room and entries < 2**31 and starts <= 4 * entries
        if fits and shape.k * shared_entries() < 2 * entries:
            result = result._replace(screen="index", slab_rows=slab)
    if override := forcing.current.get():
        override.plans.append(result)
    return result
