"""The start of a run, by the name of its method or from a function."""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.seed.parallel import NearestCandidates, kmeans_parallel
from fleetmeans.engine.seed.plusplus import kmeans_plusplus
from fleetmeans.engine.seed.random import random_rows

#: The name of a method, or a function that returns checked centers.
Init = str | Callable[[Dataset, int, np.random.RandomState], Matrix]


def choose_start(
    data: Dataset,
    k: int,
    init: Init,
    random_state: np.random.RandomState,
    observer: Observer = SILENT,
) -> Matrix:
    """Return k starting centers."""
    if callable(init):
        return init(data, k, random_state)
    if init == "k-means||":
        rows = NearestCandidates(data)
        return kmeans_parallel(rows, k, random_state, data.metric, data.team, observer)
    if init == "k-means++":
        return data.take(kmeans_plusplus(data, k, random_state, observer=observer))
    return data.take(random_rows(data, k, random_state))
