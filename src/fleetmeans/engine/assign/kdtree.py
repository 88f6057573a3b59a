"""The scan of rows with up to three features, in a spatial order."""

import functools
from typing import Any

import numpy as np

from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import BOUNDS_SHARE
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros, round_up
from fleetmeans_kernels.assign.kdtree import Search, assign_kdtree
from fleetmeans_kernels.assign.kdtree_build import (
    FEATURES,
    LEAF_ROWS,
    MAX_DEPTH,
    Leaves,
    build_kdtree,
)
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES, PANEL_REGISTERS
from fleetmeans_kernels.simd.vector import QUAD

#: A tree takes a thread's share of the rows, within these limits. Larger ones have smaller leaves.
LEAST_TREE, MOST_TREE = 1 << 16, 1 << 19
#: The most bytes for a row: its record twice, its label, and its share of a leaf.
ROW_BYTES = 38
#: Planting pays from this many rows for each center and feature, this many centers and passes,
#: and so many registers of distances in all of them for a vector of rows.
CENTER_ROWS, LEAST_CENTERS, LEAST_PASSES, LEAST_WORK = 256, 24, 8, 384
#: Where the centers that pad a vector are: beyond every true one, but with a finite square.
_NOWHERE = 2.0**48


def leaves_pay(data: Dataset, k: int, passes: int) -> bool:
    """Tell whether to put the rows in a spatial order."""
    return (
        data.d <= FEATURES
        and k >= LEAST_CENTERS
        and passes >= LEAST_PASSES
        and k * passes * PANEL_REGISTERS >= LEAST_WORK
        and CENTER_ROWS * k <= min(data.n // data.d, MOST_TREE)
        and data.n < min(2**31, BOUNDS_SHARE * data.budget / ROW_BYTES)
    )


class KdTreeScan(Scan):
    """Each leaf of some k-d trees against the centers that come near it."""

    kernel = staticmethod(assign_kdtree)

    def __init__(self, data: Dataset, centers: Centers) -> None:
        super().__init__(data.n * (3 + centers.k / 200))
        share = -(-data.n // data.team.size)
        tree = min(max(share, LEAST_TREE, CENTER_ROWS * centers.k), MOST_TREE, data.n)
        most = 4 * data.n // LEAF_ROWS + 1 + data.n // tree
        self._leaves = Leaves(
            columns=aligned_zeros((QUAD, data.n), np.float32),
            ranges=np.empty((most, 2), np.int64),
            balls=np.empty((most, QUAD), np.float32),
            used=np.zeros(1, np.int64),
        )
        data.team.run(
            build_kdtree,
            data.n,
            *(data.rows, data.origin, centers.scale, self._leaves),
            work=25 * data.n,
            scratch=lambda _: (
                np.empty((tree, QUAD), np.float32),
                np.empty(MAX_DEPTH, np.int64),
            ),
            step=tree,
            most=-(-data.n // tree),
        )
        self._k, noise = centers.k, np.float32(4 * (TINY + data.noise * centers.scale))
        known = aligned_zeros(data.n, np.int32)
        known[:] = -1
        self._search = functools.partial(Search, data.origin, centers.scale, noise, known)

    def items(self, data: Dataset) -> int:
        return int(self._leaves.used[0])

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        return (self._leaves,)

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        slots = round_up(self._k, LANES)
        points, squares = (
            aligned_zeros((FEATURES, slots), np.float32),
            aligned_zeros(slots, np.float32),
        )
        points[0, self._k :] = _NOWHERE
        return (self._search(points, squares, np.empty(slots, np.int32)),)
