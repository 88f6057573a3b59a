"""Every threshold and estimate that steers speed or memory. None of them changes a result.

They were measured on two cores of AMD's Zen 3 and Zen 5. To derive a threshold again, time both
sides of it with `forcing.forced`, as `benchmarks/ablate.py` does. Sizes that follow from the
instruction set are in the kernels' `runtime/cpu.py`.
"""

from typing import NamedTuple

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
#: Features from which int16 beats float32 in a run of many passes.
INT16_FEATURES = 14
#: k * d from which it does so with bounds for half as many features.
INT16_BOUNDS_WORK = 200
#: Share of the rows that move, below which the flat scan's bounds save more than they cost.
BOUNDED_SHARE = 0.008
#: Values of the rows from which they do.
BOUNDED_VALUES = 500_000
#: Features up to which int16 is precise enough.
INT16_MOST_FEATURES = 8192
#: What handling a row costs for each center, counted in features.
ROW_FEATURES = 24
#: k * (d + ROW_FEATURES) from which int8 beats int16, and the panel scan's bounds pay.
HEAVY_WORK = 15_000
#: Features from which they pay for any k.
PANEL_FEATURES = 512
#: Features from which int8 saves more than its padding and its rechecks cost.
INT8_FEATURES = 24
#: Rechecks for a row and a panel beyond which the float32 tile is faster than int8.
INT8_RECHECKS = 2
#: Features of a row for which one more such recheck is tolerated, since the tile costs more too.
INT8_RECHECK_FEATURES = 96
#: The most rechecks for a row and a panel that are tolerated.
INT8_MOST_RECHECKS = 10
#: Share of all screened distances beyond which rechecks make any screen futile.
FUTILE_RECHECKS = 0.75
#: k * (d + 6) from which those bounds pay where the flat scan has none.
PANEL_FLOAT32_WORK = 2600
#: Passes of the flat scan before the panel scan takes over. The first moves leave no bound.
FLAT_PASSES = 2
#: Passes that must be left for that.
PANEL_PASSES = 4
#: Rows from which ordering the centers for bounds pays.
BOUNDED_ROWS = 1024
#: Rounds of two-means that refine each split in the ordering of centers.
ORDER_ROUNDS = 2


# The panel scan

#: Centers up to which a few rows are served by panels, whose scratch grows with them.
SERVED_PANEL_CENTERS = 16_384
#: rows * (values + 1) * (k + 100) up to which a call runs in one thread, on buffers that are kept.
SEAT_WORK = 20e6
#: Rows of a batch times the m of `nearest`, at most.
NEAREST_SCORES = 1 << 13
#: Rows from which looking for equal centers costs `nearest` next to nothing.
COPIES_ROWS = 2048
#: Rows in a batch.
BATCH_ROWS = 512
#: Pairs of a row and a panel in a batch, at least.
BATCH_PAIRS = 3072
#: Pairs in a batch for each panel, at least.
PANEL_PAIRS = 32

# The k-d tree

#: Rows for each center and feature from which a tree pays.
KDTREE_CENTER_ROWS = 256
#: Centers from which it pays.
KDTREE_CENTERS = 24
#: Passes from which it pays.
KDTREE_PASSES = 8
#: Registers of distances, for a vector of rows in all passes, from which it pays.
KDTREE_REGISTERS = 384
#: The fewest and the most rows in one tree. Larger trees have tighter leaves.
KDTREE_ROWS = 1 << 16, 1 << 19
#: Bytes for a row: its record twice, its label, and its share of a leaf.
KDTREE_ROW_BYTES = 38

# Sparse rows

#: Share of the centers that a term must be able to occur in to get a whole line.
COMMON_SHARE = 0.25
#: Bytes of float16 lines that always pay,
FLOAT16_BYTES = 4e6
#: and those that pay for each entry of the rows in each of the first passes.
FLOAT16_ENTRY_BYTES = 10
#: Rechecks for a row beyond which float16 is given up.
FLOAT16_RECHECKS = 0.25
#: Bytes for each column in the notes of how the centers' terms have changed.
NOTE_BYTES = 65
#: Bytes for each row in the bounds.
SPARSE_BOUND_BYTES = 68
#: Rows in a batch of the sparse scan.
SPARSE_BATCH_ROWS = 128
#: Columns up to which splits share one table. At 57 bytes each, that is half the least budget.
TWO_CENTERS_COLUMNS = 1 << 21
#: The most threads that fill a table. Each reads all the centers' indices.
FILL_THREADS = 8
#: Share of the terms up to which an update is partial.
PARTIAL_TERMS = 0.6

# Updates

#: Moved rows that a thread lists at a time.
LISTED_MOVES = 1024
#: Up to 2 to this power of neighboring terms go to one thread, so that threads share no cache line,
GROUP_BITS = 6
#: as long as that leaves each thread about so many groups of terms.
PART_GROUPS = 64
#: Values of a dense batch up to which `partial_fit` keeps its buffers for the next.
KEPT_BATCH_VALUES = 1 << 19
#: Dense values up to which NumPy finds their variance before an updater is set up.
NUMPY_VALUES = 20_000
#: Dense values that are measured in the time that selecting the moved rows takes.
SELECTING_VALUES = 200_000

# Very many centers
#: Rechecks for a row beyond which a round among neighbors takes a more precise screen.
NEIGHBOR_RECHECKS = 12

# Bisecting
#: Values in a leaf below which a split is mostly Python, which threads cannot share.
WAVE_LEAST_VALUES = 50_000
#: Dense values that keep a thread busy within one split.
WAVE_THREAD_VALUES = 2_000_000
#: Share of the largest leaf's size from which another is split with it. Halves are mostly smaller.
WAVE_SHARE = 0.7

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

#: Features, those that vary the most, in which DBSCAN's panels get bounding boxes.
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
OWN_DISTANCE = {"dense": Cost(5, 0.4), "csr": Cost(5, 5)}  # row, value
ALL_DISTANCES = Cost(0.5, 0.015)  # row and center, value
DIRECT_SCAN = Cost(4, 0.1)  # row and center, feature
OFFER_CENTER = Cost(8, 0.15)  # row and center, feature
RANK_SCORE = Cost(0, 2)  # score of a block of rows, place in its ranking
FLAT_ROW = Cost(1, 0.08)  # row, feature
FLAT_PAIR = Cost(0.04, 0.008)  # row and center, packed word
BUILD_KDTREE = Cost(25)  # row
KDTREE_SCAN = Cost(3, 0.005)  # row, center
PACK_CENTER = Cost(20, 1)  # center, feature
TILE = Cost(6, 0.4)  # row and panel, packed word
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
BUILD_INDEX = Cost(20)  # entry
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
