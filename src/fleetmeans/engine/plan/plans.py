"""Plans, and what they are made from. They are plain data, so printing one shows every choice."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

from fleetmeans.engine import tuning
from fleetmeans_kernels.runtime import cpu

ScanName = Literal[
    "direct",
    "few_centers",
    "few_rows",
    "flat",
    "groups",
    "heads",
    "kdtree",
    "sparse",
    "two_centers",
]
#: "none" is the reference alone, and "index" the inverted index of k-means++.
ScreenName = Literal["none", "float64", "float32", "float16", "int16", "int8", "index"]


class Shape(NamedTuple):
    """What the planner knows of a job: n rows of d features, and k centers."""

    layout: str  # its name, for printing
    n: int
    d: int
    k: int  # centers, or candidates for a seed
    width: float  # values in an average row
    passes: int = 1  # the most times that the rows will be labeled
    algorithm: str = "lloyd"  # "lloyd" keeps no bounds, "elkan" asks for them, "auto" may have them
    estimates: bool = False  # whether the distances to the nearest centers are wanted, if cheap
    splits: bool = False  # whether it is one of the many fits with k = 2 in a bisection
    #: Whether sparse centers can have float16 lines: they stay within twice the screens' range.
    float16_fits: bool = False
    served: bool = False  # whether the centers are laid out once for many calls
    #: Gives the most threads. That takes time to find out, and matters only for many centers.
    threads: Callable[[], int] = lambda: 1
    #: Gives the number of directions in which dense rows spread. That takes time too.
    directions: Callable[[], float] = lambda: 0
    has_tolerance: bool = True  # whether the run ends once the centers move little
    batches: int = 1  # how many batches of n rows one assigner is expected to label

    @property
    def needs_no_screen(self) -> bool:
        """Whether the job is so small that any screen costs more than it saves."""
        # A distance's fixed cost counts as DIRECT_PAIR_VALUES more values.
        return self.n * self.k * (self.width + tuning.DIRECT_PAIR_VALUES) <= tuning.DIRECT_WORK

    @property
    def may_prune(self) -> bool:
        """Whether the algorithm and the passes allow for bounds."""
        if self.algorithm == "auto":
            return self.passes > tuning.UNPRUNED_PASSES  # the first passes, where they save nothing
        return self.algorithm == "elkan"


class Machine(NamedTuple):
    """Which screens the CPU has instructions for, and what their tiles cost on it."""

    int8: bool
    int16: bool
    float16: bool
    costs: tuning.TargetCosts


MACHINE = Machine(
    int8=cpu.INT8_DOT is not None,
    int16=cpu.HAS_AVX2,
    float16=cpu.HAS_FLOAT16,
    costs=tuning.TARGET_COSTS[cpu.TARGET.name],
)


class Counted(NamedTuple):
    """What an assigner has counted. The last two are averages over its latest passes."""

    passes: int  # all that it has made
    centers: float  # screened for each row
    rechecks: float  # for each row


class Plan(NamedTuple):
    """The choices for one job: how its rows are labeled, and which special paths it may take."""

    shape: Shape
    budget: int  # bytes for packed rows, bounds and scratch
    without: frozenset[str]  # the special paths and screens that must not be used
    machine: Machine = MACHINE
    scan: ScanName = "direct"
    screen: ScreenName = "none"
    #: Whether the scan keeps bounds.
    prunes: bool = False
    #: The width of a head, which is its number of values, or zero for no heads.
    head: int = 0
    #: The least width that has not failed in the head scan.
    least_head: int = cpu.RUN
    #: The rows that share a bound in the group scan.
    group_rows: int = 0
    #: Whether the group scan begins by sorting the rows anew.
    sorts: bool = False
    #: The rechecks for each row beyond which a dense scan gives up.
    tolerated_rechecks: float = math.inf
    #: The centers that heads may leave for each row before a dense scan gives up.
    tolerated_centers: float = math.inf
    #: The plan is *reviewed* after this many passes: the planner may then choose another.
    after_passes: float = math.inf
    #: If this is not zero, the plan is also reviewed once at most this share of the rows moves.
    after_share: float = 0.0
    #: The plan with bounds that is expected to take over at the review.
    later: "Plan | None" = None

    @property
    def packed_bytes(self) -> int:
        """The bytes for rows that stay packed: none for one pass, or if a sorting follows."""
        if self.shape.passes == 1 or (self.later and self.later.sorts):
            return 0
        return int(tuning.PACKED_SHARE * self.budget)

    @property
    def bound_bytes(self) -> int:
        """The bytes for the packed rows and the bounds together."""
        return int(tuning.BOUNDS_SHARE * self.budget)

    @property
    def scratch_bytes(self) -> int:
        """The bytes for all threads' scratch."""
        return int(tuning.SCRATCH_SHARE * max(self.budget, tuning.LEAST_BUDGET))

    @property
    def notes_terms(self) -> bool:
        """Whether the bounds of sparse rows follow the terms that each update has changed."""
        # Bytes for each term's notes, and for each row's bounds.
        size = tuning.NOTE_BYTES * self.shape.d + tuning.SPARSE_BOUND_BYTES * self.shape.n
        fits = size <= self.bound_bytes
        return self.scan == "sparse" and self.prunes and fits and self.allows("term_changes")

    def allows(self, path: str) -> bool:
        """Tell whether a special path may be taken."""
        return path not in self.without

    @property
    def way(self) -> str:
        """The scan, the screen, the head and the bounds, in words."""
        head = f", heads of {self.head}" if self.head else ""
        bounds = "with bounds" if self.prunes else "no bounds"
        return f"scan {self.scan}, screen {self.screen}{head}, {bounds}"

    def __str__(self) -> str:
        shape = self.shape
        when = f"under {self.after_share:.1%} moves" if self.after_share else "after one pass"
        later = f"; {when}: {self.later.way}" if self.later else ""
        return (
            f"{shape.n:,} x {shape.d:,} {shape.layout}, k={shape.k:,}: {self.way}{later}; "
            f"budget {self.budget / 1e6:,.0f} MB"
        )
