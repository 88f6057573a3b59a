"""Which blocks of a Dask array are worked on together.

A task costs a millisecond, and each gets the centers, lays them out and returns sums. So a worker
joins its small blocks into *bundles*, as few as keep its threads busy. The engine's `Block` is one
bundle, and calls Dask's blocks its pieces.
"""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning

#: Bytes that a bundle holds for each row, besides the row and its budget.
ROW_BYTES = 32


class Placed(NamedTuple):
    """One block of a Dask array, which has been computed."""

    rows: int
    nbytes: int
    worker: str | None  # the address of one that has it, or None if it has just been lost


class Bundle(NamedTuple):
    """Some blocks of one worker."""

    indices: list[int]  # in rising order
    worker: str | None
    budget: int  # bytes for packed rows and bounds
    replica_bytes: float  # what a replica of sparse centers may take


def kept_bytes(nbytes: int, rows: int, budget: int) -> int:
    """Return what a worker holds to keep some rows of `nbytes` ready."""
    return nbytes + budget + ROW_BYTES * rows


class _Worker:
    """One worker's share of the blocks. `facts` is what the scheduler tells of the worker."""

    def __init__(
        self, blocks: Mapping[int, Placed], facts: Mapping[str, Any], n: int, max_memory: int | None
    ) -> None:
        self._blocks = blocks
        self._threads = facts["nthreads"]
        self._limit = facts["memory_limit"] or math.inf
        self._n = n  # the rows on all workers
        self._max_memory = max_memory

    def _sizes(self, indices: Sequence[int]) -> tuple[int, int]:
        """Return the bytes and the rows of some blocks."""
        blocks = [self._blocks[index] for index in indices]
        return sum(block.nbytes for block in blocks), sum(block.rows for block in blocks)

    def _budget(self, nbytes: int, rows: int) -> int:
        """Return some rows' share of the budget, which by default is that of a local fit."""
        share = rows / self._n
        if self._max_memory is not None:
            return int(share * self._max_memory)
        least = min(tuning.LEAST_BUDGET, tuning.WORKER_SHARE * self._limit / 2)
        return max(nbytes // 2, int(share * least))

    def bundles(self, address: str | None) -> list[Bundle]:
        """Return the bundles. If not all can be kept, each is one block, which needs no copy."""
        indices = list(self._blocks)
        nbytes, rows = self._sizes(indices)
        count = len(indices)
        replica_bytes = 0.0
        size = kept_bytes(nbytes, rows, self._budget(nbytes, rows))
        if size <= tuning.WORKER_SHARE * self._limit:
            turns = math.ceil(nbytes / (self._threads * tuning.BUNDLE_BYTES))
            count = min(count, self._threads * turns)
            replica_bytes = tuning.REPLICA_SHARE * self._limit / count
        bundles = []
        for own in np.array_split(indices, count):
            budget = self._budget(*self._sizes(own.tolist()))
            bundles.append(Bundle(own.tolist(), address, budget, replica_bytes))
        return bundles


def bundle_blocks(
    blocks: Sequence[Placed], workers: Mapping[Any, Mapping[str, Any]], max_memory: int | None
) -> list[Bundle]:
    """Return the bundles of all blocks, in the order of their first blocks.

    `workers` has the scheduler's facts by address, and `max_memory` is the estimator's parameter.
    """
    by_worker = collections.defaultdict[str | None, dict[int, Placed]](dict)
    for index, block in enumerate(blocks):
        by_worker[block.worker][index] = block
    n = sum(block.rows for block in blocks)
    bundles = []
    for address, own in by_worker.items():
        if address in workers:
            bundles += _Worker(own, workers[address], n, max_memory).bundles(address)
        else:  # it is not known where they will be
            bundles += [Bundle([index], None, 0, 0) for index in own]
    return sorted(bundles, key=lambda bundle: bundle.indices)
