"""The ProductQuantizer transformer."""

import itertools
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.bases import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.inputs import as_dataset, as_weights, model_matrix, refuse_dask
from fleetmeans._common.options import Seed
from fleetmeans._common.parameters import one_of, rules_of
from fleetmeans._common.public import public
from fleetmeans._common.tables import as_numbers
from fleetmeans._kmeans.batched import fit_problems
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine import tuning
from fleetmeans.engine.fit.codebook import fit_codebook
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

#: A task of `transform` encodes at most `tuning.SLAB_VALUES` divided by this many values of X.
SLAB_DIVISOR = 4
#: `transform` takes as many threads as a kernel would for its work divided by this.
WORK_DIVISOR = 20


@public
class ProductQuantizer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Compresses each row to a few small integers (Jegou, Douze and Schmid, 2011).

    The features are cut into subspaces of equal width, and each is clustered on its own. A row's
    code in a subspace is its nearest center there.

    Parameters
    ----------
    n_subspaces : int, default=1
        How many codes a row gets. It must divide the number of features.
    n_clusters : int, default=256
        Centers in each subspace. Up to 256, a code is one byte.
    init : "k-means++", "random" or "optimal", default="k-means++"
        As in `KMeans`.
    max_iter : int, default=7
        The most iterations on all rows of a subspace. A few on samples come first, and centers
        overshoot their means between them, so seven do about as well as 25 plain ones.
    tol, random_state, n_threads
        As in `KMeans`.

    Attributes
    ----------
    codebooks_ : ndarray of shape (n_subspaces, n_clusters, n_features // n_subspaces)
        The centers.
    inertia_ : float
        The summed squared error of the rows of the fit.
    n_iter_ : int
        The most iterations that a subspace took.
    n_features_in_, feature_names_in_
        As in `KMeans`.

    Examples
    --------
    >>> quantizer = ProductQuantizer(2, n_clusters=2, init="optimal").fit([[0, 5], [2, 5], [9, 7]])
    >>> quantizer.inverse_transform(quantizer.transform([[3, 8]]))
    array([[1., 7.]])
    """

    codebooks_: Annotated[Array, Fitted(file="codebooks")]
    inertia_: Annotated[float, Fitted(file="inertia")]
    n_iter_: Annotated[int, Fitted(file="n_iter")]

    def __init__(
        self,
        n_subspaces: int = 1,
        n_clusters: int = 256,
        *,
        init: Literal["k-means++", "random", "optimal"] = "k-means++",
        max_iter: int = 7,
        tol: float = 1e-4,
        random_state: Seed = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_subspaces = n_subspaces
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_threads = n_threads

    _rules = rules_of(__init__, init=one_of("k-means++", "random", "optimal"))

    @property
    def _n_features_out(self) -> int:
        return len(self.codebooks_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def _shape(self) -> tuple[int, ...]:
        """Return the shape of `codebooks_`, which users may have replaced."""
        check_is_fitted(self)
        shape = np.shape(self.codebooks_)
        if len(shape) != 3 or not all(shape):
            raise ValueError(f"codebooks_ must have three axes and some values, not {shape}.")
        return shape

    def _subspaces(self, X: Any, parts: int, reset: bool) -> Array:
        """Return the rows of X with the shape (parts, n_samples, n_features // parts)."""
        refuse_dask("ProductQuantizer", X)
        rows = model_matrix(self, X, reset, accept_sparse=False)
        if rows.shape[1] % parts:
            raise ValueError(
                f"n_subspaces={parts} does not divide the n_features={rows.shape[1]} of X."
            )
        return rows.reshape(len(rows), parts, -1).swapaxes(0, 1)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn the codebooks from the dense rows of X."""
        options = {name: getattr(self, name) for name in self._rules if name != "n_subspaces"}
        problems = self._subspaces(X, self.n_subspaces, reset=True)
        weights = as_weights(sample_weight, problems.shape[1])
        model = KMeans(n_init=1, **options)
        # One fit for each subspace, by `fit_codebook`, which starts on samples and overshoots.
        # `model` only carries the parameters, and "Subspace" is for error messages.
        results = fit_problems(model, problems, weights, fit_codebook, "Subspace")
        self._keep(
            codebooks_=results.centers,
            inertia_=float(results.inertias.sum()),
            n_iter_=int(results.iterations.max()),
        )
        return self

    def transform(self, X: Any) -> Array:
        """Return the rows' codes, of shape (n_samples, n_subspaces), in the least unsigned type."""
        parts, k, _ = self._shape()
        team = Team(self._plain("n_threads"))
        problems = self._subspaces(X, parts, reset=False)
        _, n, width = problems.shape
        codes = np.empty((n, parts), np.min_scalar_type(k - 1))
        slab_rows = max(tuning.SLAB_VALUES // (SLAB_DIVISOR * width), 1)

        def encode(task: tuple[int, int]) -> None:
            """Write the `codes` of one subspace for one slab of rows, on one thread."""
            first, part = task
            rows = slice(first, first + slab_rows)
            data = as_dataset(problems[part, rows], None, 1)
            codes[rows, part] = data.space.nearest_centers(data.space.place(self.codebooks_[part]))

        tasks = list(itertools.product(range(0, n, slab_rows), range(parts)))
        # `FLAT_PAIR` estimates the nanoseconds to score one subspace's rows against its centers.
        threads = team.threads_for(tuning.FLAT_PAIR(n * k, width) / WORK_DIVISOR)
        each_on_a_thread(encode, tasks, threads)
        return codes

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows that some codes stand for."""
        parts, k, _ = self._shape()
        codes = as_numbers(X, "X", keeps_sparse=False)
        if codes.ndim != 2 or codes.shape[1] != parts or codes.dtype.kind not in "iu":
            raise ValueError(
                f"Codes are integers of shape (n_samples, {parts}), "
                f"not {codes.dtype} of {codes.shape}."
            )
        if codes.size and not 0 <= codes.min() <= codes.max() < k:
            raise ValueError(
                f"Codes run from 0 to {k - 1}, but X has {codes.min()} to {codes.max()}."
            )
        return self.codebooks_[np.arange(parts), codes].reshape(len(codes), self.n_features_in_)
