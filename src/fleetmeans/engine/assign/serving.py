"""Labeling a few rows in microseconds: one kernel call, on buffers that are ready."""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine.assign.assigner import SCANS, plan_pass
from fleetmeans.engine.data.checks import LARGEST, value_range
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import INPUT, row_lengths_of
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import Metric
from fleetmeans.engine.data.placing import HEADROOM, place
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.rows import Rows, SparseRows
from fleetmeans_kernels.data.validate import index_faults
from fleetmeans_kernels.runtime.jit import Array

#: The most rows of one request.
MAX_ROWS = 16
#: The most entries of one sparse request.
MAX_ENTRIES = 1 << 14


class ReadyCenters:
    """Packed centers, and scratch for as many callers as come at once."""

    def __init__(self, centers: Matrix, metric: Metric) -> None:
        """Take float64 centers in the form, dense or CSR, that the requests will have."""
        stand_ins = Dataset.read(centers, None, Team(1), metric)
        stand_ins.layout.longest = (
            min(MAX_ENTRIES, stand_ins.d) if sparse.issparse(centers) else stand_ins.d
        )
        self._like = stand_ins.select(np.arange(MAX_ROWS) * stand_ins.n // MAX_ROWS)
        self.centers = place(self._like, centers)
        self._limit = LARGEST if metric.scales_rows else min(HEADROOM * stand_ins.reach, LARGEST)
        self._free: list[tuple[Any, ...]] = []

    def _new_seat(self) -> tuple[Any, ...]:
        like, centers = self._like, self.centers
        plan = plan_pass(like, centers, algorithm="elkan")._replace(prunes_after=None)
        scan = SCANS[plan.scan](like, centers, plan)
        return (
            scan.job,
            scan.prepare(like, centers),
            np.zeros(like.d if plan.scan == "sparse" else 0, np.int32),
        )

    def label(self, rows: Rows, count: int) -> Array | None:
        """Return the labels of float64 rows with int32 indices, or None if they need more care."""
        team = self._like.team
        try:
            if value_range(rows.values, team, INPUT)[0] > self._limit:
                return None
            seat = self._free.pop()
        except ValueError:
            return None
        except IndexError:
            seat = self._new_seat()
        job, buffers, seen = seat
        if isinstance(rows, SparseRows):
            if any(team.run(index_faults, count, rows, seen, work=0)):
                return None  # and the seat, with its marks, is dropped
            seen[rows.terms] = 0
            job.items = count
        if self._like.metric.scales_rows:
            rows = rows._replace(units=row_lengths_of(rows, count, 0, team, inverse=True))
        labels = np.zeros(count, np.int32)
        job.run(rows, self.centers.form, labels, *buffers)
        self._free.append(seat)
        return labels
