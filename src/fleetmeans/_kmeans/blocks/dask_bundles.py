"""Which blocks of a Dask array are worked on together.

A task costs a millisecond, and each gets the centers, lays them out and returns sums. So a worker
joins its small blocks into *bundles*, as few as keep its threads busy. The engine's `Block` is one
bundle, and calls Dask's blocks its pieces. An iteration lasts as long as its slowest worker takes,
so the blocks are first spread evenly.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning

#: Bytes that a bundle holds for each row, besides the row and its budget.
ROW_BYTES = 32
#: A block goes to another worker only if that then has less to do by this share than its own has.
LEAST_GAIN = 0.05


class Placed(NamedTuple):
    """One block of a Dask array, which has been computed."""

    rows: int
    nbytes: int
    worker: str | None  # the address of one that has it, or None if it has just been lost


class Bundle(NamedTuple):
    """Some blocks of one worker."""

    sizes: dict[int, int]  # the rows of each block, by rising index
    worker: str | None
    budget: int  # bytes for packed rows and bounds
    replica_bytes: float  # what a replica of the centers may take


def kept_bytes(nbytes: int, rows: int, budget: int) -> int:
    """Return what a worker holds to keep some rows of `nbytes` ready."""
    return nbytes + budget + ROW_BYTES * rows


class _Worker:
    """One worker's share of n rows. `facts` is what the scheduler tells of the worker."""

    def __init__(
        self, address: str, facts: Mapping[str, Any], n: int, max_memory: int | None
    ) -> None:
        self._address = address
        self._threads = facts["nthreads"]
        self._limit = facts["memory_limit"] or math.inf
        self._n = n
        self._max_memory = max_memory
        self.blocks = dict[int, Placed]()
        self._nbytes = 0
        self._rows = 0

    def add(self, index: int, block: Placed) -> None:
        """Give the worker a block."""
        self.blocks[index] = block
        self._nbytes += block.nbytes
        self._rows += block.rows

    def remove(self, index: int) -> None:
        """Take a block from the worker."""
        block = self.blocks.pop(index)
        self._nbytes -= block.nbytes
        self._rows -= block.rows

    def load(self, more_bytes: int = 0) -> float:
        """Return the bytes for each thread, if the worker had so many more."""
        return (self._nbytes + more_bytes) / self._threads

    def _budget(self, nbytes: int, rows: int) -> int:
        """Return some rows' share of the budget, which by default is that of a local fit."""
        share = rows / self._n
        if self._max_memory is not None:
            return int(share * self._max_memory)
        least = min(tuning.LEAST_BUDGET, tuning.WORKER_SHARE * self._limit / 2)
        return max(nbytes // 2, int(share * least))

    def can_keep(self, more_bytes: int = 0, more_rows: int = 0) -> bool:
        """Tell whether the worker could keep all its rows ready, and some more."""
        nbytes = self._nbytes + more_bytes
        rows = self._rows + more_rows
        size = kept_bytes(nbytes, rows, self._budget(nbytes, rows))
        return size <= tuning.WORKER_SHARE * self._limit

    def bundles(self) -> Iterator[Bundle]:
        """Yield the bundles. If not all can be kept, each is one block, which needs no copy."""
        count = len(self.blocks)
        replica_bytes = 0.0
        if self.can_keep():
            turns = math.ceil(self.load() / tuning.BUNDLE_BYTES)
            count = min(count, self._threads * turns)
            replica_bytes = tuning.REPLICA_SHARE * self._limit / count
        for indices in np.array_split(sorted(self.blocks), count):
            sizes = {index: self.blocks[index].rows for index in indices.tolist()}
            nbytes = sum(self.blocks[index].nbytes for index in sizes)
            budget = self._budget(nbytes, sum(sizes.values()))
            yield Bundle(sizes, self._address, budget, replica_bytes)


def _spread_evenly(workers: Collection[_Worker]) -> None:
    """Move blocks from the busiest worker to the least busy one, while that shortens a pass."""
    while workers:
        giver = max(workers, key=_Worker.load)
        if len(giver.blocks) < 2:
            return
        index, block = next(reversed(giver.blocks.items()))
        taker = min(workers, key=lambda worker: worker.load(block.nbytes))
        is_quicker = taker.load(block.nbytes) < (1 - LEAST_GAIN) * giver.load()
        if not is_quicker or not taker.can_keep(block.nbytes, block.rows):
            return
        giver.remove(index)
        taker.add(index, block)


def bundle_blocks(
    blocks: Sequence[Placed], facts: Mapping[str, Mapping[str, Any]], max_memory: int | None
) -> list[Bundle]:
    """Return the bundles of all blocks, in the order of their first blocks.

    `facts` are the scheduler's, by worker. `max_memory` is the estimator's parameter.
    """
    n = sum(block.rows for block in blocks)
    workers = {address: _Worker(address, facts[address], n, max_memory) for address in facts}
    bundles = []
    for index, block in enumerate(blocks):
        if block.worker in workers:
            workers[block.worker].add(index, block)
        else:  # it is not known where it will be
            bundles.append(Bundle({index: block.rows}, None, 0, 0))
    _spread_evenly(workers.values())
    for worker in workers.values():
        if worker.blocks:
            bundles += worker.bundles()
    return sorted(bundles, key=lambda bundle: min(bundle.sizes))
