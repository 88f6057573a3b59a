"""The scan of rows with few features, 16 rows at a time."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import DenseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.assign.few_features import FewFeaturesScreen, assign_few_features
from fleetmeans_kernels.distance.margins import TINY
from fleetmeans_kernels.runtime.cpu import LANES, TILE_ROWS


class FewFeaturesScan(Scan):
    """Every center for every row, with lanes across rows."""

    def __init__(self, data: Dataset, centers: DenseCenters, plan: Plan) -> None:
        n, depth, count = data.n, data.d + 1, -(-data.n // LANES)
        work = tuning.FEW_FEATURES_ROW(n, data.d) + tuning.FEW_FEATURES_PAIR(n * centers.k, data.d)
        kept, slots = (
            min(count, plan.packed_bytes // (4 * LANES * depth)),
            round_up(centers.k, TILE_ROWS),
        )
        blocks = aligned_zeros((kept + data.team.threads_for(work), depth, LANES), np.float32)
        packed, noise = np.zeros(kept, np.uint8), TINY + data.noise * centers.scale

        def scratch(thread: int) -> tuple[FewFeaturesScreen]:
            own = (
                aligned_zeros((slots, depth), np.float32),
                aligned_zeros((slots, LANES), np.float32),
            )
            shared = data.origin, centers.scale, noise, blocks, packed
            return (FewFeaturesScreen(*shared, kept + thread, *own),)

        self.job = Job(data.team, assign_few_features, count, work=work, scratch=scratch)

    def prepare(self, data: Dataset, centers: DenseCenters) -> tuple[Any, ...]:
        return ()
