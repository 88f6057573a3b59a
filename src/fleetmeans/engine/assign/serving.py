"""Centers that are laid out once and serve many calls, from any number of threads."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.assigner import SCANS, plan_pass
from fleetmeans.engine.assign.flat import FlatScan, packed_now
from fleetmeans.engine.assign.scan import Scan
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import SCALED_BITS, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import HEADROOM, check_centers, place
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.plan import Plan
from fleetmeans.engine.runtime.buffers import aligned_empty
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import run
from fleetmeans_kernels.runtime.sequence import ATTENTION

#: Calls of up to so many rows run in a *seat*: one thread's scan with its buffers, which is kept.
SEAT_ROWS = LANES, 4096
#: The most entries of a sparse row in a seat.
SEAT_ENTRIES = 1 << 14
#: Passes that stand for all the calls to come.
MANY_PASSES = 1 << 20
#: Beyond this, only checking the rows shows whether they are within the limit on values.
UNCHECKED_LARGEST = 1e100


class ReadyCenters:
    """Centers for any rows of one layout and type."""

    def __init__(self, centers: Centers, like: Dataset) -> None:
        """`like` is any rows of that layout amid the centers."""
        self.centers, self.like = centers, like
        self._free: dict[int, list[Scan]] = {rows: [] for rows in SEAT_ROWS}

    @classmethod
    def of(cls, matrix: Matrix, data: Dataset, float16: bool) -> "ReadyCenters":
        """Check and lay out a matrix of centers for rows like some, with `float16` lines or not."""
        checked = check_centers(data, matrix, data.metric, alone=True)
        # They suit as many passes over the centers themselves as they will serve calls.
        like = Dataset.read(checked.matrix, None, data.team, data.metric)
        return cls(place(like, checked.matrix, passes=MANY_PASSES * float16), like)

    def suits(self, data: Dataset) -> bool:
        """Check some rows, and tell whether they are within the screens' range."""
        return data.reach * self.centers.scale <= HEADROOM * 2.0**SCALED_BITS

    def _plan(self, data: Dataset, **facts: Any) -> Plan:
        if self.centers.float16:
            facts |= {"passes": MANY_PASSES, "width": data.d}  # so the lines that there are do pay
        chosen = plan_pass(data, self.centers, **facts)
        chosen = chosen._replace(shape=chosen.shape._replace(passes=1), prunes=False)
        if chosen.scan == "flat":
            packed_now(self.centers, self.like, chosen)
        return chosen

    def _new_seat(self, rows: int) -> Scan | None:
        like = self.like.stand_ins(rows, SEAT_ENTRIES)
        few = (
            rows <= LANES
            and like.layout.name == "dense"
            and self.centers.k <= tuning.SERVED_PANEL_CENTERS
        )
        return self._new_scan(like, self._plan(like, algorithm="elkan" if few else "lloyd"))

    def _new_scan(self, data: Dataset, plan: Plan) -> Scan | None:
        if self.centers.float16 and plan.scan != "few_centers":
            return None  # it would replace the lines under other threads
        return SCANS[plan.scan](data, self.centers, plan)

    def label(self, data: Dataset, measures: bool = False) -> tuple[Array, Array] | None:
        """Return the labels of some rows and, if it `measures`, their squared distances.

        Returns None if the rows need centers of their own: they are out of range, or a screen
        fails.
        """
        rows = next((most for most in SEAT_ROWS if data.n <= most), 0)
        work = data.n * (1 + data.width) * (self.centers.k + 100)
        seated = rows and work <= tuning.SEAT_WORK and data.layout.longest <= SEAT_ENTRIES
        if seated:
            try:
                scan = self._free[rows].pop()
            except IndexError:
                scan = self._new_seat(rows)
        else:
            scan = self._new_scan(
                data, self._plan(data, estimates=measures and data.layout.name == "dense")
            )
        unchecked = isinstance(scan, FlatScan) and self.centers.scale * UNCHECKED_LARGEST > 1
        if scan is None or not (unchecked or self.suits(data)):
            return None
        labels = aligned_empty(data.n, np.int32)
        for job in scan.bind(data, self.centers, labels):
            run(job)
        if job[ATTENTION]:
            return None
        squares = scan.estimates
        if seated:
            self._free[rows].append(scan)
        if measures and not squares.size:
            squares = own_distances(data, self.centers.form, labels)
        return labels, squares
