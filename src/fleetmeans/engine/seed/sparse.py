"""The candidates of k-means++ among sparse rows, and the jobs that load and screen them.

A screen finds each candidate's cap, and flags the rows that may be nearer to it than to any seed.
With an *inverted index* it reads only the rows that share a term with the candidate. For each slab
of rows, the index has a whole *column* of values for a frequent term. For a rare term it has a list
of *postings*: the rows that have the term, with their values.
"""

import numpy as np

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import index_type
from fleetmeans.engine.data.term_table import line_table
from fleetmeans.engine.plan.seeding import SeedingPlan, TermSpread, plan_sparse_seeding
from fleetmeans.engine.runtime.buffers import aligned_empty, aligned_zeros
from fleetmeans.engine.runtime.team import Job
from fleetmeans.engine.seed.plusplus import Candidates, Screening, Seeding, chunk_count
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.seed.inverted_index import Index, IndexScratch, build_index, screen_by_index
from fleetmeans_kernels.seed.sparse import load_sparse_candidates, screen_sparse_candidates

#: An inverted index numbers its columns as int16, so it has fewer than this many.
COLUMN_LIMIT = 2**15
#: In building an index, this many starts of postings take as long as one posting.
STARTS_PER_POSTING = 4


def _plain_screening(data: Dataset) -> Screening:
    """Return the screening job that reads every row at each step, and the rows' squared lengths."""
    job = Job(
        data.team,
        screen_sparse_candidates,
        chunk_count(data.n),
        work=tuning.SEED_SPARSE(data.n, data.width),
        scratch=lambda _: (aligned_empty((2, LANES), np.float32),),
    )
    return Screening(job, data.squares)


def term_spread(data: Dataset, k: int) -> TermSpread:
    """Return what an inverted index of sparse rows would hold and cost, for a fit of k centers."""
    counts = data.term_counts  # how many rows have each term
    has_column = counts > tuning.COLUMN_SHARE * data.n
    has_column &= has_column.cumsum() < COLUMN_LIMIT
    postings = np.where(has_column, 0, counts)
    # What a random candidate reads for each row. It has a term with the probability count / n.
    postings_read = np.square(postings, dtype=np.float64).sum() / data.n**2
    column_work = tuning.COLUMN_WORK * counts[has_column].sum() / data.n
    return TermSpread(
        columns=np.flatnonzero(has_column),
        postings=int(postings.sum()),
        work=tuning.SEED_INDEXED(1, postings_read + column_work),  # for one row and one candidate
        center_values=int(np.minimum(counts, k).sum()),  # the most non-zeros of k centers
    )


def _new_index(data: Dataset, terms: TermSpread, slab_rows: int, scale: float) -> Index:
    """Build the inverted index of the rows times `scale`."""
    slabs = -(-data.n // slab_rows)
    columns = len(terms.columns)
    index = Index(
        slab_rows=slab_rows,
        # Where each term's postings start. The counting sort that fills it needs two more places.
        starts=np.zeros((slabs, data.d + 2), np.int32),
        taken=np.zeros(1, np.int64),  # how many postings the slabs have reserved so far
        row=np.empty(terms.postings, np.uint16),  # counted within its slab
        value=np.empty(terms.postings, np.float32),
        column=np.full(data.d, -1, np.int16),  # each term's column, or -1 if it has postings
        columns=aligned_zeros((slabs, columns, slab_rows), np.int16),  # in each row's `step`
        step=np.zeros(slabs * slab_rows, np.float32),
        square=aligned_zeros(data.n, np.float32),  # each row's squared length
    )
    index.column[terms.columns] = np.arange(columns)
    work = tuning.BUILD_INDEX(terms.postings + index.starts.size / STARTS_PER_POSTING)
    data.team.run(build_index, slabs, data.rows, data.squares, scale, index, work=work, step=1)
    return index


def _indexed_screening(data: Dataset, plan: SeedingPlan, scale: float) -> Screening:
    """Build an inverted index. Return the screening job that reads it, and the index."""
    assert plan.terms is not None
    index = _new_index(data, plan.terms, plan.slab_rows, scale)
    slabs, columns, slab_rows = index.columns.shape

    def scratch(_: int) -> tuple[IndexScratch]:
        """Return room for a candidate's dot products with a slab, and for its frequent terms."""
        own = IndexScratch(
            dots=aligned_zeros(slab_rows, np.float32),
            offsets=aligned_empty(columns, np.int64),
            values=aligned_empty(columns, np.float32),
        )
        return (own,)

    work = plan.terms.work * data.n * plan.shape.k  # this k is the number of candidates
    job = Job(data.team, screen_by_index, slabs, work=work, scratch=scratch, step=1)
    return Screening(job, index)


class SparseSeeding(Seeding):
    """k-means++ on sparse rows.

    The base class has the rows in `_data`, and the `_plan`. `_seeds` has each row's distance to the
    seeds, and which rows are the candidates.
    """

    def _first_plan(self, k: int, trials: int) -> SeedingPlan:
        """Return how `trials` candidates are screened for each of k seeds."""
        data = self._data
        return plan_sparse_seeding(data.shape(trials), k, data.budget, lambda: term_spread(data, k))

    def _new_candidates(self, count: int, scale: float) -> Candidates:
        """Return a term table for `count` candidates, and the job that copies them there.

        It has room for a line for each entry, if all are as long as the `longest` row.
        """
        data = self._data
        lines = 1 + min(count * data.layout.longest, data.d)  # the first is the line of zeros
        start = np.zeros(data.d, index_type(LANES * lines))  # where each term's line starts
        values = aligned_zeros(LANES * lines, data.dtype)
        screen = aligned_zeros(LANES * lines, np.float32)
        form = line_table(start, values, screen, LANES, scale)
        terms = np.zeros(lines, np.int64)  # how many lines are in use, and then each one's term
        return Candidates(form, load_sparse_candidates.job(data.rows, self._seeds, form, terms))

    def _new_screening(self, scale: float) -> Screening:
        """Return the job that screens the candidates as the plan says, with its last argument."""
        if self._plan.screen == "index":
            return _indexed_screening(self._data, self._plan, scale)
        return _plain_screening(self._data)
