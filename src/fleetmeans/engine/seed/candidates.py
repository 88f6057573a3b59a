"""The candidates of k-means++ as the kernels take them, and the jobs that load and screen them."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.assign.dense.screen import DenseScreen, new_packed_centers
from fleetmeans.engine.data.dataset import Dataset, screen_scale
from fleetmeans.engine.data.matrices import ALL_ONES, index_type
from fleetmeans.engine.data.term_table import line_table
from fleetmeans.engine.plan import SeedingPlan, TermSpread
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros, round_up
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.data.centers import CenterArray, CenterForm
from fleetmeans_kernels.distance.margins import UP
from fleetmeans_kernels.runtime import cpu
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.job import BoundJob
from fleetmeans_kernels.seed.dense import load_dense_candidates, screen_dense_candidates
from fleetmeans_kernels.seed.inverted_index import Index, IndexScratch, build_index, screen_by_index
from fleetmeans_kernels.seed.plusplus import BLOCK, OpenRows, SeedDistances
from fleetmeans_kernels.seed.sparse import load_sparse_candidates, screen_sparse_candidates


class Candidates(NamedTuple):
    """Up to `LANES` of the rows at a time, as centers."""

    form: CenterForm
    load: BoundJob
    screen: Array  # a bound job, or empty


_NO_JOB = np.empty(0, np.int64)
_NO_SHARES = np.empty(0, np.float32)


def _dense_screen(data: Dataset, plan: SeedingPlan, scale: float) -> tuple[Job, tuple[Any, ...]]:
    """Return the job, and its further arguments. Rows stay packed as far as they fit."""
    k = min(plan.shape.k, LANES)
    shares = _NO_SHARES
    heaviest = 1.0
    screen = DenseScreen(data, k, plan.screen, plan.packed_bytes, most_rows=1)
    if data.weights is not None:  # rounded up, and large enough that no product underflows
        heaviest = data.weights.max()
        shares = aligned_zeros(round_up(data.n, cpu.BLOCK_ROWS), np.float32)
        np.multiply(data.weights, float(UP) / heaviest, out=shares[: data.n], casting="same_kind")
        np.maximum(shares[: data.n], 2.0**-24, out=shares[: data.n], where=data.weights > 0)

    def scratch(thread: int) -> tuple[Any, ...]:
        gains = aligned_empty((LANES, cpu.BLOCK_ROWS), np.float32)
        return screen.own(thread), new_packed_centers(data, k, scale, plan.screen), gains

    job = Job(
        data.team, screen_dense_candidates, -(-data.n // BLOCK), work=screen.work, scratch=scratch
    )
    return job, (shares, float(heaviest))


def _sparse_screen(data: Dataset, plan: SeedingPlan, scale: float) -> tuple[Job, tuple[Any, ...]]:
    """Return the same for sparse rows, which are read in place at each step."""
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
    """Return the same for sparse rows with few terms in common, through an inverted index."""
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
    index.column[columns], building = (
        np.arange(count),
        tuning.BUILD_INDEX(postings + index.starts.size / 4),
    )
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


def _dense_form(data: Dataset, count: int, scale: float) -> tuple[Any, ...]:
    units = np.ones(count) if data.metric.scales_rows else ALL_ONES
    return (CenterArray(np.zeros((count, data.d), data.dtype), units),)


def _sparse_form(data: Dataset, count: int, scale: float) -> tuple[Any, ...]:
    lines = 1 + min(count * data.layout.longest, data.d)
    values, screen = (aligned_zeros(LANES * lines, dtype) for dtype in (data.dtype, np.float32))
    start = np.zeros(data.d, index_type(LANES * lines))
    return line_table(start, values, screen, LANES, scale), np.zeros(lines, np.int64)


_KINDS: dict[str, tuple[Any, ...]] = {
    "dense": (_dense_form, load_dense_candidates, _dense_screen),
    "csr": (_sparse_form, load_sparse_candidates, _sparse_screen),
}


def open_candidates(
    data: Dataset, plan: SeedingPlan, seeds: SeedDistances, open_rows: OpenRows
) -> Candidates:
    """Return the candidates that suit the rows and the plan."""
    new_form, load, new_screen = _KINDS[data.layout.name]
    scale = screen_scale(data.reach)
    form, *scratch = new_form(data, min(plan.shape.k, LANES), scale)
    loading = load.job(data.rows, seeds, form, *scratch)
    if plan.screen == "none":
        return Candidates(form, loading, _NO_JOB)
    job, more = (_indexed_screen if plan.screen == "index" else new_screen)(data, plan, scale)
    screening = job.bind(data.rows, form, seeds, open_rows, *more)
    return Candidates(form, loading, screening)
