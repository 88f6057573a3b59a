"""The scan of rows with few features, 16 rows at a time."""

import functools
from typing import Any

import numpy as np

from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import how_many_kept
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros, round_up
from fleetmeans_kernels.assign.few_features import FewFeaturesScreen, assign_few_features
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES, TILE_ROWS


class FewFeaturesScan(Scan):
    """Every center for every row, with lanes across rows."""

    kernel, item_rows = staticmethod(assign_few_features), LANES

    def __init__(self, data: Dataset, centers: Centers, keep: bool) -> None:
        super().__init__(data.n * (1 + data.d / 2 + centers.k * (data.d + 6) / 100))
        depth, threads = data.d + 1, data.team.threads_for(self._work)
        self._kept = how_many_kept(data, -(-data.n // LANES), 4 * LANES * depth) if keep else 0
        self._slots, self._depth = round_up(centers.k, TILE_ROWS), depth
        self._screen = functools.partial(
            FewFeaturesScreen,
            data.origin,
            centers.scale,
            TINY + data.noise * centers.scale,
            aligned_zeros((self._kept + threads, depth, LANES), np.float32),
            np.zeros(self._kept, np.uint8),
        )

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        return ()

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        centers, scores = (
            aligned_zeros((self._slots, n), np.float32) for n in (self._depth, LANES)
        )
        return (self._screen(self._kept + thread, centers, scores),)
