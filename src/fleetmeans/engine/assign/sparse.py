"""The scan of sparse rows against a term table, and the buffers of its bounds."""

import math
from typing import Any

import numpy as np

from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.assign.screens import BOUNDS_SHARE, TableScreen, group_span
from fleetmeans.engine.data.centers import Centers, SparseCenters
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.runtime.memory import aligned_zeros, round_up
from fleetmeans_kernels.assign.sparse.bounds import FEW_PANELS, Bounds, loosen
from fleetmeans_kernels.assign.sparse.scan import Batch, assign_sparse
from fleetmeans_kernels.runtime.cpu import LANES

BATCH_ROWS = 128
#: From this many entries in a row, a bound for each center costs less than the scans it saves.
PER_CENTER_ENTRIES = 32
#: The float16 screen is given up above this many rechecks for each row. At the start a row may take
#: one more, for its tie with all the seeds that it shares no term with.
COARSE_RECHECKS = 0.25


def _new_bounds(n: int, k: int, span: int, floor: float) -> Bounds:
    """Return bounds for n rows that know nothing yet."""
    panels = -(-k // LANES)
    groups = 0 if not n else -(-panels // span) if span else panels * LANES
    drift = np.full(round_up(groups, LANES), np.nan, np.float32)
    drift[: groups if span else k] = 0
    return Bounds(
        upper=np.empty(n, np.float32),
        lower=aligned_zeros(n * groups, np.float32),
        travel=np.zeros(k, np.float32),
        drift=drift,
        group=np.arange(panels, dtype=np.int32) // np.int32(max(span, 1)),
        floor=np.float32(floor),
        groups=groups,
        span=span,
        known=False,
    )


def _usual_length(data: Dataset) -> float:
    """Return the median length of a sample of the rows, leaving out those that are zero."""
    if data.cosine:
        return 1.0
    sample = data.select(np.arange(0, data.n, 1 + data.n // 64))
    squares = np.sort(sample.own_squares())
    return math.sqrt(squares[(np.count_nonzero(squares == 0) + len(squares) - 1) // 2])


class SparseScan(Scan):
    """Sparse rows against all panels, or against those that the bounds leave open."""

    kernel = staticmethod(assign_sparse)

    def __init__(self, data: Dataset, centers: Centers, keep: bool, unbounded: float) -> None:
        """With `keep`, rows stay packed. Bounds start after `unbounded` passes."""
        assert isinstance(centers, SparseCenters)
        if data.needs_precision:
            centers.sharpen()
        self._screen = TableScreen(data, centers, keep, BATCH_ROWS // 4)
        super().__init__(self._screen.work)
        self.nbytes, self.bounds = self._screen.nbytes, _new_bounds(0, centers.k, 1, 1)
        self._unbounded, self._seen = unbounded, np.zeros((3, centers.k))
        #: Give this a length to have a pass write the rows' squared distances, nearly exact.
        self.squares = np.empty(0)

    def _new_scratch(self, thread: int) -> tuple[Any, ...]:
        slots = self._screen.count * LANES
        batch = Batch(
            row=np.empty(BATCH_ROWS, np.int64),
            start=np.zeros(BATCH_ROWS + 1, np.int64),
            lower=aligned_zeros(slots, np.float32),
            close_calls=np.empty(slots, np.int32),
        )
        return self._screen.own(thread), batch

    def prepare(self, data: Dataset, centers: Centers) -> tuple[Any, ...]:
        assert isinstance(centers, SparseCenters)
        if self.bounds.groups and not self.bounds.known:
            self.bounds = self.bounds._replace(known=True)
        elif not self.bounds.groups and self._unbounded <= 0:
            most = (BOUNDS_SHARE * data.budget - self.nbytes) / (4 * data.n)
            panels = self._screen.count
            each = data.width >= PER_CENTER_ENTRIES or panels <= FEW_PANELS
            span = 0 if each and panels * LANES <= most else group_span(panels, most)
            self.bounds = _new_bounds(
                data.n, centers.k, span, _usual_length(data) * centers.scale + 1
            )
        if self.bounds.groups:
            loosen(self.bounds, centers.form, centers.travel, centers.spared, self._seen)
        self._unbounded -= 1
        self._screen.load(centers)
        tolerated = COARSE_RECHECKS + (not centers.clock) if centers.float16 else math.inf
        return self._screen.panels, self.bounds, self.squares, tolerated
