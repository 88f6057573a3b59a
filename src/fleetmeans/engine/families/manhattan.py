"""Manhattan distances to some fixed rows, from dense and from sparse rows."""

from collections.abc import Callable
from typing import cast

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, as_dense, kernel_rows
from fleetmeans.engine.runtime.buffers import aligned_zeros, as_panels
from fleetmeans.engine.runtime.team import Job
from fleetmeans_kernels.data.rows import SparseRows
from fleetmeans_kernels.families.manhattan import SparseTargets, manhattan_dense, manhattan_sparse
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array


def dense_measure(data: Dataset, targets: Matrix) -> Callable[[Array], Array]:
    """Return a function from the numbers of some dense rows to their (rows, targets) distances.

    The rows are those of `data`. Both they and the targets are laid out in zero-padded panels. The
    kernel takes a pair of panels at a time, and has scratch for that pair's distances.
    """
    target_panels = as_panels(as_dense(targets), LANES, 0, np.float64)
    n = targets.shape[0]

    def measure(rows: Array) -> Array:
        panels = as_panels(data.take(rows), LANES, 0, np.float64)
        out = np.empty((len(rows), n))
        job = Job(
            data.team,
            manhattan_dense,
            len(panels) * len(target_panels),
            work=tuning.MANHATTAN(out.size, data.d),
            scratch=lambda _: (np.empty((LANES, LANES)),),
        )
        job.run(panels, target_panels, out)
        return out

    return measure


def sparse_measure(data: Dataset, targets: Matrix) -> Callable[[Array], Array]:
    """Return a function from the numbers of some sparse rows to their (rows, targets) distances.

    The rows are those of `data`. The kernel adds both rows' *lengths*, or sums of absolute values,
    and corrects that for the terms that they share, which it finds in the targets' transpose.
    """
    targets = sparse.csr_array(targets, dtype=np.float64)
    by_term = sparse.csr_array(targets.T)
    n = targets.shape[0]
    lengths = np.bincount(by_term.indices, np.abs(by_term.data), n).astype(np.float64)
    target_rows = cast(SparseRows, kernel_rows(targets))
    term_rows = cast(SparseRows, kernel_rows(by_term))
    laid_out = SparseTargets(target_rows, term_rows, lengths)

    def measure(rows: Array) -> Array:
        out = np.empty((len(rows), n))
        job = Job(
            data.team,
            manhattan_sparse,
            len(rows),
            work=tuning.MANHATTAN(out.size, data.width),  # `width`: the entries of an average row
            scratch=lambda _: (aligned_zeros(data.d, np.float64),),
        )
        job.run(data.select(rows).rows, laid_out, out)
        return out

    return measure
