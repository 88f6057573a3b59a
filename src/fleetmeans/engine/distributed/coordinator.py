"""Blocks that lie elsewhere, as the driver and k-means|| see them."""

from typing import Any, Protocol

import numpy as np
from scipy import sparse

from fleetmeans.engine.assign.scan import WorkCounts
from fleetmeans.engine.data.matrices import (
    Matrix,
    replace_rows,
    row_squares,
    scale_rows,
    squared_gaps,
    stack_rows,
)
from fleetmeans.engine.distributed.worker import Report
from fleetmeans.engine.fit.shard import choose_loans
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.update.dense import NO_DIRECTION


class Blocks(Protocol):
    """Calls a method of every `Block`."""

    def each(self, method: str, *args: Any) -> list[Any]:
        """Return the results in the blocks' order."""

    def total(self, method: str, *args: Any) -> Any:
        """Return the results' sum, taken in one fixed order."""


def add(*results: Any) -> Any:
    """Add arrays, or reports field by field."""
    if isinstance(results[0], Report):
        return Report(*(add(*field) for field in zip(*results, strict=True)))
    return sum(results[1:], results[0])


class MergedCandidates:
    """The `NearestCandidates` of all blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._rounds: list[Matrix] = []

    def draw(self, count: int, seed: int) -> tuple[Matrix, Array]:
        rows, keys = zip(*self._blocks.each("draw", self._rounds, count, seed), strict=True)
        least = (merged := np.concatenate(keys)).argsort(kind="stable")[:count]
        return stack_rows(list(rows))[least], merged[least]

    def add(self, candidates: Matrix) -> Array:
        self._rounds = [*self._rounds, candidates]
        return self._blocks.total("candidate_weights", self._rounds)


class MergedShards:
    """One run's state for all blocks: only the centers and the latest sums. See `Shard`."""

    def __init__(
        self, blocks: Blocks, start: Matrix, n: int, cosine: bool, idle_inertia: float
    ) -> None:
        self._blocks, self._centers, self._cosine = blocks, start, cosine
        self.effort, self.pairs, self.idle_inertia = WorkCounts(), n * start.shape[0], idle_inertia
        self._before: Matrix | None = None

    def assign(self) -> int:
        self._report = self._blocks.total("assign", self._centers, self._before)
        self._before = self._centers
        self.effort.screened += self._report.screened
        return int(self._report.moved)

    def refill(self) -> bool:
        sums, weights, counts = self._report[:3]
        if counts.all():
            return True
        rows, *facts = zip(*self._blocks.each("farthest", self._centers), strict=True)
        distances, labels, row_weights = map(np.concatenate, facts)
        if not distances.any():
            return False
        far = np.argsort(-distances, kind="stable")[: len(counts)]
        lent = far[choose_loans(labels[far], counts)]
        ends = (
            np.concatenate([np.flatnonzero(counts == 0), labels[lent]]),
            np.tile(np.arange(len(lent)), 2),
        )
        moves = sparse.csr_array(
            (np.concatenate([row_weights[lent], -row_weights[lent]]), ends),
            (len(counts), len(lent)),
        )
        self._report = self._report._replace(
            sums=sums + moves @ stack_rows(list(rows))[lent], weights=weights + moves.sum(axis=1)
        )
        return True

    def update_centers(self) -> tuple[float, float]:
        old, report = self._centers, self._report
        divisors = np.sqrt(row_squares(report.sums)) if self._cosine else report.weights
        lost = divisors < NO_DIRECTION * report.weights
        means = scale_rows(report.sums, 1 / np.where(lost, 1, divisors)).astype(old.dtype)
        self._centers = (
            replace_rows(means, np.flatnonzero(lost), old[lost]) if lost.any() else means
        )
        return float(squared_gaps(self._centers, old).sum()), report.inertia + self.idle_inertia

    def export(self) -> Matrix:
        return self._centers.copy()

    def finish(self, relabel: bool) -> tuple[Matrix, Array, Array]:
        """Return no labels, which stay with the blocks; `sizes` has the rows of each cluster."""
        inertias, self.sizes = self._blocks.total("finish", self._centers)
        return self._centers, np.empty(0, np.int32), inertias
