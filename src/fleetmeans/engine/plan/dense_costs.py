"""What each way of labeling dense rows costs: bytes, and nanoseconds of one core for each row.

The planner compares these estimates. `python -m benchmarks.planner` shows how good its choices are.
"""

import functools

from fleetmeans.engine import tuning
from fleetmeans.engine.tuning import TargetCosts
from fleetmeans_kernels.assign.stand_ins import FACTS
from fleetmeans_kernels.runtime.cpu import RUN

#: The screens whose tiles take floats.
FLOATS = "float32", "float64"


def packed_words(d: int, screen: str) -> int:
    """Return the words that a tile reads of a vector of d features."""
    if screen == "int8":
        return -(-d // RUN) * RUN // 4
    return -(-d // 2) if screen == "int16" else d


def row_bytes(d: int, screen: str) -> int:
    """Return what a row of d features takes in a block, with its facts."""
    if screen in FLOATS:
        return (d + 1) * (8 if screen == "float64" else 4)
    return 4 * (packed_words(d, screen) + FACTS)


class DenseCosts:
    """The estimates for rows of d features and k centers on one target. `costs_of` makes them."""

    def __init__(self, d: int, k: int, target: TargetCosts) -> None:
        self.d = d
        self.k = k
        self.target = target
        # float64 is never one of several choices, so the costs of float32 can stand in.
        self._tiles = {
            "float64": target.float32,
            "float32": target.float32,
            "int16": target.int16,
            "int8": target.int8,
        }
        #: Measuring one close call by the reference distance.
        self.recheck = tuning.RECHECK(1, d)
        #: The rechecks for a row that int8 is expected to leave, before any has been counted.
        self.usual_rechecks = target.rechecks * min(k / 8, 1)
        #: By the screen: packing a row,
        self.packing = {screen: tile.packing(1, d) for screen, tile in self._tiles.items()}
        #: and one pass of the flat scan over a row that is packed.
        self.flat_pass = {
            screen: self._scanning(screen, k, self.usual_rechecks) for screen in self._tiles
        }

    def pair(self, screen: str, d: int = 0) -> float:
        """Return the cost of scoring a row and a center in a tile, or their heads of d features."""
        return self._tiles[screen].pair(1, packed_words(d or self.d, screen))

    def _scanning(self, screen: str, centers: float, rechecks: float) -> float:
        """Return the cost of a packed row's meeting some centers. `rechecks` are those of int8."""
        reading = tuning.READ_BYTE * row_bytes(self.d, screen)
        share = {"int8": 1, "int16": tuning.INT16_RECHECKS}.get(screen, 0)
        rechecking = share * rechecks * self.recheck
        return max(centers * self.pair(screen), reading) + self._tiles[screen].row + rechecking

    def making_head(self, width: int) -> float:
        """Return the cost of a head, for a row that is packed in int16."""
        return width * self.pair("int16") + self.target.int8.packing(1, width)

    def head_setup(self, width: int) -> float:
        """Return the cost of finding the axes and the centers' heads, which is not for each row."""
        sample = min(self.k, tuning.AXIS_SAMPLE * width)
        axes = tuning.TURN_AXIS(tuning.AXIS_ROUNDS * width * (sample + 2 * width), self.d)
        return tuning.HEAD_PYTHON + axes + self.k * self.center_head(width)

    def center_head(self, width: int) -> float:
        """Return the cost of renewing one center's head."""
        return self.packing["int16"] + self.making_head(width) + tuning.PACK_CENTER(1, width)

    @property
    def single_pair(self) -> float:
        """The cost of a center that a row's head has left to the head scan."""
        return tuning.SINGLE_PAIR(1, self.d)

    def head_pass(self, width: int) -> float:
        """Return the cost of the head scan, with packing but without the centers that are left."""
        heads = self.k * self.pair("int8", width)
        packing = self.packing["int16"] + self.making_head(width)
        return packing + heads + tuning.HEAD_ROW

    @property
    def usual_due(self) -> float:
        """The centers that a group's bounds are expected to leave, before any have been counted."""
        return min(self.k, tuning.DUE_CENTERS * self.target.due_factor * self.k**0.5)

    def group_pass(self, screen: str, centers: float, rechecks: float) -> float:
        """Return the cost of a pass of the group scan in which a row meets so many centers."""
        bounds = centers * self.target.slack + self.k * self.target.listing + self.target.group
        return self._scanning(screen, centers, rechecks) + bounds

    def sifting(self, width: int) -> float:
        """Return the cost of a pair of heads in the group scan, for each center that was due."""
        return tuning.HEAD_DUE * (self.pair("int8", width) + self.target.slack)


#: Small fits come in thousands, and each asks several times.
costs_of = functools.lru_cache(256)(DenseCosts)
