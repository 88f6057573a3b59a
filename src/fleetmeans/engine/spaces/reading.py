"""Making a dataset of a matrix. This is where its layout and its space are chosen."""

import numpy as np

from fleetmeans.engine.data.checks import Origin
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import INPUT, CsrLayout, DenseLayout
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import EUCLIDEAN, Metric
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.spaces.dense import DenseSpace
from fleetmeans.engine.spaces.sparse import SparseSpace
from fleetmeans_kernels.runtime.jit import Array


def read_dataset(
    matrix: Matrix,
    weights: Array | None,
    team: Team,
    metric: Metric = EUCLIDEAN,
    budget: int | None = None,
    origin: Origin = INPUT,
    eager: bool = True,
) -> Dataset:
    """Check an array or a CSR matrix, and return all its rows.

    `weights` is None for ones, and `budget` is None for the default. `origin` is how an error names
    the matrix. If not `eager`, dense Euclidean values are checked only when their range is needed.
    """
    if isinstance(matrix, np.ndarray):
        dense = DenseLayout(matrix, team, origin)
        return Dataset.of(dense, DenseSpace, weights, metric, budget, eager)
    return Dataset.of(CsrLayout(matrix, team, origin), SparseSpace, weights, metric, budget, eager)
