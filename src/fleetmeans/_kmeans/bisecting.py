"""The BisectingKMeans estimator."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import numpy as np
import sklearn.cluster
from scipy import sparse

from fleetmeans._common.estimator import all_or_nothing, stands_for
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.options import Algorithm, Seed, Strategy
from fleetmeans._common.parameters import CALLABLE, integer, one_of, rules_of
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans._kmeans.training import fit_model
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense, row_hashes
from fleetmeans.engine.fit.bisecting import Tree, descend, grow
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Iteration
from fleetmeans_kernels.runtime.jit import Array


def _sklearn_tree(tree: Tree, leaves: Array, node_class: Any) -> Any:
    """Return the root of a tree that is made of scikit-learn's linked nodes.

    Nodes 0 to k - 1 have the centers `leaves`. Row i of `tree.centers` and of `tree.children` is
    for the inner node k + i, and node k is the root.
    """
    k = len(leaves)
    centers = np.vstack([leaves, as_dense(tree.centers)]).astype(leaves.dtype)
    nodes = [node_class(center, None, 0) for center in centers]  # without rows or a score
    for label, node in enumerate(nodes[:k]):
        node.label = label
    for node, (left, right) in zip(nodes[k:], tree.children, strict=True):
        node.left = nodes[left]
        node.right = nodes[right]
    return nodes[k] if k > 1 else nodes[0]


@stands_for(sklearn.cluster.BisectingKMeans)
class BisectingKMeans(BaseKMeans):
    """K-Means by splitting one cluster in two at a time, with scikit-learn's interface.

    `predict` descends the tree of splits, taking the nearer side at each, so a row's label need not
    be the nearest of all centers. If `cluster_centers_` is reordered, the labels follow. After any
    other edit the tree no longer fits, and `predict` takes the nearest center.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, progress
        As in `KMeans`.
    max_samples, n_threads, max_memory
        As in `KMeans`.
    init : "random", "k-means++" or callable, default="random"
        The start of each split.
    n_init : int, default=1
        Starts to try for each split.
    max_iter : int, default=300
        For each split.
    tol : float, default=1e-4
        The summed squared shift at which a split stops. It is not scaled by the variance, except
        that it is lowered for rows of very little spread.
    bisecting_strategy : "biggest_inertia" or "largest_cluster", default="biggest_inertia"
        Which cluster is split next.
    callback : callable, optional
        Sees each iteration of each split, with its two centers. Returning True keeps that split and
        makes no more; the missing clusters stay empty.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    history_ : dict of ndarrays
        As in `KMeans`, for one split after another; "split" says which.
    """

    #: The fields of a `Tree`: the "children" and the "centers" of the k - 1 inner nodes, which are
    #: numbered from k on. The leaves are the model's centers.
    _tree: Annotated[dict[str, Any], Fitted(file="tree")]
    #: A hash of each leaf of that tree, by which edited or reordered centers are noticed.
    _leaf_hashes: Annotated[Array, Fitted(pickled=False)]

    #: What a fit by scikit-learn leaves on its model, and must go when that is given our results.
    _stale_in_sklearn = "_X_mean", "_random_state"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Literal["random", "k-means++"] | Callable[..., Any] = "random",
        n_init: int = 1,
        random_state: Seed = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: Algorithm = "auto",
        bisecting_strategy: Strategy = "biggest_inertia",
        max_samples: int | None = None,
        n_threads: int | None = None,
        max_memory: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.max_samples = max_samples
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.progress = progress
        self.callback = callback

    _rules = rules_of(__init__, init=one_of("k-means++", "random") | CALLABLE, n_init=integer(1))

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of a dense or sparse matrix, or of a source."""
        fit_model(self, X, sample_weight)
        return self

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft to checked rows that lie in one matrix."""
        by_size = self.bisecting_strategy == "largest_cluster"
        with Monitor(self) as monitor:
            growth = grow(data, settings, by_size, monitor)
        # `growth.splits` has each split's iterations, and `growth.leaves` the k final centers.
        rows = [
            (*iteration, split)
            for split, history in enumerate(growth.splits)
            for iteration in history
        ]
        self._keep(
            _fitted=FittedCenters(growth.leaves),
            _tree=growth.tree._asdict(),
            _leaf_hashes=row_hashes(growth.leaves),
            labels_=growth.labels,
            inertia_=growth.inertia,
            history_=self._history((*Iteration._fields, "split"), rows),
        )
        if not monitor.stopped:
            self._warn_of_missing_clusters(growth.sizes)

    def _current_tree(self) -> Tree | None:
        """Return the tree, with its leaves in the centers' present order. None after an edit."""
        if (
            not hasattr(self, "_tree")
            or np.ndim(self._centers) != 2
            or self._centers.dtype.kind not in "biuf"
        ):
            return None
        tree = Tree(**self._tree)
        fitted = self._leaf_hashes
        current = row_hashes(self._centers)
        if not np.array_equal(np.sort(fitted), np.sort(current)):
            return None
        new_numbers = np.arange(2 * len(current) - 1)  # for each node; the inner ones keep theirs
        new_numbers[fitted.argsort(kind="stable")] = current.argsort(kind="stable")
        return tree._replace(children=new_numbers[tree.children])

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with the tree for the centers' present order, or none after an edit."""
        state = super().__getstate__()
        state.pop("_tree", None)
        if tree := self._current_tree():
            state["_tree"] = tree._asdict()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "_tree"):
            if len(self._tree["children"]) == self._n_features_out - 1:
                self._leaf_hashes = row_hashes(self._centers)
            else:  # the centers had been replaced when it was stored
                del self._tree

    def _adapt_state_for_sklearn(self, state: dict[str, Any], kind: Any) -> None:
        """Add what their class `kind` needs to `state`, with our tree if that still fits."""
        super()._adapt_state_for_sklearn(state, kind)
        if tree := self._current_tree():
            node_class = type(state["_bisecting_tree"])  # a placeholder from a tiny fit of theirs
            state["_bisecting_tree"] = _sklearn_tree(tree, as_dense(self._centers), node_class)

    def _subtract_origin(self, origin: Array) -> None:
        """Turn this model, tree and all, into the one for rows less `origin`."""
        tree = self._current_tree()
        super()._subtract_origin(origin)
        if tree:
            self._tree = tree._replace(centers=tree.centers - origin)._asdict()
            self._leaf_hashes = row_hashes(self._centers)

    def _label(self, data: Dataset, with_distances: bool = False) -> tuple[Array, Array]:
        """Return the leaves that the rows reach, and if asked their squared distances to those."""
        tree = self._current_tree()
        if tree is None:
            return super()._label(data, with_distances)
        self._fitted.check(data)
        _ = data.reach  # asking for it checks the values
        leaves = self.sparse_centers_ if sparse.issparse(tree.centers) else as_dense(self._centers)
        labels = descend(data, tree, leaves)
        if not with_distances:
            return labels, np.empty(0)
        return labels, data.space.own_distances(data.space.place(self._centers), labels)

    def predict(self, X: Any) -> Array:
        """Return the leaf that each row reaches in the tree; after an edit, its nearest center."""
        return super().predict(X)
