"""The buffers for screening the candidates of k-means++."""

import numpy as np

from fleetmeans.engine.centers import Centers, TableCenters
from fleetmeans.engine.dataset import Dataset, screen_scale
from fleetmeans.engine.memory import aligned_zeros
from fleetmeans.engine.screens import Tile, how_many_kept, new_panels
from fleetmeans_kernels import seeding_screens
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.screen import FAR
from fleetmeans_kernels.seeding import BLOCK, BLOCK_PANELS, Coverage, Prospects


class DenseCandidates:
    """Dense rows packed into panels, as far as the budget goes."""

    def __init__(self, data: Dataset, trials: int) -> None:
        tile, blocks = Tile(data), -(-data.n // BLOCK)
        self._data, self.int8 = data, tile.int8
        self._work = data.n * (tile.pair_work * trials / LANES + tile.width / 4)
        threads = min(blocks, data.team.threads_for(self._work))
        kept = how_many_kept(data, blocks, 4 * BLOCK * (tile.depth + 4))
        count = (
            min(-(-data.n // LANES), kept * BLOCK_PANELS)
            if kept == blocks
            else (kept + threads) * BLOCK_PANELS
        )
        self._panels = new_panels(
            0, count * LANES, screen_scale(data.reach), tile.error, data.noise
        )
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

    def screen(self, candidates: Centers, coverage: Coverage, prospects: Prospects) -> None:
        """Fill `prospects`."""
        args = self._data.rows, candidates.form, coverage, prospects, self._panels, self._packed
        self._data.team.run(
            seeding_screens.screen_dense_candidates,
            len(coverage.mass),
            *args,
            work=self._work,
            scratch=self._scratch.__getitem__,
        )


class SparseCandidates:
    """Sparse rows, which are read in place."""

    int8 = False

    def __init__(self, data: Dataset, trials: int) -> None:
        self._data, self._squares = data, np.full(data.n, -1, np.float32)

    def screen(self, candidates: Centers, coverage: Coverage, prospects: Prospects) -> None:
        """Fill `prospects`."""
        assert isinstance(candidates, TableCenters)
        data, k, facts = self._data, candidates.k, np.zeros((2, LANES), np.float32)
        facts[0, k:] = FAR
        facts[:, :k] = candidates.squares() * candidates.scale**2, -2 * candidates.form.factor[:k]
        args = data.rows, candidates.form, coverage, prospects, facts, self._squares
        data.team.run(
            seeding_screens.screen_sparse_candidates,
            len(coverage.mass),
            *args,
            work=data.n * (10 + data.width),
        )
