"""The GaussianMixture estimator."""

import math
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.bases import DensityMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing, stands_for
from fleetmeans._common.inputs import as_dataset, model_matrix, origin_of, refuse_dask
from fleetmeans._common.options import Covariance, MixtureInit, Seed
from fleetmeans._common.parameters import (
    BOOLEAN,
    NON_NEGATIVE,
    checked,
    integer,
    rules_of,
    word_of,
)
from fleetmeans._common.tables import as_numbers
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.families import mixture
from fleetmeans.engine.families.mixture import Mixture
from fleetmeans_kernels.runtime.jit import Array

_RULES = {
    "n_components": integer(1),
    "covariance_type": word_of(Covariance),
    "reg_covar": NON_NEGATIVE,
    "max_iter": integer(0),
    "n_init": integer(1),
    "init_params": word_of(MixtureInit),
    "warm_start": BOOLEAN,
    "verbose_interval": integer(1),
}


@stands_for(sklearn.mixture.GaussianMixture)
class GaussianMixture(DensityMixin, Estimator):
    """A mixture of Gaussians fitted by EM, with scikit-learn's parameters, attributes and values.

    All arithmetic is in float64. Results are float32 if the rows and the model both are.

    Parameters
    ----------
    n_components : int, default=1
        How many Gaussians to fit.
    covariance_type : "full", "tied", "diag" or "spherical", default="full"
        A matrix for each component, one matrix for all, a diagonal for each, or one variance each.
    tol : float, default=1e-3
        EM stops when the rows' mean log likelihood changes by less.
    reg_covar : float, default=1e-6
        Added to every variance, which keeps a component from collapsing.
    max_iter : int, default=100
        The most rounds of EM from each start.
    n_init : int, default=1
        Starts to try.
    init_params : "kmeans", "k-means++", "random" or "random_from_data", default="kmeans"
        Where the first responsibilities come from.
    weights_init, means_init, precisions_init : array-like, optional
        Parts of the start that replace what `init_params` gives.
    random_state : int or RandomState, optional
        For the starts and for `sample`.
    warm_start : bool, default=False
        Go on from the last fit.
    verbose : int, default=0
        Print the starts and the rounds.
    verbose_interval : int, default=10
        Rounds between two printed ones.
    n_threads : int, optional
        As in `KMeans`.

    Attributes
    ----------
    weights_, means_, covariances_, precisions_, precisions_cholesky_ : ndarrays
        `sample` follows edits to the first three. The other methods follow edits to the weights,
        the means and `precisions_cholesky_`, which may be any U for which U U' is the precision.
    converged_, n_iter_, lower_bound_, lower_bounds_
        Of the best start: whether and when EM stopped, and the mean log likelihoods.
    """

    weights_: Array
    means_: Array
    covariances_: Array
    precisions_: Array
    precisions_cholesky_: Array
    n_iter_: int
    lower_bounds_: list[float]
    converged_: bool
    lower_bound_: float

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: Covariance = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: MixtureInit = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_threads = n_threads

    _rules = rules_of(__init__, **_RULES)

    def _dataset(self, X: Any, reset: bool) -> Dataset:
        refuse_dask("GaussianMixture", X)
        matrix = model_matrix(self, X, reset, ensure_min_samples=1 + reset, accept_sparse=False)
        return as_dataset(matrix, None, self._plain("n_threads"), origin=origin_of(X))

    def _shapes(self, k: int, d: int) -> tuple[tuple[int, ...], ...]:
        """Return the shapes of the weights, the means and the precisions."""
        precisions = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
        return (k,), (k, d), precisions[self._plain("covariance_type")]

    def _given(self, d: int) -> dict[str, Any]:
        """Return the fields of a `Mixture` that the user has set the start of."""
        given = {}
        for name, shape in zip(
            ("weights", "means", "precisions"), self._shapes(self.n_components, d), strict=True
        ):
            if (value := getattr(self, f"{name}_init")) is not None:
                given[name] = check_array(
                    as_numbers(value, f"{name}_init"),
                    dtype=np.float64,
                    ensure_2d=False,
                    allow_nd=True,
                    input_name=name,
                )
                if given[name].shape != shape:
                    raise ValueError(
                        f"{name}_init should have the shape {shape}, not {given[name].shape}."
                    )
        if "weights" in given and (
            given["weights"].min() < 0 or abs(given["weights"].sum() - 1) > 1e-6
        ):
            raise ValueError("weights_init should be in the range [0, 1] and sum to one.")
        if (precisions := given.pop("precisions", None)) is not None:
            diagonal = mixture.is_diagonal(self.covariance_type)
            symmetric = diagonal or np.allclose(precisions, precisions.swapaxes(-1, -2))
            if (
                not symmetric
                or (precisions if diagonal else np.linalg.eigvalsh(precisions)).min() <= 0
            ):
                raise ValueError("precisions_init should be symmetric and positive-definite.")
            given["covariances"] = 1 / precisions if diagonal else np.linalg.inv(precisions)
            # The Cholesky factor of the reversed matrix, reversed, is an upper triangle.
            given["roots"] = (
                np.sqrt(precisions)
                if diagonal
                else np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1]
            )
        return given

    def _start(self, data: Dataset, random_state: np.random.RandomState) -> Mixture:
        given = self._given(data.d)
        n = data.n
        k = self.n_components
        if len(given) == len(Mixture._fields) - 1:
            return Mixture(self.covariance_type, **given)
        options: dict[str, Any] = {"random_state": random_state, "n_threads": self.n_threads}
        if self.init_params == "random":
            shares = mixture.random_shares(n, k, random_state)
            counted = n
        elif self.init_params == "kmeans":
            labels = KMeans(k, n_init=1, **options).fit(data.layout.matrix).labels_
            shares = mixture.shares_of_labels(labels, k)
            counted = n
        else:
            if self.init_params == "k-means++":
                rows = kmeans_plusplus(data.layout.matrix, k, **options)[1]
            else:
                rows = random_state.choice(n, k, replace=False)
            data = as_dataset(data.take(rows), None, self.n_threads)
            shares = mixture.shares_of_labels(np.arange(k), k)
            counted = k
        start = mixture.from_shares(data, k, shares, self.covariance_type, self.reg_covar)
        start = start._replace(weights=start.weights * counted / n)._replace(**given)
        return (
            start
            if "roots" in given
            else start._replace(roots=mixture.precision_roots(start.covariances, start.kind))
        )

    def _parts(self, spread: str, d: int | None = None) -> list[Array]:
        """Return the weights, the means and one more attribute, which users may have replaced."""
        check_is_fitted(self, names := ["weights_", "means_", spread])
        parts = [as_numbers(getattr(self, name), name) for name in names]
        d = parts[1].shape[-1] if d is None else d
        if tuple(part.shape for part in parts) != self._shapes(parts[0].size, d):
            raise ValueError(
                f"The parameters do not suit {d} features and {self.covariance_type!r} covariances."
            )
        return parts

    def _model(self, d: int) -> Mixture:
        weights, means, roots = self._parts("precisions_cholesky_", d)
        return Mixture(
            self.covariance_type, weights, means, getattr(self, "covariances_", roots), roots
        )

    def _climb(self, data: Dataset, start: Mixture, bound: float) -> mixture.Climb:
        def advance(rounds: int) -> None:
            if self.verbose and rounds % self.verbose_interval == 0:
                print(f"  Iteration {rounds}")

        result = mixture.climb(data, start, bound, self.max_iter, self.tol, self.reg_covar, advance)
        if self.verbose:
            print(f"Initialization {'converged' if result.converged else 'did not converge'}.")
        return result

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture to the dense rows of X."""
        resume = self.warm_start and hasattr(self, "converged_")
        data = self._dataset(X, reset=True)
        random_state = check_random_state(self.random_state)
        if data.n < self.n_components:
            raise ValueError(f"n_samples={data.n} should be >= n_components={self.n_components}.")
        mixture.check_covariances_fit(self.n_components, data.d, self.covariance_type)
        runs = []
        for index in range(1 if resume else self.n_init):
            if self.verbose:
                print(f"Initialization {index}")
            start = (
                (self._model(data.d), self.lower_bound_)
                if resume
                else (self._start(data, random_state), -math.inf)
            )
            runs.append(self._climb(data, *start))
        model, self.lower_bounds_, self.converged_ = max(runs, key=lambda run: run[1][-1:])
        self.n_iter_ = len(self.lower_bounds_)
        self.lower_bound_ = self.lower_bounds_[-1] if self.n_iter_ else -math.inf
        precisions = (
            model.roots**2 if model.diagonal else model.roots @ model.roots.swapaxes(-1, -2)
        )
        (
            self.weights_,
            self.means_,
            self.covariances_,
            self.precisions_cholesky_,
            self.precisions_,
        ) = (part.astype(data.dtype) for part in (*model[1:], precisions))
        if self.max_iter and not self.converged_:
            warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
            )
        return self

    def _with_model(self, X: Any) -> tuple[Dataset, Mixture]:
        check_is_fitted(self, "means_")
        data = self._dataset(X, reset=False)
        return data, self._model(data.d)

    def _in_own_type(self, compute: Callable[[Dataset, Mixture], Array], X: Any) -> Array:
        """Return a float64 result for some rows, or float32 if they and the model are."""
        data, model = self._with_model(X)
        return compute(data, model).astype(
            np.promote_types(data.dtype, model.means.dtype), copy=False
        )

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit to X and return each row's most likely component."""
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Array:
        """Return each row's most likely component."""
        return mixture.likeliest_components(*self._with_model(X))

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of belonging to each component."""
        return self._in_own_type(mixture.probabilities, X)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log density."""
        return self._in_own_type(mixture.log_likelihoods, X)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log density."""
        return float(mixture.log_likelihoods(*self._with_model(X)).mean())

    def _criterion(self, X: Any, price: Callable[[int], float]) -> float:
        likelihood = mixture.log_likelihoods(*self._with_model(X))
        k, d = np.shape(self.means_)
        triangle = d * (d + 1) // 2
        covariances = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
        return float(
            -2 * likelihood.sum()
            + price(len(likelihood)) * (covariances[self.covariance_type] + k * d + k - 1)
        )

    def bic(self, X: Any) -> float:
        """Return the Bayesian information criterion; lower is better."""
        return self._criterion(X, math.log)

    def aic(self, X: Any) -> float:
        """Return Akaike's information criterion; lower is better."""
        return self._criterion(X, lambda _: 2)

    def sample(self, n_samples: int = 1) -> tuple[Array, Array]:
        """Return `n_samples` random rows, component by component, and their components."""
        weights, means, covariances = self._parts("covariances_")
        random_state = check_random_state(self._plain("random_state"))
        kind = self.covariance_type
        n_samples = checked("sample", "n_samples", n_samples)
        rows = []
        counts = random_state.multinomial(n_samples, weights / weights.sum(dtype=float))
        for j, (mean, count) in enumerate(zip(means, counts, strict=True)):
            covariance = covariances if kind == "tied" else covariances[j]
            if mixture.is_diagonal(kind):
                rows.append(
                    mean + random_state.standard_normal((count, len(mean))) * np.sqrt(covariance)
                )
            else:
                rows.append(random_state.multivariate_normal(mean, covariance, count))
        return np.vstack(rows), np.repeat(np.arange(len(counts)), counts)
