"""The start of a run, by the name of its method or from a function."""

from collections.abc import Callable

import numpy as np

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.observer import SILENT, Observer
from fleetmeans.engine.parts.space import Seeder
from fleetmeans.engine.seed.optimal import optimal_centers
from fleetmeans.engine.seed.parallel import NearestCandidates, kmeans_parallel
from fleetmeans.engine.seed.random import random_rows

#: The name of a method, or a function of the rows, k and a random state that gives checked centers.
Init = str | Callable[[Dataset, int, np.random.RandomState], Matrix]


class Starts:
    """Chooses k starting centers for some rows, as often as it is asked.

    With `keeps`, the buffers of k-means++ stay from one start to the next.
    """

    def __init__(self, data: Dataset, k: int, init: Init, keeps: bool = False) -> None:
        self._data = data
        self._k = k
        self._init = init
        self._keeps = keeps
        self._seeding: Seeder | None = None

    def choose(self, random_state: np.random.RandomState, observer: Observer = SILENT) -> Matrix:
        """Return k centers from `init`: the function's, or the named method's.

        "optimal" is the least inertia for one feature, and "random" is k different rows, drawn by
        weight. Any name that is not tested for here means k-means++.
        """
        data = self._data
        k = self._k
        init = self._init
        if callable(init):
            return init(data, k, random_state)
        if init == "k-means||":
            rows = NearestCandidates(data)
            return kmeans_parallel(rows, k, random_state, data, observer)
        if init == "optimal":
            return optimal_centers(data, k)
        if init == "random":
            return data.take(random_rows(data, k, random_state))
        seeding = self._seeding or data.space.seeding(k)
        self._seeding = seeding if self._keeps else None
        return data.take(seeding.pick(random_state, observer))
