"""The types of the options that are words. The rules for parameters follow from them."""

from collections.abc import Callable
from typing import Any, Literal, Protocol, TypeAlias

import numpy as np


class _HasShape(Protocol):
    @property
    def shape(self) -> Any: ...


KMeansMetric: TypeAlias = Literal["euclidean", "cosine"]
Algorithm: TypeAlias = Literal["auto", "lloyd", "elkan"]
Seed: TypeAlias = int | np.integer[Any] | np.random.RandomState | None
Restarts: TypeAlias = int | Literal["auto"]
InitName: TypeAlias = Literal["k-means++", "k-means||", "random", "hierarchical", "optimal"]
#: A matrix of centers or a function that returns one. A string is neither, so typos are caught.
GivenInit: TypeAlias = _HasShape | list[Any] | tuple[Any, ...] | Callable[..., Any]
Strategy: TypeAlias = Literal["biggest_inertia", "largest_cluster"]
Criterion: TypeAlias = Literal["silhouette", "calinski_harabasz", "davies_bouldin", "bic", "aic"]
MetricName: TypeAlias = Literal[
    "euclidean", "l2", "manhattan", "l1", "cityblock", "cosine", "precomputed"
]
Linkage: TypeAlias = Literal["single", "complete", "average", "ward"]
Covariance: TypeAlias = Literal["full", "tied", "diag", "spherical"]
MixtureInit: TypeAlias = Literal["kmeans", "k-means++", "random", "random_from_data"]
