"""The KMeans estimator."""

from typing import Any, Self

from sklearn.utils import check_random_state

from fleetmeans._base import BaseKMeans
from fleetmeans.engine.driver import Tolerance, iterate, same_partition
from fleetmeans.engine.shard import Shard


class KMeans(BaseKMeans):
    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: Any = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.n_threads = n_threads

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        data, k = self._training_data(X, sample_weight), int(self.n_clusters)
        random_state, tolerance = check_random_state(self.random_state), Tolerance(self.tol, data)
        best = None
        for _ in range(self._restarts(10)):
            shard = Shard(
                data, self._start(data, k, random_state), self.algorithm, self.max_iter + 1
            )
            run = iterate(shard, self.max_iter, tolerance)
            if best is None or (
                run.inertia < best.inertia and not same_partition(run.labels, best.labels, k)
            ):
                best = run
        self._centers, self.labels_, self.inertia_ = best.centers, best.labels, best.inertia
        self.n_iter_, self._effort = len(best.history), best.effort
        self._warn_of_missing_clusters()
        return self
