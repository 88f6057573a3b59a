"""What each way of labeling dense rows costs: bytes, and nanoseconds of one core for each row.

The planner compares these estimates. `python -m benchmarks.planner` shows how good its choices are.

A linear estimate, from `tuning` or from a target's table, is called with (items, values in each). A
head's *width* is its number of values.
"""

import functools

from fleetmeans.engine import tuning
from fleetmeans.engine.tuning import TargetCosts
from fleetmeans_kernels.assign.dense.packing import FACTS, RUN_WORDS
from fleetmeans_kernels.runtime.cpu import RUN

#: The screens whose tiles take floats.
FLOATS = "float32", "float64"
#: Bytes in a word, the unit of a packed vector: one float32, two int16 codes or four int8 codes.
WORD_BYTES = 4


def packed_words(d: int, screen: str) -> int:
    """Return the words that a tile reads of a vector of d features.

    int8 is padded to whole runs of `RUN` codes, which are `RUN_WORDS` words. For float64 it returns
    d too: that counts values, each of which takes twice `WORD_BYTES`.
    """
    if screen == "int8":
        return -(-d // RUN) * RUN_WORDS
    return -(-d // 2) if screen == "int16" else d


def row_bytes(d: int, screen: str) -> int:
    """Return the bytes that a row of d features takes in a block, with its square or its facts."""
    if screen == "float64":
        return 2 * WORD_BYTES * (d + 1)
    if screen == "float32":
        return WORD_BYTES * (d + 1)
    return WORD_BYTES * (packed_words(d, screen) + FACTS)


class DenseCosts:
    """The estimates for rows of d features and k centers on one target. `costs_of` makes them."""

    def __init__(self, d: int, k: int, target: TargetCosts) -> None:
        self.d = d
        self.k = k
        #: The nanoseconds that depend on the instruction set. For each tile it has the cost of
        #: `packing` a row, of scoring a `pair`, and of all else that a pass does for a `row`.
        self.target = target
        # float64 is never one of several choices, so it can borrow the costs of float32.
        self._tiles = {
            "float64": target.float32,
            "float32": target.float32,
            "int16": target.int16,
            "int8": target.int8,
        }
        #: The cost of measuring one close call by the reference distance.
        self.recheck = tuning.RECHECK(1, d)
        #: The rechecks for a row that int8 is expected to leave, before any has been counted.
        #: It is `target.rechecks` from RECHECK_CENTERS centers on, and in proportion for fewer.
        self.usual_rechecks = target.rechecks * min(k / tuning.RECHECK_CENTERS, 1)
        #: For each screen, the cost of packing a row.
        self.packing = {screen: tile.packing(1, d) for screen, tile in self._tiles.items()}
        #: For each screen, the cost of one pass of the flat scan over a row that is packed.
        self.flat_pass = {
            screen: self._scanning(screen, k, self.usual_rechecks) for screen in self._tiles
        }

    def pair(self, screen: str, d: int = 0) -> float:
        """Return the cost of scoring a row against a center, or with d their heads of d values."""
        return self._tiles[screen].pair(1, packed_words(d or self.d, screen))

    def _scanning(self, screen: str, centers: float, rechecks: float) -> float:
        """Return the cost of scoring a packed row against `centers` centers, with its rechecks.

        `rechecks` are those that int8 would leave. int16 leaves a small share of them, and floats
        none. Scoring overlaps with reading the row from memory, so only the slower one counts.
        """
        reading = tuning.READ_BYTE * row_bytes(self.d, screen)
        share = {"int8": 1, "int16": tuning.INT16_RECHECKS}.get(screen, 0)
        rechecking = share * rechecks * self.recheck
        return max(centers * self.pair(screen), reading) + self._tiles[screen].row + rechecking

    def making_head(self, width: int) -> float:
        """Return the cost of computing and packing the head of a row that is packed in int16."""
        return width * self.pair("int16") + self.target.int8.packing(1, width)

    def head_setup(self, width: int) -> float:
        """Return the cost of finding the axes and the centers' heads, once for all rows."""
        sample = min(self.k, tuning.AXIS_SAMPLE * width)  # the centers that the axes come from
        # For each axis and round. Making the axes orthonormal counts as more vectors in the sample.
        vectors = sample + tuning.ORTHONORMALIZING * width
        axes = tuning.TURN_AXIS(tuning.AXIS_ROUNDS * width * vectors, self.d)
        # HEAD_PYTHON is the time of the Python that sets heads up.
        return tuning.HEAD_PYTHON + axes + self.k * self.center_head(width)

    def center_head(self, width: int) -> float:
        """Return the cost of renewing one center's head."""
        return self.packing["int16"] + self.making_head(width) + tuning.PACK_CENTER(1, width)

    @property
    def single_pair(self) -> float:
        """The cost in the head scan of scoring one center that a row's head has not ruled out."""
        return tuning.SINGLE_PAIR(1, self.d)

    def head_pass(self, width: int) -> float:
        """Return the cost of the head scan, with packing but without the centers that are left."""
        heads = self.k * self.pair("int8", width)
        packing = self.packing["int16"] + self.making_head(width)
        return packing + heads + tuning.HEAD_ROW  # HEAD_ROW is all else that it does for a row

    @property
    def usual_due(self) -> float:
        """The centers that a group's bounds are expected to leave, before any have been counted."""
        # DUE_CENTERS * sqrt(k) for 16 rows, and `due_factor` times that for this target's block.
        return min(self.k, tuning.DUE_CENTERS * self.target.due_factor * self.k**0.5)

    def group_pass(self, screen: str, centers: float, rechecks: float) -> float:
        """Return the cost of a pass of the group scan that scores a row against `centers` centers.

        `rechecks` are those that int8 would leave for a row.
        """
        # `slack` is the cost of turning a score into a bound, `listing` that of testing a center's
        # bound, and `group` that of all else that the scan does for a row.
        bounds = centers * self.target.slack + self.k * self.target.listing + self.target.group
        return self._scanning(screen, centers, rechecks) + bounds

    def head_filter(self, width: int) -> float:
        """Return what heads cost the group scan, for each center that would be due without them.

        A due center's head is scored and turned into a bound. Such bounds are looser than those
        from whole vectors, so `HEAD_DUE` times as many centers are due.
        """
        return tuning.HEAD_DUE * (self.pair("int8", width) + self.target.slack)


#: Makes a `DenseCosts` or reuses one. Small fits come in thousands, and each asks several times.
costs_of = functools.lru_cache(tuning.CACHED_COSTS)(DenseCosts)
