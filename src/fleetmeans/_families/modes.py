"""The KModes and KPrototypes estimators.

A *mode* is a cluster's commonest value in a categorical column, and a *code* is a category's index
in the list of its column's values. The engine takes rows as *records*: their `codes`, and a matrix
of `numbers`, of which the columns `numeric` count, with NaN for a missing one. It takes centers as
`Prototypes`: their `modes` as codes, and their `means`.
"""

from collections.abc import Iterator
from numbers import Real
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common import tables
from fleetmeans._common.bases import ClusterMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.fitted import Fitted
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
)
from fleetmeans._common.public import public
from fleetmeans._common.warning import warn
from fleetmeans._families.records import (
    Coded,
    check_kinds,
    column_numbers,
    encode,
    kinds_of,
    known_codes,
    objects_of,
    read_table,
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
from fleetmeans.engine.seed.random import seeded
from fleetmeans_kernels.families.modes import Prototypes
from fleetmeans_kernels.runtime.jit import Array

Start = Literal["Cao", "Huang", "random", "cao", "huang", "Random"]
_RULES = {
    "init": Rule(
        lambda value: isinstance(value, str) and value.lower() in get_args(Start),
        "'Cao', 'Huang', 'random'",
    )
    | ARRAY,
    "max_iter": integer(0),
    "n_init": integer(1),
    "cat_dissim": Rule(NONE.passes, "None: categories either match or differ"),
}
_RULES_OF_PROTOTYPES = _RULES | {
    "num_dissim": Rule(NONE.passes, "None: numbers differ by their squared gap"),
    "gamma": NON_NEGATIVE | NONE,
}


def _as_numbers_if_possible(values: Array) -> Array:
    """Return an array of objects as one of numbers, if that changes none of them."""
    if not all(isinstance(one, Real) for one in values.flat):
        return values
    numbers = np.array(values.tolist())
    all_or_no_bools = len({isinstance(one, bool) for one in values.flat}) == 1
    return numbers if all_or_no_bools and numbers.tolist() == values.tolist() else values


def _is_pair(init: Any, k: int, d: int) -> bool:
    """Tell whether a start for k clusters of d columns is means and modes, and not two rows.

    With k = d = 2, two flat items could be either. They are the column of means and the column of
    modes if both have a `shape` of (2,), as arrays do. If either is a plain list, they are rows.
    """
    if not isinstance(init, list | tuple) or len(init) != 2:
        return False
    are_columns = d == 2 and all(getattr(part, "shape", None) == (k,) for part in init)
    return are_columns or k != 2 or np.ndim(init[0]) == 2


def _as_columns(start: Any) -> Any:
    """Return a start, or a part of one, as a table. A list of single values is one column."""
    if not tables.is_frame(start) and np.asarray(start, object).ndim == 1:
        start = [[value] for value in start]
    return tables.as_table(start, "init")


class BaseModes(ClusterMixin, Estimator):
    """An estimator whose centers are modes of categories, and means of numbers."""

    n_clusters: int
    max_iter: int
    init: Any
    n_init: int
    verbose: int
    random_state: Seed
    n_threads: int | None

    #: The indices of the categorical columns.
    categorical_: Annotated[Array, Fitted(file="categorical", of_input=True)]
    #: For each categorical column, the kinds of its values in words, as `kinds_of` gives them.
    _kinds: Annotated[Array, Fitted(file="kinds", of_input=True)]
    #: The user's own values, of shape (k, categorical columns).
    _modes: Annotated[Array, Fitted(file="modes")]
    #: Of shape (k, other columns).
    _means: Annotated[Array, Fitted(file="means")]
    labels_: Annotated[Array, Fitted(file="labels")]
    gamma_: Annotated[float, Fitted(file="gamma")]
    inertia_: Annotated[float, Fitted(file="inertia")]
    n_iter_: Annotated[int, Fitted(file="n_iter")]
    epoch_costs_: Annotated[Array, Fitted(file="costs")]

    #: `predict` has no need of `categorical`, so a Pipeline is not to route it there.
    __metadata_request__predict: ClassVar[dict[str, Any]] = {"categorical": UNUSED}

    @property
    def _n_features_out(self) -> int:
        """The number of clusters."""
        return len(self._modes)

    @property
    def cost_(self) -> float:
        """The kmodes package's name for `inertia_`."""
        return self.inertia_

    @property
    def cluster_centroids_(self) -> Array:
        """The means and then the modes, as the kmodes package orders them."""
        check_is_fitted(self)
        return _as_numbers_if_possible(np.hstack([self._means, self._modes]))

    @property
    def cluster_centers_(self) -> Array:
        """The means and the modes in the order of the columns of X."""
        numeric = np.setdiff1d(np.arange(self.n_features_in_), self.categorical_)
        return self.cluster_centroids_[:, np.append(numeric, self.categorical_).argsort()]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_modes" in state and "_kinds" not in state:  # stored before they were kept
            self._kinds = kinds_of(self._modes.T)

    def _categorical_names(self) -> list[Any]:
        """Return the names of the categorical columns or, if they have none, their indices."""
        names = getattr(self, "feature_names_in_", None)
        return (self.categorical_ if names is None else names[self.categorical_]).tolist()

    def _read(self, X: Any, categorical: Any, reset: bool) -> Coded:
        """Return X's `records`, the indices of its `categorical` columns, and their `values`.

        `values` has for each of those columns the value of each code. The codes are X's own, and
        not those of the fit. With `reset` the columns are noted, and otherwise checked.
        """
        table = read_table(type(self).__name__, X)
        # scikit-learn gets only what it needs for the columns' names and number.
        columns = tables.batch_as_table(X) if tables.is_frame(X) else np.empty((0, table.shape[1]))
        validate_data(self, columns, reset=reset, skip_check_array=True)
        names = tables.names_of(table) if tables.is_frame(table) else list(range(table.shape[1]))
        given: Array | None = np.arange(len(names))  # KModes ignores `categorical`, as kmodes does
        if not isinstance(self, KModes):
            given = None if categorical is None else column_numbers(categorical, names)
        if reset:
            coded = encode(table, given)
            self.categorical_ = coded.categorical
            self._kinds = kinds_of(coded.values)
            return coded
        if given is not None and not np.array_equal(given, self.categorical_):
            raise ValueError(
                f"The categorical columns of the fit were {self.categorical_.tolist()}."
            )
        coded = encode(table, self.categorical_)
        # Refuses a column that can match nothing, such as text where the fit had numbers.
        check_kinds("X", self._categorical_names(), coded.values, self._kinds)
        return coded

    def _start_table(self) -> Any:
        """Return a given `init` as one table with the columns of X."""
        k = self.n_clusters
        d = self.n_features_in_
        coded = len(self.categorical_)
        if not isinstance(self, KPrototypes) or not _is_pair(self.init, k, d):
            return _as_columns(self.init)
        means, modes = map(_as_columns, self.init)
        if means.shape != (k, d - coded) or modes.shape != (k, coded):
            raise ValueError(
                f"init must be a list of means of shape {(k, d - coded)} and modes of shape "
                f"{(k, coded)}, or one table with the columns of X."
            )
        table = np.empty((k, d), object)
        table[:, self.categorical_] = objects_of(modes)
        table[:, np.setdiff1d(np.arange(d), self.categorical_)] = objects_of(means)
        return table

    def _given_start(self, values: list[list[Any]]) -> Prototypes:
        """Return a given `init` in the codes of X, whose `values` are as `_read` returns them."""
        table = self._start_table()
        shape = (self.n_clusters, self.n_features_in_)
        if table.shape != shape:
            raise ValueError(f"init must have the shape {shape}, and not {table.shape}.")
        records, _, own_values = encode(table, self.categorical_)
        means = np.ascontiguousarray(records.numbers[:, records.numeric], np.float64)
        if np.isnan(means).any():
            raise ValueError("init must have no gap among its numbers.")
        check_kinds("init", self._categorical_names(), own_values, self._kinds)
        modes = values_of(records.codes, own_values).tolist()
        return Prototypes(known_codes(modes, values), means)

    def _starts(self, table: Table, values: list[list[Any]]) -> Iterator[Prototypes]:
        """Yield each start that `init` and `n_init` call for. `values` are as `_read` returns them.

        `random_start` takes random rows, and `huang_start` the rows nearest to values drawn from
        each column. `cao_start` takes rows that have common codes and are far apart: the best ones
        or, with a random state, ones that are drawn in proportion to that score.
        """
        k = self.n_clusters
        random_state = as_random_state(self.random_state)
        if not isinstance(self.init, str):
            yield self._given_start(values)
        elif self.init.lower() != "cao":
            start = random_start if self.init.lower() == "random" else huang_start
            yield from (start(table, k, random_state) for _ in range(self.n_init))
        elif len(table.means):  # there are numeric columns, whose farthest rows would be outliers
            yield from (cao_start(table, k, random_state) for _ in range(self.n_init))
        else:
            yield cao_start(table, k, None)
            # In a lopsided table most values are their column's commonest one.
            if table.is_lopsided:  # Cao's start then leaves nearly all rows in one cluster
                random_state = seeded(0) if self.random_state is None else random_state
                yield from (huang_start(table, k, random_state) for _ in range(self.n_init - 1))

    def _fit(self, X: Any, categorical: Any, sample_weight: Any, gamma: float | None) -> Self:
        """Fit a draft. `gamma` is the cost of a differing category, or None for the default."""
        if tables.is_frame(self.init):
            tables.check_column_order(tables.names_of(self.init), tables.frame_names(X))
        records, _, values = self._read(X, categorical, reset=True)
        n = len(records.codes)
        if n < self.n_clusters:
            raise ValueError(f"n_samples={n} should be >= n_clusters={self.n_clusters}.")
        table = Table(records, as_weights(sample_weight, n), gamma, Team(self.n_threads))
        best = fit_prototypes(table, self._starts(table, values), max(self.max_iter, 1))
        assert best.labels is not None
        self._keep(
            _modes=values_of(best.centers.modes, values),
            _means=best.centers.means,
            labels_=best.labels,
            inertia_=float(best.inertias.sum()),
            gamma_=table.gamma,
            n_iter_=min(len(best.history), self.max_iter),
            epoch_costs_=np.array([iteration.inertia for iteration in best.history]),
        )
        if self.verbose:
            print(f"Best run: {self.n_iter_} iterations, cost {self.inertia_}")
        found = np.count_nonzero(best.sizes)
        if found < self.n_clusters:
            warn(
                f"Only {found} of n_clusters={self.n_clusters} have rows: no other row differs "
                "from its center.",
                ConvergenceWarning,
            )
        return self

    def _assign(self, X: Any, categorical: Any = None) -> tuple[Array, Array]:
        """Return the rows' labels, and their parts in the inertia."""
        check_is_fitted(self)
        records, _, values = self._read(X, categorical, reset=False)
        prototypes = Prototypes(known_codes(self._modes.tolist(), values), self._means)
        return nearest_prototypes(records, prototypes, self.gamma_, Team(self._plain("n_threads")))

    def _missing_numbers(self, X: Any) -> Array:
        """Return how many numbers each row lacks."""
        records = self._read(X, None, reset=False).records
        return np.isnan(records.numbers)[:, records.numeric].sum(axis=1)

    def _as_points(self, X: Any) -> Matrix:
        """Return sparse rows whose squared Euclidean distances are the costs among complete rows.

        Each category has a column, which is sqrt(gamma / 2) in its rows, so two different ones are
        gamma apart, squared. The numbers follow, less their column's median, with zero if missing.
        """
        records, _, values = self._read(X, None, reset=False)
        codes = records.codes
        offsets = np.cumsum([0, *map(len, values)])
        one_hot = new_csr(
            np.full(codes.size, np.sqrt(self.gamma_ / 2)),
            (codes + offsets[:-1]).ravel(),
            np.arange(len(codes) + 1) * len(values),
            offsets[-1],
        )
        numbers = records.numbers[:, records.numeric].astype(np.float64)
        present = ~np.isnan(numbers)
        medians = [  # since a far row would move a mean
            np.median(column[known]) if known.any() else 0
            for column, known in zip(numbers.T, present.T, strict=True)
        ]
        centered = np.where(present, numbers - medians, 0)
        return sparse.hstack([one_hot, sparse.csr_array(centered)], "csr")

    def predict(self, X: Any, categorical: Any = None) -> Array:
        """Return each row's cheapest cluster. A category that the fit has not seen matches none.

        `categorical` is not needed. `KModes` ignores it. If `KPrototypes` is given it, it must name
        the columns of the fit.
        """
        labels, _ = self._assign(X, categorical)
        return labels

    def fit_predict(self: Any, X: Any, y: Any = None, **options: Any) -> Array:
        """Fit to X, with the `options` of `fit`, and return the rows' labels."""
        return self.fit(X, **options).labels_

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the cost of X."""
        _, costs = self._assign(X)
        weights = as_weights(sample_weight, len(costs))
        return -float((costs if weights is None else costs * weights).sum())


@public
class KModes(BaseModes):
    """Clusters of rows whose columns are all categories (Huang, 1998).

    A row costs one for each column in which it differs from its cluster's mode. A missing value is
    a category of its own. It replaces the class of this name in the kmodes package.

    Parameters
    ----------
    n_clusters : int, default=8
        How many clusters to find.
    max_iter : int, default=100
        The most iterations of a run. With zero the modes still move once, as in kmodes.
    cat_dissim : None
        No other dissimilarity is supported.
    init : "Cao", "Huang", "random" or table of shape (n_clusters, n_features), default="Cao"
        Cao's start takes dense rows that are far apart, and Huang's draws values by their
        frequency. A table holds values of X, and not their codes.
    n_init : int, default=10
        Starts to try. Cao's is always the same, and runs once. It does poorly where most values are
        their column's commonest one, so there the other starts are Huang's.
    verbose : int, default=0
        Print the result.
    random_state : int or RandomState, optional
        For the starts. With Cao's start and no seed, the result is still the same each time.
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
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, categorical: Any = None
    ) -> Self:
        """Cluster the rows of a data frame or an array. A weight of zero leaves a row out.

        `categorical` is accepted for compatibility. Every column is categorical.
        """
        return self._fit(X, None, sample_weight, gamma=1.0)


@public
class KPrototypes(BaseModes):
    """Clusters of rows that have both numbers and categories (Huang, 1998).

    A row costs its numbers' squared distance from its cluster's means, plus `gamma` for each
    category that differs from the mode. So scale the numbers first. A missing number costs nothing,
    and a missing category is one of its own. It replaces the class in the kmodes package.

    Parameters
    ----------
    n_clusters, max_iter, verbose, random_state, n_jobs, n_threads
        As in `KModes`.
    num_dissim, cat_dissim : None
        No other dissimilarities are supported.
    init : "Cao", "Huang", "random", table or [means, modes], default="Cao"
        As in `KModes`. A table has the columns of X, as `cluster_centers_` has.
        Cao's start draws its rows at random, by their density and distance.
    n_init : int, default=10
        Starts to try.
    gamma : float, optional
        The cost of a differing category. By default half the numbers' mean standard deviation,
        without values that are a thousand times as far from their column's median as most are.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The means and the modes, in the columns and the values of X.
    cluster_centroids_ : ndarray of shape (n_clusters, n_features)
        The means and then the modes.
    categorical_ : ndarray
        The indices of the categorical columns.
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
        init: Start | Array | list[Any] = "Cao",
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

    _rules = rules_of(__init__, **_RULES_OF_PROTOTYPES)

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
        categorical : names or indices of columns, optional
            By default, the columns of text, of categorical types and of booleans.
        sample_weight : array-like of shape (n_samples,), optional
            A weight of zero leaves a row out.
        """
        return self._fit(X, categorical, sample_weight, self.gamma)
