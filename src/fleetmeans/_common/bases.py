"""The classes of scikit-learn that ours derive from. `bases.pyi` gives them types."""

import sklearn.cluster
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    DensityMixin,
    TransformerMixin,
)

try:
    from sklearn.callback import CallbackSupportMixin
except ImportError:  # before scikit-learn 1.9
    # An empty stand-in, since there are no callbacks to support.
    class CallbackSupportMixin:
        pass


SklearnAgglomerative = sklearn.cluster.AgglomerativeClustering
SklearnDBSCAN = sklearn.cluster.DBSCAN

__all__ = [
    "BaseEstimator",
    "CallbackSupportMixin",
    "ClassNamePrefixFeaturesOutMixin",
    "ClusterMixin",
    "DensityMixin",
    "SklearnAgglomerative",
    "SklearnDBSCAN",
    "TransformerMixin",
]
