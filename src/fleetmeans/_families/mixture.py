"""The GaussianMixture estimator."""

import math
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common.inputs import as_dataset, refuse_dask
from fleetmeans._common.parameters import (
    BOOLEAN,
    NON_NEGATIVE,
    RULES,
    check_parameters,
    integer,
    one_of,
)
from fleetmeans._kmeans.functions import kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.families import mixture
from fleetmeans.engine.families.mixture import Mixture
from fleetmeans_kernels.runtime.jit import Array

_RULES = {
    **RULES,
    "n_components": integer(1),
    "covariance_type": one_of("full", "tied", "diag", "spherical"),
    "reg_covar": NON_NEGATIVE,
    "max_iter": integer(0),
    "n_init": integer(1),
    "init_params": one_of("kmeans", "k-means++", "random", "random_from_data"),
    "warm_start": BOOLEAN,
    "verbose_interval": integer(1),
}


class GaussianMixture(DensityMixin, BaseEstimator):
    """A mixture of Gaussians fitted by EM, with scikit-learn's parameters, attributes and values.

    All arithmetic is in float64; for float32 rows the results are rounded to float32. `n_threads`
    is as in `KMeans`.
    """

    converged_: bool
    lower_bound_: float

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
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

    def _dataset(self, X: Any, reset: bool) -> Dataset:
        check_parameters("GaussianMixture", vars(self), _RULES)
        refuse_dask("GaussianMixture", X)
        checks = {"dtype": [np.float64, np.float32], "order": "C", "ensure_all_finite": False}
        X = validate_data(self, X, reset=reset, ensure_min_samples=1 + reset, **checks)
        return as_dataset(X, None, self.n_threads)

    def _shapes(self, k: int, d: int) -> tuple[tuple[int, ...], ...]:
        """Return the shapes of the weights, the means and the precisions."""
        precisions = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
        return (k,), (k, d), precisions[self.covariance_type]

    def _given(self, d: int) -> dict[str, Any]:
        """Return the fields of a `Mixture` that the user has set the start of."""
        given = {}
        for name, shape in zip(
            ("weights", "means", "precisions"), self._shapes(self.n_components, d), strict=True
        ):
            if (value := getattr(self, f"{name}_init")) is not None:
                given[name] = check_array(
                    value, dtype=np.float64, ensure_2d=False, allow_nd=True, input_name=name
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
            diagonal = self.covariance_type in ("diag", "spherical")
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
        given, n, k = self._given(data.d), data.n, self.n_components
        if len(given) == len(Mixture._fields) - 1:
            return Mixture(self.covariance_type, **given)
        shares = np.zeros((n, k))
        options: dict[str, Any] = {"random_state": random_state, "n_threads": self.n_threads}
        if self.init_params == "kmeans":
            shares[np.arange(n), KMeans(k, n_init=1, **options).fit(data.matrix).labels_] = 1
        elif self.init_params == "random":
            shares = random_state.uniform(size=(n, k))
            shares /= shares.sum(axis=1, keepdims=True)
        elif self.init_params == "k-means++":
            shares[kmeans_plusplus(data.matrix, k, **options)[1], np.arange(k)] = 1
        else:
            shares[random_state.choice(n, k, replace=False), np.arange(k)] = 1
        start = mixture.from_shares(data, shares, self.covariance_type, self.reg_covar)
        start = start._replace(weights=start.weights * shares.sum() / n)._replace(**given)
        return (
            start
            if "roots" in given
            else start._replace(roots=mixture.precision_roots(start.covariances, start.kind))
        )

    def _model(self, d: int) -> Mixture:
        """Return the fitted parameters, which users may have replaced."""
        check_is_fitted(self, "means_")
        parts = [
            np.asarray(part) for part in (self.weights_, self.means_, self.precisions_cholesky_)
        ]
        if tuple(part.shape for part in parts) != self._shapes(len(parts[0]), d):
            raise ValueError(
                f"The parameters do not suit {d} features and {self.covariance_type!r} covariances."
            )
        return Mixture(self.covariance_type, parts[0], parts[1], self.covariances_, parts[2])

    def _climb(
        self, data: Dataset, model: Mixture, bound: float
    ) -> tuple[Mixture, list[float], bool]:
        bounds: list[float] = []
        converged = False
        while len(bounds) < self.max_iter and not converged:
            model, new = mixture.step(data, model, self.reg_covar)
            converged, bound = abs(new - bound) < self.tol, new
            bounds.append(bound)
            if self.verbose and len(bounds) % self.verbose_interval == 0:
                print(f"  Iteration {len(bounds)}")
        if self.verbose:
            print(f"Initialization {'converged' if converged else 'did not converge'}.")
        return model, bounds, converged

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the mixture to the dense rows of X."""
        resume = self.warm_start and hasattr(self, "converged_")
        data, random_state = self._dataset(X, reset=True), check_random_state(self.random_state)
        if data.n < self.n_components:
            raise ValueError(f"n_samples={data.n} should be >= n_components={self.n_components}.")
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
        self.n_iter_, self.lower_bound_ = (
            len(self.lower_bounds_),
            [-math.inf, *self.lower_bounds_][-1],
        )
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
            warnings.warn(
                "Best performing initialization did not converge. Try different init parameters, "
                "or increase max_iter, tol, or check for degenerate data.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _expect(self, X: Any, with_shares: bool) -> tuple[Array, Array, Any]:
        check_is_fitted(self, "means_")
        data = self._dataset(X, reset=False)
        return *mixture.expect(data, self._model(data.d), with_shares), data.dtype

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit to X and return each row's most likely component."""
        return self.fit(X).predict(X)

    def predict(self, X: Any) -> Array:
        """Return each row's most likely component."""
        return self._expect(X, True)[1].argmax(axis=1)

    def predict_proba(self, X: Any) -> Array:
        """Return each row's probability of belonging to each component."""
        _, shares, dtype = self._expect(X, True)
        return shares.astype(dtype, copy=False)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log density."""
        likelihood, _, dtype = self._expect(X, False)
        return likelihood.astype(dtype, copy=False)

    def score(self, X: Any, y: Any = None) -> float:
        """Return the rows' mean log density."""
        return float(self._expect(X, False)[0].mean())

    def _criterion(self, X: Any, price: Callable[[int], float]) -> float:
        likelihood, (k, d) = self._expect(X, False)[0], self.means_.shape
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
        """Return rows drawn from the mixture, component by component, and their components."""
        check_is_fitted(self, "means_")
        check_parameters("sample", {"n_samples": n_samples}, {"n_samples": integer(1)})
        model, random_state = (
            self._model(np.shape(self.means_)[1]),
            check_random_state(self.random_state),
        )
        counts, rows = (
            random_state.multinomial(n_samples, model.weights / model.weights.sum(dtype=float)),
            [],
        )
        for j, (mean, count) in enumerate(zip(model.means, counts, strict=True)):
            covariance = model.covariances if model.kind == "tied" else model.covariances[j]
            if model.diagonal:
                rows.append(
                    mean + random_state.standard_normal((count, len(mean))) * np.sqrt(covariance)
                )
            else:
                rows.append(random_state.multivariate_normal(mean, covariance, count))
        return np.vstack(rows), np.repeat(np.arange(len(counts)), counts)
