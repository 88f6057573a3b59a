"""The candidates of k-means++ among sparse rows, and the jobs that load and screen them."""

from typing import Any

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import index_type
from fleetmeans.engine.data.term_table import line_table
from fleetmeans.engine.plan.seeding import SeedingPlan, TermSpread, plan_sparse_seeding
from fleetmeans.engine.runtime.buffers import aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.plusplus import Candidates, Seeding
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.seed.inverted_index import Index, IndexScratch, build_index, screen_by_index
from fleetmeans_kernels.seed.plusplus import BLOCK
from fleetmeans_kernels.seed.sparse import load_sparse_candidates, screen_sparse_candidates


def _plain_screen(data: Dataset, plan: SeedingPlan, scale: float) -> tuple[Job, tuple[Any, ...]]:
    """Return the job that reads every row at each step, and its last arguments."""
    job = Job(
        data.team,
        screen_sparse_candidates,
        -(-data.n // BLOCK),
        work=tuning.SEED_SPARSE(data.n, data.width),
        scratch=lambda _: (np.empty((2, LANES), np.float32),),
    )
    return job, (data.squares,)


def term_spread(data: Dataset, k: int) -> TermSpread:
    """Return how the terms are spread over some sparse rows."""
    counts = data.term_counts
    frequent = counts > tuning.COLUMN_SHARE * data.n
    frequent &= frequent.cumsum() < 2**15
    listed = np.where(frequent, 0, counts)
    return TermSpread(
        columns=np.flatnonzero(frequent),
        postings=int(listed.sum()),
        work=tuning.SEED_INDEXED(
            1,
            np.square(listed, dtype=np.float64).sum() / data.n**2
            + tuning.COLUMN_WORK * counts[frequent].sum() / data.n,
        ),
        places=int(np.minimum(counts, k).sum()),
    )


def _indexed_screen(data: Dataset, plan: SeedingPlan, scale: float) -> tuple[Job, tuple[Any, ...]]:
    """Build an inverted index. Return the job that screens by it, and its last arguments."""
    assert plan.terms is not None
    slab = plan.slab_rows
    columns, postings, work, _ = plan.terms
    slabs = -(-data.n // slab)
    count = len(columns)
    index = Index(
        slab=slab,
        starts=np.zeros((slabs, data.d + 2), np.int32),
        taken=np.zeros(1, np.int64),
        row=np.empty(postings, np.uint16),
        value=np.empty(postings, np.float32),
        column=np.full(data.d, -1, np.int16),
        columns=aligned_zeros((slabs, count, slab), np.int16),
        step=np.zeros(slabs * slab, np.float32),
        square=aligned_zeros(data.n, np.float32),
    )
    index.column[columns] = np.arange(count)
    building = tuning.BUILD_INDEX(postings + index.starts.size / 4)
    data.team.run(build_index, slabs, data.rows, data.squares, scale, index, work=building, step=1)

    def scratch(_: int) -> tuple[IndexScratch]:
        return (
            IndexScratch(
                aligned_zeros(slab, np.float32),
                np.empty(count, np.int64),
                np.empty(count, np.float32),
            ),
        )

    job = Job(
        data.team,
        screen_by_index,
        slabs,
        work=work * data.n * plan.shape.k,
        scratch=scratch,
        step=1,
    )
    return job, (index,)


class SparseSeeding(Seeding):
    """k-means++ on sparse rows."""

    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        data = self._data
        return plan_sparse_seeding(data.shape(trials), k, data.budget, lambda: term_spread(data, k))

    def _new_candidates(self, count: int, scale: float) -> Candidates:
        data = self._data
        lines = 1 + min(count * data.layout.longest, data.d)
        start = np.zeros(data.d, index_type(LANES * lines))
        values = aligned_zeros(LANES * lines, data.dtype)
        screen = aligned_zeros(LANES * lines, np.float32)
        form = line_table(start, values, screen, LANES, scale)
        terms = np.zeros(lines, np.int64)
        return Candidates(form, load_sparse_candidates.job(data.rows, self._seeds, form, terms))

    def _new_screen(self, scale: float) -> tuple[Job, tuple[Any, ...]]:
        new_screen = _indexed_screen if self._plan.screen == "index" else _plain_screen
        return new_screen(self._data, self._plan, scale)
