"""The KModes and KPrototypes estimators."""

from collections.abc import Iterator
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common.bases import ClusterMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing, public
from fleetmeans._common.inputs import as_weights
from fleetmeans._common.options import Seed
from fleetmeans._common.parameters import (
    ARRAY,
    NON_NEGATIVE,
    NONE,
    Rule,
    as_random_state,
    integer,
    rules_of,
    word_of,
)
from fleetmeans._common.tables import as_table, columns_of, is_frame
from fleetmeans._common.warning import warn
from fleetmeans._families.records import (
    categorical_places,
    known_codes,
    new_codes,
    numbers_of,
    read_columns,
    values_of,
)
from fleetmeans.engine.data.matrices import Matrix, new_csr
from fleetmeans.engine.families.modes import (
    Table,
    cao_start,
    fit_prototypes,
    huang_start,
    nearest_prototypes,
    random_start,
)
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.families.modes import Records
from fleetmeans_kernels.runtime.jit import Array

Start = Literal["Cao", "Huang", "random", "cao", "huang"]
_RULES = {
    "init": word_of(Start) | ARRAY,
    "n_init": integer(1),
    "cat_dissim": Rule(NONE.passes, "None: categories either match or differ"),
    "num_dissim": Rule(NONE.passes, "None: numbers differ by their squared gap"),
    "gamma": NON_NEGATIVE | NONE,
}


def _narrowed(values: Array) -> Array:
    """Return an array of objects as one of numbers, if that changes none of them."""
    if not all(isinstance(one, Real) for one in values.flat):
        return values
    numbers = np.array(values.tolist())
    flags = {isinstance(one, bool) for one in values.flat}
    return numbers if len(flags) == 1 and numbers.tolist() == values.tolist() else values


class BaseModes(ClusterMixin, Estimator):
    """An estimator whose centers are modes of categories, and means of numbers."""

    n_clusters: int
    max_iter: int
    init: Any
    n_init: int
    verbose: int
    random_state: Seed
    n_threads: int | None
    categorical_: Array
    gamma_: float
    inertia_: float
    n_iter_: int
    epoch_costs_: Array
    _modes: Array  # (k, categorical columns) of the user's values
    _means: Array  # (k, other columns)

    @property
    def _n_features_out(self) -> int:
        return len(self._modes)

    @property
    def cost_(self) -> float:
        """The same as `inertia_`."""
        return self.inertia_

    @property
    def cluster_centroids_(self) -> Array:
        """The means and then the modes, as the kmodes package orders them."""
        check_is_fitted(self)
        return _narrowed(np.hstack([self._means, self._modes]))

    @property
    def cluster_centers_(self) -> Array:
        """The means and the modes in the order of the columns of X."""
        numeric = np.setdiff1d(np.arange(self.n_features_in_), self.categorical_)
        return self.cluster_centroids_[:, np.append(numeric, self.categorical_).argsort()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, categorical: Any, reset: bool) -> tuple[Records, list[list[Any]]]:
        """Return the rows, and the values that their codes stand for."""
        columns, names = read_columns(type(self).__name__, X)
        validate_data(
            self,
            X if is_frame(X) else np.empty((0, len(columns))),
            reset=reset,
            skip_check_array=True,
        )
        if reset:
            self.categorical_ = categorical_places(
                range(len(names)) if isinstance(self, KModes) else categorical, columns, names
            )
        elif categorical is not None and not np.array_equal(
            categorical_places(categorical, columns, names), self.categorical_
        ):
            raise ValueError(
                f"The categorical columns of the fit were {self.categorical_.tolist()}."
            )
        codes, values = new_codes([columns[at] for at in self.categorical_], len(columns[0].values))
        return Records(codes, numbers_of(columns, names, self.categorical_)), values

    def _given_start(self, table: Table, values: list[list[Any]]) -> Records:
        k, numeric = self.n_clusters, len(table.means)
        means, modes = (
            self.init
            if numeric and len(self.init) == 2 and np.ndim(self.init[0]) == 2
            else (np.empty((k, 0)), self.init)
        )
        means, modes = np.array(means, np.float64), as_table(modes, "init")
        if (
            means.shape != (k, numeric)
            or modes.shape != (k, len(values))
            or not np.isfinite(means).all()
        ):
            wanted = f"a list of means of shape {(k, numeric)} and " * bool(numeric)
            raise ValueError(f"init must be {wanted}modes of shape {(k, len(values))}.")
        own = values_of(*new_codes(list(columns_of(modes)), k))
        return Records(known_codes(own.tolist(), values), means)

    def _starts(self, table: Table, values: list[list[Any]]) -> Iterator[Records]:
        k, random_state = self.n_clusters, as_random_state(self.random_state)
        if not isinstance(self.init, str):
            yield self._given_start(table, values)
        elif self.init.lower() == "cao":
            if len(table.means):  # the farthest numbers would be outliers
                yield from (cao_start(table, k, random_state) for _ in range(self.n_init))
            else:
                yield cao_start(table, k, None)
        else:
            start = random_start if self.init == "random" else huang_start
            yield from (start(table, k, random_state) for _ in range(self.n_init))

    def _fit(self, X: Any, categorical: Any, sample_weight: Any, gamma: float | None) -> Self:
        records, values = self._read(X, categorical, reset=True)
        if (n := len(records.codes)) < self.n_clusters:
            raise ValueError(f"n_samples={n} should be >= n_clusters={self.n_clusters}.")
        table = Table(records, as_weights(sample_weight, n), gamma, Team(self.n_threads))
        best = fit_prototypes(table, self._starts(table, values), self.max_iter)
        assert best.labels is not None
        self._modes, self._means = values_of(best.centers.codes, values), best.centers.numbers
        self.labels_, self.inertia_, self.gamma_ = (
            best.labels,
            float(best.inertias.sum()),
            table.gamma,
        )
        self.n_iter_, self.epoch_costs_ = (
            len(best.history),
            np.array([one.inertia for one in best.history]),
        )
        if self.verbose:
            print(f"Best run: {self.n_iter_} iterations, cost {self.inertia_}")
        if (found := np.count_nonzero(best.sizes)) < self.n_clusters:
            warn(
                f"Only {found} of n_clusters={self.n_clusters} have rows: no other row differs "
                "from its center.",
                ConvergenceWarning,
            )
        return self

    def _assign(self, X: Any, categorical: Any = None) -> tuple[Array, Array]:
        """Return the rows' labels, and their parts in the inertia."""
        check_is_fitted(self)
        records, values = self._read(X, categorical, reset=False)
        prototypes = Records(known_codes(self._modes.tolist(), values), self._means)
        return nearest_prototypes(records, prototypes, self.gamma_, Team(self._plain("n_threads")))

    def _gaps(self, X: Any) -> Array:
        """Return how many numbers each row lacks."""
        return np.isnan(self._read(X, None, reset=False)[0].numbers).sum(axis=1)

    def _as_points(self, X: Any) -> Matrix:
        """Return sparse rows whose squared Euclidean distances are the costs between those of X."""
        (codes, numbers), values = self._read(X, None, reset=False)
        starts, present = np.cumsum([0, *map(len, values)]), ~np.isnan(numbers)
        hot = new_csr(
            np.full(codes.size, np.sqrt(self.gamma_ / 2)),
            (codes + starts[:-1]).ravel(),
            np.arange(len(codes) + 1) * len(values),
            starts[-1],
        )
        means = numbers.sum(axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
        return sparse.hstack([hot, sparse.csr_array(np.where(present, numbers - means, 0))], "csr")

    def predict(self, X: Any, categorical: Any = None) -> Array:
        """Return each row's cheapest cluster. A category that the fit has not seen matches none.

        `categorical` is not needed. If it is given, it must name the columns of the fit.
        """
        return self._assign(X, categorical)[0]

    def fit_predict(self: Any, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit to X, with the `options` of `fit`, and return the rows' labels."""
        return self.fit(X, **options).labels_

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the cost of X."""
        costs = self._assign(X)[1]
        weights = as_weights(sample_weight, len(costs))
        return -float((costs if weights is None else costs * weights).sum())


@public
class KModes(BaseModes):
    """Clusters of rows whose columns are all categories (Huang, 1998).

    A row costs one for each column in which it differs from its cluster's mode. A missing value is
    a category of its own. It stands in for the class of this name in the kmodes package.

    Parameters
    ----------
    n_clusters : int, default=8
        How many clusters to find.
    max_iter : int, default=100
        The most iterations of a run.
    cat_dissim : None
        No other dissimilarity is supported.
    init : "Cao", "Huang", "random" or table of shape (n_clusters, n_features), default="Cao"
        Cao's start takes dense rows that are far apart, and Huang's draws values by their
        frequency.
    n_init : int, default=10
        Starts to try. Cao's is always the same, and runs once.
    verbose : int, default=0
        Print the result.
    random_state : int or RandomState, optional
        For the starts.
    n_jobs : int, default=1
        Accepted for compatibility.
    n_threads : int, optional
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_, cluster_centroids_ : ndarray of shape (n_clusters, n_features)
        The modes in the values of X, with None where that is a missing one.
    labels_ : ndarray of shape (n_samples,)
        Each row's cheapest cluster.
    inertia_, cost_ : float
        The rows' weighted cost.
    n_iter_, epoch_costs_
        The iterations of the best run, and the cost in each.

    Examples
    --------
    >>> rows = [["red", "S"], ["red", "S"], ["red", "M"], ["blue", "L"], ["blue", "L"]]
    >>> KModes(2).fit(rows).cluster_centers_.tolist()
    [['red', 'S'], ['blue', 'L']]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        max_iter: int = 100,
        cat_dissim: None = None,
        init: Start | Array | list[Any] = "Cao",
        n_init: int = 10,
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int | None = 1,
        *,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.cat_dissim = cat_dissim
        self.init = init
        self.n_init = n_init
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.n_threads = n_threads

    _rules = rules_of(__init__, **_RULES)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of a data frame or an array. A weight of zero leaves a row out."""
        return self._fit(X, None, sample_weight, 1.0)


@public
class KPrototypes(BaseModes):
    """Clusters of rows that have both numbers and categories (Huang, 1998).

    A row costs the squared gaps of its numbers to its cluster's means, plus `gamma` for each
    category that differs from the mode. So scale the numbers first. A missing number costs nothing,
    and a missing category is one of its own. It stands in for the class in the kmodes package.

    Parameters
    ----------
    n_clusters, max_iter, verbose, random_state, n_jobs, n_threads
        As in `KModes`.
    num_dissim, cat_dissim : None
        No other dissimilarities are supported.
    init : "Cao", "Huang", "random" or [means, modes], default="Cao"
        As in `KModes`. Cao's start draws its rows at random, by their density and distance.
    n_init : int, default=10
        Starts to try.
    gamma : float, optional
        The cost of a differing category. By default half the numbers' mean standard deviation.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The means and the modes, in the columns and the values of X.
    cluster_centroids_ : ndarray of shape (n_clusters, n_features)
        The same with the means first.
    categorical_ : ndarray
        The places of the categorical columns.
    gamma_ : float
        The `gamma` that was used.
    labels_, inertia_, cost_, n_iter_, epoch_costs_
        As in `KModes`.

    Examples
    --------
    >>> rows = [[1.0, "red"], [2.0, "red"], [9.0, "blue"]]
    >>> sorted(KPrototypes(2, random_state=0).fit(rows).cluster_centers_.tolist())
    [[1.5, 'red'], [9.0, 'blue']]
    """

    def __init__(
        self,
        n_clusters: int = 8,
        max_iter: int = 100,
        num_dissim: None = None,
        cat_dissim: None = None,
        init: Start | list[Any] = "Cao",
        n_init: int = 10,
        gamma: float | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int | None = 1,
        *,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.num_dissim = num_dissim
        self.cat_dissim = cat_dissim
        self.init = init
        self.n_init = n_init
        self.gamma = gamma
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.n_threads = n_threads

    _rules = rules_of(__init__, **_RULES)

    @all_or_nothing
    def fit(
        self, X: Any, y: Any = None, categorical: Any = None, sample_weight: Any = None
    ) -> Self:
        """Cluster the rows of a data frame or an array.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
            The rows.
        y : None
            Not used.
        categorical : names or places of columns, optional
            By default, the columns of text, of categorical types and of booleans.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of zero leaves a row out.
        """
        return self._fit(X, categorical, sample_weight, self.gamma)
