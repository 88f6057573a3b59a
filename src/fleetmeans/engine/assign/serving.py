"""Labeling a few rows in microseconds: one kernel call, on buffers that are ready."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from fleetmeans.engine.assign.panels import PanelScan
from fleetmeans.engine.assign.sparse import SparseScan
from fleetmeans.engine.data.dataset import LARGEST, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import HEADROOM, place
from fleetmeans.engine.runtime.memory import read_only
from fleetmeans.engine.runtime.team import Team, whole_queue
from fleetmeans_kernels.data.rows import Rows, SparseRows
from fleetmeans_kernels.data.validate import extremes, index_faults
from fleetmeans_kernels.distance.reference import row_lengths
from fleetmeans_kernels.runtime.jit import Array

#: The most rows, and for sparse ones the most entries in all, of one request.
MAX_ROWS, MAX_ENTRIES = 16, 1 << 14


class Desk:
    """Packed centers, and scratch for as many callers as come at once."""

    def __init__(self, centers: Matrix, cosine: bool) -> None:
        """Take float64 centers in the form, dense or CSR, that the requests will have."""
        stand_ins = Dataset(centers, None, Team(1), cosine)
        self._like = stand_ins.select(np.arange(MAX_ROWS) * stand_ins.n // MAX_ROWS)
        self._like.longest = MAX_ENTRIES if stand_ins.sparse else stand_ins.d
        self.centers = place(self._like, centers)
        self._limit = LARGEST if cosine else min(HEADROOM * stand_ins.largest, LARGEST)
        self._kind: Any = SparseScan if stand_ins.sparse else PanelScan
        self._free: list[tuple[Any, ...]] = []
        self._entry: Callable[..., Any] | None = None

    def _new_seat(self) -> tuple[Any, ...]:
        scan = self._kind(self._like, self.centers, keep=False, unbounded=math.inf)
        seen = np.zeros(self._like.d if self._like.sparse else 0, np.int32)
        return (*scan.prepare(self._like, self.centers), *scan.scratch(0)), seen

    def label(self, rows: Rows, count: int) -> Array | None:
        """Return the labels of float64 rows with int32 indices, or None if they need more care."""
        values = rows.values.reshape(-1)
        least, most = extremes(whole_queue(values.size), values)
        if not -self._limit <= least <= most <= self._limit:
            return None
        try:
            seat = self._free.pop()
        except IndexError:
            seat = self._new_seat()
        buffers, seen = seat
        if isinstance(rows, SparseRows):
            if index_faults(whole_queue(count), rows, seen):
                return None  # and the seat, with its marks, is dropped
            seen[rows.terms] = 0
        if self._like.cosine:
            row_lengths(whole_queue(count), rows, True, units := np.empty(count))
            rows = rows._replace(units=read_only(units))
        labels = np.zeros(count, np.int32)
        args = (
            whole_queue(-(-count // self._kind.item_rows)),
            rows,
            self.centers.form,
            labels,
            *buffers,
        )
        if self._entry is None:  # working out the arguments' types takes longer than the kernel
            self._entry = self._kind.kernel.compile(tuple(map(numba.typeof, args)))
        self._entry(*args)
        self._free.append(seat)
        return labels
