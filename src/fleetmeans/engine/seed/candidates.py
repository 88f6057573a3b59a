"""The candidates of k-means++ as the kernels take them, and the buffers for screening them."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from fleetmeans.engine.assign.screens import PACKED_SHARE, Tile, how_many_kept, new_panels
from fleetmeans.engine.data.centers import DenseCenters, index_type, line_table
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.runtime.memory import aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Scratches
from fleetmeans_kernels.data.centers import CenterForm, TermTable
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.seed.dense import screen_dense_candidates
from fleetmeans_kernels.seed.inverted_index import Index, build_index, screen_by_index
from fleetmeans_kernels.seed.plusplus import BLOCK, BLOCK_PANELS, OpenRows, SeedDistances
from fleetmeans_kernels.seed.sparse import screen_sparse_candidates, swap_candidates

#: The rows in a slab of an index: two slabs for each thread, within these limits.
LEAST_SLAB, MOST_SLAB = 2 * BLOCK, 1 << 15


class Candidates(ABC):
    """Up to `LANES` of the rows at a time, as centers."""

    form: CenterForm

    def __init__(self, data: Dataset) -> None:
        self._data, self.scale = data, screen_scale(data.reach)

    @abstractmethod
    def load(self, picks: Array) -> None:
        """Make some rows the candidates."""

    @abstractmethod
    def screen(self, seeds: SeedDistances, open_rows: OpenRows) -> None:
        """Fill `open_rows`."""

    def sharpen(self) -> None:  # noqa: B027
        """Turn to a more precise screen, if there is one."""


class DenseCandidates(Candidates):
    """For dense rows, which are packed into panels as far as the budget goes."""

    def __init__(self, data: Dataset, trials: int) -> None:
        super().__init__(data)
        self._trials, self._scratch = trials, list[tuple[Any, ...]]()

    def load(self, picks: Array) -> None:
        self.form = DenseCenters(self._data.take(picks), self.scale, self._data).form

    def sharpen(self) -> None:
        if Tile(self._data).int8:
            self._data.needs_precision, self._scratch = True, []

    def _allocate(self) -> None:
        data, trials = self._data, self._trials
        tile, blocks = Tile(data), -(-data.n // BLOCK)
        self._work = data.n * (tile.pair_work * trials / LANES + tile.width / 4)
        threads = min(blocks, data.team.threads_for(self._work))
        kept = how_many_kept(data, blocks, 4 * BLOCK * (tile.depth + 4))
        count = (
            min(-(-data.n // LANES), kept * BLOCK_PANELS)
            if kept == blocks
            else (kept + threads) * BLOCK_PANELS
        )
        self._panels = new_panels(0, count * LANES, self.scale, tile.error, data.noise)
        self._packed, screens = (
            np.zeros(kept, np.uint8),
            tile.screens(count, 0, LANES + 1, LANES, threads),
        )
        self._scratch = [
            (
                (kept + thread) * BLOCK_PANELS,
                screens(thread),
                aligned_zeros((LANES, LANES), np.float64),
            )
            for thread in range(threads)
        ]

    def screen(self, seeds: SeedDistances, open_rows: OpenRows) -> None:
        if not self._scratch:
            self._allocate()
        args = self._data.rows, self.form, seeds, open_rows, self._panels, self._packed
        self._data.team.run(
            screen_dense_candidates,
            len(seeds.mass),
            *args,
            work=self._work,
            scratch=self._scratch.__getitem__,
        )


class SparseCandidates(Candidates):
    """For sparse rows, which are read in place at each step."""

    form: TermTable

    def __init__(self, data: Dataset) -> None:
        super().__init__(data)
        self._picks, self._lengths = np.empty(0, np.int64), data.lengths()
        self._start = np.zeros(data.d, index_type(LANES * (1 + LANES * data.longest)))
        self._lay_out(LANES)

    def _lay_out(self, size: int) -> None:
        values, screen = aligned_zeros(size, self._data.dtype), aligned_zeros(size, np.float32)
        self.form = line_table(self._start, values, screen, LANES, self.scale)

    def load(self, picks: Array) -> None:
        if (size := LANES * (1 + int(self._lengths[picks].sum()))) > self.form.postings:
            self._lay_out(size)
        swap_candidates(self._data.rows, self._picks, picks, self.form)
        self._picks = picks

    def screen(self, seeds: SeedDistances, open_rows: OpenRows) -> None:
        data = self._data
        args = data.rows, self.form, seeds, open_rows, len(self._picks), data.squares
        data.team.run(
            screen_sparse_candidates,
            len(seeds.mass),
            *args,
            work=data.n * (10 + data.width),
            scratch=lambda _: (np.empty((2, LANES), np.float32),),
        )


class IndexedCandidates(SparseCandidates):
    """For sparse rows with few terms in common, through an inverted index."""

    def __init__(self, data: Dataset, slab: int, shared: float) -> None:
        super().__init__(data)
        firsts = np.append(0, np.cumsum(self._lengths, dtype=np.int64))
        self._index = index = Index(
            slab=slab,
            firsts=firsts[:-1:slab].copy(),
            starts=np.zeros((-(-data.n // slab), data.d + 2), np.int32),
            row=np.empty(firsts[-1], np.uint16),
            value=np.empty(firsts[-1], np.float32),
            square=aligned_zeros(data.n, np.float32),
        )
        args, work = (
            (data.rows, data.squares, self.scale, index),
            5.0 * firsts[-1] + index.starts.size,
        )
        data.team.run(build_index, len(index.firsts), *args, work=work, step=1)
        self._dots = Scratches(lambda _: (aligned_zeros(slab, np.float32),))
        self._work = data.n / 2 + shared

    def screen(self, seeds: SeedDistances, open_rows: OpenRows) -> None:
        self._data.team.run(
            screen_by_index,
            len(self._index.firsts),
            *(self._data.rows, self.form, seeds, open_rows, self._picks, self._index),
            work=self._work * len(self._picks),
            scratch=self._dots.__getitem__,
            step=1,
        )


def _shared_entries(data: Dataset) -> float:
    """Return how many entries of all rows have a term of an average one."""
    return float(np.square(data.term_counts, dtype=np.float64).sum() / data.n)


def open_candidates(data: Dataset, trials: int, screened: bool) -> Candidates:
    """Return the candidates that suit the rows, for so many at a time."""
    if not data.sparse:
        return DenseCandidates(data, trials)
    if screened and trials > 3:  # fewer mean too few steps to pay for an index
        slab = min(max(round_up(data.n // (2 * data.team.size), BLOCK), LEAST_SLAB), MOST_SLAB)
        entries, starts = int(data.lengths().sum()), -(-data.n // slab) * data.d
        fits = 6 * entries + 4 * starts <= PACKED_SHARE * data.budget and entries < 2**31
        if (
            fits
            and starts <= 4 * entries
            and trials * (shared := _shared_entries(data)) < 2 * entries
        ):
            return IndexedCandidates(data, slab, shared)
    return SparseCandidates(data)
