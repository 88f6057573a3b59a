"""The MiniBatchKMeans estimator."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from fleetmeans._common.inputs import check_clusterable
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._kmeans.flat import FlatKMeans
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import inertia
from fleetmeans.engine.fit.lloyd import Tolerance, trivial_run
from fleetmeans.engine.fit.minibatch import Sampler, Step, Stepper, Tally, batches, label_all


class _Plateau:
    """A smoothed inertia of the batches, and how long it has not reached a new low."""

    def __init__(self, rate: float) -> None:
        self._rate, self._best = min(rate, 1), math.inf
        self.value, self.length = math.nan, 0

    def add(self, inertia: float) -> None:
        old = inertia if math.isnan(self.value) else self.value
        self.value = old * (1 - self._rate) + inertia * self._rate
        self.length = 0 if self.value < self._best else self.length + 1
        self._best = min(self._best, self.value)


class MiniBatchKMeans(FlatKMeans):
    """K-Means by small random batches, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, n_threads, progress, callback
        As in `KMeans`.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
    compute_labels : bool, default=True
        Label all rows at the end. Without that, `inertia_` is estimated from the batches.
    tol : float, default=0.0
        As in `KMeans`, for the shift of one step. Zero turns the test off.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new low in the batches' smoothed inertia.
    init_size : int, optional
        Rows to seed from; by default three batches, or three for each cluster if that is more.
    n_init : int or "auto", default="auto"
        Seedings to try; only the best is run. "auto" is three for "random" and for a callable.
    reassignment_ratio : float, default=0.01
        A center with less than this share of the busiest one's weight is moved to a row of the
        batch, unless its rows are far from all others.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    n_iter_ : int
        Passes' worth of batches, rounded up.
    n_steps_ : int
    history_ : dict of ndarrays
        For each step of `fit`: the batch's mean "inertia", the centers' summed squared "shift" (NaN
        without `tol` or `callback`, since it costs a pass over the batch), and the centers
        "reassigned". For sparse X, that inertia is exact to one part in 10,000.
    """

    _tally: Tally

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Any = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: Any = "auto",
        reassignment_ratio: float = 0.01,
        metric: str = "euclidean",
        n_threads: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.n_threads = n_threads
        self.progress = progress
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, which are drawn into batches in proportion to their weights."""
        data = self._training_data(X, sample_weight)
        self._random_state = check_random_state(self.random_state)
        sampler, size = Sampler(data, self._random_state), min(self.batch_size, data.n)
        with Monitor(self) as monitor:
            start = self._seed(sampler, self._restarts(3), monitor)
            centers, steps, estimate = self._iterate(sampler, start, size, monitor)
        centers = start if data.members < self.n_clusters else centers  # each row is a center
        self._centers, self.history_ = (
            centers.astype(data.dtype, copy=centers is start),
            self._history(Step._fields, steps),
        )
        self.n_steps_, self.n_iter_ = len(steps), math.ceil(len(steps) * size / data.n)
        if self.compute_labels:
            self._centers, self.labels_, total = label_all(data, self._centers)
            self._warn_of_missing_clusters()
        else:
            self.__dict__.pop("labels_", None)
            total = (
                estimate * (data.n if data.weights is None else data.weights.sum())
                + data.idle_inertia
            )
        self.inertia_ = self._reported(float(total))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with all of X as the batch. The first call seeds the centers from it."""
        fitted = self.__sklearn_is_fitted__()
        data = self._dataset(X, sample_weight, reset=not fitted)
        if not hasattr(self, "_random_state"):
            self._random_state = check_random_state(self.random_state)
        if not fitted:
            check_clusterable(data, self.n_clusters)
            self._restarts(1)
            with Monitor(self) as monitor:
                self._centers = self._seed(Sampler(data, self._random_state), 1, monitor)
        self._check_centers(data)
        if (
            not fitted
            or not hasattr(self, "_tally")
            or len(self._tally.counts) != self._n_features_out
        ):
            self._tally, self.n_steps_ = Tally.empty(self._n_features_out), 0
        if data.members:
            batch, dtype = data.positive(), np.promote_types(self._centers.dtype, np.float32)
            stepper = Stepper(
                self._centers, self._tally, self.reassignment_ratio, self._random_state
            )
            stepper.make_room(batch)
            stepper.step(batch)
            self._centers, self._tally = stepper.export().astype(dtype, copy=False), stepper.tally
        self.n_steps_ += 1
        if self.compute_labels:
            centers = place(data, self._centers.astype(np.float64, copy=False))
            self.labels_ = self._label(data, centers)
            self.inertia_ = self._reported(inertia(data, centers, self.labels_))
        return self

    def _seed(self, sampler: Sampler, restarts: int, monitor: Monitor) -> Matrix:
        """Return the best of some starts, each seeded from a sample and judged on another."""
        data, k = sampler.data, int(self.n_clusters)
        size = self.init_size or 3 * min(self.batch_size, data.n)
        if self.init_size and size < k:
            warnings.warn(
                f"init_size={size} should be larger than n_clusters={k}. Setting it to "
                "min(3*n_clusters, n_samples)",
                RuntimeWarning,
                stacklevel=3,
            )
        if data.members < k:
            return trivial_run(data, k).centers
        size = size if size >= k else 3 * k
        jury, best, lowest = sampler.sample(size, 1), None, math.inf
        for index in range(1, restarts + 1):
            monitor.say(f"Init {index}/{restarts} with method {self.init}")
            start, score = (
                self._start(sampler.sample(size, k).gathered(), k, self._random_state, monitor),
                0.0,
            )
            if restarts > 1 or self.verbose:
                centers = place(jury, start.astype(np.float64))
                score = self._reported(inertia(jury, centers, self._label(jury, centers)))
                monitor.say(f"Inertia for init {index}/{restarts}: {score}")
            if score < lowest:
                best, lowest = start, score
        return best

    def _iterate(
        self, sampler: Sampler, start: Matrix, size: int, monitor: Monitor
    ) -> tuple[Matrix, list[Step], float]:
        """Return the centers, the steps, and an estimate of the mean inertia of a row."""
        data, steps = sampler.data, []
        count, tolerance = self.max_iter * data.n // size, Tolerance(self.tol, data)
        stepper = Stepper(
            start, Tally.empty(start.shape[0]), self.reassignment_ratio, self._random_state
        )
        plateau, advance = _Plateau(2 * size / (data.n + 1)), monitor.stage("Steps", count)
        for index, batch in enumerate(batches(sampler, stepper, size, count)):
            step = stepper.step(batch, measure_shift=self.tol > 0 or self.callback is not None)
            steps.append(step := step._replace(inertia=step.inertia / size))
            if step.reassigned:
                monitor.say(f"[MiniBatchKMeans] Reassigning {step.reassigned} cluster centers.")
            mean, position = self._reported(step.inertia), f"step {index + 1}/{count}"
            if index:  # the first batch has met only the start
                plateau.add(step.inertia)
            smoothed = f", ewa inertia: {self._reported(plateau.value)}" if index else ""
            monitor.say(f"Minibatch {position}: mean batch inertia: {mean}{smoothed}")
            advance()
            if monitor.wants_stop(
                index, mean, step.shift, lambda: stepper.export().astype(data.dtype)
            ):
                break
            if index and self.tol > 0 and tolerance.covers(step.shift):
                monitor.say(f"Converged (small centers change) at {position}")
                break
            if (
                index
                and self.max_no_improvement is not None
                and plateau.length >= self.max_no_improvement
            ):
                monitor.say(f"Converged (lack of improvement in inertia) at {position}")
                break
        self._tally = stepper.tally
        return stepper.export(), steps, plateau.value if len(steps) > 1 else steps[0].inertia
