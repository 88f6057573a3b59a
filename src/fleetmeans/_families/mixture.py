"""The GaussianMixture estimator, which is fitted by expectation-maximization (EM).

The engine's `Mixture` holds the `kind` of covariance, and the `weights`, `means`, `covariances` and
`roots` in scikit-learn's shapes. A *precision* is the inverse of a covariance, and its *root* is a
U for which U U' is the precision. The kinds "diag" and "spherical" are `diagonal`: they have
variances alone, and a root is one over a standard deviation.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
import sklearn.mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.bases import DensityMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing, stands_for
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.inputs import as_dataset, model_matrix, origin_of, refuse_dask
from fleetmeans._common.options import Covariance, MixtureInit, Seed
from fleetmeans._common.parameters import (
    ANYTHING,
    BOOLEAN,
    NON_NEGATIVE,
    checked,
    integer,
    rules_of,
    word_of,
)
from fleetmeans._common.rounding import Blur, choose_origin
from fleetmeans._common.tables import as_numbers
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense, row_squares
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
    # The shapes of these three depend on X, so `_given` checks them.
    "weights_init": ANYTHING,
    "means_init": ANYTHING,
    "precisions_init": ANYTHING,
}
#: How far the sum of `weights_init` may be from one.
WEIGHTS_TOLERANCE = 1e-6


def _from_precisions(precisions: Array, diagonal: bool) -> dict[str, Array]:
    """Return the "covariances" and the "roots" of a `Mixture` for `precisions_init`, or refuse it.

    If they are `diagonal`, the precisions are one over the variances, and otherwise matrices.
    """
    if diagonal:
        is_valid = precisions.min() > 0
    else:
        is_symmetric = np.allclose(precisions, precisions.swapaxes(-1, -2))
        is_valid = is_symmetric and np.linalg.eigvalsh(precisions).min() > 0
    if not is_valid:
        raise ValueError("precisions_init should be symmetric and positive-definite.")
    if diagonal:
        return {"covariances": 1 / precisions, "roots": np.sqrt(precisions)}
    return {
        "covariances": np.linalg.inv(precisions),
        # The Cholesky factor of the reversed matrix, reversed, is an upper triangle.
        "roots": np.linalg.cholesky(precisions[..., ::-1, ::-1])[..., ::-1, ::-1],
    }


def _blur_of_mixture(model: Mixture, dtype: Any) -> Blur:
    """Return the components' greatest blur in arithmetic of `dtype`, as a function of the origin.

    A component's *blur* is the rounding error of scikit-learn's distances to it, over its squared
    distance from the nearest other one: about the share of its rows that may get another label.
    The *origin* is a point that is first subtracted from the rows and the means, or None.
    Distances are in standard deviations, and that to the nearest other counts as at least one.
    """
    # `parts.factors[j]` turns a difference from mean j into standard deviations. The factors have
    # the shape (k, d, d), or (1, d, d) if tied, or (k, d, 1) if diagonal.
    parts = model.components()
    gaps = np.full(len(parts.means), np.inf)  # each mean's squared distance from the nearest other
    is_tied = not parts.diagonal and len(parts.factors) == 1
    means = parts.means @ parts.factors[0].T if is_tied else parts.means
    for j, mean in enumerate(means):
        steps = means - mean
        if parts.diagonal:
            steps = steps * parts.factors[j].T
        elif not is_tied:
            steps = steps @ parts.factors[j].T
        squares = row_squares(steps)
        squares[j] = np.inf
        np.minimum(gaps, np.maximum(squares, 1), out=gaps)

    def blur(origin: Array | None) -> float:
        means = parts.means if origin is None else parts.means - origin
        if parts.diagonal:
            sizes = row_squares(means * parts.factors[:, :, 0])
        else:  # here scikit-learn subtracts before it squares
            sizes = (np.abs(parts.factors) @ np.abs(means)[:, :, None]).max(axis=(1, 2))
        # One rounding changes a number by at most eps / 2 of its size.
        return float(np.finfo(dtype).eps / 2 * np.max(sizes / gaps))

    return blur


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

    weights_: Annotated[Array, Fitted()]
    means_: Annotated[Array, Fitted()]
    covariances_: Annotated[Array, Fitted()]
    precisions_: Annotated[Array, Fitted()]
    precisions_cholesky_: Annotated[Array, Fitted()]
    n_iter_: Annotated[int, Fitted()]
    lower_bounds_: Annotated[list[float], Fitted()]
    converged_: Annotated[bool, Fitted()]
    lower_bound_: Annotated[float, Fitted()]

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

    def _origin_for_copy(self) -> Array | None:
        """Return the means' median if a copy in scikit-learn must subtract it, and otherwise None.

        Raises `ValueError` if the copy's blur is too great either way.
        """
        means = np.asarray(self.means_)
        dtype = np.promote_types(means.dtype, np.float32)
        return choose_origin(means, _blur_of_mixture(self._model(means.shape[1]), dtype), dtype)

    def _subtract_origin(self, origin: Array) -> None:
        """Turn this fitted model into the one for rows from which `origin` is subtracted."""
        if np.ndim(self.means_init) == 2:
            self.means_init = np.asarray(as_dense(self.means_init)) - origin
        self.means_ = self.means_ - origin

    def _dataset(self, X: Any, reset: bool) -> Dataset:
        """Return X as a dataset. With `reset`, as in a fit, its columns are noted, not checked."""
        refuse_dask("GaussianMixture", X)
        least_rows = 2 if reset else 1
        matrix = model_matrix(self, X, reset, ensure_min_samples=least_rows, accept_sparse=False)
        return as_dataset(matrix, None, self._plain("n_threads"), origin=origin_of(X))

    def _shapes(self, k: int, d: int) -> tuple[tuple[int, ...], ...]:
        """Return the shapes of the weights, the means and the precisions."""
        precisions = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
        return (k,), (k, d), precisions[self._plain("covariance_type")]

    def _given(self, d: int) -> dict[str, Any]:
        """Return the fields of a `Mixture` that the `..._init` parameters set, for d features."""
        given = {}
        names = "weights", "means", "precisions"
        for name, shape in zip(names, self._shapes(self.n_components, d), strict=True):
            value = getattr(self, f"{name}_init")
            if value is None:
                continue
            array = check_array(
                as_numbers(value, f"{name}_init"),
                dtype=np.float64,
                ensure_2d=False,
                allow_nd=True,
                input_name=name,
            )
            if array.shape != shape:
                raise ValueError(f"{name}_init should have the shape {shape}, not {array.shape}.")
            given[name] = array
        if "weights" in given:
            weights = given["weights"]
            if weights.min() < 0 or abs(weights.sum() - 1) > WEIGHTS_TOLERANCE:
                raise ValueError("weights_init should be in the range [0, 1] and sum to one.")
        if "precisions" in given:
            diagonal = mixture.is_diagonal(self.covariance_type)
            given |= _from_precisions(given.pop("precisions"), diagonal)
        return given

    def _start(self, data: Dataset, random_state: np.random.RandomState) -> Mixture:
        """Return a start by `init_params`, with the parts that the user has given instead."""
        given = self._given(data.d)
        n = data.n
        k = self.n_components
        if given.keys() == {"weights", "means", "covariances", "roots"}:
            return Mixture(self.covariance_type, **given)
        options: dict[str, Any] = {"random_state": random_state, "n_threads": self.n_threads}
        # `shares` are the responsibilities: how much of each row belongs to each component.
        if self.init_params == "random":
            shares = mixture.random_shares(n, k, random_state)
        elif self.init_params == "kmeans":
            labels = KMeans(k, n_init=1, **options).fit(data.layout.matrix).labels_
            shares = mixture.shares_of_labels(labels, k)
        else:  # each component starts from one row
            if self.init_params == "k-means++":
                _, rows = kmeans_plusplus(data.layout.matrix, k, **options)
            else:
                rows = random_state.choice(n, k, replace=False)
            data = as_dataset(data.take(rows), None, self.n_threads)
            shares = mixture.shares_of_labels(np.arange(k), k)
        start = mixture.from_shares(data, k, shares, self.covariance_type, self.reg_covar)
        # As in scikit-learn, the weights are shares of all n rows, even if only k were used.
        start = start._replace(weights=start.weights * data.n / n)
        start = start._replace(**given)
        if "roots" in given:
            return start
        return start._replace(roots=mixture.precision_roots(start.covariances, start.kind))

    def _parts(self, spread: str, d: int | None = None) -> list[Array]:
        """Return `weights_`, `means_` and the attribute named `spread`, as arrays.

        Users may have replaced them, so their shapes are checked: for d features, if that is given.
        """
        names = ["weights_", "means_", spread]
        check_is_fitted(self, names)
        parts = [as_numbers(getattr(self, name), name) for name in names]
        weights, means, _ = parts
        if d is None:
            d = means.shape[-1]
        if tuple(part.shape for part in parts) != self._shapes(weights.size, d):
            raise ValueError(
                f"The parameters do not suit {d} features and {self.covariance_type!r} covariances."
            )
        return parts

    def _model(self, d: int) -> Mixture:
        """Return the fitted attributes as the engine's `Mixture`, for rows of d features."""
        weights, means, roots = self._parts("precisions_cholesky_", d)
        covariances = getattr(self, "covariances_", roots)  # which predicting does not read
        return Mixture(self.covariance_type, weights, means, covariances, roots)

    def _climb(self, data: Dataset, start: Mixture, bound: float) -> mixture.Climb:
        """Run EM from a start whose mean log likelihood was `bound`, and print if `verbose`.

        Returns the `model`, the mean log likelihood before each round as `bounds`, and `converged`.
        """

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
            if resume:
                runs.append(self._climb(data, self._model(data.d), self.lower_bound_))
            else:
                runs.append(self._climb(data, self._start(data, random_state), -math.inf))
        model, bounds, converged = max(runs, key=lambda run: run.bounds[-1:])  # it may be empty
        self._keep(
            weights_=model.weights.astype(data.dtype),
            means_=model.means.astype(data.dtype),
            covariances_=model.covariances.astype(data.dtype),
            precisions_cholesky_=model.roots.astype(data.dtype),
            precisions_=mixture.precisions_of(model).astype(data.dtype),
            converged_=converged,
            n_iter_=len(bounds),
            lower_bounds_=bounds,
            lower_bound_=bounds[-1] if bounds else -math.inf,
        )
        if self.max_iter and not self.converged_:
            warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
            )
        return self

    def _with_model(self, X: Any) -> tuple[Dataset, Mixture]:
        """Return new rows as a dataset, and the fitted mixture for them."""
        check_is_fitted(self, "means_")
        data = self._dataset(X, reset=False)
        return data, self._model(data.d)

    def _in_own_type(self, compute: Callable[[Dataset, Mixture], Array], X: Any) -> Array:
        """Return `compute` of X and the model: in float32 if both are, and otherwise in float64."""
        data, model = self._with_model(X)
        dtype = np.promote_types(data.dtype, model.means.dtype)
        return compute(data, model).astype(dtype, copy=False)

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
        """Return -2 log likelihood + price(n_samples) * (the number of free parameters)."""
        likelihood = mixture.log_likelihoods(*self._with_model(X))
        k, d = np.shape(self.means_)
        triangle = d * (d + 1) // 2
        covariances = {"full": k * triangle, "tied": triangle, "diag": k * d, "spherical": k}
        free_parameters = covariances[self.covariance_type] + k * d + k - 1
        return float(-2 * likelihood.sum() + price(len(likelihood)) * free_parameters)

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
