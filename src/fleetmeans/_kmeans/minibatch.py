"""The MiniBatchKMeans estimator."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
import sklearn.cluster

from fleetmeans._common.estimator import all_or_nothing, stands_for
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.inputs import check_clusterable
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.options import GivenInit, KMeansMetric, Restarts, Seed
from fleetmeans._common.parameters import ARRAY, CALLABLE, as_random_state, one_of, rules_of
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans._kmeans.flat import FlatKMeans
from fleetmeans._kmeans.training import fit_model
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.minibatch import BatchSettings, best_start, fit_minibatch
from fleetmeans.engine.fit.minibatch_step import Draws, Rules, Step, Tally
from fleetmeans.engine.fit.sampler import Sampler
from fleetmeans.engine.fit.stream import Stream, partial_step

#: By default, seeding takes this many batches, or this many rows for each cluster.
INIT_FACTOR = 3


@stands_for(sklearn.cluster.MiniBatchKMeans)
class MiniBatchKMeans(FlatKMeans):
    """K-Means by small random batches, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters, init, verbose, random_state, metric, max_samples, n_threads, progress, callback
        As in `KMeans`.
    max_iter : int, default=100
        The most passes' worth of batches.
    batch_size : int, default=1024
        The rows in one step of `fit`.
    compute_labels : bool, default=True
        Label all rows at the end. Without that, `inertia_` is estimated from the batches.
    tol : float, default=0.0
        As in `KMeans`, for the shift that a step would have if all batches counted alike. Zero
        turns the test off.
    max_no_improvement : int or None, default=10
        Stop after this many steps without a new low in the batches' smoothed inertia. A fit also
        ends after two passes over the rows, but not before three times this many steps. None turns
        both rules off.
    init_size : int, optional
        Rows to seed from; by default three batches, or three for each cluster if that is more.
    n_init : int or "auto", default="auto"
        Seedings to try; only the best is run. "auto" is three for "random" and for a callable.
    reassignment_ratio : float, default=0.01
        A center with less than this share of the busiest one's weight is moved to a row of the
        batch, unless its rows are far from all others. The busiest counts as only a few average
        ones. With 24 features or more, light centers are also given rows that add less to the
        inertia there than at their nearest center. If the batches are not in random order,
        `partial_fit` merges close centers to free some for a batch that is far from all. Zero turns
        all three off.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    n_iter_ : int
        Passes' worth of batches, rounded up.
    n_steps_ : int
        The batches so far.
    history_ : dict of ndarrays
        For each step of `fit`: the batch's mean "inertia", the centers' summed squared "shift" (NaN
        without `tol` or `callback`, since it costs a pass over the batch), and the centers
        "reassigned". For sparse X, that inertia is exact to one part in 10,000.
    """

    n_steps_: Annotated[int, Fitted(file="n_steps")]
    #: The fields of a `Tally`: the weight that each center has been given ("counts"), what each
    #: weighs against new rows ("masses"), and the rows since the last review ("unreviewed").
    _tally: Annotated[dict[str, Any], Fitted(file="tally")]
    #: The generator that `partial_fit` goes on drawing from.
    _random_state: Annotated[np.random.RandomState, Fitted(file="random_state", sklearn=True)]

    #: Whether `partial_fit` may merge centers, and give rows to light centers that are not their
    #: nearest. In a copy of scikit-learn's model, as under `patch_sklearn`, it may not.
    _balances_streams = True
    _auto_restarts = 3

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Literal["k-means++", "k-means||", "random"] | GivenInit = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: Seed = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: Restarts = "auto",
        reassignment_ratio: float = 0.01,
        metric: KMeansMetric = "euclidean",
        max_samples: int | None = None,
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
        self.max_samples = max_samples
        self.n_threads = n_threads
        self.progress = progress
        self.callback = callback

    _rules = rules_of(__init__, init=one_of("k-means++", "k-means||", "random") | CALLABLE | ARRAY)

    def _adapt_state_for_sklearn(self, state: dict[str, Any], kind: Any) -> None:
        """Add what their class `kind` needs to `state`, with the tally for its `partial_fit`."""
        super()._adapt_state_for_sklearn(state, kind)
        if kind is not self._counterpart:  # the method `to_sklearn` makes a KMeans
            state.pop("n_steps_", None)
            return
        centers = state["cluster_centers_"]
        tally = Tally(**self._tally) if hasattr(self, "_tally") else Tally.empty(len(centers))
        state["_counts"] = tally.counts.astype(centers.dtype)
        state["_n_since_last_reassign"] = tally.unreviewed
        state["_batch_size"] = self.batch_size

    def _adapt_from_sklearn(self, theirs: Any) -> None:
        """Complete this copy of scikit-learn's model `theirs`, so that its stream can go on."""
        super()._adapt_from_sklearn(theirs)
        self._balances_streams = False
        if hasattr(theirs, "_counts"):
            counts = np.array(theirs._counts, np.float64)
            self._tally = Tally(counts, counts.copy(), theirs._n_since_last_reassign)._asdict()
            self.n_steps_ = getattr(theirs, "n_steps_", 0)

    def _init_size(self, n: int) -> int:
        """Return how many rows to seed from, when X has n. The result may be more than n."""
        size = self.init_size or INIT_FACTOR * min(self.batch_size, n)
        if self.init_size and size < self.n_clusters:
            warn(
                f"init_size={size} should be larger than n_clusters={self.n_clusters}. "
                "Setting it to min(3*n_clusters, n_samples)",
                RuntimeWarning,
            )
        return size if size >= self.n_clusters else INIT_FACTOR * self.n_clusters

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster a matrix or a source. Rows are drawn into batches by their weights."""
        fit_model(self, X, sample_weight)
        return self

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft to checked rows that lie in one matrix."""
        batches = BatchSettings(
            size=min(self.batch_size, data.n),
            init_size=self._init_size(data.n),
            reassignment_ratio=self.reassignment_ratio,
            max_no_improvement=self.max_no_improvement,
            measures_shift=self.tol > 0 or self.callback is not None,
        )
        with Monitor(self) as monitor:
            # `inertia` is that of all rows, as estimated from the batches.
            centers, tally, steps, inertia = fit_minibatch(data, settings, batches, monitor)
        self._keep(
            _fitted=FittedCenters(centers),
            _tally=tally._asdict(),
            _random_state=settings.random_state,
            history_=self._history(Step._fields, steps),
            n_steps_=len(steps),
            n_iter_=math.ceil(len(steps) * batches.size / data.n),
            inertia_=self._reported(float(inertia)),
        )
        if self.compute_labels:
            # `_label_all` sets `labels_` and the exact `inertia_`, and returns the clusters' sizes.
            self._warn_of_missing_clusters(self._label_all(data))

    def _seed_stream(self, data: Dataset) -> None:
        """Set the centers from the first batch of `partial_fit`."""
        check_clusterable(data, self.n_clusters)
        settings = self._settings()._replace(restarts=1, random_state=self._random_state)
        sampler = Sampler(data, self._random_state)
        with Monitor(self) as monitor:
            self._centers = best_start(sampler, settings, self._init_size(data.n), monitor)

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Take one step with all of X as the batch. The first call seeds the centers from it."""
        fitted = self.__sklearn_is_fitted__()
        data = self._dataset(X, sample_weight, reset=not fitted)
        if not hasattr(self, "_random_state"):
            self._random_state = as_random_state(self.random_state)
        if not fitted:
            self._seed_stream(data)
        old = self._fitted
        old.check(data)
        k = old.shape[0]
        # Centers that the user has given have no tally, or one of another length.
        if not fitted or not hasattr(self, "_tally") or len(self._tally["counts"]) != k:
            self._tally = Tally.empty(k)._asdict()
            self.n_steps_ = 0
        self.n_steps_ += 1
        if not data.members:  # every row with weight is all zero, under the cosine metric
            if self.compute_labels:
                self.labels_ = np.zeros(data.n, np.int32)
                self.inertia_ = self._reported(data.idle_inertia)
            return self
        ratio = self.reassignment_ratio
        # `Draws` copies the generator before it draws, so a failed step leaves the model's alone.
        rules = Rules(ratio, self._balances_streams and ratio > 0, Draws(self._random_state))
        # The centers before any rounding, the tally, and the last step's buffers or None.
        before = Stream(old.for_step(), Tally(**self._tally), old.take_stepper())
        dtype = np.promote_types(old.dtype, data.dtype)
        # `after` has those three for the next call. `labeling` is None without `compute_labels`.
        after, centers, labeling = partial_step(data, before, rules, dtype, self.compute_labels)
        self._fitted = FittedCenters(centers)
        self._fitted.unrounded = after.start
        if after.stepper:
            self._fitted.steppers.append(after.stepper)
        self._tally = after.tally._asdict()
        self._random_state = rules.draws.latest
        if labeling:
            self.labels_ = labeling.labels
            self.inertia_ = self._reported(labeling.inertia)
        return self
