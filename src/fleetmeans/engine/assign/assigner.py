"""Finding each row's nearest center, and the choice of strategy. No choice changes a label."""

import math

import numpy as np

from fleetmeans.engine.assign.direct import DirectScan, is_rough
from fleetmeans.engine.assign.few_features import FewFeaturesScan
from fleetmeans.engine.assign.kdtree import KdTreeScan, leaves_pay
from fleetmeans.engine.assign.panels import CLEAR_FEATURES, PanelScan
from fleetmeans.engine.assign.scan import Scan, WorkCounts
from fleetmeans.engine.assign.screens import INT8_FEATURES
from fleetmeans.engine.assign.sparse import SparseScan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros
from fleetmeans.engine.update.two_centers import PairCenters, PairScan
from fleetmeans_kernels.assign.few_features import MAX_CENTERS
from fleetmeans_kernels.runtime.jit import Array

#: Lanes run across rows up to NARROW_FEATURES, if k * (d + 6) is within NARROW_WORK. Where nothing
#: is pruned anyway, they do so for any k below the int8 screen's features.
NARROW_FEATURES, NARROW_WORK = 64, 2600
#: Rows are best read as they are for up to this many centers, or this n * k * (d + 16).
DIRECT_CENTERS, DIRECT_WORK = 3, 100_000
#: A pass over panels costs this much for each value of a row, for each row, for each value of the
#: centers, and for the pass.
PANEL_CENTERS, PANEL_ROW, PANEL_VALUE, PANEL_PASS = 5, 900, 80, 1_000_000
#: In those units, a row against a center costs this for each byte if rough, or else each value.
ROUGH_VALUE, EXACT_VALUE = 0.16, 2
#: The float tile takes as long for a panel as the rough sums do for so many bytes of centers.
TILE_BYTES = 44
#: From so many bytes on, fetching the rows for every pass costs as much as so many more centers.
UNCACHED_BYTES, FETCH_CENTERS = 32e6, 5
#: Ordering the centers for bounds pays from this many dense rows.
BOUNDED_ROWS = 1024


def is_direct(data: Dataset, k: int) -> bool:
    """Tell whether any screen for k centers would cost more than it saves."""
    tiny = data.n * k * (data.width + 16) <= DIRECT_WORK
    return tiny or (k <= DIRECT_CENTERS and data.d >= INT8_FEATURES)


def _panels_pay(data: Dataset, centers: Centers, keep: bool) -> bool:
    n, k, d, rough = data.n, centers.k, data.d, is_rough(data, centers)
    itemsize = centers.form.values.itemsize
    if data.needs_precision and rough and k * itemsize < TILE_BYTES:
        return False
    fetched = keep and n * d * data.rows.values.itemsize >= UNCACHED_BYTES
    each = ROUGH_VALUE * itemsize if rough else EXACT_VALUE
    direct = n * (k + fetched * FETCH_CENTERS) * d * each
    panels = n * (PANEL_CENTERS * d + PANEL_ROW) + PANEL_VALUE * k * d + PANEL_PASS
    return d < INT8_FEATURES or panels < direct


class Assigner:
    """Labels one dataset's rows, again and again as the centers move.

    `algorithm` is "lloyd", "elkan" or "auto"; `passes` is how many calls there may be.
    """

    def __init__(
        self,
        data: Dataset,
        algorithm: str = "lloyd",
        passes: int = 1,
        effort: WorkCounts | None = None,
    ) -> None:
        self.data, self.effort = data, effort or WorkCounts()
        self.labels = aligned_zeros(data.n, np.int32)
        self._algorithm, self._passes = algorithm, passes
        self._scan: Scan | None = None

    def _choose(self, centers: Centers) -> Scan:
        data, k, keep = self.data, centers.k, self._passes > 1
        prune = self._algorithm == "elkan" or (self._algorithm == "auto" and self._passes > 2)
        # With many features, the first update moves the centers so far that no bound survives it,
        # and the means show which centers are neighbors better than the starting rows do.
        unbounded = int(data.sparse or data.d > CLEAR_FEATURES) if prune else math.inf
        if isinstance(centers, PairCenters):
            return PairScan(data)
        if data.sparse:
            return SparseScan(data, centers, keep, unbounded)
        if self._algorithm == "elkan":
            return PanelScan(data, centers, keep, unbounded)
        if is_direct(data, k):
            return DirectScan(data, centers, prune)
        if not data.needs_precision:
            if prune and leaves_pay(data, k, self._passes):
                return KdTreeScan(data, centers)
            cheap = data.d <= NARROW_FEATURES and k * (data.d + 6) <= NARROW_WORK
            if k <= MAX_CENTERS and (cheap or (not prune and data.d < INT8_FEATURES)):
                return FewFeaturesScan(data, centers, keep)
        if not _panels_pay(data, centers, keep):
            return DirectScan(data, centers, prune)
        return PanelScan(data, centers, keep, unbounded if data.n >= BOUNDED_ROWS else math.inf)

    def assign_and_estimate(self, centers: Centers) -> tuple[Array, Array | None]:
        """Return `labels`, and the squared distances within 1 in 10,000 if the screen has them."""
        self._scan = self._scan or self._choose(centers)
        if isinstance(self._scan, SparseScan) and self._passes == 1:
            self._scan.squares = np.empty(self.data.n)
            return self.assign(centers), self._scan.squares
        return self.assign(centers), None

    def assign(self, centers: Centers) -> Array:
        """Return `labels`, brought up to date with the centers."""
        self._scan = self._scan or self._choose(centers)
        if self._scan.run(self.data, centers, self.labels, self.effort):
            return self.labels
        self.data.needs_precision, self._scan = True, None
        return self.assign(centers)
