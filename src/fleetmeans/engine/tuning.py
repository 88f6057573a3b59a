"""The thresholds and estimates by which the engine steers speed and memory.

None of them changes a result. They were measured on two cores of AMD's Zen 3 and Zen 5. To derive a
threshold again, time both sides of it with `forcing.forced`, as `benchmarks/ablate.py` does. Sizes
that follow from the instruction set are in the kernels' `runtime/cpu.py`.
"""

from typing import Literal, NamedTuple

# Threads. Work is in nanoseconds on one core, and takes up to ten times that if it misses the
# cache.

#: The least work for which one more thread is worth waking.
THREAD_WORK = 15e3
#: Work for each thread up to which it claims its share at once, and so finds it in its own cache
#: the next time.
SHARE_WORK = 500e3
#: The most work that a thread claims at once, which bounds the delay after Ctrl-C.
CLAIM_WORK = 5e6
#: The most work that the calling thread takes on, since it sees no signal while in a kernel.
CALLER_WORK = 20e6
#: Claims that each thread makes of long work, so that all end at about the same time.
CLAIMS = 16
#: The Python in one fit, which threads take turns at.
FIT_PYTHON = 500e3
#: The kernels of a default fit, in passes over its rows.
FIT_PASSES = 50
#: Looks for the next job that an idle helper takes before it sleeps: a third of a millisecond.
IDLE_SPINS = 1000

# Memory

#: Bytes that a fit may take for packed rows, bounds and scratch, or half the input if that is more.
LEAST_BUDGET = 256_000_000
#: Bytes up to which a request is not worth asking the system about.
UNCHECKED_BYTES = 32_000_000
#: Share of the budget for packed rows, or for the index of k-means++.
PACKED_SHARE = 0.6
#: Share of the budget for packed rows and bounds together. The rest is the allocator's.
BOUNDS_SHARE = 0.9
#: Share of the budget for all threads' scratch.
SCRATCH_SHARE = 0.3
#: Bytes of selected dense rows up to which they are copied together: scattered ones miss the TLB.
GATHERED_BYTES = 1 << 24
#: Bytes of a row beyond which a part that is fitted reads it as quickly where it lies.
GATHERED_ROW_BYTES = 1024
#: Values that are taken out of X, or distances that are held, at a time.
SLAB_VALUES = 1 << 21
#: Values up to which a copy in a common type costs less than compiling for a rare one.
CONVERTED_VALUES = 1 << 21
#: Bytes up to which the dense array of sparse centers is kept after its last use, for the next.
KEPT_DENSE_BYTES = 32_000_000
#: Share of a Dask worker's memory for the blocks that it keeps ready, which Dask cannot spill.
WORKER_SHARE = 0.3

# The choice of a dense scan

#: n * k * (d + 16) up to which any screen costs more than it saves.
DIRECT_WORK = 100_000
#: The passes of a run, and the steps of a mini-batch fit, that a plan is made for at most.
USUAL_PASSES = 25
USUAL_STEPS = 100
#: k * d from which int16 with alarms beats float32, which has none.
INT16_BOUNDS_WORK = 200
#: Share of the rows that move, below which the flat scan's bounds save more than they cost.
BOUNDED_SHARE = 0.008
#: Values of the rows from which they do.
BOUNDED_VALUES = 500_000
#: What changing over to alarms costs, in packings of the rows. It is made only if it can pay.
ALARM_PACKINGS = 5
#: Features from which int16 is precise enough to be worth its padding,
INT16_FEATURES = 8
#: and up to which it is precise enough at all.
INT16_MOST_FEATURES = 8192
#: Rows have *centers apart* from so many features on, if they spread in at most so many directions.
#: Up to so many centers then lie far apart, so that integers and alarms leave little to do.
WIDE_FEATURES = 256
FLAT_DIRECTIONS = 16
APART_CENTERS = 32
#: Features from which int8 is precise enough to be worth its padding.
INT8_FEATURES = 24
#: Rechecks for a row that int16 usually leaves, over those of int8.
INT16_RECHECKS = 0.03
#: What int8 must save beyond its expected cost, since on some rows it leaves far more.
INT8_RISK = 1.1
#: The rechecks of int8 in later passes over those in the first, whose centers are rows.
LATER_RECHECKS = 0.3
#: How far beyond the break-even point int8 goes on, since giving up wastes a part of a pass.
PATIENT = 1.5
#: The share of a single pass in which giving up wastes little.
EARLY_SHARE = 0.125

# Groups

#: The work of a run from which sorting its rows can pay for the Python that it takes.
GROUPS_WORK = 4e6
#: The centers from which it can.
GROUP_CENTERS = 9
#: The values in a group that make up for the work of testing its bounds,
GROUP_VALUES = 1024
#: and the most rows that it gets for that reason.
GROUP_USUAL_ROWS = 64
#: The fewest groups that an average cluster is then left with.
CLUSTER_GROUPS = 8
#: The most rows in a group.
GROUP_MOST_ROWS = 4096
#: The centers that a group of 16 rows meets in a pass, over the root of k, in the first 25 passes.
DUE_CENTERS = 2.6
#: The pass after which the group scan's counts are first reviewed. They are again at its doubles.
FIRST_REVIEW = 4
#: The reviews at which the rows of a long run are sorted again,
LATER_SORTS = 16, 128
#: if it may have so many passes left.
SORT_PAYS = 32

# Heads

#: Centers for each axis that are looked at to find the axes.
AXIS_SAMPLE = 8
#: Rounds of subspace iteration.
AXIS_ROUNDS = 2
#: Rows in a batch of the head scan, which only serves to ask for rows in time.
HEAD_BATCH_ROWS = 128
#: The most features in a head.
HEAD_MOST_WIDTH = 256
#: The share of a job's time that trying a width may take, since the rows may have no useful head.
HEAD_TRIAL = 0.125
#: Rows from which the number of directions that the rows spread in is estimated.
DIRECTION_SAMPLE = 32
#: The least width that is tried, as a share of that number.
HEAD_DIRECTIONS = 0.85
#: How many times less the group scan risks, whose heads save less.
HEAD_TRIALS = 4
#: The share of the centers that a head leaves, which one twice as wide rules out.
HEAD_DOUBLING = 0.6
#: How many times more centers are due when heads have written their bounds.
HEAD_DUE = 1.4

# Batches and serving

#: rows * (values + 1) * (k + 100) up to which a call runs in one thread, on buffers that are kept.
KEPT_SCAN_WORK = 20e6
#: Reading a row counts as so many more centers.
KEPT_SCAN_CENTERS = 100
#: Rows of a batch times the m of `nearest`, at most.
NEAREST_SCORES = 1 << 13
#: Rows from which looking for equal centers costs `nearest` next to nothing.
COPIES_ROWS = 2048
#: Rows in a batch.
BATCH_ROWS = 512

# The k-d tree

#: Rows for each center from which a tree pays.
KDTREE_CENTER_ROWS = 16
#: Centers from which it pays even in a run that may soon end.
KDTREE_CENTERS = 24
#: Passes from which it pays.
KDTREE_PASSES = 8
#: The fewest and the most rows in one tree. Larger trees have tighter leaves.
KDTREE_ROWS = 1 << 16, 1 << 19
#: Bytes for a row: its record twice, its label, and its share of a leaf.
KDTREE_ROW_BYTES = 38

# Sparse rows

#: Share of the centers that a term must be able to occur in to get a whole line.
COMMON_SHARE = 0.25
#: Columns up to which all are so busy that threads must not share a cache line of their sums.
BUSY_TERMS = 2048
#: Entries in an average row from which bounds save the scan for few centers more than they cost.
BOUNDED_ENTRIES = 32
#: Bytes of float16 lines that always pay,
FLOAT16_BYTES = 4e6
#: and those that pay for each entry of the rows in each of the first passes.
FLOAT16_ENTRY_BYTES = 10
#: The most passes whose entries count for that.
FLOAT16_PASSES = 20
#: Rechecks for a row beyond which float16 is given up.
FLOAT16_RECHECKS = 0.25
#: Bytes for each column in the notes of how the centers' terms have changed.
NOTE_BYTES = 65
#: Bytes for each row in the bounds.
SPARSE_BOUND_BYTES = 68
#: Rows in a batch of the sparse scan.
SPARSE_BATCH_ROWS = 128
#: The same for the scan for few centers. It must be a whole number of vectors.
FEW_CENTERS_BATCH_ROWS = 512
#: Columns up to which splits share one table. At 57 bytes each, that is half the least budget.
TWO_CENTERS_COLUMNS = 1 << 21
#: The most threads that fill a table. Each reads all the centers' indices.
FILL_THREADS = 8
#: Share of the terms up to which an update is partial.
PARTIAL_TERMS = 0.6

# Updates

#: Moved rows that a thread lists at a time.
LISTED_MOVES = 1024
#: Summing a term of e entries for k centers takes a time of e + PLACE_ENTRIES * min(e, k).
PLACE_ENTRIES = 2
#: The most that a cut between threads' terms may lie from an even one, as a share of d / threads,
#: for the update to give each thread an even share of the terms too.
UNEVEN_TERMS = 0.25
#: Values of a dense batch up to which `partial_fit` keeps its buffers for the next.
KEPT_BATCH_VALUES = 1 << 19
#: A sparse batch of more than LAYOUT_ROWS + k * d rows is labeled by a new table of its centers.
LAYOUT_ROWS = 3000
#: A growing table has spare places for so many batches' entries, up to so many, or else doubles.
SPARE_BATCHES = 16
SPARE_PLACES = 1 << 21
#: Dense values up to which NumPy finds their variance before an updater is set up.
NUMPY_VALUES = 20_000
#: Dense values that are measured in the time that selecting the moved rows takes.
SELECTING_VALUES = 200_000

# Very many centers
#: Rechecks for a row beyond which a round among neighbors takes a more precise screen.
NEIGHBOR_RECHECKS = 12

# Bisecting
#: Values in a leaf below which a split is mostly Python, which threads cannot share.
SPLIT_LEAST_VALUES = 50_000
#: Dense values that keep a thread busy within one split.
SPLIT_THREAD_VALUES = 2_000_000
#: Share of the largest leaf's size from which another is split with it. Halves are mostly smaller.
SPLIT_SIZE_SHARE = 0.7

# Seeding

#: The fewest and the most rows in a slab of that index.
INDEX_SLAB_ROWS = 1 << 10, 1 << 15
#: Share of the rows from which a term gets a whole column there.
COLUMN_SHARE = 1 / 16
#: The work for a row in a column, over that for a posting.
COLUMN_WORK = 0.07
#: Bytes that the index may take besides the budget, for each value that the centers may have.
INDEX_PLACE_BYTES = 8

# The other families

#: Features, those that vary the most, in which DBSCAN's blocks get bounding boxes.
BOX_FEATURES = 16
#: The bytes of a copy of sparse rows, with its indices and tables, over those of their values.
SPARSE_COPY_FACTOR = 4
#: The copies' worth of memory that laying rows out for Manhattan distances takes.
MANHATTAN_COPIES = 5
#: The most medoids in a row's list of its nearest. A short list is soon used up by swaps.
LISTED_MEDOIDS = 6
#: Candidates for a swap whose distances are best measured together.
SLAB_CANDIDATES = 32
#: Nanoseconds for an edge of the bounded assigner, besides its distance.
LIST_EDGE = 40
#: Values that a serial linkage kernel reads before Python gets to see a signal.
LINKAGE_STINT = 20_000_000
#: Features beyond which Ward is faster from the matrix of distances.
WARD_MATRIX_FEATURES = 32
#: Bytes up to which it may take that matrix.
WARD_MATRIX_BYTES = 250_000_000
#: Rows along the side of a square of distances, for silhouettes.
SILHOUETTE_SIDE = 1024
#: The most rows of such a square that one thread sums at a time. They fix the order of the sums.
SILHOUETTE_RUN = 64
#: Sums, for all rows and clusters, up to which each distance is computed only once.
SILHOUETTE_SUMS = 1 << 24


class Cost(NamedTuple):
    """A kernel's nanoseconds for each item, and for each value that an item has."""

    item: float
    value: float = 0

    def __call__(self, items: float, values: float = 0) -> float:
        """Return the work for so many items with so many values each."""
        return items * (self.item + self.value * values)


# Estimates of work, which decide how many threads a kernel gets, and how seeds are screened. Each
# names its item and value.

CHECK_VALUES = Cost(0.3)  # value
CHECK_INDICES = Cost(5, 1)  # row, entry
COPY_ROWS = Cost(0, 0.125)  # row, byte
ROW_LENGTHS = Cost(5, 0.5)  # row, value
COUNT_TERMS = Cost(0, 1)  # row, entry
CONVERT_CENTERS = Cost(0, 0.5)  # center, column
FILL_TABLE = Cost(5)  # entry of the centers
WALK_TABLE = Cost(10, 1)  # term, place
DENSE_DISTANCE = Cost(5, 0.4)  # row, value
SPARSE_DISTANCE = Cost(5, 5)  # row, value
ALL_DISTANCES = Cost(0.5, 0.015)  # row and center, value
SUM_DISTANCES = Cost(0.3)  # distance
DIRECT_SCAN = Cost(4, 0.1)  # row and center, feature
OFFER_CENTER = Cost(8, 0.15)  # row and center, feature
RANK_SCORE = Cost(0, 2)  # score of a block of rows, place in its ranking
FLAT_ROW = Cost(1, 0.08)  # row, feature
FLAT_PAIR = Cost(0.04, 0.008)  # row and center, packed word
BUILD_KDTREE = Cost(25)  # row
KDTREE_SCAN = Cost(3, 0.005)  # row, center
PACK_CENTER = Cost(20, 1)  # center, feature
TURN_AXIS = Cost(5, 0.1)  # axis and vector, feature
SPARSE_TILE = Cost(5, 1)  # row and panel, entry
FEW_CENTERS_SCAN = Cost(6, 1)  # row, entry
TWO_CENTERS_SCAN = Cost(15, 0.7)  # row, entry
FIND_MOVES = Cost(0.4)  # row
DENSE_MOVE = Cost(10, 0.5)  # moved row, feature
SPARSE_MOVE = Cost(20, 10)  # moved row, entry
TWO_CENTERS_MOVE = Cost(0, 1)  # moved row, entry
DENSE_MEAN = Cost(1, 0.5)  # value of the centers, chunk
SPARSE_MEAN = Cost(30, 3)  # term, place
DRAW_ROWS = Cost(40)  # drawn row
SEED_SPARSE = Cost(10, 1)  # row, entry
SEED_INDEXED = Cost(0.5, 1)  # row and candidate, shared term
BUILD_INDEX = Cost(11)  # entry
OPTIMAL_LAYER = Cost(12)  # number and layer
SEED_ACCEPT = Cost(0.5)  # row
ORDER_POINTS = Cost(100)  # point
SEARCH_LEAF = Cost(1000)  # leaf of a tree of points
PRICE_ROWS = Cost(5, 0.3)  # row, center
RELIST_PAIR = Cost(80e3, 0.5)  # pair of clusters, row of all
MANHATTAN = Cost(1, 0.1)  # pair of rows, feature
MATCH_MODES = Cost(10, 0.1)  # row, value of the centers
MOVE_MODES = Cost(3, 1.5)  # row, column
CONDENSE = Cost(2, 0.1)  # pair of rows, feature
MIXTURE = Cost(10, 0.1)  # row and component, value of its covariance


# Rechecks for a row, and for each center, beyond which the flat scan's screen is given up.
FLAT_INT8_RECHECKS = Cost(2.5, 1 / 16)
FLAT_FLOAT32_RECHECKS = Cost(0.1, 0.01)
# The same for the float16 screen of many sparse centers.
SPARSE_RECHECKS = Cost(1.5, 0.001)
# The squared radius below which DBSCAN takes float64, for each unit of a row's square and feature.
FLOAT32_BLUR = Cost(4e-5, 5e-6)

# The planner's costs for dense rows. Each is for one row, unless it says otherwise.


class ScreenCosts(NamedTuple):
    """The nanoseconds of one of the tiles."""

    packing: Cost  # row, feature
    row: float  # what a pass does for a row, besides its pairs and rechecks
    pair: Cost  # row and center, packed word


class TargetCosts(NamedTuple):
    """The nanoseconds that depend on the instruction set."""

    float32: ScreenCosts
    int16: ScreenCosts
    int8: ScreenCosts
    slack: float  # turning the score of a row and a center into a bound
    listing: float  # testing the bound of a row and a center
    group: float  # all else that a pass of the group scan does for a row
    rechecks: float  # how many int8 usually leaves for a row, with many centers
    apart_screen: Literal["int8", "int16"]  # the quicker one for a run with centers apart
    apart_values: float  # the values in all passes from which that beats what the costs choose
    due_factor: float  # the centers that are due for a block, over those for 16 rows
    tree_work: float  # centers times passes, for each feature, from which a k-d tree pays


_AVX2 = TargetCosts(
    float32=ScreenCosts(Cost(3, 0.18), 0.5, Cost(0.05, 0.0157)),
    int16=ScreenCosts(Cost(22, 0.19), 1.8, Cost(0.1, 0.0168)),
    int8=ScreenCosts(Cost(27, 0.24), 2.5, Cost(0.12, 0.0193)),
    slack=0.13,
    listing=0.006,
    group=6,
    rechecks=1.1,
    apart_screen="int16",
    apart_values=250e6,
    due_factor=1,
    tree_work=64,
)
_AVX512 = TargetCosts(
    float32=ScreenCosts(Cost(2, 0.13), 0.2, Cost(0.025, 0.0076)),
    int16=ScreenCosts(Cost(10, 0.18), 0.7, Cost(0.043, 0.0088)),
    int8=ScreenCosts(Cost(14, 0.2), 1.5, Cost(0.058, 0.0104)),
    slack=0.05,
    listing=0.002,
    group=3,
    rechecks=1.1,
    apart_screen="int16",
    apart_values=250e6,
    due_factor=1.4,
    tree_work=160,
)
_GENERIC = _AVX2._replace(
    float32=ScreenCosts(Cost(4.4, 0.24), 1, Cost(0.12, 0.055)), slack=0.35, listing=0.012, group=10
)
#: By the name of the target. Arm's are a guess from its instructions.
TARGET_COSTS = {
    "avx512-vnni": _AVX512._replace(
        int16=_AVX512.int16._replace(pair=Cost(0.036, 0.0075)),
        int8=_AVX512.int8._replace(pair=Cost(0.055, 0.0077)),
        rechecks=0.6,
        apart_screen="int8",
        apart_values=40e6,
    ),
    "avx512": _AVX512,
    "avx-vnni": _AVX2._replace(
        int16=_AVX2.int16._replace(pair=Cost(0.085, 0.0154)),
        int8=_AVX2.int8._replace(pair=Cost(0.105, 0.0171)),
        rechecks=0.6,
        apart_screen="int8",
        apart_values=40e6,
    ),
    "avx2": _AVX2,
    "dotprod": _GENERIC._replace(int8=ScreenCosts(Cost(30, 0.4), 3, Cost(0.25, 0.055))),
    "generic": _GENERIC,
}
#: How many times longer packing takes in the order of the groups, which is scattered in memory.
SORTED_PACKING = 1.5
#: Sorting a row into its group, and setting its bounds up.
SORT_ROW = 20
#: Reading one byte of packed rows.
READ_BYTE = 0.04
RECHECK = Cost(20, 0.16)  # close call, feature
#: What the head scan does for a row besides its packing, tiles and pairs.
HEAD_ROW = 30
#: The Python that sets heads up, for all rows.
HEAD_PYTHON = 500e3
SINGLE_PAIR = Cost(4, 0.022)  # row and center, feature
#: The centers that good heads leave for a row and for a group, and for each center.
HEAD_LEAVES = Cost(6, 0.01)
HEAD_LEAVES_GROUP = Cost(24, 0.05)
