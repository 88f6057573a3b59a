"""The planner's thresholds and estimates, and others by which the engine steers speed and memory.

They choose between ways of doing the same work, and none makes a label less exact. They were
measured on two cores of AMD's Zen 3 and Zen 5. To derive a threshold again, time both sides of it
with `forcing.forced`, as `benchmarks/ablate.py` does. Sizes that follow from the instruction set
are in the kernels' `runtime/cpu.py`.

A job has n rows of d features, and k centers. The *budget* is the memory that a fit may take.
"""

from typing import Literal, NamedTuple

# Threads. Work is in nanoseconds on one core, and takes up to ten times that if it misses the
# cache.

#: The least work for which one more thread is worth waking.
THREAD_WORK = 15e3
#: Work for each thread up to which a thread claims its whole share of a job at once. It then finds
#: the same items in its own cache the next time.
SHARE_WORK = 500e3
#: The most work that a thread claims at once, which bounds the delay after Ctrl-C.
CLAIM_WORK = 5e6
#: The most work that the calling thread takes on, since it sees no signal while in a kernel.
CALLER_WORK = 20e6
#: Claims that each thread makes of long work, so that all end at about the same time.
CLAIMS = 16
#: Nanoseconds of Python in one fit. Threads cannot run that part side by side.
FIT_PYTHON = 500e3
#: The work of all kernels in a default fit, counted in passes over its rows.
FIT_PASSES = 50
#: How often an idle helper looks for the next job before it sleeps: a third of a millisecond.
IDLE_SPINS = 1000

# Memory

#: Bytes that a fit may take for packed rows, bounds and scratch, or half the input if that is more.
LEAST_BUDGET = 256_000_000
#: Bytes up to which an allocation is made without asking the system how much memory is free.
UNCHECKED_BYTES = 32_000_000
#: Share of the budget for packed rows, or for the index of k-means++.
PACKED_SHARE = 0.6
#: Share of the budget for packed rows and bounds together. The rest is the allocator's.
BOUNDS_SHARE = 0.9
#: Share of the budget for all threads' scratch.
SCRATCH_SHARE = 0.3
#: Bytes of selected dense rows up to which they are copied together: scattered ones miss the TLB.
GATHERED_BYTES = 1 << 24
#: Bytes in a row beyond which a fit on selected rows reads them as quickly without a copy.
GATHERED_ROW_BYTES = 1024
#: Values that are taken out of X, or distances that are held, at a time.
SLAB_VALUES = 1 << 21
#: Bytes up to which the dense array of sparse centers stays cached after its last use.
KEPT_DENSE_BYTES = 32_000_000
#: Bytes of the rows that are decoded from a file at a time.
PIECE_BYTES = 1 << 24
#: Pieces that one thread may decode before they are asked for.
PIECES_AHEAD = 4
#: The most threads that decode files.
READING_THREADS = 8
#: Share of the free memory for the pieces that are decoded ahead, if more than one thread does so.
READ_AHEAD_SHARE = 0.125
#: Share of a Dask worker's memory for the blocks that it keeps ready, which Dask cannot spill.
WORKER_SHARE = 0.3
#: Share of a Dask worker's memory for its replicas of the centers.
REPLICA_SHARE = 0.15
#: Bytes up to which a Dask worker's blocks are joined, so that they share a task and the centers.
BUNDLE_BYTES = 1 << 29
#: Rows or entries from which an int32 cannot number them, as k-d trees and inverted indexes do.
INT32_LIMIT = 2**31

# The choice of a dense scan

#: n * k * (d + DIRECT_PAIR_VALUES) up to which any screen costs more than it saves.
DIRECT_WORK = 100_000
#: The fixed cost of one reference distance, counted in features.
DIRECT_PAIR_VALUES = 16
#: The most passes of a run that a plan is made for.
USUAL_PASSES = 25
#: The most steps of a mini-batch fit that a plan is made for.
USUAL_STEPS = 100
#: The passes at the start of a run in which bounds save nothing. Only a longer run gets bounds.
UNPRUNED_PASSES = 2
#: k * d from which int16 with row bounds beats float32, which cannot have them.
INT16_BOUNDS_WORK = 200
#: Share of the rows that move in a pass, below which row bounds save more than they cost.
BOUNDED_SHARE = 0.008
#: n * d from which row bounds can save more than they cost.
BOUNDED_VALUES = 500_000
#: What changing over to row bounds costs, in packings of the rows. The passes left must repay it.
ROW_BOUND_PACKINGS = 5
#: Features from which int16 is precise enough to be worth its padding.
INT16_FEATURES = 8
#: The most features for which int16 is precise enough.
INT16_MOST_FEATURES = 8192
#: Features from which int8 is precise enough to be worth its padding.
INT8_FEATURES = 24
#: The rechecks that int16 usually leaves, as a share of those that int8 leaves.
INT16_RECHECKS = 0.03
#: Centers from which int8 leaves all of `TargetCosts.rechecks`. Fewer leave them in proportion.
RECHECK_CENTERS = 8
#: A factor on the expected cost of int8, since on some rows it leaves far more rechecks.
INT8_RISK = 1.1
#: The rechecks of int8 in later passes over those in the first, whose centers are rows.
LATER_RECHECKS = 0.3
#: int8 is given up at this multiple of its break-even rechecks, since giving up wastes some work.
INT8_OVERRUN = 1.5
#: The share of the rows at the start of a single pass, within which giving up wastes little.
EARLY_SHARE = 0.125
#: The combinations of d, k and CPU whose cost estimates are cached.
CACHED_COSTS = 256

# A few centers of wide rows lie *far apart* if the rows spread in few directions. An integer screen
# and row bounds then leave little to do. The *directions of spread* are the squared sum of the
# rows' principal variances, over the sum of their squares.

#: The fewest features for which centers count as far apart.
WIDE_FEATURES = 256
#: The most directions of spread for which centers count as far apart.
FLAT_DIRECTIONS = 16
#: The fewest centers that count as far apart.
APART_LEAST_CENTERS = 3
#: The most centers that count as far apart.
APART_CENTERS = 32

# The group scan

#: The nanoseconds of a run from which sorting its rows can pay for the Python that it takes.
GROUPS_WORK = 4e6
#: The centers from which the group scan can pay.
GROUP_CENTERS = 9
#: The rows times features in a group that make up for the work of testing its bounds.
GROUP_VALUES = 1024
#: The most rows that a group gets in order to reach GROUP_VALUES.
GROUP_USUAL_ROWS = 64
#: The fewest groups that an average cluster is left with when groups grow to reach GROUP_VALUES.
CLUSTER_GROUPS = 8
#: The most rows that a group gets in order that the bounds fit the budget.
GROUP_MOST_ROWS = 4096
#: Bytes in the bound of one group and one center.
GROUP_BOUND_BYTES = 4
#: In each of the first 25 passes, a group of 16 rows scores about DUE_CENTERS * sqrt(k) centers.
DUE_CENTERS = 2.6
#: The pass after which the group scan's plan is first *reviewed*, or checked against the scan's
#: counts. Later reviews are at its doubles.
FIRST_REVIEW = 4
#: The passes after which the rows of a long run are sorted again. Each must be that of a review.
LATER_SORTS = 16, 128
#: The passes that a run must have left for sorting again to pay.
SORT_PAYS = 32

# Heads. Their *width* is the number of values in one.

#: Centers for each axis that are looked at to find the axes.
AXIS_SAMPLE = 8
#: Rounds of subspace iteration.
AXIS_ROUNDS = 2
#: Making w axes orthonormal costs as much as ORTHONORMALIZING * w more centers in the sample.
ORTHONORMALIZING = 2
#: Rows in a batch of the head scan. It works block by block, so a batch only serves prefetching.
HEAD_BATCH_ROWS = 128
#: The greatest width.
HEAD_MOST_WIDTH = 256
#: Both d and k must be at least this many times the width.
HEAD_RATIO = 2
#: The factor from one width that is tried to the next.
HEAD_WIDENING = 2
#: The share of a job's time that trying a width may take, since the rows may have no useful head.
HEAD_TRIAL = 0.125
#: Rows that are sampled to estimate the number of directions in which the rows spread.
DIRECTION_SAMPLE = 32
#: The least width that is tried, as a share of the number of directions in which the rows spread.
HEAD_DIRECTIONS = 0.85
#: HEAD_TRIAL is divided by this for the group scan, in which heads save less.
HEAD_TRIALS = 4
#: Of the centers that a head leaves, the share that a head of the next width rules out.
HEAD_DOUBLING = 0.6
#: How many times more centers are due when their bounds come from heads and not whole vectors.
HEAD_DUE = 1.4

# Batches and serving

#: n * (values in a row + 1) * (k + KEPT_SCAN_CENTERS) up to which a call runs in a *kept scan*: in
#: one thread, on buffers that stay for later calls.
KEPT_SCAN_WORK = 20e6
#: The cost of reading a row, counted in centers that it is scored against.
KEPT_SCAN_CENTERS = 100
#: The most rows in a kept scan.
KEPT_SCAN_ROWS = 4096
#: The most entries of a sparse row in a kept scan.
KEPT_SCAN_ENTRIES = 1 << 14
#: The most that the rows of a batch times m may be in `nearest`, which finds m centers for a row.
NEAREST_SCORES = 1 << 13
#: For each of its m results, `nearest` sorts about this many scores into a row's ranking.
NEAREST_RANKED = 8
#: For each of its m results, the rechecks that `nearest` tolerates besides FLAT_INT8_RECHECKS.
NEAREST_RECHECKS = 3
#: Rows from which looking for equal centers costs `nearest` next to nothing.
COPIES_ROWS = 2048
#: The most rows in a batch of a dense scan, unless one group has more.
BATCH_ROWS = 512
#: The close calls that a dense scan has room to list, for each row of a batch.
LISTED_CALLS = 8

# The k-d tree

#: Rows for each center from which a tree pays.
KDTREE_CENTER_ROWS = 16
#: Centers from which a tree pays even in a run that may soon end.
KDTREE_CENTERS = 24
#: Passes from which a tree pays.
KDTREE_PASSES = 8
#: The fewest and the most rows in one tree. Larger trees have tighter leaves.
KDTREE_ROWS = 1 << 16, 1 << 19
#: Bytes that a tree takes for a row: two copies of it, its label, and its share of a leaf.
KDTREE_ROW_BYTES = 38

# Sparse rows

#: Share of the centers that a term must be able to occur in to get a whole line.
COMMON_SHARE = 0.25
#: Columns up to which each is updated so often that threads must not share a cache line of sums.
BUSY_TERMS = 2048
#: Entries in an average row from which bounds save the scan for few centers more than they cost.
BOUNDED_ENTRIES = 32
#: Bytes in a float16 value.
FLOAT16_VALUE_BYTES = 2
#: Bytes of float16 lines that pay in any job.
FLOAT16_BYTES = 4e6
#: Bytes of float16 lines that pay, for each entry of the rows and each pass.
FLOAT16_ENTRY_BYTES = 10
#: The most passes that count toward FLOAT16_ENTRY_BYTES.
FLOAT16_PASSES = 20
#: Rechecks for a row beyond which float16 is given up.
FLOAT16_RECHECKS = 0.25
#: Bytes for each column in the notes of how the centers' terms have changed.
NOTE_BYTES = 65
#: Bytes for each sparse row in the bounds.
SPARSE_BOUND_BYTES = 68
#: Rows in a batch of the sparse scan.
SPARSE_BATCH_ROWS = 128
#: The cost of reading a sparse row, counted in panels that it is screened against.
SPARSE_ROW_PANELS = 3
#: Rows in a batch of the scan for few centers. It must be a whole number of vectors.
FEW_CENTERS_BATCH_ROWS = 512
#: Columns up to which bisections share one table. At 57 bytes each, that is half the least budget.
TWO_CENTERS_COLUMNS = 1 << 21
#: The most threads that fill a table. Each reads all the centers' indices.
FILL_THREADS = 8
#: Share of the terms that moved rows may touch for an update to rewrite only those terms.
PARTIAL_TERMS = 0.6

# Updates

#: Moved rows that a thread lists at a time.
LISTED_MOVES = 1024
#: Summing a term of e entries for k centers takes a time of e + CELL_ENTRIES * min(e, k).
CELL_ENTRIES = 2
#: The most that a cut between threads' terms may lie from an even one, as a share of d / threads,
#: for the update to give each thread an even share of the terms too.
UNEVEN_TERMS = 0.25
#: Values of a dense batch up to which `partial_fit` keeps its buffers for the next batch.
KEPT_BATCH_VALUES = 1 << 19
#: A sparse batch of more than LAYOUT_ROWS + k * d rows is labeled by a new table of its centers.
LAYOUT_ROWS = 3000
#: A growing table doubles, or gets room for the entries of this many batches if that is more.
SPARE_BATCHES = 16
#: The most values of room that a growing table gets on account of SPARE_BATCHES.
SPARE_CELLS = 1 << 21
#: Dense values up to which NumPy finds their variance before an updater is set up.
NUMPY_VALUES = 20_000
#: The most rows whose spread is measured at once, in the middle of a fit.
SPREAD_ROWS = 1 << 21
#: The features for which a mixture keeps BLAS to one thread. With fewer, BLAS does so by itself,
#: and with more, its threads gain as much as their spinning costs.
ONE_BLAS_THREAD_FEATURES = range(64, 768)
#: Dense values that are measured in the time that selecting the moved rows takes.
SELECTING_VALUES = 200_000

# Very many centers
#: Rechecks for a row beyond which a pass over neighboring centers takes a more precise screen.
NEIGHBOR_RECHECKS = 12

# Bisecting. A *leaf* is a cluster that has not been split in two.
#: Values in a leaf below which a split is mostly Python, which threads cannot share.
SPLIT_LEAST_VALUES = 50_000
#: Share of the largest leaf's size from which another leaf is split at the same time. The halves of
#: the largest leaf are mostly smaller than that, so the other leaf would be next anyway.
SPLIT_SIZE_SHARE = 0.7

# Seeding. The inverted index of sparse rows has a whole column for each frequent term, and for any
# other term a list of *postings*, one for each row that has it.

#: The fewest and the most rows in a slab of the inverted index.
INDEX_SLAB_ROWS = 1 << 10, 1 << 15
#: The slabs that the index should have for each thread.
INDEX_THREAD_SLABS = 2
#: Bytes in a posting.
INDEX_POSTING_BYTES = 6
#: Bytes in the offset at which a term's postings start in one slab.
INDEX_START_BYTES = 4
#: The most such offsets that an index may have for each entry of the rows.
INDEX_MOST_STARTS = 4
#: Bytes for a row's value in a whole column.
INDEX_COLUMN_VALUE_BYTES = 2
#: Share of the rows that a term must occur in to get a whole column in the index.
COLUMN_SHARE = 1 / 16
#: The work for one row of a whole column, as a share of the work for one posting.
COLUMN_WORK = 0.07
#: Bytes that the index may take besides the budget, for each value that the centers may have.
INDEX_CELL_BYTES = 8

# The other families

#: The features in the bounding box of a block of DBSCAN. They are those that vary the most.
BOX_FEATURES = 16
#: The bytes of a copy of sparse rows, with its indices and tables, over those of their values.
SPARSE_COPY_FACTOR = 4
#: The copies' worth of memory that laying rows out for Manhattan distances takes.
MANHATTAN_COPIES = 5
#: The most medoids in a row's list of its nearest. A short list is soon used up by *swaps*, in
#: which K-Medoids replaces a medoid by another row.
LISTED_MEDOIDS = 6
#: Candidates for a swap whose distances are best measured together.
SLAB_CANDIDATES = 32
#: Nanoseconds for listing an *edge*, besides its distance. That is a row's possible move to another
#: cluster, where the clusters' sizes are constrained.
LIST_EDGE = 40
#: Values that a serial linkage kernel reads before Python gets to see a signal.
LINKAGE_CALL_VALUES = 20_000_000
#: Features beyond which Ward is faster from the matrix of distances.
WARD_MATRIX_FEATURES = 32
#: Bytes up to which Ward may take the matrix of distances.
WARD_MATRIX_BYTES = 250_000_000
#: Rows along the side of a square of distances, for silhouettes.
SILHOUETTE_SIDE = 1024
#: The most rows of a square of distances that a thread sums at a time. It fixes the sums' order.
SILHOUETTE_RUN = 64
#: n * k up to which silhouettes keep a sum for each row and cluster, and compute a distance once.
SILHOUETTE_SUMS = 1 << 24


class Cost(NamedTuple):
    """A linear estimate, mostly of nanoseconds: `item` for each item, and `value` per value."""

    item: float
    value: float = 0

    def __call__(self, items: float, values: float = 0) -> float:
        """Return the estimate for `items` items that have `values` values each."""
        return items * (self.item + self.value * values)


# Estimates of work, which decide how many threads a kernel gets, and how seeds are screened. The
# comment on each line says what an item is, and then what a value is. "Row and center" is one pair.

CHECK_VALUES = Cost(0.3)  # value
CHECK_INDICES = Cost(5, 1)  # row, entry
COPY_ROWS = Cost(0, 0.125)  # row, byte
ROW_LENGTHS = Cost(5, 0.5)  # row, value
COUNT_TERMS = Cost(0, 1)  # row, entry
CONVERT_CENTERS = Cost(0, 0.5)  # center, column
FILL_TABLE = Cost(5)  # entry of the centers
WALK_TABLE = Cost(10, 1)  # term, stored value
DENSE_DISTANCE = Cost(5, 0.4)  # row, value
SPARSE_DISTANCE = Cost(5, 5)  # row, value
ALL_DISTANCES = Cost(0.5, 0.015)  # row and center, value
SUM_DISTANCES = Cost(0.3)  # distance
DIRECT_SCAN = Cost(4, 0.1)  # row and center, feature
OFFER_CENTER = Cost(8, 0.15)  # row and center, feature
RANK_SCORE = Cost(0, 2)  # score of a block of rows, rank in its ranking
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
SPARSE_MEAN = Cost(30, 3)  # term, stored value
DRAW_ROWS = Cost(40)  # drawn row
SEED_SPARSE = Cost(10, 1)  # row, entry
SEED_INDEXED = Cost(0.5, 1)  # row and candidate, shared term
BUILD_INDEX = Cost(11)  # entry
OPTIMAL_LAYER = Cost(12)  # number and layer
SEED_ACCEPT = Cost(0.5)  # row
ORDER_POINTS = Cost(100)  # point
SEARCH_LEAF = Cost(1000)  # leaf of a tree of points
PRICE_ROWS = Cost(5, 0.3)  # row, center
RELIST_PAIR = Cost(80e3, 0.5)  # pair of clusters whose edges are listed anew, row of the dataset
MANHATTAN = Cost(1, 0.1)  # pair of rows, feature
MATCH_MODES = Cost(10, 0.1)  # row, value of the centers
MOVE_MODES = Cost(3, 1.5)  # row, column
CONDENSE = Cost(2, 0.1)  # pair of rows, feature
MIXTURE = Cost(10, 0.1)  # row and component, value of its covariance


# Limits that are linear too, but no nanoseconds.

#: The rechecks beyond which a dense scan gives up on int8.
FLAT_INT8_RECHECKS = Cost(2.5, 1 / 16)  # row, center
#: The rechecks beyond which a dense scan gives up on float32 or int16.
FLAT_FLOAT32_RECHECKS = Cost(0.1, 0.01)  # row, center
#: The rechecks beyond which the scan of many sparse centers gives up on float16.
SPARSE_RECHECKS = Cost(1.5, 0.001)  # row, center
#: The close calls that `nearest` has room to list.
NEAREST_LISTED_CALLS = Cost(32, 8)  # row of a batch, each of its m results
#: The squared radius below which DBSCAN takes float64. A usual row's squared distance from the
#: screen's origin is passed as the number of items.
FLOAT32_BLUR = Cost(4e-5, 5e-6)  # one of that squared distance, feature

# The planner's costs for dense rows. Each is in nanoseconds for one row, unless it says otherwise.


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
    apart_screen: Literal["int8", "int16"]  # the quicker screen if the centers lie far apart
    apart_values: float  # n * d * passes from which `apart_screen` is taken whatever the costs say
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
#: The costs by the name of the target. Arm's are a guess from its instructions.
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
#: Measuring close calls by the reference distance.
RECHECK = Cost(20, 0.16)  # close call, feature
#: What the head scan does for a row besides its packing, tiles and pairs.
HEAD_ROW = 30
#: The Python that sets heads up, for all rows.
HEAD_PYTHON = 500e3
#: Scoring one row against one center in int16, outside a tile.
SINGLE_PAIR = Cost(4, 0.022)  # row and center, feature
#: The number of centers that good heads leave open in the head scan.
HEAD_LEAVES = Cost(6, 0.01)  # row, center
#: The number of centers that good heads leave open in the group scan.
HEAD_LEAVES_GROUP = Cost(24, 0.05)  # group of 16 rows, center
